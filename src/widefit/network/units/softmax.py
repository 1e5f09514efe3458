"""Softmax units: normalized radial basis functions (Zhang et al., 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from widefit.backends import array_api, numba_distance
from widefit.backends.fast_exp import ORDERED_FASTMATH, compute_negative_exp
from widefit.backends.numba_distance import CENTER_TILE_SIZE, CUSP_RADIUS
from widefit.network.units.base import Units, register_units
from widefit.utils.arrays import Array
from widefit.utils.device import get_array_namespace
from widefit.utils.jit import jit_compile
from widefit.utils.saved_tree import Tree, read_array, require_valid


@jit_compile(*ORDERED_FASTMATH)
def _apply_softmax_terms(distances: Array, B: float, min_distances: Array, scales: Array) -> None:
    """Replace distances[i] by scales[i] exp(-B (distances[i] - min_distances[i]))."""
    for i in range(len(distances)):
        row, min_distance, scale = distances[i], min_distances[i], scales[i]
        for j in range(len(row)):
            row[j] = scale * compute_negative_exp(B * (row[j] - min_distance))


@register_units
@dataclass(frozen=True)
class SoftmaxUnits(Units):
    """Unit j is exp(-B r_j) / sum_i exp(-B r_i), with r_j = |z - center_j|.

    The minimum distance is subtracted first, so the units sum to 1 however far z is from every center.
    """

    tag = "softmax"
    centers: Array  # (unit_count, coordinate_count)
    B: float

    def __len__(self) -> int:
        return len(self.centers)

    @property
    def training_centers(self) -> Array:
        return self.centers

    @cached_property
    def _center_tiles(self) -> Array:
        return numba_distance.build_center_tiles(self.centers, np.float64)

    def _compute_distances(self, Z: Array, unit_slice: slice) -> Array:
        out = np.empty((len(Z), unit_slice.stop - unit_slice.start))
        tiles = self._center_tiles[unit_slice.start // CENTER_TILE_SIZE : -(-unit_slice.stop // CENTER_TILE_SIZE)]
        numba_distance.compute_distances(np.ascontiguousarray(Z), tiles, out)
        return out

    def prepare_rows(self, Z: Array) -> Array:
        """Append two columns to Z: each row's minimum distance, and the reciprocal of its normalizer."""
        min_distances, normalizers = np.full(len(Z), 1e300 / max(self.B, 1)), np.zeros(len(Z))
        for unit_slice in self._split_units():
            values = self._compute_distances(Z, unit_slice)
            previous, min_distances = min_distances, np.minimum(min_distances, values.min(axis=1))
            _apply_softmax_terms(values, self.B, min_distances, np.ones(len(Z)))
            normalizers = normalizers * np.exp(self.B * (min_distances - previous)) + values.sum(axis=1)
        return np.column_stack([Z, min_distances, 1 / normalizers])

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        values = self._compute_distances(prepared[:, :-2], unit_slice)
        _apply_softmax_terms(values, self.B, prepared[:, -2].copy(), prepared[:, -1].copy())
        return values

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        """Compute -B sum_j unit_j (w_j - f) (z - center_j) / r_j, where f is the output."""
        prepared, f = self.prepare_rows(Z), self.compute_matvec(Z, weights)
        out = np.zeros((len(Z), weights.shape[1], Z.shape[1]))
        for unit_slice in self._split_units():
            r = self._compute_distances(Z, unit_slice)
            ratios = self.compute_block(prepared, unit_slice) / np.where(r > CUSP_RADIUS, r, np.inf)
            for target in range(weights.shape[1]):
                coefficients = ratios * (weights[unit_slice, target] - f[:, target, None])
                out[:, target] -= self.B * (
                    coefficients.sum(axis=1)[:, None] * Z - coefficients @ self.centers[unit_slice]
                )
        return out

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return (self.centers,)

    def prepare_array_api_rows(self, Z: Any, parameter_blocks: Sequence[Sequence[Any]]) -> Any:
        """Return Z, and as columns each row's minimum distance d and its normalizer sum_j exp(-B (r_j - d))."""
        xp, minima, sums = get_array_namespace(Z), [], []
        for (centers,) in parameter_blocks:
            r = array_api.compute_distances(Z, centers)
            minima.append(xp.min(r, axis=1, keepdims=True))
            sums.append(xp.sum(xp.exp(-self.B * (r - minima[-1])), axis=1, keepdims=True))
        min_distances = xp.min(xp.stack(minima), axis=0)
        normalizers = sum(total * xp.exp(self.B * (min_distances - d)) for total, d in zip(sums, minima, strict=True))
        return Z, min_distances, normalizers

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        Z, min_distances, normalizers = prepared
        r = array_api.compute_distances(Z, *parameters)
        return get_array_namespace(Z).exp(-self.B * (r - min_distances)) / normalizers

    def to_tree(self) -> Tree:
        return {"centres": self.centers, "B": self.B}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        require_valid(0 < tree["B"] < np.inf, "B")
        return cls(read_array(tree, "centres", None, coordinate_count), float(tree["B"]))

    def build_onnx_values(self, Z: Any) -> Any:
        return (Z.compute_squared_distances(self.centers)("Sqrt") * -self.B)("Softmax", axis=1)
