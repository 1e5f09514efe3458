"""The range of a stream's prediction over the possible values of a rare missing cell.

Each row's range depends only on the rows before it, so it does not depend on how the stream is divided into batches.
"""

from typing import Any

import numpy as np

from widefit.conformal.imputation import fit_imputation_grid, select_rarest
from widefit.data.schema import Schema
from widefit.online.controller import StreamController
from widefit.online.window import WINDOW_SIZE, SlidingWindow
from widefit.utils.arrays import Array, generate_slices, to_dense
from widefit.utils.parallel import WorkerPool

_CHUNK_ROW_COUNT = 1024  # at most `WINDOW_SIZE`


def _find_rare_missing_cells(window: SlidingWindow, X: Array) -> Array:
    """Return a mask of the missing cells of `X` whose column has few in the window that precedes their row."""
    is_missing = np.isnan(X)
    if not is_missing.any():
        return is_missing
    row_numbers = window.row_count + np.arange(len(X))
    changes, evicts = is_missing.astype(int), row_numbers >= WINDOW_SIZE
    changes[evicts] -= np.isnan(window.X[row_numbers[evicts] % WINDOW_SIZE])
    counts = np.isnan(window.X[: window.row_count]).sum(axis=0) + changes.cumsum(axis=0) - changes
    return np.asarray(is_missing & select_rarest(counts, np.minimum(row_numbers, WINDOW_SIZE)[:, None]))


def _impute_row(window: SlidingWindow, row: Array, is_imputed: Array, schema: Schema) -> Array:
    """Return `GRID_SIZE` copies of `row` in which the cells of the mask `is_imputed` take the window's values."""
    indices = np.flatnonzero(is_imputed)
    imputed_schema = Schema(tuple(schema.columns[index] for index in indices), schema.has_names)
    completed_rows = fit_imputation_grid(window.X[: window.row_count, indices], imputed_schema).completed_rows
    rows = np.tile(row, (len(completed_rows), 1))
    rows[:, indices] = completed_rows
    return rows


def learn_with_ranges(controller: StreamController, X: Any, Y: Array, schema: Schema, workers: WorkerPool) -> Array:
    """Learn the rows, and return each one's prequential prediction and its minimum and maximum over imputations.

    The result has shape (3, row_count, target_count). The three are equal in a row with no rare missing value.
    """
    predictions, minima, maxima = np.empty(Y.shape), np.full(Y.shape, np.inf), np.full(Y.shape, -np.inf)
    learned_count = 0

    def learn_rows_before(end: int) -> None:
        nonlocal learned_count
        rows, learned_count = slice(learned_count, end), end
        predictions[rows] = controller.predict_then_learn(X[rows], Y[rows], schema.columns, workers)

    has_missing_values = np.isnan(X if isinstance(X, np.ndarray) else X.data).any()
    for chunk in generate_slices(len(Y), _CHUNK_ROW_COUNT) if has_missing_values else ():
        learn_rows_before(chunk.start)
        encoded = to_dense(X[chunk])
        is_imputed = _find_rare_missing_cells(controller.window, encoded)
        for index in np.flatnonzero(is_imputed.any(axis=1)):
            learn_rows_before(row_index := chunk.start + int(index))
            imputed = controller.predict_row(_impute_row(controller.window, encoded[index], is_imputed[index], schema))
            minima[row_index], maxima[row_index] = imputed.min(axis=0), imputed.max(axis=0)
    learn_rows_before(len(Y))
    return np.array([predictions, np.minimum(predictions, minima), np.maximum(predictions, maxima)])
