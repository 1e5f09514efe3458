"""Format benchmark results as Markdown, and write them to the marked blocks of a page."""

import re
import sys

import numpy as np

from widefit.utils.files import open_atomic_writer

SUMMARIES = {"median": np.median, "geometric mean": lambda values: np.exp(np.log(values).mean()), "largest": np.max}


class PageError(ValueError):
    """A block of the page cannot be replaced."""


def format_number(value):
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3f}" if 0.9 < value < 1.2 else f"{value:.3g}"


class ResultTable:
    """A Markdown table of numbers with labeled rows. Rows are also logged to standard error, as progress.

    With `has_summary`, summary rows follow for the columns of ratios, whose titles contain " / ".
    """

    def __init__(self, *columns, has_summary=False):
        self.columns, self.has_summary, self.rows = columns, has_summary, {}

    def add_row(self, label, *values):
        self.rows[label] = values
        cells = (f"{title}: {format_number(value)}" for title, value in zip(self.columns, values, strict=True))
        print(label, *cells, sep="; ", file=sys.stderr, flush=True)

    def __str__(self):
        rows = dict(self.rows)
        if self.has_summary and rows:
            columns = list(zip(self.columns, np.transpose(list(rows.values())), strict=True))
            for name, summarize in SUMMARIES.items():
                rows[f"**{name}**"] = [summarize(values) if " / " in title else None for title, values in columns]
        lines = [f"| | {' | '.join(self.columns)} |", f"|{'---|' * (len(self.columns) + 1)}"]
        lines += [f"| {label} | {' | '.join(map(format_number, values))} |" for label, values in rows.items()]
        return "\n".join(lines)


def split_page(text, suite_name):
    """Split a page into the text up to the suite's block, the block, and the rest. The markers are outside it."""
    begin, end = f"<!-- begin {suite_name} -->", f"<!-- end {suite_name} -->"
    if text.count(begin) != 1 or text.count(end) != 1 or text.index(begin) > text.index(end):
        raise PageError(f"the page must contain {begin} and then {end}, once each")
    start, stop = text.index(begin) + len(begin), text.index(end)
    return text[:start], text[start:stop], text[stop:]


def list_row_labels(block):
    return re.findall(r"^\| ([^|]+?) \|", block, re.MULTILINE)


def write_block(page_path, suite_name, block):
    """Replace a suite's block atomically, unless the new block lacks a table row that the old one has."""
    prefix, old_block, suffix = split_page(page_path.read_text(encoding="utf-8"), suite_name)
    labels = list_row_labels(block)
    if missing := [label for label in list_row_labels(old_block) if label not in labels]:
        raise PageError(
            f"the results of {suite_name} lack the rows {missing}; "
            f"check --data, or delete those rows from {page_path.name} if the suite no longer has them"
        )
    with open_atomic_writer(page_path) as stream:
        stream.write(f"{prefix}\n\n{block}\n\n{suffix}".encode())
