"""Process-level behavior: thread limits, forks, the Numba cache, imports and the largest direct solve."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from conftest import fast, wave
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from widefit.linalg import lapack
from widefit.utils.parallel import resolve_thread_count

PREAMBLE = (
    "import numpy as np, widefit as wf\nX = np.random.default_rng(0).random((9000, 2)); y = np.sin(5 * X[:, 0])\n"
)


def run_python(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", PREAMBLE + code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def lapack_calls(monkeypatch):
    """Record the thread name and the BLAS thread limit of each call of one LAPACK routine."""
    calls, original = [], lapack.compute_inverse_diagonal

    def record_call(L):
        calls.append((threading.current_thread().name, *get_blas_thread_counts()))
        return original(L)

    monkeypatch.setattr(lapack, "compute_inverse_diagonal", record_call)
    return calls


def test_fit_respects_cpu_quota(monkeypatch, lapack_calls):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    fast().fit(*wave(50))
    assert set(lapack_calls) == {("MainThread", 1)}


def test_thread_count_respects_omp_num_threads(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert [resolve_thread_count(n) for n in (None, -1, -2, -9, 6)] == [4, 4, 3, 1, 6]


def test_concurrent_fits_agree_and_restore_blas_limit(lapack_calls):
    (X, y), initial_counts = wave(80), get_blas_thread_counts()
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: fast().fit(X, y).predict(X), range(4))
        assert get_blas_thread_counts() == initial_counts
    assert {call[1:] for call in lapack_calls} == {(1,)}
    for other in others:
        assert_array_equal(other, first)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_and_threads_predict_equally():
    run_python("""
import multiprocessing, concurrent.futures
model = wf.WideRegressor(effort="fast").fit(X[:100], y[:100])
def predict_rows(_): return model.predict(X)
expected = predict_rows(0)
with multiprocessing.get_context("fork").Pool(2) as forks, concurrent.futures.ThreadPoolExecutor(2) as threads:
    predictions = [*forks.map(predict_rows, range(2)), *threads.map(predict_rows, range(2))]
assert all((p == expected).all() for p in predictions)
""")


def test_fit_works_without_writable_cache_directory():
    run_python("""
import numba.core.caching as caching
def deny_write(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = deny_write
# Without a cache every function is compiled, and sigmoid units call few.
assert wf.WideRegressor(units="sigmoid", n_units=100).fit(X[:200], y[:200]).score(X, y) > 0.99
from widefit.backends.numba_warp import evaluate_warps
assert isinstance(evaluate_warps._cache, caching.NullCache)
""")


def test_largest_direct_solve_succeeds():
    run_python("""
from widefit.tuning import SOLVER
n = SOLVER.max_components
model = wf.WideRegressor(effort="fast", units="distance", sketch=None)
assert model.fit(X[:n], y[:n] + 0.01 * X[::-1, 1][:n]).score(X, y) > 0.99
""")


def test_cli_import_loads_no_numeric_library():
    code = "import sys, widefit.cli.main; print(*{'numpy', 'sklearn', 'numba', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
