"""Kernel ridge regression by deflated, preconditioned conjugate residuals, when K is too large to store.

It solves (K + diag(noise)) w = y with every row as a center. The first iterate is least squares on the leading
centers, the landmarks. Each iteration adds one direction, and minimizes the residual over the landmarks and all
directions so far. Conjugate gradients minimize another norm, and their early iterates can predict worse than the mean.

The "image" of weights w is sqrt(weight) (K + diag(noise)) w.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widefit.linalg import lapack
from widefit.solvers.exact import factorize_kernel_matrix
from widefit.solvers.kernel_layer import KernelBasis
from widefit.solvers.leave_one_out import LooResiduals
from widefit.solvers.solution import KernelSolution
from widefit.tuning import SOLVER
from widefit.utils.arrays import Array, compute_rms
from widefit.utils.device import to_numpy
from widefit.utils.parallel import WorkerPool
from widefit.utils.progress import ProgressCallback

_POWER_ITERATION_ROWS, _POWER_ITERATION_COUNT = 512, 4


def partition_rows(Z: Array, max_block_size: int) -> list[Array]:
    """Split the rows of `Z` recursively along their principal direction, and return each block's sorted indices."""
    blocks, pending = [], [np.arange(len(Z))]
    while pending:
        indices = pending.pop()
        block_count = -(-len(indices) // max_block_size)
        if block_count == 1:
            blocks.append(np.sort(indices))
            continue
        sample = Z[indices[:: 1 + len(indices) // _POWER_ITERATION_ROWS]]
        sample = sample - sample.mean(axis=0)
        direction = sample[np.argmax((sample**2).sum(axis=1))]
        for _ in range(_POWER_ITERATION_COUNT):
            direction = sample.T @ (sample @ direction)
            direction /= np.abs(direction).max() or 1
        split = len(indices) * (block_count // 2) // block_count
        order = indices[np.argsort(Z[indices] @ direction, kind="stable")]
        pending += [order[:split], order[split:]]
    return blocks


def compute_preconditioner_rank(row_count: int) -> int:
    """Compute the number of landmarks."""
    return int(SOLVER.rank_factor * np.sqrt(row_count))


class _Block(NamedTuple):
    row_indices: Array
    factor: Array  # L, where L L' is this block of B
    components: Array  # U', where U = L^-1 V


@dataclass(frozen=True)
class Preconditioner:
    """V V' + B: the Nyström approximation of K on the landmarks, plus the diagonal blocks of K + noise - V V'."""

    blocks: list[_Block]
    core_factor: Array  # the Cholesky factor of I + U'U
    factor: Array  # F, where F F' = K(landmarks, landmarks) and V = K(rows, landmarks) F'^-1
    images: Array  # (row_count, rank): of the landmark weights F'^-1
    normal_factor: Array  # the Cholesky factor of images' images
    precision: Array  # the diagonal of B^-1, which approximates that of (K + noise)^-1
    residual_variance: Array  # the diagonal of K - V V'

    def apply_inverse(self, R: Array) -> Array:
        """Compute (V V' + B)^-1 R by the Woodbury identity."""
        parts = [(block, lapack.solve_lower(block.factor, R[block.row_indices].T.copy())) for block in self.blocks]
        moments = np.sum([lapack.compute_product(block.components, part.T) for block, part in parts], axis=0)
        beta = lapack.solve_cholesky(self.core_factor, moments)
        out = np.empty_like(R)
        for block, part in parts:
            remainder = part - lapack.compute_product(block.components.T, beta).T
            out[block.row_indices] = lapack.solve_upper(block.factor, remainder).T
        return out

    def compute_inverse_diagonal(self, workers: WorkerPool) -> Array:
        """Compute the diagonal of (V V' + B)^-1. That of B^-1 omits the leverage of landmarks and of heavy rows."""

        def compute_correction(block: _Block) -> Array:
            projections = lapack.solve_upper(block.factor, lapack.copy_matrix(block.components))  # V' B^-1
            return to_numpy((lapack.solve_lower(self.core_factor, lapack.copy_matrix(projections.T)) ** 2).sum(1))

        diagonal = self.precision.copy()
        for block, correction in zip(self.blocks, workers.map_tasks(compute_correction, self.blocks), strict=True):
            diagonal[block.row_indices] -= correction
        return np.maximum(diagonal, SOLVER.min_precision_fraction * self.precision)

    def project_image(self, image: Array) -> tuple[Array, Array]:
        """Return the weights on the landmarks whose image is nearest to `image`, and their image."""
        beta = lapack.solve_cholesky(self.normal_factor, lapack.compute_product(self.images.T, image))
        weights = np.zeros_like(image)
        weights[: len(beta)] = lapack.solve_upper(self.factor, beta.T.copy()).T
        return weights, lapack.compute_product(self.images, beta)


def build_preconditioner(basis: KernelBasis, weight: Array, workers: WorkerPool) -> Preconditioner:
    """Build the preconditioner of centers that are in random order and have these sample weights."""
    rank = min(len(basis), compute_preconditioner_rank(len(basis)))
    noise, landmarks = basis.kernel.compute_noise(weight), basis.select_centers(slice(rank))
    factor = factorize_kernel_matrix(landmarks, SOLVER.preconditioner_ridge * np.median(noise) + basis.kernel.jitter)
    transfer_array, create_zeros = basis.execution_device.transfer_array, basis.execution_device.create_zeros
    landmark_noise = transfer_array(noise[:rank, None] * lapack.solve_lower(factor, np.eye(rank)))
    images, (precision, residual_variance) = create_zeros(len(basis), rank), np.empty((2, len(basis)))

    def build_block(indices: Array) -> tuple[_Block, Array]:
        block_basis, grams = basis.select_centers(indices), create_zeros(2, rank, rank)
        V = lapack.solve_lower(factor, landmarks.compute_values(block_basis.centers))
        U, B = lapack.copy_matrix(V.T), block_basis.compute_values(block_basis.centers)
        lapack.add_gram(B, -1, U)
        residual_variance[indices] = to_numpy(B.diagonal())
        lapack.add_diagonal(B, noise[indices])
        L = lapack.factorize_cholesky(B)
        lapack.add_gram(grams[0], 1, lapack.solve_lower(L, U).T)
        precision[indices] = lapack.compute_inverse_diagonal(lapack.copy_matrix(L))
        V[: (indices < rank).sum()] += landmark_noise[transfer_array(indices[indices < rank])]  # indices are sorted
        V *= transfer_array(np.sqrt(weight[indices, None]))
        images[transfer_array(indices)] = V
        lapack.add_gram(grams[1], 1, V)
        return _Block(indices, L, U), grams

    partition = partition_rows(np.hstack(basis.centers.kernel_coordinates), int(SOLVER.block_size_factor * rank))
    blocks, total_grams = [], transfer_array(np.stack([np.eye(rank), np.zeros((rank, rank))]))
    for block, grams in workers.iterate_results(build_block, partition):
        blocks.append(block)
        total_grams += grams
    core_factor, normal_factor = map(lapack.factorize_cholesky, total_grams)
    return Preconditioner(blocks, core_factor, factor, images, normal_factor, precision, residual_variance)


def select_reduced_centers(
    preconditioner: Preconditioner, Y: Array, weight: Array, center_count: int, rng: np.random.Generator
) -> Array | None:
    """Select the indices of `center_count` centers, or None if neighbors predict the landmark fit's residuals.

    The landmarks are joined by rows that they span or fit badly, so that a rare but influential category gets a unit.
    """
    sqrt_weight = np.sqrt(weight)[:, None]
    residual = Y - preconditioner.project_image(sqrt_weight * Y)[1] / sqrt_weight
    loo_errors = np.empty(Y.shape)  # of predicting each residual from the others in its block
    for indices, factor, _ in preconditioner.blocks:
        loo_errors[indices] = lapack.solve_cholesky(factor, residual[indices]) / preconditioner.precision[indices, None]
    squares, neighbor_loss = (residual**2).sum(axis=1), weight @ (loo_errors**2).sum(axis=1)
    min_loss, max_loss = (1 - SOLVER.max_neighbor_harm) * neighbor_loss, (1 + SOLVER.max_neighbor_gain) * neighbor_loss
    if not min_loss < weight @ squares < max_loss:
        return None
    # Dividing by exponential variates gives weighted sampling without replacement.
    priority = preconditioner.residual_variance * (squares + squares.mean()) * weight / rng.exponential(size=len(Y))
    priority[: len(preconditioner.factor)] = np.inf
    return np.sort(np.argsort(-priority, kind="stable")[:center_count])


def solve_conjugate_residual(
    basis: KernelBasis,
    preconditioner: Preconditioner,
    Y: Array,
    weight: Array,
    tolerance: float,
    max_iterations: int,
    workers: WorkerPool,
    callback: ProgressCallback,
) -> KernelSolution:
    """Iterate until the residual is below `tolerance` times the estimated leave-one-out error.

    A residual of t times the error adds about t^2 / 4 to it. `Y` and `weight` have one row per center.
    """
    tolerance *= max(1, np.sqrt(len(Y) / SOLVER.cheap_iteration_rows))
    estimate, precision = preconditioner.apply_inverse(Y), preconditioner.precision[:, None]
    basis = basis.reduce_precision(estimate, SOLVER.iteration_rounding * compute_rms(estimate / precision))
    noise, sqrt_weight = basis.kernel.compute_noise(weight)[:, None], np.sqrt(weight)[:, None]

    weights, fitted = preconditioner.project_image(sqrt_weight * Y)
    residual = sqrt_weight * Y - fitted
    history: list[tuple[Array, Array]] = []
    for _ in range(max_iterations):
        direction = preconditioner.apply_inverse(residual / sqrt_weight)
        image = sqrt_weight * (basis.compute_matvec_at_centers(direction, workers) + noise * direction)
        projection, projection_image = preconditioner.project_image(image)
        direction, image = direction - projection, image - projection_image
        for previous_direction, previous_image in history:
            overlap = (previous_image * image).sum(axis=0)
            direction, image = direction - overlap * previous_direction, image - overlap * previous_image
        norm = np.maximum(np.linalg.norm(image, axis=0), np.finfo(float).tiny)
        direction, image = direction / norm, image / norm
        history.append((direction, image))
        step = (image * residual).sum(axis=0)
        weights, residual = weights + step * direction, residual - step * image
        callback()
        if np.all(compute_rms(residual) <= tolerance * np.sqrt(weight.mean()) * compute_rms(weights / precision)):
            break
    loo_residuals = LooResiduals.from_dual(weights, noise[:, 0], preconditioner.compute_inverse_diagonal(workers))
    return KernelSolution(weights, loo_residuals, "conjugate_residual")
