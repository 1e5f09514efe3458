"""Evaluation of a model on rows that it was not trained on, with plots and an HTML report."""

# ruff: noqa: E402

from widefit.utils.optional import import_optional_dependency

import_optional_dependency("matplotlib", "report", "A report")

from widefit.report.evaluation import Evaluation, evaluate_model
from widefit.report.page import write_page
from widefit.report.plots import (
    plot_baseline,
    plot_calibration,
    plot_confusion,
    plot_effect,
    plot_importances,
    plot_predictions,
    plot_residuals,
)

# The released names, which must keep working.
Findings = Evaluation
assess = evaluate_model

__all__ = [
    "Evaluation",
    "Findings",
    "assess",
    "evaluate_model",
    "plot_baseline",
    "plot_calibration",
    "plot_confusion",
    "plot_effect",
    "plot_importances",
    "plot_predictions",
    "plot_residuals",
    "write_page",
]
