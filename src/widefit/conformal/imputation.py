"""Intervals and sets for rows with a missing value or an unseen category that was rare or absent in calibration.

Marginal coverage permits missing all such rows. The interval of the complete row has the nominal coverage, and so has
the union of the intervals over the possible values of the cell. A grid of each column's values approximates that union.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from widefit.conformal.prediction import Interval, PredictionWithInterval
from widefit.data.schema import Schema
from widefit.utils.arrays import Array, generate_slices, to_dense

GRID_SIZE = 32
_MAX_IMPUTED_FRACTION = 0.1  # of the reference rows; calibration accounts for more frequent missing values
_MAX_CELL_COUNT = 2**21


class Imputations(NamedTuple):
    """`GRID_SIZE` consecutive imputed copies of each of the selected rows."""

    row_indices: Array  # (row_count * GRID_SIZE,)
    encoded: Array  # (row_count * GRID_SIZE, column_count)
    grid_indices: Array  # the same shape: the index in the column's grid, or -1 where the cell is unchanged


@dataclass(frozen=True)
class ImputationGrid:
    """The values to substitute in each column, and the columns in which to do so."""

    values: Array  # (column_count, GRID_SIZE): each column's quantiles or categories, encoded and sorted
    imputes_missing: Array  # (column_count,), boolean
    category_counts: Array  # (column_count,): the number of categories if unseen ones are imputed, else 0

    @cached_property
    def _latin_hypercube(self) -> Array:
        """Grid indices, of shape (GRID_SIZE, column_count). NumPy never changes the stream of `RandomState`."""
        return np.random.RandomState(0).random_sample(self.values.shape).argsort(axis=1).T

    @cached_property
    def completed_rows(self) -> Array:
        """Rows of grid values in the order of the Latin hypercube, of shape (GRID_SIZE, column_count)."""
        return np.take_along_axis(self.values.T, self._latin_hypercube, 0)

    def _find_unseen(self, encoded: Array) -> Array:
        return np.asarray((encoded < 0) & (self.category_counts > 0))

    def _find_imputed(self, encoded: Array) -> Array:
        return np.asarray((np.isnan(encoded) & self.imputes_missing) | self._find_unseen(encoded))

    def _generate_imputations(self, encoded: Any) -> Iterator[tuple[Array, Imputations]]:
        if isinstance(encoded, np.ndarray):
            candidates = np.flatnonzero(self._find_imputed(encoded).any(axis=1))
        else:
            candidates = np.unique(np.searchsorted(encoded.indptr, np.flatnonzero(np.isnan(encoded.data)), "right") - 1)
        for chunk in generate_slices(len(candidates), 1 + _MAX_CELL_COUNT // self.values.size):
            rows = to_dense(encoded[candidates[chunk]])[:, None]
            is_imputed = self._find_imputed(rows)
            completed = np.where(is_imputed, self.completed_rows, rows)
            grid_indices = np.where(is_imputed, self._latin_hypercube, -1)
            arrays = (array.reshape(-1, encoded.shape[1]) for array in (completed, grid_indices))
            yield candidates[chunk], Imputations(np.repeat(candidates[chunk], GRID_SIZE), *arrays)

    def widen_intervals(
        self,
        interval: Interval,
        encoded: Any,
        coverage: float,
        predict: Callable[[Imputations], PredictionWithInterval],
    ) -> None:
        """Widen `interval`, of shape (row_count, target_count), in place.

        The effect of an unseen category may lie outside the range of the K known effects. It is modeled as another
        sample from their distribution, which gives Student's prediction interval with K - 1 degrees of freedom.
        """
        for rows, imputations in self._generate_imputations(encoded):
            predictions, lower, upper = (array.reshape(len(rows), GRID_SIZE, -1) for array in predict(imputations))
            is_unseen = self._find_unseen(to_dense(encoded[rows]))
            K = np.where(is_unseen, self.category_counts, 2**31).min(axis=1)
            factor = is_unseen.any(axis=1) * stdtrit(K - 1, (1 + coverage) / 2) * np.sqrt((K + 1) / (K - 1))
            deviations = predictions - predictions.mean(axis=1, keepdims=True)
            margin = factor[:, None] * np.hypot.reduce(deviations, axis=1) / np.sqrt(GRID_SIZE)
            interval.lower[rows] = np.min([interval.lower[rows], lower.min(axis=1), lower.mean(axis=1) - margin], 0)
            interval.upper[rows] = np.max([interval.upper[rows], upper.max(axis=1), upper.mean(axis=1) + margin], 0)

    def widen_sets(self, sets: Array, encoded: Any, predict: Callable[[Imputations], Array]) -> None:
        """Widen `sets`, of shape (row_count, class_count), in place."""
        for rows, imputations in self._generate_imputations(encoded):
            sets[rows] |= predict(imputations).reshape(len(rows), GRID_SIZE, -1).any(axis=1)


def _find_categories(schema: Schema) -> Array:
    return np.array([column.kind == "category" for column in schema.columns])


def has_unknown_cells(encoded: Any, schema: Schema) -> bool:
    """Return whether any cell is missing or is an unseen category."""
    if not isinstance(encoded, np.ndarray):
        return bool(np.isnan(encoded.data).any())
    return bool(np.isnan(encoded).any() or (encoded[:, _find_categories(schema)] < 0).any())


def select_reference_rows(row_count: int, column_count: int) -> Array:
    """Return the sorted indices of a random subsample to fit a grid to."""
    count = min(row_count, 20_000, max(_MAX_CELL_COUNT // column_count, 100))
    return np.sort(np.random.default_rng(0).choice(row_count, count, replace=False))


def select_rarest(counts: Array, row_count: int | Array) -> Array:
    """Return a mask of the smallest `counts` (last axis) whose sum is below `_MAX_IMPUTED_FRACTION * row_count`."""
    order = np.argsort(counts, kind="stable")
    is_rare = np.take_along_axis(counts, order, -1).cumsum(axis=-1) < _MAX_IMPUTED_FRACTION * row_count
    return np.take_along_axis(is_rare, np.argsort(order), -1)


def fit_imputation_grid(encoded: Array, schema: Schema) -> ImputationGrid:
    """Fit a grid to dense encoded rows from the same distribution as the calibration rows."""
    is_category = _find_categories(schema)
    is_unseen = is_category & (encoded < 0)
    sorted_values = np.sort(np.where(is_unseen, np.nan, encoded), axis=0).T  # NaN sorts last
    value_counts, unseen_counts = (~np.isnan(sorted_values)).sum(axis=1), is_unseen.sum(axis=0)
    ranks = np.linspace(0, np.maximum(value_counts - 1, 0), GRID_SIZE, axis=1).round().astype(int)
    values, category_counts = np.take_along_axis(sorted_values, ranks, 1), np.zeros(len(sorted_values), np.int64)
    for column in np.flatnonzero(is_category & (value_counts > 0)):
        codes, counts = np.unique(sorted_values[column, : value_counts[column]], return_counts=True)
        if len(codes) <= GRID_SIZE:  # a rare category may have a large effect
            values[column] = np.sort(np.resize(codes, GRID_SIZE))
        category_counts[column] = len(codes)
        unseen_counts[column] += (counts == 1).sum()  # such a category is unseen when its row is a calibration row
    imputes_missing = select_rarest(np.isnan(encoded).sum(axis=0), len(encoded)) & (value_counts > 0)
    imputes_unseen = select_rarest(unseen_counts, len(encoded)) & (category_counts > 1)
    return ImputationGrid(np.nan_to_num(values), imputes_missing, category_counts * imputes_unseen)
