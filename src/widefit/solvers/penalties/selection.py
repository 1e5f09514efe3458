"""Fitting one target under a penalty, with the strength selected by cross-validation unless it is given."""

from typing import NamedTuple

import numpy as np

from widefit.solvers.penalties import l1
from widefit.solvers.penalties.specs import L1Ball, Lasso, Penalty
from widefit.utils.arrays import Array

_FOLD_COUNT = 5
_SUFFICIENT_VALIDATION_COUNT = 300  # rows; further folds are not run


class PenalizedSolution(NamedTuple):
    beta: Array
    bias: float
    strength: float
    duality_gap: float  # as a fraction of the loss at zero, or NaN
    error: float  # an estimate of the root mean square error on new rows


class _Problem(NamedTuple):
    """|P b - y|^2 is the weighted mean squared error, less a constant, when the bias is y_mean - S_mean . b."""

    P: Array
    y: Array
    S_mean: Array
    y_mean: float

    @property
    def is_trivial(self) -> bool:
        return not np.any(self.P.T @ self.y)


def _build_problem(S: Array, y: Array, weight: Array, intercept: bool) -> _Problem:
    fractions, joined = weight / weight.sum(), np.column_stack([S, y])
    mean = joined[0] + fractions @ (joined - joined[0]) if intercept else np.zeros(joined.shape[1])
    joined -= mean
    joined *= np.sqrt(fractions)[:, None]
    if len(joined) > joined.shape[1]:  # a tall problem has the solutions of its triangular factor
        joined = np.asarray(np.linalg.qr(joined, mode="r"))
    return _Problem(np.ascontiguousarray(joined[:, :-1]), joined[:, -1].copy(), mean[:-1], mean[-1])


def fit_penalized(S: Array, y: Array, weight: Array, penalty: Penalty, alpha: float | None) -> PenalizedSolution:
    """Fit `y` (row_count,) on the design `S` (row_count, k), whose rows are distinct and shuffled."""
    problem, strength, error = _build_problem(S, y, weight, penalty.intercept), penalty.get_strength(alpha), None
    if problem.is_trivial:
        return PenalizedSolution(
            np.zeros(S.shape[1]), problem.y_mean, strength or 0.0, 0.0, float(np.linalg.norm(problem.y))
        )

    def cross_validate(path_penalty: Penalty, strengths: Array, fold_count: int) -> Array:
        """Compute the validation mean squared error of each strength, on the first `fold_count` folds."""
        losses, fold_indices = np.zeros(len(strengths)), np.arange(len(y)) % _FOLD_COUNT
        for is_validation in (fold_indices == f for f in range(min(fold_count, len(y))) if len(y) > 1):
            training = _build_problem(S[~is_validation], y[~is_validation], weight[~is_validation], penalty.intercept)
            path = (
                np.zeros((S.shape[1], 1))
                if training.is_trivial
                else path_penalty.compute_path(training.P, training.y, strengths)
            )
            losses += (
                weight[is_validation]
                @ ((S[is_validation] - training.S_mean) @ path + training.y_mean - y[is_validation, None]) ** 2
            )
        return losses / float(weight[fold_indices < fold_count].sum())

    initial = None
    if strength is None:
        # A ball's solutions are the lasso's, whose strengths can be listed without following the path first.
        path_penalty = Lasso() if isinstance(penalty, L1Ball) else penalty
        strengths = path_penalty.list_strengths(problem.P, problem.y)
        fold_count = min(_FOLD_COUNT, -(-_FOLD_COUNT * _SUFFICIENT_VALIDATION_COUNT // len(y)))
        # Small strengths are the expensive ones, and are tried only while the loss still decreases.
        for count in (len(strengths) * 3 // 5, len(strengths)):
            losses = cross_validate(path_penalty, strengths[:count], fold_count)
            if losses[-1] > 0.99 * losses[: count * 5 // 6].min():
                break
        strength, error = strengths[np.argmin(losses)], np.sqrt(losses.min())
        if isinstance(penalty, L1Ball):
            initial = path_penalty.compute_path(problem.P, problem.y, np.array([strength]))[:, 0]
            strength = np.abs(initial).sum()

    beta = (
        penalty.solve_weights(problem.P, problem.y, strength)
        if initial is None
        else l1.solve_ball(problem.P, problem.y, strength, initial)
    )
    if error is None and (density := np.count_nonzero(beta) / len(y)) < 0.25:
        error = np.linalg.norm(problem.P @ beta - problem.y) / (1 - density)
    elif error is None:
        error = np.sqrt(cross_validate(penalty, np.array([strength]), 1)[0])
    duality_gap = penalty.compute_duality_gap(problem.P, problem.y, beta, strength) / (problem.y @ problem.y / 2)
    return PenalizedSolution(beta, problem.y_mean - problem.S_mean @ beta, float(strength), duality_gap, float(error))
