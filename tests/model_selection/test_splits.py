"""Splits into training rows and calibration rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import mixed, wave
from guarantee_helpers import is_covered, make_small_regressor
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import widefit as wf
from widefit.model_selection.grouping import find_independent_groups, read_groups
from widefit.model_selection.sample import read_sample
from widefit.model_selection.splits import split_for_calibration


class RecordingRegressor(LinearRegression):
    """Records the first column of every training set."""

    fit_history = []  # noqa: RUF012

    def fit(self, X, y):
        self.fit_history.append(set(X[:, 0]))
        self.training_values_ = set(X[:, 0])
        return super().fit(X, y)


@pytest.mark.parametrize("row_count", [60, 600])
def test_calibration_rows_and_copies_are_excluded_from_every_fit(row_count):
    X, y = wave(row_count)
    X, y, RecordingRegressor.fit_history = np.tile(X, (2, 1)), np.tile(y, 2), []
    certified = wf.Certified(RecordingRegressor()).fit(X, y)
    calibration_values = X[certified.held_out_.rows, 0].reshape(len(certified.estimators_), -1)
    assert certified.certificate_.rows == (60 if row_count == 60 else 120)
    for model, fold_values, validation_fit_values in zip(
        certified.estimators_, calibration_values, RecordingRegressor.fit_history[1::2], strict=True
    ):
        assert not model.training_values_ & set(fold_values)
        assert validation_fit_values < model.training_values_


def test_groups_are_not_split_and_calibrate_once():
    rng, groups = np.random.default_rng(0), np.arange(6000) // 6
    X, y = rng.random((1000, 2))[groups] + 1e-4 * rng.random((6000, 2)), rng.normal(size=1000)[groups]
    certified = wf.Certified(KNeighborsRegressor(1)).fit(X[:3600], y[:3600], groups=[f"g{g}" for g in groups[:3600]])
    assert len(set(groups[certified.held_out_.rows])) == certified.certificate_.rows == 120
    assert is_covered(certified.predict_interval(X[3600:]), y[3600:]).mean() > 0.82


def test_time_split_calibrates_on_latest_rows():
    (X, y), days = wave(300), np.random.default_rng(0).permutation(300)
    certified = wf.Certified(LinearRegression()).fit(X, y, time=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"))
    assert sorted(days[certified.held_out_.rows]) == list(range(240, 300))
    assert "As an estimate" in str(certified.certificate_)
    assert "confidence" not in str(certified.certificate_)


@pytest.mark.parametrize("layout", ["panel", "random", "cohorts", "sequential"])
def test_time_with_groups_separates_both(layout):
    rng, groups = np.random.default_rng(0), np.arange(3000) // 10
    time = {
        "panel": np.arange(3000) % 10 * 11,
        "random": rng.integers(100, size=3000),
        "cohorts": groups // 4 + rng.integers(25, size=3000),
        "sequential": np.arange(3000) // 30,
    }[layout]
    X, y = rng.random((3000, 1)), time + rng.normal(size=3000)
    independent_groups = find_independent_groups(read_sample(X, y, False), read_groups(groups, 3000), rng)
    ((train_indices, is_validation, calibration_indices),) = split_for_calibration(
        "auto", independent_groups, time, 0.9, 0.95, rng
    )
    assert time[train_indices].max() < time[calibration_indices].min()
    assert len(set(groups[calibration_indices]) - set(groups[train_indices])) == len(calibration_indices) >= 60
    assert not set(groups[train_indices[is_validation]]) & set(groups[train_indices[~is_validation]])
    assert len(train_indices) > 0.55 * 3000
    # The error of a model that cannot follow the trend is estimated from extrapolation, not from interpolation.
    certified = wf.Certified(KNeighborsRegressor(5)).fit(time[:, None] + X, y, groups, time)
    assert certified.certificate_.estimate > 5


@pytest.mark.parametrize(
    "values", [["true", "false"] * 9 + ["true", "unsure"], [np.nan] * 19 + [1.5]], ids=["one word", "one value"]
)
def test_folds_use_column_types_of_whole_table(values):
    X, y = wave(20)
    for shift in (0, 5):
        frame = pd.DataFrame({"x": X[:, 0], "rare": np.roll(values, shift)})
        for estimator in (make_small_regressor(), make_pipeline(make_small_regressor())):
            assert np.isfinite(wf.Certified(estimator).fit(frame, y).predict_interval(frame)).all()


@pytest.mark.parametrize("container", ["table", "batch", "pandas", "dask"])
def test_every_container_can_be_split(container):
    X, y = mixed(60)
    X, groups = X[["size", "region"]], [f"g{index // 2}" for index in range(60)]
    expected = wf.Certified(make_small_regressor(), method="holdout").fit(X, y, groups).predict_interval(X)
    views = pa.table({"size": pa.array(X["size"]), "region": pa.array(X["region"].tolist(), pa.string_view())})
    if container == "dask":
        inputs, y = (pytest.importorskip("dask.dataframe").from_pandas(part, 2) for part in (X, y))
    elif container == "pandas":
        inputs = X.assign(region=pd.arrays.ArrowExtensionArray(views["region"]))
    else:
        inputs, y = views if container == "table" else views.to_batches()[0], pc.run_end_encode(pa.array(y))
    certified = wf.Certified(make_small_regressor(), method="holdout").fit(
        inputs, y, pa.array(groups, pa.string_view())
    )
    assert_array_equal(certified.predict_interval(inputs), expected)
