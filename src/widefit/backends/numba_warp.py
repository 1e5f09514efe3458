"""Monotone warps: one piecewise cubic per feature.

A feature's knots divide its range into pieces. A value's *position* is the index of its piece plus the fraction of that
piece below it. On piece k the warp is the cubic Bézier curve of control_points[3k : 3k + 4], so increasing control
points give an increasing warp. A feature with fewer pieces than the others repeats its last knot.

Beyond the end knots a warp is linear for the width of the range, and then constant; there, positions are measured in
ranges. The extrapolation has the warp's mean slope, because the slope of a narrow end piece can be extreme. With a
single piece it has the end slope.
"""

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile


def count_pieces(knots: Array) -> Array:
    """Count the pieces of each feature, for `knots` of shape (feature_count, max_piece_count + 1)."""
    counts: Array = (knots[:, 1:] > knots[:, :-1]).sum(axis=1)
    return counts


@jit_compile()
def compute_positions(F: Array, knots: Array, piece_counts: Array) -> Array:
    """Compute the positions of the feature values F, of shape (row_count, feature_count)."""
    out = np.empty(F.shape)
    for i in range(len(F)):
        for f in range(F.shape[1]):
            x, k = F[i, f], 0
            for knot in range(1, piece_counts[f]):
                k += x >= knots[f, knot]
            clipped = min(max(x, knots[f, 0]), knots[f, -1])
            excess = min(max((x - clipped) / (knots[f, -1] - knots[f, 0]), -1.0), 1.0)
            out[i, f] = k + (clipped - knots[f, k]) / (knots[f, k + 1] - knots[f, k]) + excess
    return out


@jit_compile()
def _split_position(position: float, piece_count: int) -> tuple[int, float, float]:
    """Return the piece index, the fraction of that piece, and the signed excess beyond the end knots."""
    k = min(max(int(position), 0), piece_count - 1)
    t = min(max(position - k, 0.0), 1.0)
    return k, t, position - k - t


@jit_compile("contract")
def evaluate_warps(positions: Array, control_points: Array, piece_counts: Array) -> Array:
    """Evaluate each feature's warp at `positions`, of shape (row_count, feature_count)."""
    out = np.empty(positions.shape)
    for i in range(len(positions)):
        for f in range(positions.shape[1]):
            k, t, excess = _split_position(positions[i, f], piece_counts[f])
            a, b = control_points[f, 3 * k], control_points[f, 3 * k + 1]
            c, d = control_points[f, 3 * k + 2], control_points[f, 3 * k + 3]
            s = 1 - t
            out[i, f] = s * s * (s * a + 3 * t * b) + t * t * (3 * s * c + t * d)
            if excess != 0 and piece_counts[f] > 1:
                out[i, f] += excess * (control_points[f, 3 * piece_counts[f]] - control_points[f, 0])
            elif excess != 0:
                out[i, f] += 3 * excess * (b - a if excess < 0 else d - c)
    return out


@jit_compile()
def evaluate_warp_derivatives(positions: Array, control_points: Array, knots: Array, piece_counts: Array) -> Array:
    """Differentiate each warp with respect to its feature. The result has the shape of `positions`."""
    out = np.zeros(positions.shape)
    for i in range(len(positions)):
        for f in range(positions.shape[1]):
            k, t, excess = _split_position(positions[i, f], piece_counts[f])
            if 0 < abs(excess) < 1 and piece_counts[f] > 1:
                total_increment = control_points[f, 3 * piece_counts[f]] - control_points[f, 0]
                out[i, f] = total_increment / (knots[f, -1] - knots[f, 0])
            elif abs(excess) < 1:
                h, s = control_points[f, 3 * k :], 1 - t
                tangent = s * s * (h[1] - h[0]) + 2 * s * t * (h[2] - h[1]) + t * t * (h[3] - h[2])
                out[i, f] = 3 * tangent / (knots[f, k + 1] - knots[f, k])
    return out


@jit_compile("contract")
def compute_control_point_gradient(positions: Array, dZ: Array, piece_counts: Array, control_point_count: int) -> Array:
    """Differentiate sum(dZ * warps) with respect to the control points, for rows within the knots.

    The result has shape (feature_count, control_point_count).
    """
    out = np.zeros((positions.shape[1], control_point_count))
    for i in range(len(positions)):
        for f in range(positions.shape[1]):
            k, t, _ = _split_position(positions[i, f], piece_counts[f])
            s, g = 1 - t, dZ[i, f]
            out[f, 3 * k] += g * s * s * s
            out[f, 3 * k + 1] += g * 3 * s * s * t
            out[f, 3 * k + 2] += g * 3 * s * t * t
            out[f, 3 * k + 3] += g * t * t * t
    return out
