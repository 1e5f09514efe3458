"""Conversion of the imputations of `conformal/imputation.py` to inputs that a fitted model accepts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from widefit.conformal.imputation import (
    GRID_SIZE,
    ImputationGrid,
    Imputations,
    fit_imputation_grid,
    select_reference_rows,
)
from widefit.conformal.prediction import Interval, PredictionWithInterval
from widefit.data.schema import Column, Schema, suppress_unseen_warnings
from widefit.data.table import is_frame, to_array, to_arrow, to_table
from widefit.estimators.base import NetworkEstimator
from widefit.estimators.meta.base import merge_member_schemas, unwrap_first_estimator
from widefit.model_selection.sample import LabeledSample, take_rows
from widefit.network.imputation import GaussianImputer
from widefit.utils.arrays import Array, to_dense
from widefit.utils.errors import InputError

# In conditional standard deviations. By Chebyshev's inequality, the range contains at least 8/9 of any distribution.
_CONDITIONAL_SCORES = np.linspace(-3, 3, GRID_SIZE)
_PROBE_ROW_COUNT = 512


def _condition_imputations(imputations: Imputations, gaussian: GaussianImputer) -> Array:
    """Return the encoded rows, with imputed cells of nearly collinear columns centered on their conditional means.

    Marginal quantiles would break the relation between those columns, on which the model may depend strongly.
    """
    encoded, grid_indices = imputations.encoded.copy(), imputations.grid_indices[:, gaussian.columns]
    is_imputed = grid_indices >= 0
    encoded[:, gaussian.columns] = np.where(is_imputed, np.nan, encoded[:, gaussian.columns])
    is_missing, means = np.isnan(encoded[:, gaussian.columns]), gaussian.impute_missing(encoded)
    patterns, pattern_indices = np.unique(np.hstack([is_missing, is_imputed]), axis=0, return_inverse=True)
    for index, pattern in enumerate(patterns):
        (missing, imputed), rows = np.split(pattern, 2), np.flatnonzero(pattern_indices == index)
        if imputed.any():
            eigenvalues, axes = np.linalg.eigh(gaussian.precision[np.ix_(missing, missing)])
            root = (axes / np.sqrt(eigenvalues.clip(min=1e-15)))[imputed[missing]]
            factor = np.linalg.qr(root.T, mode="r")  # factor.T @ factor is the conditional covariance
            offsets = _CONDITIONAL_SCORES[grid_indices[np.ix_(rows, imputed)]] @ factor * gaussian.scale[imputed]
            cells = np.ix_(rows, gaussian.columns[imputed])
            encoded[cells] = means[cells] + offsets
    return encoded


def _decode_column(column: Column, values: Array) -> Any:
    is_missing, values = np.isnan(values), np.nan_to_num(values)
    if column.kind == "category":
        labels = np.array([*column.categories, "(unseen category)"], object)  # the code -1 selects the last
        return pa.array(labels[values.astype(int)], mask=is_missing)
    if column.kind == "date":
        return pa.array((values * 86400e6).round().astype(np.int64), pa.timestamp("us"), mask=is_missing)
    if column.integer_offset:
        integers = np.array([column.integer_offset + int(value) for value in values], object)
        return pa.array(integers, pa.int64() if column.integer_offset < 0 else pa.uint64(), mask=is_missing)
    return pa.array(values, mask=is_missing)


def _decode_rows(schema: Schema, encoded: Array) -> Any:
    """Return a table that `schema` encodes as `encoded`."""
    if schema.is_plain_numeric.all():
        return encoded
    return pa.table(list(map(_decode_column, schema.columns, encoded.T)), schema.column_names)


def _replace_cells(X: Any, replacements: dict[int, tuple[Array, Array]]) -> Any:
    """Return a modified copy of `X` in the same container. `replacements` maps a column to a row mask and values."""
    if not is_frame(X):
        matrix = np.array(X.toarray() if hasattr(X, "toarray") else to_array(X))
        matrix = matrix.astype(object) if matrix.dtype.kind in "US" else matrix  # a fixed width would truncate
        for index, (mask, values) in replacements.items():
            matrix[mask, index] = values
        return type(X)(matrix) if hasattr(X, "toarray") else matrix
    is_pandas = hasattr(X, "iloc")
    frame = X.copy() if is_pandas else pa.table(X)
    for index, (mask, values) in replacements.items():
        cells = np.array(frame.iloc[:, index].tolist() if is_pandas else frame.column(index).to_pylist(), object)
        cells[mask] = values
        if is_pandas:
            column = type(X)(cells, index=X.index).infer_objects()[0]
            frame.isetitem(index, column.astype("category") if X.dtypes.iloc[index] == "category" else column)
        else:
            name, column = frame.column_names[index], to_arrow(cells, frame.column_names[index])
            is_categorical = pa.types.is_dictionary(frame.column(index).type)
            frame = frame.set_column(index, name, column.dictionary_encode() if is_categorical else column)
    return frame if is_pandas or isinstance(X, pa.Table) else type(X)(frame)


@dataclass(frozen=True)
class InputImputer:
    """An imputation grid, and the conversion of its rows to the inputs of a model."""

    schema: Schema
    grid: ImputationGrid
    # For another library's model: the grid's values in their original form, by index of each non-numeric column.
    source_values: dict[int, Array] | None = None

    def _encode_rows(self, X: Any) -> Any:
        """Return no rows if the model has accepted an `X` that the schema cannot encode."""
        try:
            return self.schema.encode_table(to_table(X))
        except InputError:
            return np.empty((0, len(self.schema.columns)))

    def build_inputs(self, X: Any, imputations: Imputations, model: Any) -> Any:
        """Return the imputed rows of `X` as input for `model`."""
        if self.source_values is None:
            gaussian = next(filter(None, (bank.input_map.features.imputer for bank in model.network_.banks)), None)
            encoded = _condition_imputations(imputations, gaussian) if gaussian else imputations.encoded
            return _decode_rows(self.schema, encoded)
        rows, replacements = take_rows(X, imputations.row_indices), {}
        source_indices = self.schema.match_columns(to_table(rows), "the model")
        for column in np.flatnonzero((imputations.grid_indices >= 0).any(axis=0)).tolist():
            indices, values = imputations.grid_indices[:, column], self.source_values.get(column)
            values = self.grid.values[column] if values is None else values
            replacements[int(source_indices[column])] = indices >= 0, values[indices[indices >= 0]]
        return _replace_cells(rows, replacements)

    def widen_intervals(
        self, interval: Interval, X: Any, coverage: float, model: Any, predict: Callable[[Any], PredictionWithInterval]
    ) -> None:
        """Widen the intervals for `X` in place. `predict` takes inputs for `model`."""
        with suppress_unseen_warnings():
            encoded = self._encode_rows(X)
            self.grid.widen_intervals(
                interval, encoded, coverage, lambda rows: predict(self.build_inputs(X, rows, model))
            )

    def widen_sets(self, sets: Array, X: Any, model: Any, predict: Callable[[Any], Array]) -> None:
        """Widen the sets for `X` in place. `predict` takes inputs for `model`."""
        with suppress_unseen_warnings():
            self.grid.widen_sets(sets, self._encode_rows(X), lambda rows: predict(self.build_inputs(X, rows, model)))


def _is_column_used(imputer: InputImputer, column: int, X: Any, model: Any) -> bool:
    """Return whether another library's `model` changes a prediction for `X` if `column` takes the grid's values."""
    row_indices = np.arange(_PROBE_ROW_COUNT) % to_table(X).row_count
    grid_indices = np.full((_PROBE_ROW_COUNT, len(imputer.schema.columns)), -1)
    grid_indices[:, column] = np.random.default_rng(0).integers(GRID_SIZE, size=_PROBE_ROW_COUNT)
    inputs = imputer.build_inputs(X, Imputations(row_indices, np.empty(0), grid_indices), model)
    predict = getattr(model, "predict_proba", model.predict)
    return not np.array_equal(predict(inputs), predict(take_rows(X, row_indices)))


def _remove_identifiers(imputer: InputImputer, X: Any, model: Any) -> InputImputer:
    """Keep categories that may be identifiers as digests, and as cells only in the columns that `model` uses."""
    source_values, is_kept = dict(imputer.source_values or {}), np.ones(len(imputer.schema.columns), bool)
    for index, column in enumerate(imputer.schema.columns):
        if column.kind == "category" and not (column.categories and column.public_categories >= set(column.categories)):
            is_kept[index] = bool(column.categories) and _is_column_used(imputer, index, X, model)
            if not is_kept[index]:
                source_values.pop(index, None)
    grid = imputer.grid
    grid = replace(grid, imputes_missing=grid.imputes_missing & is_kept, category_counts=grid.category_counts * is_kept)
    return InputImputer(imputer.schema.redact_categories(), grid, source_values)


def fit_input_imputer(models: list[Any], sample: LabeledSample) -> InputImputer | None:
    """Fit the imputer for the fitted members of a `Certified`. Return None if their inputs are not a table."""
    is_native = isinstance(unwrap_first_estimator(models[0]), NetworkEstimator)
    if (schema := merge_member_schemas(*models) if is_native else sample.schema) is None:
        return None
    table = to_table(X := take_rows(sample.X, select_reference_rows(len(sample.Y), len(schema.columns))))
    grid = fit_imputation_grid(encoded := to_dense(schema.encode_table(table)), schema)
    if is_native:
        return InputImputer(schema, grid)
    source_values = {}
    for column in np.flatnonzero(~(schema.is_plain_numeric & table.is_numeric)).tolist():
        row_indices = (encoded[:, column] == grid.values[column, :, None]).argmax(axis=1)
        source_values[column] = np.array(table.get_column(column).take(row_indices).to_pylist(), object)
    return _remove_identifiers(InputImputer(schema, grid, source_values), X, unwrap_first_estimator(models[0]))
