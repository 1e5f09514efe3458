"""Adaptive conformal inference (Gibbs and Candes 2021): prediction intervals for a stream that may drift.

A score is an absolute error divided by a moving average of the earlier ones, and a half-width is a quantile of the
recent scores times that average. The quantile level increases after a miss and decreases after a hit. On any stream,
the fraction of misses among the first T rows is therefore at most::

    1 - coverage + ((1 - coverage) / ADAPTATION_RATE + 1) / T

The cost is an infinite interval whenever the quantile level reaches 1.
"""

from typing import NamedTuple, Self

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile

ADAPTATION_RATE = 0.005
SCORE_BUFFER_SIZE = 1000
# Column indices of `statistics`. The offset is the quantile level minus the coverage.
ROW_COUNT_SLOT, LEVEL_OFFSET_SLOT, ERROR_SCALE_SLOT = range(3)


class AdaptiveConformalState(NamedTuple):
    """The recent scores and the statistics of each target, which are updated in place."""

    score_buffer: Array  # (target_count, SCORE_BUFFER_SIZE): a ring buffer
    sorted_scores: Array  # the same scores, in increasing order
    statistics: Array  # (target_count, 3)

    @classmethod
    def create_empty(cls, target_count: int) -> Self:
        shape = target_count, SCORE_BUFFER_SIZE
        return cls(np.zeros(shape), np.zeros(shape), np.zeros((target_count, 3)))

    def compute_half_widths(self, coverage: float) -> Array:
        """Return the half-widths for the next row, of shape (target_count,)."""
        pairs = zip(self.sorted_scores, self.statistics, strict=True)
        return np.array([_compute_half_width(scores, statistics, coverage) for scores, statistics in pairs])

    def observe_errors(self, errors: Array, coverage: float) -> Array:
        """Record absolute errors of shape (row_count, target_count), and return the half-width before each row."""
        errors = np.ascontiguousarray(errors)
        return _update_state(errors, self.score_buffer, self.sorted_scores, self.statistics, coverage)


@jit_compile()
def _compute_half_width(sorted_scores: Array, statistics: Array, coverage: float) -> float:
    score_count = int(min(statistics[ROW_COUNT_SLOT], SCORE_BUFFER_SIZE))
    rank = np.ceil((score_count + 1) * (coverage + statistics[LEVEL_OFFSET_SLOT]))
    if rank > score_count:
        return np.inf
    return float(sorted_scores[int(max(rank, 1)) - 1] * statistics[ERROR_SCALE_SLOT])


@jit_compile()
def _update_state(
    errors: Array, score_buffer: Array, sorted_scores: Array, statistics: Array, coverage: float
) -> Array:
    half_widths = np.empty(errors.shape)
    for target in range(errors.shape[1]):
        state, scores = statistics[target], sorted_scores[target]
        for row in range(len(errors)):
            error, row_count, scale = (
                min(errors[row, target], 1e300),
                int(state[ROW_COUNT_SLOT]),
                state[ERROR_SCALE_SLOT],
            )
            half_widths[row, target] = _compute_half_width(scores, state, coverage)
            step = ADAPTATION_RATE * ((errors[row, target] > half_widths[row, target]) - (1 - coverage))
            state[LEVEL_OFFSET_SLOT] = max(state[LEVEL_OFFSET_SLOT] + step, -coverage)
            score = min(error / scale, 1e6) if scale > 0 else 1.0
            # The new score replaces the oldest one, and one insertion-sort pass restores the order.
            index, buffer_index = row_count, row_count % SCORE_BUFFER_SIZE
            if row_count >= SCORE_BUFFER_SIZE:
                index = min(np.searchsorted(scores, score_buffer[target, buffer_index]), SCORE_BUFFER_SIZE - 1)
            while index > 0 and scores[index - 1] > score:
                scores[index], index = scores[index - 1], index - 1
            while index < min(row_count, SCORE_BUFFER_SIZE - 1) and scores[index + 1] < score:
                scores[index], index = scores[index + 1], index + 1
            scores[index] = score_buffer[target, buffer_index] = score
            clipped_error = min(error, 10 * scale) if scale > 0 else error
            state[ERROR_SCALE_SLOT] += (clipped_error - scale) / min(1 + row_count / 4, 30)
            state[ROW_COUNT_SLOT] += 1
    return half_widths
