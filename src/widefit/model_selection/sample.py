"""Inputs and targets in any container that a scikit-learn estimator accepts, and subsets of their rows."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import _safe_indexing

from widefit.conformal.scores import compute_row_errors
from widefit.data.arrow_types import normalize_array, normalize_table
from widefit.data.labels import read_labels
from widefit.data.schema import Schema, declare_categories, infer_schema
from widefit.data.table import compute_if_lazy, is_frame, to_array, to_table
from widefit.data.targets import align_targets, read_targets, read_weights
from widefit.training.out_of_core import OutOfCoreData
from widefit.utils.arrays import Array
from widefit.utils.device import is_tensor
from widefit.utils.errors import InputError, OutlierWarning, remap_row_errors


def make_indexable(data: Any) -> Any:
    """Compute a Dask collection, and convert the Arrow types that have no `take` kernel."""
    data = compute_if_lazy(data)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return normalize_array(data)
    if isinstance(data, pa.Table | pa.RecordBatch) or (is_frame(data) and not hasattr(data, "__getitem__")):
        return normalize_table(pa.table(data))
    if hasattr(data, "iloc") and data.ndim == 1 and hasattr(data.dtype, "pyarrow_dtype"):
        values = normalize_array(pa.array(data))
        return type(data)(values, data.index, type(data.dtype)(values.type), data.name)
    if hasattr(data, "isetitem") and any(is_arrow := [hasattr(dtype, "pyarrow_dtype") for dtype in data.dtypes]):
        data = data.copy(deep=False)
        for index in np.flatnonzero(is_arrow):
            data.isetitem(index, make_indexable(data.iloc[:, index]).array)
    return data


def take_rows(data: Any, row_indices: Array) -> Any:
    """Select rows, keeping the type of container where it supports indexing."""
    if isinstance(data := make_indexable(data), pa.Table | pa.Array):
        return data.take(row_indices)
    if is_tensor(data):
        return to_array(data)[row_indices]
    if hasattr(data, "tocsr"):
        return data.tocsr()[row_indices]
    is_sequence = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    return _safe_indexing(data if is_sequence else np.asarray(data), row_indices)


def select_parameter_rows(parameters: dict[str, Any], row_indices: Array, row_count: int) -> dict[str, Any]:
    """Return the fit parameters, with those of length `row_count` reduced to `row_indices`."""
    return {
        name: take_rows(value, row_indices) if np.shape(value)[:1] == (row_count,) else value
        for name, value in parameters.items()
    }


def find_weights(parameters: dict[str, Any], row_count: int) -> Array | None:
    """Return the sample weights among the fit parameters: the last ones, if several pipeline steps have them."""
    weights = [
        value for name, value in parameters.items() if name.split("__")[-1] == "sample_weight" and value is not None
    ]
    return read_weights(weights[-1], row_count) if weights else None


def is_classification_model(model: Any) -> bool:
    """Return whether `model` is a classifier, by its scikit-learn tags or, without those, by its attributes."""
    if not hasattr(model, "__sklearn_tags__") or not (is_classifier(model) or is_regressor(model)):
        if not hasattr(model, "predict"):
            raise InputError(f"{type(model).__name__} has no `predict` method. Use a regressor or a classifier.")
        return hasattr(model, "classes_") or hasattr(model, "predict_proba")
    return bool(is_classifier(model))


class LabeledSample(NamedTuple):
    """`X` and `y` in the caller's containers, for the estimator, together with their parsed forms."""

    X: Any
    y: Any
    Y: Array  # (row_count, target_count); for classification, each row's index into `classes`
    target_names: tuple[str, ...]
    classes: Array | None
    is_single_output: bool
    schema: Schema | None  # None if `X` is not a table
    encoded: Any  # `X`, encoded by `schema`

    def get_category_names(self) -> list[str]:
        """Return the categorical columns' names. A subset of a column with 1, 2 and "A" could be typed as numeric."""
        return [column.name for column in self.schema.columns if column.kind == "category"] if self.schema else []

    def get_targets(self, row_indices: Array) -> Array:
        """Return the targets or class labels, of shape (len(row_indices), target_count)."""
        return self.Y[row_indices] if self.classes is None else self.classes[self.Y[row_indices]]

    def fit_estimator(
        self, estimator: Any, row_indices: Array, parameters: dict[str, Any], out_of_core: OutOfCoreData | None = None
    ) -> Any:
        """Fit a clone of `estimator` on `row_indices`. With `out_of_core`, it must be a batch estimator."""
        parameters = select_parameter_rows(parameters, row_indices, len(self.Y))
        # The estimator's outlier indices are relative to the subset. `Certified` reports them relative to the table.
        with (
            remap_row_errors(row_indices),
            declare_categories(self.get_category_names()),
            warnings.catch_warnings(action="ignore", category=OutlierWarning),
        ):
            model, X, y = clone(estimator), take_rows(self.X, row_indices), take_rows(self.y, row_indices)
            return model._fit_dataset(X, y, out_of_core, **parameters) if out_of_core else model.fit(X, y, **parameters)

    def predict_rows(self, model: Any, row_indices: Array) -> Array:
        """Return predictions of shape (len(row_indices), target_count)."""
        with remap_row_errors(row_indices):
            return np.asarray(model.predict(take_rows(self.X, row_indices))).reshape(len(row_indices), -1)

    def compute_errors(self, predicted: Array, row_indices: Array) -> Array:
        """Return absolute errors or 0-1 losses, shaped like `predicted`. A NaN prediction has an infinite error."""
        if predicted.shape[1] != self.Y.shape[1]:
            raise InputError(
                f"y has {self.Y.shape[1]} targets, but the model has {predicted.shape[1]}. Pass the model's targets."
            )
        errors = compute_row_errors(self.get_targets(row_indices), predicted, self.classes is not None)
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def read_sample(X: Any, y: Any, is_classification: bool) -> LabeledSample:
    """Validate `y`, and encode `X` if it is a table."""
    X, y = make_indexable(X), make_indexable(y)
    if not hasattr(X, "shape") and not hasattr(X, "__len__"):
        X = np.asarray(X)
    try:
        schema: Schema | None = infer_schema(table := to_table(X))
        encoded = schema and schema.encode_table(table)
    except InputError:  # such as documents or images, which the estimator may accept
        schema = encoded = None
    row_count = X.shape[0] if getattr(X, "shape", ()) else len(X)
    if not row_count:
        raise InputError("X has 0 rows. At least one is required.")
    if is_classification:
        labels = read_labels(y, row_count)
        return LabeledSample(X, y, labels.codes[:, None], (labels.name,), labels.classes, True, schema, encoded)
    Y, names, is_single_output = read_targets(y, row_count)
    return LabeledSample(X, y, Y, tuple(names), None, is_single_output, schema, encoded)


def align_sample(model: Any, sample: LabeledSample) -> LabeledSample:
    """Return `sample` with its targets in the order of the model's, and check the type of its class labels."""
    model_classes = np.asarray(getattr(model, "classes_", []))
    if (
        sample.classes is not None
        and len(model_classes)
        and (model_classes.dtype.kind in "OUS") != (sample.classes.dtype.kind in "OUS")
    ):
        actual, expected = sample.classes.tolist()[0], model_classes.tolist()[0]
        raise InputError(f"y has labels like {actual!r}, but the model's are like {expected!r}. Use the same type.")
    expected_names = tuple(getattr(model, "target_names_", ()))
    Y = align_targets(sample.Y, sample.target_names, expected_names)
    return sample if Y is sample.Y else sample._replace(Y=Y, target_names=expected_names)
