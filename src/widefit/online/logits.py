"""Online correction of a classifier whose outputs are logits.

The stream's scores S, one per class, give the probabilities p = softmax(LOGIT_SCALE S). A row's least-squares target is
the working response S + y - p, with S its prequential scores and y its one-hot label. That is a Newton step on the log
loss with a constant Hessian (Böhning, 1992), so the correction is stationary exactly where p is calibrated.
"""

import numpy as np

from widefit.network.link import Link
from widefit.network.network import Network
from widefit.utils.arrays import Array

LOGIT_SCALE = 3.0  # part of the file format; a larger one adapts faster, with more noise
_MAX_LOGIT = 5.0  # of a working response; two classes' log odds are twice this


def compute_probabilities(scores: Array) -> Array:
    """Compute p, of the shape of `scores`: (row_count, class_count)."""
    odds = np.exp(LOGIT_SCALE * (scores - scores.max(axis=1, keepdims=True)))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def compute_working_responses(Y: Array, scores: Array, base_scores: Array) -> Array:
    """Compute the targets of the correction to `base_scores`, for rows whose prequential scores are `scores`.

    Where p saturates, a response only repeats the prediction, and that feedback can diverge. So it is clipped to
    `_MAX_LOGIT`, or to the base model's score if that is larger.
    """
    responses, limit = scores + Y - compute_probabilities(scores), _MAX_LOGIT / LOGIT_SCALE
    responses = np.minimum(np.maximum(responses, np.minimum(base_scores, -limit)), np.maximum(base_scores, limit))
    return np.asarray(responses - base_scores)


def fold_link(network: Network, link: Link) -> tuple[Network, Array]:
    """Return the network of the scores S for a linear `link`, and the log class weights, which S excludes.

    The scores are centered, so that the score 0 of a class that is added later is neutral.
    """
    class_count, score_count = len(link.offsets), len(network.bias)
    log_class_weights = np.zeros(class_count) if link.log_class_weights is None else link.log_class_weights
    centering = (np.eye(class_count) - 1 / class_count) / LOGIT_SCALE
    shift = (link.compute_logits(np.zeros((1, score_count)))[0] - log_class_weights) @ centering
    network = network.transform_outputs(link.slopes[0] * centering[class_count - score_count :])
    return Network(network.banks, network.bias + shift), log_class_weights


def build_logit_link(log_class_weights: Array) -> Link:
    """Build the link that gives the weighted p from the output of `calibration.create_score_transform`."""
    if len(log_class_weights) == 2:  # the one score is (S_1 - S_0 + 1) / 2
        return Link(np.array([0.5, 1.0]), np.array([2 * LOGIT_SCALE]), log_class_weights)
    return Link(np.array([0.0, 1.0]), np.array([LOGIT_SCALE]), log_class_weights)
