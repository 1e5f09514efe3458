"""Wavelet units: radial Ricker (Mexican hat) wavelets, each with its own center and dilations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from widefit.backends import array_api
from widefit.backends.fast_exp import ORDERED_FASTMATH, compute_negative_exp
from widefit.network.units.base import Units, register_units
from widefit.utils.arrays import Array
from widefit.utils.device import get_array_namespace
from widefit.utils.jit import jit_compile
from widefit.utils.saved_tree import Tree, read_array

_MAX_SQUARED_NORM = 160.0  # beyond this, |psi| is below 1e-32


@jit_compile(*ORDERED_FASTMATH)
def compute_ricker(squared_norm: float, d: int) -> float:
    """Compute psi(v) from |v|^2, in d dimensions."""
    squared_norm = min(squared_norm, _MAX_SQUARED_NORM)
    value: float = (1 - squared_norm * (1 / d)) * compute_negative_exp(0.5 * squared_norm)
    return value


@jit_compile(*ORDERED_FASTMATH)
def compute_ricker_derivative(squared_norm: float, d: int) -> float:
    """Compute the scalar s for which the gradient of psi at v is s v."""
    is_near = squared_norm < _MAX_SQUARED_NORM
    scalar: float = ((squared_norm - 2) * (1 / d) - 1) * compute_negative_exp(0.5 * squared_norm) if is_near else 0.0
    return scalar


@jit_compile(*ORDERED_FASTMATH)
def _compute_ricker_block(Z: Array, centers: Array, dilations: Array, derivative: bool) -> Array:
    """`centers` and `dilations` have shape (coordinate_count, unit_count)."""
    out, d = np.zeros((len(Z), centers.shape[1])), len(centers)
    for i in range(len(Z)):
        row = out[i]
        for c in range(d):
            z = Z[i, c]
            for j in range(len(row)):
                v = dilations[c, j] * (z - centers[c, j])
                row[j] += v * v
        for j in range(len(row)):
            row[j] = compute_ricker_derivative(row[j], d) if derivative else compute_ricker(row[j], d)
    return out


@register_units
@dataclass(frozen=True)
class WaveletUnits(Units):
    """Unit j is psi(v) = (1 - |v|^2 / d) exp(-|v|^2 / 2), for v = dilations_j * (z - center_j) in d coordinates."""

    tag = "wavelet"
    centers: Array  # (unit_count, coordinate_count)
    dilations: Array  # (unit_count, coordinate_count)

    def __len__(self) -> int:
        return len(self.centers)

    @property
    def training_centers(self) -> Array:
        return self.centers

    @cached_property
    def _transposed_parameters(self) -> Array:
        return np.ascontiguousarray([self.centers.T, self.dilations.T])

    def compute_block(self, prepared: Array, unit_slice: slice, derivative: bool = False) -> Array:
        centers, dilations = np.ascontiguousarray(self._transposed_parameters[:, :, unit_slice])
        return _compute_ricker_block(np.ascontiguousarray(prepared), centers, dilations, derivative)

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        out = np.zeros((len(Z), weights.shape[1], Z.shape[1]))
        for unit_slice in self._split_units():
            derivatives = self.compute_block(Z, unit_slice, derivative=True)
            coefficients = weights[unit_slice, :, None] * self.dilations[unit_slice, None] ** 2
            center_terms = np.tensordot(derivatives, coefficients * self.centers[unit_slice, None], 1)
            out += np.tensordot(derivatives, coefficients, 1) * Z[:, None] - center_terms
        return out

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return self.centers, self.dilations

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        squared_norms = array_api.compute_squared_distances(prepared, *parameters)
        return (1 - squared_norms / prepared.shape[1]) * get_array_namespace(prepared).exp(-squared_norms / 2)

    def to_tree(self) -> Tree:
        return {"centres": self.centers, "dilations": self.dilations}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        centers = read_array(tree, "centres", None, coordinate_count)
        return cls(centers, read_array(tree, "dilations", *centers.shape))

    def build_onnx_values(self, Z: Any) -> Any:
        squared_norms = Z.compute_squared_distances(self.centers, self.dilations)
        return (1 - squared_norms / self.centers.shape[1]) * (squared_norms * -0.5)("Exp")
