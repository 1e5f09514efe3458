"""Coverage within each class, the certificate's statements about it, and log probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_expit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import widefit as wf
from widefit.model_selection.grouping import IndependentGroups
from widefit.model_selection.splits import split_for_calibration
from widefit.serialization.container import read_tree, write_tree


def make_imbalanced_rows(row_count, seed, fraction=0.05):
    rng = np.random.default_rng(seed)
    y = (rng.random(row_count) < fraction).astype(int)
    return rng.normal(size=(row_count, 1)) + 2 * y[:, None], y


@pytest.mark.parametrize("case", ["holdout", "cv", "prefit", "groups", "time", "weights"])
def test_rare_class_is_covered_by_small_nonempty_sets(case):
    row_count, results = 400 if case in ("cv", "prefit") else 2000, []
    parameters = {
        "groups": {"groups": np.arange(row_count) % 1800},
        "time": {"time": np.arange(row_count)},
        "weights": {"sample_weight": np.arange(row_count) % 7},
    }.get(case, {})
    for seed in range(8):
        X_test, y_test = make_imbalanced_rows(4000, 100 + seed)
        estimator = GaussianNB().fit(*make_imbalanced_rows(400, 200 + seed))
        certified = wf.Certified(estimator, method="prefit" if case == "prefit" else "auto")
        sets = certified.fit(*make_imbalanced_rows(row_count, seed), **parameters).predict_set(X_test)
        assert sets[np.arange(len(sets)), certified.predict(X_test)].all()
        results.append([sets[y_test == 0, 0].mean(), sets[y_test == 1, 1].mean(), sets.sum(axis=1).mean()])
    common_coverage, rare_coverage, size = np.mean(results, axis=0)
    assert common_coverage > 0.9
    assert rare_coverage == pytest.approx(0.92, abs=0.06)  # about three standard errors
    assert size < 1.6  # with 17 rare rows, the threshold is their extreme score and the expected size is 1.45


def calibrate_three_classes(class_sizes, **parameters):
    rng, labels = np.random.default_rng(0), np.array(["a", "b", "c"])
    estimator = GaussianNB().fit(rng.normal(size=(30, 1)), np.tile(labels, 10))
    X, y = rng.normal(size=(sum(class_sizes), 1)), np.repeat(labels, class_sizes)
    return wf.Certified(estimator, method="prefit").fit(X, y, **parameters)


def test_certificate_names_classes_with_too_few_rows():
    certificate = calibrate_three_classes([99, 5, 0]).certificate_
    assert certificate.class_coverage == (("a", 99, 0.9), ("b", 5, 5 / 6), ("c", 0, 0))
    assert "over both the calibration rows and the new row" in str(certificate)
    assert "within each class that has 9 or more calibration rows" in str(certificate)
    assert "n / (n + 1): 0 % for 'c' (0 rows), 83.33 % for 'b' (5 rows)." in str(certificate)
    assert wf.Certificate.from_dict(certificate.to_dict()).class_coverage == certificate.class_coverage
    text = str(calibrate_three_classes([20, 9, 9], time=range(38)).certificate_)
    assert "As an estimate, the 90 % sets" in text
    assert "within each class." in text


def test_higher_coverage_warns_of_class_with_too_few_rows():
    with pytest.warns(UserWarning, match="needs 19 calibration rows of it, and 'b' has 12"):
        calibrate_three_classes([99, 12, 30]).predict_set([[0.0]], 0.95)


@pytest.mark.parametrize(("period", "expected"), [(10, 5000), (500, 13_500), (1000, 20_000), (10_000, 5000)])
def test_rare_class_enlarges_calibration_set_by_training_labels_only(period, expected):
    rows, rng = np.arange(100_000), np.random.default_rng(0)
    groups, classes = IndependentGroups(rows, rows, (), False), (rows % period == 0).astype(int)
    for class_indices in classes, classes * (rows >= 50_000):
        (split,) = split_for_calibration("auto", groups, None, 0.9, 0.95, rng, class_indices)
        assert_array_equal(split.calibration_indices, rows[:expected])


def test_saved_model_keeps_sets_and_metrics_and_rejects_invalid_class_indices(tmp_path):
    X, y = make_imbalanced_rows(150, 0, fraction=0.1)
    model = wf.Certified(wf.WideClassifier(units="sigmoid", n_units=4)).fit(X, y)
    model.save(path := tmp_path / "model.wf")
    assert_array_equal((loaded := wf.load(path)).predict_set(X), model.predict_set(X))
    np.testing.assert_equal(loaded.class_metrics_, model.class_metrics_)
    tree = read_tree(path)
    write_tree(path, tree | {"class_indices": tree["class_indices"] + 1})
    with pytest.raises(wf.ModelFileError, match="class_indices"):
        wf.load(path)


def test_log_probabilities_do_not_underflow():
    X, y = make_imbalanced_rows(60, 0, fraction=0.5)
    batch = wf.WideClassifier(units="sigmoid", n_units=4, class_weight={0: 1e300, 1: 1e-300})
    monitored = wf.Monitored(wf.OnlineClassifier(n_units=4)).partial_fit(X, y)
    for model in batch.fit(X, y), monitored.estimator_:
        log_odds = model.decision_function(X)
        assert_allclose(model.predict_log_proba(X), log_expit(np.column_stack([-log_odds, log_odds])), atol=1e-14)
    assert not batch.predict_proba(X)[:, 1].any()
    assert_array_equal(monitored.predict_log_proba(X), monitored.estimator_.predict_log_proba(X))
    certified = wf.Certified(GaussianNB()).fit(X, y)
    values = [estimator.predict_log_proba([[1e3]]) for estimator in certified.estimators_]
    assert not certified.predict_proba([[1e3]]).all()
    assert_allclose(certified.predict_log_proba([[1e3]]), np.logaddexp.reduce(values) - np.log(10), atol=1e-14)


def test_log_probabilities_require_only_predict_proba():
    X, y = make_imbalanced_rows(60, 0, fraction=0.5)
    certified = wf.Certified(KNeighborsClassifier(3)).fit(X, y)
    assert_allclose(np.exp(certified.predict_log_proba(X)), certified.predict_proba(X))
    for model in wf.Certified(LinearSVC()), wf.Certified(wf.WideRegressor()), wf.Monitored(wf.OnlineRegressor()):
        assert not hasattr(model, "predict_log_proba")
