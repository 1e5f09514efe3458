"""Losses: the negative log-likelihood of a row as a function of the network's outputs, which are called scores.

`scores` and `Y` have shape (row_count, output_count). Class targets are frequencies, because duplicate rows are merged.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from widefit.tuning import STACKING
from widefit.utils.arrays import Array


class Loss(ABC):
    """A convex loss. Every member of the stack is fitted through these methods alone."""

    is_quadratic: ClassVar[bool] = False  # if so, one least-squares solve is exact, and the dispersion is unknown
    max_curvature: ClassVar[float] = 0.25  # of one row; penalties are multiples of it, so that they count as rows

    def normalize_scores(self, scores: Array) -> Array:
        """Remove the variation of `scores` that the loss hardly depends on."""
        return scores

    @abstractmethod
    def compute_values(self, scores: Array, Y: Array) -> Array:
        """Compute each row's loss, of shape (row_count,)."""

    @abstractmethod
    def compute_derivatives(self, scores: Array, Y: Array) -> tuple[Array, Array]:
        """Compute the gradient and the diagonal of the Hessian with respect to `scores`, both of its shape."""

    @abstractmethod
    def fit_constant(self, Y: Array, weight: Array) -> Array:
        """Compute the finite scores, of shape (output_count,), of the best model without inputs."""


class SquaredLoss(Loss):
    """|scores - y|^2 / 2."""

    is_quadratic = True
    max_curvature = 1.0

    def compute_values(self, scores: Array, Y: Array) -> Array:
        residuals = scores - Y
        return np.asarray(np.vecdot(residuals, residuals) / 2)

    def compute_derivatives(self, scores: Array, Y: Array) -> tuple[Array, Array]:
        return scores - Y, np.ones(Y.shape)

    def fit_constant(self, Y: Array, weight: Array) -> Array:
        return np.asarray(weight @ Y / weight.sum())


def _estimate_frequencies(Y: Array, weight: Array) -> Array:
    """Estimate the class frequencies. The bounds keep the logits finite where a class is absent or alone."""
    return np.asarray(np.clip(weight @ Y / weight.sum(), 1e-12, 1 - 1e-12))


class LogisticLoss(Loss):
    """log(1 + exp(s)) - y s, for two classes. The one score s is the log odds of the second class."""

    def compute_values(self, scores: Array, Y: Array) -> Array:
        return np.asarray((np.logaddexp(0, scores) - Y * scores)[:, 0])

    def compute_derivatives(self, scores: Array, Y: Array) -> tuple[Array, Array]:
        probabilities = expit(scores)
        return probabilities - Y, probabilities * (1 - probabilities)

    def fit_constant(self, Y: Array, weight: Array) -> Array:
        return np.asarray(logit(_estimate_frequencies(Y, weight)))


class SoftmaxLoss(Loss):
    """log(sum of exp(s_c)) - sum of y_c s_c, with one score per class."""

    def normalize_scores(self, scores: Array) -> Array:
        logits = np.log(softmax(scores, axis=1) + STACKING.pilot_smoothing / scores.shape[1])
        return np.asarray(logits - logits.mean(axis=1, keepdims=True))

    def compute_values(self, scores: Array, Y: Array) -> Array:
        return np.asarray(-np.vecdot(Y, log_softmax(scores, axis=1)))

    def compute_derivatives(self, scores: Array, Y: Array) -> tuple[Array, Array]:
        probabilities = softmax(scores, axis=1)
        return probabilities - Y, probabilities * (1 - probabilities)

    def fit_constant(self, Y: Array, weight: Array) -> Array:
        logits = np.log(_estimate_frequencies(Y, weight))
        return np.asarray(logits - logits.mean())
