"""Minimum-norm least-squares solutions."""

import numpy as np
from scipy.optimize import linprog

from widefit.utils.arrays import Array
from widefit.utils.errors import SolveError

_RANK_TOLERANCE = 1e-10  # singular values below this fraction of the largest count as zero


def _compute_constraints(P: Array, y: Array) -> tuple[Array, Array]:
    """Compute V, with orthonormal rows, and c such that the least-squares solutions are those with V b = c."""
    U, values, V = np.linalg.svd(P, full_matrices=False)
    is_significant = values > _RANK_TOLERANCE * values[0]
    return V[is_significant], y @ U[:, is_significant] / values[is_significant]


def solve_min_l2(P: Array, y: Array) -> Array:
    V, c = _compute_constraints(P, y)
    b: Array = c @ V
    return b


def solve_min_l1(P: Array, y: Array) -> Array:
    """Solve the linear program min sum(u + v) with V (u - v) = c and u, v >= 0."""
    V, c = _compute_constraints(P, y)
    b: Array = c @ V
    if len(V) == len(b) or not c.any():  # there is only one solution
        return b
    scale = np.linalg.norm(c)
    result = linprog(np.ones(2 * len(b)), A_eq=np.hstack([V, -V]), b_eq=c / scale, method="highs-ipm")
    if not result.success:
        raise SolveError(f"No solution of minimum L1 norm was found ({result.message}). Use penalty='lasso'.")
    b = scale * (result.x[: len(b)] - result.x[len(b) :])
    # The solver satisfies the constraints only to 1e-7, so solve them exactly on its support.
    support = np.flatnonzero(b)
    b[support] += np.linalg.lstsq(V[:, support], c - V @ b)[0]
    return b
