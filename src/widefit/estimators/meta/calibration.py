"""Calibration of the members of `Certified`: their scores, their certificate and the record of their predictions."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from widefit.certificates.certificate import Certificate, ClassCoverage
from widefit.certificates.class_metrics import ClassMetrics, compute_class_metrics
from widefit.certificates.holdout import CertificateConfig, build_cv_plus_certificate, build_holdout_certificate
from widefit.conformal.calibration_set import CalibrationSet
from widefit.conformal.class_conditional import compute_class_conditional_sets, compute_class_coverage
from widefit.conformal.prediction import PredictionWithInterval, compute_intervals, compute_sets
from widefit.conformal.scores import compute_class_scores, estimate_unseen_class_probability
from widefit.estimators.batch import BatchEstimator
from widefit.estimators.meta.base import unwrap_first_estimator
from widefit.estimators.meta.members import CertifiedMember
from widefit.model_selection.baseline import cross_validate_linear_baseline, predict_linear_baseline
from widefit.model_selection.grouping import IndependentGroups
from widefit.model_selection.sample import LabeledSample, take_rows
from widefit.model_selection.splits import CalibrationSplit, compute_min_holdout_group_count
from widefit.utils.arrays import Array
from widefit.utils.errors import remap_row_errors
from widefit.utils.parallel import open_worker_pool


class CalibratedMembers(NamedTuple):
    """Fitted members and the nonconformity scores of each on its calibration rows."""

    members: list[CertifiedMember]
    scores: Array  # (member_count, score_count, target_count)
    classes: Array | None  # None for regression
    class_indices: Array | None  # (member_count, score_count); None for regression and for a format-1 file

    def predict_probabilities(self, X: object) -> Array:
        """Return probabilities of shape (member_count, row_count, class_count)."""
        assert self.classes is not None
        return np.array([member.predict_probabilities(X, self.classes) for member in self.members])

    def predict_mean_log_probabilities(self, X: object) -> Array:
        """Return the logarithm of the members' mean probabilities, of shape (row_count, class_count)."""
        assert self.classes is not None
        values = [member.predict_log_probabilities(X, self.classes) for member in self.members]
        return values[0] if len(values) == 1 else np.asarray(logsumexp(values, axis=0) - np.log(len(values)))

    def predict_sets(self, X: object, coverage: float) -> Array:
        """Return conformal sets, as a mask of shape (row_count, class_count)."""
        probabilities, scores = self.predict_probabilities(X), self.scores[..., 0]
        if self.class_indices is None:
            return compute_sets(probabilities, scores, coverage)
        return compute_class_conditional_sets(probabilities, scores, self.class_indices, coverage)

    def predict_with_interval(self, X: object, coverage: float, n_jobs: int | None) -> PredictionWithInterval:
        """Return the mean prediction and the conformal interval, each of shape (row_count, target_count)."""
        with open_worker_pool(n_jobs) as workers:
            predicted, scales = np.stack([member.predict_with_scales(X, workers) for member in self.members], axis=1)
        return PredictionWithInterval(
            predicted.mean(axis=0), *compute_intervals(predicted, scales, self.scores, coverage)
        )


def list_sample_assumptions(
    sample: LabeledSample, groups: IndependentGroups, is_weighted: bool, coverage: float
) -> tuple[str, ...]:
    """Return the assumptions that depend on the rows, and warn if unseen classes would reduce the coverage."""
    assumptions = groups.assumptions
    if is_weighted:
        assumptions += ("The statements are unweighted: every row counts once. Rows of weight 0 are excluded.",)
    if sample.classes is not None:
        assumptions += ("No new class occurs, since a prediction set can contain only the known classes.",)
        if (probability := estimate_unseen_class_probability(sample.Y[:, 0])) > (1 - coverage) / 4:
            message = f"About {probability:.0%} of new rows will have a class that is not in y, and so in no set."
            warnings.warn(f"{message} Merge the rare classes.", stacklevel=5)
    return assumptions


def _score_member(
    member: CertifiedMember, sample: LabeledSample, row_indices: Array, classes: Array | None, n_jobs: int | None
) -> tuple[Array, Array, Array]:
    """Return the predictions, the scores, and the residual scales or the class probabilities."""
    with remap_row_errors(row_indices), open_worker_pool(n_jobs) as workers:
        X = take_rows(sample.X, row_indices)
        if classes is None:
            predicted, scales = member.predict_with_scales(X, workers)
            return predicted, sample.compute_errors(predicted, row_indices) / scales, scales
        probabilities = member.predict_probabilities(X, classes)
    scores = compute_class_scores(probabilities, np.searchsorted(classes, sample.get_targets(row_indices)))
    return sample.predict_rows(member.model, row_indices), scores, probabilities


def _predict_baseline(sample: LabeledSample, split: CalibrationSplit, weights: Array | None) -> Array:
    if len(split.train_indices):
        return predict_linear_baseline(sample, split.train_indices, split.calibration_indices, weights)
    return cross_validate_linear_baseline(sample, split.calibration_indices, weights)


def _list_class_coverage(classes: Array, class_indices: Array, coverage: float) -> tuple[ClassCoverage, ...]:
    row_counts = np.bincount(class_indices.ravel(), minlength=len(classes))
    bounds = compute_class_coverage(class_indices, len(classes), coverage)
    return tuple(map(ClassCoverage, map(str, classes), row_counts.tolist(), bounds.tolist()))


def calibrate_members(
    members: list[CertifiedMember],
    splits: list[CalibrationSplit],
    sample: LabeledSample,
    weights: Array | None,
    config: CertificateConfig,
    group_count: int,
    n_jobs: int | None,
) -> tuple[CalibratedMembers, Certificate, CalibrationSet, ClassMetrics | None]:
    """Evaluate each member on the calibration rows of its split. `sample` has `group_count` independent groups."""
    first_model = members[0].model
    classes = None if sample.classes is None else np.union1d(sample.classes, first_model.classes_)
    results = [
        _score_member(member, sample, split.calibration_indices, classes, n_jobs)
        for member, split in zip(members, splits, strict=True)
    ]
    predicted, scores, uncertainties = map(np.concatenate, zip(*results, strict=True))
    row_indices = np.concatenate([split.calibration_indices for split in splits])

    errors = sample.compute_errors(predicted, row_indices)
    if len(members) == 1:
        certificate = build_holdout_certificate(errors, config)
    else:
        missing_count = max(compute_min_holdout_group_count(config.coverage, config.confidence) - group_count, 0)
        certificate = build_cv_plus_certificate(errors, config, len(members), missing_count)

    actual, row_weights = sample.get_targets(row_indices), None if weights is None else weights[row_indices]
    half_width, baseline, class_indices, class_metrics, is_single_output = None, None, None, None, True
    if classes is None:
        scales = uncertainties[None]
        half_width = compute_intervals(0 * scales, scales, scores[None], config.coverage).upper
        is_single_output = np.ndim(first_model.predict(take_rows(sample.X, row_indices[:1]))) == 1
    else:
        class_indices = np.searchsorted(classes, actual).reshape(len(members), -1).astype(np.int64)
        certificate = replace(certificate, class_coverage=_list_class_coverage(classes, class_indices, config.coverage))
        if hasattr(first_model, "predict_proba"):
            class_metrics = compute_class_metrics(classes, uncertainties, actual[:, 0], predicted[:, 0], row_weights)
    if isinstance(unwrap_first_estimator(first_model), BatchEstimator) and sample.schema is not None:
        baseline = np.vstack([_predict_baseline(sample, split, weights) for split in splits])
    calibration_set = CalibrationSet(
        rows=row_indices,
        predictions=predicted[:, 0] if is_single_output else predicted,
        actual=actual,
        half_width=half_width,
        confidence=None if classes is None else uncertainties.max(axis=1, keepdims=True),
        baseline=baseline,
        weights=None if row_weights is None else np.tile(row_weights[:, None], len(sample.target_names)),
    )
    member_scores = scores.reshape(len(members), -1, scores.shape[1])
    calibrated = CalibratedMembers(members, member_scores, classes, class_indices)
    return calibrated, certificate, calibration_set, class_metrics
