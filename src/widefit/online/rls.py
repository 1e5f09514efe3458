"""The default optimizer, recursive least squares with residual corrections. `rls_updates.py` has its mathematics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from widefit.backends.numba_distance import CENTER_TILE_SIZE, add_kernel_values
from widefit.backends.numba_matmul import multiply_rowwise
from widefit.backends.numba_warp import compute_positions, evaluate_warps
from widefit.data.online_schema import MAX_CATEGORIES
from widefit.network.features import CATEGORY_INDICATOR, LOOKUP, Features, compute_features
from widefit.network.input_map import InputMap, Standardizer
from widefit.network.network import Bank, Network
from widefit.network.units import KernelUnits, LinearUnits
from widefit.network.units.specs import UnitSpec
from widefit.online.basis import build_network, create_chunked_runner
from widefit.online.learner import Banks, OnlineOptimizer, Runner, standardize_targets, unstandardize_predictions
from widefit.online.rls_updates import (
    BANDWIDTH_RATIO,
    COMPONENT_COUNT,
    INVERSE_BANDWIDTH,
    LINEAR_MODEL_COUNT,
    LOSS_WITH_POTENTIALS,
    LOSS_WITHOUT_POTENTIALS,
    POTENTIAL_COUNT,
    POTENTIAL_SET_COUNT,
    ROW_COUNT,
    UNROLL_FACTOR,
    RlsState,
    decorrelate_regressors,
    predict_then_learn,
)
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.jit import jit_compile
from widefit.utils.parallel import WorkerPool

MAX_RLS_UNIT_COUNT = 2048
_MAX_POTENTIAL_COUNT = 4096  # recent rows that have a potential function
_PIPELINE_ROW_COUNT = 128  # rows that one thread passes to the other at a time
_NO_CACHED_ROW = b"", np.empty((0, 0))


def _select_offset_columns(banks: Banks) -> Array:
    """Select the four columns with the most categories, among those with at least eight."""
    features = banks[-1].input_map.features
    category_counts = np.bincount(features.column_indices[features.kinds == CATEGORY_INDICATOR])
    indices = np.argsort(-category_counts, kind="stable")[:4]
    return indices[category_counts[indices] >= 8]


def _build_offset_bank(columns: Array, offsets: Array) -> Bank:
    """Express `offsets`, of shape (target_count, len(columns), MAX_CATEGORIES), as one lookup per target and column."""
    target_count, lookup_count = len(offsets), len(offsets) * len(columns)
    codes = np.flatnonzero(offsets.any(axis=(0, 1)))
    features = Features(
        column_indices=np.tile(columns, target_count),
        kinds=np.full(lookup_count, LOOKUP),
        feature_parameter=np.arange(float(lookup_count)),
        fill_values=np.zeros(lookup_count),
        lookup_offsets=np.arange(lookup_count + 1) * len(codes),
        lookup_keys=np.tile(codes.astype(float), lookup_count),
        lookup_values=offsets[:, :, codes].ravel(),
    )
    input_map = Standardizer(features, np.zeros(lookup_count), np.ones(lookup_count))
    return Bank(input_map, LinearUnits(lookup_count), np.eye(target_count).repeat(len(columns), 0))


def _pack_banks(banks: Banks) -> tuple[Any, ...]:
    """Flatten a linear bank and a kernel bank for Numba. The first uses a subset of the features of the second."""
    (linear_map, kernel_map), units = (bank.input_map for bank in banks), banks[1].units
    if not (isinstance(linear_map, InputMap) and isinstance(kernel_map, InputMap) and isinstance(units, KernelUnits)):
        raise TypeError("algorithm='rls' requires a linear bank and a kernel bank")
    features = kernel_map.features
    indices = features.find_indices(linear_map.features)
    if not np.array_equal(linear_map.knots, kernel_map.knots[indices]) or len(indices) != len(banks[0].weights):
        raise ValueError("the banks have different knots")
    arrays = (
        *(features.column_indices, features.kinds, features.feature_parameter, features.fill_values),
        *(features.lookup_offsets, features.lookup_keys, features.lookup_values),
        *(kernel_map.knots, kernel_map.piece_counts, kernel_map.control_points),
        *(kernel_map.mixing, kernel_map.directions),
        *(indices, linear_map.control_points, _select_offset_columns(banks)),
        *(units.center_tiles.astype(np.float64), units.kernel_mixture_weights),
    )
    return *(np.array(array, order="C") for array in arrays), len(units)


@jit_compile()
def _compute_regressors(X: Array, packed_banks: tuple[Any, ...], regressor_count: int) -> tuple[Array, Array, Array]:
    """Compute the regressors, the mapped coordinates and the category codes of the encoded rows `X`."""
    knots, piece_counts, control_points, mixing, directions = packed_banks[7:12]
    linear_indices, linear_control_points, offset_columns, tiles, mixture_weights, unit_count = packed_banks[12:]
    positions = compute_positions(compute_features(X, *packed_banks[:7]), knots, piece_counts)
    points = evaluate_warps(positions, control_points, piece_counts)
    linear_values = evaluate_warps(positions[:, linear_indices], linear_control_points, piece_counts[linear_indices])
    points += multiply_rowwise(multiply_rowwise(points, mixing), directions)
    kernel_values = np.zeros((len(X), unit_count))
    add_kernel_values(points, tiles, mixture_weights, kernel_values)
    Z, kernel_start = np.zeros((len(X), regressor_count)), 1 + linear_values.shape[1]
    for i in range(len(X)):
        Z[i, 0] = 1
        for j in range(1, kernel_start):
            Z[i, j] = linear_values[i, j - 1]
        for j in range(unit_count):
            Z[i, kernel_start + j] = kernel_values[i, j]
    codes = np.empty((len(X), len(offset_columns)), np.int64)
    for i in range(len(X)):
        for c in range(len(offset_columns)):
            codes[i, c] = X[i, offset_columns[c]] if 0 <= X[i, offset_columns[c]] < MAX_CATEGORIES else -1
    return Z, points, codes


@jit_compile()
def _predict_row(X: Array, packed_banks: tuple[Any, ...], arrays: tuple[Array, ...], scaling: Array) -> Array:
    """Return the prediction, potential sums, regressors, coordinates and codes of one row, for `_learn_row`.

    They are concatenated, because Numba takes a microsecond to return each array.
    """
    state, target_count = RlsState(*arrays), scaling.shape[1]
    Z, points, codes = _compute_regressors(X, packed_banks, len(state.D))
    start = target_count * (1 + POTENTIAL_SET_COUNT)
    row_cache = np.empty((1, start + Z.size + points.size + codes.size))
    potential_sums = row_cache[0, target_count:start].reshape(target_count, POTENTIAL_SET_COUNT)
    potential_sums[0, 0] = np.nan
    for j in range(Z.size):
        row_cache[0, start + j] = Z[0, j]
    for j in range(points.size):
        row_cache[0, start + Z.size + j] = points[0, j]
    for j in range(codes.size):
        row_cache[0, start + Z.size + points.size + j] = codes[0, j]
    updates = decorrelate_regressors(Z, state.U, state.D, state.prior, False)
    prediction = predict_then_learn(Z, updates, points, codes, X[:0], state, potential_sums)
    unstandardize_predictions(prediction, scaling)
    for t in range(target_count):
        row_cache[0, t] = prediction[0, t]
    return row_cache


@jit_compile()
def _learn_row(row_cache: Array, Y: Array, arrays: tuple[Array, ...], scaling: Array) -> None:
    """Learn from the row for which `_predict_row` returned `row_cache`."""
    state, target_count = RlsState(*arrays), scaling.shape[1]
    start = target_count * (1 + POTENTIAL_SET_COUNT)
    point_start = start + len(state.D)
    code_start = point_start + state.tiles.shape[1]
    potential_sums = row_cache[0, target_count:start].reshape(target_count, POTENTIAL_SET_COUNT)
    Z, points = row_cache[0, start:point_start].reshape(1, -1), row_cache[0, point_start:code_start].reshape(1, -1)
    codes = row_cache[:, code_start:].astype(np.int64)
    updates = decorrelate_regressors(Z, state.U, state.D, state.prior, True)
    predict_then_learn(Z, updates, points, codes, standardize_targets(Y, scaling), state, potential_sums)


def _run_fixed_units(banks: Banks, state: RlsState, X: Array, Y: Array) -> Array:
    """Predict and learn with at most one bank of fixed units, which has no potentials or offsets."""
    Z = np.zeros((len(X), len(state.D)))
    Z[:, 0] = 1
    for bank in banks:
        Z[:, 1 : 1 + len(bank.weights)] = bank.units.compute_rowwise_values(bank.input_map(X))
    updates = decorrelate_regressors(Z, state.U, state.D, state.prior, len(Y) > 0)
    codes, potential_sums = np.empty((len(X), 0), np.int64), np.zeros((len(state.theta), POTENTIAL_SET_COUNT))
    return predict_then_learn(Z, updates, Z, codes, Y, state, potential_sums)


@dataclass(frozen=True)
class RecursiveLeastSquares(OnlineOptimizer):
    """The optimizer for algorithm="rls". Its regressors are a constant, then the units of each bank."""

    def get_default_family(self, feature_count: int) -> UnitSpec | None:
        return None

    def get_default_unit_count(self) -> int:
        return 160

    def create_state(self, banks: Banks, target_count: int) -> RlsState:
        regressor_count = 1 + sum(len(bank.weights) for bank in banks)
        regressor_count += -regressor_count % UNROLL_FACTOR
        potential_count = dimension_count = offset_column_count = 0
        if banks and isinstance(banks[-1].units, KernelUnits):
            potential_count, dimension_count = _MAX_POTENTIAL_COUNT, len(banks[-1].input_map.features)
            offset_column_count = len(_select_offset_columns(banks))
        return RlsState(
            U=np.eye(regressor_count),
            D=np.ones(regressor_count),
            prior=np.ones(regressor_count),
            theta=np.zeros((target_count, LINEAR_MODEL_COUNT, regressor_count)),
            target_range=np.tile([-4.0, 4.0], (target_count, 1)),
            tiles=np.zeros((potential_count // CENTER_TILE_SIZE, dimension_count, CENTER_TILE_SIZE), np.float32),
            potentials=np.zeros((target_count, POTENTIAL_SET_COUNT, potential_count), np.float32),
            offsets=np.zeros((target_count + 1, offset_column_count, MAX_CATEGORIES)),
            moments=np.zeros((COMPONENT_COUNT, COMPONENT_COUNT + 1)),
            ensemble_weights=np.eye(1, COMPONENT_COUNT).ravel(),
            scalars=np.array([0, 0, 0, 0, potential_count, 0, 0], float),
        )

    def create_runner(self, banks: Banks, state: RlsState, scaling: Array) -> Runner:
        if not state.tiles.size:
            return create_chunked_runner(lambda X, Y: _run_fixed_units(banks, state, X, Y), len(state.D), scaling)
        packed_banks, target_count = _pack_banks(banks), len(state.theta)
        arrays = tuple(state)  # Numba dispatches much faster on a plain tuple
        cached = _NO_CACHED_ROW  # a row that was only predicted is likely to be learned next

        def prepare_chunk(X: Array, is_learning: bool) -> tuple[Array, Array, Array, Array]:
            Z, points, codes = _compute_regressors(X, packed_banks, len(state.D))
            return Z, decorrelate_regressors(Z, state.U, state.D, state.prior, is_learning), points, codes

        def run_rows(X: Array, Y: Array, workers: WorkerPool) -> Array:
            nonlocal cached
            (cached_key, row_cache), cached = cached, _NO_CACHED_ROW
            if len(X) == 1:
                if (key := X.tobytes()) != cached_key:
                    row_cache = _predict_row(X, packed_banks, arrays, scaling)
                if len(Y):
                    _learn_row(row_cache, Y, arrays, scaling)
                    return row_cache[:, :target_count]
                cached = key, row_cache
                return row_cache[:, :target_count].copy()
            chunks, Y = generate_slices(len(X), _PIPELINE_ROW_COUNT), standardize_targets(Y, scaling)
            unknown_sums = np.full((target_count, POTENTIAL_SET_COUNT), np.nan)
            # `prepare_chunk` does not read the targets, so another thread can run it ahead of the updates.
            prepared_chunks = workers.prefetch_results(lambda chunk: prepare_chunk(X[chunk], len(Y) > 0), chunks)
            predictions = [
                predict_then_learn(*prepared, Y[chunk], state, unknown_sums.copy())
                for prepared, chunk in zip(prepared_chunks, chunks, strict=True)
            ]
            return unstandardize_predictions(np.concatenate(predictions), scaling)

        return run_rows

    def build_network(self, banks: Banks, state: RlsState) -> Network:
        theta = state.ensemble_weights[:LINEAR_MODEL_COUNT] @ state.theta
        network = build_network(banks, solve_triangular(state.U, theta.T, unit_diagonal=True))
        center_count = int(min(state.scalars[ROW_COUNT], state.scalars[POTENTIAL_COUNT], state.potentials.shape[2]))
        if not center_count:
            return network
        input_map, centers = banks[-1].input_map, np.hstack(list(state.tiles)).T[:center_count].astype(np.float64)
        assert isinstance(input_map, InputMap)
        potentials = state.potentials[:, :, :center_count] * state.ensemble_weights[LINEAR_MODEL_COUNT:-1, None]
        wide, narrow, decaying = potentials.transpose(1, 2, 0)
        potential_banks = (
            Bank(
                replace(input_map, control_points=input_map.control_points * state.scalars[INVERSE_BANDWIDTH] * scale),
                KernelUnits(centers * scale, np.array([0, 0, 0, 1.0]), use_float32=True),  # Gaussian
                weights,
            )
            for scale, weights in ((1, wide + decaying), (BANDWIDTH_RATIO, narrow))
            if weights.any()
        )
        offsets = state.ensemble_weights[-1] * state.offsets[1:]
        offset_banks = [_build_offset_bank(_select_offset_columns(banks), offsets)] if offsets.any() else []
        return replace(network, banks=(*network.banks, *potential_banks, *offset_banks))


def reduce_potentials(state: RlsState) -> None:
    """Keep one tile of potentials if a long replay shows no gain from them, since they are half the cost of a row."""
    has_no_gain = state.scalars[LOSS_WITHOUT_POTENTIALS] < 1.003 * state.scalars[LOSS_WITH_POTENTIALS]
    if state.scalars[ROW_COUNT] >= _MAX_POTENTIAL_COUNT and has_no_gain:
        state.potentials[:], state.scalars[POTENTIAL_COUNT] = 0, CENTER_TILE_SIZE


def set_prior(state: RlsState, ridge: float, factor: Array | None = None, first_index: int = 0) -> None:
    """Penalize the weights by ridge |w|^2, and from `first_index` on by ridge |factor w|^2 (`factor` is upper)."""
    if factor is not None:
        block = slice(first_index, first_index + len(factor))
        state.U[block, block], state.prior[block] = factor / factor.diagonal()[:, None], factor.diagonal() ** 2
    state.prior[:] *= ridge
    state.D[:] = state.prior
