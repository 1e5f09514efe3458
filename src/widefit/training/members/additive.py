"""The additive member: a constant plus one linear spline per feature, with a learned Gaussian prior.

The unknowns v_f are the values of feature f's spline at its knots. They minimize

    sum_i weight_i loss(scores_i, y_i) / dispersion + sum_f v_f' C_f^-1 v_f / 2,    C_f = sum_c variance_fc C_fc.

The components C_fc are a line in the feature, a line in its rank, a smooth curve, a random walk, and the single step of
a two-valued feature. So ridge-penalized linear and logistic regression are limits of the model. Newton steps alternate
with MacKay's fixed-point updates of the variances, which maximize the Laplace approximation of the marginal likelihood.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.linalg.lapack import factorize_cholesky, invert_factor, solve_cholesky
from widefit.network.features import Features, build_identity_features
from widefit.network.network import Bank, Network
from widefit.network.units.ramp import RampUnits
from widefit.solvers.losses import Loss
from widefit.training.members import splines
from widefit.training.members.base import Member, fit_range_map
from widefit.tuning import ADDITIVE
from widefit.utils.arrays import Array
from widefit.utils.parallel import WorkerPool


class _Basis(NamedTuple):
    """The unknowns. Arrays are padded to the largest knot count."""

    indices: Array  # (feature_count, knot_count): each knot's unknown, or 0 for padding and the knot fixed at 0
    components: Array  # (feature_count, component_count, knot_count, knot_count): C_fc, 0 where `indices` is


class _NewtonStep(NamedTuple):
    """The results of one output's factorization of the penalized Hessian H."""

    direction: Array  # (unknown_count,)
    covariance_blocks: Array  # (feature_count, knot_count, knot_count): the diagonal blocks of H^-1
    score_variances: Array | None  # (row_count,): the diagonal of B H^-1 B'


class _SplineFit(NamedTuple):
    coefficients: Array  # (unknown_count, output_count); row 0 is the constant
    loo_scores: Array
    optimism: float


def fit_additive_member(
    rows: Dataset, features: Features, loss: Loss, workers: WorkerPool, rng: np.random.Generator
) -> Member | None:
    """Fit an additive model of ramp units, which continues each feature's trend for one training range.

    Parameters
    ----------
    rows : Dataset
        Distinct, shuffled rows. Of a large table, only the leading rows are fitted.
    features : Features
    loss : Loss
    workers : WorkerPool
        Factorizes the outputs' Hessians in parallel.
    rng : Generator
        Unused: the fit draws no random numbers.

    Returns
    -------
    Member or None
        Its validation scores cover all rows, and are approximate leave-one-out scores for the fitted rows. None if all
        features are constant, or if the features and outputs exceed `max_solve_cost`.
    """
    output_count = rows.Y.shape[1]
    if output_count * len(features) ** 3 > ADDITIVE.max_solve_cost:
        return None
    fitted_count = ADDITIVE.max_elements // max(len(features), output_count)
    fitted_rows = rows.select_rows(slice(fitted_count))
    feature_rows = replace(fitted_rows, X=splines.compute_tiled_features(fitted_rows.X, features))
    input_map, Z = fit_range_map(feature_rows, build_identity_features(len(features)))
    coordinates = np.flatnonzero(np.ptp(Z, axis=0))
    if not len(coordinates):
        return None
    columns = np.ascontiguousarray(Z.T[coordinates])
    for piece_count in ADDITIVE.piece_counts:
        knots = [splines.select_knots(x, piece_count) for x in columns]
        piece_counts = [len(feature_knots.values) - 1 for feature_knots in knots]
        if output_count * sum(piece_counts) ** 3 <= ADDITIVE.target_solve_cost:
            break
    basis = _build_basis(columns, knots)
    positions = np.column_stack(list(map(splines.compute_knot_positions, columns, knots)))
    fit = _fit_splines(splines.build_hat_design(positions, basis.indices), basis, fitted_rows, loss, workers)

    knot_scores = _gather_knot_values(fit.coefficients, basis)
    grids, values = zip(*map(_extend_spline, knots, knot_scores), strict=True)
    lower, upper = (np.concatenate([grid[knot_slice] for grid in grids]) for knot_slice in (slice(-1), slice(1, None)))
    units = RampUnits(np.repeat(coordinates, [len(grid) - 1 for grid in grids]), lower, upper)
    bank = Bank(replace(input_map, features=features), units, np.vstack([np.diff(v, axis=0) for v in values]))
    network = Network((bank,), fit.coefficients[0] + sum(v[0] for v in values))
    validation_scores = np.vstack([fit.loo_scores, network.predict(rows.X[fitted_count:], workers)])
    return Member("additive", network, validation_scores, fit.optimism)


def _extend_spline(knots: splines.Knots, scores: Array) -> tuple[Array, Array]:
    """Add a knot one training range beyond each end, so that a trend continues as it does in the kernel's warps.

    The slope is that of the range's outer half, because an end piece's is noisy. Two values show no trend.
    """
    x, scores = knots.values, scores[: len(knots.values)]
    if len(x) == 2:
        return x, scores
    middle = np.array([np.interp(np.interp((x[0] + x[-1]) / 2, x, range(len(x))), range(len(x)), v) for v in scores.T])
    extended = np.vstack([3 * scores[0] - 2 * middle, scores, 3 * scores[-1] - 2 * middle])
    return np.concatenate([[x[0] - np.ptp(x)], x, [x[-1] + np.ptp(x)]]), extended


def _build_basis(columns: Array, knots: list[splines.Knots]) -> _Basis:
    knot_count = max(len(feature_knots.values) for feature_knots in knots)
    is_unknown = np.zeros((len(knots), knot_count), bool)
    components = np.zeros((len(knots), len(ADDITIVE.prior_variances), knot_count, knot_count))
    for f, (values, ranks) in enumerate(knots):
        count = len(values)
        # Fixing the spline at 0 on the median makes the design sparse for indicators and other sparse features.
        origin = np.abs(ranks - 0.5).argmin()
        is_unknown[f, :count] = np.arange(count) != origin
        line = values[:, None] / columns[f].std()
        if count == 2:
            factors = {4: np.array([[0.0], [1.0]])} if np.isin(columns[f], values).all() else {0: line}
        else:
            frequencies = np.arange(1, count)
            curves = np.cos(np.pi * np.outer(np.linspace(0, 1, count), frequencies)) * 2 / frequencies**1.5
            walk = np.tri(count, count - 1, -1) * np.sqrt(6 / (count - 1))
            factors = {0: line, 1: ranks[:, None] * np.sqrt(12), 2: curves, 3: walk}  # each of variance about 1
        for component, factor in factors.items():
            components[f, component, :count, :count] = (factor - factor[origin]) @ (factor - factor[origin]).T
    return _Basis(np.cumsum(is_unknown).reshape(is_unknown.shape) * is_unknown, components)


def _gather_knot_values(coefficients: Array, basis: _Basis) -> Array:
    """Convert (unknown_count, output_count) to (feature_count, knot_count, output_count)."""
    return np.where(basis.indices[:, :, None] > 0, coefficients[basis.indices], 0)


def _invert_prior(basis: _Basis, variances: Array) -> Array:
    """Compute each C_f^-1, padded with zeros."""
    covariance = np.einsum("fc,fcij->fij", variances, basis.components)
    identity, is_unknown = np.eye(basis.indices.shape[1]), basis.indices[:, :, None] > 0
    # The relative jitter bounds the condition number where a line dominates the other components.
    return np.asarray(np.linalg.inv(covariance * (1 + 1e-9 * identity) + identity * ~is_unknown) * is_unknown)


def _solve_newton_step(
    design: Any, basis: _Basis, penalty: Array, gram: Array | None, is_last: bool, output: tuple[Array, Array, float]
) -> _NewtonStep:
    """Solve for one `output`: its objective's gradient, its rows' curvatures, and its dispersion."""
    gradient, curvature, dispersion = output
    factor = factorize_cholesky(
        (splines.compute_gram(design, curvature) if gram is None else gram / dispersion) + penalty
    )
    direction = -solve_cholesky(factor, gradient[:, None])[:, 0]
    invert_factor(factor)
    first, second = basis.indices[:, :, None], basis.indices[:, None]
    blocks = factor[np.maximum(first, second), np.minimum(first, second)]
    return _NewtonStep(direction, blocks, splines.compute_quadratic_forms(design, factor) if is_last else None)


def _search_step_size(scores: Array, change: Array, slope: float, curvature: float, rows: Dataset, loss: Loss) -> float:
    """Halve the step until the objective decreases. The penalty changes by `slope` t + `curvature` t^2 / 2."""
    initial = rows.weight @ loss.compute_values(scores, rows.Y)
    for size in 0.5 ** np.arange(30):
        with np.errstate(over="ignore", invalid="ignore"):
            value = rows.weight @ loss.compute_values(scores + size * change, rows.Y)
        if value + size * (slope + size * curvature / 2) <= initial:
            return float(size)
    return 0.0


def _estimate_dispersion(gradient: Array, hessian: Array, weight: Array, model_dof: float, loss: Loss) -> Array:
    """Compute each output's Pearson statistic. A loss with a known dispersion has one value, of at least 1."""
    squares = weight @ gradient**2 / max(1 - model_dof / len(weight), 1 / len(weight))
    if loss.is_quadratic:
        return np.asarray(np.maximum(squares / hessian.sum(axis=0), 1e-10 * weight.mean()))
    return np.full(len(squares), max(squares.sum() / (hessian.sum() + 1e-300), 1.0))


def _fit_splines(design: Any, basis: _Basis, rows: Dataset, loss: Loss, workers: WorkerPool) -> _SplineFit:
    """Alternate Newton steps and variance updates. Each output has its own Hessian, and all share the variances."""
    output_count, unknown_count = rows.Y.shape[1], design.shape[1]
    coefficients = np.zeros((unknown_count, output_count))
    coefficients[0] = loss.fit_constant(rows.Y, rows.weight)
    scores = design @ coefficients
    feature_counts = basis.components.any(axis=(2, 3)).sum(axis=0)
    prior_variances = np.array(ADDITIVE.prior_variances) / np.maximum(feature_counts, 1)
    shared_variances, multipliers = prior_variances, np.ones(basis.components.shape[:2])
    gram = splines.compute_gram(design, rows.weight) if loss.is_quadratic else None
    step_count = ADDITIVE.update_count + (1 if loss.is_quadratic else ADDITIVE.final_step_count)
    dof = np.zeros_like(multipliers)
    for step_index in range(step_count):
        variances = shared_variances * multipliers
        precision, penalty = _invert_prior(basis, variances), np.zeros((unknown_count, unknown_count))
        penalty[basis.indices[:, :, None], basis.indices[:, None]] = precision
        penalty[0, 0] = 1e-8  # keeps the Hessian definite if a class is absent
        gradient, hessian = loss.compute_derivatives(scores, rows.Y)
        dispersion = _estimate_dispersion(gradient, hessian, rows.weight, 1 + dof.sum() / output_count, loss)
        weight, penalty_gradient = rows.weight[:, None] / dispersion, penalty @ coefficients
        outputs = zip(
            (design.T @ (weight * gradient) + penalty_gradient).T, (weight * hessian).T, dispersion, strict=True
        )
        solve_output = partial(_solve_newton_step, design, basis, penalty, gram, step_index == step_count - 1)
        steps = workers.map_tasks(solve_output, list(outputs))
        direction = np.column_stack([step.direction for step in steps])
        change, size = design @ direction, 1.0
        if not loss.is_quadratic:
            slope, curvature = (dispersion[0] * np.vdot(direction, v) for v in (penalty_gradient, penalty @ direction))
            size = _search_step_size(scores, change, slope, curvature, rows, loss)
        coefficients += size * direction
        scores += size * change
        if step_index < ADDITIVE.update_count:
            # At a maximum of the marginal likelihood, each component's squared norm equals its degrees of freedom.
            dual = precision @ _gather_knot_values(coefficients, basis)
            information = output_count * precision - precision @ sum(s.covariance_blocks for s in steps) @ precision
            norms, dof = (
                (variances * np.einsum("fcij,fij->fc", basis.components, blocks)).clip(0)
                for blocks in (dual @ dual.mT, information)
            )
            shared_variances = (shared_variances * norms.sum(axis=0) + ADDITIVE.prior_strength * prior_variances) / (
                dof.sum(axis=0) + ADDITIVE.prior_strength
            )
            multipliers = (variances * norms / shared_variances + ADDITIVE.pooling_strength) / (
                dof + ADDITIVE.pooling_strength
            )

    # One Newton step from the fit toward the fit without the row (Rad and Maleki's approximate leave-one-out).
    influence = weight * np.column_stack([np.asarray(step.score_variances) for step in steps])
    one_minus_leverage = np.maximum(1 - influence * hessian, 1e-9)
    loo_scores = scores + influence * loss.compute_derivatives(scores, rows.Y)[0] / one_minus_leverage
    # The variances saw every row. This is the divergence that their update adds to the fit's degrees of freedom.
    optimism = (2 * (1 - dof / output_count).clip(0.25) * dof / (dof + ADDITIVE.pooling_strength)).sum()
    return _SplineFit(coefficients, loo_scores, float(optimism))
