"""Pruning by distillation."""

import numpy as np
import pandas as pd
import pytest
from conftest import fast, mixed, rmse, wave
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf


@pytest.mark.parametrize("units", ["distance", "softmax", "sigmoid"])
def test_pruned_model_matches_original_within_reported_deviation(units, tmp_path):
    (X, y), new = wave(600, noise=0.1), wave(2000, seed=1)[0]
    model = fast(units=units).fit(X, y)
    before, small = model.predict(new), model.prune(n_units=60)
    assert (small.n_units_, small.pruning_.units_before) == (60, model.n_units_)
    assert 0.5 < rmse(small.predict(new), before) / small.pruning_.deviation < 2.5
    assert small.pruning_.deviation < 0.08
    assert_array_equal(model.predict(new), before)
    assert model.pruning_ is None
    small.save(tmp_path / "m.wf")
    assert wf.load(tmp_path / "m.wf").pruning_ == small.pruning_
    assert_array_equal(wf.load(tmp_path / "m.wf").predict(new), small.predict(new))


def test_tolerance_is_met_on_new_rows(mixed_model):
    (X, y), small = mixed(2000, seed=1), mixed_model.prune(tolerance=0.05)
    assert small.n_units_ < mixed_model.n_units_ / 4
    assert small.pruning_.error_growth <= 0.05
    assert rmse(small.predict(X), y) < 1.1 * rmse(mixed_model.predict(X), y)


def test_prunes_classifier_and_multiple_targets():
    (X, y), new = wave(400), wave(500, seed=1)[0]
    model = wf.WideClassifier(effort="fast").fit(X, np.digitize(y, [0, 0.8]))
    small = model.prune(80)
    assert np.mean(small.predict(new) != model.predict(new)) == pytest.approx(small.pruning_.changed, abs=0.025)
    assert small.pruning_.changed < 0.04
    model = fast().fit(X, np.column_stack([y, 1000 * (X[:, 2] ** 2 + y), np.ones(400)]))
    assert (np.abs(model.prune(50).predict(new) - model.predict(new)).mean(axis=0) < [0.02, 20, 1e-9]).all()


def test_interpolating_model_has_nonzero_error_estimate():
    model = fast(units="sigmoid", penalty="min_l2").fit(*wave(100, noise=0.2))
    assert model.prune(30).pruning_.error_growth < 1


def test_small_model_without_training_centers_is_unchanged():
    X, y = wave(10)
    for model in (fast(units="sigmoid", n_units=20).fit(X, y), fast().fit(X, np.ones(10))):
        assert_array_equal(model.prune(300).predict(X), model.predict(X))


def reload_model(model, output_directory):
    model.save(output_directory / "model.wf")
    return wf.load(output_directory / "model.wf")


def test_loaded_model_prunes_as_well_and_estimates_its_deviation(mixed_model, tmp_path):
    X, small = mixed(2000, seed=1)[0], reload_model(mixed_model, tmp_path).prune(12)
    deviation = rmse(small.predict(X), mixed_model.predict(X))
    assert deviation < 1.3 * rmse(mixed_model.prune(12).predict(X), mixed_model.predict(X))
    assert 0.5 < deviation / small.pruning_.deviation < 2


def generate_claims(row_count):
    """Skewed weights that depend on the inputs, and a target that is mostly noise."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count, 3))
    y = rng.poisson(0.3 * np.exp(np.sin(4 * X[:, 0]) + 2 * X[:, 1] * X[:, 2]))
    return X, y, np.exp(2 * X[:, 0] + 0.5 * rng.normal(size=row_count))


def test_weighted_mean_prediction_is_kept(tmp_path):
    X, y, weight = generate_claims(600)
    model, weight = fast(units="distance").fit(X, y, weight), weight / weight.sum()
    expected, small = weight @ model.predict(X), model.prune(8)
    assert weight @ small.predict(X) == pytest.approx(expected, rel=1e-6)
    for estimated in (reload_model(model, tmp_path).prune(8), small.prune(4)):  # both without the training rows
        assert weight @ estimated.predict(X) == pytest.approx(expected, abs=0.02 * estimated.pruning_.deviation)


def test_weighted_mean_probabilities_are_kept():
    X, y, weight = generate_claims(300)
    model = wf.WideClassifier(effort="fast").fit(X, y.clip(max=2), weight)
    assert_allclose(weight @ model.prune(4).predict_proba(X), weight @ model.predict_proba(X), rtol=1e-4)


def test_category_missing_from_summary_keeps_its_prediction(tmp_path):
    X, y = wave(300)
    X = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(np.arange(300) < 3, "rare", "common"))
    loaded = reload_model(fast().fit(X, y + 5 * (X["kind"] == "rare")), tmp_path)
    loaded._training_inputs.quantiles[:] = loaded.schema_.columns[-1].categories.index("common")
    assert_allclose(loaded.prune(15).predict(X[:3]), loaded.predict(X[:3]), atol=0.5)


@pytest.mark.parametrize("arguments", [{}, {"n_units": 5, "tolerance": 0.1}, {"n_units": 0}, {"tolerance": -1}])
def test_invalid_arguments_are_rejected(mixed_model, arguments):
    with pytest.raises(wf.InputError, match=r"n_units|tolerance"):
        mixed_model.prune(**arguments)
