"""The checks that every registered unit type must pass, and the registration of a new type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from unittest.mock import patch

import array_api_strict as xp
import numpy as np
import onnxruntime
import pytest
from conftest import rmse, wave
from forests import draw_forest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.data.schema import infer_schema
from widefit.data.table import to_table
from widefit.export.onnx_model import ExportedMember, to_onnx
from widefit.network import units as unit_package
from widefit.network.features import build_identity_features
from widefit.network.input_map import Standardizer
from widefit.network.network import Bank, Network
from widefit.network.sketches import UNIT_TILE_SIZE
from widefit.network.units import (
    UNIT_TYPES,
    GridUnits,
    KernelUnits,
    LinearUnits,
    RampUnits,
    SigmoidUnits,
    SiluUnits,
    SoftmaxUnits,
    Units,
    WaveletUnits,
)
from widefit.network.units.base import register_units
from widefit.serialization.container import read_tree, write_tree
from widefit.serialization.network import read_network, write_network
from widefit.utils.device import Device, get_array_namespace
from widefit.utils.saved_tree import read_array, require_valid


class Case(NamedTuple):
    build_units: Callable  # from a random matrix of shape (unit_count, coordinate_count)
    saved_keys: set[str]  # part of the file format
    tolerance: float = 1e-9  # between the CPU and array-API forms; far rows lose three digits before the activation
    is_exportable: bool = True


def build_ramps(matrix):
    lower_knots = matrix[:, 0].copy()
    return RampUnits(np.arange(len(matrix)) % matrix.shape[1], lower_knots, lower_knots + np.exp(matrix[::-1, -1]))


def build_grid(matrix):
    unit_count, coordinate_count = matrix.shape
    return GridUnits(max(1, int(unit_count ** (1 / coordinate_count)) - 1), coordinate_count)


def build_forest(matrix):
    unit_count, coordinate_count = matrix.shape
    return draw_forest(np.arange(1, 2 + unit_count // 8) % 15, coordinate_count, seed=unit_count)


CASES = {
    "distance": Case(lambda A: KernelUnits(A, np.array([0.1, 0.2, 0.3, 0.4])), {"centres", "profile", "float32"}),
    "grid": Case(build_grid, {"cells"}, tolerance=1e-12, is_exportable=False),
    "linear": Case(lambda A: LinearUnits(A.shape[1]), set()),
    "ramp": Case(build_ramps, {"coordinates", "lower_knots", "upper_knots"}),
    "silu": Case(lambda A: SiluUnits(A, A[::-1, 0].copy()), {"weights", "biases"}),
    "sigmoid": Case(lambda A: SigmoidUnits(A, A[::-1, 0].copy()), {"weights", "biases", "float32"}),
    "softmax": Case(lambda A: SoftmaxUnits(A, 3.0), {"centres", "B"}),
    "threshold": Case(build_forest, {"split_offsets", "split_leaves", "split_conditions", "coordinates", "thresholds"}),
    "wavelet": Case(lambda A: WaveletUnits(A, np.exp(A[::-1])), {"centres", "dilations"}),
}
for_each_type = pytest.mark.parametrize("tag", UNIT_TYPES)  # a type without an entry in CASES fails with KeyError


def draw_problem(case, seed=0, unit_count=UNIT_TILE_SIZE + 230, coordinate_count=3):
    """Return units, mapped rows at several scales, and output weights for two targets."""
    rng = np.random.default_rng(seed)
    units = case.build_units(rng.normal(size=(unit_count, coordinate_count)) / np.sqrt(coordinate_count))
    Z = rng.normal(size=(5, coordinate_count)) * [[0.1], [0.5], [1], [10], [1000]]
    Z = np.vstack([Z, rng.random((3, coordinate_count))])
    return units, Z, rng.normal(size=(len(units), 2)) / np.sqrt(len(units))


def draw_network(case):
    units, Z, weights = draw_problem(case)
    identity = Standardizer(build_identity_features(Z.shape[1]), np.zeros(Z.shape[1]), np.ones(Z.shape[1]))
    return Network((Bank(identity, units, weights),), np.array([1.0, -2.0])), Z


def compute_array_api_values(units, Z):
    parameters = list(map(xp.asarray, units.parameter_arrays))
    prepared = units.prepare_array_api_rows(xp.asarray(Z), [parameters])
    return np.from_dlpack(units.compute_array_api_block(prepared, parameters))


def test_every_type_is_registered_exported_and_has_a_case():
    defined_tags = {subclass.tag for subclass in Units.__subclasses__() if subclass is not StumpUnits}
    assert defined_tags == set(UNIT_TYPES) == set(CASES)
    for tag, unit_type in UNIT_TYPES.items():
        assert type(draw_problem(CASES[tag])[0]) is unit_type
        assert getattr(unit_package, unit_type.__name__) is unit_type  # otherwise a new process cannot load the type


@for_each_type
@given(seed=st.integers(0, 2**31), unit_count=st.integers(1, 1200), coordinate_count=st.integers(1, 9))
def test_values_match_array_api_form(tag, seed, unit_count, coordinate_count):
    units, Z, weights = draw_problem(CASES[tag], seed, unit_count, coordinate_count)
    expected, tolerance = compute_array_api_values(units, Z), CASES[tag].tolerance
    last_span = slice((len(units) - 1) // UNIT_TILE_SIZE * UNIT_TILE_SIZE, len(units))
    last_block = units.compute_block(units.prepare_rows(Z), last_span)
    assert_allclose(last_block, expected[:, last_span], rtol=0, atol=tolerance)
    assert_allclose(units.compute_values(Z), expected, rtol=0, atol=tolerance)
    assert_allclose(units.compute_matvec(Z, weights), expected @ weights, rtol=0, atol=tolerance)
    assert_allclose(units.to_float32().compute_values(Z), expected, rtol=0, atol=2e-4)
    assert_allclose(units.to_float32().compute_matvec(Z, weights), expected @ weights, rtol=0, atol=2e-4)


@for_each_type
def test_rowwise_values_are_independent_of_batch(tag):
    units, Z, _ = draw_problem(CASES[tag])
    values = units.compute_rowwise_values(Z)
    assert_array_equal(np.vstack([units.compute_rowwise_values(row[None]) for row in Z]), values)
    assert_allclose(values, units.compute_values(Z), rtol=0, atol=1e-12)


@for_each_type
def test_gradient_matches_finite_differences(tag):
    units, Z, weights = draw_problem(CASES[tag])
    steps = 1e-6 * np.eye(Z.shape[1])
    differences = [units.compute_matvec(Z + step, weights) - units.compute_matvec(Z - step, weights) for step in steps]
    assert_allclose(units.compute_gradient(Z, weights), np.stack(differences, axis=2) / 2e-6, rtol=1e-6, atol=1e-7)


@for_each_type
def test_mean_gradient_gives_change_of_output(tag):
    units, Z, weights = draw_problem(CASES[tag])
    start, end = Z[-3:], Z[-3:] + np.array([1e-3, -2e-3, 1e-3])
    expected = units.compute_matvec(end, weights) - units.compute_matvec(start, weights)
    change = np.matvec(units.compute_mean_gradient(start, end, weights), end - start)
    assert_allclose(change, expected, rtol=1e-6, atol=1e-12)


@for_each_type
def test_saved_form_round_trips_with_fixed_keys(tag, tmp_path):
    network, Z = draw_network(CASES[tag])
    write_tree(tmp_path / "network.wf", write_network(network))
    tree = read_tree(tmp_path / "network.wf")
    assert tree["banks"][0]["units"]["family"] == tag
    assert set(tree["banks"][0]["units"]) == {"family", *CASES[tag].saved_keys}
    assert_array_equal(read_network(tree, Z.shape[1]).predict(Z), network.predict(Z))


@for_each_type
def test_reading_rejects_truncated_arrays(tag):
    network, Z = draw_network(CASES[tag])
    tree = write_network(network)
    (bank,) = tree["banks"]
    for node in (bank, bank["units"]):
        for key, array in [item for item in node.items() if isinstance(item[1], np.ndarray)]:
            for axis in range(array.ndim):
                truncated = np.delete(array, 0, axis)
                with patch.dict(node, {key: truncated}), pytest.raises(ValueError, match="invalid"):
                    read_network(tree, Z.shape[1])


@for_each_type
def test_onnx_matches_predictions_or_is_refused(tag):
    network, Z = draw_network(CASES[tag])
    members = [ExportedMember(infer_schema(to_table(Z)), network, None)]
    if CASES[tag].is_exportable:
        session = onnxruntime.InferenceSession(to_onnx(members, None, is_single_output=False))
        assert_allclose(session.run(None, {"X": Z})[0], network.predict(Z), rtol=0, atol=1e-9)
    else:
        with pytest.raises(wf.InputError, match="cannot be exported"):
            to_onnx(members, None, is_single_output=False)


def assert_device_matches_cpu(units, Z, weights):
    pytest.importorskip("torch")
    # Small tiles exercise the sums over blocks. tests/backends covers the Triton kernels.
    with (
        patch("widefit.network.units.device.DEVICE_TILE_ELEMENTS", 100 * len(Z)),
        patch("widefit.network.units.kernel.load_fused_kernel", return_value=None),
    ):
        device_units = units.to_device(Device("cpu"))
        assert_allclose(device_units.compute_matvec(Z, weights), units.compute_matvec(Z, weights), rtol=0, atol=1e-9)
        assert_allclose(device_units.compute_gradient(Z, weights), units.compute_gradient(Z, weights), atol=1e-9)


@for_each_type
def test_device_form_matches_cpu(tag):
    assert_device_matches_cpu(*draw_problem(CASES[tag]))


@given(st.integers(0, 2**31), st.integers(1, 9), st.integers(1, 3))
def test_grid_interpolation_meets_error_bound(seed, cell_count, coordinate_count):
    units = GridUnits(cell_count, coordinate_count)
    Z = np.random.default_rng(seed).uniform(-0.2, 1.2, (30, coordinate_count))
    values, weights = compute_array_api_values(units, Z), np.sin(units.node_coordinates.sum(axis=1))[:, None]
    assert_allclose(units.compute_values(Z), values, atol=1e-14)
    assert_allclose(units.compute_block(Z, slice(1, 2)), values[:, 1:2], atol=1e-14)
    assert_allclose(units.compute_matvec(Z, weights), values @ weights, atol=1e-14)
    errors = values @ weights[:, 0] - np.sin(Z.clip(0, 1).sum(axis=1))
    assert np.abs(errors).max() <= coordinate_count / (2 * cell_count)


@dataclass(frozen=True)
class StumpUnits(Units):
    """Unit j is 1 if z[coordinates[j]] > thresholds[j]. It implements only the abstract methods."""

    tag = "stump"
    coordinates: np.ndarray
    thresholds: np.ndarray

    def __len__(self):
        return len(self.thresholds)

    def compute_block(self, prepared, unit_slice):
        return self.compute_array_api_block(prepared, (self.coordinates[unit_slice], self.thresholds[unit_slice]))

    def compute_gradient(self, Z, weights):
        return np.zeros((len(Z), weights.shape[1], Z.shape[1]))

    @property
    def parameter_arrays(self):
        return self.coordinates, self.thresholds

    def compute_array_api_block(self, prepared, parameters):
        xp, (coordinates, thresholds) = get_array_namespace(prepared), parameters
        return xp.astype(xp.take(prepared, coordinates, axis=1) > thresholds, xp.float64)

    def to_tree(self):
        return {"coordinates": self.coordinates, "thresholds": self.thresholds}

    @classmethod
    def from_tree(cls, tree, coordinate_count):
        coordinates = read_array(tree, "coordinates", None, dtype=np.int64)
        require_valid(np.isin(coordinates, range(coordinate_count)).all(), "coordinates")
        return cls(coordinates, read_array(tree, "thresholds", len(coordinates)))

    def build_onnx_values(self, Z):
        return (Z.gather_columns(self.coordinates) > self.thresholds)("Where", 1.0, 0.0)


def test_new_type_needs_only_registration(tmp_path, monkeypatch):
    stumps = StumpUnits(np.arange(90) % 3, np.linspace(-1.7, 1.7, 90))
    monkeypatch.setattr(wf.Sigmoid, "draw_units", lambda *arguments: stumps)  # replaces a trainer for the new type
    (X, y), (X_test, y_test) = wave(400), wave(100, seed=1)
    with patch.dict(UNIT_TYPES):
        register_units(StumpUnits)
        model = wf.WideRegressor(units="sigmoid", n_units=len(stumps)).fit(X, y)
        predictions = model.predict(X_test)
        assert rmse(predictions, y_test) < 0.2 * y_test.std()
        assert not model.gradient(X_test).any()

        model.save(tmp_path / "model.wf")
        loaded = wf.load(tmp_path / "model.wf")
        assert [type(bank.units) for bank in loaded.network_.banks] == [StumpUnits]
        assert_array_equal(loaded.predict(X_test), predictions)

        wf.export_onnx(loaded, tmp_path / "model.onnx")
        (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X_test})
        assert_allclose(exported, predictions, rtol=0, atol=1e-12)
    with pytest.raises(wf.ModelFileError, match="unit type 'stump'"):
        wf.load(tmp_path / "model.wf")
    assert_device_matches_cpu(stumps, X_test, model.network_.banks[0].weights)


def test_registration_rejects_duplicate_tag():
    with pytest.raises(ValueError, match="'grid' is already registered for GridUnits"):
        register_units(type("OtherUnits", (), {"tag": "grid"}))
