"""`effort="best"` against gradient-boosted trees with a random hyperparameter search."""

import copy
import time
from types import SimpleNamespace

import numpy as np
from common import (
    compute_rmse,
    evaluate_regressor,
    fill_missing_categories,
    generate_splits,
    list_text_columns,
    make_catboost,
    read_datasets,
)
from results import ResultTable

import widefit as wf


def _sample_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_catboost(X, rng):
    return make_catboost(X).set_params(
        iterations=int(_sample_log_uniform(rng, 300, 4000)),
        learning_rate=_sample_log_uniform(rng, 0.02, 0.2),
        depth=int(rng.integers(3, 10)),
        l2_leaf_reg=_sample_log_uniform(rng, 0.3, 20),
        rsm=rng.uniform(0.4, 1),
    )


def _sample_lightgbm(X, rng):
    from lightgbm import LGBMRegressor

    return LGBMRegressor(
        n_estimators=int(_sample_log_uniform(rng, 200, 3000)),
        learning_rate=_sample_log_uniform(rng, 0.01, 0.15),
        num_leaves=int(_sample_log_uniform(rng, 4, 255)),
        min_child_samples=int(_sample_log_uniform(rng, 2, 40)),
        colsample_bytree=rng.uniform(0.4, 1),
        subsample=rng.uniform(0.6, 1),
        subsample_freq=1,
        verbose=-1,
    )


def _evaluate_random_search(sample_model, timeout, X, y, X_test, y_test):
    """Validate on a fifth of the training rows. CatBoost stops at the deadline, and the refit is not counted."""
    rng, validation_count, trials = np.random.default_rng(0), len(X) // 5, []
    deadline, is_catboost = time.perf_counter() + timeout, sample_model is _sample_catboost
    callbacks = [SimpleNamespace(after_iteration=lambda _: time.perf_counter() < deadline)] if is_catboost else None
    while time.perf_counter() < deadline:
        unfitted = sample_model(X, rng)
        model = copy.deepcopy(unfitted).fit(X[validation_count:], y[validation_count:], callbacks=callbacks)
        if is_catboost:
            unfitted.set_params(iterations=model.tree_count_)
        trials.append((compute_rmse(model.predict(X[:validation_count]), y[:validation_count]), unfitted))
    return evaluate_regressor(min(trials, key=lambda trial: trial[0])[1], X, y, X_test, y_test)[0]


def measure_against_tuned_peers(arguments):
    """Test RMSE of effort="best" on one split, against peers that each search for ten times its fit time."""
    table = ResultTable("fit (s)", "RMSE / CatBoost", "RMSE / LightGBM", has_summary=True)
    for name, X, y in read_datasets(arguments, "regression"):
        error, seconds = evaluate_regressor(wf.WideRegressor(effort="best"), *next(generate_splits(X, y)))
        peer_inputs = {
            _sample_catboost: fill_missing_categories(X),
            _sample_lightgbm: X.astype(dict.fromkeys(list_text_columns(X), "category")),
        }
        peer_errors = [
            _evaluate_random_search(sample_model, 10 * seconds, *next(generate_splits(inputs, y)))
            for sample_model, inputs in peer_inputs.items()
        ]
        table.add_row(name, seconds, *(error / peer_error for peer_error in peer_errors))
    return [table]
