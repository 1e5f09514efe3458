"""Array, import and error helpers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.utils.arrays import compute_rms
from widefit.utils.errors import RowError, remap_row_errors
from widefit.utils.optional import import_optional_dependency


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", ["C", "F"])
def test_rms_equals_direct_formula(dtype, order):
    values = np.array(np.random.default_rng(0).normal(size=(301, 3)) * [1e-3, 1, 1e5], dtype, order=order)
    assert_array_equal(compute_rms(values), np.sqrt((values**2).mean(axis=0)), strict=True)


def test_rms_handles_extreme_and_empty_input():
    values = np.array([[1e300, 1e-300, 0, np.inf], [-7e300, 7e-300, 0, 1e300]])
    assert_allclose(compute_rms(values), [5e300, 5e-300, 0, np.inf])
    assert_array_equal(compute_rms(values[:0]), np.zeros(4))


def test_missing_dependency_error_names_extra():
    with pytest.raises(wf.InputError, match=r"--plot requires absent_package.*'widefit\[report\]'"):
        import_optional_dependency("absent_package.figure", "report", "--plot")


def test_row_error_is_remapped_to_source_index():
    with pytest.raises(RowError, match=r"In row 9 .*invalid"), remap_row_errors([4, 9]):
        raise RowError(1, "invalid")
