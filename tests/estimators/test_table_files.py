"""The Python interface of the commands."""

import errno
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import pytest
from conftest import mixed
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import widefit as wf

X, y = mixed(60, seed=5)


@pytest.fixture(autouse=True)
def _create_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(cost=y).to_csv("rows.csv", index=False, sep=";", decimal=",")


def test_training_table_infers_task_and_excludes_group_from_inputs():
    with wf.open_training_table("rows.csv", "urgent", drop="day", group="count") as table:
        assert (table.task, table.row_count, type(table.estimator)) == ("classification", 60, wf.WideClassifier)
        assert (table.X.column_names, table.groups.column_names) == (["size", "region", "cost"], ["count"])


def test_training_table_fit_equals_weighted_fit():
    params, inputs = {"effort": "fast"}, X.drop(columns="count")
    with wf.open_training_table("rows.csv", "cost", weight="count", estimator_params=params) as table:
        model = table.fit_model(table.estimator)
    assert_allclose(model.predict(inputs), wf.WideRegressor(**params).fit(inputs, y, X["count"]).predict(inputs))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge(), "fit_model requires .* got Ridge"),
        (wf.Certified(Ridge()), "got Ridge"),
        (wf.OnlineRegressor(), "got OnlineRegressor"),
        (wf.Monitored(wf.WideRegressor()), "got Monitored"),
        (wf.WideClassifier(), "task is 'regression', but `model` is a WideClassifier"),
        (wf.Certified(wf.WideClassifier()), "task is 'regression'"),
    ],
)
def test_training_table_rejects_unsupported_model(model, message):
    with wf.open_training_table("rows.csv", "cost") as table, pytest.raises(wf.InputError, match=message):
        table.fit_model(model)


@pytest.mark.parametrize("is_stream", [False, True])
def test_standard_output_gets_exact_bytes_or_text(mixed_model, is_stream):
    def write_output(output, checkpoint):
        if is_stream:
            wf.StreamLearner(checkpoint=checkpoint, target="cost").learn_table("rows.csv", output)
        else:
            wf.write_predictions(mixed_model, "rows.csv", output)

    X.assign(cost=y, größe=1).to_csv("rows.csv", index=False)
    write_output("expected.csv", "file.wf")
    with redirect_stdout(io.StringIO()) as text:
        write_output(None, "text.wf")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\r\n")) as pipe:
        write_output(None, "pipe.wf")
    assert text.getvalue().encode() == pipe.buffer.getvalue() == Path("expected.csv").read_bytes()


def test_model_path_is_not_expanded_as_glob():
    Path("model1.wf").touch()
    for missing_path in ("gone[1].wf", "model[1].wf"):
        wf.io.check_output_path("model1.wf", "rows.csv", model_path=missing_path)
    with pytest.raises(wf.InputError, match="is an input"):
        wf.io.check_output_path("model1.wf", "rows.csv", model_path="model1.wf")


def test_failed_checkpoint_keeps_n_jobs(monkeypatch):
    def raise_disk_error(self, path):
        raise OSError(errno.ENOSPC, "disk full", path)

    monkeypatch.setattr(wf.Monitored, "save", raise_disk_error)
    learner, models = wf.StreamLearner(checkpoint="model.wf", target="cost", n_jobs=1), []
    with pytest.raises(OSError, match="disk full"):
        learner.learn_table("rows.csv", "output.csv", callback=lambda _, status: models.append(status.model))
    assert models[-1].estimator_.n_jobs == 1


def test_labeled_table_has_model_columns_and_parsed_values(mixed_model):
    table = wf.read_labeled_table(mixed_model, "rows.csv", group="region")
    assert (table.X.column_names, table.groups["region"].to_pylist()) == (list(X), list(X["region"]))
    assert wf.certify(mixed_model, table.X, table.y).estimate == pytest.approx(wf.certify(mixed_model, X, y).estimate)


def test_write_predictions_matches_predict_and_protects_input(mixed_model):
    wf.write_predictions(mixed_model, "rows.csv", "output.parquet")
    assert_allclose(pd.read_parquet("output.parquet")["prediction"], mixed_model.predict(X))
    with pytest.raises(wf.InputError, match="is an input"):
        wf.write_predictions(mixed_model, "*.csv", "rows.csv")


def test_model_summary_ranks_columns(mixed_model):
    summary = wf.ModelSummary(mixed_model)
    assert [column.importance for column in summary.columns] == sorted(mixed_model.feature_importances_, reverse=True)
    assert (summary.row_count, summary.compare_with_constant()) == (300, None)
    assert summary.describe_columns(max_count=2).endswith("and 3 more, which `widefit info` lists")


@pytest.mark.parametrize("model", [wf.WideRegressor(), wf.OnlineRegressor(), wf.WideFeatures()], ids=repr)
def test_model_summary_rejects_unfitted_model(model):
    with pytest.raises(wf.InputError, match="must be a fitted"):
        wf.ModelSummary(model)


def test_stream_learner_emits_events_and_resumes_in_another_thread():
    learner, events = wf.StreamLearner(checkpoint="model.wf", target="cost", checkpoint_interval=0), []
    lines = Path("rows.csv").read_text().splitlines(keepends=True)
    Path("head.csv").write_text("".join(lines[:21]))
    learner.learn_table("head.csv", "output.csv", callback=lambda event, _: events.append(event))
    assert events == ["start", "batch", "checkpoint", "end"]
    with ThreadPoolExecutor(1) as executor:
        status = executor.submit(learner.learn_table, "rows.csv", "output.csv").result()
    assert (status.row_count, status.skipped_row_count, status.scored_row_count) == (60, 20, 40)
    errors = (pd.read_csv("output.csv")["prediction"] - y).abs()
    assert status.mean_error == pytest.approx(errors[20:].mean())


def test_misspelled_read_option_names_function(mixed_model):
    with pytest.raises(wf.InputError, match=r"write_predictions has no keyword 'seperator'.*'separator'"):
        wf.write_predictions(mixed_model, "rows.csv", "output.csv", seperator=";")


@pytest.mark.parametrize(
    ("keyword", "hint"),
    [("seperator", "'separator'"), ("sep", "separator, encoding"), ("memroy", "'memory'"), ("labels", "")],
)
def test_misspelled_fit_table_keyword_is_named(keyword, hint):
    with pytest.raises(wf.InputError, match=f"fit_table has no keyword '{keyword}'.*{hint}"):
        wf.WideRegressor().fit_table("rows.csv", "cost", **{keyword: ","})
