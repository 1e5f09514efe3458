"""The online estimators' defaults against river's default aggregated Mondrian forests (AMF)."""

import tempfile

import numpy as np
import pandas as pd
from common import measure_peak_gigabytes, read_datasets, run_command, time_call
from results import ResultTable
from simulators import generate_friedman

import widefit as wf

DRIFT_POSITIONS = {"lea": (5000, 10_000, 15_000), "gra": (7000, 14_000), "gsg": (7000, 14_000)}
CLASSIFICATION_SETS = "phoneme", "magic", "satimage"


def make_forest(is_classification=False):
    from river import forest

    return (forest.AMFClassifier if is_classification else forest.AMFRegressor)(seed=0)


def predict_then_learn_rows(model, rows, targets):
    predictions = []
    for x, y in zip(rows, targets, strict=True):
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return predictions


def generate_drifting_streams():
    from river.datasets.synth import FriedmanDrift

    for kind, position in DRIFT_POSITIONS.items():
        rows, y = zip(*FriedmanDrift(kind, position, transition_window=2000, seed=7).take(20_000), strict=True)
        yield f"FriedmanDrift {kind}", pd.DataFrame(rows), pd.Series(y)


def compile_online_kernels():
    X, y, _ = generate_friedman(1500)
    wf.OnlineClassifier().fit(X, y > 14)
    predict_then_learn_rows(wf.OnlineRegressor().fit(X, y), [X.iloc[0].to_dict()], y[:1])


def measure_accuracy(arguments):
    """Prequential error: mean absolute error, or error rate on shuffled classification tables."""
    compile_online_kernels()
    columns = "error after 500", "after 500 / AMF", "first 500 / AMF", "rows a second", "rows a second / AMF"
    table = ResultTable(*columns, has_summary=True)
    datasets = [*read_datasets(arguments, "stream"), *generate_drifting_streams()]
    datasets += [entry for entry in read_datasets(arguments, "classification") if entry[0] in CLASSIFICATION_SETS]
    for name, X, y in datasets:
        if is_classification := name in CLASSIFICATION_SETS:
            order = np.random.default_rng(1).permutation(len(X))
            X, y = X.iloc[order], y.iloc[order]
        model, forest = (
            wf.OnlineClassifier() if is_classification else wf.OnlineRegressor(),
            make_forest(is_classification),
        )
        own, seconds = time_call(model.predict_then_learn, X, y)
        peer, peer_seconds = time_call(predict_then_learn_rows, forest, X.to_dict("records"), y.tolist())
        predictions = np.array([own, [peer[0] or own[0], *peer[1:]]])  # an empty forest predicts None
        errors = predictions != y.to_numpy() if is_classification else np.abs(predictions - y.to_numpy())
        early, late = errors[:, :500].mean(axis=1), errors[:, 500:].mean(axis=1)
        table.add_row(name, late[0], late[0] / late[1], early[0] / early[1], len(X) / seconds, peer_seconds / seconds)
    return [table]


def _time_stream_command(X, y):
    with tempfile.TemporaryDirectory() as directory:
        X.round(4).assign(y=y.round(4)).to_csv(f"{directory}/rows.csv", index=False)
        return time_call(run_command, directory, "stream rows.csv -t y -m m.wf -o out.csv")[1]


def _time_interleaved(models, X, y):
    """Return each model's seconds, row by row. The models alternate every 5,000 rows, to share any background load."""
    seconds = np.zeros(len(models))
    for indices in np.split(np.arange(len(X)), len(X) // 5000):
        rows, targets = X.iloc[indices].to_dict("records"), y[indices].tolist()
        seconds += [time_call(predict_then_learn_rows, model, rows, targets)[1] for model in models]
    return seconds


def _tabulate_throughput(row_count, seconds_by_interface, peer_seconds):
    table = ResultTable("rows a second", "AMF's", "ours / AMF")
    for name, seconds in seconds_by_interface.items():
        table.add_row(name, row_count / seconds, row_count / peer_seconds, peer_seconds / seconds)
    return table


def measure_batch_throughput(arguments):
    """Rows a second on a million rows of Friedman's function of ten columns, retraining included."""
    compile_online_kernels()
    X, y, _ = generate_friedman(10**6)
    seconds = {
        "arrays": time_call(wf.OnlineRegressor().predict_then_learn, X, y)[1],
        "`widefit stream`": _time_stream_command(X, y),
    }
    return [_tabulate_throughput(len(X), seconds, _time_interleaved([make_forest()], X, y)[0])]


def measure_row_throughput(arguments):
    """Rows a second on 100,000 rows of Friedman's function, through `predict_one` and `learn_one`."""
    compile_online_kernels()
    X, y, _ = generate_friedman(10**5)
    seconds, peer_seconds = _time_interleaved([wf.OnlineRegressor(), make_forest()], X, y)
    return [_tabulate_throughput(len(X), {"dicts": seconds}, peer_seconds)]


def _learn_stream(row_count):
    model, rng = wf.OnlineRegressor(), np.random.default_rng(0)
    for _ in range(row_count // 50_000):
        X = rng.random((50_000, 10))
        model.partial_fit(X, np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2] + 0.1 * rng.normal(size=len(X)))


def measure_memory(arguments):
    """Peak resident memory of a whole process."""
    compile_online_kernels()
    table = ResultTable("peak (GB)")
    for row_count in (100_000, 10_000_000):
        table.add_row(f"{row_count:,} rows", measure_peak_gigabytes(_learn_stream, row_count))
    return [table]
