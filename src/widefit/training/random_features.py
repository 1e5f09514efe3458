"""Random features: a hidden layer that is drawn at random, or given by the user, and is not learned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from widefit.data.dataset import Dataset
from widefit.network.features import VALUE, Features
from widefit.network.input_map import Standardizer
from widefit.network.network import Bank, Network
from widefit.network.sketches import make_sketch
from widefit.network.units import Units
from widefit.network.units.device import move_to_device
from widefit.network.units.specs import UnitSpec
from widefit.solvers.config import FitConfig
from widefit.solvers.design import DesignMatrix
from widefit.solvers.sizing import compute_layer_sizes
from widefit.tuning import ROWS
from widefit.utils.arrays import Array
from widefit.utils.device import HOST, Device
from widefit.utils.errors import InputError
from widefit.utils.parallel import WorkerPool


@dataclass(frozen=True)
class FixedLayer:
    """Fixed units on standardized features: a `HiddenLayer`."""

    standardizer: Standardizer
    units: Units
    execution_device: Device = HOST

    def __len__(self) -> int:
        return len(self.units)

    @cached_property
    def _device_units(self) -> Any:
        return move_to_device(self.units, self.execution_device)

    def embed_rows(self, X: Array) -> Any:
        return self._device_units.prepare_rows(self.standardizer(X))

    def compute_block(self, points: Any, unit_slice: slice) -> Array:
        values: Array = self._device_units.compute_block(points, unit_slice)
        return values

    def build_network(self, weights: Array) -> Network:
        return Network((Bank(self.standardizer, self.units, weights),), np.zeros(weights.shape[1]))


def draw_fixed_layer(
    spec: UnitSpec, unit_count: int, X: Array, features: Features, rng: np.random.Generator, workers: WorkerPool
) -> FixedLayer:
    """Draw `unit_count` units that suit the encoded rows `X`, which are in random order."""
    sample = X[: max(ROWS.fixed_layer_cell_count // len(features), ROWS.min_fixed_layer_rows)]
    if (parameters := spec.get_user_parameters()) is None:
        standardizer = spec.fit_input_map(features, features(sample))
    elif parameters.shape[1] == len(features) == X.shape[1] and (features.kinds == VALUE).all():
        standardizer = spec.build_user_map(features)
    else:
        raise InputError(
            f"The parameters in `units` take {parameters.shape[1]} inputs, and the table has {X.shape[1]} columns. "
            "It needs one numeric column per input, without missing values."
        )
    return FixedLayer(standardizer, spec.draw_units(standardizer(sample), unit_count, rng, workers), workers.device)


def build_fixed_design(rows: Dataset, features: Features, config: FitConfig, rng: np.random.Generator) -> DesignMatrix:
    """Draw the layer of `config.units` and its sketch."""
    assert config.units is not None
    sizes = compute_layer_sizes(len(rows), len(features), config)
    layer = draw_fixed_layer(config.units, sizes.unit_count, rows.X, features, rng, config.workers)
    # Rounding to float32 adds noise whose Gram matrix has a norm of about 1e-13 * row_count * unit_count.
    ridge = config.alpha if config.penalty is None and config.units.get_user_parameters() is None else None
    if ridge is not None and ridge > 1e-12 * rows.weight.sum() * len(layer):
        layer = replace(layer, units=layer.units.to_float32())
    return DesignMatrix(layer, make_sketch(sizes.sketch, sizes.component_count, sizes.unit_count, rng))
