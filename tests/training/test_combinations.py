"""Pairwise combinations of units, sketches and penalties."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from conftest import fast, mixed, rmse, wave
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge, RidgeCV

import widefit as wf
from widefit.data import table
from widefit.solvers import ridge
from widefit.tuning import SOLVER

UNITS = ["distance", "softmax", "sigmoid"]
SKETCHES = ["gaussian", "rademacher", "achlioptas", "sparse", "sample", None]
PENALTIES = ["ridge", "l1_ball", "lasso", "l_half", "group", "min_l2", "min_l1"]
# Every pair of any two of the three occurs.
CASES = [(UNITS[(s + p) % 3], SKETCHES[s], PENALTIES[p]) for s, p in itertools.product(range(6), range(7))]
CASES += [
    ("wavelet", None, "ridge"),
    ("wavelet", "sparse", "lasso"),
    ("grid", None, "ridge"),
    ("grid", None, "lasso"),
]


def get_size_parameters(sketch):
    return {"sketch": sketch} | ({"n_units": 64} if sketch is None else {"n_units": 216, "n_components": 60})


@pytest.mark.parametrize(("units", "sketch", "penalty"), CASES)
def test_combination_fits_differentiates_and_reloads(units, sketch, penalty, tmp_path):
    (X, y), (test, expected) = wave(250), wave(100, seed=1, noise=0)
    model = fast(units=units, penalty=penalty, **get_size_parameters(sketch)).fit(X * 100 + 7, y * 50 + 1000)
    test = test * 100 + 7
    assert rmse(model.predict(test), expected * 50 + 1000) < 50 * 0.55 * expected.std()
    step = np.array([1e-3, 0, 0])
    assert_allclose(
        model.gradient(test)[:, 0], (model.predict(test + step) - model.predict(test - step)) / 2e-3, atol=2e-3
    )
    assert np.isfinite(model.gradient([[1e200, -1e6, 0], X[0]])).all()
    model.save(tmp_path / "m.wf")
    assert_array_equal(wf.load(tmp_path / "m.wf").predict(test), model.predict(test))


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("penalty", PENALTIES)
def test_combination_fits_degenerate_tables(units, penalty):
    model = fast(units=units, penalty=penalty, **({} if units == "distance" else {"n_units": 20}))
    assert_allclose(model.fit([[1.0]], [3.5]).predict([[9.0]]), 3.5)
    assert_allclose(model.fit([[1], [2], [3]], [5000] * 3).predict([[0]]), 5000)
    assert np.isfinite(model.fit([[1], [2], [2]], [[1, 0], [2, 0], [4, 0]]).predict([[-100], [1e200], [2]])).all()


@pytest.mark.parametrize("units", ["softmax", "sigmoid"])
@pytest.mark.parametrize("sketch", ["gaussian", "sparse", None])
@pytest.mark.parametrize("row_count", [40, 5000])  # the dual and the primal
def test_ridge_matches_scikit_learn(units, sketch, row_count, tmp_path):
    (X, y), weight = wave(row_count), np.random.default_rng(0).uniform(2, 9, row_count)
    wf.WideFeatures(units=units, **get_size_parameters(sketch)).fit(X, None, weight).save(tmp_path / "f.wf")
    S = wf.load(tmp_path / "f.wf").transform(X)
    model = wf.WideRegressor(units=units, alpha=0.3, **get_size_parameters(sketch)).fit(X, y, weight)
    reference = Ridge(0.3).fit(S, y, weight)
    assert_allclose(model.predict(X), reference.predict(S), atol=2e-3)
    assert_allclose(model.coef_, reference.coef_, atol=0.02 * np.abs(reference.coef_).max())


def test_conjugate_gradient_matches_direct_solve(monkeypatch):
    (X, y), weight = wave(30_000), np.random.default_rng(0).uniform(1, 3, 30_000)
    Y, model = np.column_stack([y, X[:, 2], np.ones(len(y))]), wf.WideRegressor(units="sigmoid", n_units=800, alpha=1.0)
    row_counts, solve_primal = [], ridge._solve_primal
    monkeypatch.setattr(
        ridge, "_solve_primal", lambda *arguments: row_counts.append(len(arguments[1])) or solve_primal(*arguments)
    )
    iterated = model.fit(X, Y, weight).predict(X[:500])
    monkeypatch.setitem(vars(SOLVER), "cg_rows_per_component", 1000)
    assert rmse(model.fit(X, Y, weight).predict(X[:500]), iterated) < 1e-3
    assert row_counts == [6400, 30_000]


def test_selected_alpha_matches_ridge_cv():
    X, y = wave(50, noise=0.3)
    S = wf.WideFeatures(units="sigmoid", n_units=200).fit_transform(X)
    best = RidgeCV(np.geomspace(1e-4, 1e3, 200)).fit(S, y).alpha_
    assert 0.6 < wf.WideRegressor(units="sigmoid", n_units=200).fit(X, y).alpha_ / best < 1.6


def test_kernel_features_are_learned_from_numbers_or_labels():
    (X, y), (test, expected) = mixed(300), mixed(200, seed=1)
    features = wf.WideFeatures(effort="fast", n_components=150).fit(X, y)
    assert (
        rmse(RidgeCV(np.logspace(-4, 1)).fit(features.transform(X), y).predict(features.transform(test)), expected)
        < 0.25
    )
    assert features.fit(X, np.where(y > 2, "high", "low")).transform(test).shape == (200, 150)


def test_l1_ball_on_softmax_units_is_optimal():
    rng = np.random.default_rng(0)
    (X, y), centers = wave(30), rng.uniform(-1, 1, (700, 3))
    parameters = {"units": wf.Softmax(4.0, centers), "sketch": "rademacher", "n_components": 100}
    values = np.exp(-4 * np.linalg.norm(X[:, None] - centers, axis=2))
    values /= values.sum(axis=1, keepdims=True)
    model = wf.WideRegressor(penalty=wf.L1Ball(50.0, intercept=False), **parameters).fit(X, y)
    S = wf.WideFeatures(**parameters).fit_transform(X)
    assert_allclose(model.predict(X), values @ model.network_.banks[0].weights[:, 0], atol=1e-10)
    assert_allclose(model.predict(X), S @ model.coef_, atol=1e-10)
    gradient = S.T @ (S @ model.coef_ - y)
    assert np.abs(model.coef_).sum() == pytest.approx(50)
    assert gradient @ model.coef_ + 50 * np.abs(gradient).max() < 1e-8 * y @ y
    assert model.duality_gap_ < 1e-8


@pytest.mark.parametrize(
    "parameters",
    [
        {"units": wf.Sigmoid(weights=np.ones((4, 3)), biases=[0, 1, 2, 3]), "penalty": wf.Group([range(3), (2, 3)])},
        {"units": wf.Softmax(2.0, [[0, 0, 0], [1, 1, 1]]), "penalty": wf.L1Ball(3)},
    ],
)
def test_parameter_objects_survive_saving(parameters, tmp_path):
    X, y = wave(40)
    model = fast(**parameters).fit(X, y)
    model.save(tmp_path / "m.wf")
    assert_array_equal(wf.load(tmp_path / "m.wf").fit(X, y).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"units": wf.Softmax(-1)}, "B=-1"),
        ({"units": wf.Softmax(1, np.ones((3, 2)))}, "take 2 inputs"),
        ({"units": wf.Sigmoid(weights=np.ones((4, 3))), "n_units": 5}, "defines 4"),
        ({"units": "sigmoid", "n_units": 10**10}, "GB"),
        ({"units": "sigmoid", "n_units": 8, "penalty": wf.Group([[8]])}, "from 0 to 7"),
        ({"penalty": wf.L1Ball(-1)}, "radius"),
        ({"penalty": "min_l2", "alpha": 1}, "does not take alpha"),
    ],
)
def test_invalid_parameters_are_named(parameters, message):
    with pytest.raises(wf.InputError, match=message):
        fast(**parameters).fit(*wave(30))


@pytest.mark.parametrize("units", ["softmax", "sigmoid"])
def test_wide_layer_fit_is_tiled_and_independent_of_thread_count(units):
    X, y = wave(100)
    model = fast(units=units, n_units=100_000, sketch="gaussian", n_components=200, n_jobs=1)
    serial = model.fit(X, y).predict(X)
    tracemalloc.start()
    assert_array_equal(model.set_params(n_jobs=3).fit(X, y).predict(X), serial)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6  # the values would take 80 MB, and the sketch 160


@pytest.mark.parametrize("units", UNITS)
def test_sparse_input_matches_dense_input(units, monkeypatch):
    X, y = wave(300, columns=6)
    X[:, 2:] *= X[:, 2:] > 0.7
    model = fast(units=units).fit(X, y)
    monkeypatch.setattr(table, "_MAX_DENSIFIED_CELLS", 0)
    assert_array_equal(model.predict(scipy.sparse.csc_matrix(X)), model.predict(X))
    assert_array_equal(model.gradient(scipy.sparse.coo_array(X)), model.gradient(X))
    assert rmse(fast(units=units).fit(scipy.sparse.csr_array(X), y).predict(X), model.predict(X)) < 0.1
