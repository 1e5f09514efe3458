"""The objects that the `units` parameter accepts: the options of each type of random units, and their sampling."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from widefit.network.features import CATEGORY_INDICATOR, MISSING_INDICATOR, Features
from widefit.network.input_map import Standardizer
from widefit.network.sketches import draw_entries
from widefit.network.units import SigmoidUnits, SoftmaxUnits, Units, WaveletUnits
from widefit.network.units.grid import MAX_NODES, GridUnits
from widefit.utils.arrays import Array, compute_rms, generate_slices
from widefit.utils.errors import InputError
from widefit.utils.parallel import WorkerPool
from widefit.utils.validation import check_finite_array, check_positive_int, check_positive_scalar


class UnitSpec(ABC):
    """Options for hidden units that are drawn at random or supplied by the user, and not learned."""

    @abstractmethod
    def get_user_parameters(self) -> Array | None:
        """Return the user's parameters, if any, with one column per input. They apply to the unscaled inputs."""

    def resolve_unit_count(
        self, requested_count: int | None, default_count: int, row_count: int, feature_count: int
    ) -> int:
        """Return the unit count. `requested_count` is `n_units`, or None for 'auto'."""
        parameters = self.get_user_parameters()
        if parameters is not None and requested_count not in (None, len(parameters)):
            raise InputError(
                f"n_units={requested_count:,}, but `units` defines {len(parameters):,} units. Leave n_units as 'auto'."
            )
        return requested_count or (default_count if parameters is None else len(parameters))

    def build_user_map(self, features: Features) -> Standardizer:
        """Build the input map for user-supplied parameters."""
        return Standardizer(features, np.zeros(len(features)), np.ones(len(features)))

    def fit_input_map(self, features: Features, F: Array) -> Standardizer:
        """Standardize the feature values F. Indicators are only centered, so a rare category is not an outlier."""
        low, width = _compute_extent(F)
        F = (F - low) / width
        deviation = compute_rms(F - F.mean(axis=0))
        is_unscaled = np.isin(features.kinds, (MISSING_INDICATOR, CATEGORY_INDICATOR)) | (deviation == 0)
        return Standardizer(features, low + width * F.mean(axis=0), np.where(is_unscaled, 1, width * deviation))

    @abstractmethod
    def draw_units(self, Z: Array, unit_count: int, rng: np.random.Generator, workers: WorkerPool) -> Units:
        """Draw `unit_count` units. Z is a sample of the mapped rows, in random order."""


def _compute_extent(F: Array) -> tuple[Array, Array]:
    width = np.ptp(F, axis=0)
    return F.min(axis=0), np.where(width > 0, width, 1)


def _sample_centers(Z: Array, unit_count: int, rng: np.random.Generator) -> Array:
    """Return the rows of Z, followed by jittered copies of them if `unit_count` exceeds the row count."""
    centers: Array = Z[np.arange(unit_count) % len(Z)]
    jittered = centers[len(Z) :]
    for unit_slice in generate_slices(len(jittered), 4096):
        jittered[unit_slice] += 0.3 * rng.standard_normal(jittered[unit_slice].shape)
    return centers


@dataclass(frozen=True, eq=False)
class Sigmoid(UnitSpec):
    """Logistic units ``1 / (1 + exp(-w @ z - b))``, for the `units` parameter.

    By default z is the standardized row, and w and b are drawn from normal distributions.

    Parameters
    ----------
    scale : float, default=1.5
        The approximate standard deviation of both ``w @ z`` and b. It is ignored if `weights` is passed.
    weights : array-like of shape (n_units, n_features), default=None
        User-supplied weights w. With these, z is the unscaled row, which must be numeric and complete.
    biases : array-like of shape (n_units,), default=None
        User-supplied biases b. They require `weights`, and default to 0.
    """

    scale: float = 1.5
    weights: Any = None
    biases: Any = None

    def get_user_parameters(self) -> Array | None:
        if self.weights is None and self.biases is not None:
            raise InputError("Sigmoid has biases but no weights. Pass both, or only weights.")
        return None if self.weights is None else check_finite_array("Sigmoid's weights", self.weights, 2)

    def draw_units(self, Z: Array, unit_count: int, rng: np.random.Generator, workers: WorkerPool) -> Units:
        if (weights := self.get_user_parameters()) is not None:
            biases = (
                np.zeros(unit_count) if self.biases is None else check_finite_array("Sigmoid's biases", self.biases, 1)
            )
            if len(biases) != unit_count:
                raise InputError(
                    f"Sigmoid has {unit_count:,} rows of weights but {len(biases):,} biases. Pass one bias per row."
                )
            return SigmoidUnits(weights, biases.astype(np.float64))
        scale, seed = check_positive_scalar("Sigmoid's scale", self.scale), int(rng.integers(2**62))
        drawn, deviation = np.empty((unit_count, Z.shape[1]), np.float32), scale / np.sqrt(Z.var(axis=0).sum() or 1)
        tiles = generate_slices(unit_count, max(1, 2**20 // Z.shape[1]))
        workers.map_tasks(
            lambda unit_slice: draw_entries("gaussian", deviation, [seed, unit_slice.start], drawn[unit_slice]), tiles
        )
        return SigmoidUnits(drawn, scale * rng.standard_normal(unit_count))


@dataclass(frozen=True, eq=False)
class Softmax(UnitSpec):
    """Normalized radial units ``exp(-B |z - c_j|) / sum_i exp(-B |z - c_i|)``, for the `units` parameter.

    These are the units of Zhang et al. (2015), whose theorems require B and the centers c to be fixed in advance.

    Parameters
    ----------
    B : float, default=None
        The inverse length scale. By default it is chosen so that a few percent of the units are active at each row.
    centres : array-like of shape (n_units, n_features), default=None
        User-supplied centers. With these, z is the unscaled row, which must be numeric and complete. By default z is
        the standardized row, and the centers are training rows, followed by jittered rows if there are too few.
    """

    B: float | None = None
    centres: Any = None

    def get_user_parameters(self) -> Array | None:
        if self.centres is None:
            return None
        return check_finite_array("Softmax's centres", self.centres, 2).astype(np.float64)

    def draw_units(self, Z: Array, unit_count: int, rng: np.random.Generator, workers: WorkerPool) -> Units:
        centers = self.get_user_parameters()
        centers = _sample_centers(Z, unit_count, rng) if centers is None else centers
        if self.B is not None:
            return SoftmaxUnits(centers, check_positive_scalar("Softmax's B", self.B))
        distances = np.sort(cdist(Z[-200:], centers[:: 1 + unit_count // 1000]), axis=1)
        nearest_distance, outer_distance = (
            distances[:, min(j, distances.shape[1] - 1)] for j in (1, 5 + distances.shape[1] // 25)
        )
        return SoftmaxUnits(centers, 1 / float(np.mean(outer_distance - nearest_distance) or 1))


@dataclass(frozen=True, eq=False)
class Wavelet(UnitSpec):
    """Radial Ricker (Mexican hat) wavelets, for the `units` parameter.

    A unit with center c is ``(1 - |v|^2 / d) exp(-|v|^2 / 2)``, for ``v = dilations * (z - c)`` in d coordinates.

    Parameters
    ----------
    centres : array-like of shape (n_units, n_features), default=None
        User-supplied centers, which require `dilations`. With these, z is the unscaled row, which must be numeric and
        complete. By default z and the centers are as for `Softmax`.
    dilations : float or array-like of shape (n_features,) or (n_units, n_features), default=None
        Positive inverse widths. By default the units form scales, each with twice as many units as the previous one.
        A scale's dilation is half the reciprocal of the RMS distance from a row to the nearest center up to that scale.
    """

    centres: Any = None
    dilations: Any = None

    def get_user_parameters(self) -> Array | None:
        if self.centres is None:
            return None
        if self.dilations is None:
            raise InputError("Wavelet has `centres` but dilations=None. Pass both.")
        return check_finite_array("Wavelet's centres", self.centres, 2).astype(np.float64)

    def draw_units(self, Z: Array, unit_count: int, rng: np.random.Generator, workers: WorkerPool) -> Units:
        centers = self.get_user_parameters()
        centers = _sample_centers(Z, unit_count, rng) if centers is None else centers
        dilations = np.empty(centers.shape)
        if self.dilations is not None:
            try:
                dilations[:] = self.dilations
            except (TypeError, ValueError):
                dilations[:] = np.nan
            if not ((dilations > 0) & (dilations < np.inf)).all():
                raise InputError(
                    f"Wavelet's dilations are not valid. Use positive numbers that broadcast to shape {centers.shape}."
                )
            return WaveletUnits(centers, dilations)
        min_distances = np.full(len(Z[-200:]), np.sqrt(Z.shape[1]) * 4)
        for scale_index in range(unit_count.bit_length()):
            units = slice(2**scale_index - 1, 2 ** (scale_index + 1) - 1)
            if units.start < len(Z) / 2:  # a narrower unit would cover only the row at its center
                distances = cdist(Z[-200:], centers[units][:4096])
                min_distances = np.minimum(min_distances, np.where(distances > 0, distances, np.inf).min(axis=1))
            dilations[units] = 0.5 / np.maximum(compute_rms(min_distances), 1e-6)
        return WaveletUnits(centers, dilations)


@dataclass(frozen=True, eq=False)
class Grid(UnitSpec):
    """Multilinear interpolation on a regular grid, for the `units` parameter.

    Each node has one unit, a product of hat functions. There are ``(cells + 1) ** n_features`` units, at most 100,000.

    Parameters
    ----------
    box : array-like of shape (n_features, 2), default=None
        The (low, high) bounds of each column, to which inputs are clipped. The default is the training range.
    cells : int, default=None
        The number of cells per column. By default it follows from `n_units`, or from the row count.
    """

    box: Any = None
    cells: int | None = None

    def get_user_parameters(self) -> Array | None:
        if self.box is None:
            return None
        box = check_finite_array("Grid's box", self.box, 2).astype(np.float64)
        if box.shape[1] != 2 or not (box[:, 0] < box[:, 1]).all():
            raise InputError("Grid's box is not valid. Use a pair (low, high) for each column, with low < high.")
        return box.T

    def resolve_unit_count(
        self, requested_count: int | None, default_count: int, row_count: int, feature_count: int
    ) -> int:
        if self.cells is not None:
            nodes_per_axis = check_positive_int("Grid's cells", self.cells) + 1
        else:
            root = int((requested_count or min(default_count, row_count / 3)) ** (1 / feature_count) + 1e-9)
            nodes_per_axis = max(2, root if requested_count else min(root, 33))
        unit_count: int = nodes_per_axis**feature_count
        if unit_count > MAX_NODES:
            raise InputError(
                f"A grid on {feature_count:,} features needs {nodes_per_axis}^{feature_count} units, and the "
                f"limit is {MAX_NODES:,}. Use fewer cells or columns, or another value of `units`."
            )
        if requested_count not in (None, unit_count):
            raise InputError(
                f"n_units={requested_count:,}, but this grid has {unit_count:,}. Use that value, or set only `cells`."
            )
        return unit_count

    def build_user_map(self, features: Features) -> Standardizer:
        return self.fit_input_map(features, np.asarray(self.get_user_parameters()))

    def fit_input_map(self, features: Features, F: Array) -> Standardizer:
        return Standardizer(features, *_compute_extent(F))

    def draw_units(self, Z: Array, unit_count: int, rng: np.random.Generator, workers: WorkerPool) -> Units:
        return GridUnits(round(unit_count ** (1 / Z.shape[1])) - 1, Z.shape[1])


UNIT_SPECS: dict[str, UnitSpec | None] = {"auto": None, "distance": None, "softmax": Softmax(), "sigmoid": Sigmoid()}
UNIT_SPECS |= {"wavelet": Wavelet(), "grid": Grid()}
