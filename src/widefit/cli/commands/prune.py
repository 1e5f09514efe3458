"""`widefit prune`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import widefit
from widefit.cli import options
from widefit.cli.models import calibrate_model, load_predictor


@options.add_read_options
def run_prune(
    read_options: dict[str, Any],
    model: options.ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="The pruned model's file.")],
    units: Annotated[
        int | None, typer.Option("--units", "--n-units", min=1, help="The number of units to keep.")
    ] = None,
    tolerance: Annotated[float | None, typer.Option(min=0, help="The fraction by which the error may grow.")] = None,
    certify: Annotated[Path | None, typer.Option(help="A file of test rows to certify the pruned model on.")] = None,
    group: options.Group = None,
    jobs: options.Jobs = None,
) -> None:
    """Make a small, fast model from a large one. The default is a tolerance of 0.01."""
    widefit.io.check_output_path(output, *filter(None, [certify]), model_path=model)
    if units is not None and tolerance is not None:
        raise widefit.InputError("Give --units or --tolerance, not both.")
    original = load_predictor(model, jobs)
    if not hasattr(original, "prune"):
        raise widefit.InputError(f"{model} holds an online model. Only a batch model can be pruned.")
    certificate = getattr(original, "certificate_", None)
    is_time_ordered = bool(certificate and not certificate.guaranteed)
    table = certify and widefit.read_labeled_table(original, certify, group=group, **read_options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they repeat the messages below
        if table:  # rejects dependent rows before pruning, which drops the record of a grouped calibration
            widefit.certify(original, table.X, table.y, groups=table.groups, time_ordered=is_time_ordered)
        pruned = original.prune(units, tolerance=0.01 if units is None and tolerance is None else tolerance)
    sections = [pruned.set_params(n_jobs=None).pruning_]
    if table:
        params = {"confidence": certificate.confidence, "coverage": certificate.coverage} if certificate else {}
        pruned = calibrate_model(pruned, table, time_ordered=is_time_ordered, **params)
        sections.append(pruned.certificate_)
    elif certificate:
        sections.append("The original model's certificate and intervals were dropped. --certify computes new ones.")
    pruned.save(output)
    typer.echo("\n".join(map(str, [*sections, f"Saved {output}."])))
