"""Options for reading table files, and matching of column names."""

import codecs
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Self

from widefit.data.schema import Schema
from widefit.utils.errors import InputError
from widefit.utils.validation import create_parameter_error

_USER_OPTIONS = ("separator", "encoding", "sheet", "header_row", "decimal", "dates", "missing")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. The user's options come first; None means that the value is detected."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None  # one-based
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy", "mdy" or "ymd"
    missing: Sequence[str] = ()  # additional missing value markers

    expected_names: Sequence[str] = ()  # columns that the header should have
    text_columns: Sequence[str] = ()  # columns that are never parsed as numbers or dates
    schema: Schema | None = None  # a fitted model's, which fixes the column types
    keep_empty_rows: bool = False  # whether a row of empty cells is a record
    keep_footers: bool = False  # whether a footer row that `schema` can read is a record
    is_growing: bool = False  # whether a writer may still be appending to the file

    @classmethod
    def from_options(
        cls,
        options: dict[str, Any],
        function_name: str = "fit_table",
        keywords: Sequence[str] = ("drop", "categorical", "memory", "scheduler"),
    ) -> Self:
        """Validate the extra keyword arguments of `function_name`, whose own parameters are `keywords`."""
        for name in options.keys() - set(_USER_OPTIONS):
            valid_names = [*keywords, *_USER_OPTIONS]
            matches = get_close_matches(name, valid_names, n=1)
            hint = f"Did you mean {matches[0]!r}?" if matches else f"Its keywords are {', '.join(valid_names)}."
            raise InputError(f"{function_name} has no keyword {name!r}. {hint}")
        return cls(**options)

    def __post_init__(self) -> None:
        checks = {
            "separator": (self.separator in (None, "tab", *",;\t|: ^~"), "one of , ; | : ^ ~ tab, or a space"),
            "decimal": (self.decimal in (None, ".", ","), "'.' or ','"),
            "dates": (self.dates in (None, "dmy", "mdy", "ymd"), "'dmy', 'mdy' or 'ymd'"),
            "header_row": (self.header_row is None or self.header_row in range(1, 10_001), "a row from 1 to 10,000"),
            "missing": (not isinstance(self.missing, str), "a list of strings"),
        }
        for name, (is_valid, allowed) in checks.items():
            if not is_valid:
                raise create_parameter_error(name, getattr(self, name), allowed)
        try:
            codecs.lookup(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError, TypeError):
            raise InputError(f"encoding={self.encoding!r} is not known. Use one such as utf-8 or cp1251.") from None


def normalize_name(text: str) -> str:
    """Return a column name or category without differences in case, spacing and a number's leading zeros."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text.lstrip("0") or "0" if text.isdecimal() else text


def match_column_names(names: Sequence[str], expected_names: Sequence[str]) -> list[str]:
    """Return `names`, with each absent expected name in place of the only name that normalizes to the same text."""
    absent_names, candidate_indices = set(expected_names) - set(names), dict[str, list[int]]()
    if not absent_names:
        return list(names)
    matched_names, expected_set = list(names), set(expected_names)
    for index, name in enumerate(names):
        if name not in expected_set:
            candidate_indices.setdefault(normalize_name(name), []).append(index)
    for name in dict.fromkeys(expected_names):
        if name in absent_names and len(indices := candidate_indices.pop(normalize_name(name), [])) == 1:
            matched_names[indices[0]] = name
    return matched_names
