"""The ONNX nodes of a `Network`, in float64: imputation, features, input maps and the link.

Each function mirrors a method in `widefit.network`. A unit type supplies its own nodes, in `build_onnx_output`.
"""

from typing import Any

import numpy as np

from widefit.export.onnx_graph import DOUBLE, INT64, OnnxValue
from widefit.network.features import CATEGORY_INDICATOR, LOOKUP, MISSING_INDICATOR, PHASE, STEP, WEEKDAY, Features
from widefit.network.imputation import MAX_Z_SCORE, GaussianImputer
from widefit.network.input_map import AnyInputMap, InputMap
from widefit.network.link import Link
from widefit.network.network import Network
from widefit.utils.arrays import Array

_TILE_ELEMENTS = 2**19  # the size of one tile of unit values


def _solve_masked(precision: OnnxValue, mask: OnnxValue, right_side: OnnxValue) -> OnnxValue:
    """Solve the imputer's masked systems by conjugate gradients, because ONNX has no linear solver."""
    tiny = 1e-35  # ONNX Runtime removes the addition of a constant that is 0 in float32
    initial = right_side * mask
    tolerance = (initial * initial).reduce_sum() * 1e-32 + tiny

    def check_unconverged(solution: OnnxValue, residual: OnnxValue, direction: OnnxValue) -> OnnxValue:
        return ((residual * residual).reduce_sum() - tolerance)("ReduceMax", keepdims=0) > 0

    def update_solution(solution: OnnxValue, residual: OnnxValue, direction: OnnxValue) -> list[OnnxValue]:
        product, squared_norm = (direction @ precision) * mask, (residual * residual).reduce_sum()
        step = squared_norm / ((direction * product).reduce_sum() + tiny)
        residual = residual - step * product
        next_direction = residual + (residual * residual).reduce_sum() / (squared_norm + tiny) * direction
        return [solution + step * direction, residual, next_direction]

    return mask.graph.loop_while(check_unconverged, update_solution, [initial * 0, initial, initial], 5000)[0]


def _impute_missing(imputer: GaussianImputer, X: OnnxValue) -> OnnxValue:
    """Compute `imputer.impute_missing(X)[:, imputer.columns]`."""
    values = X.gather_columns(imputer.columns)
    is_missing = values("IsNaN")
    Z = is_missing("Where", 0.0, (values - imputer.mean) / imputer.scale).clip_values(-MAX_Z_SCORE, MAX_Z_SCORE)
    solution = _solve_masked(X.graph.to_value(imputer.precision), is_missing("Cast", to=DOUBLE), Z @ imputer.precision)
    return is_missing("Where", solution * -imputer.scale + imputer.mean, values)


def _compute_modulo(x: OnnxValue, period: Any) -> OnnxValue:
    remainder = x("Mod", np.asarray(period, float), fmod=1)
    return (remainder < 0)("Where", remainder + period, remainder)


def _apply_feature_kind(features: Features, kind: int, parameters: Array, x: OnnxValue) -> OnnxValue:
    """Compute features of one kind from their columns x. The result is arbitrary where x is missing."""
    if kind == MISSING_INDICATOR:
        return x * 0
    if kind == CATEGORY_INDICATOR:
        return x("Equal", parameters)("Cast", to=DOUBLE)
    if kind == STEP:
        return (x > parameters)("Cast", to=DOUBLE)
    if kind == PHASE:
        return _compute_modulo(x, parameters)
    if kind == WEEKDAY:
        return _compute_modulo(x + 3 - _compute_modulo(x + 3, 1), 7)
    if kind == LOOKUP:
        entries = slice(*features.lookup_offsets[int(parameters[0]) :][:2])
        keys = features.lookup_keys[entries]
        return x.graph.look_up_values(x, keys, features.lookup_values[entries], 0) if len(keys) else x * 0
    return x


def _compute_features(features: Features, X: OnnxValue, imputed: dict[GaussianImputer, OnnxValue]) -> OnnxValue:
    raw, blocks, order = X.gather_columns(features.column_indices), list[OnnxValue](), list[int]()
    if imputer := features.imputer:
        positions = np.searchsorted(imputer.columns, features.column_indices).clip(max=len(imputer.columns) - 1)
        is_imputed = (imputer.columns[positions] == features.column_indices) & (features.kinds != MISSING_INDICATOR)
        raw = X.graph("Where", is_imputed, imputed[imputer].gather_columns(positions), raw)
    for kind in np.unique(features.kinds):
        # Each lookup feature has its own table. The features of any other kind are computed together.
        for indices in np.flatnonzero(features.kinds == kind).reshape((-1, 1) if kind == LOOKUP else (1, -1)):
            parameters = features.feature_parameter[indices]
            blocks.append(_apply_feature_kind(features, kind, parameters, raw.gather_columns(indices)))
            order.extend(indices)
    F = X.graph("Concat", *blocks, axis=1).gather_columns(np.argsort(order))
    return raw("IsNaN")("Where", features.fill_values, F)


def _warp_features(input_map: InputMap, F: OnnxValue) -> OnnxValue:
    knots, points, piece_counts = input_map.knots, input_map.control_points, input_map.piece_counts
    clipped, feature_indices = F.clip_values(knots[:, 0], knots[:, -1]), np.arange(len(knots))
    inner_knots = np.where(knots < knots[:, -1:], knots, np.inf)[:, 1:]
    piece = clipped("Unsqueeze", [2])("GreaterOrEqual", inner_knots)("Cast", to=INT64).reduce_sum(2, keepdims=False)
    raveled_piece = piece("Add", feature_indices * (knots.shape[1] - 1))

    def gather_by_piece(table: Array) -> OnnxValue:
        return F.graph("Gather", table.ravel(), raveled_piece)

    t = (clipped - gather_by_piece(knots[:, :-1])) / gather_by_piece(np.diff(knots))
    a, b, c, d = (gather_by_piece(points[:, k : k + points.shape[1] - 1 : 3]) for k in range(4))
    s, total_increment = 1 - t, points[feature_indices, 3 * piece_counts] - points[:, 0]
    below, above = (np.where(piece_counts > 1, total_increment, 3 * (points[:, k + 1] - points[:, k])) for k in (0, 2))
    excess = (F - clipped) / (knots[:, -1] - knots[:, 0])
    extrapolation = excess.clip_values(-1, 0) * below + excess.clip_values(0, 1) * above
    U: OnnxValue = s * s * (s * a + t * b * 3) + t * t * (s * c * 3 + t * d) + extrapolation
    return U


def _apply_input_map(input_map: AnyInputMap, F: OnnxValue) -> OnnxValue:
    if not isinstance(input_map, InputMap):
        return ((F - input_map.center) / input_map.scale).clip_values(-1e15, 1e15)
    U = _warp_features(input_map, F)
    Z = U.gather_columns(list(range(input_map.coordinate_count)))
    return Z + U @ input_map.mixing @ input_map.directions if len(input_map.directions) else Z


def build_scores(network: Network, X: OnnxValue) -> OnnxValue:
    """Add the nodes of `network.predict(X)`, for encoded rows X."""

    def predict_tile(tile: OnnxValue) -> OnnxValue:
        imputed = {imputer: _impute_missing(imputer, tile) for imputer in network.distinct_imputers}
        scores = tile("IsNaN")("Cast", to=DOUBLE).gather_columns([0]) * 0 + network.bias  # the bias, once per row
        for bank in network.banks:
            Z = _apply_input_map(bank.input_map, _compute_features(bank.input_map.features, tile, imputed))
            scores = scores + bank.units.build_onnx_output(Z, bank.weights)
        return scores

    max_unit_count = max((bank.units.evaluated_unit_count for bank in network.banks), default=1)
    return X.graph.map_row_tiles(predict_tile, X, int(np.clip(_TILE_ELEMENTS // max_unit_count, 8, 512)))


def build_probabilities(link: Link, scores: OnnxValue, score_count: int) -> OnnxValue:
    """Add the nodes of `link.compute_probabilities(scores)`."""
    low, high = np.append(-np.inf, link.knots[1:-1]), np.append(link.knots[1:-1], np.inf)
    ramps = scores("Unsqueeze", [2]).clip_values(low, high) - link.knots[:-1]
    g = (ramps * link.slopes).reduce_sum(2, keepdims=False)
    return (g("Pad", [0, len(link.offsets) - score_count, 0, 0]) + link.offsets)("Softmax", axis=1)
