"""Reading workbooks (.xlsx, .xlsm, .xlsb, .xls and .ods) as blocks of text cells."""

import datetime
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from widefit.io import workbook_xml
from widefit.io.blocks import Row, build_block, compute_block_row_count
from widefit.io.options import ReadOptions, normalize_name
from widefit.io.table_detection import HEAD_ROW_COUNT, count_expected_names
from widefit.utils.errors import InputError


def format_cell(value: Any) -> str:
    """Return the text of a workbook value. A duration is given in seconds."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value.value if isinstance(value, CellError) else value)


@contextmanager
def _translate_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A Rust panic is no `Exception`, and its class cannot be imported.
        if isinstance(error, InputError) or not (isinstance(error, Exception) or "Panic" in type(error).__name__):
            raise
        raise InputError(
            f"{source_name} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV."
        ) from error


def _select_sheet(workbook: Any, source_name: str, options: ReadOptions) -> str:
    """Return the title of the sheet in `options.sheet`, or of the only one with the most expected names."""

    def score_sheet(title: str) -> int:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
        rows = [list(map(format_cell, row)) for row in sheet.to_python(nrows=HEAD_ROW_COUNT)]
        return max((count_expected_names(row, options) for row in rows if any(row)), default=-1)

    titles = selected = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if options.sheet:
        selected = [title for title in titles if normalize_name(title) == normalize_name(options.sheet)]
    elif len(titles) > 1:
        scores = list(map(score_sheet, titles))
        selected = [title for title, score in zip(titles, scores, strict=True) if score == max(scores)]
    if len(selected) != 1:
        raise InputError(
            f"{source_name} has the sheets {', '.join(map(repr, selected or titles))}. Choose one with --sheet."
        )
    return str(selected[0])


def _fill_merged_cells(rows: list[list[Any]], ranges: list[workbook_xml.CellRange]) -> None:
    """Copy each range's value to all its cells, except into a column with no value of its own.

    No value is overwritten, and a range ends above the next different one: pandas writes .ods ranges that are too long.
    """
    is_used = [any(cell != "" for cell in column) for column in zip(*rows, strict=True)] if ranges else []
    for (top, left), (bottom, right) in ranges:
        indices = [index for index in range(left, min(right + 1, len(is_used))) if is_used[index]]
        for row in rows[top : bottom + 1]:
            if indices and row[left] not in ("", rows[top][left]):
                break
            for index in indices:
                row[index] = rows[top][left] if row[index] == "" else row[index]


class Worksheet:
    """The selected sheet, in memory. A formula gives its saved value."""

    def __init__(self, stream: BinaryIO, source_name: str, options: ReadOptions) -> None:
        with _translate_errors(source_name), CalamineWorkbook.from_filelike(stream) as workbook:
            title = _select_sheet(workbook, source_name, options)
            archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
            ods_ranges = workbook_xml.find_ods_merged_ranges(archive, title) if archive else None
            sheet = workbook.get_sheet_by_name(title, load_merged_cells=ods_ranges is None)
            self._rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            if archive:
                self._mark_uncalculated(workbook_xml.find_uncalculated_formulas(archive, title))
            _fill_merged_cells(self._rows, sheet.merged_cell_ranges if ods_ranges is None else ods_ranges)

    def _mark_uncalculated(self, positions: list[tuple[int, int]]) -> None:
        """Calamine returns these cells as empty, which would make them missing values."""
        for row_index, column_index in positions:
            self._rows += [[] for _ in range(row_index + 1 - len(self._rows))]
            row = self._rows[row_index]
            row += [""] * (column_index + 1 - len(row))
            row[column_index] = "#UNCALCULATED!"
        column_count = max(map(len, self._rows), default=0)
        for row in self._rows:
            row += [""] * (column_count - len(row))

    def read_blocks(self) -> Iterator[Any]:
        """Yield the blocks from the first row on."""
        rows: Iterator[Row] = (list(map(format_cell, row)) for row in self._rows)
        while batch := list(islice(rows, compute_block_row_count(len(self._rows[0]) if self._rows else 1))):
            yield build_block(batch)
