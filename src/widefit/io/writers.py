"""Writing tables as CSV, Parquet or a workbook, so that no text runs as a spreadsheet formula."""

import csv
import gzip
import io
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

import pyarrow as pa

from widefit.data import conversion
from widefit.data.arrow_types import normalize_array
from widefit.io.escaping import escape_formulas
from widefit.io.files import WORKBOOK_SUFFIXES, is_parquet
from widefit.utils.errors import InputError


def _format_column(column: Any, name: str) -> Any:
    """Return the cells as text that reads back as the same values."""
    column = normalize_array(column)
    if pa.types.is_duration(column.type):  # a cast would give counts of the column's unit, and files hold seconds
        column = pa.array(conversion.to_numbers(column, name), from_pandas=True)
    try:
        return column.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(f"Column {name!r} holds {column.type}, which CSV cannot. Write a .parquet file.") from error


def encode_csv(table: Any, include_header: bool, separator: str = ",") -> bytes:
    """Encode an Arrow table as UTF-8 delimited text, with formulas escaped."""
    columns = [escape_formulas(text).to_pylist() for text in map(_format_column, table.columns, table.column_names)]
    # Arrow's writer would quote every cell, numbers included.
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n")
    if include_header:
        writer.writerow(escape_formulas(pa.array(table.column_names)).to_pylist())
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue().encode()


class _DecodingWriter:
    """Adapts a text stream to writes of whole UTF-8 strings."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        self._stream.write(data.decode())

    def flush(self) -> None:
        self._stream.flush()


def get_standard_output() -> BinaryIO:
    """Return a stream that writes the results of `encode_csv` to `sys.stdout`.

    The binary buffer bypasses the locale's encoding and line ends. A notebook or a `StringIO` has none, and gets text.
    """
    sys.stdout.flush()  # text that was printed earlier must precede the rows
    return cast(BinaryIO, getattr(sys.stdout, "buffer", None) or _DecodingWriter(sys.stdout))


def write_tables(tables: Iterator[Any], stream: BinaryIO, path: Path) -> None:
    """Write one or more tables with equal columns to `stream`, in the format that the suffix of `path` names."""
    if (suffix := path.suffix.lower()) == ".gz":
        with gzip.open(stream, "wb") as compressed_stream:
            return write_tables(tables, compressed_stream, path.with_suffix(""))  # type: ignore[arg-type]
    if suffix in WORKBOOK_SUFFIXES and suffix != ".xlsx":
        raise InputError(f"Cannot write {path}. Name a .xlsx, .csv or .parquet file.")
    first_table = next(tables)
    if is_parquet(path):
        from pyarrow.parquet import ParquetWriter

        with ParquetWriter(stream, first_table.schema) as writer:
            for table in chain([first_table], tables):
                writer.write_table(table.cast(first_table.schema))
    elif suffix == ".xlsx":
        from widefit.io.workbook_writer import write_workbook

        write_workbook(first_table, tables, stream)
    else:
        for table in chain([first_table], tables):
            stream.write(encode_csv(table, table is first_table, "\t" if suffix == ".tsv" else ","))
