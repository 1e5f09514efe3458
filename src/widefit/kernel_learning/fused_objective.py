"""The dense part of the objective as one compiled call. `KernelObjective.evaluate_reference` defines its result.

Run from Python, its many short calls make threads queue for the GIL, and two threads are barely faster than one.
"""

from typing import Any

import numpy as np

from widefit.backends.numba_distance import add_pairwise_kernel, compute_pairwise_gradient
from widefit.kernel_learning.criteria import MIN_DATA_FIT
from widefit.linalg.numba_lapack import SLOT_COUNT, invert_and_solve, multiply_symmetric, update_gram
from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile


@jit_compile()
def _blend_data_fit(data_fit: Array, typical: Array, batch_weight: float, target: int) -> Any:
    if not len(typical):
        return data_fit[target]
    mean = 0.0
    for t in range(len(data_fit)):
        mean += (batch_weight * data_fit[t] + (1 - batch_weight) * typical[t]) / len(data_fit)
    return (batch_weight * data_fit[target] + (1 - batch_weight) * typical[target] + mean) / 2


@jit_compile("contract", "reassoc")
def _compute_loo_gradient(
    slots: Array,
    inverse: Array,
    A: Array,
    weight: Array,
    typical: Array,
    batch_weight: float,
    data_fit: Array,
    W: Array,
) -> None:
    """Add the weighted squared leave-one-out residuals to `data_fit`, and set W. `inverse` is overwritten."""
    target_count, m = A.shape
    for i in range(m):
        for j in range(i):
            inverse[j, i], W[i, j] = inverse[i, j], 0.0
        W[i, i] = 0.0
        for t in range(target_count):
            data_fit[t] += weight[i] * (A[t, i] / inverse[i, i]) ** 2
    gradient, product, diagonal_gradient = np.empty(m), np.empty(m), np.zeros(m)
    for t in range(target_count):
        scale, a = _blend_data_fit(data_fit, typical, batch_weight, t) * target_count, A[t]
        for i in range(m):
            error = a[i] / inverse[i, i]
            gradient[i] = weight[i] * error / (inverse[i, i] * scale)
            diagonal_gradient[i] += gradient[i] * error
        for i in range(m):
            total, row = 0.0, inverse[i]
            for j in range(m):
                total += row[j] * gradient[j]
            product[i], row, a_i = total, W[i], a[i]
            for j in range(i + 1):
                row[j] += total * a[j] + a_i * product[j]
    for i in range(m):
        row, factor = inverse[i], np.sqrt(diagonal_gradient[i])
        for j in range(m):
            row[j] *= factor
    update_gram(slots, W, 1.0, inverse, -0.5, np.bool_(False))


@jit_compile("contract", "reassoc")
def _compute_coordinate_gradient(slots: Array, G: Array, Z: Array, dZ: Array) -> None:
    """Set dZ[i] = 2 sum_j G[i, j] (Z[i] - Z[j]), by a product with the graph Laplacian, which overwrites G."""
    sums = np.zeros(len(Z))
    for i in range(len(Z)):
        row, total = G[i], 0.0
        for j in range(i):
            total += row[j]
            sums[j] += row[j]
            row[j] = -row[j]
        sums[i] += total
    for i in range(len(Z)):
        G[i, i] = sums[i]
    multiply_symmetric(slots, 2.0, G, Z, dZ)


@jit_compile()
def evaluate_batch(
    Z: Array,
    mixture_weights: Array,
    noise: Array,
    relative_jitter: float,
    Y: Array,
    weight: Array,
    use_marginal_likelihood: bool,
    typical: Array,
    batch_weight: float,
    scratch: Array,
) -> tuple[float, Array, float, Array, Array]:
    """Return the loss (NaN if K is indefinite), its data fit, and its gradients in the log ridge, Z and the mixture.

    Z has shape (bank_count, row_count, feature_count), with the linear bank last, and Y (target_count, row_count).
    `typical` is empty, or the typical data fit to blend with; `batch_weight` is an argument because Numba's cache
    would not notice a change of the constant.
    """
    (target_count, m), K, work, slots = Y.shape, scratch[0], scratch[1], np.zeros(SLOT_COUNT, np.int64)
    is_row_gram, trace = np.bool_(True), 0.0
    K.fill(1.0)
    for b in range(len(mixture_weights)):
        update_gram(slots, work, 1.0, Z[b], 0.0, is_row_gram)
        add_pairwise_kernel(work, mixture_weights[b], scratch[2 + 3 * b : 5 + 3 * b], K)
    update_gram(slots, K, 1.0, Z[-1], 1.0, is_row_gram)
    for i in range(m):
        trace += K[i, i]
    for i in range(m):
        K[i, i] += noise[i] + relative_jitter * trace / m

    A, data_fit, dZ, mixture_gradient = (
        Y.copy(),
        np.zeros(target_count),
        np.empty(Z.shape),
        np.empty(mixture_weights.shape),
    )
    value, W = invert_and_solve(slots, K, A), K
    if np.isnan(value):
        return value, data_fit, 0.0, dZ, mixture_gradient
    data_fit.fill(MIN_DATA_FIT)
    if use_marginal_likelihood:
        for t in range(target_count):
            for i in range(m):
                data_fit[t] += A[t, i] * Y[t, i]
        for t in range(target_count):
            scale = np.sqrt(_blend_data_fit(data_fit, typical, batch_weight, t))
            for i in range(m):
                A[t, i] /= scale
        update_gram(slots, W, -0.5 / target_count, A, 0.5 / m, np.bool_(False))
    else:
        value, W = 0.0, scratch[-1]
        _compute_loo_gradient(slots, K, A, weight, typical, batch_weight, data_fit, W)
    for t in range(target_count):
        value += 0.5 * np.log(data_fit[t]) / target_count

    trace = ridge_gradient = 0.0
    for i in range(m):
        trace, ridge_gradient = trace + W[i, i], ridge_gradient + W[i, i] * noise[i]
    for i in range(m):
        W[i, i] += relative_jitter * trace / m
    for b in range(len(mixture_weights)):
        bank_gradient = compute_pairwise_gradient(scratch[2 + 3 * b : 5 + 3 * b], mixture_weights[b], W, work)
        for k in range(4):
            mixture_gradient[b, k] = bank_gradient[k]
        _compute_coordinate_gradient(slots, work, Z[b], dZ[b])
    multiply_symmetric(slots, 2.0, W, Z[-1], dZ[-1])
    return value, data_fit, ridge_gradient, dZ, mixture_gradient
