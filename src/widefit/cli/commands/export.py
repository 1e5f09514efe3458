"""`widefit export`."""

from pathlib import Path
from typing import Annotated

import typer

import widefit
from widefit.cli import options
from widefit.cli.models import load_predictor


def run_export(
    model: options.ModelFile, output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file.")]
) -> None:
    """Write a model as ONNX, from raw columns to predictions."""
    widefit.io.check_output_path(output, model_path=model)
    widefit.export_onnx(load_predictor(model), output)
    typer.echo(f"Saved {output}.")
