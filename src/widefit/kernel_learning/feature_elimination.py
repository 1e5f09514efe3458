"""Removing irrelevant features from the kernel banks, where each costs as much as a relevant one.

Learning leaves them small and nearly equal scales. Together they add a nearly constant distance between any two rows,
which acts like noise. The linear bank keeps them, since many rows can show an effect that no batch did.
"""

from dataclasses import replace

import numpy as np

from widefit.network.input_map import InputMap
from widefit.network.units import KernelUnits
from widefit.solvers.kernel_layer import Kernel
from widefit.tuning import SEARCH
from widefit.utils.arrays import Array


def _measure_feature_influence(input_map: InputMap, X: Array) -> tuple[Array, Array]:
    """Return which features are relevant, and the variance that each adds to the coordinates."""
    M, D = input_map.mixing, input_map.directions
    squared_norms = 1 + np.vecdot(M, 2 * D.T + M @ (D @ D.T))  # of the rows of I + M D, which is too large to form
    ranges = np.sqrt(squared_norms.clip(0)) * np.ptp(input_map.control_points, axis=1)
    is_relevant = ranges >= min(SEARCH.elimination_range_ratio * np.median(ranges), ranges.max())
    return is_relevant, squared_norms * input_map.warp_rows(X).var(axis=0)


def _restrict_input_map(input_map: InputMap, is_kept: Array) -> InputMap:
    """Build a map of only the kept features, which preserves the distances that they contribute."""
    kept_count = int(is_kept.sum())
    mixing, directions = np.empty((kept_count, 0)), np.empty((0, kept_count))
    if len(input_map.directions):
        matrix, directions = input_map.mixing[is_kept] @ input_map.directions, np.eye(kept_count)
        matrix[np.arange(kept_count), np.flatnonzero(is_kept)] += 1
        mixing = np.asarray(np.linalg.qr(matrix.T, mode="r")).T - directions
    features = input_map.features.select_features(is_kept)
    return InputMap(features, input_map.knots[is_kept], input_map.control_points[is_kept], mixing, directions)


def _attenuate_mixture(mixture_weights: Array, lost_variance: float) -> Array:
    """Scale a bank by its correlation at the typical distance that the eliminated features added."""
    value = KernelUnits(np.zeros((1, 1)), mixture_weights).compute_values(np.sqrt([[2 * lost_variance]])).item()
    return np.asarray(mixture_weights * value / mixture_weights.sum())


def eliminate_features(kernel: Kernel, X: Array) -> Kernel | None:
    """Move the variance of irrelevant features to the ridge, or return None if that saves little or loses much.

    `X` is a sample of encoded rows. Each input map must have one coordinate per feature.
    """
    if len(kernel.linear_map.features) < SEARCH.elimination_min_features:
        return None
    influences = [_measure_feature_influence(input_map, X) for input_map in kernel.input_maps]
    is_kept, variances = map(np.array, zip(*influences, strict=True))
    lost_variances = np.where(is_kept, 0, variances).sum(axis=1)
    max_lost_variance = SEARCH.elimination_max_lost_variance * variances[0].sum()
    if lost_variances[0] > max_lost_variance or is_kept.mean() > SEARCH.elimination_max_kept_fraction:
        return None
    mixture_weights = tuple(map(_attenuate_mixture, kernel.kernel_mixture_weights, lost_variances))
    return replace(
        kernel,
        input_maps=tuple(map(_restrict_input_map, kernel.input_maps, is_kept)),
        kernel_mixture_weights=mixture_weights,
        ridge=kernel.ridge + kernel.kernel_variance - float(np.sum(mixture_weights)),
    )
