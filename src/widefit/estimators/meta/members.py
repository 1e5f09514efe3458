"""Fitting of the estimators inside `Certified`, each with the normalizer of its residuals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.dummy import DummyClassifier

from widefit.conformal.normalizer import ResidualNormalizer, fit_normalizer
from widefit.conformal.residual_scale import MAX_POINT_COUNT
from widefit.data.fingerprints import has_chance_duplicates
from widefit.data.schema import declare_categories, infer_schema
from widefit.data.table import to_table
from widefit.estimators.base import NetworkEstimator
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.regressor import WideRegressor
from widefit.model_selection.grouping import GroupLabels, IndependentGroups
from widefit.model_selection.sample import LabeledSample, take_rows
from widefit.model_selection.splits import CalibrationSplit, move_to_training
from widefit.training.out_of_core import OutOfCoreData
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.parallel import WorkerPool


@dataclass(frozen=True)
class CertifiedMember:
    """One fitted estimator of a `Certified` model."""

    model: Any
    normalizer: ResidualNormalizer | None = None
    outlier_indices: tuple[int, ...] = ()  # into the sample; not saved

    def predict_with_scales(self, X: Any, workers: WorkerPool) -> tuple[Array, Array]:
        """Return the predictions and their residual scales, each of shape (row_count, target_count)."""
        predicted = np.asarray(self.model.predict(X), float)
        predicted = predicted[:, None] if predicted.ndim == 1 else predicted
        scales = self.normalizer(X, np.nan_to_num(predicted), workers) if self.normalizer else np.ones(predicted.shape)
        return predicted, scales

    def predict_probabilities(self, X: Any, classes: Array) -> Array:
        """Return probabilities of shape (row_count, len(classes)), which are 0 for a class absent from training."""
        if hasattr(self.model, "predict_proba"):
            model_probabilities = np.asarray(self.model.predict_proba(X))
        elif hasattr(self.model, "decision_function"):
            scores = np.asarray(self.model.decision_function(X))
            model_probabilities = softmax(np.column_stack([-scores, scores]) if scores.ndim == 1 else scores, axis=1)
        else:
            model_probabilities = np.asarray(self.model.predict(X)).reshape(-1, 1) == self.model.classes_
        probabilities = np.zeros((len(model_probabilities), len(classes)))
        probabilities[:, np.searchsorted(classes, self.model.classes_)] = model_probabilities
        return probabilities

    def predict_log_probabilities(self, X: Any, classes: Array) -> Array:
        """Return the logarithm of `predict_probabilities`, from the model's `predict_log_proba` if it has one."""
        with np.errstate(divide="ignore"):
            if not hasattr(self.model, "predict_log_proba"):
                return np.asarray(np.log(self.predict_probabilities(X, classes)))
            model_values = np.asarray(self.model.predict_log_proba(X))
        log_probabilities = np.full((len(model_values), len(classes)), -np.inf)
        log_probabilities[:, np.searchsorted(classes, self.model.classes_)] = model_values
        return log_probabilities


def _fit_normalizer_on_rows(
    model: Any, validated_model: Any, sample: LabeledSample, row_indices: Array
) -> ResidualNormalizer | None:
    """Fit the normalizer of `model` to the errors of `validated_model`, which was not trained on `row_indices`."""
    row_indices, schema, X = row_indices[:MAX_POINT_COUNT], None, None
    if sample.schema is not None:
        table = to_table(take_rows(sample.X, row_indices))
        with declare_categories(sample.get_category_names()):
            schema = getattr(model, "schema_", None) or infer_schema(table).redact_categories()
        X = schema.encode_table(table)
    predicted = sample.predict_rows(validated_model, row_indices)
    return fit_normalizer(getattr(model, "network_", None), schema, X, sample.Y[row_indices], predicted)


def fit_member(
    estimator: Any,
    sample: LabeledSample,
    split: CalibrationSplit,
    parameters: dict[str, Any],
    out_of_core: OutOfCoreData | None,
) -> CertifiedMember:
    """Fit a clone of `estimator` and its normalizer, using only the training rows of `split`."""
    train_indices, is_validation, _ = split
    if sample.classes is not None:
        if not np.ptp(sample.Y[train_indices]) and not isinstance(estimator, NetworkEstimator):
            estimator, parameters = DummyClassifier(), {}  # other libraries' classifiers often reject a single class
        return CertifiedMember(sample.fit_estimator(estimator, train_indices, parameters, out_of_core))
    model = sample.fit_estimator(estimator, train_indices, parameters, out_of_core)
    fit_result, normalizer = model.fit_result_ if isinstance(model, WideRegressor) else None, None
    if fit_result is not None and fit_result.loo_predictions is not None:
        # Leave-one-out errors are optimistic, but only their relative sizes are used.
        Y, predicted = fit_result.loo_predictions
        normalizer = fit_normalizer(model.network_, model.schema_, model.input_sample_[: len(Y)], Y, predicted)
    elif min(is_validation.sum(), (~is_validation).sum()) >= 8:
        validated_model = sample.fit_estimator(estimator, train_indices[~is_validation], parameters, out_of_core)
        normalizer = _fit_normalizer_on_rows(model, validated_model, sample, train_indices[is_validation])
    outlier_indices = () if fit_result is None else tuple(train_indices[list(fit_result.outlier_indices)])
    return CertifiedMember(model, normalizer, outlier_indices)


def build_prefit_member(
    model: Any, sample: LabeledSample, groups: IndependentGroups
) -> tuple[CertifiedMember, CalibrationSplit]:
    """Wrap a fitted model. From 200 groups on, a quarter of them fit a regressor's normalizer and do not calibrate."""
    count = groups.group_count // 4 if groups.group_count >= 200 and sample.classes is None else 0
    normalizer = _fit_normalizer_on_rows(model, model, sample, groups.representatives[:count]) if count else None
    split = CalibrationSplit(np.empty(0, int), np.empty(0, bool), groups.representatives[count:])
    return CertifiedMember(model, normalizer), split


def separate_out_of_core_rows(
    out_of_core: OutOfCoreData, sample: LabeledSample, splits: list[CalibrationSplit]
) -> tuple[OutOfCoreData, list[CalibrationSplit]]:
    """Exclude copies of the calibration rows from out-of-core training, and supplemental rows from calibration."""
    if len(splits) > 1:
        raise InputError("CV+ requires the table in memory. Use method='holdout', or increase `memory`.")
    split = move_to_training(splits[0], np.flatnonzero(out_of_core.scan.is_supplemental))
    excluded_indices = None if has_chance_duplicates(sample.encoded, sample.Y) else split.calibration_indices
    return replace(out_of_core, excluded_indices=excluded_indices), [split]


def record_training_groups(
    members: list[CertifiedMember], splits: list[CalibrationSplit], groups: GroupLabels | None
) -> Array | None:
    """Store the training groups' hashes in batch estimators, so that they survive pruning; otherwise return them."""
    if groups is None or groups.hashes is None:
        return None
    hashes = [np.unique(groups.hashes[split.train_indices]) for split in splits]
    if not isinstance(members[0].model, BatchEstimator):
        return np.unique(np.concatenate(hashes))
    for member, member_hashes in zip(members, hashes, strict=True):
        member.model.training_hashes_ = member.model.training_hashes_._replace(group_hashes=member_hashes)
    return None
