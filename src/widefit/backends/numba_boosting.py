"""Growth of one regression tree on histograms of gradients, leaf by leaf.

A histogram has a row per bin. Its column 0 sums the curvatures, averaged over the outputs, and the other columns sum
the gradients. A split's feature is selected on coarse bins, and its threshold is then refined on fine bins.
"""

from typing import NamedTuple

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile


class BinnedFeatures(NamedTuple):
    """The bin indices of each feature at two resolutions."""

    coarse: Array  # (row_count, feature_count), uint8
    coarse_counts: Array  # (feature_count,)
    fine: Array  # (feature_count, row_count), uint16
    fine_counts: Array  # (feature_count,)


class TreeConfig(NamedTuple):
    """The hyperparameters of a tree. `BoostingTuning` explains them."""

    leaf_count: int
    min_leaf_rows: float
    l2_penalty: float
    feature_count: int
    row_fraction: float
    split_noise: float
    learning_rate: float


@jit_compile("contract", "reassoc")
def _fill_histogram(bins: Array, rows: Array, features: Array, offsets: Array, statistics: Array, out: Array) -> None:
    out[:] = 0
    for i in rows:
        row_bins, row_statistics = bins[i], statistics[i]
        if len(row_statistics) == 2:  # unrolled, because one output is the common case
            curvature, gradient = row_statistics[0], row_statistics[1]
            for j in range(len(features)):
                k = np.uint64(offsets[j] + row_bins[features[j]])
                out[k, 0] += curvature
                out[k, 1] += gradient
        else:
            for j in range(len(features)):
                k = np.uint64(offsets[j] + row_bins[features[j]])
                for c in range(len(row_statistics)):
                    out[k, c] += row_statistics[c]


@jit_compile("contract", "reassoc")
def _find_split(
    histogram: Array, offsets: Array, row_count: int, config: TreeConfig, noise: float, rng: np.random.Generator
) -> tuple[float, int, int]:
    """Return the gain, the feature's position and the last left bin of the best split. The gain is 0 if none is valid.

    Features compete by the square root of their gain plus normal noise of standard deviation `noise`.
    """
    best_score, best = -np.inf, (0.0, 0, 0)
    if row_count < 2 * config.min_leaf_rows:
        return best
    channel_count = histogram.shape[1]
    total, left, parent_value = np.zeros(channel_count), np.zeros(channel_count), 0.0
    for c in range(channel_count):
        for k in range(offsets[1]):
            total[c] += histogram[k, c]
        parent_value += (c > 0) * total[c] ** 2 / (total[0] + config.l2_penalty)
    # Rows are counted by their curvature, which saves a column of the histogram.
    min_curvature = total[0] * (config.min_leaf_rows - 0.5) / row_count
    for j in range(len(offsets) - 1):
        value, split_bin, left_curvature, left_gradient = parent_value, -1, 0.0, 0.0
        left[:] = 0
        for k in range(np.int64(offsets[j]), np.int64(offsets[j + 1]) - 1):
            left_curvature += histogram[k, 0]
            left_gradient += histogram[k, 1]
            left_norm, right_norm = left_gradient**2, (total[1] - left_gradient) ** 2
            for c in range(2, channel_count):
                left[c] += histogram[k, c]
                left_norm += left[c] ** 2
                right_norm += (total[c] - left[c]) ** 2
            a, b = left_curvature + config.l2_penalty, total[0] - left_curvature + config.l2_penalty
            numerator = left_norm * b + right_norm * a
            if numerator > value * a * b and min_curvature <= left_curvature <= total[0] - min_curvature:
                value, split_bin = numerator / (a * b), k - int(offsets[j])
        if split_bin >= 0:
            score = np.sqrt(max(value - parent_value, 0.0)) + noise * rng.standard_normal()
            if score > best_score:
                best_score, best = score, (value - parent_value, j, split_bin)
    return best


@jit_compile()
def grow_tree(
    binned: BinnedFeatures,
    training_rows: Array,
    gradient: Array,
    curvature: Array,
    config: TreeConfig,
    rng: np.random.Generator,
    scores: Array,
) -> tuple[Array, Array]:
    """Grow one tree on `training_rows`, and add its Newton step to the `scores` of all rows.

    `gradient`, `curvature` and `scores` have shape (row_count, output_count), and the first two include the weights.

    Returns
    -------
    splits : ndarray of shape (leaf_count - 1, 3)
        The leaf, the feature and the last left fine bin of each split, in the order of `ThresholdUnits`.
    leaf_values : ndarray of shape (leaf_count, output_count)
    """
    (row_count, output_count), max_leaf_count = scores.shape, config.leaf_count
    features, offsets = np.empty(config.feature_count, np.uint32), np.zeros(config.feature_count + 1, np.uint32)
    j = 0
    for f in range(len(binned.fine)):  # selection sampling
        if rng.random() * (len(binned.fine) - f) < config.feature_count - j:
            features[j], offsets[j + 1] = f, offsets[j] + binned.coarse_counts[f]
            j += 1

    rows, right_rows = np.empty(len(training_rows), np.uint32), np.empty(len(training_rows), np.uint32)
    statistics = np.zeros((row_count, output_count + 1), np.float32)
    sample_count, squared_gradient, total_curvature = 0, 0.0, 1e-300
    for i in training_rows:
        rows[sample_count] = i
        sample_count += rng.random() < config.row_fraction
        for c in range(output_count):
            statistics[i, 0] += curvature[i, c] / output_count
            statistics[i, c + 1] = gradient[i, c]
            squared_gradient += gradient[i, c] ** 2
            total_curvature += curvature[i, c]
    noise = config.split_noise * np.sqrt(squared_gradient / total_curvature)  # that of a split without signal

    # Leaf l holds rows[starts[l]:stops[l]].
    starts, stops, positions = np.zeros((3, max_leaf_count), np.int64)
    gains, splits = np.zeros(max_leaf_count), np.zeros((max_leaf_count, 3), np.int64)
    histograms = np.empty((max_leaf_count, offsets[-1], output_count + 1), np.float32)
    fine_histogram = np.empty((binned.fine_counts.max(), output_count + 1), np.float32)
    fine_offsets, leaves, leaf_count = np.zeros(2, np.uint32), np.zeros(row_count, np.uint8), 1
    stops[0] = sample_count
    _fill_histogram(binned.coarse, rows[:sample_count], features, offsets, statistics, histograms[0])
    gains[0], positions[0], _ = _find_split(histograms[0], offsets, stops[0], config, noise, rng)
    while leaf_count < max_leaf_count and gains.max() > 0:
        leaf = np.argmax(gains)
        feature, leaf_rows, new_leaf = features[positions[leaf]], rows[starts[leaf] : stops[leaf]], leaf_count
        column, fine_offsets[1] = binned.fine[feature], binned.fine_counts[feature]
        fine_histogram[: fine_offsets[1]] = 0
        for i in leaf_rows:
            for c in range(output_count + 1):
                fine_histogram[column[i], c] += statistics[i, c]
        gain, _, first_bin = _find_split(fine_histogram, fine_offsets, len(leaf_rows), config, 0.0, rng)
        if gain <= 0:
            gains[leaf] = 0
            continue
        # The threshold is uniform over the bins that the leaf leaves empty, so many trees interpolate across them.
        next_bin = first_bin + 1
        while next_bin < fine_offsets[1] - 1 and fine_histogram[next_bin, 0] == 0:
            next_bin += 1
        split_bin = np.uint16(first_bin + int(rng.random() * (next_bin - first_bin)))
        splits[new_leaf - 1, 0], splits[new_leaf - 1, 1], splits[new_leaf - 1, 2] = leaf, feature, split_bin

        left_count = right_count = 0
        for i in leaf_rows:  # a branchless partition
            leaf_rows[left_count], right_rows[right_count] = i, i
            left_count += column[i] <= split_bin
            right_count += column[i] > split_bin
        for k in range(right_count):
            leaf_rows[left_count + k] = right_rows[k]
        old_index, new_index = np.uint8(leaf), np.uint8(new_leaf)
        for i in range(row_count):
            leaves[i] = new_index if (leaves[i] == old_index) & (column[i] > split_bin) else leaves[i]
        starts[new_leaf], stops[new_leaf] = starts[leaf] + left_count, stops[leaf]
        stops[leaf], leaf_count = starts[new_leaf], leaf_count + 1
        if leaf_count == max_leaf_count:
            break

        # Only the smaller child is accumulated. The other is the parent's histogram minus that.
        smaller = leaf if left_count < right_count else new_leaf
        smaller_rows = rows[starts[smaller] : stops[smaller]]
        _fill_histogram(binned.coarse, smaller_rows, features, offsets, statistics, histograms[new_leaf])
        parent, child = histograms[leaf].reshape(-1), histograms[new_leaf].reshape(-1)
        for k in range(len(parent)):
            difference = parent[k] - child[k]
            parent[k], child[k] = (child[k], difference) if smaller == leaf else (difference, child[k])
        for side in range(2):
            index = new_leaf if side else leaf
            count = stops[index] - starts[index]
            gains[index], positions[index], _ = _find_split(histograms[index], offsets, count, config, noise, rng)

    leaf_values, denominators = np.zeros((2, leaf_count, output_count))
    for i in training_rows:
        for c in range(output_count):
            leaf_values[leaves[i], c] -= gradient[i, c]
            denominators[leaves[i], c] += curvature[i, c]
    for index in range(leaf_count):
        for c in range(output_count):
            leaf_values[index, c] *= config.learning_rate / (denominators[index, c] + config.l2_penalty)
    for i in range(row_count):
        for c in range(output_count):
            scores[i, c] += leaf_values[leaves[i], c]
    return splits[: leaf_count - 1], leaf_values
