"""Blocks: consecutive rows of a text file or sheet, before the header is known.

A block is an Arrow table of strings whose columns are named by index. An empty cell is "", and the cells after the end
of a short row are null, so a blank line has only nulls.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.utils.arrays import Array

Row = list[str]

BLOCK_CELL_COUNT = 2**18


def compute_block_row_count(column_count: int) -> int:
    """Return the number of rows in a block of about `BLOCK_CELL_COUNT` cells."""
    return max(BLOCK_CELL_COUNT // max(column_count, 1), 256)


def build_block(rows: Sequence[Row]) -> Any:
    """Build a block from rows of equal length."""
    return pa.table({str(index): pa.array(cells, pa.string()) for index, cells in enumerate(zip(*rows, strict=True))})


def get_rows(block: Any) -> list[Row]:
    """Return the rows of a block as lists, each of its own length."""
    columns = (column.to_pylist() for column in block.columns)
    return [[cell for cell in row if cell is not None] for row in zip(*columns, strict=True)]


def get_filled_cells(row: Row) -> Row:
    """Return the cells that are not blank, stripped of whitespace."""
    return [cell for cell in map(str.strip, row) if cell]


def count_cells(block: Any) -> Array:
    """Return the length of each row."""
    counts = np.full(len(block), block.num_columns)
    for column in block.columns:
        if column.null_count:
            counts -= column.is_null().to_numpy()
    return counts


def match_rows(block: Any, expected_cells: Row) -> Array:
    """Return a mask of the rows that equal `expected_cells`, ignoring padding and trailing empty cells."""
    indices = np.arange(len(block))
    for index in range(block.num_columns):
        if not len(indices):
            break
        cells = pc.utf8_trim_whitespace(block.column(index).take(indices)).fill_null("")
        indices = indices[pc.equal(cells, expected_cells[index] if index < len(expected_cells) else "").to_numpy()]
    mask = np.zeros(len(block), bool)
    mask[indices] = True
    return mask


def peek_rows(blocks: Iterator[Any], row_count: int) -> tuple[list[Row], Iterator[Any]]:
    """Return the first `row_count` rows, and an iterator over all of `blocks`."""
    rows, consumed = list[Row](), list[Any]()
    while len(rows) < row_count and (block := next(blocks, None)) is not None:
        rows += get_rows(block[: row_count - len(rows)])
        consumed.append(block)
    return rows, chain(consumed, blocks)
