"""The numbers of units and components of a fit. Sizes beyond the limits are rejected here, before any work."""

from typing import NamedTuple

import numpy as np

from widefit.solvers.config import FitConfig
from widefit.tuning import SOLVER
from widefit.utils.errors import InputError


class LayerSizes(NamedTuple):
    """The resolved values of `n_units`, `sketch` and `n_components`."""

    unit_count: int
    sketch: str | None  # "auto" only for kernel ridge regression, whose solver may then be iterative
    component_count: int


def check_feature_count(feature_count: int) -> None:
    """Raise InputError if the table has too many features."""
    if feature_count > SOLVER.max_features:
        raise InputError(
            f"The table's columns and categories give {feature_count:,} features, and the limit is "
            f"{SOLVER.max_features:,}. Select or combine columns first."
        )


def check_memory(description: str, byte_count: float, hint: str) -> None:
    """Raise InputError if one array of `byte_count` bytes is too large."""
    if byte_count > SOLVER.max_gigabytes * 1e9:
        raise InputError(
            f"{description} needs {byte_count / 1e9:,.1f} GB, and the limit is {SOLVER.max_gigabytes} GB. {hint}"
        )


def check_layer_memory(unit_count: int, feature_count: int) -> None:
    """Raise InputError if the parameters of a fixed layer are too large."""
    description = f"A layer of {unit_count:,} units on {feature_count:,} features"
    check_memory(description, 4.0 * unit_count * (feature_count + 4), "Lower n_units.")


def compute_max_centers(feature_count: int, config: FitConfig) -> int:
    """Compute the limit on centers. An iteration costs centers^2 (features + overhead), so wide tables get fewer."""
    overhead = SOLVER.unit_overhead_features
    cost_ratio = (SOLVER.max_narrow_features + overhead) / (feature_count + overhead)
    return int(config.preset.max_centers * min(1, np.sqrt(cost_ratio)))


def compute_layer_sizes(row_count: int, feature_count: int, config: FitConfig) -> LayerSizes:
    """Resolve and check the layer's sizes for `row_count` distinct rows in memory."""
    unit_count, default_count = config.unit_count, config.preset.component_count
    min_unit_count = config.component_count or 0
    if config.units is not None:
        unit_count = config.units.resolve_unit_count(
            unit_count, max(default_count, min_unit_count), max(row_count, 3 * min_unit_count), feature_count
        )
        check_layer_memory(unit_count, feature_count)
        return _compute_sketch_sizes(unit_count, row_count, config)

    if unit_count is None:
        unit_count = min(row_count, max(compute_max_centers(feature_count, config), min_unit_count))
        if config.sketch is None and (row_count > SOLVER.max_components or config.penalty):
            unit_count = min(unit_count, default_count)
    elif unit_count > row_count:
        raise InputError(
            f"n_units={unit_count:,} is more than the {row_count:,} distinct rows, which are the centers of kernel "
            f"units. Use at most {row_count:,}, n_units='auto' or units='softmax'."
        )
    if config.sketch == "auto" and config.component_count is None and config.penalty is None:
        return LayerSizes(unit_count, "auto", min(unit_count, default_count))
    sizes = _compute_sketch_sizes(unit_count, row_count, config)
    # The units that subsampling omits would have no weight.
    return sizes._replace(unit_count=sizes.component_count) if sizes.sketch == "sample" else sizes


def _compute_sketch_sizes(unit_count: int, row_count: int, config: FitConfig) -> LayerSizes:
    sketch, requested_count, default_count = config.sketch, config.component_count, config.preset.component_count
    if requested_count is not None and requested_count > unit_count:
        raise InputError(
            f"n_components={requested_count:,} is more than the {unit_count:,} units. Use at most {unit_count:,}."
        )
    if sketch == "auto":
        is_small = requested_count is None and unit_count <= max(default_count, SOLVER.max_unsketched_units)
        sketch = None if is_small else "sparse"
    k = unit_count if sketch is None else requested_count or min(unit_count, default_count)

    parameter = f"{'n_units' if sketch is None else 'n_components'}={k:,}"
    hint = "Lower it, or compress the units with `sketch`."
    matrix_size = k if config.is_kernel_ridge else min(k, row_count)  # the other models have a dual form
    if matrix_size > SOLVER.max_components:
        raise InputError(
            f"{parameter} needs {8 * matrix_size**2 / 1e9:.1f} GB for each copy of the system matrix, and the limit is "
            f"{SOLVER.max_components:,}. {hint}"
        )
    if config.penalty is not None:
        config.penalty.check_parameters(k)
        description = f"This penalty, with {parameter} on {row_count:,} rows,"
        check_memory(description, 3 * 8.0 * row_count * k, "Lower it, or use penalty='ridge'.")
    elif row_count <= k:
        check_memory(f"{parameter} on {row_count:,} rows", 8.0 * row_count * k, hint)
    return LayerSizes(unit_count, sketch, k)
