"""Failures while writing: the message names the right file, and existing files are unchanged."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from command_runner import get_error_message
from conftest import mixed

import widefit as wf


@pytest.fixture(autouse=True)
def _create_inputs(tmp_path, monkeypatch, mixed_model):
    monkeypatch.chdir(tmp_path)
    X, y = mixed(300)
    X.assign(cost=y).to_csv("rows.csv", index=False)
    mixed_model.save("model.wf")


@pytest.mark.parametrize("name", ["absent.csv", "absent.parquet", "absent.xlsx"])
@pytest.mark.parametrize(
    "command", ["predict model.wf rows.csv {} -o out.xlsx", "predict model.wf {} -o out.csv", "stream {} -t y -m m.wf"]
)
def test_missing_input_is_named(command, name):
    assert f"{name}: No such file" in get_error_message(command.format(name))
    assert sorted(os.listdir()) == ["model.wf", "rows.csv"]


def test_read_only_output_is_rejected(mixed_model):
    Path("out").write_text("old")
    Path("out").chmod(0o444)
    for command in ("predict model.wf rows.csv", "fit rows.csv -t cost", "stream rows.csv -t cost -m m.wf"):
        assert "out: The file is read-only" in get_error_message(f"{command} -o out")
    with pytest.raises(PermissionError, match="read-only"):
        mixed_model.save("out")
    assert Path("out").read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigterm_removes_temporary_file():
    script = """
import os, signal
from widefit.utils.files import open_atomic_writer
with open_atomic_writer("rows.csv") as stream:
    stream.write(b"partial")
    os.kill(os.getpid(), signal.SIGTERM)
"""
    expected = Path("rows.csv").read_bytes()
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (-signal.SIGTERM, b"")
    assert sorted(os.listdir()) == ["model.wf", "rows.csv"]
    assert Path("rows.csv").read_bytes() == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_full_disk_raises_one_error_in_every_format():
    """A file size limit simulates the full disk. The limits fail before, within and after the sheet's rows."""
    script = """
import gc, resource
from pathlib import Path
import pyarrow as pa
from widefit.utils.files import open_atomic_writer
from widefit.io.writers import write_tables
for name, row_count in [("o.xlsx", 1), ("o.xlsx", 50), ("o.xlsx", 9000), ("o.parquet", 9000), ("o.csv.gz", 9000)]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
    try:
        with open_atomic_writer(name) as stream:
            write_tables(iter([pa.table({"x": range(row_count)})]), stream, Path(name))
    except OSError as error:
        print(Path(error.filename).name, error.strerror)
    gc.collect()
"""
    os.mkdir("temporary")
    environment = os.environ | {"TMPDIR": os.path.abspath("temporary"), "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert result.stderr == ""
    names = ["o.xlsx", "temporary", "temporary", "o.parquet", "o.csv.gz"]
    assert result.stdout.splitlines() == [f"{name} File too large" for name in names]
    assert (sorted(os.listdir()), os.listdir("temporary")) == (["model.wf", "rows.csv", "temporary"], [])


def test_prune_writes_nothing_without_groups_of_grouped_calibration(mixed_model):
    wf.Certified(mixed_model, method="prefit").fit(*mixed(200, seed=7), groups=[*range(100)] * 2).save("grouped.wf")
    X, y = mixed(100, seed=8)
    X.assign(cost=y).to_csv("new.csv", index=False)
    assert "(--group) is required" in get_error_message("prune grouped.wf --certify new.csv -o pruned.wf")
    assert not Path("pruned.wf").exists()
