"""Fitting from files or a Dask frame, which may be larger than memory."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from widefit.data import conversion
from widefit.data.dataset import Dataset
from widefit.data.fingerprints import select_smallest_hashes
from widefit.data.hashing import compute_row_hashes
from widefit.data.labels import read_labels
from widefit.data.schema import FileFormat, Schema
from widefit.data.table import to_table
from widefit.data.targets import read_targets
from widefit.data.task import cast_labels, infer_target
from widefit.io import files
from widefit.io.options import ReadOptions
from widefit.io.sampling import RowSampler, TableScan, inspect_partitions, take_sample
from widefit.io.sources import find_partitions
from widefit.solvers.accumulation import accumulate_tiles
from widefit.solvers.config import FitConfig
from widefit.solvers.design import GramStatistics
from widefit.solvers.external_rows import ExternalRows, StatisticsFunction
from widefit.training.memory_budget import MemoryBudget, TableSize, compute_memory_budget
from widefit.tuning import FEATURES
from widefit.utils.arrays import Array
from widefit.utils.cluster import LocalBackend, open_execution_backend
from widefit.utils.errors import InputError, OutlierWarning
from widefit.utils.parallel import WorkerPool
from widefit.utils.validation import check_positive_scalar

DEFAULT_MEMORY_GB = 1.5
_ROW_INDEX_PATTERN = re.compile(r"|__index_level_\d+__|__null_dask_index__|Unnamed: 0")


def select_input_columns(names: list[str], targets: Sequence[str], drop: Sequence[str]) -> list[str]:
    to_table(pa.table([[]] * len(names), names)).find_columns([*targets, *(name for name in drop if name not in names)])
    # The row numbers that pandas writes leak the target of a sorted table.
    if index := [name for name in names if _ROW_INDEX_PATTERN.fullmatch(name) and name not in (*targets, *drop)]:
        warnings.warn(f"Ignoring the row index {', '.join(map(repr, index))}. To use it, give it a name.", stacklevel=2)
    if not (inputs := [name for name in names if name not in (*targets, *drop, *index)]):
        raise InputError(f"The table has no column to predict from, besides {', '.join(map(repr, names))}.")
    return inputs


class PartitionSums(NamedTuple):
    statistics: GramStatistics
    hashes: Array  # the smallest row hashes

    def __add__(self, other: Any) -> "PartitionSums":
        return PartitionSums(
            self.statistics + other.statistics, select_smallest_hashes(np.append(self.hashes, other.hashes))
        )


@dataclass(frozen=True)
class RowEncoder:
    """Encodes an Arrow table as training rows and their hashes."""

    schema: Schema
    targets: list[str]
    classes: Array | None
    excluded_hashes: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def __call__(self, table: Any) -> tuple[Dataset, Array]:
        X, y = self.schema.encode_table(to_table(table)), table.select(self.targets)
        if self.classes is None:
            Y = key = read_targets(y, len(y)).values
        elif not len(y):
            Y, key = np.empty((0, len(self.classes))), np.empty(0)
        else:
            name = self.targets[0]
            labels = read_labels(
                pa.table({name: cast_labels(self.classes, conversion.combine_chunks(y.column(0)), name)}), len(y)
            )
            Y = np.asarray(labels.classes[:, None] == self.classes, float)[labels.codes]
            key = Y.argmax(axis=1)
        rows, hashes = Dataset(X, Y, np.ones(len(X))), compute_row_hashes(X, key)
        is_included = ~np.isin(hashes, self.excluded_hashes) if len(self.excluded_hashes) else slice(None)
        return rows.select_rows(is_included), hashes[is_included]

    def compute_sums(
        self, compute_statistics: StatisticsFunction, max_tile_count: int | None, table: Any, workers: WorkerPool
    ) -> PartitionSums:
        rows, hashes = self(table)
        return PartitionSums(
            accumulate_tiles(compute_statistics, rows, workers, max_tile_count), select_smallest_hashes(hashes)
        )


@dataclass
class OutOfCoreData:
    """The rows of a source that are not in the in-memory sample, and the memory budget."""

    scan: TableScan
    targets: list[str]
    budget: MemoryBudget | None
    excluded_indices: Array | None = None  # rows of the sample whose copies must not be trained on
    sample: Any = None
    hashes: Array = field(default_factory=lambda: np.empty(0, np.int64))  # filled by a pass

    def update_config(self, config: FitConfig, schema: Schema, classes: Array | None) -> FitConfig:
        if self.budget is not None:
            preset = replace(config.preset, max_centers=self.budget.center_count)
            config = replace(config, preset=preset, max_concurrent_tiles=self.budget.tile_count)
        if not self.scan.unsampled_row_count:
            return config
        for column in schema.columns:
            if len(column.categories) > max(len(self.sample) / 10, FEATURES.max_indicators):
                hint = "Their target encoding uses the sample alone. Increase `memory` for a larger one."
                warnings.warn(f"Column {column.name!r} has {len(column.categories):,} categories. {hint}", stacklevel=2)
        encoder = RowEncoder(schema, self.targets, classes)
        if self.excluded_indices is not None:
            encoder = replace(encoder, excluded_hashes=encoder(self.sample.take(self.excluded_indices))[1])

        def sum_external_rows(compute_statistics: StatisticsFunction) -> GramStatistics:
            sums: PartitionSums = self.scan.sum_unsampled_rows(
                partial(encoder.compute_sums, compute_statistics, config.max_concurrent_tiles),
                config.workers,
                config.progress,
            )
            self.hashes = sums.hashes
            return sums.statistics

        return replace(config, external_rows=ExternalRows(self.scan.unsampled_row_count, sum_external_rows))


def warn_of_outliers(row_indices: Sequence[int], out_of_core: OutOfCoreData | None) -> None:
    """Issue an `OutlierWarning`. With `out_of_core`, `row_indices` refer to its sample."""
    if row_indices:
        create_warning = out_of_core.scan.create_outlier_warning if out_of_core else OutlierWarning
        warnings.warn(create_warning(row_indices), stacklevel=4)


class TrainingSource(NamedTuple):
    X: Any  # typed Arrow tables of the sample
    y: Any
    is_classification: bool
    out_of_core: OutOfCoreData


@contextmanager
def open_training_source(
    source: Any,
    read_options: ReadOptions,
    open_config: Callable[[], Any],
    target: str | Sequence[str],
    task: str,
    *,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    memory: float | None = DEFAULT_MEMORY_GB,
    scheduler: Any = None,
    seed: int = 0,
    extra_columns: Sequence[str] = (),
) -> Iterator[TrainingSource]:
    """Read and type a sample of `source` that fits in `memory` gigabytes, or every row if `memory` is None.

    `open_config()` is a context manager for the fit's `FitConfig`. `extra_columns` are kept in the sample.
    """
    targets, drop, categorical = (
        [value] if isinstance(value, str) else list(dict.fromkeys(value)) for value in (target, drop, categorical)
    )
    labels = [*read_options.text_columns, *categorical, *targets * (task == "classification")]
    partitions = find_partitions(
        source,
        replace(read_options, expected_names=[*targets, *drop, *categorical, *extra_columns], text_columns=labels),
    )
    with open_execution_backend(scheduler, is_dask_frame=partitions[0][1] is not None) as backend:
        names, row_offsets, row_bytes, partitions = inspect_partitions(partitions, backend)
        to_table(pa.table([[]] * len(names), names)).find_columns([*categorical, *extra_columns])
        inputs, row_count = select_input_columns(names, targets, drop), int(row_offsets[-1])
        label = targets[0] if task != "regression" and len(targets) == 1 else None
        sampler = RowSampler(list(dict.fromkeys([*inputs, *targets, *extra_columns])), label, 1.0, seed)

        def plan_sample(
            feature_count: int, output_count: int, sampler: RowSampler
        ) -> tuple[MemoryBudget | None, RowSampler]:
            with open_config() as config:
                if config.workers.device.name and not isinstance(backend, LocalBackend):
                    raise InputError("A GPU fit runs in this process. Use files with no scheduler, or device='cpu'.")
                if memory is None:
                    return None, sampler
                budget = compute_memory_budget(
                    check_positive_scalar("memory", memory),
                    config,
                    TableSize(row_count, row_bytes, len(inputs), feature_count, output_count),
                )
            if budget.row_count < row_count and config.penalty is not None:
                raise InputError(
                    f"Only ridge can sum over rows, and {row_count:,} do not fit in memory. Raise `memory`."
                )
            return budget, replace(sampler, fraction=min(budget.row_count / max(row_count, 1), sampler.fraction))

        def type_sample(sample: Any, scan: TableScan) -> tuple[Any, Any, bool]:
            with scan.locate_row_errors():
                has_text_file = any(
                    partition.path and not files.is_parquet(partition.path) for partition, _ in partitions
                )
                text_names = (
                    set(inputs)
                    if has_text_file
                    else {name for partition, _ in partitions for name, _ in partition.hive_columns}
                )
                y, is_classification = infer_target(sample.select(targets), task)
                return files.infer_column_types(sample.select(inputs), categorical, text_names), y, is_classification

        sample, scan = take_sample(partitions, row_offsets, backend, plan_sample(len(inputs), len(targets), sampler)[1])
        X, y, is_classification = type_sample(sample, scan)
        # A file or chunk in which a category column looked like numbers or dates had its text rewritten.
        rewritten = [name for name in FileFormat.from_tables(sample).rewritten_columns if name in inputs]
        if labels := [name for name in rewritten if pa.types.is_dictionary(X[name].type)]:
            partitions = [
                (replace(p, options=replace(p.options, text_columns=[*p.options.text_columns, *labels])), f)
                for p, f in partitions
            ]
            categorical = [*categorical, *labels]
            sample, scan = take_sample(partitions, row_offsets, backend, scan.sampler)
            X, y, is_classification = type_sample(sample, scan)
        # The budget is recomputed, now that the categories and the classes are known.
        category_counts = (len(column.unique()) if pa.types.is_dictionary(column.type) else 1 for column in X.columns)
        feature_count = sum(min(count, FEATURES.max_indicators + 1) for count in category_counts)
        output_count = len(y.column(0).unique()) if is_classification else len(targets)
        budget, sampler = plan_sample(
            feature_count, output_count, replace(scan.sampler, label_column=label if is_classification else None)
        )
        if sampler.fraction < 1 and sampler != scan.sampler:
            sample, scan = scan.reduce_sample(sample, sampler)
            task = "classification" if is_classification else "regression"
            X, y, is_classification = type_sample(sample, scan)
        with scan.locate_row_errors():
            yield TrainingSource(X, y, is_classification, OutOfCoreData(scan, targets, budget, sample=sample))
