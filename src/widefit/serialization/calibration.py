"""Saved keys of residual scale models, imputers, row hashes, sequential tests, calibration sets and class metrics.

Each `write_*` function returns a tree. Its `read_*` counterpart validates the tree, and raises `LookupError` for a
missing key or `ValueError` for an invalid value, which `widefit.load` reports as `ModelFileError`.
"""

import numpy as np

from widefit.certificates.class_metrics import ClassMetrics
from widefit.certificates.sequential import ConfidenceSequence, SequentialTest, StoppingCriterion
from widefit.conformal.adaptive import ROW_COUNT_SLOT, SCORE_BUFFER_SIZE, AdaptiveConformalState
from widefit.conformal.calibration_set import CalibrationSet
from widefit.conformal.imputation import GRID_SIZE, ImputationGrid
from widefit.conformal.residual_scale import KNOT_COUNT, TERM_COUNT, ResidualScaleModel
from widefit.data.fingerprints import ExactRowHashes, QuantizedRowHashes
from widefit.data.schema import Schema
from widefit.network.input_map import AnyInputMap
from widefit.serialization.network import (
    read_input_map,
    read_labels,
    read_schema,
    write_input_map,
    write_labels,
    write_schema,
)
from widefit.utils.arrays import Array
from widefit.utils.saved_tree import Tree, read_array, read_count, read_number, require_valid


def write_residual_scale(schema: Schema | None, maps: tuple[AnyInputMap, ...], scale: ResidualScaleModel) -> Tree:
    return {
        "unit": scale.mean_absolute_error,
        "points": scale.points,
        "targets": scale.targets,
        "errors": scale.errors,
        "knots": scale.knots,
        "ranges": scale.term_ranges,
        "weights": scale.weights,
        "reach": scale.distance_threshold,
        "schema": schema and write_schema(schema),
        "maps": list(map(write_input_map, maps)),
    }


def read_residual_scale(
    tree: Tree, target_count: int
) -> tuple[Schema | None, tuple[AnyInputMap, ...], ResidualScaleModel]:
    schema = read_schema(tree["schema"]) if tree["schema"] else None
    maps = tuple(read_input_map(input_map, len(schema.columns)) for input_map in tree["maps"]) if schema else ()
    points = read_array(
        tree, "points", None, sum(input_map.coordinate_count for input_map in maps) if schema else target_count
    )
    require_valid(points.size and (read_array(tree, "unit", target_count) > 0).all(), "scale")
    scale = ResidualScaleModel(
        mean_absolute_error=tree["unit"],
        points=points,
        targets=read_array(tree, "targets", len(points), target_count),
        errors=read_array(tree, "errors", len(points), target_count),
        knots=read_array(tree, "knots", target_count, KNOT_COUNT),
        term_ranges=read_array(tree, "ranges", target_count, 2, TERM_COUNT),
        weights=read_array(tree, "weights", target_count, 1 + TERM_COUNT),
        distance_threshold=float(tree["reach"]),
    )
    return schema, maps, scale


def write_imputer(schema: Schema, grid: ImputationGrid) -> Tree:
    tree = {"values": grid.values, "imputes_missing": grid.imputes_missing, "category_counts": grid.category_counts}
    return tree | {"schema": write_schema(schema)}


def read_imputer(tree: Tree) -> tuple[Schema, ImputationGrid]:
    schema = read_schema(tree["schema"])
    column_count = len(schema.columns)
    values = read_array(tree, "values", column_count, GRID_SIZE)
    for column, codes in zip(schema.columns, values, strict=True):
        require_valid(column.kind != "category" or 0 <= codes.min() <= codes.max() <= len(column.categories), "values")
    category_counts = read_array(tree, "category_counts", column_count, dtype=np.int64)
    require_valid(((category_counts == 0) | (category_counts > 1)).all(), "category_counts")
    imputes_missing = read_array(tree, "imputes_missing", column_count, dtype=bool)
    return schema, ImputationGrid(values, imputes_missing, category_counts)


def write_exact_hashes(exact_hashes: ExactRowHashes) -> Tree:
    return {
        "hashes": exact_hashes.hashes,
        "highest": exact_hashes.max_hash,
        "repeats": exact_hashes.duplicate_fraction,
        "float32_repeats": exact_hashes.float32_duplicate_fraction,
        "group_hashes": exact_hashes.group_hashes,
    }


def write_quantized_hashes(quantized_hashes: QuantizedRowHashes) -> Tree:
    return {
        "seen": write_exact_hashes(quantized_hashes.row_hashes),
        "cells": quantized_hashes.bin_widths,
        "chance": quantized_hashes.collision_probability,
    }


def read_exact_hashes(tree: Tree) -> ExactRowHashes:
    duplicate_fraction, float32_fraction = float(tree["repeats"]), tree.get("float32_repeats")  # absent in format 1
    require_valid(0 <= duplicate_fraction <= 1 and (float32_fraction is None or 0 <= float32_fraction <= 1), "repeats")
    hashes = read_array(tree, "hashes", None, dtype=np.int64)
    return ExactRowHashes(hashes, int(tree["highest"]), duplicate_fraction, float32_fraction, read_group_hashes(tree))


def read_group_hashes(tree: Tree) -> Array | None:
    """Read the hashes of the training groups. None if there were no groups, or the file has format 1."""
    return None if tree.get("group_hashes") is None else read_array(tree, "group_hashes", None, dtype=np.int64)


def read_quantized_hashes(tree: Tree, column_count: int) -> QuantizedRowHashes:
    require_valid((read_array(tree, "cells", column_count) > 0).all() and tree["chance"] >= 0, "cells")
    return QuantizedRowHashes(read_exact_hashes(tree["seen"]), tree["cells"], float(tree["chance"]))


def write_confidence_sequence(sequence: ConfidenceSequence) -> Tree:
    state = sequence.conformal_state
    return {
        "classes": sequence.is_classification,
        "confidence": sequence.confidence,
        "coverage": sequence.coverage,
        "start": sequence.pilot_row_count,
        "pilot": sequence.pilot_errors,
        "clip": sequence.clip,
        "totals": sequence.log_wealth,
        "sums": sequence.loss_sums,
        "cut": sequence.clipped_count,
        "widths": {"arrived": state.score_buffer, "ordered": state.sorted_scores, "counts": state.statistics},
        "rows": sequence.row_count,
    }


def read_confidence_sequence(tree: Tree, target_count: int) -> ConfidenceSequence:
    state = AdaptiveConformalState(
        score_buffer=read_array(tree["widths"], "arrived", target_count, SCORE_BUFFER_SIZE).copy(),
        sorted_scores=read_array(tree["widths"], "ordered", target_count, SCORE_BUFFER_SIZE).copy(),
        statistics=read_array(tree["widths"], "counts", target_count, 3).copy(),
    )
    require_valid(
        (np.abs(state.statistics[:, ROW_COUNT_SLOT] - 2**52) <= 2**52).all() and 0 < tree["coverage"] < 1, "widths"
    )
    return ConfidenceSequence(
        is_classification=bool(read_count(tree, "classes")),
        confidence=read_number(tree, "confidence"),
        coverage=read_number(tree, "coverage"),
        pilot_row_count=read_count(tree, "start"),
        pilot_errors=read_array(tree, "pilot", tree["start"], target_count).copy(),
        clip=read_array(tree, "clip", target_count).copy(),
        log_wealth=read_array(tree, "totals", target_count, 16).copy(),
        loss_sums=read_array(tree, "sums", target_count).copy(),
        clipped_count=read_array(tree, "cut", target_count).copy(),
        conformal_state=state,
        row_count=read_count(tree, "rows"),
    )


def _write_stopping_criterion(criterion: StoppingCriterion) -> Tree:
    return {
        "classes": criterion.is_classification,
        "confidence": criterion.confidence,
        "coverage": criterion.coverage,
        "clip": criterion.clip,
        "until": criterion.target_error,
        "rmse": criterion.uses_rmse,
    }


def _read_stopping_criterion(tree: Tree) -> StoppingCriterion:
    return StoppingCriterion(
        is_classification=bool(read_count(tree, "classes")),
        confidence=read_number(tree, "confidence"),
        coverage=read_number(tree, "coverage"),
        clip=None if tree["clip"] is None else read_number(tree, "clip"),
        target_error=None if tree["until"] is None else read_number(tree, "until"),
        uses_rmse=bool(read_count(tree, "rmse")),
    )


def write_sequential_test(test: SequentialTest) -> Tree:
    return {
        "j": test.snapshot_number,
        "due": test.next_row,
        "goal": test.criterion and _write_stopping_criterion(test.criterion),
        "rows": test.row_count,
        "totals": test.log_wealth,
    }


def read_sequential_test(tree: Tree) -> SequentialTest:
    return SequentialTest(
        snapshot_number=int(tree["j"]),
        next_row=int(tree["due"]),
        criterion=_read_stopping_criterion(tree["goal"]) if tree["goal"] else None,
        row_count=int(tree["rows"]),
        log_wealth=read_array(tree, "totals", None, 16),
    )


def write_class_metrics(metrics: ClassMetrics) -> Tree:
    return {
        "row_counts": metrics.row_counts,
        "recall": metrics.recall,
        "class_auc": metrics.class_auc,
        "log_loss": metrics.log_loss,
        "constant_log_loss": metrics.constant_log_loss,
        "is_weighted": metrics.is_weighted,
    }


def read_class_metrics(tree: Tree, labels: Array) -> ClassMetrics:
    return ClassMetrics(
        labels=labels,
        row_counts=read_array(tree, "row_counts", len(labels), dtype=np.int64),
        recall=read_array(tree, "recall", len(labels), allow_nan=True),
        class_auc=read_array(tree, "class_auc", len(labels), allow_nan=True),
        log_loss=read_number(tree, "log_loss"),
        constant_log_loss=read_number(tree, "constant_log_loss"),
        is_weighted=bool(read_count(tree, "is_weighted")),
    )


def write_calibration_set(calibration_set: CalibrationSet) -> Tree:
    """Write each array flattened, and omit the keys whose value is None."""
    arrays = {
        "rows": calibration_set.rows,
        "predictions": calibration_set.predictions,
        "actual": calibration_set.actual,
        "reach": calibration_set.half_width,
        "confidence": calibration_set.confidence,
        "baseline": calibration_set.baseline,
        "weights": calibration_set.weights,
    }
    return {
        key: np.nan_to_num(values.ravel()) if values.dtype == np.float64 else write_labels(values.ravel())
        for key, values in arrays.items()
        if values is not None
    }


def read_calibration_set(
    tree: Tree, target_count: int, is_single_output: bool, is_classification: bool
) -> CalibrationSet:
    def read_vector(key: str) -> Array:
        return read_labels(tree[key]) if isinstance(tree[key], dict) else read_array(tree, key, None)

    def read_matrix(key: str) -> Array:
        return read_vector(key).reshape(len(rows), target_count)

    rows = read_vector("rows")
    predictions = read_matrix("predictions")
    return CalibrationSet(
        rows=rows,
        predictions=predictions[:, 0] if is_single_output else predictions,
        actual=read_matrix("actual"),
        half_width=None if is_classification else read_matrix("reach"),
        confidence=read_matrix("confidence") if is_classification else None,
        baseline=read_matrix("baseline") if "baseline" in tree else None,
        weights=read_matrix("weights") if "weights" in tree else None,
    )
