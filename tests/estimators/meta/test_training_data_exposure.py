"""Training data in pickles, model files and reports."""

import pickle
import re

import numpy as np
import pandas as pd
from conftest import fast, wave
from guarantee_helpers import make_small_regressor
from numpy.testing import assert_array_equal

import widefit as wf
from widefit.serialization.container import read_tree


def test_pickle_contains_no_identifier():
    X, y = wave(60)
    table = pd.DataFrame(X).add_prefix("x").assign(email=[f"person{index}@example.com" for index in range(60)])
    model = fast().fit(table, y)
    assert b"@example.com" not in pickle.dumps(model)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(table), model.predict(table))


def test_certified_file_and_report_contain_no_identifier(tmp_path):
    X, y = wave(70)
    emails = [f"user{index // 2}@example.org" for index in range(70)]
    X, groups = pd.DataFrame(X).add_prefix("x").assign(email=emails), [f"patient{index}" for index in range(70)]
    (certified := wf.Certified(make_small_regressor(), method="holdout").fit(X, y, groups)).save(tmp_path / "m.wf")
    assert not re.search(rb"user\d|patient\d", (tmp_path / "m.wf").read_bytes())
    assert not any(
        "user" in label for label in wf.report.evaluate_model(certified).compute_partial_dependence("email").values
    )


def generate_arrays(node):
    if isinstance(node, np.ndarray):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from generate_arrays(child)


def test_saved_scale_model_reveals_no_input_row(tmp_path):
    X, y = wave(400)
    wf.Certified(make_small_regressor().fit(*wave(50, seed=1)), method="prefit").fit(X, y).save(tmp_path / "m.wf")
    tree = read_tree(tmp_path / "m.wf")
    (scale,) = tree["spreads"]
    recovered = scale["points"] * scale["maps"][0]["scale"] + scale["maps"][0]["centre"]
    assert np.abs(recovered[:, None] - X).max(axis=2).min() > 1e-3
    assert np.unique(recovered, axis=0, return_counts=True)[1].min() >= 3
    for array in generate_arrays(tree):
        if array.ndim == 2 and array.shape[1] == 3:
            assert not (array[:, None] == X).all(axis=2).any()
