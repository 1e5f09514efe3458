"""One bank's input map and kernel mixture weights as a function of a parameter vector."""

from typing import Any, NamedTuple

import numpy as np

from widefit.backends import numba_warp
from widefit.kernel_learning.warp_parameters import WarpLayout, accumulate_warp_gradient, compute_increments
from widefit.network.features import CATEGORY_INDICATOR, MISSING_INDICATOR, PHASE, STEP, Features
from widefit.network.input_map import InputMap
from widefit.tuning import KERNEL, BankConfig
from widefit.utils.arrays import Array


class KnotGrid(NamedTuple):
    """Knots at quantiles of each feature, and the training rows' positions among them."""

    knots: Array  # (feature_count, piece_count + 1)
    piece_counts: Array  # (feature_count,)
    positions: Array  # (row_count, feature_count)
    piece_widths: Array  # (feature_count, piece_count), in standard deviations


def _compute_quantile_knots(ordered: Array, piece_count: int) -> Array:
    """Return 2 piece_count + 1 knots, padded with the last. A feature with no more values than that has one at each.

    Otherwise a value is weighted by the square root of its count, so that a sparse column has knots at nonzero values.
    """
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    if len(starts) > 2 * piece_count + 1:
        weight = np.sqrt(np.diff(starts, append=len(ordered)))
        starts = starts[np.searchsorted(np.cumsum(weight), np.linspace(0, 1 - 1e-12, piece_count + 1) * weight.sum())]
    knots: Array = ordered[starts[np.minimum(np.arange(2 * piece_count + 1), len(starts) - 1)]]
    return knots


def build_knot_grid(F: Array, piece_count: int) -> KnotGrid:
    """Build the knots of features F, of shape (row_count, feature_count), none of which is constant.

    Outliers get a further piece at either end, so that one extreme value cannot compress the other values.
    """
    ordered = np.sort(F, axis=0)
    tail_count = max(1, int(KERNEL.outlier_tail_fraction * len(F))) if len(F) >= KERNEL.outlier_min_rows else 0
    low, high = ordered[tail_count], ordered[-1 - tail_count]
    margin = np.where(high > low, KERNEL.outlier_range_factor * (high - low), np.inf)
    low = np.where(ordered >= low - margin, ordered, np.inf).min(axis=0)
    high = np.where(ordered <= high + margin, ordered, -np.inf).max(axis=0)
    quantiles = ordered[[0, -1]]
    if piece_count > 1:
        quantiles = np.column_stack([_compute_quantile_knots(values, piece_count) for values in ordered.T])
    knots = np.vstack([ordered[0], quantiles.clip(low, high), ordered[-1]]).T
    # Move repeated knots to the end, where they become copies of the last one.
    knots[:, 1:] = np.where(knots[:, 1:] == knots[:, :-1], knots[:, -1:], knots[:, 1:])
    knots.sort(axis=1)
    piece_counts = numba_warp.count_pieces(knots)
    knots = np.ascontiguousarray(knots[:, : piece_counts.max() + 1])
    std = ((ordered.clip(low, high) - low) / (high - low)).std(axis=0) * (high - low)
    with np.errstate(over="ignore"):
        piece_widths = np.diff(knots) / std[:, None]
    return KnotGrid(knots, piece_counts, numba_warp.compute_positions(F, knots, piece_counts), piece_widths)


class BankState(NamedTuple):
    """A bank's values for one parameter vector, including those that the gradient needs."""

    increments: Array  # (feature_count, 3 piece_count)
    control_points: Array  # (feature_count, 3 piece_count + 1)
    mixing: Array  # (feature_count, rank)
    kernel_mixture_weights: Array


class BankParameterization:
    """The learnable parameters of one bank. At 0 they give its initial state.

    All but "mixing" (the mixing matrix) are logarithms of factors. "mixture" scales the kernel mixture weights. An
    increment between two control points of a warp is its initial value times a factor for the bank ("scale"), the
    column ("column", the ARD scale), the feature if its column has several ("feature"), the position along the feature
    ("curvature", two Legendre polynomials) and the piece ("slope").
    """

    def __init__(self, config: BankConfig, features: Features, grid: KnotGrid) -> None:
        self.config, self.features, self.grid = config, features, grid
        self.column_indices = np.unique(features.column_indices, return_inverse=True)[1]
        self._initial_mixture_weights = np.array(config.kernel_mixture_weights)
        feature_count, piece_count = grid.piece_widths.shape
        is_warped = config.warp != "none"
        has_interior_values = ((grid.positions > 0) & (grid.positions < grid.piece_counts)).any(axis=0)
        self._curved_features = np.flatnonzero(has_interior_values & is_warped)
        self._multi_feature_indices = np.flatnonzero(np.bincount(self.column_indices)[self.column_indices] > 1)
        self._free_pieces = np.flatnonzero((grid.piece_widths > 0) & (grid.piece_counts > 1)[:, None] & is_warped)

        row_weights = np.full(grid.positions.shape, 1 / len(grid.positions))
        mean_gradient = numba_warp.compute_control_point_gradient(
            grid.positions, row_weights, grid.piece_counts, 3 * piece_count + 1
        )
        feature_indices, slope_indices = np.full((feature_count, 3), -1), np.full((feature_count, piece_count), -1)
        self._layout = WarpLayout(
            self._compute_initial_increments(),
            mean_gradient[:, :0:-1].cumsum(axis=1)[:, ::-1].copy(),
            feature_indices,
            slope_indices,
            self._build_curvature_basis(),
        )
        has_mixing = config.has_mixing and feature_count > 1
        self.directions = self._compute_mixing_directions() if has_mixing else np.empty((0, feature_count))

        sizes = {
            "scale": 1,
            "mixture": len(self._initial_mixture_weights),
            "column": self.column_indices.max() + 1,
            "feature": len(self._multi_feature_indices),
            "curvature": 2 * len(self._curved_features),
            "slope": len(self._free_pieces),
            "mixing": self.directions.size,
        }
        ends = np.cumsum(list(sizes.values()))
        slices = {kind: slice(end - size, end) for (kind, size), end in zip(sizes.items(), ends, strict=True)}
        self.parameter_slices, self.parameter_count = slices, int(ends[-1])
        indices = np.arange(self.parameter_count)
        feature_indices[:, 0] = indices[slices["column"]][self.column_indices]
        feature_indices[self._multi_feature_indices, 1] = indices[slices["feature"]]
        feature_indices[self._curved_features, 2] = indices[slices["curvature"]][::2]
        slope_indices.flat[self._free_pieces] = indices[slices["slope"]]

    def _compute_initial_increments(self) -> Array:
        # An indicator is not standardized, so that a rare category is not a distant one.
        is_indicator = np.isin(self.features.kinds, (MISSING_INDICATOR, CATEGORY_INDICATOR, STEP))[:, None]
        widths = np.where(is_indicator, np.sign(self.grid.piece_widths), self.grid.piece_widths)
        max_width = KERNEL.max_piece_width if self.config.piece_count > 1 else KERNEL.max_single_piece_width
        widths = np.minimum(widths, KERNEL.max_unwarped_width if self.config.warp == "none" else max_width)
        return np.asarray(
            np.repeat(widths, 3, axis=1) * self.config.scale / (3 * np.sqrt(self.column_indices.max() + 1))
        )

    def _build_curvature_basis(self) -> Array:
        """Evaluate the first two Legendre polynomials at the midpoint of each increment, or of each straight piece."""
        feature_count, piece_count = self.grid.piece_widths.shape
        indices = np.arange(3 * piece_count)
        midpoints = (indices if self.config.warp == "cubic" else indices // 3 * 3 + 1) + 0.5
        u = 2 * midpoints / (3 * self.grid.piece_counts[self._curved_features, None]) - 1
        basis = np.zeros((feature_count, 2, 3 * piece_count))
        basis[self._curved_features] = np.stack([u, 1.5 * u**2 - 0.5], axis=1) * (u < 1)[:, None]
        return basis

    def _compute_mixing_directions(self) -> Array:
        """Return the identity or, for many features, the principal directions of the initial warped features."""
        if len(self.features) <= KERNEL.max_full_rank_features:
            return np.eye(len(self.features))
        positions = self.grid.positions[:: 1 + len(self.grid.positions) // KERNEL.mixing_sample_rows]
        control_points = compute_increments(np.zeros(1), *self._layout)[1]  # the layout has no indices yet
        U = numba_warp.evaluate_warps(np.ascontiguousarray(positions), control_points, self.grid.piece_counts)
        leading = np.linalg.eigh(U @ U.T)[1][:, -KERNEL.mixing_rank :]
        return np.ascontiguousarray(np.linalg.qr(U.T @ leading)[0].T)

    def compute_state(self, theta: Array) -> BankState:
        """Compute the bank's state from its own parameters."""
        mixing = theta[self.parameter_slices["mixing"]].reshape(self.directions.shape[::-1])
        mixture_weights = self._initial_mixture_weights * np.exp(theta[self.parameter_slices["mixture"]])
        return BankState(*compute_increments(theta, *self._layout), mixing, mixture_weights)

    def compute_coordinates(self, state: BankState, positions: Array) -> tuple[Array, Array]:
        """Return the warped features U and the coordinates Z, both of shape (row_count, feature_count)."""
        U = numba_warp.evaluate_warps(positions, state.control_points, self.grid.piece_counts)
        return U, U + U @ state.mixing @ self.directions if len(self.directions) else U

    def compute_gradient(
        self, state: BankState, positions: Array, U: Array, dZ: Array, mixture_gradient: Array
    ) -> Array:
        """Compute the gradient in the parameters from those in Z and in the mixture weights."""
        gradient, dU = np.zeros(self.parameter_count), dZ
        if len(self.directions):
            projected = dZ @ self.directions.T
            gradient[self.parameter_slices["mixing"]] = (U.T @ projected).ravel()
            dU = dZ + projected @ state.mixing.T
        control_point_gradient = numba_warp.compute_control_point_gradient(
            positions, dU, self.grid.piece_counts, state.control_points.shape[1]
        )
        accumulate_warp_gradient(gradient, control_point_gradient, state.increments, *self._layout[1:])
        gradient[self.parameter_slices["mixture"]] = mixture_gradient * state.kernel_mixture_weights
        return gradient

    def compute_parameter_keys(self) -> Array:
        """Return keys of shape (parameter_count, 3) that match the parameters of a bank built from other rows.

        Online models save them, so their values are part of the file format.
        """
        features = self.features
        feature_parameters = np.where(
            np.isin(features.kinds, (CATEGORY_INDICATOR, PHASE)), features.feature_parameter, 0
        )
        feature_keys = (features.column_indices * 8 + features.kinds) * 2**24 + feature_parameters.astype(int)
        piece_features, piece_indices = np.divmod(self._free_pieces, self.grid.piece_widths.shape[1])
        direction_keys = feature_keys
        if len(self.directions) != len(features):  # principal directions change with the rows, and so do these keys
            direction_keys = -np.arange(len(self.directions)) - KERNEL.mixing_rank * self.grid.positions.size
        groups: list[tuple[Any, Any]] = [
            ([0], 0),
            (np.arange(len(self._initial_mixture_weights)), 0),
            (np.unique(features.column_indices), 0),
            (feature_keys[self._multi_feature_indices], 0),
            (feature_keys[self._curved_features, None], np.arange(2)),
            (feature_keys[piece_features], piece_indices),
            (feature_keys[:, None], direction_keys),
        ]
        return np.vstack(
            [np.stack(np.broadcast_arrays(i, *group), -1).reshape(-1, 3) for i, group in enumerate(groups)]
        )

    def build_input_map(self, state: BankState) -> InputMap:
        """Build the map that applies `state` to encoded rows."""
        return InputMap(self.features, self.grid.knots, state.control_points, state.mixing.copy(), self.directions)
