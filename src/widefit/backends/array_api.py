"""Array-API forms of the compiled loops. They are the test oracles for those loops, and they run on devices."""

from typing import Any

from widefit.backends.numba_distance import CUSP_RADIUS
from widefit.utils.device import get_array_namespace

NORM_SHRINKAGE = 1 - 2e-15  # offsets the rounding error, so that the distance from a row to itself is 0


def compute_squared_distances(Z: Any, centers: Any, dilations: Any = None) -> Any:
    """Compute |dilations_j * (Z[i] - center_j)|^2, of shape (row_count, unit_count), by matrix products.

    The first center is taken as the origin, so that a common offset causes no cancellation.
    """
    xp, Z, centers = get_array_namespace(Z), Z - centers[0, :], centers - centers[0, :]
    if dilations is None:
        row_norms, scaled_centers = xp.sum(Z**2, axis=1, keepdims=True), centers
    else:
        row_norms, scaled_centers = Z**2 @ (dilations**2).T, dilations**2 * centers
    center_norms = xp.sum(scaled_centers * centers, axis=1)
    return xp.clip(NORM_SHRINKAGE * row_norms + NORM_SHRINKAGE * center_norms - (2 * Z) @ scaled_centers.T, min=0.0)


def compute_distances(Z: Any, centers: Any) -> Any:
    """Compute |Z[i] - center_j|, of shape (row_count, unit_count)."""
    return get_array_namespace(Z).sqrt(compute_squared_distances(Z, centers))


def compute_radial_values(r: Any, kernel_mixture_weights: Any) -> Any:
    """Compute k(r), the kernel mixture defined in `numba_distance.py`."""
    xp, (p0, p1, p2, p3) = get_array_namespace(r), (float(kernel_mixture_weights[k]) for k in range(4))
    matern = xp.exp(-r) * (p0 + p1 + p2 + r * (p1 + p2 + p2 / 3 * r))
    return matern + p3 * xp.exp(r * r / -6) if p3 else matern


def compute_radial_derivatives(r: Any, kernel_mixture_weights: Any) -> Any:
    """Compute k'(r) / r."""
    xp, (p0, p1, p2, p3) = get_array_namespace(r), (float(kernel_mixture_weights[k]) for k in range(4))
    cusp_term = xp.where(r > CUSP_RADIUS, p0 / xp.clip(r, min=CUSP_RADIUS), xp.zeros_like(r))
    return -xp.exp(-r) * (cusp_term + p1 + p2 * (1 + r) / 3) - p3 * xp.exp(-(r**2) / 6) / 3


def compute_kernel_values(Z: Any, centers: Any, kernel_mixture_weights: Any) -> Any:
    """Compute k(|Z[i] - center_j|), of shape (row_count, unit_count)."""
    return compute_radial_values(compute_distances(Z, centers), kernel_mixture_weights)


def compute_kernel_gradient(Z: Any, centers: Any, kernel_mixture_weights: Any, weights: Any) -> Any:
    """Differentiate values @ weights with respect to Z: (row_count, target_count, coordinate_count)."""
    differences = Z[:, None, :] - centers[None, :, :]
    r = get_array_namespace(Z).linalg.vector_norm(differences, axis=2)  # matrix products lose digits near a center
    return weights.T @ (compute_radial_derivatives(r, kernel_mixture_weights)[:, :, None] * differences)


def warp_features(F: Any, knots: Any, control_points: Any) -> Any:
    """Compute the warps of `numba_warp.py`, as the sum of every piece's increment up to F."""
    xp = get_array_namespace(F)
    width = knots[:, 1:] - knots[:, :-1]
    is_piece = width > 0
    fractions = (F[:, :, None] - knots[:, :-1]) / xp.where(is_piece, width, xp.ones_like(width))
    t = xp.clip(fractions, 0.0, 1.0)
    a, b, c, d = control_points[:, :-1:3], control_points[:, 1::3], control_points[:, 2::3], control_points[:, 3::3]
    increments = (1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d - a
    total_increment = xp.sum((d - a) * xp.astype(is_piece, F.dtype), axis=1)
    is_single_piece = knots[:, 1] == knots[:, -1]
    range_fractions = (F - knots[:, 0]) / (knots[:, -1] - knots[:, 0])
    below = xp.where(is_single_piece, 3 * (b - a)[:, 0], total_increment) * xp.clip(range_fractions, -1.0, 0.0)
    above = xp.where(is_single_piece, 3 * (d - c)[:, 0], total_increment) * xp.clip(range_fractions - 1, 0.0, 1.0)
    return control_points[:, 0] + xp.sum(increments * xp.astype(is_piece, F.dtype), axis=2) + below + above
