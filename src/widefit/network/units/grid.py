"""Grid units: the multilinear interpolation basis of a regular grid on the unit cube."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widefit.network.units.base import Units, register_units
from widefit.utils.arrays import Array
from widefit.utils.device import get_array_namespace
from widefit.utils.errors import InputError
from widefit.utils.jit import jit_compile
from widefit.utils.saved_tree import Tree, require_valid

MAX_NODES = 100_000


@jit_compile()
def _compute_corners(z: Array, cell_count: int, derivative_axis: int, nodes: Array, values: Array) -> None:
    """Write the indices of the 2^d units that are nonzero at z to `nodes`, and their values to `values`.

    Unless `derivative_axis` is -1, `values` receives the partial derivatives with respect to that coordinate.
    """
    nodes[0], values[0] = 0, 1.0
    for c in range(len(z)):
        position = min(max(z[c], 0.0), 1.0) * cell_count
        cell = min(int(position), cell_count - 1)
        upper = position - cell
        lower = 1 - upper
        if c == derivative_axis:
            upper = float(cell_count) if 0 <= z[c] <= 1 else 0.0
            lower = -upper
        for k in range(2**c):
            nodes[k] = nodes[k] * (cell_count + 1) + cell
            nodes[k + 2**c], values[k + 2**c] = nodes[k] + 1, values[k] * upper
            values[k] *= lower


@jit_compile()
def _compute_block(Z: Array, cell_count: int, start: int, unit_count: int) -> Array:
    out = np.zeros((len(Z), unit_count))
    nodes, values = np.empty(2 ** Z.shape[1], np.int64), np.empty(2 ** Z.shape[1])
    for i in range(len(Z)):
        _compute_corners(Z[i], cell_count, -1, nodes, values)
        for k in range(len(nodes)):
            if start <= nodes[k] < start + unit_count:
                out[i, nodes[k] - start] = values[k]
    return out


@jit_compile()
def _compute_matvec(Z: Array, cell_count: int, derivative_axis: int, weights: Array) -> Array:
    out = np.zeros((len(Z), weights.shape[1]))
    nodes, values = np.empty(2 ** Z.shape[1], np.int64), np.empty(2 ** Z.shape[1])
    for i in range(len(Z)):
        _compute_corners(Z[i], cell_count, derivative_axis, nodes, values)
        for k in range(len(nodes)):
            for target in range(weights.shape[1]):
                out[i, target] += values[k] * weights[nodes[k], target]
    return out


@register_units
@dataclass(frozen=True)
class GridUnits(Units):
    """Unit J, for J in {0..cell_count}^d in row-major order, is prod_p max(0, 1 - |cell_count z_p - J_p|).

    z is first clipped to the unit cube. The units sum to 1.
    """

    tag = "grid"
    cell_count: int  # per coordinate
    coordinate_count: int

    def __len__(self) -> int:
        return int((self.cell_count + 1) ** self.coordinate_count)

    @property
    def node_coordinates(self) -> Array:
        """The grid nodes, of shape (unit_count, coordinate_count)."""
        indices = np.indices([self.cell_count + 1] * self.coordinate_count)
        return indices.reshape(self.coordinate_count, -1).T / self.cell_count

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        return _compute_block(prepared, self.cell_count, unit_slice.start, unit_slice.stop - unit_slice.start)

    def compute_values(self, Z: Array) -> Array:
        return self.compute_block(Z, slice(0, len(self)))

    def compute_matvec(self, Z: Array, weights: Array) -> Array:
        return _compute_matvec(Z, self.cell_count, -1, np.ascontiguousarray(weights))

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        weights = np.ascontiguousarray(weights)
        return np.stack([_compute_matvec(Z, self.cell_count, c, weights) for c in range(self.coordinate_count)], axis=2)

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return (self.node_coordinates,)

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        xp, (nodes,), values = get_array_namespace(prepared), parameters, 1.0
        for c in range(self.coordinate_count):
            offsets = xp.clip(prepared[:, c : c + 1], 0.0, 1.0) - nodes[:, c]
            values = values * xp.clip(1 - self.cell_count * xp.abs(offsets), min=0.0)
        return values

    def to_tree(self) -> Tree:
        return {"cells": self.cell_count}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        cell_count = int(tree["cells"])
        require_valid(0 < cell_count < MAX_NODES and (cell_count + 1) ** coordinate_count <= MAX_NODES, "cells")
        return cls(cell_count, coordinate_count)

    def build_onnx_values(self, Z: Any) -> Any:
        raise InputError(
            "Grid units cannot be exported. Fit with another value of `units`, or call `prune`, "
            "which distills the model into kernel units."
        )
