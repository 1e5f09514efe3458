"""Out-of-fold target encoding in `WideFeatures.fit_transform`."""

import numpy as np
import pandas as pd
import pytest
from conftest import mixed
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

import widefit as wf


def generate_table(row_count, seed, amplitude=0.0):
    rng = np.random.default_rng(seed)
    shop, x = rng.integers(200, size=row_count), rng.integers(4, size=row_count)
    y = 0.3 * x + amplitude * np.sin(7 * shop) + rng.normal(size=row_count)
    return pd.DataFrame({"shop": pd.Categorical(shop), "x": x}), y


@pytest.mark.parametrize("units", ["distance", "sigmoid"])
@pytest.mark.parametrize("amplitude", [0.0, 2.0])
def test_downstream_validation_error_matches_test_error(units, amplitude):
    (X, y), (X_test, y_test) = generate_table(700, 0, amplitude), generate_table(5000, 1, amplitude)
    features = wf.WideFeatures(effort="fast", units=units, n_components=40)
    ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(features.fit_transform(X, y), y)
    test_error = np.sqrt(np.mean((ridge.predict(features.transform(X_test)) - y_test) ** 2))
    assert np.sqrt(-ridge.best_score_) == pytest.approx(test_error, rel=0.08)
    assert test_error < (1.35 if amplitude else 1.05)


@pytest.mark.parametrize("dtype", ["category", int])
def test_only_rows_with_weight_are_cross_fitted(dtype):
    (X, y), weight = generate_table(2000, 0, amplitude=2.0), np.arange(2000) >= 10
    X = X.astype({"shop": dtype}).assign(x=np.random.default_rng(1).integers(8, size=2000))
    features = wf.WideFeatures(units="sigmoid", n_units=30)
    cross_fitted, transformed = features.fit_transform(X, y, weight), features.transform(X)
    assert_allclose(cross_fitted[:10], transformed[:10])
    assert np.mean((cross_fitted != transformed).any(axis=1)) > 0.9
    assert np.std(cross_fitted - transformed) < 0.3 * transformed.std(axis=0).mean()  # rows keep their order


def test_equals_transform_without_target_encoding():
    (X, y), features = mixed(60), wf.WideFeatures(effort="fast", n_components=10).set_output(transform="pandas")
    pd.testing.assert_frame_equal(features.fit_transform(X, y), features.transform(X))
