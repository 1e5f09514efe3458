"""Evaluation, plots and the HTML report."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from conftest import fast, mixed, rmse, wave
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app

MARKUP_NAME = "<script>$\\x$</script>"


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def certified_model():
    return wf.Certified(fast(), method="holdout").fit(*wave(400, noise=0.2))


def test_training_table_falls_back_to_calibration_set(certified_model, tmp_path):
    X, y = wave(400, noise=0.2)
    rows = certified_model.held_out_.rows
    certified_model.save(tmp_path / "m.wf")
    for evaluation in (
        wf.report.evaluate_model(wf.load(tmp_path / "m.wf")),
        wf.report.evaluate_model(certified_model, X, y),
    ):
        assert not evaluation.is_test_set
        assert_array_equal(evaluation.actual[:, 0], y[rows])
        assert_allclose(evaluation.predicted[:, 0], certified_model.predict(X[rows]))
        assert_allclose(np.array(evaluation.intervals)[..., 0], certified_model.predict_interval(X[rows]))
        linear = LinearRegression().fit(np.delete(X, rows, axis=0), np.delete(y, rows)).predict(X[rows])
        assert evaluation.compute_errors()["A linear model"] == pytest.approx(rmse(linear, y[rows]), rel=0.02)


def test_uncertified_model_requires_test_rows(mixed_model):
    with pytest.raises(wf.InputError, match="no calibration set"):
        wf.report.evaluate_model(mixed_model)
    with pytest.raises(wf.InputError, match="training data"):
        wf.report.evaluate_model(mixed_model, *mixed(300))
    evaluation = wf.report.evaluate_model(mixed_model, *mixed(200, seed=1))
    categories, outputs = evaluation.compute_partial_dependence("region")
    assert list(categories) == ["Asia", "EU", "NA"]
    assert_allclose(outputs[:, 0] - outputs[2], [-1, 1, 0], atol=0.1)


def test_released_names_are_exported():
    assert wf.report.assess is wf.report.evaluate_model
    assert wf.report.Findings is wf.report.Evaluation


def test_plots_draw_on_given_axes(certified_model):
    evaluation, ax = wf.report.evaluate_model(certified_model), Figure().subplots()
    assert wf.report.plot_effect(evaluation, "0", ax) is ax
    x, mean = ax.lines[0].get_data()
    assert np.std(mean - np.sin(3 * x)) < 0.08
    x, residuals = wf.report.plot_residuals(evaluation, Figure().subplots()).lines[0].get_data()
    assert_allclose(np.sort(x + residuals), np.sort(evaluation.actual[:, 0]))
    with pytest.raises(wf.InputError, match="for a classifier"):
        wf.report.plot_confusion(evaluation, ax)


@pytest.mark.parametrize("class_count", [0, 2, 14])
def test_page_is_self_contained_and_escapes_names(class_count, tmp_path):
    X, y = mixed(520)
    y = MARKUP_NAME + pd.qcut(y, class_count, labels=False).astype(str) if class_count else y
    X.replace("EU", MARKUP_NAME).rename(columns={"size": MARKUP_NAME + "長"}).assign(**{MARKUP_NAME: y}).to_csv(
        tmp_path / "a.csv", index=False
    )
    result = run_command(
        "fit", tmp_path / "a.csv", "-t", MARKUP_NAME, "--effort=fast", "-o", tmp_path / "m", "--report", tmp_path / "r"
    )
    page, tags = (tmp_path / "r").read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    allowed_tags = "html meta style title h1 h2 p div ul li img table tr th td"
    assert {tag for tag, _ in tags} <= set(allowed_tags.split())
    assert page.count("<td>&lt;script&gt;") == class_count
    images = [
        base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"))
        for tag, attributes in tags
        if tag == "img"
    ]
    assert len(images) == 9
    assert any(MARKUP_NAME + "長" in "".join(ElementTree.fromstring(image).itertext()) for image in images)
    assert re.search("With 95 % confidence.*", result.stdout)[0] in page
    assert "104 calibration rows" in page
    if not class_count:
        assert (
            "holds training rows"
            in run_command("report", tmp_path / "m", tmp_path / "a.csv", "-o", tmp_path / "s").stdout
        )
        assert (tmp_path / "s").read_text() == page


@pytest.mark.parametrize(("row_count", "scale"), [(4, 1), (30, 0)])
def test_page_is_written_for_degenerate_table(row_count, scale, tmp_path):
    X, y = wave(row_count)
    wf.report.write_page(wf.report.evaluate_model(wf.Certified(fast()).fit(X, scale * y)), tmp_path / "r")
    assert f"on {row_count} calibration rows" in (tmp_path / "r").read_text()


def test_overlap_check_rejects_rounded_rows_and_accepts_off_grid_rows():
    X, y = wave(200, noise=0.3)
    with pytest.raises(wf.InputError, match="up to rounding"):
        wf.report.evaluate_model(fast().fit(X, y), X.round(3), y.round(2))
    for column_count in (1, 2, 3):
        grid = np.indices([round(300 ** (1 / column_count))] * column_count).reshape(column_count, -1).T / 300 ** (
            1 / column_count
        )
        X_test = np.random.default_rng(0).random((3000, column_count))
        assert wf.certify(fast().fit(grid, grid.sum(axis=1)), X_test, X_test.sum(axis=1)).rows == 3000
