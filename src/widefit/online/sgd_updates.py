"""The compiled loop of the gradient optimizers.

The network is h(z) = g + sum_j a_j unit_j(z). Its weights form one vector: first the parameters of each unit, which are
(weights, bias) for a sigmoid and (center, log dilations) for a wavelet, then (g, a) for each target.
"""

from typing import NamedTuple

import numpy as np

from widefit.backends.numba_distance import compute_dot
from widefit.network.units.wavelet import compute_ricker, compute_ricker_derivative
from widefit.utils.arrays import Array
from widefit.utils.jit import jit_compile

FROZEN, SIGMOID, WAVELET = range(3)  # for frozen units, z is the vector of their values
# Indices into `GradientState.scalars`. SQUARED_GRADIENT_NORM is a running mean or maximum of |grad h|^2.
ROW_COUNT, SQUARED_GRADIENT_NORM, MEAN_ABSOLUTE_TARGET, SEED = range(4)


class GradientState(NamedTuple):
    """The arrays that the gradient optimizers update."""

    weights: Array
    averaged_weights: Array  # the mean of the iterates
    learning_rate_scale: Array  # (1 + unit_count,): the multipliers of the step for g and each a_j
    scalars: Array


class GradientConfig(NamedTuple):
    """Hyperparameters, as a named tuple because Numba does not accept a dataclass."""

    family: int
    step: float  # 0 derives it from the data
    decay: float = 0.0
    is_absolute_loss: bool = False  # otherwise the loss is error^2 / 2
    perturbation: float = 0.0  # 0 uses the exact gradient
    radius: float = np.inf
    is_averaged: bool = False


@jit_compile()
def count_unit_parameters(family: int, dimension_count: int) -> int:
    """Count the trainable parameters of one unit."""
    return (0, dimension_count + 1, 2 * dimension_count)[family]


@jit_compile("contract")
def compute_forward_pass(family: int, w: Array, z: Array, values: Array, derivatives: Array, out: Array) -> None:
    """Write h(z) to `out`, 1 and the unit values to `values`, and the activations' derivatives to `derivatives`."""
    d, unit_count, stride = len(z), len(values) - 1, count_unit_parameters(family, len(z))
    values[0] = 1
    for j in range(unit_count):
        offset, total = j * stride, 0.0
        if family == FROZEN:
            values[1 + j] = z[j]
        elif family == SIGMOID:
            for c in range(d):
                total += w[offset + c] * z[c]
            values[1 + j] = value = 1 / (1 + np.exp(-total - w[offset + d]))
            derivatives[j] = value * (1 - value)
        else:
            for c in range(d):
                total += (np.exp(min(w[offset + d + c], 100.0)) * (z[c] - w[offset + c])) ** 2
            values[1 + j], derivatives[j] = compute_ricker(total, d), compute_ricker_derivative(total, d)
    for t in range(len(out)):
        out[t] = compute_dot(values, w[unit_count * stride + t * (unit_count + 1) :], unit_count + 1)


@jit_compile("contract")
def compute_backward_pass(
    family: int, w: Array, z: Array, values: Array, derivatives: Array, output_gradient: Array, out: Array
) -> None:
    """Write the gradient in `w` of output_gradient . h(z) to `out`, given the results of `compute_forward_pass`."""
    d, unit_count, stride = len(z), len(values) - 1, count_unit_parameters(family, len(z))
    output_offset = unit_count * stride
    for t in range(len(output_gradient)):
        for j in range(unit_count + 1):
            out[output_offset + t * (unit_count + 1) + j] = output_gradient[t] * values[j]
    for j in range(unit_count if stride else 0):
        offset, delta = j * stride, 0.0
        for t in range(len(output_gradient)):
            delta += output_gradient[t] * w[output_offset + t * (unit_count + 1) + 1 + j] * derivatives[j]
        for c in range(d):
            if family == SIGMOID:
                out[offset + c], out[offset + d] = delta * z[c], delta
            else:
                input_gradient = delta * np.exp(2 * min(w[offset + d + c], 100.0)) * (z[c] - w[offset + c])
                out[offset + c], out[offset + d + c] = -input_gradient, input_gradient * (z[c] - w[offset + c])


@jit_compile()
def _draw_signs(seed: float, row: float, out: Array) -> None:
    """Fill `out` with random signs from SplitMix64 that depend only on the seed and the row number."""
    state = np.uint64(seed) + np.uint64(row) * np.uint64(0xD1342543DE82EF95)
    for k in range(len(out)):
        state += np.uint64(0x9E3779B97F4A7C15)
        x = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[k] = 1.0 if x >> np.uint64(63) else -1.0


@jit_compile("contract")
def _estimate_spsa_gradient(
    config: GradientConfig, state: GradientState, z: Array, y: Array, values: Array, derivatives: Array, out: Array
) -> float:
    """Write the SPSA gradient estimate to `out`, and return an estimate of |grad h|^2 times the number of weights."""
    _draw_signs(state.scalars[SEED], state.scalars[ROW_COUNT], out)
    c, outputs = config.perturbation * state.scalars[ROW_COUNT] ** -0.101, np.empty((2, len(y)))
    compute_forward_pass(config.family, state.weights + c * out, z, values, derivatives, outputs[0])
    compute_forward_pass(config.family, state.weights - c * out, z, values, derivatives, outputs[1])
    loss_difference = squared_difference = 0.0
    for t in range(len(y)):
        plus_error, minus_error = outputs[0, t] - y[t], outputs[1, t] - y[t]
        loss_difference += (
            abs(plus_error) - abs(minus_error)
            if config.is_absolute_loss
            else (outputs[0, t] - outputs[1, t]) * (plus_error + minus_error) / 2
        )
        squared_difference += (outputs[0, t] - outputs[1, t]) ** 2
    out *= loss_difference / (2 * c)
    return float(len(out) * squared_difference / (4 * c * c * len(y)))


@jit_compile("contract")
def predict_then_learn(Z: Array, Y: Array, config: GradientConfig, state: GradientState) -> Array:
    """Predict each row of `Z`, then take one step unless `Y` is empty. A step that would overflow is skipped."""
    w, scalars, unit_count = state.weights, state.scalars, len(state.learning_rate_scale) - 1
    output_offset, target_count = unit_count * count_unit_parameters(config.family, Z.shape[1]), Y.shape[1]
    predictions, output_gradient, gradient = np.empty((len(Z), target_count)), np.empty(target_count), np.empty(len(w))
    values, derivatives = np.empty(unit_count + 1), np.empty(unit_count)
    for i in range(len(Z)):
        prediction_weights = state.averaged_weights if config.is_averaged else w
        compute_forward_pass(config.family, prediction_weights, Z[i], values, derivatives, predictions[i])
        if not len(Y):
            continue
        scalars[ROW_COUNT] += 1
        row_count = scalars[ROW_COUNT]
        if config.perturbation:
            squared_norm = _estimate_spsa_gradient(config, state, Z[i], Y[i], values, derivatives, gradient)
        else:
            output_gradient[:] = predictions[i]
            if config.is_averaged:
                compute_forward_pass(config.family, w, Z[i], values, derivatives, output_gradient)
            for t in range(target_count):
                error = output_gradient[t] - Y[i, t]
                output_gradient[t] = np.sign(error) if config.is_absolute_loss else error
            compute_backward_pass(config.family, w, Z[i], values, derivatives, output_gradient, gradient)
            squared_norm = compute_dot(gradient, gradient, output_offset)
            squared_norm /= compute_dot(output_gradient, output_gradient, target_count) + 1e-300
            for j in range(unit_count + 1):
                squared_norm += state.learning_rate_scale[j] * values[j] ** 2
                for t in range(target_count):
                    gradient[output_offset + t * (unit_count + 1) + j] *= state.learning_rate_scale[j]
        if not squared_norm + compute_dot(gradient, gradient, len(w)) < 1e300:
            continue

        is_bounded, previous = config.family == FROZEN and not config.perturbation, scalars[SQUARED_GRADIENT_NORM]
        mean_squared_norm = previous + (squared_norm - previous) / min(row_count, 1000)
        scalars[SQUARED_GRADIENT_NORM] = max(previous, squared_norm) if is_bounded else mean_squared_norm
        scalars[MEAN_ABSOLUTE_TARGET] += (np.abs(Y[i]).mean() - scalars[MEAN_ABSOLUTE_TARGET]) / row_count
        step = config.step * row_count**-config.decay
        if not config.step:
            loss_scale = 0.3 * scalars[MEAN_ABSOLUTE_TARGET] if config.is_absolute_loss else 1
            step = loss_scale * (1 + row_count / 1000) ** -config.decay
            step /= scalars[SQUARED_GRADIENT_NORM] + 1e-100
        if not config.is_absolute_loss:  # a larger step would increase this row's error
            step = min(step, 2 / ((mean_squared_norm if config.perturbation else squared_norm) + 1e-100))
        if not step**2 * compute_dot(gradient, gradient, len(w)) < 1e300:
            continue
        for k in range(len(w)):
            w[k] -= step * gradient[k]
        weight_norm = np.sqrt(compute_dot(w, w, len(w)))
        if weight_norm > config.radius:
            w *= config.radius / weight_norm
        for k in range(len(w) if config.is_averaged else 0):
            state.averaged_weights[k] += (w[k] - state.averaged_weights[k]) / row_count
    return predictions
