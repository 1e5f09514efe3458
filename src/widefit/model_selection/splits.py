"""Splits of the rows into a training set and a calibration set."""

from typing import NamedTuple

import numpy as np

from widefit.conformal.quantiles import compute_min_marginal_row_count, compute_min_pac_row_count
from widefit.model_selection.grouping import IndependentGroups
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError

_MAX_CALIBRATION_COUNT = 5000
_MAX_RARE_CLASS_CALIBRATION_COUNT = 50_000
_RARE_CLASS_MARGIN = 3  # a class's expected number of calibration rows, as a multiple of the minimum for its coverage


class CalibrationSplit(NamedTuple):
    train_indices: Array
    is_validation: Array  # a mask of `train_indices`: a third that is independent of the others, or later than them
    calibration_indices: Array  # independent rows, in random order


def compute_min_holdout_group_count(coverage: float, confidence: float) -> int:
    """Return the number of independent groups from which `method="auto"` uses a holdout split and not CV+."""
    return 5 * max(100, compute_min_pac_row_count(coverage, confidence))


def _compute_calibration_count(group_count: int, coverage: float, confidence: float) -> int:
    """Return a fifth of the groups, or up to half if a finite error bound requires more."""
    required_count = compute_min_pac_row_count(coverage, confidence)
    count = max(group_count // 5, min(required_count, group_count // 2))
    return max(1, min(count, max(_MAX_CALIBRATION_COUNT, 10 * required_count)))


def _compute_rare_class_calibration_count(groups: IndependentGroups, class_indices: Array, coverage: float) -> int:
    """Return the number of groups, at most a fifth, with which rare classes are likely to have enough calibration rows.

    The frequencies are those of the second half of the groups. A random split always trains on that half, so the
    calibration rows are independent of their number and remain i.i.d., which they would not be under stratification.
    """
    pilot_classes = class_indices[groups.representatives[groups.group_count // 2 :]]
    frequencies, min_count = np.bincount(pilot_classes) / len(pilot_classes), compute_min_marginal_row_count(coverage)
    max_count = min(groups.group_count // 5, _MAX_RARE_CLASS_CALIBRATION_COUNT)
    # A class that would have too few rows even among `max_count` does not justify a smaller training set.
    min_frequency = frequencies[frequencies * max_count >= min_count].min(initial=1)
    return min(max_count, int(_RARE_CLASS_MARGIN * min_count / min_frequency))


def _hold_out_groups(groups: IndependentGroups, start: int, end: int, rng: np.random.Generator) -> CalibrationSplit:
    # The training rows are shuffled, because an online estimator depends on their order.
    train_indices = rng.permutation(np.flatnonzero((groups.row_groups < start) | (groups.row_groups >= end)))
    return CalibrationSplit(train_indices, groups.row_groups[train_indices] % 3 == 0, groups.representatives[start:end])


def _split_into_folds(groups: IndependentGroups, rng: np.random.Generator) -> list[CalibrationSplit]:
    """The bound of CV+ requires folds of equal size, so the remaining groups are in every training set."""
    fold_count = groups.group_count if groups.group_count < 20 else 10 if groups.group_count < 150 else 5
    fold_size = groups.group_count // fold_count
    return [_hold_out_groups(groups, k * fold_size, (k + 1) * fold_size, rng) for k in range(fold_count)]


def _split_by_time(time: Array, groups: IndependentGroups, calibration_count: int) -> CalibrationSplit:
    """Split so that every calibration row is later than every training row, and no group has rows in both sets.

    The groups that end last are used for calibration, each with one random row at or after the cutoff. A group that
    crosses the cutoff contributes only the rows on its own side.
    """
    row_groups, group_count = groups.row_groups, groups.group_count
    start_times, end_times = np.full(group_count, time.max()), np.zeros(group_count, int)
    np.minimum.at(start_times, row_groups, time)
    np.maximum.at(end_times, row_groups, time)
    latest_groups = np.argsort(end_times, kind="stable")[-calibration_count:]
    cutoff = min(end_times[latest_groups[0]], np.sort(time)[-max(calibration_count * len(time) // group_count, 1)])
    cutoff += cutoff == time.min()
    is_calibration = (np.isin(np.arange(group_count), latest_groups) & (end_times >= cutoff)) | (start_times >= cutoff)
    train_indices = np.flatnonzero(~is_calibration[row_groups] & (time < cutoff))
    if not is_calibration.any() or not len(train_indices):
        raise InputError(
            "`time` cannot split the rows into an earlier and a later set of separate groups. Omit `time`."
        )
    candidates = np.random.default_rng(0).permutation(np.flatnonzero(is_calibration[row_groups] & (time >= cutoff)))
    calibration_indices = candidates[np.unique(row_groups[candidates], return_index=True)[1]]
    train_indices = train_indices[np.argsort(time[train_indices], kind="stable")]
    train_groups = row_groups[train_indices]
    ordered_groups = train_groups[np.sort(np.unique(train_groups, return_index=True)[1])]
    is_validation = np.isin(train_groups, ordered_groups[2 * len(ordered_groups) // 3 :])
    return CalibrationSplit(train_indices, is_validation, calibration_indices)


def split_for_calibration(
    method: str,
    groups: IndependentGroups,
    time: Array | None,
    coverage: float,
    confidence: float,
    rng: np.random.Generator,
    class_indices: Array | None = None,
) -> list[CalibrationSplit]:
    """Return one holdout split, or one split for each fold of CV+.

    `method` is "auto", "holdout" or "cv". `time` is the result of `read_times`. For classification, `class_indices` has
    the class of each row.
    """
    if groups.group_count < 2:
        raise InputError("Calibration requires at least 2 independent rows or groups; got 1 sample. Add more.")
    calibration_count = _compute_calibration_count(groups.group_count, coverage, confidence)
    if class_indices is not None:
        rare_class_count = _compute_rare_class_calibration_count(groups, class_indices, coverage)
        calibration_count = max(calibration_count, rare_class_count)
    if time is not None:
        if method == "cv":
            raise InputError(
                "method='cv' would train on rows later than the calibration rows. With `time`, use 'auto'."
            )
        return [_split_by_time(time, groups, calibration_count)]
    if method == "cv" or (
        method == "auto" and groups.group_count < compute_min_holdout_group_count(coverage, confidence)
    ):
        return _split_into_folds(groups, rng)
    return [_hold_out_groups(groups, 0, calibration_count, rng)]


def move_to_training(split: CalibrationSplit, row_indices: Array) -> CalibrationSplit:
    """Return `split` with `row_indices`, which were not sampled at random, in the training set only."""
    moved_indices = np.setdiff1d(row_indices, split.train_indices)
    return CalibrationSplit(
        np.append(split.train_indices, moved_indices),
        np.append(split.is_validation, np.zeros(len(moved_indices), bool)),
        split.calibration_indices[~np.isin(split.calibration_indices, row_indices)],
    )
