"""SiLU units: the hidden layer that `training/members/trained_layer.py` learns by stochastic gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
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
def apply_silu(values: Array, biases: Array) -> Array:
    """Replace values[i, j] by silu(values[i, j] + biases[j]), and return the derivatives."""
    one, derivatives = values.dtype.type(1), np.empty_like(values)
    for i in range(len(values)):
        row, row_derivatives = values[i], derivatives[i]
        for j in range(len(row)):
            x = row[j] + biases[j]
            exponential = compute_negative_exp(abs(x))
            sigmoid = (one if x > 0 else exponential) / (one + exponential)
            row[j], row_derivatives[j] = x * sigmoid, sigmoid * (one + x * (one - sigmoid))
    return derivatives


@register_units
@dataclass(frozen=True)
class SiluUnits(Units):
    """Unit j is a / (1 + exp(-a)), where a = weights_j . z + bias_j."""

    tag = "silu"
    weights: Array  # (unit_count, coordinate_count)
    biases: Array  # (unit_count,)

    def __len__(self) -> int:
        return len(self.biases)

    def select_units(self, index: Array | slice) -> "SiluUnits":
        return SiluUnits(self.weights[index], self.biases[index])

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        values: Array = prepared @ self.weights[unit_slice].T
        apply_silu(values, self.biases[unit_slice])
        return values

    def compute_rowwise_values(self, Z: Array) -> Array:
        values = multiply_rowwise(Z, np.ascontiguousarray(self.weights.T))
        apply_silu(values, self.biases)
        return values

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        derivatives = apply_silu(Z @ self.weights.T, self.biases)
        return np.stack([(derivatives * output_weights) @ self.weights for output_weights in weights.T], axis=1)

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return self.weights, self.biases

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        weights, biases = parameters
        half = (prepared @ weights.T + biases) / 2
        return half * (1 + get_array_namespace(prepared).tanh(half))

    def to_tree(self) -> Tree:
        return {"weights": self.weights, "biases": self.biases}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        biases = read_array(tree, "biases", None)
        return cls(read_array(tree, "weights", len(biases), coordinate_count), biases)

    def build_onnx_values(self, Z: Any) -> Any:
        activations = Z @ self.weights.T + self.biases
        return activations / (1 + (activations * -1)("Min", 700.0)("Exp"))  # exp overflows above 709
