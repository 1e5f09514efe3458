"""A matrix product for online learning, whose results must not depend on how the rows are batched."""

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile


@jit_compile("contract")
def multiply_rowwise(A: Array, B: Array) -> Array:
    """Compute A @ B. Unlike in BLAS, the rounding of a row is independent of the other rows of A."""
    out = np.zeros((len(A), B.shape[1]))
    for i in range(len(A)):
        for k in range(len(B)):
            a = A[i, k]
            for j in range(B.shape[1]):
                out[i, j] += a * B[k, j]
    return out
