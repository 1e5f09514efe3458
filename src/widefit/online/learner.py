"""The optimizer interface, and the learner that binds an optimizer to a hidden layer and a mutable state."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from widefit.network.network import Bank, Network
from widefit.network.units.specs import UnitSpec
from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile
from widefit.utils.parallel import WorkerPool

Banks = tuple[Bank, ...]  # their weights are placeholders that only give the unit counts

# Maps (X, Y, workers) to prequential predictions: each row is predicted, then learned. An empty Y only predicts.
Runner = Callable[[Array, Array, WorkerPool], Array]


class OnlineOptimizer(ABC):
    """An immutable update algorithm. Its state is a named tuple of arrays, in which a new target appends to axis 0."""

    @abstractmethod
    def get_default_family(self, feature_count: int) -> UnitSpec | None:
        """Return the units for units="auto". None means kernel units with a learned input map."""

    def check_parameters(self, family: UnitSpec | None) -> None:  # noqa: B027
        """Raise `InputError` for invalid hyperparameters or unsupported units."""

    def get_default_unit_count(self) -> int:
        """Return the unit count for n_units="auto"."""
        return 256

    @abstractmethod
    def create_state(self, banks: Banks, target_count: int) -> Any:
        """Create the state before the first row."""

    @abstractmethod
    def create_runner(self, banks: Banks, state: Any, scaling: Array) -> Runner:
        """Create the function that updates `state` in place. `scaling` is as for `standardize_targets`."""

    @abstractmethod
    def build_network(self, banks: Banks, state: Any) -> Network:
        """Build a network that predicts the standardized targets and does not alias `state`."""


@jit_compile()
def standardize_targets(Y: Array, scaling: Array) -> Array:
    """Standardize `Y` with `scaling`, of shape (2, target_count): the centers, then the scales."""
    standardized = np.empty(Y.shape)
    for i in range(len(Y)):
        for t in range(Y.shape[1]):
            standardized[i, t] = min(max((Y[i, t] - scaling[0, t]) / scaling[1, t], -1e150), 1e150)
    return standardized


@jit_compile()
def unstandardize_predictions(predictions: Array, scaling: Array) -> Array:
    """Invert `standardize_targets` in place."""
    for i in range(len(predictions)):
        for t in range(predictions.shape[1]):
            predictions[i, t] = predictions[i, t] * scaling[1, t] + scaling[0, t]
    return predictions


@dataclass(frozen=True)
class OnlineLearner:
    """A model that learns row by row on a hidden layer whose features do not change."""

    optimizer: OnlineOptimizer
    banks: Banks
    target_center: Array  # (target_count,)
    target_scale: Array  # (target_count,)
    state: Any

    @cached_property
    def predict_then_learn(self) -> Runner:
        """The optimizer's runner, bound to this learner's state."""
        return self.optimizer.create_runner(self.banks, self.state, np.array([self.target_center, self.target_scale]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached closure, which cannot be pickled and refers to this learner's arrays."""
        return OnlineLearner, (self.optimizer, self.banks, self.target_center, self.target_scale, self.state)

    def build_network(self) -> Network:
        """Build a snapshot that predicts in the units of the targets."""
        return self.optimizer.build_network(self.banks, self.state).scale_outputs(self.target_scale, self.target_center)

    def append_class(self) -> Self:
        """Return a copy with one more one-hot target, which was 0 in all previous rows."""
        state = self.optimizer.create_state(self.banks, len(self.target_center) + 1)
        for new_array, old_array in zip(state, self.state, strict=True):
            new_array[: len(old_array)] = old_array
        center, scale = np.append(self.target_center, 0), np.append(self.target_scale, 1)
        return replace(self, target_center=center, target_scale=scale, state=state)
