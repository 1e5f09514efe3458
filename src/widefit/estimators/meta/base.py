"""The base class of `Certified` and `Monitored`, and the functions that unwrap a model."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags

from widefit.certificates.certificate import Certificate
from widefit.data.schema import Schema, merge_columns
from widefit.serialization.container import write_tree
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.files import PathLike
from widefit.utils.saved_tree import Tree

_DELEGATED_TAGS = "estimator_type", "classifier_tags", "regressor_tags", "input_tags", "target_tags"


def delegate_attribute(name: str) -> property:
    """Return a property of a wrapper that reads the attribute `name` of its first fitted estimator."""
    return property(
        lambda self: getattr(self.get_fitted_estimators(deep=False)[0], name), doc=f"`{name}` of the wrapped estimator."
    )


class BaseWrapper(MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A meta-estimator that predicts the mean of its fitted estimators and has the scikit-learn tags of `estimator`.

    A subclass implements `_get_members`, `_to_tree` and `_from_tree`.
    """

    estimator: Any
    confidence: float
    coverage: float
    _certificate: Certificate | None = None  # from calibration rows; kept after the model changes
    _group_hashes: Array | None = None  # of the training groups, unless the members store them

    feature_names_in_ = delegate_attribute("feature_names_in_")
    n_features_in_ = delegate_attribute("n_features_in_")
    schema_ = delegate_attribute("schema_")

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self.estimator)
        return replace(super().__sklearn_tags__(), **{name: getattr(tags, name) for name in _DELEGATED_TAGS})

    def _check_probabilities(self) -> tuple[float, float]:
        """Return the validated `confidence` and `coverage`."""
        confidence = validation.check_fraction("confidence", self.confidence)
        return confidence, validation.check_fraction("coverage", self.coverage)

    def _get_members(self) -> list[Any]:
        raise NotImplementedError

    def _to_tree(self) -> Tree:
        raise NotImplementedError

    def get_fitted_estimators(self, deep: bool = True) -> list[Any]:
        """Return the estimators whose predictions this model averages.

        Parameters
        ----------
        deep : bool, default=True
            Whether to unwrap a nested `Certified`, `Monitored` or `FrozenEstimator` too. Any other meta-estimator,
            such as a pipeline or an ensemble, is returned as it is.

        Returns
        -------
        list of estimator
            One estimator, or one for each fold of CV+. They are not copies. A `Monitored` that has learned no row
            returns its `estimator` parameter.

        Raises
        ------
        NotFittedError
            If this is a `Certified` that is not fitted.
        """
        members = self._get_members()
        return [estimator for member in members for estimator in unwrap_estimators(member)] if deep else members

    @property
    def feature_importances_(self) -> Array:
        """The mean of the fitted estimators' importances, an estimate of shape (n_features,)."""
        return np.asarray(np.mean([member.feature_importances_ for member in self._get_members()], axis=0))

    def predict(self, X: Any) -> Array:
        """Predict with the fitted estimator, or with the mean of several estimators' predictions or probabilities.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs, in any form that the wrapped estimator accepts.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            Predicted targets or class labels.
        """
        members = self._get_members()
        return np.asarray(members[0].predict(X)) if len(members) == 1 else self._average_predictions(X)

    def _average_predictions(self, X: Any) -> Array:
        return np.asarray(np.mean([member.predict(X) for member in self._get_members()], axis=0))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the coefficient of determination of a regressor.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            True targets or class labels.
        sample_weight : array-like of shape (n_rows,), default=None
            Weights of the rows.

        Returns
        -------
        float
            The score; higher is better.
        """
        metric = accuracy_score if hasattr(self, "classes_") else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def save(self, path: PathLike) -> None:
        """Write the wrapper and its estimators to one model file, which `widefit.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write. A failure leaves an existing file unchanged.

        Raises
        ------
        InputError
            If the wrapped estimator is not one of widefit's.
        """
        write_tree(path, self._to_tree())


def get_calibration_history(model: Any) -> tuple[Certificate | None, Array | None]:
    """Return a wrapper's latest certificate from calibration rows, and the hashes of its training groups."""
    return (model._certificate, model._group_hashes) if isinstance(model, BaseWrapper) else (None, None)


def unwrap_estimators(model: Any) -> list[Any]:
    """Return `model.get_fitted_estimators()` for a wrapper, frozen or not, and `[model]` for any other model."""
    if isinstance(model, FrozenEstimator):
        return unwrap_estimators(model.estimator)
    return model.get_fitted_estimators() if isinstance(model, BaseWrapper) else [model]


def unwrap_first_estimator(model: Any) -> Any:
    """Return the first of `unwrap_estimators(model)`."""
    return unwrap_estimators(model)[0]


def merge_member_schemas(*models: Any) -> Schema:
    """Return a schema with the categories of all estimators in `models`.

    A column in which one estimator saw no value gets the type that the others inferred.
    """
    schemas: list[Schema] = [member.schema_ for model in models for member in unwrap_estimators(model)]
    columns = (
        merge_columns([column for column in versions if column.kind != "category"][:1] or versions)
        for versions in zip(*(schema.columns for schema in schemas), strict=True)
    )
    return replace(schemas[0], columns=tuple(columns))
