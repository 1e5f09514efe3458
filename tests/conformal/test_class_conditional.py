"""Class-conditional sets against their definition, another library and simulated coverage."""

import crepes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from widefit.conformal.class_conditional import compute_class_conditional_sets, compute_class_coverage


@pytest.mark.parametrize(("rare_count", "adds_marginal_set"), [(3, True), (4, False)])
def test_sets_match_crepes(rare_count, adds_marginal_set):
    rng = np.random.default_rng(0)
    probabilities, classes = rng.dirichlet([6, 3, 1], 500), np.repeat(range(3), [140, 60 - rare_count, rare_count])
    scores, test_scores = 1 - probabilities[np.arange(200), classes], 1 - probabilities[200:]
    marginal, mondrian = crepes.ConformalClassifier().fit(scores), crepes.ConformalClassifier().fit(scores, classes)
    p_values = [mondrian.predict_p(test_scores, np.full(300, k), smoothing=False)[:, k] for k in range(3)]
    expected = np.transpose(p_values) > 0.25
    if adds_marginal_set:
        expected |= marginal.predict_p(test_scores, smoothing=False) > 0.25
    expected |= test_scores == test_scores.min(axis=1, keepdims=True)
    actual = compute_class_conditional_sets(probabilities[None, 200:], scores[None], classes[None], 0.75)
    assert_array_equal(actual, expected)


def test_cv_plus_sets_match_definition_with_ties_and_small_classes():
    rng = np.random.default_rng(0)
    probabilities, scores = rng.integers(9, size=(4, 50, 4)) / 8, rng.integers(7, size=(4, 6)) / 8
    classes = rng.permutation(np.repeat([0, 1, 3], [15, 7, 2])).reshape(4, 6)
    scores[classes == 3] = 0.875
    is_smaller = scores[:, :, None, None] < 1 - probabilities[:, None]
    class_counts = (is_smaller & (classes[:, :, None, None] == np.arange(4))).sum(axis=(0, 1))
    expected = (class_counts < [12, 6, 0, 2]) | (is_smaller.sum(axis=(0, 1)) < 19)
    expected[np.arange(50), probabilities.mean(axis=0).argmax(axis=1)] = True
    assert_array_equal(compute_class_conditional_sets(probabilities, scores, classes, 0.75), expected)


def test_rare_classes_attain_their_bounds_on_average():
    rng, classes = np.random.default_rng(0), np.repeat(range(4), [200, 19, 9, 3])
    bounds, coverages = compute_class_coverage(classes[None], 5, 0.9), []
    assert_allclose(bounds, [181 / 201, 0.9, 0.9, 0.75, 0])
    all_classes = np.append(classes, np.tile(range(4), 20))
    for _ in range(600):
        logits = rng.normal(size=(len(all_classes), 4)) + np.eye(4)[all_classes] + [6, 0, 0, 0]
        probabilities, test_probabilities = np.split(softmax(logits, axis=1), [len(classes)])
        scores = 1 - probabilities[np.arange(len(classes)), classes]
        sets = compute_class_conditional_sets(test_probabilities[None], scores[None], classes[None], 0.9)
        coverages.append(sets.reshape(20, 4, 4).mean(axis=0).diagonal())
    assert np.mean(coverages, axis=0)[0] > 0.9
    assert np.mean(coverages, axis=0)[1:] == pytest.approx(bounds[1:4], abs=0.02)  # the bounds are tight


def test_cv_plus_bound_counts_only_folds_that_contain_the_class():
    classes = np.array([[0] * 9 + [1] + [2] * 2, [0] * 11 + [1], [0] * 12])
    assert_allclose(compute_class_coverage(classes, 4, 0.9), [2 * 30 / 35 - 1, 0, 2 / 3, 0])
