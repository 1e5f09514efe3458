"""Power and false positive rate of feature screening."""

import numpy as np

from widefit.preprocessing.screening import screen_features


def test_screening_selects_rare_category():
    rng = np.random.default_rng(0)
    F = 1.0 * (rng.random((400, 50)) < 0.1)
    assert screen_features(F, rng.normal(size=(400, 1)) + 1.5 * F[:, [7]])[7]


def test_screening_has_about_one_false_positive_per_statistic():
    rng = np.random.default_rng(0)
    selected_counts = [screen_features(rng.normal(size=(300, 100)), rng.normal(size=(300, 1))).sum() for _ in range(40)]
    assert 1 < np.mean(selected_counts) < 3
