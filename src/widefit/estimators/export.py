"""Export of a fitted estimator to ONNX."""

from typing import Any

from widefit.estimators.base import NetworkEstimator
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.meta.base import unwrap_estimators
from widefit.estimators.online import OnlineEstimator
from widefit.estimators.regressor import NetworkRegressor
from widefit.utils.errors import InputError
from widefit.utils.files import PathLike, open_atomic_writer
from widefit.utils.optional import import_optional_dependency


def export_onnx(model: Any, path: PathLike) -> None:
    """Write a fitted model as an ONNX graph from raw columns to predictions.

    The graph has one input per column, or a single matrix ``X`` if the model was fitted on a numeric array. Its outputs
    are ``prediction`` and, for a classifier, ``probabilities``. Intervals are not exported.

    Parameters
    ----------
    model : estimator
        A fitted widefit regressor or classifier, alone or inside `Certified`, `Monitored` or ``FrozenEstimator``.
    path : str or path-like
        The output file. A failure leaves an existing file unchanged.

    Raises
    ------
    InputError
        If the extra ``onnx`` is not installed, or if the model is not fitted, is of another type, has grid units or
        exceeds the 2 GB limit of ONNX.
    """
    import_optional_dependency("onnx", "onnx", "ONNX export")
    from widefit.export.onnx_model import ExportedMember, to_onnx

    estimators, members = unwrap_estimators(model), []
    for estimator in estimators:
        name = type(estimator).__name__
        if not isinstance(estimator, NetworkEstimator) or not hasattr(estimator, "predict"):
            raise InputError(
                f"A {name} cannot be exported. Pass a fitted widefit regressor or classifier, alone or inside "
                "Certified or Monitored. Export the members of an ensemble separately."
            )
        if not hasattr(estimator, "network_"):
            raise InputError(f"This {name} is not fitted yet. Call `fit` before exporting it.")
        if isinstance(estimator, BatchEstimator):
            estimator.check_shareable()
        schema = estimator.get_stored_schema() if isinstance(estimator, OnlineEstimator) else estimator.schema_
        members.append(ExportedMember(schema, estimator.network_, getattr(estimator, "classes_", None)))
    classes = members[0].classes if len(members) == 1 else getattr(model, "classes_", None)
    first = estimators[0]
    is_single_output = first.is_single_output_ if isinstance(first, NetworkRegressor) else True
    serialized = to_onnx(members, classes, is_single_output)
    with open_atomic_writer(path) as stream:
        stream.write(serialized)
