"""Missing values among nearly collinear columns."""

from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest
from conftest import fast, rmse, spectra
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.network.imputation import GaussianImputer, fit_imputer


def generate_near_copies(missing_count):
    """The target is a column plus the small difference from its copy, which has a standard deviation of 1."""
    rng = np.random.default_rng(0)
    signal, difference, *unrelated = rng.normal(size=(8, 400))
    X = np.column_stack([signal, signal + 0.01 * difference, *unrelated])
    X[:missing_count, 1] = np.nan
    return X, 3 * signal + difference + 0.05 * rng.normal(size=400)


@pytest.mark.parametrize("missing_count", [0, 1, 20])
def test_missing_collinear_column_loses_only_its_own_information(missing_count):
    X, y = generate_near_copies(missing_count)
    model, X_test = wf.WideRegressor().fit(X[:200], y[:200]), X[200:].copy()
    assert rmse(model.predict(X_test), y[200:]) < 0.3
    X_test[::2, 0] = X_test[1::2, 1] = np.nan
    assert rmse(model.predict(X_test), y[200:]) < 1.5  # the lost difference alone gives 1, and a median gives 100


def test_missing_indicator_of_imputed_column_is_used():
    X, y = generate_near_copies(80)
    y[:80] += 20
    assert rmse(fast().fit(X[::2], y[::2]).predict(X[1:80:2]), y[1:80:2]) < 2


@pytest.fixture(scope="module")
def imputing_model():
    X, y = generate_near_copies(20)
    return fast().fit(X[:200], y[:200])


def test_gradient_saved_file_and_onnx_apply_imputation(imputing_model, tmp_path):
    model, X_test = imputing_model, generate_near_copies(20)[0][300:306]
    X_test[:2, 0] = X_test[1:4, 1] = np.nan
    steps = 1e-6 * np.eye(X_test.shape[1])
    expected = np.column_stack([model.predict(X_test + step) - model.predict(X_test - step) for step in steps]) / 2e-6
    assert_allclose(model.gradient(X_test), expected, rtol=1e-3, atol=1e-3)
    model.save(tmp_path / "model.wf")
    assert_array_equal(wf.load(tmp_path / "model.wf").predict(X_test), model.predict(X_test))
    wf.export_onnx(model, tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X_test})
    assert_allclose(exported, model.predict(X_test), atol=1e-6)


def test_tile_is_imputed_once_for_all_banks(imputing_model, tmp_path):
    imputing_model.save(tmp_path / "model.wf")
    X, impute_missing = generate_near_copies(20)[0][:30], GaussianImputer.impute_missing
    for network in (imputing_model.network_, wf.load(tmp_path / "model.wf").network_):
        assert sum(bank.feature_imputer is not None for bank in network.banks) > 1
        for method in (network.predict, network.compute_gradient):
            with patch.object(GaussianImputer, "impute_missing", autospec=True, side_effect=impute_missing) as spy:
                method(X)
            assert spy.call_count == 1


def test_imputation_handles_adjacent_missing_spectral_bands(tmp_path):
    X, y = spectra(300)
    model, X_test = fast().fit(X[:200], y[:200]), X[200:].copy()
    X_test[:, 20:38] = np.nan
    assert rmse(model.predict(X_test), y[200:]) < 1.2 * rmse(model.predict(X[200:]), y[200:])
    wf.export_onnx(model, tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X_test})
    assert_allclose(exported, model.predict(X_test), atol=1e-6)


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_imputed_values_are_least_squares_predictions(seed, missing_count):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 2)) @ rng.choice([-2, -1, 1, 2], (2, 9)) + 0.03 * rng.normal(size=(200, 9)) + 1000
    imputer = fit_imputer(X, np.arange(9))
    missing, observed = np.split(rng.permutation(imputer.columns), [missing_count])
    design = np.column_stack([np.ones(200), X[:, observed] - 1000])
    rows = X.copy()
    rows[:, missing] = np.nan
    assert_allclose(
        imputer.impute_missing(rows)[:, missing], design @ np.linalg.lstsq(design, X[:, missing])[0], atol=1e-5
    )


@pytest.mark.parametrize("shape", [(100, 5), (40, 38), (30, 200)])
def test_independent_columns_get_no_imputer(shape):
    assert fit_imputer(np.random.default_rng(0).normal(size=shape), np.arange(shape[1])) is None
