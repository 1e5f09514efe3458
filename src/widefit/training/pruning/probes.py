"""The points at which a pruned network must match the original, and its initial centers."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from widefit.network.features import CATEGORY_INDICATOR, MISSING_INDICATOR, STEP, VALUE
from widefit.network.input_map import AnyInputMap, InputMap
from widefit.network.network import Bank, Network
from widefit.network.units import KernelUnits
from widefit.training.pruning.distillation import VALIDATION_COUNT
from widefit.training.pruning.input_distribution import WeightedRows, subsample_rows
from widefit.utils.arrays import Array, generate_slices

_MAX_ANCHOR_COUNT, _PROBE_COUNT = 6000, 9072
_MAX_CANDIDATE_COUNT = 3000  # per bank
_NEIGHBOR_COUNT = 8
_JITTER = 0.03  # in standard deviations of each coordinate; it separates a center from neighbors that coincide


def has_centers(network: Network) -> bool:
    return any(bank.units.training_centers is not None for bank in network.banks)


def _find_neighbors(queries: Array, points: Array, neighbor_count: int) -> Array:
    """Indices into `points`, of shape (query_count, neighbor_count)."""
    distances = (cdist(queries[rows], points) for rows in generate_slices(len(queries), 256))
    return np.vstack([np.argpartition(block, neighbor_count - 1)[:, :neighbor_count].copy() for block in distances])


def _invert_centers(network: Network, synthetic: WeightedRows) -> WeightedRows:
    """The rows at the first bank's centers: each column takes the synthetic value whose warped features are nearest."""
    bank, centers = next((b, c) for b in network.banks if (c := b.units.training_centers) is not None)
    centers, columns = centers[:_MAX_ANCHOR_COUNT], bank.input_map.features.column_indices
    warped = bank.input_map.warp_rows(synthetic.X)
    unmixed = np.linalg.lstsq(bank.input_map.mix_features(np.eye(len(columns))).T, centers.T)[0].T
    # The nearest synthetic row supplies the weight and the columns that the bank does not read.
    nearest = _find_neighbors(centers, bank.input_map.mix_features(warped), 1)[:, 0]
    X, weight = synthetic.X[nearest], synthetic.weight[nearest]
    for column in np.unique(columns):
        values, first = np.unique(synthetic.X[:, column], return_index=True)
        features = np.flatnonzero(columns == column)
        X[:, column] = values[KDTree(warped[np.ix_(first, features)]).query(unmixed[:, features])[1]]
    return WeightedRows(X, weight / weight.sum())


def add_center_rows(network: Network, synthetic: WeightedRows, row_count: int) -> tuple[WeightedRows, WeightedRows]:
    """Build surrogates for the `row_count` training rows of a loaded network, whose centers are some of those rows.

    The network has its finest detail at its centers, which synthetic rows miss. The result is a sample in which
    centers are as frequent as among the training rows, and then all the rows with equivalent weights.
    """
    centers = _invert_centers(network, synthetic)
    fraction, anchor_count = min(len(centers.X) / row_count, 1), min(row_count, _MAX_ANCHOR_COUNT)
    center_count = int(np.ceil(fraction * anchor_count))
    X, weight = (
        np.concatenate([own[:center_count], other[: anchor_count - center_count]])
        for own, other in zip(centers, synthetic, strict=True)
    )
    weight[:center_count] *= len(centers.X) / len(synthetic.X)
    fraction *= 0.9  # the inversion is approximate, so the synthetic rows keep some weight
    all_weights = np.append(fraction * centers.weight, (1 - fraction) * synthetic.weight)
    return WeightedRows(X, weight / weight.sum()), WeightedRows(np.vstack([centers.X, synthetic.X]), all_weights)


def _vary_constant_features(input_map: AnyInputMap, probes: Array, rng: np.random.Generator) -> None:
    """Overwrite a few cells so that every feature varies. A rare category that no probe has would get any weight."""
    features = input_map.features
    if isinstance(input_map, InputMap):
        extremes = input_map.knots[:, [0, -1]]
    else:
        extremes = input_map.center[:, None] + input_map.scale[:, None] * [-1, 1]
    for index in np.flatnonzero(np.ptp(features(probes), axis=0) == 0):
        parameter = features.feature_parameter[index]
        values = {
            VALUE: extremes[index],
            MISSING_INDICATOR: [np.nan],
            CATEGORY_INDICATOR: [parameter],
            STEP: [parameter, np.nextafter(parameter, np.inf)],
        }
        for value in values.get(features.kinds[index], ()):
            probes[rng.integers(len(probes), size=4), features.column_indices[index]] = value


def generate_probes(network: Network, rows: WeightedRows, rng: np.random.Generator) -> Array:
    """Points between neighboring rows, half of them drawn by weight, and then the rows, which alone would overfit."""
    X, weight = subsample_rows(*rows, _MAX_ANCHOR_COUNT, rng)
    Z, neighbor_count = network.banks[0].input_map(X), min(_NEIGHBOR_COUNT, len(X))
    neighbors = _find_neighbors(Z, Z, neighbor_count)
    first = rng.choice(len(X), _PROBE_COUNT - len(X), p=(weight + 1 / len(X)) / 2)
    a, b = X[first], X[neighbors[first, rng.integers(neighbor_count, size=len(first))]]
    # Half lie on the line through the two rows, and half take a few columns from the neighbor. Codes, counts and
    # missing values are never interpolated.
    fraction = rng.uniform(-0.6, 0.6, (len(first), 1))
    is_discrete = np.array([not (x % 1 > 0).any() or len(np.unique(x)) < min(32, len(X) / 2) for x in X.T])
    swapped = is_discrete | np.isnan(a + b) | (rng.random(fraction.shape) < 0.5)
    between = np.where(swapped, np.where(rng.random(a.shape) < np.abs(fraction), b, a), a + fraction * (b - a))
    between = between.clip(np.fmin.reduce(X), np.fmax.reduce(X))
    for bank in network.banks:
        _vary_constant_features(bank.input_map, between[VALIDATION_COUNT:], rng)
    return np.vstack([between, X])


def replace_centers(network: Network, rows: Array, rng: np.random.Generator) -> Network:
    """Candidate units for pruning. Each center is drawn from a Gaussian fitted to a few neighboring rows."""
    rows = rows[rng.permutation(len(rows))[:_MAX_ANCHOR_COUNT]]
    Z = network.banks[0].input_map(rows)
    candidate_count, neighbor_count = min(network.unit_count, _MAX_CANDIDATE_COUNT), min(_NEIGHBOR_COUNT, len(Z))
    neighbors = _find_neighbors(Z[np.arange(candidate_count) % len(Z)], Z, neighbor_count)

    def redraw_centers(bank: Bank) -> Bank:
        if not isinstance(bank.units, KernelUnits):
            return bank
        Z, noise = bank.input_map(rows), rng.standard_normal(neighbors.shape) / np.sqrt(neighbor_count)
        coefficients = noise - noise.mean(axis=1, keepdims=True) + 1 / neighbor_count
        centers = _JITTER * Z.std(axis=0) * rng.standard_normal((len(neighbors), Z.shape[1]))
        for coefficient, indices in zip(coefficients.T, neighbors.T, strict=True):
            centers += coefficient[:, None] * Z[indices]
        return Bank(
            bank.input_map, replace(bank.units, centers=centers), np.ones((len(centers), bank.weights.shape[1]))
        )

    return replace(network, banks=tuple(map(redraw_centers, network.banks)))
