"""Detection of duplicate rows, and routing of groups."""

import numpy as np
import pytest
import scipy.sparse
import sklearn
from conftest import wave
from guarantee_helpers import compute_coverage, is_covered, reload_model
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widefit as wf
from widefit.data import table
from widefit.data.hashing import compute_exact_hashes


def test_discrete_copies_do_not_leak_and_frequent_row_counts():
    rng = np.random.default_rng(0)
    X = rng.integers(10, size=(1600, 4))
    y = X[:, 0] + rng.normal(size=1600)
    for groups in (None, np.arange(1800) // 2):
        certified = wf.Certified(KNeighborsRegressor(1)).fit(np.tile(X[:600], (3, 1)), np.tile(y[:600], 3), groups)
        assert is_covered(certified.predict_interval(X[600:]), y[600:]).mean() > 0.83
    X = rng.normal(size=(3000, 8)) * (rng.random((3000, 1)) > 0.3)
    y = np.where(X.any(axis=1), X[:, 0] > 0, rng.random(3000) < 0.5)
    assert wf.Certified(LogisticRegression()).fit(X, y).certificate_.error_bound > 0.15


def test_sparse_duplicates_are_split_like_dense(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1600, 12)) * (rng.random((1600, 12)) < 0.6), rng.normal(size=1600)
    X_train, y_train = np.tile(X[:600], (3, 1)), np.tile(y[:600], 3)
    expected = wf.Certified(KNeighborsRegressor(1)).fit(X_train, y_train)
    monkeypatch.setattr(table, "_MAX_DENSIFIED_CELLS", 0)
    certified = wf.Certified(KNeighborsRegressor(1)).fit(scipy.sparse.csr_array(X_train), y_train)
    assert_array_equal(certified.held_out_.rows, expected.held_out_.rows)
    assert compute_coverage(certified, scipy.sparse.csr_array(X[600:]), y[600:]) > 0.84


def test_exact_hashes_are_independent_of_storage():
    X = np.array([[0.0, 1, np.nan], [-0.0, 1, -np.nan], [1, 0, np.nan], [0, 1 + 2e-16, np.nan], [0, 1, 0]])
    hashes = compute_exact_hashes(X, np.ones((5, 1)))
    assert_array_equal(compute_exact_hashes(scipy.sparse.csr_array(X), np.ones((5, 1))), hashes)
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 4


def test_duplicate_documents_do_not_leak():
    rng = np.random.default_rng(0)
    documents, y = [" ".join(f"w{k}" for k in rng.integers(60, size=8)) for _ in range(1200)], rng.normal(size=1200)
    pipeline = make_pipeline(CountVectorizer(), KNeighborsRegressor(1))
    certified = wf.Certified(pipeline).fit(documents[:600] * 3, np.tile(y[:600], 3))
    assert compute_coverage(certified, documents[600:], y[600:]) > 0.84


@pytest.mark.parametrize("step", [1, 200])
def test_epoch_seconds_give_no_false_duplicates(step, tmp_path):
    X, labels = 1.7e9 + step * np.arange(600.0)[:, None], np.arange(600) // 100 % 2
    certified = wf.Certified(wf.WideClassifier(units="sigmoid", n_units=30)).fit(X, labels)
    assert certified.certificate_.rows == 120
    assert not any("exact copies" in line or "exactly equal" in line for line in certified.certificate_.assumptions)
    loaded = reload_model(certified, tmp_path)
    assert "found no excess" in str(wf.certify(loaded, X + 0.5, labels))
    with pytest.raises(wf.InputError, match="training data"):
        wf.certify(loaded, X, labels)


@pytest.mark.parametrize("is_routed", [False, True])
@pytest.mark.parametrize("cv", [2, GroupKFold(2)], ids=["KFold", "GroupKFold"])
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_groups_are_routed_to_search(cv, is_routed):
    (X, y), groups = wave(120), np.arange(120) // 3
    with sklearn.config_context(enable_metadata_routing=is_routed):
        search = GridSearchCV(LinearRegression(), {"fit_intercept": [True]}, cv=cv)
        for estimator in [search, *[make_pipeline(StandardScaler(), search)] * is_routed]:
            assert wf.Certified(estimator, method="holdout").fit(X, y, groups).certificate_.rows == 20
