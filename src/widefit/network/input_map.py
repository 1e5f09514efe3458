"""Input maps: encoded rows X -> features F -> warped features U -> mixed coordinates Z.

The parameter `imputed` is that of `Features.__call__`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widefit.backends import numba_warp
from widefit.network.features import Features
from widefit.utils.arrays import Array


@dataclass(frozen=True)
class InputMap:
    """The learned map z = u[:coordinate_count] + u mixing directions, where u holds the warped features."""

    features: Features
    knots: Array  # (feature_count, max_piece_count + 1)
    control_points: Array  # (feature_count, 3 max_piece_count + 1)
    mixing: Array  # (feature_count, rank); the rank may be 0
    directions: Array  # (rank, coordinate_count)

    @cached_property
    def piece_counts(self) -> Array:
        return numba_warp.count_pieces(self.knots)

    @property
    def coordinate_count(self) -> int:
        return int(self.directions.shape[1])

    def _compute_positions(self, X: Array, imputed: Array | None) -> Array:
        return numba_warp.compute_positions(self.features(X, imputed), self.knots, self.piece_counts)

    def warp_rows(self, X: Array, imputed: Array | None = None) -> Array:
        """Compute U: (row_count, column_count) -> (row_count, feature_count)."""
        return numba_warp.evaluate_warps(self._compute_positions(X, imputed), self.control_points, self.piece_counts)

    def compute_warp_derivatives(self, X: Array, imputed: Array) -> Array:
        """Differentiate each entry of U with respect to its imputed column."""
        derivatives: Array = numba_warp.evaluate_warp_derivatives(
            self._compute_positions(X, imputed), self.control_points, self.knots, self.piece_counts
        )
        derivatives *= self.features.compute_derivatives(imputed)
        return derivatives

    def mix_features(self, U: Array) -> Array:
        """Compute Z from U: (row_count, feature_count) -> (row_count, coordinate_count)."""
        return U[:, : self.coordinate_count] + U @ self.mixing @ self.directions if len(self.directions) else U

    def backpropagate_mixing(self, dZ: Array) -> Array:
        """Convert a gradient with respect to Z into one with respect to U, along the last axis."""
        if not len(self.directions):
            return dZ
        dU: Array = dZ @ self.directions.T @ self.mixing.T
        dU[..., : self.coordinate_count] += dZ
        return dU

    def __call__(self, X: Array, imputed: Array | None = None) -> Array:
        return self.mix_features(self.warp_rows(X, imputed))


@dataclass(frozen=True)
class Standardizer:
    """The map z = (feature - center) / scale, for random units. It has the methods of `InputMap`."""

    features: Features
    center: Array
    scale: Array

    @property
    def coordinate_count(self) -> int:
        return len(self.features)

    def warp_rows(self, X: Array, imputed: Array | None = None) -> Array:
        Z = self.features(X, imputed)
        Z -= self.center
        with np.errstate(over="ignore"):
            Z /= self.scale
        return Z.clip(-1e15, 1e15, out=Z)  # squares stay finite in float32

    def compute_warp_derivatives(self, X: Array, imputed: Array) -> Array:
        derivatives: Array = self.features.compute_derivatives(imputed) / self.scale
        return derivatives

    def mix_features(self, U: Array) -> Array:
        return U

    backpropagate_mixing = mix_features
    __call__ = warp_rows


AnyInputMap = InputMap | Standardizer
