"""Model files of released formats give the results that the release which wrote them recorded."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from frozen_results import MODEL_DIRECTORY, collect_command_results, collect_results, save_again
from numpy.testing import assert_allclose, assert_equal

import widefit as wf
from widefit.serialization.container import read_tree

# Keys of format 1 that a new save omits on purpose, as suffixes of their paths.
DROPPED_KEYS = ("/fitted/sample",)

parametrize = pytest.mark.parametrize
each_save_count = parametrize("save_count", [0, 1], ids=["as released", "saved again"])


def parametrize_files(pattern):
    return parametrize("path", sorted(MODEL_DIRECTORY.glob(pattern)), ids=lambda path: path.stem)


def find_integers(text):
    return re.findall(r"\d+", text)


def list_key_paths(node, prefix=""):
    if isinstance(node, list):
        return {path for item in node for path in list_key_paths(item, prefix)}
    if isinstance(node, dict):
        return {path for key in node for path in (f"{prefix}/{key}", *list_key_paths(node[key], f"{prefix}/{key}"))}
    return set()


@each_save_count
@parametrize_files("*.json")
def test_frozen_model_gives_recorded_results(path, save_count, tmp_path):
    case, model_path = json.loads(path.read_text()), path.with_suffix(".wf")
    if save_count:
        model_path = save_again(model_path)
    if "command" in case:
        actual = collect_command_results(model_path, case, tmp_path)
    else:
        actual = collect_results(wf.load(model_path), case)
    for name, expected in case["expected"].items():
        if np.asarray(expected).dtype == float:  # some units are evaluated in float32, whose rounding varies by CPU
            assert_allclose(actual[name], expected, rtol=1e-5, atol=1e-5, err_msg=name)
        elif "monitored" in path.stem and name.endswith(".assumptions"):  # composed on access, not stored
            assert list(map(find_integers, actual[name])) == list(map(find_integers, expected)), name
        else:
            assert actual[name] == expected, name


@each_save_count
@parametrize_files("*.csv")
def test_frozen_model_predicts_from_csv_text(path, save_count):
    table, model_path = pd.read_csv(path, keep_default_na=False), path.with_suffix(".wf")
    model = wf.load(save_again(model_path) if save_count else model_path)
    assert_allclose(model.predict(table), table["prediction"], rtol=1e-6)


@parametrize_files("*.wf")
def test_saving_again_keeps_every_key(path):
    missing = list_key_paths(read_tree(path)) - list_key_paths(read_tree(save_again(path)))
    assert not {key for key in missing if not key.endswith(DROPPED_KEYS)}


@parametrize(("name", "expected"), [("groups", True), ("holdout", False)])
def test_format_1_certificate_derives_is_grouped(name, expected):
    assert wf.load(MODEL_DIRECTORY / f"format1-{name}.wf").certificate_.is_grouped is expected


def test_saving_again_keeps_state_that_only_retraining_reads():
    path = MODEL_DIRECTORY / "format1-fallback-learner.wf"
    expected, actual = (read_tree(file)["state"] for file in (path, save_again(path)))
    assert expected["spare"] is not None
    assert_equal(actual["spare"]["arrays"], expected["spare"]["arrays"])
    for key in ("calendar", "memory", "levels", "window"):
        assert_equal(actual[key], expected[key], key)
