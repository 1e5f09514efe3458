"""`benchmarks/run.py --write` replaces a suite's block of the page, and only after a complete run."""

import re
from pkgutil import resolve_name

import pytest
import run
from results import ResultTable, split_page

OLD_PAGE = """# Nyström

<!-- begin first -->

| | RMSE |
|---|---|
| a | 9 |
| b | 9 |

<!-- end first -->

Prose.

<!-- begin second -->
old
<!-- end second -->
"""


def measure_complete(arguments):
    table = ResultTable("RMSE", "RMSE / peer", has_summary=True)
    table.add_row("a", 1234.5678, 0.5)
    table.add_row("b", 0.012345, 8)
    return [table, r"A note with a backslash: \1."]


def measure_partial(arguments):
    table = ResultTable("RMSE")
    table.add_row("a", 1)
    return [table]


def measure_and_raise(arguments):
    measure_complete(arguments)
    raise MemoryError


@pytest.fixture
def page_path(tmp_path, monkeypatch):
    path = tmp_path / "benchmarks.md"
    path.write_text(OLD_PAGE, encoding="utf-8")
    suites = {name: run.Suite(f"{__name__}:measure_complete") for name in ("first", "second", "unmarked")}
    monkeypatch.setattr(run, "PAGE_PATH", path)
    monkeypatch.setattr(run, "SUITES", suites)
    monkeypatch.setattr(run, "compile_kernels", lambda: None)
    return path


def test_write_replaces_only_the_block_of_the_suite(page_path):
    assert run.main(["first", "--write"]) == 0
    page = page_path.read_text(encoding="utf-8")
    prefix, block, suffix = split_page(page, "first")
    assert (prefix, suffix) == split_page(OLD_PAGE, "first")[::2]
    table, note, run_description = block.strip().split("\n\n")
    assert table.splitlines() == [
        "| | RMSE | RMSE / peer |",
        "|---|---|---|",
        "| a | 1,235 | 0.5 |",
        "| b | 0.0123 | 8 |",
        "| **median** |  | 4.25 |",
        "| **geometric mean** |  | 2 |",
        "| **largest** |  | 8 |",
    ]
    assert note == r"A note with a backslash: \1."
    assert re.match(r"`python benchmarks/run.py first` on \d+ cores of .+; Python 3\..+, scikit-learn", run_description)
    assert run.main(["first", "--write"]) == 0
    assert page_path.read_text(encoding="utf-8") == page
    assert list(page_path.parent.iterdir()) == [page_path]


def test_results_are_only_printed_by_default(page_path, capsys):
    assert run.main(["first"]) == 0
    assert "| a | 1,235 | 0.5 |" in capsys.readouterr().out
    assert page_path.read_text(encoding="utf-8") == OLD_PAGE


@pytest.mark.parametrize(
    ("function_name", "message"), [("measure_partial", "lack the rows ['b']"), ("measure_and_raise", "MemoryError")]
)
def test_incomplete_suite_keeps_its_block_and_later_suites_run(page_path, capsys, function_name, message):
    run.SUITES["first"] = run.Suite(f"{__name__}:{function_name}")
    assert run.main(["first", "second", "--write"]) == "failed suites: first"
    assert message in capsys.readouterr().err
    page = page_path.read_text(encoding="utf-8")
    assert split_page(page, "first")[1] == split_page(OLD_PAGE, "first")[1]
    assert "| a | 1,235 | 0.5 |" in split_page(page, "second")[1]


@pytest.mark.parametrize("argument", ["--only=a", "--effort=fast", "--device=torch:cpu", "unmarked"])
def test_write_rejects_nondefault_run_or_missing_marker_before_running(page_path, capsys, argument):
    with pytest.raises(SystemExit, match="2"):
        run.main(["first", argument, "--write"])
    output = capsys.readouterr()
    assert argument.split("=")[0] in output.err.splitlines()[-1]
    assert not output.out
    assert page_path.read_text(encoding="utf-8") == OLD_PAGE


def test_every_suite_imports_and_has_a_block():
    page = run.PAGE_PATH.read_text(encoding="utf-8")
    assert sorted(re.findall(r"<!-- begin (\S+) -->", page)) == sorted(run.SUITES)
    for name, suite in run.SUITES.items():
        assert f"run.py {name}" in split_page(page, name)[1]
        assert callable(resolve_name(suite.function_name))
