"""Detection of training rows among test rows, and of duplicates that arise by chance, from row hashes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, hstack
from scipy.special import bdtrc

from widefit.data.hashing import EXACT_BITS, compute_exact_hashes, compute_float32_hashes, compute_row_hashes
from widefit.utils.arrays import Array, generate_slices, to_dense
from widefit.utils.errors import TrainingOverlapError

_MAX_HASH_COUNT = 2**16
_MAX_HASH = 2**63 - 1
_CHANCE_MATCH_RATE = 0.002  # tolerated even if no training row repeats
_OVERLAP_HINT = "A certificate or a report requires rows that the model was not trained on."


def select_smallest_hashes(hashes: Array) -> Array:
    """Return the sorted smallest hashes, which are all that `ExactRowHashes.from_hashes` needs of external rows."""
    return np.sort(hashes)[: 2 * _MAX_HASH_COUNT]


def _count_runs(sorted_hashes: Array) -> tuple[Array, float]:
    """Return the distinct hashes, and the fraction of `sorted_hashes` that occur more than once."""
    is_first = np.append(True, sorted_hashes[1:] != sorted_hashes[:-1])[: len(sorted_hashes)]
    singleton_count = np.count_nonzero(is_first & np.append(is_first[1:], True))
    return sorted_hashes[is_first], (len(sorted_hashes) - singleton_count) / max(len(sorted_hashes), 1)


def _reject_excess_matches(hashes: Array, training_hashes: Array, duplicate_fraction: float, min_rate: float) -> None:
    """Raise `TrainingOverlapError` if a one-sided binomial test finds more matches than duplicates explain."""
    is_match = np.isin(hashes, training_hashes)
    expected_rate = max(
        duplicate_fraction + (1 - duplicate_fraction) * (_CHANCE_MATCH_RATE + duplicate_fraction / 2), min_rate
    )
    match_count = len(np.unique(hashes[is_match]))  # duplicates of one row are not independent matches
    if match_count and bdtrc(match_count - 1, len(np.unique(hashes)), expected_rate) < 1e-3:
        raise TrainingOverlapError(
            f"About {is_match.mean():.0%} of these rows were in the model's training data, of which "
            f"{duplicate_fraction:.0%} are duplicates. {_OVERLAP_HINT}"
        )


def _is_resolved_by_float32(X: Any, Y: Array) -> bool:
    """Return False if the rows differ mainly in columns, such as epoch seconds, whose values float32 would merge."""
    step = 1 + X.shape[0] // max(2**20 // X.shape[1], 100)
    X, Y = to_dense(X[::step]), Y[::step]
    with np.errstate(over="ignore"):
        rounding_error = np.fmax.reduce(np.abs(X - X.astype(np.float32)), axis=0)
    is_lossy = rounding_error > 1e-5 * (np.fmax.reduce(X, axis=0) - np.fmin.reduce(X, axis=0))
    return not is_lossy.any() or len(np.unique(compute_float32_hashes(X[:, ~is_lossy], Y))) > 0.9 * len(X)


class ExactRowHashes(NamedTuple):
    """A bottom-k sketch of the training rows: their smallest hashes, which are a uniform sample."""

    hashes: Array
    max_hash: int  # every training row with a hash up to this is in `hashes`
    duplicate_fraction: float  # the fraction of the training rows that have a duplicate
    # The same after rounding to float32, or None if `hashes` are float32 hashes, as in format 1.
    float32_duplicate_fraction: float | None = None
    group_hashes: Array | None = None  # of the training rows' group labels, if those were given

    @classmethod
    def from_hashes(cls, hashes: Array, external_hashes: Array | None = None) -> "ExactRowHashes":
        """Build the sketch from `compute_row_hashes` and, for out-of-core rows, their `select_smallest_hashes`."""
        max_hash = _MAX_HASH
        if external_hashes is not None:
            if len(external_hashes) == 2 * _MAX_HASH_COUNT:
                max_hash = int(external_hashes[-1])
            hashes = np.append(hashes[hashes <= max_hash], external_hashes)
        hashes = np.sort(hashes)
        distinct, duplicate_fraction = _count_runs(hashes)
        if len(distinct) > _MAX_HASH_COUNT:
            max_hash = int(distinct[_MAX_HASH_COUNT - 1])
        return cls(
            distinct[:_MAX_HASH_COUNT].copy(), max_hash, duplicate_fraction, _count_runs(hashes >> EXACT_BITS)[1]
        )

    def check_overlap(self, X: Any, Y: Array, min_rate: float = 0) -> str:
        """Raise `TrainingOverlapError` if encoded rows match training rows more often than chance explains.

        The tolerated match rate follows from `duplicate_fraction`, and is at least `min_rate`. Returns the text of the
        certificate's assumption about overlap.
        """
        hashes = (compute_float32_hashes if self.float32_duplicate_fraction is None else compute_row_hashes)(X, Y)
        sampled_hashes = hashes[hashes <= self.max_hash]
        _reject_excess_matches(sampled_hashes, self.hashes, self.duplicate_fraction, min_rate)
        if self.float32_duplicate_fraction is not None and _is_resolved_by_float32(X, Y):
            _reject_excess_matches(
                sampled_hashes >> EXACT_BITS, self.hashes >> EXACT_BITS, self.float32_duplicate_fraction, min_rate
            )
        if self.duplicate_fraction > 0.5:
            return "The rows are not training rows. Those repeat so often that this could not be checked."
        row_count = len(sampled_hashes)
        return f"The rows are not training rows. A search for exact copies, in {row_count:,} of them, found no excess."


class QuantizedRowHashes(NamedTuple):
    """Hashes of the training rows on a coarse grid, which also match rows that a spreadsheet has rounded."""

    row_hashes: ExactRowHashes
    bin_widths: Array  # (column_count + target_count,)
    collision_probability: float  # that a new row is in some training row's bin, if columns are independent

    @classmethod
    def from_rows(cls, X: Any, Y: Array) -> "QuantizedRowHashes | None":
        """Hash encoded training rows. Returns None for a sparse table or more than 1,000 columns."""
        if not isinstance(X, np.ndarray) or X.shape[1] > 1000:
            return None
        sample = np.nan_to_num(np.column_stack([X[:: 1 + len(X) // 2000], Y[:: 1 + len(X) // 2000]]))
        bin_widths = np.ptp(np.quantile(sample, [0.1, 0.9], axis=0), axis=0) / 200
        bin_widths = np.where(bin_widths > 0, bin_widths, np.inf)
        bin_counts = (len(np.unique(column)) for column in _quantize_values(sample, bin_widths).T[: X.shape[1]])
        collision_probability = min(len(X) * np.prod([1 / min(count, 100) for count in bin_counts]), 1.0)
        row_hashes = ExactRowHashes.from_hashes(cls._compute_hashes(X, Y, bin_widths))
        return cls(
            row_hashes._replace(float32_duplicate_fraction=None),
            np.nan_to_num(bin_widths),
            float(collision_probability),
        )

    @staticmethod
    def _compute_hashes(X: Array, Y: Array, bin_widths: Array) -> Array:
        column_count, Y = X.shape[1], Y.reshape(len(X), -1)
        tiles = generate_slices(len(X), 1 + 2**18 // column_count)
        quantized = (
            (_quantize_values(X[rows], bin_widths[:column_count]), _quantize_values(Y[rows], bin_widths[column_count:]))
            for rows in tiles
        )
        return np.concatenate([compute_float32_hashes(*tile) for tile in quantized])

    def check_overlap(self, X: Any, Y: Array) -> None:
        """Raise `TrainingOverlapError` if encoded rows share bins with training rows more often than by chance."""
        hashes = self._compute_hashes(to_dense(X), Y, self.bin_widths)
        is_match = np.isin(
            sampled_hashes := np.unique(hashes[hashes <= self.row_hashes.max_hash]), self.row_hashes.hashes
        )
        expected_rate = 0.1 + 1.5 * self.row_hashes.duplicate_fraction + self.collision_probability
        if (
            expected_rate < 1
            and is_match.any()
            and bdtrc(is_match.sum() - 1, len(sampled_hashes), expected_rate) < 1e-4
        ):
            raise TrainingOverlapError(
                f"About {is_match.mean():.0%} of these rows equal the model's training data up to rounding. "
                f"{_OVERLAP_HINT}"
            )


def _quantize_values(values: Array, bin_widths: Array) -> Array:
    with np.errstate(over="ignore"):
        # The irrational offset keeps round numbers away from the bin edges.
        return np.asarray(np.floor((values / bin_widths).clip(-1e15, 1e15) + 0.381966))


def _count_column_values(matrix: Any) -> Iterator[Array]:
    """Yield the count of each distinct value, for each column of a CSC `matrix` that is not all zero."""
    for column in np.flatnonzero(np.diff(matrix.indptr)):
        values = matrix.data[matrix.indptr[column] : matrix.indptr[column + 1]]
        yield np.append(np.unique(values, return_counts=True)[1], matrix.shape[0] - len(values))


def has_chance_duplicates(X: Any, Y: Array) -> bool:
    """Return whether the columns have so few values that independent rows would often be equal. `X` may be sparse."""
    row_count = len(Y)
    X, Y = X[:: 1 + row_count // 5000], Y[:: 1 + row_count // 5000]
    distinct_count = len(np.unique(compute_exact_hashes(X, Y)))
    # If one target alone identifies the distinct rows, equal rows are true duplicates.
    if distinct_count >= 30 and any(len(np.unique(column)) > 0.9 * distinct_count for column in Y.T):
        return False
    matrix = hstack([csc_array(X), csc_array(Y)], format="csc")
    matrix.eliminate_zeros()
    collision_rates = [(c * (c - 1)).sum() / max(len(Y) * (len(Y) - 1), 1) for c in _count_column_values(matrix)]
    return bool(row_count * np.prod(collision_rates) > 0.05)
