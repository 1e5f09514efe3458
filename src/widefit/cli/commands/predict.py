"""`widefit predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import widefit
from widefit.cli import options
from widefit.cli.models import load_predictor


@options.add_read_options
def run_predict(
    read_options: dict[str, Any],
    model: options.ModelFile,
    files: options.TableFiles,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The default is standard output.")] = None,
    coverage: Annotated[float | None, typer.Option(help="Of the intervals. The default is the model's.")] = None,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Write a table's rows with predictions and intervals appended."""
    if output is not None:
        widefit.io.check_output_path(output, model_path=model)
    widefit.write_predictions(load_predictor(model, jobs, device), files, output, coverage=coverage, **read_options)
