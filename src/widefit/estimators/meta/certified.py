"""`Certified`: any estimator, with conformal prediction and a certificate."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if

from widefit.certificates.certificate import Certificate, ClassCoverage, format_percent
from widefit.certificates.class_metrics import ClassMetrics
from widefit.conformal.calibration_set import CalibrationSet
from widefit.conformal.normalizer import ResidualNormalizer
from widefit.conformal.prediction import Interval, PredictionWithInterval
from widefit.conformal.quantiles import compute_bonferroni_coverage, compute_min_marginal_row_count
from widefit.estimators.base import EstimatorReader, NetworkEstimator
from widefit.estimators.batch import FitTableMixin
from widefit.estimators.meta.base import BaseWrapper, unwrap_first_estimator
from widefit.estimators.meta.calibration import CalibratedMembers
from widefit.estimators.meta.fitting import CertifiedFit, fit_certified
from widefit.estimators.meta.imputation import InputImputer
from widefit.estimators.meta.members import (
    CertifiedMember,
)
from widefit.serialization import calibration
from widefit.serialization.network import read_labels, write_labels
from widefit.serialization.parameters import read_parameters, write_parameters
from widefit.training.out_of_core import OutOfCoreData, warn_of_outliers
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.saved_tree import Tree, read_array, require_valid

_STALE_MESSAGE = "The model was refitted or updated, so its certificate and intervals were dropped."
_RECERTIFY_HINT = "Certify it again on new rows, with Certified(model, method='prefit').fit(X, y)."


def _require_estimator_method[Method](name: str) -> Callable[[Method], Method]:
    return available_if(lambda self: hasattr(self.estimator, name))  # type: ignore[no-any-return]


class Certified(FitTableMixin, BaseWrapper):
    """Fit any scikit-learn regressor or classifier, with conformal intervals or sets and bounds on its error.

    Parameters
    ----------
    estimator : estimator
        The regressor or classifier. It is cloned, or copied if it is prefit.
    confidence : float, default=0.95
        The probability, over the calibration rows, that each statement of the certificate is true.
    coverage : float, default=0.9
        The fraction of future errors that the certificate bounds, and the default coverage of intervals and sets.
    method : {"auto", "holdout", "cv", "prefit"}, default="auto"
        "holdout" trains on four fifths of the rows, calibrates on the others and never refits. "cv" is CV+, which
        fits five or ten times. "auto" is "holdout" from 500 independent rows, and "cv" below. With "prefit",
        `estimator` is already fitted and the rows must be new to it. A `FrozenEstimator` is always "prefit".
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the split. Selecting a seed by its certificate invalidates the certificate.
    n_jobs : int or None, default=None
        The number of threads that compute interval widths. `estimator` has its own parameter.

    Attributes
    ----------
    estimators_ : list of estimator
        The fitted estimator, or one for each fold.
    held_out_ : CalibrationSet
        The calibration rows and their out-of-sample predictions.
    classes_ : ndarray of shape (n_classes,)
        The class labels of a classifier.
    class_metrics_ : ClassMetrics or None
        The estimated AUC, log loss and recall by class on the calibration rows, with their sample weights. None for an
        estimator without `predict_proba`, and for a format-1 file.
    target_names_ : list of str
        The names of the targets.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> from sklearn.linear_model import Ridge
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(600, 2))
    >>> model = wf.Certified(Ridge()).fit(X, X[:, 0] + 0.1 * rng.normal(size=600))
    >>> lower, upper = model.predict_interval([[1.0, 0.0]], coverage=0.9)
    >>> bool(lower[0] < 1 < upper[0]), model.certificate_.rows
    (True, 120)
    """

    held_out_: CalibrationSet
    class_metrics_: ClassMetrics | None
    _certificate: Certificate

    def __init__(
        self,
        estimator: Any,
        confidence: float = 0.95,
        coverage: float = 0.9,
        *,
        method: str = "auto",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator, self.confidence, self.coverage = estimator, confidence, coverage
        self.method, self.random_state, self.n_jobs = method, random_state, n_jobs

    @property
    def is_prefit(self) -> bool:
        """Whether `fit` only calibrates `estimator`: `method` is "prefit", or it is a `FrozenEstimator`."""
        return self._get_method() == "prefit"

    def _get_method(self) -> str:
        method = validation.check_choice("method", self.method, ("auto", "holdout", "cv", "prefit"))
        return "prefit" if isinstance(self.estimator, FrozenEstimator) else method

    def fit(self, X: Any, y: Any, groups: Any = None, time: Any = None, **fit_parameters: Any) -> Self:
        """Split the rows, fit the estimator and calibrate it.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs, in any form that `estimator` accepts.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Targets or class labels.
        groups : array-like of shape (n_rows,), default=None
            Group labels. Rows with the same label may be dependent, and are on the same side of every split.
        time : array-like of shape (n_rows,), default=None
            Numbers or dates. The latest rows become the calibration set, and every statement is an estimate.
        **fit_parameters : dict
            Passed to `estimator.fit`. Rows whose `sample_weight` is 0 are ignored; calibration is unweighted.

        Returns
        -------
        Certified
            This estimator, fitted.

        Raises
        ------
        InputError
            If the rows or groups are training data of a prefit or frozen estimator.
        """
        return self._fit_dataset(X, y, None, groups=groups, time=time, **fit_parameters)

    def _fit_dataset(
        self, X: Any, y: Any, out_of_core: OutOfCoreData | None, groups: Any = None, time: Any = None, **parameters: Any
    ) -> Self:
        confidence, coverage = self._check_probabilities()
        fit, outlier_indices = fit_certified(
            self.estimator,
            X,
            y,
            groups=groups,
            time=time,
            parameters=parameters,
            out_of_core=out_of_core,
            method=self._get_method(),
            confidence=confidence,
            coverage=coverage,
            rng=validation.create_random_generator(self.random_state),
            n_jobs=validation.check_n_jobs(self.n_jobs),
        )
        warn_of_outliers(outlier_indices, out_of_core)
        return self._set_fitted_state(fit)

    def _set_fitted_state(self, fit: CertifiedFit) -> Self:
        self._calibrated, self._certificate, self.held_out_ = fit.calibrated, fit.certificate, fit.calibration_set
        self._group_hashes, self._imputer, self.class_metrics_ = fit.group_hashes, fit.imputer, fit.class_metrics
        self.estimators_ = [member.model for member in fit.calibrated.members]
        self.target_names_ = list(fit.certificate.targets)
        self._networks = [getattr(model, "network_", None) for model in self.estimators_]
        self._is_modified = False
        self.__dict__.pop("classes_", None)
        if fit.calibrated.classes is not None:
            self.classes_ = fit.calibrated.classes
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "estimators_"):
            raise NotFittedError("This Certified is not fitted yet. Call `fit` first.")

    def _get_members(self) -> list[Any]:
        self._check_fitted()
        return self.estimators_

    def _is_stale(self) -> bool:
        pairs = zip(self._get_members(), self._networks, strict=True)
        return self._is_modified or any(getattr(model, "network_", None) is not network for model, network in pairs)

    @property
    def certificate_(self) -> Certificate | None:
        """The bounds on the model's error. None, with a warning, after the model has been refitted or updated."""
        if self._is_stale():
            warnings.warn(f"{_STALE_MESSAGE} {_RECERTIFY_HINT}", stacklevel=2)
            return None
        return self._certificate

    def _resolve_coverage(self, coverage: float | None, joint_target_count: int = 1) -> float:
        if self._is_stale():
            raise InputError(f"{_STALE_MESSAGE} {_RECERTIFY_HINT}")
        coverage = self._certificate.coverage if coverage is None else validation.check_fraction("coverage", coverage)
        coverage = compute_bonferroni_coverage(coverage, joint_target_count)
        if (row_count := len(self.held_out_.rows)) < (min_count := compute_min_marginal_row_count(coverage)):
            message = (
                f"{format_percent(coverage)} coverage needs {min_count:,} calibration rows and there are {row_count:,}"
            )
            warnings.warn(f"{message}, so intervals are infinite and sets contain every class.", stacklevel=3)
        elif small_class := self._find_small_class(min_count):
            warnings.warn(
                f"{format_percent(coverage)} coverage within a class needs {min_count:,} calibration rows of it, and "
                f"{small_class.label!r} has {small_class.rows:,}. Its coverage may be lower.",
                stacklevel=3,
            )
        return coverage

    def _find_small_class(self, min_count: int) -> ClassCoverage | None:
        """Return a class that has enough calibration rows for the certificate's coverage, but not `min_count`."""
        certified_count = compute_min_marginal_row_count(self._certificate.coverage)
        classes = self._certificate.class_coverage or ()
        return next((item for item in classes if certified_count <= item.rows < min_count), None)

    def _average_predictions(self, X: Any) -> Array:
        if self._calibrated.classes is None:
            return super()._average_predictions(X)
        return np.asarray(self.classes_[self._calibrated.predict_probabilities(X).mean(axis=0).argmax(axis=1)])

    @_require_estimator_method("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        """Estimate class probabilities, which carry no guarantee.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The mean over the fitted estimators, in the order of `classes_`.
        """
        self._check_fitted()
        return np.asarray(self._calibrated.predict_probabilities(X).mean(axis=0))

    @_require_estimator_method("predict_proba")
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the natural logarithm of `predict_proba`, from the estimators' log probabilities if they have them.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`. It is minus infinity for a class that no estimator was trained on.
        """
        self._check_fitted()
        return self._calibrated.predict_mean_log_probabilities(X)

    def predict_interval(self, X: Any, coverage: float | None = None, *, joint: bool = False) -> Interval:
        """Predict conformal intervals for a regressor.

        An interval contains the target with probability `coverage` or more, over both the new row and the calibration
        rows: on average, not for each row. CV+ typically attains that, and `certificate_` has its proven lower bound.
        A missing value or an unseen category, in a column that had few or none, widens the interval by the range of
        that column's effect.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.
        coverage : float, default=None
            Between 0 and 1. None uses the model's `coverage`.
        joint : bool, default=False
            Whether to cover all targets simultaneously, and not each separately.

        Returns
        -------
        Interval
            `lower` and `upper`, each shaped like the result of `predict`.
        """
        return Interval(*self.predict_with_interval(X, coverage, joint=joint)[1:])

    def predict_with_interval(
        self, X: Any, coverage: float | None = None, *, joint: bool = False
    ) -> PredictionWithInterval:
        """Return the results of `predict` and `predict_interval`, at the cost of the latter alone.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.
        coverage : float, default=None
            Between 0 and 1. None uses the model's `coverage`.
        joint : bool, default=False
            Whether to cover all targets simultaneously, and not each separately.

        Returns
        -------
        PredictionWithInterval
            `prediction`, `lower` and `upper`.
        """
        self._check_fitted()
        if self._calibrated.classes is not None:
            raise InputError("A classifier has no intervals. Use predict_set.")
        coverage = self._resolve_coverage(coverage, len(self.target_names_) if joint else 1)

        def predict_inputs(inputs: Any) -> PredictionWithInterval:
            return self._calibrated.predict_with_interval(inputs, coverage, validation.check_n_jobs(self.n_jobs))

        result = predict_inputs(X)
        if self._imputer:
            self._imputer.widen_intervals(
                Interval(*result[1:]), X, coverage, unwrap_first_estimator(self), predict_inputs
            )
        is_single_output = self.held_out_.predictions.ndim == 1
        return PredictionWithInterval(*(values[:, 0] if is_single_output else values for values in result))

    def predict_set(self, X: Any, coverage: float | None = None) -> Array:
        """Predict conformal sets of classes, with the guarantee of `predict_interval` over all rows and in each class.

        A class needs `coverage / (1 - coverage)` calibration rows for that: nine at 90 %. With n rows, fewer than that,
        its coverage is at least n / (n + 1). `certificate_.class_coverage` has each class's bound, which is lower under
        CV+. A model from a format-1 file has only the guarantee over all rows, and its sets may be empty.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.
        coverage : float, default=None
            Between 0 and 1. None uses the model's `coverage`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Whether each of `classes_` is in the row's set. A set always contains the most probable class.
        """
        self._check_fitted()
        if self._calibrated.classes is None:
            raise InputError("A regressor has no sets of classes. Use predict_interval.")
        coverage = self._resolve_coverage(coverage)

        def predict_inputs(inputs: Any) -> Array:
            return self._calibrated.predict_sets(inputs, coverage)

        sets = predict_inputs(X)
        if self._imputer:
            self._imputer.widen_sets(sets, X, unwrap_first_estimator(self), predict_inputs)
        return sets

    @_require_estimator_method("gradient")
    def gradient(self, X: Any) -> Array:
        """Differentiate the prediction with respect to the inputs.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.

        Returns
        -------
        ndarray of shape (n_rows, n_features) or (n_rows, n_targets, n_features)
            The mean of the fitted estimators' gradients.
        """
        return np.asarray(np.mean([model.gradient(X) for model in self._get_members()], axis=0))

    @_require_estimator_method("partial_fit")
    def partial_fit(self, X: Any, y: Any) -> Self:
        """Update the fitted estimators, which drops the certificate and the intervals, with a warning.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            Inputs.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Targets or class labels.

        Returns
        -------
        Certified
            This estimator.
        """
        for model in self._get_members():
            model.partial_fit(X, y)
        if len(y) and not self._is_modified:
            warnings.warn(f"{_STALE_MESSAGE} {_RECERTIFY_HINT}", stacklevel=2)
            self._is_modified = True
        return self

    @_require_estimator_method("prune")
    def prune(self, n_units: int | None = None, *, tolerance: float | None = None) -> Any:
        """Prune the fitted estimator, or the first one of CV+.

        Parameters
        ----------
        n_units : int, default=None
            The number of units to keep.
        tolerance : float, default=None
            The fraction by which the estimated error may increase. Pass either this or `n_units`.

        Returns
        -------
        estimator
            A new fitted estimator, which has no certificate.
        """
        pruned = self._get_members()[0].prune(n_units, tolerance=tolerance)
        warnings.warn(f"A pruned model is a different model, so it has no certificate. {_RECERTIFY_HINT}", stacklevel=2)
        return pruned

    def _to_tree(self) -> Tree:
        if not isinstance(first := self._get_members()[0], NetworkEstimator | Certified):
            raise InputError(f"A model file cannot hold a {type(first).__name__}. Use pickle, or a widefit estimator.")
        if self._is_stale():
            raise InputError(f"{_STALE_MESSAGE} Save estimators_[0] instead. {_RECERTIFY_HINT}")
        parameters = self.get_params(deep=False) | {"method": self._get_method()}
        members, scores, classes, class_indices = self._calibrated
        normalizers = (member.normalizer for member in members)
        return write_parameters("Certified", parameters) | {
            "members": [model._to_tree() for model in self.estimators_],
            "spreads": [n and calibration.write_residual_scale(n.schema, n.maps, n.scale_model) for n in normalizers],
            "scores": scores.clip(max=np.finfo(float).max),
            "classes": None if classes is None else write_labels(classes),
            "class_indices": class_indices,
            "class_metrics": self.class_metrics_ and calibration.write_class_metrics(self.class_metrics_),
            "flat": self.held_out_.predictions.ndim == 1,
            "held_out": calibration.write_calibration_set(self.held_out_),
            "certificate": self._certificate.to_dict(),
            "group_hashes": self._group_hashes,
            "imputer": self._imputer and calibration.write_imputer(self._imputer.schema, self._imputer.grid),
        }

    @classmethod
    def _from_tree(cls, tree: Tree, read_estimator: EstimatorReader) -> Self:
        models, certificate = list(map(read_estimator, tree["members"])), Certificate.from_dict(tree["certificate"])
        parameters, target_count = read_parameters(tree), len(certificate.targets)
        members = [
            CertifiedMember(
                model, ResidualNormalizer(*calibration.read_residual_scale(node, target_count)) if node else None
            )
            for model, node in zip(models, tree["spreads"], strict=True)
        ]
        scores = read_array(tree, "scores", len(models), None, target_count)
        classes = read_labels(tree["classes"]) if tree["classes"] else None
        rows = calibration.read_calibration_set(tree["held_out"], target_count, bool(tree["flat"]), certificate.classes)
        # Format 1 has no imputer, class indices or class metrics.
        class_indices, class_metrics = None, None
        if classes is not None and certificate.class_coverage is not None:
            class_indices = read_array(tree, "class_indices", *scores.shape[:2], dtype=np.int64)
            require_valid(((class_indices >= 0) & (class_indices < len(classes))).all(), "class_indices")
            class_metrics = tree["class_metrics"] and calibration.read_class_metrics(tree["class_metrics"], classes)
        imputer = InputImputer(*calibration.read_imputer(tree["imputer"])) if tree.get("imputer") else None
        calibrated = CalibratedMembers(members, scores, classes, class_indices)
        fit = CertifiedFit(calibrated, certificate, rows, calibration.read_group_hashes(tree), imputer, class_metrics)
        certified = cls(models[0] if parameters["method"] == "prefit" else clone(models[0]), **parameters)
        return certified._set_fitted_state(fit)
