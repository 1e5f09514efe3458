"""Target encoding: the shrunk mean target of each value of a column."""

from typing import NamedTuple

import numpy as np

from widefit.data.dataset import FOLD_COUNT, Dataset
from widefit.tuning import FEATURES
from widefit.utils.arrays import Array


class TargetEncoding(NamedTuple):
    """The encoding of one column by one target."""

    keys: Array  # the column's distinct values, ascending
    means: Array  # of each key, from all rows
    out_of_fold: Array  # of each row, from the other folds


def fit_target_encoding(x: Array, y: Array, rows: Dataset) -> TargetEncoding:
    """Encode `x` by means of `y` that are shrunk toward 0, which is also the encoding of a missing value."""
    keys, codes = np.unique(x, return_inverse=True)
    folds, key_count = np.arange(len(x)) % FOLD_COUNT if rows.fold_index is None else rows.fold_index, len(keys)
    fold_weights, fold_sums = (
        np.bincount(folds * key_count + codes, values, FOLD_COUNT * key_count).reshape(FOLD_COUNT, key_count)
        for values in (rows.weight, rows.weight * y)
    )
    weights, sums = fold_weights.sum(axis=0), fold_sums.sum(axis=0)
    # The shrinkage of a one-way random effects model, with both variances estimated by moments.
    explained = (sums**2 / weights).sum()
    within_variance = max(rows.weight @ y**2 - explained, 0) / max(len(y) - key_count, 1)
    between_variance = max((explained - key_count * within_variance) / weights.sum(), 1e-9)
    prior_weight = np.clip(within_variance / between_variance, *FEATURES.encoding_prior_range)
    out_of_fold = (sums - fold_sums)[folds, codes] / ((weights - fold_weights)[folds, codes] + prior_weight)
    means, is_present = sums / (weights + prior_weight), ~np.isnan(keys)
    return TargetEncoding(keys[is_present], means[is_present], np.where(np.isnan(x), 0, out_of_fold))


def fit_integer_code_encoding(x: Array, y: Array, rows: Dataset) -> TargetEncoding | None:
    """Encode integers that act as codes, such as shop numbers, by the residuals of a piecewise-linear trend.

    Return None unless the encoding clearly predicts the residuals out of fold.
    """
    present = x[~np.isnan(x)]
    if (present[:100] % 1).any() or (present % 1).any():  # the first test is a fast path
        return None
    values, counts = np.unique(present, return_counts=True)
    if not FEATURES.min_code_count <= len(values) < len(x) / FEATURES.min_rows_per_code:
        return None
    cumulative = np.cumsum(np.sqrt(counts))
    edges = values[np.searchsorted(cumulative, np.linspace(0, cumulative[-1], FEATURES.code_trend_bin_count + 1)[1:-1])]
    bins = np.unique(np.where(np.isnan(x), -1, np.searchsorted(edges, x)), return_inverse=True)[1]
    scaled, residuals = np.nan_to_num(x - values[0]) / np.ptp(values), y
    for regressor in (np.ones(len(x)), scaled - (np.bincount(bins, scaled) / np.bincount(bins))[bins]):
        coefficients = np.bincount(bins, regressor * residuals) / (np.bincount(bins, regressor**2) + 1e-300)
        residuals = residuals - regressor * coefficients[bins]
    encoding = fit_target_encoding(x, residuals, rows)
    products = encoding.out_of_fold * residuals
    is_significant = products.sum() > FEATURES.min_code_z_score * np.linalg.norm(products)
    return encoding if is_significant and products.mean() > FEATURES.min_code_covariance else None
