"""The manual's examples and the papers' experiments run."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from widefit.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), namespace)
    assert "wf" in namespace


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(ROOT.glob("docs/*.md")) if "```sh\nwidefit" in page.read_text()],
    ids=lambda page: page.name,
)
def test_page_commands_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for line in "".join(re.findall(r"```sh\n(widefit.*?)```", page.read_text(), re.DOTALL)).splitlines():
        result = CliRunner().invoke(app, line.split()[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.fixture
def run_script(tmp_path, monkeypatch, capsys):
    """Run a script of reproduce/ in this process, which has the imports already, and return its standard output."""

    def run_in_process(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "reproduce" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_in_process


def test_zhang2015_compressed_network_interpolates(run_script, tmp_path):
    output = run_script("zhang2015.py", "--rows=20", "--units=600", "--components=60")
    _, train_rmse, test_rmse = map(float, re.search(r"compressed, minimum L2 norm \| (.*) \|", output)[1].split("|"))
    assert train_rmse < 1e-9
    assert test_rmse > 0.2  # the standard deviation of the noise
    assert (tmp_path / "zhang2015.png").read_bytes().startswith(b"\x89PNG")


def test_rao1995_errors_are_below_bounds_and_printed_update_diverges(run_script, tmp_path):
    output = run_script("rao1995.py", "--runs=4", "--rows=300")
    measured, bounds = (re.findall(rf", {name}: .*, (\S+) at 300", output) for name in ("measured", "bound[^:]*"))
    assert [float(m) < float(b) for m, b in zip(measured, bounds, strict=True)] == [True] * 5
    assert float(re.search(r"as printed: .*, (\S+) at", output)[1]) > 10
    assert (tmp_path / "rao1995.png").read_bytes().startswith(b"\x89PNG")
