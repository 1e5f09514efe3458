"""Sigmoid units: logistic functions of affine projections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from widefit.backends.fast_exp import ORDERED_FASTMATH, compute_negative_exp
from widefit.backends.numba_matmul import multiply_rowwise
from widefit.network.units.base import Units, register_units
from widefit.utils.arrays import Array
from widefit.utils.device import get_array_namespace
from widefit.utils.jit import jit_compile
from widefit.utils.saved_tree import Tree, read_array


@jit_compile(*ORDERED_FASTMATH)
def apply_sigmoid(values: Array, biases: Array) -> None:
    """Replace values[i, j] by sigmoid(values[i, j] + biases[j]), without overflow."""
    one = values.dtype.type(1)
    for i in range(len(values)):
        row = values[i]
        for j in range(len(row)):
            x = row[j] + biases[j]
            exponential = compute_negative_exp(abs(x))
            row[j] = (one if x > 0 else exponential) / (one + exponential)


@register_units
@dataclass(frozen=True)
class SigmoidUnits(Units):
    """Unit j is 1 / (1 + exp(-weights_j . z - bias_j))."""

    tag = "sigmoid"
    weights: Array  # (unit_count, coordinate_count); float32 if drawn at random
    biases: Array  # (unit_count,)
    use_float32: bool = False

    def __len__(self) -> int:
        return len(self.biases)

    @cached_property
    def transposed_weights(self) -> Array:
        return np.ascontiguousarray(self.weights.T, np.float64)

    def select_units(self, index: Array | slice) -> "SigmoidUnits":
        return SigmoidUnits(self.weights[index], self.biases[index])

    def to_float32(self) -> Self:
        return replace(self, use_float32=True)

    def prepare_rows(self, Z: Array) -> Array:
        return Z.astype(np.float32) if self.use_float32 else Z

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        values: Array = prepared @ self.weights[unit_slice].astype(prepared.dtype, copy=False).T
        apply_sigmoid(values, self.biases[unit_slice].astype(prepared.dtype))
        return values

    def compute_rowwise_values(self, Z: Array) -> Array:
        values = multiply_rowwise(Z, self.transposed_weights)
        apply_sigmoid(values, self.biases)
        return values

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        out = np.zeros((len(Z), weights.shape[1], Z.shape[1]))
        for unit_slice in self._split_units():
            values = self.compute_block(Z, unit_slice)
            out += np.tensordot(values * (1 - values), weights[unit_slice, :, None] * self.weights[unit_slice, None], 1)
        return out

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return self.weights, self.biases

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        weights, biases = parameters
        return (1 + get_array_namespace(prepared).tanh((prepared @ weights.T + biases) / 2)) / 2

    def to_tree(self) -> Tree:
        return {"weights": self.weights, "biases": self.biases, "float32": self.use_float32}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        biases = read_array(tree, "biases", None)
        dtype = np.promote_types(np.asarray(tree["weights"]).dtype, np.float32)
        weights = read_array(tree, "weights", len(biases), coordinate_count, dtype=dtype)
        return cls(weights, biases, bool(tree["float32"]))

    def build_onnx_values(self, Z: Any) -> Any:
        exponent = (Z @ -self.weights.T - self.biases)("Min", 700.0)  # exp overflows above 709
        return Z.graph.to_value(1.0) / (1 + exponent("Exp"))
