"""`widefit report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import widefit
from widefit.cli import options
from widefit.cli.models import load_predictor


@options.add_read_options
def run_report(
    read_options: dict[str, Any],
    model: options.ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML page to write.")],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Test rows, with their targets.")] = None,
    target: options.RenamedTargets = None,
) -> None:
    """Plot a model's errors on its calibration set or on test rows, as one page."""
    widefit.io.check_output_path(output, *filter(None, [file]), model_path=model)
    predictor, X, y = load_predictor(model), None, None
    if file is not None:
        X, y, _ = widefit.read_labeled_table(predictor, file, target=target, **read_options)
    evaluation = widefit.report.evaluate_model(predictor, X, y)
    if file is not None and not evaluation.is_test_set:
        typer.echo(f"{file} holds training rows, so the page shows the model's calibration set instead.")
    widefit.report.write_page(evaluation, output)
    typer.echo(f"Saved {output}.")
