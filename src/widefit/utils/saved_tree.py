"""Validating readers for the tree of JSON values and arrays that a model file holds.

They raise `ValueError`, which `load` reports as a damaged file.
"""

from typing import Any

import numpy as np

from widefit.utils.arrays import Array

type Tree = dict[str, Any]


def require_valid(condition: Any, field_name: str) -> None:
    """Raise an error that names `field_name` unless `condition` holds."""
    if not condition:
        raise ValueError(f"invalid {field_name}")


def read_array(tree: Tree, key: str, *shape: int | None, dtype: Any = np.float64, allow_nan: bool = False) -> Array:
    """Read a finite array of the given `shape`, in which None matches any length."""
    value: Array = tree[key]
    require_valid(isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == len(shape), key)
    require_valid(all(expected in (None, actual) for expected, actual in zip(shape, value.shape, strict=True)), key)
    require_valid((np.isfinite(value) | (allow_nan & np.isnan(value))).all(), key)
    return value


def read_count(tree: Tree, key: str) -> int:
    """Read a non-negative integer that fits in int64."""
    value: int = tree[key]
    require_valid(isinstance(value, int) and 0 <= value < 2**63, key)
    return value


def read_number(tree: Tree, key: str) -> float:
    """Read a finite number."""
    value: float = tree[key]
    require_valid(isinstance(value, int | float) and np.isfinite(float(value)), key)
    return value
