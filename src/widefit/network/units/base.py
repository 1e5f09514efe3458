"""The protocol that every type of hidden unit implements, and the registry of those types.

To add a type, write one module in this package with a frozen dataclass that subclasses `Units`, sets `tag`, implements
the abstract methods and is decorated with `register_units`. Import the class in `__init__.py`. Prediction, gradients,
model files, ONNX export and devices then work without another edit. `sigmoid.py` is a complete example.

Throughout, Z is the output of an input map, of shape (row_count, coordinate_count), and `weights` are the output
weights, of shape (unit_count, target_count).
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from widefit.network.sketches import UNIT_TILE_SIZE
from widefit.network.units.device import DeviceUnits
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.device import Device
from widefit.utils.saved_tree import Tree


class Units(Protocol):
    """The hidden units of one bank: fixed functions of Z, without their output weights.

    The methods that are not abstract have defaults, which a type overrides to be faster or to opt in to a behavior.
    """

    tag: ClassVar[str]  # identifies the type in model files, so it must never change
    is_linear: ClassVar[bool] = False  # linear units are excluded from `n_units_`, and pruning keeps all of them

    @abstractmethod
    def __len__(self) -> int:
        """Return the unit count."""

    @property
    def evaluated_unit_count(self) -> int:
        """The number of units that are evaluated for one row. Tile sizes and the choice of device depend on it."""
        return len(self)

    @property
    def training_centers(self) -> Array | None:
        """The centers, of shape (unit_count, coordinate_count), if they may be mapped training rows."""
        return None

    # Evaluation on the CPU

    def prepare_rows(self, Z: Array) -> Array:
        """Compute what all calls of `compute_block` on these rows share."""
        return Z

    @abstractmethod
    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        """Evaluate consecutive units.

        Parameters
        ----------
        prepared : ndarray
            The result of `prepare_rows`.
        unit_slice : slice
            The units. Its start is a multiple of `UNIT_TILE_SIZE`, and its stop is at most the unit count.

        Returns
        -------
        ndarray of shape (row_count, unit_slice.stop - unit_slice.start)
        """

    def compute_values(self, Z: Array) -> Array:
        """Evaluate all units, as a float64 array of shape (row_count, unit_count)."""
        prepared = self.prepare_rows(Z)
        return np.hstack(
            [self.compute_block(prepared, unit_slice) for unit_slice in self._split_units()], dtype=np.float64
        )

    def compute_rowwise_values(self, Z: Array) -> Array:
        """Like `compute_values`, with rounding that is independent of the other rows. Override if that uses BLAS."""
        return self.compute_values(Z)

    def compute_matvec(self, Z: Array, weights: Array) -> Array:
        """Compute `compute_values(Z) @ weights`, of shape (row_count, target_count), without storing all values."""
        prepared, out = self.prepare_rows(Z), np.zeros((len(Z), weights.shape[1]))
        for unit_slice in self._split_units():
            out += self.compute_block(prepared, unit_slice) @ weights[unit_slice]
        return out

    @abstractmethod
    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        """Differentiate `compute_matvec` with respect to Z: (row_count, target_count, coordinate_count)."""

    def compute_mean_gradient(self, start: Array, end: Array, weights: Array) -> Array:
        """Average `compute_gradient` over each segment from a row of `start` to that of `end`.

        Its dot product with `end - start` is the change of the output, so a discontinuous type must include its jumps.
        The default is an estimate, by three-point Gauss-Legendre quadrature.
        """
        nodes, node_weights = np.polynomial.legendre.leggauss(3)
        gradients = [self.compute_gradient(start + (t + 1) / 2 * (end - start), weights) for t in nodes]
        return np.tensordot(node_weights / 2, gradients, 1)

    def to_float32(self) -> Self:
        """Return units that a solver which tolerates float32 rounding may use. The default is `self`."""
        return self

    def _split_units(self) -> list[slice]:
        return generate_slices(len(self), UNIT_TILE_SIZE)

    # Array-API form: it runs on devices, and is the test oracle for the CPU form

    @property
    @abstractmethod
    def parameter_arrays(self) -> tuple[Array, ...]:
        """The arrays that `compute_array_api_block` reads. The first axis of each indexes the units."""

    def prepare_array_api_rows(self, Z: Any, parameter_blocks: Sequence[Sequence[Any]]) -> Any:
        """Array-API form of `prepare_rows`. `parameter_blocks` holds `parameter_arrays` for each block of units."""
        return Z

    @abstractmethod
    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        """Array-API form of `compute_block`, for the units whose rows of `parameter_arrays` are in `parameters`."""

    def to_device(self, device: Device) -> Any:
        """Return an object whose `compute_matvec` and `compute_gradient` use `device` and return NumPy arrays."""
        return DeviceUnits(self, device)

    # Model files and ONNX

    @abstractmethod
    def to_tree(self) -> Tree:
        """Return the saved form. Its keys are literals, and are part of the file format."""

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        """Invert `to_tree`. Validate every shape and index, because the compiled loops have no bounds checks."""

    @abstractmethod
    def build_onnx_values(self, Z: Any) -> Any:
        """Add the ONNX nodes of `compute_values` by operating on Z, an `export.onnx_graph.OnnxValue`."""

    def build_onnx_output(self, Z: Any, weights: Array) -> Any:
        """Add the ONNX nodes of `compute_matvec`."""
        return self.build_onnx_values(Z) @ weights


@runtime_checkable
class SelectableUnits(Protocol):
    """Units of which pruning may keep any subset. Other nonlinear types are first distilled into kernel units."""

    def select_units(self, index: Array | slice) -> Units:
        """Return the units at `index`, evaluated in float64."""


UNIT_TYPES: dict[str, type[Units]] = {}


def register_units[UnitType: Units](unit_type: type[UnitType]) -> type[UnitType]:
    """Add the decorated class to `UNIT_TYPES`, where the reader of model files looks up its `tag`."""
    if unit_type.tag in UNIT_TYPES:
        raise ValueError(f"tag={unit_type.tag!r} is already registered for {UNIT_TYPES[unit_type.tag].__name__}.")
    UNIT_TYPES[unit_type.tag] = unit_type
    return unit_type
