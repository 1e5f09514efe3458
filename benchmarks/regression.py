"""Default settings on regression tables and simulators."""

import copy

import numpy as np
from common import (
    compute_rmse,
    evaluate_regressor,
    fill_missing_categories,
    generate_splits,
    list_text_columns,
    make_catboost,
    measure_peak_gigabytes,
    read_datasets,
    time_call,
)
from results import ResultTable
from simulators import RUN_COUNTS, SIMULATORS, sample_runs
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import widefit as wf


def make_ridge(X):
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((one_hot, list_text_columns(X)), remainder=SimpleImputer(strategy="median"))
    return make_pipeline(encoder, StandardScaler(), RidgeCV(np.logspace(-6, 6, 25)))


def make_gaussian_process(column_count):
    kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(column_count)) + kernels.WhiteKernel(1e-4, (1e-12, 1))
    return make_pipeline(MinMaxScaler(), GaussianProcessRegressor(kernel, normalize_y=True))


def plot_error_against_time(table, path):
    from matplotlib.figure import Figure

    error, time, fast_error, fast_time = np.transpose(list(table.rows.values()))[[1, 4, 5, 6]]
    axes = Figure((7, 5), layout="constrained").subplots()
    axes.loglog([fast_time, time], [fast_error, error], color="0.85")
    axes.plot(time, error, "o", label="default")
    axes.plot(fast_time, fast_error, ".", label='effort="fast"')
    axes.plot(1, 1, "k*", markersize=12, label="CatBoost")
    axes.axhline(1, color="k", linewidth=0.5)
    axes.axvline(1, color="k", linewidth=0.5)
    for name, time_ratio, error_ratio in zip(table.rows, time, error, strict=True):
        if error_ratio < 0.7 or time_ratio > 1:  # the other labels would overlap
            axes.annotate(name, (time_ratio, error_ratio), (5, -3), textcoords="offset points", fontsize=8)
    axes.set(xlabel="fit time / CatBoost's", ylabel="test RMSE / CatBoost's")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower left")
    axes.figure.savefig(path)


def measure_tables(arguments):
    """Test RMSE and fit time against default CatBoost and scaled RidgeCV, and the same for effort="fast"."""
    columns = "RMSE", "RMSE / CatBoost", "RMSE / ridge", "fit (s)", "fit / CatBoost"
    table = ResultTable(*columns, "fast: RMSE / CatBoost", "fast: fit / CatBoost", has_summary=True)
    for name, X, y in read_datasets(arguments, "regression"):
        models = (
            (wf.WideRegressor(), X),
            (wf.WideRegressor(effort="fast"), X),
            (make_catboost(X), fill_missing_categories(X)),
            (make_ridge(X), X),
        )
        (error, seconds), fast, peer, ridge = (
            np.mean([evaluate_regressor(copy.deepcopy(model), *split) for split in generate_splits(inputs, y)], axis=0)
            for model, inputs in models
        )
        table.add_row(name, error, error / peer[0], error / ridge[0], seconds, seconds / peer[1], *fast / peer)
    if arguments.plot:
        plot_error_against_time(table, arguments.plot)
    return [table]


def measure_memory(arguments):
    """Peak resident memory of a whole process that fits and predicts, on the three largest tables and the widest."""
    table, datasets = ResultTable("peak (GB)"), list(read_datasets(arguments, "regression"))
    for name, X, y in [*datasets[-3:], max(datasets, key=lambda entry: entry[1].size * entry[1].shape[1])]:
        model = wf.WideRegressor(effort=arguments.effort)
        table.add_row(name, measure_peak_gigabytes(evaluate_regressor, model, *next(generate_splits(X, y))))
    return [table]


def measure_pruning(arguments):
    """Test RMSE of models fitted on at most 3,000 rows, after pruning to 300 units; one split."""
    table = ResultTable("units before", "RMSE / unpruned", "estimated", "prune (s)", has_summary=True)
    for name, X, y in read_datasets(arguments, "regression"):
        X_train, y_train, X_test, y_test = next(generate_splits(X, y))
        model = wf.WideRegressor(effort=arguments.effort).fit(X_train[:3000], y_train[:3000])
        pruned, seconds = time_call(model.prune, 300)
        ratio = compute_rmse(pruned.predict(X_test), y_test) / compute_rmse(model.predict(X_test), y_test)
        table.add_row(name, model.n_units_, ratio, 1 + pruned.pruning_.error_growth, seconds)
    return [table]


def measure_simulators(arguments):
    """Against a Gaussian process with a length scale per column, on five Latin hypercubes of each size."""
    table = ResultTable("RMSE / GP", "fit (s)", "fit / GP", has_summary=True)
    for name in SIMULATORS:
        X_test, y_test = sample_runs(name, 2000, seed=1000)
        for run_count in RUN_COUNTS:
            designs = [sample_runs(name, run_count, seed) for seed in range(5)]
            (error, seconds), (peer_error, peer_seconds) = (
                np.mean([evaluate_regressor(model, *design, X_test, y_test) for design in designs], axis=0)
                for model in (wf.WideRegressor(effort=arguments.effort), make_gaussian_process(X_test.shape[1]))
            )
            table.add_row(f"{name}, {run_count}", error / peer_error, seconds, seconds / peer_seconds)
    return [table]
