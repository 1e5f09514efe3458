"""Compilation with Numba.

Numba's cache detects edits only to a function's own file. After editing a function that is called from another file,
such as those in `backends/fast_exp.py`, delete the `__pycache__` directories.
"""

from collections.abc import Callable
from typing import Any, cast

import numba


def jit_compile[Function: Callable[..., Any]](*fastmath: str, hold_gil: bool = False) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function on first use, with the LLVM floating-point flags `fastmath`.

    The function releases the GIL. Set `hold_gil` if it runs for less time than reacquiring the GIL takes.
    """
    options = {"nogil": not hold_gil, "error_model": "numpy", "fastmath": set(fastmath)}

    def compile_function(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # no cache directory is writable
            return cast(Function, numba.njit(**options)(function))

    return compile_function
