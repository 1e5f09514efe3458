"""`certify`: bounds on the error of a fitted model, from new rows."""

from typing import Any

import numpy as np

from widefit.certificates.certificate import Certificate
from widefit.certificates.holdout import CertificateConfig, build_holdout_certificate
from widefit.estimators.meta.freshness import check_independence, is_time_ordered
from widefit.model_selection.grouping import find_independent_groups, read_groups
from widefit.model_selection.sample import align_sample, is_classification_model, read_sample
from widefit.utils import validation
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError, RowError


def _read_per_target_values(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    try:
        array = np.broadcast_to(np.asarray(value, float), shape)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all() or not (np.diff(array) if name == "target_range" else array).min() > 0:
        form = "a pair (low, high)" if name == "target_range" else "a number above 0"
        raise validation.create_parameter_error(name, value, f"{form}, or one for each target")
    return array


def certify(
    model: Any,
    X: Any,
    y: Any,
    confidence: float = 0.95,
    coverage: float = 0.9,
    *,
    clip: Any = None,
    target_range: Any = None,
    groups: Any = None,
    time_ordered: bool = False,
) -> Certificate:
    """Bound the errors of a fitted model, from any library, on rows that it was not trained on.

    Each statement holds with probability `confidence` over the sampling of these rows. To select one of K models by
    their certificates, use a confidence of `1 - (1 - confidence) / K` for each.

    Parameters
    ----------
    model : estimator
        A fitted regressor or classifier.
    X : table of shape (n_rows, n_features)
        Inputs, in any form that `model` accepts. The rows must be i.i.d. and independent of the model.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        Targets or class labels.
    confidence : float, default=0.95
        The probability that each statement is true.
    coverage : float, default=0.9
        The fraction of a regressor's future errors that `error_bound` covers.
    clip : float or array-like of shape (n_targets,), default=None
        The threshold at which errors are clipped in the bound on the RMSE. It must be chosen independently of these
        rows. None estimates it from a tenth of the rows, which that bound then excludes.
    target_range : array-like of shape (2,) or (n_targets, 2), default=None
        Known limits (low, high) of the targets. Predictions are clipped to them, and the bound applies to the RMSE
        itself. It cannot be combined with `clip`.
    groups : array-like of shape (n_rows,), default=None
        Group labels. Rows with the same label may be dependent, and one random row of each group is used.
    time_ordered : bool, default=False
        Whether the rows are a time series, which makes every statement an estimate.

    Returns
    -------
    Certificate
        The bounds and their assumptions.

    Raises
    ------
    InputError
        If the rows are training rows of a widefit estimator in `model`, if they belong to a group that `Certified`
        trained it on, or if a target is outside `target_range`.

    Examples
    --------
    >>> import numpy as np
    >>> import widefit as wf
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> model = LogisticRegression().fit(X[:200], X[:200, 0] > 0)
    >>> wf.certify(model, X[200:], X[200:, 0] > 0).error_bound < 0.1
    True
    """
    confidence = validation.check_fraction("confidence", confidence)
    coverage = validation.check_fraction("coverage", coverage)
    is_classification = is_classification_model(model)
    sample = align_sample(model, read_sample(X, y, is_classification))
    if (clip is not None) + (target_range is not None) > (not is_classification):
        raise InputError("Pass at most one of `clip` and `target_range`, and neither for a classifier.")
    labels = read_groups(groups, len(sample.Y))
    # The seed is fixed, so that the order of the rows cannot be selected for a better bound.
    groups = find_independent_groups(sample, labels, np.random.default_rng(0))
    predicted = sample.predict_rows(model, groups.representatives)
    assumptions = groups.assumptions + check_independence(model, sample, labels)
    if clip is not None:
        clip = _read_per_target_values("clip", clip, sample.Y.shape[1:])
    if target_range is not None:
        low, high = _read_per_target_values("target_range", target_range, (sample.Y.shape[1], 2)).T
        for row, target in np.argwhere((low > sample.Y) | (high < sample.Y))[:1]:
            name, value = sample.target_names[target], sample.Y[row, target]
            raise RowError(int(row), f"{name!r} is {value}, outside target_range. Widen the range.")
        predicted, clip = predicted.clip(low, high), high - low
        assumptions += ("Future targets are within `target_range`, and predictions are clipped to it.",)
    config = CertificateConfig(
        is_classification=is_classification,
        target_names=sample.target_names,
        confidence=confidence,
        coverage=coverage,
        extra_assumptions=assumptions,
        is_guaranteed=not (time_ordered or is_time_ordered(model, sample)),
        is_grouped=groups.is_grouped,
        clip=clip,
        is_error_bounded=target_range is not None,
    )
    return build_holdout_certificate(sample.compute_errors(predicted, groups.representatives), config)
