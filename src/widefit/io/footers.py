"""Recognizing the summary rows and notes below a table's data."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data.conversion import MISSING_MARKERS
from widefit.io.blocks import Row, get_filled_cells, get_rows
from widefit.utils.arrays import Array

MAX_FOOTER_ROW_COUNT = 20
_TOTAL_PATTERN = r"\b((sub)?total[es]?|totaal|sum|summ[ae]|somme|suma|gesamt\w*|insgesamt|all)\b|итого|合[计計]"
_AGGREGATE_PATTERNS = {
    "mean": r"\b(mean|average|avg|mittelwert|moyenne)\b",
    "median": r"\bmedian\b",
    "min": r"\bmin(imum)?\b",
    "max": r"\bmax(imum)?\b",
    "std": r"\b(sd|std|st(d|andard)?\.? ?dev(iation)?)\b",
    "count": r"\bcount\b",
    "sum": _TOTAL_PATTERN,
}
NUMBER_PATTERN = r"[^\w<>]{0,3}\d[\d\W]*([eE][-+]?\d+)?"  # also matches dates and times
_NOTE = re.compile(r"[*#(]|.*: |(\S+ ){3}")
_DECIMAL_MARKS = ".,"


def _flatten_cells(block: Any) -> Any:
    """Return all cells in column-major order, so that a wide block needs no more Arrow calls than a narrow one."""
    return pa.concat_arrays([chunk for column in block.columns for chunk in column.chunks] or [pa.array([], "string")])


def _parse_numbers(block: Any) -> Array:
    """Return the cells under each decimal mark, of shape (2, row_count, column_count), with NaN for non-numbers."""
    cells = pc.utf8_trim_whitespace(_flatten_cells(block))
    cells = pc.if_else(pc.match_substring_regex(cells, f"^{NUMBER_PATTERN}$"), cells, None)
    cells = pc.replace_substring_regex(cells, r"^[(\x{2212}]", "-")
    numbers = []
    for mark in _DECIMAL_MARKS:
        text = pc.replace_substring(pc.replace_substring_regex(cells, rf"[^-/:\deE{mark}]", ""), ",", ".")
        text = pc.if_else(pc.match_substring_regex(text, r"^-?(\d+\.?\d*|\.\d+)([eE]-?\d+)?$"), text, None)
        numbers.append(text.cast(pa.float64()).to_numpy(False).reshape(block.num_columns, len(block)).T)
    return np.where(np.isinf(numbers), np.nan, numbers)


def _get_labels(row: Row, numbers: Array) -> dict[int, str]:
    """Return the cells that are neither numbers nor missing, by column index."""
    return {
        index: cell
        for index, cell in enumerate(map(str.strip, row))
        if cell and cell.lower() not in MISSING_MARKERS and np.isnan(numbers[:, index]).all()
    }


def _get_aggregate(label: str) -> str | None:
    return next((name for name, pattern in _AGGREGATE_PATTERNS.items() if re.search(pattern, label.lower())), None)


@np.errstate(all="ignore")
def _check_aggregates(row_block: Any, aggregate: str | None, data_blocks: Iterator[Any]) -> bool:
    """Whether every number in the one-row `row_block` is the `aggregate` of its column in `data_blocks`.

    A labeled total may also hold ratios, which lie within their column's range. With no label (`aggregate` is None),
    all numbers must be sums, and at least two must exceed every value of their column.
    """
    values, row = _parse_numbers(row_block)[:, 0], get_rows(row_block)[0]
    indices = np.flatnonzero(~np.isnan(values).all(axis=0))
    if not len(indices):
        return aggregate is not None
    values = values[:, indices]
    decimals = np.array([[len(re.findall(r"\d", row[i].partition(m)[2])) for i in indices] for m in _DECIMAL_MARKS])
    rounding = 0.5 * 10.0**-decimals
    tolerance = rounding + 1e-3 * np.abs(values)
    total, count, smaller_count, larger_count, magnitude, square_sum = np.zeros((6, *values.shape))
    for block in data_blocks:
        numbers = np.full((2, len(block), len(indices)), np.nan)
        if (present := indices[indices < block.num_columns]).size:
            numbers[..., : len(present)] = _parse_numbers(block.select(present.tolist()))
        total += np.nansum(numbers, axis=1)
        square_sum += np.nansum(numbers**2, axis=1)
        count += np.isfinite(numbers).sum(axis=1)
        smaller_count += (numbers < (values - tolerance)[:, None]).sum(axis=1)
        larger_count += (numbers > (values + tolerance)[:, None]).sum(axis=1)
        magnitude = np.fmax(magnitude, np.fmax.reduce(np.abs(numbers), axis=1, initial=0))
    if aggregate == "mean":
        agrees = np.abs(total / count - values) <= tolerance
    elif aggregate == "median":
        agrees = (count > 0) & (np.maximum(smaller_count, larger_count) <= count / 2)
    elif aggregate == "min":
        agrees = (smaller_count == 0) & (larger_count < count)
    elif aggregate == "max":
        agrees = (larger_count == 0) & (smaller_count < count)
    elif aggregate == "std":  # of the population or of a sample
        deviations = np.sqrt((square_sum - total**2 / count) / np.array([count, count - 1]))
        agrees = (np.abs(deviations - values) <= tolerance).any(axis=0)
    elif aggregate == "count":
        agrees = count == values
    else:  # the addends may have been rounded for display
        agrees = np.abs(total - values) <= tolerance + rounding * np.sqrt(count) * (decimals > 0)
        large_sum_count = (agrees & (np.abs(values) > 1.5 * magnitude)).any(axis=0).sum()
        if aggregate is None and large_sum_count < 2:
            return False
        if aggregate and large_sum_count:
            agrees |= np.maximum(smaller_count, larger_count) < count
    return bool(agrees.any(axis=0).all())


def _is_note(row: Row) -> bool:
    """Whether `row` holds one text (repeated if merged) that is alone on its line or worded as a remark."""
    texts = set(get_filled_cells(row))
    if len(texts) != 1 or not re.search(r"[^\W\d]{2}", text := texts.pop()):
        return False
    return len(row) == 1 or (len(row) > 2 and bool(_NOTE.match(text)))


def _resembles_total(numbers: Array) -> bool:
    """Whether at least half of the last row's numbers are far above those of ten or more earlier rows."""
    magnitude = np.fmax.reduce(np.abs(numbers[:, : numbers.shape[1] // 2]), axis=1, initial=0)
    large_count = (np.abs(numbers[:, -1]) / 1.5 > magnitude).any(axis=0).sum()
    return bool(numbers.shape[1] > 10 and 2 * large_count >= max(np.isfinite(numbers[:, -1]).any(axis=0).sum(), 1))


def _limit_rows(blocks: Iterator[Any], row_count: int) -> Iterator[Any]:
    for block in blocks:
        if row_count <= 0:
            return
        yield block[:row_count]
        row_count -= len(block)


def find_footer_start(block: Any, row_offset: int, read_blocks: Callable[[], Iterator[Any]]) -> int:
    """Return the index in `block` of the first footer row, or `len(block)`.

    `block` is the table's last, after `row_offset` rows. `read_blocks()` yields the whole table again; it is called
    only to verify a summary row.
    """
    tail_start = max(len(block) - 2 * MAX_FOOTER_ROW_COUNT, 0)
    rows, numbers = get_rows(block[tail_start:]), _parse_numbers(block[tail_start:])
    candidate_start, aggregates = len(rows), dict[int, str | None]()
    for index in reversed(range(max(len(rows) - MAX_FOOTER_ROW_COUNT, 1), len(rows))):
        if not get_filled_cells(row := rows[index]):
            continue
        labels = _get_labels(row, numbers[:, index])
        # A label that also occurs in the rows above is a category.
        if any(
            pc.any(pc.equal(block.column(column_index)[: tail_start + index], row[column_index])).as_py()
            for column_index in labels
        ):
            break
        if not _is_note(row):
            row_aggregates = set(map(_get_aggregate, labels.values())) or {None}
            if len(row_aggregates) > 1 or index < 2:
                break
            # Verifying every unlabeled last row would cost a pass over a large file.
            if row_aggregates == {None} and (
                row_offset or len(labels) > 1 or not _resembles_total(numbers[:, : index + 1])
            ):
                break
            aggregates[index] = row_aggregates.pop()
        candidate_start = index
    for start in range(candidate_start, len(rows)):
        if get_filled_cells(rows[start]) and all(
            _check_aggregates(
                block.slice(tail_start + index, 1),
                aggregate,
                _limit_rows(read_blocks() if row_offset else iter([block]), row_offset + tail_start + start),
            )
            for index, aggregate in aggregates.items()
            if index >= start
        ):
            return tail_start + start
    return len(block)


def find_total_labels(block: Any) -> Array:
    """Return the indices of the rows that have a label such as "Total" or "North subtotal"."""
    matches = pc.match_substring_regex(_flatten_cells(block), r"total\b", ignore_case=True).fill_null(False)
    return np.flatnonzero(matches.to_numpy(False).reshape(block.num_columns, len(block)).any(axis=0))


def is_subtotal(block: Any, index: int) -> bool:
    """Whether row `index` holds the sums of all previous rows."""
    row_block = block.slice(index, 1)
    has_numbers = bool(np.isfinite(_parse_numbers(row_block)).any())
    return index >= 2 and has_numbers and _check_aggregates(row_block, "sum", iter([block[:index]]))
