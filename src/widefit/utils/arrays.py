"""The array type alias and small array helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def generate_slices(length: int, max_size: int) -> list[slice]:
    """Return consecutive slices of at most `max_size` elements that cover `range(length)`."""
    return [slice(start, min(start + max_size, length)) for start in range(0, length, max_size)]


def to_dense(X: Any) -> Array:
    """Return a dense or sparse matrix as a C-contiguous array, without a copy if it already is one."""
    return np.ascontiguousarray(X if isinstance(X, np.ndarray) else X.toarray())


def compute_rms(values: Array) -> Array:
    """Return the root mean square along axis 0, without overflow or underflow. It is 0 if there are no rows."""
    # Scaling by a power of two is exact, so the result equals the direct formula's wherever that is in range.
    exponent = np.frexp(np.abs(values).max(axis=0, initial=0, where=np.isfinite(values)))[1]
    mean_square = (np.ldexp(values, -exponent) ** 2).sum(axis=0) / max(len(values), 1)
    rms: Array = np.ldexp(np.sqrt(mean_square), exponent)
    return rms
