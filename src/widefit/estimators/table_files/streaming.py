"""Online learning from a table file or pipe, with checkpoints."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from widefit.certificates.certificate import Certificate
from widefit.data.online_schema import find_code_columns
from widefit.data.schema import declare_categories
from widefit.estimators.load import load
from widefit.estimators.meta.base import unwrap_first_estimator
from widefit.estimators.meta.monitored import Monitored
from widefit.estimators.online_classifier import OnlineClassifier
from widefit.estimators.online_regressor import OnlineRegressor
from widefit.estimators.table_files.resume_state import ResumeState
from widefit.estimators.table_files.stream_session import StreamSession
from widefit.estimators.table_files.training import TASKS
from widefit.io.files import WORKBOOK_SUFFIXES, is_parquet
from widefit.io.format_inference import FormatNormalizer
from widefit.io.options import ReadOptions
from widefit.io.output_paths import check_output_path
from widefit.io.sources import Partition
from widefit.io.streaming import open_stream
from widefit.utils.errors import InputError
from widefit.utils.files import PathLike
from widefit.utils.validation import check_choice


def _get_task(estimator: Any) -> str:
    return "classification" if hasattr(estimator, "classes_") else "regression"


def _scan_code_columns(tables: Iterator[Any], missing_markers: Sequence[str]) -> list[str]:
    """Apply `find_code_columns` to the rows before a file's first error, which the stream reports later."""

    def read_valid_tables() -> Iterator[Any]:
        with suppress(InputError):
            yield from tables

    with warnings.catch_warnings(action="ignore"):
        return find_code_columns(read_valid_tables(), missing_markers)


@dataclass(frozen=True, kw_only=True)
class StreamStatus:
    """The progress of one `StreamLearner.learn_table` call. `print` it for the row count and the error.

    Attributes
    ----------
    model : Monitored or None
        None until a row has a target.
    snapshot : OnlineRegressor, OnlineClassifier or None
        The snapshot that is certified to meet `until`.
    row_count : int
        The number of input rows consumed, including skipped ones.
    skipped_row_count : int
        The number of rows that the checkpoint had already learned.
    scored_row_count : int
        The number of rows that this call predicted and then learned.
    mean_error : float or None
        The mean absolute error, or the error rate, on the scored rows.
    """

    model: Any
    snapshot: Any
    row_count: int = 0
    skipped_row_count: int = 0
    scored_row_count: int = 0
    mean_error: float | None = None

    @property
    def inferred_task(self) -> str:
        """The task of `model`: "regression" or "classification"."""
        return _get_task(self.model)

    @property
    def column_kinds(self) -> dict[str, str]:
        """The kind ("number", "category" or "date") of each input column that has had a value."""
        columns = self.model.schema_.columns
        return {column.name: column.kind for column in columns if column.categories or column.kind != "category"}

    @property
    def latest_certificate(self) -> Certificate | None:
        """The certificate of `snapshot`, or else the running one of `model`, if it has monitored any row."""
        return getattr(self.snapshot or self.model, "certificate_", None)

    def __str__(self) -> str:
        if self.mean_error is None:
            return f"{self.row_count:,} rows."
        is_regression = self.inferred_task == "regression"
        error = f"mean absolute error {self.mean_error:.4g}" if is_regression else f"error rate {self.mean_error:.1%}"
        return (
            f"{self.row_count:,} rows; {error} on the {self.scored_row_count:,} predicted and then learned in this run."
        )


StreamCallback = Callable[[str, StreamStatus], None]


@dataclass(frozen=True, kw_only=True)
class StreamLearner:
    """Predicts and then learns each row of a file or pipe, with checkpoints, as `widefit stream` does.

    Parameters
    ----------
    checkpoint : path-like
        The model file, which is resumed if it exists.
    target : str, optional
        The column to predict. Required unless `checkpoint` exists or `base_model` is given.
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" is classification if the first target value is text.
    drop, categorical : list of str, default=()
        Columns to ignore, and columns to read as categories.
    algorithm : str, optional
        As for `OnlineRegressor`. By default, the checkpoint's, or "rls".
    base_model : path-like, optional
        The file of a batch model from which a new model starts.
    until, confidence, coverage : float, optional
        As for `Monitored`. Learning stops once a snapshot meets `until`, and the snapshot becomes the checkpoint.
    checkpoint_interval : float, default=10
        The number of seconds between checkpoints. One is also saved at the end, at an invalid row and on Ctrl-C.
    skip_learned_rows : bool, default=True
        Whether to skip the rows of an input that the checkpoint has already learned.
    random_state : int, default=0
        The seed of a new model.
    n_jobs : int, optional
        The number of threads. By default, one per core.

    Examples
    --------
    >>> import widefit as wf
    >>> with open("rows.csv", "w") as file:
    ...     print("x,y", *(f"{index},{index**0.5}" for index in range(40)), sep="\\n", file=file)
    >>> learner = wf.StreamLearner(checkpoint="stream.wf", target="y")
    >>> learner.learn_table("rows.csv", "predictions.csv").scored_row_count
    39
    >>> learner.learn_table("rows.csv", "predictions.csv").skipped_row_count
    40
    """

    checkpoint: PathLike
    target: str | None = None
    task: str = "auto"
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    algorithm: str | None = None
    base_model: PathLike | None = None
    until: float | None = None
    confidence: float | None = None
    coverage: float | None = None
    checkpoint_interval: float = 10
    skip_learned_rows: bool = True
    random_state: int = 0
    n_jobs: int | None = None

    def _check_arguments(self, source: Path, output: Path | None) -> None:
        check_choice("task", self.task, TASKS)
        if isinstance(self.drop, str) or isinstance(self.categorical, str):
            raise InputError(f"`drop` and `categorical` must be lists; got {self.drop!r} and {self.categorical!r}.")
        for path in filter(None, [self.checkpoint, output]):
            check_output_path(path, source, model_path=self.base_model)
        if output is not None:
            is_csv = not is_parquet(output) and output.suffix.lower() not in (*WORKBOOK_SUFFIXES, ".gz", ".tsv")
            if not is_csv or output.resolve() == Path(self.checkpoint).resolve():
                raise InputError(f"Cannot append predictions to {output}. Name a .csv file that is not the model.")

    def _create_estimator(self, is_classification: bool) -> Any:
        estimator_class = OnlineClassifier if is_classification else OnlineRegressor
        return estimator_class(algorithm=self.algorithm or "rls", random_state=self.random_state, n_jobs=self.n_jobs)

    def _monitor_model(self, model: Any) -> Any:
        params = {"confidence": self.confidence, "coverage": self.coverage}
        model = model if isinstance(model, Monitored) else Monitored(model)
        return model.set_params(
            until=self.until, **{name: value for name, value in params.items() if value is not None}
        )

    def _check_compatible(self, estimator: Any) -> None:
        hint = "Omit that argument, or use another file as `checkpoint` (--model)."
        if len(estimator.target_names_) > 1:
            raise InputError("The model has several targets, but a file stream has one. Use `partial_fit` in Python.")
        for name, requested, actual in (
            ("target", self.target, estimator.target_names_[0]),
            ("task", self.task, _get_task(estimator)),
            ("algorithm", self.algorithm, estimator.algorithm),
        ):
            if requested not in (None, "auto", actual):
                raise InputError(f"The model has {name}={actual!r}. {hint}")
        for column in estimator.schema_.columns:
            if column.name in self.drop or (column.name in self.categorical and column.kind != "category"):
                raise InputError(f"The model reads {column.name!r} as a {column.kind}. {hint}")

    def _load_model(self) -> Any:
        """Return the checkpoint, a model started from `base_model`, or None if the rows must determine the task."""
        if (path := Path(self.checkpoint)).exists():
            if not hasattr(model := load(path), "learn_one"):
                raise InputError(
                    f"{path} holds a batch model. Use it as `base_model` (--start), and another file as `checkpoint` "
                    "(--model)."
                )
        elif self.base_model is not None:
            base_estimator = unwrap_first_estimator(load(self.base_model))
            model = self._create_estimator(hasattr(base_estimator, "classes_")).start_from(base_estimator)
        elif self.target is None:
            raise InputError(f"{path} does not exist yet, so `target` must name the column to predict.")
        else:
            return None
        estimator = unwrap_first_estimator(model).set_params(n_jobs=self.n_jobs)
        if estimator.target_names_ == ["y"] and self.target:  # the default name of an unnamed target
            estimator.target_names_ = [self.target]
        self._check_compatible(estimator)
        return self._monitor_model(model)

    def _process_tables(
        self, session: StreamSession, tables: Iterator[Any], callback: StreamCallback | None
    ) -> StreamStatus:
        resume_state, skipped_count, checkpoint_time = session.resume_state, None, time.monotonic()

        def get_status() -> StreamStatus:
            return StreamStatus(
                model=session.model,
                snapshot=session.certified_snapshot,
                row_count=resume_state.row_count,
                skipped_row_count=resume_state.row_count if skipped_count is None else skipped_count,
                scored_row_count=session.scored_row_count,
                mean_error=float(session.error_sum / session.scored_row_count) if session.scored_row_count else None,
            )

        def emit_event(event: str) -> None:
            if callback is not None:
                callback(event, get_status())

        try:
            for table in resume_state.skip_learned_rows(tables) if self.skip_learned_rows else tables:
                if skipped_count is None and (skipped_count := resume_state.row_count):
                    emit_event("resume")
                was_fitted = session.is_fitted
                try:
                    session.process_batch(table)
                finally:  # the inferred column types often explain an error
                    if session.is_fitted and not was_fitted:
                        emit_event("start")
                if session.certified_snapshot:
                    break
                emit_event("batch")
                if time.monotonic() - checkpoint_time >= self.checkpoint_interval and session.is_fitted:
                    session.save_checkpoint(self.checkpoint)
                    checkpoint_time = time.monotonic()
                    emit_event("checkpoint")
        finally:
            has_new_rows = skipped_count is not None and resume_state.row_count > skipped_count
            if has_new_rows and session.is_consistent and session.is_fitted:
                session.save_checkpoint(self.checkpoint)
                emit_event("end")
        if not session.is_fitted:
            raise InputError(f"No row has a value of {session.target!r}, so there is nothing to learn from.")
        return get_status()

    def learn_table(
        self, source: PathLike, output: PathLike | None, *, callback: StreamCallback | None = None, **read_options: Any
    ) -> StreamStatus:
        """Process the rows of `source` in order. A row with no target is only predicted.

        Parameters
        ----------
        source : path-like
            A CSV, Excel or Parquet file, a pipe, or `"-"` for standard input.
        output : path-like or None
            The CSV file for the rows and their predictions, or None for standard output. A resumed run appends to it.
        callback : callable, optional
            Called as `callback(event, status)`, with a `StreamStatus`. `event` is "resume" after learned rows are
            skipped, "start" once a new model has learned a row, "batch" after each batch of rows, "checkpoint" after a
            periodic checkpoint, and "end" after the last one.
        **read_options
            `separator`, `encoding`, `sheet`, `header_row`, `decimal`, `dates` and `missing`, as for `fit_table`.

        Returns
        -------
        StreamStatus
            If the checkpoint already meets `until`, no row is read and `row_count` is 0.

        Raises
        ------
        InputError
            If a row is invalid. The rows before it are learned and saved.
        """
        options = ReadOptions.from_options(read_options, "learn_table", ["callback"])
        source, output = Path(source), None if output is None else Path(output)
        self._check_arguments(source, output)
        estimator = unwrap_first_estimator(model := self._load_model())
        if certificate := getattr(estimator, "certificate_", None):
            criterion = model.until, model.confidence, model.coverage
            if (certificate.error_bound, certificate.confidence, certificate.coverage) == criterion:
                return StreamStatus(model=model, snapshot=estimator)
        target, schema = self.target or estimator.target_names_[0], getattr(estimator, "schema_", None)
        input_names = schema.column_names if schema else []
        is_classification = self.task == "classification" or hasattr(estimator, "classes_")
        with ExitStack() as stack:
            resume_state = stack.enter_context(closing(ResumeState(output, getattr(estimator, "bookmark_", {}))))
            options = replace(
                options,
                expected_names=[target, *self.drop, *self.categorical, *input_names],
                text_columns=[*self.categorical, *[target] * is_classification],
                schema=schema,
                keep_empty_rows=resume_state.counts_empty_rows,
                is_growing=True,
            )
            tables, separator = stack.enter_context(open_stream(source, options))
            reread_tables = Partition(str(source), source, options=options).read_tables if source.is_file() else None
            if reread_tables and model is None:
                stack.enter_context(declare_categories(_scan_code_columns(reread_tables(), options.missing)))
            session = StreamSession(
                model=model,
                create_model=lambda is_classifier: self._monitor_model(self._create_estimator(is_classifier)),
                target=target,
                task=self.task,
                drop=self.drop,
                categorical=self.categorical,
                input_names=input_names,
                normalizer=FormatNormalizer(options, separator, reread_tables, is_online=True),
                resume_state=resume_state,
            )
            return self._process_tables(session, tables, callback)
