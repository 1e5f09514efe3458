"""Linear splines on quantile knots, and products with their sparse design matrix."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from widefit.linalg.lapack import add_gram, symmetrize_lower
from widefit.network.features import Features
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.jit import jit_compile

_MAX_SPARSE_DENSITY = 0.3  # above it, BLAS on dense tiles is faster than the sparse loops


class Knots(NamedTuple):
    """The knots of one feature. Both arrays have shape (piece_count + 1,) and increase strictly."""

    values: Array  # from the feature's minimum to its maximum
    ranks: Array  # the mid-rank of each value among the rows, between 0 and 1


def compute_tiled_features(X: Array, features: Features) -> Array:
    """Compute `features(X)` without densifying more than one tile of a wide, sparse X."""
    F = np.empty((X.shape[0], len(features)))
    for tile in generate_slices(len(F), 1 + 2**20 // X.shape[1]):
        F[tile] = features(X[tile])
    return F


def select_knots(x: Array, max_piece_count: int) -> Knots:
    """Select distinct values of `x` as knots: all if there are few, else quantiles and both extremes."""
    values, counts = np.unique(x, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(x)
    if len(values) <= max_piece_count + 1:
        return Knots(values, ranks)
    # Counts are capped, so that a frequent value, such as the 0 of a sparse feature, does not take most quantiles.
    mass = np.cumsum(np.minimum(counts, counts[counts < counts.max()].sum() / max_piece_count + 1))
    indices = np.unique(np.searchsorted(mass, np.linspace(mass[0], mass[-1], max_piece_count + 1)))
    return Knots(values[indices], ranks[indices])


def compute_knot_positions(x: Array, knots: Knots) -> Array:
    """Compute the index of each value's piece plus the fraction of that piece below it, clipped to the knots."""
    # `np.interp` would compute slopes, which overflow between subnormal knots.
    x, values = x.clip(knots.values[0], knots.values[-1]), knots.values
    pieces = np.searchsorted(values[1:-1], x, side="right")
    return np.asarray(pieces + (x - values[pieces]) / (values[pieces + 1] - values[pieces]))


def build_hat_design(positions: Array, basis_indices: Array) -> Any:
    """Build the sparse matrix of a constant and the hat functions, each 1 at its knot and 0 at the other knots.

    Parameters
    ----------
    positions : ndarray of shape (row_count, feature_count)
        From `compute_knot_positions`.
    basis_indices : ndarray of shape (feature_count, max_knot_count)
        The column of each knot's hat function, increasing from 1, or 0 to omit it. Column 0 is the constant.

    Returns
    -------
    csr_array of shape (row_count, basis_indices.max() + 1)
    """
    return csr_array(_fill_hat_design(positions, basis_indices), shape=(len(positions), basis_indices.max() + 1))


@jit_compile()
def _fill_hat_design(positions: Array, basis_indices: Array) -> tuple[Array, Array, Array]:
    data = np.empty(2 * positions.size + len(positions))
    indices, offsets, count = np.empty(len(data), np.int32), np.zeros(len(positions) + 1, np.int32), 0
    for i in range(len(positions)):
        data[count], indices[count] = 1.0, 0
        count += 1
        for f in range(positions.shape[1]):
            piece = int(positions[i, f])
            for knot in range(piece, min(piece + 2, basis_indices.shape[1])):
                value = 1 - abs(positions[i, f] - knot)
                if value > 0 and basis_indices[f, knot]:
                    data[count], indices[count] = value, basis_indices[f, knot]
                    count += 1
        offsets[i + 1] = count
    return data[:count], indices[:count], offsets


def _split_dense_rows(design: Any) -> list[slice]:
    """Return the tiles in which to densify `design`, or none if it is too sparse."""
    row_count, column_count = design.shape
    is_dense = design.nnz > _MAX_SPARSE_DENSITY * row_count * column_count
    return generate_slices(row_count, 1 + 2**20 // column_count) if is_dense else []


def compute_gram(design: Any, weight: Array) -> Array:
    """Compute the lower triangle of B' diag(weight) B, for the CSR matrix B = `design` with sorted indices."""
    lower, tiles = np.zeros((design.shape[1], design.shape[1])), _split_dense_rows(design)
    for tile in tiles:
        add_gram(lower, 1.0, design[tile].toarray() * np.sqrt(weight[tile, None]))
    if not tiles:
        _add_sparse_gram(lower, design.data, design.indices, design.indptr, np.ascontiguousarray(weight))
    return lower


def compute_quadratic_forms(design: Any, lower: Array) -> Array:
    """Compute diag(B S B'), for the same B and the symmetric matrix S with the lower triangle `lower`."""
    if not (tiles := _split_dense_rows(design)):
        return _compute_sparse_quadratic_forms(lower, design.data, design.indices, design.indptr)
    symmetric = symmetrize_lower(lower)
    return np.concatenate([np.vecdot(B @ symmetric, B) for B in (design[tile].toarray() for tile in tiles)])


@jit_compile("contract")
def _add_sparse_gram(lower: Array, data: Array, indices: Array, offsets: Array, weight: Array) -> None:
    for i in range(len(weight)):
        values, columns = data[offsets[i] : offsets[i + 1]], indices[offsets[i] : offsets[i + 1]]
        for a in range(len(values)):
            row, scaled = lower[columns[a]], weight[i] * values[a]
            for b in range(a + 1):
                row[np.uint32(columns[b])] += scaled * values[b]  # an unsigned index needs no wraparound check


@jit_compile("contract", "reassoc")
def _compute_sparse_quadratic_forms(lower: Array, data: Array, indices: Array, offsets: Array) -> Array:
    out = np.zeros(len(offsets) - 1)
    for i in range(len(out)):
        values, columns = data[offsets[i] : offsets[i + 1]], indices[offsets[i] : offsets[i + 1]]
        for a in range(len(values)):
            row, total = lower[columns[a]], 0.0
            for b in range(a):
                total += row[np.uint32(columns[b])] * values[b]
            out[i] += values[a] * (2 * total + row[columns[a]] * values[a])
    return out
