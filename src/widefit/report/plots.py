"""Plots of an `Evaluation`, on matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from widefit.report.evaluation import Evaluation
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError

BLUE, RED, GRAY = "#1f66a8", "#c8452c", "#8a8f98"
_MAX_POINTS = 600
_MAX_CLASSES = 12


def _prepare_axes(ax: Any) -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _format_label(name: Any, max_length: int = 40) -> str:
    """Return printable, truncated text, with `$` escaped so that matplotlib does not parse it as mathtext."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return (text if len(text) <= max_length else text[: max_length - 1] + "…").replace("$", r"\$")


def _check_task(evaluation: Evaluation, is_classification: bool) -> None:
    if (evaluation.class_labels is not None) != is_classification:
        raise InputError(f"This plot is for a {'classifier' if is_classification else 'regressor'}.")


def _sample_row_indices(evaluation: Evaluation) -> Array:
    return np.random.default_rng(0).permutation(len(evaluation.actual))[:_MAX_POINTS]


def plot_predictions(evaluation: Evaluation, ax: Any = None, target: int = 0) -> Any:
    """Plot predicted against actual targets, with any intervals, for up to 600 random rows.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model` for a regressor.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None selects the current axes.
    target : int, default=0
        Index of the target.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If the model is not a regressor.
    """
    _check_task(evaluation, is_classification=False)
    ax, rows, name = _prepare_axes(ax), _sample_row_indices(evaluation), _format_label(evaluation.target_names[target])
    actual = evaluation.actual[rows, target]
    predicted = evaluation.predicted[rows, target]
    is_uncovered = np.zeros(len(rows), bool)
    if evaluation.intervals is not None:
        lower, upper = (bound[rows, target] for bound in evaluation.intervals)
        is_finite, is_uncovered = (upper < 1e300) & (lower > -1e300), (actual < lower) | (actual > upper)
        ax.vlines(actual[is_finite], lower[is_finite], upper[is_finite], color=BLUE, alpha=0.2, lw=1, label="interval")
    ax.plot(actual[~is_uncovered], predicted[~is_uncovered], ".", color=BLUE, ms=4)
    if evaluation.intervals is not None:
        ax.plot(actual[is_uncovered], predicted[is_uncovered], "x", color=RED, ms=4, label="interval missed")
        ax.legend(frameon=False, loc="upper left")
    ax.plot(*[[actual.min(), actual.max()]] * 2, color=GRAY, lw=1)
    ax.set(xlabel=f"Actual {name}", ylabel=f"Predicted {name}")
    return ax


def plot_residuals(evaluation: Evaluation, ax: Any = None, target: int = 0) -> Any:
    """Plot residuals against predictions, for up to 600 random rows.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model` for a regressor.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None selects the current axes.
    target : int, default=0
        Index of the target.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If the model is not a regressor.
    """
    _check_task(evaluation, is_classification=False)
    ax, rows = _prepare_axes(ax), _sample_row_indices(evaluation)
    predicted = evaluation.predicted[rows, target]
    ax.plot(predicted, evaluation.actual[rows, target] - predicted, ".", color=BLUE, ms=4)
    ax.axhline(0, color=GRAY, lw=1)
    ax.set(xlabel=f"Predicted {_format_label(evaluation.target_names[target])}", ylabel="Actual minus predicted")
    return ax


def plot_confusion(evaluation: Evaluation, ax: Any = None) -> Any:
    """Plot the confusion matrix. Classes beyond the 12 most frequent are merged.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model` for a classifier.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None selects the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If the model is not a classifier.
    """
    _check_task(evaluation, is_classification=True)
    ax, pairs = _prepare_axes(ax), np.hstack([evaluation.actual, evaluation.predicted])
    labels, codes = np.unique(pairs, return_inverse=True)
    shown_codes = np.sort(np.argsort(-np.bincount(codes.ravel()), kind="stable")[:_MAX_CLASSES])
    names, cell_indices = (
        [_format_label(label, 16) for label in labels[shown_codes]],
        np.full(len(labels), len(shown_codes)),
    )
    cell_indices[shown_codes] = range(len(shown_codes))
    names += ["(others)"] * (len(shown_codes) < len(labels))
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, tuple(cell_indices[codes.reshape(pairs.shape)].T), 1)
    row_fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for row, column in np.argwhere(counts):
        color = "white" if row_fractions[row, column] > 0.6 else "black"
        ax.text(
            column, row, counts[row, column], ha="center", va="center", color=color, size=8 if len(names) > 6 else 11
        )
    ax.set_xticks(range(len(names)), names, rotation=45 * (sum(map(len, names)) > 30), ha="center")
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="Predicted", ylabel="Actual")
    return ax


def plot_calibration(evaluation: Evaluation, ax: Any = None) -> Any:
    """Plot a reliability diagram: accuracy against the probability of the predicted class.

    Rows are grouped in up to 10 bins of equal size. Error bars are one standard error.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model` for a classifier.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None selects the current axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If the model is not a classifier.
    """
    _check_task(evaluation, is_classification=True)
    assert evaluation.confidence is not None
    ax, probabilities = _prepare_axes(ax), evaluation.confidence[:, 0]
    is_correct = (evaluation.actual == evaluation.predicted)[:, 0]
    bins = np.array_split(np.argsort(probabilities), np.clip(len(probabilities) // 25, 1, 10))
    x, y, row_counts = np.array([(probabilities[rows].mean(), is_correct[rows].mean(), len(rows)) for rows in bins]).T
    ax.plot(*[[min(x.min(), y.min(), 0.5), 1]] * 2, color=GRAY, lw=1)
    ax.errorbar(x, y, np.sqrt(y * (1 - y) / row_counts), fmt="o", color=BLUE, ms=4)
    ax.set(xlabel="Probability of the predicted class", ylabel="Accuracy")
    return ax


def _plot_bars(ax: Any, values: dict[str, float], format_spec: str, colors: Any) -> None:
    bars = ax.barh(range(len(values)), list(values.values()), color=colors)
    ax.bar_label(bars, [format(value, format_spec) for value in values.values()], padding=3)
    ax.set_yticks(range(len(values)), [_format_label(name, 28) for name in values])
    ax.invert_yaxis()
    ax.margins(x=0.15)
    if "%" in format_spec:
        ax.xaxis.set_major_formatter(PercentFormatter(1))


def plot_importances(evaluation: Evaluation, ax: Any = None, max_columns: int = 15) -> Any:
    """Plot the largest estimated feature importances.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model`.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None selects the current axes.
    max_columns : int, default=15
        Maximum number of columns to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    _plot_bars(ax := _prepare_axes(ax), dict(list(evaluation.feature_importances.items())[:max_columns]), ".1%", BLUE)
    ax.set(xlabel="Estimated fraction of the variation of the predictions")
    return ax


def plot_baseline(evaluation: Evaluation, ax: Any = None, target: int = 0) -> Any:
    """Plot the estimated errors of the model, a linear model and the best constant.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model`.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None selects the current axes.
    target : int, default=0
        Index of the target.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    errors = {label: error[target] for label, error in evaluation.compute_errors().items()}
    is_classification, name = evaluation.class_labels is not None, _format_label(evaluation.target_names[target])
    _plot_bars(ax := _prepare_axes(ax), errors, ".1%" if is_classification else ",.5g", [BLUE, GRAY, GRAY])
    ax.set(xlabel="Error rate" if is_classification else f"Root mean square error in {name}")
    return ax


def plot_effect(evaluation: Evaluation, column: str, ax: Any = None, target: int = 0) -> Any:
    """Plot the estimated partial dependence of the prediction on one column.

    For a classifier, the curves are the probabilities of the five classes that vary most, or of the second of two.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model`.
    column : str
        Column name. The columns of an array are named "0", "1" and so on.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None selects the current axes.
    target : int, default=0
        Index of the target.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If the model has no such column.
    """
    ax, classes = _prepare_axes(ax), evaluation.class_labels
    values, outputs = evaluation.compute_partial_dependence(column)
    output_indices = [target] if classes is None else [1] if len(classes) == 2 else range(len(classes))
    if len(output_indices) > 5 and len(values):
        output_indices = np.sort(np.argsort(-np.ptp(outputs, axis=0))[:5]).tolist()
    is_categorical = values.dtype == object
    x, style = (np.arange(len(values)), "o") if is_categorical else (values, ".-" if len(values) < 8 else "-")
    lines = [
        ax.plot(x, outputs[:, index], style, color=BLUE if len(output_indices) == 1 else f"C{index}")[0]
        for index in output_indices
    ]
    if is_categorical:
        names = [_format_label(category, 14) for category in values]
        tick_options = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 20 else {}
        ax.set_xticks(x, names, **tick_options)
        ax.margins(x=0.15)
    elif values.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if classes is None:
        label = _format_label(evaluation.target_names[target], 24)
    elif len(output_indices) == 1:
        label = f"Probability of {_format_label(classes[output_indices[0]], 14)}"
    else:
        label = "Probability"
        ax.legend(
            lines, [" " + _format_label(classes[index], 14) for index in output_indices], frameon=False, fontsize=8
        )
    ax.set(xlabel=_format_label(column, 30), ylabel=label)
    return ax
