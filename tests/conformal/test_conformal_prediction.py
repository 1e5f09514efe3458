"""Conformal intervals and sets against their definitions and another library."""

import crepes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from widefit.conformal import prediction


@given(st.integers(0, 2**31), st.integers(30, 300), st.sampled_from([0.5, 0.75, 0.875]))
def test_intervals_match_crepes(seed, score_count, coverage):
    rng = np.random.default_rng(seed)
    errors, scales, test_scales = rng.normal(size=score_count), rng.lognormal(size=score_count), rng.lognormal(size=5)
    expected = (
        crepes.ConformalRegressor()
        .fit(errors, sigmas=scales)
        .predict_int(test_scales, sigmas=test_scales, confidence=coverage)
    )
    actual = prediction.compute_intervals(
        test_scales[None, :, None], test_scales[None, :, None], np.abs(errors / scales)[None, :, None], coverage
    )
    assert_allclose(np.hstack(actual), expected)


@given(st.integers(0, 2**31), st.integers(2, 6), st.integers(5, 9))
def test_cv_plus_matches_definition(seed, fold_count, fold_size):
    rng, row_count = np.random.default_rng(seed), fold_count * fold_size
    predicted, scales, scores = (
        rng.random((fold_count, 1, 1)),
        rng.random((fold_count, 1, 1)),
        rng.random((fold_count, fold_size, 1)).round(1),
    )
    lower, upper = prediction.compute_intervals(predicted, scales, scores, 0.75)
    assert lower.item() == pytest.approx(np.sort(predicted - scales * scores, axis=None)[(row_count + 1) // 4 - 1])
    assert upper.item() == pytest.approx(
        np.sort(predicted + scales * scores, axis=None)[int(np.ceil(0.75 * (row_count + 1))) - 1]
    )
    probabilities = rng.random((fold_count, 1, 7)).round(1)
    is_in_set = (scores < 1 - probabilities).sum(axis=(0, 1)) < 0.75 * (row_count + 1)
    assert_array_equal(prediction.compute_sets(probabilities, scores[..., 0], 0.75)[0], is_in_set)
