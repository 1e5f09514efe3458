"""What every member of the stack is given and returns."""

from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.network.features import Features
from widefit.network.input_map import Standardizer
from widefit.network.network import Network
from widefit.utils.arrays import Array


class Member(NamedTuple):
    """A fitted candidate for the stack. Its network reads the training features, and outputs the loss's scores."""

    name: str
    network: Network
    validation_scores: Array  # (leading_row_count, output_count): each row's scores from a fit without that row
    optimism: float = 0.0  # the log-likelihood by which hyperparameters that saw those rows flatter the scores


def assign_stratified_folds(Y: Array, fold_count: int) -> Array:
    """Assign shuffled rows to folds, so that each fold has the same distribution of targets or classes."""
    folds = np.empty(len(Y), np.int64)
    folds[np.argsort(Y.argmax(axis=1) if Y.shape[1] > 1 else Y[:, 0], kind="stable")] = np.arange(len(Y)) % fold_count
    return folds


def fit_range_map(rows: Dataset, features: Features) -> tuple[Standardizer, Array]:
    """Return a map that centers each feature on its median and divides it by its largest deviation, and its values."""
    F = features(rows.X)
    center = np.quantile(F[:10_000], 0.5, axis=0, method="lower")
    extent = np.maximum(F.max(axis=0) - center, center - F.min(axis=0))
    input_map = Standardizer(features, center, np.where(extent > 0, extent, 1))
    F -= center
    F /= input_map.scale
    return input_map, F
