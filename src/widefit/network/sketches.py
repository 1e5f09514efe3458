"""Sketches: k x n matrices A that compress n hidden units into k components. A is never stored in full."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from widefit.utils.arrays import Array, generate_slices
from widefit.utils.device import is_tensor, to_same_device
from widefit.utils.jit import jit_compile
from widefit.utils.parallel import SERIAL_POOL, WorkerPool

UNIT_TILE_SIZE = 512  # every `unit_slice` below is one of `generate_slices(sketch.unit_count, UNIT_TILE_SIZE)`
DISTRIBUTIONS = ("gaussian", "rademacher", "achlioptas")


@dataclass(frozen=True)
class CountSketch:
    """A[j % k, j] = signs[j], and all other entries are 0. Applying it costs one addition per unit."""

    component_count: int
    signs: Array

    @property
    def unit_count(self) -> int:
        return len(self.signs)

    @cached_property
    def is_identity(self) -> bool:
        """Whether the components are the first k units, unchanged."""
        return self.unit_count == self.component_count and bool((self.signs == 1).all())

    def accumulate_block(self, out: Array, values: Array, unit_slice: slice) -> None:
        """Add values A[:, unit_slice]' to `out`, for `values` of shape (row_count, slice length)."""
        if is_tensor(out):  # each addition touches a component once, because a scatter-add has no fixed order
            signed, k = values * to_same_device(out, self.signs[unit_slice]), self.component_count
            for start in range(unit_slice.start // k * k, unit_slice.stop, k):
                low, high = max(start, unit_slice.start), min(start + k, unit_slice.stop)
                out[:, low - start : high - start] += signed[:, low - unit_slice.start : high - unit_slice.start]
        else:
            _accumulate_count_sketch(
                np.ascontiguousarray(values), self.signs[unit_slice].astype(values.dtype), unit_slice.start, out
            )

    def expand_block(self, beta: Array, unit_slice: slice) -> Array:
        """Compute A[:, unit_slice]' beta."""
        weights: Array = (
            self.signs[unit_slice, None] * beta[np.arange(unit_slice.start, unit_slice.stop) % self.component_count]
        )
        return weights


@jit_compile("contract")
def _accumulate_count_sketch(values: Array, signs: Array, start: int, out: Array) -> None:
    offset, k = 0, out.shape[1]
    while offset < len(signs):
        component = (start + offset) % k
        run_length, sign = min(len(signs) - offset, k - component), signs[offset:]
        for i in range(len(values)):
            target, source = out[i, component:], values[i, offset:]
            for j in range(run_length):
                target[j] += sign[j] * source[j]
        offset += run_length


def make_subsampling_sketch(component_count: int) -> CountSketch:
    """Keep the first `component_count` units, which are in random order."""
    return CountSketch(component_count, np.ones(component_count))


def make_count_sketch(component_count: int, unit_count: int, rng: np.random.Generator) -> CountSketch:
    """Add every unit, with a random sign, to one component."""
    return CountSketch(component_count, rng.choice([-1.0, 1.0], unit_count))


@cache
def _compute_quantiles(distribution: str) -> Array:
    """Return 65,536 equally likely values with mean 0 and variance 1."""
    probabilities = (np.arange(2**16) + 0.5) / 2**16
    signs = np.sign(probabilities - 0.5)
    achlioptas = signs * (np.abs(probabilities - 0.5) > 1 / 3)
    values = {"gaussian": ndtri(probabilities), "rademacher": signs, "achlioptas": achlioptas}[distribution]
    scaled: Array = values / values.std()
    return scaled


@jit_compile()
def _gather_values(table: Array, indices: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = table[indices[i]]


def draw_entries(distribution: str, scale: float, seed: list[int], out: Array) -> Array:
    """Fill `out` with independent entries of standard deviation `scale`, and return it.

    Indexing a quantile table with 16 random bits is several times as fast as NumPy's normal generator.
    """
    indices = np.random.PCG64(seed).random_raw(-(-out.size // 4)).view(np.uint16)
    _gather_values((scale * _compute_quantiles(distribution)).astype(out.dtype), indices, out.reshape(-1))
    return out


@dataclass(frozen=True)
class DenseSketch:
    """Independent entries of variance 1 / k, regenerated from `seed` whenever a tile is needed."""

    distribution: str
    component_count: int
    unit_count: int
    seed: int

    def _draw_tile(self, unit_slice: slice, dtype: np.dtype[np.generic]) -> Array:
        out = np.empty((unit_slice.stop - unit_slice.start, self.component_count), dtype)
        return draw_entries(self.distribution, self.component_count**-0.5, [self.seed, unit_slice.start], out)

    def accumulate_block(self, out: Array, values: Array, unit_slice: slice) -> None:
        """Add values A[:, unit_slice]' to `out`, for `values` of shape (row_count, slice length)."""
        out += values @ to_same_device(
            out, self._draw_tile(unit_slice, np.dtype(float) if is_tensor(out) else values.dtype)
        )

    def expand_block(self, beta: Array, unit_slice: slice) -> Array:
        """Compute A[:, unit_slice]' beta."""
        return self._draw_tile(unit_slice, beta.dtype) @ beta


Sketch = CountSketch | DenseSketch


def make_sketch(name: str | None, component_count: int, unit_count: int, rng: np.random.Generator) -> Sketch:
    """Draw the sketch for a value of the `sketch` parameter. None and 'sample' keep the first units."""
    if name in DISTRIBUTIONS:
        return DenseSketch(name, component_count, unit_count, int(rng.integers(2**62)))
    if name == "sparse":
        return make_count_sketch(component_count, unit_count, rng)
    return make_subsampling_sketch(component_count)


def apply_sketch(sketch: Sketch, values: Array) -> Array:
    """Compute A values: (unit_count, m) -> (component_count, m)."""
    out = np.zeros((values.shape[1], sketch.component_count))
    for unit_slice in generate_slices(sketch.unit_count, UNIT_TILE_SIZE):
        sketch.accumulate_block(out, values[unit_slice].T, unit_slice)
    return out.T


def apply_sketch_transpose(sketch: Sketch, beta: Array, unit_count: int, workers: WorkerPool = SERIAL_POOL) -> Array:
    """Compute A' beta: (component_count, target_count) -> (unit_count, target_count), padded with zeros."""
    out, unit_slices = np.zeros((unit_count, beta.shape[1])), generate_slices(sketch.unit_count, UNIT_TILE_SIZE)
    out[: sketch.unit_count] = np.concatenate(
        workers.map_tasks(lambda unit_slice: sketch.expand_block(beta, unit_slice), unit_slices)
    )
    return out
