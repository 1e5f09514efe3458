"""Feature importances: the fraction of a network's output variance that is attributed to each column."""

import numpy as np

from widefit.network.network import Network
from widefit.utils.arrays import Array
from widefit.utils.parallel import WorkerPool

_EXTREME_ROW_COUNT, _TYPICAL_ROW_COUNT = 32, 96


def _normalize_by_max(values: Array, axis: int | tuple[int, ...]) -> Array:
    max_magnitude = np.abs(values).max(axis=axis, keepdims=True)
    scaled: Array = values / np.where(max_magnitude > 0, max_magnitude, 1)
    return scaled


def compute_importances(network: Network, rows: Array, workers: WorkerPool) -> Array:
    """Estimate each column's mean squared attribution of the output difference between two random rows.

    `rows` are encoded and in random order. Those with the most extreme outputs are always sampled, so that a rare,
    large contribution is not missed. The result has shape (column_count,), and sums to 1 unless it is all zero.
    """
    rows = rows[: max(_EXTREME_ROW_COUNT + _TYPICAL_ROW_COUNT, 2**26 // max(network.evaluated_unit_count, 1))]
    outputs = network.predict(rows, workers)
    order = np.argsort(-np.abs(_normalize_by_max(outputs - np.median(outputs, axis=0), 0)).max(axis=1), kind="stable")
    extreme_count = _EXTREME_ROW_COUNT if len(rows) > _EXTREME_ROW_COUNT + _TYPICAL_ROW_COUNT else 0
    extreme, typical = np.split(order, [extreme_count])
    sample_size = min(len(typical), _TYPICAL_ROW_COUNT)
    # An extreme row has weight 2, because it can be either member of a pair.
    weight = np.repeat([2, len(typical) / sample_size], [extreme_count, sample_size])
    typical = np.sort(typical)[:_TYPICAL_ROW_COUNT]
    partners = np.append(typical[: len(extreme)], np.roll(typical, 1))
    attributions = network.compute_attributions(rows[np.append(extreme, typical)], rows[partners], workers)
    attributions = _normalize_by_max(attributions, (0, 2))
    contributions = np.tensordot(weight, attributions**2, 1)
    total_variance = np.tensordot(weight, attributions.sum(axis=2, keepdims=True) ** 2, 1)
    # Nearly collinear columns can have large attributions that cancel. They divide the variance that the others leave.
    canceling = np.where(contributions > 2 * total_variance, contributions, 0)
    regular = contributions - canceling
    remainder = np.maximum(total_variance - regular.sum(axis=1, keepdims=True), total_variance / 4)
    fractions = _normalize_by_max(regular + remainder * canceling / (canceling.sum(axis=1, keepdims=True) + 1e-300), 1)
    fractions /= np.maximum(fractions.sum(axis=1, keepdims=True), 1)  # the targets have equal weight
    total: Array = fractions.sum(axis=0)
    return total / (total.sum() or 1)
