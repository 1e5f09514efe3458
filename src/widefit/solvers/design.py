"""The design matrix: a hidden layer's values on some rows, compressed by a sketch."""

from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any, Protocol

import numpy as np

from widefit.network import sketches
from widefit.network.network import Network
from widefit.network.sketches import UNIT_TILE_SIZE, CountSketch, Sketch
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.device import Device, to_numpy
from widefit.utils.parallel import SERIAL_POOL, WorkerPool

TILE_ROWS = 2048
_TILES_PER_TASK = 8  # tiles of units


class HiddenLayer(Protocol):
    """A hidden layer that lacks only its output weights."""

    @property
    def execution_device(self) -> Device: ...
    def __len__(self) -> int: ...
    def embed_rows(self, X: Array) -> Any: ...
    def compute_block(self, points: Any, unit_slice: slice) -> Array: ...
    def build_network(self, weights: Array) -> Network: ...


@dataclass(frozen=True)
class GramStatistics:
    """S' S and S' Y for a design matrix S. They are additive over tiles of rows, files and machines."""

    gram: Array  # (k, k); only the lower triangle is used
    moments: Array  # (k, target_count)

    def __add__(self, other: "GramStatistics") -> "GramStatistics":
        return GramStatistics(self.gram + other.gram, self.moments + other.moments)

    def __iadd__(self, other: "GramStatistics") -> "GramStatistics":
        self.gram[...] += other.gram
        self.moments[...] += other.moments
        return self


@dataclass(frozen=True)
class DesignMatrix:
    """S = H A', evaluated on demand, for the hidden layer's values H and the sketch A."""

    hidden_layer: HiddenLayer
    sketch: Sketch

    def compute_tile(self, points: Any, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Compute S for one tile of embedded rows, in the units' precision and on their device."""
        tiles, device = generate_slices(self.sketch.unit_count, UNIT_TILE_SIZE), self.hidden_layer.execution_device
        if (
            isinstance(self.sketch, CountSketch)
            and self.sketch.is_identity
            and len(tiles) <= _TILES_PER_TASK * device.tile_scale
        ):
            return self.hidden_layer.compute_block(points, slice(0, self.sketch.unit_count))

        def accumulate_units(task: slice) -> Array:
            out = None
            for unit_slice in tiles[task]:
                values = self.hidden_layer.compute_block(points, unit_slice)
                if out is None:
                    shape = len(values), self.sketch.component_count
                    out = device.create_zeros(*shape) if device.name else np.zeros(shape, values.dtype)
                self.sketch.accumulate_block(out, values, unit_slice)
            assert out is not None
            return out

        return reduce(iadd, workers.iterate_results(accumulate_units, generate_slices(len(tiles), _TILES_PER_TASK)))

    def compute_matrix(self, X: Array, workers: WorkerPool) -> Array:
        """Compute S, of shape (row_count, component_count), in float64. Threads divide the rows, or else the units."""
        out = np.empty((X.shape[0], self.sketch.component_count))
        tiles = generate_slices(X.shape[0], TILE_ROWS * self.hidden_layer.execution_device.tile_scale)

        def fill_tile(tile: slice) -> None:
            points = self.hidden_layer.embed_rows(X[tile])
            out[tile] = to_numpy(self.compute_tile(points, workers if len(tiles) == 1 else SERIAL_POOL))

        workers.map_tasks(fill_tile, tiles)
        return out

    def expand_weights(self, beta: Array, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Compute the units' weights A' beta from the components' weights."""
        return sketches.apply_sketch_transpose(self.sketch, beta, len(self.hidden_layer), workers)
