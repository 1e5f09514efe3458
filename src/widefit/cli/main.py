"""The application and its table of commands."""

import atexit
import gc
from collections.abc import Callable
from typing import Annotated

import typer

import widefit
from widefit.cli.commands import certify, export, fit, info, plan, predict, prune, report, stream
from widefit.cli.errors import report_errors

COMMANDS: dict[str, Callable[..., None]] = {
    "fit": fit.run_fit,
    "predict": predict.run_predict,
    "stream": stream.run_stream,
    "prune": prune.run_prune,
    "certify": certify.run_certify,
    "plan": plan.run_plan,
    "report": report.run_report,
    "export": export.run_export,
    "info": info.run_info,
}

app = typer.Typer(
    help="Fit wide networks to tables and streams, with nothing to tune.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in COMMANDS.items():
    app.command(name)(report_errors()(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"widefit {widefit.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def run_cli() -> None:
    """The entry point of the `widefit` script."""
    # Cyclic garbage collection, during imports and at exit, would take much of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="widefit")
