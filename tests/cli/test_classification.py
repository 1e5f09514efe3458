"""`--class-weight`, and the class metrics and members that the commands print."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_runner import get_error_message, get_output
from sklearn.metrics import recall_score, roc_auc_score

import widefit as wf
from widefit.cli.summary import serialize_members
from widefit.solvers.solution import MemberSummary as Member

FIT_COMMAND = "fit train.csv --effort fast -o model.wf"


@pytest.fixture(autouse=True)
def write_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    is_rare = rng.random(500) < 0.1
    columns = {"x": rng.normal(size=500) + 2 * is_rare, "income": np.where(is_rare, ">50K", "<=50K")}
    pd.DataFrame(columns | {"code": 7 * is_rare}).to_csv("train.csv", index=False)


def test_balanced_fit_reports_class_metrics():
    text = get_output(f"{FIT_COMMAND} -t income --drop code --class-weight balanced")
    model, result = wf.load("model.wf"), json.loads(get_output("info model.wf --json"))
    table = pd.read_csv("train.csv").iloc[model.held_out_.rows]
    auc = roc_auc_score(table["income"], model.predict_proba(table[["x"]])[:, 1])
    recall = recall_score(table["income"], model.predict(table[["x"]]), average=None)
    assert recall.min() > 0.6
    assert result["class_metrics"]["auc"] == pytest.approx(auc)
    assert [item["recall"] for item in result["class_metrics"]["classes"]] == pytest.approx(recall)
    assert f"The AUC is an estimated {auc:.3f}." in text
    assert f"{100 * recall[1]:.1f} %" in text
    members = [(member.name, member.weight) for member in model.estimators_[0].members_]
    assert [(member["name"], member["weight"]) for member in result["members"]] == members
    assert f"\n  {members[0][0]} " in get_output("info model.wf")
    # A test row of an unknown class is a miss, and does not shift the other classes' probabilities.
    metrics = wf.report.evaluate_model(model, table[["x"]][:3] + 0.01, ["<=50K", "=", "<=50K"]).class_metrics
    assert (metrics.labels.tolist(), metrics.row_counts.tolist()) == (["<=50K", "=", ">50K"], [2, 1, 0])
    assert (metrics.recall[1], metrics.class_auc[1]) == (0, 0.5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-t income --drop code --class-weight <=50K=0.5 --class-weight >50K=3", {"<=50K": 0.5, ">50K": 3}),
        ("-t code --drop income --class-weight 7=4", {0: 1, 7: 4}),
    ],
)
def test_class_weight_pairs_have_the_type_of_the_labels(options, expected):
    assert json.loads(get_output(f"{FIT_COMMAND} {options} --no-certify --json"))["class_metrics"] is None
    assert wf.load("model.wf").class_weight == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-t x --class-weight balanced", "requires classification, but the task is regression"),
        ("-t income --class-weight high=2", "has 'high', but the classes are '<=50K', '>50K'."),
        ("-t code --class-weight 0=1,7=2", "Repeat the option"),
        ("-t code --class-weight balanced --class-weight 7=2", "balanced alone"),
        ("-t code --class-weight 7=-1", "got '-1'"),
        ("-t code --class-weight 7=high", "got 'high'"),
        ("-t code --class-weight 7=1 --class-weight 7=2", "twice"),
    ],
)
def test_invalid_class_weight_is_rejected(options, expected):
    assert expected in get_error_message(f"{FIT_COMMAND} {options}")
    assert not Path("model.wf").exists()


def test_members_are_averaged_over_folds_with_different_stacks():
    X = np.random.default_rng(0).normal(size=(3, 2))
    model = wf.Certified(wf.WideRegressor(units="sigmoid", n_units=2)).fit(X, X)
    assert wf.ModelSummary(model).members is None
    stacks = [
        (Member("kernel", 0.5, 0.2, (0, 1)), Member("trees", 0.5, 0.3, (0, 1)), Member("layer", 0, np.nan, (0,))),
        (Member("kernel", 1, 0.4, (0,)), Member("kernel", 0, 0.6, (1,)), Member("trees", 1, 0.1, (1,))),
        None,
    ]
    for estimator, stack in zip(model.estimators_, stacks, strict=True):
        estimator.members_ = stack
    summary = wf.ModelSummary(model)
    assert [line.split() for line in summary.describe_members().splitlines()[2:]] == [
        ["y0", "kernel", "0.750", "0.3"],
        ["y0", "trees", "0.250", "0.3"],
        ["y0", "layer", "dropped", "n/a"],
        ["y1", "kernel", "0.250", "0.4"],
        ["y1", "trees", "0.750", "0.2"],
    ]
    assert serialize_members(summary)[2] == {"name": "layer", "weight": 0, "validation_loss": None, "targets": ["y0"]}
