"""Load an estimator from a model file."""

import warnings
from typing import Any

import pyarrow as pa

from widefit.estimators.base import NetworkEstimator
from widefit.estimators.classifier import WideClassifier
from widefit.estimators.meta.base import unwrap_estimators
from widefit.estimators.meta.certified import Certified
from widefit.estimators.meta.monitored import Monitored
from widefit.estimators.online_classifier import OnlineClassifier
from widefit.estimators.online_regressor import OnlineRegressor
from widefit.estimators.regressor import WideRegressor
from widefit.estimators.transformer import WideFeatures
from widefit.serialization.container import create_damaged_file_error, read_tree
from widefit.utils.files import PathLike
from widefit.utils.saved_tree import require_valid

_ESTIMATOR_TYPES: dict[str, type[NetworkEstimator | Certified | Monitored]] = {
    "Certified": Certified,
    "Monitored": Monitored,
    "OnlineClassifier": OnlineClassifier,
    "OnlineRegressor": OnlineRegressor,
    "WideClassifier": WideClassifier,
    "WideFeatures": WideFeatures,
    "WideRegressor": WideRegressor,
}


def _read_estimator(tree: Any) -> Any:
    return _ESTIMATOR_TYPES[tree["estimator"]]._from_tree(tree, _read_estimator)


def _validate_model(model: Any) -> None:
    """Use the model once, so that parts that are valid but inconsistent with each other fail now, at load time."""
    members = unwrap_estimators(model)
    schema = members[0].schema_
    require_valid(all(member.schema_.column_names == schema.column_names for member in members), "members")
    nulls = [pa.nulls(1, pa.float64() if column.kind == "number" else pa.string()) for column in schema.columns]
    row = pa.table(nulls, schema.column_names)
    with warnings.catch_warnings(action="ignore"):
        for estimator in (model, *members):
            str(getattr(estimator, "certificate_", None))
            str(getattr(estimator, "pruning_", None))
        if isinstance(model, Certified):
            has_classes = hasattr(model, "classes_")
            require_valid(all(hasattr(member, "classes_") == has_classes for member in members), "classes")
            (model.predict_set if has_classes else model.predict_interval)(row)
            model.predict(row)


def load(path: PathLike) -> Any:
    """Load an estimator that `save` wrote. Unlike a pickle, a model file cannot execute code.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        A fitted estimator of the saved class.

    Raises
    ------
    ModelFileError
        If the file is corrupt, is not a model file, or has a newer format.

    Examples
    --------
    >>> import widefit as wf
    >>> wf.WideClassifier(effort="fast").fit([[0], [1], [8], [9]], ["a", "a", "b", "b"]).save("model.wf")
    >>> wf.load("model.wf").classes_.tolist()
    ['a', 'b']
    """
    tree = read_tree(path)
    try:
        model = _read_estimator(tree)
        _validate_model(model)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise create_damaged_file_error(path, error) from error
    return model
