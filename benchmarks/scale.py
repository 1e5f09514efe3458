"""Tables of a million rows and more, fitted from Parquet files or on a GPU."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import compute_rmse, make_catboost, measure_peak_gigabytes, time_call
from results import ResultTable

import widefit as wf


def generate_smooth_table(row_count, rng):
    X = pd.DataFrame(rng.random((row_count, 16))).add_prefix("x")
    nonlinear = 10 * np.sin(np.pi * X.x0 * X.x1) + 20 * (X.x2 - 0.5) ** 2 + 4 * np.cos(4 * X.x5 + 3 * X.x6) * X.x7
    return X, nonlinear + 10 * X.x3 + 5 * X.x4


def generate_step_table(row_count, rng):
    X, shop = pd.DataFrame(rng.random((row_count, 14))).add_prefix("x"), rng.integers(200, size=row_count)
    kind, shop_effects = rng.integers(6, size=row_count), np.random.default_rng(0).normal(size=200)
    steps = 5 * (X.x0 > 0.37) + 4 * ((X.x1 > 0.62) & (X.x2 < 0.41)) + np.floor(5 * X.x3) + 3 * X.x4 * (kind % 2)
    X = X.assign(kind=pd.Categorical(kind.astype(str)), shop=pd.Categorical(shop.astype(str)))
    return X, steps + 2 * shop_effects[shop] + kind


def generate_wide_table(row_count, rng):
    X, signal = generate_smooth_table(row_count, rng)
    return X.join(pd.DataFrame(rng.random((row_count, 984), np.float32)).add_prefix("noise")), signal


def write_partitions(directory, generate_table, row_count, partition_size=250_000):
    rng = np.random.default_rng(1)
    for index in range(row_count // partition_size):
        X, signal = generate_table(partition_size, rng)
        X.assign(y=signal + rng.normal(size=len(X))).to_parquet(Path(directory, f"{index:03}.parquet"), index=False)


def fit_directory(directory):
    return wf.WideRegressor().fit_table(directory, "y")


def measure_million_rows(arguments):
    """Test RMSE, with noise of 1, and fit time on a million rows, against default CatBoost on the table in memory."""
    table = ResultTable("RMSE", "RMSE / CatBoost", "fit (s)", "fit / CatBoost")
    for name, generate_table in {"smooth": generate_smooth_table, "steps": generate_step_table}.items():
        with tempfile.TemporaryDirectory() as directory:
            write_partitions(directory, generate_table, 10**6)
            model, seconds = time_call(fit_directory, directory)
            X = pd.read_parquet(directory)
        y = X.pop("y")
        peer, peer_seconds = time_call(make_catboost(X).fit, X, y)
        X_test, y_test = generate_table(100_000, rng := np.random.default_rng(2))
        y_test += rng.normal(size=len(X_test))
        error, peer_error = (compute_rmse(fitted.predict(X_test), y_test) for fitted in (model, peer))
        table.add_row(name, error, error / peer_error, seconds, seconds / peer_seconds)
    return [table]


def measure_memory_growth(arguments):
    """A whole process that fits the smooth function of 16 columns, and last with 984 irrelevant columns added."""
    table = ResultTable("peak (GB)", "time (s)")
    cases = {
        "1,000,000 rows": (generate_smooth_table, 10**6),
        "10,000,000 rows": (generate_smooth_table, 10**7),
        "1,000,000 rows of 1,000 columns": (generate_wide_table, 10**6, 50_000),
    }
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            write_partitions(directory, *case)
            table.add_row(name, *time_call(measure_peak_gigabytes, fit_directory, directory))
    return [table]


def predict_with_torch_nystroem(X, y, X_test, unit_count, device):
    """Fit ridge on whitened Gaussian units whose width is the median distance. Tiles are float32, and sums float64."""
    import torch

    X, y, X_test = (torch.tensor(array, dtype=torch.float32, device=device) for array in (X, y, X_test))
    centers, width = X[:unit_count], torch.pdist(X[:1000]).median()

    def compute_kernel(rows, centers):
        return torch.exp(-((torch.cdist(rows, centers) / width) ** 2))

    identity = torch.eye(unit_count, dtype=torch.float64, device=device)
    factor = torch.linalg.cholesky(compute_kernel(centers.double(), centers.double()) + 1e-4 * identity)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False).T.float()
    gram, moments = 0.1 * identity, 0
    for rows, targets in zip(X.split(32_768), (y - y.mean()).split(32_768), strict=True):
        S = compute_kernel(rows, centers) @ whitening
        gram, moments = gram + (S.T @ S).double(), moments + (S.T @ targets).double()
    weights = whitening @ torch.linalg.solve(gram, moments).float()
    predictions = torch.cat([compute_kernel(rows, centers) @ weights for rows in X_test.split(32_768)])
    return (predictions + y.mean()).cpu().numpy()


def measure_gpu(arguments):
    """Fitting a million rows of 16 columns and predicting 100,000, after a warm-up fit to 60,000."""
    import torch

    rng, device = np.random.default_rng(1), arguments.device
    is_cuda = device.startswith("cuda")
    row_count, unit_count = (10**6, 16_384) if is_cuda else (20_000, 2048)  # a smoke test on CPU tensors
    (X, y), (X_test, y_test) = (
        map(np.asarray, generate_smooth_table(count, rng)) for count in (row_count, row_count // 10)
    )
    y = y + rng.normal(size=row_count)

    def fit_and_predict(X, y, **parameters):
        return wf.WideRegressor(**parameters).fit(X, y).predict(X_test)

    cases = {
        device: partial(fit_and_predict, device=device),
        f"{device}, {unit_count:,} units": partial(fit_and_predict, device=device, n_units=unit_count),
        f"PyTorch Nystroem, {unit_count:,} units": partial(
            predict_with_torch_nystroem, X_test=X_test, unit_count=unit_count, device=device.removeprefix("torch:")
        ),
        "all cores": fit_and_predict,
        "one core": partial(fit_and_predict, n_jobs=1),
    }
    table, first_seconds = ResultTable("RMSE against the noiseless function", "time (s)", "time / first row's"), None
    for name, run_case in cases.items():
        if name != "one core":  # "all cores" has compiled the same code
            run_case(X[:60_000], y[:60_000])
        predictions, seconds = time_call(run_case, X, y)
        first_seconds = first_seconds or seconds
        table.add_row(name, compute_rmse(predictions, y_test), seconds, seconds / first_seconds)
    return [table, f"The device is {torch.cuda.get_device_name(device) if is_cuda else device}."]
