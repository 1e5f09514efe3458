"""Inferring the number and date formats of a file, and rewriting its cells in canonical form.

Each cell is parsed under two formats, such as decimal point and decimal comma. A cell that is valid under only one
implies that format. A cell with different values under the two is ambiguous, and needs an implied format or an option.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import conversion
from widefit.data.arrow_types import normalize_table
from widefit.data.categories import parse_digest
from widefit.data.periods import AMBIGUOUS_YEAR, CENTURY_MESSAGE
from widefit.data.schema import CURRENCIES, Column, FileFormat, describe_unit_conflict
from widefit.io.format_parsers import (
    AMBIGUOUS_CENTURY_PATTERN,
    PARSERS,
    SHORT_DATE_PATTERN,
    TWO_FIELD_TIME_PATTERN,
    ParsedByFormat,
    extract_units,
    find_implied_formats,
    parse_dates,
    parse_times,
    replace_pattern,
    select_where,
)
from widefit.io.options import ReadOptions, normalize_name
from widefit.utils.errors import RowError

_OPTION_HINTS = {"number": "--decimal . or --decimal ,", "date": "--dates dmy or --dates mdy"}
# Missing value markers that may also be real categories.
_AMBIGUOUS_MISSING_TOKENS = ("na", "none", "nil", "unknown", "missing", "-", "--", ".", "\u2013", "\u2014")
_GROUPED_OR_FRACTION = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}$")
_CELL_PATTERNS = {  # cell patterns that affect how the other cells of their column are parsed
    "integer": r"^[^\d.,]*[1-9]\d{0,2}[^\d.,]*$",
    "amount": r"^[^-\d.,]*([1-8]\d\d?|9[0-8]\d?|99[0-8])[^\d.,]*$",  # an integer that is no flag, such as 1 or -999
    "trailing_zero": r"[.,]\d\d0\D*$",
    "three_field_time": r"^\d+:\d\d:\d\d",
    "time_of_day": r"^(0|\d\d)\d*:\d\d:\d\d",  # a duration that omits zero hours would be neither padded nor so long
    "minutes": r"^((2[5-9]|[3-9]\d|\d{3}):\d\d|24:([1-5]\d|0[1-9])|\d+:\d\d\.\d+)$",  # no time of day
}


def _find_patterns(tokens: Any) -> set[str]:
    return {name for name, pattern in _CELL_PATTERNS.items() if conversion.match_pattern(tokens, pattern).any()}


def _reject_first_invalid(is_invalid: Any, name: str, text: Any, message: str) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise RowError(row, f"column {name!r} holds {text[row].as_py()!r}, {message}")


def _match_category(column: Column, by_normalized_name: dict[str, str | None], value: str) -> str | None:
    """Return the only category that equals `value`, ignoring case, spacing and leading zeros."""
    code = column.find_code(value)
    if code < 0 and (key := normalize_name(value)) in by_normalized_name:
        return by_normalized_name[key]
    if code < 0 and value.isdecimal():  # the category may be a digest
        candidates = {normalize_name(value).zfill(width) for width in range(1, 17)}
        matches = [candidate for candidate in candidates if column.find_code(candidate) >= 0]
        return matches[0] if len(matches) == 1 else None
    return value if code >= 0 else None


def _is_castable(text: Any, arrow_type: Any) -> bool:
    try:
        text.cast(arrow_type)
    except pa.ArrowInvalid:
        return False
    return True


class FormatNormalizer:
    """Rewrites the batches of one file, in order, with canonical numbers, ISO dates and a model's categories.

    Parameters
    ----------
    options : ReadOptions
    separator : str or None
        As in `TableStream`.
    reread_tables : callable or None
        Reads the file from its start, so that later rows can resolve an ambiguous cell. None for a pipe.
    is_online : bool, default=False
        An online model learns new categories, so cells are not matched to those that it had when it was last loaded.
    """

    def __init__(
        self,
        options: ReadOptions,
        separator: str | None,
        reread_tables: Callable[[], Iterator[Any]] | None,
        is_online: bool = False,
    ) -> None:
        self.options, self.separator, self.reread_tables = options, separator, reread_tables
        columns = options.schema.columns if options.schema else ()
        self.training_format = options.schema.file_format if options.schema else FileFormat()
        self.missing_tokens = tuple(dict.fromkeys([*self.training_format.missing_markers, *options.missing]))
        self.is_legacy = bool(options.schema and options.schema.is_legacy)
        self.categorical_columns = {column.name: column for column in columns if column.categories and not is_online}
        self.column_kinds: dict[str, str] = {
            column.name: column.kind for column in columns if column.categories or column.kind != "category"
        }
        self.column_kinds |= dict.fromkeys(options.text_columns, "category")
        self.observed_formats: dict[str, set[str]] = {}  # implied by the cells so far
        self.selected_formats: dict[str, str] = {}  # applied to ambiguous cells
        self.matched_patterns: dict[str, set[str]] = {}  # keys of _CELL_PATTERNS
        self.scanned_formats: dict[str, set[str]] = {}  # implied by the whole file, for columns that needed a scan
        self.rewritten_names: set[str] = set()
        self.assumed_examples: dict[str, str] = {}  # a cell of each column whose decimal mark is only a convention
        # 5% may come back as 0.05 in a file to predict, but not in the rest of a stream.
        self.column_units = {
            name: unit for name, unit in self.training_format.units.items() if is_online or unit in CURRENCIES
        }

    def __call__(self, table: Any) -> Any:
        """Return the next batch in canonical form, with the file's format as metadata."""
        if self.separator is None:
            return self._normalize_typed_table(table)
        texts = {name: self._get_column_text(table, index) for index, name in enumerate(table.column_names)}
        parse_column = cache(lambda name: self._parse_column(name, texts[name]))
        canonical_names = {name for name, text in texts.items() if self._infer_kind(name, text)}
        parsed_names = [name for name in texts if self.column_kinds.get(name) in PARSERS]
        for name in parsed_names:
            if self.column_kinds[name] == "number":
                self._check_unit(name, texts[name], is_canonical=name in canonical_names)
                if name in canonical_names and not self.is_legacy and not self._check_decimal_point(name, texts[name]):
                    canonical_names.remove(name)

        def observe_formats(names: list[str]) -> None:
            for name in names:
                self.observed_formats.setdefault(name, set()).update(find_implied_formats(parse_column(name)))

        observe_formats(rewritable_names := [name for name in parsed_names if name not in canonical_names])
        has_decimal_comma = any(
            "," in formats
            for formats in (
                *self.observed_formats.values(),
                [self.options.decimal],
                map(self._get_training_format, parsed_names),
            )
        )
        if self.separator == ";" or rewritable_names or has_decimal_comma:
            observe_formats(
                [name for name in parsed_names if name in canonical_names and self.column_kinds[name] == "number"]
            )
            rewritable_names = [
                name for name in parsed_names if name not in canonical_names or self.column_kinds[name] == "number"
            ]
        for name, text in texts.items():
            if name in rewritable_names:
                texts[name] = pc.coalesce(self._select_parsed_values(name, text, parse_column(name)), text)
                self.rewritten_names |= set() if texts[name].equals(text) else {name}
            elif self.column_kinds.get(name) == "category":
                texts[name] = self._normalize_categories(name, text)
        self._check_assumptions()
        return self.get_file_format().attach_metadata(
            pa.table([texts[name] for name in table.column_names], table.column_names)
        )

    def _check_unit(self, name: str, text: Any, is_canonical: bool) -> None:
        """Raise RowError at the first number whose unit conflicts with that of earlier rows."""
        if self.is_legacy:
            self.column_units.pop(name, None)
        if is_canonical and name not in self.column_units and any(float(cell.as_py()) for cell in text.drop_null()[:8]):
            self.column_units[name] = ""
        if is_canonical and self.column_units.get(name) == "":
            return
        units = extract_units(text)
        for unit in units.unique().drop_null().to_pylist():
            if message := describe_unit_conflict(self.column_units.get(name, unit), unit):
                _reject_first_invalid(
                    pc.equal(units, unit).fill_null(False).to_numpy(False), name, text, f"and so {message}"
                )
            self.column_units[name] = unit or self.column_units.get(name, "")

    def _check_decimal_point(self, name: str, text: Any) -> bool:
        """Return whether, in cells that parse as floats, a point is certainly no thousands separator."""
        if "." in self.observed_formats.get(name, ()):
            return True
        with_point = text.filter(pc.match_substring(text, "."))
        if not all(_GROUPED_OR_FRACTION.match(cell.as_py()) for cell in with_point):
            self.observed_formats.setdefault(name, set()).add(".")
            return True
        if not len(with_point) and "integer" not in self.matched_patterns.setdefault(name, set()):
            magnitudes = abs(conversion.to_floats(text))
            self.matched_patterns[name] |= {"integer"} if ((magnitudes >= 1) & (magnitudes < 1000)).any() else set()
        return not len(with_point)

    def _scan_file(self, name: str) -> set[str]:
        """Return the formats that the column implies in the whole file, and update `matched_patterns`."""
        if name in self.scanned_formats:
            return self.scanned_formats[name]
        # One pass serves every column that may need it.
        implied_formats: dict[str, set[str]] = {
            column_name: set()
            for column_name, kind in self.column_kinds.items()
            if kind in PARSERS
            and not self.observed_formats.get(column_name)
            and column_name not in self.scanned_formats
        } | {name: set()}
        for table in self.reread_tables() if self.reread_tables else ():
            for index, column_name in enumerate(table.column_names):
                if column_name in implied_formats and not implied_formats[column_name]:
                    tokens = conversion.to_lowercase_text(self._get_column_text(table, index)).unique()
                    self.matched_patterns.setdefault(column_name, set()).update(_find_patterns(tokens))
                    implied_formats[column_name] = find_implied_formats(PARSERS[self.column_kinds[column_name]](tokens))
            if implied_formats[name]:  # the scan stops early, so an empty result is inconclusive
                implied_formats = {column_name: formats for column_name, formats in implied_formats.items() if formats}
                break
        self.scanned_formats |= implied_formats
        return implied_formats[name]

    def _infer_time_unit(self, name: str, text: Any, tokens: Any) -> str:
        """Return whether a time of two fields is "h:mm" or, as `59:59` is beside `1:00:05`, "m:ss"."""
        training_unit = self.training_format.units.get(name)
        has_two_fields = conversion.match_pattern(tokens, TWO_FIELD_TIME_PATTERN)
        known_unit = self.column_units.get(name, training_unit if training_unit in ("h:mm", "m:ss") else None)
        if self.is_legacy or (known_unit is None and not has_two_fields.any()):
            return "h:mm"
        if known_unit != "m:ss":
            self._scan_file(name)
        patterns, unit = self.matched_patterns[name], "h:mm"
        if known_unit == "m:ss" or ("minutes" in patterns and (known_unit != "h:mm" or "three_field_time" in patterns)):
            unit = "m:ss"
        elif "three_field_time" in patterns and "time_of_day" not in patterns and known_unit != "h:mm":
            _reject_first_invalid(has_two_fields, name, text, "which may be h:mm or m:ss. Write every time as h:mm:ss.")
        if message := describe_unit_conflict(unit if known_unit is None else known_unit, unit):
            _reject_first_invalid(
                conversion.match_pattern(tokens, conversion.CLOCK_TIME), name, text, f"and so {message}"
            )
        self.column_units[name] = unit
        return unit

    def _check_assumptions(self) -> None:
        """Raise RowError if the latest rows contradict a decimal mark that was assumed for earlier ones."""
        for name in [name for name in self.assumed_examples if self._may_be_grouped(name)]:
            example = self.assumed_examples.pop(name)
            if self._resolve_format(name, {".", ","}, example) != self.selected_formats[name]:
                message = f"column {name!r} has whole numbers, so the earlier {example!r} may be one too."
                raise RowError(0, f"{message} Use {_OPTION_HINTS['number']}")

    def _get_training_format(self, name: str) -> str | None:
        """Return the column's format in the training file, if that file had the same separator."""
        has_same_separator = self.training_format.separator == self.separator
        return self.training_format.column_formats.get(name) if has_same_separator else None

    def _parse_column(self, name: str, text: Any) -> ParsedByFormat:
        tokens, order = conversion.to_lowercase_text(text), self.options.dates or self._get_training_format(name)
        if self.column_kinds[name] == "number":
            self.matched_patterns.setdefault(name, set()).update(_find_patterns(tokens))
            time_pattern = conversion.COLON_SEPARATED if self.is_legacy else conversion.CLOCK_TIME
            if conversion.match_pattern(tokens, time_pattern).any():
                return parse_times(tokens, self._infer_time_unit(name, text, tokens), self.is_legacy)
            return PARSERS["number"](tokens)
        if not order:
            message = "whose year may come first or last. Use --dates ymd, dmy or mdy"
            _reject_first_invalid(conversion.match_pattern(tokens, SHORT_DATE_PATTERN), name, text, message)
        if not self.is_legacy:
            pattern = rf"^{AMBIGUOUS_YEAR}[-/.]\d+[-/.]\d\d?\b" if order == "ymd" else AMBIGUOUS_CENTURY_PATTERN
            _reject_first_invalid(conversion.match_pattern(tokens, pattern), name, text, f"which {CENTURY_MESSAGE}")
        if order == "ymd":
            tokens = replace_pattern(tokens, r"^(69|[7-9]\d)([-/.]\d+[-/.]\d\d?\b)", r"19\1\2")
            tokens = replace_pattern(tokens, r"^\d\d[-/.]\d+[-/.]\d\d?\b", r"20\0")
            return dict.fromkeys(["ymd", "dmy"], parse_dates(tokens)["dmy"])
        return parse_dates(tokens)

    def get_file_format(self) -> FileFormat:
        """Return the formats inferred so far, merged into those of the training file."""
        observed = {name: min(formats) for name, formats in self.observed_formats.items() if len(formats) == 1}
        units = {} if self.is_legacy else self.column_units.copy()
        return FileFormat(
            self.missing_tokens,
            self.training_format.column_formats | observed | self.selected_formats,
            self.separator,
            units,
            tuple(self.rewritten_names),
        )

    def _normalize_typed_table(self, table: Any) -> Any:
        """Normalize a table with typed columns, to which only the user's missing value markers apply."""
        table = normalize_table(table, self.is_legacy)
        for index, field in enumerate(table.schema if self.missing_tokens else ()):
            column = select_where(
                self._get_column_text(table, index).is_null(), None, conversion.combine_chunks(table.column(index))
            )
            table = table.set_column(index, field.name, column)
        return self.get_file_format().attach_metadata(table)

    def _get_column_text(self, table: Any, column_index: int) -> Any:
        text = conversion.to_text(conversion.combine_chunks(table.column(column_index)))
        return select_where(pc.is_in(text, pa.array(self.missing_tokens)), None, text) if self.missing_tokens else text

    def _infer_kind(self, name: str, text: Any) -> bool:
        """Record the column's kind, and return whether its cells are already canonical numbers or dates."""
        if text.null_count == len(text) or self.column_kinds.get(name) == "category":
            return False
        for kind, arrow_type in (("number", pa.float64()), ("date", pa.timestamp("us"))):
            if self.column_kinds.get(name, kind) == kind and _is_castable(text, arrow_type):
                self.column_kinds[name] = kind
                return True
        if name not in self.column_kinds and len(distinct := conversion.to_lowercase_text(text).unique().drop_null()):
            is_error, is_mostly_valid = conversion.match_pattern(distinct, conversion.SPREADSHEET_ERROR), {}
            for kind, parse_tokens in PARSERS.items():
                is_valid = pc.coalesce(*parse_tokens(distinct).values()).is_valid().to_numpy(False)
                is_mostly_valid[kind] = conversion.is_mostly_true(
                    is_valid | is_error | (kind == "date") & conversion.match_pattern(distinct, SHORT_DATE_PATTERN)
                )
            is_mostly_valid["number"] &= not conversion.are_ratios(distinct)
            self.column_kinds[name] = next((kind for kind in is_mostly_valid if is_mostly_valid[kind]), "category")
        return False

    def _select_parsed_values(self, name: str, text: Any, parsed_by_format: ParsedByFormat) -> Any:
        kind, (first, second) = self.column_kinds[name], parsed_by_format.values()
        requested_format = self.options.decimal if kind == "number" else self.options.dates
        is_ambiguous = pc.not_equal(first, second).fill_null(False)
        if not (format_name := requested_format or self.selected_formats.get(name)) and is_ambiguous.true_count:
            example = text[row := pc.index(is_ambiguous, True).as_py()].as_py()
            if not (format_name := self._resolve_format(name, set(parsed_by_format), example)):
                alternatives = f"{first[row].as_py()} or {second[row].as_py()}"
                raise RowError(
                    row, f"column {name!r} holds {example!r}, which may be {alternatives}. Use {_OPTION_HINTS[kind]}"
                )
        if not format_name:
            return pc.coalesce(first, second)
        self.selected_formats[name] = format_name
        if (
            is_conflicting := pc.and_(parsed_by_format[format_name].is_null(), pc.coalesce(first, second).is_valid())
        ).true_count:
            example = text[row := pc.index(is_conflicting, True).as_py()].as_py()
            reason = "that was requested" if requested_format else "of the other cells"
            option = f"{'--decimal' if kind == 'number' else '--dates'} {format_name}"
            message = f"column {name!r} holds {example!r}, which is not in the format {option} {reason}."
            raise RowError(row, f"{message} Correct it.")
        return parsed_by_format[format_name]

    def _resolve_format(self, name: str, candidate_formats: set[str], example: str) -> str | None:
        """Return the format of the ambiguous cell `example`, or None. docs/files.md lists the order of the tests."""
        is_number, observed = "." in candidate_formats, self.observed_formats[name]
        if self.separator == "" and is_number and "," not in example:  # probably a numeric workbook cell
            return None if "," in observed else "."
        if observed:
            return min(observed) if len(observed) == 1 else None
        file_formats = candidate_formats & set().union(*self.observed_formats.values())
        may_be_list = self.separator == "," and "," in file_formats  # another column's "1,2" need not be a number
        # No decimal format writes both 850 and 1.200, so such a column need not follow the others.
        is_grouped = not self.is_legacy and self.matched_patterns.get(name, set()) >= {"amount", "trailing_zero"}
        if len(file_formats) == 1 and not may_be_list and not (is_grouped and min(file_formats) in example):
            return min(file_formats)
        if is_number and (training_format := self._get_training_format(name)) in candidate_formats:
            return training_format
        is_conventional = is_number and not may_be_list and ("," in example) == (self.separator == ";")
        # With a comma separator, the convention is reliable enough not to scan the whole file first.
        is_reliable = self.is_legacy or (self.separator == "," and not self._may_be_grouped(name))
        if not (is_conventional and is_reliable) and (scanned := self._scan_file(name)):
            return min(scanned) if len(scanned) == 1 else None
        if is_conventional and not self._may_be_grouped(name):
            self.assumed_examples[name] = example
            return "," if "," in example else "."
        if (training_format := self.training_format.column_formats.get(name)) in candidate_formats:
            return training_format
        return "dmy" if "dmy" in candidate_formats and example.count(".") > 1 else None

    def _may_be_grouped(self, name: str) -> bool:
        """Return whether the column has cells like `850` beside `1.200`, whose order a wrong guess would break."""
        required = {"integer", "trailing_zero"} if self.separator == "," else {"integer"}
        return not self.is_legacy and self.matched_patterns.get(name, set()) >= required

    def _normalize_categories(self, name: str, text: Any) -> Any:
        """Match cells to the model's categories, and set missing value markers to null."""
        text = pc.replace_substring(text, "\xa0", " ")
        if column := self.categorical_columns.get(name):
            encoded = conversion.to_category_text(text).dictionary_encode()
            distinct = encoded.dictionary.to_pylist()
            if all(value in column.codes_by_category for value in distinct):
                return text
            by_normalized_name: dict[str, str | None] = {}
            for category in column.categories:
                if not parse_digest(category):
                    key = normalize_name(category)
                    by_normalized_name[key] = None if key in by_normalized_name else category
            matched = pa.array([_match_category(column, by_normalized_name, value) for value in distinct], pa.string())
            unmatched = select_where(
                conversion.to_lowercase_text(encoded.dictionary).is_null(), None, encoded.dictionary
            )
            return pc.coalesce(matched, unmatched).take(encoded.indices)
        if name in self.options.text_columns:
            return text
        missing_tokens = pa.array(
            [token for token in conversion.MISSING_MARKERS if token not in _AMBIGUOUS_MISSING_TOKENS]
        )
        return select_where(pc.is_in(pc.utf8_lower(text), missing_tokens), None, text)
