"""Conversion of one Arrow column to numbers, dates or text, and type inference for text columns.

`values` is an Arrow array, `lowercase` is its `to_lowercase_text`, and `distinct` holds the distinct non-null values of
`lowercase`. `name` is the column name for error messages.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import periods
from widefit.utils.arrays import Array
from widefit.utils.errors import CellParseError, CellTypeError, InputError, RowError

# These mark a missing value only in number and date columns. In a categorical column, "NA" is a category.
_MISSING_ABBREVIATIONS = "na", "n/a", "n.a.", "n.a", "n.d.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "nil", "\\n"
_MISSING_WORDS = "null", "(null)", "none", "missing", "unknown", "(blank)"
MISSING_MARKERS = (*_MISSING_ABBREVIATIONS, *_MISSING_WORDS, "?", "-", "--", ".", "\u2013", "\u2014")
_MISSING_MARKER_ARRAY = pa.array(MISSING_MARKERS)
SPREADSHEET_ERROR = r"^#[a-z/0]+[!?]$|^###+$|^err:\d+$"  # such as #DIV/0!
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_NUMBER_LIKE = r"^[-+−($€£ ]*\d[\d.,'’/ \x{a0}\x{202f}]*(e[-+]?\d+)?[%)€ ]*$"  # noqa: RUF001
INTEGER = r"^[-+]?\d+$"
_LETTER_CODE = r"^[a-z][\w./ -]*\d[a-z]?$|^\d+[a-jln-z]$"  # c168 or 85123a, but not the amounts 12k and 5m
COLON_SEPARATED = r"^\d+(:\d+)+(\.\d+)?$"
CLOCK_TIME = r"^\d{1,3}(:[0-5]\d){1,2}(\.\d+)?$"
_ZONE = r" ?(?P<offset>z|utc|[-+]\d\d(?::?\d\d)?)"
_DATE = rf"^\d{{4}}-\d\d-\d\d([ t]\d\d:\d\d(:\d\d(\.\d{{1,9}})?)?({_ZONE})?)?$"
_OFFSET = rf"(?P<time>:\d\d(?:\.\d+)?){_ZONE}$"
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def combine_chunks(values: Any) -> Any:
    """Return an Arrow array or chunked array as one array."""
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def is_text(data_type: Any) -> bool:
    """Return whether `data_type` is one of Arrow's string types."""
    return bool(
        pa.types.is_string(data_type) or pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type)
    )


def to_floats(values: Any) -> Array:
    """Cast numeric values to a float64 NumPy array, with NaN for null."""
    floats: Array = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return floats


def to_text(values: Any) -> Any:
    """Cast to strings without surrounding whitespace. Empty text and NaN become null, and 3.0 becomes "3"."""
    if pa.types.is_dictionary(values.type):
        return to_text(values.dictionary).take(values.indices)
    if pa.types.is_floating(values.type):
        values = pa.array(to_floats(values), from_pandas=True)
    if values.nbytes >= 2**31 and is_text(values.type):
        raise InputError("A text column holds more than 2 GB. Drop the column or shorten its values.")
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _normalize_unicode(text: Any) -> Any:
    """Normalize to NFC, so that composed and decomposed accented letters are equal."""
    return pc.utf8_normalize(text, "NFC") if pc.string_is_ascii(text).false_count else text


def to_category_text(values: Any) -> Any:
    """Cast to NFC strings in which "3.0" becomes "3": integer columns with missing values are often written so."""
    if pa.types.is_dictionary(values.type):
        return to_category_text(values.dictionary).take(values.indices)
    return pc.replace_substring_regex(_normalize_unicode(to_text(values)), r"^(-?\d+)\.0$", r"\1")


def to_lowercase_text(values: Any) -> Any:
    """Cast to lower-case NFC strings in which `MISSING_MARKERS` become null."""
    lowercase = pc.utf8_lower(_normalize_unicode(to_text(values)))
    return pc.if_else(pc.is_in(lowercase, _MISSING_MARKER_ARRAY), None, lowercase)


def match_pattern(lowercase: Any, pattern: str) -> Array:
    """Return a NumPy mask of the values that match a regular expression. Nulls do not match."""
    is_match: Array = pc.match_substring_regex(lowercase, pattern).fill_null(False).to_numpy(zero_copy_only=False)
    return is_match


def _reject_invalid_cells(
    values: Any, is_invalid: Array, name: str, message: str, error_type: type[RowError] = RowError
) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise error_type(row, f"column {name!r} holds {values[row].as_py()!r}, which {message}")


def _get_validity_mask(lowercase: Any) -> Array:
    is_valid: Array = lowercase.is_valid().to_numpy(zero_copy_only=False)
    return is_valid


def find_first_valid_index(values: Any) -> int:
    """Return the index of the first value that is not missing or a missing marker, or else `len(values)`."""
    values = to_lowercase_text(values) if is_text(values.type) else values
    return int(np.append(~values.is_null(nan_is_null=True).to_numpy(False), True).argmax())


def to_numbers(values: Any, name: str, integer_offset: int = 0) -> Array:
    """Convert to float64, minus `integer_offset`. Booleans are 0 and 1; durations and times of day are in seconds."""
    data_type = values.type
    if is_text(data_type) or pa.types.is_dictionary(data_type):
        return to_numbers(_parse_numbers(values, name), name, integer_offset)
    if pa.types.is_time(data_type):
        return to_floats(values.cast(pa.time64("ns")).cast(pa.int64())) / 1e9
    if pa.types.is_duration(data_type):
        return to_floats(values.cast(pa.int64())) / _TICKS_PER_SECOND[data_type.unit]
    if integer_offset and pa.types.is_integer(data_type):
        decimal_type = pa.decimal128(21)
        return to_floats(pc.subtract(values.cast(decimal_type), pa.scalar(integer_offset, decimal_type)))
    try:
        return to_floats(values) - float(integer_offset)
    except pa.ArrowException as error:
        raise CellTypeError(f"Column {name!r} holds {data_type}, but must hold numbers. Convert or drop it.") from error


def _parse_numbers(values: Any, name: str) -> Any:
    lowercase = to_lowercase_text(values)
    lowercase = pc.if_else(pc.equal(lowercase, "true"), "1", pc.if_else(pc.equal(lowercase, "false"), "0", lowercase))
    message = "is not a number. Write it like 1234.5, or leave the cell empty (for a file, see --missing)."
    _reject_invalid_cells(
        values, _get_validity_mask(lowercase) & ~match_pattern(lowercase, _NUMBER), name, message, CellParseError
    )
    try:
        return lowercase.cast(pa.int64())
    except pa.ArrowInvalid:
        return lowercase.cast(pa.float64())


def to_days(values: Any, name: str, time_zone: str | None, is_legacy: bool = False) -> Array:
    """Convert to days since 1970 in the local time of `time_zone`. A time without a zone is taken as local.

    If `time_zone` is None, each value keeps its own local time, except that format-1 models (`is_legacy`) convert text
    with a UTC offset to UTC.
    """
    if not (pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)):
        values = _parse_dates(values, name, in_utc=is_legacy or time_zone is not None)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    unit = values.type.unit
    if values.type.tz:
        values = pc.local_timestamp(values.cast(pa.timestamp(unit, time_zone or values.type.tz)))
    return to_floats(values.cast(pa.int64())) / (86400 * _TICKS_PER_SECOND[unit])


def _parse_dates(values: Any, name: str, in_utc: bool) -> Any:
    """Parse text as timestamps. Unless `in_utc`, one UTC offset becomes their zone, and several are dropped."""
    lowercase = to_lowercase_text(values)
    is_valid = _get_validity_mask(lowercase)
    if (is_valid & ~match_pattern(lowercase, _DATE)).any():
        has_short_year = match_pattern(lowercase, periods.PERIOD) & match_pattern(
            lowercase, rf"\D{periods.AMBIGUOUS_YEAR}$"
        )
        _reject_invalid_cells(values, has_short_year, name, periods.CENTURY_MESSAGE)
        lowercase = periods.expand_periods(lowercase)
        message = "is not a date. Write it like 2024-12-31 or 2024-12-31 23:59:00, or leave the cell empty."
        _reject_invalid_cells(values, is_valid & ~match_pattern(lowercase, _DATE), name, message, CellParseError)
    lowercase = pc.replace_substring_regex(lowercase, r"(\.\d{6})\d+", r"\1")
    if not (has_offset := match_pattern(lowercase, _OFFSET)).any():
        return _cast_to_timestamps(lowercase, None, values, name)
    _reject_invalid_cells(
        values, is_valid & ~has_offset, name, "has no UTC offset, unlike other rows. Add it, or remove theirs."
    )
    lowercase = pc.replace_substring(pc.replace_substring_regex(lowercase, _OFFSET, r"\1\2"), "utc", "z")
    instants = _cast_to_timestamps(lowercase, "+00:00", values, name)
    if in_utc:
        return instants
    local_times = _cast_to_timestamps(pc.replace_substring_regex(lowercase, _OFFSET, r"\1"), None, values, name)
    offsets = pc.subtract(local_times.cast(pa.int64()), instants.cast(pa.int64())).drop_null().unique()
    if len(offsets) > 1:
        return local_times
    minutes = offsets[0].as_py() // 60_000_000
    return instants.cast(
        pa.timestamp("us", f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}")
    )


def _cast_to_timestamps(lowercase: Any, time_zone: str | None, values: Any, name: str) -> Any:
    text, data_type = pc.utf8_upper(lowercase), pa.timestamp("us", time_zone)
    try:
        return text.cast(data_type)
    except pa.ArrowInvalid:
        for row, cell in enumerate(text):
            try:
                cell.cast(data_type)
            except pa.ArrowInvalid:
                _reject_invalid_cells(
                    values, np.arange(len(text)) == row, name, "is not a valid date or time. Correct it."
                )
        raise


def are_dates(distinct: Any) -> bool:
    """Return whether distinct lower-case values are mostly ISO 8601 dates, months or quarters."""
    is_date = match_pattern(distinct, f"{_DATE}|{periods.PERIOD}")
    return bool(
        is_date.any()
        and is_mostly_true(is_date | match_pattern(distinct, SPREADSHEET_ERROR))
        and not periods.are_year_ranges(distinct)
    )


def _are_zero_padded_codes(lowercase: Any) -> bool:
    """Return whether leading zeros are the column's format, as in postal codes, and not limited to a few cells."""
    is_padded = pc.and_(pc.starts_with(lowercase, "0"), pc.ascii_is_decimal(lowercase)).fill_null(False).to_numpy(False)
    widths = to_floats(pc.binary_length(lowercase))
    is_padded = is_padded & (widths > 1)
    if not is_padded.any() or match_pattern(lowercase, r"^[-+]?\d*\.\d*$").any():
        return False
    is_unpadded = _get_validity_mask(lowercase) & ~is_padded
    if is_unpadded.sum() < max(8, is_padded.sum()):
        return True
    return bool(
        is_padded.sum() > max(1, is_unpadded.sum() / 100) and widths[is_unpadded].min() >= widths[is_padded].min()
    )


def are_letter_codes(lowercase: Any, min_row_count: int = 2) -> bool:
    """Return whether the values are integers and, in `min_row_count` rows or more, codes such as `c168`."""
    texts = lowercase.drop_null()
    # The first 100 values rule out most text columns cheaply.
    if not all(match_pattern(prefix, f"{_LETTER_CODE}|{INTEGER}").all() for prefix in (texts[:100], texts)):
        return False
    return bool(
        (~match_pattern(texts, INTEGER)).sum() >= min_row_count and not match_pattern(texts, periods.PERIOD).any()
    )


def are_ratios(distinct: Any) -> bool:
    """Return whether some value has colons between digits but is not a time, such as `1:1` or `99:99`."""
    return bool((match_pattern(distinct, COLON_SEPARATED) & ~match_pattern(distinct, CLOCK_TIME)).any())


def _are_digit_codes(lowercase: Any, distinct: Any) -> bool:
    """Return whether the values are integers that are usable as categories: few, repeated or of fixed width."""
    is_fixed_width = len(pc.utf8_length(distinct).unique()) == 1
    is_usable = len(distinct) <= 64 or 2 * len(distinct) <= len(lowercase) - lowercase.null_count or is_fixed_width
    return bool(is_usable and match_pattern(distinct, INTEGER).all())


def _are_dotted_months(distinct: Any) -> bool:
    """Return whether all values are like `12.2024`, and one has a zero-padded month, which no number would."""
    return bool(
        pc.starts_with(distinct, "0").true_count
        and all(re.match(periods.DOTTED_MONTH, cell.as_py()) for cell in distinct)
    )


def _are_mostly_numbers(distinct: Any, is_number: Array, is_meant_as_text: bool) -> bool:
    """Return whether the column is numeric except for a few cells, or except for its formatting."""
    is_error = match_pattern(distinct, SPREADSHEET_ERROR)
    if is_meant_as_text and len(distinct) <= 64 and not is_error.any():
        return is_mostly_true(is_number & (is_number & ~match_pattern(distinct, INTEGER)).any())
    is_number_like = is_number | is_error | match_pattern(distinct, _NUMBER_LIKE)
    if len(distinct) > 16:  # fewer, such as "1 year" and "2 years", work well as categories
        is_number_like |= match_pattern(distinct, r"^[-+]?\d[\d.,]*( \S{1,6}|\.\d+[a-zµ°]{1,3})$")
        is_number_like |= match_pattern(distinct, CLOCK_TIME) & (not are_ratios(distinct))
    return is_mostly_true(is_number_like)


def parse_text_column(values: Any, name: str, codes_are_text: bool, in_utc: bool = False) -> Any:
    """Parse a text column as numbers or timestamps, or return it unchanged if it is categorical.

    Digits with leading zeros are categorical, and so are repeated integers if `codes_are_text`. If nearly all values
    are numbers or dates, the others raise `RowError`, because a categorical column would silently lose their order.
    With `in_utc`, times that have a UTC offset are returned in UTC, so that they sort as instants.
    """
    lowercase = to_lowercase_text(values)
    distinct = lowercase.unique().drop_null()
    if not len(distinct):
        return pa.nulls(len(values), pa.float64())
    if _are_zero_padded_codes(lowercase):
        return values
    # In a typed table, only a missing marker or an error cell suggests that a reader failed to parse.
    is_meant_as_text = codes_are_text and lowercase.null_count == to_text(values).null_count
    try:
        if (is_number := match_pattern(distinct, _NUMBER)).all():
            if is_meant_as_text and _are_digit_codes(lowercase, distinct):
                return values
            return _parse_dates(values, name, in_utc) if _are_dotted_months(distinct) else _parse_numbers(values, name)
        if are_dates(distinct):
            return _parse_dates(values, name, in_utc)
        # In a text file, a few letters among numbers that seldom repeat are more likely typing errors than codes.
        min_code_count = 1 if codes_are_text else max(2, len(distinct) // 10 * (2 * len(distinct) > len(lowercase)))
        if are_letter_codes(lowercase, min_code_count):
            return values
        if (
            _are_mostly_numbers(distinct, is_number, is_meant_as_text)
            or match_pattern(distinct, "^(true|false)$").all()
        ):
            return _parse_numbers(values, name)
    except RowError as error:
        hint = "If the column is categorical, use --categorical, or a categorical dtype in a data frame."
        raise RowError(error.row, f"{error.message} {hint}") from None
    return values


def is_mostly_true(is_match: Array) -> bool:
    """Return whether all distinct values match, or at least 8 and 75 % of them.

    The minimum count keeps a few codes and one word, such as 1, 2, 3 and "more", categorical.
    """
    return bool(is_match.all() or (is_match.sum() >= 8 and is_match.mean() >= 0.75))
