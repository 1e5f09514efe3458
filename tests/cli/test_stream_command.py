"""`widefit stream`."""

import io
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_runner import get_error_message, get_output, run_command
from conftest import mixed
from numpy.testing import assert_allclose

import widefit as wf

STREAM_COMMAND = "stream rows.csv -t cost -m m.wf -o out.csv"


@pytest.fixture(autouse=True, name="rows")
def _create_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = mixed(100)
    X.assign(cost=y).to_csv("rows.csv", index=False)
    return X.assign(cost=y)


@pytest.mark.parametrize("source", ["rows.csv", "rows.parquet", "-"])
def test_stream_matches_library_predictions(source, rows):
    rows.to_parquet("rows.parquet")
    content = b"\xef\xbb\xbf" + Path("rows.csv").read_bytes().replace(b"\n", b"\r\n") + b"\r\n"
    result = run_command(f"stream {source} -t cost -m m.wf", stdin=content)
    expected = wf.OnlineRegressor().predict_then_learn(rows.drop(columns="cost"), rows["cost"])
    assert_allclose(pd.read_csv(io.StringIO(result.stdout))["prediction"], [np.nan, *expected[1:]])
    assert f"mean absolute error {np.abs(expected - rows['cost'])[1:].mean():.4g}" in result.stderr
    assert "OnlineRegressor" in get_output("info m.wf")
    assert "prediction" in get_output("predict m.wf rows.csv")


@pytest.mark.parametrize(
    ("invalid_line", "message"), [("oops,1,EU,True,2024-01-01,1", "'size' holds 'oops'"), ("1,2", "2 cells")]
)
def test_stream_stops_at_invalid_row_and_resumes(invalid_line, message):
    expected, valid_text = get_output("stream rows.csv -t cost -m reference.wf"), Path("rows.csv").read_text()
    lines = valid_text.splitlines()
    Path("rows.csv").write_text("\n".join([*lines[:61], invalid_line, *lines[62:]]))
    error = get_error_message(STREAM_COMMAND)
    assert "row 61 below the header" in error
    assert message in error
    assert wf.load("m.wf").estimator_.n_rows_ == 60
    Path("rows.csv").write_text(valid_text)
    assert "after row 60" in run_command(STREAM_COMMAND).stderr
    assert "no new rows" in run_command(STREAM_COMMAND).stderr
    assert Path("out.csv").read_text() == expected


def test_new_input_is_learned_and_modified_input_is_rejected(rows):
    run_command(STREAM_COMMAND)
    rows[50:].to_csv("more.csv", index=False)
    run_command("stream more.csv -m m.wf")
    assert wf.load("m.wf").estimator_.n_rows_ == 150
    rows[50:].drop(60).to_csv("more.csv", index=False)
    assert "--no-skip" in get_error_message("stream more.csv -m m.wf")
    run_command("stream more.csv -m m.wf --no-skip")
    assert wf.load("m.wf").estimator_.n_rows_ == 199


def test_unlabeled_rows_are_only_predicted(rows):
    rows.assign(region=rows["region"].mask(rows.index % 10 == 0)).to_csv("rows.csv", index=False)
    assert "error rate" in run_command("stream rows.csv -t region --task classification -m m.wf -o out.csv").stderr
    assert wf.load("m.wf").estimator_.n_rows_ == 90
    assert set(pd.read_csv("out.csv", keep_default_na=False)["prediction"][2:]) == {"NA", "EU", "Asia"}


def test_batch_model_is_base_model_but_not_checkpoint(mixed_model, rows):
    mixed_model.save("batch.wf")
    assert "--start" in get_error_message("stream rows.csv -m batch.wf")
    run_command("stream rows.csv --start batch.wf -m m.wf -o out.csv")
    assert pd.read_csv("out.csv")["prediction"][0] == pytest.approx(mixed_model.predict(rows)[0])


def test_invalid_arguments_leave_files_unchanged():
    Path("out.csv").write_text("old")
    assert "Did you mean 'cost'" in get_error_message(STREAM_COMMAND.replace("cost", "cots"))
    assert "is an input" in get_error_message(STREAM_COMMAND.replace("out.csv", "rows.csv"))
    assert Path("out.csv").read_text() == "old"
    assert not Path("m.wf").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_pipe_is_processed_incrementally_and_resumes_after_signal(signal_number):
    expected, lines = (
        get_output("stream rows.csv -t cost -m reference.wf"),
        Path("rows.csv").read_text().splitlines(True),
    )
    command = [sys.executable, "-m", "widefit", *STREAM_COMMAND.replace("rows.csv", "-").split(), "--every", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for batch in (lines[:2], lines[2:30], lines[30:40]):
            process.stdin.writelines(batch)
            process.stdin.flush()
            assert any("rows" in line for line in process.stderr)
        process.stdin.writelines(lines[40:80])
        process.stdin.flush()
        time.sleep(0.03)
        process.send_signal(signal_number)
    assert wf.load("m.wf").estimator_.n_rows_ >= 39
    run_command(STREAM_COMMAND)
    assert Path("out.csv").read_text() == expected


def test_output_is_appended_and_never_overwritten(rows):
    for name, batch in {"rows": rows[:40], "more": rows[70:]}.items():
        batch.to_csv(f"{name}.csv", index=False)
        run_command(STREAM_COMMAND.replace("rows", name))
    Path("rows.csv").write_text(rows[:50].to_csv(index=False)[:-3])  # still being written
    run_command(STREAM_COMMAND)
    assert len(pd.read_csv("out.csv")) == 79
    pd.read_csv("out.csv").round(2).to_csv("out.csv", index=False)
    rows[:70].to_csv("rows.csv", index=False)
    assert "Name a new file" in get_error_message(STREAM_COMMAND)
    run_command(STREAM_COMMAND.replace("out", "new"))
    assert (len(pd.read_csv("out.csv")), wf.load("m.wf").estimator_.n_rows_) == (79, 100)


def test_missing_value_marker_can_be_a_label(rows):
    rows.assign(cost=np.where(rows.index < 60, "none", "fault"), tags=[[1]] * 100).to_parquet("rows.parquet")
    assert "`task` to 'classification'" in run_command("stream rows.parquet -t cost -m auto.wf").stderr
    run_command("stream rows.parquet -t cost -m m.wf --task classification")
    assert wf.load("m.wf").estimator_.n_rows_ == 100


def test_stream_learns_until_certified():
    X, y = mixed(2000)
    X.assign(cost=y).to_csv("rows.csv", index=False)
    assert "not certified" in run_command("stream rows.csv -t cost -m no.wf --until 0.01", exit_code=3).stderr
    assert "at least 90 % of future errors are at most 0.3." in run_command(STREAM_COMMAND + " --until 0.3").stderr
    output, (X_test, y_test) = pd.read_csv("out.csv"), mixed(500, seed=1)
    assert output["cost"].between(output["lower"], output["upper"]).mean() == pytest.approx(0.9, abs=0.02)
    assert np.mean(np.abs(wf.load("m.wf").predict(X_test) - y_test) <= 0.3) >= 0.9
    assert "certified already" in run_command(STREAM_COMMAND + " --until 0.3").stderr
    assert "certificate was dropped" in run_command(STREAM_COMMAND + " --no-skip").stderr


@pytest.mark.parametrize("truncated_byte_count", [1, 3, 19, 23])  # 23 splits the "ü"
def test_unterminated_last_line_is_learned_once_complete(truncated_byte_count):
    content = Path("rows.csv").read_bytes() + "1,2,ü,True,2024-01-01,1050\n".encode()
    Path("rows.csv").write_bytes(content)
    expected = get_output("stream rows.csv -t cost -m reference.wf")
    Path("rows.csv").write_bytes(content[:-truncated_byte_count])
    assert "no line end" in run_command(STREAM_COMMAND).stderr
    assert wf.load("m.wf").estimator_.n_rows_ == 100
    Path("rows.csv").write_bytes(content)
    run_command(STREAM_COMMAND)
    assert Path("out.csv").read_text() == expected


def test_closed_pipe_terminates_last_line():
    Path("rows.csv").write_text(Path("rows.csv").read_text().rstrip())
    run_command("stream - -t cost -m m.wf", stdin=Path("rows.csv").read_text())
    assert wf.load("m.wf").estimator_.n_rows_ == 100
    assert "no new rows" in run_command("stream rows.csv -m m.wf").stderr


def test_externally_appended_output_is_preserved(rows):
    rows[:40].to_csv("rows.csv", index=False)
    run_command(STREAM_COMMAND)
    with open("out.csv", "a") as stream:
        stream.write("checked by QA\n")
    expected = Path("out.csv").read_bytes(), Path("m.wf").read_bytes()
    rows.to_csv("rows.csv", index=False)
    assert "Name a new file" in get_error_message(STREAM_COMMAND)
    assert (Path("out.csv").read_bytes(), Path("m.wf").read_bytes()) == expected


def test_output_written_after_last_checkpoint_is_completed(rows):
    rows = rows.assign(cost=rows["cost"].mask(rows.index.isin(range(45, 70))))
    rows[:40].to_csv("rows.csv", index=False)
    run_command(STREAM_COMMAND)
    checkpoint = Path("m.wf").read_bytes()
    rows[:46].to_csv("rows.csv", index=False)
    run_command(STREAM_COMMAND)
    Path("m.wf").write_bytes(checkpoint)
    Path("out.csv").write_bytes(Path("out.csv").read_bytes()[:-2])
    rows.to_csv("rows.csv", index=False)
    run_command(STREAM_COMMAND)
    assert Path("out.csv").read_text() == get_output("stream rows.csv -t cost -m reference.wf")


@pytest.mark.parametrize("suffix", ["xlsx", "ods", "parquet", "csv.gz", "tsv"])
def test_non_csv_output_is_rejected(suffix):
    assert "Name a .csv file" in get_error_message(STREAM_COMMAND.replace("out.csv", f"out.{suffix}"))
    assert not Path(f"out.{suffix}").exists()


@pytest.mark.parametrize("source", ["rows.csv", "-"])
def test_every_row_of_r_table_is_predicted(source):
    content = "x\ty\nr1\t1\t2\nr2\t2\t4\n\t\t\nr4\t3\t6\n"
    Path("rows.csv").write_text(content)
    output = pd.read_csv(io.StringIO(run_command(f"stream {source} -t y -m m.wf", stdin=content).stdout))
    assert_allclose(output[["x", "y"]], [[1, 2], [2, 4], [np.nan, np.nan], [3, 6]])
