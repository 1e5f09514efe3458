"""Prequential learning from the batches of one input: each row is predicted, written, then counted as consumed."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from widefit.data import conversion
from widefit.data.table import to_table
from widefit.data.targets import to_target
from widefit.data.task import are_text_labels, cast_labels
from widefit.estimators.meta.base import unwrap_first_estimator
from widefit.estimators.meta.monitored import Monitored
from widefit.estimators.table_files.prediction import append_columns
from widefit.estimators.table_files.resume_state import ResumeState
from widefit.io.format_inference import FormatNormalizer
from widefit.io.options import match_column_names
from widefit.training.out_of_core import select_input_columns
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, RowError
from widefit.utils.files import PathLike


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM after the block. Only the main thread can install handlers, or be interrupted."""
    received = list[int]()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])


@dataclass(kw_only=True)
class StreamSession:
    """The mutable state of one `StreamLearner.learn_table` call."""

    model: Any  # a `Monitored`, or None until a target value determines the task
    create_model: Callable[[bool], Monitored]  # of `is_classification`
    target: str
    task: str
    drop: Sequence[str]
    categorical: Sequence[str]
    input_names: list[str]  # empty until the first batch, for a new model
    normalizer: FormatNormalizer
    resume_state: ResumeState
    output_names: list[str] = field(default_factory=list)
    scored_row_count: int = 0
    error_sum: float = 0.0
    is_consistent: bool = True  # whether the model, the output and `resume_state` cover the same rows

    @property
    def online_estimator(self) -> Any:
        return unwrap_first_estimator(self.model)

    @property
    def is_fitted(self) -> bool:
        return hasattr(self.online_estimator, "n_rows_")

    @property
    def certified_snapshot(self) -> Any:
        return getattr(self.model, "snapshot_", None)

    def _split_table(self, table: Any) -> tuple[Any, Any]:
        """Return the normalized inputs and the untyped target column."""
        table = table.rename_columns(match_column_names(table.column_names, self.normalizer.options.expected_names))
        view = to_table(table)
        view.find_columns([self.target, *self.categorical])  # raises if one is absent
        self.input_names = self.input_names or select_input_columns(view.column_names, [self.target], self.drop)
        normalized = self.normalizer(table.select(view.find_columns([*self.input_names, self.target])))
        *columns, raw_target = map(conversion.combine_chunks, normalized.columns)
        columns = [
            column.dictionary_encode() if name in self.categorical else column
            for name, column in zip(self.input_names, columns, strict=True)
        ]
        return pa.table(columns, self.input_names), raw_target

    def _parse_target(self, raw_target: Any) -> tuple[Any, Array]:
        """Return the typed target and a mask of the rows that have one. The first value creates the model."""
        first_index = 0
        if not self.is_fitted:
            first_index = conversion.find_first_valid_index(raw_target) if self.task == "auto" else 0
            if conversion.to_text(raw_target[:first_index]).null_count < first_index:
                hint = "If that is a label, set `task` to 'classification'."
                warnings.warn(f"{self.target!r} begins with a missing value marker. {hint}", stacklevel=1)
            if first_index == len(raw_target):
                return raw_target, np.zeros(len(raw_target), bool)
            self.model = self.create_model(
                self.task == "classification"
                or (self.task == "auto" and are_text_labels(raw_target.slice(first_index, 1), self.target, self.task))
            )
        if hasattr(self.online_estimator, "predict_proba"):
            y = cast_labels(getattr(self.online_estimator, "classes_", np.array([""])), raw_target, self.target)
        else:
            y = pa.array(conversion.to_numbers(raw_target, self.target), from_pandas=True)
        return y, y.is_valid().to_numpy(False) & (np.arange(len(y)) >= first_index)

    def _predict_then_learn(self, X: Any, y: Any, is_labeled: bool) -> dict[str, Any]:
        """Return the output columns. They are null until the model has learned a row."""
        is_classification, null_count = hasattr(self.online_estimator, "predict_proba"), int(not self.is_fitted)
        # A classifier has null interval columns only if rows were written before the task was known.
        self.output_names = self.output_names or ["prediction", *(() if is_classification else ("lower", "upper"))]
        if is_labeled:
            outputs = self.model.predict_then_learn(X, to_target(pa.table({self.target: y})))
            predicted, actual = outputs[0].ravel()[null_count:], y.to_numpy(False)[null_count:]
            self.error_sum += (predicted != actual if is_classification else np.abs(predicted - actual)).sum()
            self.scored_row_count += len(actual)
        elif self.is_fitted:
            outputs = self.model.predict(X), *(() if is_classification else self.model.predict_interval(X))
        else:
            outputs, null_count = [np.zeros(len(X))] * 3, len(X)
        is_null = np.arange(len(X)) < null_count
        columns = [pa.array(values.ravel(), mask=is_null) for values in outputs if values is not None]
        return dict(zip(self.output_names, [*columns, *[pa.nulls(len(X))] * 2], strict=False))

    def _process_rows(self, table: Any, X: Any, y: Any, is_labeled: bool) -> None:
        with _defer_signals():
            self.is_consistent = False
            try:
                columns = self._predict_then_learn(X, y, is_labeled)
            except InputError:
                self.is_consistent = True  # a rejected call leaves the model unchanged
                raise
            self.resume_state.write_rows(append_columns(table, columns))
            self.resume_state.consume_rows(table)
            self.is_consistent = True

    def process_batch(self, table: Any) -> None:
        """Predict each row, and learn it if it has a target. The rows before an invalid one are processed."""
        row_offset = self.resume_state.row_count
        try:
            X, raw_target = self._split_table(table)
            y, is_labeled = self._parse_target(raw_target)
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(is_labeled)) + 1), len(table)]):
                self._process_rows(table[start:stop], X[start:stop], y[start:stop], is_labeled[start])
        except RowError as error:
            invalid_index = self.resume_state.row_count + error.row
            if error.row:
                self.process_batch(table[self.resume_state.row_count - row_offset : invalid_index - row_offset])
            raise RowError(invalid_index, error.message) from None

    def save_checkpoint(self, path: PathLike) -> None:
        """Save the certified snapshot if there is one, and otherwise the model."""
        has_monitored_rows, n_jobs = hasattr(self.model, "estimator_"), self.online_estimator.n_jobs
        model = self.certified_snapshot or (self.model if has_monitored_rows else self.online_estimator)
        estimator = unwrap_first_estimator(model)
        estimator.bookmark_ = self.resume_state.to_dict()
        estimator.schema_ = replace(estimator.schema_, file_format=self.normalizer.get_file_format())
        estimator.set_params(n_jobs=None)  # the file may be loaded on another machine
        try:
            model.save(path)
        finally:
            self.online_estimator.set_params(n_jobs=n_jobs)
