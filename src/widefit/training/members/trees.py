"""The tree member: the mean of gradient-boosted ensembles, each of which omits one fold of the rows."""

from dataclasses import replace

import numpy as np

from widefit.backends.numba_boosting import BinnedFeatures, TreeConfig, grow_tree
from widefit.data.dataset import Dataset
from widefit.network.features import Features
from widefit.network.input_map import Standardizer
from widefit.network.network import Bank, Network
from widefit.network.units import ThresholdUnits
from widefit.solvers.config import FitConfig
from widefit.solvers.losses import Loss
from widefit.training.members.base import Member, assign_stratified_folds, fit_range_map
from widefit.training.stacking import compute_best_blend, compute_validation_weights
from widefit.tuning import BOOSTING
from widefit.utils.arrays import Array

_ROUNDS_PER_CHECK = 10


def _bin_feature(x: Array) -> tuple[Array, Array, Array]:
    """Return the fine bins' edges, which lie midway between values, and each row's fine and coarse bin."""
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)

    def merge_bins(counts: Array, max_count: int) -> Array:
        """Group consecutive bins into quantiles, in which a frequent value counts as one bin's rows."""
        if len(counts) <= max_count:
            return np.arange(len(counts))
        mass = np.minimum(counts, len(x) / max_count)
        quantiles = ((np.cumsum(mass) - mass / 2) * max_count / mass.sum()).astype(int)
        return np.cumsum(np.diff(quantiles, prepend=quantiles[0]) > 0)

    fine = merge_bins(counts, BOOSTING.fine_bin_count)
    coarse = merge_bins(np.bincount(fine, counts), BOOSTING.coarse_bin_count)
    lower, upper = values[:-1][np.diff(fine) > 0], values[1:][np.diff(fine) > 0]
    midpoints = (lower + upper) / 2
    return np.where(midpoints < upper, midpoints, lower), fine[inverse], coarse[fine][inverse]


def bin_features(Z: Array) -> tuple[tuple[Array, ...], BinnedFeatures]:
    """Return the fine bins' edges of each column of Z, and the bin indices of its rows."""
    edges, fine, coarse = zip(*map(_bin_feature, Z.T), strict=True)
    coarse_bins, fine_bins = np.array(coarse, np.uint8).T.copy(), np.array(fine, np.uint16)
    coarse_counts, fine_counts = coarse_bins.max(axis=0) + np.int64(1), fine_bins.max(axis=1) + np.int64(1)
    return edges, BinnedFeatures(coarse_bins, coarse_counts, fine_bins, fine_counts)


def build_forest_bank(input_map: Standardizer, edges: tuple[Array, ...], trees: list[tuple[Array, Array]]) -> Bank:
    """Convert results of `grow_tree` to a bank that adds them."""
    splits, leaf_values = zip(*trees, strict=True)
    leaves, coordinates, bins = np.concatenate(splits).T
    thresholds = np.concatenate(edges)[np.cumsum([0, *map(len, edges)])[coordinates] + bins]
    offsets = np.cumsum([0, *map(len, splits)])
    units = ThresholdUnits(offsets, leaves.astype(np.uint8), coordinates.astype(np.int32), thresholds, len(edges))
    return Bank(input_map, units, np.concatenate(leaf_values))


def _select_tree_config(rows: Dataset, feature_count: int, loss: Loss, learning_rate: float) -> TreeConfig:
    sampled_count = int(np.ceil(BOOSTING.feature_fraction * feature_count))
    return TreeConfig(
        leaf_count=int(np.clip(BOOSTING.leaves_per_root_row * np.sqrt(len(rows)), *BOOSTING.leaf_count_range)),
        min_leaf_rows=float(BOOSTING.min_leaf_rows),
        l2_penalty=BOOSTING.l2_penalty * loss.max_curvature * float(np.median(rows.weight)),
        feature_count=int(np.clip(sampled_count, min(feature_count, 2), BOOSTING.max_sampled_features)),
        row_fraction=min(BOOSTING.row_fraction, BOOSTING.max_sampled_rows / len(rows)),
        split_noise=BOOSTING.split_noise,
        learning_rate=learning_rate,
    )


def fit_tree_member(
    rows: Dataset, features: Features, loss: Loss, config: FitConfig, rng: np.random.Generator, rival: Member | None
) -> Member:
    """Boost all folds in lockstep, and keep the round with the lowest out-of-fold loss.

    Boosting also stops once it no longer improves the best blend with `rival`, so it is cheap where it does not help.
    """
    row_limit = np.clip(BOOSTING.max_cell_count // len(features), *BOOSTING.row_count_range)
    rows, preset, workers = rows.select_rows(slice(row_limit)), config.preset, config.workers.host_pool
    input_map, Z = fit_range_map(rows, features)
    edges, binned = bin_features(Z)
    del Z

    tree_config = _select_tree_config(rows, len(features), loss, preset.boosting_learning_rate)
    fold_count, Y, weight = preset.boosting_fold_count, np.ascontiguousarray(rows.Y), rows.weight[:, None]
    folds, bias = assign_stratified_folds(Y, fold_count), loss.fit_constant(Y, rows.weight)
    training_rows = [np.flatnonzero(folds != fold) for fold in range(fold_count)]
    scores, generators = np.tile(bias, (fold_count, len(rows), 1)), rng.spawn(fold_count)
    trees: list[list[tuple[Array, Array]]] = [[] for _ in range(fold_count)]

    def add_trees(fold: int) -> None:
        for _ in range(_ROUNDS_PER_CHECK):
            gradient, curvature = loss.compute_derivatives(scores[fold], Y)
            arguments = training_rows[fold], gradient * weight, curvature * weight, tree_config, generators[fold]
            trees[fold].append(grow_tree(binned, *arguments, scores[fold]))

    max_round_count = round(BOOSTING.max_total_step / tree_config.learning_rate)
    warmup_count = round(BOOSTING.warmup_step / tree_config.learning_rate)
    advance = config.progress("Boosting trees", max_round_count // _ROUNDS_PER_CHECK)
    validation_weight = compute_validation_weights(rows, len(rows), loss)
    best_scores, best_loss, best_round, best_blend, best_blend_round = scores[0].copy(), np.inf, 0, np.inf, warmup_count
    for round_count in range(_ROUNDS_PER_CHECK, max_round_count + 1, _ROUNDS_PER_CHECK):
        workers.map_tasks(add_trees, range(fold_count))
        advance()
        out_of_fold = scores[folds, np.arange(len(rows))]
        own_loss = blend = float(validation_weight @ loss.compute_values(out_of_fold, Y))
        if own_loss < (1 - BOOSTING.min_improvement) * best_loss:
            best_scores, best_loss, best_round = out_of_fold, own_loss, round_count
        if rival is not None:
            blend = compute_best_blend(rival, out_of_fold, rows, loss)
        if blend < (1 - BOOSTING.min_improvement) * best_blend:
            best_blend, best_blend_round = blend, max(round_count, warmup_count)
        if round_count >= (1 + BOOSTING.overrun_fraction) * min(best_round, best_blend_round) + BOOSTING.overrun_rounds:
            break

    bank = build_forest_bank(input_map, edges, [tree for fold_trees in trees for tree in fold_trees[:best_round]])
    return Member("trees", Network((replace(bank, weights=bank.weights / fold_count),), bias), best_scores)
