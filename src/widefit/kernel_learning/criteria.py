"""The training criteria of a kernel: losses on a batch whose output weights are solved in closed form.

K is the kernel matrix of the batch's m rows, plus the noise on its diagonal. Each criterion is averaged over the
targets, and is invariant to the scale of K. Only the lower triangles of K and of the gradient W are used.
"""

from typing import NamedTuple

import numpy as np

from widefit.linalg import lapack
from widefit.tuning import OPTIMIZER
from widefit.utils.arrays import Array

MIN_DATA_FIT = 1e-30  # keeps the logarithm finite on a batch whose targets are all zero


class CriterionResult(NamedTuple):
    """A criterion's value and gradient."""

    value: float
    W: Array  # d value / dK
    data_fit: Array  # (target_count,): the argument of the logarithm


def _blend_data_fit(data_fit: Array, typical_data_fit: Array | None) -> Array:
    """Return the divisor of a batch's gradient: its data fit, shrunk toward the typical one and the targets' mean."""
    if typical_data_fit is None:
        return data_fit
    blended = OPTIMIZER.batch_data_fit_weight * data_fit + (1 - OPTIMIZER.batch_data_fit_weight) * typical_data_fit
    return (blended + float(blended.mean())) / 2


def compute_marginal_likelihood_criterion(K: Array, Y: Array, typical_data_fit: Array | None = None) -> CriterionResult:
    """Compute log(y' K^-1 y) / 2 + log det K / (2 m): minus the log marginal likelihood per row, at its best scale."""
    m, target_count = Y.shape
    W = lapack.factorize_cholesky(K)
    A, log_determinant = lapack.solve_cholesky(W, Y), np.log(W.diagonal()).mean()
    lapack.invert_factor(W)
    data_fit = (A * Y).sum(axis=0) + MIN_DATA_FIT
    lapack.add_gram(W, -0.5 / target_count, (A / np.sqrt(_blend_data_fit(data_fit, typical_data_fit))).T, 0.5 / m)
    return CriterionResult(0.5 * np.log(data_fit).mean() + log_determinant, W, data_fit)


def compute_loo_criterion(K: Array, Y: Array, weight: Array, typical_data_fit: Array | None = None) -> CriterionResult:
    """Compute log(sum of weight e^2) / 2, where e = K^-1 y / diag(K^-1) are the leave-one-out residuals."""
    inverse = lapack.factorize_cholesky(K)
    A = lapack.solve_cholesky(inverse, Y)
    lapack.invert_factor(inverse)
    inverse = lapack.symmetrize_lower(inverse)
    diagonal = inverse.diagonal()[:, None]
    errors = A / diagonal
    data_fit = weight @ errors**2 + MIN_DATA_FIT
    gradient = weight[:, None] * errors / (diagonal * _blend_data_fit(data_fit, typical_data_fit) * Y.shape[1])  # in A
    half = (inverse @ gradient) @ A.T
    W = half + half.T
    lapack.add_gram(W, 1, inverse * np.sqrt((gradient * errors).sum(axis=1))[:, None], -0.5)
    return CriterionResult(0.5 * np.log(data_fit).mean(), W, data_fit)
