"""Errors and nonconformity scores of individual rows."""

import numpy as np

from widefit.utils.arrays import Array


def compute_row_errors(actual: Array, predicted: Array, is_classification: bool) -> Array:
    """Return absolute errors for regression, and 0-1 losses for class labels of any type."""
    if is_classification:
        return np.asarray(predicted.astype(object) != actual.astype(object), float)
    return np.asarray(np.abs(predicted - actual), float)


def compute_class_scores(probabilities: Array, class_indices: Array) -> Array:
    """Return one minus the probability of the true class. The result and `class_indices` are (row_count, 1)."""
    return np.asarray(1 - np.take_along_axis(probabilities, class_indices, 1))


def estimate_unseen_class_probability(class_indices: Array) -> float:
    """Return the Good-Turing estimate: the fraction of rows whose class occurs once in the vector `class_indices`."""
    return float((np.bincount(class_indices) == 1).sum() / len(class_indices))
