"""Comparison of a model's error with that of the best constant predictor, on the same rows and weights."""

from typing import NamedTuple

import numpy as np

from widefit.certificates.certificate import format_estimate
from widefit.conformal.scores import compute_row_errors
from widefit.utils.arrays import Array


def _normalize_weights(actual: Array, weights: Array | None) -> Array:
    scaled = np.ones(actual.shape) if weights is None else weights / weights.max()
    return np.asarray(scaled / scaled.sum(axis=0))


def compute_error(actual: Array, predicted: Array, weights: Array | None, is_classification: bool) -> Array:
    """Return each target's weighted RMSE or error rate. The arguments have shape (row_count, target_count)."""
    errors, weights = compute_row_errors(actual, predicted, is_classification), _normalize_weights(actual, weights)
    if is_classification:
        return np.asarray((weights * errors).sum(axis=0))
    return np.asarray(np.hypot.reduce(np.sqrt(weights) * errors, initial=0))


class ConstantComparison(NamedTuple):
    """Estimated errors of a model and of the best constant predictor, on rows that the model was not trained on.

    Attributes
    ----------
    model_error : ndarray of shape (target_count,)
        The model's RMSE or error rate.
    constant_error : ndarray of shape (target_count,)
        The same for the weighted mean, or for the class with the largest total weight.
    is_better : ndarray of shape (target_count,)
        Whether the model's error is lower by 5 %, or by two standard errors of the paired losses.
    is_classification : bool
        Whether the errors are error rates.
    is_weighted : bool
        Whether sample weights were used.
    """

    model_error: Array
    constant_error: Array
    is_better: Array
    is_classification: bool
    is_weighted: bool

    def describe_target(self, target: int) -> str:
        """Describe the comparison for one target.

        Parameters
        ----------
        target : int
            The index of the target.

        Returns
        -------
        str
            One or two sentences.
        """
        model_error, constant_error = (
            f"{100 * error:.1f} %" if self.is_classification else format_estimate(error)
            for error in (self.model_error[target], self.constant_error[target])
        )
        metric, constant = ("error rate", "majority class") if self.is_classification else ("RMSE", "mean")
        # A classifier can rank a rare class well and still have the error rate of a constant.
        subject = "By error rate, the model" if self.is_classification else "The model"
        conclusion = "" if self.is_better[target] else f" {subject} is no better than a constant."
        return (
            f"The {'weighted ' * self.is_weighted}{metric} is an estimated {model_error}, against {constant_error} "
            f"for always predicting the {constant}.{conclusion}"
        )


def compare_with_constant(
    actual: Array, predicted: Array, weights: Array | None, is_classification: bool
) -> ConstantComparison:
    """Compare out-of-sample predictions with the best constant. The arrays have shape (row_count, target_count)."""
    fractions = _normalize_weights(actual, weights)
    if is_classification:
        labels, codes = np.unique(actual[:, 0], return_inverse=True)
        constant = labels[[np.bincount(codes, fractions[:, 0]).argmax()]]
    else:
        constant = actual[0] + (fractions * (actual - actual[0])).sum(axis=0)  # exact for a constant target
    candidates = predicted, constant
    model_error, constant_error = (compute_error(actual, values, weights, is_classification) for values in candidates)
    errors = np.array([compute_row_errors(actual, values, is_classification) for values in candidates])
    gains = np.diff((errors / np.maximum(errors.max(axis=(0, 1)), 1e-300)) ** 2, axis=0)[0]
    mean_gain = (fractions * gains).sum(axis=0)
    standard_error = np.linalg.norm(fractions * (gains - mean_gain), axis=0)
    is_better = (model_error < 0.95 * constant_error) | (mean_gain > 2 * standard_error)
    return ConstantComparison(model_error, constant_error, is_better, is_classification, weights is not None)
