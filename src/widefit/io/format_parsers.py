"""Parsing localized numbers and dates under both candidate formats: decimal point or comma, day or month first."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import conversion
from widefit.data.periods import AMBIGUOUS_YEAR, MONTH_NUMBERS
from widefit.utils.arrays import Array

ParsedByFormat = dict[str, Any]  # canonical text under each format, with null for cells that are invalid in it

_CLOCK_PATTERN = r"(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:\.\d+)?))?"
_DATE_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ] ?(?P<c>\d{1,4})"
    rf"(?:(?:,? +|t){_CLOCK_PATTERN} ?(?P<half>[ap]m)?(?P<zone>z|utc|[-+]\d\d:?\d\d)?)?$"
)
SHORT_DATE_PATTERN = r"^\d\d-\d\d-\d\d\b"
_GROUP_SEPARATOR_PATTERN = r"[ '\x{2019}\x{a0}\x{2009}\x{202f}]"
_UNIT_SYMBOL_PATTERN = r"[$€£¥₹%]"
AMBIGUOUS_CENTURY_PATTERN = rf"^[^:]*[\da-z][-/., ]+{AMBIGUOUS_YEAR}($|[, t])"
TWO_FIELD_TIME_PATTERN = r"^\d+:\d\d(\.\d+)?$"


def select_where(mask: Any, values: Any, otherwise: Any = None) -> Any:
    """Return `values` where `mask` is true, and `otherwise` elsewhere."""
    return pc.if_else(mask, values, otherwise)


def replace_pattern(text: Any, pattern: str, replacement: str) -> Any:
    """Replace each match of a regular expression in an Arrow string array."""
    return pc.replace_substring_regex(text, pattern, replacement)


def _concatenate_text(*parts: Any) -> Any:
    return pc.binary_join_element_wise(*parts, "")


def extract_units(tokens: Any) -> Any:
    """Return each number's currency or percent sign, "" if it has none, and null for zero and for other text."""
    symbols = pc.extract_regex(tokens, f"(?P<symbol>{_UNIT_SYMBOL_PATTERN})").flatten()[0]
    has_no_unit = conversion.match_pattern(tokens, r"^[-+(\d., ']*[1-9][\d., ']*(e[-+]?\d+|[-)])?$")
    return select_where(has_no_unit, "", select_where(conversion.match_pattern(tokens, r"\d"), symbols))


def parse_times(tokens: Any, unit: str, is_legacy: bool = False) -> ParsedByFormat:
    """Parse times as seconds. `unit`, "h:mm" or "m:ss", applies to two fields; three are always h:mm:ss."""
    valid = select_where(
        conversion.match_pattern(tokens, f"^{_CLOCK_PATTERN}$" if is_legacy else conversion.CLOCK_TIME), tokens
    )
    valid = replace_pattern(valid, TWO_FIELD_TIME_PATTERN, r"0:\0") if unit == "m:ss" else valid
    fields = pc.extract_regex(valid, r"^(?P<h>\d+):(?P<m>[\d.]+)(?::(?P<s>[\d.]+))?$").flatten()
    hours, minutes, seconds = map(_parse_digits, fields)
    total = pa.array(3600 * hours + 60 * minutes + np.nan_to_num(seconds), from_pandas=True)
    return dict.fromkeys(".,", total.cast(pa.string()))


def _parse_numbers(tokens: Any) -> ParsedByFormat:
    """Parse numbers under each decimal mark. A currency sign is dropped, and 5% is 0.05."""
    if conversion.match_pattern(tokens, conversion.CLOCK_TIME).any():
        return parse_times(tokens, "h:mm")
    is_percentage = conversion.match_pattern(tokens, "%")
    tokens = replace_pattern(tokens, rf"^([-+(]?){_UNIT_SYMBOL_PATTERN}{_GROUP_SEPARATOR_PATTERN}*", r"\1")
    tokens = replace_pattern(tokens, rf"{_GROUP_SEPARATOR_PATTERN}*{_UNIT_SYMBOL_PATTERN}(\)?)$", r"\1")
    tokens = replace_pattern(replace_pattern(tokens, r"^\((.*)\)$|^(\d.*)-$", r"-\1\2"), r"^\x{2212}", "-")
    has_spaced_groups = pc.match_substring_regex(
        tokens, rf"^[-+]?\d{{1,3}}({_GROUP_SEPARATOR_PATTERN}\d{{3}})+([.,]\d+)?$"
    )
    tokens = select_where(has_spaced_groups, replace_pattern(tokens, _GROUP_SEPARATOR_PATTERN, ""), tokens)
    parsed_by_format = {}
    for decimal_mark, group_mark in ((".", ","), (",", ".")):
        thousands = rf"[1-9]\d{{0,2}}([{group_mark}]\d{{3}})+"
        lakhs = rf"[1-9]\d?([{group_mark}]\d\d)+[{group_mark}]\d{{3}}"  # Indian grouping, as in 12,34,567
        mantissa = rf"(\d+|{thousands}|{lakhs})([{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
        is_valid = pc.match_substring_regex(tokens, rf"^[-+]?({mantissa})(e[-+]?\d+)?$")
        canonical = pc.replace_substring(pc.replace_substring(tokens, group_mark, ""), decimal_mark, ".")
        parsed_by_format[decimal_mark] = select_where(
            is_valid, select_where(is_percentage, _concatenate_text(canonical, "e-2"), canonical)
        )
    return parsed_by_format


def _parse_digits(text: Any) -> Array:
    return conversion.to_floats(select_where(pc.match_substring_regex(text, r"^\d"), text))


def _parse_month_names(text: Any) -> Array:
    indices = pc.index_in(text, pa.array(list(MONTH_NUMBERS)))
    return conversion.to_floats(pa.array(list(MONTH_NUMBERS.values())).take(indices))


def parse_dates(tokens: Any) -> ParsedByFormat:
    """Parse dates into ISO 8601, day first and month first. A two-digit year comes last, and is 1969 to 2068."""
    first_text, _, second_text, third_text, *time_fields = pc.extract_regex(tokens, _DATE_PATTERN).flatten()
    hour_text, minutes, seconds, meridiem, zone = time_fields
    first_month, second_month = map(_parse_month_names, (first_text, second_text))
    first, second, third, hour = map(_parse_digits, (first_text, second_text, third_text, hour_text))
    is_year_first = conversion.to_floats(pc.utf8_length(first_text)) * np.isfinite(first) == 4
    third_length = conversion.to_floats(pc.utf8_length(third_text))
    year = np.select(
        [is_year_first, third_length == 2, third_length == 4], [first, (third + 31) % 100 + 1969, third], np.nan
    )
    is_afternoon = conversion.match_pattern(meridiem, "p")
    hour = np.where(conversion.match_pattern(meridiem, "m"), hour % 12 + 12 * is_afternoon, hour)

    def pad_digits(numbers: Array, width: int = 2) -> Any:
        return pc.utf8_lpad(pa.array(numbers, from_pandas=True).cast(pa.int64()).cast(pa.string()), width, "0")

    clock = _concatenate_text(
        " ", pad_digits(hour), ":", minutes, replace_pattern(seconds, "^(.)", r":\1"), replace_pattern(zone, "utc", "z")
    ).fill_null("")
    year[conversion.match_pattern(tokens, r"^(\d\.\d+|\d+\.\d)\.\d\d$")] = np.nan  # a version, such as 1.2.10
    parsed_by_format = {}
    for format_name, (day, month) in {"dmy": (first, second), "mdy": (second, first)}.items():
        day = np.select([is_year_first, first_month > 0, second_month > 0], [third, second, first], day)
        month = np.select(
            [first_month > 0, second_month > 0, is_year_first], [first_month, second_month, second], month
        )
        is_valid = (day >= 1) & (day <= 31) & (month >= 1) & (month <= 12)
        parsed_by_format[format_name] = select_where(
            is_valid, _concatenate_text(pad_digits(year, 4), "-", pad_digits(month), "-", pad_digits(day), clock)
        )
    return parsed_by_format


PARSERS = {"number": _parse_numbers, "date": parse_dates}


def find_implied_formats(parsed_by_format: ParsedByFormat) -> set[str]:
    """Return the formats under which some cell is valid while it is invalid under the other."""
    (first_format, first), (second_format, second) = parsed_by_format.items()
    return {
        format_name
        for format_name, parsed, alternative in ((first_format, first, second), (second_format, second, first))
        if parsed.filter(alternative.is_null()).is_valid().true_count
    }
