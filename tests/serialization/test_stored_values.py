"""Codes, slots, sizes, hashes and seeds that model files depend on. Changing one would misread existing files."""

import numpy as np
import pytest
from frozen_results import run_command
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.backends import numba_distance
from widefit.certificates.bounds import BET_FRACTIONS
from widefit.conformal import adaptive, imputation, residual_scale
from widefit.data import categories, fingerprints, hashing, online_schema
from widefit.kernel_learning.parameterization import BankParameterization, build_knot_grid
from widefit.network import features, sketches
from widefit.online import controller, drift, logits, rls, rls_updates, sgd_updates, window
from widefit.training.pruning import control_variates, input_distribution
from widefit.tuning import BankConfig

X = np.array([[0.0, 1.5], [np.nan, -2.25], [1e10 + 1, 0.1]])
Y = np.array([[1.0], [2.0], [-3.0]])


def test_feature_kind_codes():
    assert (features.VALUE, features.MISSING_INDICATOR, features.CATEGORY_INDICATOR) == (0, 1, 2)
    assert (features.LOOKUP, features.PHASE, features.WEEKDAY, features.STEP) == (3, 4, 5, 6)


def test_state_array_slots():
    assert (rls_updates.ROW_COUNT, rls_updates.EFFECTIVE_ROW_COUNT, rls_updates.NOISE_VARIANCE) == (0, 1, 2)
    assert (rls_updates.INVERSE_BANDWIDTH, rls_updates.POTENTIAL_COUNT) == (3, 4)
    assert (rls_updates.LOSS_WITH_POTENTIALS, rls_updates.LOSS_WITHOUT_POTENTIALS) == (5, 6)
    assert (sgd_updates.ROW_COUNT, sgd_updates.SQUARED_GRADIENT_NORM) == (0, 1)
    assert (sgd_updates.MEAN_ABSOLUTE_TARGET, sgd_updates.SEED) == (2, 3)
    assert (adaptive.ROW_COUNT_SLOT, adaptive.LEVEL_OFFSET_SLOT, adaptive.ERROR_SCALE_SLOT) == (0, 1, 2)


def test_online_state_sizes():
    assert window.WINDOW_SIZE == 8192
    assert (drift.BLOCK_ROW_COUNT, drift.BLOCK_COUNT) == (64, 64)
    assert (rls_updates.UNROLL_FACTOR, rls_updates.LINEAR_MODEL_COUNT, rls_updates.POTENTIAL_SET_COUNT) == (4, 5, 3)
    assert rls._MAX_POTENTIAL_COUNT == 4096
    assert online_schema.MAX_CATEGORIES == 4096
    assert numba_distance.CENTER_TILE_SIZE == 256
    assert controller.NEVER == 2**62
    assert logits.LOGIT_SCALE == 3


def test_calibration_and_pruning_sizes():
    assert adaptive.SCORE_BUFFER_SIZE == 1000
    assert (residual_scale.KNOT_COUNT, residual_scale.TERM_COUNT) == (7, 13)
    assert imputation.GRID_SIZE == 32
    assert input_distribution.QUANTILE_COUNT == 16
    assert (control_variates._MAX_UNIT_COUNT, control_variates._MAX_UNITS_PER_BANK) == (3072, 512)


def test_bets_of_the_saved_log_wealth():
    assert_allclose(-np.log1p(-BET_FRACTIONS), 4 / 2 ** np.arange(16))


def test_warm_start_parameter_keys():
    kinds, parameters, empty = np.array([0, 2]), np.array([0.0, 3.0]), np.empty(0)
    bank_features = features.Features(np.arange(2), kinds, parameters, np.zeros(2), np.zeros(1, int), empty, empty)
    grid = build_knot_grid(np.column_stack([np.arange(8.0), np.arange(8) % 2]), 2)
    bank = BankParameterization(BankConfig((1.0, 1.0, 0.0, 0.0), 1.0, 2, "straight", True), bank_features, grid)
    indicator = 167772163
    expected = [
        [0, 1, 1, 1, 1, 2, 2, 4, 4, 5, 5, 6, 6, 6, 6],
        [0, 0, 1, 2, 3, 0, 1, 0, 0, 0, 0, 0, 0, indicator, indicator],
        [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, indicator, 0, indicator],
    ]
    assert_array_equal(bank.compute_parameter_keys().T, expected)


def test_row_hashes():
    format_1_hashes = [8332634149380924869, 7760258514473231611, 1843635614073723743]
    assert hashing.compute_float32_hashes(X, Y).tolist() == format_1_hashes
    assert hashing.compute_row_hashes(X, Y).tolist() == [8332634149396740766, 7760258514526961861, 1843635614135756209]


def test_bin_edges_of_quantized_hashes():
    values = np.array([0.618, 0.6181, -0.3819, -0.382])
    assert fingerprints._quantize_values(values, np.ones(1)).tolist() == [0, 1, 0, -1]


def test_group_and_category_hashes():
    assert hashing.hash_labels(["a", "Zürich"]).tolist() == [3405396810240292928, 636548684707296368]
    assert categories.format_digest("Zürich", "zürich") == "#8dd1f5d49dd27102-520013e314547ee2"


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ("gaussian", [[0.065274, 0.398233, -0.648071, 1.404853], [-0.115271, 0.347025, 0.894956, -0.286623]]),
        ("rademacher", [[0.5, 0.5, -0.5, 0.5], [-0.5, 0.5, 0.5, -0.5]]),
        ("achlioptas", [[0, 0, -0.866012, 0.866012], [0, 0, 0.866012, 0]]),
    ],
)
def test_dense_sketch_entries_from_seed(distribution, expected):
    entries = sketches.apply_sketch_transpose(sketches.DenseSketch(distribution, 4, 1024, 7), np.eye(4), 1024)
    assert_allclose(entries[[512, 1023]], expected, atol=1e-6)


def test_checkpoint_keys_and_input_hashes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("x,y\n1,2\n,4\n3,6\n")
    run_command("stream rows.csv -t y -m model.wf -o out.csv")
    resume_state = wf.load("model.wf").estimator_.bookmark_
    assert set(resume_state) == {"inputs", "output", "counts_empty_rows"}
    assert set(resume_state["output"]) == {"size", "sha256", "header"}
    first_row_hash = "ec43e42162f17ad6c7683c9c247c1f876e403a046b09159e1dda4e700130b9d8"
    checksum = "ded488d2b183544898ad4dff16c7a5ae691bbe08065558e1b3491b05d78fb5e9"
    assert resume_state["inputs"] == {first_row_hash: {"rows": 3, "sha256": checksum}}
