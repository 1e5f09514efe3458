"""Linear units: a skip connection from the mapped rows to the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widefit.network.units.base import Units, register_units
from widefit.utils.arrays import Array
from widefit.utils.device import Device
from widefit.utils.saved_tree import Tree


@register_units
@dataclass(frozen=True)
class LinearUnits(Units):
    """Unit j is coordinate z_j."""

    tag = "linear"
    is_linear = True
    coordinate_count: int

    def __len__(self) -> int:
        return self.coordinate_count

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        return prepared[:, unit_slice]

    def compute_values(self, Z: Array) -> Array:
        return Z

    def compute_matvec(self, Z: Array, weights: Array) -> Array:
        return Z @ weights

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        return np.tile(weights.T, (len(Z), 1, 1))

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return (np.eye(len(self)),)

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        return prepared @ parameters[0].T

    def to_device(self, device: Device) -> Self:
        """Stay on the CPU: the transfer would cost more than the product."""
        return self

    def to_tree(self) -> Tree:
        return {}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        return cls(coordinate_count)

    def build_onnx_values(self, Z: Any) -> Any:
        return Z
