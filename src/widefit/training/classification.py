"""The link from a classifier's least-squares scores to probabilities, calibrated on leave-one-out scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from widefit.data.dataset import Dataset
from widefit.network.link import Link, compute_ramp_basis
from widefit.solvers.leave_one_out import LooResiduals
from widefit.training.preparation import is_recurrence_expected
from widefit.tuning import LINK, ROWS
from widefit.utils.arrays import Array


def select_scored_classes(class_count: int) -> slice:
    """Select the columns of the one-hot targets that are fitted. Of two classes, only the second is."""
    return slice(1, None) if class_count == 2 else slice(None)


def _compute_loo_scores(rows: Dataset, loo_residuals: LooResiduals, input_row_count: int) -> tuple[Array, Array, Array]:
    """Return the leave-one-out scores, the class and the weight of each pair of a leading row and one of its labels.

    If rows recur, only one copy is omitted. Otherwise the link would be fitted to extrapolations that never occur.
    """
    class_count = rows.Y.shape[1]
    scored, max_row_count = (
        select_scored_classes(class_count),
        max(LINK.max_score_count // class_count, ROWS.leading_row_count),
    )
    indices, labels = np.nonzero(rows.Y[: min(len(loo_residuals.errors), max_row_count)])
    errors, targets = loo_residuals.errors[indices], rows.Y[indices][:, scored]
    scores, weight = targets - errors, rows.weight[indices] * rows.Y[indices, labels]
    if is_recurrence_expected(rows, input_row_count, is_classification=True):
        one_hot, copy_counts = np.eye(class_count)[labels][:, scored], rows.weight[indices, None]
        one_minus_leverage = loo_residuals.one_minus_leverage[indices, None]
        copy_residuals = one_hot - targets + one_minus_leverage * errors
        copy_scores = one_hot - copy_residuals / np.maximum(1 - (1 - one_minus_leverage) / copy_counts, 0.5)
        scores = np.where(copy_counts >= 2, copy_scores, scores)
    # Restore each class's fraction of the whole table.
    class_factors = (rows.weight @ rows.Y)[labels] / np.bincount(labels, weight)[labels]
    return scores, labels, weight * class_factors * weight.sum() / rows.weight.sum()


def build_default_link(class_count: int) -> Link:
    """Build the link that approximately takes scores as probabilities."""
    knots = np.array(LINK.knots)
    midpoints = np.clip((knots[1:] + knots[:-1]) / 2, *LINK.probability_range)
    slopes, offsets = 1 / midpoints + (1 / (1 - midpoints) if class_count == 2 else 2), np.zeros(class_count)
    offsets[-1] = -compute_ramp_basis(np.array(0.5), knots) @ slopes if class_count == 2 else 0
    return Link(knots, slopes, offsets)


def fit_link(rows: Dataset, loo_residuals: LooResiduals, input_row_count: int) -> Link:
    """Fit the maximum a posteriori link, under a normal prior around the default link.

    `rows` are distinct, with class frequencies as targets; `input_row_count` is their number before merging. The
    parameters are a common log factor on the slopes, one log factor per slope, and the classes' offsets.
    """
    scores, labels, weight = _compute_loo_scores(rows, loo_residuals, input_row_count)
    class_count, class_weights = rows.Y.shape[1], rows.weight @ rows.Y
    default, scored = build_default_link(class_count), select_scored_classes(class_count)
    # As in Platt scaling, one more row of unknown class keeps the odds of separable classes finite.
    smoothing = weight[:, None] * class_weights / (weight.sum() * class_weights.sum())
    targets = np.eye(class_count)[labels] * weight[:, None] + smoothing
    totals, basis = targets.sum(axis=1, keepdims=True), compute_ramp_basis(scores, default.knots)
    log_slopes, piece_count = np.log(default.slopes), len(default.slopes)
    offset_precision = LINK.binary_offset_precision if class_count == 2 else LINK.multiclass_offset_precision
    precision = np.repeat(
        [LINK.temperature_precision, LINK.slope_precision, offset_precision], [1, piece_count, class_count]
    )

    def unpack_parameters(theta: Array) -> tuple[Array, Array]:
        return np.exp(log_slopes + theta[0] + theta[1 : 1 + piece_count]), theta[1 + piece_count :]

    def compute_loss(theta: Array) -> tuple[float, Array]:
        slopes, offsets = unpack_parameters(theta)
        logits = np.tile(offsets, (len(scores), 1))
        logits[:, scored] += basis @ slopes
        log_probabilities = log_softmax(logits, axis=1)
        logit_gradient = totals * np.exp(log_probabilities) - targets
        slope_gradient = np.tensordot(logit_gradient[:, scored], basis, 2) * slopes
        gradient = np.concatenate([[slope_gradient.sum()], slope_gradient, logit_gradient.sum(axis=0)])
        loss = 0.5 * precision @ theta**2 - (targets * log_probabilities).sum()
        return loss / len(scores), (gradient + precision * theta) / len(scores)

    initial = np.append(np.zeros(1 + piece_count), default.offsets)
    bounds = [(-LINK.max_log_slope, LINK.max_log_slope)] * (1 + piece_count) + [(None, None)] * class_count
    options = {"maxiter": LINK.max_iterations}
    theta = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return Link(default.knots, *unpack_parameters(theta))
