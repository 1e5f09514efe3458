"""Compiled loops over a forest in the layout of `network.units.threshold.ThresholdUnits`.

A node reference is the index of a split, or `~unit` for a leaf. Indices are unsigned where that removes Numba's test
for negative indices from an inner loop.
"""

from typing import NamedTuple

import numpy as np

from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile

BLOCK_ROWS = 128  # a constant, so that the loops over a block compile to whole vector instructions
MAX_BIN = 255


class LinkedForest(NamedTuple):
    """The form that is traversed from the roots."""

    roots: Array  # (tree_count,) node references
    children: Array  # (split_count, 2) node references, for z <= threshold and z > threshold
    coordinates: Array  # (split_count,)
    thresholds: Array  # (split_count,)


class BinnedForest(NamedTuple):
    """The form that compares bytes, for a block of rows at a time.

    A byte column holds, for each row, the number of its `edges` that lie below one coordinate. A coordinate with more
    than `MAX_BIN` distinct thresholds has several byte columns.
    """

    split_offsets: Array  # (tree_count + 1,)
    split_leaves: Array  # (split_count,)
    split_columns: Array  # (split_count,) the byte column
    split_bins: Array  # (split_count,) z > threshold exactly if the byte is greater than this
    column_coordinates: Array  # (byte_column_count,)
    edge_offsets: Array  # (byte_column_count + 1,)
    edges: Array  # increasing within each byte column


@jit_compile()
def link_nodes(split_offsets: Array, split_leaves: Array) -> tuple[Array, Array]:
    """Compute `roots` and `children` of a `LinkedForest`."""
    roots, children = np.empty(len(split_offsets) - 1, np.int32), np.empty((len(split_leaves), 2), np.int32)
    for tree in range(len(roots)):
        start, stop = split_offsets[tree], split_offsets[tree + 1]
        subtrees = ~np.arange(start + tree, stop + tree + 1)  # what each leaf becomes through the later splits
        for split in range(stop - 1, start - 1, -1):
            children[split, 0], children[split, 1] = subtrees[split_leaves[split]], subtrees[split - start + 1]
            subtrees[split_leaves[split]] = split
        roots[tree] = subtrees[0]
    return roots, children


@jit_compile()
def find_active_units(Z: Array, roots: Array, children: Array, coordinates: Array, thresholds: Array) -> Array:
    """Return the unit of each row's leaf in each tree of `roots`, with shape (row_count, len(roots))."""
    out, pending = np.empty((len(Z), len(roots)), np.int32), np.empty(len(roots), np.uint32)
    for i in range(len(Z)):
        z, nodes, pending_count = Z[i], out[i], np.uint64(0)
        for tree in range(len(roots)):
            nodes[tree], pending[pending_count] = roots[tree], tree
            pending_count += np.uint64(roots[tree] >= 0)
        # All trees descend one level per pass, without branches, so that their memory accesses overlap.
        while pending_count:
            previous_count, pending_count = pending_count, np.uint64(0)
            for k in range(previous_count):
                current = pending[k]
                split = np.uint32(nodes[current])
                child = children[split, np.uint8(z[np.uint32(coordinates[split])] > thresholds[split])]
                nodes[current], pending[pending_count] = child, current
                pending_count += np.uint64(child >= 0)
        for tree in range(len(roots)):
            nodes[tree] = ~nodes[tree]
    return out


@jit_compile()
def sum_by_traversal(
    Z: Array, weights: Array, roots: Array, children: Array, coordinates: Array, thresholds: Array
) -> Array:
    """Sum the weights of each row's leaves, in the order of the trees."""
    out = np.empty((len(Z), weights.shape[1]))
    for i in range(len(Z)):
        units = find_active_units(Z[i : i + 1], roots, children, coordinates, thresholds)[0]
        for target in range(weights.shape[1]):
            total = 0.0
            for unit in units:
                total += weights[np.uint32(unit), target]
            out[i, target] = total
    return out


@jit_compile()
def _count_edges_below(edges: Array, z: float) -> int:
    low, length = np.uint64(0), np.uint64(len(edges))
    while length > 1:
        half = length >> np.uint64(1)
        low += half * np.uint64(edges[low + half] < z)
        length -= half
    return int(low + np.uint64(edges[low] < z))


@jit_compile()
def _add_four_trees(totals: Array, weights: Array, first_units: Array, leaves: Array) -> None:
    """Add the weights of four trees' `leaves` in order. Each total is loaded and stored once."""
    u0, u1, u2, u3 = first_units[0], first_units[1], first_units[2], first_units[3]
    if weights.shape[1] == 1:
        w, t = weights.reshape(-1), totals.reshape(-1)
        for i in range(len(t)):
            t[i] = t[i] + w[u0 + leaves[0, i]] + w[u1 + leaves[1, i]] + w[u2 + leaves[2, i]] + w[u3 + leaves[3, i]]
        return
    for i in range(len(totals)):
        a, b, c, d = u0 + leaves[0, i], u1 + leaves[1, i], u2 + leaves[2, i], u3 + leaves[3, i]
        for k in range(weights.shape[1]):
            totals[i, k] = totals[i, k] + weights[a, k] + weights[b, k] + weights[c, k] + weights[d, k]


@jit_compile()
def sum_by_blocks(
    Z: Array,
    weights: Array,
    split_offsets: Array,
    split_leaves: Array,
    split_columns: Array,
    split_bins: Array,
    column_coordinates: Array,
    edge_offsets: Array,
    edges: Array,
) -> Array:
    """Compute `sum_by_traversal`, with the same rounding, by applying every split to a block of rows."""
    out, tree_count = np.zeros((len(Z), weights.shape[1])), len(split_offsets) - 1
    bins = np.zeros((len(column_coordinates), BLOCK_ROWS), np.uint8)
    leaves, first_units = np.empty((4, BLOCK_ROWS), np.uint8), np.empty(4, np.uint64)
    for first_row in range(0, len(Z), BLOCK_ROWS):
        block, totals = Z[first_row : first_row + BLOCK_ROWS], out[first_row : first_row + BLOCK_ROWS]
        for column in range(len(bins)):
            column_edges = edges[edge_offsets[column] : edge_offsets[column + 1]]
            for i in range(len(block)):
                bins[column, i] = _count_edges_below(column_edges, block[i, column_coordinates[column]])
        for tree in range(tree_count):
            slot, start = tree & 3, split_offsets[tree]
            first_units[slot] = start + tree
            for i in range(BLOCK_ROWS):
                leaves[slot, i] = 0
            for split in range(np.uint64(start), np.uint64(split_offsets[tree + 1])):
                source, new_leaf = split_leaves[split], np.uint8(split - np.uint64(start - 1))
                byte_column, split_bin = split_columns[split], split_bins[split]
                for i in range(BLOCK_ROWS):
                    is_moved = (leaves[slot, i] == source) & (bins[byte_column, i] > split_bin)
                    leaves[slot, i] = max(leaves[slot, i], new_leaf if is_moved else np.uint8(0))
            if slot == 3:
                _add_four_trees(totals, weights, first_units, leaves)
        for slot in range(tree_count & 3):
            for i in range(len(block)):
                for k in range(weights.shape[1]):
                    totals[i, k] += weights[first_units[slot] + leaves[slot, i], k]
    return out


@jit_compile()
def sum_path_jumps(
    start: Array, end: Array, weights: Array, roots: Array, children: Array, coordinates: Array, thresholds: Array
) -> Array:
    """Sum the changes of the output along each segment from `start` to `end`, by the coordinate that crosses a split.

    The shape is (row_count, target_count, coordinate_count). Simultaneous crossings occur in order of coordinate.
    """
    out = np.zeros((len(start), weights.shape[1], start.shape[1]))
    for i in range(len(start)):
        for root in roots:
            # A crossing is a position on the segment, from 0 to 1, and a coordinate. Each pass finds the leaf that
            # follows the last crossing, and the next crossing of a split above that leaf.
            last_crossing, previous_unit = (-1.0, 0), -1
            while last_crossing[0] < np.inf:
                node, next_crossing = root, (np.inf, 0)
                while node >= 0:
                    c, threshold = int(coordinates[node]), thresholds[node]
                    is_above = start[i, c] > threshold
                    if is_above != (end[i, c] > threshold):
                        crossing = ((threshold - start[i, c]) / (end[i, c] - start[i, c]), c)
                        if crossing <= last_crossing:
                            is_above = not is_above
                        elif crossing < next_crossing:
                            next_crossing = crossing
                    node = children[node, np.uint8(is_above)]
                for k in range(weights.shape[1] if previous_unit >= 0 else 0):
                    out[i, k, last_crossing[1]] += weights[~node, k] - weights[previous_unit, k]
                last_crossing, previous_unit = next_crossing, ~node
    return out
