"""`widefit plan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import widefit
from widefit.cli import options
from widefit.cli.models import build_estimator_params


@options.add_read_options
def run_plan(
    read_options: dict[str, Any],
    file: options.TableFile,
    target: Annotated[str, typer.Option("--target", "-t", help="The column to predict.")],
    rmse: Annotated[float | None, typer.Option("--rmse", "--target-rmse", help="The target RMSE.")] = None,
    error_rate: Annotated[float | None, typer.Option(help="The target error rate, for classification.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A PNG, SVG or PDF file for the learning curve.")] = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    group: options.Group = None,
    preset: options.Preset = "balanced",
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
) -> None:
    """Estimate how many more rows a target error needs."""
    if (rmse is None) == (error_rate is None):
        raise widefit.InputError("Give exactly one of --rmse, for regression, and --error-rate, for classification.")
    if plot is not None:
        widefit.io.check_output_path(plot, file)
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise widefit.InputError(f"Cannot write --plot {plot}. Name a .png, .svg or .pdf file.")
        from widefit import report  # noqa: F401  (fails before the fits if matplotlib is missing)
    estimator_params = build_estimator_params(preset, seed, jobs)
    verbose = estimator_params.pop("verbose")  # one progress bar for all fits
    with widefit.open_training_table(
        file,
        target,
        task="classification" if rmse is None else "regression",
        drop=drop or (),
        categorical=categorical or (),
        group=group,
        memory=None,
        estimator_params=estimator_params,
        **read_options,
    ) as table:
        result = widefit.plan(
            table.X,
            table.y,
            rmse,
            target_error_rate=error_rate,
            estimator=table.estimator,
            groups=table.groups,
            random_state=seed,
            verbose=verbose,
        )
    typer.echo(result)
    if plot is not None:
        result.save_plot(plot)
