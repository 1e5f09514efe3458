"""Ranks of the order statistics that bound a new score. A rank above the number of scores means an infinite bound."""

import math
from fractions import Fraction

import numpy as np
from scipy.special import bdtr

from widefit.utils.arrays import Array


def _to_exact_fraction(value: float) -> Fraction:
    """Return the rational number that `value` approximates. In floating point, 100 * 0.55 exceeds 55."""
    return Fraction(value).limit_denominator(10**12)


def compute_marginal_rank(score_count: int, coverage: float) -> int:
    """Return the rank that bounds a new score with probability `coverage` or more.

    The probability is over the calibration rows and the new row, which must be exchangeable.
    """
    return math.ceil((score_count + 1) * _to_exact_fraction(coverage))


def compute_min_marginal_row_count(coverage: float) -> int:
    """Return the smallest number of scores for which `compute_marginal_rank` gives a finite bound."""
    return math.ceil(_to_exact_fraction(coverage) / (1 - _to_exact_fraction(coverage)))


def compute_bonferroni_coverage(joint_coverage: float, target_count: int) -> float:
    """Return the coverage that each target needs for all to be covered with probability `joint_coverage`."""
    return joint_coverage + (1 - joint_coverage) * (1 - 1 / target_count)


def compute_pac_rank(score_count: int, coverage: float, confidence: float) -> int:
    """Return the rank that bounds a fraction `coverage` of new scores with probability `confidence` (Vovk 2012).

    The probability is over the calibration rows, which must be i.i.d.
    """
    return 1 + int(np.searchsorted(bdtr(np.arange(score_count), score_count, coverage), confidence * (1 - 1e-15)))


def compute_min_pac_row_count(coverage: float, confidence: float) -> int:
    """Return the smallest number of scores for which `compute_pac_rank` gives a finite bound."""
    return math.ceil(math.log1p(-confidence) / math.log(coverage) - 1e-9)


def select_order_statistic(scores: Array, rank: int) -> Array:
    """Select an order statistic along axis 0.

    Parameters
    ----------
    scores : ndarray of shape (row_count, ...)
    rank : int
        One-based rank.

    Returns
    -------
    ndarray of shape (...)
        Infinity if `rank > row_count`.
    """
    if rank > len(scores):
        return np.full(scores.shape[1:], np.inf)
    value: Array = np.partition(scores, rank - 1, axis=0)[rank - 1]
    return value


def compute_cv_plus_min_coverage(row_count: int, fold_count: int, coverage: float) -> float:
    """Return the lower bound on the coverage of CV+ (Barber et al. 2021).

    The probability is over the training rows, which must be i.i.d. and in folds of equal size, and the new row.
    """
    correction = min(
        2 * (1 - 1 / fold_count) / (row_count / fold_count + 1), (1 - fold_count / row_count) / (fold_count + 1)
    )
    return max(0.0, 2 * coverage - 1 - correction)
