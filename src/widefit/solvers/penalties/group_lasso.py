"""The group lasso: |P b - y|^2 / 2 + strength sum over groups of |b_g|, where groups may overlap.

ADMM gives each group its own copy of its weights. Duplicating columns instead would solve the latent overlap
penalty, which is another problem.
"""

from collections.abc import Sequence

import numpy as np

from widefit.utils.arrays import Array


def compute_group_path(
    P: Array, y: Array, groups: Sequence[Array], strengths: Array, tolerance: float, max_iteration_count: int
) -> Array:
    """Compute solutions of shape (k, strength_count), for decreasing strengths and groups that cover every weight."""
    index, k = np.concatenate(groups), P.shape[1]
    group_indices = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    scale = np.sqrt(np.bincount(index, minlength=k))
    # One decomposition solves (P'P + rho diag(copies)) b = v for every rho.
    _, values, V = np.linalg.svd(P / scale, full_matrices=False)
    values, correlations = values**2, P.T @ y
    copies, dual, solutions = np.zeros(len(index)), np.zeros(len(index)), []
    for strength in strengths:
        rho = values[0] * strength / np.linalg.norm(correlations)
        for iteration in range(max_iteration_count):
            v = (correlations + np.bincount(index, rho * copies - dual, k)) / scale
            b = (v - V.T @ (values / (values + rho) * (V @ v))) / (rho * scale)
            # Over-relaxation by 1.6, and residual balancing below (Boyd et al., 2011, section 3.4).
            relaxed = 1.6 * b[index] - 0.6 * copies + dual / rho
            group_norms = np.sqrt(np.bincount(group_indices, relaxed**2))
            previous_copies, copies = (
                copies,
                relaxed * (1 - strength / np.maximum(rho * group_norms, strength))[group_indices],
            )
            dual = rho * (relaxed - copies)
            primal_residual = np.linalg.norm(b[index] - copies) / max(
                np.linalg.norm(copies), np.linalg.norm(correlations) / values[0]
            )
            dual_residual = rho * np.linalg.norm(copies - previous_copies) / np.linalg.norm(dual)
            if max(primal_residual, dual_residual) < tolerance:
                break
            if (
                iteration % 10 == 9
                and iteration < max_iteration_count / 2
                and not 0.2 * dual_residual < primal_residual < 5 * dual_residual
            ):
                rho *= 2 if primal_residual > dual_residual else 0.5
        # A weight is zero as soon as one of its groups is.
        solutions.append(np.where(np.bincount(index, copies == 0, k) > 0, 0, b))
    return np.column_stack(solutions)


def compute_max_group_strength(P: Array, y: Array, groups: Sequence[Array]) -> float:
    """Compute a strength at which the solution is zero. It is the smallest one if no groups overlap."""
    correlations = P.T @ y
    return max(float(np.linalg.norm(correlations[group])) for group in groups)
