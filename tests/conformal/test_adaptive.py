"""Adaptive conformal inference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from widefit.conformal import adaptive


@given(st.integers(0, 2**31), st.floats(-0.02, 0.05), st.booleans())
def test_miss_count_is_bounded_on_any_stream(seed, growth, has_ties):
    errors = np.abs(np.random.default_rng(seed).standard_cauchy((5000, 1))) * np.exp(growth * np.arange(5000))[:, None]
    errors, state = errors.round() if has_ties else errors, adaptive.AdaptiveConformalState.create_empty(1)
    miss_counts = np.cumsum(errors > state.observe_errors(errors, 0.9))
    assert (miss_counts <= 0.1 * np.arange(1, 5001) + 0.1 / adaptive.ADAPTATION_RATE + 1).all()
    assert_array_equal(state.sorted_scores, np.sort(state.score_buffer))
