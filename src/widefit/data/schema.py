"""The columns that a model was fitted on, and the encoding of tables as float64 matrices.

A number is encoded as itself, minus its column's `integer_offset`; a date as days since 1970 in local time; a category
as its index, or -1 if it did not occur in training; and a missing value as NaN.
"""

import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import conversion
from widefit.data.arrow_types import normalize_array
from widefit.data.categories import (
    SMALL_VOCABULARY_SIZE,
    check_case_sensitive,
    fold_categories,
    fold_category,
    format_digest,
    hash_text,
    parse_digest,
    select_public_categories,
)
from widefit.data.table import ArrowTable, SparseTable, Table
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, RowError

MAX_MAGNITUDE = 1e300  # so that differences cannot overflow
CURRENCIES = frozenset("$€£¥₹")
_MAX_EXACT_INTEGER = 2**53
_MAX_PYTHON_LOOKUP_ROWS = 32
_MIN_WARNING_ROW_COUNT = 10  # for a column in which every value is unseen
_METADATA_KEY = b"widefit.file_format"
_WARN_UNSEEN = ContextVar("warn_unseen", default=True)
_DECLARED_CATEGORIES = ContextVar("declared_categories", default=frozenset[str]())


@contextmanager
def declare_categories(names: Iterable[str]) -> Iterator[None]:
    """In this thread, infer the text columns with these `names` as categorical, whatever their values."""
    token = _DECLARED_CATEGORIES.set(frozenset(names))
    try:
        yield
    finally:
        _DECLARED_CATEGORIES.reset(token)


def is_declared_category(name: str) -> bool:
    """Return whether an enclosing `declare_categories` block names this column."""
    return name in _DECLARED_CATEGORIES.get()


@contextmanager
def suppress_unseen_warnings() -> Iterator[None]:
    """Do not warn, in this thread, about a column that has no category seen in training."""
    token = _WARN_UNSEEN.set(False)
    try:
        yield
    finally:
        _WARN_UNSEEN.reset(token)


@dataclass(frozen=True)
class Column:
    """The type of one input column, and what is needed to encode its values."""

    name: str
    kind: Literal["number", "category", "date"]
    categories: tuple[str, ...] = ()
    integer_offset: int = 0  # subtracted from integers that float64 cannot distinguish
    time_zone: str | None = None
    public_categories: frozenset[str] = field(default=frozenset(), compare=False)  # others are stored as digests
    is_legacy: bool = False  # of a format-1 model, which keeps reading cells as that release did
    is_case_sensitive: bool = False

    @cached_property
    def _category_array(self) -> Any:
        return pa.array(self.categories, pa.string())

    @cached_property
    def codes_by_category(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _codes_by_key(self) -> dict[str | int, int]:
        """Codes by key or, for a category that is a digest, by the hash of its key."""
        digests = map(parse_digest, self.categories)
        keys = (
            digest[1] if digest else self.fold_text(text) for text, digest in zip(self.categories, digests, strict=True)
        )
        return {key: code for code, key in enumerate(keys)}

    def fold_text(self, text: str) -> str:
        """Return the key under which this column looks up `text`."""
        return text if self.is_legacy or self.is_case_sensitive else fold_category(text)

    def find_code(self, text: str) -> int:
        """Return the code of the category that a trimmed, NFC-normalized value belongs to, or -1."""
        if text in self.codes_by_category:
            return self.codes_by_category[text]
        key = self.fold_text(text)
        code = self._codes_by_key.get(key)
        return self._codes_by_key.get(hash_text(key), -1) if code is None else code

    def append_categories(self, categories: Sequence[str]) -> "Column":
        """Return a copy with further categories, whose keys must be new."""
        column = replace(self, categories=(*self.categories, *categories))
        added = {self.fold_text(text): code for code, text in enumerate(categories, len(self.categories))}
        vars(column)["_codes_by_key"] = self._codes_by_key | added  # rebuilding it would dominate `learn_one`
        return column

    def redact_categories(self) -> tuple[str, ...]:
        """Return the categories as a file may hold them: those that are not public as digests."""
        return tuple(
            text if text in self.public_categories or parse_digest(text) else format_digest(text, self.fold_text(text))
            for text in self.categories
        )

    def encode_values(self, values: Any) -> Array:
        """Encode an Arrow array as a float64 array of shape (row_count,)."""
        values = normalize_array(values, self.is_legacy)
        if self.kind == "number":
            return conversion.to_numbers(values, self.name, self.integer_offset)
        if self.kind == "date":
            return conversion.to_days(values, self.name, self.time_zone, self.is_legacy)
        if len(values) < _MAX_PYTHON_LOOKUP_ROWS and (
            conversion.is_text(values.type) or pa.types.is_dictionary(values.type)
        ):
            exact_codes = [
                np.nan if cell is None else self.codes_by_category.get(cell, -1) for cell in values.to_pylist()
            ]
            if -1 not in exact_codes:  # all values match exactly, which saves ten Arrow calls
                return np.array(exact_codes, float)
        text = conversion.to_category_text(values)
        if len(text) < _MIN_WARNING_ROW_COUNT:  # Python is then faster than Arrow
            return np.array([np.nan if cell is None else self.find_code(cell) for cell in text.to_pylist()], float)
        codes = conversion.to_floats(pc.index_in(text, self._category_array).fill_null(-1))
        codes = np.where(text.is_null().to_numpy(zero_copy_only=False), np.nan, codes)
        if self.categories and (is_unmatched := codes < 0).any():
            unmatched = text.filter(is_unmatched).dictionary_encode()
            unmatched_codes = np.array([self.find_code(value) for value in unmatched.dictionary.to_pylist()])
            codes[is_unmatched] = unmatched_codes[unmatched.indices.to_numpy()]
            if len(self.categories) <= SMALL_VOCABULARY_SIZE and not (codes >= 0).any():
                self._warn_of_unseen_values(unmatched[0].as_py())
        return codes

    def _warn_of_unseen_values(self, value: str) -> None:
        if _WARN_UNSEEN.get() and (example := next((text for text in self.categories if not parse_digest(text)), None)):
            message = f"Column {self.name!r} has no category seen in training: it holds {value!r}, not {example!r}."
            warnings.warn(message, stacklevel=3)


def merge_columns(columns: Sequence[Column]) -> Column:
    """Return the first of several models' versions of one column, with each category that any of them has."""
    merged = replace(columns[0], is_case_sensitive=any(column.is_case_sensitive for column in columns))
    categories: dict[int, str] = {}
    for text in dict.fromkeys(text for column in columns for text in column.categories):
        if digest := parse_digest(text):
            categories.setdefault(digest[1], text)
        else:
            categories[hash_text(merged.fold_text(text))] = text
    public = frozenset[str]().union(*(column.public_categories for column in columns))
    return replace(merged, categories=tuple(sorted(categories.values())), public_categories=public)


def describe_unit_conflict(first: str, second: str) -> str | None:
    """Return the end of an error message if two units of a number column conflict. "" is a number with no unit."""
    if first == second or {first, second} - CURRENCIES == {""}:
        return None
    first, second = (repr(unit) if unit else "no unit" for unit in (first, second))
    return f"mixes numbers with {first} and with {second}. Write them all in one unit, or use --categorical."


@dataclass(frozen=True)
class FileFormat:
    """The formatting conventions of the training file, which resolve ambiguous values in later files."""

    missing_markers: tuple[str, ...] = ()
    column_formats: dict[str, str] = field(default_factory=dict)  # by column: decimal mark, or day and month order
    separator: str | None = None
    units: dict[str, str] = field(default_factory=dict)  # by column: "%", a currency sign, "h:mm", "m:ss" or ""
    # Columns with cells that were rewritten as plain numbers or dates. Not saved.
    rewritten_columns: tuple[str, ...] = field(default=(), compare=False)

    def attach_metadata(self, table: Any) -> Any:
        """Return the Arrow `table` with this format in its metadata, where `infer_schema` reads it."""
        metadata = json.dumps(
            [self.missing_markers, self.column_formats, self.separator, self.units, self.rewritten_columns]
        )
        return table.replace_schema_metadata({_METADATA_KEY: metadata})

    @classmethod
    def from_tables(cls, *tables: Any) -> "FileFormat":
        """Merge the formats in the metadata of Arrow tables. Conflicting units raise `InputError`."""
        metadata = ((table.schema.metadata or {}).get(_METADATA_KEY) for table in tables)
        formats = [cls(*json.loads(text)) for text in metadata if text]
        if not formats:
            return cls()
        column_formats = {name: value for other in formats for name, value in other.column_formats.items()}
        units: dict[str, str] = {}
        for name, unit in (item for other in formats for item in other.units.items()):
            if message := describe_unit_conflict(units.get(name, unit), unit):
                raise InputError(f"Across the files, column {name!r} {message}")
            units[name] = unit or units.get(name, "")
        rewritten_columns = tuple(dict.fromkeys(name for other in formats for name in other.rewritten_columns))
        return cls(tuple(formats[0].missing_markers), column_formats, formats[0].separator, units, rewritten_columns)


@dataclass(frozen=True)
class Schema:
    """The columns of the training table."""

    columns: tuple[Column, ...]
    has_names: bool  # if not, the names are "0", "1", ...
    file_format: FileFormat = field(default_factory=FileFormat)
    has_integer_labels: bool = False  # if so, a frame with integer labels is matched by label without `has_names`

    @property
    def is_legacy(self) -> bool:
        """Whether the schema was loaded from a format-1 file."""
        return bool(self.columns) and self.columns[0].is_legacy

    @cached_property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def indices_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.column_names)}

    @cached_property
    def numeric_indices_by_key(self) -> dict[Any, int]:
        """Index of each `is_plain_numeric` column, by its name and, if that is an integer literal, by that integer."""
        by_name = {name: index for name, index in self.indices_by_name.items() if self.is_plain_numeric[index]}
        return by_name | {
            int(name): index for name, index in by_name.items() if re.fullmatch(r"0|[1-9][0-9]{,17}", name)
        }

    @cached_property
    def is_plain_numeric(self) -> Array:
        """Mask of the number columns with no integer offset, which are encoded as they are."""
        return np.array([column.kind == "number" and not column.integer_offset for column in self.columns])

    def encode_table(self, table: Table, estimator_name: str = "the model") -> Any:
        """Encode `table` as a matrix of shape (row_count, column_count), which is CSR for a `SparseTable`."""
        source_indices = self.match_columns(table, estimator_name)
        is_direct = self.is_plain_numeric & table.is_numeric[source_indices]
        if isinstance(table, SparseTable):
            return self._check_sparse(table.csr)
        if is_direct.all():
            X = table.to_float_matrix(source_indices)
        else:
            X = np.empty((table.row_count, len(source_indices)))
            X[:, is_direct] = table.to_float_matrix(source_indices[is_direct])
            for index in np.flatnonzero(~is_direct):
                X[:, index] = self.columns[index].encode_values(table.get_raw_column(source_indices[index]))
        if X.size and max(np.fmax.reduce(X, axis=None), -np.fmin.reduce(X, axis=None)) > MAX_MAGNITUDE:
            row, index = np.argwhere(np.abs(X) > MAX_MAGNITUDE)[0]
            raise self.create_magnitude_error(row, index, X[row, index])
        return X

    def redact_categories(self) -> "Schema":
        """Return a copy that gives the same encoding, with the categories that are not public as digests."""
        return replace(
            self, columns=tuple(replace(column, categories=column.redact_categories()) for column in self.columns)
        )

    def create_magnitude_error(self, row: int, column_index: int, value: float) -> RowError:
        """Return the error for a value above `MAX_MAGNITUDE`."""
        hint = f"Use a finite number below {MAX_MAGNITUDE:g}, or a missing value."
        return RowError(int(row), f"column {self.column_names[column_index]!r} holds {value}. {hint}")

    def _check_sparse(self, X: Any) -> Any:
        if not self.is_plain_numeric.all():
            name = self.column_names[self.is_plain_numeric.argmin()]
            raise InputError(f"A sparse matrix cannot hold column {name!r}. Pass a data frame.")
        for position in np.flatnonzero(np.abs(X.data) > MAX_MAGNITUDE)[:1]:
            raise self.create_magnitude_error(
                np.searchsorted(X.indptr, position, "right") - 1, X.indices[position], X.data[position]
            )
        return X

    def match_columns(self, table: Table, estimator_name: str) -> Array:
        """Return the index in `table` of each column.

        Columns are matched by name if both sides have names, and then extra ones are ignored; otherwise by position.
        """
        has_names = table.has_names and (self.has_names or set(self.column_names) <= set(table.column_names))
        if has_names or (self.has_integer_labels and table.has_integer_labels):
            return np.array(table.find_columns(self.column_names))
        if len(table.column_names) != len(self.columns):
            raise InputError(
                f"X has {len(table.column_names)} features, but {estimator_name} is expecting {len(self.columns)} "
                "features as input. Columns without names must match the training columns by position."
            )
        return np.arange(len(self.columns))


def infer_schema(table: Table) -> Schema:
    """Infer the type of each column of a training table."""
    if table.row_count == 0 or not table.column_names:
        raise InputError(
            f"The table has {table.row_count} rows and {len(table.column_names)} columns. Both must be above 0."
        )
    table.find_columns(table.column_names)  # rejects duplicate names
    # One row is enough to detect integers as large as timestamps in nanoseconds.
    is_plain = table.is_numeric.copy()
    is_plain[is_plain] = np.abs(table.to_float_matrix(np.flatnonzero(is_plain), max_rows=1)[0]) < _MAX_EXACT_INTEGER
    columns = (
        Column(name, "number") if is_plain[index] else infer_column(name, table.get_column(index), table.is_typed)
        for index, name in enumerate(table.column_names)
    )
    file_format = FileFormat.from_tables(table.table) if isinstance(table, ArrowTable) else FileFormat()
    return Schema(tuple(columns), table.has_names, file_format, table.has_integer_labels)


def _infer_categories(name: str, values: Any) -> Column:
    """Name each category by its most frequent variant. A large vocabulary drops categories that occur once."""
    texts, counts = pc.value_counts(conversion.to_category_text(values).drop_null()).flatten()
    row_counts, keys = counts.to_numpy(), fold_categories(texts)
    has_variants = not keys.equals(texts) and len(keys.unique()) < len(keys)
    is_case_sensitive = has_variants and check_case_sensitive(texts, keys)
    if has_variants and not is_case_sensitive:
        table = pa.table({"count": counts, "text": texts, "key": keys})
        table = table.sort_by([("count", "descending"), ("text", "ascending")])
        table = table.group_by("key", use_threads=False).aggregate([("text", "first"), ("count", "sum")])
        texts, row_counts = table["text_first"], table["count_sum"].to_numpy()
    categories = texts.to_numpy(zero_copy_only=False)
    kept = categories if len(categories) <= SMALL_VOCABULARY_SIZE else categories[row_counts > 1]
    public = select_public_categories(categories, row_counts)
    return Column(name, "category", tuple(sorted(kept)), public_categories=public, is_case_sensitive=is_case_sensitive)


def infer_column(name: str, values: Any, is_typed: bool) -> Column:
    """Infer the type of an Arrow array. `is_typed` is that of its `Table`."""
    if conversion.is_text(values.type) and not is_declared_category(name):
        values = conversion.parse_text_column(values, name, codes_are_text=is_typed)
    data_type = values.type
    if not values.is_null(nan_is_null=True).false_count:  # an empty column must accept any value later
        return Column(name, "category")
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        return Column(name, "date", time_zone=getattr(data_type, "tz", None))
    if conversion.is_text(data_type) or pa.types.is_dictionary(data_type):
        return _infer_categories(name, values)
    if pa.types.is_integer(data_type):
        low, high = pc.min_max(values).as_py().values()
        if low >= _MAX_EXACT_INTEGER or high <= -_MAX_EXACT_INTEGER:
            return Column(name, "number", integer_offset=low)
    return Column(name, "number")
