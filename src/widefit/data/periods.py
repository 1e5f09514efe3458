"""Months and quarters, such as `2024-01` and `2010 Q4`, as the ISO 8601 dates of their first days."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH_NUMBERS = {name[:length]: index + 1 for index, name in enumerate(_MONTHS) for length in (3, 4, 9)}
# Two-digit years are 1969 to 2039. The others are as likely to be past as future.
AMBIGUOUS_YEAR = r"([45]\d|6[0-8])"
CENTURY_MESSAGE = "has a two-digit year whose century is ambiguous. Write the years with four digits."

_YEAR, _SHORT_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)", r"(?P<year>\d\d)"
_MONTH, _QUARTER = r"(?P<month>0?[1-9]|1[0-2])", r"(?P<quarter>[1-4])"
_MONTH_NAME = rf"(?P<month>{'|'.join(MONTH_NUMBERS)})\.?"
_FORMATS = (
    rf"{_YEAR}(?:[-/]|[- ]?m){_MONTH}",
    rf"{_MONTH}[-/]{_YEAR}",
    rf"{_YEAR}[-/ ]?{_MONTH_NAME}",
    rf"{_MONTH_NAME}[-/,]? ?{_YEAR}",
    rf"{_MONTH_NAME}(?:[-/]| ?'){_SHORT_YEAR}",
    rf"(?:fy ?)?{_YEAR}[-/.:_ ]?(?:q|qtr ?|quarter ){_QUARTER}",
    rf"(?:q|qtr ?|quarter ){_QUARTER}[-/.,_]? ?(?:fy ?)?{_YEAR}",
    rf"q{_QUARTER}(?:[-/ ]| ?'){_SHORT_YEAR}",
    rf"{_QUARTER}q[-/ ]?{_YEAR}",
    rf"{_QUARTER}q ?'?{_SHORT_YEAR}",
)
PERIOD = "^(" + "|".join(re.sub(r"\?P<\w+>", "?:", pattern) for pattern in _FORMATS) + ")$"
# Also a valid number, so it is a month only in a column that is known to hold dates or has a zero-padded month.
DOTTED_MONTH = r"^(?P<month>0[1-9]|1[0-2])\.(?P<year>(?:19|20)\d\d)$"
_PARSERS = [re.compile(pattern) for pattern in (*_FORMATS, DOTTED_MONTH)]


def _format_first_day(period: str) -> str:
    match = next(filter(None, (parser.fullmatch(period) for parser in _PARSERS)))
    fields = match.groupdict()
    year = int(fields["year"]) if len(fields["year"]) == 4 else (int(fields["year"]) + 31) % 100 + 1969
    if "quarter" in fields:
        return f"{year}-{3 * int(fields['quarter']) - 2:02}-01"
    return f"{year}-{MONTH_NUMBERS.get(fields['month']) or int(fields['month']):02}-01"


def expand_periods(lower: Any) -> Any:
    """Replace each month or quarter in an Arrow array of lower-case text by its first day."""
    periods = lower.filter(pc.match_substring_regex(lower, f"{PERIOD}|{DOTTED_MONTH}")).unique()
    if not len(periods):
        return lower
    first_days = pa.array(map(_format_first_day, periods.to_pylist()), lower.type)
    return pc.coalesce(first_days.take(pc.index_in(lower, periods)), lower)


def are_year_ranges(distinct: Any) -> bool:
    """Return whether all values of an Arrow array are like `2011-12` and `2012-13`, and some cannot be months."""
    if pc.match_substring_regex(distinct, r"^\d{4}[-/]\d\d$").false_count:
        return False
    pairs = [(int(value[:4]), int(value[5:])) for value in distinct.to_pylist()]
    return all((start + 1) % 100 == end for start, end in pairs) and any(not 1 <= end <= 12 for _, end in pairs)
