"""Random finite tables, on which no default fit may fail. `benchmarks/` runs the same check on many more."""

import warnings

import numpy as np
import pandas as pd

import widefit as wf

COLUMN_KINDS = ("normal", "skewed", "grid", "integer", "category", "constant", "near_copy", "sparse", "date")


def generate_column(kind, earlier, row_count, rng):
    """The column, and the numbers that the target depends on."""
    if kind == "near_copy" and earlier:
        values = earlier[-1] + rng.choice([0, 1e-12, 1e-6, 1e-3]) * rng.normal(size=row_count)
    elif kind == "category":
        codes = rng.integers(category_count := rng.choice([2, 3, 8, 50]), size=row_count)
        return pd.Series([f"c{code}" for code in codes]), rng.integers(-3, 4, category_count)[codes] / 2
    elif kind == "date":
        days = rng.integers(1000, size=row_count)
        return pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")), days / 500
    elif kind == "grid":
        value_count = rng.integers(2, 8)
        values = np.arange(row_count) // value_count ** (len(earlier) % 4) % value_count / 2 - 1
    else:
        values = {
            "skewed": rng.lognormal(0, 2, row_count),
            "integer": rng.poisson(3, row_count),
            "constant": np.ones(row_count),
            "sparse": rng.normal(size=row_count) * (rng.random(row_count) < 0.03),
        }.get(kind, rng.normal(size=row_count).round(rng.choice([2, 15])))
    return pd.Series(values * rng.choice([1, 1, 1, 1e-9, 1e9]) + rng.choice([0, 0, 0, 1.7e9])), values


def generate_table(seed, max_rows):
    rng = np.random.default_rng(seed)
    row_count = round(np.exp(rng.uniform(np.log(5), np.log(max_rows))))
    kinds = rng.choice(rng.choice(COLUMN_KINDS, rng.integers(1, 6)), rng.choice([1, 2, 2, 3, 3, 5, 8, 25]))
    columns, signals = {}, []
    for index, kind in enumerate(kinds):
        column, signal = generate_column(kind, signals, row_count, rng)
        columns[f"{kind}_{index}"] = column.mask(rng.random(row_count) < rng.choice([0, 0, 0, 0, 0.05, 0.5]))
        signals.append(signal)
    first, last = signals[0], signals[-1]
    y = [sum(signals), first * last, np.sin(3 * first) + last**2, (first > 0.2) + 0.0, np.ones(row_count)]
    y = y[rng.choice(5, p=[0.35, 0.2, 0.25, 0.15, 0.05])] * rng.choice([0, 1], p=[0.1, 0.9])
    y = y + rng.choice([0, 0, 0, 1e-6, 0.01, 0.3, 3]) * (y.std() or 1) * rng.standard_t(rng.choice([2, 50]), row_count)
    y = y.round(rng.choice([2, 15]))
    rows = rng.integers(1 + row_count // rng.choice([1, 3, 20]), size=row_count) % row_count
    rows = rows if rng.random() < 0.25 else np.arange(row_count)  # duplicates
    labels = np.searchsorted(np.quantile(y, [[0.5], [0.97], [0.3, 0.7]][rng.integers(3)]), y[rows])
    labels[0] = labels[0] + (labels == labels[0]).all()  # a classifier needs two classes
    return pd.DataFrame(columns).iloc[rows], y[rows], labels


def check_generated_table(seed, max_rows, **fold_parameters):
    """`fold_parameters` are passed to the estimators inside `Certified`, which is fitted once per fold."""
    X, y, labels = generate_table(seed, max_rows)
    rng = np.random.default_rng(seed)
    shuffled = pd.DataFrame({name: column.sample(frac=1, random_state=rng).array for name, column in X.items()})
    queries = pd.concat([X[:100], shuffled[:100]])
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", RuntimeWarning)
        assert np.isfinite(wf.WideRegressor(n_jobs=1).fit(X, y).predict(queries)).all()
        assert np.isfinite(wf.WideClassifier(n_jobs=1).fit(X, labels).predict_proba(queries)).all()
        effort = "fast" if seed % 5 else "balanced"  # CV+ fits up to 19 times
        if seed % 4:
            certified = wf.Certified(wf.WideRegressor(effort=effort, n_jobs=1, **fold_parameters)).fit(X, y)
            prediction, lower, upper = certified.predict_with_interval(queries)
            assert np.isfinite(prediction).all()
            assert (lower <= upper).all()  # too few rows give infinite bounds, but never NaN
        else:
            certified = wf.Certified(wf.WideClassifier(effort=effort, n_jobs=1, **fold_parameters)).fit(X, labels)
            assert np.isfinite(certified.predict_proba(queries)).all()
            assert certified.predict_set(queries).shape == (len(queries), len(certified.classes_))
