import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import widefit as wf

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2)))


def fast(**parameters):
    return wf.WideRegressor(effort="fast", **parameters)


def create_kernel_regressor(**parameters):
    """The kernel model alone, for tests of the kernel and tests that fit many times on another subject."""
    return fast(units="distance", **parameters)


def spectra(rows):
    """Sixty columns that are sums of five bands. The target is a curve of the two faintest."""
    rng = np.random.default_rng(0)
    amounts, bands = rng.uniform(-1, 1, (rows, 5)), np.exp(-((np.arange(60) / 15 - np.arange(5)[:, None]) ** 2))
    X = amounts * [1, 1, 0.002, 1, 0.002] @ bands + rng.normal(size=(rows, 1)) + 1e-6 * rng.normal(size=(rows, 60))
    return X, amounts[:, 2] + np.sin(3 * amounts[:, 2] * amounts[:, 4])


def wave(rows, seed=0, noise=0.05, columns=3):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, columns))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + noise * rng.normal(size=rows)


def mixed(rows, seed=0):
    """Numbers, gaps, text, a boolean and a date, each of which moves the target."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.uniform(0, 10, rows).round(3),
            "count": rng.integers(0, 6, rows),
            "region": rng.choice(["NA", "EU", "Asia"], rows),
            "urgent": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 200, rows), "D"),
        }
    )
    X.loc[rng.random(rows) < 0.1, "size"] = np.nan
    y = np.sin(X["size"] / 2).fillna(2) + 0.3 * X["count"] + X["region"].map({"NA": 0, "EU": 1, "Asia": -1})
    y = y + X["urgent"] + (X["day"].dt.day_of_week >= 5) + 0.05 * rng.normal(size=rows)
    return X, y.round(4).rename("cost")


@pytest.fixture(scope="session")
def mixed_model():
    return fast().fit(*mixed(300))
