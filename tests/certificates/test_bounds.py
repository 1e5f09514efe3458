"""Confidence bounds on a mean against known values and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from widefit.certificates import bounds, sequential


@pytest.mark.parametrize(
    ("losses", "betting_bound", "anytime_bound"),
    [
        (np.zeros(100), 0.03086258, 0.05132706),
        (np.tile([0.0] * 19 + [1], 5), 0.12752074, 0.15361316),
        (np.tile(np.arange(10) / 10, 10), 0.51694723, 0.54356522),
    ],
)
def test_betting_bounds_match_known_values(losses, betting_bound, anytime_bound):
    assert bounds.compute_betting_bound(losses, 0.05) == pytest.approx(betting_bound, abs=1e-8)
    assert bounds.compute_anytime_bound(
        bounds.compute_log_wealth_increments(losses).sum(axis=0), 100, 0.05
    ) == pytest.approx(anytime_bound, abs=1e-8)


def test_clopper_pearson_bound_matches_known_values():
    actual = [bounds.compute_clopper_pearson_bound(error_count, 100, 0.05) for error_count in (0, 5, 100)]
    assert_allclose(actual, [0.02951305, 0.10225338, 1], atol=1e-8)


def test_anytime_bound_holds_at_every_row_under_drift():
    rng, row_counts = np.random.default_rng(0), np.arange(1, 401)
    means = 0.02 + row_counts / 700
    log_wealth = np.array(
        [bounds.compute_log_wealth_increments(1.0 * (rng.random(400) < means)).cumsum(axis=0) for _ in range(300)]
    )
    is_violated = [
        bounds.is_mean_excluded(log_wealth[:, i], row_counts[i], means[: i + 1].mean(), 0.1) for i in range(400)
    ]
    assert 0 < np.any(is_violated, axis=0).mean() <= 0.1


def test_sequential_test_limits_false_certifications():
    rng, criterion, false_count = (
        np.random.default_rng(0),
        sequential.StoppingCriterion(True, 0.8, 0.9, None, 0.3, False),
        0,
    )
    for _ in range(200):
        sequential_test, certificates = sequential.SequentialTest(), []
        for _ in range(12):
            sequential_test.start_snapshot(criterion, 100)
            certificates.append(sequential_test.observe_errors(1.0 * (rng.random((100, 1)) < 0.301), ("y",)))
        false_count += any(certificates)
    assert 0 < false_count <= 40
