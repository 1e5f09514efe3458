"""A linear model on the same rows, as a baseline for reports."""

import warnings

import numpy as np

from widefit.model_selection.sample import LabeledSample
from widefit.network.features import VALUE
from widefit.preprocessing.standardization import fit_standardizer
from widefit.training.preparation import standardize_targets
from widefit.utils.arrays import Array, to_dense
from widefit.utils.parallel import open_worker_pool

MAX_TRAINING_ROW_COUNT = 3000
_MAX_CELL_COUNT = 10**6


def predict_linear_baseline(
    sample: LabeledSample, train_indices: Array, test_indices: Array, weights: Array | None = None
) -> Array:
    """Return ridge or logistic regression's predictions, of shape (len(test_indices), target_count).

    The model is fitted on at most `MAX_TRAINING_ROW_COUNT` rows. `weights` has one value per row of `sample`.
    """
    from sklearn.linear_model import LogisticRegression, RidgeCV

    assert sample.schema is not None
    max_row_count = min(MAX_TRAINING_ROW_COUNT, max(_MAX_CELL_COUNT // sample.encoded.shape[1], 200))
    train_indices = np.random.default_rng(0).permutation(train_indices)[:max_row_count]
    X, Y = to_dense(sample.encoded[train_indices]), sample.Y[train_indices]
    weights = np.ones(len(train_indices)) if weights is None else weights[train_indices] / weights[train_indices].max()
    weights /= weights.mean()
    standardizer = fit_standardizer(X, sample.schema)
    if standardizer is None or len(X) < 3 or not np.ptp(Y, axis=0).any():
        if sample.classes is not None:
            return np.tile(sample.classes[np.bincount(Y[:, 0], weights).argmax()], (len(test_indices), 1))
        return np.tile(np.average(Y, 0, weights), (len(test_indices), 1))
    limit = np.where(standardizer.features.kinds == VALUE, 1e3, 10)  # keeps a rare category from being an outlier
    Z_train, Z_test = (standardizer(rows).clip(-limit, limit) for rows in (X, to_dense(sample.encoded[test_indices])))
    with open_worker_pool(1), warnings.catch_warnings(action="ignore"):  # a baseline need not converge fully
        if sample.classes is not None:
            class_indices = LogisticRegression().fit(Z_train, Y[:, 0], weights).predict(Z_test)
            return np.asarray(sample.classes[class_indices][:, None])
        mean, scale, Y = standardize_targets(Y, weights)
        predicted = RidgeCV(np.logspace(-4, 5, 19)).fit(Z_train, Y, weights).predict(Z_test)
    return np.asarray(mean + scale * predicted.reshape(len(test_indices), -1))


def cross_validate_linear_baseline(sample: LabeledSample, row_indices: Array, weights: Array | None = None) -> Array:
    """Return the baseline's five-fold out-of-fold predictions for `row_indices`, when no training rows are given."""
    folds = np.array_split(np.random.default_rng(0).permutation(len(row_indices)), min(5, len(row_indices)))
    predictions = []
    for fold in folds:
        train_indices = np.delete(row_indices, fold) if len(row_indices) > 1 else row_indices
        predictions.append(predict_linear_baseline(sample, train_indices, row_indices[fold], weights))
    return np.vstack(predictions)[np.argsort(np.concatenate(folds))]
