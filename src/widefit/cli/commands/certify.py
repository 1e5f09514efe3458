"""`widefit certify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import widefit
from widefit.cli import options
from widefit.cli.models import calibrate_model, load_predictor


@options.add_read_options
def run_certify(
    read_options: dict[str, Any],
    model: options.ModelFile,
    file: options.TableFile,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the model, with intervals.")] = None,
    target: options.RenamedTargets = None,
    confidence: options.Confidence = 0.95,
    coverage: options.Coverage = 0.9,
    group: options.Group = None,
    time_ordered: Annotated[
        bool, typer.Option("--time-ordered", help="The rows are a time series, so the result is an estimate.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Bound a model's errors on rows that it was not trained on."""
    if output is not None:
        widefit.io.check_output_path(output, file, model_path=model)
    predictor = load_predictor(model)
    if isinstance(predictor, widefit.Monitored):  # `Certified` can save the online estimator, but not its monitor
        (predictor,) = predictor.get_fitted_estimators()
    table = widefit.read_labeled_table(predictor, file, target=target, group=group, **read_options)
    if output is None:
        certificate = widefit.certify(
            predictor, table.X, table.y, confidence, coverage, groups=table.groups, time_ordered=time_ordered
        )
    else:
        certified = calibrate_model(
            predictor, table, time_ordered=time_ordered, confidence=confidence, coverage=coverage
        )
        certified.save(output)
        certificate = certified.certificate_
    typer.echo(certificate.to_json() if as_json else certificate)
    if output is not None:
        typer.echo(f"Saved {output}.", err=as_json)
