"""A training criterion on a batch of rows as a function of the kernel's parameters, with its analytic gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from widefit.backends import array_api
from widefit.kernel_learning import criteria, fused_objective
from widefit.kernel_learning.parameterization import BankParameterization, BankState
from widefit.linalg import lapack
from widefit.solvers.kernel_layer import Kernel
from widefit.tuning import KERNEL, OPTIMIZER
from widefit.utils.arrays import Array
from widefit.utils.parallel import SERIAL_POOL, WorkerPool

_DIAGONAL_SAMPLE_ROWS = 256


class ObjectiveResult(NamedTuple):
    """The loss per row of one batch, and its gradient in the parameter vector."""

    value: float
    gradient: Array
    data_fit: Array  # see `CriterionResult`


class KernelObjective:
    """A criterion of K = 1 + the banks' kernel matrices + diag(ridge / weight + jitter), for one parameter vector.

    The vector theta has each bank's parameters in turn, then log(ridge / initial ridge). The last bank is linear. Its
    column scales multiply those of the first bank, so that both learn from either which columns are relevant.
    """

    def __init__(
        self,
        banks: Sequence[BankParameterization],
        Y: Array,
        weight: Array,
        relative_jitter: float = KERNEL.relative_jitter,
    ) -> None:
        self.banks, self.Y, self.weight, self.relative_jitter = banks, Y, weight, relative_jitter
        ends = np.cumsum([bank.parameter_count for bank in banks])
        self.bank_slices = [slice(end - bank.parameter_count, end) for bank, end in zip(banks, ends, strict=True)]
        self.parameter_count = int(ends[-1]) + 1
        self._first_columns, self._linear_columns = (self.get_parameter_slice(index, "column") for index in (0, -1))

    def get_parameter_slice(self, bank_index: int, kind: str) -> slice:
        """Return the slice of theta that has one kind of parameter of one bank."""
        offset, bank_slice = self.bank_slices[bank_index].start, self.banks[bank_index].parameter_slices[kind]
        return slice(offset + bank_slice.start, offset + bank_slice.stop)

    def compute_bank_states(self, theta: Array) -> list[BankState]:
        """Compute each bank's warps, mixing matrix and mixture weights."""
        theta = theta.copy()
        theta[self._linear_columns] += theta[self._first_columns]
        return [bank.compute_state(theta[part]) for bank, part in zip(self.banks, self.bank_slices, strict=True)]

    def compute_ridge(self, theta: Array) -> float:
        """Compute the noise variance of a row of weight 1."""
        return float(KERNEL.initial_ridge * np.exp(theta[-1]))

    def build_kernel(self, theta: Array) -> Kernel:
        """Build the kernel that `theta` describes."""
        states, linear_bank = self.compute_bank_states(theta), self.banks[-1]
        *input_maps, linear_map = map(BankParameterization.build_input_map, self.banks, states)
        mixture_weights = tuple(state.kernel_mixture_weights for state in states[:-1])
        Z = linear_bank.compute_coordinates(states[-1], linear_bank.grid.positions[:_DIAGONAL_SAMPLE_ROWS])[1]
        jitter = float(self.relative_jitter * (1 + np.sum(mixture_weights) + np.vecdot(Z, Z).mean()))
        return Kernel(tuple(input_maps), mixture_weights, linear_map, self.compute_ridge(theta), jitter)

    def compute_coordinates(self, theta: Array, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Compute all rows' coordinates in the kernel banks, concatenated."""
        states = self.compute_bank_states(theta)

        def compute_bank_coordinates(index: int) -> Array:
            return self.banks[index].compute_coordinates(states[index], self.banks[index].grid.positions)[1]

        return np.hstack(workers.map_tasks(compute_bank_coordinates, range(len(self.banks) - 1)))

    def __call__(
        self,
        theta: Array,
        row_indices: Array,
        scratch: Array,
        use_marginal_likelihood: bool = True,
        typical_data_fit: Array | None = None,
    ) -> ObjectiveResult:
        """Evaluate the marginal likelihood or the leave-one-out criterion. `scratch` is from `allocate_scratch`."""
        states, weight, Y = self.compute_bank_states(theta), self.weight[row_indices], self.Y[row_indices]
        positions = [bank.grid.positions[row_indices] for bank in self.banks]
        U, Z = zip(*map(BankParameterization.compute_coordinates, self.banks, states, positions), strict=True)
        mixture_weights = np.array([state.kernel_mixture_weights for state in states[:-1]])
        kernel = np.array(Z), mixture_weights, self.compute_ridge(theta) / weight
        blending = np.empty(0) if typical_data_fit is None else typical_data_fit, OPTIMIZER.batch_data_fit_weight
        result = fused_objective.evaluate_batch(
            *kernel, self.relative_jitter, Y.T.copy(), weight, use_marginal_likelihood, *blending, scratch
        )
        if np.isnan(result[0]):  # rounding made K indefinite
            result = self.evaluate_reference(*kernel, Y, weight, use_marginal_likelihood, typical_data_fit)
        value, data_fit, ridge_gradient, dZ, mixture_gradient = result
        bank_gradients = map(
            BankParameterization.compute_gradient,
            self.banks,
            states,
            positions,
            U,
            dZ,
            [*mixture_gradient, np.empty(0)],
        )
        gradient = np.concatenate([*bank_gradients, [ridge_gradient]])
        gradient[self._first_columns] += gradient[self._linear_columns]
        return ObjectiveResult(value, gradient, data_fit)

    def evaluate_reference(
        self,
        Z: Array,
        mixture_weights: Array,
        noise: Array,
        Y: Array,
        weight: Array,
        use_marginal_likelihood: bool,
        typical_data_fit: Array | None,
    ) -> tuple[float, Array, float, Array, Array]:
        """Compute the result of `fused_objective.evaluate_batch` by array operations."""
        m = len(Y)
        # From differences: at large scales inner products cancel, and K is then indefinite beyond any jitter.
        distances = [cdist(coordinates, coordinates) for coordinates in Z[:-1]]
        K = np.ones((m, m)) + sum(map(array_api.compute_radial_values, distances, mixture_weights))
        lapack.add_gram(K, 1, Z[-1].T)
        lapack.add_diagonal(K, noise + self.relative_jitter * float(K.trace()) / m)
        if use_marginal_likelihood:
            value, W, data_fit = criteria.compute_marginal_likelihood_criterion(K, Y, typical_data_fit)
        else:
            value, W, data_fit = criteria.compute_loo_criterion(K, Y, weight, typical_data_fit)
        ridge_gradient = float(W.diagonal() @ noise)
        lapack.add_diagonal(W, self.relative_jitter * float(W.trace()) / m)
        W, dZ, mixture_gradient = lapack.symmetrize_lower(W), np.empty(Z.shape), np.empty(mixture_weights.shape)
        for b, r in enumerate(distances):
            G = W * array_api.compute_radial_derivatives(r, mixture_weights[b])
            dZ[b] = 2 * (G.sum(1)[:, None] * Z[b] - G @ Z[b])
            mixture_gradient[b] = [float((W * array_api.compute_radial_values(r, term)).sum()) for term in np.eye(4)]
        dZ[-1] = 2 * W @ Z[-1]
        return value, data_fit, ridge_gradient, dZ, mixture_gradient

    def allocate_scratch(self, row_count: int) -> Array:
        """Allocate the work array of one batch. Page faults at every step would cost as much as the arithmetic."""
        return np.zeros((3 * len(self.banks), row_count, row_count))
