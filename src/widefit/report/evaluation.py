"""The predictions and error estimates that a report shows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widefit.certificates.certificate import Certificate
from widefit.certificates.class_metrics import ClassMetrics, compute_class_metrics
from widefit.certificates.comparison import ConstantComparison, compare_with_constant, compute_error
from widefit.data.table import to_table
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.meta.base import unwrap_first_estimator
from widefit.estimators.meta.certified import Certified
from widefit.estimators.meta.freshness import check_unseen
from widefit.estimators.meta.members import CertifiedMember
from widefit.estimators.online import OnlineEstimator
from widefit.inspection.partial_dependence import PartialDependence, compute_partial_dependence
from widefit.model_selection.baseline import cross_validate_linear_baseline
from widefit.model_selection.sample import align_sample, is_classification_model, read_sample
from widefit.utils.arrays import Array, to_dense
from widefit.utils.errors import InputError, TrainingOverlapError
from widefit.utils.parallel import open_worker_pool

_MAX_BACKGROUND_ROWS = 2000


@dataclass(frozen=True)
class Evaluation:
    """A model's predictions on rows that it was not trained on, as returned by `evaluate_model`.

    A classifier has one target, whose values are class labels.

    Attributes
    ----------
    model : estimator
        The evaluated model.
    actual : ndarray of shape (n_rows, n_targets)
        True targets.
    predicted : ndarray of shape (n_rows, n_targets)
        Predictions of the model.
    baseline : ndarray of shape (n_rows, n_targets)
        Predictions of ridge or logistic regression.
    intervals : tuple of two ndarray of shape (n_rows, n_targets), or None
        Lower and upper bounds of the prediction intervals, if the model has them.
    confidence : ndarray of shape (n_rows, 1) or None
        Probability of the predicted class. None for a regressor.
    background_rows : ndarray of shape (n_background_rows, n_features)
        Encoded inputs over which partial dependence is averaged.
    is_test_set : bool
        True for rows passed to `evaluate_model`, and False for the model's calibration set.
    baseline_uses_training_rows : bool
        True if the baseline was fitted on the model's training rows, and False if it was cross-validated on these.
    weights : ndarray of shape (n_rows, 1) or None
        Sample weights, if the rows have any.
    class_metrics : ClassMetrics or None
        Estimated AUC, log loss and recall by class. None for a regressor, and for a format-1 file's calibration set.
    """

    model: Any
    actual: Array
    predicted: Array
    baseline: Array
    intervals: tuple[Array, Array] | None
    confidence: Array | None
    background_rows: Array
    is_test_set: bool
    baseline_uses_training_rows: bool
    weights: Array | None = None
    class_metrics: ClassMetrics | None = None

    @property
    def target_names(self) -> list[str]:
        """Names of the targets."""
        return list(unwrap_first_estimator(self.model).target_names_)

    @property
    def class_labels(self) -> Array | None:
        """The sorted classes of a classifier, or None for a regressor."""
        return getattr(unwrap_first_estimator(self.model), "classes_", None)

    @property
    def error_certificate(self) -> Certificate | None:
        """The model's certificate, or None if it has none."""
        return getattr(self.model, "certificate_", None)

    @property
    def feature_importances(self) -> dict[str, float]:
        """Estimated importance by column name, in descending order."""
        names, importances = unwrap_first_estimator(self.model).schema_.column_names, self.model.feature_importances_
        return {names[index]: float(importances[index]) for index in np.argsort(-importances, kind="stable")}

    @property
    def constant_comparison(self) -> ConstantComparison:
        """Estimated errors of the model and of the best constant prediction."""
        return compare_with_constant(self.actual, self.predicted, self.weights, self.class_labels is not None)

    @property
    def baseline_error(self) -> Array:
        """Estimated RMSE of the linear baseline for each target, or its error rate."""
        return compute_error(self.actual, self.baseline, self.weights, self.class_labels is not None)

    def compute_errors(self) -> dict[str, Array]:
        """Estimate the errors of the model, the linear baseline and the best constant, with the same weights.

        Returns
        -------
        dict of str to ndarray of shape (n_targets,)
            RMSE, or error rate for a classifier, by plot label and in that order.
        """
        comparison = self.constant_comparison
        constant_label = "Always the majority class" if comparison.is_classification else "Always the mean"
        return {
            "This model": comparison.model_error,
            "A linear model": self.baseline_error,
            constant_label: comparison.constant_error,
        }

    def compute_partial_dependence(self, name: str) -> PartialDependence:
        """Estimate the mean prediction over 60 background rows, with one column set to each value of a grid.

        The grid has up to 24 quantiles, or the 10 most frequent categories. Under CV+, the first fold's model is used.

        Parameters
        ----------
        name : str
            Column name. The columns of an array are named "0", "1" and so on.

        Returns
        -------
        PartialDependence
            The grid and the mean outputs.

        Raises
        ------
        InputError
            If the model has no such column.
        """
        estimator = unwrap_first_estimator(self.model)
        schema = estimator.get_stored_schema() if isinstance(estimator, OnlineEstimator) else estimator.schema_
        if (index := schema.indices_by_name.get(name)) is None:
            raise InputError(f"The model has no column {name!r}. Its columns are {schema.column_names[:12]}.")
        network: Any = estimator.network_
        with open_worker_pool(estimator.n_jobs) as workers:
            return compute_partial_dependence(network, self.background_rows, schema.columns[index], index, workers)


def _evaluate_calibration_set(model: Any) -> Evaluation:
    hint = "Pass X and y with rows that it was not trained on."
    if not isinstance(model, Certified) or model.certificate_ is None:
        raise InputError(f"This model has no calibration set. {hint}")
    calibration_set, estimator = model.held_out_, unwrap_first_estimator(model)
    if calibration_set.baseline is None or not isinstance(estimator, BatchEstimator):
        raise InputError(f"A report cannot use the calibration set of this {type(estimator).__name__}. {hint}")
    predicted = calibration_set.predictions.reshape(calibration_set.actual.shape)
    half_width = calibration_set.half_width
    return Evaluation(
        model=model,
        actual=calibration_set.actual,
        predicted=predicted,
        baseline=calibration_set.baseline,
        intervals=None if half_width is None else (predicted - half_width, predicted + half_width),
        confidence=calibration_set.confidence,
        background_rows=estimator.generate_typical_rows(),
        is_test_set=False,
        baseline_uses_training_rows=not model.is_prefit,
        weights=calibration_set.weights,
        class_metrics=model.class_metrics_,
    )


def evaluate_model(model: Any, X: Any = None, y: Any = None) -> Evaluation:
    """Evaluate a model on test rows, or on the calibration set of a `Certified` model.

    Training rows are never evaluated. If `X` and `y` overlap them, a `Certified` model is evaluated on its calibration
    set instead, and any other model raises an error.

    Parameters
    ----------
    model : estimator
        A fitted widefit regressor or classifier, which may be wrapped in `Certified` or `Monitored`.
    X : table of shape (n_rows, n_features), default=None
        Inputs that the model was not trained on. None selects the calibration set.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), default=None
        True targets or class labels. Required with `X`.

    Returns
    -------
    Evaluation
        The input of the plot functions and of `write_page`.

    Raises
    ------
    InputError
        If `model` is not a fitted widefit predictor, or if it has no calibration set and `X` is None or overlaps its
        training rows.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> X = np.random.default_rng(0).uniform(-1, 1, (150, 2))
    >>> y = np.sin(3 * X[:, 0])
    >>> model = wf.WideRegressor(effort="fast").fit(X[:100], y[:100])
    >>> evaluation = wf.report.evaluate_model(model, X[100:], y[100:])
    >>> evaluation.predicted.shape
    (50, 1)
    """
    estimator = unwrap_first_estimator(model)
    if not hasattr(estimator, "network_") or not hasattr(model, "predict"):
        raise InputError(f"model must be a fitted widefit regressor or classifier; got {type(model).__name__}.")
    if X is None:
        return _evaluate_calibration_set(model)
    sample = align_sample(model, read_sample(X, y, is_classification_model(model)))
    try:
        check_unseen(model, sample)
    except TrainingOverlapError:
        if not isinstance(model, Certified):
            raise
        return _evaluate_calibration_set(model)
    encoded, rows = estimator.schema_.encode_table(to_table(X)), np.arange(len(sample.Y))
    predicted, intervals, confidence, class_metrics = sample.predict_rows(model, rows), None, None, None
    sample.compute_errors(predicted, rows)  # raises if the target counts differ
    if sample.classes is not None:
        labels = np.union1d(sample.classes, model.classes_)  # the test rows may have new classes
        probabilities = CertifiedMember(model).predict_probabilities(X, labels)
        confidence = probabilities.max(axis=1, keepdims=True)
        class_metrics = compute_class_metrics(
            labels, probabilities, sample.get_targets(rows)[:, 0], predicted[:, 0], None
        )
    elif hasattr(model, "predict_interval"):
        lower, upper = model.predict_interval(X)
        intervals = lower.reshape(predicted.shape), upper.reshape(predicted.shape)
    return Evaluation(
        model=model,
        actual=sample.Y if sample.classes is None else sample.classes[sample.Y],
        predicted=predicted,
        baseline=cross_validate_linear_baseline(sample._replace(schema=estimator.schema_, encoded=encoded), rows),
        intervals=intervals,
        confidence=confidence,
        background_rows=to_dense(encoded[np.random.default_rng(0).permutation(rows)[:_MAX_BACKGROUND_ROWS]]),
        is_test_set=True,
        baseline_uses_training_rows=False,
        class_metrics=class_metrics,
    )
