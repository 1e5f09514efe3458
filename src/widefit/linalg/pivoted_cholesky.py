"""The Cholesky factorization with complete pivoting, for greedy low-rank approximation."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from widefit.utils.arrays import Array


def compute_pivoted_cholesky(K: Array, tolerance: float, max_rank: int) -> tuple[Array, Array]:
    """Factorize `K[pivots][:, pivots]` approximately as U' U.

    Parameters
    ----------
    K : ndarray of shape (n, n)
        Positive semidefinite. It is overwritten.
    tolerance : float
        The factorization stops at the first pivot that is not larger.
    max_rank : int
        The factor is truncated to this many rows.

    Returns
    -------
    U : ndarray of shape (rank, n)
        Upper trapezoidal.
    pivots : ndarray of shape (n,)
        The row indices of `K`, in the order of selection.
    """
    factor, pivots, rank, _ = dpstrf(K.T, tol=tolerance, overwrite_a=True)
    return np.triu(factor[: min(rank, max_rank)]), pivots - 1
