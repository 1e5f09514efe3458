"""The compiled loops of the default optimizer: an ensemble of four types of component.

1. Recursive least squares (RLS) in Gentleman's (1973) form. The information matrix is stored as U' D U, with U unit
   upper triangular, so it stays positive definite under any rounding. A row x becomes z = U'^-1 x, whose coordinates
   are uncorrelated over past rows, and the weights are U^-1 theta. D decays slowly, and only down to its prior.
2. Least mean squares trackers of the RLS residual, each with its own horizon. On uncorrelated coordinates they
   approximate least squares with forgetting, at a cost that is linear in the number of regressors.
3. Potential functions for the RLS residual: a Gaussian unit at each recent row, for detail that few units cannot
   represent. There are three sets of weights: for wide units, for narrow units, and decaying weights for wide units.
4. Per-category offsets for high-cardinality columns, whose categories may be too many or too new to have regressors.

Each correction (2 to 4) has an ensemble weight from 0 to 1, fitted by least squares on recent rows.
"""

from typing import NamedTuple

import numpy as np

from widefit.backends.fast_exp import ORDERED_FASTMATH, compute_negative_exp
from widefit.backends.numba_distance import CENTER_TILE_SIZE, compute_dot, compute_tile_squared_distances
from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile

UNROLL_FACTOR = 4  # the regressor count is padded to a multiple of this
LINEAR_MODEL_COUNT = 5  # RLS and its trackers
POTENTIAL_SET_COUNT = 3
COMPONENT_COUNT = LINEAR_MODEL_COUNT + POTENTIAL_SET_COUNT + 1  # the last is the category offsets
BANDWIDTH_RATIO = 8**0.5  # of wide to narrow potentials

# Indices into `RlsState.scalars`.
ROW_COUNT, EFFECTIVE_ROW_COUNT, NOISE_VARIANCE, INVERSE_BANDWIDTH, POTENTIAL_COUNT = range(5)
# Sums of squared errors relative to the noise variance, with and without the potentials that do not decay.
LOSS_WITH_POTENTIALS, LOSS_WITHOUT_POTENTIALS = 5, 6

_RLS_HORIZON = 2.0**16  # rows
_OFFSET_HORIZON = 30.0  # rows of one category
_LEADING_REGRESSOR_COUNT = 24  # adjusted by a fast tracker
_POTENTIAL_STEPS = (0.3, 0.7, 0.5)  # for each set
_POTENTIAL_DECAY = 0.9  # of the last set, per eight rows
_ENSEMBLE_FORGETTING_FACTOR = 0.998
_ENSEMBLE_RIDGE = 4.0


class RlsState(NamedTuple):
    """The arrays that the default optimizer updates."""

    U: Array  # (regressor_count, regressor_count)
    D: Array  # (regressor_count,)
    prior: Array  # the initial D
    theta: Array  # (target_count, LINEAR_MODEL_COUNT, regressor_count)
    target_range: Array  # (target_count, 2): of the standardized targets when the learner was created
    tiles: Array  # (tile_count, dimension_count, CENTER_TILE_SIZE), float32: recent rows times INVERSE_BANDWIDTH
    potentials: Array  # (target_count, POTENTIAL_SET_COUNT, potential_count), float32
    offsets: Array  # (1 + target_count, offset_column_count, MAX_CATEGORIES); index 0 has each category's row count
    moments: Array  # (COMPONENT_COUNT, COMPONENT_COUNT + 1): the normal equations of the ensemble weights
    ensemble_weights: Array  # (COMPONENT_COUNT,); the first is always 1
    scalars: Array


@jit_compile("contract")
def decorrelate_regressors(Z: Array, U: Array, D: Array, prior: Array, is_learning: bool) -> Array:
    """Overwrite each row x of `Z` with U'^-1 x, and if `is_learning`, then add x x' to U' D U.

    Return the gains and D after each row, in an array of shape (2, row_count, regressor_count) that has no rows unless
    `is_learning`. The loops are blocked for the cache, which does not change the arithmetic of any row.
    """
    updates, weights = np.empty((2, len(Z) if is_learning else 0, len(D))), np.ones(len(Z))
    end = np.uint64(len(D))  # unsigned indices cannot be negative, which lets the loops vectorize
    for first_row in range(0, len(Z), 32):
        for i in range(0, len(D), UNROLL_FACTOR):
            start = np.uint64(i + UNROLL_FACTOR)
            for r in range(first_row, min(first_row + 32, len(Z))):
                for a in range(i, i + UNROLL_FACTOR):
                    z = Z[r, a]
                    if is_learning:
                        diagonal = D[a] + weights[r] * z * z
                        ratio = weights[r] / diagonal
                        updates[0, r, a], weights[r] = ratio * z, ratio * D[a]
                        updates[1, r, a] = D[a] = diagonal - (diagonal - prior[a]) * (1 / _RLS_HORIZON)
                    for j in range(a + 1, i + UNROLL_FACTOR):
                        Z[r, j] -= z * U[a, j]
                        if is_learning:
                            U[a, j] += updates[0, r, a] * Z[r, j]
                z0, z1, z2, z3 = Z[r, i], Z[r, i + 1], Z[r, i + 2], Z[r, i + 3]
                if not is_learning:
                    for k in range(start, end):
                        Z[r, k] = Z[r, k] - z0 * U[i, k] - z1 * U[i + 1, k] - z2 * U[i + 2, k] - z3 * U[i + 3, k]
                    continue
                g0, g1, g2, g3 = updates[0, r, i], updates[0, r, i + 1], updates[0, r, i + 2], updates[0, r, i + 3]
                for k in range(start, end):
                    u0, u1, u2, u3 = U[i, k], U[i + 1, k], U[i + 2, k], U[i + 3, k]
                    x0 = Z[r, k] - z0 * u0
                    x1 = x0 - z1 * u1
                    x2 = x1 - z2 * u2
                    Z[r, k] = x3 = x2 - z3 * u3
                    U[i, k], U[i + 1, k] = u0 + g0 * x0, u1 + g1 * x1
                    U[i + 2, k], U[i + 3, k] = u2 + g2 * x2, u3 + g3 * x3
    return updates


@jit_compile()
def _get_linear_model_size(model_index: int, regressor_count: int) -> tuple[int, float]:
    """Return how many leading regressors a linear model uses, and for a tracker, its horizon in rows."""
    n, leading = regressor_count, min(_LEADING_REGRESSOR_COUNT, regressor_count)
    return ((n, 0.0), (1, 0.1), (1, 8.0), (leading, 8.0 * leading), (n, 2.0 * n))[model_index]


@jit_compile(*ORDERED_FASTMATH)
def _sum_potentials(z: Array, tiles: Array, potentials: Array, wide: Array, narrow: Array, out: Array) -> None:
    """Write each target's and each set's sum of potentials at `z` to `out`. `wide` and `narrow` are work arrays."""
    out[:] = 0
    for tile in range(len(tiles)):
        compute_tile_squared_distances(z.reshape(1, -1), tiles[tile], CENTER_TILE_SIZE, narrow.reshape(1, -1))
        for j in range(CENTER_TILE_SIZE):
            wide[j] = compute_negative_exp(narrow[j] * np.float32(1 / 6))
        for j in range(CENTER_TILE_SIZE):  # narrow = wide^8
            value = max(wide[j], np.float32(1e-2))  # avoids subnormal numbers, which are slow
            value *= value
            value *= value
            narrow[j] = value * value
        for t in range(len(potentials)):
            for p in range(POTENTIAL_SET_COUNT):
                weights = potentials[t, p, tile * CENTER_TILE_SIZE :]
                out[t, p] += compute_dot(narrow if p == 1 else wide, weights, CENTER_TILE_SIZE)


@jit_compile("contract")
def _update_ensemble(components: Array, errors: Array, noise: float, moments: Array, ensemble_weights: Array) -> None:
    """Add a row, with the `errors` of the current weights, to `moments`, and run one sweep of coordinate descent."""
    n = len(ensemble_weights)
    moments *= _ENSEMBLE_FORGETTING_FACTOR
    for t in range(len(errors)):
        residual = errors[t]
        for a in range(1, n):
            residual += ensemble_weights[a] * components[t, a]
        for a in range(1, n):
            scaled = components[t, a] / noise
            for b in range(1, n):
                moments[a, b] += scaled * components[t, b]
            moments[a, n] += scaled * residual
    for a in range(1, n):
        direction = moments[a, n] - _ENSEMBLE_RIDGE * ensemble_weights[a]
        for b in range(1, n):
            direction -= moments[a, b] * ensemble_weights[b]
        ensemble_weights[a] = min(max(ensemble_weights[a] + direction / (moments[a, a] + _ENSEMBLE_RIDGE), 0.0), 1.0)


@jit_compile("contract")
def _update_linear(z: Array, gain: Array, D: Array, residuals: Array, components: Array, state: RlsState) -> None:
    """Update RLS and its trackers from the `residuals` of RLS alone. `gain` is overwritten."""
    theta, prior, weights = state.theta, state.prior, state.ensemble_weights
    for t in range(len(residuals)):
        # The intercept trackers follow a drifting mean, which would only be noise to RLS.
        error = components[t, 0] + residuals[t] - weights[1] * components[t, 1] - weights[2] * components[t, 2]
        for j in range(len(z)):
            error -= z[j] * theta[t, 0, j]
            theta[t, 0, j] += gain[j] * error
    for p in range(1, LINEAR_MODEL_COUNT):
        regressor_count, horizon = _get_linear_model_size(p, len(z))
        fraction = horizon / state.scalars[EFFECTIVE_ROW_COUNT]
        for j in range(regressor_count):
            gain[j] = z[j] / (prior[j] + fraction * (D[j] - prior[j]))
        if regressor_count == 1:  # an intercept has no prior
            gain[0] = 1 / horizon
        damping = 1 / (1 + compute_dot(z, gain, regressor_count))
        for t in range(len(residuals)):
            step = damping * (residuals[t] - components[t, p])
            for j in range(regressor_count):
                theta[t, p, j] += step * gain[j]


@jit_compile("contract")
def predict_then_learn(
    Z: Array, updates: Array, points: Array, codes: Array, Y: Array, state: RlsState, potential_sums: Array
) -> Array:
    """Predict each row with the ensemble, then update all components unless `Y` is empty.

    Parameters
    ----------
    Z : ndarray of shape (row_count, regressor_count)
        Overwritten by `decorrelate_regressors`.
    updates : ndarray of shape (2, row_count, regressor_count)
        Returned by `decorrelate_regressors`.
    points : ndarray of shape (row_count, dimension_count)
        The rows in the coordinates of the last bank.
    codes : ndarray of shape (row_count, offset_column_count)
        The category in each column that has offsets, or -1.
    Y : ndarray of shape (row_count, target_count)
        Standardized targets.
    state : RlsState
    potential_sums : ndarray of shape (target_count, POTENTIAL_SET_COUNT)
        On entry the sums for the first row, or NaN if they are not known. On exit the sums for the last row.

    Returns
    -------
    ndarray of shape (row_count, target_count)
    """
    tiles, potentials, weights, scalars = state.tiles, state.potentials, state.ensemble_weights, state.scalars
    target_count = len(potentials)
    potential_count = int(min(max(scalars[POTENTIAL_COUNT], 1), potentials.shape[2]))
    predictions, errors = np.zeros((len(Z), target_count)), np.zeros(target_count)
    components = np.zeros((target_count, COMPONENT_COUNT))
    wide, narrow = np.empty(CENTER_TILE_SIZE, np.float32), np.empty(CENTER_TILE_SIZE, np.float32)
    point = np.empty(tiles.shape[1], np.float32)
    for i in range(len(Z)):
        row_count = int(scalars[ROW_COUNT])
        for c in range(len(point)):
            point[c] = points[i, c] * scalars[INVERSE_BANDWIDTH]
        if i or np.isnan(potential_sums[0, 0]):
            tile_count = -(-min(row_count, potential_count) // CENTER_TILE_SIZE)
            _sum_potentials(point, tiles[:tile_count], potentials, wide, narrow, potential_sums)
        for t in range(target_count):
            for p in range(POTENTIAL_SET_COUNT):
                components[t, LINEAR_MODEL_COUNT + p] = potential_sums[t, p]
            components[t, -1] = 0
            for c in range(codes.shape[1]):
                components[t, -1] += state.offsets[1 + t, c, codes[i, c]] if codes[i, c] >= 0 else 0.0
            for p in range(LINEAR_MODEL_COUNT):
                components[t, p] = compute_dot(Z[i], state.theta[t, p], _get_linear_model_size(p, Z.shape[1])[0])
            predictions[i, t] = compute_dot(components[t], weights, len(weights))
        if not len(Y):
            continue

        # Clip the error of an out-of-range target, so that one outlier cannot dominate. Repeated ones raise the limit.
        limit = 0.1 + 6 * np.sqrt(scalars[NOISE_VARIANCE])
        for t in range(target_count):
            errors[t] = Y[i, t] - predictions[i, t]
            if not state.target_range[t, 0] <= Y[i, t] <= state.target_range[t, 1]:
                errors[t] = min(max(errors[t], -limit), limit)
        squared_error, variance = compute_dot(errors, errors, target_count), scalars[NOISE_VARIANCE]
        scalars[ROW_COUNT] += 1
        scalars[EFFECTIVE_ROW_COUNT] = scalars[EFFECTIVE_ROW_COUNT] * (1 - 1 / _RLS_HORIZON) + 1
        scalars[NOISE_VARIANCE] = min(variance + (squared_error - variance) / min(scalars[ROW_COUNT], 100), 1e30)
        noise = (scalars[NOISE_VARIANCE] + 0.05 * squared_error) / target_count + 1e-30
        for t in range(target_count):
            p = LINEAR_MODEL_COUNT
            persistent_sum = weights[p] * components[t, p] + weights[p + 1] * components[t, p + 1]
            scalars[LOSS_WITH_POTENTIALS] += errors[t] ** 2 / noise
            scalars[LOSS_WITHOUT_POTENTIALS] += (errors[t] + persistent_sum) ** 2 / noise
        _update_ensemble(components, errors, noise, state.moments, weights)

        for t in range(target_count):  # from here on, the residuals of RLS alone
            errors[t] += predictions[i, t] - components[t, 0]
        _update_linear(Z[i], updates[0, i], updates[1, i], errors, components, state)
        for c in range(codes.shape[1]):
            if codes[i, c] >= 0:
                offsets = state.offsets[:, c, codes[i, c]]
                offsets[0] = min(offsets[0] + 1, _OFFSET_HORIZON)
                for t in range(target_count):
                    offsets[1 + t] += (errors[t] - components[t, -1]) / (offsets[0] + 0.5 * codes.shape[1])
        if len(tiles):
            slot = row_count % potential_count
            for c in range(len(point)):
                tiles[slot // CENTER_TILE_SIZE, c, slot % CENTER_TILE_SIZE] = point[c]
            for t in range(target_count):
                for p in range(POTENTIAL_SET_COUNT):
                    step = _POTENTIAL_STEPS[p] * (errors[t] - components[t, LINEAR_MODEL_COUNT + p])
                    potentials[t, p, slot] = min(max(step, -1e18), 1e18)
                for j in range(potential_count if row_count % 8 == 0 else 0):
                    weight = potentials[t, POTENTIAL_SET_COUNT - 1, j] * np.float32(_POTENTIAL_DECAY)
                    potentials[t, POTENTIAL_SET_COUNT - 1, j] = weight if abs(weight) > np.float32(1e-12) else 0
    return predictions
