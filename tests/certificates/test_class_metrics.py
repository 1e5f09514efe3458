"""AUC, log loss and recall against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB

import widefit as wf
from widefit.certificates.class_metrics import compute_class_metrics


@pytest.mark.parametrize("class_count", [2, 4])
def test_weighted_metrics_on_calibration_rows_match_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    y, weights = rng.integers(class_count, size=600), rng.integers(4, size=600)
    X = (y + rng.normal(size=600)).round()[:, None]  # the probabilities have ties
    model = wf.Certified(GaussianNB(), method="holdout").fit(X, y, groups=range(600), sample_weight=weights)
    X, y, weights = (values[model.held_out_.rows] for values in (X, y, weights))
    metrics, probabilities = model.class_metrics_, model.predict_proba(X)
    expected_auc = [roc_auc_score(y == k, probabilities[:, k], sample_weight=weights) for k in range(class_count)]
    assert_allclose([*metrics.class_auc, metrics.mean_auc], [*expected_auc, np.mean(expected_auc)])
    assert_allclose(metrics.recall, recall_score(y, model.predict(X), average=None, sample_weight=weights))
    assert metrics.log_loss == pytest.approx(log_loss(y, probabilities, sample_weight=weights))
    frequencies = np.tile(np.bincount(y, weights) / weights.sum(), (len(y), 1))
    assert metrics.constant_log_loss == pytest.approx(log_loss(y, frequencies, sample_weight=weights))
    assert metrics.format_statements()[0].startswith("The weighted AUC is an estimated")


def test_absent_class_has_undefined_recall_and_auc():
    labels, probabilities = np.array(["no", "yes"]), np.array([[1.0, 0], [0, 1.0]])
    metrics = compute_class_metrics(labels, probabilities, labels[[0, 0]], labels, None)
    assert metrics.format_table(2)[1:] == [("no", "2", "50.0 %", "n/a"), ("yes", "0", "n/a", "n/a")]
    assert "undefined" in metrics.format_statements()[0]
    assert metrics.log_loss == pytest.approx(log_loss(["no", "no"], probabilities, labels=labels))


def test_table_of_many_classes_lists_lowest_recall():
    actual = np.append(np.arange(1, 300), [7, 7, 250])
    predicted = np.where(np.isin(actual, [7, 250, 299]), 0, actual)
    metrics = compute_class_metrics(np.arange(300), np.eye(300)[predicted], actual, predicted, None)
    assert [row[0] for row in metrics.format_table(4)[1:]] == ["7", "250", "299", "1"]
    assert f"{(296 + 3 / 2) / 299:.3f}, averaged over 299 classes" in metrics.format_statements()[0]
