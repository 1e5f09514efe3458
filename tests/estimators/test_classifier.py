"""Labels, probabilities and class weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import widefit as wf


def create_classifier(**parameters):
    return wf.WideClassifier(effort="fast", **parameters)


def generate_classes(row_count, class_count, seed=0):
    """Return inputs, labels and the true class probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    expected = softmax(
        np.column_stack([2 * X[:, 0], X[:, 1] ** 2 - 1, 2 * np.sin(X[:, 2]), -X[:, 0]])[:, :class_count], axis=1
    )
    return X, (rng.random((row_count, 1)) > expected.cumsum(axis=1)).sum(axis=1), expected


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    ("row_count", "parameters"),
    [(600, {}), (3000, {}), (3000, {"n_components": 100}), (3000, {"units": "sigmoid", "n_units": 100})],
)
def test_probabilities_are_accurate_and_calibrated(class_count, row_count, parameters):
    (X, y, _), (X_test, _, expected) = (
        generate_classes(row_count, class_count),
        generate_classes(3000, class_count, seed=1),
    )
    probabilities = create_classifier(**parameters).fit(X, y).predict_proba(X_test)
    assert np.mean((expected * np.log(expected / probabilities)).sum(axis=1)) < (0.06 if row_count == 600 else 0.03)
    for bin_indices in np.array_split(np.argsort(probabilities, axis=None), 5):
        assert probabilities.flat[bin_indices].mean() == pytest.approx(expected.flat[bin_indices].mean(), abs=0.05)


def test_predicts_base_rate_for_noise_and_frequencies_for_repeated_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 5)), rng.random(600) < 0.2
    assert np.abs(create_classifier().fit(X[:300], y[:300]).predict_proba(X[300:])[:, 1] - 0.2).mean() < 0.06
    x = np.arange(3000) % 3
    y = rng.random(3000) < np.array([0.9, 0.05, 0.6])[x]
    assert_allclose(
        create_classifier().fit(x[:, None], y).predict_proba([[0], [1], [2]])[:, 1], [0.9, 0.05, 0.6], atol=0.04
    )


@pytest.mark.parametrize(
    "convert_labels",
    [np.array, lambda y: y * 10 - 3, lambda y: y == 1, lambda y: pd.Series(y).map({0: "NA", 1: "b"}),
     lambda y: pl.Series(y).cast(pl.String), lambda y: pd.Series(y + 0.5, dtype="category"), lambda y: y.tolist()],
)  # fmt: skip
def test_label_type_survives_fit_and_load(convert_labels, tmp_path):
    X, y = np.r_[0:20, 40:60][:, None], convert_labels(np.arange(40) // 20)
    model = create_classifier().fit(X, y)
    model.save(tmp_path / "m.wf")
    loaded = wf.load(tmp_path / "m.wf")
    assert loaded.predict(X).tolist() == list(y)
    assert loaded.classes_.dtype == model.classes_.dtype
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_class_weights_multiply_odds(tmp_path):
    X, y, _ = generate_classes(200, 2)
    unweighted = create_classifier().fit(X, y).decision_function(X)
    for weights, ratio in (({1: 5}, 5), ("balanced", np.mean(y == 0) / np.mean(y == 1))):
        create_classifier(class_weight=weights).fit(X, y).save(tmp_path / "m.wf")
        assert wf.load(tmp_path / "m.wf").class_weight == weights
        assert_allclose(wf.load(tmp_path / "m.wf").decision_function(X), unweighted + np.log(ratio))


@pytest.mark.parametrize("is_oversampled", [False, True])
def test_weighted_or_oversampled_class_has_higher_odds(is_oversampled):
    (X, y, _), (X_test, _, expected) = generate_classes(500, 2), generate_classes(1000, 2, seed=1)
    repeat_counts = np.where(y, 4, 1)
    model = (
        create_classifier().fit(X.repeat(repeat_counts, axis=0), y.repeat(repeat_counts))
        if is_oversampled
        else create_classifier().fit(X, y, repeat_counts)
    )
    assert np.abs(model.predict_proba(X_test)[:, 1] - 4 * expected[:, 1] / (expected @ [1, 4])).mean() < 0.1


def test_fits_one_class_and_singleton_class():
    assert create_classifier().fit([[1], [2]], ["a", "a"]).predict_proba([[3]]).tolist() == [[1]]
    model = create_classifier().fit(np.arange(21)[:, None], [0] * 10 + [1] * 10 + [2])
    assert model.predict([[2], [14]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("y", "parameters", "message"),
    [
        (["a", None, "b"], {}, "row 1 .* missing"),
        ([0, 1, np.nan], {}, "row 2 .* missing"),
        ([0, 0.5, 1], {}, "row 1 .*continuous"),
        (["a", 1, "b"], {}, "different types"),
        ([0, 1, 1], {"class_weight": {"1": 2}}, "class_weight has '1'"),
        ([0, 1, 1], {"class_weight": {1: -2}}, "class_weight"),
    ],
)
def test_invalid_labels_are_named(y, parameters, message):
    with pytest.raises(wf.InputError, match=message):
        create_classifier(**parameters).fit([[1], [2], [3]], y)
