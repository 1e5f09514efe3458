"""A common interface to the tables that users pass: arrays, lists, pandas frames and Arrow-compatible objects."""

import datetime
import decimal
import sys
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa

from widefit.data import conversion
from widefit.data.arrow_types import normalize_array
from widefit.utils.arrays import Array
from widefit.utils.device import is_tensor, to_numpy
from widefit.utils.errors import CellTypeError, InputError

_CELL_TYPES = (str, uuid.UUID, int, float, decimal.Decimal, datetime.date, np.number, np.bool_, np.datetime64)
_MAX_DENSIFIED_CELLS = 2**22  # a smaller sparse matrix is converted to dense


class Table(ABC):
    """Column-wise access to a user's table."""

    column_names: list[str]  # "0", "1", ... unless `has_names`
    has_names: bool
    is_typed: bool  # whether each column has a declared type, so that strings were meant as strings
    row_count: int
    is_numeric: Array  # mask of the columns that `to_float_matrix` can read

    @abstractmethod
    def to_float_matrix(self, column_indices: Array, max_rows: int | None = None) -> Array:
        """Return the first `max_rows` rows of numeric columns as float64. The result may be a view of the table."""

    @abstractmethod
    def get_raw_column(self, index: int) -> Any:
        """Return one column as an Arrow array of any type."""

    def get_column(self, index: int) -> Any:
        """Return one column as an Arrow array of a type that the compute kernels support."""
        return normalize_array(self.get_raw_column(index))

    @property
    def has_integer_labels(self) -> bool:
        """Whether this is a frame whose column labels are all integers, pandas' default ones included."""
        return self.is_typed and all(name.removeprefix("-").isdecimal() for name in self.column_names)

    def find_columns(self, names: list[str]) -> list[int]:
        """Return the indices of the named columns. An absent or duplicate name raises `InputError`."""
        indices_by_name = {name: index for index, name in enumerate(self.column_names)}
        absent_names = [name for name in names if name not in indices_by_name]
        if absent_names:
            candidates = {name.lower(): name for name in self.column_names if name not in names}
            matches = get_close_matches(absent_names[0].lower(), candidates, n=1)
            hint = (
                f"Did you mean {candidates[matches[0]]!r}?"
                if matches
                else f"Its columns are {_format_names(self.column_names)}."
            )
            raise InputError(f"The table has no column {_format_names(absent_names)}. {hint}")
        if len(indices_by_name) < len(self.column_names):
            counts = Counter(self.column_names)
            if duplicates := [name for name in dict.fromkeys(names) if counts[name] > 1]:
                raise InputError(
                    f"More than one column is named {_format_names(duplicates)}. Rename or drop the duplicates."
                )
        return [indices_by_name[name] for name in names]


def _format_names(names: list[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def to_arrow(values: Any, name: str) -> Any:
    """Convert the values of column `name` to an Arrow array. Values of mixed types become strings."""
    try:
        return conversion.combine_chunks(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):
        pass  # mixed types: the column's type is inferred from its text, as for a file
    text: list[str | None] = []
    for row, cell in enumerate(values):
        if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
            text.append(None)
        elif isinstance(cell, _CELL_TYPES) and not isinstance(cell, np.complexfloating):
            text.append(str(cell) if cell == cell else None)
        else:
            raise CellTypeError(
                f"Row {row} of column {name!r} holds a {type(cell).__name__}. Each cell of the argument must be a "
                "string, a real number, a boolean or a date."
            )
    return pa.array(text, pa.string())


class _MatrixTable(Table):
    def __init__(self, matrix: Array) -> None:
        self.matrix, self.row_count = matrix, len(matrix)
        self.column_names, self.has_names, self.is_typed = list(map(str, range(matrix.shape[1]))), False, False
        self.is_numeric = np.full(matrix.shape[1], matrix.dtype.kind in "fiub")

    def to_float_matrix(self, column_indices: Array, max_rows: int | None = None) -> Array:
        is_all = len(column_indices) == len(self.column_names)  # without names, there is no reordering
        return np.ascontiguousarray(
            self.matrix[:max_rows] if is_all else self.matrix[:max_rows, column_indices], np.float64
        )

    def get_raw_column(self, index: int) -> Any:
        return to_arrow(np.ascontiguousarray(self.matrix[:, index]), self.column_names[index])


class SparseTable(_MatrixTable):
    """A sparse matrix. It stays sparse when encoded, and the network densifies one tile of rows at a time."""

    def __init__(self, matrix: Any) -> None:
        from scipy.sparse import csr_array

        self.csr = csr_array(matrix, dtype=np.float64, copy=True)
        self.csr.sum_duplicates()
        super().__init__(np.zeros((1, matrix.shape[1])))
        self.row_count = matrix.shape[0]


class _PandasTable(Table):
    def __init__(self, frame: Any) -> None:
        self.frame, self.row_count, self.is_typed = frame, len(frame), True
        labels = frame.columns.tolist()
        self.column_names, self.has_names = list(map(str, labels)), labels != list(range(len(labels)))
        self.is_numeric = np.array(
            [isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in frame.dtypes.tolist()], bool
        )

    def to_float_matrix(self, column_indices: Array, max_rows: int | None = None) -> Array:
        frame = self.frame if max_rows is None else self.frame.iloc[:max_rows]
        if not np.array_equal(column_indices, range(len(self.column_names))):
            frame = frame.take(column_indices, axis=1)
        return np.ascontiguousarray(frame.to_numpy(np.float64))

    def get_raw_column(self, index: int) -> Any:
        columns = self.frame.columns
        can_use_label = columns.is_unique and isinstance(label := columns[index], str)  # three times as fast
        values = self.frame[label] if can_use_label else self.frame.iloc[:, index]
        if values.dtype.name == "category" and values.cat.categories.dtype.name in ("interval", "object"):
            return to_arrow(
                values.astype(object).map(str, na_action="ignore"), self.column_names[index]
            ).dictionary_encode()
        return to_arrow(values, self.column_names[index])


class ArrowTable(Table):
    """An Arrow table."""

    def __init__(self, table: Any) -> None:
        self.table, self.row_count = table, table.num_rows
        self.column_names, self.has_names, self.is_typed = table.column_names, True, True
        self.is_numeric = np.array(
            [pa.types.is_floating(data_type) or pa.types.is_integer(data_type) for data_type in table.schema.types],
            bool,
        )

    def to_float_matrix(self, column_indices: Array, max_rows: int | None = None) -> Array:
        table = self.table.slice(0, max_rows)
        transposed = np.empty((len(column_indices), table.num_rows))
        for row, index in zip(transposed, column_indices, strict=True):
            row[:] = table.column(int(index)).to_numpy()
        return np.ascontiguousarray(transposed.T)

    def get_raw_column(self, index: int) -> Any:
        return conversion.combine_chunks(self.table.column(int(index)))


def is_frame(data: Any) -> bool:
    """Return whether `data` is a data frame: an Arrow stream provider or a Dask frame."""
    return hasattr(data, "columns") and (hasattr(data, "__arrow_c_stream__") or hasattr(type(data), "to_delayed"))


def compute_if_lazy(data: Any) -> Any:
    """Return a Dask collection as its in-memory result, which has the same column labels, and other data as it is."""
    return data.compute() if hasattr(type(data), "to_delayed") else data


def to_array(data: Any) -> Array:
    """Convert to a NumPy array. Unlike `numpy.asarray`, this keeps mixed types, and converts masked values to NaN."""
    if is_tensor(data):  # NumPy has no bfloat16
        data = to_numpy((data.double() if data.is_floating_point() else data).to_dense())
    if np.ma.isMaskedArray(data):
        return np.where(np.ma.getmaskarray(data), np.nan, np.ma.getdata(data).astype(object))
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError("The rows have different lengths. Give every row the same columns.") from error
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as separate columns.")
    return np.asarray(data, object) if array.dtype.kind == "U" and isinstance(data, list | tuple) else array


def to_table(data: Any) -> Table:
    """Wrap the user's `X` in the `Table` for its type."""
    data, pandas = compute_if_lazy(data), sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame):
        return _PandasTable(data)
    if is_frame(data):
        try:
            return ArrowTable(pa.table(data))
        except pa.ArrowException as error:
            raise CellTypeError(f"A column has a type that Arrow lacks ({error}). Cast it to float or text.") from error
    if hasattr(data, "toarray"):
        if data.ndim == 2 and data.dtype.kind != "c" and data.shape[0] * data.shape[1] > _MAX_DENSIFIED_CELLS:
            return SparseTable(data)
        data = data.toarray()
    matrix = to_array(data)
    if matrix.ndim != 2:
        raise InputError(
            f"X must be a data frame or have two dimensions, rows and columns, but this {type(data).__name__} has "
            f"shape {matrix.shape}. Reshape your data: X.reshape(-1, 1) is one column and X.reshape(1, -1) one row."
        )
    if matrix.shape[1] == 0:
        raise InputError(f"X has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required.")
    return _MatrixTable(matrix)
