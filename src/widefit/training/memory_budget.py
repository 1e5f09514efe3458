"""The memory model of an out-of-core fit. The costs are estimates, fitted to the measured peak of a process.

Nothing here depends on the number of threads, so neither does the model.
"""

from dataclasses import replace
from typing import NamedTuple

from widefit.solvers.config import FitConfig
from widefit.solvers.design import TILE_ROWS
from widefit.solvers.sizing import compute_max_centers
from widefit.utils.errors import InputError

_PROCESS_BYTES = 0.42e9  # the libraries, and the rows being read
_CELL_BYTES = 80  # for the copies that a fit makes of each input cell of its sample
_OUTPUT_BYTES = 50  # likewise for each output
_MIN_TILE_COUNT = 3


class TableSize(NamedTuple):
    row_count: int
    row_bytes: float
    column_count: int
    feature_count: int
    output_count: int  # targets or classes


class MemoryBudget(NamedTuple):
    row_count: int  # in the sample
    center_count: int
    tile_count: int  # that may be accumulated concurrently


def compute_memory_budget(gigabytes: float, config: FitConfig, table: TableSize) -> MemoryBudget:
    """Size the sample, the centers and the concurrency to fit in `gigabytes`. Explicit sizes are never reduced."""
    available_bytes, row_count = gigabytes * 1e9, table.row_count
    row_bytes = 2 * table.row_bytes + _CELL_BYTES * table.column_count + _OUTPUT_BYTES * table.output_count
    preferred_row_count = min(10_000, int(available_bytes / 5 / row_bytes))  # smaller for a very wide table
    while True:
        k = config.component_count or config.preset.component_count
        if config.units is None:
            center_count = min(config.unit_count or compute_max_centers(table.feature_count, config), row_count)
            layer_bytes = center_count * (50.0 * table.feature_count + 250 * table.output_count)
            k = min(center_count, k) if config.sketch else center_count
        else:
            center_count, layer_bytes = 0, 8.0 * (config.unit_count or k) * table.feature_count
            k = k if config.sketch else config.unit_count or k
        solve_bytes, tile_bytes = 56.0 * k * min(k, row_count), 8.0 * k * (k + 4 * TILE_ROWS)
        is_accumulated = center_count < row_count or config.has_fixed_size
        min_tile_count = min(_MIN_TILE_COUNT, 1 + row_count // (2 * TILE_ROWS)) * is_accumulated
        # The iterative solve ends before the accumulation over rows begins, so the larger of the two counts.
        work_bytes = max(85 * center_count**1.5, solve_bytes + min_tile_count * tile_bytes)
        min_row_count = max(center_count * 5 // 4, 2 * (config.component_count or 0), preferred_row_count)
        min_row_count = min(row_count, min_row_count)
        required_bytes = _PROCESS_BYTES + min_row_count * row_bytes + layer_bytes + work_bytes
        if required_bytes <= available_bytes:
            # A large budget reserves 30 % of the surplus for concurrent tiles.
            surplus_bytes = (available_bytes - required_bytes) * (1 - 0.3 * (gigabytes > 2))
            sample_count = min(row_count, min_row_count + int(surplus_bytes / row_bytes))
            free_bytes = available_bytes - _PROCESS_BYTES - sample_count * row_bytes - layer_bytes - solve_bytes
            tile_count = max(int(free_bytes // max(tile_bytes, 1)), _MIN_TILE_COUNT)
            return MemoryBudget(sample_count, config.preset.max_centers, tile_count)
        if config.unit_count or center_count <= config.preset.component_count:
            raise InputError(
                f"This fit needs about {required_bytes / 1e9 + 0.05:.1f} GB, and `memory` is {gigabytes:g} GB. "
                "Increase `memory`, or use fewer columns or units, or effort='fast'."
            )
        config = replace(config, preset=replace(config.preset, max_centers=config.preset.max_centers * 9 // 10))
