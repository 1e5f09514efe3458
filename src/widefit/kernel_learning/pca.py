"""Whitened principal components, for nearly collinear columns such as spectra or the sensors of one machine.

There the target often depends on small differences between columns. Distances barely reflect those, and a hundred steps
do not grow the mixing matrix a thousandfold. So a kernel is also learned on the components, each at unit variance.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from widefit.network.features import Features
from widefit.network.input_map import InputMap
from widefit.solvers.kernel_layer import Kernel
from widefit.tuning import SEARCH
from widefit.utils.arrays import Array


def _build_linear_map(features: Features, knots: Array, control_points: Array, matrix: Array) -> InputMap:
    """Build the map z = u @ matrix."""
    return InputMap(features, knots, control_points, matrix - np.eye(*matrix.shape), np.eye(matrix.shape[1]))


def fit_pca_map(F: Array, Y: Array, features: Features) -> InputMap | None:
    """Fit the map from rows to the leading components of their features F.

    Return None unless the weak components predict `Y` and the components span every feature.
    """
    knots = np.column_stack([F.min(axis=0), F.max(axis=0)])
    component_count = min(SEARCH.pca_component_count, F.shape[1], len(F) // SEARCH.pca_min_rows_per_component)
    if component_count < 2 or not np.diff(knots).all():
        return None
    U = (F - knots[:, 0]) / np.diff(knots).T
    mean, std = U.mean(axis=0), U.std(axis=0)
    U -= mean
    U /= std
    is_wide = U.shape[1] > len(U)
    gram = U @ U.T if is_wide else U.T @ U
    eigenvalues, V = eigh(gram, subset_by_index=(len(gram) - component_count, len(gram) - 1))
    is_kept = eigenvalues > SEARCH.pca_negligible_std**2 * eigenvalues[-1]
    eigenvalues, V = eigenvalues[is_kept], V[:, is_kept]
    matrix = U.T @ V / eigenvalues if is_wide else V / np.sqrt(eigenvalues)

    is_weak = eigenvalues < SEARCH.pca_weak_std**2 * eigenvalues[-1]
    explained = ((Y.T @ U @ matrix[:, is_weak]) ** 2).sum()
    min_fraction = SEARCH.pca_min_explained_variance + 2 * is_weak.sum() / len(U)  # the last term is twice chance
    spanned_variance = ((matrix * eigenvalues) ** 2).sum(axis=1) / len(U)
    if explained <= min_fraction * (Y**2).sum() or spanned_variance.min() < SEARCH.pca_min_spanned_variance:
        return None
    control_points = (np.linspace(0, 1, 4) - mean[:, None]) / std[:, None]
    return _build_linear_map(features, knots, control_points, np.sqrt(len(U)) * matrix)


def compose_with_pca_map(pca_map: InputMap, kernel: Kernel) -> Kernel:
    """Convert a kernel with linear input maps on the coordinates of `pca_map` to one on the encoded rows."""
    component_count, matrix = pca_map.coordinate_count, pca_map.mixing + np.eye(*pca_map.mixing.shape)

    def compose_map(input_map: InputMap) -> InputMap:
        jacobian = input_map(np.eye(component_count)) - input_map(np.zeros((1, component_count)))
        return _build_linear_map(pca_map.features, pca_map.knots, pca_map.control_points, matrix @ jacobian)

    input_maps = tuple(map(compose_map, kernel.input_maps))
    return replace(kernel, input_maps=input_maps, linear_map=compose_map(kernel.linear_map))
