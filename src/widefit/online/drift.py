"""Drift detection from the prequential errors of a stream, aggregated in blocks of rows."""

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile

BLOCK_ROW_COUNT = 64
BLOCK_COUNT = 64  # the length of the history
_MIN_BASELINE_BLOCK_COUNT = 4
_MIN_T_STATISTIC = 4.5
_MIN_LOG_INCREASE = 0.18  # an error that is 20 % higher


@jit_compile()
def append_block_error(block_log_errors: Array, Y: Array, predictions: Array, scale: Array) -> None:
    """Shift `block_log_errors` left, and append log(absolute error / absolute deviation of `Y`) for this block.

    The error is relative because errors that only grow with the targets, as in a peak season, do not indicate drift.
    """
    error = deviation = 0.0
    for t in range(Y.shape[1]):
        mean = Y[:, t].mean()
        for i in range(len(Y)):
            error += min(abs(Y[i, t] - predictions[i, t]) / scale[t], 1e100)
            deviation += min(abs(Y[i, t] - mean) / scale[t], 1e100) + 0.02
    for b in range(len(block_log_errors) - 1):
        block_log_errors[b] = block_log_errors[b + 1]
    block_log_errors[-1] = np.log(error / deviation + 1e-4)


@jit_compile()
def count_blocks_since_increase(block_log_errors: Array) -> int:
    """Count the blocks after the most significant increase of the mean, or return 0 if none is significant.

    The t statistic of each split uses the variance of the earlier blocks, so serial dependence and bursts of errors
    raise the detection threshold automatically.
    """
    block_count, total = len(block_log_errors), block_log_errors.sum()
    min_baseline_count = max(_MIN_BASELINE_BLOCK_COUNT, block_count // 4)
    max_statistic, best_count = _MIN_T_STATISTIC, 0
    baseline_sum = baseline_squares = 0.0
    for baseline_count in range(1, block_count):
        baseline_sum += block_log_errors[baseline_count - 1]
        baseline_squares += block_log_errors[baseline_count - 1] ** 2
        baseline_mean, later_count = baseline_sum / baseline_count, block_count - baseline_count
        increase = (total - baseline_sum) / later_count - baseline_mean
        is_ongoing = block_log_errors[-1] > baseline_mean + _MIN_LOG_INCREASE
        if baseline_count >= min_baseline_count and increase > _MIN_LOG_INCREASE and is_ongoing:
            variance = max((baseline_squares - baseline_sum**2 / baseline_count) / (baseline_count - 1), 0.012)
            statistic = increase / np.sqrt(variance * (1 / baseline_count + 1 / later_count))
            if statistic > max_statistic:
                max_statistic, best_count = statistic, later_count
    return best_count


def count_rows_since_change(block_log_errors: Array) -> int:
    """Count the rows since the error changed, or return 0 if it did not.

    A decrease counts if it is more than threefold, because the rows may then allow a much more accurate model.
    """
    block_count = count_blocks_since_increase(block_log_errors) or count_blocks_since_increase(-block_log_errors / 7)
    return BLOCK_ROW_COUNT * block_count


def has_covariate_shift(earlier: Array, later: Array) -> bool:
    """Test whether, in some column, over 5 % of the `later` rows are outside the range of the `earlier` rows.

    A new category is out of range, and so is a missing value in a column that had none.
    """
    low, high = np.fmin.reduce(earlier, initial=np.inf), np.fmax.reduce(earlier, initial=-np.inf)
    is_out_of_range = (later < low) | (later > high) | (np.isnan(later) & ~np.isnan(earlier).any(axis=0))
    return bool(is_out_of_range.mean(axis=0).max() > 0.05)


def find_change_point(errors: Array) -> int:
    """Find the row that maximizes the CUSUM statistic of log absolute `errors`, of shape (row_count, target_count)."""
    row_errors = errors.clip(max=1e300).sum(axis=1)
    log_errors = np.log(row_errors + 1e-6 * np.median(row_errors) + 1e-300)
    splits = np.arange(1, len(log_errors))
    statistics = np.abs(np.cumsum(log_errors - log_errors.mean())[:-1]) / np.sqrt(splits * (len(log_errors) - splits))
    return int(statistics.argmax()) + 1


def count_varying_columns(X: Array) -> int:
    """Count the columns that are not constant, where a missing value differs from every number."""
    is_missing = np.isnan(X)
    return int(((np.fmax.reduce(X) > np.fmin.reduce(X)) | (is_missing.any(axis=0) & ~is_missing.all(axis=0))).sum())
