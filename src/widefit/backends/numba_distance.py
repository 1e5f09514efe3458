"""Compiled loops for kernel units. `array_api.py` has the reference implementations.

With r the distance to a center and p the kernel mixture weights, a unit's value is

    k(r) = exp(-r) (p0 + p1 (1 + r) + p2 (1 + r + r^2/3)) + p3 exp(-r^2/6).

Centers are stored in tiles of shape (coordinate_count, CENTER_TILE_SIZE), so the inner loops run over centers and
vectorize. Distances are computed from differences, because a matrix product suffers cancellation near a center. Every
row is computed separately and in the same order, so its result is independent of the other rows.
"""

from typing import Any

import numpy as np

from widefit.backends.fast_exp import ORDERED_FASTMATH, compute_negative_exp
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.jit import jit_compile

CENTER_TILE_SIZE = 256
ROWS_PER_SWEEP = 8  # rows per pass over a tile, because a wide tile exceeds the L1 cache
CUSP_RADIUS = 1e-7  # within this distance of a center, the derivative of exp(-r) is taken to be 0

_REDUCTION_FASTMATH = (*ORDERED_FASTMATH, "reassoc")


def build_center_tiles(centers: Array, dtype: type) -> Array:
    """Convert (unit_count, coordinate_count) to zero-padded (tile_count, coordinate_count, CENTER_TILE_SIZE)."""
    unit_slices = generate_slices(len(centers), CENTER_TILE_SIZE)
    tiles: Array = np.zeros((len(unit_slices), centers.shape[1], CENTER_TILE_SIZE), dtype)
    for tile, unit_slice in zip(tiles, unit_slices, strict=True):
        tile[:, : unit_slice.stop - unit_slice.start] = centers[unit_slice].T
    return tiles


@jit_compile(*ORDERED_FASTMATH)
def compute_tile_squared_distances(Z: Array, tile: Array, count: int, out: Array) -> None:
    """Set out[i, j] = |Z[i] - center_j|^2 for the first `count` centers of `tile`."""
    for i in range(len(Z)):
        for j in range(count):
            out[i, j] = 0
    # Four coordinates per pass, so that `out` is loaded and stored less often.
    for block in range(Z.shape[1] // 4):
        c = 4 * block
        for i in range(len(Z)):
            z0, z1, z2, z3 = Z[i, c], Z[i, c + 1], Z[i, c + 2], Z[i, c + 3]
            for j in range(count):
                a, b, d, e = z0 - tile[c, j], z1 - tile[c + 1, j], z2 - tile[c + 2, j], z3 - tile[c + 3, j]
                out[i, j] = out[i, j] + a * a + b * b + d * d + e * e
    for c in range(Z.shape[1] // 4 * 4, Z.shape[1]):
        for i in range(len(Z)):
            zc = Z[i, c]
            for j in range(count):
                a = zc - tile[c, j]
                out[i, j] += a * a


@jit_compile(*ORDERED_FASTMATH)
def _apply_kernel(squared: Array, count: int, kernel_mixture_weights: Array, out: Array) -> None:
    float_type = kernel_mixture_weights.dtype.type
    p = kernel_mixture_weights
    constant, linear = p[0] + p[1] + p[2], p[1] + p[2]
    quadratic, gaussian, sixth = p[2] / float_type(3), p[3], float_type(1 / 6)
    if constant == 0:
        for j in range(count):
            out[j] = gaussian * compute_negative_exp(squared[j] * sixth)
        return
    for j in range(count):
        r = np.sqrt(squared[j])
        out[j] = compute_negative_exp(r) * (constant + linear * r + quadratic * squared[j])
    if gaussian != 0:
        for j in range(count):
            out[j] += gaussian * compute_negative_exp(squared[j] * sixth)


@jit_compile(*_REDUCTION_FASTMATH)
def compute_dot(a: Array, b: Array, count: int) -> Any:
    """Compute the dot product of the first `count` entries."""
    total = a.dtype.type(0)
    for j in range(count):
        total += a[j] * b[j]
    return total


@jit_compile(*ORDERED_FASTMATH)
def add_kernel_values(Z: Array, tiles: Array, kernel_mixture_weights: Array, out: Array) -> None:
    """Add k(|Z[i] - center_j|) to out[i, j]."""
    squared_distances = np.empty((ROWS_PER_SWEEP, CENTER_TILE_SIZE), Z.dtype)
    values = np.empty(CENTER_TILE_SIZE, Z.dtype)
    for t in range(len(tiles)):
        count = min(CENTER_TILE_SIZE, out.shape[1] - t * CENTER_TILE_SIZE)
        for i in range(len(Z)):
            if i % ROWS_PER_SWEEP == 0:
                compute_tile_squared_distances(Z[i : i + ROWS_PER_SWEEP], tiles[t], count, squared_distances)
            _apply_kernel(squared_distances[i % ROWS_PER_SWEEP], count, kernel_mixture_weights, values)
            row = out[i, t * CENTER_TILE_SIZE :]
            for j in range(count):
                row[j] += values[j]


@jit_compile(*ORDERED_FASTMATH)
def compute_distances(Z: Array, tiles: Array, out: Array) -> None:
    """Set out[i, j] = |Z[i] - center_j|."""
    squared_distances = np.empty((ROWS_PER_SWEEP, CENTER_TILE_SIZE), Z.dtype)
    for t in range(len(tiles)):
        count = min(CENTER_TILE_SIZE, out.shape[1] - t * CENTER_TILE_SIZE)
        for i in range(len(Z)):
            if i % ROWS_PER_SWEEP == 0:
                compute_tile_squared_distances(Z[i : i + ROWS_PER_SWEEP], tiles[t], count, squared_distances)
            row, squared = out[i, t * CENTER_TILE_SIZE :], squared_distances[i % ROWS_PER_SWEEP]
            for j in range(count):
                row[j] = np.sqrt(squared[j])


@jit_compile(*ORDERED_FASTMATH)
def add_kernel_matvec(
    Z: Array, tiles: Array, kernel_mixture_weights: Array, weights: Array, out: Array, transposed_out: Array
) -> None:
    """Add K weights' to `out`, where K holds the units' values and `weights` has shape (target_count, unit_count).

    `transposed_out` has shape (target_count, n), with n a multiple of CENTER_TILE_SIZE. If n > 0, the rows of Z are the
    centers from index n on, and transposed_out += weights[:, n:] K[:, :n], so each pair is evaluated once.
    """
    squared_distances = np.empty((ROWS_PER_SWEEP, CENTER_TILE_SIZE), Z.dtype)
    values = np.empty(CENTER_TILE_SIZE, Z.dtype)
    row_offset = transposed_out.shape[1]
    for t in range(len(tiles)):
        start = t * CENTER_TILE_SIZE
        count = min(CENTER_TILE_SIZE, weights.shape[1] - start)
        for i in range(len(Z)):
            if i % ROWS_PER_SWEEP == 0:
                compute_tile_squared_distances(Z[i : i + ROWS_PER_SWEEP], tiles[t], count, squared_distances)
            _apply_kernel(squared_distances[i % ROWS_PER_SWEEP], count, kernel_mixture_weights, values)
            for target in range(len(weights)):
                out[i, target] += compute_dot(values, weights[target, start:], count)
                if start < row_offset:
                    weight, column_sums = weights[target, row_offset + i], transposed_out[target, start:]
                    for j in range(CENTER_TILE_SIZE):
                        column_sums[j] += weight * values[j]


@jit_compile(*ORDERED_FASTMATH)
def _compute_radial_derivative(r: float, exponential: float, gaussian: float, kernel_mixture_weights: Array) -> Any:
    """Compute k'(r) / r from exponential = exp(-r) and gaussian = exp(-r^2/6)."""
    p = kernel_mixture_weights
    cusp_term = p[0] / max(r, CUSP_RADIUS) if r > CUSP_RADIUS else 0.0
    return -exponential * (cusp_term + p[1] + p[2] * (1 + r) * (1 / 3)) - p[3] * gaussian * (1 / 3)


@jit_compile(*ORDERED_FASTMATH)
def add_kernel_gradient(Z: Array, tiles: Array, kernel_mixture_weights: Array, weights: Array, out: Array) -> None:
    """Add the gradient of (K weights')[i, target] with respect to Z[i] to out[i, target]. Float64 only."""
    squared_distances = np.empty((ROWS_PER_SWEEP, CENTER_TILE_SIZE))
    derivatives, weighted_derivatives = np.empty(CENTER_TILE_SIZE), np.empty(CENTER_TILE_SIZE)
    for t in range(len(tiles)):
        count = min(CENTER_TILE_SIZE, weights.shape[1] - t * CENTER_TILE_SIZE)
        for i in range(len(Z)):
            if i % ROWS_PER_SWEEP == 0:
                compute_tile_squared_distances(Z[i : i + ROWS_PER_SWEEP], tiles[t], count, squared_distances)
            squared = squared_distances[i % ROWS_PER_SWEEP]
            for j in range(count):
                r = np.sqrt(squared[j])
                derivatives[j] = _compute_radial_derivative(
                    r, compute_negative_exp(r), compute_negative_exp(squared[j] * (1 / 6)), kernel_mixture_weights
                )
            for target in range(len(weights)):
                weight = weights[target, t * CENTER_TILE_SIZE :]
                for j in range(count):
                    weighted_derivatives[j] = derivatives[j] * weight[j]
                total = compute_dot(derivatives, weight, count)
                for c in range(Z.shape[1]):
                    out[i, target, c] += total * Z[i, c] - compute_dot(weighted_derivatives, tiles[t, c], count)


@jit_compile(*ORDERED_FASTMATH)
def add_pairwise_kernel(inner_products: Array, kernel_mixture_weights: Array, terms: Array, out: Array) -> None:
    """Add the kernel matrix of a batch of rows Z to the lower triangle of `out`.

    `inner_products` is Z Z'. `terms`, of shape (3, row_count, row_count), receives r, exp(-r) and exp(-r^2/6) for
    `compute_pairwise_gradient`.
    """
    norms = np.diag(inner_products).copy()
    p0, p1, p2, p3 = kernel_mixture_weights
    for i in range(len(inner_products)):
        r, exponential, gaussian, norm = terms[0, i], terms[1, i], terms[2, i], norms[i]
        row, products = out[i], inner_products[i]
        for j in range(i + 1):
            r[j] = np.sqrt(max(norm + norms[j] - 2 * products[j], 0.0))
        if p0 + p1 + p2 != 0:
            for j in range(i + 1):
                exponential[j] = compute_negative_exp(r[j])
                row[j] += exponential[j] * (p0 + (p1 + p2) * (1 + r[j]) + p2 * (1 / 3) * r[j] * r[j])
        if p3 != 0:
            for j in range(i + 1):
                gaussian[j] = compute_negative_exp(r[j] * r[j] * (1 / 6))
                row[j] += p3 * gaussian[j]


@jit_compile(*_REDUCTION_FASTMATH)
def compute_pairwise_gradient(terms: Array, kernel_mixture_weights: Array, W: Array, out: Array) -> Array:
    """Return the gradient of sum(W * K) with respect to the mixture weights, for K from `add_pairwise_kernel`.

    W is symmetric, and only its lower triangle is read. The lower triangle of `out` receives W k'(r) / r, from which
    the gradient with respect to Z is a matrix product.
    """
    d0 = d1 = d2 = d3 = 0.0
    for i in range(len(W)):
        r, exponential, gaussian, w, row = terms[0, i], terms[1, i], terms[2, i], W[i], out[i]
        for j in range(i):
            row[j] = w[j] * _compute_radial_derivative(r[j], exponential[j], gaussian[j], kernel_mixture_weights)
        for j in range(i):
            term = w[j] * exponential[j]
            d0 += term
            d1 += term * r[j]
            d2 += term * r[j] * r[j]
            d3 += w[j] * gaussian[j]
    diagonal = 0.0
    for i in range(len(W)):
        diagonal += W[i, i]
    return np.array([2 * d + diagonal for d in (d0, d0 + d1, d0 + d1 + d2 / 3, d3)])
