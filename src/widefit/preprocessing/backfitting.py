"""A coarse additive model, whose partial residuals show one column's effect without the variance of the others."""

from dataclasses import dataclass

import numpy as np

from widefit.data.dataset import Dataset
from widefit.data.schema import Column
from widefit.tuning import FEATURES
from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile
from widefit.utils.parallel import WorkerPool


@dataclass(frozen=True)
class AdditiveFit:
    """A piecewise-constant effect per column. The dictionaries are keyed by column index."""

    residuals: Array  # (target_count, row_count)
    bins: dict[int, Array]  # (row_count,)
    effects: dict[int, Array]  # (target_count, bin_count)

    def compute_partial_residuals(self, column_index: int) -> Array:
        """Return the targets minus the effects of all other columns."""
        if column_index not in self.bins:
            return self.residuals
        return np.asarray(self.residuals + self.effects[column_index][:, self.bins[column_index]])


@jit_compile()
def _update_effect(bins: Array, bin_weights: Array, weight: Array, residual: Array, effect: Array) -> None:
    """Move each bin's mean residual into its effect."""
    step = np.zeros(len(effect))
    for i in range(len(bins)):
        step[bins[i]] += weight[i] * residual[i]
    for k in range(len(effect)):
        step[k] /= bin_weights[k]
        effect[k] += step[k]
    for i in range(len(bins)):
        residual[i] -= step[bins[i]]


def fit_additive_model(rows: Dataset, columns: tuple[Column, ...], targets: Array, workers: WorkerPool) -> AdditiveFit:
    """Backfit `targets`, of shape (target_count, row_count), on quantile bins. The rows are in random order."""

    def assign_bins(index: int) -> tuple[Array, Array]:
        x, category_count = np.fmin(rows.X[:, index], np.inf), len(columns[index].categories)  # NaN becomes infinity
        if columns[index].kind == "category":
            bins = (x.clip(max=category_count) + 1).astype(np.min_scalar_type(category_count + 1))
        else:
            quantiles = np.linspace(0, 1, FEATURES.additive_bin_count + 1)[1:]
            edges = np.unique(np.quantile(x[: FEATURES.additive_quantile_rows], quantiles, method="lower"))
            bins = np.searchsorted(edges, x).astype(np.uint8)
        return bins, np.bincount(bins, rows.weight) + 1

    max_category_count = len(rows) // FEATURES.min_rows_per_category
    indices = [index for index, column in enumerate(columns) if len(column.categories) <= max_category_count]
    binned = dict(zip(indices, workers.map_tasks(assign_bins, indices), strict=True))
    residuals, effects = targets.copy(), {index: np.zeros((len(targets), len(binned[index][1]))) for index in indices}
    for index in indices * FEATURES.additive_sweep_count:
        for residual, effect in zip(residuals, effects[index], strict=True):
            _update_effect(*binned[index], rows.weight, residual, effect)
    return AdditiveFit(residuals, {index: bins for index, (bins, _) in binned.items()}, effects)
