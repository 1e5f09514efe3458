"""Train a candidate learner on recent rows: select features, learn the kernel or draw units, and replay the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from widefit.data.dataset import Dataset, merge_duplicates
from widefit.data.schema import Column
from widefit.kernel_learning.objective import KernelObjective
from widefit.kernel_learning.parameterization import BankParameterization, build_knot_grid
from widefit.kernel_learning.variational import (
    VariationalPosterior,
    VariationalSchedule,
    fit_variational_posterior,
    initialize_posterior,
)
from widefit.linalg.pivoted_cholesky import compute_pivoted_cholesky
from widefit.network.features import Features
from widefit.network.input_map import InputMap
from widefit.network.network import Bank
from widefit.network.units import KernelUnits, LinearUnits
from widefit.network.units.specs import UnitSpec
from widefit.online import rls_updates, sgd_updates
from widefit.online.learner import Banks, OnlineLearner, OnlineOptimizer
from widefit.online.rls import MAX_RLS_UNIT_COUNT, RecursiveLeastSquares, reduce_potentials, set_prior
from widefit.preprocessing.encoding import featurize_rows
from widefit.solvers.kernel_layer import Kernel
from widefit.solvers.sizing import check_layer_memory
from widefit.training.preparation import standardize_targets
from widefit.training.random_features import draw_fixed_layer
from widefit.tuning import BankConfig
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.parallel import SERIAL_POOL, WorkerPool

_BANK_CONFIGS = (
    BankConfig((0.1, 0.1, 0.3, 0.5), 0.55, 8, "straight", has_mixing=True),
    BankConfig((), 0.3, 8, "straight"),
)
# Limits on the rows that the kernel is learned from. With fewer distinct rows it keeps its initial parameters.
_MIN_TRAIN_COUNT, _MAX_TRAIN_COUNT = 32, 4096
_STEP_COUNT, _BATCH_SIZE = 24, 128
_WARM_START_SHRINKAGE = 0.7  # of the previous posterior mean, so that a suppressed column can recover
_MAX_LINEAR_FEATURE_COUNT = 256
_BANDWIDTH_NEIGHBOR_RANK = 8  # a wide potential function decays to 1 / e at about this nearest neighbor
CONSTANT_MODEL_RIDGE = 0.05


@dataclass(frozen=True, kw_only=True)
class OnlineConfig:
    """An online estimator's validated parameters. None selects the optimizer's default."""

    optimizer: OnlineOptimizer
    family: UnitSpec | None
    unit_count: int | None
    is_classification: bool
    seed: int

    @cached_property
    def has_explicit_units(self) -> bool:
        """Whether the user supplied the parameters of the units."""
        return self.family is not None and self.family.get_user_parameters() is not None

    @cached_property
    def has_fixed_units(self) -> bool:
        """Whether the hidden layer is drawn at the start, in contrast to kernel units, which are retrained."""
        return bool(self.family or self.optimizer.get_default_family(1))


class WarmStartState(NamedTuple):
    """The variational posterior of the kernel parameters, which initializes the next retraining."""

    # (parameter_count, 4): the bank index, then `BankParameterization.compute_parameter_keys`
    parameter_keys: Array = np.empty((0, 4), np.int64)
    posterior: Array = np.empty((0, 3))  # (parameter_count, 3): the fields of `VariationalPosterior`


class RetrainingCandidate(NamedTuple):
    """A learner that may replace the current one."""

    learner: OnlineLearner
    predictions: Array  # (row_count, target_count): prequential, for the replayed rows
    warm_start: WarmStartState


def create_constant_learner(target_center: Array, target_scale: Array, ridge: float) -> OnlineLearner:
    """Create an intercept-only learner, which every optimizer uses until it has units."""
    state = RecursiveLeastSquares().create_state((), len(target_center))
    set_prior(state, ridge)
    return OnlineLearner(RecursiveLeastSquares(), (), target_center, target_scale, state)


def _clip_outliers(Y: Array) -> Array:
    """Clip targets that lie far beyond the third smallest or the third largest."""
    if len(Y) < 16:
        return Y
    low, high = np.partition(Y, [2, len(Y) - 3], axis=0)[[2, -3]]
    margin = np.where(high > low, 2 * (high - low), np.inf)
    return Y.clip(low - margin, high + margin)


def _learn_kernel(
    dataset: Dataset, features: Features, is_classification: bool, warm_start: WarmStartState, rng: np.random.Generator
) -> tuple[Kernel, WarmStartState]:
    """Optimize the kernel parameters. Those whose keys are in `warm_start` start from their previous posterior."""
    grid = build_knot_grid(features(dataset.X), _BANK_CONFIGS[0].piece_count)
    banks = [BankParameterization(bank_config, features, grid) for bank_config in _BANK_CONFIGS]
    objective = KernelObjective(banks, dataset.Y, dataset.weight)
    if len(dataset) < _MIN_TRAIN_COUNT or not dataset.Y.any():
        return objective.build_kernel(np.zeros(objective.parameter_count)), warm_start
    bank_keys = (np.insert(bank.compute_parameter_keys(), 0, index, axis=1) for index, bank in enumerate(banks))
    keys = np.vstack([*bank_keys, np.array([-1, 0, 0, 0])])  # the ridge is last
    _, indices, previous_indices = np.intersect1d(
        keys.view("V32"), warm_start.parameter_keys.view("V32"), return_indices=True
    )
    initial = np.transpose(initialize_posterior(objective))
    initial[indices] = warm_start.posterior[previous_indices]
    initial[keys[:, 1] > 0, 0] *= _WARM_START_SHRINKAGE  # all except the scales and the ridge
    is_cold_start = not len(indices) and len(dataset) > 2 * _MIN_TRAIN_COUNT
    step_count = 2 * _STEP_COUNT if is_cold_start else _STEP_COUNT
    schedule = VariationalSchedule(step_count, _BATCH_SIZE, use_common_scale=is_classification, likelihood_tempering=1)
    posterior = fit_variational_posterior(
        objective, schedule, rng, SERIAL_POOL, lambda: None, VariationalPosterior(*initial.T)
    )
    return objective.build_kernel(posterior.mean), WarmStartState(keys, np.column_stack(posterior))


def _select_linear_features(linear_map: InputMap) -> InputMap:
    """Keep the features of the linear bank whose warps have the largest range, in decreasing order."""
    indices = np.argsort(-np.ptp(linear_map.control_points, axis=1), kind="stable")[:_MAX_LINEAR_FEATURE_COUNT]
    features, mixing = linear_map.features.select_features(indices), np.empty((len(indices), 0))
    return InputMap(features, linear_map.knots[indices], linear_map.control_points[indices], mixing, mixing.T.copy())


def _create_kernel_banks(
    kernel: Kernel, X: Array, unit_count: int, target_count: int
) -> tuple[Banks, rls_updates.RlsState]:
    """Select centers greedily among the first rows by a pivoted Cholesky factor, which is also their prior."""
    (input_map,), (mixture_weights,) = kernel.input_maps, kernel.kernel_mixture_weights
    Z = input_map(X)
    candidates = Z[: 2 * unit_count]
    K = KernelUnits(candidates, mixture_weights).compute_values(candidates)
    factor, pivots = compute_pivoted_cholesky(K, 1e-10 * kernel.kernel_variance, unit_count)
    rank = len(factor)
    # The variance that the centers cannot represent acts as noise.
    residual_variance = max(kernel.kernel_variance - (factor**2).sum() / len(candidates), 0)

    linear_map = _select_linear_features(kernel.linear_map)
    banks = (
        Bank(linear_map, LinearUnits(linear_map.coordinate_count), np.zeros((len(linear_map.features), 1))),
        Bank(input_map, KernelUnits(candidates[pivots[:rank]], mixture_weights), np.zeros((rank, 1))),
    )
    state = RecursiveLeastSquares().create_state(banks, target_count)
    set_prior(state, kernel.ridge + kernel.jitter + residual_variance, factor[:, :rank], 1 + len(linear_map.features))
    neighbor_distances = np.sort(cdist(Z[:64], Z), axis=1)[:, min(_BANDWIDTH_NEIGHBOR_RANK, len(Z) - 1)]
    state.scalars[rls_updates.INVERSE_BANDWIDTH] = np.sqrt(6) / (np.median(neighbor_distances) + 1e-6)
    return banks, state


def create_fixed_learner(
    config: OnlineConfig, X: Array, features: Features, target_count: int, rng: np.random.Generator
) -> OnlineLearner:
    """Draw fixed units from the shuffled encoded rows `X`, and create a learner that does not scale its targets."""
    optimizer = config.optimizer
    family = config.family or optimizer.get_default_family(len(features))
    assert family is not None
    unit_count = family.resolve_unit_count(config.unit_count, optimizer.get_default_unit_count(), 10**6, len(features))
    check_layer_memory(unit_count, len(features))
    if isinstance(optimizer, RecursiveLeastSquares):
        check_rls_unit_count(unit_count)
    layer = draw_fixed_layer(family, unit_count, X, features, rng, SERIAL_POOL)
    banks = layer.build_network(np.zeros((unit_count, 1))).banks
    state = optimizer.create_state(banks, target_count)
    if isinstance(state, rls_updates.RlsState):
        set_prior(state, 1e-4 * unit_count)
    if isinstance(state, sgd_updates.GradientState):
        state.scalars[sgd_updates.SEED] = rng.integers(2**52)
    return OnlineLearner(optimizer, banks, np.zeros(target_count), np.ones(target_count), state)


def check_rls_unit_count(unit_count: int) -> None:
    """Raise `InputError` if recursive least squares does not support this many units."""
    if unit_count > MAX_RLS_UNIT_COUNT:
        raise InputError(
            f"algorithm='rls' supports at most {MAX_RLS_UNIT_COUNT:,} units; got {unit_count:,}. "
            "Use fewer units, or algorithm='potential'."
        )


def _compute_target_scaling(Y: Array, is_classification: bool) -> tuple[Array, Array, Array]:
    """Return the learner's target center and scale, and the standardized targets that the kernel is learned from."""
    target_count = Y.shape[1]
    center, scale, standardized = standardize_targets(Y if is_classification else _clip_outliers(Y), np.ones(len(Y)))
    if is_classification:  # one-hot targets are not scaled, and the first of two is redundant
        return np.zeros(target_count), np.ones(target_count), standardized[:, 1:] if target_count == 2 else standardized
    return center, np.where(scale > 0, scale, np.where(center != 0, np.abs(center), 1)), standardized


def train_candidate(
    config: OnlineConfig,
    X: Array,
    Y: Array,
    columns: tuple[Column, ...],
    warm_start: WarmStartState,
    rng: np.random.Generator,
    workers: WorkerPool,
) -> RetrainingCandidate:
    """Create a learner for the encoded rows `X` and targets `Y`, which are in stream order, and replay them."""
    target_count = Y.shape[1]
    center, scale, standardized = _compute_target_scaling(Y, config.is_classification)
    # The schema may already have categories from later rows of the batch, which must not affect the result.
    columns = tuple(
        replace(column, categories=column.categories[: int(max_code) + 1]) if column.categories else column
        for column, max_code in zip(columns, np.fmax.reduce(X, initial=0), strict=True)
    )
    dataset = Dataset(X, standardized[:, :0] if config.has_explicit_units else standardized, np.ones(len(X)))
    dataset, features, prediction_features = featurize_rows(dataset, columns)
    sample = merge_duplicates(dataset.select_rows(slice(-_MAX_TRAIN_COUNT, None)))
    sample = sample.select_rows(rng.permutation(len(sample)))
    varying_indices = np.flatnonzero(np.ptp(features(sample.X), axis=0) > 0)

    if not len(varying_indices) and not config.has_explicit_units:
        learner = create_constant_learner(center, scale, CONSTANT_MODEL_RIDGE)
    elif config.has_fixed_units:
        learner = create_fixed_learner(config, sample.X, features, target_count, rng)
        learner = replace(learner, target_center=center, target_scale=scale)
    else:
        varying_features = features.select_features(varying_indices)
        kernel, warm_start = _learn_kernel(sample, varying_features, config.is_classification, warm_start, rng)
        unit_count = config.unit_count or config.optimizer.get_default_unit_count()
        banks, state = _create_kernel_banks(kernel, sample.X, unit_count, target_count)
        learner = OnlineLearner(config.optimizer, banks, center, scale, state)
    if isinstance(learner.state, rls_updates.RlsState) and not config.is_classification:
        learner.state.target_range[:] = np.column_stack([standardized.min(axis=0) - 1, standardized.max(axis=0) + 1])
    predictions = learner.predict_then_learn(dataset.X, Y, workers)
    if isinstance(learner.state, rls_updates.RlsState):
        reduce_potentials(learner.state)
    banks = tuple(bank.replace_features(features, prediction_features) for bank in learner.banks)
    return RetrainingCandidate(replace(learner, banks=banks), predictions, warm_start)
