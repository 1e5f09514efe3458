"""The choice of the solver, and its record in `solver_`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import fast, wave

import widefit as wf
from widefit.tuning import PRESETS, SOLVER


@pytest.fixture(autouse=True)
def _shrink_preset(monkeypatch):
    preset = replace(PRESETS["fast"], max_exact_rows=100, max_centers=400, component_count=150, step_count=10)
    monkeypatch.setitem(PRESETS, "fast", preset)


@pytest.mark.parametrize(
    ("row_count", "parameters", "expected"),
    [
        (100, {}, "cholesky"),
        (101, {}, "conjugate_residual"),
        (200, {"sketch": None}, "cholesky"),
        (200, {"n_units": 50}, "nystroem"),
        (200, {"n_components": 50}, "nystroem"),
        (500, {"n_units": 300}, "conjugate_residual+nystroem"),
        (40, {"units": "sigmoid", "n_units": 40}, "cholesky_dual"),
        (41, {"units": "sigmoid", "n_units": 40}, "cholesky"),
        (40, {"units": "sigmoid", "n_units": 10, "penalty": "lasso"}, "homotopy"),
        (40, {"penalty": "min_l2"}, "svd"),
        (1, {}, "mean"),
    ],
)
def test_solver_follows_size_and_parameters(row_count, parameters, expected):
    assert fast(**parameters).fit(*wave(row_count)).solver_ == expected


def test_solver_records_fallback_to_few_centers():
    X, noise = wave(400)[0], np.random.default_rng(1).normal(size=400)
    model = fast().fit(X, X[:, 0] + noise)
    assert model.solver_ == "nystroem"
    assert model.n_units_ < 400


@pytest.mark.parametrize(("max_iterations", "expected"), [(24, "conjugate_gradient"), (0, "cholesky")])
def test_solver_records_whether_conjugate_gradients_converged(max_iterations, expected, monkeypatch):
    monkeypatch.setitem(vars(SOLVER), "cg_expected_iterations", 0)
    monkeypatch.setitem(vars(SOLVER), "cg_max_iterations", max_iterations)
    assert fast(units="sigmoid", n_units=20, alpha=1.0).fit(*wave(1000)).solver_ == expected


def test_solver_joins_distinct_names_of_target_groups():
    X, y = wave(50)
    assert fast().fit(X, np.column_stack([y, np.ones(50), X[:, 2]])).solver_ == "cholesky+mean"


def test_solver_survives_saving_and_changes_with_pruning(tmp_path):
    X, y = wave(60)
    model = wf.WideClassifier(effort="fast").fit(X, y > 0)
    model.save(tmp_path / "model.wf")
    assert wf.load(tmp_path / "model.wf").solver_ == "cholesky"
    assert model.prune(5).solver_ == "distillation"
    assert model.solver_ == "cholesky"


def test_solver_is_none_in_format_1_files():
    assert wf.load(Path(__file__).parents[1] / "models" / "format1-classifier.wf").solver_ is None
