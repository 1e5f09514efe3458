"""Fixed sigmoid units with a given ridge penalty, on float32 input."""

import contextlib
import io
from functools import partial

import numpy as np
from common import compute_rmse, measure_peak_gigabytes, time_call
from results import ResultTable
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

import widefit as wf


def generate_split(row_count, column_count, seed=0):
    """Return training rows and 2,000 test rows. The target is a sum of five tanh units, plus noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count + 2000, column_count)).astype(np.float32)
    y = np.tanh(X @ rng.normal(size=(column_count, 5)) / np.sqrt(column_count)).sum(axis=1)
    y += 0.2 * rng.normal(size=len(X))
    return X[:row_count], y[:row_count].astype(np.float32), X[row_count:], y[row_count:]


def evaluate_fit(fit_model, X_train, y_train, X_test, y_test):
    """Return the fit time in seconds and the test RMSE."""
    model, seconds = time_call(fit_model, X_train, y_train)
    return seconds, compute_rmse(model.predict(X_test), y_test)


def _fit_numpy_peer(projection_class, seed, X, y):
    """Draw units from the distribution of `wf.Sigmoid()`, then fit scikit-learn's projection and ridge."""
    rng = np.random.default_rng(seed)
    W = rng.standard_normal((X.shape[1], 50_000), np.float32) * np.float32(1.5 / np.sqrt(X.shape[1]))
    b = 1.5 * rng.standard_normal(50_000, np.float32)
    units = FunctionTransformer(lambda X: 1 / (1 + np.exp(-(X @ W + b))))
    return make_pipeline(units, projection_class(1500, random_state=seed), Ridge(100.0)).fit(X, y)


def _fit_million_units():
    model = wf.WideRegressor(units="sigmoid", n_units=10**6, sketch="gaussian", n_components=1500, alpha=100.0)
    model.fit(*generate_split(300, 300)[:2])


def _evaluate_fits(fit_functions):
    return np.mean([evaluate_fit(fit, *generate_split(300, 300, seed)) for seed, fit in enumerate(fit_functions)], 0)


def measure_wide_layer(arguments):
    """300 rows, 300 columns, 50,000 units and 1,500 components, against NumPy and scikit-learn; six seeds."""
    table = ResultTable("fit (s)", "peer / ours, time", "RMSE / peer")
    for sketch, projection_class in {"gaussian": GaussianRandomProjection, "sparse": SparseRandomProjection}.items():
        model = wf.WideRegressor(units="sigmoid", n_units=50_000, sketch=sketch, n_components=1500, alpha=100.0)
        model.fit(*generate_split(20, 3)[:2])  # compile
        seconds, error = _evaluate_fits(clone(model).set_params(random_state=seed).fit for seed in range(6))
        peer_seconds, peer_error = _evaluate_fits(
            partial(_fit_numpy_peer, projection_class, seed + 10) for seed in range(6)
        )
        table.add_row(sketch, seconds, peer_seconds / seconds, error / peer_error)
    overhead = measure_peak_gigabytes(_fit_million_units) - 300 * 10**6 * 4 / 1e9
    return [
        table,
        f"With a million units and the Gaussian sketch, the process peaks at {overhead:.2f} GB beyond the weights.",
    ]


def _fit_hpelm(X, y):
    import hpelm

    with contextlib.redirect_stdout(io.StringIO()):
        model = hpelm.ELM(X.shape[1], 1, precision="single", norm=1.0, batch=4096)
        model.add_neurons(2048, "sigm")
        model.train(X, y[:, None], "r")
    return model


def measure_tall_table(arguments):
    """200,000 rows, 16 columns, 2,048 units and no sketch."""
    table, split = ResultTable("our fit (s)", "peer / ours, time", "RMSE / peer"), generate_split(200_000, 16)
    model = wf.WideRegressor(units="sigmoid", n_units=2048, sketch=None, alpha=1.0)
    model.fit(split[0][:3000], split[1][:3000])  # compile
    seconds, error = evaluate_fit(model.fit, *split)
    peers = {"hpelm": _fit_hpelm, "Nystroem, Ridge": make_pipeline(Nystroem(n_components=2048), Ridge(1.0)).fit}
    for name, fit_peer in peers.items():
        peer_seconds, peer_error = evaluate_fit(fit_peer, *split)
        table.add_row(name, seconds, peer_seconds / seconds, error / peer_error)
    return [table]
