"""Fit time by row count, and prediction time by input type."""

from common import compute_rmse, make_catboost, measure_min_time, time_call
from results import ResultTable
from simulators import generate_friedman

import widefit as wf


def measure_row_scaling(arguments):
    """Fit time as rows grow, on Friedman's function; the error is against the function without noise."""
    X_test, _, y_test = generate_friedman(5000, seed=1)
    table = ResultTable("fit (s)", "fit / CatBoost", "RMSE / CatBoost")
    for row_count in (1000, 10_000, 100_000, 400_000):
        X, y, _ = generate_friedman(row_count)
        models = wf.WideRegressor(), make_catboost(X)
        seconds, peer_seconds = (time_call(model.fit, X, y)[1] for model in models)
        error, peer_error = (compute_rmse(model.predict(X_test), y_test) for model in models)
        table.add_row(f"{row_count:,}", seconds, seconds / peer_seconds, error / peer_error)
    return [table]


def measure_prediction(arguments):
    """Prediction time of models fitted on 3,000 rows of Friedman's function."""
    (X, y, _), X_test = generate_friedman(3000), generate_friedman(100_000, seed=1)[0]
    model, peer = wf.WideRegressor().fit(X, y), make_catboost(X).fit(X, y)
    models = {"unpruned": model, "300 units": model.prune(300)}
    inputs = {"100,000 rows, array": X_test.to_numpy(), "100,000 rows, pandas": X_test}
    inputs |= {"one row, array": X_test[:1].to_numpy(), "one row, pandas": X_test[:1]}
    table = ResultTable(*(title for name in models for title in (f"{name} (ms)", f"{name} / CatBoost")))
    for name, rows in inputs.items():
        peer_seconds, *own_seconds = (
            measure_min_time(fitted.predict, rows, call_count=201 if len(rows) == 1 else 3)
            for fitted in (peer, *models.values())
        )
        table.add_row(name, *(value for seconds in own_seconds for value in (1000 * seconds, seconds / peer_seconds)))
    return [table]
