"""Distillation of a network into one with few units.

Units are selected by orthogonal least squares on the teacher's outputs. Adam then optimizes the centers and length
scales of kernel units, with the output weights solved in closed form at every step (variable projection). If the
teacher has trees, new trees compete with those units for each part of the budget.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from widefit.kernel_learning.variational import Adam
from widefit.linalg import lapack
from widefit.network.input_map import InputMap, Standardizer
from widefit.network.link import Link
from widefit.network.network import Bank, Network
from widefit.network.units import KernelUnits, SelectableUnits, ThresholdUnits
from widefit.training.pruning.forest import ForestGrower, GrownTree
from widefit.utils.arrays import Array, compute_rms, generate_slices
from widefit.utils.parallel import WorkerPool

MAX_PRUNED_UNIT_COUNT = 2000
_CANDIDATE_COUNT = 3000
_ADAM_STEP_COUNT = 60
_MIN_SEPARATION = 0.01  # between a center and a private row, as a fraction of the rows' standard deviation
_MAX_RIDGE_COST = 1.2  # in the squared deviation; a smooth target without noise needs large weights
_MIN_RIDGE_UNITS = 64  # fewer units are too wide to spike between the probes
_MAX_JOINT_LINEAR_COUNT = 128  # linear units
_LEAF_RIDGE = 0.5  # in rows; the leaves of every tree sum to the bias's unit
_MIN_BUDGET_STEP = 8  # units
_MIN_PROBE_WEIGHT = 0.03  # relative to the mean; it keeps confidently classified probes on their side
_TILE_ROW_COUNT = VALIDATION_COUNT = 1024


class DistillationSet(NamedTuple):
    """Probes and the teacher's outputs, in units of each target's error. The first tile is the validation set."""

    X: Array
    Y: Array
    private_rows: Array  # no center may lie on one of these
    logit_link: Link | None = None  # if the outputs are logits: the link from Y to the teacher's probabilities


def _take_units(bank: Bank, index: Array) -> Bank:
    assert isinstance(bank.units, SelectableUnits)
    return Bank(bank.input_map, bank.units.select_units(index), bank.weights[index])


def _compute_curvatures(link: Link, scores: Array) -> Array:
    """Compute the trace of the log loss's Hessian with respect to each row's `scores`, for a linear `link`."""
    probabilities = link.compute_probabilities(scores)[:, -scores.shape[1] :]
    return np.asarray(link.slopes[0] ** 2 * (probabilities * (1 - probabilities) + 1e-12).sum(axis=1))


class _Student:
    """Least squares over a bias, the linear banks and the other banks' units, in that order."""

    def __init__(self, samples: DistillationSet, workers: WorkerPool, row_weight: Array | None = None) -> None:
        self.samples, self.workers = samples, workers
        self.validation_rows, *self.tiles = generate_slices(len(samples.X), _TILE_ROW_COUNT)
        self.row_weight = np.ones(len(samples.X)) if row_weight is None else row_weight

    def compute_design(self, banks: Sequence[Bank], rows: slice) -> Array:
        blocks = (bank.units.compute_values(bank.input_map(self.samples.X[rows])) for bank in banks)
        return np.hstack([np.ones((rows.stop - rows.start, 1)), *blocks])

    def compute_deviation(self, outputs: Array) -> Array:
        """Compute each target's RMS deviation from the teacher, for `outputs` on the validation rows.

        For logits it is the deviation that has the same Kullback-Leibler divergence, to second order.
        """
        expected, link = self.samples.Y[self.validation_rows], self.samples.logit_link
        if link is None:
            return compute_rms(outputs - expected)
        log_expected, log_actual = (log_softmax(link.compute_logits(Y), axis=1) for Y in (expected, outputs))
        divergence = (np.exp(log_expected) * (log_expected - log_actual)).sum(axis=1).mean()
        return np.full(outputs.shape[1], np.sqrt(2 * max(divergence, 0) / _compute_curvatures(link, expected).mean()))

    def compute_normal_equations(self, banks: Sequence[Bank]) -> tuple[Array, Array]:
        def process_tile(rows: slice) -> Array:
            joined = np.hstack([self.compute_design(banks, rows), self.samples.Y[rows]])
            joined *= np.sqrt(self.row_weight[rows, None])
            products: Array = joined.T @ joined
            return products

        parts, targets = self.workers.iterate_results(process_tile, self.tiles), self.samples.Y.shape[1]
        total = sum(parts, next(parts))
        gram = total[:-targets, :-targets]
        gram.flat[:: len(gram) + 1] *= 1 + 1e-14
        ridges = [0, *(_LEAF_RIDGE * isinstance(bank.units, ThresholdUnits) for bank in banks)]
        gram.flat[:: len(gram) + 1] += np.repeat(ridges, [1, *(len(bank.weights) for bank in banks)])
        return gram, total[:-targets, -targets:]

    def solve_weights(self, banks: Sequence[Bank]) -> tuple[Network, Array]:
        """Solve for the output weights of `banks`, and compute each target's RMS validation deviation."""
        gram, moments = self.compute_normal_equations(banks)
        scale = np.sqrt(gram.diagonal())[:, None] + 1e-150
        values, expected = self.compute_design(banks, self.validation_rows), self.samples.Y[self.validation_rows]

        def solve_ridge(penalties: Array) -> tuple[float, Array]:
            factor = lapack.factorize_cholesky((gram + np.diag(penalties)) / scale / scale.T)
            weights = lapack.solve_cholesky(factor, moments / scale) / scale
            return float((self.compute_deviation(values @ weights) ** 2).mean()), weights

        # Large weights that cancel at the probes spike between them. So a ridge is also tried: each kernel unit's
        # amplitude has a normal prior as wide as the outputs, and the unpenalized deviation is taken as noise.
        loss, weights = solve_ridge(np.zeros(len(gram)))
        kernel_variances = [
            bank.units.kernel_mixture_weights.sum() if isinstance(bank.units, KernelUnits) else 0 for bank in banks
        ]
        penalties = np.repeat([0, *kernel_variances], [1, *(len(bank.weights) for bank in banks)]) ** 2
        if np.count_nonzero(penalties) >= _MIN_RIDGE_UNITS:
            ridge_loss, ridge_weights = solve_ridge(penalties * min(loss / (expected.var(axis=0).mean() + 1e-150), 1))
            weights = ridge_weights if ridge_loss < _MAX_RIDGE_COST * loss else weights
        bias, *parts = np.split(weights, np.cumsum([1, *(len(bank.weights) for bank in banks)])[:-1])
        network = Network(tuple(replace(b, weights=part) for b, part in zip(banks, parts, strict=True)), bias[0])
        return network, self.compute_deviation(values @ weights)

    def compute_gradients(self, network: Network) -> list[Array]:
        """Compute the loss gradient of each kernel bank: for its flattened centers, then for its log scale."""

        def process_tile(rows: slice) -> list[Array]:
            mapped = [(bank, bank.input_map(self.samples.X[rows])) for bank in network.banks]
            outputs = [bank.units.compute_matvec(Z, bank.weights) for bank, Z in mapped]
            residual = (network.bias + sum(outputs) - self.samples.Y[rows]) * self.row_weight[rows, None]
            parts = []
            for (bank, Z), output in zip(mapped, outputs, strict=True):
                if isinstance(units := bank.units, KernelUnits):
                    # The kernel is symmetric, so rows and centers can be exchanged.
                    center_gradient = KernelUnits(Z, units.kernel_mixture_weights).compute_gradient(
                        units.centers, residual
                    )
                    scaled_output = replace(units, centers=units.centers * (1 + 1e-6)).compute_matvec(
                        Z * (1 + 1e-6), bank.weights
                    )
                    scale_gradient = (residual * (scaled_output - output)).sum() / 1e-6
                    parts.append(np.append((center_gradient * bank.weights[:, :, None]).sum(axis=1), scale_gradient))
            return parts

        return [np.sum(parts, axis=0) for parts in zip(*self.workers.map_tasks(process_tile, self.tiles), strict=True)]


def _select_columns(gram: Array, moments: Array, forced_count: int, max_count: int) -> Array:
    """Select columns after the first `forced_count` greedily by squared error, with a pivoted Cholesky factor."""
    residual_norms, moments = gram.diagonal().copy(), moments.copy()
    factor, order = np.zeros((forced_count + max_count, len(gram))), []
    for step in range(forced_count + max_count):
        is_independent = residual_norms > 2e-13 * gram.diagonal()
        gain = np.where(is_independent, (moments**2).sum(axis=1) / np.where(is_independent, residual_norms, 1), -1)
        j = step if step < forced_count else int(np.argmax(gain))
        if is_independent[j]:
            factor[step] = (gram[j] - factor[:step, j] @ factor[:step]) / np.sqrt(residual_norms[j])
            moments -= np.outer(factor[step], moments[j] / np.sqrt(residual_norms[j]))
            residual_norms -= factor[step] ** 2
            order.append(j)
    return np.array([j - forced_count for j in order if j >= forced_count], int)


def _separate_centers(bank: Bank, rows: Array) -> Bank:
    """Push each center out to `_MIN_SEPARATION` from its nearest row: Adam tends to converge on the rows."""
    if not isinstance(bank.units, KernelUnits):
        return bank
    Z, centers = bank.input_map(rows), bank.units.centers
    nearest = Z[
        np.concatenate([cdist(centers[block], Z).argmin(axis=1) for block in generate_slices(len(centers), 256)])
    ]
    distance = np.linalg.norm(centers - nearest, axis=1, keepdims=True)
    stretch = np.maximum(_MIN_SEPARATION * np.linalg.norm(Z.std(axis=0)) / (distance + np.finfo(float).eps), 1)
    return replace(bank, units=replace(bank.units, centers=nearest + stretch * (centers - nearest)))


def _optimize_centers(student: _Student, network: Network, deviation: Array) -> tuple[Network, Array]:
    """Run Adam on the centers and length scales, and return the iterate with the lowest validation deviation."""
    first, samples = network.banks[:1], student.samples
    if first and first[0].units.is_linear and len(first[0].weights) > max(network.unit_count, _MAX_JOINT_LINEAR_COUNT):
        # The linear bank would dominate each step's cost, so it is solved again only at the end.
        residuals = samples._replace(Y=samples.Y - first[0].predict(samples.X), logit_link=None)
        residual_student, rest = _Student(residuals, student.workers, student.row_weight), network.banks[1:]
        optimized = _optimize_centers(residual_student, *residual_student.solve_weights(rest))[0]
        return student.solve_weights([*first, *optimized.banks])
    kernel_indices = [b for b, bank in enumerate(network.banks) if isinstance(bank.units, KernelUnits)]
    best, optimizers = (network, deviation), [Adam(1.0) for _ in kernel_indices]
    for count in range(_ADAM_STEP_COUNT if kernel_indices else 0):
        banks, learning_rate_scale = list(network.banks), min(1, 2 * (1 - count / _ADAM_STEP_COUNT))
        for b, optimizer, gradient in zip(kernel_indices, optimizers, student.compute_gradients(network), strict=True):
            input_map, units, step = (
                banks[b].input_map,
                banks[b].units,
                learning_rate_scale * optimizer.compute_step(gradient),
            )
            assert isinstance(input_map, InputMap)
            assert isinstance(units, KernelUnits)
            coordinate_scales, scale = (
                input_map(student.samples.X[student.validation_rows]).std(axis=0),
                np.exp(-0.04 * step[-1]),
            )
            centers = scale * (units.centers - 0.04 * coordinate_scales * step[:-1].reshape(units.centers.shape))
            banks[b] = Bank(
                replace(input_map, control_points=scale * input_map.control_points),
                replace(units, centers=centers),
                banks[b].weights,
            )
        network, deviation = student.solve_weights(banks)
        best = min(best, (network, deviation), key=lambda pair: float(pair[1] @ pair[1]))
    return student.solve_weights([_separate_centers(bank, samples.private_rows) for bank in best[0].banks])


def _select_from_banks(banks: Sequence[Bank], indices: Array) -> list[Bank]:
    """Keep the units at `indices`, which count through all `banks`."""
    offsets = np.cumsum([0, *(len(bank.weights) for bank in banks)])
    masks = np.split(np.isin(np.arange(offsets[-1]), indices), offsets[1:])[:-1]
    return [_take_units(bank, np.flatnonzero(mask)) for bank, mask in zip(banks, masks, strict=True) if mask.any()]


def _sample_candidates(banks: Sequence[Bank], count: int, rng: np.random.Generator) -> list[Bank]:
    """Sample about equally many units of each bank, and those with zero weights last."""
    if not banks:
        return []
    sizes = np.array([len(bank.weights) for bank in banks])
    magnitudes = np.concatenate([np.abs(bank.weights).max(axis=1) for bank in banks])
    priorities = rng.random(len(magnitudes)) * np.repeat(sizes / sizes.max(), sizes) - (magnitudes > 0)
    return _select_from_banks(banks, np.argsort(priorities)[:count])


class _UnitSelector:
    """Selects the student's units, for budgets that increase from call to call."""

    def __init__(self, network: Network, student: _Student, max_unit_count: int, rng: np.random.Generator) -> None:
        self.student, self.linear = student, [bank for bank in network.banks if bank.units.is_linear][:1]
        selectable = [bank for bank in network.banks if isinstance(bank.units, SelectableUnits)]
        self.candidates = _sample_candidates(selectable, max(_CANDIDATE_COUNT, 2 * max_unit_count), rng)
        self.order = self._order_candidates(self.linear, max_unit_count)
        self.selected_count, self.trees = 0, list[GrownTree]()
        self.grower, self.training_rows = None, slice(VALIDATION_COUNT, None)
        for bank in network.banks:
            if not self.grower and isinstance(bank.units, ThresholdUnits) and isinstance(bank.input_map, Standardizer):
                X, weight = student.samples.X[self.training_rows], student.row_weight[self.training_rows]
                self.grower = ForestGrower(bank.input_map, X, weight, rng)

    def _order_candidates(self, forced: list[Bank], max_count: int) -> Array:
        gram, moments = self.student.compute_normal_equations(forced + self.candidates)
        return _select_columns(gram, moments, 1 + sum(len(bank.weights) for bank in forced), max_count)

    def _fit_units(self, indices: Array, trees: list[GrownTree]) -> tuple[Network, Array]:
        forest = self.grower.build_banks(trees) if self.grower else []
        return self.student.solve_weights(self.linear + _select_from_banks(self.candidates, indices) + forest)

    def fit_budget(self, unit_count: int) -> tuple[Network, Array]:
        """Fit at most `unit_count` units. Each step adds candidates or trees, whichever validate better."""
        if self.grower is None:
            return self._fit_units(self.order[:unit_count], [])
        samples, rows = self.student.samples, self.training_rows
        network, deviation = self._fit_units(self.order[: self.selected_count], self.trees)
        while (remaining_count := unit_count - network.unit_count) > 0:
            step = min(remaining_count, max(_MIN_BUDGET_STEP, network.unit_count // 4))
            options = []
            if self.selected_count < len(self.order):
                options.append((self.selected_count + step, self.trees))
            residuals = samples.Y[rows] - network.predict(samples.X[rows], self.student.workers)
            if new_trees := self.grower.grow_trees(residuals, step):
                options.append((self.selected_count, self.trees + new_trees))
            if not options:
                break
            fits = [self._fit_units(self.order[:count], trees) for count, trees in options]
            best = np.argmin([fit[1] @ fit[1] for fit in fits])
            (self.selected_count, self.trees), (network, deviation) = options[best], fits[best]
        return network, deviation

    def refine_fit(self, network: Network, deviation: Array) -> tuple[Network, Array]:
        """Select the candidates again, to complement any trees, and optimize their centers."""
        if self.grower and self.trees and self.selected_count:
            order = self._order_candidates(self.linear + self.grower.build_banks(self.trees), self.selected_count)
            network, deviation = self._fit_units(order, self.trees)
        return _optimize_centers(self.student, network, deviation)


def distill_network(
    network: Network,
    samples: DistillationSet,
    max_unit_count: int,
    max_deviation: float | None,
    rng: np.random.Generator,
    workers: WorkerPool,
) -> tuple[Network, Array]:
    """Fit at most `max_unit_count` units to `samples`, and compute the validation deviation.

    They are selected from `network`, or are leaves of new trees on the features of its trees. With `max_deviation`,
    the unit count grows geometrically until the deviation is within it.
    """
    row_weight = None
    if samples.logit_link is not None:  # the error of a logit matters where the class is uncertain
        curvatures = _compute_curvatures(samples.logit_link, samples.Y)
        row_weight = curvatures / curvatures.mean() + _MIN_PROBE_WEIGHT
    selector = _UnitSelector(network, _Student(samples, workers, row_weight), max_unit_count, rng)
    if max_deviation is None:
        return selector.refine_fit(*selector.fit_budget(max_unit_count))
    count = min(16, max_unit_count)
    max_improvement = 3.0  # the largest factor by which optimizing the centers is expected to reduce the deviation
    while True:
        small, deviation = selector.fit_budget(count)
        is_exhausted = count == max_unit_count or small.unit_count < count - 1  # a tree needs two units
        if max_deviation < (initial_deviation := deviation.max()) < max_improvement * max_deviation:
            small, deviation = selector.refine_fit(small, deviation)
            # The gain grows with the unit count.
            max_improvement = 1.4 * initial_deviation / max(deviation.max(), max_deviation)
        if deviation.max() <= max_deviation or is_exhausted:
            return small, deviation
        count = min(count * 3 // 2, max_unit_count)
