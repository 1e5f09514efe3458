"""The CSV dialect: separator detection and parsing into blocks, shared by the file reader and the pipe reader."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widefit.io.blocks import compute_block_row_count, get_rows
from widefit.io.options import ReadOptions
from widefit.io.table_detection import HEAD_ROW_COUNT, count_expected_names
from widefit.utils.errors import InputError

MAX_RECORD_LENGTH = 2**24  # characters
_MAX_PADDED_CELL_COUNT = 2**26
# Legacy code pages are excluded: a table has too little prose to tell them apart, and a wrong one garbles text.
_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_SENTINEL = "\0"
_LINE_END = re.compile(r"\r\n?|\n")
_QUOTED_CELL = r'"[^"]*(?:""[^"]*)*"?'


def detect_separator(lines: list[str], options: ReadOptions) -> str:
    """Return the separator that maximizes the expected names in a row, then the number of rows of equal length.

    A tie goes to the first candidate: if semicolons fit as well as commas, the commas are decimal marks.
    """
    if options.separator:
        return "\t" if options.separator == "tab" else options.separator
    sample = [line[: csv.field_size_limit()].strip("\ufeff\r\n ") for line in lines]
    candidates = [separator for separator in ";\t|, " if any(separator in line for line in sample)]

    def score_separator(separator: str) -> tuple[int, bool, int]:
        converted = (_convert_escaped_quotes(line, separator) for line in sample if line)
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in converted]
        row_count = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        name_count = max((count_expected_names(row, options) for row in rows), default=0)
        is_consistent = 2 * row_count > len(rows)
        if separator == " ":  # spaces also occur inside names and cells, so the rows must have equal lengths
            return name_count * is_consistent, False, row_count * is_consistent
        return name_count, is_consistent, row_count

    if not candidates or candidates == [" "]:
        has_whole_name = any(count_expected_names([line.strip('"')], options) for line in sample)
        return " " if candidates and not has_whole_name else ","
    return max(candidates, key=score_separator)


def may_have_row_names(lines: list[str], separator: str) -> bool:
    """Whether R's `write.table` may have written `lines`. With other separators, an extra cell is usually a mistake."""
    return separator in " \t" or all(line.startswith('"') for line in lines[:2])


def _remove_padding(text: str, separator: str) -> str:
    """Remove the spaces that Arrow would misread: those before an opening quote, and repeats of a space separator."""
    if separator == " ":
        return re.sub(rf"(?<![^ \r\n])({_QUOTED_CELL})|(?<![^\r\n]) +| +(?=[ \r\n])", r"\1", text)
    if ' "' in text:
        return re.sub(rf"(?<![^{re.escape(separator)}\r\n]) *({_QUOTED_CELL})", r"\1", text)
    return text


def _convert_escaped_quotes(text: str, separator: str) -> str:
    """Double the quotes that R's `write.table` escapes with a backslash, in lines that are not valid CSV otherwise."""
    if '\\"' not in text:
        return text
    delimiter = re.escape(separator)
    standard, escaped = (
        re.compile(rf'(?:(?: *+"(?:{quote}|[^"])*+"|[^"{delimiter}]*+)(?:{delimiter}|$))++$')
        for quote in ('""', r'\\"')
    )

    def convert_line(match: re.Match[str]) -> str:
        line = match[0]
        return line.replace('\\"', '""') if '\\"' in line and escaped.match(line) and not standard.match(line) else line

    return re.sub(r"[^\r\n]+", convert_line, text)


def _parse_text(text: str, separator: str, column_count: int, source_name: str) -> Any:
    """Parse `text` into a block with at least `column_count` columns, and one more than its longest row."""
    long_row_lengths = list[int]()

    def record_long_row(row: Any) -> str:
        long_row_lengths.append(row.actual_columns)
        return "skip"

    data, names = text.encode(), list(map(str, range(column_count)))
    block = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            pad_short_rows=True,
            invalid_row_handler=record_long_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    if long_row_lengths:
        if (length := max(long_row_lengths)) * len(block) > _MAX_PADDED_CELL_COUNT:
            raise InputError(f"{source_name} has a row of {length:,} cells among much shorter rows. Correct the row.")
        return _parse_text(text, separator, length + 1, source_name)
    if block.column(column_count - 1).null_count < len(block):  # Arrow fills every column of a blank line with ""
        is_blank = pc.equal(pc.binary_join_element_wise(*block.columns, ""), "").fill_null(False).to_numpy()
        block = block.take(pa.array(np.arange(len(block)), mask=is_blank))
    return block


def _count_line_ends(row: list[str]) -> int:
    return sum(len(_LINE_END.findall(cell)) for cell in row)


def _find_stray_quote(block: Any, separator: str) -> tuple[int, int] | None:
    """Return the row and line index of the first quoted cell that holds whole records: a sign of two stray quotes."""
    line_index = 0
    for row_index, row in enumerate(get_rows(block)):
        if (line_end_count := _count_line_ends(row)) and len(row) > 2:
            lines = _LINE_END.split(separator.join(row))
            if all(line.count(separator) == len(row) - 1 for line in lines):
                return row_index, line_index
        line_index += 1 + line_end_count
    return None


def parse_blocks(line_batches: Iterator[list[str]], separator: str, source_name: str) -> Iterator[Any]:
    """Yield one block per batch of lines. A record that continues in the next batch is carried over to it."""
    pending, line_count, column_count = list[str](), 0, 0
    for batch in line_batches:
        lines = pending + batch
        text = "".join(lines).replace("\ufeff", "").removesuffix("\x1a")  # concatenated files have several BOMs
        if _SENTINEL in text:
            message = f"{source_name} does not look like text: it contains a NUL character."
            raise InputError(f"{message} Use CSV, .xlsx or .parquet, or give its --encoding.")
        if not text:
            continue
        text = _convert_escaped_quotes(text, separator)
        text = _remove_padding(text if text[-1] in "\r\n" else text + "\n", separator)
        column_count = column_count or max(line.count(separator) for line in lines[:2]) + 2
        # The last row is the sentinel, unless an open quote has absorbed it.
        block = _parse_text(text + _SENTINEL, separator, column_count, source_name)
        complete_count = len(lines) - _count_line_ends(get_rows(block[-1:])[0])
        block, pending, column_count = block[:-1], lines[complete_count:], block.num_columns
        if len(block) < complete_count and (stray := _find_stray_quote(block, separator)):
            yield block[: stray[0]]
            raise _build_quote_error(source_name, line_count + stray[1])
        yield block
        line_count += complete_count
        if sum(map(len, pending)) > MAX_RECORD_LENGTH:
            break
    if pending:
        raise _build_quote_error(source_name, line_count)


def _build_quote_error(source_name: str, line_index: int) -> InputError:
    return InputError(
        f"{source_name} has a quotation mark in line {line_index + 1} that is not closed. Close or remove it."
    )


def warn_unterminated_line(source_name: str) -> None:
    """Warn that the last line was skipped because it has no line end."""
    message = f"The last line of {source_name} has no line end, so it may be incomplete."
    warnings.warn(f"{message} Run the command again once it has one.", stacklevel=1)


def _read_terminated_lines(lines: Iterator[str], source_name: str) -> Iterator[str]:
    """Omit a last line with no line end, because its writer may not have finished it."""
    try:
        for line in lines:
            if line[-1] not in "\r\n\x1a":
                break
            yield line
        else:
            return
    except UnicodeDecodeError as error:
        if error.start or error.end < len(error.object):  # otherwise the file ends inside a character
            raise
    warn_unterminated_line(source_name)


class TextFile:
    """A reader of delimited text from a seekable stream."""

    def __init__(self, stream: BinaryIO, source_name: str, options: ReadOptions) -> None:
        if not (encoding := options.encoding):
            import chardet

            detected = chardet.detect(
                stream.read(4096), include_encodings=_UNICODE_ENCODINGS, no_match_encoding="utf-8"
            )
            encoding = detected["encoding"] or "utf-8"
            stream.seek(0)
        self._text, self._source_name, self._options = (
            io.TextIOWrapper(stream, encoding, newline=""),
            source_name,
            options,
        )
        first_index = (options.header_row or 1) - 1
        sample, character_count = list[str](), 0
        for line in islice(self._read_lines(), first_index, first_index + HEAD_ROW_COUNT):
            sample.append(line)
            if (character_count := character_count + len(line)) > 2**16 and len(sample) > 9:
                break
        self.separator = detect_separator(sample, options)
        self.may_have_row_names = may_have_row_names(sample, self.separator)
        self._batch_size = compute_block_row_count(max((line.count(self.separator) + 1 for line in sample), default=1))

    def _read_lines(self) -> Iterator[str]:
        self._text.seek(0)
        lines = iter(partial(self._text.readline, MAX_RECORD_LENGTH), "")
        return _read_terminated_lines(lines, self._source_name) if self._options.is_growing else lines

    def _read_batches(self) -> Iterator[list[str]]:
        lines = self._read_lines()
        while batch := list(islice(lines, self._batch_size)):
            if max(map(len, batch)) == MAX_RECORD_LENGTH:
                raise csv.Error(f"a line has over {MAX_RECORD_LENGTH:,} characters")
            yield batch

    def read_blocks(self) -> Iterator[Any]:
        """Yield the blocks from the first line on. Each call invalidates the previous iterator."""
        return parse_blocks(self._read_batches(), self.separator, self._source_name)
