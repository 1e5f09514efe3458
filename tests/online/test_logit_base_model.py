"""`OnlineClassifier.start_from` a classifier whose outputs are logits, against the true class probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr, softmax

import widefit as wf
from widefit.network.features import build_identity_features
from widefit.network.input_map import Standardizer
from widefit.network.link import Link
from widefit.network.network import Bank, Network
from widefit.network.units import LinearUnits

COEFFICIENTS = np.array([[0.0, 9, -4], [0, 3, 8]])
X_STREAM, X_TEST = np.random.default_rng(0).uniform(-1, 1, (2, 700, 2))


def draw_labels(logits):
    return (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(axis=1)


def build_exact_classifier(class_count, log_class_weights=0.0):
    """Return a classifier whose calibrated logits are `X @ COEFFICIENTS`, through a link that is not the identity."""
    model = wf.WideClassifier(units="sigmoid", n_units=4).fit(X_TEST[:30], np.arange(30) % class_count)
    weights = COEFFICIENTS[:, 1:2] if class_count == 2 else COEFFICIENTS
    bank = Bank(Standardizer(build_identity_features(2), np.zeros(2), np.ones(2)), LinearUnits(2), weights / 2)
    link = Link(np.array([-1.0, 0]), np.array([2.0]), np.eye(class_count)[-1] * 6)
    bias = -np.eye(weights.shape[1])[-1] * 3 - 1
    model.network_ = Network((bank,), bias, link.apply_class_weights(np.zeros(class_count) + log_class_weights))
    return model


def compute_divergence(model, logits):
    return rel_entr(softmax(logits, axis=1), model.predict_proba(X_TEST)).sum(axis=1).mean()


@pytest.mark.parametrize("class_count", [2, 3])
def test_learning_keeps_exact_model_and_its_class_weights(class_count):
    log_class_weights, coefficients = np.log([1, 8, 2])[:class_count], COEFFICIENTS[:, :class_count]
    batch = build_exact_classifier(class_count, log_class_weights)
    model = wf.OnlineClassifier().start_from(batch)
    assert_allclose(model.predict_proba(X_TEST), batch.predict_proba(X_TEST), rtol=1e-9)
    assert [model.predict_one(dict(enumerate(x))) for x in X_TEST[:60]] == batch.predict(X_TEST[:60]).tolist()
    model.partial_fit(X_STREAM, draw_labels(X_STREAM @ coefficients))
    assert compute_divergence(model, X_TEST @ coefficients + log_class_weights) < 0.005


def test_learns_reversed_classes_and_new_class_independently_of_batches(tmp_path):
    coefficients = np.column_stack([[2, -9], -COEFFICIENTS[:, :2]])  # the new label -1 is sorted first
    y, model = draw_labels(X_STREAM @ coefficients) - 1, wf.OnlineClassifier().start_from(build_exact_classifier(2))
    model.partial_fit(X_STREAM[:400], y[:400]).save(tmp_path / "m.wf")
    predictions, loaded = model.predict_then_learn(X_STREAM[400:], y[400:]), wf.load(tmp_path / "m.wf")
    parts = [loaded.predict_then_learn(X_STREAM[rows], y[rows]) for rows in np.split(np.arange(400, 700), [1, 77])]
    assert_array_equal(np.concatenate(parts), predictions)
    assert_array_equal(loaded.predict_proba(X_TEST), model.predict_proba(X_TEST))
    assert compute_divergence(model, X_TEST @ coefficients) < 0.06
    row_probabilities = list(model.predict_proba_one(dict(enumerate(X_TEST[0]))).values())
    assert_allclose(row_probabilities, model.predict_proba(X_TEST[:1])[0], rtol=1e-4)


def test_class_weights_of_link_are_saved(tmp_path):
    model = wf.WideClassifier(units="sigmoid", n_units=4).fit(X_TEST[:30], np.arange(30) % 2)
    model.network_ = replace(model.network_, link=model.network_.link.apply_class_weights(np.array([0.0, 2])))
    model.save(tmp_path / "m.wf")
    assert wf.load(tmp_path / "m.wf").network_.link.log_class_weights.tolist() == [0, 2]
