"""BLAS and LAPACK routines for Numba-compiled callers. `lapack.py` has the ones for Python callers.

Matrices are C-ordered float64, whose lower triangle LAPACK reads as an upper one. Scalars are passed by address, so
each function takes `slots`, an int64 array of SLOT_COUNT elements to store them in.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile

SLOT_COUNT = 8


def _link_routine(library: str, name: str, argument_count: int) -> Any:
    """Link a routine by name and not by address, so that Numba can cache its callers."""
    add_symbol(f"widefit_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(f"widefit_{name}", types.void(*[types.uintp] * argument_count))


_dsyrk = _link_routine("blas", "dsyrk", 10)
_dsymm = _link_routine("blas", "dsymm", 12)
_dpotrf = _link_routine("lapack", "dpotrf", 5)
_dpotri = _link_routine("lapack", "dpotri", 5)
_dpotrs = _link_routine("lapack", "dpotrs", 8)
_N, _T, _U, _R = map(ord, "NTUR")


@jit_compile()
def _store_int(slots: Array, index: int, value: Any) -> Any:
    """Store an integer or a character, and return its address. On a little-endian machine an int64 serves as either.

    Callers cast their constants, or Numba would compile a version for each.
    """
    slots[index] = value
    return slots.ctypes.data + np.uintp(8 * index)


@jit_compile()
def _store_float(slots: Array, index: int, value: float) -> Any:
    return _store_int(slots, index, np.float64(value).view(np.int64))


@jit_compile()
def update_gram(slots: Array, out: Array, alpha: float, B: Array, beta: float, is_row_gram: Any) -> None:
    """Set the lower triangle of `out` to beta out + alpha B B' if `is_row_gram`, else to beta out + alpha B' B."""
    n, k = _store_int(slots, 0, len(out)), _store_int(slots, 1, B.size // len(out))
    stride, upper = _store_int(slots, 2, B.shape[1]), _store_int(slots, 3, np.int64(_U))
    transpose = _store_int(slots, 4, _T if is_row_gram else _N)
    alpha_address, beta_address = _store_float(slots, 5, alpha), _store_float(slots, 6, beta)
    _dsyrk(upper, transpose, n, k, alpha_address, B.ctypes.data, stride, beta_address, out.ctypes.data, n)


@jit_compile()
def multiply_symmetric(slots: Array, alpha: float, lower: Array, B: Array, out: Array) -> None:
    """Set `out` to alpha S B, where `lower` has the lower triangle of a symmetric S."""
    n, k = _store_int(slots, 0, len(B)), _store_int(slots, 1, B.shape[1])
    side, upper = _store_int(slots, 2, np.int64(_R)), _store_int(slots, 3, np.int64(_U))
    alpha_address, zero = _store_float(slots, 4, alpha), _store_float(slots, 5, 0.0)
    _dsymm(side, upper, k, n, alpha_address, lower.ctypes.data, n, B.ctypes.data, k, zero, out.ctypes.data, k)


@jit_compile()
def invert_and_solve(slots: Array, K: Array, A: Array) -> float:
    """Overwrite the m x m matrix K with its inverse, and each row y of A with K^-1 y.

    Return log det K / (2 m), or NaN if K is not positive definite.
    """
    upper, m = _store_int(slots, 0, np.int64(_U)), _store_int(slots, 1, len(K))
    right_side_count, info = _store_int(slots, 2, len(A)), _store_int(slots, 3, np.int64(0))
    _dpotrf(upper, m, K.ctypes.data, m, info)
    if slots[3]:
        return np.nan
    log_determinant = 0.0
    for i in range(len(K)):
        log_determinant += np.log(K[i, i]) / len(K)
    _dpotrs(upper, m, right_side_count, K.ctypes.data, m, A.ctypes.data, m, info)
    _dpotri(upper, m, K.ctypes.data, m, info)
    return log_determinant
