"""`plan` against the known learning curve of least squares."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import widefit as wf
from widefit.model_selection import learning_curve

EXPECTED_RMSE = np.sqrt(1 + 21 / 1578)  # of least squares with 21 parameters, 1,600 rows and unit noise


def make_linear_plan(target_rmse):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 20))
    return wf.plan(X, X.sum(axis=1) + rng.normal(size=400), target_rmse=target_rmse, estimator=LinearRegression())


def test_plan_follows_known_learning_curve():
    plan = make_linear_plan(1.2)
    low, _, high = plan.error_at(1600)
    # `low` is 0.66, not above 0.8 as in the next test, because the range deliberately allows a curve that is still
    # decreasing to accelerate. This pilot's curve is decreasing, and the plan cannot know that the model is linear.
    assert 0.65 < low < EXPECTED_RMSE < high < 1.2
    assert plan.rows_needed.low < 90 < 400 > plan.rows_needed.high
    assert "estimate" in str(plan)
    assert len(plan.plot(Figure().subplots()).lines) == 3


def test_range_is_narrow_without_acceleration(monkeypatch):
    monkeypatch.setattr(learning_curve, "_ACCELERATION_LOG_STD", 0)
    low, _, high = make_linear_plan(1.2).error_at(1600)
    assert 0.8 < low < EXPECTED_RMSE < high < 1.2


def test_target_below_noise_is_unreachable():
    plan = make_linear_plan(0.3)
    assert not plan.is_reachable
    assert "not reachable on the median learning curve" in str(plan)
