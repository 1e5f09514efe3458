"""The leading apostrophe that keeps a CSV cell from running as a spreadsheet formula, and its inverse."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from widefit.io.options import ReadOptions


def _match_formulas(text: Any) -> Any:
    """Return a mask of the cells that would run as formulas. Apostrophes are skipped, so escaping is invertible."""
    has_formula_prefix = pc.match_substring_regex(text, r"(?s)^'*\s*([=@]|[-+].)")
    is_number = pc.match_substring_regex(text, r"^'*\s*[-+]([$€£¥₹]? ?[\d.,' ]+([eE][-+]?\d+)?[%$€£¥₹]?|inf)\s*$")
    return pc.and_not(has_formula_prefix, is_number)


def escape_formulas(text: Any) -> Any:
    """Prefix an apostrophe to each cell that a spreadsheet would run as a formula."""
    return pc.if_else(_match_formulas(text), pc.binary_join_element_wise("'", text, ""), text)


def unescape_formulas(tables: Iterator[Any], options: ReadOptions) -> Iterator[Any]:
    """Invert `escape_formulas`, except in a column name or category that the model knows with its apostrophe."""
    categories = (
        (category for column in options.schema.columns for category in column.categories) if options.schema else ()
    )
    literals = pa.array([text for text in (*options.expected_names, *categories) if text.startswith("'")], pa.string())

    def unescape_cells(text: Any) -> Any:
        if not pc.any(has_apostrophe := pc.starts_with(text, "'")).as_py():
            return text
        is_escaped = pc.and_not(pc.and_(has_apostrophe, _match_formulas(text)), pc.is_in(text, literals))
        return pc.if_else(is_escaped, pc.utf8_slice_codeunits(text, 1), text)

    for table in tables:
        names = unescape_cells(pa.array(table.column_names, pa.string())).to_pylist()
        yield pa.table(list(map(unescape_cells, table.columns)), names)
