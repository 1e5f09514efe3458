"""The values that `Certified` substitutes for a missing cell."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import widefit as wf


def test_intervals_at_missing_collinear_columns_cover_and_stay_narrow():
    rng = np.random.default_rng(0)
    shared, difference, other, noise = rng.normal(size=(4, 900))
    X, y = np.column_stack([shared, shared + 0.001 * difference, other]), difference + shared + other + 0.05 * noise
    model = wf.Certified(wf.WideRegressor(effort="fast"), method="holdout").fit(X[:600], y[:600])
    for missing_columns in ([0], [1], [0, 1], [0, 2]):
        X_test = X[600:].copy()
        X_test[:, missing_columns] = np.nan
        lower, upper = model.predict_interval(X_test)
        assert ((lower <= y[600:]) & (y[600:] <= upper)).mean() >= 0.9
        assert np.median(upper - lower) < 7 * len(missing_columns)  # each has an effect of standard deviation 1


@pytest.mark.parametrize("row_count", [60, 300])
def test_pickle_contains_no_identifier_of_unused_column(row_count):
    indices = np.arange(row_count)
    X = pd.DataFrame({"email": [f"p{i}@corp.com" for i in indices], "owner": [f"u{i % 4}@x.com" for i in indices]})
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["owner"]))
    model = wf.Certified(make_pipeline(encoder, LinearRegression())).fit(X, 10.0 * (indices % 4))
    assert b"@corp.com" not in pickle.dumps(model)
    lower, upper = model.predict_interval(X[:1].assign(owner="new"))
    assert lower[0] <= 0
    assert upper[0] >= 30
