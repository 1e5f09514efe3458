"""Ramp units: clipped linear functions of one coordinate each, whose sums are piecewise-linear additive models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widefit.network.units.base import Units, register_units
from widefit.utils.arrays import Array
from widefit.utils.device import get_array_namespace
from widefit.utils.saved_tree import Tree, read_array, require_valid


@register_units
@dataclass(frozen=True)
class RampUnits(Units):
    """Unit j is clip((z[coordinates_j] - lower_knots_j) / (upper_knots_j - lower_knots_j), 0, 1).

    At a knot, the gradient is the mean of the two one-sided derivatives.
    """

    tag = "ramp"
    coordinates: Array  # (unit_count,)
    lower_knots: Array  # (unit_count,)
    upper_knots: Array  # (unit_count,), each above its lower knot

    def __len__(self) -> int:
        return len(self.coordinates)

    def select_units(self, index: Array | slice) -> "RampUnits":
        return RampUnits(self.coordinates[index], self.lower_knots[index], self.upper_knots[index])

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        lower, upper = self.lower_knots[unit_slice], self.upper_knots[unit_slice]
        values = prepared.take(self.coordinates[unit_slice], axis=1)
        np.minimum(np.maximum(values, lower, out=values), upper, out=values)
        values -= lower
        values /= upper - lower
        return values

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        return self.compute_mean_gradient(Z, Z, weights)

    def compute_mean_gradient(self, start: Array, end: Array, weights: Array) -> Array:
        """Compute each spline's secant slope, so that attributions are exact."""
        out = np.zeros((len(start), weights.shape[1], start.shape[1]))
        for coordinate in np.unique(self.coordinates):
            is_selected, a, b = self.coordinates == coordinate, start[:, coordinate, None], end[:, coordinate, None]
            lower, upper = self.lower_knots[is_selected], self.upper_knots[is_selected]
            fractions = (np.sign(a - lower) - np.sign(a - upper)) / 2  # of the segment, between the unit's knots
            np.divide(b.clip(lower, upper) - a.clip(lower, upper), b - a, out=fractions, where=a != b)
            out[:, :, coordinate] = fractions / (upper - lower) @ weights[is_selected]
        return out

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        return self.coordinates, self.lower_knots, self.upper_knots

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        xp, (coordinates, lower, upper) = get_array_namespace(prepared), parameters
        return (xp.minimum(xp.maximum(xp.take(prepared, coordinates, axis=1), lower), upper) - lower) / (upper - lower)

    def to_tree(self) -> Tree:
        return {"coordinates": self.coordinates, "lower_knots": self.lower_knots, "upper_knots": self.upper_knots}

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        coordinates = read_array(tree, "coordinates", None, dtype=np.int64)
        require_valid(((coordinates >= 0) & (coordinates < coordinate_count)).all(), "coordinates")
        lower, upper = (read_array(tree, key, len(coordinates)) for key in ("lower_knots", "upper_knots"))
        require_valid((lower < upper).all(), "upper_knots")
        return cls(coordinates, lower, upper)

    def build_onnx_values(self, Z: Any) -> Any:
        clipped = Z.gather_columns(self.coordinates).clip_values(self.lower_knots, self.upper_knots)
        return (clipped - self.lower_knots) / (self.upper_knots - self.lower_knots)
