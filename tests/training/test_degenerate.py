"""Degenerate inputs: tiny, duplicated, extreme or too large."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from conftest import fast, rmse, wave
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.tuning import PRESETS


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "parameters", "message"),
    [
        ((50, 3), {"n_units": 200_000}, "at most 50"),
        ((5, 20_001), {}, "limit is 20,000"),
        ((30_000, 2), {"n_components": 30_000}, "needs 7.2 GB"),
        ((30_000, 2), {"n_units": 30_000, "sketch": None}, "needs 7.2 GB"),
    ],
)
def test_oversized_fit_is_rejected_before_allocating(shape, parameters, message):
    X, y = wave(shape[0], columns=shape[1])

    def assert_fit_raises():
        with pytest.raises(wf.InputError, match=message):
            fast(**parameters).fit(X, y)

    assert measure_peak_bytes(assert_fit_raises) < 50e6


def test_prediction_memory_is_close_to_output_size():
    model, X = fast().fit(*wave(50)), wave(1_000_000)[0]
    model.predict(X[:1])
    assert measure_peak_bytes(lambda: model.predict(X)) < 8e6 + 4e6


@pytest.mark.parametrize("jitter", [0, 1e-7])
def test_near_duplicate_rows_are_fitted_in_float32(jitter):
    rng = np.random.default_rng(0)
    points, targets = rng.random((5, 3)), rng.normal(size=5)
    X, y = points.repeat(40, axis=0) + jitter * rng.normal(size=(200, 3)), targets.repeat(40) + 1e-7 * rng.random(200)
    for dtype in (np.float32, np.float64):
        assert_allclose(wf.WideRegressor().fit(X.astype(dtype), y.astype(dtype)).predict(X), y, atol=0.02)


def test_few_distinct_rows_give_their_means():
    x = np.arange(1000) % 2
    y = 5.0 * x + np.random.default_rng(0).normal(size=1000)
    assert_allclose(fast().fit(x[:, None], y).predict([[0], [1]]), [y[::2].mean(), y[1::2].mean()], atol=0.02)


def test_duplicate_rows_do_not_cause_overfitting():
    (X, y), test = wave(150, noise=0.4), wave(1000, seed=1, noise=0.4)
    model = fast().fit(np.vstack([X, X[:60]]), np.append(y, y[:60]))
    assert rmse(model.predict(test[0]), test[1]) < 1.15 * 0.4


@pytest.mark.parametrize("row_count", [200, 1000])
def test_extreme_input_value_does_not_disable_its_column(row_count):
    (X, y), (test, expected) = wave(row_count), wave(300, seed=1, noise=0)
    X[0, 0] = 1e9
    assert rmse(fast().fit(X, y).predict(test), expected) < 0.06


def test_negligible_weights_have_negligible_influence():
    (X, y), (test, expected) = wave(1000, noise=0.3), wave(300, seed=1, noise=0)
    downweighted, dropped = (fast().fit(X, y, np.where(np.arange(1000) % 5, 1, w)).predict(test) for w in (1e-6, 0))
    assert rmse(downweighted, expected) < 1.25 * rmse(dropped, expected)


def test_rare_indicator_beyond_centers_is_fitted_and_important(monkeypatch):
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], max_centers=800, component_count=100))
    X, y = wave(20_000)
    indicator = np.arange(20_000) < 6
    model = fast().fit(np.column_stack([X, indicator]), y + 100 * indicator)
    assert np.ptp(model.predict([[0, 0, 0, 0], [0, 0, 0, 1]])) == pytest.approx(100, rel=0.1)
    assert model.feature_importances_[3] > 0.5


def test_linear_trend_is_extrapolated():
    x = np.linspace(0, 1, 1000)[:, None]
    model = fast().fit(x, x[:, 0] + 0.01 * np.random.default_rng(0).normal(size=1000))
    assert model.predict([[1.25]])[0] == pytest.approx(1.25, abs=0.08)


@pytest.mark.parametrize(
    "transform",
    [
        lambda i: 1.7e9 + i,
        lambda i: 1_700_000_000 * 10**9 + i * 10**9,
        lambda i: 1_700_000_000 * 10**9 + i,
        lambda i: i * 1e-200,
        lambda i: i * 1e200,
    ],
)
def test_fit_is_invariant_to_input_offset_and_scale(transform):
    i = np.arange(100)[:, None]
    y = np.sin(0.1 * i[::2, 0])
    assert_allclose(
        fast().fit(transform(i[::2]), y).predict(transform(i[:-1])), fast().fit(i[::2], y).predict(i[:-1]), atol=1e-5
    )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_fit_is_equivariant_to_target_scale(scale):
    X, y = wave(60)
    assert_allclose(fast().fit(X, y * scale).predict(X) / scale, fast().fit(X, y).predict(X), atol=1e-4)


def test_constant_data_gives_constant_model():
    assert_array_equal(fast().fit([[1.0]], [3.5]).predict([[9.0]]), [3.5])
    model = fast().fit([[1], [2], [3]], np.full(3, 5000, np.float32))
    assert_array_equal(model.predict([[0], [9]]), [5000, 5000])
    assert not model.gradient([[0]]).any()
    assert not model.feature_importances_.any()
    assert_allclose(fast().fit([[1, np.nan]] * 3, [1, 2, 6]).predict([[5, 5]]), [3])


def test_predictions_and_gradients_are_finite_far_away_and_at_centers():
    model, far = fast().fit([[1], [2], [3], [4]], [1, 4, 9, 16]), [[-100], [1e6], [1e200], [2]]
    assert np.abs(model.predict(far)).max() < 100
    assert np.isfinite(model.gradient(far)).all()


@given(st.integers(0, 2**31), st.integers(2, 12), st.integers(1, 4))
def test_tiny_table_gives_bounded_predictions(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    X, y = (
        rng.choice([0, 1, 1 + 1e-15, -1e12, 1e-300, np.nan], (2, row_count, column_count)),
        rng.integers(0, 3, row_count),
    )
    assert np.abs(fast().fit(X[0], y).predict(X[1])).max() < 30
