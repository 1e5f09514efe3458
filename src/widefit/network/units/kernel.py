"""Kernel units: a mixture of Matérn and Gaussian kernels around each center, on the CPU and on a device."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.util import find_spec
from typing import Any, Self

import numpy as np

from widefit.backends import array_api, numba_distance
from widefit.backends.numba_distance import CENTER_TILE_SIZE
from widefit.network.units.base import Units, register_units
from widefit.network.units.device import DEVICE_TILE_ELEMENTS
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.device import Device, to_numpy
from widefit.utils.parallel import WorkerPool
from widefit.utils.saved_tree import Tree, read_array

_MAX_NUMBA_TARGETS = 40  # with more, a matrix product is faster than the fused Numba loop
_MAX_TRITON_TARGETS = 3  # each costs a pass over the distances; with more, storing a tile is faster


@register_units
@dataclass(frozen=True)
class KernelUnits(Units):
    """Unit j is k(r) = exp(-r) (p0 + p1 (1 + r) + p2 (1 + r + r^2/3)) + p3 exp(-r^2/6), with r = |z - center_j|.

    The four terms are the Matérn kernels of order 1/2, 3/2 and 5/2 and the Gaussian kernel, so for mixture weights
    p >= 0 the matrix of the units' values at the centers is positive semidefinite.
    """

    tag = "distance"
    centers: Array  # (unit_count, coordinate_count)
    kernel_mixture_weights: Array  # (4,)
    use_float32: bool = False

    def __len__(self) -> int:
        return len(self.centers)

    @property
    def training_centers(self) -> Array:
        return self.centers

    @cached_property
    def center_tiles(self) -> Array:
        return numba_distance.build_center_tiles(self.centers, np.float32 if self.use_float32 else np.float64)

    @cached_property
    def _float64_units(self) -> Self:
        return replace(self, use_float32=False) if self.use_float32 else self

    def _cast_array(self, array: Array) -> Array:
        return np.ascontiguousarray(array, np.float32 if self.use_float32 else np.float64)

    def select_units(self, index: Array | slice) -> "KernelUnits":
        return KernelUnits(self.centers[index], self.kernel_mixture_weights)

    def reduce_precision(self, weights: Array, tolerance: Array) -> Self:
        """Use float32 if its estimated rounding error in `compute_matvec` is within each target's `tolerance`."""
        error = np.finfo(np.float32).eps * self.kernel_mixture_weights.sum() * np.hypot.reduce(weights, initial=0)
        return replace(self, use_float32=bool(np.all(error <= tolerance)))

    def add_values(self, Z: Array, out: Array) -> Array:
        """Add the units' values to `out`, a float64 array of shape (row_count, unit_count), and return it."""
        mixture_weights = self._cast_array(self.kernel_mixture_weights)
        numba_distance.add_kernel_values(self._cast_array(Z), self.center_tiles, mixture_weights, out)
        return out

    def compute_values(self, Z: Array) -> Array:
        return self.add_values(Z, np.zeros((len(Z), len(self))))

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        return replace(self, centers=self.centers[unit_slice]).compute_values(prepared)

    def compute_matvec(self, Z: Array, weights: Array) -> Array:
        if weights.shape[1] > _MAX_NUMBA_TARGETS:
            unit_slices = generate_slices(len(self), 4 * CENTER_TILE_SIZE)
            products = (self.compute_block(Z, unit_slice) @ weights[unit_slice] for unit_slice in unit_slices)
            return sum(products, next(products))
        cast, out = self._cast_array, np.zeros((len(Z), weights.shape[1]))
        scale = np.abs(weights).max(axis=0) + np.finfo(float).tiny  # float32 cannot hold every target's range
        mixture_weights, scaled_weights = cast(self.kernel_mixture_weights), cast((weights / scale).T)
        numba_distance.add_kernel_matvec(
            cast(Z), self.center_tiles, mixture_weights, scaled_weights, out, cast(np.empty((0, 0)))
        )
        out *= scale
        return out

    def compute_matvec_at_centers(self, weights: Array, workers: WorkerPool) -> Array:
        """Compute `compute_matvec(centers, weights)` in half the time, by symmetry."""
        cast, tiles, target_count = self._cast_array, self.center_tiles, weights.shape[1]
        mixture_weights = cast(self.kernel_mixture_weights)

        def multiply_block_row(rows: slice) -> Array:
            """Apply one block row of the lower triangle, and its transpose."""
            row_sums = np.zeros((rows.stop - rows.start, target_count))
            column_sums = np.zeros((target_count, rows.start), tiles.dtype)
            Z, lower_tiles = cast(self.centers[rows]), tiles[: rows.start // CENTER_TILE_SIZE + 1]
            numba_distance.add_kernel_matvec(
                Z, lower_tiles, mixture_weights, cast(weights[: rows.stop].T), row_sums, column_sums
            )
            return np.concatenate([column_sums.T, row_sums])

        out = np.zeros(weights.shape)
        for sums in workers.iterate_results(multiply_block_row, generate_slices(len(self), CENTER_TILE_SIZE)[::-1]):
            out[: len(sums)] += sums
        return out

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        out = np.zeros((len(Z), weights.shape[1], Z.shape[1]))
        Z, mixture_weights, weights = (
            np.ascontiguousarray(array, np.float64) for array in (Z, self.kernel_mixture_weights, weights.T)
        )
        numba_distance.add_kernel_gradient(Z, self._float64_units.center_tiles, mixture_weights, weights, out)
        return out

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return (self.centers,)

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        return array_api.compute_kernel_values(prepared, parameters[0], self.kernel_mixture_weights)

    def to_device(self, device: Device) -> "DeviceKernelUnits":
        return DeviceKernelUnits(self, device)

    def to_tree(self) -> Tree:
        return {"centres": self.centers, "profile": self.kernel_mixture_weights, "float32": self.use_float32}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        centers = read_array(tree, "centres", None, coordinate_count)
        return cls(centers, read_array(tree, "profile", 4), bool(tree["float32"]))

    def build_onnx_values(self, Z: Any) -> Any:
        squared_distances, (p0, p1, p2, p3) = Z.compute_squared_distances(self.centers), self.kernel_mixture_weights
        r = squared_distances("Sqrt")
        matern = (r * -1)("Exp") * (p0 + p1 + p2 + r * (p1 + p2 + p2 / 3 * r))
        return matern + p3 * (squared_distances / -6)("Exp") if p3 else matern


@cache
def load_fused_kernel(device: Device) -> Any:
    """Return the class `FusedKernel`, or None if Triton cannot run on `device`."""
    if find_spec("triton") is None:
        return None
    from triton import knobs

    if device.name == "cpu" and not knobs.runtime.interpret:
        return None
    from widefit.backends.triton_kernels import FusedKernel

    try:  # Triton needs a C compiler and a recent GPU, and checks for them at the first launch
        kernel = FusedKernel(device.create_zeros(1, 1), [1, 1, 1, 1], False)
        kernel.add_values(device.create_zeros(1, 1), device.create_zeros(1, 1))
    except Exception as error:
        warnings.warn(f"Triton cannot run on {device.name}, so slower kernels are used: {error}", stacklevel=2)
        return None
    return FusedKernel


@dataclass(frozen=True)
class DeviceKernelUnits:
    """The evaluation methods of `KernelUnits` on a device, by Triton's fused kernels or else the array-API forms.

    Z may be on the host or on the device. Products and gradients are returned as NumPy arrays.
    """

    units: KernelUnits
    device: Device

    @cached_property
    def _device_centers(self) -> Any:
        return self.device.transfer_array(np.asarray(self.units.centers, np.float64))

    @cached_property
    def _fused_kernel(self) -> Any:
        kernel = load_fused_kernel(self.device)
        return kernel and kernel(
            self._device_centers, self.units.kernel_mixture_weights.tolist(), self.units.use_float32
        )

    @cached_property
    def _float64_units(self) -> Self:
        return replace(self, units=replace(self.units, use_float32=False))

    def _split_rows(self, Z: Any) -> list[slice]:
        return generate_slices(len(Z), 1 + DEVICE_TILE_ELEMENTS // len(self.units))

    def add_values(self, Z: Any, output: Any, derivative: bool = False) -> None:
        """Add k(r), or k'(r) / r, to `output`, of shape (row_count, unit_count)."""
        Z = self.device.transfer_array(Z)
        if self._fused_kernel:
            self._fused_kernel.add_values(Z, output, derivative)
            return
        activation = array_api.compute_radial_derivatives if derivative else array_api.compute_radial_values
        mixture_weights = self.units.kernel_mixture_weights.tolist()
        for rows in self._split_rows(Z):
            r = array_api.compute_distances(Z[rows], self._device_centers)
            output[rows] += activation(r.float() if self.units.use_float32 else r, mixture_weights)

    def _generate_tiles(self, Z: Any, derivative: bool = False) -> Iterator[tuple[Any, Any]]:
        for rows in self._split_rows(Z):
            tile = self.device.create_zeros(rows.stop - rows.start, len(self.units))
            self.add_values(Z[rows], tile, derivative)
            yield Z[rows], tile

    def compute_matvec(self, Z: Any, weights: Array) -> Array:
        Z, weights = self.device.transfer_array(Z), self.device.transfer_array(weights)
        if self._fused_kernel and weights.shape[1] <= _MAX_TRITON_TARGETS:
            return to_numpy(self._fused_kernel.compute_matvec(Z, weights))
        return np.concatenate([to_numpy(tile @ weights) for _, tile in self._generate_tiles(Z)])

    def compute_matvec_at_centers(self, weights: Array, workers: object) -> Array:
        return self.compute_matvec(self._device_centers, weights)

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        """Compute the sum over centers c of w_c k'(r) / r (z - c)."""
        weights, gradients = self.device.transfer_array(weights), []
        for rows, tile in self._float64_units._generate_tiles(self.device.transfer_array(Z), derivative=True):
            by_target = [(tile @ w)[:, None] * rows - tile @ (w[:, None] * self._device_centers) for w in weights.T]
            gradients.append(np.stack(list(map(to_numpy, by_target)), axis=1))
        return np.concatenate(gradients)
