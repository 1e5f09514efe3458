"""Validation and encoding of class labels."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from widefit.data import conversion
from widefit.data.table import is_frame, to_array, to_table
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, RowError


class Labels(NamedTuple):
    """Class labels as indices into the sorted classes."""

    classes: Array  # (class_count,)
    codes: Array  # (row_count,)
    name: str


def is_labels(y: Any) -> bool:
    """Return whether `y` is one column of strings."""
    values = to_array(y)
    return values.size == len(values) and any(isinstance(value, str) for value in values.flat[:100])


def read_labels(y: Any, row_count: int) -> Labels:
    """Validate `y` as `row_count` class labels, and encode them."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    name = to_table(y).column_names[0] if is_frame(y) else getattr(y, "name", None)
    name, values = name if isinstance(name, str) and name else "y", to_array(y)
    if values.ndim == 2 and values.shape[1] == 1:
        if not is_frame(y):
            from sklearn.exceptions import DataConversionWarning

            warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, 3)
        values = values[:, 0]
    if values.shape != (row_count,):
        raise InputError(f"y must have one label for each of the {row_count} rows of X, but has shape {values.shape}.")

    if str(getattr(getattr(getattr(y, "cat", None), "categories", None), "dtype", "")).startswith("interval"):
        values = to_array(y.cat.rename_categories(str))
    for row in np.flatnonzero(conversion.to_text(to_table(values[:, None]).get_column(0)).is_null())[:1]:
        raise RowError(int(row), f"the label {name!r} is missing (NaN). Drop the row or give it a label.")
    try:
        classes, codes = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise InputError(f"{name!r} mixes labels of different types. Use only strings, or only numbers.") from error
    if classes.dtype == object and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())
    is_categorical = str(getattr(y, "dtype", "")).lower().startswith("categor")
    if classes.dtype.kind == "f" and not is_categorical:
        for row in np.flatnonzero((np.isinf(classes) | (classes != np.floor(classes)))[codes])[:1]:
            raise RowError(
                int(row),
                f"{name!r} is {values[row]}. Unknown label type: continuous or infinite. Use a regressor, or write the "
                "labels as text.",
            )
    return Labels(classes, codes, name)
