"""A model of the expected absolute error at a row. It sets relative interval widths; coverage does not depend on it.

The log scale is linear in a spline of the prediction and in statistics of the nearest training rows: their errors,
their distance and the variation of their targets. Beyond a distance threshold the scale also grows with the distance.
A row's coordinates are stored as the mean of a small cluster, because inverting the input map would recover the row.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from widefit.backends.fast_exp import ORDERED_FASTMATH
from widefit.backends.numba_distance import (
    CENTER_TILE_SIZE,
    ROWS_PER_SWEEP,
    build_center_tiles,
    compute_tile_squared_distances,
)
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.jit import jit_compile
from widefit.utils.parallel import SERIAL_POOL, WorkerPool

MAX_POINT_COUNT = 6000
KNOT_COUNT = 7
TERM_COUNT = KNOT_COUNT + 6
_NEIGHBOR_COUNT, _INNER_NEIGHBOR_COUNT = 40, 8
_RIDGE_PENALTY = 40.0
_MIN_CLUSTER_SIZE = 3


@jit_compile(*ORDERED_FASTMATH)
def _find_nearest_points(Z: Array, tiles: Array, point_count: int, k: int) -> tuple[Array, Array]:
    """Return the indices of the k nearest points to each row, nearest first, and their squared distances."""
    indices, distances = np.zeros((len(Z), k), np.int64), np.full((len(Z), k), 1e300)
    tile_distances = np.empty((ROWS_PER_SWEEP, CENTER_TILE_SIZE), Z.dtype)
    for t in range(len(tiles)):
        size = min(CENTER_TILE_SIZE, point_count - t * CENTER_TILE_SIZE)
        for i in range(len(Z)):
            if i % ROWS_PER_SWEEP == 0:
                compute_tile_squared_distances(Z[i : i + ROWS_PER_SWEEP], tiles[t], size, tile_distances)
            row_distances = tile_distances[i % ROWS_PER_SWEEP]
            for j in range(size):
                if row_distances[j] < distances[i, k - 1]:
                    rank = k - 1
                    while rank and distances[i, rank - 1] > row_distances[j]:
                        indices[i, rank], distances[i, rank] = indices[i, rank - 1], distances[i, rank - 1]
                        rank -= 1
                    indices[i, rank], distances[i, rank] = t * CENTER_TILE_SIZE + j, row_distances[j]
    return indices, distances


@dataclass(frozen=True)
class ResidualScaleModel:
    """A fitted scale model. `targets`, `errors` and `knots` are in units of `mean_absolute_error`."""

    mean_absolute_error: Array  # (target_count,)
    points: Array  # (point_count, coordinate_count): the mean of each row's cluster
    targets: Array  # (point_count, target_count)
    errors: Array  # (point_count, target_count): absolute out-of-sample errors
    knots: Array  # (target_count, KNOT_COUNT): quantiles of the predictions
    term_ranges: Array  # (target_count, 2, TERM_COUNT): terms are clipped to these, to prevent extrapolation
    weights: Array  # (target_count, 1 + TERM_COUNT): the intercept, then the coefficients
    distance_threshold: float  # the 0.95 quantile of the training rows' distances to their nearest points

    @cached_property
    def _point_tiles(self) -> Array:
        return build_center_tiles(self._to_centered_float32(self.points), np.float32)

    @cached_property
    def _target_slope(self) -> Array:
        """The change of each target per unit of distance, if it were uniform."""
        slope: Array = 2 * self.targets.std(axis=0) / (np.sqrt(self.points.var(axis=0).sum()) + 1e-100)
        return slope

    def _to_centered_float32(self, Z: Array) -> Array:
        return np.asarray((Z - self.points[0]).clip(-1e15, 1e15), np.float32)  # the squares stay finite

    def find_neighbors(self, Z: Array, neighbor_count: int) -> tuple[Array, Array]:
        """Return the indices of the nearest `points` to each row, nearest first, and their squared distances."""
        neighbor_count = min(neighbor_count, len(self.points))
        return _find_nearest_points(self._to_centered_float32(Z), self._point_tiles, len(self.points), neighbor_count)

    def compute_terms(self, target: int, predicted: Array, neighbors: Array, distance: Array) -> Array:
        """Return the regressors of one target's log scale, of shape (row_count, TERM_COUNT)."""
        errors, inner_targets = (
            self.errors[neighbors, target],
            self.targets[neighbors[:, :_INNER_NEIGHBOR_COUNT], target],
        )
        neighbor_statistics = (
            errors[:, :_INNER_NEIGHBOR_COUNT].mean(axis=1),
            errors.mean(axis=1),
            inner_targets.std(axis=1),
            abs(inner_targets.mean(axis=1) - predicted),
        )
        knot_position = np.interp(predicted, self.knots[target], np.arange(KNOT_COUNT))
        spline_basis = np.maximum(1 - np.abs(knot_position[:, None] - np.arange(KNOT_COUNT)), 0)
        log_distance = np.log(distance / (self.distance_threshold + 1e-100) + 0.02)
        log_statistics = np.log(np.add(neighbor_statistics, 0.02))
        return np.column_stack([2 * spline_basis, knot_position / 2, 2 * log_distance, *log_statistics])

    def __call__(self, Z: Array, predicted: Array, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Return positive scales, shaped like `predicted`: (row_count, target_count)."""
        scales = np.empty(predicted.shape)

        def fill_scales(rows: slice) -> None:
            neighbors, squared_distances = self.find_neighbors(Z[rows], _NEIGHBOR_COUNT)
            distance = np.sqrt(squared_distances[:, :3]).mean(axis=1)
            excess_distance = np.maximum(distance - self.distance_threshold, 0)
            growth_ratio = (excess_distance / (0.5 * self.distance_threshold + 1e-50)).clip(0, 1e6) ** 2
            for target, (weights, (low, high)) in enumerate(zip(self.weights, self.term_ranges, strict=True)):
                normalized = (predicted[rows, target] / self.mean_absolute_error[target]).clip(-1e100, 1e100)
                terms = self.compute_terms(target, normalized, neighbors, distance)
                local_scale = np.exp((weights[0] + terms.clip(low, high) @ weights[1:]).clip(-5, 10))
                growth = np.minimum(self._target_slope[target] * excess_distance, local_scale * growth_ratio)
                scales[rows, target] = self.mean_absolute_error[target] * np.hypot(local_scale, growth)

        workers.map_tasks(fill_scales, generate_slices(len(Z), 2048))
        return scales


def _cluster_rows(Z: Array) -> tuple[Array, Array]:
    """Return the mean and the label of each row's cluster. The clusters are the leaves of a k-d tree."""
    means, labels, pending = np.empty(Z.shape), np.empty(len(Z), int), [np.arange(len(Z))]
    while pending:
        rows = pending.pop()
        if len(rows) < 2 * _MIN_CLUSTER_SIZE:
            means[rows], labels[rows] = Z[rows].mean(axis=0), rows[0]
        else:
            sorted_rows = rows[np.argsort(Z[rows, np.ptp(Z[rows], axis=0).argmax()], kind="stable")]
            pending += np.split(sorted_rows, [len(rows) // (2 * _MIN_CLUSTER_SIZE) * _MIN_CLUSTER_SIZE])
    return means, labels


def _find_loo_neighbors(model: ResidualScaleModel, Z: Array, labels: Array) -> tuple[Array, Array]:
    """Return the leave-one-out neighbors of each training row, and its mean distance to the nearest three."""
    neighbors, squared_distances = model.find_neighbors(Z, _NEIGHBOR_COUNT + 1)
    sizes = np.bincount(labels)[labels, None]
    # Without the row, the mean of its cluster is farther away by the factor size / (size - 1).
    distances = np.sqrt(squared_distances) * np.where(labels[neighbors] == labels[:, None], sizes / (sizes - 1), 1)
    distances[neighbors == np.arange(len(Z))[:, None]] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(neighbors, order, 1), np.take_along_axis(distances, order[:, :3], 1).mean(axis=1)


def _fit_gamma_regression(F: Array, errors: Array) -> Array:
    """Return the intercept and coefficients of log E[error], by Fisher scoring with gradients clipped for outliers."""
    mean = F.mean(axis=0)
    F = np.column_stack([np.ones(len(F)), F - mean])
    penalty, w = np.append(0, np.full(len(mean), _RIDGE_PENALTY)), np.zeros(F.shape[1])
    inverse = np.linalg.inv(F.T @ F + np.diag(penalty))
    for _ in range(30):
        w += 0.7 * inverse @ (F.T @ (np.minimum(errors * np.exp(-F @ w), 5) - 1) - penalty * w)
    return np.append(w[0] - mean @ w[1:], w[1:])


def fit_residual_scale(Z: Array | None, Y: Array, predicted: Array) -> ResidualScaleModel | None:
    """Fit the scale model to out-of-sample predictions.

    Parameters
    ----------
    Z : ndarray of shape (row_count, coordinate_count) or None
        Coordinates for the neighbor search. None uses the predictions divided by the mean absolute error.
    Y, predicted : ndarray of shape (row_count, target_count)

    Returns
    -------
    ResidualScaleModel or None
        None if there are fewer than 8 rows, or if an error is not finite.
    """
    errors = np.abs(Y - predicted)
    if len(Y) < 8 or not np.isfinite(errors).all():
        return None
    mean_error = np.maximum(errors.mean(axis=0), 1e-12 * np.abs(Y).max(axis=0) + 1e-300)
    Y, predicted, errors = Y / mean_error, predicted / mean_error, errors / mean_error
    Z = predicted if Z is None else Z
    knots = np.quantile(predicted, [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1], axis=0).T
    points, labels = _cluster_rows(Z)
    model = ResidualScaleModel(mean_error, points, Y, errors, knots, np.empty(0), np.empty(0), 0.0)
    neighbors, distance = _find_loo_neighbors(model, Z, labels)
    model = replace(model, distance_threshold=float(np.quantile(distance, 0.95)))
    terms = np.array([model.compute_terms(t, predicted[:, t], neighbors, distance) for t in range(Y.shape[1])])
    weights = [_fit_gamma_regression(F, target_errors + 0.01) for F, target_errors in zip(terms, errors.T, strict=True)]
    term_ranges = np.stack([terms.min(axis=1), terms.max(axis=1)], axis=1)
    return replace(model, term_ranges=term_ranges, weights=np.array(weights))
