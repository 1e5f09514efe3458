"""Prediction intervals and sets from calibration scores: split conformal with one model, CV+ with one per fold."""

from typing import NamedTuple

import numpy as np

from widefit.conformal.quantiles import compute_marginal_rank, select_order_statistic
from widefit.utils.arrays import Array, generate_slices


class Interval(NamedTuple):
    """Prediction intervals.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The endpoints, which belong to the interval and may be infinite.
    """

    lower: Array
    upper: Array


class PredictionWithInterval(NamedTuple):
    """Point predictions and their prediction intervals.

    Attributes
    ----------
    prediction : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The result of `predict`.
    lower, upper : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The endpoints, which belong to the interval and may be infinite.
    """

    prediction: Array
    lower: Array
    upper: Array


def build_interval(center: Array, half_width: Array | float) -> Interval:
    """Return center ± half_width, padded so that rounding cannot exclude a target whose error equals `half_width`."""
    half_width = half_width + 2e-15 * (np.abs(center) + half_width)
    return Interval(center - half_width, center + half_width)


def compute_intervals(predicted: Array, scales: Array, scores: Array, coverage: float) -> Interval:
    """Compute split-conformal intervals for one model, or CV+ intervals for several.

    The upper endpoint is the order statistic of `predicted + scales * scores`, over all models and their scores, at
    the rank of `compute_marginal_rank`. The lower endpoint is its mirror image.

    Parameters
    ----------
    predicted, scales : ndarray of shape (model_count, row_count, target_count)
    scores : ndarray of shape (model_count, score_count, target_count)
        Absolute errors divided by their scales, on each model's calibration rows.
    coverage : float

    Returns
    -------
    Interval
        Endpoints of shape (row_count, target_count).
    """
    model_count, score_count, target_count = scores.shape
    rank = compute_marginal_rank(model_count * score_count, coverage)
    if model_count == 1:
        return build_interval(predicted[0], select_order_statistic(scores[0], rank) * scales[0])
    interval = Interval(np.empty(predicted.shape[1:]), np.empty(predicted.shape[1:]))
    for rows in generate_slices(predicted.shape[1], 1 + 2**20 // scores.size):
        candidates = build_interval(predicted[:, None, rows], scores[:, :, None] * scales[:, None, rows])
        lower, upper = (endpoint.reshape(model_count * score_count, -1, target_count) for endpoint in candidates)
        lower, upper = -select_order_statistic(-lower, rank), select_order_statistic(upper, rank)
        # The endpoints can cross at a coverage below 0.5.
        interval.lower[rows], interval.upper[rows] = np.minimum(lower, upper), np.maximum(lower, upper)
    return interval


def compute_sets(probabilities: Array, scores: Array, coverage: float) -> Array:
    """Compute split-conformal prediction sets for one model, or CV+ sets for several.

    Parameters
    ----------
    probabilities : ndarray of shape (model_count, row_count, class_count)
    scores : ndarray of shape (model_count, score_count)
        One minus the probability of the true class, on each model's calibration rows.
    coverage : float

    Returns
    -------
    ndarray of shape (row_count, class_count)
        Whether each class is in each row's set.
    """
    pairs = zip(scores, probabilities, strict=True)
    smaller_count = sum(np.searchsorted(np.sort(model_scores), 1 - p) for model_scores, p in pairs)
    return np.asarray(smaller_count < compute_marginal_rank(scores.size, coverage))
