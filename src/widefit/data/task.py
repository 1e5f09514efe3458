"""Inference of the task, regression or classification, from the target column of a file."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import conversion
from widefit.data.labels import read_labels
from widefit.data.targets import read_targets
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, RowError


def are_text_labels(values: Any, name: str, task: str) -> bool:
    """Return whether an Arrow array holds boolean or string class labels, and not numbers."""
    if pa.types.is_boolean(values.type) or pa.types.is_dictionary(values.type):
        return True
    if not conversion.is_text(values.type):
        return False
    if not pc.match_substring_regex(values, r"(?i)^\s*(true|false|)\s*$").false_count:
        return True
    try:
        return conversion.is_text(conversion.parse_text_column(values, name, codes_are_text=False).type)
    except RowError:
        return task == "classification"


def cast_labels(classes: Array, column: Any, name: str) -> Any:
    """Cast a file's labels, an Arrow array, to the dtype of a model's `classes`."""
    text = conversion.to_text(column)
    if classes.dtype.kind not in "biuf":
        return text
    numbers = np.nan_to_num(conversion.to_numbers(text, name))
    for row in np.flatnonzero(numbers.clip(-1e15, 1e15).astype(classes.dtype) != numbers)[:1]:
        raise RowError(int(row), f"the label {text[row].as_py()!r} is not a valid {classes.dtype}. Correct the cell.")
    return pa.array(numbers.astype(classes.dtype), mask=text.is_null().to_numpy(False))


def _are_class_numbers(distinct: Array, row_count: int) -> bool:
    """Return whether sorted integers look like classes: two, or up to ten consecutive from 0 or 1, that repeat."""
    is_consecutive = distinct[0] in (0, 1) and np.ptp(distinct) < len(distinct)
    return 2 <= len(distinct) <= min(10, row_count / 5) and (len(distinct) == 2 or bool(is_consecutive))


def infer_target(y: Any, task: str) -> tuple[Any, bool]:
    """Return an Arrow table of targets with inferred types, and whether the task is classification.

    `task` is "regression", "classification" or "auto".
    """
    if task == "classification" and y.num_columns > 1:
        raise InputError("Classification takes one --target. Fit a model for each.")
    name, column = y.column_names[0], conversion.combine_chunks(y.column(0))
    may_classify = task != "regression" and y.num_columns == 1 and len(y) > 0
    if may_classify and are_text_labels(column, name, task):
        labels = pa.table({name: conversion.to_text(column)})
        read_labels(labels, len(y))  # report a missing label while row indices still match the file
        return labels, True
    values, names, _ = read_targets(y, len(y))
    is_integral = not (values % 1).any() and np.abs(values).max(initial=0) < 2**53
    if may_classify and (task == "classification" or (is_integral and _are_class_numbers(np.unique(values), len(y)))):
        return pa.table({name: values[:, 0].astype(np.int64) if is_integral else conversion.to_text(column)}), True
    return pa.table(list(values.T), names), False
