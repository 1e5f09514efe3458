"""Encoded training rows, fold assignment and merging of duplicates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widefit.utils.arrays import Array

FOLD_COUNT = 10


@dataclass(frozen=True)
class Dataset:
    """Encoded rows with their targets and weights.

    Attributes
    ----------
    X : ndarray or csr_array of shape (row_count, column_count)
        Only a large sparse table stays sparse.
    Y : ndarray of shape (row_count, target_count)
    weight : ndarray of shape (row_count,)
        Positive sample weights.
    fold_index : ndarray of shape (row_count,) or None
        Fold of each row, below `FOLD_COUNT`, if target encoding needs folds.
    source_index : ndarray of shape (row_count,) or None
        Index of each row in the user's table, if it is tracked.
    """

    X: Array
    Y: Array
    weight: Array
    fold_index: Array | None = None
    source_index: Array | None = None

    def __len__(self) -> int:
        return len(self.weight)

    def select_rows(self, index: Array | slice) -> "Dataset":
        """Return the rows selected by integer indices, a mask or a slice."""
        if isinstance(self.X, np.ndarray) and isinstance(index, np.ndarray) and index.dtype != bool:
            X = self.X.take(index, axis=0)  # copies whole rows, so it is faster than indexing
        else:
            X = self.X[index]
        fold_index, source_index = (
            None if values is None else values[index] for values in (self.fold_index, self.source_index)
        )
        return Dataset(X, self.Y[index], self.weight[index], fold_index, source_index)

    def select_targets(self, targets: list[int] | slice) -> "Dataset":
        """Return the same rows with only the given columns of `Y`."""
        return replace(self, Y=self.Y[:, targets])

    def move_to_front(self, mask: Array) -> "Dataset":
        """Return a stable partition of the rows, with those in `mask` first."""
        return self.select_rows(np.argsort(~mask, kind="stable"))


def _sort_rows(keys: Iterable[Array], row_count: int) -> tuple[Array, Array]:
    """Return the lexicographic order of the rows, and a mask over that order of the first row of each equal run."""
    order, is_run_start = np.arange(row_count), np.arange(row_count) == 0
    for key in keys:
        tied = np.flatnonzero(~(is_run_start & np.append(is_run_start[1:], True)))
        if not len(tied):
            break
        values, run = np.fmin(key[order[tied]], np.inf), np.cumsum(is_run_start[tied])  # NaN becomes infinity
        tie_order = np.argsort(values) if run[-1] == 1 else np.lexsort((values, run))
        order[tied], values = order[tied[tie_order]], values[tie_order]
        is_run_start[tied[1:]] |= values[1:] != values[:-1]
    return order, is_run_start


def assign_folds(rows: Dataset, rng: np.random.Generator) -> Dataset:
    """Sort the rows and assign random folds, independently of the input order.

    A row and its only exact duplicate get the same fold. A row with more duplicates is likely to recur in new data, so
    its duplicates get independent folds and may predict each other.
    """
    order, is_run_start = _sort_rows([*rows.X.T, *rows.Y.T], len(rows))
    group = np.cumsum(is_run_start) - 1
    assignment_index = np.cumsum(is_run_start | (np.bincount(group)[group] > 2)) - 1
    return replace(
        rows.select_rows(order), fold_index=(rng.permutation(assignment_index[-1] + 1) % FOLD_COUNT)[assignment_index]
    )


def _compute_sparse_sort_keys(X: Any) -> Array:
    """Return sort keys of shape (2, row_count): two 52-bit hashes per row, which float64 holds exactly.

    `data.hashing` is not used: a collision here would merge distinct rows, and its hashes have only 63 bits.
    """
    bits = np.fmin(X.data, np.inf).view(np.uint64)  # NaN becomes infinity
    hashes = []
    for keys in np.random.default_rng(0).integers(2**64, size=(2, X.shape[1]), dtype=np.uint64):
        cells = bits ^ keys[X.indices]
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            cells = (cells ^ (cells >> np.uint64(31))) * np.uint64(multiplier)
        totals = np.append(np.uint64(0), np.cumsum(cells * (X.data != 0)))
        hashes.append(np.diff(totals[X.indptr]) >> np.uint64(12))
    return np.array(hashes, float)


def merge_duplicates(rows: Dataset, rng: np.random.Generator | None = None) -> Dataset:
    """Return one row per distinct input (and fold), with the total weight and the weighted mean target.

    This leaves weighted least squares unchanged, and prevents duplicates from biasing the selected ridge penalty toward
    zero. The result is sorted, and then shuffled by `rng` if that is given, so it does not depend on the input order.
    """
    keys = rows.X.T if isinstance(rows.X, np.ndarray) else _compute_sparse_sort_keys(rows.X)
    order, is_run_start = _sort_rows(keys if rows.fold_index is None else [*keys, rows.fold_index], len(rows))
    run_starts, group = np.flatnonzero(is_run_start), np.cumsum(is_run_start) - 1
    weight, Y = rows.weight[order], rows.Y[order]
    total_weight = np.add.reduceat(weight, run_starts)
    # Offsets from each run's first target, so that equal targets merge to exactly that value.
    offsets = np.add.reduceat((Y - Y[run_starts][group]) * (weight / total_weight[group])[:, None], run_starts)
    shuffle = slice(None) if rng is None else rng.permutation(len(run_starts))
    if rows.source_index is not None and len(run_starts) < len(rows):  # a run is represented by its most outlying row
        deviation = np.abs(Y - (Y[run_starts] + offsets)[group]).max(axis=1)
        largest = np.flatnonzero(deviation == np.maximum.reduceat(deviation, run_starts)[group])
        order[run_starts[group[largest]]] = order[largest]
    return replace(
        rows.select_rows(order[run_starts][shuffle]), Y=(Y[run_starts] + offsets)[shuffle], weight=total_weight[shuffle]
    )
