"""The default fit on tables that are hard for its optimizers, its model selection or its grouping of targets."""

import itertools

import numpy as np
import pandas as pd
import pytest
from conftest import fast, rmse
from generated_tables import check_generated_table
from scipy.sparse import csr_array

import widefit as wf


@pytest.mark.parametrize("seed", range(16))
def test_generated_table_gives_finite_predictions(seed):
    check_generated_table(seed, max_rows=2000 if seed < 4 else 100, units="distance")


@pytest.mark.parametrize("seed", range(5))
def test_noiseless_additive_target_is_recovered(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"city": rng.choice(list("abc"), 250), "size": rng.uniform(20, 120, 250).round(2)})
    price = X["city"].map({"a": 30, "b": 20, "c": 10}) + X["size"]
    assert rmse(wf.WideRegressor().fit(X[:150], price[:150]).predict(X[150:]), price[150:]) < 1e-3 * price.std()


def compute_quadratic(X):
    return X[:, 0] ** 2 + X[:, 0] * X[:, 1] + 2 * X[:, 2] ** 2 - X[:, 1]


def make_full_factorial(level_count, input_count=3):
    return np.array(list(itertools.product(np.linspace(-1, 1, level_count), repeat=input_count)))


@pytest.mark.parametrize("level_count", [3, 4, 5, 9, 15])
def test_full_factorial_is_interpolated(level_count):
    X, test = make_full_factorial(level_count), np.random.default_rng(0).uniform(-1, 1, (500, 3))
    predictions = wf.WideRegressor().fit(X, compute_quadratic(X)).predict(test)
    assert rmse(predictions, compute_quadratic(test)) < 2e-3 * compute_quadratic(test).std()


@pytest.mark.parametrize("design", ["fractional", "sweep"])
def test_partial_design_is_interpolated(design):
    rng = np.random.default_rng(0)
    X, test = make_full_factorial(5), rng.uniform(-1, 1, (500, 3))
    if design == "fractional":
        X = X[::2]
    else:
        X, test = X[(X != 0).sum(axis=1) <= 1], test * np.eye(3)[rng.integers(3, size=500)]
    predictions = wf.WideRegressor().fit(X, compute_quadratic(X)).predict(test)
    assert rmse(predictions, compute_quadratic(test)) < 2e-3 * compute_quadratic(test).std()


@pytest.mark.parametrize(
    "transform",
    [
        lambda X: np.column_stack([100 ** X[:, 0], X[:, 1:]]),
        lambda X: np.column_stack([X, X.sum(axis=1)]),
        lambda X: X + 1e-4 * np.random.default_rng(0).normal(size=X.shape),
    ],
    ids=["logarithmic levels", "derived column", "measured levels"],
)
def test_transformed_factorial_is_interpolated(transform):
    X, test = make_full_factorial(5), np.random.default_rng(0).uniform(-1, 1, (500, 3))
    predictions = wf.WideRegressor().fit(transform(X), compute_quadratic(X)).predict(transform(test))
    assert rmse(predictions, compute_quadratic(test)) < 2e-3 * compute_quadratic(test).std()


def test_intervals_cover_between_factor_levels():
    X, test = make_full_factorial(5), np.random.default_rng(0).uniform(-1, 1, (500, 3))
    lower, upper = wf.Certified(wf.WideRegressor()).fit(X, compute_quadratic(X)).predict_interval(test)
    assert np.mean((lower <= compute_quadratic(test)) & (compute_quadratic(test) <= upper)) > 0.85


def test_discontinuous_factorial_target_is_not_smoothed():
    X = np.random.default_rng(0).integers(8, size=(900, 4))
    y = 2 * (X[:, 0] > 3) + X[:, 1] * (1 + (X[:, 2] > 5)) / 2 + np.minimum(X[:, 3], 4)
    assert rmse(wf.WideRegressor().fit(X[:600], y[:600]).predict(X[600:]), y[600:]) < 0.005 * y.std()


@pytest.mark.parametrize("target_count", [9, 14])
def test_error_does_not_grow_with_target_count(target_count):
    X = np.random.default_rng(0).uniform(-1, 1, (300, target_count))
    Y = np.sin(2 * X)
    errors = np.abs(fast().fit(X[:100], Y[:100]).predict(X[100:]) - Y[100:]).mean(axis=0)
    single_target_error = np.abs(fast().fit(X[:100], Y[:100, 0]).predict(X[100:]) - Y[100:, 0]).mean()
    assert errors.max() < max(3 * single_target_error, 1e-3)


def test_noise_targets_do_not_harm_other_targets():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (300, 4))
    Y = np.column_stack([rng.normal(size=(300, 20)), np.sin(2 * X)])
    assert np.abs(fast().fit(X[:100], Y[:100]).predict(X[100:]) - Y[100:])[:, 20:].mean(axis=0).max() < 1e-3


def test_only_similar_targets_are_grouped():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (400, 4))
    expected = np.column_stack([np.outer(np.sin(2 * X[:, 0]) + X[:, 1], np.linspace(1, 2, 60)), np.sin(4 * X[:, 3])])
    Y = expected + np.append(np.full(60, 0.2), 0) * rng.normal(size=expected.shape)
    model = fast().fit(X[:200], Y[:200])
    errors = np.abs(model.predict(X[200:]) - expected[200:]).mean(axis=0)
    assert errors[:-1].max() < 0.1
    assert errors[-1] < 1e-3
    assert model.n_units_ < 15 * fast().fit(X[:200], Y[:200, 0]).n_units_


def test_sparse_fit_with_missing_values_matches_dense_fit(monkeypatch):
    monkeypatch.setattr("widefit.data.table._MAX_DENSIFIED_CELLS", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4)) * (rng.random((600, 4)) < 0.7)
    y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=600)
    X[rng.random(600) < 0.9, 3] = np.nan
    errors = [
        rmse(fast().fit(convert(X[:400]), y[:400]).predict(X[400:]), y[400:]) for convert in (csr_array, np.array)
    ]
    assert errors[0] < 1.1 * errors[1]
