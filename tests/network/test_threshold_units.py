"""Threshold units against a direct evaluation of their definition."""

import numpy as np
import onnx
import onnxruntime
import pytest
from forests import build_forest_network, compute_reference_output, draw_forest
from numpy.testing import assert_allclose, assert_array_equal

from widefit.data.schema import infer_schema
from widefit.data.table import to_table
from widefit.export.onnx_model import ExportedMember, to_onnx
from widefit.inspection.importance import compute_importances
from widefit.network.units import ThresholdUnits
from widefit.utils.parallel import SERIAL_POOL


@pytest.mark.parametrize("target_count", [1, 2, 7])
@pytest.mark.parametrize(
    ("split_counts", "decimals"), [([0], 1), ([0, 1, 63, 0, 5, 2, 9], 1), ([63] * 30, 12), ([0] * 5, 1)]
)
def test_every_evaluation_equals_definition(split_counts, decimals, target_count):
    """With 1 decimal, rows lie on thresholds. With 12, a coordinate has more distinct thresholds than a byte holds."""
    rng, units = np.random.default_rng(0), draw_forest(split_counts, 3, decimals=decimals)
    Z = np.vstack([rng.normal(size=(300, 3)).round(decimals), np.full(3, 1e15), np.full(3, -1e15)])
    weights = rng.normal(size=(len(units), target_count))
    expected = compute_reference_output(units, Z, weights)
    assert_array_equal(units.compute_matvec(Z, weights), expected)
    assert_array_equal(np.vstack([units.compute_matvec(row[None], weights) for row in Z]), expected)
    assert units.compute_matvec(Z[:0], weights).shape == (0, target_count)
    assert_array_equal(ThresholdUnits.from_tree(units.to_tree(), 3).compute_matvec(Z, weights), expected)

    member = ExportedMember(infer_schema(to_table(Z)), build_forest_network(units, weights), None)
    onnx.checker.check_model(graph := to_onnx([member], None, is_single_output=False), full_check=True)
    session = onnxruntime.InferenceSession(graph)
    for row_count in (0, 1, len(Z)):
        assert_allclose(session.run(None, {"X": Z[:row_count]})[0], expected[:row_count], rtol=0, atol=1e-12)


def test_attributions_equal_jumps_along_segment():
    """The reference moves one coordinate at a time between consecutive crossings."""
    rng, units = np.random.default_rng(0), draw_forest([0, 3, 20, 12], 3)
    network = build_forest_network(units, weights := rng.normal(size=(len(units), 2)))
    start, end = rng.normal(size=(2, 10, 3))
    for a, b, attributions in zip(start, end, network.compute_attributions(start, end), strict=True):
        positions = (units.thresholds - a[units.split_coordinates]) / (b - a)[units.split_coordinates]
        splits = [split for split in np.argsort(positions) if 0 < positions[split] < 1]
        bounds = np.array([0, *positions[splits], 1])
        outputs = compute_reference_output(units, a + (bounds[1:] + bounds[:-1])[:, None] / 2 * (b - a), weights)
        expected = np.diff(outputs, axis=0).T @ np.eye(3)[units.split_coordinates[splits]]
        assert_allclose(attributions, expected, atol=1e-12)


def test_attributions_sum_to_change_when_crossings_coincide():
    rng, units = np.random.default_rng(0), draw_forest([15] * 8, 4, decimals=0)
    network = build_forest_network(units, rng.normal(size=(len(units), 1)))
    start, end = rng.integers(-1, 2, (2, 200, 4)).astype(float)
    attributions = network.compute_attributions(start, end)
    assert_allclose(attributions.sum(axis=2), network.predict(end) - network.predict(start), atol=1e-12)
    assert not attributions[:, 0][start == end].any()


def test_importances_of_steps_are_their_variance_fractions():
    units = ThresholdUnits(np.arange(3), np.zeros(2, np.uint8), np.array([0, 2], np.int32), np.zeros(2), 3)
    network = build_forest_network(units, np.array([[0.0], [2], [0], [1]]))
    importances = compute_importances(network, np.random.default_rng(0).normal(size=(500, 3)), SERIAL_POOL)
    assert_allclose(importances, [0.8, 0, 0.2], atol=0.07)


@pytest.mark.parametrize(
    ("key", "index", "value"),
    [
        ("split_offsets", 0, -1),
        ("split_offsets", 1, 64),
        ("split_offsets", 2, 1),
        ("split_offsets", 3, 71),
        ("split_leaves", 40, 1),
        ("split_conditions", 5, 70),
        ("coordinates", 5, 3),
        ("coordinates", 5, -1),
        ("thresholds", 0, np.nan),
    ],
)
def test_reading_rejects_out_of_range_entry(key, index, value):
    tree = draw_forest([40, 25, 5], 3).to_tree()
    tree[key][index] = value
    with pytest.raises(ValueError, match=f"invalid {key}"):
        ThresholdUnits.from_tree(tree, 3)
