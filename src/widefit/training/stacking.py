"""Stacking: a nonnegative combination of the members' scores, fitted on their validation scores.

The weights w minimize  loss(b + sum of w_m f_m) / dispersion + sum of w_m optimism_m + precision |w - prior|^2 / 2.
The prior weights are inversely proportional to the members' losses, which is optimal for independent errors. Members
of small weight are dropped and, under the squared loss, so is any member whose removal lowers this objective.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from widefit.data.dataset import Dataset
from widefit.network.link import Link
from widefit.network.network import add_networks
from widefit.solvers.leave_one_out import LooResiduals
from widefit.solvers.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from widefit.solvers.solution import FittedNetwork, MemberSummary
from widefit.training.members.base import Member
from widefit.training.preparation import RegressionProblem
from widefit.tuning import STACKING
from widefit.utils.arrays import Array


class Stack(NamedTuple):
    """The combined model, with each member's weight, its mean validation loss, and that of the combination."""

    combined: Member
    weights: Array
    member_losses: Array
    validation_loss: float


def select_loss(problem: RegressionProblem) -> tuple[Loss, Dataset]:
    """Return the loss, and the rows with its targets: standardized values or class frequencies."""
    if not problem.config.is_classification:
        return SquaredLoss(), problem.rows
    rows = replace(problem.rows, Y=problem.original_targets)
    return LogisticLoss() if rows.Y.shape[1] == 1 else SoftmaxLoss(), rows


def compute_validation_weights(rows: Dataset, row_count: int, loss: Loss) -> Array:
    """Weigh the leading rows so that they represent the table. The weights have mean 1.

    A row with many copies is omitted with all of them, which a new row never experiences, so a dominant
    row's weight is capped.
    """
    max_fraction = max(STACKING.max_row_fraction, STACKING.max_relative_row_weight / len(rows))
    all_weights = np.minimum(rows.weight, max_fraction * rows.weight.sum())
    weight = all_weights[:row_count]
    if not loss.is_quadratic and row_count < len(rows):  # rare classes were moved to the leading rows
        Y = rows.Y if rows.Y.shape[1] > 1 else np.hstack([1 - rows.Y, rows.Y])
        weight = weight * (Y[:row_count] @ (all_weights @ Y / np.maximum(weight @ Y[:row_count], 1e-300)))
    return np.asarray(weight / weight.mean())


def _estimate_dispersion(loss: Loss, mean_loss: float) -> float:
    """Return the divisor that turns the loss into a negative log-likelihood: the noise variance, for squared loss."""
    return max(2 * mean_loss, 1e-300) if loss.is_quadratic else 1.0


def compute_best_blend(member: Member, scores: Array, rows: Dataset, loss: Loss) -> float:
    """Compute the lowest mean validation loss, with the optimism of `member`, among a few blends with `scores`."""
    row_count = min(len(scores), len(member.validation_scores))
    weight, base = compute_validation_weights(rows, row_count, loss), member.validation_scores[:row_count]
    fractions = np.array([0, 0.1, 0.3, 0.6, 1])
    losses = [
        weight @ loss.compute_values(base + f * (scores[:row_count] - base), rows.Y[:row_count]) for f in fractions
    ]
    optimism = member.optimism * _estimate_dispersion(loss, losses[0] / row_count) * row_count / len(rows)
    return float(np.min(losses + (1 - fractions) * optimism)) / row_count


def is_outclassed(member: Member, rival: Member, rows: Dataset, loss: Loss) -> bool:
    """Test whether the validation loss of `member` is several times that of `rival`."""
    row_count = min(len(member.validation_scores), len(rival.validation_scores))
    weight, Y = compute_validation_weights(rows, row_count, loss), rows.Y[:row_count]
    own_loss, rival_loss = (weight @ loss.compute_values(m.validation_scores[:row_count], Y) for m in (member, rival))
    return bool(own_loss > STACKING.max_loss_ratio * rival_loss)


def _optimize_weights(
    scores: Array, Y: Array, weight: Array, loss: Loss, prior: Array, optimism: Array, dispersion: float
) -> tuple[float, Array, Array]:
    """Return the objective, the weights and the bias, for `scores` of shape (member_count, row_count, output_count)."""
    member_count, row_count, output_count = scores.shape
    means = weight @ scores / row_count
    centered, precision = scores - means[:, None], STACKING.prior_precision

    def compute_objective(theta: Array) -> tuple[float, Array]:
        weights, offset = theta[:member_count], theta[member_count:]
        combined = np.tensordot(weights, centered, 1) + prior @ means + offset
        gradient = loss.compute_derivatives(combined, Y)[0] * (weight / dispersion)[:, None]
        penalty = optimism @ weights + (precision * np.sum((weights - prior) ** 2) + offset @ offset) / 2
        weight_gradient = np.tensordot(centered, gradient, 2) + optimism + precision * (weights - prior)
        value = weight @ loss.compute_values(combined, Y) / dispersion + penalty
        return value / row_count, np.append(weight_gradient, gradient.sum(axis=0) + offset) / row_count

    initial, bounds = (
        np.append(prior, np.zeros(output_count)),
        [(0, None)] * member_count + [(None, None)] * output_count,
    )
    result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", bounds=bounds)
    weights = result.x[:member_count]
    return result.fun * row_count, weights, result.x[member_count:] + (prior - weights) @ means


def fit_stack(members: Sequence[Member], rows: Dataset, loss: Loss) -> Stack:
    """Select and weight the members on the leading rows that all of them have validation scores for."""
    row_count = min(STACKING.max_row_count, *(len(member.validation_scores) for member in members))
    scores = np.array([member.validation_scores[:row_count] for member in members])
    Y, weight = rows.Y[:row_count], compute_validation_weights(rows, row_count, loss)
    losses = np.array([max(weight @ loss.compute_values(own, Y) / row_count, 1e-300) for own in scores])
    optimism = np.array([member.optimism for member in members]) * row_count / len(rows)
    dispersion = _estimate_dispersion(loss, losses.min())

    def fit_subset(indices: list[int]) -> tuple[float, Array, Array]:
        weights, prior = np.zeros(len(members)), losses[indices].min() / losses[indices]
        if len(indices) == 1 and loss.is_quadratic:  # it is already calibrated, and stays exactly as it is
            weights[indices] = 1
            return row_count * losses[indices[0]] / dispersion + optimism[indices[0]], weights, np.zeros(Y.shape[1])
        objective, weights[indices], bias = _optimize_weights(
            scores[indices], Y, weight, loss, prior / prior.sum(), optimism[indices], dispersion
        )
        return objective, weights, bias

    selected = np.flatnonzero(
        losses <= (STACKING.max_loss_ratio * losses.min() if loss.is_quadratic else np.inf)
    ).tolist()
    best, member_cost = (
        fit_subset(selected),
        STACKING.min_member_evidence + STACKING.min_member_gain * row_count * losses.min() / dispersion,
    )
    while len(selected) > 1:
        # After a Newton step the kernel's scores depend on the others', so they cannot show that those are redundant.
        optional = selected if loss.is_quadratic else []
        if best[1][selected].min() < STACKING.min_weight:
            optional = [selected[best[1][selected].argmin()]]
        candidates = {index: fit_subset([other for other in selected if other != index]) for index in optional}
        # The first member is the kernel, which is smooth and extrapolates, so a near tie is resolved in its favor.
        objectives = {index: fit[0] + member_cost * (index == 0) for index, fit in candidates.items()}
        dropped = min(objectives, key=objectives.__getitem__, default=None)
        if dropped is None or (len(candidates) > 1 and objectives[dropped] > best[0] + member_cost):
            break
        best = candidates[dropped]
        selected.remove(dropped)

    _, weights, bias = best
    used = [(member, weight) for member, weight in zip(members, weights, strict=True) if weight] or [(members[0], 0.0)]
    network = add_networks([member.network.scale_outputs(np.array(weight), 0 * bias) for member, weight in used])
    common_count = min(len(member.validation_scores) for member, _ in used)
    combined = bias + sum(weight * member.validation_scores[:common_count] for member, weight in used)
    validation_loss = float(weight @ loss.compute_values(combined[:row_count], Y)) / row_count
    return Stack(
        Member("stack", replace(network, bias=network.bias + bias), combined), weights, losses, validation_loss
    )


def stack_members(
    members: Sequence[Member], kernel_fit: FittedNetwork, problem: RegressionProblem, rows: Dataset, loss: Loss
) -> FittedNetwork:
    """Fit the stack, and convert it to a model of new encoded rows. A classifier's outputs are logits."""
    stack, output_count = fit_stack(members, rows, loss), rows.Y.shape[1]
    _, network, scores, _ = stack.combined
    losses = np.sqrt(2 * stack.member_losses / output_count) if loss.is_quadratic else stack.member_losses
    targets, Y = tuple(range(output_count if loss.is_quadratic else 1)), rows.Y[: len(scores)]
    summaries = zip(members, stack.weights.tolist(), losses.tolist(), strict=True)
    fitted = kernel_fit._replace(
        members=tuple(MemberSummary(member.name, w, value, targets) for member, w, value in summaries)
    )
    if loss.is_quadratic:
        residuals = LooResiduals.from_primal(Y - scores, 0)
        return problem.restore_units(fitted._replace(network=network, loo_residuals=residuals))
    # A logit has no residual. Its error is the RMS perturbation that would double the loss, to second order.
    curvature = max(float(loss.compute_derivatives(scores, Y)[1].sum(axis=1).mean()), 1e-300)
    residuals = LooResiduals.from_primal(np.full((1, output_count), np.sqrt(2 * stack.validation_loss / curvature)), 0)
    identity = Link(np.array([0.0, 1.0]), np.ones(1), np.zeros(max(output_count, 2)))
    network = replace(network.replace_features(problem.features, problem.prediction_features), link=identity)
    return fitted._replace(network=network, loo_residuals=residuals)
