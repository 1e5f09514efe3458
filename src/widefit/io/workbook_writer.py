"""Writing tables as an .xlsx workbook, with no loss of digits or characters."""

import datetime
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell

from widefit.data.arrow_types import normalize_array
from widefit.io.excel import format_cell
from widefit.utils.errors import InputError

_MAX_ROW_COUNT = 2**20
_MAX_COLUMN_COUNT = 2**14
_MAX_CELL_LENGTH = 32_767
_MAX_DIGIT_COUNT = 15  # a spreadsheet rounds longer numbers
_HINT = "Write a .csv or .parquet file."
# Characters that XML forbids or normalizes, and underscores that would start an escape sequence.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d?\d?\.\d{3}")  # the point may be a thousands separator


def _parse_text(text: str) -> Any:
    """Return `text` as a number, date or boolean if that is lossless and unambiguous, and otherwise unchanged."""
    if _AMBIGUOUS_NUMBER.fullmatch(text):
        return text
    for parse in (int, float, datetime.datetime.fromisoformat, {"True": True, "False": False}.__getitem__):
        with suppress(ValueError, KeyError):
            value = parse(text)
            is_rounded = isinstance(value, float) and float(f"{value:.{_MAX_DIGIT_COUNT}g}") != value
            if text in (str(value), format_cell(value)) and not is_rounded and _is_storable(value):
                return value
    return text


def _is_storable(value: Any) -> bool:
    if isinstance(value, datetime.date):
        return value.year >= 1900 and not getattr(value, "tzinfo", None) and not getattr(value, "microsecond", 0) % 1000
    if isinstance(value, float):
        return abs(value) < float("inf")
    return isinstance(value, int) and abs(value) < 10**_MAX_DIGIT_COUNT


def _build_cell(sheet: Any, value: Any, name: str, row_index: int) -> Any:
    if value is None or value == "":
        return None
    if _is_storable(value := _parse_text(value) if isinstance(value, str) else value):
        return value
    text = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", format_cell(value))
    if (length := len(text.encode("utf-16-le")) // 2) > _MAX_CELL_LENGTH:
        position = f"row {row_index} below the header" if row_index else "the header"
        raise InputError(
            f"In {position}, column {name[:60]!r} has {length:,} characters, and a workbook cell holds at most "
            f"{_MAX_CELL_LENGTH:,}. {_HINT}"
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # never a formula
    return cell


def _get_values(column: Any) -> list[Any]:
    column = normalize_array(column)
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        try:
            column = column.cast(pa.timestamp("us", column.type.tz))
        except pa.ArrowInvalid:  # `datetime` has no nanoseconds
            column = column.cast(pa.string())
    return list(column.to_pylist())


def write_workbook(first_table: Any, other_tables: Iterator[Any], stream: BinaryIO) -> None:
    """Write tables with equal columns to one sheet. Raises `InputError` if they exceed a workbook's limits."""
    workbook, archive, names = openpyxl.Workbook(write_only=True), io.BytesIO(), first_table.column_names
    sheet = workbook.create_sheet("predictions")
    rows = (zip(*map(_get_values, table.columns), strict=True) for table in chain([first_table], other_tables))
    try:
        try:
            for index, row in enumerate(chain([names], chain.from_iterable(rows))):
                if index >= _MAX_ROW_COUNT or len(row) > _MAX_COLUMN_COUNT:
                    limit = f"{_MAX_ROW_COUNT:,} rows and {_MAX_COLUMN_COUNT:,} columns"
                    raise InputError(f"The table is too large for a sheet, which holds {limit}. {_HINT}")
                sheet.append([_build_cell(sheet, value, name, index) for value, name in zip(row, names, strict=True)])
        except BaseException:
            with suppress(Exception):
                workbook.save(io.BytesIO())  # closes and removes openpyxl's temporary file
            raise
        # After a failed write to `stream`, the ZIP writer's finalizer would print a traceback.
        workbook.save(archive)
    except OSError as error:
        if error.filename:
            raise
        raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from error
    stream.write(archive.getbuffer())
