"""Parameter validation. A check returns the converted value, or raises an `InputError` that names the parameter."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.errors import InputError

_ARRAY_DESCRIPTIONS = (
    "a finite number",
    "a finite array of shape (units,)",
    "a finite matrix of shape (units, columns)",
)


def create_parameter_error(name: str, value: Any, allowed: str) -> InputError:
    """Return the error for an invalid value. `allowed` describes the valid ones, as in "an integer >= 1"."""
    return InputError(f"{name}={value!r} is not valid. Use {allowed}.")


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_choice[Option](name: str, value: Option, options: Collection[Option]) -> Option:
    """Check that `value` is among `options`, which are strings or None."""
    if not (value is None or isinstance(value, str)) or value not in options:
        raise create_parameter_error(name, value, "one of " + ", ".join(map(repr, options)))
    return value


def check_positive_int(name: str, value: Any, alternative: str = "") -> int:
    """Check for an integer >= 1. `alternative` ends the error message, as in ", or None"."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise create_parameter_error(name, value, "an integer >= 1" + alternative)
    return int(value)


def check_nonnegative_float(name: str, value: Any, alternative: str = "") -> float:
    """Check for a finite number >= 0. `alternative` ends the error message, as in ", or None"."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise create_parameter_error(name, value, "a finite number >= 0" + alternative)
    return float(value)


def check_finite_array(name: str, value: Any, dimension_count: int) -> Array:
    """Check for a nonempty finite array of 0, 1 or 2 dimensions.

    The result is a copy, so that a model does not share memory with the user's array. It is float32 if `value` is,
    and otherwise float64.
    """
    try:
        array = np.array(value, np.float32 if getattr(value, "dtype", None) == np.float32 else np.float64)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != dimension_count or not array.size or not np.isfinite(array).all():
        subject = name if dimension_count else f"{name}={value!r}"
        raise InputError(f"{subject} is not valid. Use {_ARRAY_DESCRIPTIONS[dimension_count]}.")
    return array


def check_positive_scalar(name: str, value: Any) -> float:
    """Check for a finite number > 0."""
    if not check_finite_array(name, value, 0) > 0:
        raise create_parameter_error(name, value, "a number > 0")
    return float(value)


def check_fraction(name: str, value: Any) -> float:
    """Check for a number in the open interval (0, 1)."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise create_parameter_error(name, value, "a number between 0 and 1, such as 0.9")
    return float(value)


def check_positive_int_or_auto(name: str, value: Any) -> int | None:
    """Check for an integer >= 1, or return None for "auto"."""
    return None if _is_auto(value) else check_positive_int(name, value, ", or 'auto'")


def check_nonnegative_float_or_auto(name: str, value: Any) -> float | None:
    """Check for a finite number >= 0, or return None for "auto"."""
    return None if _is_auto(value) else check_nonnegative_float(name, value, ", or 'auto'")


def check_n_jobs(value: Any) -> int | None:
    """Check for a nonzero integer or None."""
    if value is not None and (not isinstance(value, Integral) or value == 0):
        raise create_parameter_error("n_jobs", value, "a thread count, or None or -1 for all cores")
    return None if value is None else int(value)


def create_random_generator(random_state: Any) -> np.random.Generator:
    """Return a generator for a `random_state` that is a seed, a Generator, a RandomState or None."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        allowed = "an integer >= 0, a NumPy generator or None"
        raise create_parameter_error("random_state", random_state, allowed) from error
