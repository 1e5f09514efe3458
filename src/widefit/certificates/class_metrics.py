"""A classifier's estimated AUC, log loss and recall by class, on rows that it was not trained on."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from widefit.certificates.certificate import format_estimate
from widefit.utils.arrays import Array

_MIN_PROBABILITY = np.finfo(float).eps  # a class that was absent from training has probability 0


class ClassMetrics(NamedTuple):
    """Estimates of a classifier's quality, on rows that it was not trained on. NaN marks an undefined value.

    Attributes
    ----------
    labels : ndarray of shape (class_count,)
        The sorted classes.
    row_counts : ndarray of shape (class_count,)
        The number of evaluated rows of each class.
    recall : ndarray of shape (class_count,)
        The fraction of each class's rows that are predicted correctly. NaN for a class without rows.
    class_auc : ndarray of shape (class_count,)
        The area under the ROC curve of each class against all others. NaN unless both have rows.
    log_loss : float
        The mean of minus the natural logarithm of the true class's probability, which is clipped at 2.2e-16.
    constant_log_loss : float
        The same for always predicting the class frequencies of these rows.
    is_weighted : bool
        Whether sample weights were used. `row_counts` is never weighted.
    """

    labels: Array
    row_counts: Array
    recall: Array
    class_auc: Array
    log_loss: float
    constant_log_loss: float
    is_weighted: bool

    @property
    def mean_auc(self) -> float:
        """The mean of the defined values of `class_auc`, or NaN if all rows have the same class."""
        return float(np.nanmean(self.class_auc)) if np.isfinite(self.class_auc).any() else np.nan

    def format_statements(self) -> list[str]:
        """Describe the AUC and the log loss.

        Returns
        -------
        list of str
            One sentence for each.
        """
        prefix, class_count = f"The {'weighted ' * self.is_weighted}", np.count_nonzero(self.row_counts)
        average = f", averaged over {class_count:,} classes, each against the others" * bool(class_count > 2)
        return [
            f"{prefix}AUC is an estimated {self.mean_auc:.3f}{average}."
            if class_count > 1
            else "The AUC is undefined, because these rows all have the same class.",
            f"{prefix}log loss is an estimated {format_estimate(self.log_loss)}, against "
            f"{format_estimate(self.constant_log_loss)} for always predicting the class frequencies.",
        ]

    def format_table(self, max_count: int) -> list[tuple[str, str, str, str]]:
        """Format each class's label, number of rows, recall and AUC.

        Parameters
        ----------
        max_count : int
            The maximum number of classes. If there are more, those with the lowest recall are listed, in that order.

        Returns
        -------
        list of tuple of str
            The header, and one item for each listed class.
        """
        indices = np.arange(len(self.labels))
        if len(indices) > max_count:
            indices = np.lexsort([-self.row_counts, self.recall])[:max_count]
        prefix = "weighted " * self.is_weighted
        rows = [("class", "rows", f"estimated {prefix}recall", f"estimated {prefix}AUC")]
        for index in indices:
            recall = "n/a" if np.isnan(self.recall[index]) else f"{100 * self.recall[index]:.1f} %"
            auc = "n/a" if np.isnan(self.class_auc[index]) else f"{self.class_auc[index]:.3f}"
            rows.append((str(self.labels[index]), f"{self.row_counts[index]:,}", recall, auc))
        return rows


def _compute_auc(scores: Array, is_positive: Array, weights: Array) -> float:
    """Return the weighted fraction of positive-negative pairs that are ordered correctly. A tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positive, negative = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights * ~is_positive)
    if not positive.any() or not negative.any():
        return np.nan
    return float(positive @ (negative.cumsum() - negative / 2) / positive.sum() / negative.sum())


def compute_class_metrics(
    labels: Array, probabilities: Array, actual: Array, predicted: Array, weights: Array | None
) -> ClassMetrics:
    """Evaluate out-of-sample predictions.

    Parameters
    ----------
    labels : ndarray of shape (class_count,)
        The sorted classes, including every value of `actual`.
    probabilities : ndarray of shape (row_count, class_count)
    actual, predicted : ndarray of shape (row_count,)
        Class labels.
    weights : ndarray of shape (row_count,) or None
        Positive sample weights.

    Returns
    -------
    ClassMetrics
    """
    class_indices, class_count = np.searchsorted(labels, actual), len(labels)
    row_weights = np.ones(len(actual)) if weights is None else weights / weights.max()
    totals = np.bincount(class_indices, row_weights, class_count)
    correct_totals = np.bincount(class_indices, row_weights * (predicted == actual), class_count)
    # Both of two classes have the AUC of the second, whose probabilities near 0 are not rounded to ties.
    auc_indices = [1, 1] if class_count == 2 else range(class_count)
    true_probabilities = probabilities[np.arange(len(actual)), class_indices].clip(_MIN_PROBABILITY)
    return ClassMetrics(
        labels=labels,
        row_counts=np.bincount(class_indices, minlength=class_count).astype(np.int64),
        recall=correct_totals / np.where(totals > 0, totals, np.nan),
        class_auc=np.array([_compute_auc(probabilities[:, k], class_indices == k, row_weights) for k in auc_indices]),
        log_loss=abs(float(np.average(np.log(true_probabilities), weights=row_weights))),
        constant_log_loss=abs(float(entr(totals / totals.sum()).sum())),
        is_weighted=weights is not None,
    )
