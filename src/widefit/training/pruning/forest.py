"""The trees of a pruned network. They are grown on the probes, because each of the teacher's explains too little."""

import numpy as np

from widefit.backends.numba_boosting import TreeConfig, grow_tree
from widefit.network.input_map import Standardizer
from widefit.network.network import Bank
from widefit.training.members.trees import bin_features, build_forest_bank
from widefit.utils.arrays import Array

_LEAF_COUNT = 16
_MIN_LEAF_ROWS = 4.0
_LEARNING_RATE = 0.7  # it only affects the splits of later trees: the leaf values are solved again

type GrownTree = tuple[Array, Array]  # the result of `grow_tree`


class ForestGrower:
    """Boosts least-squares trees on fixed, weighted rows."""

    def __init__(self, input_map: Standardizer, X: Array, weight: Array, rng: np.random.Generator) -> None:
        self.input_map, self.weight, self.rng = input_map, weight[:, None], rng
        self.edges, self.binned = bin_features(input_map(X))

    def grow_trees(self, residuals: Array, unit_count: int) -> list[GrownTree]:
        """Fit `residuals` with trees that have at most `unit_count` leaves in total."""
        trees: list[GrownTree] = []
        scores, curvature = np.zeros(residuals.shape), self.weight * np.ones(residuals.shape)
        while unit_count >= 2:
            config = TreeConfig(
                leaf_count=min(unit_count, _LEAF_COUNT),
                min_leaf_rows=_MIN_LEAF_ROWS,
                l2_penalty=1.0,
                feature_count=len(self.edges),
                row_fraction=1.0,
                split_noise=0.0,
                learning_rate=_LEARNING_RATE,
            )
            gradient = curvature * (scores - residuals)
            tree = grow_tree(self.binned, np.arange(len(scores)), gradient, curvature, config, self.rng, scores)
            if len(tree[1]) == 1:
                break
            trees.append(tree)
            unit_count -= len(tree[1])
        return trees

    def build_banks(self, trees: list[GrownTree]) -> list[Bank]:
        """Return one bank, or none if `trees` is empty."""
        return [build_forest_bank(self.input_map, self.edges, trees)] if trees else []
