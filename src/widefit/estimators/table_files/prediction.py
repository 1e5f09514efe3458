"""Writing the rows of table files with a model's predictions appended."""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import conversion
from widefit.data.schema import FileFormat, Schema
from widefit.data.table import to_table
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.meta.base import unwrap_first_estimator
from widefit.estimators.meta.certified import Certified
from widefit.estimators.table_files.reading import FileSource, find_model_partitions, list_sources
from widefit.io.options import ReadOptions, match_column_names
from widefit.io.output_paths import check_output_path
from widefit.io.writers import get_standard_output, write_tables
from widefit.utils.errors import InputError, RowError
from widefit.utils.files import PathLike, open_atomic_writer


def append_columns(table: Any, new_columns: dict[str, Any]) -> Any:
    """Append columns to an Arrow table. An existing column with a conflicting name gets the suffix " (input)"."""
    names = []
    for name in table.column_names:
        while name in new_columns or (name.endswith(" (input)") and name in names):
            name += " (input)"
        names.append(name)
    return pa.table([*table.columns, *new_columns.values()], [*names, *new_columns])


def _predict_regression_columns(model: Any, X: Any, coverage: float | None) -> dict[str, Any]:
    if isinstance(model, Certified):
        outputs = tuple(model.predict_with_interval(X, coverage))
    else:
        outputs = (model.predict(X), *(model.predict_interval(X) if hasattr(model, "predict_interval") else ()))
    names = unwrap_first_estimator(model).target_names_
    return {
        prefix if len(names) == 1 else f"{prefix}_{name}": values.reshape(len(values), len(names))[:, index]
        for index, name in enumerate(names)
        for prefix, values in zip(("prediction", "lower", "upper"), outputs, strict=False)
    }


def _predict_class_columns(model: Any, X: Any, coverage: float | None) -> dict[str, Any]:
    probabilities, classes = model.predict_proba(X), model.classes_
    columns = {"prediction": classes[probabilities.argmax(axis=1)]}
    if isinstance(model, Certified):
        masks, mask_indices = np.unique(model.predict_set(X, coverage), axis=0, return_inverse=True)
        columns["prediction_set"] = pa.array([" | ".join(map(str, classes[mask])) for mask in masks]).take(mask_indices)
    return columns | {f"probability_{label}": values for label, values in zip(classes, probabilities.T, strict=True)}


def _warn_of_unit_mismatch(estimator: BatchEstimator, X: Any) -> None:
    """Warn if a numeric column's median is more than three training ranges from the training median."""
    schema = estimator.schema_
    encoded = schema.encode_table(to_table(X[:200]))
    for column, training_values, values in zip(schema.columns, estimator.input_sample_.T, encoded.T, strict=True):
        training_values, values = training_values[~np.isnan(training_values)], values[~np.isnan(values)]
        if column.kind != "number" or not len(training_values) or not len(values):
            continue
        low, high, median = training_values.min(), training_values.max(), np.median(values)
        if abs(median - np.median(training_values)) > 3 * (high - low) > 0:
            low, high, median = (float(column.integer_offset) + value for value in (low, high, median))
            message = f"Column {column.name!r} is about {median:g} here, but was {low:g} to {high:g} in training."
            warnings.warn(f"{message} Check its units.", stacklevel=1)


def _substitute_parsed_numbers(table: Any, X: Any, schema: Schema) -> Any:
    """For workbook output, replace the text of the numeric input columns with the values in `X`."""
    names = match_column_names(table.column_names, X.column_names)
    for column in schema.columns:
        if column.kind == "number" and not column.integer_offset and column.name in X.column_names:
            with suppress(pa.ArrowException):  # a column with non-numeric text is unchanged
                index, numbers = names.index(column.name), X[column.name].cast(pa.float64())
                if not (np.abs(numbers.to_numpy()) >= 1e15).any():  # longer numbers would lose digits
                    table = table.set_column(index, table.column_names[index], numbers)
    return table


def _remove_thousands_points(table: Any, X: Any) -> Any:
    """For text output, whose decimal mark is the point: 1.200 from a decimal-comma column would read back as 1.2."""
    names, formats = match_column_names(table.column_names, X.column_names), FileFormat.from_tables(X).column_formats
    for name in X.column_names:
        if formats.get(name) == "," and conversion.is_text((text := table.column(index := names.index(name))).type):
            # The decimal mark may be the training file's, so each cell is compared with its parsed value.
            is_large = pc.match_substring_regex(X[name].cast(pa.string()), r"^[-+]?\d{4}").fill_null(False)
            is_grouped = pc.match_substring_regex(text, r"^\D*[1-9]\d{0,2}(\.\d{3})+(,\d+)?\D*$")
            text = pc.if_else(pc.and_(is_large, is_grouped), pc.replace_substring(text, ".", ""), text)
            table = table.set_column(index, table.column_names[index], text)
    return table


def _generate_output_tables(
    model: Any, source: FileSource, options: ReadOptions, coverage: float | None, is_workbook: bool
) -> Iterator[Any]:
    estimator, header = unwrap_first_estimator(model), list[str]()
    predict_columns = _predict_class_columns if hasattr(estimator, "classes_") else _predict_regression_columns
    for partition, input_names in find_model_partitions(model, source, options):
        row_offset = 0
        for table, X in partition.read_table_pairs(columns=input_names):
            header = header or table.column_names
            table = table.rename_columns(match_column_names(table.column_names, header))
            if sorted(header) != sorted(table.column_names):
                raise InputError(f"{partition.name} has other columns than the first file. Give all the same columns.")
            try:
                new_columns = predict_columns(model, X, coverage)
            except RowError as error:
                raise partition.locate_row_error(error, row_offset) from None
            if not row_offset and len(X) and isinstance(estimator, BatchEstimator):
                _warn_of_unit_mismatch(estimator, X)
            if is_workbook:
                table = _substitute_parsed_numbers(table, X, estimator.schema_)
            else:
                table = _remove_thousands_points(table, X)
            row_offset += len(table)
            yield append_columns(table if header == table.column_names else table.select(header), new_columns)


def write_predictions(
    model: Any, source: FileSource, output: PathLike | None, *, coverage: float | None = None, **read_options: Any
) -> None:
    """Write every row of table files with its predictions appended, as `widefit predict` does.

    The files are read in batches, with the column types and formats that the model stores.

    Parameters
    ----------
    model : estimator
        A fitted widefit regressor or classifier, optionally inside `Certified` or `Monitored`.
    source : path-like or list of path-like
        CSV, Excel or Parquet files, directories or globs, or `"-"` for standard input.
    output : path-like or None
        The suffix selects the format: .xlsx, .parquet, .tsv or otherwise CSV; .gz compresses text. A failure leaves an
        existing file unchanged. None writes CSV to standard output.
    coverage : float, optional
        The coverage of a `Certified` model's intervals or sets. By default, the model's.
    **read_options
        `separator`, `encoding`, `sheet`, `header_row`, `decimal`, `dates` and `missing`, as for `fit_table`.

    Raises
    ------
    InputError
        If a file cannot be parsed, `output` is one of the inputs, or `coverage` is given for an uncertified model.
    """
    options = ReadOptions.from_options(read_options, "write_predictions", ["coverage"])
    if coverage is not None and not isinstance(model, Certified):
        raise InputError("`coverage` needs a certified model, from `Certified`, `widefit fit` or `widefit certify -o`.")
    if output is not None:
        check_output_path(output, *list_sources(source))
    path, options = Path(output or "-"), replace(options, keep_empty_rows=True, keep_footers=True)
    tables = _generate_output_tables(model, source, options, coverage, is_workbook=path.suffix.lower() == ".xlsx")
    with nullcontext(get_standard_output()) if output is None else open_atomic_writer(output) as stream:
        write_tables(tables, stream, path)
