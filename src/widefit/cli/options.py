"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

TableFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV, Excel or Parquet file, or - for standard input.")
]
TableFiles = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="CSV, Excel or Parquet files, directories or globs, or -.")
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
Drop = Annotated[list[str] | None, typer.Option(help="A column to ignore. May be repeated.")]
Categorical = Annotated[list[str] | None, typer.Option(help="A column to read as categories. May be repeated.")]
Task = Annotated[Literal["auto", "regression", "classification"], typer.Option(help="auto infers it from the target.")]
Seed = Annotated[int, typer.Option(min=0, help="The random seed.")]
RenamedTargets = Annotated[
    list[str] | None, typer.Option("--target", "-t", help="The target column, if its name differs from training.")
]
Preset = Annotated[str, typer.Option("--effort", help="The speed and accuracy preset: fast, balanced or best.")]
Group = Annotated[str | None, typer.Option(help="A column whose equal values mark rows that depend on each other.")]
Confidence = Annotated[float, typer.Option(help="The probability that each statement of the certificate is true.")]
Coverage = Annotated[float, typer.Option(help="The fraction of errors that bounds and intervals must cover.")]
Device = Annotated[str, typer.Option(help="cpu, or cuda for a GPU.")]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", help="The number of threads. The default is one per core.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_READ_OPTIONS: dict[str, tuple[Any, str]] = {
    "separator": (str, "The field separator: a character, or tab."),
    "encoding": (str, "The text encoding, if it is not Unicode, such as cp1252."),
    "sheet": (str, "The sheet of a workbook."),
    "header_row": (int, "The number of the header row, from 1."),
    "decimal": (Literal[".", ","], "The decimal mark, if a cell such as 1,234 is ambiguous."),
    "dates": (Literal["dmy", "mdy", "ymd"], "The order of day, month and year, if the dates are ambiguous."),
    "missing": (list[str], "An additional missing value marker, such as -999. May be repeated."),
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the file format options to a command, whose first parameter receives those that were given, as a dict."""

    @wraps(command)
    def run_command(**options: Any) -> None:
        command({name: value for name in _READ_OPTIONS if (value := options.pop(name)) is not None}, **options)

    parameters = list(inspect.signature(command).parameters.values())[1:]
    for name, (value_type, help_text) in _READ_OPTIONS.items():
        annotation = Annotated[value_type | None, typer.Option(help=help_text)]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
