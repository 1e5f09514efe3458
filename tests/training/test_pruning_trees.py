"""Pruning, and the other uses of a fitted model, when its network has trees."""

import numpy as np
import pytest
from conftest import rmse
from forests import build_forest_network
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, rel_entr

import widefit as wf
from widefit.network.link import Link
from widefit.network.network import Network, add_networks
from widefit.network.units import ThresholdUnits
from widefit.training import pipeline

X, X_TEST = np.random.default_rng(0).uniform(-1, 1, (2, 400, 3))


def compute_steps(X):
    return 2.0 * ((X[:, 0] > 0.3) & (X[:, 1] > -0.2)) - (X[:, 1] > 0.5)


def build_step_network():
    """Build 100 equal pairs of trees, whose sum is `compute_steps`."""
    leaves, coordinates, thresholds = np.transpose([(0, 0, 0.3), (1, 1, -0.2), (0, 1, 0.5)] * 100)
    offsets = np.cumsum([0] + [2, 1] * 100)
    units = ThresholdUnits(offsets, leaves.astype(np.uint8), coordinates.astype(np.int32), thresholds.copy(), 3)
    return build_forest_network(units, np.tile([0, 0, 0.02, 0, -0.01], 100)[:, None])


@pytest.fixture
def forest_fit(monkeypatch):
    """Make every fit return `compute_steps`, or 3 times that as logits. Return parameters for a cheap fit."""
    network = build_step_network()
    build_result = pipeline._build_result

    def replace_network(rows, fitted, outlier_indices):
        result = build_result(rows, fitted, outlier_indices)
        if fitted.network.link is None:
            return result._replace(network=network, loo_rmse=np.ones(1))
        link = Link(np.array([0.0, 1]), np.ones(1), np.zeros(2))
        logits = Network(network.scale_outputs(np.array(3), 0).banks, network.bias, link)
        return result._replace(network=logits, loo_rmse=np.full(1, 2.0))

    monkeypatch.setattr(pipeline, "_build_result", replace_network)
    return {"units": "sigmoid", "n_units": 4}


def test_model_of_trees_alone_is_saved_explained_and_pruned(forest_fit, tmp_path):
    wf.WideRegressor(**forest_fit).fit(X, compute_steps(X)).save(tmp_path / "m.wf")
    model = wf.load(tmp_path / "m.wf")
    assert_allclose(model.predict(X_TEST), compute_steps(X_TEST), atol=1e-12)
    assert model.n_units_ == 500
    assert not model.gradient(X_TEST).any()
    assert (model.feature_importances_ > 0.2).tolist() == [True, True, False]
    assert "It has no centers." in str(wf.ModelSummary(model))
    assert_array_equal(wf.OnlineRegressor().start_from(model).predict(X_TEST), model.predict(X_TEST))
    small = model.prune(tolerance=0.01)
    assert small.n_units_ <= 16
    assert rmse(small.predict(X_TEST), compute_steps(X_TEST)) < np.sqrt(1.01**2 - 1)
    assert model.prune(1).n_units_ == 0  # a tree has at least two leaves


def test_intervals_of_trees_alone_cover(forest_fit):
    rng = np.random.default_rng(1)
    rows, test_noise = rng.uniform(-1, 1, (2000, 3)), rng.normal(size=400)
    model = wf.Certified(wf.WideRegressor(**forest_fit), method="holdout")
    model.fit(rows, compute_steps(rows) + rng.normal(size=2000))
    queries, y = np.where(np.arange(400)[:, None] % 40 == np.arange(3), np.nan, X_TEST), compute_steps(X_TEST)
    lower, upper = model.predict_interval(queries)
    assert 0.85 < np.mean((lower <= y + test_noise) & (y + test_noise <= upper)) < 0.98


def test_deviation_of_logits_estimates_divergence(forest_fit):
    model = wf.WideClassifier(**forest_fit).fit(X, X[:, 0] > 0)
    small, p = model.prune(2), expit(3 * compute_steps(X_TEST))
    divergence = rel_entr(np.column_stack([1 - p, p]), small.predict_proba(X_TEST)).sum(axis=1).mean()
    assert small.pruning_.deviation == pytest.approx(np.sqrt(2 * divergence / np.mean(p * (1 - p))), rel=0.25)
    assert_allclose(small.predict_proba(X).mean(axis=0), model.predict_proba(X).mean(axis=0), rtol=1e-4)


def test_sum_of_trees_and_smooth_units_is_pruned_to_both():
    model = wf.WideRegressor(units="sigmoid", n_units=40).fit(X, np.sin(3 * X[:, 2]))
    model.network_ = add_networks([model.network_, build_step_network()])
    model.fit_result_ = model.fit_result_._replace(network=model.network_)
    small = model.prune(40)
    assert small.n_units_ <= 40
    assert [bank.units.tag for bank in small.network_.banks] == ["sigmoid", "threshold"]
    assert rmse(small.predict(X_TEST), model.predict(X_TEST)) < 0.2
    assert small.predict(X).mean() == pytest.approx(model.predict(X).mean())
