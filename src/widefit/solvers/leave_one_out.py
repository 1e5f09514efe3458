"""Closed-form leave-one-out (LOO) residuals and losses of ridge regression."""

from typing import NamedTuple

import numpy as np

from widefit.utils.arrays import Array


class LooResiduals(NamedTuple):
    """For each leading row, its residual under the output weights solved without it, or an estimate of that.

    The hidden layer may have been learned on the row, so these are optimistic. They guide model selection, and are no
    guarantee.
    """

    errors: Array  # (row_count, target_count)
    one_minus_leverage: Array  # (row_count,): the training residual is this times the LOO residual

    @classmethod
    def from_dual(cls, weights: Array, noise: Array | float, precision: Array) -> "LooResiduals":
        """Compute them from `weights` = (K + noise)^-1 y and `precision`, the diagonal of that inverse."""
        return cls(weights / precision[:, None], np.minimum(noise * precision, 1))

    @classmethod
    def from_primal(cls, residuals: Array, leverage: Array | float) -> "LooResiduals":
        """Compute them as `residuals` / (1 - `leverage`)."""
        one_minus_leverage = np.clip(np.ones(len(residuals)) - leverage, 1e-6, 1)
        return cls(residuals / one_minus_leverage[:, None], one_minus_leverage)

    def compute_loss(self, weight: Array, per_target: bool = False) -> Array:
        """Compute the weighted mean squared residual, averaged over the targets unless `per_target`."""
        squares = self.errors**2
        return np.asarray(np.average(squares if per_target else squares.mean(axis=1), axis=0, weights=weight))


def compute_loo_path(
    Q: Array,
    filters: Array,
    coefficients: Array,
    weight: Array,
    Y: Array | None = None,
    intercept_leverage: float = 0.0,
) -> Array:
    """Compute the LOO loss of ridge regression for many values of alpha, from one eigendecomposition.

    With F = diag(filter) and c a target's coefficients, the LOO residuals are (y - Q F c) / (1 - leverage), where
    leverage = weight (diag(Q F Q') + intercept_leverage). If `Y` is None, Q F Q' is instead the inverse of the dual
    system, and they are Q F c / diag(Q F Q'), which does not cancel at a leverage near 1.

    Parameters
    ----------
    Q : ndarray of shape (row_count, rank)
        The rows in the eigenbasis.
    filters : ndarray of shape (rank, alpha_count)
        The spectral filter of each alpha, such as 1 / (eigenvalue + alpha).
    coefficients : ndarray of shape (target_count, rank)
        The right-hand sides in the eigenbasis.
    weight : ndarray of shape (row_count,)
    Y : ndarray of shape (row_count, target_count) or None
    intercept_leverage : float

    Returns
    -------
    ndarray of shape (alpha_count,)
        The weighted sum of squared LOO residuals over all rows and targets.
    """
    divisor, losses = Q**2 @ filters, np.zeros(filters.shape[1])
    if Y is not None:
        divisor = np.maximum(1 - weight[:, None] * (divisor + intercept_leverage), 1e-9)
    for target, c in enumerate(coefficients):
        product = Q @ (filters * c[:, None])
        losses += weight @ ((product if Y is None else Y[:, target, None] - product) / divisor) ** 2
    return losses
