"""Sampling a table that does not fit in memory, and summing over the rows outside the sample.

A row is sampled if the hash of its global index is below the sampling fraction. The sample therefore does not depend on
how the table is partitioned, and is uniform even if the table is sorted.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widefit.data.schema import FileFormat
from widefit.io.options import match_column_names
from widefit.io.sources import Partition
from widefit.utils.arrays import Array
from widefit.utils.cluster import ExecutionBackend
from widefit.utils.errors import MAX_LISTED_ROWS, InputError, OutlierWarning, RowError
from widefit.utils.parallel import WorkerPool
from widefit.utils.progress import ProgressReporter

_MAX_CLASS_COUNT = 2000  # with more distinct values in a partition, the target is not stratified
_MAX_CHUNK_COUNT = 32  # in memory at once; Arrow's overhead per column chunk exceeds the size of a few sampled cells
_MIN_ROWS_PER_CLASS = 20  # in the sample


def _hash_row_indices(row_indices: Array, seed: int) -> Array:
    """Map row indices to uniform numbers in [0, 1), by SplitMix64."""
    x = (row_indices.astype(np.uint64) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    uniforms: Array = (x >> np.uint64(11)) / 2.0**53
    return uniforms


class SourceMetadata(NamedTuple):
    """The columns and size of a partitioned table."""

    column_names: list[str]
    row_offsets: Array  # the global index of each partition's first row, then the total row count
    row_bytes: float
    partitions: list[tuple[Partition, Any]]  # with fingerprints, so that a change between passes is detected


def _inspect_partition(workers: WorkerPool, partition: Partition, frame: Any) -> tuple[list[str], int, float, Any]:
    tables = partition.read_tables(frame)
    first = next(tables)
    row_count = len(first) + sum(map(len, tables)) if partition.row_count is None else partition.row_count
    return first.column_names, row_count, first.nbytes / max(len(first), 1), partition.compute_fingerprint(frame)


def inspect_partitions(partitions: list[tuple[Partition, Any]], executor: ExecutionBackend) -> SourceMetadata:
    """Count the rows of each partition, and check that all have the same columns, in any order."""
    headers, row_counts, row_sizes, fingerprints = zip(*executor.map_tasks(_inspect_partition, partitions), strict=True)
    for (partition, _), header in zip(partitions, headers, strict=True):
        if mismatched_names := sorted(set(match_column_names(header, headers[0])) ^ set(headers[0])):
            message = f"{partition.name} and {partitions[0][0].name} differ in column {mismatched_names[0]!r}."
            raise InputError(f"{message} Give all files the same columns.")
    fingerprinted = [
        (replace(partition, expected_fingerprint=fingerprint), frame)
        for (partition, frame), fingerprint in zip(partitions, fingerprints, strict=True)
    ]
    return SourceMetadata(headers[0], np.cumsum([0, *row_counts]), max(row_sizes), fingerprinted)


def _concatenate_tables(tables: list[Any]) -> Any:
    try:
        nonempty_tables = [table for table in tables if len(table)] or tables[:1]
        table = pa.concat_tables(nonempty_tables, promote_options="permissive").combine_chunks()
        return FileFormat.from_tables(*tables).attach_metadata(table)
    except pa.ArrowException as error:
        raise InputError(
            f"A column's type differs between files ({error}). Save them with the same column types."
        ) from error


def _filter_rows(table: Any, mask: Array) -> Any:
    """Filter rows, and drop the dictionary values that only the other rows use."""
    table = table.filter(mask)
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            table = table.set_column(
                index, field.name, table.column(index).cast(field.type.value_type).dictionary_encode()
            )
    return table


def _select_rare_class_rows(labels: Any, is_sampled: Array) -> Array | None:
    """Return a mask of the first unsampled rows that give each class its minimum, or None for too many labels."""
    codes = pc.dictionary_encode(labels.combine_chunks(), "encode").indices.fill_null(-1).to_numpy()
    distinct, codes = np.unique(codes, return_inverse=True)
    if len(distinct) > _MAX_CLASS_COUNT:
        return None
    order, min_row_count = (
        np.lexsort((~is_sampled, codes)),
        min(_MIN_ROWS_PER_CLASS, _MAX_CLASS_COUNT // max(len(distinct), 1)),
    )
    is_required = np.zeros(len(codes), bool)
    is_required[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order]) < min_row_count
    return is_required & ~is_sampled


@dataclass(frozen=True)
class RowSampler:
    """The sampling task, which is sent to the workers and so holds no data."""

    columns: list[str]
    label_column: str | None  # the column to stratify by, if it has few enough values
    fraction: float
    seed: int

    def __call__(self, workers: WorkerPool, partition: Partition, frame: Any, row_offset: int) -> tuple[Any, Array]:
        """Return a partition's sampled rows, including the first of each rare class, and their global indices."""
        chunks, is_stratified = [], self.label_column is not None
        for table in partition.read_tables(frame, self.columns):
            chunks.append(chunk := self.select_rows(table, row_offset + np.arange(len(table)), is_stratified))
            is_stratified, row_offset = chunk.is_stratified, row_offset + len(table)
            if len(chunks) == _MAX_CHUNK_COUNT:
                chunks = [self.merge_chunks(chunks)]
        return self.merge_chunks(chunks)[:2]

    def select_rows(self, table: Any, row_indices: Array, is_stratified: bool) -> "SampledChunk":
        """Sample from `table`, whose rows have the global indices `row_indices`."""
        is_sampled = _hash_row_indices(row_indices, self.seed) < self.fraction
        is_supplemental = (
            _select_rare_class_rows(table[self.label_column], is_sampled)
            if is_stratified and not is_sampled.all()
            else None
        )
        is_selected = is_sampled if is_supplemental is None else is_sampled | is_supplemental
        return SampledChunk(
            _filter_rows(table, is_selected),
            row_indices[is_selected],
            is_stratified and (is_supplemental is not None or bool(is_sampled.all())),
        )

    def merge_chunks(self, chunks: Sequence[Sequence[Any]]) -> "SampledChunk":
        """Concatenate (table, row indices) pairs, and drop the rows that rare classes no longer need."""
        table = _concatenate_tables([chunk[0] for chunk in chunks])
        row_indices = np.concatenate([chunk[1] for chunk in chunks])
        return self.select_rows(table, row_indices, self.label_column is not None)


class SampledChunk(NamedTuple):
    """Sampled rows with their global indices."""

    table: Any
    row_indices: Array
    is_stratified: bool  # whether the labels so far are few enough to stratify by


def _build_tasks(partitions: list[tuple[Partition, Any]], row_offsets: Array) -> list[tuple[Partition, Any, int]]:
    return [(*pair, int(row_offset)) for pair, row_offset in zip(partitions, row_offsets, strict=False)]


def _sum_partition(
    sampler: RowSampler,
    supplemental_indices: Array,
    summarize: Callable[[Any, WorkerPool], Any],
    workers: WorkerPool,
    partition: Partition,
    frame: Any,
    row_offset: int,
) -> Any:
    batch_offset, total = 0, None
    for table in partition.read_tables(frame, sampler.columns):
        row_indices = row_offset + batch_offset + np.arange(len(table))
        is_unsampled = _hash_row_indices(row_indices, sampler.seed) >= sampler.fraction
        batch_indices = np.flatnonzero(is_unsampled & ~np.isin(row_indices, supplemental_indices))
        try:
            summary = summarize(table.take(batch_indices), workers)
        except RowError as error:
            batch_error = RowError(int(batch_indices[error.row]), error.message)
            raise partition.locate_row_error(batch_error, batch_offset) from None
        batch_offset, total = batch_offset + len(table), summary if total is None else total + summary
    return total


@dataclass(frozen=True)
class TableScan:
    """A sampled table, with access to the rows outside the sample."""

    partitions: list[tuple[Partition, Any]]
    row_offsets: Array
    executor: ExecutionBackend
    sampler: RowSampler
    sample_row_indices: Array  # global indices, ascending

    @property
    def is_supplemental(self) -> Array:
        """Mask of the sample's rows that were added for a rare class, and so are not uniformly sampled."""
        return _hash_row_indices(self.sample_row_indices, self.sampler.seed) >= self.sampler.fraction

    def reduce_sample(self, sample: Any, sampler: RowSampler) -> tuple[Any, "TableScan"]:
        """Subsample `sample` with a sampler whose fraction is no larger, and return it with its scan."""
        table, row_indices, _ = sampler.merge_chunks([(sample, self.sample_row_indices)])
        return table, replace(self, sampler=sampler, sample_row_indices=row_indices)

    @property
    def unsampled_row_count(self) -> int:
        """Number of rows outside the sample."""
        return int(self.row_offsets[-1]) - len(self.sample_row_indices)

    def sum_unsampled_rows(
        self, summarize: Callable[[Any, WorkerPool], Any], workers: WorkerPool, progress: ProgressReporter
    ) -> Any:
        """Return the sum of `summarize` over batches that hold each unsampled row once."""
        tasks = _build_tasks(self.partitions, self.row_offsets)
        progress_callback = progress("Summing over the files", len(tasks))
        function = partial(_sum_partition, self.sampler, self.sample_row_indices[self.is_supplemental], summarize)
        return self.executor.sum_tasks(function, tasks, workers, progress_callback)

    def _describe_row(self, sample_index: int) -> str:
        partition_index = int(np.searchsorted(self.row_offsets, self.sample_row_indices[sample_index], "right")) - 1
        partition, _ = self.partitions[partition_index]
        return partition.describe_row(self.sample_row_indices[sample_index] - self.row_offsets[partition_index])

    def create_outlier_warning(self, sample_indices: Sequence[int]) -> OutlierWarning:
        """Create a warning with the rows' global indices, whose message names each row's file."""
        location = "; ".join(map(self._describe_row, sample_indices[:MAX_LISTED_ROWS]))
        return OutlierWarning(self.sample_row_indices[list(sample_indices)].tolist(), location)

    @contextmanager
    def locate_row_errors(self) -> Iterator[None]:
        """Convert a `RowError` in the sample to an `InputError` that names the file and row."""
        try:
            yield
        except RowError as error:
            raise InputError(f"In {self._describe_row(error.row)}, {error.message}") from None


def take_sample(
    partitions: list[tuple[Partition, Any]], row_offsets: Array, executor: ExecutionBackend, sampler: RowSampler
) -> tuple[Any, TableScan]:
    """Sample all partitions, and return the sample as an Arrow table with its scan."""
    table, row_indices, _ = sampler.merge_chunks(executor.map_tasks(sampler, _build_tasks(partitions, row_offsets)))
    return table, TableScan(partitions, row_offsets, executor, sampler, row_indices)
