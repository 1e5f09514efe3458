"""A summary of the training inputs, which a model file holds instead of the rows.

The rows are partitioned into clusters of neighbors. A cluster keeps its weight, its mean, a low-rank covariance and
quantiles of the discrete columns. Synthetic rows drawn from it stand in for the training rows after loading.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset, merge_duplicates
from widefit.network.features import CATEGORY_INDICATOR, LOOKUP
from widefit.network.network import Network
from widefit.training.pruning.control_variates import compute_control_means
from widefit.utils.arrays import Array, to_dense
from widefit.utils.parallel import WorkerPool

MIN_CLUSTER_SIZE = 12  # distinct rows; a smaller table is one cluster
QUANTILE_COUNT = 16
MAX_CLUSTER_COUNT = 500
_MAX_RANK = 5
_MAX_ROW_COUNT, _MAX_CELL_COUNT = 20_000, 2**20


class WeightedRows(NamedTuple):
    X: Array  # (row_count, column_count), encoded
    weight: Array  # (row_count,), summing to 1

    def merge_duplicates(self, rng: np.random.Generator) -> "WeightedRows":
        merged = merge_duplicates(Dataset(self.X, self.X[:, :0], self.weight), rng)
        return WeightedRows(merged.X, merged.weight)


def compute_row_limit(network: Network, column_count: int) -> int:
    """How many rows to hold in memory for pruning."""
    width = max([column_count, *(len(bank.input_map.features) for bank in network.banks)])
    return int(np.clip(_MAX_CELL_COUNT // width, 1000, _MAX_ROW_COUNT))


def subsample_rows(X: Array, weight: Array, max_row_count: int, rng: np.random.Generator) -> WeightedRows:
    """Priority sampling (Duffield, Lund and Thorup, 2007): weighted sums are unbiased, and exact if every row fits."""
    weight = weight / weight.max()
    indices = np.arange(len(weight))
    if len(weight) > max_row_count:
        priority = weight / (1 - rng.random(len(weight)))
        order = np.argpartition(-priority, max_row_count)
        indices, weight = order[:max_row_count], np.maximum(weight, priority[order[max_row_count]])
    indices = rng.permutation(indices)
    return WeightedRows(to_dense(X[indices]), weight[indices] / weight[indices].sum())


@dataclass(frozen=True)
class InputDistribution:
    """A mixture of Gaussians. Values are stored as fractions of each column's range, so that no square overflows."""

    ranges: Array  # (column_count, 2): the minimum and the maximum
    is_integer: Array  # (column_count,)
    is_discrete: Array  # (column_count,)
    weights: Array  # (cluster_count,)
    means: Array  # (cluster_count, column_count)
    factors: Array  # (cluster_count, rank, column_count)
    residuals: Array  # (cluster_count, column_count): the standard deviation that the factors leave
    missing_fractions: Array  # (cluster_count, column_count)
    quantiles: Array  # (cluster_count, discrete_count, QUANTILE_COUNT): encoded values, with NaN last
    control_means: Array  # see `control_variates.py`

    def generate_rows(self, row_count: int, rng: np.random.Generator) -> WeightedRows:
        """At least `row_count` synthetic rows in random order. They reproduce each cluster's mean and quantiles."""
        block_count = -(-row_count // (QUANTILE_COUNT * len(self.weights)))
        cluster = np.repeat(np.arange(len(self.weights)), block_count)

        def draw_normal(width: int) -> Array:
            half = rng.standard_normal((len(cluster), QUANTILE_COUNT // 2, width))
            return np.concatenate([half, -half], axis=1)

        low, high = self.ranges.T
        latent = draw_normal(self.factors.shape[1]) @ self.factors[cluster]
        latent += draw_normal(len(low)) * self.residuals[cluster, None] + self.means[cluster, None]
        X = low + latent.clip(0, 1) * (high - low)
        X[..., self.is_integer] = X[..., self.is_integer].round()
        X[rng.random(X.shape) < self.missing_fractions[cluster, None]] = np.nan
        # Assigning the quantiles by rank keeps the correlations of the discrete columns (Iman and Conover, 1982).
        ranks = latent[..., self.is_discrete].argsort(axis=1).argsort(axis=1)
        X[..., self.is_discrete] = np.take_along_axis(self.quantiles[cluster].swapaxes(1, 2), ranks, axis=1)
        weight, order = np.repeat(self.weights[cluster], QUANTILE_COUNT), rng.permutation(X.size // len(low))
        return WeightedRows(X.reshape(-1, len(low))[order], weight[order] / weight.sum())


def find_discrete_columns(X: Array, network: Network) -> Array:
    """Which columns have no meaningful values between those of X: categories, codes and columns of few values."""
    is_discrete = np.array([len(np.unique(x)) < min(32, len(X) / 2) for x in X.T])
    for features in (bank.input_map.features for bank in network.banks):
        is_discrete[features.column_indices[np.isin(features.kinds, (CATEGORY_INDICATOR, LOOKUP))]] = True
    return is_discrete


def _partition_rows(Z: Array, min_size: int, rng: np.random.Generator) -> list[Array]:
    """Bisect along the first principal component, at the largest variance reduction, while both parts are large."""
    pending, clusters = [np.arange(len(Z))], []
    while pending:
        count = len(indices := pending.pop())
        if count < 2 * min_size:
            clusters.append(indices)
            continue
        centered, scores = Z[indices] - Z[indices].mean(axis=0), rng.standard_normal(count)
        for _ in range(6):
            scores = centered @ (scores @ centered)
            scores /= np.abs(scores).max() or 1
        order, sizes = np.argsort(scores, kind="stable"), np.arange(min_size, count - min_size + 1)
        gain = np.cumsum(scores[order])[sizes - 1] ** 2 / (sizes * (count - sizes))
        pending += np.split(indices[order], [sizes[gain.argmax()] if gain.any() else count // 2])
    return clusters


def _summarize_cluster(U: Array, discrete: Array, weight: Array, rng: np.random.Generator) -> tuple[Array, ...]:
    fraction, is_missing = weight / weight.sum(), np.isnan(U)
    mean = fraction @ np.nan_to_num(U) / np.maximum(fraction @ ~is_missing, 1e-300)
    deviations = np.sqrt(fraction)[:, None] * np.nan_to_num(U - mean)
    scale = np.linalg.norm(deviations, axis=0)
    rank = min(_MAX_RANK, U.shape[1])
    basis = np.linalg.svd(deviations / np.where(scale > 0, scale, 1), full_matrices=False)[0][:, :rank]
    factors = basis.T @ deviations
    residual = np.linalg.norm(deviations - basis @ factors, axis=0)
    # A random offset makes each value's expected count proportional to its weight.
    probabilities = (np.arange(QUANTILE_COUNT)[:, None] + rng.random(discrete.shape[1])) / QUANTILE_COUNT
    order = np.argsort(discrete, axis=0)
    ranks = (np.cumsum(fraction[order], axis=0)[:-1] < probabilities[:, None]).sum(axis=1)
    quantiles = np.take_along_axis(np.sort(discrete, axis=0), ranks, axis=0).T
    factors = np.pad(factors, ((0, rank - len(factors)), (0, 0)))
    return weight.sum(), mean, factors, residual, fraction @ is_missing, quantiles


def summarize_inputs(
    rows: WeightedRows, network: Network, workers: WorkerPool, max_cluster_count: int = MAX_CLUSTER_COUNT
) -> InputDistribution:
    """Neighbors are found in the coordinates of `network`, so the summary is finest where its outputs vary."""
    rng = np.random.default_rng(0)
    X, weight = rows.merge_duplicates(rng)
    control_means = compute_control_means(network, X, weight, workers)
    if len(X) == 1:  # its summary would be the row itself
        X = np.full(X.shape, np.nan)
    low, high = np.nan_to_num([np.fmin.reduce(X), np.fmax.reduce(X)])
    U, is_discrete = (X - low) / np.where(high > low, high - low, 1), find_discrete_columns(X, network)
    Z = np.hstack([np.zeros((len(X), 1)), *(bank.input_map(X) for bank in network.banks[:3])])
    clusters = _partition_rows(Z, max(MIN_CLUSTER_SIZE, len(X) // max_cluster_count), rng)
    parts = (_summarize_cluster(U[c], X[c][:, is_discrete], weight[c], rng) for c in clusters)
    ranges, is_integer = np.column_stack([low, high]), ~(X % 1 > 0).any(axis=0)
    weights, means, factors, residuals, missing_fractions, quantiles = map(np.array, zip(*parts, strict=True))
    return InputDistribution(
        ranges, is_integer, is_discrete, weights, means, factors, residuals, missing_fractions, quantiles, control_means
    )
