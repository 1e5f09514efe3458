"""`widefit fit`."""

import json
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import widefit
from widefit.cli import options
from widefit.cli.class_weight import parse_class_weight, resolve_class_weight
from widefit.cli.models import build_estimator_params, set_runtime_params
from widefit.cli.summary import serialize_summary


@options.add_read_options
def run_fit(
    read_options: dict[str, Any],
    files: options.TableFiles,
    target: Annotated[list[str], typer.Option("--target", "-t", help="The column to predict. May be repeated.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    task: options.Task = "auto",
    preset: options.Preset = "balanced",
    certify: Annotated[bool, typer.Option(help="Reserve calibration rows, for a certificate and intervals.")] = True,
    confidence: options.Confidence = 0.95,
    coverage: options.Coverage = 0.9,
    group: options.Group = None,
    time: Annotated[str | None, typer.Option(help="A time column. The latest rows become the calibration set.")] = None,
    weight: Annotated[str | None, typer.Option(help="A column of sample weights. 2 counts as two rows.")] = None,
    class_weight: Annotated[
        list[str] | None, typer.Option(help="balanced, or LABEL=WEIGHT to multiply a class's odds. May be repeated.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="An HTML report to write.")] = None,
    as_json: options.Json = False,
    memory: Annotated[float, typer.Option(help="The budget in gigabytes. Larger tables are fitted out of core.")] = 1.5,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler to sum the rows on.")] = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Fit a model to a table and certify its errors."""
    for path in filter(None, [output, report]):
        widefit.io.check_output_path(path, *files)
    if report is not None:
        if not certify or report.resolve() == output.resolve():
            raise widefit.InputError("--report needs a file other than --output, and cannot be used with --no-certify.")
        from widefit.report import evaluate_model, write_page  # fails before the fit if matplotlib is missing
    class_weights = parse_class_weight(class_weight) if class_weight else None
    with widefit.open_training_table(
        files,
        target,
        task=task,
        drop=drop or (),
        categorical=categorical or (),
        group=group,
        time=time,
        weight=weight,
        memory=memory,
        scheduler=scheduler,
        estimator_params=build_estimator_params(preset, seed, jobs) | {"device": device},
        **read_options,
    ) as table:
        other_task = "classification" if table.task == "regression" else "regression"
        typer.echo(f"Task: {table.task}. To change that, use --task {other_task}.", err=as_json)
        for message in (leakage_warnings := table.find_leakage()):
            warnings.warn(message, stacklevel=1)
        model = table.estimator
        if class_weights:
            model.set_params(class_weight=resolve_class_weight(class_weights, table))
        if certify and table.row_count > 1:
            model = widefit.Certified(model, confidence, coverage, random_state=seed, n_jobs=jobs)
        table.fit_model(model)
    set_runtime_params(model, n_jobs=None, verbose=False)  # parameters are saved, and these concern only this run
    model.save(output)
    if report is not None:
        write_page(evaluate_model(model), report)
    summary = widefit.ModelSummary(model)
    if as_json:
        result = {"model": str(output), "task": table.task, "targets": target, "rows": table.row_count}
        typer.echo(json.dumps(result | {"warnings": leakage_warnings} | serialize_summary(summary), indent=2))
        return
    sections = summary.describe_size(), summary.describe_comparison(), summary.describe_columns(max_count=100)
    for section in filter(None, [*sections, summary.certificate]):
        typer.echo(section)
    typer.echo(f"Saved {output} and {report}." if report else f"Saved {output}.")
