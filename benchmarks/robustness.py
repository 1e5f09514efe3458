"""Default settings on subsamples, corrupted rows and published splits, which they were not tuned on."""

import numpy as np
import pandas as pd
from common import evaluate_regressor, fill_missing_categories, make_catboost, read_datasets
from joblib import Memory, Parallel, delayed
from regression import make_ridge
from results import ResultTable

import widefit as wf

PUBLISHED_RMSE = {"concrete": 4.82, "energy": 0.54, "kin8nm": 0.08, "naval": 0.0009, "power": 4.01, "protein": 4.27}
PUBLISHED_RMSE |= {"wine_red": 0.62, "yacht": 0.67}


def sample_split(X, y, row_count, noise_column_count, seed):
    """Return `row_count` training rows, and up to 5,000 other rows for testing."""
    row_count = min(row_count, len(X) * 4 // 5)
    rng = np.random.default_rng([seed, row_count])
    indices = rng.permutation(len(X))[: row_count + 5000]
    X, y = X.iloc[indices].reset_index(drop=True), y.iloc[indices].to_numpy()
    X = X.join(pd.DataFrame(rng.normal(size=(len(X), noise_column_count))).add_prefix("noise"))
    return X[:row_count], y[:row_count], X[row_count:], y[row_count:]


def _compute_peer_errors(X, y, X_test, y_test):
    catboost = make_catboost(X).set_params(thread_count=1)
    return (
        evaluate_regressor(catboost, fill_missing_categories(X), y, fill_missing_categories(X_test), y_test)[0],
        evaluate_regressor(make_ridge(X), X, y, X_test, y_test)[0],
    )


def _compute_errors(compute_peer_errors, split):
    return evaluate_regressor(wf.WideRegressor(n_jobs=1), *split)[0], *compute_peer_errors(*split)


def _compute_error_ratio(splits, cache_directory):
    compute_peer_errors = Memory(cache_directory, verbose=0).cache(_compute_peer_errors)
    errors = Parallel(-1)(delayed(_compute_errors)(compute_peer_errors, split) for split in splits)
    error, *peer_errors = np.mean(errors, axis=0)
    return error / min(peer_errors)


def measure_small_tables(arguments):
    """Test RMSE over the lower of CatBoost's and RidgeCV's, each a mean over ten subsamples."""
    cases = {
        f"{row_count} rows{', 100 noise columns' * bool(noise_column_count)} / peer": (row_count, noise_column_count)
        for noise_column_count in (0, 100)
        for row_count in (100, 300)
    }
    table = ResultTable(*cases, has_summary=True)
    for name, X, y in read_datasets(arguments, "regression"):
        case_splits = ([sample_split(X, y, *case, seed) for seed in range(10)] for case in cases.values())
        table.add_row(name, *(_compute_error_ratio(splits, arguments.cache) for splits in case_splits))
    return [table]


def _add_target_noise(X, y, rng):
    return X, y + 0.5 * y.std() * rng.normal(size=len(y))


def _add_target_outliers(X, y, rng):
    return X, y + 10 * y.std() * rng.normal(size=len(y)) * (rng.random(len(y)) < 0.02)


def _add_input_outliers(X, y, rng):
    numbers = X.select_dtypes("number")
    errors = 20 * numbers.std().to_numpy() * rng.normal(size=numbers.shape) * (rng.random(numbers.shape) < 0.005)
    return X.assign(**(numbers + errors)), y


def measure_corrupted_tables(arguments):
    """Test RMSE over the lower of CatBoost's and RidgeCV's, on three subsamples of up to 1,000 corrupted rows."""
    cases = {
        "noisy targets / peer": _add_target_noise,
        "outlying targets / peer": _add_target_outliers,
        "outlying cells / peer": _add_input_outliers,
    }
    table = ResultTable(*cases, has_summary=True)
    for name, X, y in read_datasets(arguments, "regression"):
        clean_splits = {seed: sample_split(X, y, 1000, 0, seed) for seed in range(3)}
        case_splits = (
            [
                (*corrupt_rows(*split[:2], np.random.default_rng(seed)), *split[2:])
                for seed, split in clean_splits.items()
            ]
            for corrupt_rows in cases.values()
        )
        table.add_row(name, *(_compute_error_ratio(splits, arguments.cache) for splits in case_splits))
    return [table]


def measure_published_splits(arguments):
    """Test RMSE on Gal's splits, against that published for a dropout network. Naval's 0.00 is taken as 0.0009."""
    table = ResultTable("RMSE", "standard error", "RMSE / published")
    for name, X, y in read_datasets(arguments, "regression"):
        if name in PUBLISHED_RMSE:
            errors = []
            for test_indices in np.load(arguments.data / "splits" / f"{name}.npz")["test"]:
                is_test = np.isin(np.arange(len(X)), test_indices)
                errors.append(
                    evaluate_regressor(wf.WideRegressor(), X[~is_test], y[~is_test], X[is_test], y[is_test])[0]
                )
            mean = np.mean(errors)
            table.add_row(name, mean, np.std(errors, ddof=1) / np.sqrt(len(errors)), mean / PUBLISHED_RMSE[name])
    return [table]
