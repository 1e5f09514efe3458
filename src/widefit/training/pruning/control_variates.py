"""Weighted means over the training rows, estimated without those rows.

A model file holds the weighted means of some control variates: the network's outputs and its first units. Other rows
are reweighted to reproduce them (Deville and Sarndal, 1992), and then give the training mean of any function that the
controls approximate, such as a pruned network. The choice of controls is part of the file format.
"""

import numpy as np

from widefit.network.network import Bank, Network
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.parallel import WorkerPool

_MAX_UNIT_COUNT, _MAX_UNITS_PER_BANK = 3072, 512
_RIDGE = 1e-8


def _count_units(network: Network, bank: Bank) -> int:
    return min(len(bank.weights), -(-_MAX_UNIT_COUNT // len(network.banks)), _MAX_UNITS_PER_BANK)


def count_controls(network: Network) -> int:
    return len(network.bias) + sum(_count_units(network, bank) for bank in network.banks)


def _evaluate_controls(network: Network, X: Array) -> Array:
    """(row_count, control_count)."""
    blocks = [network.predict(X)]
    for bank in network.banks:
        units, Z, first = bank.units, bank.input_map(X), slice(0, _count_units(network, bank))
        blocks.append(units.compute_block(units.prepare_rows(Z), first))
    return np.hstack(blocks)


def compute_control_means(network: Network, X: Array, weight: Array, workers: WorkerPool) -> Array:
    """`weight` sums to 1."""
    sums = workers.map_tasks(
        lambda rows: weight[rows] @ _evaluate_controls(network, X[rows]), generate_slices(len(X), 1024)
    )
    return np.asarray(np.sum(sums, axis=0))


def calibrate_weights(network: Network, X: Array, weight: Array, control_means: Array, workers: WorkerPool) -> Array:
    """The weights nearest to `weight` that sum to 1 and give `control_means`. Some may be negative."""
    controls = np.vstack(
        workers.map_tasks(lambda rows: _evaluate_controls(network, X[rows]), generate_slices(len(X), 1024))
    )
    controls -= control_means
    # A bank's units have a common scale, so that the ridge ignores a unit that is nearly 0 on all of X.
    sizes = [1] * len(network.bias) + [_count_units(network, bank) for bank in network.banks]
    scales = np.maximum.reduceat(np.abs(controls).max(axis=0), np.cumsum([0, *sizes[:-1]]))
    controls /= np.repeat(scales, sizes) + 1e-9 * np.abs(control_means) + np.finfo(float).tiny
    controls -= (offset := weight @ controls)
    covariance = (controls.T * weight) @ controls + _RIDGE * np.eye(len(offset))
    return np.asarray(weight * (1 - controls @ np.linalg.solve(covariance, offset)))
