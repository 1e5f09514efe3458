"""Random forests of threshold units, and a direct evaluation of their definition."""

import numpy as np

from widefit.network.features import build_identity_features
from widefit.network.input_map import Standardizer
from widefit.network.network import Bank, Network
from widefit.network.units import ThresholdUnits


def draw_forest(split_counts, coordinate_count, seed=0, decimals=12):
    """Draw one tree per entry of `split_counts`, with standard normal thresholds rounded to `decimals`."""
    rng, offsets = np.random.default_rng(seed), np.append(0, np.cumsum(split_counts))
    positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], split_counts)
    coordinates = rng.integers(coordinate_count, size=len(positions), dtype=np.int32)
    thresholds = rng.normal(size=len(positions)).round(decimals)
    return ThresholdUnits(
        offsets, rng.integers(positions + 1).astype(np.uint8), coordinates, thresholds, coordinate_count
    )


def build_forest_network(units, weights):
    """Build a network of one bank whose coordinates are the columns."""
    count = units.coordinate_count
    identity = Standardizer(build_identity_features(count), np.zeros(count), np.ones(count))
    return Network((Bank(identity, units, weights),), np.zeros(weights.shape[1]))


def compute_reference_output(units, Z, weights):
    """Apply the splits one by one, as the docstring of `ThresholdUnits` defines them."""
    out = np.zeros((len(Z), weights.shape[1]))
    for tree, (start, stop) in enumerate(zip(units.split_offsets[:-1], units.split_offsets[1:], strict=True)):
        leaves = np.zeros(len(Z), int)
        for split in range(start, stop):
            is_above = Z[:, units.split_coordinates[split]] > units.thresholds[split]
            leaves[(leaves == units.split_leaves[split]) & is_above] = split - start + 1
        out += weights[start + tree + leaves]
    return out
