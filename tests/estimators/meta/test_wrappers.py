"""Unwrapping, tags and delegation in `BaseWrapper`."""

import numpy as np
import pytest
from conftest import wave
from guarantee_helpers import make_small_regressor
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier, is_regressor
from sklearn.ensemble import BaggingRegressor, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression

import widefit as wf
from widefit.estimators.meta.base import unwrap_estimators


def test_scikit_learn_ensemble_is_not_unwrapped():
    bagging = BaggingRegressor(make_small_regressor(), n_estimators=2).fit(*wave(30))
    assert unwrap_estimators(bagging) == [bagging]
    certified = wf.Certified(bagging, method="prefit").fit(*wave(30, seed=1))
    assert unwrap_estimators(certified) == certified.estimators_


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_export_rejects_scikit_learn_ensemble(is_wrapped, tmp_path):
    model = VotingRegressor([("a", make_small_regressor()), ("b", make_small_regressor())], weights=[9, 1]).fit(
        *wave(30)
    )
    if is_wrapped:
        model = wf.Certified(model, method="prefit").fit(*wave(30, seed=1))
    with pytest.raises(wf.InputError, match=r"VotingRegressor.* cannot be exported"):
        wf.export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_nested_wrappers_are_unwrapped():
    folds = wf.Certified(LinearRegression(), method="cv").fit(*wave(150))
    outer = wf.Certified(FrozenEstimator(folds)).fit(*wave(30, seed=1))
    assert [type(model) for model in outer.get_fitted_estimators()] == [LinearRegression] * 5
    assert [type(model) for model in outer.get_fitted_estimators(deep=False)] == [wf.Certified]
    assert unwrap_estimators(FrozenEstimator(folds)) == folds.estimators_
    with pytest.raises(NotFittedError):
        wf.Certified(LinearRegression()).get_fitted_estimators()


def test_wrappers_delegate_to_fitted_estimator():
    (X, y), estimator = wave(60), wf.OnlineRegressor()
    for wrapper in (wf.Monitored(estimator).partial_fit(X, y), wf.Certified(estimator, method="holdout").fit(X, y)):
        (fitted,) = wrapper.get_fitted_estimators()
        assert (wrapper.score(X, y), wrapper.n_features_in_) == (fitted.score(X, y), 3)
        assert_array_equal(wrapper.feature_importances_, fitted.feature_importances_)


def test_monitored_classifier_is_a_classifier():
    (X, y), (X_test, y_test) = wave(100), wave(100, seed=1)
    labels, test_labels = np.where(y > 0.3, "high", "low"), np.where(y_test > 0.3, "high", "low")
    monitored = wf.Monitored(wf.OnlineClassifier())
    assert is_classifier(monitored)
    assert not is_regressor(monitored)
    assert is_regressor(wf.Monitored(wf.OnlineRegressor()))
    error_rate = np.mean(monitored.partial_fit(X, labels).predict(X_test) != test_labels)
    assert wf.certify(monitored, X_test, test_labels).estimate == pytest.approx(error_rate)
    assert wf.report.evaluate_model(monitored, X_test, test_labels).compute_errors()["This model"] == pytest.approx(
        error_rate
    )
    assert wf.Certified(monitored, method="prefit").fit(X_test, test_labels).predict_set(X).shape == (100, 2)
    with pytest.raises(wf.InputError, match="training data"):
        wf.certify(monitored, X, labels)
