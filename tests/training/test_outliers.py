"""Suspected outliers are listed, and every row is fitted."""

import numpy as np
import pandas as pd
import pytest
from conftest import fast, wave

import widefit as wf

pytestmark = pytest.mark.filterwarnings("error")


def fit_and_list_outliers(model, *data):
    with pytest.warns(wf.OutlierWarning) as caught:
        model.fit(*data)
    (warning,) = caught
    return warning.message.row_indices


@pytest.mark.parametrize("row_count", [150, 1200, 20_000])
def test_typing_errors_are_listed_by_index(row_count):
    X, y = wave(row_count)
    y[[3, 140]] += [500, -400]
    assert fit_and_list_outliers(fast(), X, y) == [3, 140]


def test_indices_count_zero_weight_rows_and_cover_all_targets():
    X, y = wave(200)
    Y, weights = np.column_stack([X[:, 2], y]), np.arange(200) >= 10
    Y[[5, 50, 70], [0, 0, 1]] = 300
    assert fit_and_list_outliers(fast(), X, Y, weights) == [50, 70]


@pytest.mark.parametrize("row", [7, 107, 207])
def test_outlier_is_identified_among_replicates(row):
    X, y = wave(100)
    X, y = np.tile(X, (3, 1)), np.tile(y, 3)
    y[row] = 400
    assert fit_and_list_outliers(fast(), X, y) == [row]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: wf.Certified(model, method="cv")])
def test_warning_names_file_and_row(wrap, tmp_path):
    X, y = wave(100)
    y[57] = 400
    table = pd.DataFrame(X, columns=list("abc")).assign(y=y)
    table[:50].to_csv(tmp_path / "first.csv", index=False)
    table[50:].to_csv(tmp_path / "second.csv", index=False)
    with pytest.warns(wf.OutlierWarning, match=r"target: row 8 below the header of \S*second.csv\. ") as caught:
        wrap(fast()).fit_table(tmp_path, "y")
    assert caught[0].message.row_indices == [57]


def test_single_row_at_narrow_minimum_is_fitted():
    X = np.random.default_rng(0).uniform(-1, 1, (41, 3))
    y = 0.3 * (X**2).sum(axis=1) - np.exp(-200 * ((X - X[40]) ** 2).sum(axis=1))
    assert fit_and_list_outliers(model := wf.WideRegressor(), X, y) == [40]
    assert model.predict(X).argmin() == 40
    assert model.predict(X)[40] == pytest.approx(y[40], abs=0.1)


def test_heavy_tail_contributes_to_mean_prediction():
    X, y = wave(300)
    y[:3] = [400, 500, 600]
    with pytest.warns(wf.OutlierWarning, match="rows 0, 1, 2 .*fitted like all other rows"):
        assert fast().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


@pytest.mark.parametrize("noise", [0, 0.1, 10])
def test_gaussian_noise_gives_no_warning(noise):
    X, y = wave(500, noise=noise)
    assert np.isfinite(fast().fit(X, y).predict(X)).all()
