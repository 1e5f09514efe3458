"""Reading table files with a fitted model's column types and formats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from widefit.data import conversion
from widefit.data.task import cast_labels
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.meta.base import merge_member_schemas, unwrap_first_estimator
from widefit.io.options import ReadOptions
from widefit.io.sources import Partition, find_partitions
from widefit.utils.files import PathLike

FileSource = PathLike | Sequence[PathLike]


def list_sources(source: FileSource) -> list[Any]:
    """Wrap a single path in a list."""
    return list(source) if isinstance(source, list | tuple) else [source]


def find_model_partitions(
    model: Any, source: FileSource, options: ReadOptions, extra_names: Sequence[str] = ()
) -> Iterator[tuple[Partition, list[str]]]:
    """Yield each partition, configured with the model's schema, and the names of its input columns.

    `extra_names` are expected columns that are not inputs, such as targets.
    """
    schema, estimator = merge_member_schemas(model), unwrap_first_estimator(model)
    names = schema.column_names
    if isinstance(estimator, BatchEstimator):
        # In a column that had fractions in training, an ambiguous "1.234" is a fraction too.
        has_fractions = (estimator.input_sample_ % 1 > 0).any(axis=0)
        defaults = {name: "." for name, is_fractional in zip(names, has_fractions, strict=True) if is_fractional}
        file_format = replace(schema.file_format, column_formats=defaults | schema.file_format.column_formats)
        schema = replace(schema, file_format=file_format)
    options = replace(options, expected_names=[*(names if schema.has_names else ()), *extra_names], schema=schema)
    for partition, _ in find_partitions(list_sources(source), options):
        if schema.has_names:
            yield partition, names
        else:  # a model fitted on an array takes the other columns by position
            header = [name for name in next(partition.read_tables()).column_names if name not in extra_names]
            yield partition, names if set(names) <= set(header) else header


class LabeledTable(NamedTuple):
    """Rows with their targets, as `certify` and `Certified.fit` take them.

    Attributes
    ----------
    X, y : pyarrow.Table
        The inputs and the targets.
    groups : pyarrow.Table or None
        The `group` column.
    """

    X: Any
    y: Any
    groups: Any


def read_labeled_table(
    model: Any,
    source: FileSource,
    *,
    target: str | Sequence[str] | None = None,
    group: str | None = None,
    **read_options: Any,
) -> LabeledTable:
    """Read test rows into memory, with the column types, formats and missing value markers that a model stores.

    Parameters
    ----------
    model : estimator
        A fitted widefit regressor or classifier, optionally inside `Certified` or `Monitored`.
    source : path-like or list of path-like
        CSV, Excel or Parquet files, directories or globs.
    target : str or list of str, optional
        The target columns. By default, `model.target_names_`.
    group : str, optional
        A column of group labels.
    **read_options
        `separator`, `encoding`, `sheet`, `header_row`, `decimal`, `dates` and `missing`, as for `fit_table`.

    Returns
    -------
    LabeledTable
        Class labels have the type of `model.classes_`.
    """
    options = ReadOptions.from_options(read_options, "read_labeled_table", ["target", "group"])
    estimator = unwrap_first_estimator(model)
    target_names = [target] if isinstance(target, str) else list(target or estimator.target_names_)
    group_names, classes = [group] if group else [], getattr(estimator, "classes_", None)
    has_text_labels = classes is not None and classes.dtype.kind not in "biuf"
    options = replace(options, text_columns=group_names + (target_names if has_text_labels else []))
    extra_names, tables = target_names + group_names, list[Any]()
    for partition, input_names in find_model_partitions(model, source, options, extra_names):
        tables += partition.read_tables(columns=list(dict.fromkeys(input_names + extra_names)))
    table = pa.concat_tables(tables, promote_options="permissive")
    y = table.select(target_names)
    if classes is not None:
        y = pa.table({target_names[0]: cast_labels(classes, conversion.combine_chunks(y.column(0)), target_names[0])})
    return LabeledTable(table.select(input_names), y, table.select(group_names) if group else None)
