"""Data sets, splits, peers and timing for the benchmarks."""

import multiprocessing
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd


def read_datasets(arguments, task):
    """Yield (name, X, y), smallest first. `--data` has index.csv and one Parquet file per set, with the target last."""
    index = pd.read_csv(arguments.data / "index.csv").sort_values("rows")
    for name in index[index["task"] == task]["name"]:
        if not arguments.only or name in arguments.only:
            table = pd.read_parquet(arguments.data / f"{name}.parquet")
            yield name, table.iloc[:, :-1], table.iloc[:, -1]


def generate_splits(X, y):
    """Yield random 80/20 splits (X_train, y_train, X_test, y_test): ten under 1,000 rows, three under 5,000, or one."""
    for seed in range(10 if len(X) < 1000 else 3 if len(X) < 5000 else 1):
        test, train = np.split(np.random.default_rng(seed).permutation(len(X)), [len(X) // 5])
        yield X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]


def list_text_columns(X):
    return list(X.select_dtypes(exclude="number"))


def fill_missing_categories(X):
    """CatBoost rejects missing values in categorical columns."""
    return X.fillna(dict.fromkeys(list_text_columns(X), "missing"))


def make_catboost(X, is_classification=False):
    from catboost import CatBoostClassifier, CatBoostRegressor

    model_class = CatBoostClassifier if is_classification else CatBoostRegressor
    return model_class(verbose=0, allow_writing_files=False, cat_features=list_text_columns(X))


def time_call(function, *arguments):
    """Return the result and the elapsed seconds."""
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def measure_min_time(function, *arguments, call_count=6):
    return min(time_call(function, *arguments)[1] for _ in range(call_count))


def run_command(directory, command_line, env=None):
    """Run a widefit command in a new process."""
    argv = [sys.executable, "-m", "widefit", *command_line.split()]
    subprocess.run(argv, cwd=directory, env=env, check=True, capture_output=True)


def _call_and_get_peak_gigabytes(function, *arguments):
    function(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure_peak_gigabytes(function, *arguments):
    """Return the peak resident memory of a new process that makes this call."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(_call_and_get_peak_gigabytes, (function, *arguments))


def compute_rmse(predictions, targets):
    return float(np.sqrt(np.mean((np.ravel(predictions) - np.ravel(targets)) ** 2)))


def evaluate_regressor(model, X_train, y_train, X_test, y_test):
    """Fit the model, and return the test RMSE and the fit time in seconds."""
    seconds = time_call(model.fit, X_train, y_train)[1]
    return compute_rmse(model.predict(X_test), y_test), seconds
