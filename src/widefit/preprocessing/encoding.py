"""Building numeric features from the columns of an encoded table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.data.schema import Column
from widefit.network.features import (
    CATEGORY_INDICATOR,
    LOOKUP,
    MISSING_INDICATOR,
    PHASE,
    STEP,
    VALUE,
    WEEKDAY,
    Features,
)
from widefit.preprocessing.backfitting import fit_additive_model
from widefit.preprocessing.step_detection import find_step_thresholds
from widefit.preprocessing.target_encoding import TargetEncoding, fit_integer_code_encoding, fit_target_encoding
from widefit.tuning import FEATURES
from widefit.utils.arrays import Array, to_dense
from widefit.utils.parallel import SERIAL_POOL, WorkerPool

_CALENDAR_CYCLES = ((PHASE, 1.0), (WEEKDAY, 7.0), (PHASE, 365.2425))  # each feature's kind, and its period in days
_MIN_PARALLEL_ROWS = 20_000  # with fewer, threads only queue for the GIL

type _FeatureSpec = tuple[int, int, float, float]  # a feature's column index, kind, parameter and fill value


class FeaturizedData(NamedTuple):
    """Training rows, with their features and the equivalent features of new rows.

    A row's target encoding must not include its own target. So `rows` has the out-of-fold encodings as extra columns,
    which `training_features` selects, while `prediction_features` looks the encodings up by category.
    """

    rows: Dataset
    training_features: Features
    prediction_features: Features


def _build_column_features(
    column_index: int, column: Column, x: Array, rows: Dataset, targets: Array, detect_steps: bool
) -> tuple[list[_FeatureSpec], list[TargetEncoding]]:
    """Return the features and the target encodings of a column whose values are `x`."""
    is_missing = np.isnan(x)
    if is_missing.all():
        return [], []
    specs: list[_FeatureSpec] = [(column_index, MISSING_INDICATOR, 0, 1)] if is_missing.any() else []
    present = ~is_missing if specs else slice(None)
    values = x[present]
    if column.kind == "category":
        codes, inverse = np.unique(values, return_inverse=True)
        codes = codes[np.argsort(-np.bincount(inverse, rows.weight[present]), kind="stable")]
        frequent_codes = np.sort(codes[codes >= 0][: FEATURES.max_indicators])
        specs += [(column_index, CATEGORY_INDICATOR, code, 0) for code in frequent_codes]
        is_encoded = len(column.categories) > FEATURES.max_indicators
        return specs, [fit_target_encoding(x, y, rows) for y in targets if is_encoded]
    upper_median = float(np.partition(values, len(values) // 2)[len(values) // 2])
    specs.append((column_index, VALUE, 0, upper_median))
    if detect_steps and len(values) >= FEATURES.min_step_rows:
        thresholds = {threshold for y in targets for threshold in find_step_thresholds(values, y[present])}
        specs += [(column_index, STEP, threshold, 0) for threshold in sorted(thresholds)]
    if column.kind == "date":
        cycles = [cycle for cycle in _CALENDAR_CYCLES if np.ptp(values) > FEATURES.min_cycle_count * cycle[1]]
        return specs + [(column_index, kind, period, period / 2) for kind, period in cycles], []
    encodings = (fit_integer_code_encoding(x, y, rows) for y in targets if isinstance(rows.X, np.ndarray))
    return specs, list(filter(None, encodings))


def _reduce_targets(Y: Array) -> Array:
    """Return the targets or, if they are many, their leading principal components, with the rows along axis 1."""
    if Y.shape[1] <= FEATURES.max_encoded_targets:
        return Y.T
    components: Array = np.linalg.eigh(Y.T @ Y)[1][:, -FEATURES.max_encoded_targets :].T @ Y.T
    return components


def featurize_rows(
    rows: Dataset, columns: tuple[Column, ...], detect_steps: bool = False, workers: WorkerPool = SERIAL_POOL
) -> FeaturizedData:
    """Build every column's features. `rows.Y` is standardized; with no targets, there are no target encodings.

    If `detect_steps` and the table is large, steps and encodings are fitted to an additive model's partial residuals.
    """
    workers = workers.host_pool if len(rows) >= _MIN_PARALLEL_ROWS else SERIAL_POOL
    targets = _reduce_targets(rows.Y)
    transposed = rows.X.T if isinstance(rows.X, np.ndarray) else rows.X.T.tocsr()
    additive = None
    if detect_steps and len(rows) >= FEATURES.min_step_rows and isinstance(rows.X, np.ndarray):
        additive = fit_additive_model(rows, columns, targets, workers)

    def featurize_column(index: int) -> tuple[list[_FeatureSpec], list[TargetEncoding]]:
        x = to_dense(transposed[index : index + 1])[0]
        column_targets = additive.compute_partial_residuals(index) if additive else targets
        return _build_column_features(index, columns[index], x, rows, column_targets, additive is not None)

    specs: list[_FeatureSpec] = []
    encodings: list[TargetEncoding] = []
    results = workers.iterate_results(featurize_column, range(len(columns)))
    for index, (column_specs, column_encodings) in enumerate(results):
        specs += column_specs + [(index, LOOKUP, len(encodings) + k, 0) for k in range(len(column_encodings))]
        encodings += column_encodings

    column_indices, kinds, parameters, fill_values = np.array(specs, float).reshape(-1, 4).T.copy()
    prediction = Features(
        column_indices.astype(np.int64),
        kinds.astype(np.int64),
        parameters,
        fill_values,
        np.cumsum([0, *(len(encoding.keys) for encoding in encodings)], dtype=np.int64),
        np.concatenate([[], *(encoding.keys for encoding in encodings)]),
        np.concatenate([[], *(encoding.means for encoding in encodings)]),
    )
    if not encodings:
        return FeaturizedData(rows, prediction, prediction)
    is_encoded = prediction.kinds == LOOKUP
    training = replace(
        prediction,
        column_indices=np.where(is_encoded, len(columns) + np.cumsum(is_encoded) - 1, prediction.column_indices),
        kinds=np.where(is_encoded, VALUE, prediction.kinds),
    )
    X = np.column_stack([rows.X, *(encoding.out_of_fold for encoding in encodings)])
    return FeaturizedData(replace(rows, X=X), training, prediction)
