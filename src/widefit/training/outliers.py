"""Finding suspected outliers in a fitted target. They are reported, and never removed.

A typing error and a narrow extremum that one row has sampled look the same, and only the user can tell them apart.
"""

import numpy as np

from widefit.data.dataset import Dataset
from widefit.solvers.solution import FittedNetwork
from widefit.tuning import OUTLIERS
from widefit.utils.parallel import WorkerPool


def find_outliers(rows: Dataset, fitted: FittedNetwork, workers: WorkerPool) -> tuple[int, ...]:
    """Return the sorted `source_index` of the rows with extreme residuals. Rows without that index are not searched.

    The leading rows have leave-one-out residuals. Of the others, only those with extreme targets are predicted.
    """
    errors = fitted.loo_residuals.errors
    if rows.source_index is None or len(errors) < OUTLIERS.min_row_count:
        return ()
    low, median, high = np.quantile(rows.Y, [0.05, 0.5, 0.95], axis=0)
    target_range = np.where(high > low, high - low, np.inf)  # a nearly constant target has no scale to compare with
    distance = (np.abs(rows.Y[len(errors) :] - median) / target_range).max(axis=1)
    extreme = np.flatnonzero(distance > OUTLIERS.min_extreme_distance)
    extreme = len(errors) + extreme[np.argsort(-distance[extreme])[: OUTLIERS.max_predicted_rows]]
    indices = np.append(np.arange(len(errors)), extreme)
    residuals = np.vstack([errors, rows.Y[extreme] - fitted.network.predict(rows.X[extreme], workers)])

    largest = np.abs(residuals).max(axis=0) + np.finfo(float).tiny
    is_suspect = (
        (np.abs(residuals) > OUTLIERS.quantile_factor * np.quantile(np.abs(errors), 0.9, axis=0))
        & (np.abs(residuals) > OUTLIERS.min_range_fraction * target_range)
        & (np.abs(residuals) > OUTLIERS.min_largest_fraction * largest)
        & (np.abs(residuals) > OUTLIERS.prediction_factor * np.abs(rows.Y[indices] - residuals - median))
    )
    squares = rows.weight[indices, None] * (residuals / largest) ** 2
    suspect_loss = (squares * is_suspect).sum(axis=0)
    other_loss = (squares * ~is_suspect)[: len(errors)].sum(axis=0) * len(rows) / len(errors)
    is_outlier = (is_suspect & (suspect_loss > OUTLIERS.min_error_fraction * (suspect_loss + other_loss))).any(axis=1)
    return tuple(np.sort(rows.source_index[indices[is_outlier]]).tolist())
