"""What saved and exported models reveal of their training rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import fast, wave
from frozen_results import MODEL_DIRECTORY
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.training.pruning.input_distribution import subsample_rows

X, Y = wave(120)
SIGMOID = {"units": "sigmoid", "n_units": 20}


def count_raw_rows(data, rows=X):
    """Rows whose cells are adjacent in `data`. Single cells do occur, as a column's quantiles."""
    return sum(row.tobytes() in data for row in rows)


def run_info(path):
    return CliRunner().invoke(app, ["info", str(path)], catch_exceptions=False).stdout


def compute_min_center_distance(model, rows):
    """The minimum distance from a center to a row, in standard deviations of the mapped rows."""
    banks = [bank for bank in model.network_.banks if hasattr(bank.units, "centers")]
    return min(cdist(Z := bank.input_map(rows), bank.units.centers).min() / Z.std(axis=0).max() for bank in banks)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fast().fit(X, Y),
        lambda: wf.WideClassifier(**SIGMOID).fit(X, Y > 0),
        lambda: fast(**SIGMOID).fit(np.repeat(X, 30, axis=0), np.repeat(Y, 30)),
        lambda: wf.Certified(fast(**SIGMOID)).fit(X, Y),
        lambda: wf.WideFeatures(effort="fast").fit(X, Y),
        lambda: wf.Monitored(wf.OnlineRegressor().start_from(fast().fit(X, Y))).partial_fit(*wave(5, seed=1)),
    ],
    ids=["regressor", "classifier", "duplicates", "certified", "features", "monitored"],
)
def test_file_and_pickle_hold_no_raw_row(fit, tmp_path):
    (model := fit()).save(tmp_path / "model.wf")
    for data in (tmp_path / "model.wf").read_bytes(), pickle.dumps(model):
        assert count_raw_rows(data) == 0
        assert np.mean([cell.tobytes() in data for cell in X.ravel()]) < 0.5  # nor in another layout


def test_importances_and_report_survive_saving(tmp_path):
    model = wf.Certified(fast(), method="holdout").fit(pd.DataFrame(X, columns=["a", "b", "c"]), Y)
    model.save(tmp_path / "model.wf")
    for restored in (wf.load(tmp_path / "model.wf"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.feature_importances_, model.feature_importances_)
        values, outputs = wf.report.evaluate_model(restored).compute_partial_dependence("a")
        assert_array_equal(outputs, wf.report.evaluate_model(model).compute_partial_dependence("a").outputs)
        assert_allclose(outputs[:, 0], np.sin(3 * values) + 1 / 3, atol=0.2)


def test_format_1_rows_are_not_saved_again(tmp_path):
    path = MODEL_DIRECTORY / "format1-multi-target.wf"
    rows = pd.read_parquet(MODEL_DIRECTORY / "format1-table.parquet")[["x0", "x1"]].to_numpy()[:40]
    wf.load(path).save(tmp_path / "model.wf")
    assert count_raw_rows(path.read_bytes(), rows) == 40
    assert "40 raw input rows" in run_info(path)
    assert "raw input rows" not in run_info(tmp_path / "model.wf")
    assert count_raw_rows((tmp_path / "model.wf").read_bytes(), rows) == 0
    assert "may be training rows" in run_info(MODEL_DIRECTORY / "format1-pruned.wf")


# Without the three points that coincide with the columns' minima, medians and maxima, which every model holds.
GRID = np.delete(np.indices((3, 3, 3)).reshape(3, -1).T, [0, 13, 26], axis=0) + np.array([0.25, 10.25, 20.25])


@pytest.mark.parametrize(
    ("rows", "parameters", "size"),
    [
        (X, {}, {"n_units": 10}),
        (X, {}, {"tolerance": 5.0}),
        (X[:15], {}, {"n_units": 500}),
        (GRID, {}, {"n_units": 10}),
        (X, {"units": wf.Softmax(3.0, X)}, {"n_units": 10}),
    ],
    ids=["unit count", "tolerance met at once", "small already", "factorial", "given centers"],
)
def test_pruned_model_holds_no_row_and_no_center_at_one(rows, parameters, size, tmp_path):
    model = fast(**parameters).fit(rows, np.sin(3 * rows[:, 0]) * np.cos(2 * rows[:, 1]) + Y[: len(rows)] / 10)
    model.save(tmp_path / "large.wf")
    assert compute_min_center_distance(model, rows) < 1e-9
    assert "are not training rows" not in run_info(tmp_path / "large.wf")
    wf.load(tmp_path / "large.wf").prune(**size).save(tmp_path / "small.wf")
    wf.export_onnx(small := wf.load(tmp_path / "small.wf"), tmp_path / "small.onnx")
    assert compute_min_center_distance(small, rows) > 1e-3
    assert "centers are not training rows" in run_info(tmp_path / "small.wf")
    for data in (tmp_path / "small.wf").read_bytes(), (tmp_path / "small.onnx").read_bytes():
        assert count_raw_rows(data, rows) == 0
    assert getattr(small.units, "centres", None) is None


def test_unpruned_copy_predicts_but_is_neither_saved_nor_exported(tmp_path):
    model = fast().fit(X[:20], Y[:20])
    with pytest.warns(UserWarning, match="unpruned copy"):
        copy = model.prune(tolerance=0)
    assert_array_equal(copy.predict(X), model.predict(X))
    for write in (copy.save, lambda path: wf.export_onnx(copy, path)):
        with pytest.raises(wf.InputError, match="still training rows"):
            write(tmp_path / "output")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "expected"),
    [("multi-target", "centers are training rows"), ("sigmoid", "no centers"), ("rls-dates", "last 140 rows")],
)
def test_info_describes_stored_training_data(name, expected):
    assert expected in run_info(MODEL_DIRECTORY / f"format1-{name}.wf")


def test_subsample_estimates_weighted_means_without_bias():
    rng = np.random.default_rng(0)
    weight = np.exp(3 * X[:, 0] + rng.normal(size=len(X)))
    means = [rows.weight @ rows.X for rows in (subsample_rows(X, weight, 40, rng) for _ in range(300))]
    assert_allclose(np.mean(means, axis=0), np.average(X, axis=0, weights=weight), atol=0.01)
