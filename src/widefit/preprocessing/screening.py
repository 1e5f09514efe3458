"""Marginal screening: which features the target clearly depends on, each taken alone.

Among many columns each starts with a small scale. A nonlinear effect or an interaction then has too small a gradient
to be found.
"""

import numpy as np
from scipy.special import chdtri

from widefit.tuning import OPTIMIZER
from widefit.utils.arrays import Array


def _test_bin_means(bins: Array, Y: Array, significance: float) -> Array:
    """Run a chi-squared test per feature that the mean of `Y` differs between its bins."""
    Y = (Y - Y.mean(axis=0)) / (Y.std(axis=0) + 1e-100)
    statistic, occupied_counts = np.zeros((2, bins.shape[1]))
    for index in range(OPTIMIZER.screening_bin_count):
        is_in_bin = bins == index
        row_counts = is_in_bin.sum(axis=0)
        statistic += ((Y.T @ is_in_bin) ** 2).sum(axis=0) / np.maximum(row_counts, 1)
        occupied_counts += row_counts > 0
    is_significant: Array = statistic > chdtri(np.maximum(occupied_counts - 1, 1) * Y.shape[1], significance)
    return is_significant


def screen_features(F: Array, Y: Array, expected_false_positives: float = 1) -> Array:
    """Return a mask of the features that shift the mean of centered targets or, as in an interaction, their magnitude.

    `F` has shape (row_count, feature_count). Each of the tests passes `expected_false_positives` features by chance.
    """
    bin_count, significance = OPTIMIZER.screening_bin_count, expected_false_positives / F.shape[1]
    edges = np.sort(F, axis=0)[len(F) * np.arange(1, bin_count) // bin_count]
    bins = np.sum([edge <= F for edge in edges], axis=0) * (F.min(axis=0) < F)  # or a rare indicator would have one bin
    is_relevant: Array = _test_bin_means(bins, Y, significance) | _test_bin_means(bins, np.abs(Y), significance)
    return is_relevant
