"""The link function from a classifier's scores to probabilities."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from widefit.utils.arrays import Array


def compute_ramp_basis(scores: Array, knots: Array) -> Array:
    """Clip each score to each piece and subtract the piece's first knot. The end pieces are unbounded."""
    low, high = np.append(-np.inf, knots[1:-1]), np.append(knots[1:-1], np.inf)
    ramps: Array = np.clip(scores[..., None], low, high) - knots[:-1]
    return ramps


@dataclass(frozen=True)
class Link:
    """p_c is proportional to exp(g(score_c) + offset_c), for one increasing piecewise-linear function g.

    With two classes there is a single score, that of the second class; the first has g = 0.
    """

    knots: Array  # (piece_count + 1,)
    slopes: Array  # (piece_count,)
    offsets: Array  # (class_count,)
    log_class_weights: Array | None = None  # (class_count,): the term of `offsets` that is not calibration

    @property
    def is_linear(self) -> bool:
        """Whether the scores are logits, up to a factor and the offsets. Otherwise they are least-squares scores."""
        return bool((self.slopes == self.slopes[0]).all())

    def apply_class_weights(self, log_class_weights: Array) -> "Link":
        """Add the logarithms of class weights to the offsets of a calibrated link, and record them."""
        return replace(self, offsets=self.offsets + log_class_weights, log_class_weights=log_class_weights)

    def compute_logits(self, scores: Array) -> Array:
        """Map scores of shape (row_count, score_count) to logits of shape (row_count, class_count)."""
        knot_values = np.append(0, np.cumsum(self.slopes * np.diff(self.knots)))
        excess = scores - np.clip(scores, self.knots[0], self.knots[-1])
        end_slopes = np.where(excess < 0, self.slopes[0], self.slopes[-1])
        g = np.interp(scores, self.knots, knot_values) + excess * end_slopes
        logits: Array = np.zeros((len(scores), len(self.offsets))) + self.offsets
        logits[:, len(self.offsets) - scores.shape[1] :] += g
        return logits

    def compute_probabilities(self, scores: Array) -> Array:
        """Map scores of shape (row_count, score_count) to probabilities of shape (row_count, class_count)."""
        probabilities: Array = softmax(self.compute_logits(scores), axis=1)
        return probabilities
