"""From a bank's parameters to its warps' control points, and the gradient back. See `BankParameterization`."""

from typing import NamedTuple

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile


class WarpLayout(NamedTuple):
    """Which parameters each increment between control points depends on. An index of -1 means none."""

    initial_increments: Array  # (feature_count, 3 piece_count)
    mean_derivatives: Array  # the same shape: of the warped feature in each increment, over the training rows
    feature_indices: Array  # (feature_count, 3): of its column's scale, its own scale, and its first curvature term
    slope_indices: Array  # (feature_count, piece_count)
    curvature_basis: Array  # (feature_count, 2, 3 piece_count)


@jit_compile(hold_gil=True)
def compute_increments(
    theta: Array,
    initial_increments: Array,
    mean_derivatives: Array,
    feature_indices: Array,
    slope_indices: Array,
    curvature_basis: Array,
) -> tuple[Array, Array]:
    """Return the increments, and the control points of warps whose mean over the training rows is 0."""
    feature_count, increment_count = initial_increments.shape
    increments, control_points = np.zeros(initial_increments.shape), np.zeros((feature_count, increment_count + 1))
    for f in range(feature_count):
        scale_index, curvature_index, mean = feature_indices[f, 1], feature_indices[f, 2], 0.0
        log_scale = theta[0] + theta[feature_indices[f, 0]] + (theta[scale_index] if scale_index >= 0 else 0.0)
        for k in range(increment_count):
            if initial_increments[f, k] > 0:
                log_factor = log_scale + (theta[slope_indices[f, k // 3]] if slope_indices[f, k // 3] >= 0 else 0.0)
                if curvature_index >= 0:
                    linear, quadratic = theta[curvature_index], theta[curvature_index + 1]
                    log_factor += linear * curvature_basis[f, 0, k] + quadratic * curvature_basis[f, 1, k]
                increments[f, k] = initial_increments[f, k] * np.exp(log_factor)
            control_points[f, k + 1] = control_points[f, k] + increments[f, k]
            mean += increments[f, k] * mean_derivatives[f, k]
        for k in range(increment_count + 1):
            control_points[f, k] -= mean
    return increments, control_points


@jit_compile(hold_gil=True)
def accumulate_warp_gradient(
    out: Array,
    control_point_gradient: Array,
    increments: Array,
    mean_derivatives: Array,
    feature_indices: Array,
    slope_indices: Array,
    curvature_basis: Array,
) -> None:
    """Add to `out` the gradient in the parameters, given that in the control points."""
    for f in range(len(increments)):
        curvature_index, total, suffix_sum = feature_indices[f, 2], 0.0, 0.0
        for k in range(control_point_gradient.shape[1]):
            total += control_point_gradient[f, k]
        for k in range(increments.shape[1] - 1, -1, -1):
            suffix_sum += control_point_gradient[f, k + 1]
            log_gradient = (suffix_sum - mean_derivatives[f, k] * total) * increments[f, k]
            for index in (0, feature_indices[f, 0], feature_indices[f, 1], slope_indices[f, k // 3]):
                if index >= 0:
                    out[index] += log_gradient
            if curvature_index >= 0:
                out[curvature_index] += log_gradient * curvature_basis[f, 0, k]
                out[curvature_index + 1] += log_gradient * curvature_basis[f, 1, k]
