"""Wide one-hidden-layer networks for tables, with nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widefit import io as io
    from widefit import report as report
    from widefit import theory as theory
    from widefit.certificates.certificate import Certificate as Certificate
    from widefit.estimators.certify import certify as certify
    from widefit.estimators.classifier import WideClassifier as WideClassifier
    from widefit.estimators.export import export_onnx as export_onnx
    from widefit.estimators.load import load as load
    from widefit.estimators.meta.certified import Certified as Certified
    from widefit.estimators.meta.monitored import Monitored as Monitored
    from widefit.estimators.online_classifier import OnlineClassifier as OnlineClassifier
    from widefit.estimators.online_regressor import OnlineRegressor as OnlineRegressor
    from widefit.estimators.regressor import WideRegressor as WideRegressor
    from widefit.estimators.summary import ModelSummary as ModelSummary
    from widefit.estimators.table_files.prediction import write_predictions as write_predictions
    from widefit.estimators.table_files.reading import read_labeled_table as read_labeled_table
    from widefit.estimators.table_files.streaming import StreamLearner as StreamLearner
    from widefit.estimators.table_files.streaming import StreamStatus as StreamStatus
    from widefit.estimators.table_files.training import open_training_table as open_training_table
    from widefit.estimators.transformer import WideFeatures as WideFeatures
    from widefit.experiment_design.sample_size import Plan as Plan
    from widefit.experiment_design.sample_size import plan as plan
    from widefit.network.units.specs import Grid as Grid
    from widefit.network.units.specs import Sigmoid as Sigmoid
    from widefit.network.units.specs import Softmax as Softmax
    from widefit.network.units.specs import Wavelet as Wavelet
    from widefit.online.revesz import Revesz as Revesz
    from widefit.online.sgd import SGD as SGD
    from widefit.online.sgd import SPSA as SPSA
    from widefit.online.sgd import Potential as Potential
    from widefit.online.sgd import Sign as Sign
    from widefit.solvers.penalties.specs import Group as Group
    from widefit.solvers.penalties.specs import L1Ball as L1Ball
    from widefit.utils.errors import InputError as InputError
    from widefit.utils.errors import ModelFileError as ModelFileError
    from widefit.utils.errors import OutlierWarning as OutlierWarning
    from widefit.utils.errors import RowError as RowError
    from widefit.utils.errors import SolveError as SolveError
    from widefit.utils.errors import WidefitError as WidefitError

__version__ = "0.1.0.dev0"

# Imported on first use, so that `widefit --help` imports neither scikit-learn nor Numba. The list above is for mypy.
_EXPORTS = {
    "certificates.certificate": ["Certificate"],
    "estimators.certify": ["certify"],
    "estimators.classifier": ["WideClassifier"],
    "estimators.export": ["export_onnx"],
    "estimators.load": ["load"],
    "estimators.meta.certified": ["Certified"],
    "estimators.meta.monitored": ["Monitored"],
    "estimators.online_classifier": ["OnlineClassifier"],
    "estimators.online_regressor": ["OnlineRegressor"],
    "estimators.regressor": ["WideRegressor"],
    "estimators.summary": ["ModelSummary"],
    "estimators.table_files.prediction": ["write_predictions"],
    "estimators.table_files.reading": ["read_labeled_table"],
    "estimators.table_files.streaming": ["StreamLearner", "StreamStatus"],
    "estimators.table_files.training": ["open_training_table"],
    "estimators.transformer": ["WideFeatures"],
    "experiment_design.sample_size": ["Plan", "plan"],
    "network.units.specs": ["Grid", "Sigmoid", "Softmax", "Wavelet"],
    "online.revesz": ["Revesz"],
    "online.sgd": ["Potential", "SGD", "SPSA", "Sign"],
    "solvers.penalties.specs": ["Group", "L1Ball"],
    "utils.errors": ["InputError", "ModelFileError", "OutlierWarning", "RowError", "SolveError", "WidefitError"],
}
_DEFINING_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = [*_DEFINING_MODULES, "theory"]


def __getattr__(name: str) -> Any:
    if name in ("io", "report", "theory"):
        return import_module(f"widefit.{name}")
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'widefit' has no attribute {name!r}")
    return getattr(import_module(f"widefit.{_DEFINING_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
