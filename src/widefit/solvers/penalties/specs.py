"""The values of the `penalty` parameter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from widefit.solvers.penalties import group_lasso, l1, l_half, min_norm
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError
from widefit.utils.validation import check_nonnegative_float


class Penalty(ABC):
    """A penalty on the weights b of the loss |P b - y|^2 / 2. Register a subclass in `PENALTIES`."""

    takes_alpha: ClassVar[bool] = True
    intercept: bool = True

    @property
    @abstractmethod
    def solver_name(self) -> str:
        """The value of the fitted attribute `solver_`."""

    def check_parameters(self, component_count: int) -> None:  # noqa: B027
        """Raise `InputError` if the parameters are invalid for `component_count` weights."""

    def get_strength(self, alpha: float | None) -> float | None:
        """Return the fixed strength, or None if cross-validation selects it."""
        return alpha

    def list_strengths(self, P: Array, y: Array) -> Array:
        """List the strengths to cross-validate, from the simplest model on."""
        raise NotImplementedError

    def compute_path(self, P: Array, y: Array, strengths: Array) -> Array:
        """Compute solutions of shape (k, strength_count), accurate enough for cross-validation."""
        return np.column_stack([self.solve_weights(P, y, strength) for strength in strengths])

    @abstractmethod
    def solve_weights(self, P: Array, y: Array, strength: float) -> Array: ...

    def compute_duality_gap(self, P: Array, y: Array, b: Array, strength: float) -> float:
        """Bound the excess of the objective over its minimum, or return NaN if there is no bound."""
        return np.nan


class Lasso(Penalty):
    solver_name = "homotopy"

    def list_strengths(self, P: Array, y: Array) -> Array:
        return np.geomspace(1, 1e-5, 40) * float(np.abs(P.T @ y).max())

    def compute_path(self, P: Array, y: Array, strengths: Array) -> Array:
        return l1.compute_lasso_path(P, y, strengths)

    def solve_weights(self, P: Array, y: Array, strength: float) -> Array:
        return l1.solve_lasso(P, y, strength)

    def compute_duality_gap(self, P: Array, y: Array, b: Array, strength: float) -> float:
        return l1.compute_lasso_duality_gap(P, y, b, strength)


@dataclass(frozen=True)
class L1Ball(Penalty):
    """Least squares with a bound on the L1 norm of the compressed weights.

    Parameters
    ----------
    radius : float or None, default=None
        The bound, in the target's units. None selects it by cross-validation.
    intercept : bool, default=True
        Whether to fit an unpenalized bias. The estimator of Zhang et al. (2015) has none.
    """

    radius: float | None = None
    intercept: bool = True
    takes_alpha = False
    solver_name = "homotopy"

    def check_parameters(self, component_count: int) -> None:
        if self.radius is not None:
            check_nonnegative_float("L1Ball's radius", self.radius, ", or None")

    def get_strength(self, alpha: float | None) -> float | None:
        return self.radius

    def compute_path(self, P: Array, y: Array, strengths: Array) -> Array:
        return l1.compute_ball_path(P, y, strengths)

    def solve_weights(self, P: Array, y: Array, strength: float) -> Array:
        return l1.solve_ball(P, y, strength)

    def compute_duality_gap(self, P: Array, y: Array, b: Array, strength: float) -> float:
        return l1.compute_ball_duality_gap(P, y, b, strength)


class LHalf(Penalty):
    solver_name = "half_thresholding"

    def list_strengths(self, P: Array, y: Array) -> Array:
        return l_half.compute_max_half_strength(P, y) * np.geomspace(1, 1e-6, 18)

    def compute_path(self, P: Array, y: Array, strengths: Array) -> Array:
        return l_half.compute_half_path(P, y, strengths)

    def solve_weights(self, P: Array, y: Array, strength: float) -> Array:
        return l_half.compute_half_path(P, y, np.array([strength]), tolerance=1e-14)[:, 0]


@dataclass(frozen=True)
class Group(Penalty):
    """The group lasso penalty: the sum of the Euclidean norms of groups of compressed weights.

    Parameters
    ----------
    groups : sequence of sequences of int, or None, default=None
        The weight indices of each group. Groups may overlap, and a weight in no group forms its own.
        None forms groups of eight consecutive weights.
    """

    groups: Sequence[Sequence[int]] | None = None
    solver_name = "admm"

    def _complete_groups(self, k: int) -> list[Array]:
        if self.groups is None:
            return np.split(np.arange(k), range(8, k, 8))
        given = [np.unique(group) for group in self.groups]
        return [*given, *np.setdiff1d(np.arange(k), np.concatenate(given))[:, None]]

    def check_parameters(self, component_count: int) -> None:
        if self.groups is None:
            return
        for group in map(np.asarray, self.groups if len(self.groups) else [[]]):
            if group.ndim != 1 or group.dtype.kind not in "iu" or group.min() < 0 or group.max() >= component_count:
                raise InputError(
                    f"The group {group.tolist()} is not valid. Each group is a list of indices from 0 to "
                    f"{component_count - 1}, one for each compressed weight in it."
                )

    def list_strengths(self, P: Array, y: Array) -> Array:
        groups = self._complete_groups(P.shape[1])
        return group_lasso.compute_max_group_strength(P, y, groups) * np.geomspace(1, 1e-5, 14)

    def compute_path(self, P: Array, y: Array, strengths: Array) -> Array:
        groups = self._complete_groups(P.shape[1])
        return group_lasso.compute_group_path(P, y, groups, strengths, tolerance=1e-2, max_iteration_count=100)

    def solve_weights(self, P: Array, y: Array, strength: float) -> Array:
        groups, strengths = self._complete_groups(P.shape[1]), np.array([strength])
        return group_lasso.compute_group_path(P, y, groups, strengths, tolerance=1e-7, max_iteration_count=5000)[:, 0]


@dataclass(frozen=True)
class MinNorm(Penalty):
    norm: int
    takes_alpha = False

    @property
    def solver_name(self) -> str:
        return "linear_program" if self.norm == 1 else "svd"

    def get_strength(self, alpha: float | None) -> float:
        return 0.0

    def solve_weights(self, P: Array, y: Array, strength: float) -> Array:
        return min_norm.solve_min_l1(P, y) if self.norm == 1 else min_norm.solve_min_l2(P, y)


PENALTIES: dict[str, Penalty | None] = {
    "ridge": None,
    "l1_ball": L1Ball(),
    "lasso": Lasso(),
    "l_half": LHalf(),
    "group": Group(),
    "min_l2": MinNorm(2),
    "min_l1": MinNorm(1),
}
