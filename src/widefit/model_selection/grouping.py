"""Partition of the rows into independent groups, from group labels and exact duplicates."""

from typing import Any, NamedTuple

import joblib
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

from widefit.data import conversion
from widefit.data.fingerprints import has_chance_duplicates
from widefit.data.hashing import compute_exact_hashes, hash_labels
from widefit.data.table import is_frame, to_array, to_table
from widefit.model_selection.sample import LabeledSample, make_indexable
from widefit.utils.arrays import Array
from widefit.utils.device import is_tensor
from widefit.utils.errors import InputError, RowError

_GROUP_ASSUMPTION = "Whole groups are sampled independently, and the statements are about a random row of a new group."


def _read_key_column(keys: Any, row_count: int, name: str) -> Any:
    """Return the parameter `name`, "groups" or "time", as an Arrow array without missing values."""
    keys = make_indexable(keys)
    if not is_frame(keys):
        keys = keys.to_frame() if hasattr(keys, "to_frame") else to_array(keys).reshape(-1, 1)
    table = to_table(keys)
    if table.row_count != row_count or len(table.column_names) != 1:
        raise InputError(f"`{name}` must have one value for each of the {row_count:,} rows.")
    values = table.get_column(0)
    if pa.types.is_dictionary(values.type) or conversion.is_text(values.type):
        values = conversion.to_text(values)
    if name == "time" and conversion.is_text(values.type):
        values = conversion.parse_text_column(values, name, False, in_utc=True)
        if conversion.is_text(values.type):
            raise InputError(
                "`time` contains text, whose order is ambiguous. Use numbers, or dates like 2024-12-31 23:59:00."
            )
    for row in np.flatnonzero(values.is_null(nan_is_null=True))[:1]:
        raise RowError(int(row), f"`{name}` is missing. Remove the row, or provide a value.")
    return values


def _rank_values(values: Any) -> Array:
    return np.asarray(pc.rank(values, tiebreaker="dense"), np.int64) - 1


def read_times(time: Any, row_count: int) -> Array | None:
    """Return each row's index among the sorted distinct times, or None if `time` is None."""
    return None if time is None else _rank_values(_read_key_column(time, row_count, "time"))


class GroupLabels(NamedTuple):
    """The parsed `groups` parameter."""

    codes: Array  # each row's index among the distinct labels
    hashes: Array | None  # of each row's label; None for a `range`, which only declares the rows independent

    @property
    def are_singletons(self) -> bool:
        return bool(self.codes.max() + 1 == len(self.codes))

    def select_rows(self, row_indices: Array) -> "GroupLabels":
        codes = np.unique(self.codes[row_indices], return_inverse=True)[1]
        return GroupLabels(codes, None if self.hashes is None else self.hashes[row_indices])


def read_groups(groups: Any, row_count: int) -> GroupLabels | None:
    """Parse the `groups` parameter, or return None if it is None."""
    if groups is None:
        return None
    codes = _rank_values(values := _read_key_column(groups, row_count, "groups"))
    if isinstance(groups, range):
        return GroupLabels(codes, None)
    labels = conversion.to_category_text(values.take(np.unique(codes, return_index=True)[1])).fill_null("")
    return GroupLabels(codes, hash_labels(labels.to_pylist())[codes])


class IndependentGroups(NamedTuple):
    """A partition of the rows into independent groups, which are numbered in random order."""

    row_groups: Array  # (row_count,): each row's group index
    representatives: Array  # (group_count,): the index of one random row of each group
    assumptions: tuple[str, ...]
    is_grouped: bool  # whether a group label occurs in several rows

    @property
    def group_count(self) -> int:
        return len(self.representatives)


def _encode_objects(X: Any) -> Array:
    """Return a column of codes for inputs that are not a table, such as documents. Equal rows have equal codes."""
    rows: Any = np.asarray(X, object) if is_frame(X) else to_array(X) if is_tensor(X) else X
    digests = [joblib.hash(row) for row in (rows.tocsr() if hasattr(rows, "tocsr") else rows)]
    return np.unique(digests, return_inverse=True)[1][:, None].astype(float)


def _find_duplicates(sample: LabeledSample) -> tuple[Array, tuple[str, ...]]:
    """Return the index of the first row equal to each row, and the resulting assumptions.

    A row that is very frequent, or that repeats by chance, is treated as independent and maps to itself.
    """
    row_indices, is_table = np.arange(len(sample.Y)), sample.encoded is not None
    hashes = compute_exact_hashes(sample.encoded if is_table else _encode_objects(sample.X), sample.Y)
    _, first_indices, codes, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    if len(counts) == len(row_indices):
        return row_indices, ()
    is_frequent = counts >= max(5 * np.median(counts), 0.005 * len(row_indices))
    is_by_chance = has_chance_duplicates(sample.encoded, sample.Y) if is_table else len(counts) < 30
    if (is_frequent | (counts == 1)).all() or is_by_chance:
        return row_indices, ("Rows that are exactly equal were sampled independently. They are not copies.",)
    originals = np.where(is_frequent[codes], row_indices, first_indices[codes])
    copy_count = (originals != row_indices).sum()
    return originals, (
        f"{copy_count:,} exact copies are excluded, so the statements are about rows that are not copies.",
    )


def find_independent_groups(
    sample: LabeledSample, groups: GroupLabels | None, rng: np.random.Generator
) -> IndependentGroups:
    """Merge the rows that have the same group label or are exact copies.

    If every label in `groups` is distinct, all rows are declared independent, including copies.
    """
    row_count, (keys, assumptions) = len(sample.Y), _find_duplicates(sample)
    is_grouped = groups is not None and not groups.are_singletons
    if groups is not None and is_grouped:
        edges = groups.codes, groups.codes[keys]
        graph = coo_array((np.ones(row_count), edges), shape=(groups.codes.max() + 1,) * 2)
        keys, assumptions = connected_components(graph, directed=False)[1][groups.codes], (_GROUP_ASSUMPTION,)
    elif groups is not None:
        keys, assumptions = groups.codes, ()
    shuffled = rng.permutation(row_count)
    _, first_indices, codes = np.unique(keys[shuffled], return_index=True, return_inverse=True)
    order, row_groups = rng.permutation(len(first_indices)), np.empty(row_count, int)
    row_groups[shuffled] = np.argsort(order)[codes]
    return IndependentGroups(row_groups, shuffled[first_indices[order]], assumptions, is_grouped)


def route_groups(estimator: Any, groups: GroupLabels | None, independent_groups: IndependentGroups) -> dict[str, Array]:
    """Return the fit parameters that pass the groups to an estimator that cross-validates."""
    if groups is None:
        return {}
    if get_config()["enable_metadata_routing"]:
        accepts_groups = get_routing_for_object(estimator).consumes("fit", ["groups"])
    else:
        accepts_groups = hasattr(estimator, "cv") and hasattr(estimator, "refit")  # a hyperparameter search
    return {"groups": independent_groups.row_groups} if accepts_groups else {}
