"""Features: numbers without missing values, each computed from one column of an encoded table."""

from dataclasses import dataclass, replace

import numpy as np

from widefit.network.imputation import GaussianImputer
from widefit.utils.arrays import Array, to_dense
from widefit.utils.jit import jit_compile

# The kinds of feature, as functions of the column's value x and the feature parameter s. Model files store the codes.
VALUE = 0  # x
MISSING_INDICATOR = 1  # 1 if x is missing, else 0
CATEGORY_INDICATOR = 2  # 1 if x is category s, else 0
LOOKUP = 3  # the value of key x in lookup table s, or 0 if the key is absent
PHASE = 4  # x mod s: the time of day or of year
WEEKDAY = 5  # 0 on Monday to 6 on Sunday, for x in days since 1970
STEP = 6  # 1 if x is above s, else 0
FEATURE_KINDS = (VALUE, MISSING_INDICATOR, CATEGORY_INDICATOR, LOOKUP, PHASE, WEEKDAY, STEP)


@dataclass(frozen=True)
class Features:
    """Feature definitions. The first four arrays have shape (feature_count,).

    Lookup table s is the slice lookup_offsets[s] : lookup_offsets[s + 1] of `lookup_keys` and `lookup_values`.
    """

    column_indices: Array
    kinds: Array
    feature_parameter: Array
    fill_values: Array  # the feature's value where x is missing
    lookup_offsets: Array
    lookup_keys: Array  # increasing within each table
    lookup_values: Array
    imputer: GaussianImputer | None = None  # overrides `fill_values` in its columns, except for missing indicators

    def __len__(self) -> int:
        return len(self.column_indices)

    def __call__(self, X: Array, imputed: Array | None = None) -> Array:
        """Compute the features: (row_count, column_count) -> (row_count, feature_count).

        `imputed` is `imputer.impute_missing(X)`, if the caller has computed it.
        """
        X = to_dense(X)
        if imputed is None:
            imputed = self.imputer.impute_missing(X) if self.imputer else X
        F = compute_features(
            imputed,
            self.column_indices,
            self.kinds,
            self.feature_parameter,
            self.fill_values,
            self.lookup_offsets,
            self.lookup_keys,
            self.lookup_values,
        )
        if imputed is not X:
            F[:, self.kinds == MISSING_INDICATOR] = np.isnan(X[:, self.column_indices[self.kinds == MISSING_INDICATOR]])
        return F

    def compute_derivatives(self, imputed: Array) -> Array:
        """Differentiate each feature with respect to its imputed column. The shape is (row_count, feature_count)."""
        is_differentiable: Array = np.isin(self.kinds, (VALUE, PHASE)) & ~np.isnan(imputed[:, self.column_indices])
        return is_differentiable

    def select_features(self, indices: Array) -> "Features":
        """Return the features at `indices`, which may be a mask."""
        return replace(
            self,
            column_indices=self.column_indices[indices],
            kinds=self.kinds[indices],
            feature_parameter=self.feature_parameter[indices],
            fill_values=self.fill_values[indices],
        )

    def find_indices(self, subset: "Features") -> Array:
        """Return the index of each feature of `subset` among these features."""
        all_keys, subset_keys = (
            zip(f.column_indices.tolist(), f.kinds.tolist(), f.feature_parameter.tolist(), strict=True)
            for f in (self, subset)
        )
        indices_by_key = {key: index for index, key in enumerate(all_keys)}
        return np.array([indices_by_key[key] for key in subset_keys])

    def sum_by_column(self, values: Array, column_count: int) -> Array:
        """Sum each column's features: (row_count, target_count, feature_count) -> (..., column_count)."""
        out = np.zeros((column_count, *values.shape[1::-1]))
        np.add.at(out, self.column_indices, values.T)
        return out.T


def build_identity_features(column_count: int) -> Features:
    """Build one VALUE feature per column, for a table without missing values."""
    zeros, empty, kinds = np.zeros(column_count), np.empty(0), np.full(column_count, VALUE)
    return Features(np.arange(column_count), kinds, zeros, zeros, np.zeros(1, np.int64), empty, empty)


@jit_compile()
def compute_features(
    X: Array,
    column_indices: Array,
    kinds: Array,
    feature_parameter: Array,
    fill_values: Array,
    lookup_offsets: Array,
    lookup_keys: Array,
    lookup_values: Array,
) -> Array:
    """Compute the features of dense rows X from the arrays of `Features`, without its imputer."""
    out = np.empty((len(X), len(column_indices)))
    for i in range(len(X)):
        for f in range(len(column_indices)):
            x = X[i, column_indices[f]]
            if np.isnan(x):
                x = fill_values[f]
            elif kinds[f] == MISSING_INDICATOR:
                x = 0.0
            elif kinds[f] == CATEGORY_INDICATOR:
                x = 1.0 if x == feature_parameter[f] else 0.0
            elif kinds[f] == LOOKUP:
                low, high = lookup_offsets[int(feature_parameter[f])], lookup_offsets[int(feature_parameter[f]) + 1]
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if lookup_keys[middle] <= x else (low, middle)
                x = lookup_values[low] if lookup_keys[low] == x else 0.0
            elif kinds[f] == PHASE:
                x = x % feature_parameter[f]
            elif kinds[f] == WEEKDAY:
                x = np.floor(x + 3) % 7
            elif kinds[f] == STEP:
                x = 1.0 if x > feature_parameter[f] else 0.0
            out[i, f] = x
    return out
