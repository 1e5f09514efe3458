"""Incremental schema inference for streams.

A column is typed by its first value, and categories are numbered in order of first appearance. Later values override
that type only where they would otherwise be rejected, so no result depends on how the rows are divided into batches.
A column that has had no value yet is categorical, with no categories.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import conversion
from widefit.data.arrow_types import normalize_array
from widefit.data.categories import parse_digest, select_public_categories
from widefit.data.periods import PERIOD
from widefit.data.schema import MAX_MAGNITUDE, Column, Schema, infer_column, is_declared_category
from widefit.data.table import Table, to_arrow
from widefit.utils.arrays import Array
from widefit.utils.errors import CellParseError, InputError, RowError, remap_row_errors

MAX_COLUMNS = 2000
MAX_CATEGORIES = 4096  # per column; later ones are encoded as unseen
_TYPE_CHECK_COUNTS = (24, 64)  # category counts at which a column's type is checked
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{,14})(\.[0-9]+)?")
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_NUMBER_TYPES = {float, int, bool, np.float64, np.float32, np.int64, np.int32}
_CATEGORY_HINT = (
    "If the column is categorical, start a new stream with --categorical, or a categorical dtype in a data frame."
)


def append_columns(schema: Schema, names: list[str]) -> Schema:
    """Return `schema` with further columns, whose types are not yet known."""
    column_count = len(schema.columns) + len(names)
    if not 0 < column_count <= MAX_COLUMNS:
        raise InputError(f"The stream has {column_count:,} columns. It must have from 1 to {MAX_COLUMNS:,}.")
    added = tuple(Column(name, "category", is_legacy=schema.is_legacy) for name in names)
    return replace(schema, columns=schema.columns + added)


def mark_public_categories(schema: Schema, X: Array) -> Schema:
    """Return `schema` with the categories that repeat in the encoded rows `X` marked as safe to store as text."""
    columns = list(schema.columns)
    for index, (column, codes) in enumerate(zip(schema.columns, X.T, strict=True)):
        if column.categories:
            row_counts = np.bincount(codes[codes >= 0].astype(int), minlength=len(column.categories))
            public = column.public_categories | select_public_categories(column.categories, row_counts)
            columns[index] = replace(column, public_categories=public)
    return replace(schema, columns=tuple(columns))


def _find_type_conflict(categories: Sequence[str], name: str) -> str | None:
    """Return the category, in order of first appearance, with which a column proves to hold numbers or dates."""
    for count in _TYPE_CHECK_COUNTS:
        if len(sample := pa.array(categories[:count], pa.string())) < count:
            return None
        is_first_check = count == _TYPE_CHECK_COUNTS[0]
        try:
            is_category = conversion.is_text(conversion.parse_text_column(sample, name, codes_are_text=False).type)
        except RowError:
            return categories[count - 1] if is_first_check else None
        # Few postal codes have a leading zero, so values of fixed width need the larger sample.
        if not is_category and not (is_first_check and len(pc.utf8_length(sample).unique()) == 1):
            return categories[count - 1]
    return None


def _check_category_type(column: Column, values: Any, added: list[str]) -> None:
    """Raise `RowError` if an atypical first cell, such as `<LOD` or `007`, has made numbers or dates categorical."""
    texts = list(islice((text for text in column.categories if not parse_digest(text)), _TYPE_CHECK_COUNTS[-1]))
    if not any(texts[count - 1] in added for count in _TYPE_CHECK_COUNTS if count <= len(texts)):
        return
    # A first value such as `117` is a category only if the column has been found to hold codes.
    if _NUMBER.fullmatch(column.categories[0]) or conversion.are_ratios(values):
        return
    if (conflict := _find_type_conflict(texts, column.name)) in added:
        first_value = "another value" if parse_digest(column.categories[0]) else repr(column.categories[0])
        message = f"column {column.name!r} holds mostly numbers or dates, but began with {first_value}."
        hint = "A stream types a column by its first value: correct that cell and start a new stream."
        raise RowError(
            conversion.to_category_text(values).index(conflict).as_py(), f"{message} {hint} {_CATEGORY_HINT}"
        )


def _add_type_hint(error: CellParseError) -> RowError:
    """Return `error` with an explanation of how the column's type was inferred."""
    return RowError(error.row, f"{error.message} A stream types a column by its first value. {_CATEGORY_HINT}")


def _infer_stream_column(column: Column, values: Any) -> Column:
    """Type a column by the first of `values`, unless that type would make a later one an error.

    So `117` before `c168` is a code, and `007` before many plain numbers is a number.
    """
    if is_text := conversion.is_text(values.type):
        lowercase = conversion.to_lowercase_text(values)
        if conversion.match_pattern(lowercase[:1], PERIOD)[0] and not conversion.are_dates(
            lowercase.unique().drop_null()
        ):
            return column
        if is_declared_category(column.name) or conversion.are_letter_codes(lowercase):
            return column
        if conversion.match_pattern(lowercase[:1], r"^0\d+$")[0]:
            categories = conversion.to_category_text(values).unique().drop_null()[: _TYPE_CHECK_COUNTS[-1]].to_pylist()
            return replace(column, kind="number") if _find_type_conflict(categories, column.name) else column
    inferred = infer_column(column.name, values[:1], is_typed=False)
    if inferred.kind == "category":
        return column
    # The first row's UTC offset is not a zone: daylight saving time changes it.
    time_zone = inferred.time_zone if not is_text else "+00:00" if column.is_legacy and inferred.time_zone else None
    return replace(inferred, time_zone=time_zone, is_legacy=column.is_legacy)


def _add_categories(column: Column, values: Any) -> Column:
    """Append the new categories in `values`, and restore the text of those that were loaded as digests."""
    restored: dict[int, str] = {}
    added: dict[str, str] = {}
    for text in conversion.to_category_text(values).unique().drop_null().to_pylist():
        if text in column.codes_by_category:
            continue
        if (code := column.find_code(text)) >= 0:
            if parse_digest(column.categories[code]):
                restored.setdefault(code, text)
        elif len(column.categories) + len(added) < MAX_CATEGORIES:
            added.setdefault(column.fold_text(text), text)
    if restored:
        column = replace(
            column, categories=tuple(restored.get(code, text) for code, text in enumerate(column.categories))
        )
    if added:
        column = column.append_categories(list(added.values()))
        if conversion.is_text(values.type) and not is_declared_category(column.name):
            _check_category_type(column, values, list(added.values()))
    return column


def _update_column(column: Column, values: Any) -> tuple[Column, int]:
    """Update a categorical or untyped column with new values.

    Returns the column, and the count of leading values that are missing because they precede its first valid value.
    """
    values = normalize_array(values)
    start = 0 if column.categories else conversion.find_first_valid_index(values)
    if start == len(values):
        return column, start
    with remap_row_errors(range(start, len(values))):
        column = column if column.categories else _infer_stream_column(column, values[start:])
        return _add_categories(column, values[start:]) if column.kind == "category" else column, start


def encode_stream_table(schema: Schema, table: Table, estimator_name: str) -> tuple[Schema, Any]:
    """Update `schema` with the rows of `table`. Returns the new schema and the encoded rows."""
    source_indices, columns, missing_counts = schema.match_columns(table, estimator_name), list(schema.columns), {}
    for index, column in enumerate(columns):
        if column.kind == "category":
            columns[index], missing_counts[index] = _update_column(column, table.get_raw_column(source_indices[index]))
    if any(columns[index] is not schema.columns[index] for index in missing_counts):
        schema = replace(schema, columns=tuple(columns))
    try:
        X = schema.encode_table(table, estimator_name)
    except CellParseError as error:
        raise _add_type_hint(error) from None
    for index, missing_count in missing_counts.items():
        if missing_count:
            X[:missing_count, index] = np.nan
    return schema, X


def encode_stream_record(schema: Schema, record: Mapping[Any, Any], extend_schema: bool) -> tuple[Schema, Array]:
    """Encode one row that is given as a dict. Returns the schema and an array of shape (1, column_count).

    An absent key is a missing value. With `extend_schema`, new keys and categories are added to the schema.
    """
    if not hasattr(record, "items"):
        raise InputError(f"x must be a dict of column names and values, not a {type(record).__name__}.")
    row, numeric_indices = [np.nan] * len(schema.columns), schema.numeric_indices_by_key
    for key, value in record.items():
        # Common cell types bypass Arrow, where one call takes as long as learning a row.
        if type(value) in _NUMBER_TYPES and -1e15 < value < 1e15 and (index := numeric_indices.get(key)) is not None:
            row[index] = value
            continue
        if (index := schema.indices_by_name.get(str(key))) is None:
            if not schema.has_names:
                raise InputError(
                    f"x has the key {key!r}, but the model's columns have no names. Use the keys 0, 1, ..."
                )
            if not extend_schema:
                continue
            schema, index = append_columns(schema, [str(key)]), len(row)
            row.append(np.nan)
        column = schema.columns[index]
        if type(value) is str and value in column.codes_by_category:
            row[index] = column.codes_by_category[value]
        elif type(value) is str and schema.is_plain_numeric[index] and _NUMBER.fullmatch(value):
            row[index] = float(value)
        elif type(value) is datetime and column.kind == "date" and value.tzinfo is None:
            row[index] = (value - _EPOCH) // _MICROSECOND / 86400e6
        elif value is not None and not (type(value) is float and value != value):
            values, missing_count = to_arrow([value], column.name), 0
            if extend_schema and column.kind == "category":
                column, missing_count = _update_column(column, values)
                if column is not schema.columns[index]:
                    schema = replace(schema, columns=(*schema.columns[:index], column, *schema.columns[index + 1 :]))
            try:
                row[index] = np.nan if missing_count else column.encode_values(values)[0]
            except CellParseError as error:
                raise _add_type_hint(error) from None
            if abs(row[index]) > MAX_MAGNITUDE:
                raise schema.create_magnitude_error(0, index, row[index])
    return schema, np.array([row], np.float64)


def find_code_columns(tables: Iterable[Any], missing: Sequence[str]) -> list[str]:
    """Return the text columns of `tables` that hold integers and two or more codes such as `c168`.

    `missing` holds further missing markers. Reading stops when no column can still qualify.
    """
    code_counts, excluded = Counter[str](), set[str]()
    for table in tables:
        for name, values in zip(table.column_names, table.columns, strict=True):
            if name in excluded or not conversion.is_text(values.type):
                excluded.add(name)
                continue
            text = conversion.to_text(conversion.combine_chunks(values))
            lowercase = conversion.to_lowercase_text(
                text.filter(pc.invert(pc.is_in(text, pa.array(missing, pa.string()))))
            ).drop_null()
            is_code = ~conversion.match_pattern(lowercase, conversion.INTEGER)
            if is_code.any() and not conversion.are_letter_codes(lowercase, 1):
                excluded.add(name)
            else:
                code_counts[name] += int(is_code.sum())
        if excluded.issuperset(table.column_names):
            break
    return [name for name, count in code_counts.items() if count > 1 and name not in excluded]
