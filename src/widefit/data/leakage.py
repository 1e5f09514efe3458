"""Detection of input columns that are identifiers or that leak the target."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data import conversion
from widefit.utils.arrays import Array

_MAX_SAMPLE_ROWS = 5000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr|number|serial|row)\.?$)|[a-z](ID|Id)$")


def _compute_dense_ranks(values: Any) -> Array:
    """Return dense ranks from 0, with -1 for a missing value."""
    values = conversion.to_text(values) if pa.types.is_dictionary(values.type) else values
    return np.where(values.is_null(nan_is_null=True), -1, np.asarray(pc.rank(values, tiebreaker="dense"), int) - 1)


def _is_numeric(values: Any) -> bool:
    return bool(pa.types.is_integer(values.type) or pa.types.is_floating(values.type))


def _is_target_proxy(values: Any, ranks: Array, target: Any, target_ranks: Array, is_classification: bool) -> bool:
    """Return whether the column is almost perfectly correlated with the target, or almost determines its value."""
    if len(ranks) < 20 or np.ptp(ranks) == 0 or np.ptp(target_ranks) == 0:
        return False
    if not is_classification and _is_numeric(values):
        scaled = [
            column / np.abs(column).max() for column in (conversion.to_floats(values), conversion.to_floats(target))
        ]
        return bool(max(abs(np.corrcoef(ranks, target_ranks)[0, 1]), abs(np.corrcoef(*scaled)[0, 1])) > 0.998)
    # Runs test: sort the target by the column, and compare its changes with those of a random order.
    sorted_target = target_ranks[np.lexsort((np.random.default_rng(0).random(len(ranks)), ranks))]
    change_count = (sorted_target[1:] != sorted_target[:-1]).sum()
    expected_change_count = len(target_ranks) - (np.bincount(target_ranks) ** 2).sum() / len(target_ranks)
    run_count = len(np.unique(target_ranks)) if _is_numeric(values) else len(np.unique(ranks))
    return bool(run_count < len(ranks) / 4 and change_count - (run_count - 1) <= 0.02 * expected_change_count)


def generate_leakage_warnings(X: Any, y: Any, is_classification: bool) -> Iterator[str]:
    """Yield a message for each suspicious column. `X` and `y` are Arrow tables with inferred types."""
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:_MAX_SAMPLE_ROWS])
    targets = {name: conversion.combine_chunks(y[name].take(rows)) for name in y.column_names[:8]}
    target_ranks = {name: _compute_dense_ranks(target) for name, target in targets.items()}
    for name, column in zip(X.column_names, X.columns, strict=True):
        if pa.types.is_nested(column.type) or column.null_count == len(column) or "extension" in str(column.type):
            continue
        ranks = _compute_dense_ranks(values := conversion.combine_chunks(column.take(rows)))
        is_valid = (ranks >= 0) & (np.isfinite(conversion.to_floats(values)) if _is_numeric(values) else True)
        distinct_fraction = len(np.unique(ranks[is_valid])) / max(int(is_valid.sum()), 1)
        if is_valid.sum() >= 20 and pa.types.is_dictionary(values.type) and distinct_fraction > 0.9:
            yield f"{name!r} looks like an ID: nearly all of its values are distinct. Consider --drop."
        elif is_valid.sum() >= 20 and pa.types.is_integer(values.type) and distinct_fraction > 0.98:
            is_counter = np.ptp(conversion.to_floats(values)[is_valid]) < 1.5 * len(X)
            if is_counter or _ID_NAME.search(name):
                yield f"{name!r} looks like an ID, which can leak the row order. Consider --drop."
        for target_name, target in targets.items():
            if is_valid.mean() > 0.5 and _is_target_proxy(
                values.filter(is_valid),
                ranks[is_valid],
                target.filter(is_valid),
                target_ranks[target_name][is_valid],
                is_classification,
            ):
                yield f"{name!r} all but equals the target {target_name!r}. If new rows will not have it, use --drop."
