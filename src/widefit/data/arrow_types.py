"""Conversion of flat Arrow types to those that Arrow's compute kernels (take, filter, rank, cast) all support."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from widefit.data.conversion import combine_chunks

_SECONDS_PER_MONTH = 365.2425 * 86400 / 12
_COMMON_TYPE_IDS = {pa.type_for_alias(name).id for name in ("f8", "f4", "i8", "i4", "string", "large_string")}


def _convert_cells_to_text(cells: list[Any]) -> Any:
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())


def _decode_binary(values: Any) -> Any:
    """Decode as UTF-8. Other bytes are escaped, so that distinct values stay distinct."""
    values = values.cast(pa.large_binary())
    try:
        return values.cast(pa.large_string())
    except pa.ArrowInvalid:
        cells = values.to_pylist()
        return _convert_cells_to_text([c if c is None else c.decode("utf-8", "backslashreplace") for c in cells])


def _unwrap_extension(values: Any, is_legacy: bool) -> Any:
    name = values.type.extension_name
    if name == "pandas.period" and not is_legacy:
        return pa.array(values.to_pandas().dt.to_timestamp())
    if name == "pandas.interval":
        return _convert_cells_to_text(values.to_pandas().to_numpy(object, na_value=None).tolist())
    if name == "arrow.uuid":
        return _convert_cells_to_text(values.to_pylist())
    return values.storage.cast(pa.bool_()) if name == "arrow.bool8" else normalize_array(values.storage)


def normalize_array(values: Any, is_legacy: bool = False) -> Any:
    """Return an Arrow array or chunked array as one array of a fully supported type. Nested types are unchanged.

    With `is_legacy`, a pandas period is its ordinal, as format-1 models read it; otherwise it is its start time.
    """
    values = combine_chunks(values)
    data_type = values.type
    if data_type.id in _COMMON_TYPE_IDS:
        return values
    if isinstance(data_type, pa.BaseExtensionType):
        return _unwrap_extension(values, is_legacy)
    if pa.types.is_dictionary(data_type):
        dictionary = normalize_array(values.dictionary, is_legacy)
        if dictionary.type == data_type.value_type:
            return values
        return pa.DictionaryArray.from_arrays(values.indices, dictionary)
    if pa.types.is_run_end_encoded(data_type):
        runs = pa.RunEndEncodedArray.from_arrays(values.run_ends, normalize_array(values.values, is_legacy))
        return pc.run_end_decode(runs.slice(values.offset, len(values)))
    if pa.types.is_string_view(data_type):
        return values.cast(pa.large_string())
    if data_type in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(data_type):
        return _decode_binary(values)
    if pa.types.is_float16(data_type):
        return values.cast(pa.float32())
    if pa.types.is_decimal(data_type) and data_type.bit_width < 128:
        return values.cast(pa.decimal128(data_type.precision, data_type.scale))
    if pa.types.is_interval(data_type):
        intervals = values.to_pylist()
        seconds = [i and i.months * _SECONDS_PER_MONTH + i.days * 86400 + i.nanoseconds / 1e9 for i in intervals]
        return pa.array(seconds, pa.float64())
    return values


def normalize_table(table: Any, is_legacy: bool = False) -> Any:
    """Apply `normalize_array` to every column of an Arrow table, keeping the table's metadata."""
    for index, data_type in enumerate(table.schema.types):
        if data_type.id not in _COMMON_TYPE_IDS:
            table = table.set_column(index, table.field(index).name, normalize_array(table.column(index), is_legacy))
    return table
