"""Pruning a fitted model, and the estimate of the accuracy that it costs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.data.schema import Column
from widefit.network.link import Link
from widefit.network.network import Bank, Network
from widefit.network.units import KernelUnits, SelectableUnits, ThresholdUnits
from widefit.solvers.config import FitConfig
from widefit.training.pipeline import FitResult, fit_model
from widefit.training.pruning.control_variates import calibrate_weights, compute_control_means
from widefit.training.pruning.distillation import (
    MAX_PRUNED_UNIT_COUNT,
    VALIDATION_COUNT,
    DistillationSet,
    distill_network,
)
from widefit.training.pruning.input_distribution import (
    InputDistribution,
    WeightedRows,
    compute_row_limit,
    summarize_inputs,
)
from widefit.training.pruning.probes import add_center_rows, generate_probes, replace_centers
from widefit.utils.arrays import Array, compute_rms
from widefit.utils.parallel import WorkerPool

_MIN_CLUSTER_COUNT = 32


@dataclass(frozen=True)
class PruningReport:
    """The cost of pruning, estimated on generated validation points that resemble the training rows.

    Attributes
    ----------
    units_before : int
        The number of hidden units of the original model.
    units_after : int
        The number of hidden units of the pruned model.
    deviation : float
        The root mean square change in the predictions, or in a classifier's scores, for the worst target. Logits
        are weighted by their effect on the log loss.
    error_growth : float
        The relative increase in RMSE (0.02 is 2 %), if the change is independent of the model's errors. For a stacked
        classifier it is the relative increase in the square root of the log loss.
    changed : float or None
        For a classifier, the fraction of predicted classes that change. It bounds the increase in error rate.
    """

    units_before: int
    units_after: int
    deviation: float
    error_growth: float
    changed: float | None = None

    def __str__(self) -> str:
        if self.units_after == self.units_before and not self.deviation:
            return f"Kept all {self.units_before:,} units: no smaller model was needed or good enough."
        summary = f"Kept {self.units_after:,} of {self.units_before:,} units."
        if self.changed is not None:
            return f"{summary} An estimated {self.changed:.1%} of the predicted classes change."
        change = f"Predictions move by {self.deviation:.3g} (RMS)"
        return f"{summary} {change}, which adds an estimated {self.error_growth:.1%} to the RMSE."


def _select_precision(bank: Bank, tolerance: Array) -> Bank:
    if not isinstance(bank.units, KernelUnits):
        return bank
    return replace(bank, units=bank.units.reduce_precision(bank.weights, tolerance))


class PrunedModel(NamedTuple):
    network: Network
    error: Array  # (target_count,): the estimated RMSE on new rows
    distribution: InputDistribution
    report: PruningReport


def _match_mean(student: Network, original: Network, rows: WeightedRows, workers: WorkerPool) -> Network:
    """Shift `student` to the weighted mean prediction, or mean probabilities, of `original` over `rows`."""
    expected, actual = original.predict(rows.X, workers), student.predict(rows.X, workers)
    shift, link = rows.weight @ (expected - actual), original.link
    if link is not None:
        class_means = rows.weight @ link.compute_probabilities(expected)
        for _ in range(50):  # iterative proportional fitting
            means = rows.weight @ link.compute_probabilities(actual + shift)
            is_valid = (class_means > 0) & (means > 0)  # calibrated weights may be negative
            ratio = np.divide(class_means, means, out=np.ones(len(means)), where=is_valid)
            link = replace(link, offsets=link.offsets + np.log(ratio))
    return Network(student.banks, student.bias + shift, link)


def _build_logit_link(link: Link | None, origin: Array, unit: float) -> Link | None:
    """If `link` takes logits, return the link for (logits - origin) / unit, without class weights."""
    if link is None or not link.is_linear:
        return None
    offsets = link.compute_logits(origin[None])[0] - (0 if link.log_class_weights is None else link.log_class_weights)
    return Link(np.array([0.0, 1.0]), link.slopes[:1] * unit, offsets)


def prune_network(
    fit: FitResult,
    inputs: WeightedRows | InputDistribution,
    columns: tuple[Column, ...],
    *,
    row_count: int,
    has_training_centers: bool,
    n_units: int | None,
    tolerance: float | None,
    rng: np.random.Generator,
    workers: WorkerPool,
) -> PrunedModel | None:
    """Distill a fitted network to `n_units` units, or to the error `tolerance`; exactly one is given.

    Returns None if the network is already small enough, or if no smaller one meets `tolerance`.
    """
    original = teacher = fit.network
    max_unit_count = min(n_units or MAX_PRUNED_UNIT_COUNT, MAX_PRUNED_UNIT_COUNT, original.unit_count)
    if not original.unit_count or (n_units and n_units >= original.unit_count and not has_training_centers):
        return None
    if isinstance(inputs, WeightedRows):
        anchors = rows = inputs.merge_duplicates(rng)
    else:
        anchors = rows = inputs.generate_rows(compute_row_limit(original, len(columns)) // 2, rng)
        if has_training_centers:
            anchors, rows = add_center_rows(original, rows, row_count)
        rows = WeightedRows(rows.X, calibrate_weights(original, *rows, inputs.control_means, workers))
    X = generate_probes(original, anchors, rng)
    Y = original.predict(X, workers)
    error = np.maximum(fit.loo_rmse, 1e-7 * np.ptp(Y, axis=0) + np.finfo(float).tiny)
    if original.link is not None:  # a rare class's small error does not make its score matter more
        error = np.full_like(error, error.mean())

    if not all(b.units.is_linear or isinstance(b.units, SelectableUnits | ThresholdUnits) for b in original.banks):
        # These units cannot be dropped one by one, so kernel units learn the same function first.
        config = FitConfig(workers=workers, fit_targets_jointly=True)
        teacher = fit_model(Dataset(X[-4000:], Y[-4000:], np.ones(4000)), columns, config, rng).network

    max_deviation = None if tolerance is None else np.sqrt((1 + tolerance) ** 2 - 1)
    if teacher.unit_count:
        samples = DistillationSet(X, (Y - Y[0]) / error, anchors.X, _build_logit_link(original.link, Y[0], error[0]))
        student, deviation = distill_network(
            replace_centers(teacher, anchors.X, rng), samples, max_unit_count, max_deviation, rng, workers
        )
        student = student.scale_outputs(error, Y[0])
    else:
        student, deviation = (
            teacher,
            compute_rms((teacher.predict(X[:VALIDATION_COUNT]) - Y[:VALIDATION_COUNT]) / error),
        )
    if max_deviation is not None and deviation.max() > max_deviation:
        return None
    student = Network(tuple(_select_precision(bank, 0.02 * error) for bank in student.banks), student.bias)
    student, worst = _match_mean(student, original, rows, workers), np.argmax(deviation)
    report = PruningReport(
        original.unit_count,
        student.unit_count,
        float((deviation * error)[worst]),
        float(np.hypot(1, deviation[worst]) - 1),
    )
    if original.link is not None and student.link is not None:
        before = original.link.compute_logits(Y[:VALIDATION_COUNT])
        after = student.link.compute_logits(student.predict(X[:VALIDATION_COUNT]))
        report = replace(report, changed=float(np.mean(before.argmax(axis=1) != after.argmax(axis=1))))
    distribution = summarize_inputs(anchors, student, workers, max(student.unit_count // 2, _MIN_CLUSTER_COUNT))
    distribution = replace(distribution, control_means=compute_control_means(student, *rows, workers))
    return PrunedModel(student, np.hypot(fit.loo_rmse, deviation * error), distribution, report)
