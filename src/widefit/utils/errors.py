"""Exceptions and warnings. Each message names the cause and how to correct it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

MAX_LISTED_ROWS = 20


class WidefitError(ValueError):
    """Base class of the exceptions that widefit raises. It is a `ValueError`."""


class InputError(WidefitError):
    """A table, target or parameter is invalid."""


class RowError(InputError):
    """A value in one row is invalid.

    Parameters
    ----------
    row : int
        Zero-based index of the row. The CLI converts it to a row number in the file.
    message : str
        The cause and how to correct it, without the row index.
    """

    def __init__(self, row: int, message: str) -> None:
        super().__init__(row, message)
        self.row, self.message = row, message

    def __str__(self) -> str:
        return f"In row {self.row} (counting from 0), {self.message}"


@contextmanager
def remap_row_errors(row_indices: Any) -> Iterator[None]:
    """Report a `RowError` about row i of a subset as an error about row `row_indices[i]` of the whole table."""
    try:
        yield
    except RowError as error:
        raise RowError(int(row_indices[error.row]), error.message) from None


class CellParseError(RowError):
    """The text of a cell cannot be parsed as the type of its column."""


class TrainingOverlapError(InputError):
    """Rows that must be independent of the training data are training rows."""


class CellTypeError(InputError, TypeError):
    """A cell holds an object that is not a number, string, boolean or date."""


class ModelFileError(WidefitError):
    """A model file is corrupt, was not written by widefit, or has a newer format."""


class SolveError(WidefitError):
    """The linear system for the output weights has no usable solution."""


class OutlierWarning(UserWarning):
    """Some training rows have extreme leave-one-out residuals. They are fitted like all other rows.

    Parameters
    ----------
    row_indices : sequence of int
        Zero-based indices of the suspected outliers in the training table.
    location : str or None, default=None
        Description of the rows, such as their row numbers in a file, that replaces the indices in the message.

    Attributes
    ----------
    row_indices : list of int
        Indices of all suspected outliers. The message lists at most 20.
    location : str or None
        The `location` argument.
    """

    def __init__(self, row_indices: Sequence[int], location: str | None = None) -> None:
        super().__init__(row_indices, location)
        self.row_indices, self.location = list(map(int, row_indices)), location

    def __str__(self) -> str:
        index_list = ", ".join(map(str, self.row_indices[:MAX_LISTED_ROWS]))
        unlisted_count = len(self.row_indices) - MAX_LISTED_ROWS
        return (
            f"Suspected outliers in the target: {self.location or f'rows {index_list} (counting from 0)'}"
            f"{f' and {unlisted_count:,} more' * (unlisted_count > 0)}. They were fitted like all other rows. "
            "If they are errors, correct or remove them and fit again."
        )
