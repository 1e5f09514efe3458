"""Every public method and command, over table shapes and column types."""

import itertools
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import streams
from common import compute_rmse, make_catboost, measure_min_time, run_command, time_call
from results import ResultTable

import widefit as wf

PEER_TIMEOUT = 4  # seconds, after which CatBoost's fit time is extrapolated
PILOT_ROW_COUNT = 1000  # for `plan`
MAX_QUERY_ROWS = 10_000  # for the methods whose result is as large as the table
NOISE_STD = 0.3
COMMANDS = (
    "fit rows.parquet -t y -o c.wf",
    "predict c.wf new.parquet -o out.parquet",
    "report c.wf -o c.html",
    "certify c.wf new.parquet",
    "prune c.wf --units 100 -o small.wf",
    "export c.wf -o c.onnx",
    "info c.wf",
    "stream new.parquet -t y -m live.wf -o out.csv",
)
CAPTIONS = (
    "Time as a fraction of CatBoost's, and for \"online\" of river's `AMFRegressor`:",
    "Methods, in seconds:",
    "Whole commands, in seconds:",
)


def generate_table(row_count, column_count, has_text, seed):
    """Return a noisy function of three columns. With `has_text`, every third column has eight categories."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (row_count, column_count))).add_prefix("x")
    text_columns = list(X)[2::3] if has_text else []
    X[text_columns] = np.floor(4 * X[text_columns]) / 4
    y = 2 * np.sin(3 * X.x0 * X.x1) + np.abs(X.x1 + X.x2) + rng.normal(0, NOISE_STD, row_count)
    codes = {name: (4 * X[name] + 4).astype(int) for name in text_columns}
    return X.assign(**{name: pd.Categorical.from_codes(codes[name], list("abcdefgh")) for name in codes}), y


def estimate_catboost_seconds(X, y):
    deadline, timestamps = time.perf_counter() + PEER_TIMEOUT, []

    def record_iteration(_):
        """Return whether training continues."""
        timestamps.append(time.perf_counter())
        return timestamps[-1] < deadline or len(timestamps) < 5

    model = make_catboost(X, is_classification=y.dtype == bool)
    seconds = time_call(partial(model.fit, callbacks=[SimpleNamespace(after_iteration=record_iteration)]), X, y)[1]
    return seconds + (1000 - len(timestamps)) * np.diff(timestamps).mean()


def estimate_forest_seconds(X, y):
    row_count = min(len(X), 2000 if X.shape[1] < 100 else 200)
    rows = pd.get_dummies(X[:row_count], dtype=float).to_dict("records")
    seconds = time_call(streams.predict_then_learn_rows, streams.make_forest(), rows, y[:row_count].tolist())[1]
    return seconds * len(X) / row_count


def compare_with_peers(X, y, X_test, y_test, model, fit_seconds):
    # The prediction time of trees hardly depends on the number of training rows.
    peer = make_catboost(X).set_params(max_ctr_complexity=1, border_count=32).fit(X[:100], y[:100])
    labels = y > y.median()

    def compare_prediction(rows, call_count):
        seconds, peer_seconds = (
            measure_min_time(fitted.predict, rows, call_count=call_count) for fitted in (model, peer)
        )
        return seconds / peer_seconds

    yield "fit", fit_seconds / estimate_catboost_seconds(X, y)
    yield "class fit", time_call(wf.WideClassifier().fit, X, labels)[1] / estimate_catboost_seconds(X, labels)
    yield "predict", compare_prediction(X_test, 4 if len(X) < MAX_QUERY_ROWS else 1)
    yield "one row", compare_prediction(X_test[:1], 6)
    yield "online", time_call(wf.OnlineRegressor().predict_then_learn, X, y)[1] / estimate_forest_seconds(X, y)
    yield (
        "RMSE over the noise",
        compute_rmse(model.predict(X_test[:MAX_QUERY_ROWS]), y_test[:MAX_QUERY_ROWS]) / NOISE_STD,
    )


def time_methods(X, y, X_test, y_test, model, directory):
    X_test, y_test = X_test[:MAX_QUERY_ROWS], y_test[:MAX_QUERY_ROWS]
    yield "importances", time_call(lambda: model.feature_importances_)[1]
    yield "gradient", time_call(model.gradient, X_test)[1]
    yield "save, load", time_call(lambda: (model.save(directory / "m.wf"), wf.load(directory / "m.wf")))[1]
    yield "prune", time_call(model.prune, 100)[1]
    yield "export", time_call(wf.export_onnx, model, directory / "m.onnx")[1]
    yield "certify", time_call(wf.certify, model, X_test, y_test)[1]
    # A plan is 50 fits, which is too slow on the widest tables.
    yield "plan", time_call(wf.plan, X[:PILOT_ROW_COUNT], y[:PILOT_ROW_COUNT], 0.31)[1] if X.shape[1] < 100 else None
    yield "WideFeatures", time_call(wf.WideFeatures().fit_transform, X[:MAX_QUERY_ROWS], y[:MAX_QUERY_ROWS])[1]


def time_commands(X, y, X_test, y_test, directory):
    X.assign(y=y).to_parquet(directory / "rows.parquet")
    X_test.assign(y=y_test)[:MAX_QUERY_ROWS].to_parquet(directory / "new.parquet")
    for command_line in COMMANDS:
        yield f"`{command_line.split()[0]}`", time_call(run_command, directory, command_line)[1]


def measure_shape(row_count, column_count, has_text):
    """Return a dict of results for each of `CAPTIONS`."""
    split = [part for seed in (0, 1) for part in generate_table(row_count, column_count, has_text, seed)]
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        model, fit_seconds = time_call(wf.WideRegressor().fit, *split[:2])
        method_seconds = {"fit": fit_seconds} | dict(time_methods(*split, model, Path(directory)))
        command_seconds = dict(time_commands(*split, Path(directory)))
        return dict(compare_with_peers(*split, model, fit_seconds)), method_seconds, command_seconds


def measure_methods(arguments):
    """Time against CatBoost and river, then seconds for the methods and commands that have no peer."""
    streams.compile_online_kernels()
    tables = [ResultTable(*results) for results in measure_shape(100, 3, False)]  # this run also compiles
    for row_count, column_count, has_text in itertools.product((100, 10_000, 10**6), (3, 30, 1000), (False, True)):
        name = f"{row_count}x{column_count}{'-text' * has_text}"
        if name in arguments.only if arguments.only else row_count * column_count <= 10**8:
            for table, results in zip(tables, measure_shape(row_count, column_count, has_text), strict=True):
                table.add_row(name, *results.values())
    return [item for pair in zip(CAPTIONS, tables, strict=True) for item in pair]
