"""Writes the frozen model files of the current format, each with its expected results.

A file that exists is skipped: the files of a released format are never written again.
"""

import json
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import widefit as wf
from widefit.serialization.container import FORMAT_VERSION

sys.path.append(str(Path(__file__).parents[1]))
from conftest import fast, mixed
from frozen_results import (
    MODEL_DIRECTORY,
    collect_command_results,
    collect_results,
    read_table,
    run_command,
    select_rows,
)

NUMERIC = ["x0", "x1"]
MIXED = ["size", "count", "region", "urgent", "day"]
TARGETS = ["wave", "ramp"]


def generate_table(row_count=420):
    (table, cost), rng = mixed(row_count, seed=2), np.random.default_rng(0)
    table["x0"], table["x1"] = rng.uniform(-1, 1, (2, row_count)).round(4)
    shop, site, month, noise = *rng.integers([[40], [3], [6]], size=(3, row_count)), rng.normal(size=(4, row_count))
    times = pd.Timestamp("2024-03-20", tz="UTC") + pd.to_timedelta(rng.integers(0, 30_000, (2 * row_count)), "min")
    zoned, offset = times[:row_count].tz_convert("Europe/Berlin"), times[row_count:].tz_convert("Asia/Tokyo")
    wave = np.sin(3 * table["x0"]) + table["x1"] ** 2 + 0.05 * noise[0]
    return table.assign(
        shop=[f"shop {index}" for index in shop],
        site=np.array(["Centre", "CENTRE", "Port"])[site],
        month=[f"2024-0{index + 1}" for index in month],
        zoned=zoned,
        offset_text=[time.isoformat() for time in offset],
        epoch=1_700_000_000 + 7 * rng.permutation(row_count),
        cost=cost,
        wave=wave,
        ramp=100 + 10 * table["x1"] + noise[1],
        sales=np.sin(shop) + site + month / 3 + table["x0"] + 0.05 * noise[2],
        load=np.sin(zoned.hour * np.pi / 12) + np.cos(offset.hour * np.pi / 12) + 0.05 * noise[3],
        grade=np.array(["low", "mid", "top"])[np.digitize(wave, [0, 0.8])],
        positive=table["x0"] > 0,
    )


def make_classifier(**parameters):
    return wf.WideClassifier(effort="fast", **parameters)


def fit_with_fallback_learner(X, y):
    """A stream keeps a fallback learner from row 4,096 on."""
    earlier = np.random.default_rng(0).integers(-16, 17, (4100, 1)) / 16
    return wf.OnlineRegressor(n_units=6).fit(earlier, np.sin(3 * earlier[:, 0])).partial_fit(X, y)


def fit_from_batch_model(online, batch, X, y):
    return online.start_from(batch.fit(X[:30], y[:30])).partial_fit(X[30:], y[30:])


def fit_monitored(estimator, X, y, **parameters):
    return wf.Monitored(estimator, **parameters).partial_fit(X, y)


def calibrate_prefit(X, y):
    return wf.Certified(fast().fit(X[:30], y[:30]), method="prefit").fit(X[30:], y[30:])


def define_case(fit, columns=NUMERIC, target="wave", row_count=40, container="frame"):
    return fit, {"columns": columns, "target": target, "row_count": row_count, "container": container}


def define_penalty_case(penalty):
    return define_case(fast(units="sigmoid", n_units=40, n_components=8, penalty=penalty).fit)


def define_optimizer_case(algorithm):
    """Fixed units are final from row 256 on."""
    return define_case(wf.OnlineRegressor(algorithm=algorithm, n_units=9).fit, row_count=260, container="array")


CASES = {
    "mixed-columns": define_case(fast().fit, MIXED, "cost"),
    "zoned-dates": define_case(fast(n_units=30).fit, ["zoned", "offset_text"], "load", 100),
    "many-categories": define_case(fast(n_units=30).fit, ["shop", "site", "month", "x0"], "sales", 400),
    "epoch-column": define_case(fast().fit, [*NUMERIC, "epoch"]),
    "integer-names": define_case(fast().fit, container="integer names"),
    "multi-target": define_case(fast().fit, target=TARGETS, container="array"),
    "multiclass": define_case(make_classifier(class_weight={"low": 2}).fit, target="grade"),
    "pruned": define_case(lambda X, y: fast().fit(X, y).prune(8)),
    "pruned-classifier": define_case(lambda X, y: make_classifier().fit(X, y).prune(8), target="grade"),
    "sigmoid": define_case(fast(units=wf.Sigmoid(scale=1.0), n_units=20).fit),
    "given-units": define_case(fast(units=wf.Softmax(2.0, [[0, 0], [1, 0], [0, 1]])).fit),
    "wavelet": define_case(fast(units=wf.Wavelet(), n_units=20).fit),
    "grid": define_case(fast(units=wf.Grid(), n_units=25).fit),
    "l1-ball": define_penalty_case(wf.L1Ball(3.0)),
    "group-penalty": define_penalty_case(wf.Group([[0, 1, 2, 3], [3, 4, 5, 6, 7]])),
    "features-kernel": define_case(wf.WideFeatures(effort="fast", n_components=5).fit, ["shop", "x0"], "sales", 100),
    "features-gaussian": define_case(
        wf.WideFeatures(units="sigmoid", n_units=40, sketch="gaussian", n_components=5).fit
    ),
    "features-sparse": define_case(wf.WideFeatures(units="softmax", n_units=40, sketch="sparse", n_components=5).fit),
    "holdout": define_case(wf.Certified(fast(n_units=20), method="holdout").fit, target=TARGETS, row_count=400),
    "holdout-sets": define_case(
        wf.Certified(make_classifier(n_units=20), method="holdout").fit, target="grade", row_count=150
    ),
    "cv": define_case(wf.Certified(fast(n_units=8)).fit, ["x0"]),
    "cv-sets": define_case(wf.Certified(make_classifier(n_units=8)).fit, ["x0"], "positive"),
    "groups": define_case(
        partial(wf.Certified(fast(n_units=20), method="holdout").fit, groups=np.arange(200) // 2), row_count=200
    ),
    "time-ordered": define_case(partial(wf.Certified(fast(n_units=20)).fit, time=np.arange(150)), row_count=150),
    "prefit": define_case(calibrate_prefit, row_count=300),
    "rls-categories": define_case(wf.OnlineRegressor(n_units=10).fit, ["site", "month", "x0"], "sales", 70),
    "rls-dates": define_case(wf.OnlineRegressor(n_units=10).fit, ["zoned", "offset_text"], "load", 140),
    "rls-multi-target": define_case(wf.OnlineRegressor(n_units=10).fit, target=TARGETS, row_count=70),
    "fallback-learner": define_case(fit_with_fallback_learner, ["x0"], row_count=30, container="array"),
    "potential": define_optimizer_case(wf.Potential(step=0.1)),
    "sign": define_optimizer_case(wf.Sign()),
    "sgd": define_optimizer_case(wf.SGD()),
    "spsa": define_optimizer_case(wf.SPSA()),
    "revesz": define_optimizer_case(wf.Revesz()),
    "start-from": define_case(partial(fit_from_batch_model, wf.OnlineRegressor(n_units=10), fast()), row_count=100),
    "start-from-classifier": define_case(
        partial(fit_from_batch_model, wf.OnlineClassifier(n_units=10), make_classifier()), target="grade", row_count=100
    ),
    "monitored-bound": define_case(partial(fit_monitored, wf.OnlineRegressor(n_units=10)), row_count=270),
    "monitored-trial": define_case(partial(fit_monitored, wf.OnlineRegressor(n_units=10), until=0.01), row_count=70),
    "monitored-snapshot": define_case(
        partial(fit_monitored, wf.OnlineClassifier(n_units=10), until=0.4), target="positive", row_count=140
    ),
}


def make_stream_checkpoint():
    """A run on 70 rows, which is resumed on the same file with 12 more."""
    table, command = read_table()[[*MIXED, "cost"]], "stream rows.csv -t cost -m model.wf -o out.csv"
    table[:70].to_csv("rows.csv", index=False)
    run_command(command)
    files = {"rows.csv": table[:82].to_csv(index=False), "out.csv": Path("out.csv").read_bytes().decode()}
    return {"command": command, "files": files}


def make_model_with_file_format():
    """The new rows alone do not settle the date order, so the result depends on the saved formats."""
    table = read_table()[["x0", "day"]].assign(cost=lambda table: table["x0"] + table["day"].dt.month)
    write_csv = partial(pd.DataFrame.to_csv, index=False, date_format="%d/%m/%Y", sep=";", decimal=",")
    Path("rows.csv").write_text(write_csv(table[:60]))
    run_command("fit rows.csv -t cost --effort fast --no-certify -o fitted.wf")
    X, y = table[["x0", "day"]][60:120], table["cost"][60:120]
    wf.Certified(wf.load("fitted.wf"), method="prefit").fit(X, y).save("model.wf")
    files = {"new.csv": write_csv(table[table["day"].dt.day <= 12][-8:])}
    return {"command": "predict model.wf new.csv -o out.csv", "files": files}


def write_case(path, case, expected):
    path.with_suffix(".json").write_text(json.dumps(case | {"expected": expected}) + "\n")


def write_fixtures():
    if not (table_path := MODEL_DIRECTORY / "format1-table.parquet").exists():
        generate_table().to_parquet(table_path)
    for name, (fit, case) in CASES.items():
        if not (path := MODEL_DIRECTORY / f"format{FORMAT_VERSION}-{name}.wf").exists():
            fit(*select_rows(case, slice(case["row_count"]))).save(path)
            write_case(path, case, collect_results(wf.load(path), case))
    for name, make in {"cli-stream": make_stream_checkpoint, "cli-predict": make_model_with_file_format}.items():
        if not (path := MODEL_DIRECTORY / f"format{FORMAT_VERSION}-{name}.wf").exists():
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                case = make()
                path.write_bytes(Path("model.wf").read_bytes())
                write_case(path, case, collect_command_results(path, case, Path(directory)))


if __name__ == "__main__":
    write_fixtures()
