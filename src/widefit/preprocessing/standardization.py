"""Standardized features that do not depend on the targets."""

import numpy as np

from widefit.data.dataset import Dataset
from widefit.data.schema import Schema
from widefit.network.input_map import Standardizer
from widefit.network.units.specs import Sigmoid
from widefit.preprocessing.encoding import featurize_rows
from widefit.utils.arrays import Array


def fit_standardizer(X: Array, schema: Schema) -> Standardizer | None:
    """Fit a map from dense encoded rows to standardized features, or return None if `X` gives no feature."""
    dataset = Dataset(X, np.empty((len(X), 0)), np.ones(len(X)))
    features = featurize_rows(dataset, schema.columns).prediction_features
    return Sigmoid().fit_input_map(features, features(X)) if len(features) else None
