"""The sum of Gram statistics over all training rows, whether they are in memory, in files or on other machines."""

from functools import reduce
from operator import iadd

from widefit.data.dataset import Dataset
from widefit.solvers.config import FitConfig
from widefit.solvers.design import TILE_ROWS, GramStatistics
from widefit.solvers.external_rows import StatisticsFunction
from widefit.utils.arrays import generate_slices
from widefit.utils.parallel import WorkerPool
from widefit.utils.progress import ProgressReporter, ignore_progress


def accumulate_tiles(
    compute_statistics: StatisticsFunction,
    rows: Dataset,
    workers: WorkerPool,
    max_concurrent_tiles: int | None,
    progress: ProgressReporter = ignore_progress,
) -> GramStatistics:
    """Sum the statistics of rows in memory, of which there may be none."""
    tiles = generate_slices(len(rows), 2 * TILE_ROWS * workers.device.tile_scale) or [slice(0)]
    callback = progress("Summing over rows", len(tiles))

    def compute_tile_statistics(tile: slice) -> GramStatistics:
        callback()
        return compute_statistics(rows.select_rows(tile))

    return reduce(iadd, workers.iterate_results(compute_tile_statistics, tiles, max_concurrent_tiles))


def accumulate_statistics(compute_statistics: StatisticsFunction, rows: Dataset, config: FitConfig) -> GramStatistics:
    """Sum the statistics of `rows` and of the external rows."""
    total = accumulate_tiles(compute_statistics, rows, config.workers, config.max_concurrent_tiles, config.progress)
    return total + config.external_rows.accumulate_statistics(compute_statistics) if config.external_rows else total
