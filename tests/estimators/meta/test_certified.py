"""Intervals, sets and the life cycle of `Certified`."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import fast, mixed, wave
from guarantee_helpers import is_covered, make_small_regressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import widefit as wf
from widefit.utils.errors import OutlierWarning


def make_heteroscedastic_rows(row_count, seed=0):
    X, y = wave(row_count, seed, noise=0)
    return X, y + 0.2 * np.exp(1.5 * X[:, 2]) * np.random.default_rng(seed + 9).normal(size=row_count)


@parametrize_with_checks([wf.Certified(LinearRegression(), method="holdout"), wf.Certified(LogisticRegression())])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [fast(), KNeighborsRegressor(15)], ids=["widefit", "scikit-learn"])
def test_intervals_cover_and_widen_with_noise_and_distance(estimator):
    certified, (X_test, y_test) = (
        wf.Certified(estimator).fit(*make_heteroscedastic_rows(3000)),
        make_heteroscedastic_rows(4000, seed=1),
    )
    interval, is_noisy = certified.predict_interval(X_test), X_test[:, 2] > 0.5
    width = interval.upper - interval.lower
    assert np.array_equal(certified.predict_with_interval(X_test), [certified.predict(X_test), *interval])
    assert is_covered(interval, y_test).mean() == pytest.approx(0.9, abs=0.035)
    assert is_covered(interval, y_test)[is_noisy].mean() > 0.78
    assert width[is_noisy].mean() > 1.5 * width[~is_noisy].mean()
    assert np.ptp(certified.predict_interval([[0, 3, 0]])) > 1.5 * np.ptp(certified.predict_interval([[0, 0, 0]]))
    assert np.mean(np.abs(certified.predict(X_test) - y_test) <= certified.certificate_.error_bound) > 0.9


def test_cv_plus_certifies_only_min_coverage():
    X, y = wave(100)
    certified = wf.Certified(LinearRegression()).fit(X, y)
    assert_allclose(certified.predict(X), np.mean([model.predict(X) for model in certified.estimators_], axis=0))
    assert (certified.certificate_.error_bound, certified.certificate_.rows_needed) == (None, 400)
    assert "at least 71.81 %" in str(certified.certificate_)


def test_finite_interval_requires_nine_rows():
    (X, y), model = wave(9), LinearRegression().fit(*wave(20, seed=1))
    with pytest.warns(UserWarning, match="needs 9 calibration rows and there are 8"):
        assert wf.Certified(model, method="prefit").fit(X[:8], y[:8]).predict_interval(X).upper[0] == np.inf
    upper = wf.Certified(model, method="prefit").fit(X, y).predict_interval(X).upper
    assert_allclose(upper - model.predict(X), np.abs(y - model.predict(X)).max())


def test_targets_are_covered_separately_or_jointly():
    (X, y), (X_test, y_test) = (
        (X, np.column_stack([y, 1000 * X[:, 0] ** 2])) for X, y in (wave(3000), wave(3000, seed=1))
    )
    certified = wf.Certified(LinearRegression()).fit(X, y)
    assert_allclose(is_covered(certified.predict_interval(X_test), y_test).mean(axis=0), 0.9, atol=0.035)
    assert is_covered(certified.predict_interval(X_test, joint=True), y_test).all(axis=1).mean() > 0.87
    assert "not jointly" in str(certified.certificate_)


@pytest.mark.parametrize(("estimator", "row_count"), [(LogisticRegression(), 400), (SVC(), 2000)])
def test_sets_cover(estimator, row_count):
    X, y = wave(row_count + 3000, noise=0.4)
    y = np.array(["low", "middle", "high"])[np.digitize(y, [0, 0.8])]
    certified = wf.Certified(estimator).fit(X[:row_count], y[:row_count])
    is_in_set = certified.predict_set(X[row_count:])
    is_true = certified.classes_ == y[row_count:, None]
    assert is_in_set[is_true].mean() > 0.86
    class_coverage = (is_in_set & is_true).sum(axis=0) / is_true.sum(axis=0)
    assert class_coverage.min() == pytest.approx(0.9, abs=0.04)  # CV+ may cover the easier classes more often
    assert is_in_set.sum(axis=1).mean() < 2.2


def test_non_tabular_inputs_are_covered():
    word_counts = np.random.default_rng(0).integers(1, 9, 60)
    certified = wf.Certified(make_pipeline(CountVectorizer(), LinearRegression())).fit(
        ["word " * k for k in word_counts], word_counts**2
    )
    assert is_covered(certified.predict_interval(["word " * k for k in word_counts]), word_counts**2).mean() > 0.85


def test_rounding_keeps_tied_targets_covered():
    X, y = np.arange(50)[:, None], np.tile([0.15, 0.7], 25)
    certified = wf.Certified(KNeighborsRegressor(1).fit([[0]], [0.7]), method="prefit").fit(X, y)
    assert is_covered(certified.predict_interval(X), y).all()


@pytest.mark.parametrize(("row_count", "is_classification"), [(24, False), (600, False), (600, True)])
def test_save_and_pickle_preserve_results(row_count, is_classification, tmp_path):
    X, y = mixed(row_count)
    certified = wf.Certified(wf.WideClassifier(effort="fast") if is_classification else fast()).fit(
        X, y > 1 if is_classification else y
    )
    certified.save(tmp_path / "m.wf")
    for loaded in (wf.load(tmp_path / "m.wf"), pickle.loads(pickle.dumps(certified))):
        for method in ("predict", "predict_set" if is_classification else "predict_interval"):
            assert_array_equal(getattr(loaded, method)(X), getattr(certified, method)(X))
        assert str(loaded.certificate_) == str(certified.certificate_)


@pytest.mark.parametrize("change", ["partial_fit", "inner partial_fit", "inner fit"])
def test_modified_model_loses_certificate(change):
    X, y = wave(100)
    certified = wf.Certified(wf.OnlineRegressor(), method="holdout").fit(X, y)
    with pytest.warns(UserWarning, match="dropped"):  # noqa: PT031
        getattr(certified.estimators_[0] if "inner" in change else certified, change.split()[-1])(X, y)
        assert certified.certificate_ is None
    with pytest.raises(wf.InputError, match="new rows"):
        certified.predict_interval(X)


def test_invalid_cell_reports_table_row_and_keeps_state():
    X, y = wave(30)
    expected = (certified := wf.Certified(wf.OnlineRegressor(), method="holdout").fit(X, y)).certificate_
    X[17, 1] = np.inf
    with pytest.raises(wf.InputError, match="row 17 "):
        certified.fit(X, y)
    assert certified.certificate_ is expected


@pytest.mark.parametrize("method", ["holdout", "cv", "prefit"])
def test_rows_of_weight_zero_are_ignored(method):
    (X, y), weights = wave(300), np.tile([1.0, 0, 2], 100)
    groups, kept_indices = np.arange(300) // 2, np.flatnonzero(weights)
    estimator = make_small_regressor().fit(*wave(50, seed=1))
    certified = wf.Certified(estimator, method=method).fit(X, np.where(weights, y, 999), groups, sample_weight=weights)
    expected = wf.Certified(estimator, method=method).fit(
        X[kept_indices], y[kept_indices], groups[kept_indices], sample_weight=weights[kept_indices]
    )
    assert str(certified.certificate_) == str(expected.certificate_)
    assert_array_equal(certified.predict_interval(X), expected.predict_interval(X))
    assert_array_equal(certified.held_out_.rows, kept_indices[expected.held_out_.rows])


def test_label_of_weight_zero_is_not_a_class():
    (X, y), weights = wave(90), np.tile([1.0, 0, 2], 30)
    labels = np.where(weights, np.where(y > 0.3, "high", "low"), "unknown")
    pipeline = make_pipeline(StandardScaler(), wf.WideClassifier(units="sigmoid", n_units=30))
    certified = wf.Certified(pipeline, method="holdout").fit(X, labels, wideclassifier__sample_weight=weights)
    assert list(certified.classes_) == ["high", "low"]


def test_single_class_fold_is_fitted():
    X, labels = wave(20)[0], np.array(["rare"] + ["common"] * 19)
    with pytest.warns(UserWarning, match="rare classes"):
        certified = wf.Certified(LogisticRegression()).fit(X, labels)
    assert certified.predict_set(X)[:, 0].mean() > 0.8


def test_internal_folds_do_not_warn_of_unseen_categories():
    X, y = wave(160)
    X, groups = pd.DataFrame(X).add_prefix("x").assign(site=[f"s{k}" for k in np.arange(160) // 4]), np.arange(160) // 4
    with warnings.catch_warnings(action="error"):
        wf.Certified(make_small_regressor(), method="holdout").fit(X, y, groups)
        wf.Certified(make_small_regressor()).fit(X, y, time=range(160))


def test_outliers_are_reported_once_by_table_index():
    (X, y), weights = wave(160), np.arange(160) >= 5
    y[77] = 100
    with pytest.warns(OutlierWarning) as caught:
        wf.Certified(fast()).fit(X, y, sample_weight=1.0 * weights)
    assert [warning.message.row_indices for warning in caught] == [[77]]
