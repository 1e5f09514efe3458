"""Saved names of the estimators, of the classes of parameter values, and of their parameters."""

from typing import Any

import numpy as np

from widefit.network.units.specs import Grid, Sigmoid, Softmax, Wavelet
from widefit.online.revesz import Revesz
from widefit.online.rls import RecursiveLeastSquares
from widefit.online.sgd import SGD, SPSA, Potential, Sign
from widefit.solvers.penalties.specs import Group, L1Ball
from widefit.utils.saved_tree import Tree

# Saved class names, with their saved parameters. The parameters are public, so their Python names are the same.
# `device` is omitted, because the file may be loaded on a machine without that device.
_ESTIMATOR_PARAMETERS = {
    "Certified": ("confidence", "coverage", "method", "n_jobs", "random_state"),
    "Monitored": ("clip", "confidence", "coverage", "measure", "until"),
    "OnlineClassifier": ("algorithm", "n_jobs", "n_units", "random_state", "units"),
    "OnlineRegressor": ("algorithm", "n_jobs", "n_units", "random_state", "units"),
    "WideClassifier": (
        "alpha",
        "class_weight",
        "effort",
        "n_components",
        "n_jobs",
        "n_units",
        "random_state",
        "sketch",
        "units",
        "verbose",
    ),
    "WideFeatures": ("effort", "n_components", "n_jobs", "n_units", "random_state", "sketch", "units", "verbose"),
    "WideRegressor": (
        "alpha",
        "effort",
        "n_components",
        "n_jobs",
        "n_units",
        "penalty",
        "random_state",
        "sketch",
        "units",
        "verbose",
    ),
}
_PARAMETER_CLASSES: dict[str, tuple[type, tuple[str, ...]]] = {
    "Sigmoid": (Sigmoid, ("scale", "weights", "biases")),
    "Softmax": (Softmax, ("B", "centres")),
    "Wavelet": (Wavelet, ("centres", "dilations")),
    "Grid": (Grid, ("box", "cells")),
    "L1Ball": (L1Ball, ("radius", "intercept")),
    "Group": (Group, ("groups",)),
    "LeastSquares": (RecursiveLeastSquares, ()),
    "Potential": (Potential, ("lambdas", "step")),
    "Sign": (Sign, ("lambdas", "step", "decay")),
    "SGD": (SGD, ("loss", "step", "decay", "radius", "average", "frozen")),
    "SPSA": (SPSA, ("loss", "step", "decay", "radius", "average", "frozen", "perturbation")),
    "Revesz": (Revesz, ("radius",)),
}
# By saved class name, the parameters above that were added after format 1, each with its value for a file that lacks
# it. The value is a literal, because a constructor's default may change. Every other parameter is mandatory.
_ADDED_PARAMETER_DEFAULTS: dict[str, dict[str, Any]] = {}


def write_parameter_value(value: Any) -> Any:
    """Convert a parameter value to JSON values and arrays."""
    for name, (parameter_class, keys) in _PARAMETER_CLASSES.items():
        if type(value) is parameter_class:
            return {"object": name, "fields": {key: write_parameter_value(getattr(value, key)) for key in keys}}
    if isinstance(value, dict):  # JSON would convert its keys to strings
        return {"pairs": list(value.items())}
    if isinstance(value, list | tuple | range):
        return list(map(write_parameter_value, value))
    is_frame_or_series = hasattr(value, "columns") or hasattr(value, "name")
    return np.asarray(value, float) if is_frame_or_series else value


def read_parameter_value(value: Any) -> Any:
    """Invert `write_parameter_value`. Only the classes in `_PARAMETER_CLASSES` are instantiated."""
    if not isinstance(value, dict):
        return value
    if "pairs" in value:
        return dict(value["pairs"])
    parameter_class, keys = _PARAMETER_CLASSES[value["object"]]
    fields = _ADDED_PARAMETER_DEFAULTS.get(value["object"], {}) | value["fields"]
    return parameter_class(**{key: fields[key] for key in keys})


def write_parameters(estimator_name: str, parameters: dict[str, Any]) -> Tree:
    """Return the keys "estimator" and "parameters" of an estimator's tree."""
    saved = {key: write_parameter_value(parameters[key]) for key in _ESTIMATOR_PARAMETERS[estimator_name]}
    if not isinstance(saved.get("random_state"), int | np.integer | None):
        saved["random_state"] = None  # a generator's state has advanced since the fit
    return {"estimator": estimator_name, "parameters": saved}


def read_parameters(tree: Tree) -> dict[str, Any]:
    """Return the constructor arguments in an estimator's tree."""
    saved = _ADDED_PARAMETER_DEFAULTS.get(tree["estimator"], {}) | tree["parameters"]
    return {key: read_parameter_value(saved[key]) for key in _ESTIMATOR_PARAMETERS[tree["estimator"]]}
