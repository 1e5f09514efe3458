"""Finding the table in blocks of text cells, among titles, blank rows, units and footers."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from widefit.data.conversion import MISSING_MARKERS
from widefit.io import footers
from widefit.io.blocks import Row, count_cells, get_filled_cells, get_rows, match_rows, peek_rows
from widefit.io.options import ReadOptions, match_column_names, normalize_name
from widefit.utils.errors import InputError

HEAD_ROW_COUNT = 200  # rows searched for the header
_NUMBER = re.compile(footers.NUMBER_PATTERN)
_UNIT_SYMBOL = (
    r"[pnuµμmcdhkMGT]?(m|g|s|[lL]|N|Pa|bar|J|Wh?|V|A|Hz|K|mol|t|Ω|[oO]hm|B|eV|cal|Nm|Ah|S|[$€£¥])|[%‰]|°[CF]?|"
    r"(?i:deg ?[cf]?|min|h|hrs?|sec|d|yrs?|(second|minute|hour|day|week|month|year|degree|meter|metre|unit)s?|"
    r"in|ft|mi|lbs?|oz|gal|psi|ksi|rpm|mph|pp[mb]|rad|db|ha|hp|pcs|percent|count|usd|eur|gbp|chf|jpy|cny|inr)"
)
_UNIT = re.compile(rf"\[.*\]|\(\D.*\)|(1/)?(({_UNIT_SYMBOL})(\^?-?[1-4]|[²³])?([/*·. ]|$))+")


@dataclass(frozen=True)
class TableLayout:
    """The position of a table in its blocks."""

    header: Row  # as in the file
    first_data_index: int
    column_indices: list[int]
    names: list[str]  # one per column index
    row_lengths: list[int]  # the valid cell counts


def count_expected_names(row: Row, options: ReadOptions) -> int:
    """Count the names of `options.expected_names` that occur in `row`, after normalization."""
    return len(set(map(normalize_name, options.expected_names)) & set(map(normalize_name, row)))


def _find_header_index(head: list[Row], options: ReadOptions) -> int:
    """Return the index of the row with the most expected names.

    Ties go to a wide row, then to one with few numbers, then to the one with the most names after an index column.
    """
    if options.header_row:
        return options.header_row - 1
    expected = set(map(normalize_name, options.expected_names))
    cell_counts = [len(set(get_filled_cells(row))) for row in head]  # a merged title counts once
    max_cell_count = max(cell_counts, default=0)

    def score_row(index: int) -> tuple[Any, ...]:
        cells = get_filled_cells(head[index])
        name_count = len(expected.intersection(map(normalize_name, cells)))
        number_count = sum(map(bool, map(_NUMBER.fullmatch, cells)))
        is_wide = 2 * cell_counts[index] > max_cell_count
        return bool(cells), name_count, is_wide, -number_count, len(set(get_filled_cells(head[index][1:])))

    best = max(range(len(head)), key=score_row, default=0)
    if head and not count_expected_names(head[best], options):
        return next((index for index, cell_count in enumerate(cell_counts) if 2 * cell_count > max_cell_count), 0)
    return best


def _is_units_row(row: Row, rows_below: list[Row]) -> bool:
    """Whether `row` has no number and no category, and at least half of its cells above numbers are unit symbols."""
    cells_above_numbers = []
    for cell, *others in zip(row, *(other for other in rows_below if len(other) == len(row)), strict=True):
        if not (cell := cell.strip()) or cell.lower() in MISSING_MARKERS:
            continue
        values = [value for value in get_filled_cells(others) if value.lower() not in MISSING_MARKERS]
        if _NUMBER.fullmatch(cell) or cell in values:
            return False
        if values and all(map(_NUMBER.fullmatch, values)):
            cells_above_numbers.append(cell)
    return 0 < len(cells_above_numbers) <= 2 * sum(map(bool, map(_UNIT.fullmatch, cells_above_numbers)))


def find_layout(head: list[Row], source_name: str, options: ReadOptions, may_have_row_names: bool) -> TableLayout:
    """Locate the header and the columns in `head`, the first rows.

    If `may_have_row_names`, the header may omit the first column, as in the output of R's `write.table`.
    """
    index = _find_header_index(head, options)
    if index >= len(head) or not get_filled_cells(head[index]):
        position = f" in row {index + 1}" if index else ""
        raise InputError(f"{source_name} has no header{position}. It needs column names, then rows.")
    header = [cell.strip() for cell in head[index]]
    skipped_rows = [] if options.header_row else head[:index]
    if any(len(row) == len(header) > 1 and all(map(_NUMBER.fullmatch, row)) for row in skipped_rows):
        raise InputError(
            f"{source_name} has rows of numbers above its header in row {index + 1}. To skip them, use --header-row."
        )
    body = [row for row in head[index + 1 :] if get_filled_cells(row)]
    names, modal_length = header, Counter(map(len, body or [header])).most_common(1)[0][0]
    if header[0] == "#" and modal_length == len(header) - 1:  # the comment mark that `numpy.savetxt` writes
        names = header[1:]
    elif may_have_row_names and modal_length == len(header) + 1:
        has_unique_row_names = len({row[0] for row in body}) == len(body)
        if has_unique_row_names and any(get_filled_cells(row[len(header) :]) for row in body):
            names = ["", *header]
    indices = [
        column_index
        for column_index, name in enumerate(names)
        if name or any(get_filled_cells(row[column_index : column_index + 1]) for row in body)
    ]
    if len(names) > 1 and body and _is_units_row(body[0], body[1:20]):
        units = get_filled_cells(body[0])[:4]
        warnings.warn(f"Skipping the row of units below the header of {source_name}: {units}.", stacklevel=2)
        index = head.index(body[0], index + 1)
    row_lengths = [len(names), modal_length] if modal_length > indices[-1] else [len(names)]
    return TableLayout(header, index + 1, indices, [names[column_index] for column_index in indices], row_lengths)


def select_body(blocks: Iterator[Any], layout: TableLayout, options: ReadOptions) -> Iterator[Any]:
    """Yield the rows below the header, without blank lines and repeats of the header."""
    skip_count = layout.first_data_index
    for block in blocks:
        block, skip_count = block[skip_count:], max(skip_count - len(block), 0)
        if max(layout.row_lengths) == 1:  # a blank line is then a missing value
            yield block.set_column(0, "0", block.column(0).fill_null(""))
            continue
        is_dropped = match_rows(block, [])
        if options.keep_empty_rows and is_dropped.any():
            is_dropped &= ~np.isin(count_cells(block), layout.row_lengths)
        is_dropped |= match_rows(block, layout.header)
        yield block.filter(~is_dropped) if is_dropped.any() else block


def _is_model_input(row: Row, layout: TableLayout, options: ReadOptions) -> bool:
    """Whether `row` has every cell, and no text where `options.schema` has numbers or dates."""
    if len(row) not in layout.row_lengths or options.schema is None:
        return False
    names = (
        match_column_names(layout.names, options.expected_names)
        if options.schema.has_names
        else options.schema.column_names
    )
    cells = dict(zip(names, (row[index].strip() for index in layout.column_indices), strict=False))
    numeric_cells = (cells.get(column.name, "") for column in options.schema.columns if column.kind != "category")
    return all(not cell or cell.lower() in MISSING_MARKERS or _NUMBER.fullmatch(cell) for cell in numeric_cells)


def _remove_footer(
    block: Any,
    row_offset: int,
    read_body: Callable[[], Iterator[Any]],
    layout: TableLayout,
    source_name: str,
    options: ReadOptions,
) -> Any:
    end = footers.find_footer_start(block, row_offset, read_body)
    for row in get_rows(block[end:]):
        if not (options.keep_footers and (_is_model_input(row, layout, options) or not get_filled_cells(row))):
            break
        end += 1
    for cells in filter(None, map(get_filled_cells, get_rows(block[end:]))):
        warnings.warn(f"Skipping the footer of {source_name}: {cells[0][:60]!r}.", stacklevel=2)
    if end < len(block):  # empty rows above a footer are spacing
        end = int(np.flatnonzero(~match_rows(block[:end], [])).max(initial=-1)) + 1
    return block[:end]


def _check_totals(block: Any, row_offset: int, is_last: bool, source_name: str) -> None:
    indices = footers.find_total_labels(block[: 0 if row_offset else HEAD_ROW_COUNT])
    if len(indices) and footers.is_subtotal(block, indices[0]):
        raise InputError(f"Row {indices[0] + 1} below the header of {source_name} is a subtotal. Remove the subtotals.")
    if is_last and list(footers.find_total_labels(tail := block[-HEAD_ROW_COUNT:])) == [len(tail) - 1]:
        message = f"The last row of {source_name} is labeled as a total, but its numbers are not the column sums."
        warnings.warn(f"{message} It is read as data.", stacklevel=2)


def _trim_footer(
    read_body: Callable[[], Iterator[Any]],
    body: Iterator[Any],
    layout: TableLayout,
    source_name: str,
    options: ReadOptions,
) -> Iterator[Any]:
    """Delay the last rows of each block, until it is known whether they end the table."""
    pending, row_offset = next(body), 0
    for block in body:
        if split := max(len(pending) - 2 * footers.MAX_FOOTER_ROW_COUNT, 0):
            if not options.keep_footers:
                _check_totals(pending[:split], row_offset, False, source_name)
            yield pending[:split]
        pending, row_offset = pa.concat_tables([pending[split:], block], promote_options="default"), row_offset + split
    pending = _remove_footer(pending, row_offset, read_body, layout, source_name, options)
    if not options.keep_footers:
        _check_totals(pending, row_offset, True, source_name)
    yield pending


def select_columns(blocks: Iterator[Any], layout: TableLayout, source_name: str) -> Iterator[Any]:
    """Yield tables with the header's names. The rows before an invalid one are yielded before the error is raised."""
    row_offset, used_indices, header_length = 0, set(layout.column_indices), layout.row_lengths[0]
    for block in blocks:
        while block.num_columns <= layout.column_indices[-1]:
            block = block.append_column(str(block.num_columns), pa.nulls(len(block), pa.string()))
        table, counts = block.select(layout.column_indices).rename_columns(layout.names), count_cells(block)
        unused = block.select([index for index in range(block.num_columns) if index not in used_indices])
        is_invalid = ~np.isin(counts, layout.row_lengths) | ~match_rows(unused, [])
        if not is_invalid.any():
            yield table
            row_offset += len(table)
            continue
        if index := int(is_invalid.argmax()):
            yield table[:index]
        message = "there is a value in a column with no name. Name it, or remove it"
        if counts[index] != header_length:
            message = f"there are {counts[index]} cells, but the header has {header_length}. Correct the row"
            is_first = row_offset + index == 0 and int(counts[index]) == header_length + 1
            message += ", name the first column if it holds row names," * is_first + " or see --separator"
        raise InputError(f"In row {row_offset + index + 1} below the header of {source_name}, {message}.")


def extract_tables(
    read_blocks: Callable[[], Iterator[Any]], source_name: str, options: ReadOptions, may_have_row_names: bool = False
) -> Iterator[Any]:
    """Yield at least one Arrow table of text. Each call of `read_blocks()` must start at the file's first row."""
    head, blocks = peek_rows(read_blocks(), HEAD_ROW_COUNT + (options.header_row or 0))
    layout = find_layout(head, source_name, options, may_have_row_names)
    body = select_body(blocks, layout, options)
    if max(layout.row_lengths) > 1:  # in a single column, nothing distinguishes a footer from data
        body = _trim_footer(lambda: select_body(read_blocks(), layout, options), body, layout, source_name, options)
    yield from select_columns(body, layout, source_name)
