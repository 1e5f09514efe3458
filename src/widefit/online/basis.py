"""Helpers for optimizers that treat the values of the hidden units as regressors."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widefit.network.network import Network
from widefit.online.learner import Banks, Runner, standardize_targets, unstandardize_predictions
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.parallel import WorkerPool

_MAX_CHUNK_CELL_COUNT = 2**18


def create_chunked_runner(run_chunk: Callable[[Array, Array], Array], unit_count: int, scaling: Array) -> Runner:
    """Create a runner that calls `run_chunk(X, Y)` with standardized targets, in chunks that bound the memory."""

    def run_rows(X: Array, Y: Array, workers: WorkerPool) -> Array:
        chunks = generate_slices(len(X), 1 + _MAX_CHUNK_CELL_COUNT // unit_count)
        predictions = [run_chunk(X[chunk], standardize_targets(Y[chunk], scaling)) for chunk in chunks]
        return unstandardize_predictions(np.concatenate(predictions), scaling)

    return run_rows


def build_network(banks: Banks, weights: Array) -> Network:
    """Build a network from `weights`, whose rows are the bias, the units of each bank, and optional padding."""
    bias, *bank_weights, _ = np.split(weights.copy(), np.cumsum([1, *(len(bank.weights) for bank in banks)]))
    return Network(tuple(replace(bank, weights=w) for bank, w in zip(banks, bank_weights, strict=True)), bias[0])
