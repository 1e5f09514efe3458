"""Enumerate the public API, for the reference in `conf.py` and for `tests/test_docstrings.py`."""

import inspect
from functools import cached_property
from importlib import import_module
from pkgutil import resolve_name

PUBLIC_MODULES = ("widefit", "widefit.io", "widefit.report", "widefit.theory")

# Returned by public functions or held in fitted attributes, but not exported.
RESULT_TYPES = (
    "widefit.certificates.comparison.ConstantComparison",
    "widefit.conformal.calibration_set.CalibrationSet",
    "widefit.conformal.prediction.PredictionWithInterval",
    "widefit.conformal.prediction.Interval",
    "widefit.estimators.meta.monitored.PrequentialPrediction",
    "widefit.estimators.summary.ColumnSummary",
    "widefit.estimators.table_files.reading.LabeledTable",
    "widefit.estimators.table_files.training.TrainingTable",
    "widefit.inspection.partial_dependence.PartialDependence",
    "widefit.model_selection.learning_curve.RangeEstimate",
    "widefit.solvers.solution.MemberSummary",
    "widefit.training.pruning.selection.PruningReport",
)

# These packages export only values of `units`, `penalty` and `algorithm`. Their constructors are public, and their
# methods implement internal interfaces.
_PARAMETER_PACKAGES = ("widefit.network.", "widefit.online.", "widefit.solvers.")


def list_exports(module_name):
    """Map the qualified name of each class and function in a module's `__all__` to the object."""
    module = import_module(module_name)
    exports = {f"{module_name}.{name}": getattr(module, name) for name in sorted(getattr(module, "__all__", ()))}
    return {name: symbol for name, symbol in exports.items() if not inspect.ismodule(symbol)}


def list_result_types():
    """Map the qualified name of each result type to the class."""
    return {name: resolve_name(name) for name in RESULT_TYPES}


def list_members(cls):
    """Map the name of each public method and property that widefit defines for a class to the defining class."""
    if cls.__module__.startswith(_PARAMETER_PACKAGES):
        return {}
    members = {}
    for name in dir(cls):
        member, owner = getattr(cls, name, None), next(base for base in cls.__mro__ if name in vars(base))
        if isinstance(member, property | cached_property):
            module_name = owner.__module__
        elif inspect.isfunction(member) or inspect.ismethod(member):
            module_name = member.__module__  # scikit-learn adds methods such as `set_fit_request` to subclasses
        else:
            continue
        if not name.startswith("_") and module_name.startswith("widefit."):
            members[name] = owner
    return members
