"""Validation of regression targets and sample weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widefit.data import conversion
from widefit.data.schema import MAX_MAGNITUDE
from widefit.data.table import is_frame, to_array, to_table
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, RowError


class Targets(NamedTuple):
    """Regression targets as a float64 matrix."""

    values: Array  # (row_count, target_count)
    names: list[str]
    is_single_output: bool  # whether y had one dimension


class NamedArray(np.ndarray[Any, Any]):
    """A 1-D array with a `name` attribute, like a pandas Series."""

    name: str | None

    def __array_finalize__(self, source: Any) -> None:
        self.name = getattr(source, "name", None)


def to_target(table: Any) -> Any:
    """Convert an Arrow table of targets to `y`, which is 1-D if the table has one column."""
    if table.num_columns > 1:
        return table
    y = np.asarray(table.column(0)).view(NamedArray)
    y.name = table.column_names[0]
    return y


def _read_numbers(data: Any, row_count: int, parameter_name: str) -> Targets:
    name, is_1d = getattr(data, "name", None), False
    if not is_frame(data):
        data = to_array(data)
        if data.ndim not in (1, 2):
            raise InputError(f"{parameter_name} must have one value for each row, but has shape {data.shape}.")
        is_1d = data.ndim == 1
    table = to_table(data[:, None] if is_1d else data)
    if table.row_count != row_count:
        raise InputError(
            f"X has {row_count} rows but {parameter_name} has {table.row_count}. They must have the same number."
        )
    if is_1d:
        names = [name if isinstance(name, str) and name else parameter_name]
    else:
        # A permutation of pandas' default labels names the same targets as the default order does.
        is_default = not table.has_names or (
            hasattr(data, "iloc") and set(data.columns) == set(range(len(table.column_names)))
        )
        names = [f"{parameter_name}{index}" for index in table.column_names] if is_default else table.column_names
    if table.is_numeric.all():
        values = table.to_float_matrix(np.arange(len(names)))
    else:
        values = np.column_stack(
            [conversion.to_numbers(table.get_column(index), name) for index, name in enumerate(names)]
        )
    for row, index in np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[:1]:
        description = (
            "missing (NaN)" if np.isnan(values[row, index]) else f"{values[row, index]}, which is infinite or too large"
        )
        raise RowError(int(row), f"{names[index]!r} is {description}. Drop the row or give it a value.")
    return Targets(values, names, is_1d)


def read_targets(y: Any, row_count: int) -> Targets:
    """Validate `y` as `row_count` rows of finite numbers."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    return _read_numbers(y, row_count, "y")


def align_targets(Y: Array, names: Sequence[str], expected_names: Sequence[str]) -> Array:
    """Put the columns of `Y` in the order of `expected_names` if `names` is a permutation of them, else return `Y`."""
    if list(names) == list(expected_names) or sorted(names) != sorted(expected_names):
        return Y
    return Y.take([names.index(name) for name in expected_names], axis=1)


def read_weights(weights: Any, row_count: int) -> Array:
    """Validate `sample_weight`, which may be None or a scalar. Returns an array of shape (row_count,)."""
    if weights is None:
        return np.ones(row_count)
    values, _, is_1d = _read_numbers(
        np.full(row_count, weights) if np.isscalar(weights) else weights, row_count, "sample_weight"
    )
    if not is_1d:
        raise InputError(f"sample_weight must have one dimension, but has shape {values.shape}.")
    for row in np.flatnonzero(values < 0)[:1]:
        raise RowError(int(row), f"sample_weight is {values[row, 0]}. Weights cannot be negative.")
    if not values.any():
        raise InputError("Every sample weight is zero. Give at least one row a positive weight.")
    # A weight this small has no effect in float64, and the ridge penalty divided by it could overflow.
    return np.where(values[:, 0] > 1e-30 * values.max(), values[:, 0], 0)
