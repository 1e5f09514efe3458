"""The kernel member: kernel ridge regression, or one Newton step of a loss that is not quadratic.

Around pilot scores f, with gradient g and curvature h, the loss is approximately h (s - z)^2 / 2, where z = f - g / h
is the working response. So the step is a weighted ridge regression. The pilot is a stack of other members, which
is already near the optimum, and its scores are validation scores, so a row's own label does not set its weight.
"""

from dataclasses import dataclass, replace

import numpy as np

from widefit.data.dataset import Dataset
from widefit.network.network import Network
from widefit.solvers.losses import Loss
from widefit.solvers.solution import FittedNetwork
from widefit.training.kernel_model import learn_kernels, solve_kernels
from widefit.training.members.base import Member
from widefit.training.preparation import RegressionProblem, standardize_targets
from widefit.tuning import STACKING
from widefit.utils.arrays import Array


def _compute_working_rows(rows: Dataset, scores: Array, loss: Loss, mean_curvature: float, damping: float) -> Dataset:
    """Return the working response and its weights. All outputs have one weight, so they need one factorization."""
    gradient, curvature = loss.compute_derivatives(scores, rows.Y)
    row_curvature = curvature.sum(axis=1) + damping * mean_curvature
    weight = rows.weight * row_curvature / mean_curvature
    return replace(rows, Y=scores - gradient / row_curvature[:, None], weight=weight)


@dataclass(frozen=True)
class _ExternalLinearization:
    """Converts external rows with standardized targets to rows with a standardized working response."""

    pilot: Network
    loss: Loss
    mean_curvature: float
    damping: float
    target_scaling: tuple[Array, Array]  # the mean and the standard deviation
    working_scaling: tuple[Array, Array]

    def __call__(self, rows: Dataset) -> Dataset:
        rows = replace(rows, Y=self.target_scaling[0] + self.target_scaling[1] * rows.Y)
        scores = self.loss.normalize_scores(self.pilot.predict(rows.X))
        working = _compute_working_rows(rows, scores, self.loss, self.mean_curvature, self.damping)
        mean, std = self.working_scaling
        return replace(working, Y=(working.Y - mean) / np.where(std > 0, std, 1))


def _linearize_problem(
    problem: RegressionProblem, pilot: Network, scores: Array, loss: Loss, damping: float
) -> RegressionProblem:
    """Build the weighted least-squares problem of a damped Newton step from the pilot's `scores`."""
    rows, config = replace(problem.rows, Y=problem.original_targets), problem.config
    mean_curvature = max(float(loss.compute_derivatives(scores, rows.Y)[1].sum(axis=1).mean()), 1e-12)
    working = _compute_working_rows(rows, scores, loss, mean_curvature, damping)
    mean, std, Y = standardize_targets(working.Y, working.weight)
    if config.external_rows is not None:
        target_scaling = problem.target_mean, problem.target_std
        linearize = _ExternalLinearization(pilot, loss, mean_curvature, damping, target_scaling, (mean, std))
        config = replace(config, external_rows=config.external_rows.map_rows(linearize))
    return replace(problem, rows=replace(working, Y=Y), config=config, target_mean=mean, target_std=std)


def _build_member(fitted: FittedNetwork, problem: RegressionProblem) -> Member:
    errors, optimism = fitted.loo_residuals.errors, STACKING.kernel_optimism * len(problem.features)
    return Member("kernel", fitted.network, problem.rows.Y[: len(errors)] - errors, optimism)


def fit_kernel_member(problem: RegressionProblem, rng: np.random.Generator) -> tuple[Member, FittedNetwork]:
    """Learn the kernels, and solve their ridge regression on the standardized targets."""
    fitted = solve_kernels(learn_kernels(problem, rng), problem, rng)
    return _build_member(fitted, problem), fitted


def fit_reweighted_kernel_member(
    problem: RegressionProblem, loss: Loss, pilot: Member, rng: np.random.Generator
) -> tuple[Member, FittedNetwork]:
    """Learn the kernels, and take a Newton step of `loss` from `pilot`."""
    later_scores = pilot.network.predict(problem.rows.X[len(pilot.validation_scores) :], problem.config.workers)
    scores = loss.normalize_scores(np.vstack([pilot.validation_scores, later_scores]))
    # With several classes, a kernel learned on the pilot's working response imitates its logits of improbable classes.
    # The standardized one-hot targets are the working response of the constant model, which has no such detail.
    learning_problem = problem
    if scores.shape[1] == 1:
        learning_problem = _linearize_problem(problem, pilot.network, scores, loss, STACKING.learning_damping)
    kernels = [kernel._replace(solution=None) for kernel in learn_kernels(learning_problem, rng)]

    working = _linearize_problem(problem, pilot.network, scores, loss, STACKING.solve_damping)
    fitted = solve_kernels(kernels, working, rng)
    member, mean, std = _build_member(fitted, working), working.target_mean, working.target_std
    network, validation_scores = member.network.scale_outputs(std, mean), member.validation_scores * std + mean
    return member._replace(network=network, validation_scores=validation_scores), fitted
