"""Prediction sets with coverage within each class (Mondrian conformal prediction) as well as over all rows.

Each class has its own threshold, and the most probable class is always included. A class with fewer than
m = coverage / (1 - coverage) calibration rows has less than the nominal coverage, which would lower the average. So if
any class has m rows or fewer, the marginal set is added. Adding classes to a set cannot reduce any coverage.

That choice depends on the data, and still keeps the marginal guarantee. Condition on the unordered collection of the
calibration rows and the new row. If one of its classes has m rows or fewer, the marginal set is added whichever row is
the new one. Otherwise the new row's class has m calibration rows or more, and so the nominal coverage. The marginal
bound of CV+ does not follow from its bounds within classes, so CV+ always adds the marginal set.
"""

import numpy as np

from widefit.conformal.prediction import compute_sets
from widefit.conformal.quantiles import compute_marginal_rank, compute_min_marginal_row_count
from widefit.utils.arrays import Array


def _compute_class_ranks(class_sizes: Array, coverage: float) -> Array:
    """Return each class's conformal rank, limited to its number of calibration rows.

    Without the limit, a class with fewer than `coverage / (1 - coverage)` rows would be in every set.
    """
    sizes, indices = np.unique(class_sizes, return_inverse=True)
    return np.array([min(compute_marginal_rank(size, coverage), size) for size in sizes.tolist()])[indices]


def _count_smaller_scores(probabilities: Array, scores: Array, class_indices: Array) -> Array:
    """For each row and class, count one model's calibration scores of that class that are below 1 - probability."""
    # Complex numbers sort by real part and then by imaginary part, so one search serves all classes.
    keys, classes = np.sort(class_indices + 1j * scores), np.arange(probabilities.shape[1])
    return np.asarray(np.searchsorted(keys, classes + 1j * (1 - probabilities)) - np.searchsorted(keys.real, classes))


def compute_class_conditional_sets(probabilities: Array, scores: Array, class_indices: Array, coverage: float) -> Array:
    """Compute sets with the guarantee of `compute_sets` over all rows, and of `compute_class_coverage` in a class.

    Parameters
    ----------
    probabilities : ndarray of shape (model_count, row_count, class_count)
    scores : ndarray of shape (model_count, score_count)
        One minus the probability of the true class, on each model's calibration rows.
    class_indices : ndarray of shape (model_count, score_count)
        The true classes of those rows.
    coverage : float

    Returns
    -------
    ndarray of shape (row_count, class_count)
        Whether each class is in each row's set.
    """
    class_sizes = np.bincount(class_indices.ravel(), minlength=probabilities.shape[2])
    smaller_counts = sum(map(_count_smaller_scores, probabilities, scores, class_indices))
    sets: Array = smaller_counts < _compute_class_ranks(class_sizes, coverage)
    if len(scores) > 1 or class_sizes.min() <= compute_min_marginal_row_count(coverage):
        sets |= compute_sets(probabilities, scores, coverage)
    sets[np.arange(len(sets)), probabilities.mean(axis=0).argmax(axis=1)] = True
    return sets


def compute_class_coverage(class_indices: Array, class_count: int, coverage: float) -> Array:
    """Return a lower bound on the probability that the set of a new row of each class contains that class.

    The probability is over the inputs of the calibration rows and of the new row, given their classes.

    For a class with n calibration rows and rank r, one model covers with probability r / (n + 1) or more, by
    exchangeability within the class (Vovk 2012).

    Under CV+, let K folds contain the class, with n_k rows in fold k. Each gives a conformal p-value, and their mean
    with weights (n_k + 1) / (n + K) is at most 1 - r / (n + K) if the class is excluded. A weighted mean of p-values is
    at most t with probability at most 2 t (Vovk and Wang 2020), so the coverage is at least 2 r / (n + K) - 1.

    Parameters
    ----------
    class_indices : ndarray of shape (model_count, score_count)
        The true classes of each model's calibration rows.
    class_count : int
    coverage : float

    Returns
    -------
    ndarray of shape (class_count,)
    """
    sizes = np.array([np.bincount(indices, minlength=class_count) for indices in class_indices])
    class_sizes, fold_counts = sizes.sum(axis=0), np.maximum(np.count_nonzero(sizes, axis=0), 1)
    fractions = _compute_class_ranks(class_sizes, coverage) / (class_sizes + fold_counts)
    return np.asarray(np.where(fold_counts == 1, fractions, np.maximum(2 * fractions - 1, 0)))
