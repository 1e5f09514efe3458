"""The estimators follow the scikit-learn API."""

import pickle

from conftest import fast, wave
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widefit as wf


@parametrize_with_checks(
    [
        fast(),
        wf.WideClassifier(effort="fast"),
        wf.OnlineRegressor(),
        wf.OnlineClassifier(),
        wf.WideFeatures(effort="fast"),
        wf.WideFeatures(units="softmax", n_units=40, n_components=10),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_search_clone_and_pickle():
    X, y = wave(120)
    search = GridSearchCV(make_pipeline(StandardScaler(), fast()), {"wideregressor__alpha": [1e3, "auto"]}, cv=2)
    assert search.fit(X, y).best_params_ == {"wideregressor__alpha": "auto"}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert_array_equal(clone(search.best_estimator_).fit(X, y).predict(X), search.predict(X))
