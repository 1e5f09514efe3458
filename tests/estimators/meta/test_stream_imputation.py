"""`Monitored.predict_then_learn` at missing values."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.estimators.meta.stream_imputation import _find_rare_missing_cells
from widefit.online.window import WINDOW_SIZE, SlidingWindow


def make_stream(row_count):
    """Column 0 has a large effect and is missing in 4 % of the later rows."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count, 3))
    y = 3 * X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=row_count)
    X[300::25, 0] = np.nan
    return X, y


def test_only_rows_with_rare_missing_value_are_widened():
    X, y = make_stream(1500)
    is_missing = np.isnan(X[:, 0])
    monitored, unimputed = wf.Monitored(wf.OnlineRegressor()), wf.Monitored(wf.OnlineRegressor())
    unimputed._imputes_missing = False
    forecast, expected = monitored.predict_then_learn(X, y), unimputed.predict_then_learn(X, y)
    assert ((forecast.lower <= y) & (y <= forecast.upper))[is_missing].mean() >= 0.9
    assert ((expected.lower <= y) & (y <= expected.upper))[is_missing].mean() < 0.5
    assert (forecast.lower <= expected.lower).all()
    assert (forecast.upper >= expected.upper).all()
    assert_array_equal(forecast.prediction, expected.prediction)
    assert_array_equal(np.array(forecast)[:, ~is_missing], np.array(expected)[:, ~is_missing])
    assert monitored.certificate_.to_json() == unimputed.certificate_.to_json()
    interval = monitored.predict_interval(X[300:301])
    assert_allclose(monitored.predict_then_learn(X[300:301], y[300:301])[1:], interval, rtol=1e-4)


@pytest.mark.parametrize(("algorithm", "target_count"), [("rls", 2), ("sgd", 1)])
def test_intervals_do_not_depend_on_batching_or_checkpoints(algorithm, target_count, tmp_path):
    X, y = make_stream(450)
    Y = y[:, None] * np.arange(1, target_count + 1)
    monitored = wf.Monitored(wf.OnlineRegressor(algorithm=algorithm), until=1e-3)
    expected = wf.Monitored(**monitored.get_params(deep=False)).predict_then_learn(X, Y)
    forecasts = []
    for start, end in pairwise([0, 1, 300, 301, 326, 333, 450]):
        forecasts.append(monitored.predict_then_learn(X[start:end], Y[start:end]))
        monitored.save(tmp_path / "model.wf")
        monitored = wf.load(tmp_path / "model.wf")
    assert_array_equal(np.concatenate(forecasts, axis=1), expected)


def test_rarity_uses_window_before_each_row():
    X = np.zeros((WINDOW_SIZE + 1000, 1))
    X[:900], X[WINDOW_SIZE - 100 :: 10] = np.nan, np.nan
    window, start = SlidingWindow.create_empty(1, 1), WINDOW_SIZE - 24
    window.add_rows(X[:start], X[:start], X[:start], None)
    expected = [
        np.isnan(X[index, 0]) and np.isnan(X[max(index - WINDOW_SIZE, 0) : index]).mean() < 0.1
        for index in range(start, len(X))
    ]
    assert 0 < sum(expected) < np.isnan(X[start:]).sum()
    assert_array_equal(_find_rare_missing_cells(window, X[start:])[:, 0], expected)
