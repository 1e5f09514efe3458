"""Steps 1 and 2 of the fit: distinct rows in random order, standardized targets and features."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from widefit.data.dataset import Dataset, assign_folds, merge_duplicates
from widefit.data.schema import Column
from widefit.network.features import LOOKUP, Features
from widefit.network.imputation import fit_imputer
from widefit.preprocessing.encoding import FeaturizedData, featurize_rows
from widefit.solvers.config import FitConfig
from widefit.solvers.sizing import check_feature_count, compute_max_centers
from widefit.solvers.solution import FittedNetwork
from widefit.tuning import FEATURES, ROWS
from widefit.utils.arrays import Array, generate_slices

_TILE_ROWS = 4096


def prepare_rows(
    rows: Dataset, columns: tuple[Column, ...], config: FitConfig, rng: np.random.Generator
) -> tuple[Dataset, FitConfig]:
    """Merge duplicate rows, normalize the sample weights, and shuffle. Rows with rare features come first.

    The returned configuration has the `weight_unit`, and the device that suits the table's size.
    """
    ordered = np.sort(rows.weight)
    relative = ordered / ordered[-1]
    is_relevant = np.cumsum(relative) > ROWS.negligible_weight_fraction * relative.sum()
    weight_unit = np.quantile(ordered[is_relevant], ROWS.weight_unit_quantile, method="lower")
    if any(len(column.categories) > FEATURES.max_indicators for column in columns):
        rows = assign_folds(rows, rng)
    rows = merge_duplicates(replace(rows, weight=rows.weight / weight_unit), rng)

    row_count = len(rows) + config.external_row_count
    unit_count = config.unit_count or (config.preset.component_count if config.units else row_count)
    config = replace(config, workers=config.workers.select_device(row_count * unit_count))
    if config.units is None and len(rows) > config.preset.max_exact_rows:
        # No targets, and so no target encodings.
        features = featurize_rows(rows.select_targets([]), columns, workers=config.workers).training_features
        if len(rows) > compute_max_centers(len(features), config):
            rows = _move_rare_features_first(rows, features, config.preset.component_count)
    return rows, replace(config, weight_unit=float(weight_unit))


def _move_rare_features_first(rows: Dataset, features: Features, leading_count: int) -> Dataset:
    """Move forward a few rows of each feature that is nearly constant in the leading rows, so that they are centers."""
    F = features(rows.X[:leading_count])
    median = np.median(F, axis=0)
    missing_counts = np.maximum(ROWS.min_rare_feature_rows - (median != F).sum(axis=0), 0)
    rare, row_indices = np.flatnonzero(missing_counts), []
    for tile in generate_slices(len(rows), _TILE_ROWS) if len(rare) else ():
        is_selected = features.select_features(rare)(rows.X[tile]) != median[rare]
        is_selected &= is_selected.cumsum(axis=0) <= missing_counts[rare]
        missing_counts[rare] -= is_selected.sum(axis=0)
        row_indices.extend(tile.start + np.flatnonzero(is_selected.any(axis=1)))
    is_moved = np.isin(np.arange(len(rows)), row_indices[: int(ROWS.max_rare_row_fraction * leading_count)])
    return rows.move_to_front(is_moved) if is_moved.any() else rows


def move_rare_classes_first(rows: Dataset) -> Dataset:
    """Move forward rows of the classes that are rare in the leading rows. `rows.Y` has the class frequencies."""
    leading_count = ROWS.leading_row_count
    has_class, min_count = rows.Y > 0, min(ROWS.min_class_rows, leading_count // (2 * rows.Y.shape[1]))
    has_rare_class = has_class[:, has_class[:leading_count].sum(axis=0) < min_count]
    is_moved = (has_rare_class & (has_rare_class.cumsum(axis=0) <= min_count)).sum(axis=1) > 0
    return rows.move_to_front(is_moved) if is_moved[leading_count:].any() else rows


def is_recurrence_expected(rows: Dataset, input_row_count: int, is_classification: bool) -> bool:
    """Test whether new rows will mostly equal training rows, as in a table of a few Boolean columns.

    A class that was weighted or oversampled has copies too, but the other classes do not.
    """
    Y = rows.Y if is_classification else np.ones((len(rows), 1))
    class_weights, is_singleton = rows.weight[:, None] * Y, rows.weight < 2
    has_mixed_labels = rows.weight[Y.max(axis=1) < 1].sum() > rows.weight.sum() / 2
    has_copies = input_row_count >= ROWS.min_recurrence_factor * len(rows) or has_mixed_labels
    max_singleton_weights = ROWS.max_singleton_fraction * class_weights.sum(axis=0)
    return bool(has_copies and (class_weights[is_singleton].sum(axis=0) <= max_singleton_weights).all())


def standardize_targets(Y: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Return each target's weighted mean and standard deviation, and the standardized `Y`. No square can overflow."""
    minimum, extent = Y.min(axis=0), np.ptp(Y, axis=0)
    Y = (Y - minimum) / np.where(extent > 0, extent, 1)
    mean = np.average(Y, axis=0, weights=weight)
    std = np.sqrt(np.average((Y - mean) ** 2, axis=0, weights=weight))
    return minimum + mean * extent, std * extent, (Y - mean) / np.where(std > 0, std, 1)


def build_features(rows: Dataset, columns: tuple[Column, ...], config: FitConfig) -> FeaturizedData:
    """Build the features that suit `config.units`, for prepared rows with standardized targets."""
    if config.units is not None and config.units.get_user_parameters() is not None:  # these take the raw columns
        return featurize_rows(rows.select_targets([]), columns)._replace(rows=rows)
    rows, training, prediction = featurize_rows(rows, columns, config.units is None, config.workers)
    check_feature_count(len(training))
    imputer = fit_imputer(rows.X, np.flatnonzero([column.kind == "number" for column in columns]))
    training, prediction = replace(training, imputer=imputer), replace(prediction, imputer=imputer)
    if config.units is not None or not len(training):
        return FeaturizedData(rows, training, prediction)
    # A warp needs a feature that varies on the rows that the kernel is learned from.
    varying = np.flatnonzero(np.ptp(training(rows.X[: compute_max_centers(len(training), config)]), axis=0) > 0)
    return FeaturizedData(rows, training.select_features(varying), prediction.select_features(varying))


@dataclass(frozen=True)
class RegressionProblem:
    """Standardized targets and their features, with what converts a solution back to the user's units."""

    rows: Dataset  # see `FeaturizedData` for these three
    features: Features
    prediction_features: Features
    config: FitConfig  # its external rows and ridge `alpha` are in the units of `rows`
    original_targets: Array
    target_mean: Array
    target_std: Array

    @property
    def is_constant(self) -> bool:
        """Whether the model is the mean. Fixed units under a penalty may have no intercept, so they fit a constant."""
        return not len(self.features) or not (self.target_std.any() or (self.config.penalty and self.config.units))

    def restore_units(self, fitted: FittedNetwork) -> FittedNetwork:
        """Convert a fit of `rows` to one that takes new encoded rows and predicts the original targets."""
        network = fitted.network.scale_outputs(self.target_std, self.target_mean)
        return fitted._replace(
            network=network.replace_features(self.features, self.prediction_features),
            loo_residuals=fitted.loo_residuals._replace(errors=fitted.loo_residuals.errors * self.target_std),
        )


def build_problem(rows: Dataset, columns: tuple[Column, ...], config: FitConfig) -> RegressionProblem:
    """Standardize the targets of prepared rows, and build their features."""
    mean, std, Y = standardize_targets(rows.Y, rows.weight)
    featurized, training, prediction = build_features(replace(rows, Y=Y), columns, config)
    if config.external_rows is not None:
        scale, column_count = np.where(std > 0, std, 1), featurized.X.shape[1]
        transform = partial(_transform_external_rows, mean, scale, training, prediction, column_count)
        config = replace(config, external_rows=config.external_rows.map_rows(transform))
    if config.alpha is not None and config.penalty is None:
        config = replace(config, alpha=config.alpha / config.weight_unit)
    return RegressionProblem(featurized, training, prediction, config, rows.Y, mean, std)


def _transform_external_rows(
    mean: Array, scale: Array, training: Features, prediction: Features, column_count: int, rows: Dataset
) -> Dataset:
    """Standardize and target encode external rows. They had no part in the encodings, so no target leaks."""
    X, encoded = (
        np.pad(rows.X, ((0, 0), (0, column_count - rows.X.shape[1]))),
        np.flatnonzero(prediction.kinds == LOOKUP),
    )
    X[:, training.column_indices[encoded]] = prediction.select_features(encoded)(rows.X)
    return Dataset(X, (rows.Y - mean) / scale, rows.weight)
