"""`widefit info`."""

import json

import typer

import widefit
from widefit.cli import options
from widefit.cli.models import load_predictor
from widefit.cli.summary import serialize_members, serialize_summary


def run_info(model: options.ModelFile, as_json: options.Json = False) -> None:
    """Describe a model, its members and the columns that it reads."""
    summary = widefit.ModelSummary(load_predictor(model))
    if not as_json:
        typer.echo(summary)
        return
    result = {"model": str(model), "task": summary.task, "targets": summary.target_names, "rows": summary.row_count}
    typer.echo(json.dumps(result | {"members": serialize_members(summary)} | serialize_summary(summary), indent=2))
