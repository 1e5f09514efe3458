"""Threshold units: the indicators of the leaves of a forest of decision trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from widefit.backends import numba_trees
from widefit.backends.numba_trees import MAX_BIN, BinnedForest, LinkedForest
from widefit.network.units.base import Units, register_units
from widefit.utils.arrays import Array
from widefit.utils.device import Device, get_array_namespace
from widefit.utils.saved_tree import Tree, read_array, require_valid

MAX_LEAF_COUNT = 64  # per tree
_MIN_BLOCK_ROWS = 8  # fewer rows are faster by traversal


@register_units
@dataclass(frozen=True)
class ThresholdUnits(Units):
    """One unit per leaf of a forest: 1 if z is in the leaf, else 0.

    Tree t has the splits `split_offsets[t]:split_offsets[t + 1]`, possibly none, and one more leaf than splits. Every
    row starts in leaf 0. The tree's split s, counted from 0, moves the rows that are in its `split_leaves` entry (at
    most s) and have z[coordinate] > threshold to the new leaf s + 1. Leaf l is unit `split_offsets[t] + t + l`.
    """

    tag = "threshold"
    split_offsets: Array  # (tree_count + 1,) int64
    split_leaves: Array  # (split_count,) uint8
    split_coordinates: Array  # (split_count,) int32
    thresholds: Array  # (split_count,) float64
    coordinate_count: int

    def __len__(self) -> int:
        return len(self.thresholds) + self.tree_count

    @property
    def tree_count(self) -> int:
        return len(self.split_offsets) - 1

    @property
    def evaluated_unit_count(self) -> int:
        return self.tree_count

    @cached_property
    def unit_offsets(self) -> Array:
        """Tree t has the units `unit_offsets[t]:unit_offsets[t + 1]`."""
        return self.split_offsets + np.arange(len(self.split_offsets))

    @cached_property
    def _linked_forest(self) -> LinkedForest:
        roots, children = numba_trees.link_nodes(self.split_offsets, self.split_leaves)
        return LinkedForest(roots, children, self.split_coordinates, self.thresholds)

    def _find_distinct_conditions(self) -> tuple[Array, Array, Array]:
        """Return the sorted distinct pairs of a coordinate and a threshold, and the index of each split's pair."""
        order = np.lexsort((self.thresholds, self.split_coordinates))
        coordinates, thresholds = self.split_coordinates[order], self.thresholds[order]
        is_distinct, indices = np.ones(len(order), bool), np.empty(len(order), np.int64)
        is_distinct[1:] = (coordinates[1:] != coordinates[:-1]) | (thresholds[1:] != thresholds[:-1])
        indices[order] = np.cumsum(is_distinct) - 1
        return coordinates[is_distinct], thresholds[is_distinct], indices

    @cached_property
    def _binned_forest(self) -> BinnedForest:
        coordinates, edges, edge_indices = self._find_distinct_conditions()
        bins = (np.arange(len(coordinates)) - np.searchsorted(coordinates, coordinates)) % MAX_BIN
        columns = np.cumsum(bins == 0) - 1
        return BinnedForest(
            self.split_offsets,
            self.split_leaves,
            columns[edge_indices].astype(np.uint32),
            bins[edge_indices].astype(np.uint8),
            coordinates[bins == 0],
            np.append(np.flatnonzero(bins == 0), len(bins)),
            edges,
        )

    def find_active_units(self, Z: Array, trees: slice = slice(None)) -> Array:
        """Return the unit of each row's leaf in each of `trees`, as int32 of shape (row_count, tree_count)."""
        roots, *nodes = self._linked_forest
        return numba_trees.find_active_units(np.ascontiguousarray(Z), roots[trees], *nodes)

    def compute_block(self, prepared: Array, unit_slice: slice) -> Array:
        unit_indices = np.arange(unit_slice.start, unit_slice.stop)
        trees = np.searchsorted(self.unit_offsets, unit_indices, side="right") - 1
        active_units = self.find_active_units(prepared, slice(trees[0], trees[-1] + 1))
        return np.asarray(active_units[:, trees - trees[0]] == unit_indices, np.float64)

    def compute_matvec(self, Z: Array, weights: Array) -> Array:
        Z, weights = np.ascontiguousarray(Z), np.ascontiguousarray(weights)
        if len(Z) < _MIN_BLOCK_ROWS:
            return numba_trees.sum_by_traversal(Z, weights, *self._linked_forest)
        return numba_trees.sum_by_blocks(Z, weights, *self._binned_forest)

    def compute_gradient(self, Z: Array, weights: Array) -> Array:
        """Return zeros: the units are constant between thresholds."""
        return np.zeros((len(Z), weights.shape[1], self.coordinate_count))

    def compute_mean_gradient(self, start: Array, end: Array, weights: Array) -> Array:
        """Divide the exact sum of the jumps at each coordinate's thresholds by the change of that coordinate."""
        start, end, weights = map(np.ascontiguousarray, (start, end, weights))
        jumps = numba_trees.sum_path_jumps(start, end, weights, *self._linked_forest)
        return np.asarray(jumps / np.where(end != start, end - start, 1)[:, None])

    @property
    def parameter_arrays(self) -> tuple[Array, ...]:
        """Each leaf as the conditions lower < z[coordinate] <= upper on its path: three (unit_count, depth) arrays."""
        paths: list[list[tuple[int, float, float]]] = []
        for tree in range(self.tree_count):
            paths.append([])
            for split in range(self.split_offsets[tree], self.split_offsets[tree + 1]):
                path = paths[self.unit_offsets[tree] + self.split_leaves[split]]
                paths.append([*path, (self.split_coordinates[split], self.thresholds[split], np.inf)])
                path.append((self.split_coordinates[split], -np.inf, self.thresholds[split]))
        depth = max(1, *map(len, paths))
        coordinates, lower, upper = np.array([p + [(0, -np.inf, np.inf)] * (depth - len(p)) for p in paths]).T
        return coordinates.T.astype(np.int64), lower.T, upper.T

    def compute_array_api_block(self, prepared: Any, parameters: Sequence[Any]) -> Any:
        xp, (coordinates, lower, upper), is_inside = get_array_namespace(prepared), parameters, True
        for level in range(coordinates.shape[1]):
            z = xp.take(prepared, coordinates[:, level], axis=1)
            is_inside = (z > lower[:, level]) & (z <= upper[:, level]) & is_inside
        return xp.astype(is_inside, xp.float64)

    def to_device(self, device: Device) -> Self:
        """Stay on the CPU, where the cost is proportional to the splits and no matrix of unit values is formed."""
        return self

    def to_tree(self) -> Tree:
        """Store each distinct condition once: a large forest has few, so a split takes 2 or 3 bytes."""
        coordinates, thresholds, indices = self._find_distinct_conditions()
        return {
            "split_offsets": self.split_offsets,
            "split_leaves": self.split_leaves,
            "split_conditions": indices.astype(np.min_scalar_type(len(thresholds))),
            "coordinates": coordinates,
            "thresholds": thresholds,
        }

    @classmethod
    def from_tree(cls, tree: Tree, coordinate_count: int) -> Self:
        thresholds = read_array(tree, "thresholds", None)
        coordinates = read_array(tree, "coordinates", len(thresholds), dtype=np.int32)
        require_valid(((coordinates >= 0) & (coordinates < coordinate_count)).all(), "coordinates")
        indices = read_array(tree, "split_conditions", None, dtype=np.min_scalar_type(len(thresholds)))
        require_valid((indices < len(thresholds)).all(), "split_conditions")
        offsets = read_array(tree, "split_offsets", None, dtype=np.int64)
        is_in_range = len(offsets) > 1 and offsets[0] == offsets.min() == 0 and offsets[-1] == len(indices)
        split_counts = np.diff(offsets)
        require_valid(is_in_range and ((split_counts >= 0) & (split_counts < MAX_LEAF_COUNT)).all(), "split_offsets")
        leaves = read_array(tree, "split_leaves", len(indices), dtype=np.uint8)
        require_valid((leaves <= np.arange(len(leaves)) - np.repeat(offsets[:-1], split_counts)).all(), "split_leaves")
        return cls(offsets, leaves, coordinates[indices], thresholds[indices], coordinate_count)

    def build_onnx_values(self, Z: Any) -> Any:
        coordinates, lower, upper = self.parameter_arrays
        z = Z.gather_columns(coordinates)
        return (z > lower)("And", z("LessOrEqual", upper))("Where", 1.0, 0.0)("ReduceMin", [2], keepdims=0)

    def build_onnx_output(self, Z: Any, weights: Array) -> Any:
        roots, *nodes = self._linked_forest
        constant = weights[~roots[roots < 0]].sum(axis=0)  # of the trees without a split
        if (roots < 0).all():
            return Z.gather_columns([0]) * 0 + constant
        return Z.sum_tree_leaves(LinkedForest(roots[roots >= 0], *nodes), weights) + constant
