"""The HTML report: one self-contained file without scripts or links."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from widefit.certificates.certificate import Certificate, format_estimate, format_percent
from widefit.certificates.class_metrics import ClassMetrics
from widefit.estimators.meta.base import unwrap_estimators
from widefit.report import plots
from widefit.report.evaluation import Evaluation
from widefit.utils.files import PathLike, open_atomic_writer

_MAX_TARGETS = 6
_MAX_DEPENDENCE_PLOTS = 9
_MAX_IMPORTANCES = 15
_MAX_LISTED_CLASSES = 30
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2025; background: white; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .4rem; break-after: avoid }
.certificate { background: #eef4fa; border-left: 4px solid #1f66a8; padding: .3rem 1rem }
.note, li { color: #505862; font-size: .92rem }
.figures { display: flex; flex-wrap: wrap; gap: .5rem }
img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 0 .2rem 1.5rem; border-bottom: 1px solid #d5d9de; text-align: right; overflow-wrap: normal }
th:first-child, td:first-child { padding-left: 0; text-align: left; min-width: 5rem; overflow-wrap: anywhere }
</style>
"""


def _create_figure(plot: Callable[..., Any], width: float, height: float) -> Figure:
    figure = Figure((width, height), layout="constrained")
    plot(ax=figure.subplots())
    return figure


def _render_image(figure: Figure, alt_text: str) -> str:
    """Embed the figure as an SVG image, where no script can run. Text stays text, so the browser supplies the fonts."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "widefit"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(alt_text)}" src="data:image/svg+xml;base64,{data}">'


def _render_figures(figures: dict[str, Figure]) -> str:
    """Render a row of figures, keyed by their alternative texts."""
    images = "".join(_render_image(figure, alt_text) for alt_text, figure in figures.items())
    return f'<div class="figures">{images}</div>'


def _render_paragraph(text: str, css_class: str = "") -> str:
    return f'<p class="{css_class}">{escape(text)}</p>' if css_class else f"<p>{escape(text)}</p>"


def _render_certificate(certificate: Certificate | None) -> Iterator[str]:
    yield "<h2>Guarantees</h2>"
    if certificate is None:
        yield _render_paragraph(
            "This model has no certificate, so every value here is an estimate. `widefit certify` computes one."
        )
        return
    yield f'<div class="certificate">{"".join(map(_render_paragraph, certificate.format_statements()))}</div>'
    yield _render_paragraph("This assumes:", "note")
    yield f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in certificate.assumptions)}</ul>"


def _render_class_metrics(metrics: ClassMetrics) -> Iterator[str]:
    yield "<h2>AUC, log loss and recall</h2>"
    yield _render_paragraph(" ".join(metrics.format_statements()))
    rows = metrics.format_table(_MAX_LISTED_CLASSES)
    yield "<table>"
    for index, row in enumerate(rows):
        tag = "td" if index else "th"
        yield f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"
    yield "</table>"
    note = (
        "Recall is the fraction of a class's rows that are predicted as that class. AUC is the probability that a row "
        "of the class ranks above a row of another, and is 0.5 for a constant. Both are imprecise with few rows."
    )
    if len(metrics.labels) > _MAX_LISTED_CLASSES:
        note = f"Of {len(metrics.labels):,} classes, these {_MAX_LISTED_CLASSES} have the lowest recall. {note}"
    yield _render_paragraph(note, "note")


def _render_classification_errors(evaluation: Evaluation) -> Iterator[str]:
    yield "<h2>Predicted against actual</h2>"
    yield _render_paragraph(
        "Counts on the diagonal are correct predictions. Points near the gray line indicate calibrated probabilities."
    )
    confusion = _create_figure(partial(plots.plot_confusion, evaluation), 4.9, 4)
    calibration = _create_figure(partial(plots.plot_calibration, evaluation), 4.9, 4)
    yield _render_figures({"Confusion matrix": confusion, "Calibration": calibration})


def _render_regression_errors(evaluation: Evaluation, target: int) -> Iterator[str]:
    yield f"<h2>Predicted against actual {escape(evaluation.target_names[target])}</h2>"
    text = "The nearer a point is to the gray line, the better the prediction. The residuals should show no pattern."
    if evaluation.intervals is not None and (certificate := evaluation.error_certificate) is not None:
        lower, upper, actual = (array[:, target] for array in (*evaluation.intervals, evaluation.actual))
        coverage = np.mean((lower <= actual) & (actual <= upper))
        text += f" The {format_percent(certificate.coverage)} intervals cover {100 * coverage:.0f} % of these rows."
        if not evaluation.is_test_set:
            text += " That does not test them, since they were calibrated on these rows."
    yield _render_paragraph(text)
    predictions = _create_figure(partial(plots.plot_predictions, evaluation, target=target), 4.9, 4)
    residuals = _create_figure(partial(plots.plot_residuals, evaluation, target=target), 4.9, 4)
    yield _render_figures({"Predicted against actual": predictions, "Residuals": residuals})


def _render_comparison(evaluation: Evaluation, target: int) -> Iterator[str]:
    error, is_regression = evaluation.baseline_error[target], evaluation.class_labels is None
    error_text, method = (format_estimate(error), "ridge") if is_regression else (f"{100 * error:.1f} %", "logistic")
    suffix = f": {escape(evaluation.target_names[target])}" if len(evaluation.target_names) > 1 else ""
    yield f"<h2>Comparison with baselines{suffix}</h2>"
    description = evaluation.constant_comparison.describe_target(target)
    yield _render_paragraph(f"{description} A linear model has {error_text}.")
    figure = _create_figure(partial(plots.plot_baseline, evaluation, target=target), 7, 1.7)
    yield _render_figures({"Errors of three models": figure})
    if evaluation.baseline_uses_training_rows:
        source = "up to 3,000 of the same training rows"
    else:
        source = "these rows alone, by cross-validation"
    yield _render_paragraph(f"The linear model is {method} regression, fitted on {source}.", "note")


def _render_importances(evaluation: Evaluation) -> Iterator[str]:
    importances = list(evaluation.feature_importances.items())[:_MAX_IMPORTANCES]
    plot = partial(plots.plot_importances, evaluation, max_columns=_MAX_IMPORTANCES)
    alt_text = "; ".join(f"{name}: {importance:.1%}" for name, importance in importances)
    yield "<h2>Feature importances</h2>"
    yield _render_figures({alt_text: _create_figure(plot, 7, 0.8 + 0.27 * len(importances))})


def _render_partial_dependence(evaluation: Evaluation, target: int) -> str:
    names = [name for name, importance in evaluation.feature_importances.items() if importance >= 0.001]
    plot = partial(plots.plot_effect, evaluation, target=target)
    figures = {
        f"Partial dependence on {name}": _create_figure(partial(plot, name), 3.25, 2.6)
        for name in names[:_MAX_DEPENDENCE_PLOTS]
    }
    limits = [figure.axes[0].get_ylim() for figure in figures.values()]
    for figure in figures.values():
        figure.axes[0].set_ylim(np.min(limits), np.max(limits))
    return _render_figures(figures)


def _render_sections(evaluation: Evaluation) -> Iterator[str]:
    title = f"Predicting {', '.join(evaluation.target_names[:_MAX_TARGETS])}"
    estimators, target_count = unwrap_estimators(evaluation.model), len(evaluation.target_names)
    summary = f"The errors shown are on {len(evaluation.actual):,} "
    if evaluation.is_test_set:
        summary += "test rows. A search found no excess of training rows in them."
    elif len(estimators) > 1:
        summary += "calibration rows, each predicted by a model not trained on it."
    else:
        summary += "calibration rows, which the model was not trained on."
    if target_count > _MAX_TARGETS:
        summary += f" The first {_MAX_TARGETS} of {target_count} targets are shown."
    yield f"<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>\n{_render_paragraph(summary)}"
    targets = range(min(target_count, _MAX_TARGETS))
    for target in targets:
        yield from _render_comparison(evaluation, target)
    if evaluation.class_metrics is not None:
        yield from _render_class_metrics(evaluation.class_metrics)
    yield from _render_certificate(evaluation.error_certificate)
    if evaluation.class_labels is None:
        for target in targets:
            yield from _render_regression_errors(evaluation, target)
    else:
        yield from _render_classification_errors(evaluation)
    yield from _render_importances(evaluation)
    yield "<h2>Partial dependence</h2>"
    text = (
        "The mean prediction as one column changes and the others are fixed. This describes the model, and is not "
        "evidence of causation; where columns are correlated, parts of a curve lie outside the data."
    )
    yield _render_paragraph(f"{text} The curves are those of one of the averaged models." if estimators[1:] else text)
    for target in targets:
        yield _render_partial_dependence(evaluation, target)
    yield _render_paragraph(f"Made by widefit, from a {type(estimators[0]).__name__}.", "note")


def write_page(evaluation: Evaluation, path: PathLike) -> None:
    """Write the report as one HTML file, without scripts or links.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate_model`. Its first six targets are shown.
    path : str or path-like
        The file to write. A failure leaves an existing file unchanged.
    """
    page = _HEAD + "\n".join(_render_sections(evaluation)) + "\n</html>\n"
    with open_atomic_writer(path) as stream:
        stream.write(page.encode(errors="replace"))
