"""Test error, gradients, weights and parameter validation of `WideRegressor`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import create_kernel_regressor, fast, mixed, rmse, spectra, wave
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widefit as wf
from widefit.tuning import PRESETS


@pytest.mark.parametrize(("preset", "row_count"), [("fast", 200), ("balanced", 200), ("best", 60), ("fast", 2000)])
def test_beats_boosting_on_smooth_function(preset, row_count):
    (X, y), (X_test, y_test) = wave(row_count), wave(500, seed=1, noise=0)
    boosting_error = rmse(HistGradientBoostingRegressor().fit(X, y).predict(X_test), y_test)
    assert rmse(wf.WideRegressor(effort=preset).fit(X, y).predict(X_test), y_test) < 0.5 * boosting_error


@pytest.mark.parametrize(("row_count", "max_error"), [(100, 1e-3), (1700, 1e-4)])
def test_noiseless_function_is_interpolated(row_count, max_error):
    (X, y), (X_test, y_test) = wave(row_count, noise=0), wave(500, seed=1, noise=0)
    assert rmse(wf.WideRegressor().fit(X, y).predict(X_test), y_test) < max_error


def test_matches_ridge_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(560, 8)) @ rng.normal(size=(8, 150)) + rng.normal(size=(560, 150))
    y = X.mean(axis=1) + 0.1 * rng.normal(size=560)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 20)))
    model_error, ridge_error = (
        rmse(m.fit(X[:60], y[:60]).predict(X[60:]), y[60:]) for m in (wf.WideRegressor(), ridge)
    )
    assert model_error < 1.1 * ridge_error


def test_ignores_noise_and_finds_two_columns_among_fifty():
    X, y = wave(700, columns=50, noise=0.1)
    noise = np.random.default_rng(1).normal(size=100)
    assert wf.WideRegressor().fit(X[:100], noise).predict(X[100:]).std() < 0.25
    model = wf.WideRegressor().fit(X[:100], y[:100])
    assert rmse(model.predict(X[100:]), y[100:]) < 0.16
    assert model.feature_importances_[:2].sum() > 0.9


def test_importances_are_variance_fractions():
    X = wave(200)[0]
    assert_allclose(fast().fit(X, 3 * X[:, 0] + X[:, 1]).feature_importances_, [0.9, 0.1, 0], atol=0.05)


@pytest.mark.parametrize("target_count", [2, 10])  # separate kernels, and a common kernel
def test_fits_targets_of_different_scales(target_count):
    def generate_table(seed):
        X, y = wave(200, seed, noise=0)
        return X, np.column_stack(
            [y if t % 2 else 1000 * X[:, 2] ** 3 for t in range(target_count)] + [np.full(200, 7)]
        )

    model, (X_test, y_test) = fast().fit(*generate_table(0)), generate_table(1)
    assert (np.abs(model.predict(X_test) - y_test).mean(axis=0) <= 0.03 * y_test.std(axis=0)).all()
    assert model.gradient(X_test).shape == (200, target_count + 1, 3)


def test_weights_are_relative_and_equal_repetition():
    X, y = wave(60)
    weight = np.arange(60) % 4
    weighted = fast().fit(X, y, weight).predict(X)
    assert_allclose(fast().fit(X.repeat(weight, axis=0), y.repeat(weight)).predict(X), weighted)
    assert_allclose(fast().fit(X, y, weight * 2.0**40).predict(X), weighted)


def test_low_weight_rows_have_little_influence():
    X, y = wave(200)
    is_noisy = np.arange(200) % 2 == 0
    model = fast().fit(X, y + is_noisy * np.random.default_rng(0).normal(0, 5, 200), np.where(is_noisy, 1e-4, 1))
    assert rmse(model.predict(X), y) < 0.15


def test_gradient_matches_finite_differences_in_input_units(mixed_model):
    X = mixed(40, seed=1)[0].assign(count=lambda X: X["count"] + 0.3)
    gradient = mixed_model.gradient(X)
    for index, name in enumerate(["size", "count"]):
        upper, lower = (mixed_model.predict(X.assign(**{name: X[name] + step})) for step in (1e-5, -1e-5))
        assert_allclose(gradient[:, index], (upper - lower) / 2e-5, atol=1e-5)
    assert not gradient[:, 2].any()
    X, y = wave(150, noise=0)
    scaled_gradient = fast().fit(X * [1e3, 1, 1], 50 * y).gradient(0.8 * X * [1e3, 1, 1])
    assert_allclose(scaled_gradient[:, 0], 0.15 * np.cos(2.4 * X[:, 0]), atol=0.005)


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_units": 150},
        {"n_units": 700},
        {"sketch": None},
        {"sketch": None, "n_units": 150},
        {"sketch": "sample", "n_components": 150},
        {"sketch": "sparse", "n_components": 150, "n_units": 500},
        {"n_components": 150, "alpha": 1e-3},
    ],
)
def test_explicit_sizes_are_used(parameters):
    model, (X_test, y_test) = fast(**parameters).fit(*wave(1000)), wave(300, seed=1, noise=0)
    assert model.n_units_ == 2 * parameters.get("n_units", 150 if parameters.get("sketch") == "sample" else 1000)
    assert rmse(model.predict(X_test), y_test) < 0.03


@pytest.mark.parametrize(("row_count", "column_count"), [(200, 150), (1500, 200)])
def test_finds_interaction_among_many_columns(row_count, column_count):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count + 500, column_count))
    y = np.sin(3 * X[:, 7] * X[:, 90]) + 0.1 * rng.normal(size=len(X))
    assert rmse(fast().fit(X[:row_count], y[:row_count]).predict(X[row_count:]), y[row_count:]) < 0.5 * y.std()


def test_kernel_banks_drop_irrelevant_columns(tmp_path):
    X, y = wave(3000, columns=150, noise=0.2)
    model, (X_test, y_test) = create_kernel_regressor().fit(X, y), wave(500, seed=1, columns=150, noise=0)
    assert max(bank.input_map.coordinate_count for bank in model.network_.banks[:2]) < 20
    assert rmse(model.predict(X_test), y_test) < 0.08
    step = 1e-3 * np.random.default_rng(0).normal(size=150)
    expected_change = (model.predict(X_test + step) - model.predict(X_test - step)) / 2
    assert rmse(model.gradient(X_test) @ step, expected_change) < 0.05 * rmse(expected_change, 0)
    model.save(tmp_path / "m.wf")
    assert_array_equal(wf.load(tmp_path / "m.wf").predict(X_test), model.predict(X_test))
    assert rmse(model.prune(40).predict(X_test), y_test) < 0.08
    assert model.feature_importances_[:2].sum() > 0.98
    assert rmse(wf.OnlineRegressor().start_from(model).predict_then_learn(X_test[:99], y_test[:99]), y_test[:99]) < 0.08


def test_kernel_banks_keep_weak_column():
    X, y = wave(30_000, columns=40, noise=0.3)
    model = create_kernel_regressor().fit(X, y + 0.04 * np.cos(3 * X[:, 9]))
    assert any(9 in bank.input_map.features.column_indices for bank in model.network_.banks[:2])


@pytest.mark.parametrize("row_count", [150, 1000])
def test_fits_nonlinear_function_of_low_variance_spectral_band(row_count, tmp_path):
    X, y = spectra(row_count + 300)
    model, X_test = fast().fit(X[:row_count], y[:row_count]), X[row_count:]
    linear = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-8, 2, 11))).fit(X[:row_count], y[:row_count])
    assert rmse(model.predict(X_test), y[row_count:]) < 0.2 * rmse(linear.predict(X_test), y[row_count:])
    assert model.network_.banks[0].input_map.coordinate_count < X.shape[1]
    model.save(tmp_path / "m.wf")
    assert_array_equal(wf.load(tmp_path / "m.wf").predict(X_test), model.predict(X_test))
    step = 0.01 * (X[0] - X[1])
    expected_change = (model.predict(X_test + step) - model.predict(X_test - step)) / 2
    assert rmse(model.gradient(X_test) @ step, expected_change) < 0.02 * rmse(expected_change, 0)


@pytest.mark.parametrize(("row_count", "difference"), [(300, 1e-2), (1000, 1e-2), (1000, 1e-4)])
def test_collinear_columns_tolerate_missing_values_and_have_bounded_importance(row_count, difference):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(row_count + 300, 4))
    X = np.column_stack([z[:, 0], z[:, 0] + difference * z[:, 1], z[:, 2:]])
    y = z[:, 0] + 0.5 * z[:, 1] + np.sin(2 * z[:, 2]) + 0.1 * rng.normal(size=len(z))
    model = fast().fit(X[:row_count], y[:row_count])
    assert rmse(model.predict(X[row_count:]), y[row_count:]) < 0.15
    assert rmse(model.predict(X[row_count:] * [1, np.nan, 1, 1]), y[row_count:]) < 2 * y.std()
    assert 0.15 < model.feature_importances_[2] < 0.45


def test_rare_indicator_is_fitted_alongside_spectrum():
    X, y = spectra(4000)
    flag = np.arange(len(X)) < 4
    model = fast().fit(np.column_stack([X, flag]), y + 8 * flag)
    with_flag, without_flag = (model.predict(np.column_stack([X[:100], np.full(100, value)])) for value in (1, 0))
    assert np.mean(with_flag - without_flag) > 4


def test_smooth_noisy_table_uses_few_units_and_fits_rare_category():
    X, y = wave(6000, noise=0.5)
    is_rare = np.arange(len(X)) < 5
    table = pd.DataFrame(X).add_prefix("x").assign(site=np.where(is_rare, "rare", "common"))
    model = wf.WideRegressor().fit(table, y + 3 * is_rare)
    assert model.n_units_ < 1000
    assert (
        np.mean(model.predict(table[:200].assign(site="rare")) - model.predict(table[:200].assign(site="common"))) > 2
    )


def test_best_preset_averages_two_kernels_on_large_table(monkeypatch):
    monkeypatch.setitem(PRESETS, "best", replace(PRESETS["fast"], large_table_kernel_count=2))
    X, y = wave(2000, noise=0.1)
    model = wf.WideRegressor(effort="best", units="distance").fit(X[:1500], y[:1500])
    assert len(model.network_.banks) == 6
    assert rmse(model.predict(X[1500:]), y[1500:]) < 0.115


def test_large_table_keeps_all_centers_only_if_loss_improves(monkeypatch):
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], max_centers=2000, component_count=100))
    X, y = wave(8000, noise=0.5)
    model = fast(units="distance")
    assert model.fit(X, y).n_units_ == 2 * 100
    assert model.fit(X, np.sin(9 * X[:, 0] * X[:, 1]) * np.cos(7 * X[:, 2])).n_units_ == 2 * 2000


def test_wide_linear_table_matches_ridge(tmp_path):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(540, 6)) @ rng.normal(size=(6, 300)), rng.normal(size=(540, 100))])
    y = X[:, :300].mean(axis=1) * 10 + 0.3 * rng.normal(size=540)
    model, ridge = (
        fast().fit(X[:40], y[:40]),
        make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4))).fit(X[:40], y[:40]),
    )
    assert rmse(model.predict(X[40:]), y[40:]) < 1.05 * rmse(ridge.predict(X[40:]), y[40:])
    assert model.n_units_ == 0
    model.prune(5).save(tmp_path / "m.wf")
    online_model = wf.OnlineRegressor().start_from(wf.load(tmp_path / "m.wf"))
    assert rmse(online_model.predict_then_learn(X[40:60], y[40:60]), y[40:60]) < 0.6


def test_rows_beyond_center_limit_reduce_error(monkeypatch):
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], max_centers=800, component_count=100))
    (X, y), (X_test, y_test) = wave(16_000, noise=0.5), wave(500, seed=1, noise=0)
    subset_model, full_model = fast().fit(X[:800], y[:800]), fast().fit(X, y)
    assert rmse(full_model.predict(X_test), y_test) < 0.6 * rmse(subset_model.predict(X_test), y_test)


@pytest.mark.parametrize("parameters", [{}, {"n_components": 100}])
@pytest.mark.parametrize("row_count", [150, 1500])
def test_result_is_independent_of_threads_and_row_order(row_count, parameters):
    X, y = wave(row_count)
    expected = fast(n_jobs=1, **parameters).fit(X, y).predict(X)
    assert_array_equal(fast(n_jobs=3, **parameters).fit(X[::-1], y[::-1]).predict(X), expected)


@pytest.mark.parametrize(
    "parameters",
    [{"effort": "hard"}, {"units": 3}, {"n_units": 0}, {"n_units": 2.5}, {"alpha": -1}, {"alpha": np.nan},
     {"sketch": "x"}, {"n_components": 31}, {"n_jobs": 0}, {"random_state": "a"}],
)  # fmt: skip
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(wf.InputError, match=next(iter(parameters))):
        wf.WideRegressor(**parameters).fit(*wave(30))


def test_failed_fit_leaves_model_unchanged():
    X, y = wave(40)
    model = fast().fit(X, y)
    expected = model.predict(X)
    with pytest.raises(wf.InputError):
        model.set_params(n_units=50).fit(pd.DataFrame({"a": y}), y)
    assert_array_equal(model.predict(X), expected)
    assert not hasattr(model, "feature_names_in_")


def test_model_does_not_alias_inputs():
    X, y = wave(40)
    X_test, model = X.copy(), fast().fit(X, y)
    expected = model.predict(X_test)
    assert_array_equal(X, wave(40)[0])
    X[:], y[:] = 0, 0
    assert_array_equal(model.predict(X_test), expected)
