"""The LAPACK bindings."""

import ctypes
import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widefit as wf
from widefit.linalg import lapack


@pytest.mark.parametrize(("value", "cause"), [(0, "zero"), (np.nan, "not finite")])
def test_cholesky_error_names_its_cause(value, cause):
    with pytest.raises(wf.SolveError, match=cause):
        lapack.factorize_cholesky(np.full((5, 5), value, float))


def test_cholesky_adds_jitter_to_singular_matrix():
    L = np.tril(lapack.factorize_cholesky(np.ones((5, 5))))
    assert_allclose(L @ L.T, np.ones((5, 5)), atol=1e-9)


@pytest.mark.parametrize("integer_type", [ctypes.c_int32, ctypes.c_int64])
def test_sizes_are_valid_for_either_integer_width(integer_type, monkeypatch):
    sizes = []

    def fake_dpotrf(triangle, size, matrix, stride, info):
        sizes.extend(ctypes.cast(pointer, ctypes.POINTER(integer_type))[0] for pointer in (size, stride))
        assert min(ctypes.sizeof(pointer._obj) for pointer in (size, stride, info)) >= ctypes.sizeof(integer_type)
        ctypes.cast(info, ctypes.POINTER(integer_type))[0] = 2

    monkeypatch.setattr(lapack, "_load_routine", lambda *_: fake_dpotrf)
    assert not lapack.try_cholesky(np.eye(3))
    assert sizes == [3, 3]


def test_import_rejects_big_endian_processor(monkeypatch):
    monkeypatch.setattr(sys, "byteorder", "big")
    with pytest.raises(ImportError, match="little-endian"):
        runpy.run_path(lapack.__file__)
