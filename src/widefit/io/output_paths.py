"""Validation of an output path before the computation that fills it."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from widefit.io.sources import find_files
from widefit.utils.errors import InputError
from widefit.utils.files import PathLike, check_writable


def _stat_inputs(sources: Sequence[PathLike], model_path: PathLike | None) -> Iterator[os.stat_result]:
    if model_path is not None and os.path.exists(model_path):
        yield os.stat(model_path)
    for path, _ in find_files(sources):
        with suppress(OSError):  # reported when the input is read
            yield os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()


def check_output_path(path: PathLike, *sources: PathLike, model_path: PathLike | None = None) -> None:
    """Check that a file can be written and is not an input, so that a long job does not fail at its end.

    Parameters
    ----------
    path : path-like
        The output file.
    *sources : path-like
        The input tables: files, directories, globs, or `"-"` for standard input. Links are followed.
    model_path : path-like, optional
        An input model file. It is not expanded as a glob, and need not exist.

    Raises
    ------
    InputError
        If `path` is a directory, is in a directory that does not exist, or is one of the inputs.
    PermissionError
        If `path` is read-only.
    """
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a directory that exists.")
    if path.exists() and any(os.path.samestat(path.stat(), status) for status in _stat_inputs(sources, model_path)):
        raise InputError(f"{path} is an input of this command. Choose another file for the output.")
    check_writable(path)
