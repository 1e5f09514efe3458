"""`widefit stream`."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import widefit
from widefit.cli import options

_UNCERTIFIED_EXIT_STATUS = 3


def _print_progress(checkpoint: Path, has_status_line: bool, event: str, status: "widefit.StreamStatus") -> None:
    """With `has_status_line`, one terminal line is rewritten after each batch."""
    if event == "resume":
        typer.echo(f"Resuming after row {status.skipped_row_count:,}.", err=True)
    elif event == "start":
        columns = [f"{name!r}: {kind}" for name, kind in status.column_kinds.items()]
        typer.echo(f"Task: {status.inferred_task} (see --task). Columns: {', '.join(columns[:30])}.", err=True)
    elif event == "batch" and has_status_line:
        typer.echo(f"\r\x1b[K{status}", err=True, nl=False)
    elif event == "checkpoint" and not has_status_line:
        typer.echo(status, err=True)
    elif event == "end":
        typer.echo("\r" * has_status_line + f"{status} Saved {checkpoint}.", err=True)


@options.add_read_options
def run_stream(
    read_options: dict[str, Any],
    file: options.TableFile,
    model: Annotated[Path, typer.Option("--model", "-m", help="The checkpoint, which is resumed if it exists.")],
    target: Annotated[str | None, typer.Option("--target", "-t", help="The column to predict.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="CSV. The default is standard output.")] = None,
    drop: options.Drop = None,
    categorical: options.Categorical = None,
    task: options.Task = "auto",
    algorithm: Annotated[str | None, typer.Option(help="rls (default), potential, sign, sgd, spsa or revesz.")] = None,
    base_model: Annotated[Path | None, typer.Option("--start", help="A base model from `widefit fit`.")] = None,
    until: Annotated[float | None, typer.Option(help="Stop once this error, or error rate, is certified.")] = None,
    confidence: Annotated[float | None, typer.Option(help="Of the bounds. The default is 0.95.")] = None,
    coverage: Annotated[float | None, typer.Option(help="Of the intervals and of --until. The default is 0.9.")] = None,
    checkpoint_interval: Annotated[float, typer.Option("--every", min=0, help="Seconds between checkpoints.")] = 10,
    skip: Annotated[bool, typer.Option(help="Skip the rows of this input that the checkpoint has learned.")] = True,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
) -> None:
    """Predict each row, then learn from it."""
    learner = widefit.StreamLearner(
        checkpoint=model,
        target=target,
        task=task,
        drop=drop or (),
        categorical=categorical or (),
        algorithm=algorithm,
        base_model=base_model,
        until=until,
        confidence=confidence,
        coverage=coverage,
        checkpoint_interval=checkpoint_interval,
        skip_learned_rows=skip,
        random_state=seed,
        n_jobs=jobs,
    )
    callback = partial(_print_progress, model, sys.stderr.isatty() and not (output is None and sys.stdout.isatty()))
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # saves a checkpoint, like Ctrl-C
    try:
        status = learner.learn_table(file, output, callback=callback, **read_options)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    if status.snapshot and not status.row_count:
        typer.echo(f"{model} is certified already.\n{status.latest_certificate}", err=True)
        return
    if status.row_count == status.skipped_row_count:
        typer.echo("There are no new rows.", err=True)
    if status.snapshot:
        typer.echo(f"Certified the snapshot that was taken after {status.snapshot.n_rows_:,} rows.", err=True)
    elif until:
        typer.echo(f"--until {until:g} is not certified yet. Resume with more rows, or raise it.", err=True)
    if certificate := status.latest_certificate:
        typer.echo(certificate, err=True)
    if until and not status.snapshot:
        raise typer.Exit(_UNCERTIFIED_EXIT_STATUS)
