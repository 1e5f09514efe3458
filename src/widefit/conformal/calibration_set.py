"""The record of a model's predictions on its calibration rows."""

from typing import NamedTuple

from widefit.utils.arrays import Array


class CalibrationSet(NamedTuple):
    """The calibration rows of a `Certified` model, each predicted by an estimator that was not trained on it.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Indices into the table that was given to `fit`.
    predictions : ndarray of shape (n_rows,) or (n_rows, n_targets)
        Predicted targets or class labels, with as many dimensions as the result of `predict`.
    actual : ndarray of shape (n_rows, n_targets)
        True targets or class labels.
    half_width : ndarray of shape (n_rows, n_targets) or None
        Half the width of each row's interval. None for a classifier.
    confidence : ndarray of shape (n_rows, 1) or None
        The estimated probability of the predicted class. None for a regressor.
    baseline : ndarray of shape (n_rows, n_targets) or None
        The predictions of a linear model. None unless the estimator is a `WideRegressor` or a `WideClassifier`.
    weights : ndarray of shape (n_rows, n_targets) or None
        Sample weights, if any were given.
    """

    rows: Array
    predictions: Array
    actual: Array
    half_width: Array | None
    confidence: Array | None
    baseline: Array | None
    weights: Array | None = None
