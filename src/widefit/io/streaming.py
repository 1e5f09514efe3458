"""Reading a file or pipe in batches, as its rows arrive."""

import codecs
import csv
import io
import os
import stat
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from widefit.data.arrow_types import normalize_table
from widefit.io import delimited, table_detection
from widefit.io.blocks import peek_rows
from widefit.io.escaping import unescape_formulas
from widefit.io.files import TableStream, open_table, translate_read_errors
from widefit.io.options import ReadOptions
from widefit.utils.arrays import generate_slices
from widefit.utils.errors import InputError

_MAX_ROW_COUNT = 4096  # of a yielded table


def _is_regular_file(stream: io.BufferedIOBase) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


def _read_line_batches(stream: io.BufferedIOBase, encoding: str, source_name: str) -> Iterator[list[str]]:
    """Yield the complete lines that are available at each read. Closing a pipe completes its last line."""
    decoder, remainder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True), ""
    while data := stream.read1(2**18):
        *lines, remainder = (remainder + decoder.decode(data)).split("\n")
        if len(remainder) > delimited.MAX_RECORD_LENGTH:
            raise csv.Error(f"a line has over {delimited.MAX_RECORD_LENGTH:,} characters")
        yield [line + "\n" for line in lines]
    has_pending_return = decoder.getstate()[1] & 1
    if remainder and not has_pending_return and _is_regular_file(stream):  # redirected standard input
        delimited.warn_unterminated_line(source_name)
    elif remainder := remainder + decoder.decode(b"", final=True):
        yield [remainder]


def _open_pipe(batches: Iterator[list[str]], source_name: str, options: ReadOptions) -> TableStream:
    """Detect the layout from the header and the first row only, so that no row waits for a later one."""
    skip_count, lines = (options.header_row or 1) - 1, list[str]()
    for batch in batches:
        lines, skip_count = lines + batch[skip_count:], max(skip_count - len(batch), 0)
        if sum(bool(line.strip()) for line in lines) > 1:
            break
    if not (indices := [index for index, line in enumerate(lines) if line.strip()][:2]):
        raise InputError(f"{source_name} is empty. It needs a header and rows.")
    sample = [lines[index] for index in indices]
    separator = delimited.detect_separator(sample, options)
    blocks = delimited.parse_blocks(chain([lines[indices[0] :]], batches), separator, source_name)
    head, blocks = peek_rows(blocks, indices[-1] - indices[0] + 1)
    may_have_row_names = delimited.may_have_row_names(sample, separator)
    layout = table_detection.find_layout(head, source_name, replace(options, header_row=1), may_have_row_names)
    tables = table_detection.select_columns(table_detection.select_body(blocks, layout, options), layout, source_name)
    return TableStream(unescape_formulas(tables, options), separator)


def _split_tables(tables: Iterator[Any], options: ReadOptions) -> Iterator[Any]:
    """Limit the tables' lengths, and drop the columns that a stream cannot read.

    The row hashes of a format-1 checkpoint exclude binary columns, so those are dropped for it rather than decoded.
    """
    for table in tables if options.schema and options.schema.is_legacy else map(normalize_table, tables):
        unsupported_names = [
            field.name for field in table.schema if pa.types.is_nested(field.type) or "binary" in str(field.type)
        ]
        if unsupported_names:
            warnings.warn(
                f"Leaving out {', '.join(map(repr, unsupported_names))}: a stream cannot read its type.", stacklevel=2
            )
        yield from (table.drop_columns(unsupported_names)[rows] for rows in generate_slices(len(table), _MAX_ROW_COUNT))


@contextmanager
def open_stream(path: Path, options: ReadOptions) -> Iterator[TableStream]:
    """Open a file, a pipe, or standard input for the path "-".

    A pipe cannot seek, so by default it is UTF-8 and its header is its first line.
    """
    if str(path) != "-" and path.is_file():
        with open_table(path, str(path), options) as (tables, separator):
            yield TableStream(_split_tables(tables, options), separator)
        return
    source_name = "the input" if str(path) == "-" else str(path)
    with (
        nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as stream,
        translate_read_errors(source_name),
    ):
        batches = _read_line_batches(cast(io.BufferedIOBase, stream), options.encoding or "utf-8-sig", source_name)
        tables, separator = _open_pipe(batches, source_name, options)
        yield TableStream(_split_tables(tables, options), separator)
