"""`Monitored`: an online estimator, with guarantees that hold while it learns."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from widefit.certificates.certificate import Certificate
from widefit.certificates.sequential import ConfidenceSequence, SequentialTest, StoppingCriterion
from widefit.conformal.imputation import Imputations, fit_imputation_grid, has_unknown_cells
from widefit.conformal.prediction import Interval, PredictionWithInterval, build_interval
from widefit.conformal.scores import compute_row_errors
from widefit.data.labels import read_labels
from widefit.data.schema import suppress_unseen_warnings
from widefit.data.table import to_table
from widefit.data.targets import align_targets, read_targets
from widefit.estimators.base import EstimatorReader
from widefit.estimators.meta.base import BaseWrapper, delegate_attribute
from widefit.estimators.meta.freshness import check_not_replayed
from widefit.estimators.online import OnlineEstimator, Record
from widefit.model_selection.sample import take_rows
from widefit.serialization import calibration
from widefit.serialization.parameters import read_parameters, write_parameters
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, remap_row_errors
from widefit.utils.parallel import open_worker_pool
from widefit.utils.saved_tree import Tree

_FIRST_SNAPSHOT_ROW_COUNT = 32


class PrequentialPrediction(NamedTuple):
    """Predictions and intervals, each made before its row was learned.

    Attributes
    ----------
    prediction : ndarray of shape (n_rows,) or (n_rows, n_targets)
        Predicted targets or class labels.
    lower, upper : ndarray of shape (n_rows,) or (n_rows, n_targets), or None
        The endpoints of the intervals, which may be infinite. None for a classifier.
    """

    prediction: Array
    lower: Array | None
    upper: Array | None


class Monitored(BaseWrapper):
    """Train a copy of an online estimator, with an anytime-valid bound on its loss and intervals that adapt to drift.

    Parameters
    ----------
    estimator : OnlineRegressor or OnlineClassifier
        Unfitted, or partially fitted.
    confidence : float, default=0.95
        The probability, over the stream, that a bound holds after all rows simultaneously.
    coverage : float, default=0.9
        The long-run fraction of targets that the intervals contain.
    clip : float, default=None
        The threshold at which errors are clipped in a bound on the RMSE. None estimates it from the first 200 rows.
    until : float, default=None
        The target error against which frozen snapshots are tested, on later i.i.d. rows. For a classifier it is an
        error rate, and for a regressor a bound on a fraction `coverage` of the absolute errors.
    measure : {"error", "rmse"}, default="error"
        With "rmse", `until` applies to the RMSE of errors clipped at `clip`, or by default at `4 * until`.

    Attributes
    ----------
    estimator_ : OnlineRegressor or OnlineClassifier
        The estimator that is being trained.
    snapshot_ : OnlineRegressor, OnlineClassifier or None
        The first snapshot that has met `until`, with probability `confidence` over the stream. It has its own
        `certificate_`.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> X = np.random.default_rng(0).uniform(size=(30, 2))
    >>> model = wf.Monitored(wf.OnlineRegressor(), clip=1.0)
    >>> prediction, lower, upper = model.predict_then_learn(X, X[:, 0])
    >>> upper.shape, model.certificate_.rows
    ((30,), 30)
    """

    snapshot_: Any
    _candidate: Any  # the snapshot under test
    _confidence_sequence: ConfidenceSequence | None = None
    _sequential_test: SequentialTest
    _imputes_missing = True  # False if loaded from format 1, whose intervals must not change

    classes_ = delegate_attribute("classes_")
    predict_proba = delegate_attribute("predict_proba")
    predict_log_proba = delegate_attribute("predict_log_proba")
    target_names_ = delegate_attribute("target_names_")

    def __init__(
        self,
        estimator: Any,
        confidence: float = 0.95,
        coverage: float = 0.9,
        *,
        clip: float | None = None,
        until: float | None = None,
        measure: str = "error",
    ) -> None:
        self.estimator, self.confidence, self.coverage = estimator, confidence, coverage
        self.clip, self.until, self.measure = clip, until, measure

    @property
    def _current_estimator(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    @property
    def _is_classification(self) -> bool:
        return hasattr(self.estimator, "predict_proba")  # faster than the tags, and `learn_one` reads it for every row

    def _get_members(self) -> list[Any]:
        return [self._current_estimator]

    def _get_confidence_sequence(self) -> ConfidenceSequence:
        if self._confidence_sequence is None:
            raise NotFittedError("This Monitored is not fitted yet. Call `partial_fit` first.")
        return self._confidence_sequence

    def _build_criterion(self) -> StoppingCriterion:
        """Validate the parameters, and discard a snapshot that was certified for different ones."""
        if not isinstance(self.estimator, OnlineEstimator):
            name = type(self.estimator).__name__
            raise InputError(f"Monitored requires an online estimator; got a {name}. Use Certified.")
        is_classification = self._is_classification
        uses_rmse = validation.check_choice("measure", self.measure, ("error", "rmse")) == "rmse"
        check_target_error = validation.check_fraction if is_classification else validation.check_positive_scalar
        target_error = None if self.until is None else check_target_error("until", self.until)
        clip = None if self.clip is None else validation.check_positive_scalar("clip", self.clip)
        if uses_rmse and (is_classification or (target_error and clip and clip <= target_error)):
            raise InputError(
                f"measure='rmse' requires a regressor and clip > until; got a {type(self.estimator).__name__}, "
                f"clip={clip} and until={target_error}."
            )
        criterion = StoppingCriterion(is_classification, *self._check_probabilities(), clip, target_error, uses_rmse)
        if getattr(self, "snapshot_", None) and self._sequential_test.is_outdated(criterion):
            self.snapshot_ = None
        return criterion

    def _copy_for_update(self) -> Self:
        """Return a copy to train, so that an invalid row leaves this object unchanged."""
        copied = copy.copy(self)
        copied.__dict__ |= copy.deepcopy({name: value for name, value in vars(self).items() if name != "estimator"})
        if not hasattr(self, "estimator_"):
            copied.estimator_, copied._sequential_test = copy.deepcopy(self.estimator), SequentialTest()
            copied.snapshot_ = copied._candidate = None
        return copied

    def _count_rows_to_snapshot(self, criterion: StoppingCriterion) -> float:
        """Return the number of rows until the next snapshot is taken, or infinity if none will be."""
        if criterion.target_error is None or self.snapshot_ is not None:
            return np.inf
        next_row = max(self._sequential_test.next_row, _FIRST_SNAPSHOT_ROW_COUNT)
        return next_row - int(getattr(self.estimator_, "n_rows_", 0))

    def _learn_segment(
        self, criterion: StoppingCriterion, Y: Array, learn: Callable[[], Any], predict: Callable[[Any], Any]
    ) -> tuple[Any, Array]:
        """Learn rows between which no snapshot is taken, and return their predictions and interval half-widths.

        `learn()` trains `estimator_` and returns its prequential predictions. `predict(model)` only predicts.
        """
        sequence, test = self._confidence_sequence, self._sequential_test
        if sequence and (sequence.confidence, sequence.coverage) != (criterion.confidence, criterion.coverage):
            raise InputError(
                f"confidence={sequence.confidence} and coverage={sequence.coverage} cannot change during a stream. "
                "To use other values, wrap `estimator_` in a new Monitored."
            )

        def compute_errors(predicted: Any) -> Array:
            return compute_row_errors(Y, np.reshape(predicted, Y.shape), criterion.is_classification)

        is_testing = criterion.target_error is not None and self.snapshot_ is None
        if is_testing and (self._count_rows_to_snapshot(criterion) <= 0 or test.is_outdated(criterion)):
            self._candidate = copy.deepcopy(self.estimator_)
            test.start_snapshot(criterion, self.estimator_.n_rows_)
        predictions = learn()
        names = tuple(self.estimator_.target_names_)
        self._confidence_sequence = sequence = sequence or ConfidenceSequence.from_criterion(criterion, len(names))
        candidate = self._candidate if is_testing else None
        if candidate and (certificate := test.observe_errors(compute_errors(predict(candidate)), names)):
            candidate.certificate_ = certificate
            self.snapshot_, self._candidate = candidate, None
        return predictions, sequence.observe_errors(compute_errors(predictions))

    def _read_targets(self, y: Any, row_count: int) -> Array:
        """Return the targets or class labels, of shape (row_count, target_count)."""
        if self._is_classification:
            labels = read_labels(y, row_count)
            return np.asarray(labels.classes[labels.codes], object)[:, None]
        Y, names, _ = read_targets(y, row_count)
        return align_targets(Y, names, getattr(self, "target_names_", names))

    def _learn_table(self, X: Any, y: Any, imputes_missing: bool) -> PrequentialPrediction:
        criterion, row_count = self._build_criterion(), to_table(X).row_count
        Y = self._read_targets(y, row_count)
        if criterion.target_error and getattr(self, "snapshot_", None) is None:
            check_not_replayed(self._current_estimator, X, y, row_count)
        is_one_segment = hasattr(self, "estimator_") and row_count <= self._count_rows_to_snapshot(criterion)
        updated = self if is_one_segment else self._copy_for_update()
        segments: list[tuple[Any, Array]] = []
        ranges: list[Array] = []

        def learn_rows(inputs: Any, targets: Any) -> Any:
            if criterion.is_classification or not imputes_missing or not row_count:
                return updated.estimator_.predict_then_learn(inputs, targets)
            ranges.append(updated.estimator_.predict_ranges_then_learn(inputs, targets))
            return ranges[-1][0]

        end = 0
        while end < row_count or not segments:
            size = updated._count_rows_to_snapshot(criterion)
            start, end = end, int(min(row_count, end + (size if size > 0 else updated.estimator_.n_rows_)))
            rows = np.arange(start, end)
            inputs, targets = (X, y) if len(rows) == row_count else (take_rows(X, rows), take_rows(y, rows))
            learn, predict = partial(learn_rows, inputs, targets), methodcaller("predict", inputs)
            with remap_row_errors(rows):
                segments.append(updated._learn_segment(criterion, Y[rows], learn, predict))
        self.__dict__ |= vars(updated)
        predictions, half_widths = map(np.concatenate, zip(*segments, strict=True))
        if criterion.is_classification:
            return PrequentialPrediction(predictions, None, None)
        half_widths = half_widths.reshape(predictions.shape)
        _, minima, maxima = np.concatenate(ranges, axis=1) if ranges else [predictions] * 3
        lower, upper = build_interval(minima, half_widths).lower, build_interval(maxima, half_widths).upper
        return PrequentialPrediction(predictions, lower, upper)

    def predict_then_learn(self, X: Any, y: Any) -> PrequentialPrediction:
        """Predict each row, with an interval, and then learn it.

        On any stream, the long-run fraction of missed targets is at most `1 - coverage`. A missing value, in a column
        that had few or none in the latest rows, widens the interval by the range of that column's effect. That only
        removes misses, so the bound still holds.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs, in the order of the stream.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Targets or class labels.

        Returns
        -------
        PrequentialPrediction
            `prediction`, `lower` and `upper`.

        Raises
        ------
        InputError
            If `until` is set and the rows mostly repeat rows that were already learned.
        """
        return self._learn_table(X, y, self._imputes_missing)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn rows in order, and update the bounds.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs, in the order of the stream.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Targets or class labels.

        Returns
        -------
        Monitored
            This estimator.
        """
        self._learn_table(X, y, imputes_missing=False)
        return self

    def learn_one(self, x: Record, y: Any) -> None:
        """Learn one row, and update the bounds.

        Parameters
        ----------
        x : dict
            The values by column name. An absent key is a missing value.
        y : float, sequence of float or class label
            The target.
        """
        criterion = self._build_criterion()
        updated = self if hasattr(self, "estimator_") else self._copy_for_update()
        Y = np.array([[y]]) if isinstance(y, float) and not criterion.is_classification else self._read_targets([y], 1)

        def learn_row() -> Any:
            predicted = updated.estimator_.predict_one(x)
            updated.estimator_.learn_one(x, y)
            return np.broadcast_to(np.array(predicted, object if criterion.is_classification else float), Y.shape)

        updated._learn_segment(criterion, Y, learn_row, methodcaller("predict_one", x))
        self.__dict__ |= vars(updated)

    def learn_until(self, batches: Iterable[tuple[Any, Any]]) -> Any:
        """Learn until a snapshot meets `until`, with probability `confidence` over a stream of i.i.d. rows.

        Parameters
        ----------
        batches : iterable of (X, y)
            Tables and their targets, as for `partial_fit`.

        Returns
        -------
        OnlineRegressor, OnlineClassifier or None
            `snapshot_`, which is None if `batches` is exhausted first.
        """
        if self.until is None:
            raise InputError(
                "learn_until requires the `until` parameter; got until=None. Use, for example, until=0.05."
            )
        for X, y in batches:
            if self.partial_fit(X, y).snapshot_ is not None:
                break
        return getattr(self, "snapshot_", None)

    def predict_one(self, x: Record) -> Any:
        """Predict one row.

        Parameters
        ----------
        x : dict
            The values by column name. An absent key is a missing value.

        Returns
        -------
        float, ndarray of shape (n_targets,) or class label
            The prediction of the current estimator.
        """
        return self._current_estimator.predict_one(x)

    def predict_interval(self, X: Any) -> Interval:
        """Predict intervals of the current width, for a regressor.

        A missing value or an unseen category, in a column that had few or none in the latest rows, widens the interval
        by the range of that column's effect. The bound on the fraction of misses applies only to rows that are learned.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.

        Returns
        -------
        Interval
            `lower` and `upper`, each shaped like the result of `predict`.
        """
        predictions, sequence = self.predict(X), self._confidence_sequence
        if self._is_classification:
            raise InputError("A classifier has no intervals. Use predict_proba.")
        half_width = sequence.conformal_state.compute_half_widths(sequence.coverage) if sequence else np.inf
        interval = build_interval(predictions.reshape(len(predictions), len(self.target_names_)), half_width)
        if sequence and self._imputes_missing:
            self._widen_intervals(interval, X, half_width, sequence.coverage)
        return Interval(*(endpoint.reshape(predictions.shape) for endpoint in interval))

    def _widen_intervals(self, interval: Interval, X: Any, half_width: Array | float, coverage: float) -> None:
        estimator = self.estimator_
        with suppress_unseen_warnings():
            encoded = estimator.schema_.encode_table(to_table(X))
        if not has_unknown_cells(encoded, estimator.schema_):  # avoids sorting the window
            return

        def predict_imputations(imputations: Imputations) -> PredictionWithInterval:
            with open_worker_pool(validation.check_n_jobs(estimator.n_jobs)) as workers:
                predictions = estimator.network_.predict(imputations.encoded, workers)
            return PredictionWithInterval(predictions, *build_interval(predictions, half_width))

        grid = fit_imputation_grid(estimator.input_sample_, estimator.schema_)
        grid.widen_intervals(interval, encoded, coverage, predict_imputations)

    @property
    def certificate_(self) -> Certificate:
        """A bound on the expected loss, averaged over the rows so far. It does not bound the current model's loss."""
        return self._get_confidence_sequence().build_certificate(tuple(self.target_names_))

    def _to_tree(self) -> Tree:
        state = {
            "running": calibration.write_confidence_sequence(self._get_confidence_sequence()),
            "trial": calibration.write_sequential_test(self._sequential_test),
            "imputes": self._imputes_missing,
        }
        members = [model and model._to_tree() for model in (self.estimator_, self._candidate, self.snapshot_)]
        return write_parameters("Monitored", self.get_params(deep=False)) | {"members": members, "state": state}

    @classmethod
    def _from_tree(cls, tree: Tree, read_estimator: EstimatorReader) -> Self:
        estimator, candidate, snapshot = (read_estimator(member) if member else None for member in tree["members"])
        if estimator is None:
            raise ValueError("it contains no estimator")
        monitored, state = cls(clone(estimator), **read_parameters(tree)), tree["state"]
        monitored.estimator_, monitored._candidate, monitored.snapshot_ = estimator, candidate, snapshot
        target_count = len(estimator.target_names_)
        monitored._confidence_sequence = calibration.read_confidence_sequence(state["running"], target_count)
        monitored._sequential_test = calibration.read_sequential_test(state["trial"])
        monitored._imputes_missing = bool(state.get("imputes", False))
        return monitored
