"""Coverage of prediction intervals, and of the error range that `plan` predicts."""

import numpy as np
from common import evaluate_regressor, fill_missing_categories, generate_splits, make_catboost, read_datasets
from results import ResultTable
from simulators import RUN_COUNTS, SIMULATORS, sample_runs
from sklearn.base import BaseEstimator, RegressorMixin

import widefit as wf


def measure_simulator_coverage(arguments):
    """The coverage of 90 % intervals on 2,000 test runs, over five Latin hypercubes of each size."""
    table = ResultTable(*(f"{run_count} runs" for run_count in RUN_COUNTS))
    for name in SIMULATORS:
        (X_test, y_test), coverages = sample_runs(name, 2000, seed=1000), []
        for run_count in RUN_COUNTS:
            for seed in range(5):
                certified = wf.Certified(wf.WideRegressor()).fit(*sample_runs(name, run_count, seed))
                lower, upper = certified.predict_interval(X_test)
                coverages.append(np.mean((lower <= y_test) & (y_test <= upper)))
        table.add_row(name, *np.reshape(coverages, (len(RUN_COUNTS), -1)).mean(axis=1))
    return [table]


class PrefitRegressor(RegressorMixin, BaseEstimator):
    """MAPIE checks that a model is fitted by predicting a float array, which CatBoost with categories rejects."""

    def __init__(self, model):
        self.model, self.is_fitted_ = model, True

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.model.predict(X)


def _compute_peer_width(X, y, X_test):
    from mapie.regression import SplitConformalRegressor

    X, X_test, calibration_count = fill_missing_categories(X), fill_missing_categories(X_test), max(len(X) // 5, 12)
    model = PrefitRegressor(make_catboost(X).fit(X[calibration_count:], y[calibration_count:]))
    peer = SplitConformalRegressor(model, confidence_level=0.9)
    peer.conformalize(X[:calibration_count], y[:calibration_count])
    return np.median(np.diff(peer.predict_interval(X_test)[1][:, :, 0]))


def measure_table_coverage(arguments):
    """90 % intervals on the test rows, against default CatBoost with MAPIE's split intervals on a fifth of the rows."""
    table = ResultTable("coverage", "standard error", "worst quintile", "median width / peer", has_summary=True)
    for name, X, y in read_datasets(arguments, "regression"):
        is_covered, quintiles, widths, variances = [], [], [], []
        for X_train, y_train, X_test, y_test in list(generate_splits(X, y))[:3]:
            certified = wf.Certified(wf.WideRegressor()).fit(X_train, y_train)
            lower, upper = certified.predict_interval(X_test)
            is_covered.extend((lower <= y_test) & (y_test <= upper))
            quintiles.extend(np.argsort(np.argsort(certified.predict(X_test))) * 5 // len(X_test))
            widths.append([np.median(upper - lower), _compute_peer_width(X_train, y_train, X_test)])
            variances.append(0.09 / len(X_test) + 0.09 / certified.certificate_.rows)
        min_coverage = (np.bincount(quintiles, is_covered) / np.bincount(quintiles)).min()
        standard_error, (width, peer_width) = np.sqrt(np.mean(variances) / len(variances)), np.mean(widths, axis=0)
        table.add_row(name, np.mean(is_covered), standard_error, min_coverage, width / peer_width)
    return [table]


def measure_plans(arguments):
    """The RMSE at 1,200 rows: planned from a pilot of 300, and then measured on other rows, as a mean of two fits."""
    table, is_covered = ResultTable("low", "middle", "high", "measured"), []
    for name, X, y in read_datasets(arguments, "regression"):
        if len(X) >= 1500:
            order = np.random.default_rng(7).permutation(len(X))
            X, y = X.iloc[order], y.iloc[order]
            low, middle, high = wf.plan(X[:300], y[:300], y.std() / 100).error_at(1200)
            split = X[:1200], y[:1200], X[1200:6200], y[1200:6200]
            error = np.mean([evaluate_regressor(wf.WideRegressor(random_state=seed), *split)[0] for seed in range(2)])
            is_covered.append(low <= error <= high)
            table.add_row(name, low, middle, high, error)
    return [table, f"The range contains the measured error on {sum(is_covered)} of {len(is_covered)} sets."]
