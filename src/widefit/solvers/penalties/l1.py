"""The lasso and least squares in an L1 ball, which have the same piecewise-linear solution path."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import svds
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path

from widefit.utils.arrays import Array

DUALITY_GAP_TOLERANCE = 1e-8  # as a fraction of the loss at zero
_MAX_ITERATION_COUNT = 5000


def compute_homotopy(P: Array, y: Array, min_strength: float = 0.0) -> tuple[Array, Array]:
    """Compute the path down to `min_strength`: decreasing strengths, and solutions of shape (k, knot_count)."""
    row_count = len(P)
    # scikit-learn's stopping tolerances are absolute.
    column_scale, target_scale = np.linalg.norm(P, axis=0).max(), row_count / np.linalg.norm(y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the duality gap is checked instead
        strengths, _, path = lars_path(
            P / column_scale,
            target_scale * y,
            Gram="auto",
            method="lasso",
            max_iter=6 * min(P.shape) + 100,
            alpha_min=min_strength * target_scale / (column_scale * row_count),
        )
    return strengths * column_scale * row_count / target_scale, path / (column_scale * target_scale)


def _interpolate_path(path: Array, measure: Array, queries: Array) -> Array:
    """Interpolate the solutions at which the increasing `measure` equals `queries`, clamped to the path's ends."""
    positions = np.interp(queries, np.maximum.accumulate(measure), np.arange(len(measure)))
    lower = positions.astype(int)
    upper = np.minimum(lower + 1, len(measure) - 1)
    solutions: Array = path[:, lower] + (positions - lower) * (path[:, upper] - path[:, lower])
    return solutions


def compute_lasso_path(P: Array, y: Array, strengths: Array) -> Array:
    knots, path = compute_homotopy(P, y, 0.9 * strengths.min())
    return _interpolate_path(path, -knots, -strengths)


def compute_ball_path(P: Array, y: Array, radii: Array) -> Array:
    # The end of the path is the expensive part, so it is computed only as far as the radii require.
    for fraction in (1e-2, 1e-3, 1e-4, 1e-5, 0):
        path = compute_homotopy(P, y, fraction * np.abs(P.T @ y).max())[1]
        if np.abs(path[:, -1]).sum() >= radii.max():
            break
    return _interpolate_path(path, np.abs(path).sum(axis=0), radii)


def soft_threshold(v: Array, threshold: float) -> Array:
    shrunk: Array = np.sign(v) * np.maximum(np.abs(v) - threshold, 0)
    return shrunk


def project_onto_ball(v: Array, radius: float) -> Array:
    """Compute the Euclidean projection of `v` onto the L1 ball."""
    sums = np.cumsum(np.sort(np.abs(v))[::-1])
    return soft_threshold(v, max(0, ((sums - radius) / np.arange(1, len(v) + 1)).max()))


def compute_ball_duality_gap(P: Array, y: Array, b: Array, radius: float) -> float:
    """Bound the excess of the loss at a feasible `b` over the constrained minimum."""
    gradient = P.T @ (P @ b - y)
    return float(gradient @ b + radius * np.abs(gradient).max())


def compute_lasso_duality_gap(P: Array, y: Array, b: Array, strength: float) -> float:
    residual = y - P @ b
    dual = residual * min(1, strength / max(np.abs(P.T @ residual).max(), np.finfo(float).tiny))
    return float(residual @ residual / 2 + strength * np.abs(b).sum() - dual @ (y - dual / 2))


def _refine_with_fista(
    P: Array,
    y: Array,
    b: Array,
    apply_proximal_operator: Callable[[Array, float], Array],
    compute_duality_gap: Callable[[Array], float],
) -> Array:
    """Continue by FISTA with adaptive restarts, if the homotopy ended above the duality gap tolerance."""
    tolerance, best, best_gap = DUALITY_GAP_TOLERANCE * (y @ y) / 2, b, compute_duality_gap(b)
    if best_gap <= tolerance:
        return b
    norm = svds(P, 1, return_singular_vectors=False, random_state=0)[0] if min(P.shape) > 1 else np.linalg.norm(P)
    step, extrapolated, momentum_step = 0.99 / norm**2, b, 0
    for iteration in range(_MAX_ITERATION_COUNT):
        updated = apply_proximal_operator(extrapolated - step * (P.T @ (P @ extrapolated - y)), step)
        momentum_step = 0 if (extrapolated - updated) @ (updated - b) > 0 else momentum_step + 1
        b, extrapolated = updated, updated + momentum_step / (momentum_step + 3) * (updated - b)
        if iteration % 20 == 19 and (duality_gap := compute_duality_gap(b)) < best_gap:
            best, best_gap = b, duality_gap
            if best_gap <= tolerance:
                break
    return best


def solve_ball(P: Array, y: Array, radius: float, initial: Array | None = None) -> Array:
    """Minimize |P b - y|^2 subject to |b|_1 <= radius."""
    initial = project_onto_ball(
        compute_ball_path(P, y, np.array([radius]))[:, 0] if initial is None else initial, radius
    )
    return _refine_with_fista(
        P, y, initial, lambda v, _: project_onto_ball(v, radius), lambda b: compute_ball_duality_gap(P, y, b, radius)
    )


def solve_lasso(P: Array, y: Array, strength: float) -> Array:
    """Minimize |P b - y|^2 / 2 + strength |b|_1."""
    start = compute_lasso_path(P, y, np.array([strength]))[:, 0]
    return _refine_with_fista(
        P,
        y,
        start,
        lambda v, step: soft_threshold(v, step * strength),
        lambda b: compute_lasso_duality_gap(P, y, b, strength),
    )
