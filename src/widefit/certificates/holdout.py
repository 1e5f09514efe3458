"""Certificates from the errors on i.i.d. calibration rows."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from widefit.certificates.bounds import compute_betting_bound, compute_clopper_pearson_bound
from widefit.certificates.certificate import Certificate, to_target_values
from widefit.conformal.quantiles import (
    compute_cv_plus_min_coverage,
    compute_min_pac_row_count,
    compute_pac_rank,
    select_order_statistic,
)
from widefit.utils.arrays import Array, compute_rms

CLIP_RMSE_RATIO = 4  # the default clipping threshold, as a multiple of the RMSE
IID_ASSUMPTION = "The rows are sampled independently, and future rows come from the same distribution."
_FIXED_MODEL_ASSUMPTION = "The rows were not used to fit or select the model, and the model is not changed afterward."
_CONFIDENCE_ASSUMPTION = (
    "The confidence is a probability over the sampling of these rows, for each statement separately."
)
_TIME_ORDER_ASSUMPTION = (
    "Future rows have the distribution of these latest rows. Time-ordered rows are dependent, so nothing is guaranteed."
)


@dataclass(frozen=True)
class CertificateConfig:
    """Everything that a certificate depends on, except the errors."""

    is_classification: bool
    target_names: tuple[str, ...]
    confidence: float
    coverage: float
    extra_assumptions: tuple[str, ...]  # those that depend on the rows and the model
    is_guaranteed: bool = True  # False for time-ordered rows
    is_grouped: bool = False
    clip: Array | None = None  # (target_count,), chosen independently of the calibration rows
    is_error_bounded: bool = False  # whether no error can exceed `clip`


def select_clip(pilot_errors: Array) -> Array:
    """Return each target's default clipping threshold, rounded to two significant digits."""
    return np.array([float(f"{value:.2g}") for value in CLIP_RMSE_RATIO * compute_rms(pilot_errors)])


def compute_clipped_losses(errors: Array, clip: Array | float) -> Array:
    """Return the squares of the clipped errors, scaled to [0, 1]."""
    return np.asarray((np.minimum(errors, clip) / clip) ** 2)


def _compute_rms_bounds(errors: Array, config: CertificateConfig) -> dict[str, Any]:
    """Return the certificate's fields for the clipped RMSE, or none if there are too few rows.

    The unclipped RMSE has no distribution-free bound, because any sample can miss a rare, very large error.
    """
    clip = config.clip
    if clip is None:
        pilot_errors, errors = np.split(errors, [np.clip(len(errors) // 10, 8, 200)])  # excluded from the bound
        clip = select_clip(pilot_errors)
        if len(errors) < 20 or not ((clip > 0) & (clip < np.inf)).all():
            return {}
    delta = (1 - config.confidence) / (1 if config.is_error_bounded else 2)  # divided between the statement's bounds
    loss_bounds = [compute_betting_bound(losses, delta) for losses in compute_clipped_losses(errors, clip).T]
    fields = {"rmse_bound": to_target_values(clip * np.sqrt(loss_bounds))}
    if config.is_error_bounded:
        return fields
    fractions = [compute_clopper_pearson_bound(count, len(errors), delta) for count in (errors > clip).sum(axis=0)]
    return fields | {"clip": to_target_values(clip), "clipped_share": to_target_values(fractions)}


def _build_certificate(
    method: Literal["held out", "cv+"],
    errors: Array,
    config: CertificateConfig,
    assumptions: tuple[str, ...],
    **fields: Any,
) -> Certificate:
    return Certificate(
        method=method,
        classes=config.is_classification,
        targets=config.target_names,
        confidence=config.confidence,
        coverage=config.coverage,
        rows=len(errors),
        assumptions=(*assumptions, *config.extra_assumptions),
        guaranteed=config.is_guaranteed,
        estimate=float(errors.mean()) if config.is_classification else to_target_values(compute_rms(errors)),
        is_grouped=config.is_grouped,
        **fields,
    )


def build_holdout_certificate(errors: Array, config: CertificateConfig) -> Certificate:
    """Bound a model's error from its absolute errors or 0-1 losses, of shape (row_count, target_count).

    The rows must be in random order.
    """
    row_count, coverage, confidence = len(errors), config.coverage, config.confidence
    fields: dict[str, Any]
    if config.is_classification:
        fields = {"error_bound": compute_clopper_pearson_bound(int(errors.sum()), row_count, 1 - confidence)}
    else:
        rank = compute_pac_rank(row_count, coverage, confidence)
        fields = {
            "error_bound": to_target_values(select_order_statistic(errors, rank)),
            "rows_needed": max(compute_min_pac_row_count(coverage, confidence) - row_count, 0),
            **_compute_rms_bounds(errors, config),
        }
    assumptions: tuple[str, ...] = IID_ASSUMPTION, _FIXED_MODEL_ASSUMPTION, _CONFIDENCE_ASSUMPTION
    if not config.is_guaranteed:
        assumptions = _FIXED_MODEL_ASSUMPTION, _TIME_ORDER_ASSUMPTION
    return _build_certificate("held out", errors, config, assumptions, **fields)


def build_cv_plus_certificate(
    errors: Array, config: CertificateConfig, fold_count: int, missing_row_count: int
) -> Certificate:
    """Bound the coverage of CV+, and estimate the error from out-of-fold `errors`."""
    min_coverage = compute_cv_plus_min_coverage(len(errors), fold_count, config.coverage)
    return _build_certificate(
        "cv+", errors, config, (IID_ASSUMPTION,), rows_needed=missing_row_count, coverage_floor=min_coverage
    )
