"""Temperature scaling of an online classifier's one-hot scores."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from widefit.network.link import Link
from widefit.online.window import SlidingWindow
from widefit.training.classification import build_default_link
from widefit.utils.arrays import Array

_MAX_CALIBRATION_ROW_COUNT = 2048


def create_score_transform(order: Array) -> tuple[Array, Array]:
    """Return the matrix and shift that map one-hot scores to the inputs of a `Link`.

    `order` has the target index of each class. Two classes are mapped to one score, that of the second class.
    """
    matrix = np.eye(len(order))[:, order]
    return (matrix @ [[-0.5], [0.5]], np.full(1, 0.5)) if len(order) == 2 else (matrix, np.zeros(len(order)))


def compute_calibration_end(row_count: int) -> int:
    """Round `row_count` down to the last row at which the link is refitted, so that refits are infrequent."""
    return row_count - row_count % min(256, 2 ** max(row_count.bit_length() - 2, 0))


def fit_link(window: SlidingWindow) -> Link:
    """Fit the temperature that minimizes the penalized log loss of the recent prequential predictions.

    All classes have the same temperature, so the most probable class is the one with the highest score.
    """
    end, class_count = compute_calibration_end(window.row_count), window.Y.shape[1]
    row_count = min(end // 2, _MAX_CALIBRATION_ROW_COUNT)
    indices = window.get_indices_since(end - row_count)[:row_count]
    link = build_default_link(class_count)
    matrix, shift = create_score_transform(np.arange(class_count))
    logits, Y = link.compute_logits(window.predictions[indices] @ matrix + shift), window.Y[indices]

    def compute_loss(log_factor: float) -> float:
        return float(log_factor**2 - (Y * log_softmax(np.exp(log_factor) * logits, axis=1)).sum())

    factor = np.exp(minimize_scalar(compute_loss, bounds=(-4, 2), options={"xatol": 1e-2}).x)
    return replace(link, slopes=factor * link.slopes, offsets=factor * link.offsets)
