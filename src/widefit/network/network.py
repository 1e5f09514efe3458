"""The fitted model that every learner produces: banks of hidden units, and a bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from widefit.network.features import Features
from widefit.network.imputation import GaussianImputer
from widefit.network.input_map import AnyInputMap
from widefit.network.link import Link
from widefit.network.units import Units
from widefit.network.units.device import move_to_device
from widefit.utils.arrays import Array, generate_slices, to_dense
from widefit.utils.device import Device
from widefit.utils.parallel import SERIAL_POOL, WorkerPool

_TILE_ELEMENTS = 2**20  # the maximum size of a thread's matrix of features


@dataclass(frozen=True)
class Bank:
    """Units with a common input map, and their output weights, of shape (unit_count, target_count)."""

    input_map: AnyInputMap
    units: Units
    weights: Array

    @property
    def feature_imputer(self) -> GaussianImputer | None:
        return self.input_map.features.imputer

    def predict(self, X: Array, imputed: Array | None = None) -> Array:
        """Compute the bank's output: (row_count, column_count) -> (row_count, target_count)."""
        return self.units.compute_matvec(self.input_map(X, imputed), self.weights)

    def compute_gradient(self, U: Array) -> Array:
        """Differentiate the output at the warped features U. The shape is (row_count, target_count, feature_count)."""
        dZ = self.units.compute_gradient(self.input_map.mix_features(U), self.weights)
        return self.input_map.backpropagate_mixing(dZ)

    def compute_attributions(self, start: Array, end: Array) -> Array:
        """Compute this bank's term of `Network.compute_attributions`."""
        U_start, U_end = self.input_map.warp_rows(start), self.input_map.warp_rows(end)
        Z_start, Z_end = self.input_map.mix_features(U_start), self.input_map.mix_features(U_end)
        dU = self.input_map.backpropagate_mixing(self.units.compute_mean_gradient(Z_start, Z_end, self.weights))
        return self.input_map.features.sum_by_column(dU * (U_end - U_start)[:, None], start.shape[1])

    def replace_features(self, old: Features, new: Features) -> "Bank":
        """Replace each feature, which must be in `old`, by the feature with the same index in `new`."""
        features = new.select_features(old.find_indices(self.input_map.features))
        return replace(self, input_map=replace(self.input_map, features=features))


@dataclass(frozen=True)
class Network:
    """f(x) = bias + the sum of the banks' outputs, for encoded rows x. `link` converts f to class probabilities."""

    banks: tuple[Bank, ...]
    bias: Array  # (target_count,)
    link: Link | None = None

    def transform_outputs(self, matrix: Array) -> "Network":
        """Return the network f(x) @ matrix, without a link."""
        return Network(tuple(replace(b, weights=b.weights @ matrix) for b in self.banks), self.bias @ matrix)

    def scale_outputs(self, scale: Array, shift: Array) -> "Network":
        """Return the network f(x) * scale + shift, elementwise by target, without a link."""
        return Network(tuple(replace(b, weights=b.weights * scale) for b in self.banks), self.bias * scale + shift)

    @property
    def unit_count(self) -> int:
        """The number of nonlinear hidden units. Each leaf of a tree is one."""
        return sum(len(bank.weights) for bank in self.banks if not bank.units.is_linear)

    @cached_property
    def evaluated_unit_count(self) -> int:
        """The number of nonlinear units that are evaluated for one row, which determines the prediction time."""
        return sum(bank.units.evaluated_unit_count for bank in self.banks if not bank.units.is_linear)

    @property
    def distinct_imputers(self) -> list[GaussianImputer]:
        """The imputers of the banks, which usually all have the same one."""
        return list(dict.fromkeys(bank.feature_imputer for bank in self.banks if bank.feature_imputer))

    def replace_features(self, old: Features, new: Features) -> "Network":
        """Apply `Bank.replace_features` to every bank."""
        return replace(self, banks=tuple(bank.replace_features(old, new) for bank in self.banks))

    def _split_rows(self, row_count: int, target_count: int = 1, tile_scale: int = 1) -> list[slice]:
        feature_count = max((len(bank.input_map.features) for bank in self.banks), default=1)
        max_rows = min(
            2048 if self.evaluated_unit_count < 4096 else 256, _TILE_ELEMENTS // (feature_count * target_count)
        )
        return generate_slices(row_count, tile_scale * max(1, max_rows))

    def _move_banks(self, device: Device) -> tuple[Bank, ...]:
        if device.name is None:
            return self.banks
        return tuple(replace(bank, units=move_to_device(bank.units, device)) for bank in self.banks)

    def _impute_tile(self, tile: Array) -> dict[GaussianImputer | None, Array]:
        return {None: tile} | {imputer: imputer.impute_missing(tile) for imputer in self.distinct_imputers}

    def predict(self, X: Array, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Compute f: (row_count, column_count) -> (row_count, target_count). X may be sparse."""
        workers = workers.select_device(X.shape[0] * self.evaluated_unit_count) if workers.device.name else workers
        out, banks = np.tile(self.bias, (X.shape[0], 1)), self._move_banks(workers.device)

        def add_tile(rows: slice) -> None:
            imputed = self._impute_tile(tile := to_dense(X[rows]))
            for bank in banks:
                out[rows] += bank.predict(tile, imputed[bank.feature_imputer])

        workers.map_tasks(add_tile, self._split_rows(X.shape[0], tile_scale=workers.device.tile_scale**2))
        return out

    def compute_gradient(self, X: Array, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Differentiate f: (row_count, column_count) -> (row_count, target_count, column_count).

        The gradient is 0 with respect to a categorical column and a missing value. Threshold units are
        piecewise constant, so they contribute 0.
        """
        workers = workers.select_device(X.shape[0] * self.evaluated_unit_count)
        out, banks = np.zeros((X.shape[0], len(self.bias), X.shape[1])), self._move_banks(workers.device)

        def add_tile(rows: slice) -> None:
            imputed = self._impute_tile(tile := to_dense(X[rows]))
            for bank in banks:
                input_map, imputed_tile = bank.input_map, imputed[bank.feature_imputer]
                dU = bank.compute_gradient(input_map.warp_rows(tile, imputed_tile))
                by_feature = dU * input_map.compute_warp_derivatives(tile, imputed_tile)[:, None]
                by_column = input_map.features.sum_by_column(by_feature, X.shape[1])
                if bank.feature_imputer:
                    bank.feature_imputer.propagate_gradient(tile, by_column)
                out[rows] += by_column

        workers.map_tasks(add_tile, self._split_rows(X.shape[0], len(self.bias), workers.device.tile_scale))
        return out

    def compute_attributions(self, start: Array, end: Array, workers: WorkerPool = SERIAL_POOL) -> Array:
        """Attribute f(end) - f(start) to the columns. The shape is (row_count, target_count, column_count).

        These are integrated gradients along the segment between the warped rows, which is also defined for categories
        and missing values. The jumps of threshold units are exact, and the rest is estimated by quadrature.
        """
        zeros = np.zeros((len(start), len(self.bias), start.shape[1]))
        return sum(workers.iterate_results(lambda bank: bank.compute_attributions(start, end), self.banks), zeros)


def add_networks(networks: Sequence[Network]) -> Network:
    """Return the sum of `networks`, without a link."""
    banks = tuple(bank for network in networks for bank in network.banks)
    return Network(banks, np.sum([network.bias for network in networks], axis=0))
