"""Anytime-valid inference on a stream: a confidence sequence for the mean loss, and tests of frozen snapshots."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from widefit.certificates.bounds import (
    BET_COUNT,
    compute_anytime_bound,
    compute_log_wealth_increments,
    is_mean_excluded,
)
from widefit.certificates.certificate import Certificate, to_target_values
from widefit.certificates.holdout import CLIP_RMSE_RATIO, IID_ASSUMPTION, compute_clipped_losses, select_clip
from widefit.conformal.adaptive import AdaptiveConformalState
from widefit.utils.arrays import Array, generate_slices

PILOT_ROW_COUNT = 200  # the second half of these rows determines the default clipping threshold
_CHUNK_ROW_COUNT = 4096
_ANYTIME_ASSUMPTION = (
    "Nothing about drift or dependence. The confidence is a probability over the stream, for all rows simultaneously."
)
_AVERAGE_ASSUMPTION = "The bound is an average over the past models, from row {:,} on. The current model may be worse."
_CLIP_ASSUMPTION = (
    "The clipped RMSE is the metric of interest: {:.0%} of the errors were clipped, so the RMSE may be far larger."
)
_SNAPSHOT_ASSUMPTION = (
    "The snapshot is not changed. The confidence is a probability over the stream, for all snapshots and stopping rows."
)


class StoppingCriterion(NamedTuple):
    """The validated parameters of `Monitored`. `target_error` is its `until`."""

    is_classification: bool
    confidence: float
    coverage: float
    clip: float | None
    target_error: float | None
    uses_rmse: bool


def _accumulate_log_wealth(log_wealth: Array, losses: Array) -> Array:
    """Return the log wealth after each row, of shape (row_count, target_count, BET_COUNT).

    The sum is sequential, so that the result is bit-identical however the stream is divided into batches.
    """
    return np.concatenate([log_wealth[None], compute_log_wealth_increments(losses)]).cumsum(axis=0)[1:]


@dataclass
class ConfidenceSequence:
    """The statistics of a stream's prequential errors, which give its error bound and its interval widths."""

    is_classification: bool
    confidence: float
    coverage: float
    pilot_row_count: int  # the initial rows, which the bound excludes
    pilot_errors: Array  # (pilot_row_count, target_count)
    clip: Array  # (target_count,)
    log_wealth: Array  # (target_count, BET_COUNT)
    loss_sums: Array  # (target_count,)
    clipped_count: Array  # (target_count,): the number of errors above `clip`
    conformal_state: AdaptiveConformalState
    row_count: int = 0

    @classmethod
    def from_criterion(cls, criterion: StoppingCriterion, target_count: int) -> Self:
        clip = 1.0 if criterion.is_classification else criterion.clip
        pilot_row_count = 0 if clip else PILOT_ROW_COUNT
        return cls(
            is_classification=criterion.is_classification,
            confidence=criterion.confidence,
            coverage=criterion.coverage,
            pilot_row_count=pilot_row_count,
            pilot_errors=np.zeros((pilot_row_count, target_count)),
            clip=np.full(target_count, clip or 1.0),
            log_wealth=np.zeros((target_count, BET_COUNT)),
            loss_sums=np.zeros(target_count),
            clipped_count=np.zeros(target_count),
            conformal_state=AdaptiveConformalState.create_empty(target_count),
        )

    def observe_errors(self, errors: Array) -> Array:
        """Record errors of shape (row_count, target_count). For regression, return the rows' interval half-widths."""
        pilot_errors, later_errors = np.split(errors, [max(self.pilot_row_count - self.row_count, 0)])
        if len(pilot_errors):
            self.pilot_errors[self.row_count : self.row_count + len(pilot_errors)] = pilot_errors.clip(max=1e290)
            self.clip = select_clip(self.pilot_errors[self.pilot_row_count // 2 :])
            self.clip[self.clip == 0] = 1.0
        for rows in generate_slices(len(later_errors), _CHUNK_ROW_COUNT):
            losses = compute_clipped_losses(later_errors[rows], self.clip)
            self.log_wealth = _accumulate_log_wealth(self.log_wealth, losses)[-1].copy()
            self.loss_sums = self.loss_sums + losses.sum(axis=0)
        self.row_count += len(errors)
        self.clipped_count = self.clipped_count + (later_errors > self.clip).sum(axis=0)
        return errors if self.is_classification else self.conformal_state.observe_errors(errors, self.coverage)

    def build_certificate(self, target_names: tuple[str, ...]) -> Certificate:
        row_count = max(self.row_count - self.pilot_row_count, 0)
        bounds = [compute_anytime_bound(log_wealth, row_count, 1 - self.confidence) for log_wealth in self.log_wealth]
        fields: dict[str, Any]
        if not row_count:
            fields = {"rows_needed": self.pilot_row_count + 1 - self.row_count}
        elif self.is_classification:
            fields = {"error_bound": to_target_values(bounds), "estimate": to_target_values(self.loss_sums / row_count)}
        else:
            fields = {"rmse_bound": to_target_values(self.clip * np.sqrt(bounds)), "clip": to_target_values(self.clip)}
        assumptions: tuple[str, ...] = _ANYTIME_ASSUMPTION, _AVERAGE_ASSUMPTION.format(self.pilot_row_count + 1)
        if (clipped_fraction := self.clipped_count.max() / max(row_count, 1)) >= 0.01:
            assumptions += (_CLIP_ASSUMPTION.format(clipped_fraction),)
        return Certificate(
            method="running",
            classes=self.is_classification,
            targets=target_names,
            confidence=self.confidence,
            coverage=self.coverage,
            rows=row_count,
            assumptions=assumptions,
            **fields,
        )


@dataclass
class SequentialTest:
    """The test of snapshot j on later rows, at significance delta / (j (j + 1)). Over all j, these sum to delta."""

    snapshot_number: int = 0  # j
    next_row: int = 0  # the online estimator's row count at which the next snapshot is taken
    criterion: StoppingCriterion | None = None
    row_count: int = 0
    log_wealth: Array = field(default_factory=lambda: np.zeros((1, BET_COUNT)))

    def is_outdated(self, criterion: StoppingCriterion) -> bool:
        """Return whether the test was started for a different criterion."""
        return self.criterion is not None and criterion != self.criterion

    def start_snapshot(self, criterion: StoppingCriterion, learned_row_count: int) -> None:
        """Start the test of a new snapshot, which lasts for as many rows as the snapshot has learned."""
        self.snapshot_number += 1
        self.next_row, self.criterion = 2 * learned_row_count, criterion
        self.row_count, self.log_wealth = 0, np.zeros((1, BET_COUNT))

    def observe_errors(self, errors: Array, target_names: tuple[str, ...]) -> Certificate | None:
        """Record the snapshot's errors, and return its certificate as soon as every target meets the criterion."""
        criterion, target_count = self.criterion, len(target_names)
        assert criterion is not None
        assert criterion.target_error is not None
        bound = to_target_values([criterion.target_error] * target_count)
        fields: dict[str, Any] = {"error_bound": bound}
        if criterion.uses_rmse:
            clip = criterion.clip or CLIP_RMSE_RATIO * criterion.target_error
            losses, max_loss = compute_clipped_losses(errors, clip), (criterion.target_error / clip) ** 2
            fields = {"rmse_bound": bound, "clip": to_target_values([clip] * target_count)}
        elif criterion.is_classification:
            losses, max_loss = errors, criterion.target_error
        else:
            losses, max_loss = 1.0 * (errors > criterion.target_error), 1 - criterion.coverage
        delta = (1 - criterion.confidence) / (self.snapshot_number * (self.snapshot_number + 1))
        for rows in generate_slices(len(losses), _CHUNK_ROW_COUNT):
            log_wealth = _accumulate_log_wealth(
                np.broadcast_to(self.log_wealth, (target_count, BET_COUNT)), losses[rows]
            )
            row_counts = self.row_count + 1 + np.arange(len(log_wealth))
            if (is_met := is_mean_excluded(log_wealth, row_counts[:, None], max_loss, delta).all(axis=1)).any():
                return Certificate(
                    method="stopped",
                    classes=criterion.is_classification,
                    targets=target_names,
                    confidence=criterion.confidence,
                    coverage=criterion.coverage,
                    rows=int(row_counts[is_met.argmax()]),
                    assumptions=(IID_ASSUMPTION, _SNAPSHOT_ASSUMPTION),
                    **fields,
                )
            self.log_wealth, self.row_count = log_wealth[-1].copy(), int(row_counts[-1])
        return None
