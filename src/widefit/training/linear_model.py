"""The models other than kernel ridge regression: a constant, and penalized least squares on a design matrix."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from widefit.data.dataset import Dataset
from widefit.network.network import Network
from widefit.solvers.design import GramStatistics
from widefit.solvers.external_rows import ExternalRows
from widefit.solvers.leave_one_out import LooResiduals
from widefit.solvers.penalties.selection import fit_penalized
from widefit.solvers.penalties.specs import L1Ball
from widefit.solvers.ridge import solve_ridge
from widefit.solvers.selection import select_solver
from widefit.solvers.sizing import compute_layer_sizes
from widefit.solvers.solution import FittedNetwork
from widefit.training.kernel_model import build_kernel_design
from widefit.training.preparation import RegressionProblem
from widefit.training.random_features import build_fixed_design
from widefit.utils.arrays import Array


def _sum_offsets(mean: Array, rows: Dataset) -> GramStatistics:
    return GramStatistics(np.array([[len(rows)]]), (rows.Y - mean).sum(axis=0, keepdims=True))


def fit_constant_model(problem: RegressionProblem, external_rows: ExternalRows | None) -> FittedNetwork:
    """Fit the weighted mean of all rows. The targets of `external_rows` are not standardized."""
    mean = problem.target_mean
    if external_rows is not None:
        statistics = external_rows.accumulate_statistics(partial(_sum_offsets, mean))
        if statistics.moments.any():
            message = "The in-memory sample shows no pattern, so the model is the table's mean. Raise `memory`."
            warnings.warn(message, stacklevel=2)
        mean = mean + statistics.moments[0] / (statistics.gram[0, 0] + problem.rows.weight.sum())
    loo_residuals = LooResiduals.from_primal(problem.rows.Y * problem.target_std, 0)
    return FittedNetwork(Network((), mean), loo_residuals, "mean", {})


def fit_linear_model(problem: RegressionProblem, rng: np.random.Generator) -> FittedNetwork:
    """Fit fixed units under any penalty, or kernel units under a penalty other than ridge."""
    rows, config, penalty = problem.rows, problem.config, problem.config.penalty
    solver = select_solver(rows, compute_layer_sizes(len(rows), len(problem.features), config), config)
    design = (build_fixed_design if config.units else build_kernel_design)(rows, problem.features, config, rng)
    if penalty is None:
        beta, bias, alpha, loo_residuals, solver = solve_ridge(design, rows, solver, config)
        network = design.hidden_layer.build_network(design.expand_weights(beta, config.workers))
        details = {
            "coef": beta.T * problem.target_std[:, None],
            "alpha": np.full(len(bias), alpha) * config.weight_unit,
        }
        return problem.restore_units(FittedNetwork(replace(network, bias=bias), loo_residuals, solver, details))

    # A penalty's strength or radius is in the targets' units, so these are not standardized.
    S = design.compute_matrix(rows.X, config.workers)
    config.progress("Solving under the penalty", 1)
    solutions = [fit_penalized(S, y, rows.weight, penalty, config.alpha) for y in problem.original_targets.T]
    coefficients, bias, strength, duality_gap, error = map(np.array, zip(*solutions, strict=True))
    network = design.hidden_layer.build_network(design.expand_weights(coefficients.T, config.workers))
    network = replace(network, bias=network.bias + bias).replace_features(problem.features, problem.prediction_features)
    details = {"coef": coefficients}
    if isinstance(penalty, L1Ball) or penalty.takes_alpha:
        details["alpha" if penalty.takes_alpha else "radius"] = strength
    if not np.isnan(duality_gap).any():
        details["duality_gap"] = duality_gap
    return FittedNetwork(network, LooResiduals.from_primal(error[None], 0), solver, details)  # one typical residual
