"""The fit of `Certified`: split the rows, fit the members and calibrate them."""

import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from widefit.certificates.certificate import Certificate
from widefit.certificates.class_metrics import ClassMetrics
from widefit.certificates.holdout import CertificateConfig
from widefit.conformal.calibration_set import CalibrationSet
from widefit.data.schema import suppress_unseen_warnings
from widefit.estimators.meta.base import get_calibration_history
from widefit.estimators.meta.calibration import CalibratedMembers, calibrate_members, list_sample_assumptions
from widefit.estimators.meta.freshness import check_independence, is_time_ordered
from widefit.estimators.meta.imputation import InputImputer, fit_input_imputer
from widefit.estimators.meta.members import (
    build_prefit_member,
    fit_member,
    record_training_groups,
    separate_out_of_core_rows,
)
from widefit.model_selection.grouping import find_independent_groups, read_groups, read_times, route_groups
from widefit.model_selection.sample import (
    align_sample,
    find_weights,
    is_classification_model,
    read_sample,
    select_parameter_rows,
    take_rows,
)
from widefit.model_selection.splits import split_for_calibration
from widefit.training.out_of_core import OutOfCoreData
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, remap_row_errors


class CertifiedFit(NamedTuple):
    """The fitted state of `Certified`."""

    calibrated: CalibratedMembers
    certificate: Certificate
    calibration_set: CalibrationSet
    group_hashes: Array | None  # of the training groups, unless the members store them
    imputer: InputImputer | None
    class_metrics: ClassMetrics | None


def fit_certified(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any,
    time: Any,
    parameters: dict[str, Any],
    out_of_core: OutOfCoreData | None,
    method: str,
    confidence: float,
    coverage: float,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[CertifiedFit, list[int]]:
    """Return the fitted state and the outliers' row indices. The arguments are those of `Certified` and its `fit`."""
    if hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise:
        raise InputError("A precomputed kernel cannot be split by rows. Let the estimator compute the kernel.")
    sample = read_sample(X, y, is_classification := is_classification_model(estimator))
    row_indices = np.arange(row_count := len(sample.Y))
    labels, time = read_groups(groups, row_count), read_times(time, row_count)
    weights = find_weights(parameters, row_count)
    if weights is not None and not weights.all():
        row_indices = np.flatnonzero(weights)
        sample = read_sample(take_rows(sample.X, row_indices), take_rows(sample.y, row_indices), is_classification)
        labels, time = labels and labels.select_rows(row_indices), None if time is None else time[row_indices]
        weights, parameters = weights[row_indices], select_parameter_rows(parameters, row_indices, row_count)

    with remap_row_errors(row_indices), suppress_unseen_warnings():
        groups = find_independent_groups(sample, labels, rng)
        assumptions = list_sample_assumptions(sample, groups, weights is not None, coverage)
        is_guaranteed = time is None and not (method == "prefit" and is_time_ordered(estimator, sample))
        if method == "prefit":
            model = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
            sample = align_sample(model, sample)
            assumptions += check_independence(model, sample, labels)
            previous_certificate, group_hashes = get_calibration_history(model)
            if previous_certificate and len(inner_models := model.get_fitted_estimators(deep=False)) == 1:
                model = inner_models[0]  # the new calibration replaces the previous one
            member, split = build_prefit_member(copy.deepcopy(model), sample, groups)
            members, splits = [member], [split]
        else:
            class_indices = sample.Y[:, 0] if is_classification else None
            splits = split_for_calibration(method, groups, time, coverage, confidence, rng, class_indices)
            if out_of_core and out_of_core.scan.unsampled_row_count:
                out_of_core, splits = separate_out_of_core_rows(out_of_core, sample, splits)
            parameters = parameters | route_groups(estimator, labels, groups)
            members = [fit_member(estimator, sample, split, parameters, out_of_core) for split in splits]
            check_independence(members[0].model, sample, labels, frozen_only=True)
            group_hashes = record_training_groups(members, splits, labels)
        config = CertificateConfig(
            is_classification, sample.target_names, confidence, coverage, assumptions, is_guaranteed, groups.is_grouped
        )
        calibrated, certificate, calibration_set, class_metrics = calibrate_members(
            members, splits, sample, weights, config, groups.group_count, n_jobs
        )
        imputer = fit_input_imputer([member.model for member in members], sample)

    outlier_indices = sorted({index for member in members for index in member.outlier_indices})
    calibration_set = calibration_set._replace(rows=row_indices[calibration_set.rows])
    fit = CertifiedFit(calibrated, certificate, calibration_set, group_hashes, imputer, class_metrics)
    return fit, row_indices[outlier_indices].tolist()
