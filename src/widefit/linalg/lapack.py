"""Cholesky factorization and triangular solves, in place on C-ordered float64 lower triangles.

SciPy's Python wrappers hold the GIL, which serializes threads. Its Cython exports of the same routines, called through
ctypes, release it. LAPACK reads a C-ordered lower triangle as an upper one. A routine whose first argument is a tensor
dispatches to `torch_linalg.py`.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, lru_cache, wraps
from typing import Any, cast

import numpy as np
from numba.extending import get_cython_function_address

from widefit.linalg import torch_linalg
from widefit.utils.arrays import Array
from widefit.utils.device import get_array_namespace, to_numpy, to_same_device
from widefit.utils.errors import SolveError

# In this package every integer is passed as the address of an int64. On a little-endian machine that is also
# the address of the same int32, so it is right whichever width SciPy's LAPACK was built with.
if sys.byteorder != "little":
    raise ImportError(f"widefit needs a little-endian processor; got sys.byteorder={sys.byteorder!r}.")


@cache
def _load_routine(library: str, name: str, argument_count: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * argument_count)(address)


@lru_cache(256)
def _get_integer_pointer(value: int) -> Any:
    return ctypes.byref(ctypes.c_int64(value))


def _to_pointer(value: Any) -> Any:
    if isinstance(value, int):
        return _get_integer_pointer(value)
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.dtype == np.float64):
            raise TypeError("LAPACK needs C-ordered float64 arrays")
        return value.ctypes.data
    return ctypes.byref(ctypes.c_double(value)) if isinstance(value, float) else value


def _call_routine(library: str, name: str, *arguments: Any) -> None:
    _load_routine(library, name, len(arguments))(*map(_to_pointer, arguments))


def _dispatch_to_torch[Function: Callable[..., Any]](
    tensor_function: Callable[..., Any],
) -> Callable[[Function], Function]:
    """Decorate a routine so that `tensor_function` runs instead if the first argument is a tensor."""

    def decorate_routine(function: Function) -> Function:
        @wraps(function)
        def dispatch_call(first: Any, *others: Any, **named: Any) -> Any:
            return (function if isinstance(first, np.ndarray) else tensor_function)(first, *others, **named)

        return cast(Function, dispatch_call)

    return decorate_routine


@_dispatch_to_torch(torch_linalg.copy_matrix)
def copy_matrix(K: Array) -> Array:
    return np.array(K, np.float64, order="C")


@_dispatch_to_torch(torch_linalg.add_diagonal)
def add_diagonal(K: Array, values: Array | float) -> None:
    K.flat[:: len(K) + 1] += values


def symmetrize_lower(lower: Array) -> Array:
    """Build the symmetric matrix with this lower triangle."""
    xp = get_array_namespace(lower)
    symmetric: Array = xp.tril(lower) + xp.tril(lower, k=-1).T
    return symmetric


def compute_product(A: Array, B: Array) -> Array:
    """Compute A B for a thin B. B and the result are on the host, and A may be on a device."""
    return to_numpy(A @ to_same_device(A, B))


@_dispatch_to_torch(torch_linalg.try_cholesky)
def try_cholesky(K: Array) -> bool:
    """Overwrite the lower triangle of K with L, where L L' = K. False if K is not positive definite."""
    info = ctypes.c_int64()
    _call_routine("lapack", "dpotrf", b"U", len(K), K, len(K), ctypes.byref(info))
    return info.value == 0 and bool(np.isfinite(K.diagonal()).all())


def factorize_cholesky(K: Array) -> Array:
    """Return L in the lower triangle of a copy of K. Jitter is added if rounding has made K indefinite."""
    mean_diagonal = float(abs(K.diagonal()).mean())
    for jitter in (0, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5, 1e-3):
        L = copy_matrix(K)
        if jitter:
            add_diagonal(L, jitter * mean_diagonal)
        if try_cholesky(L):
            return L
    cause = (
        "holds values that are not finite" if not np.isfinite(to_numpy(K)).all() else "is zero or not positive definite"
    )
    raise SolveError(f"The matrix of unit values {cause}. Check the scale of the data, or raise `alpha`.")


def invert_factor(L: Array) -> None:
    """Overwrite the factor L with the lower triangle of (L L')^-1."""
    _call_routine("lapack", "dpotri", b"U", len(L), L, len(L), ctypes.byref(ctypes.c_int64()))


@_dispatch_to_torch(torch_linalg.compute_inverse_diagonal)
def compute_inverse_diagonal(L: Array) -> Array:
    """Compute the diagonal of (L L')^-1. L is overwritten."""
    _call_routine("lapack", "dtrtri", b"U", b"N", len(L), L, len(L), ctypes.byref(ctypes.c_int64()))
    inverse_factor = np.tril(L)
    diagonal: Array = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
    return diagonal


@_dispatch_to_torch(torch_linalg.solve_lower)
def solve_lower(L: Array, B: Array) -> Array:
    """Overwrite B, of shape (rows, n), with B L'^-1: each row b becomes L^-1 b."""
    _call_routine("blas", "dtrsm", b"L", b"U", b"T", b"N", len(L), len(B), 1.0, L, len(L), B, len(L))
    return B


@_dispatch_to_torch(torch_linalg.solve_upper)
def solve_upper(L: Array, B: Array) -> Array:
    """Overwrite B, of shape (rows, n), with B L^-1: each row b becomes L'^-1 b."""
    _call_routine("blas", "dtrsm", b"L", b"U", b"N", b"N", len(L), len(B), 1.0, L, len(L), B, len(L))
    return B


def solve_cholesky(L: Array, B: Array) -> Array:
    """Compute (L L')^-1 B, for B of shape (n, target_count)."""
    return solve_upper(L, solve_lower(L, copy_matrix(B.T))).T


@_dispatch_to_torch(torch_linalg.subtract_product)
def subtract_product(C: Array, A: Array, B: Array) -> None:
    """C -= A B."""
    (m, k), n = A.shape, B.shape[1]
    _call_routine("blas", "dgemm", b"N", b"N", n, m, k, -1.0, B, n, A, k, 1.0, C, n)


@_dispatch_to_torch(torch_linalg.add_gram)
def add_gram(lower: Array, scale: float, B: Array, retained_fraction: float = 1.0) -> None:
    """lower = retained_fraction lower + scale B' B on the lower triangle, for B of shape (k, n)."""
    k, n = B.shape
    _call_routine(
        "blas", "dsyrk", b"U", b"N", n, k, float(scale), np.ascontiguousarray(B), n, float(retained_fraction), lower, n
    )
