"""The scales that divide a regressor's absolute errors to give normalized nonconformity scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widefit.conformal.residual_scale import MAX_POINT_COUNT, ResidualScaleModel, fit_residual_scale
from widefit.data.schema import Schema
from widefit.data.table import to_table
from widefit.network.input_map import AnyInputMap
from widefit.network.network import Network
from widefit.network.units.kernel import KernelUnits
from widefit.preprocessing.standardization import fit_standardizer
from widefit.utils.arrays import Array, generate_slices, to_dense
from widefit.utils.parallel import WorkerPool

_MAX_CELL_COUNT = 2**21


def _apply_maps(maps: tuple[AnyInputMap, ...], X: Array) -> Array:
    return np.hstack([input_map(X) for input_map in maps])


@dataclass(frozen=True)
class ResidualNormalizer:
    """A scale model and the maps from a table to its coordinates. Without a schema, it uses the predictions."""

    schema: Schema | None
    maps: tuple[AnyInputMap, ...]
    scale_model: ResidualScaleModel

    def __call__(self, X: Any, predicted: Array, workers: WorkerPool) -> Array:
        """Return the scales for the table `X`, shaped like `predicted`: (row_count, target_count)."""
        if self.schema is None:
            return self.scale_model(predicted / self.scale_model.mean_absolute_error, predicted, workers)
        encoded, scales = self.schema.encode_table(to_table(X)), np.empty(predicted.shape)
        for rows in generate_slices(len(scales), 1 + _MAX_CELL_COUNT // self.scale_model.points.shape[1]):
            scales[rows] = self.scale_model(_apply_maps(self.maps, encoded[rows]), predicted[rows], workers)
        return scales


def fit_normalizer(
    network: Network | None, schema: Schema | None, X: Any, Y: Array, predicted: Array
) -> ResidualNormalizer | None:
    """Fit a normalizer to out-of-sample predictions, or return None where `fit_residual_scale` does.

    Parameters
    ----------
    network : Network or None
        Distances use the learned metric of its kernel units, if it has any, and standardized features otherwise.
    schema : Schema or None
        None if the inputs are not a table. `X` is then ignored.
    X : ndarray or sparse array of shape (row_count, column_count)
        Encoded rows, in random order.
    Y, predicted : ndarray of shape (row_count, target_count)
    """
    maps: tuple[AnyInputMap, ...] = ()
    if schema is not None:
        row_count = min(len(Y), MAX_POINT_COUNT, max(_MAX_CELL_COUNT // X.shape[1], 500))
        X, Y, predicted = to_dense(X[:row_count]), Y[:row_count], predicted[:row_count]
        if network is not None:
            maps = tuple(bank.input_map for bank in network.banks if isinstance(bank.units, KernelUnits))
            maps = maps[:2] if Y.shape[1] == 1 else maps  # those of the first kernel, if several are averaged
        if not maps and (standardizer := fit_standardizer(X, schema)) is not None:
            maps = (standardizer,)
    scale_model = fit_residual_scale(_apply_maps(maps, X) if maps else None, Y, predicted)
    return ResidualNormalizer(schema if maps else None, maps, scale_model) if scale_model else None
