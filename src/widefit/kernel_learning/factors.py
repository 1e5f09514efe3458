"""The factors of a designed experiment: numeric columns that were set independently to a few levels.

Leave-one-out errors only test predictions on those levels, where a warp with a knot at each fits any shape.
Between the levels, models with equal errors can differ by the whole range of the target.
"""

from typing import NamedTuple

import numpy as np

from widefit.backends import numba_warp
from widefit.kernel_learning.objective import KernelObjective
from widefit.kernel_learning.parameterization import KnotGrid, build_knot_grid
from widefit.network.features import VALUE, Features
from widefit.tuning import FACTORIAL
from widefit.utils.arrays import Array, to_dense

_LOG_PIECE_COUNT = 128  # a piecewise-linear logarithm then errs by 1e-4 of four decades


class Factors(NamedTuple):
    """The factors of a table, and rows on which to compare models."""

    on_levels: Array  # (row_count, column_count): some encoded rows
    between_levels: Array  # the same rows, with each factor moved by up to half of the distance to the next level
    is_complete: bool  # whether every numeric column is a factor, a 0/1 indicator or a linear combination of those
    is_logarithmic: Array  # (feature_count,): whether a factor's levels are more even on a logarithmic scale
    level_counts: Array  # (feature_count,): of factors and indicators; 0 for other features


def _find_levels(values: Array, is_only_feature: bool) -> Array | None:
    """Return the values that a column repeats, in ascending order, or None if it does not."""
    distinct = np.unique(values)
    max_level_count = min(
        FACTORIAL.max_level_count, len(values) * (1 if is_only_feature else FACTORIAL.max_distinct_fraction)
    )
    if len(distinct) <= max_level_count:
        return distinct
    tolerance = FACTORIAL.measurement_error * np.ptp(distinct)
    runs = np.split(distinct, 1 + np.flatnonzero(np.diff(distinct) > tolerance)[: FACTORIAL.max_level_count + 1])
    is_discrete = len(runs) <= max_level_count and max(map(np.ptp, runs)) <= 2 * tolerance
    return np.array([run.mean() for run in runs]) if is_discrete else None


def _compute_spacing_ratio(levels: Array) -> float:
    spacings = np.diff(levels)
    with np.errstate(all="ignore"):  # an infinite ratio is simply too large
        return float(spacings.max() / spacings.min())


def find_factors(X: Array, features: Features) -> Factors | None:
    """Find the factors of encoded rows `X` in random order. Return None if there is none, or an unevenly spaced one."""
    rows = to_dense(X[: FACTORIAL.sample_row_count])
    F = features(rows)
    if F.shape[1] >= len(F):
        return None
    standardized = F / np.maximum(np.abs(F).max(axis=0), np.finfo(float).tiny)
    standardized -= standardized.mean(axis=0)
    standardized /= np.maximum(np.linalg.norm(standardized, axis=0), np.finfo(float).tiny)
    # A derived column, such as a total, is a linear combination of columns with fewer values.
    order = np.argsort([len(np.unique(values)) for values in F.T], kind="stable")
    is_derived = np.empty(len(order), bool)
    is_derived[order] = np.abs(np.linalg.qr(standardized[:, order])[1].diagonal()) < 1e-6
    independent = standardized * ~is_derived
    inflation = np.linalg.inv(independent.T @ independent + 1e-8 * np.eye(len(order))).diagonal()

    shifts, is_complete = np.zeros(F.shape), True
    is_logarithmic, level_counts = np.zeros(len(order), bool), np.zeros(len(order), int)
    rng = np.random.default_rng(0)  # only a quadrature rule
    for index in np.flatnonzero((features.kinds == VALUE) & ~is_derived):
        levels = _find_levels(F[:, index], len(features) == 1)
        if levels is None or inflation[index] > FACTORIAL.max_variance_inflation:
            is_complete = False
            continue
        level_counts[index], last = len(levels), len(levels) - 1
        if levels.tolist() == [0, 1]:  # an indicator has nothing between its values
            continue
        ratios = _compute_spacing_ratio(levels), _compute_spacing_ratio(np.log(levels)) if levels[0] > 0 else np.inf
        if not min(ratios) <= FACTORIAL.max_spacing_ratio:
            return None
        is_logarithmic[index] = FACTORIAL.min_logarithmic_gain * ratios[1] < ratios[0]
        position = np.interp(F[:, index], levels, range(last + 1)) + rng.uniform(-0.5, 0.5, len(F))
        position = last - np.abs(last - np.abs(position))  # reflected at both ends
        shifts[:, index] = np.interp(position, range(last + 1), levels) - F[:, index]
    if not shifts.any():
        return None

    ranges = np.ptp(F, axis=0) + np.finfo(float).tiny
    scaled = (F - F.mean(axis=0)) / ranges
    coefficients = np.linalg.lstsq(scaled[:, ~is_derived], scaled[:, is_derived])[0]
    shifts[:, is_derived] = (shifts / ranges)[:, ~is_derived] @ coefficients * ranges[is_derived]
    moved, is_value = rows.copy(), features.kinds == VALUE
    moved[:, features.column_indices[is_value]] += shifts[:, is_value]
    return Factors(rows, moved, is_complete, is_logarithmic, level_counts)


def build_factor_grid(F: Array, is_logarithmic: Array) -> KnotGrid:
    """Build a grid whose initial warps are logarithms for the given features, and linear for the others."""
    grid, is_logarithmic = build_knot_grid(F, 1), is_logarithmic & (F.min(axis=0) > 0)
    if not is_logarithmic.any():
        return grid
    padding = (0, 0), (0, _LOG_PIECE_COUNT - grid.piece_widths.shape[1])
    knots, piece_widths = np.pad(grid.knots, padding, "edge"), np.pad(grid.piece_widths, padding)
    values = F[:, is_logarithmic]
    knots[is_logarithmic] = np.geomspace(values.min(axis=0), values.max(axis=0), _LOG_PIECE_COUNT + 1, axis=1)
    piece_widths[is_logarithmic] = np.diff(np.log(knots[is_logarithmic])) / np.log(values).std(axis=0)[:, None]
    piece_counts = numba_warp.count_pieces(knots)
    return KnotGrid(knots, piece_counts, numba_warp.compute_positions(F, knots, piece_counts), piece_widths)


def compute_scale_bounds(objective: KernelObjective, level_counts: Array) -> Array:
    """Compute upper bounds on the parameters that limit the first bank's distance between adjacent levels."""
    is_factor, bounds = level_counts > 1, np.full(objective.parameter_count, np.inf)
    initial_state = objective.compute_bank_states(np.zeros(objective.parameter_count))[0]
    ranges, interval_counts = np.ptp(initial_state.control_points[is_factor], axis=1), level_counts[is_factor] - 1
    max_ranges = np.where(
        interval_counts > 1, FACTORIAL.max_level_distance * interval_counts, FACTORIAL.max_two_level_distance
    )
    column_bounds = bounds[objective.get_parameter_slice(0, "column")]
    column_bounds[objective.banks[0].column_indices[is_factor]] = np.log(max_ranges / ranges)
    bounds[objective.get_parameter_slice(0, "scale")] = bounds[objective.get_parameter_slice(0, "feature")] = 0
    return bounds
