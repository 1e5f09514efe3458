"""Opening a text, workbook or Parquet file as a stream of Arrow tables."""

import csv
import gzip
import io
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import pyarrow as pa

from widefit.data import conversion
from widefit.io.escaping import unescape_formulas
from widefit.io.options import ReadOptions
from widefit.io.table_detection import extract_tables
from widefit.utils.errors import InputError

_BATCH_CELL_COUNT = 2**19  # of a Parquet batch
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_parquet(path: Path) -> bool:
    """Return whether `path` has a Parquet suffix."""
    return path.suffix.lower() in (".parquet", ".pq")


def _describe_decode_error(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return f"cannot be decoded ({error})"
    encoding = "in the given encoding" if error.encoding == "charmap" else error.encoding
    context = error.object[max(error.start - 30, 0) : error.end + 10].decode("ascii", "replace")
    return f"is not valid {encoding}: it has the byte 0x{error.object[error.start]:02x} in {context!r}"


@contextmanager
def translate_read_errors(source_name: Path | str) -> Iterator[None]:
    """Convert decoding and parsing errors to an `InputError` that names the source."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{source_name} {_describe_decode_error(error)}. Give its --encoding, such as cp1252 (Excel's CSV in "
            "Western Europe and the Americas), cp1250, cp1251 or gbk, or correct the text."
        ) from error
    except (pa.ArrowException, csv.Error, EOFError, zlib.error, OSError) as error:
        if getattr(error, "filename", None):  # an operating system error, such as a missing file
            raise
        raise InputError(f"{source_name} cannot be read as a table ({error}). Save it again.") from error


class TableStream(NamedTuple):
    """The rows of an open file."""

    tables: Iterator[Any]  # Arrow tables of a few megabytes; there is at least one
    separator: str | None  # None for typed columns, and "" for a workbook, whose cells are read as text


def _read_parquet_batches(stream: BinaryIO, row_groups: Sequence[int] | None) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
    # Each batch has a fixed cost per column and per pair of components, so a wide file gets larger batches.
    batch_size = _BATCH_CELL_COUNT // (len(file.schema_arrow) or 1)
    batch_size, is_empty = max(batch_size, min(4 * batch_size, 2048), 256), True
    for batch in file.iter_batches(batch_size, row_groups, use_threads=False) if file.metadata.num_rows else ():
        is_empty = False
        batch.validate(full=True)
        yield pa.table(batch)
    if is_empty:
        yield file.schema_arrow.empty_table()


@contextmanager
def open_table(
    path: Path,
    source_name: str,
    options: ReadOptions,
    row_groups: Sequence[int] | None = None,
    content: bytes | None = None,
) -> Iterator[TableStream]:
    """Open a file in the format that its suffix names.

    `row_groups` selects from a Parquet file. `content` is the buffered data of a pipe, which cannot be read twice.
    """
    with open(path, "rb") if content is None else io.BytesIO(content) as stream, translate_read_errors(source_name):
        suffix = path.suffix.lower()
        if is_parquet(path):
            yield TableStream(_read_parquet_batches(stream, row_groups), None)
        elif suffix in WORKBOOK_SUFFIXES:
            from widefit.io.excel import Worksheet

            yield TableStream(
                extract_tables(Worksheet(stream, source_name, options).read_blocks, source_name, options), ""
            )
        elif suffix == ".numbers":
            raise InputError(
                f"{source_name} is an Apple Numbers workbook, which cannot be read. Save it as .xlsx or CSV."
            )
        else:
            from widefit.io.delimited import TextFile

            if suffix == ".gz":  # an incomplete archive fails gzip's checksum
                text = TextFile(cast(BinaryIO, gzip.open(stream)), source_name, replace(options, is_growing=False))  # noqa: SIM115
            else:
                text = TextFile(stream, source_name, options)
            tables = extract_tables(text.read_blocks, source_name, options, text.may_have_row_names)
            yield TableStream(unescape_formulas(tables, options), text.separator)


def infer_column_types(table: Any, categorical: Collection[str], untyped_names: Collection[str]) -> Any:
    """Infer each column's type from all rows, so that every subset of the rows has the same types.

    `untyped_names` are the columns whose source has no types, so their integers are numbers and not category codes.
    """

    def infer_type(name: str, values: Any) -> Any:
        if name not in categorical and conversion.is_text(values.type):
            values = conversion.parse_text_column(values, name, codes_are_text=name not in untyped_names)
        is_categorical = name in categorical or conversion.is_text(values.type)
        return conversion.to_text(values).dictionary_encode() if is_categorical else values

    names = table.column_names
    columns = [infer_type(name, conversion.combine_chunks(table.column(index))) for index, name in enumerate(names)]
    return pa.table(columns, names, metadata=table.schema.metadata)
