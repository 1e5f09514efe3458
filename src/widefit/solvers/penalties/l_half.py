"""The L1/2 penalty: |P b - y|^2 / 2 + strength sum |b_j|^(1/2). It is not convex, so the minimum is a local one."""

import numpy as np

from widefit.solvers.penalties.l1 import compute_lasso_path
from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile


@jit_compile()
def apply_half_threshold(z: float, strength: float) -> float:
    """Minimize (b - z)^2 + strength |b|^(1/2) over b."""
    if abs(z) <= 54 ** (1 / 3) / 4 * strength ** (2 / 3):
        return 0.0
    angle = np.arccos(strength / 8 * (abs(z) / 3) ** -1.5)
    return float(2 * z / 3 * (1 + np.cos(2 * np.pi / 3 - 2 * angle / 3)))


@jit_compile("contract", "reassoc")
def _sweep_coordinates(columns: Array, norms: Array, order: Array, strength: float, b: Array, residual: Array) -> float:
    """Minimize along each coordinate in `order`, and return the largest squared change of the fitted values."""
    max_change = 0.0
    for j in order:
        column, correlation = columns[j], 0.0
        for i in range(len(residual)):
            correlation += column[i] * residual[i]
        change = apply_half_threshold(b[j] + correlation / norms[j], 2 * strength / norms[j]) - b[j]
        if change != 0:
            b[j] += change
            for i in range(len(residual)):
                residual[i] -= change * column[i]
            max_change = max(max_change, change * change * norms[j])
    return max_change


def compute_half_path(P: Array, y: Array, strengths: Array, tolerance: float = 1e-8) -> Array:
    """Run coordinate descent for each strength, initialized at the lasso solution with the lowest objective."""
    initial_path = compute_lasso_path(P, y, np.abs(P.T @ y).max() * np.geomspace(1, 1e-5, 40))
    losses, penalties = (
        ((P @ initial_path - y[:, None]) ** 2).sum(axis=0) / 2,
        np.sqrt(np.abs(initial_path)).sum(axis=0),
    )
    columns, norms, threshold = np.ascontiguousarray(P.T), (P**2).sum(axis=0), tolerance * (y @ y)
    solutions = []
    for strength in strengths:
        b = initial_path[:, np.argmin(losses + strength * penalties)].copy()
        residual = y - P @ b
        for _ in range(30):
            if _sweep_coordinates(columns, norms, np.flatnonzero(norms), strength, b, residual) <= threshold:
                break
            for _ in range(100):  # sweeps over the few non-zero weights are cheap
                if _sweep_coordinates(columns, norms, np.flatnonzero(b), strength, b, residual) <= threshold:
                    break
        solutions.append(b)
    return np.column_stack(solutions)


def compute_max_half_strength(P: Array, y: Array) -> float:
    """Compute the strength above which zero is a coordinate-wise minimum."""
    norms = np.maximum((P**2).sum(axis=0), np.finfo(float).tiny)
    return float((norms / 2 * (np.abs(P.T @ y) / norms * 4 / 54 ** (1 / 3)) ** 1.5).max())
