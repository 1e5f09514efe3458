"""Hashes of encoded rows and of group labels. Model files store them, so no constant here may change."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from widefit.utils.arrays import Array, generate_slices, to_dense
from widefit.utils.jit import jit_compile

EXACT_BITS = 28  # the low bits of `compute_row_hashes`, which depend on the unrounded values
_NAN_BITS = np.float64(1e301).view(np.uint64)  # above every valid value, and replaces every NaN payload
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@jit_compile()
def _mix_bits(bits: Any) -> Any:
    bits = bits * np.uint64(0xBF58476D1CE4E5B9) + _GOLDEN_RATIO
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(32))


@jit_compile()
def _get_canonical_bits(value: Any) -> Any:
    return _NAN_BITS if np.isnan(value) else np.float64(value + 0.0).view(np.uint64)  # -0.0 + 0.0 is 0.0


@jit_compile()
def _hash_cell(value: float, column: int) -> Any:
    """Hash one value. Zero hashes to zero, so that the sum over a row is the same for sparse and dense storage."""
    if value == 0:
        return np.uint64(0)
    return _mix_bits(_mix_bits(_get_canonical_bits(value)) + np.uint64(column) * _GOLDEN_RATIO)


@jit_compile()
def _hash_dense_rows(values: Array, float32_hashes: Array, exact_hashes: Array, with_exact: bool) -> None:
    for row in range(len(values)):
        rounded = exact = np.uint64(0)
        for column in range(values.shape[1]):
            bits = _get_canonical_bits(values[row, column])
            rounded = _mix_bits(rounded ^ ((bits + np.uint64(2**28)) >> np.uint64(29)))
            if with_exact:
                exact += _hash_cell(values[row, column], column)
        float32_hashes[row], exact_hashes[row] = rounded >> np.uint64(1), exact >> np.uint64(1)


@jit_compile()
def _hash_sparse_rows(values: Array, columns: Array, row_starts: Array, exact_hashes: Array) -> None:
    for row in range(len(exact_hashes)):
        exact = np.uint64(0)
        for index in range(row_starts[row], row_starts[row + 1]):
            exact += _hash_cell(values[index], columns[index])
        exact_hashes[row] = exact >> np.uint64(1)


def _compute_both_hashes(X: Any, Y: Array, with_exact: bool = True) -> tuple[Array, Array]:
    float32_hashes, exact_hashes = np.empty(len(Y), np.int64), np.empty(len(Y), np.int64)
    for rows in generate_slices(len(Y), 1 + 2**16 // max(X.shape[1], 1)):
        tile = np.ascontiguousarray(np.column_stack([to_dense(X[rows]), Y[rows]]), np.float64)
        _hash_dense_rows(tile, float32_hashes[rows], exact_hashes[rows], with_exact)
    return float32_hashes, exact_hashes


def compute_float32_hashes(X: Any, Y: Array) -> Array:
    """Return 63-bit hashes of encoded rows with their targets, with every value rounded to float32 precision."""
    return _compute_both_hashes(X, Y, with_exact=False)[0]


def compute_exact_hashes(X: Any, Y: Array) -> Array:
    """Return 63-bit hashes of encoded rows with their targets. For CSR `X`, the time is linear in the stored values."""
    if isinstance(X, np.ndarray):
        return _compute_both_hashes(X, Y)[1]
    matrix, hashes = hstack([X, csr_array(Y)], format="csr", dtype=np.float64), np.empty(len(Y), np.int64)
    _hash_sparse_rows(matrix.data, matrix.indices, matrix.indptr, hashes)
    return hashes


def compute_row_hashes(X: Any, Y: Array) -> Array:
    """Return hashes that are equal for equal rows, and equal above `EXACT_BITS` for rows that are equal in float32.

    One sorted array of them thus finds both exact and rounded duplicates.
    """
    hashes, exact_hashes = _compute_both_hashes(X, Y)
    hashes &= -(2**EXACT_BITS)
    exact_hashes >>= 63 - EXACT_BITS
    hashes |= exact_hashes
    return hashes


def hash_labels(labels: Iterable[str]) -> Array:
    """Return a 64-bit BLAKE2b hash of each group label."""
    digests = (blake2b(label.encode(), digest_size=8).digest() for label in labels)
    return np.frombuffer(b"".join(digests), "<i8").astype(np.int64)
