"""A learned kernel, and the hidden layer that it gives on a set of centers.

The banks add up to one positive semi-definite kernel,

    K(x, c) = sum over kernel banks b of k_b(|z_b(x) - z_b(c)|)  +  l(x) . l(c)  +  1,

where z_b is a bank's input map and l is the linear bank's. A center c has the same output weight in all banks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widefit.linalg import lapack
from widefit.network.input_map import InputMap
from widefit.network.network import Bank, Network
from widefit.network.units import KernelUnits, LinearUnits
from widefit.network.units.device import move_to_device
from widefit.utils.arrays import Array
from widefit.utils.device import HOST, Device
from widefit.utils.parallel import WorkerPool


@dataclass(frozen=True)
class EmbeddedRows:
    """Rows in the coordinates of each bank."""

    kernel_coordinates: tuple[Array, ...]  # z_b(x)
    linear_coordinates: Array  # l(x), with a 1 appended

    def __len__(self) -> int:
        return len(self.linear_coordinates)

    def __getitem__(self, index: Array | slice) -> "EmbeddedRows":
        return EmbeddedRows(tuple(Z[index] for Z in self.kernel_coordinates), self.linear_coordinates[index])

    def to_device(self, device: Device) -> "EmbeddedRows":
        return EmbeddedRows(
            tuple(map(device.transfer_array, self.kernel_coordinates)), device.transfer_array(self.linear_coordinates)
        )


@dataclass(frozen=True)
class Kernel:
    """The hyperparameters of K, with the noise variance of kernel ridge regression."""

    input_maps: tuple[InputMap, ...]
    kernel_mixture_weights: tuple[Array, ...]
    linear_map: InputMap
    ridge: float
    jitter: float
    device: Device = HOST  # holds its kernel matrices

    def embed_rows(self, X: Array) -> EmbeddedRows:
        """Apply every bank's input map to encoded rows."""
        kernel_coordinates = tuple(input_map(X) for input_map in self.input_maps)
        return EmbeddedRows(kernel_coordinates, np.column_stack([self.linear_map(X), np.ones(X.shape[0])]))

    @property
    def kernel_variance(self) -> float:
        """The sum of the kernel banks' values at distance 0."""
        return float(np.sum(self.kernel_mixture_weights))

    def compute_noise(self, weight: Array) -> Array:
        """Compute the noise variance of rows with these sample weights."""
        return self.ridge / weight + self.jitter

    def build_basis(self, centers: EmbeddedRows, use_float32: tuple[bool, ...] | None = None) -> "KernelBasis":
        """Create one unit per center in each bank. `use_float32` has one flag per kernel bank."""
        use_float32 = use_float32 or (False,) * len(self.input_maps)
        banks = zip(centers.kernel_coordinates, self.kernel_mixture_weights, use_float32, strict=True)
        return KernelBasis(self, tuple(KernelUnits(*bank) for bank in banks), centers)

    def build_basis_from_rows(self, X: Array) -> "KernelBasis":
        """Create the basis whose centers are the encoded rows `X`."""
        return self.build_basis(self.embed_rows(X))


@dataclass(frozen=True)
class KernelBasis:
    """The functions K(., c) for a set of centers c: a `HiddenLayer`."""

    kernel: Kernel
    units: tuple[KernelUnits, ...]
    centers: EmbeddedRows

    def __len__(self) -> int:
        return len(self.centers)

    @property
    def execution_device(self) -> Device:
        return self.kernel.device

    @cached_property
    def _device_units(self) -> list[Any]:
        return [move_to_device(units, self.execution_device) for units in self.units]

    def select_centers(self, index: Array | slice) -> "KernelBasis":
        return self.kernel.build_basis(self.centers[index], tuple(units.use_float32 for units in self.units))

    def embed_rows(self, X: Array) -> EmbeddedRows:
        return self.kernel.embed_rows(X).to_device(self.execution_device)

    @cached_property
    def _linear_centers(self) -> Any:
        return self.execution_device.transfer_array(self.centers.linear_coordinates)

    def compute_values(self, points: EmbeddedRows) -> Array:
        """Compute K(points, centers)."""
        out: Array = self.execution_device.transfer_array(points.linear_coordinates) @ self._linear_centers.T
        for units, Z in zip(self._device_units, points.kernel_coordinates, strict=True):
            units.add_values(Z, out)
        return out

    def compute_block(self, points: EmbeddedRows, unit_slice: slice) -> Array:
        basis = self if unit_slice == slice(0, len(self)) else self.select_centers(unit_slice)
        return basis.compute_values(points)

    def compute_matvec(self, points: EmbeddedRows, weights: Array) -> Array:
        """Compute K(points, centers) @ weights."""
        out = lapack.compute_product(points.linear_coordinates, self.centers.linear_coordinates.T @ weights)
        for units, Z in zip(self._device_units, points.kernel_coordinates, strict=True):
            out += units.compute_matvec(Z, weights)
        return out

    def compute_matvec_at_centers(self, weights: Array, workers: WorkerPool) -> Array:
        """Compute K(centers, centers) @ weights."""
        out: Array = self.centers.linear_coordinates @ (self.centers.linear_coordinates.T @ weights)
        for units in self._device_units:
            out += units.compute_matvec_at_centers(weights, workers)
        return out

    def reduce_precision(self, weights: Array, tolerance: Array) -> "KernelBasis":
        """Switch each bank to float32 if that changes every output under `weights` by less than its `tolerance`."""
        return KernelBasis(
            self.kernel, tuple(units.reduce_precision(weights, tolerance) for units in self.units), self.centers
        )

    def build_network(self, weights: Array) -> Network:
        """Build the network that predicts K(x, centers) @ weights."""
        linear_weights = self.centers.linear_coordinates.T @ weights
        banks = [Bank(*bank, weights) for bank in zip(self.kernel.input_maps, self.units, strict=True)]
        if self.centers.linear_coordinates[:, :-1].any():
            banks.append(Bank(self.kernel.linear_map, LinearUnits(len(linear_weights) - 1), linear_weights[:-1]))
        return Network(tuple(banks), linear_weights[-1])
