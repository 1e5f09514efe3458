"""Evaluation of any unit type on a device, by its array-API form, in large tiles."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from widefit.utils.arrays import Array, generate_slices
from widefit.utils.device import Device, to_numpy

if TYPE_CHECKING:
    from widefit.network.units.base import Units

DEVICE_TILE_ELEMENTS = 2**25  # the size of one tile of unit values


@dataclass(frozen=True)
class DeviceUnits:
    """The evaluation methods of `Units`. Blocks of unit values stay on the device; other results are NumPy arrays."""

    units: "Units"
    device: Device

    @cached_property
    def _parameter_arrays(self) -> list[Any]:
        arrays = (np.asarray(a, np.float64 if a.dtype.kind == "f" else a.dtype) for a in self.units.parameter_arrays)
        return list(map(self.device.transfer_array, arrays))

    def _get_parameters(self, unit_slice: slice) -> list[Any]:
        return [array[unit_slice] for array in self._parameter_arrays]

    def _split_units(self, row_count: int) -> list[slice]:
        return generate_slices(len(self.units), 1 + DEVICE_TILE_ELEMENTS // max(row_count, 1))

    def prepare_rows(self, Z: Array) -> Any:
        parameter_blocks = list(map(self._get_parameters, self._split_units(len(Z))))
        return self.units.prepare_array_api_rows(self.device.transfer_array(Z), parameter_blocks)

    def compute_block(self, prepared: Any, unit_slice: slice) -> Any:
        return self.units.compute_array_api_block(prepared, self._get_parameters(unit_slice))

    def compute_matvec(self, Z: Array, weights: Array) -> Array:
        prepared, weights = self.prepare_rows(Z), self.device.transfer_array(weights)
        return to_numpy(
            sum(
                self.compute_block(prepared, unit_slice) @ weights[unit_slice]
                for unit_slice in self._split_units(len(Z))
            )
        )

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        """Compute the gradient on the CPU."""
        return self.units.compute_gradient(Z, weights)


def move_to_device(units: "Units", device: Device) -> Any:
    """Return `units.to_device(device)`, or `units` itself if `device` is the host."""
    return units if device.name is None else units.to_device(device)
