"""Conditional-mean imputation among nearly collinear columns.

A model may depend, with a large weight, on a small difference between such columns. Imputing the median would violate
their linear relation, and that weight would amplify the error.
"""

from dataclasses import dataclass

import numpy as np

from widefit.utils.arrays import Array, generate_slices, to_dense

MAX_Z_SCORE = 1e15  # squares stay finite
_MIN_ROWS, _MAX_ROWS, _MAX_COLUMNS = 8, 2000, 1000
_MAX_UNEXPLAINED_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class GaussianImputer:
    """A Gaussian model of z = (x[columns] - mean) / scale. The scales make the diagonal of `precision` 1."""

    columns: Array
    mean: Array
    scale: Array
    precision: Array

    def __eq__(self, other: object) -> bool:
        """Compare by array identity. Loading creates one imputer per bank, but their arrays stay shared."""
        return isinstance(other, GaussianImputer) and self.precision is other.precision

    def __hash__(self) -> int:
        return id(self.precision)

    def _solve_masked(self, is_missing: Array, right_sides: Array) -> Array:
        """For each row, compute P[m, m]^-1 b[m] on its missing entries m, and 0 elsewhere.

        P is `precision`, and b is `right_sides`, of shape (row_count, len(columns), right_side_count).
        """
        solution, missing_counts = np.zeros(right_sides.shape), is_missing.sum(axis=1)
        for missing_count in np.unique(missing_counts[missing_counts > 0]):
            row_indices = np.flatnonzero(missing_counts == missing_count)
            for batch in generate_slices(len(row_indices), 1 + 2**20 // missing_count**2):
                rows = row_indices[batch, None]
                entries = np.nonzero(is_missing[row_indices[batch]])[1].reshape(-1, missing_count)
                blocks = self.precision[entries[:, :, None], entries[:, None, :]]
                solution[rows, entries] = np.linalg.solve(blocks, right_sides[rows, entries])
        return solution

    def impute_missing(self, X: Array) -> Array:
        """Replace each missing value in `columns` by its conditional mean, in a copy. Return X itself if none is."""
        values = X[:, self.columns]
        is_missing = np.isnan(values)
        if not is_missing.any():
            return X
        with np.errstate(over="ignore"):
            Z = np.where(is_missing, 0, (values - self.mean) / self.scale)
        right_sides = Z.clip(-MAX_Z_SCORE, MAX_Z_SCORE) @ self.precision
        imputed = self.mean - self.scale * self._solve_masked(is_missing, right_sides[:, :, None])[:, :, 0]
        X = X.copy()
        X[:, self.columns] = np.where(is_missing, imputed, values)
        return X

    def propagate_gradient(self, X: Array, gradient: Array) -> None:
        """Convert a gradient with respect to `impute_missing(X)` into one with respect to X, in place.

        `gradient` has shape (row_count, target_count, column_count).
        """
        is_missing = np.isnan(X[:, self.columns])
        if is_missing.any():
            z_gradient = gradient[:, :, self.columns] * self.scale
            z_gradient -= self._solve_masked(is_missing, z_gradient.mT).mT @ self.precision
            gradient[:, :, self.columns] = np.where(is_missing[:, None], 0, z_gradient / self.scale)


def _estimate_precision(Z: Array) -> Array:
    """Invert the covariance as R R', because a general inverse of an ill-conditioned matrix is not symmetric."""
    variances, axes = np.linalg.eigh(Z.T @ Z / len(Z))
    root = axes / np.sqrt(variances.clip(min=0) + 1e-10)
    return np.asarray(root @ root.T)


def _select_complete_block(values: Array) -> tuple[Array, Array]:
    """Return row and column masks of a block without missing values: as many columns as retain half of the rows."""
    is_missing = np.isnan(values)
    order = np.argsort(is_missing.sum(axis=0), kind="stable")
    columns = np.zeros(len(order), bool)
    columns[order] = np.logical_or.accumulate(is_missing[:, order], axis=1).mean(axis=0) <= 0.5
    rows = ~is_missing[:, columns].any(axis=1)
    return rows, columns & (np.ptp(values[rows], axis=0) > 0)


def fit_imputer(X: Array, candidates: Array) -> GaussianImputer | None:
    """Fit an imputer for those `candidates` (column indices) that the others predict on a validation split.

    The rows of X are in random order. The result is None if fewer than two columns qualify.
    """
    if not 2 <= len(candidates) <= _MAX_COLUMNS:
        return None
    values = to_dense(X[:_MAX_ROWS][:, candidates])
    rows, columns = _select_complete_block(values)
    values, candidates = values[np.ix_(rows, columns)], candidates[columns]
    if len(values) < _MIN_ROWS:
        return None
    low, width = values.min(axis=0), np.ptp(values, axis=0)
    Z = (values - low) / width
    mean, deviation = Z.mean(axis=0), Z.std(axis=0)
    Z = (Z - mean) / deviation
    training, validation = np.split(Z, [len(Z) * 3 // 4])
    precision = _estimate_precision(training - (center := training.mean(axis=0)))
    errors = (validation - center) @ precision / precision.diagonal()
    is_predictable = (errors**2).sum(axis=0) < _MAX_UNEXPLAINED_VARIANCE * ((validation - center) ** 2).sum(axis=0)
    if is_predictable.sum() < 2:
        return None
    precision = _estimate_precision(Z[:, is_predictable])
    root = np.sqrt(precision.diagonal())
    scale = (width * deviation)[is_predictable] / root
    return GaussianImputer(
        candidates[is_predictable], (low + width * mean)[is_predictable], scale, precision / np.outer(root, root)
    )
