"""Finding the values of a column at which the target is discontinuous.

A warp blurs a step over one of its pieces. With many rows that blur dominates the error, and the rows locate the step
almost exactly, so each step gets an indicator feature.
"""

import numpy as np

from widefit.tuning import FEATURES
from widefit.utils.arrays import Array

_CONTRAST = np.array([1, 1, -3, -3, 3, 3, -1, -1]) / 4  # of bin means: 1 for a unit step, and 0 for a parabola


def find_step_thresholds(x: Array, y: Array) -> list[float]:
    """Return the sorted thresholds, each between adjacent values of `x`, which has no missing values."""
    order, bin_count = np.argsort(x), FEATURES.step_bin_count
    x, y, thresholds = x[order], y[order], list[float]()
    is_increasing, bin_size = x[1:] > x[:-1], len(x) // bin_count
    if is_increasing.sum() < bin_count:
        return thresholds
    standard_error = np.sqrt(np.mean(np.diff(y) ** 2) / 2 / bin_size) * np.linalg.norm(_CONTRAST)
    for _ in range(FEATURES.max_steps_per_column):
        contrasts = np.correlate(y[: bin_size * bin_count].reshape(bin_count, bin_size).mean(axis=1), _CONTRAST)
        edge = int(np.abs(contrasts).argmax())
        if not abs(contrasts[edge]) > FEATURES.min_step_z_score * standard_error + FEATURES.min_step_height:
            break
        # The least-squares split of the four bins around that edge, after removing their linear trend.
        start = (edge + 2) * bin_size
        window = y[start : start + 4 * bin_size]
        trend, left_counts = np.linspace(-1, 1, len(window)), np.arange(1, len(window))
        window = window - window.mean() - trend * (trend @ window) / (trend @ trend)
        squared_norms = left_counts * (1 - left_counts / len(window)) - np.cumsum(trend)[:-1] ** 2 / (trend @ trend)
        step_sizes = -np.cumsum(window)[:-1] / squared_norms
        split = int((step_sizes**2 * squared_norms * is_increasing[start : start + len(left_counts)]).argmax())
        if not is_increasing[start + split] or abs(step_sizes[split]) < FEATURES.min_step_sharpness * abs(
            contrasts[edge]
        ):
            break
        thresholds.append(x[start + split] / 2 + x[start + split + 1] / 2)
        y[start + split + 1 :] -= step_sizes[split]
    return sorted(set(thresholds))
