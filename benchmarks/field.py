"""Default settings on tables as analysts meet them: rare classes, counts, heavy tails and many categories."""

import warnings

import numpy as np
import pandas as pd
from common import fill_missing_categories, make_catboost
from joblib import Parallel, delayed
from results import ResultTable

import widefit as wf

ROW_LIMITS = {"5,000 rows": 5000, "all rows": None}


def generate_folds(row_count, row_limit):
    """Yield (train_indices, test_indices): three folds below 4,000 rows, and otherwise one 75/25 split."""
    order, is_small = np.random.default_rng(0).permutation(row_count), row_count < 4000
    for fold in range(3 if is_small else 1):
        is_test = np.arange(row_count) % (3 if is_small else 4) == fold
        yield order[~is_test][:row_limit], order[is_test]


def compute_row_losses(model, X, y, train, test, is_classification):
    """Fit the model, and return each test row's log loss or squared error."""
    with warnings.catch_warnings(action="ignore", category=wf.OutlierWarning):  # heavy tails are expected here
        model.fit(X.iloc[train], y[train])
    if not is_classification:
        return (model.predict(X.iloc[test]) - y[test]) ** 2
    is_label = np.asarray(model.classes_) == y[test, None]
    return -np.log((model.predict_proba(X.iloc[test]) * is_label).sum(axis=1).clip(1e-15))


def compare_on_table(arguments, name, is_classification, row_limit):
    """Return the ratio of the test errors, and its paired standard error."""
    table = pd.read_parquet(arguments.data / "field" / f"{name}.parquet")
    X, y = table.iloc[:, :-1], np.asarray(table.iloc[:, -1])
    y = np.unique(y, return_inverse=True)[1] if is_classification else y.astype(float)
    own, peer = [], []
    for fold, (train, test) in enumerate(generate_folds(len(y), row_limit)):
        model = (wf.WideClassifier if is_classification else wf.WideRegressor)(effort=arguments.effort, n_jobs=1)
        own.append(compute_row_losses(model, X, y, train, test, is_classification))
        path = arguments.cache and arguments.cache / f"field-{name}-{len(train)}-{fold}.npy"
        if path and path.exists():
            peer.append(np.load(path))
            continue
        catboost = make_catboost(X, is_classification).set_params(thread_count=1)
        filled = fill_missing_categories(X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), object)))
        peer.append(compute_row_losses(catboost, filled, y, train, test, is_classification))
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, peer[-1])
    own, peer, exponent = np.concatenate(own), np.concatenate(peer), 1 if is_classification else 0.5
    ratio = (own.mean() / peer.mean()) ** exponent
    return ratio, exponent * ratio * np.std(own / own.mean() - peer / peer.mean()) / np.sqrt(len(own))


def measure_field_tables(arguments):
    """Test RMSE or log loss over default CatBoost's. Every third table, marked *, was not used to choose defaults."""
    index = pd.read_csv(arguments.data / "field" / "index.csv")
    index = index.assign(is_reserved=np.arange(len(index)) % 3 == 2, is_classification=index["task"] != "regression")
    index = index[index["name"].isin(arguments.only or index["name"])]
    jobs = {
        (row.name, row_limit if row_limit and row.rows * 0.75 > row_limit else None): row.is_classification
        for row in index.itertuples()
        for row_limit in ROW_LIMITS.values()
    }
    results = Parallel(-1)(delayed(compare_on_table)(arguments, name, jobs[name, limit], limit) for name, limit in jobs)
    results, tables = dict(zip(jobs, results, strict=True)), []
    summary = ResultTable(
        *(f"{size}: {title}" for size in ROW_LIMITS for title in ("geometric mean", "wins")), "tables"
    )
    for is_classification, rows in index.groupby("is_classification"):
        metric = "log loss" if is_classification else "RMSE"
        table = ResultTable(*(f"{size}: {title}" for size in ROW_LIMITS for title in (metric, "standard error")))
        for name, is_reserved in zip(rows["name"], rows["is_reserved"], strict=True):
            pairs = [results.get((name, limit), results[name, None]) for limit in ROW_LIMITS.values()]
            table.add_row(name + " \\*" * is_reserved, *np.ravel(pairs))
        ratios, is_reserved = np.array(list(table.rows.values()))[:, ::2], rows["is_reserved"].to_numpy()
        for label, subset in {
            "all": ratios,
            "development": ratios[~is_reserved],
            "reserved": ratios[is_reserved],
        }.items():
            if len(subset):
                figures = np.column_stack([np.exp(np.log(subset).mean(axis=0)), (subset < 1).sum(axis=0)])
                summary.add_row(f"{metric}, {label}", *figures.ravel(), len(subset))
        tables.append(table)
    return [summary, *tables]
