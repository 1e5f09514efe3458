"""`plan`: an estimate of the sample size that a target error requires."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from widefit.data.schema import suppress_unseen_warnings
from widefit.estimators.classifier import WideClassifier
from widefit.estimators.regressor import WideRegressor
from widefit.model_selection.grouping import IndependentGroups, find_independent_groups, read_groups, route_groups
from widefit.model_selection.learning_curve import (
    CERTIFICATE_RISK_MARGIN,
    LearningCurves,
    RangeEstimate,
    estimate_certification_row_count,
    fit_learning_curves,
)
from widefit.model_selection.sample import LabeledSample, is_classification_model, read_sample
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.files import PathLike, open_atomic_writer
from widefit.utils.optional import import_optional_dependency
from widefit.utils.progress import open_progress_bar

_MIN_GROUP_COUNT = 30
_SIZE_COUNT = 5
_FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class Plan:
    """The result of `plan`, which is an estimate and not a guarantee. `str` gives it as sentences.

    Attributes
    ----------
    is_classification : bool
        Whether the errors are error rates and not RMSEs.
    target : float
        The target error.
    rows : int
        The number of rows in the pilot table.
    sizes : ndarray of shape (n_sizes,)
        The training sizes at which the learning curve was measured.
    errors : ndarray of shape (n_sizes,)
        The test error at each of `sizes`.
    rows_needed : RangeEstimate
        The total number of training rows at which the error reaches `target`. It is infinite where the curve does
        not reach it within 1,000 times the pilot size.
    certifying_rows : float
        The number of additional rows that a certificate of `certified_error` requires.
    certified_error : float
        `target`, or slightly more if the model's error would be too close to it for a bound to verify.
    """

    is_classification: bool
    target: float
    rows: int
    sizes: Array
    errors: Array
    rows_needed: RangeEstimate
    certifying_rows: float
    certified_error: float
    _curves: LearningCurves

    @property
    def is_reachable(self) -> bool:
        """Whether the median learning curve reaches the target within 1,000 times the pilot size."""
        return bool(self.rows_needed.middle < np.inf)

    @property
    def more_rows(self) -> RangeEstimate:
        """`rows_needed` minus the rows of the pilot table, and at least 0."""
        return RangeEstimate(*(max(row_count - self.rows, 0) for row_count in self.rows_needed))

    @property
    def _metric_name(self) -> str:
        return "error rate" if self.is_classification else "RMSE"

    def error_at(self, rows: Any) -> RangeEstimate:
        """Estimate the RMSE or error rate at a training size.

        Parameters
        ----------
        rows : int or array-like of shape (n_sizes,)
            The number of training rows.

        Returns
        -------
        RangeEstimate
            The estimate, with a range that is intended to contain the error 90 % of the time.
        """
        risks = self._curves.estimate_risk(rows)
        return RangeEstimate(*(np.minimum(risk, 1) if self.is_classification else np.sqrt(risk) for risk in risks))

    def __str__(self) -> str:
        def format_error(row_count: int) -> str:
            return "about {1:.3g} ({0:.3g} to {2:.3g}) with {3:,} rows".format(*self.error_at(row_count), row_count)

        low, middle, high = (f"{float(f'{row_count:.2g}'):,.0f}" for row_count in self.more_rows)
        subject = f"An {self._metric_name} of {self.target:g}"
        errors = f"{format_error(self.rows)}, and {format_error(4 * self.rows)}"
        lines = [f"This is an estimate, not a guarantee. The {self._metric_name} is {errors}."]
        if not self.is_reachable:
            best_case = f" At best it requires {low} more rows." if self.more_rows.low < np.inf else ""
            return "\n".join([*lines, f"{subject} is not reachable on the median learning curve.{best_case}"])
        row_range = f"{low} to {high}" if self.more_rows.high < np.inf else f"at best {low}, with no upper limit"
        if self.more_rows.middle:
            lines.append(f"{subject} needs about {middle} more rows ({row_range}).")
        else:
            detail = f" (more rows: {row_range})" if self.more_rows.high else ""
            lines.append(f"{subject} appears to be met already{detail}.")
        if self.rows_needed.middle > 10 * self.rows:
            lines.append("That extrapolates beyond ten times the pilot size. Plan again as more rows are collected.")
        if self.certifying_rows < np.inf:
            lines.append(
                f"To certify {self.certified_error:.3g}, add about {self.certifying_rows:,.0f} calibration rows."
            )
        return "\n".join(lines)

    def plot(self, axes: Any = None) -> Any:
        """Plot the measured and the extrapolated learning curve.

        Parameters
        ----------
        axes : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.
        """
        if axes is None:
            axes = import_optional_dependency("matplotlib.pyplot", "report", "Plotting").subplots(layout="constrained")[
                1
            ]
        max_size = np.clip(2 * self.rows_needed.middle, 4 * self.rows, (100 if self.is_reachable else 20) * self.rows)
        sizes = np.geomspace(self.sizes[0], max_size, 100)
        low, middle, high = self.error_at(sizes)
        axes.fill_between(sizes, low, high, alpha=0.2, label="range")
        axes.loglog(sizes, middle, label="estimate")
        axes.plot(self.sizes, self.errors, "ko", label="measured on test rows")
        axes.axhline(self.target, color="C3", linestyle="--", label="target")
        axes.set(xlabel="training rows", ylabel=self._metric_name, title="Learning curve (an estimate)")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("{x:g}")
        axes.legend()
        return axes

    def save_plot(self, path: PathLike) -> None:
        """Write the plot of the learning curve to a file.

        Parameters
        ----------
        path : str or path-like
            A .png, .svg or .pdf file. A failure leaves an existing file unchanged.
        """
        figure = import_optional_dependency("matplotlib.figure", "report", "Plotting").Figure(layout="constrained")
        self.plot(figure.subplots())
        with open_atomic_writer(path) as stream:
            figure.savefig(stream, format=Path(path).suffix[1:].lower())


def _measure_learning_curve(
    estimator: Any,
    sample: LabeledSample,
    groups: IndependentGroups,
    fit_parameters: dict[str, Any],
    rng: np.random.Generator,
    verbose: bool,
) -> tuple[Array, Array]:
    """Return the mean training sizes, and test losses of shape (split_count, size_count, row_count), NaN elsewhere."""
    group_count, row_count = groups.group_count, len(sample.Y)
    test_count, split_count = group_count // _FOLD_COUNT, 10 if row_count <= 1000 else 5 if row_count <= 10_000 else 2
    max_count = group_count - test_count
    train_counts = np.geomspace(max(max_count / 6, 8), max_count, _SIZE_COUNT).round().astype(int)
    sizes, losses = np.zeros(_SIZE_COUNT), np.full((split_count, _SIZE_COUNT, row_count), np.nan)
    with open_progress_bar(verbose) as progress, suppress_unseen_warnings():
        advance_progress = progress("Measuring the learning curve", split_count * _SIZE_COUNT)
        ranks = np.arange(group_count)  # the groups of the lowest ranks are the test set
        for split in range(split_count):
            ranks = rng.permutation(group_count) if split % _FOLD_COUNT == 0 else (ranks + test_count) % group_count
            test_indices = np.flatnonzero(ranks[groups.row_groups] < test_count)
            train_groups = rng.permutation(np.flatnonzero(ranks >= test_count))
            for index, train_count in enumerate(train_counts):
                train_indices = rng.permutation(np.flatnonzero(np.isin(groups.row_groups, train_groups[:train_count])))
                predicted = sample.predict_rows(
                    sample.fit_estimator(estimator, train_indices, fit_parameters), test_indices
                )
                losses[split, index, test_indices] = sample.compute_errors(predicted, test_indices)[:, 0] ** 2
                sizes[index] += len(train_indices) / split_count
                advance_progress()
    return sizes, losses


def plan(
    X: Any,
    y: Any,
    target_rmse: float | None = None,
    *,
    target_error_rate: float | None = None,
    estimator: Any = None,
    groups: Any = None,
    confidence: float = 0.95,
    random_state: Any = 0,
    verbose: bool = False,
) -> Plan:
    """Estimate the number of training rows that a target error requires, from a pilot table.

    The estimator is fitted up to 50 times, at five sizes, and a power law is extrapolated from its test errors.

    Parameters
    ----------
    X : table of shape (n_rows, n_features)
        The pilot inputs, with at least 30 independent rows or groups.
    y : array-like of shape (n_rows,)
        Targets or class labels.
    target_rmse : float, default=None
        The target error for regression.
    target_error_rate : float, default=None
        The target error for classification. Pass either this or `target_rmse`.
    estimator : estimator, default=None
        Any scikit-learn regressor or classifier. None uses `WideRegressor` or `WideClassifier`.
    groups : array-like of shape (n_rows,), default=None
        Group labels. Rows with the same label are on the same side of every split.
    confidence : float, default=0.95
        The confidence of the certificate to plan for.
    random_state : int, numpy.random.Generator or None, default=0
        The seed of the splits and the bootstrap.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.

    Returns
    -------
    Plan
        The learning curve and the estimated numbers of rows.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> from sklearn.linear_model import Ridge
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 10))
    >>> wf.plan(X, X.sum(axis=1) + rng.normal(size=100), target_rmse=2.0, estimator=Ridge()).is_reachable
    True
    """
    is_classification = target_error_rate is not None
    if is_classification == (target_rmse is not None):
        raise InputError("Pass either target_rmse, for regression, or target_error_rate, for classification.")
    if is_classification:
        target = validation.check_fraction("target_error_rate", target_error_rate)
    else:
        target = validation.check_positive_scalar("target_rmse", target_rmse)
    if estimator is None:
        estimator = WideClassifier() if is_classification else WideRegressor()
    if is_classification_model(estimator) != is_classification:
        expected = "target_rmse" if is_classification else "target_error_rate"
        raise InputError(f"The target error of a {type(estimator).__name__} must be passed as {expected}.")
    delta = 1 - validation.check_fraction("confidence", confidence)
    rng, sample = validation.create_random_generator(random_state), read_sample(X, y, is_classification)
    row_count, target_count = sample.Y.shape
    labels = read_groups(groups, row_count)
    groups = find_independent_groups(sample, labels, rng)
    if target_count > 1:
        raise InputError(f"y has {target_count} targets. Plan for one at a time.")
    if groups.group_count < _MIN_GROUP_COUNT:
        raise InputError(
            f"plan requires {_MIN_GROUP_COUNT} independent rows or groups; got {groups.group_count}. Add more."
        )

    sizes, losses = _measure_learning_curve(
        estimator, sample, groups, route_groups(estimator, labels, groups), rng, verbose
    )
    curves = fit_learning_curves(sizes, losses, groups.row_groups, rng)
    exponent = 1 if is_classification else 2  # the risk is the error rate or the squared RMSE
    target_risk, final_losses = target**exponent, losses[:, -1]
    expected_risk = min(target_risk, float(curves.estimate_risk(row_count).middle))
    certified_risk = max(target_risk, CERTIFICATE_RISK_MARGIN * expected_risk)
    certifying_rows = estimate_certification_row_count(
        final_losses[~np.isnan(final_losses)], expected_risk, certified_risk, is_classification, delta, rng
    )
    return Plan(
        is_classification=is_classification,
        target=target,
        rows=row_count,
        sizes=sizes,
        errors=np.nanmean(losses, axis=(0, 2)) ** (1 / exponent),
        rows_needed=curves.estimate_row_count(target_risk),
        certifying_rows=certifying_rows,
        certified_error=certified_risk ** (1 / exponent),
        _curves=curves,
    )
