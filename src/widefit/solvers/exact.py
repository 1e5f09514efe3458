"""Kernel ridge regression by Cholesky factorization, with every row as a center."""

from widefit.linalg import lapack
from widefit.solvers.kernel_layer import KernelBasis
from widefit.solvers.leave_one_out import LooResiduals
from widefit.solvers.solution import KernelSolution
from widefit.utils.arrays import Array


def factorize_kernel_matrix(basis: KernelBasis, noise: Array | float) -> Array:
    """Return the Cholesky factor of K(centers, centers) + diag(noise)."""
    K = basis.compute_values(basis.centers)
    lapack.add_diagonal(K, noise)
    return lapack.factorize_cholesky(K)


def solve_cholesky(basis: KernelBasis, Y: Array, weight: Array) -> KernelSolution:
    """Solve (K + diag(noise)) w = Y, where `Y` and `weight` have one row per center.

    The leave-one-out residuals are w / diag((K + noise)^-1). Unlike residual / (1 - leverage), that does not cancel.
    """
    noise = basis.kernel.compute_noise(weight)
    factor = factorize_kernel_matrix(basis, noise)
    weights = lapack.solve_cholesky(factor, Y)
    loo_residuals = LooResiduals.from_dual(weights, noise, lapack.compute_inverse_diagonal(factor))
    return KernelSolution(weights, loo_residuals, "cholesky")
