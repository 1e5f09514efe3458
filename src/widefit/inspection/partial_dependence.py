"""Partial dependence of a network's output on one input column."""

from typing import NamedTuple

import numpy as np

from widefit.data.categories import parse_digest
from widefit.data.schema import Column
from widefit.network.network import Network
from widefit.utils.arrays import Array
from widefit.utils.parallel import WorkerPool

_MAX_AVERAGED_ROWS = 60  # per grid point
_MAX_GRID_POINTS = 24
_MAX_CATEGORIES = 10


class PartialDependence(NamedTuple):
    """The estimated mean prediction as a function of one column.

    Attributes
    ----------
    values : ndarray of shape (n_values,)
        Values of the column: numbers, `datetime64` dates, or category names with dtype object. A category that may be
        an identifier is shown as the start of its digest.
    outputs : ndarray of shape (n_values, n_targets) or (n_values, n_classes)
        Mean prediction, or mean class probabilities, at each value.
    """

    values: Array
    outputs: Array


def _select_grid(column: Column, encoded: Array) -> Array:
    """Return the most frequent category codes, or else the distinct values or, if there are many, their quantiles."""
    if column.kind == "category":
        codes, counts = np.unique(encoded[encoded >= 0], return_counts=True)
        return np.sort(codes[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]])
    observed = encoded[~np.isnan(encoded)]
    if len(distinct := np.unique(observed)) <= _MAX_GRID_POINTS:
        return distinct
    return np.unique(np.quantile(observed, np.linspace(0.01, 0.99, _MAX_GRID_POINTS), method="nearest"))


def _decode_grid(column: Column, grid: Array) -> Array:
    if column.kind == "category":  # redacted as in a model file, so that a shared report shows no identifier
        labels = [text[:7] if parse_digest(text) else text for text in column.redact_categories()]
        return np.array([labels[int(code)] for code in grid], object)
    return (grid * 86400).astype("datetime64[s]") if column.kind == "date" else grid + float(column.integer_offset)


def compute_partial_dependence(
    network: Network, X: Array, column: Column, column_index: int, workers: WorkerPool
) -> PartialDependence:
    """Estimate PD(v) = mean_i f(x_i with the column set to v), over a random subset of the rows of `X`.

    Parameters
    ----------
    network : Network
        f is its prediction or, for a classifier, its class probabilities.
    X : ndarray of shape (row_count, column_count)
        Encoded background rows. They also determine the grid of values v.
    column : Column
        The schema's description of the column, which decodes the grid.
    column_index : int
    workers : WorkerPool

    Returns
    -------
    PartialDependence
    """
    grid = _select_grid(column, X[:, column_index])
    rows = X[np.random.default_rng(0).permutation(len(X))[:_MAX_AVERAGED_ROWS]]
    queries = np.tile(rows, (len(grid), 1))
    queries[:, column_index] = np.repeat(grid, len(rows))
    outputs = network.predict(queries, workers)
    outputs = network.link.compute_probabilities(outputs) if network.link else outputs
    mean_outputs = outputs.reshape(len(grid), len(rows), outputs.shape[1]).mean(axis=1)
    return PartialDependence(_decode_grid(column, grid), mean_outputs)
