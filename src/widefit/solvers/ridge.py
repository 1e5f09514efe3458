"""Ridge regression on fixed units: minimize sum weight (S beta + bias - y)^2 + alpha |beta|^2 for a design matrix S."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.linalg import lapack
from widefit.solvers.accumulation import accumulate_statistics
from widefit.solvers.config import FitConfig
from widefit.solvers.design import TILE_ROWS, DesignMatrix, GramStatistics
from widefit.solvers.leave_one_out import LooResiduals, compute_loo_path
from widefit.tuning import SOLVER
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.device import Device, get_array_namespace, to_numpy, to_same_device

_CG_TILE_ROWS = 256


class RidgeSolution(NamedTuple):
    """The weights of the components of a design matrix."""

    beta: Array  # (component_count, target_count)
    bias: Array  # (target_count,)
    alpha: float
    loo_residuals: LooResiduals
    solver: str


def solve_ridge(design: DesignMatrix, rows: Dataset, solver: str, config: FitConfig) -> RidgeSolution:
    """Run the `solver` that `select_solver` chose. `rows.Y` has a weighted mean of 0.

    If `config.alpha` is None, alpha minimizes the leave-one-out loss.
    """
    if solver == "cholesky_dual":
        return _solve_dual(design, rows, config)
    if solver == "conjugate_gradient" and (solution := _solve_conjugate_gradient(design, rows, config)):
        return solution
    return _solve_primal(design, rows, config)[0]


def _factorize_regularized(gram: Array, alpha: float, device: Device) -> Array:
    regularized = gram + (alpha + 1e-15 * gram.trace() + 1e-150) * np.eye(len(gram))
    return lapack.factorize_cholesky(device.transfer_array(regularized))


def _compute_spectral_filters(gram: Array, device: Device) -> tuple[Array, Array, Array]:
    """Return the eigenvectors, the candidate alphas, and 1 / (eigenvalue + alpha) of shape (rank, alpha_count)."""
    device_gram = device.transfer_array(gram)
    eigenvalues, Q = map(to_numpy, get_array_namespace(device_gram).linalg.eigh(device_gram))
    alphas = np.geomspace(*SOLVER.alpha_grid) * (eigenvalues[-1] or 1)
    return Q, alphas, 1 / (np.maximum(eigenvalues, 0)[:, None] + alphas)


def _solve_dual(design: DesignMatrix, rows: Dataset, config: FitConfig) -> RidgeSolution:
    S, device = design.compute_matrix(rows.X, config.workers), design.hidden_layer.execution_device
    sqrt_weight, normalized_weight = np.sqrt(rows.weight)[:, None], rows.weight / rows.weight.sum()
    mean = normalized_weight @ S
    S -= mean
    S *= sqrt_weight
    gram, Y, alpha = S @ S.T, rows.Y * sqrt_weight, config.alpha
    # Centering removed the direction of the bias. Restored with a large eigenvalue, it is almost unpenalized.
    gram += (gram.trace() or 1) * np.sqrt(np.outer(normalized_weight, normalized_weight))
    if alpha is None:
        Q, alphas, filters = _compute_spectral_filters(gram, device)
        filters[-1] *= 1e-12
        alpha = float(alphas[compute_loo_path(Q, filters, Y.T @ Q, np.ones(len(Y))).argmin()])
    factor = _factorize_regularized(gram, alpha, device)
    dual = lapack.solve_cholesky(factor, Y)
    beta = S.T @ dual
    loo_residuals = LooResiduals.from_dual(dual / sqrt_weight, alpha, lapack.compute_inverse_diagonal(factor))
    return RidgeSolution(beta, -mean @ beta, alpha, loo_residuals, "cholesky_dual")


def _compute_statistics(design: DesignMatrix, shift: Array, allow_float32: bool, rows: Dataset) -> GramStatistics:
    """Compute the statistics of S - shift. The moments have a last row and column for the constant."""
    S, sqrt_weight = design.compute_tile(design.hidden_layer.embed_rows(rows.X)), np.sqrt(rows.weight)[:, None]
    xp, targets = get_array_namespace(S), np.column_stack([rows.Y * sqrt_weight, sqrt_weight])
    S = S if allow_float32 else xp.astype(S, xp.float64, copy=False)
    device_shift, device_sqrt_weight, device_targets = (
        xp.astype(to_same_device(S, array), S.dtype) for array in (shift, sqrt_weight, targets)
    )
    S -= device_shift
    S *= device_sqrt_weight
    moments = np.vstack([to_numpy(S.T @ device_targets), sqrt_weight.T @ targets])
    return GramStatistics(to_numpy(S.T @ S).astype(np.float64), moments)


def _solve_primal(design: DesignMatrix, rows: Dataset, config: FitConfig) -> tuple[RidgeSolution, Array, Array]:
    """Return the solution, the Cholesky factor of the centered system, and the components' mean."""
    alpha, device = config.alpha, design.hidden_layer.execution_device
    leading = rows.select_rows(slice(SOLVER.alpha_row_count if alpha is None else TILE_ROWS))
    S = design.compute_matrix(leading.X, config.workers)
    shift = S.mean(axis=0)  # nearly the mean, so that centering the sums afterwards does not cancel
    # The approximate norm of a float32 Gram matrix's error, which a large enough alpha hides.
    row_count = len(rows) + config.external_row_count
    rounding = 2e-7 * np.sqrt(len(shift) * row_count * 2 * TILE_ROWS) * S.var(axis=0).mean() * rows.weight.mean()
    allow_float32 = alpha is not None and alpha > 10 * rounding
    statistics = accumulate_statistics(partial(_compute_statistics, design, shift, allow_float32), rows, config)

    total_weight = statistics.moments[-1, -1]
    offset, target_mean = statistics.moments[:-1, -1] / total_weight, statistics.moments[-1, :-1] / total_weight
    moments = statistics.moments[:-1, :-1] - total_weight * np.outer(offset, target_mean)
    gram = statistics.gram - total_weight * np.outer(offset, offset)
    mean, Y = shift + offset, leading.Y - target_mean
    S -= mean
    if alpha is None:
        Q, alphas, filters = _compute_spectral_filters(gram, device)
        losses = compute_loo_path(S @ Q, filters, moments.T @ Q, leading.weight, Y, 1 / total_weight)
        alpha = float(alphas[losses.argmin()])
    factor = _factorize_regularized(gram, alpha, device)
    beta = lapack.solve_cholesky(factor, moments)
    residuals = Y - S @ beta
    leverage = leading.weight * ((lapack.solve_lower(factor, S) ** 2).sum(axis=1) + 1 / total_weight)
    loo_residuals = LooResiduals.from_primal(residuals, leverage)
    return RidgeSolution(beta, target_mean - mean @ beta, alpha, loo_residuals, "cholesky"), factor, mean


def _solve_conjugate_gradient(design: DesignMatrix, rows: Dataset, config: FitConfig) -> RidgeSolution | None:
    """Run conjugate gradients, initialized and preconditioned by a subsample's solve. None if they do not converge.

    The unknowns x are beta and, last, the bias for components that are centered on the subsample.
    """
    assert config.alpha
    alpha = config.alpha
    subsample = rows.select_rows(slice(SOLVER.cg_rows_per_component * design.sketch.component_count))
    fraction = subsample.weight.sum() / rows.weight.sum()
    target_mean = np.average(subsample.Y, axis=0, weights=subsample.weight)
    initial, factor, mean = _solve_primal(
        design, replace(subsample, Y=subsample.Y - target_mean), replace(config, alpha=alpha * fraction)
    )
    callback = config.progress("Refining the weights", SOLVER.cg_expected_iterations)

    def compute_residual(x: Array, include_targets: bool) -> tuple[Array, Array]:
        """Return the residual of the normal equations at x, and the weighted sum of squared errors."""

        def compute_tile_sums(tile: slice) -> Array:
            tile_rows = rows.select_rows(tile)
            S = design.compute_tile(design.hidden_layer.embed_rows(tile_rows.X))
            S -= mean.astype(S.dtype)
            errors = include_targets * tile_rows.Y - S @ x[:-1].astype(S.dtype) - x[-1]
            weighted = tile_rows.weight[:, None] * errors
            return np.vstack([S.T @ weighted.astype(S.dtype), weighted.sum(axis=0), (weighted * errors).sum(axis=0)])

        tile_sums = config.workers.iterate_results(compute_tile_sums, generate_slices(len(rows), _CG_TILE_ROWS))
        total = sum(tile_sums, np.zeros((len(x) + 1, x.shape[1])))
        total[:-2] -= alpha * x[:-1]
        callback()
        return total[:-1], total[-1]

    x = np.vstack([initial.beta, target_mean])
    (r, loss), direction, previous_gain = compute_residual(x, True), np.zeros_like(x), np.ones(x.shape[1])
    loss = loss + alpha * (initial.beta**2).sum(axis=0)
    for _ in range(SOLVER.cg_max_iterations):
        z = fraction * np.vstack([lapack.solve_cholesky(factor, r[:-1]), r[-1] / subsample.weight.sum()])
        gain = (r * z).sum(axis=0) + np.finfo(float).tiny  # estimates the objective's distance from its minimum
        if (gain <= SOLVER.cg_tolerance * loss + 1e-100).all():
            bias, leading = x[-1] - mean @ x[:-1], rows.select_rows(slice(TILE_ROWS))
            residuals = leading.Y - design.compute_matrix(leading.X, config.workers) @ x[:-1] - bias
            leverage = fraction * (1 - initial.loo_residuals.one_minus_leverage[: len(leading)]).mean()
            loo_residuals = LooResiduals.from_primal(residuals, leverage)
            return RidgeSolution(x[:-1], bias, alpha, loo_residuals, "conjugate_gradient")
        direction = z + gain / previous_gain * direction
        image = compute_residual(direction, False)[0]
        step = -gain / np.minimum((direction * image).sum(axis=0), -np.finfo(float).tiny)
        x, r, loss, previous_gain = x + step * direction, r + step * image, loss - step * gain, gain
    return None
