"""Rejection of training rows and training groups as calibration data."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from conftest import fast, mixed, wave
from guarantee_helpers import compute_coverage, make_small_regressor, reload_model
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor, VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widefit as wf


def test_training_rows_are_rejected_and_chance_duplicates_accepted(mixed_model, tmp_path):
    (X, y), (X_test, y_test) = mixed(300), mixed(200, seed=1)
    mixed_model.save(tmp_path / "m.wf")
    for model in (wf.load(tmp_path / "m.wf"), wf.OnlineRegressor().fit(X, y)):
        with pytest.raises(wf.InputError, match="About 5% of these rows were in the model's training data"):
            wf.certify(model, pd.concat([X_test, X[:10]]).iloc[:, ::-1], pd.concat([y_test, y[:10]]))
    flags = np.random.default_rng(0).integers(2, size=(600, 4))
    labels = np.where(flags[:, 0] ^ flags[:, 1], "odd", "even")
    certificate = wf.certify(wf.WideClassifier(effort="fast").fit(flags[:500], labels[:500]), flags[500:], labels[500:])
    assert certificate.error_bound == pytest.approx(0.02951305)


def test_training_rows_are_rejected_despite_frequent_row():
    def generate_rows(seed):
        X = np.random.default_rng(seed).normal(size=(500, 1)) * (np.arange(500) >= 230)[:, None]
        return X, np.sin(3 * X[:, 0])

    model = fast().fit(*generate_rows(0))
    with pytest.raises(wf.InputError, match="training data"):
        wf.certify(model, *generate_rows(0))
    assert wf.certify(model, *generate_rows(1)).error_bound < 0.1


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("estimator", [make_small_regressor(), wf.OnlineRegressor()], ids=["batch", "online"])
def test_rounded_training_rows_are_rejected(estimator, offset):
    X, y = wave(400, columns=2)
    X[:, 0] = offset + 1e4 * X[:, 0]
    model = estimator.fit(X[:100], y[:100])
    for round_values in (np.float32, np.vectorize(lambda value: float(f"{value:.15g}"))):
        with pytest.raises(wf.InputError, match="training data"):
            wf.certify(model, round_values(X[85:]), round_values(y[85:]))
    assert wf.certify(model, X[100:].astype(np.float32), y[100:]).rows == 300


META_ESTIMATORS = {
    "pipeline": make_pipeline(StandardScaler(), "passthrough", make_small_regressor()),
    "search": GridSearchCV(make_pipeline(StandardScaler(), make_small_regressor()), {}, cv=2),
    "transformed target": TransformedTargetRegressor(make_small_regressor(), transformer=StandardScaler()),
    "voting": VotingRegressor([("ridge", Ridge()), ("widefit", make_small_regressor())]),
    "bagging": BaggingRegressor(make_small_regressor(), n_estimators=2, max_features=2, random_state=0),
    "multi-output": MultiOutputRegressor(make_small_regressor()),
    "voting classifier": VotingClassifier([("widefit", wf.WideClassifier(units="sigmoid", n_units=30))]),
    "calibrated classifier": CalibratedClassifierCV(wf.WideClassifier(units="sigmoid", n_units=30), cv=2),
}


@pytest.mark.parametrize("name", META_ESTIMATORS)
def test_training_rows_of_nested_model_are_rejected(name):
    X, y = wave(120)
    y = np.where(y > 0.3, "high", "low") if "classifier" in name else np.c_[y, -y] if "multi" in name else y
    model = sklearn.clone(META_ESTIMATORS[name]).fit(X[:60], y[:60])
    for certified in (wf.Certified(model, method="prefit"), wf.Certified(FrozenEstimator(model))):
        with pytest.raises(wf.InputError, match="training data"):
            certified.fit(X[:60], y[:60])
        assert "found no excess" in str(certified.fit(X[60:], y[60:]).certificate_)
    with pytest.raises(wf.InputError, match="training data"):
        wf.certify(model, X[:60], y[:60])


def test_frozen_model_is_prefit_and_checked_inside_pipeline(mixed_model, tmp_path):
    for estimator in (FrozenEstimator(mixed_model), make_pipeline("passthrough", FrozenEstimator(mixed_model))):
        with pytest.raises(wf.InputError, match="training data"):
            wf.Certified(estimator, method="holdout").fit(*mixed(300))
    X, y = mixed(100, seed=1)
    loaded = reload_model(wf.Certified(FrozenEstimator(mixed_model)).fit(X, y), tmp_path)
    expected = wf.Certified(mixed_model, method="prefit").fit(X, y)
    assert_array_equal(loaded.predict_interval(X), expected.predict_interval(X))


def test_calibration_rows_of_cv_plus_are_rejected():
    X, y = wave(150)
    certified = wf.Certified(make_small_regressor()).fit(X, y)
    with pytest.raises(wf.InputError, match="training data"):
        wf.certify(certified, X[row_indices := certified.held_out_.rows[:30]], y[row_indices])


def make_grouped_rows(groups, seed):
    group_means, rng = np.random.default_rng(0).random((2000, 3))[groups], np.random.default_rng(seed)
    X = group_means[:, :2] + 0.01 * rng.normal(size=(len(groups), 2))
    return X, group_means[:, 2] + 0.02 * rng.normal(size=len(groups))


@pytest.mark.filterwarnings("ignore:A pruned model")
def test_recalibration_rejects_training_groups(tmp_path):
    groups = np.arange(400) // 4
    native, foreign = (
        wf.Certified(estimator, method="holdout").fit(*make_grouped_rows(groups, 1), groups)
        for estimator in (make_small_regressor(), KNeighborsRegressor(1))
    )
    new_groups = 100 + groups
    recalibrated = wf.Certified(foreign, method="prefit").fit(*make_grouped_rows(new_groups, 2), new_groups)
    X, y = make_grouped_rows(groups, 3)
    pruned = reload_model(native.prune(10), tmp_path)
    for model in (reload_model(native, tmp_path), pruned, foreign, FrozenEstimator(foreign), recalibrated):
        with pytest.raises(wf.InputError, match="groups that the model was trained on"):
            wf.Certified(model, method="prefit").fit(X, y, groups.astype(str))
        with pytest.raises(wf.InputError, match="groups that the model was trained on"):
            wf.certify(model, X[::4], y[::4], groups=groups[::4].astype(float))
        with pytest.raises(wf.InputError, match="came in groups"):
            wf.certify(model, X, y)
    test_groups = np.arange(500, 2000)
    assert compute_coverage(recalibrated, *make_grouped_rows(test_groups, 4)) > 0.83
    assert wf.certify(native, *make_grouped_rows(test_groups, 4), groups=range(1500)).rows == 1500
    assert "was trained on. This was not checked" in str(
        wf.certify(make_small_regressor().fit(*wave(20, columns=2)), X, y, groups=groups)
    )


def test_later_certificate_inherits_groups_and_time_order():
    X, y = wave(300)
    assert not wf.certify(wf.Certified(LinearRegression()).fit(X, y, time=range(300)), *wave(50, seed=1)).guaranteed
    with pytest.raises(wf.InputError, match="groups"):
        wf.certify(wf.Certified(LinearRegression()).fit(X, y, np.arange(300) // 3), *wave(50, seed=1))
