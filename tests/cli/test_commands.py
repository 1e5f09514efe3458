"""The batch commands."""

import contextlib
import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_runner import get_error_message, get_output, run_command
from conftest import mixed, rmse
from numpy.testing import assert_allclose

import widefit as wf

FIT_COMMAND = "fit train.csv --no-certify --target cost --effort fast -o model.wf"


@pytest.fixture(autouse=True)
def _create_inputs(tmp_path, monkeypatch, mixed_model):
    monkeypatch.chdir(tmp_path)
    X, y = mixed(300)
    X.assign(cost=y).to_csv("train.csv", index=False)
    mixed(8, seed=1)[0].to_csv("new.csv", index=False)
    mixed_model.save("model.wf")


def parse_predictions(text):
    return pd.read_csv(io.StringIO(text))["prediction"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_fit_and_predict_match_library(suffix, mixed_model):
    (X, y), X_new = mixed(300), mixed(8, seed=1)[0]
    X.assign(cost=y).to_parquet("train.parquet")
    X_new.to_parquet("new.parquet")
    stdout = get_output(f"fit train.{suffix} --target cost --effort fast --no-certify -o m.wf")
    assert "fitted on 300 rows" in stdout
    get_output(f"predict m.wf new.{suffix} -o out.{suffix}")
    output = getattr(pd, f"read_{suffix}")(f"out.{suffix}")
    assert list(output) == [*X_new, "prediction"]
    assert_allclose(output["prediction"], mixed_model.predict(X_new))
    assert re.search(r"region +category of 3", get_output("info m.wf"))


def test_estimated_error_is_not_biased_by_duplicates():
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(100, 3)).repeat(4, axis=0), columns=["a", "b", "cost"]).to_csv(
        "train.csv", index=False
    )
    assert float(re.search(r"Estimated RMSE: ([\d.]+)", get_output(FIT_COMMAND.replace("--no-certify", "")))[1]) > 0.6


def test_fit_with_multiple_targets_drop_and_categorical():
    get_output(f"{FIT_COMMAND} --target urgent --drop day --categorical count")
    assert [c.kind for c in wf.load("model.wf").schema_.columns] == ["number", "category", "category"]
    output = pd.read_csv(io.StringIO(get_output("predict model.wf train.csv")))
    assert rmse(output["prediction_cost"], output["cost"]) < 0.8
    assert "prediction_urgent" in output


@pytest.mark.parametrize(
    ("labels", "option", "task"),
    [
        (["no", "NA", "yes"], "", "classification"),
        (["False", "True"], "", "classification"),
        ([0, 1, 2], "", "classification"),
        ([0, 1, 2], "--task regression", "regression"),
        ([3, 5, 8], "", "regression"),
        ([0.5, 1.5], "--task classification", "classification"),
    ],
)
def test_task_is_inferred_and_labels_round_trip(labels, option, task):
    rows = [f"{i},{labels[i * len(labels) // 60]}" for i in range(60)]
    Path("train.csv").write_text("\n".join(["x,cost", *rows]))
    assert f"Task: {task}." in get_output(f"{FIT_COMMAND} {option}")
    output = pd.read_csv(io.StringIO(get_output("predict model.wf train.csv")), dtype=str, keep_default_na=False)
    if task == "classification":
        assert (output["prediction"] == output["cost"]).mean() > 0.9
        assert_allclose(output[[f"probability_{label}" for label in labels]].astype(float).sum(axis=1), 1)


def test_prune_writes_smaller_model_and_reports_deviation():
    assert re.search(r"Kept 30 of .* estimated \d", get_output("prune model.wf --units 30 -o small.wf"))
    assert "with 30 units" in get_output("info small.wf")
    assert rmse(*(parse_predictions(get_output(f"predict {name}.wf new.csv")) for name in ("model", "small"))) < 0.15


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_fit_ignores_row_index_column(suffix):
    X, y = mixed(60)
    getattr(X.assign(cost=y).sample(frac=1, random_state=0), f"to_{suffix}")(f"train.{suffix}")
    assert "Ignoring the row index" in run_command(FIT_COMMAND.replace("csv", suffix)).stderr
    assert wf.load("model.wf").schema_.column_names == list(X)


def test_column_types_are_inferred_from_all_rows():
    rows = [f"0{i % 3}1,{2.5 if i == 89 else i},{i % 3}" for i in range(90)]
    Path("train.csv").write_text("\n".join(["zip,x,cost", *rows]))
    get_output(f"{FIT_COMMAND} --task regression")
    assert wf.load("model.wf").schema_.columns[0].categories == ("001", "011", "021")
    Path("new.csv").write_text("x,zip\n2.5,021\n")
    assert get_output("predict model.wf new.csv").splitlines()[1].startswith("2.5,021,")
    assert parse_predictions(get_output("predict model.wf new.csv"))[0] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", "\n  \n", 2),
        lambda text: "\n" + text.replace("\n", ",,\n") + "\n",
    ],
)
def test_csv_dialects_give_same_predictions(transform):
    Path("variant.csv").write_bytes(transform(Path("new.csv").read_text()).encode())
    assert parse_predictions(get_output("predict model.wf variant.csv")).equals(
        parse_predictions(get_output("predict model.wf new.csv"))
    )


def test_predict_preserves_input_cells_and_escapes_formulas():
    notes = ["=1+1", "@x", "-2+3", "-5", "007", 'a,"b"\nc', "", "-"]
    mixed(8)[0].assign(**{"=note": notes, "prediction": 1}).to_csv("new.csv", index=False)
    header, *rows = csv.reader(io.StringIO(get_output("predict model.wf new.csv")))
    assert header[-3:] == ["'=note", "prediction (input)", "prediction"]
    assert [row[-3] for row in rows] == ["'=1+1", "'@x", "'-2+3", *notes[3:]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,cost\n1,2\n2,\n3,4\n", "row 2 below the header of train.csv, 'cost' is missing"),
        ("x,cost\n#DIV/0!,2\n2,3\n", "row 1 below the header of train.csv, column 'x' holds '#DIV/0!'"),
        ('x,cost\n"1,234",2\n5,3\n', "holds '1,234'"),
        ("x,cost\n01/02/2024,2\n03/02/2024,3\n", "holds '01/02/2024'"),
        ("x,cost\n" + "".join(f"{i} mm,{i}\n" for i in range(20)), "holds '0 mm'"),
        ("x,costs\n1,2\n", "Did you mean 'costs'"),
        ("x,cost\n1,2\n1,2,3\n", "In row 2 below"),
        ("x,x,cost\n1,2,3\n", "More than one column"),
        ("cost\n1\n", "no column to predict from"),
        ("x,cost\n", "0 rows"),
        ("", "train.csv has no header"),
    ],
)
def test_invalid_table_is_reported_and_model_file_is_unchanged(text, message):
    expected = Path("model.wf").read_bytes()
    Path("train.csv").write_text(text)
    assert message in get_error_message(FIT_COMMAND)
    assert Path("model.wf").read_bytes() == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -t cost -o m.wf", "absent.csv: No such file"),
        ("fit train.csv -t cost -o train.csv", "is an input"),
        ("fit train.csv -t cost -o absent/m.wf", "directory that exists"),
        ("fit train.csv -t cost -o m.wf --effort hard", "effort='hard'"),
        ("fit train.csv -t cost -o m.wf --drop regoin", "Did you mean 'region'"),
        ("predict model.wf new.csv -o model.wf", "is an input"),
        ("predict model.wf model.wf", "model.wf"),
        ("predict new.csv model.wf", "new.csv is damaged or is not a widefit model"),
        ("info .", "directory"),
    ],
)
def test_invalid_arguments_are_reported(command, message):
    assert message in get_error_message(command)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_progress_bar_is_shown_on_terminal():
    reader, terminal = os.openpty()
    command, environment = [sys.executable, "-m", "widefit", *FIT_COMMAND.split()], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        terminal_output = b""
        with contextlib.suppress(OSError):  # Linux reports a closed terminal as EIO
            while chunk := os.read(reader, 4096):
                terminal_output += chunk
        assert b"Learning" in terminal_output
        assert b"Learning" not in process.stdout.read()
    assert process.returncode == 0


def test_intervals_certify_and_prune():
    for name, (X, y) in {"train": mixed(600, seed=2), "test": mixed(300, seed=3)}.items():
        X.assign(cost=y).to_csv(f"{name}.csv", index=False)
    assert "With 95 % confidence, at least 90 % of future errors are at most" in get_output(
        FIT_COMMAND.replace("--no-certify", "")
    )
    for option, coverage in (("", 0.9), ("--coverage 0.5", 0.5)):
        output = pd.read_csv(io.StringIO(get_output(f"predict model.wf test.csv {option}")))
        assert output["cost"].between(output["lower"], output["upper"]).mean() == pytest.approx(coverage, abs=0.12)
    assert "training data" in get_error_message("certify model.wf train.csv")
    bound = json.loads(get_output("certify model.wf test.csv --json"))["error_bound"]
    assert 0.9 < np.mean(np.abs(output["cost"] - output["prediction"]) <= bound) < 0.94
    assert "dropped" in get_output("prune model.wf --units 20 -o small.wf")
    assert "lower" not in get_output("predict small.wf new.csv")
    assert "With 95 % confidence" in get_output("prune model.wf --units 20 -o again.wf --certify test.csv")
    get_output("certify small.wf test.csv -o later.wf")
    assert get_output("predict later.wf new.csv") == get_output("predict again.wf new.csv")


def test_prediction_sets_with_group_and_time():
    stdout = get_output("fit train.csv -t region --effort fast -o model.wf --time day --group count")
    assert "As an estimate" in stdout
    assert "new group" in stdout
    output = pd.read_csv(io.StringIO(get_output("predict model.wf train.csv --coverage 0.5")), keep_default_na=False)
    assert all(label in labels for label, labels in zip(output["prediction"], output["prediction_set"], strict=True))


def test_plan_reports_unreachable_target_and_saves_plot():
    pd.read_csv("train.csv")[:40].to_csv("pilot.csv", index=False)
    assert "not reachable" in get_output("plan pilot.csv -t cost --rmse 1e-6 --effort fast --plot curve.png")
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


def test_fit_json_has_stable_keys():
    result = json.loads(get_output(FIT_COMMAND.replace("--no-certify", "--json --time day")))
    assert set(result) == {
        *("model", "task", "targets", "columns", "rows", "units", "warnings", "comparison", "certificate")
    }
    assert list(result["columns"][0]) == ["name", "kind", "levels", "spelling", "importance"]
    assert (result["task"], result["targets"], result["rows"]) == ("regression", ["cost"], 300)
