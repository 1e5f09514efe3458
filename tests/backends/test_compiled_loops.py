"""The compiled kernel and warp loops against their array-API forms, and those against scikit-learn."""

import array_api_strict as xp
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern

from widefit.backends import array_api, numba_warp
from widefit.kernel_learning.parameterization import build_knot_grid
from widefit.network.units import KernelUnits
from widefit.utils.parallel import SERIAL_POOL, open_worker_pool

TOLERANCE = {False: 1e-11, True: 2e-6}  # by use_float32
seeds = st.integers(0, 2**31)
mixtures = st.sampled_from([(1, 0, 0, 0), (0, 0, 0, 1), (0.2, 0.3, 0.5, 0), (0.1, 0.2, 0.3, 0.4)])


def call_strict(function, *arrays):
    """Call an array-API function with arrays that support only the standard."""
    return np.from_dlpack(function(*map(xp.asarray, arrays)))


def draw_kernel_problem(seed, unit_count, coordinate_count, mixture, use_float32=False):
    """Return units, mapped rows of which the first are centers, and output weights."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(unit_count, coordinate_count)) / np.sqrt(coordinate_count)
    Z = np.vstack([centers[:2], rng.normal(size=(5, coordinate_count)) * [[0.1], [0.5], [1], [10], [1000]]])
    weights = rng.normal(size=(unit_count, 3)) / np.sqrt(unit_count)
    return KernelUnits(centers, np.array(mixture, float), use_float32), Z, weights


def test_kernel_is_mixture_of_three_materns_and_gaussian():
    units, Z, _ = draw_kernel_problem(0, 20, 3, (0.1, 0.2, 0.3, 0.4))
    kernel = 0.1 * Matern(1, nu=0.5) + 0.2 * Matern(3**0.5, nu=1.5) + 0.3 * Matern(5**0.5, nu=2.5) + 0.4 * RBF(3**0.5)
    values = call_strict(array_api.compute_kernel_values, Z, units.centers, units.kernel_mixture_weights)
    assert_allclose(values, kernel(Z, units.centers))


@given(seeds, st.integers(1, 700), st.integers(1, 13), mixtures, st.booleans())
@example(0, 700, 1, (1, 0, 0, 0), False)  # dense centers, where distances by matrix products would be too inexact
def test_kernel_loops_match_array_api_forms(seed, unit_count, coordinate_count, mixture, use_float32):
    units, Z, weights = draw_kernel_problem(seed, unit_count, coordinate_count, mixture, use_float32)
    values = call_strict(array_api.compute_radial_values, cdist(Z, units.centers), units.kernel_mixture_weights)
    assert_allclose(units.compute_values(Z), values, rtol=0, atol=TOLERANCE[use_float32])
    assert_allclose(units.compute_matvec(Z, weights), values @ weights, rtol=0, atol=TOLERANCE[use_float32])
    gradient = call_strict(array_api.compute_kernel_gradient, Z, units.centers, units.kernel_mixture_weights, weights)
    assert_allclose(units.compute_gradient(Z, weights), gradient, rtol=0, atol=1e-10)


@given(seeds, st.integers(1, 800), st.booleans())
def test_symmetric_matvec_matches_general_matvec(seed, unit_count, use_float32):
    units, _, weights = draw_kernel_problem(seed, unit_count, 3, (0.1, 0.2, 0.3, 0.4), use_float32)
    product = units.compute_matvec_at_centers(weights, SERIAL_POOL)
    assert_allclose(product, units.compute_matvec(units.centers, weights), rtol=0, atol=TOLERANCE[use_float32])
    with open_worker_pool(3) as workers:
        assert_array_equal(units.compute_matvec_at_centers(weights, workers), product)


def test_float32_matvec_accepts_weights_of_any_magnitude():
    units, Z, weights = draw_kernel_problem(0, 50, 2, (1, 0, 0, 0), use_float32=True)
    scales = np.array([1e-100, 1, 1e100])
    assert_allclose(units.compute_matvec(Z, weights * scales) / scales, units.compute_matvec(Z, weights), atol=1e-6)


@given(seeds, st.integers(1, 8))
def test_warps_increase_and_match_array_api_form(seed, piece_count):
    rng = np.random.default_rng(seed)
    sample = np.column_stack([rng.normal(size=40), rng.lognormal(size=40), np.arange(40) % 3])
    grid = build_knot_grid(sample, piece_count)
    control_points = rng.random((3, 3 * grid.knots.shape[1] - 2)).cumsum(axis=1)
    F = np.sort(rng.normal(size=(60, 3)) * 4, axis=0)

    def warp_features(F):
        positions = numba_warp.compute_positions(F, grid.knots, grid.piece_counts)
        return numba_warp.evaluate_warps(positions, control_points, grid.piece_counts)

    assert_allclose(warp_features(F), call_strict(array_api.warp_features, F, grid.knots, control_points))
    assert (np.diff(warp_features(F), axis=0) >= -1e-12).all()
    positions = numba_warp.compute_positions(F, grid.knots, grid.piece_counts)
    derivatives = numba_warp.evaluate_warp_derivatives(positions, control_points, grid.knots, grid.piece_counts)
    assert_allclose(derivatives, (warp_features(F + 1e-7) - warp_features(F - 1e-7)) / 2e-7, rtol=1e-5, atol=1e-6)
