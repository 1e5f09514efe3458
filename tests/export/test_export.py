"""ONNX graphs, run by onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from conftest import fast, mixed, spectra, wave
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.network.features import FEATURE_KINDS
from widefit.tuning import FEATURES


def to_onnx_input(values):
    if values.dtype.kind == "M":
        return ((values - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    if values.dtype.kind == "i" and values.abs().max() > 2**53:
        return values.to_numpy()
    return values.to_numpy(float) if values.dtype.kind in "biuf" else values.fillna("").to_numpy(object)


def run_exported(model, X, directory):
    wf.export_onnx(model, directory / "m.onnx")
    onnx.checker.check_model(directory / "m.onnx", full_check=True)
    feed = {"X": X} if isinstance(X, np.ndarray) else {name: to_onnx_input(X[name]) for name in X}
    return onnxruntime.InferenceSession(directory / "m.onnx").run(None, feed)


def generate_edge_case_rows(row_count):
    """Return rows with missing values in every column, unseen categories and extreme values."""
    X = mixed(row_count, seed=1)[0].astype({"count": float, "urgent": float})
    X.loc[:9, "region"], X.loc[10:19, "size"] = "Mars", np.linspace(-30, 40, 10)
    X.loc[20:24, "day"], X.loc[25, "count"] = pd.Timestamp("1961-03-04 05:06"), 1e6
    return X.mask(np.random.default_rng(0).random(X.shape) < 0.1)


@pytest.mark.parametrize(
    "model",
    [
        fast(),
        fast(units="sigmoid", n_units=3000),
        fast(units="softmax"),
        fast(units="wavelet"),
        wf.Certified(fast()),
        wf.OnlineRegressor(),
        wf.OnlineRegressor(algorithm="sgd"),
    ],
    ids=str,
)
def test_export_matches_with_missing_values_and_unseen_categories(model, tmp_path):
    (X, y), X_test = mixed(200), generate_edge_case_rows(700)
    assert_allclose(run_exported(model.fit(X, y), X_test, tmp_path)[0], model.predict(X_test), atol=1e-6 * y.std())


def test_export_matches_with_principal_components(tmp_path):
    X, y = spectra(300)
    model = fast().fit(X[:150], y[:150])
    assert_allclose(run_exported(model, X, tmp_path)[0].ravel(), model.predict(X), atol=1e-4)


def test_export_matches_for_every_feature_kind(tmp_path, monkeypatch):
    monkeypatch.setitem(vars(FEATURES), "min_step_rows", 0)
    (X, y), rng = mixed(6000), np.random.default_rng(0)
    X["day"] += pd.to_timedelta(rng.integers(24, size=len(X)), "h")
    shop, x = rng.integers(50, size=len(X)), rng.random(len(X))
    X = X.assign(shop=shop.astype(str), prediction=x, tick=2**60 + rng.integers(99, size=len(X)))
    model = fast().fit(X, y := y + rng.normal(size=50)[shop] + 9 * (x > 0.4))
    assert set(model.network_.banks[0].input_map.features.kinds) == set(FEATURE_KINDS)
    X.loc[:5, "shop"] = "new"
    assert_allclose(run_exported(model, X, tmp_path)[0], model.predict(X), atol=1e-4 * y.std())


def test_noiseless_multi_target_export_keeps_precision(tmp_path):
    X, y = wave(80, noise=0)
    model = fast().fit(X * 1e6 + 1e9, np.column_stack([y, 1e9 * X[:, 2]]))
    for row_count in (0, 1, 30):
        X_test = wave(30, seed=1)[0][:row_count] * 1e6 + 1e9
        (exported,) = run_exported(model, X_test, tmp_path)
        assert_allclose(exported / [1, 1e9], model.predict(X_test) / [1, 1e9], atol=1e-6)


@pytest.mark.parametrize("labels", [[False, True], ["a", "b", "c"], [3, 5, 8]], ids=str)
@pytest.mark.parametrize("is_certified", [False, True])
def test_classifier_export_matches(labels, is_certified, tmp_path):
    (X, y), X_test, model = mixed(90), generate_edge_case_rows(200), wf.WideClassifier(effort="fast")
    model = (wf.Certified(model) if is_certified else model).fit(
        X, np.array(labels)[pd.qcut(y, len(labels), labels=False)]
    )
    predicted, probabilities = run_exported(model, X_test, tmp_path)
    assert_allclose(probabilities, model.predict_proba(X_test), atol=1e-6)
    assert_array_equal(predicted, model.predict(X_test))


SIGMOID_PARAMETERS = {"units": "sigmoid", "n_units": 10}


@pytest.mark.parametrize(
    ("model", "target_shape"),
    [
        (MultiOutputRegressor(fast(**SIGMOID_PARAMETERS)), (40, 2)),
        (OneVsRestClassifier(wf.WideClassifier(**SIGMOID_PARAMETERS)), 40),
        (BaggingRegressor(fast(**SIGMOID_PARAMETERS), n_estimators=2, max_features=2, random_state=0), 40),
        (make_pipeline(StandardScaler(), fast(**SIGMOID_PARAMETERS)), 40),
        (wf.Certified(MultiOutputRegressor(fast(**SIGMOID_PARAMETERS)), method="holdout"), (40, 2)),
        (wf.WideFeatures(**SIGMOID_PARAMETERS), 40),
    ],
)
def test_model_that_is_not_the_mean_of_its_networks_is_refused(model, target_shape, tmp_path):
    model.fit(wave(40)[0], np.random.default_rng(0).integers(3, size=target_shape))
    with pytest.raises(wf.InputError, match="cannot be exported"):
        wf.export_onnx(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_frozen_estimator_is_exported(mixed_model, tmp_path):
    X = mixed(30, seed=1)[0]
    assert_allclose(run_exported(FrozenEstimator(mixed_model), X, tmp_path)[0], mixed_model.predict(X), atol=1e-5)


def test_command_refuses_grid_units_and_keeps_existing_file(mixed_model, tmp_path):
    arguments = ["export", str(tmp_path / "m.wf"), "-o", str(tmp_path / "m.onnx")]
    mixed_model.save(arguments[1])
    assert CliRunner().invoke(app, arguments).exit_code == 0
    fast(units="grid").fit(*wave(50)).save(arguments[1])
    assert "Grid units cannot be exported" in CliRunner().invoke(app, arguments).stderr
    assert [tensor.name for tensor in onnx.load(arguments[3]).graph.input] == mixed_model.schema_.column_names
