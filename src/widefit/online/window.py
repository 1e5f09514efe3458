"""A ring buffer of the most recent rows of a stream and their prequential predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from widefit.utils.arrays import Array

WINDOW_SIZE = 8192


@dataclass
class SlidingWindow:
    """Row t of the stream is row t mod `WINDOW_SIZE` of each array. The arrays grow to that size on demand."""

    X: Array  # (capacity, column_count), encoded
    Y: Array  # (capacity, target_count)
    predictions: Array  # (capacity, target_count)
    base_predictions: Array  # the base model's contribution to `predictions`, or 0
    row_count: int = 0  # of the whole stream

    @classmethod
    def create_empty(cls, column_count: int, target_count: int) -> Self:
        """Create a window with no rows."""
        shape = (0, target_count)
        return cls(np.empty((0, column_count)), np.empty(shape), np.empty(shape), np.empty(shape))

    def resize_arrays(self, capacity: int, column_count: int, target_count: int) -> None:
        """Enlarge the arrays. In the stored rows, new columns are missing and new targets are 0."""
        row_padding = (0, capacity - len(self.X))
        self.X = np.pad(self.X, (row_padding, (0, column_count - self.X.shape[1])), constant_values=np.nan)
        padding = (row_padding, (0, target_count - self.Y.shape[1]))
        self.Y = np.pad(self.Y, padding)
        self.predictions = np.pad(self.predictions, padding)
        self.base_predictions = np.pad(self.base_predictions, padding)

    def add_rows(self, X: Array, Y: Array, predictions: Array, base_predictions: Array | None) -> int:
        """Append rows that do not cross a multiple of `WINDOW_SIZE`, and return the new `row_count`."""
        indices = slice(self.row_count % WINDOW_SIZE, self.row_count % WINDOW_SIZE + len(X))
        if indices.stop > len(self.X):
            self.resize_arrays(min(2 * indices.stop, WINDOW_SIZE), X.shape[1], Y.shape[1])
        self.X[indices], self.Y[indices], self.predictions[indices] = X, Y, predictions
        if base_predictions is not None:
            self.base_predictions[indices] = base_predictions
        self.row_count += len(X)
        return self.row_count

    def get_indices_since(self, row: int) -> Array:
        """Return the buffer indices, oldest first, of the stored rows whose stream position is at least `row`."""
        return np.arange(max(row, self.row_count - WINDOW_SIZE, 0), self.row_count) % WINDOW_SIZE
