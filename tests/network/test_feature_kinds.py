"""Each kind of feature, against known values and an array-API reference."""

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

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


def compute_reference_features(X, column_indices, kinds, parameters, fill_values, offsets, keys, values):
    raw = xp.take(X, column_indices, axis=1)
    x = xp.where(xp.isnan(raw), xp.zeros_like(raw), raw)
    table_indices = xp.searchsorted(offsets, xp.arange(keys.shape[0]), side="right") - 1
    is_match = (x[:, :, None] == keys) & (parameters[:, None] == xp.astype(table_indices, x.dtype))
    results_by_kind = {
        MISSING_INDICATOR: xp.zeros_like(x),
        CATEGORY_INDICATOR: xp.astype(x == parameters, x.dtype),
        STEP: xp.astype(x > parameters, x.dtype),
        PHASE: x % xp.where(kinds == PHASE, parameters, xp.ones_like(parameters)),
        WEEKDAY: xp.floor(x + 3) % 7,
        LOOKUP: xp.astype(is_match, x.dtype) @ values,
    }
    for kind, result in results_by_kind.items():
        x = xp.where(kinds == kind, result, x)
    return xp.where(xp.isnan(raw), fill_values, x)


@pytest.mark.parametrize(
    ("kind", "parameter", "expected"),
    [
        (VALUE, 0, [-1, 0, 2, 9]),
        (MISSING_INDICATOR, 0, [0, 0, 0, 9]),
        (CATEGORY_INDICATOR, 2, [0, 0, 1, 9]),
        (STEP, 0, [0, 0, 1, 9]),
        (LOOKUP, 1, [0, 11, 13, 9]),
        (PHASE, 1.5, [0.5, 0, 0.5, 9]),
        (WEEKDAY, 7, [2, 3, 5, 9]),  # 1 January 1970 was a Thursday
    ],
)
def test_feature_values(kind, parameter, expected):
    X = np.array([[-1], [0], [2], [np.nan]])
    arrays = np.array([0]), np.array([kind]), np.array([parameter], float), np.array([9.0])
    arrays += np.array([0, 1, 4]), np.array([-1.0, 0, 1, 2]), np.arange(10.0, 14)
    assert_array_equal(Features(*arrays)(X)[:, 0], expected)
    assert_array_equal(np.from_dlpack(compute_reference_features(*map(xp.asarray, (X, *arrays))))[:, 0], expected)
