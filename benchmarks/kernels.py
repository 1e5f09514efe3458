"""Throughput of the two inner loops: kernel evaluation and Gram matrix accumulation. These use internal modules."""

from functools import partial

import numpy as np
from common import measure_min_time, time_call
from results import ResultTable
from scale import generate_smooth_table
from sklearn.metrics.pairwise import rbf_kernel

from widefit.data.dataset import Dataset
from widefit.data.schema import Column
from widefit.kernel_learning.search import KernelSearch
from widefit.linalg import lapack
from widefit.network.sketches import make_subsampling_sketch
from widefit.network.units.kernel import KernelUnits
from widefit.preprocessing.encoding import featurize_rows
from widefit.solvers.accumulation import accumulate_statistics
from widefit.solvers.config import FitConfig
from widefit.solvers.nystroem import build_nystroem_system
from widefit.utils.arrays import generate_slices
from widefit.utils.parallel import open_worker_pool


def measure_unit_throughput(arguments):
    """Unit evaluations a second with 8 inputs in float32, against `rbf_kernel` and a product."""
    Z = np.random.default_rng(0).normal(size=(20_000, 8)).astype(np.float32)
    centers, weights, billion_pairs = Z[:4096], Z[:4096, :1], len(Z) * 4096 / 1e9
    peer_seconds = measure_min_time(lambda: rbf_kernel(Z, centers) @ weights, call_count=3)
    table, tiles = (
        ResultTable("billion a second", "ours / rbf_kernel"),
        [Z[rows] for rows in generate_slices(len(Z), 1024)],
    )
    for name, mixture_weights in {"Gaussian": [0, 0, 0, 1], "Matern": [1, 1, 1, 0], "both": [1, 1, 1, 1]}.items():
        units = KernelUnits(centers, np.array(mixture_weights, float), use_float32=True)
        with open_worker_pool(None) as workers:
            seconds = measure_min_time(workers.map_tasks, lambda tile, u=units: u.compute_matvec(tile, weights), tiles)
        table.add_row(name, billion_pairs / seconds, peer_seconds / seconds)
    square = np.ones((2000, 2000), np.float32)
    matmul_rate = len(square) ** 3 / 1e9 / measure_min_time(np.matmul, square, square)
    return [table, f"Float32 matrix product: {matmul_rate:.0f} billion multiply-adds a second."]


def _measure_syrk_rate(component_count, workers, rng):
    tile = rng.random((4096, component_count))
    grams = list(np.zeros((2 * workers.thread_count, component_count, component_count)))
    seconds = measure_min_time(workers.map_tasks, lambda gram: lapack.add_gram(gram, 1, tile), grams, call_count=3)
    return len(grams) * len(tile) * component_count**2 / 2e9 / seconds


def measure_gram_throughput(arguments, row_count=200_000, component_counts=(1536, 4096)):
    """Billions of multiply-adds a second in the pass over 200,000 rows, units included, and in SYRK on its tiles."""
    X, y = map(np.asarray, generate_smooth_table(row_count, rng := np.random.default_rng(1)))
    dataset = Dataset(X, ((y - y.mean() + rng.normal(size=row_count)) / y.std())[:, None], np.ones(row_count))
    features = featurize_rows(dataset, (Column("", "number"),) * 16).prediction_features
    table = ResultTable("pass", "SYRK", "pass / SYRK")
    with open_worker_pool(None) as workers:
        config = FitConfig(workers=workers)
        kernel = KernelSearch(dataset.select_rows(slice(20_000)), features, config).learn_kernel(rng)
        for k in component_counts:
            basis = kernel.build_basis(kernel.embed_rows(X[:k]))
            system = build_nystroem_system(basis, make_subsampling_sketch(k), None, workers)
            compute_statistics = partial(system.compute_statistics, system.select_whitened_count(row_count))
            rate = row_count * k * k / 2e9 / time_call(accumulate_statistics, compute_statistics, dataset, config)[1]
            syrk_rate = _measure_syrk_rate(k, workers, rng)
            table.add_row(f"{k:,} components", rate, syrk_rate, rate / syrk_rate)
    return [table]
