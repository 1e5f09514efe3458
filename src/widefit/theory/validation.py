"""Checks that arguments are within a theorem's domain."""

import math

from widefit.utils.errors import InputError


def check_condition(is_satisfied: bool, condition: str, **values: float) -> None:
    """Raise an `InputError` that states `condition` and the offending `values`, unless `is_satisfied`."""
    if not is_satisfied:
        assignments = ", ".join(f"{name}={value!r}" for name, value in values.items())
        raise InputError(f"This result holds only for {condition}, but {assignments}.")


def check_probabilities(**values: float) -> None:
    for name, value in values.items():
        check_condition(0 < value < 1, f"0 < {name} < 1", **{name: value})


def check_positive(**values: float) -> None:
    for name, value in values.items():
        check_condition(0 < value < math.inf, f"finite {name} > 0", **{name: value})


def check_minimum(minimum: float, /, **values: float) -> None:
    for name, value in values.items():
        check_condition(minimum <= value < math.inf, f"finite {name} >= {minimum}", **{name: value})
