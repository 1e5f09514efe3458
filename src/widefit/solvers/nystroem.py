"""Kernel ridge regression in a Nyström subspace, by one pass over the rows.

With n centers, a k x n sketch A and initial weights w0, the weights are w = w0 + A' beta, where beta minimizes

    sum over rows of (K(x, centers) w - y)^2 / noise  +  w' K(centers, centers) w.

The rows enter only through `GramStatistics`. To whiten a row of components is to multiply it by L^-1, where
L L' = A K(centers, centers) A'; the penalty is then the identity.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from widefit.data.dataset import Dataset
from widefit.linalg import lapack
from widefit.network import sketches
from widefit.network.sketches import Sketch
from widefit.solvers.accumulation import accumulate_statistics
from widefit.solvers.config import FitConfig
from widefit.solvers.design import TILE_ROWS, DesignMatrix, GramStatistics
from widefit.solvers.kernel_layer import KernelBasis
from widefit.solvers.leave_one_out import LooResiduals
from widefit.solvers.solution import KernelSolution
from widefit.tuning import SOLVER, STACKING
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.device import to_numpy, to_same_device
from widefit.utils.parallel import WorkerPool

_LEADING_COMPONENT_COUNT = 64
_CACHE_TILE_ROWS = 512


@dataclass(frozen=True)
class NystroemSystem:
    """The state that turns rows into statistics, and statistics into weights."""

    basis: KernelBasis  # may be in float32; only the initial weights use it
    design: DesignMatrix  # in float64, because whitening magnifies its rounding
    factor: Array  # L
    initial_weights: Array | None  # w0, of shape (n, target_count)
    penalty_gradient: Array | float  # L^-1 A K(centers, centers) w0

    def _compute_scaled_rows(self, rows: Dataset) -> tuple[Array, Array, Array]:
        """Return the components and targets, both divided by the third result: the noise's standard deviation."""
        points = self.basis.embed_rows(rows.X)
        noise_std = np.sqrt(self.basis.kernel.compute_noise(rows.weight))[:, None]
        Y = rows.Y if self.initial_weights is None else rows.Y - self.basis.compute_matvec(points, self.initial_weights)
        S = self.design.compute_tile(points)
        S /= to_same_device(S, noise_std)
        return S, Y / noise_std, noise_std

    def select_whitened_count(self, total_weight: float) -> int:
        """Select how many components to whiten in each row. The others are whitened in the accumulated statistics.

        Whitening a row costs as much as its outer product, but whitening the statistics squares the condition number.
        The leading components dominate the norm, so without them rounding is usually far below the smallest eigenvalue.
        """
        k, leading_count = len(self.factor), _LEADING_COMPONENT_COUNT
        if k < 4 * leading_count:
            return k
        precision = total_weight / float(self.basis.kernel.compute_noise(np.ones(())))
        tail = np.tril(to_numpy(self.factor[leading_count:, leading_count:]))
        smallest, largest = float(self.factor.diagonal().min()) ** 2 / 4, np.vecdot(tail, tail).mean()
        rounding = 4e-16 * np.sqrt(k) * precision * largest**2
        return leading_count if rounding < 1e-5 * smallest * (1 + smallest * precision / k) else k

    def compute_statistics(self, whitened_count: int, rows: Dataset) -> GramStatistics:
        """Compute the statistics of `rows`, with their first `whitened_count` components whitened."""
        k, device = len(self.factor), self.basis.execution_device
        gram, moments = device.create_zeros(k, k), np.zeros((k, rows.Y.shape[1]))
        leading_factor = leading_columns = self.factor
        if whitened_count < k:
            leading_factor = lapack.copy_matrix(self.factor[:whitened_count, :whitened_count])
            leading_columns = lapack.copy_matrix(self.factor[:, :whitened_count].T)
        for tile in generate_slices(len(rows), len(rows) + 1 if device.name else _CACHE_TILE_ROWS):
            S, Y, _ = self._compute_scaled_rows(rows.select_rows(tile))
            if whitened_count == k:
                lapack.solve_lower(leading_factor, S)
            else:
                whitened = lapack.solve_lower(leading_factor, lapack.copy_matrix(S[:, :whitened_count]))
                lapack.subtract_product(S, whitened, leading_columns)
                S[:, :whitened_count] = whitened
            lapack.add_gram(gram, 1, S)
            moments += lapack.compute_product(S.T, Y)
        return GramStatistics(gram, moments)

    def whiten_statistics(self, whitened_count: int, statistics: GramStatistics) -> GramStatistics:
        """Whiten the components that `compute_statistics` did not."""
        L = to_same_device(self.factor, np.eye(len(self.factor)))
        L[whitened_count:, whitened_count:] = self.factor[whitened_count:, whitened_count:]
        half_whitened = lapack.solve_lower(L, lapack.symmetrize_lower(statistics.gram))
        gram = lapack.solve_lower(L, lapack.copy_matrix(half_whitened.T))
        return GramStatistics(gram, lapack.solve_lower(L, statistics.moments.T.copy()).T)

    def solve_weights(self, whitened: GramStatistics, loo_rows: Dataset) -> KernelSolution:
        """Solve for the weights, and compute the leave-one-out residuals of `loo_rows`."""
        system_factor = lapack.factorize_cholesky(whitened.gram + to_same_device(self.factor, np.eye(len(self.factor))))
        beta = lapack.solve_cholesky(system_factor, whitened.moments - self.penalty_gradient)
        S, Y, noise_std = self._compute_scaled_rows(loo_rows)
        V = lapack.solve_lower(self.factor, S)
        residuals = (Y - lapack.compute_product(V, beta)) * noise_std
        leverage = to_numpy((lapack.solve_lower(system_factor, V) ** 2).sum(1))
        beta = lapack.solve_upper(self.factor, beta.T.copy()).T
        update = sketches.apply_sketch_transpose(self.design.sketch, beta, len(self.basis))
        weights = update if self.initial_weights is None else self.initial_weights + update
        return KernelSolution(weights, LooResiduals.from_primal(residuals, leverage), "nystroem")


def build_nystroem_system(
    basis: KernelBasis, sketch: Sketch, initial_weights: Array | None, workers: WorkerPool
) -> NystroemSystem:
    """Factorize the sketched penalty matrix A K(centers, centers) A'."""
    k, tiles = sketch.component_count, generate_slices(sketch.unit_count, sketches.UNIT_TILE_SIZE)
    design = DesignMatrix(basis.kernel.build_basis(basis.centers[: sketch.unit_count]), sketch)
    penalty = basis.execution_device.create_zeros(k, k)
    blocks = workers.iterate_results(lambda tile: design.compute_tile(basis.centers[tile]), tiles)
    for tile, S in zip(tiles, blocks, strict=True):
        sketch.accumulate_block(penalty, S.T, tile)
    lapack.add_diagonal(penalty, basis.kernel.jitter * sketch.unit_count / k)
    factor = lapack.factorize_cholesky(penalty)
    if initial_weights is None:
        return NystroemSystem(basis, design, factor, None, 0.0)
    gradient = sketches.apply_sketch(sketch, basis.compute_matvec_at_centers(initial_weights, workers))
    return NystroemSystem(basis, design, factor, initial_weights, lapack.solve_lower(factor, gradient.T.copy()).T)


def solve_nystroem(system: NystroemSystem, rows: Dataset, config: FitConfig) -> KernelSolution:
    """Solve `system` by one pass over `rows` and the external rows."""
    whitened_count = system.select_whitened_count(rows.weight.sum() + config.external_row_count)
    statistics = accumulate_statistics(partial(system.compute_statistics, whitened_count), rows, config)
    loo_row_count = int(np.clip(SOLVER.loo_cell_count // len(system.factor), 2 * TILE_ROWS, STACKING.max_row_count))
    if system.initial_weights is not None:  # they were fitted to these rows
        loo_row_count = 1
    whitened = system.whiten_statistics(whitened_count, statistics)
    return system.solve_weights(whitened, rows.select_rows(slice(loo_row_count)))
