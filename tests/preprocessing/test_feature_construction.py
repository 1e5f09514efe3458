"""Target encodings and step features."""

import numpy as np
import pytest

from widefit.data.dataset import Dataset, assign_folds
from widefit.data.schema import Column
from widefit.preprocessing.encoding import featurize_rows
from widefit.preprocessing.step_detection import find_step_thresholds


def test_target_encoding_does_not_leak_the_row_target():
    rng = np.random.default_rng(3)
    X, Y = rng.integers(0, 100, (400, 1)).astype(float), rng.normal(size=(400, 1))
    column = Column("c", "category", tuple(map(str, range(100))))
    rows, training, prediction = featurize_rows(assign_folds(Dataset(X, Y, np.ones(400)), rng), (column,))
    assert abs(np.corrcoef(training(rows.X)[:, -1], rows.Y[:, 0])[0, 1]) < 0.2
    assert np.corrcoef(prediction(X)[:, -1], Y[:, 0])[0, 1] > 0.4


@pytest.mark.parametrize("seed", range(5))
def test_step_detection_locates_steps_and_ignores_smooth_changes(seed):
    rng = np.random.default_rng(seed)
    x, expected = rng.random(100_000), rng.uniform(0.1, 0.4, 2) + np.array([0, 0.45])
    smooth = np.sin(9 * x) + 0.5 * rng.normal(size=len(x))
    assert find_step_thresholds(x, smooth) == []
    y = smooth + (x > expected[0]) - 0.7 * (x > expected[1])
    assert find_step_thresholds(x, y) == pytest.approx(expected, abs=2e-4)
