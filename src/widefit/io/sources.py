"""Splitting files, directories, globs and Dask frames into partitions that can be read independently."""

import glob
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from widefit.data.table import to_table
from widefit.io import files
from widefit.io.format_inference import FormatNormalizer
from widefit.io.options import ReadOptions, match_column_names
from widefit.utils.errors import InputError, RowError

_PARTITION_ROW_COUNT = 2**18  # a Parquet partition ends with the row group that reaches this count


@dataclass(frozen=True)
class Partition:
    """A text file or workbook, some row groups of a Parquet file, or a partition of a Dask frame."""

    name: str
    path: Path | None = None
    row_groups: tuple[int, ...] | None = None
    row_offset: int = 0  # within the file
    row_count: int | None = None  # if known without reading
    hive_columns: tuple[tuple[str, str | None], ...] = ()  # Hive partition columns, as in year=2024/
    options: ReadOptions = field(default_factory=ReadOptions)
    content: bytes | None = field(default=None, repr=False)  # of a pipe
    expected_fingerprint: Any = None  # from the first pass

    def compute_fingerprint(self, frame: Any) -> Any:
        """Return a cheap value that changes if the partition's data does."""
        if self.path is not None:
            return None if self.content is not None else (self.path.stat().st_size, self.path.stat().st_mtime_ns)
        from pandas.util import hash_pandas_object

        return len(frame), zlib.crc32(hash_pandas_object(frame.iloc[::97].astype(str), index=False).to_numpy())

    def read_table_pairs(self, frame: Any = None, columns: list[str] | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield at least one (raw, normalized) pair of Arrow tables, of a few megabytes each.

        `frame` holds the rows of a Dask partition. The normalized table has the expected column names. If `columns` is
        given, it has only those, with canonical numbers, dates and categories.
        """
        if self.expected_fingerprint is not None and self.expected_fingerprint != self.compute_fingerprint(frame):
            raise InputError(f"{self.name} changed between two passes. Fit on a copy, or `persist` a Dask frame first.")
        with self._open_tables(frame) as (tables, separator):
            # A Hive column is constant in a file, so its type can only be inferred across all files.
            options = replace(
                self.options, text_columns=[*self.options.text_columns, *(name for name, _ in self.hive_columns)]
            )
            normalizer, batch_offset = FormatNormalizer(options, separator, lambda: self.read_tables(frame)), 0
            for table in tables:
                for name, value in self.hive_columns:
                    if name not in table.column_names:
                        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
                normalized = table.rename_columns(
                    match_column_names(table.column_names, [*self.options.expected_names, *(columns or ())])
                )
                try:
                    if columns is not None:
                        normalized = normalizer(normalized.select(to_table(normalized).find_columns(columns)))
                except RowError as error:
                    raise self.locate_row_error(error, batch_offset) from None
                except InputError as error:
                    raise InputError(f"{self.name}: {error}") from None
                batch_offset += len(table)
                yield table, normalized

    def read_tables(self, frame: Any = None, columns: list[str] | None = None) -> Iterator[Any]:
        """Yield the normalized tables of `read_table_pairs`."""
        return (normalized for _, normalized in self.read_table_pairs(frame, columns))

    def _open_tables(self, frame: Any) -> AbstractContextManager[files.TableStream]:
        if self.path is not None:
            return files.open_table(self.path, self.name, self.options, self.row_groups, self.content)
        table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
        return nullcontext(files.TableStream(iter([table]), None))

    def locate_row_error(self, error: RowError, batch_offset: int) -> InputError:
        """Name the file and row of an error in the batch that starts at row `batch_offset` of this partition."""
        return InputError(f"In {self.describe_row(batch_offset + error.row)}, {error.message}")

    def describe_row(self, index: int) -> str:
        """Describe the position in the file of this partition's row `index`."""
        return f"row {self.row_offset + index + 1} below the header of {self.name}"


def _list_files(source: Path) -> list[tuple[Path, tuple[str, ...]]]:
    """Return each file with the directories between `source` and it. Names that start with . or _ are metadata."""
    if source.is_dir():
        base, matches = source, [source]
    elif source.exists() or not glob.has_magic(str(source)):
        return [(source, ())]
    else:
        base = Path(*takewhile(lambda name: not glob.has_magic(name), source.parts))
        matches = list(map(Path, glob.glob(str(source), recursive=True)))
    paths = [match for match in matches if not match.is_dir()]
    for match in filter(Path.is_dir, matches):
        paths += [
            Path(directory, name)
            for directory, _, names in os.walk(match, onerror=_raise_error, followlinks=True)
            for name in names
        ]
    relative_paths = ((path, path.relative_to(base).parts) for path in sorted(paths))
    explicit_names = [name for name in source.parts if name[0] in "._"]
    hidden_prefixes = tuple({".", "_"} - {name[0] for name in explicit_names if glob.has_magic(name)})
    return [
        (path, names[:-1])
        for path, names in relative_paths
        if all(name in explicit_names or not name.startswith(hidden_prefixes) for name in names)
    ]


def _raise_error(error: OSError) -> None:
    raise error


def _parse_hive_columns(directories: tuple[str, ...]) -> tuple[tuple[str, str | None], ...]:
    """Return the decoded name and value of each Hive directory. Values stay text, so that 007 is not 7."""
    if not (segments := [directory for directory in directories if "=" in directory]):
        return ()
    from pyarrow.dataset import HivePartitioning, get_partition_keys

    names = list(dict.fromkeys(unquote(segment.partition("=")[0]) for segment in segments))
    partitioning, path = HivePartitioning(pa.schema(dict.fromkeys(names, pa.string()))), "/".join([*segments, ""])
    with files.translate_read_errors(path):
        values = get_partition_keys(partitioning.parse(path))
    return tuple((name, values[name]) for name in names)


def _split_file(path: Path, directories: tuple[str, ...], options: ReadOptions) -> Iterator[Partition]:
    if str(path) == "-" or (path.exists() and not path.is_file()):
        name, content = ("the input", sys.stdin.buffer.read()) if str(path) == "-" else (str(path), path.read_bytes())
        yield Partition(name, path, options=options, content=content)
        return
    partition = Partition(str(path), path.absolute(), hive_columns=_parse_hive_columns(directories), options=options)
    if not files.is_parquet(path):
        yield partition
        return
    from pyarrow.parquet import read_metadata

    with open(path, "rb") as stream, files.translate_read_errors(path):
        metadata = read_metadata(stream)
    row_offset, row_count, first_group = 0, 0, 0
    for group in range(metadata.num_row_groups):
        row_count += metadata.row_group(group).num_rows
        if row_count >= _PARTITION_ROW_COUNT and group + 1 < metadata.num_row_groups:
            yield replace(
                partition, row_groups=tuple(range(first_group, group + 1)), row_offset=row_offset, row_count=row_count
            )
            row_offset, row_count, first_group = row_offset + row_count, 0, group + 1
    yield replace(
        partition,
        row_groups=tuple(range(first_group, metadata.num_row_groups)),
        row_offset=row_offset,
        row_count=row_count,
    )


def find_files(source: Any) -> list[tuple[Path, tuple[str, ...]]]:
    """Return the distinct files of a path, directory, glob or list of those, each with its subdirectory names."""
    files_by_real_path: dict[str, tuple[Path, tuple[str, ...]]] = {}
    for pattern in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(pattern, str | os.PathLike):
            raise InputError(
                f"A {type(pattern).__name__} is not a file, directory, glob or Dask frame. For a table, use `fit`."
            )
        if not (matches := _list_files(Path(pattern))):
            raise InputError(f"There is no file in {os.fspath(pattern)}. Check the path.")
        files_by_real_path |= {os.path.realpath(pair[0]): pair for pair in matches}
    return list(files_by_real_path.values())


def find_partitions(source: Any, options: ReadOptions) -> list[tuple[Partition, Any]]:
    """Return each partition with its delayed frame, which is None unless `source` is a Dask frame."""
    if hasattr(source, "to_delayed"):
        return [
            (Partition(f"partition {index}", options=options), frame) for index, frame in enumerate(source.to_delayed())
        ]
    return [(partition, None) for pair in find_files(source) for partition in _split_file(*pair, options)]
