"""The trained member: one hidden layer of SiLU units, learned by stochastic gradient (Rao et al., section 4).

The layer reads an embedding. Each coordinate of it is a linear spline of one feature, whose values at the knots are a
learned combination of a line and cosines of the rank, times a learned scale of the feature. A fitted embedding is an
`InputMap` that lists a feature once per coordinate. The member is the mean of one early-stopped model per fold.
"""

import math
from typing import NamedTuple

import numpy as np

from widefit.data.dataset import Dataset
from widefit.network.features import Features
from widefit.network.input_map import InputMap
from widefit.network.network import Bank, Network, add_networks
from widefit.network.units.silu import SiluUnits, apply_silu
from widefit.solvers.losses import Loss
from widefit.training.members.base import Member, assign_stratified_folds
from widefit.training.members.splines import Knots, compute_knot_positions, compute_tiled_features, select_knots
from widefit.tuning import TRAINED_LAYER
from widefit.utils.arrays import Array, generate_slices
from widefit.utils.jit import jit_compile
from widefit.utils.parallel import WorkerPool


class _Embedding(NamedTuple):
    """The fixed part of the embedding."""

    feature_indices: Array  # (coordinate_count,), nondecreasing
    basis: Array  # (coordinate_count, knot_count, basis_count): the basis functions at the feature's knots


class _Parameters(NamedTuple):
    """Views of one vector, which holds the parameters, their gradients or their optimizer settings."""

    scales: Array  # (feature_count,)
    coefficients: Array  # (coordinate_count, basis_count)
    hidden_weights: Array  # (coordinate_count, unit_count)
    hidden_biases: Array  # (unit_count,)
    output_weights: Array  # (unit_count, output_count)
    output_biases: Array  # (output_count,)


def fit_trained_layer_member(
    rows: Dataset,
    features: Features,
    loss: Loss,
    workers: WorkerPool,
    rng: np.random.Generator,
    *,
    epoch_count: int = 25,
) -> Member | None:
    """Train one hidden layer per fold by AdamW in float32, and average the models.

    Parameters
    ----------
    rows : Dataset
        Distinct, shuffled rows. Of a large table, only the leading rows are fitted.
    features : Features
    loss : Loss
    workers : WorkerPool
        Trains the folds in parallel.
    rng : Generator
        Seeds the initial parameters and the minibatches.
    epoch_count : int, default=25
        The length of the learning rate schedule. A fold stops earlier if its validation loss does not improve.

    Returns
    -------
    Member or None
        Its validation scores cover all rows, and are out-of-fold scores for the fitted rows. None if all features are
        constant, or if there are fewer than `min_rows` rows or more than `max_features` features.
    """
    tuning, output_count = TRAINED_LAYER, rows.Y.shape[1]
    fitted_count = min(tuning.max_rows, tuning.max_elements // max(len(features), output_count))
    fitted_rows = rows.select_rows(slice(fitted_count))
    if len(fitted_rows) < tuning.min_rows or len(features) > tuning.max_features:
        return None
    F = compute_tiled_features(fitted_rows.X, features)
    is_varying = F.max(axis=0) > F.min(axis=0)
    if not is_varying.any():
        return None
    features, columns = features.select_features(is_varying), F.T[is_varying]
    knots = [select_knots(x, tuning.piece_count) for x in columns]
    positions = np.stack(list(map(compute_knot_positions, columns, knots)), axis=1, dtype=np.float32)
    del F, columns
    embedding = _build_embedding(knots)
    folds = assign_stratified_folds(fitted_rows.Y, tuning.fold_count)
    seeds = rng.integers(2**63, size=tuning.fold_count)

    def train_fold(fold: int) -> tuple[_Parameters, Array]:
        fold_rng = np.random.default_rng(seeds[fold])
        return _train_layer(positions, embedding, fitted_rows, folds == fold, loss, epoch_count, fold_rng)

    networks, scores = [], np.empty(fitted_rows.Y.shape)
    for fold, (parameters, fold_scores) in enumerate(workers.iterate_results(train_fold, range(tuning.fold_count))):
        networks.append(_build_network(parameters, embedding, knots, features))
        scores[folds == fold] = fold_scores
    network = add_networks(networks).scale_outputs(np.full(output_count, 1 / len(networks)), np.zeros(output_count))
    validation_scores = np.vstack([scores, network.predict(rows.X[fitted_count:], workers)])
    return Member("trained_layer", network, validation_scores, optimism=tuning.fold_count)  # one stopping epoch each


def _build_embedding(knots: list[Knots]) -> _Embedding:
    tuning = TRAINED_LAYER
    knot_counts = np.array([len(feature_knots.values) for feature_knots in knots])
    frequencies = np.arange(1, min(tuning.frequency_count + 1, knot_counts.max()))
    basis = np.zeros((len(knots), knot_counts.max(), 1 + len(frequencies)), np.float32)
    for f, (values, ranks) in enumerate(knots):
        count = len(values)
        if count == 2:  # not standardized, so that a rare indicator has a small effect
            basis[f, :2, 0] = np.array([0, 1]) - 2 * (1 - ranks[1])
            continue
        low, median, high = np.interp([0.1, 0.5, 0.9], np.linspace(0, 1, count), values)
        with np.errstate(over="ignore"):
            line = ((values - median) / (high - low) * 2.5).clip(-1e6, 1e6)
        basis[f, :count, 0] = line / np.hypot(1, line / 3)  # a smooth clip of heavy tails
        cosines = np.cos(np.pi * np.outer(np.linspace(0, 1, count), frequencies))
        basis[f, :count, 1:] = cosines * (frequencies < count) / frequencies**tuning.frequency_decay
    size = np.clip(tuning.target_coordinate_count // max(int((knot_counts > 2).sum()), 1), 1, tuning.embedding_size)
    feature_indices = np.repeat(np.arange(len(knots)), np.minimum(knot_counts - 1, size))
    return _Embedding(feature_indices, basis[feature_indices])


def _get_parameter_shapes(embedding: _Embedding, output_count: int) -> list[tuple[int, ...]]:
    (coordinate_count, _, basis_count), unit_count = embedding.basis.shape, TRAINED_LAYER.unit_count
    embedding_shapes = [(int(embedding.feature_indices[-1]) + 1,), (coordinate_count, basis_count)]
    return [
        *embedding_shapes,
        (coordinate_count, unit_count),
        (unit_count,),
        (unit_count, output_count),
        (output_count,),
    ]


def _split_parameters(vector: Array, shapes: list[tuple[int, ...]]) -> _Parameters:
    parts = np.split(vector, np.cumsum(list(map(math.prod, shapes)))[:-1])
    return _Parameters(*(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)))


def _compute_knot_values(parameters: _Parameters, embedding: _Embedding) -> Array:
    """Compute the splines before scaling, of shape (coordinate_count, knot_count)."""
    return np.asarray(np.einsum("ckb,cb->ck", embedding.basis, parameters.coefficients))


@jit_compile("contract")
def _interpolate_splines(positions: Array, feature_indices: Array, knot_values: Array) -> Array:
    out = np.empty((len(positions), len(feature_indices)), knot_values.dtype)
    for i in range(len(positions)):
        for c in range(len(feature_indices)):
            position = positions[i, np.uint32(feature_indices[c])]
            piece = np.uint32(min(int(position), knot_values.shape[1] - 2))
            fraction, lower = position - np.float32(piece), knot_values[c, piece]
            out[i, c] = lower + fraction * (knot_values[c, piece + np.uint32(1)] - lower)
    return out


@jit_compile("contract")
def _backpropagate_splines(positions: Array, feature_indices: Array, dZ: Array, knot_count: int) -> Array:
    out = np.zeros((len(feature_indices), knot_count), dZ.dtype)
    for i in range(len(positions)):
        for c in range(len(feature_indices)):
            position = positions[i, np.uint32(feature_indices[c])]
            piece = np.uint32(min(int(position), knot_count - 2))
            upper = (position - np.float32(piece)) * dZ[i, c]
            out[c, piece] += dZ[i, c] - upper
            out[c, piece + np.uint32(1)] += upper
    return out


class _ForwardPass(NamedTuple):
    knot_values: Array
    Z: Array
    hidden_values: Array
    hidden_derivatives: Array
    scores: Array


def _run_forward_pass(parameters: _Parameters, embedding: _Embedding, positions: Array) -> _ForwardPass:
    knot_values = _compute_knot_values(parameters, embedding)
    scaled_values = knot_values * parameters.scales[embedding.feature_indices, None]
    Z = _interpolate_splines(positions, embedding.feature_indices, scaled_values)
    hidden_values = Z @ parameters.hidden_weights
    hidden_derivatives = apply_silu(hidden_values, parameters.hidden_biases)
    scores = np.add(hidden_values @ parameters.output_weights, parameters.output_biases, dtype=np.float64)
    return _ForwardPass(knot_values, Z, hidden_values, hidden_derivatives, scores)


def _run_backward_pass(
    parameters: _Parameters,
    embedding: _Embedding,
    positions: Array,
    forward: _ForwardPass,
    d_scores: Array,
    out: _Parameters,
) -> None:
    """Write the gradient of sum(d_scores * scores) to `out`."""
    feature_indices, basis = embedding
    np.matmul(forward.hidden_values.T, d_scores, out=out.output_weights)
    d_scores.sum(axis=0, out=out.output_biases)
    d_hidden = np.dot(d_scores, parameters.output_weights.T)  # matmul is slow for an inner dimension of 1
    d_hidden *= forward.hidden_derivatives
    np.matmul(forward.Z.T, d_hidden, out=out.hidden_weights)
    d_hidden.sum(axis=0, out=out.hidden_biases)
    d_knots = _backpropagate_splines(positions, feature_indices, d_hidden @ parameters.hidden_weights.T, basis.shape[1])
    out.scales[:] = np.bincount(feature_indices, np.einsum("ck,ck->c", d_knots, forward.knot_values))
    out.coefficients[:] = np.einsum("ckb,ck->cb", basis, d_knots * parameters.scales[feature_indices, None])


@jit_compile("contract", "arcp", "nsz")
def _apply_adamw(
    values: Array, gradient: Array, state: Array, settings: Array, step: int, rate: float, averaging_rate: float
) -> None:
    """Update `values`. `state` holds both moments and the moving average; `settings`, relative rates and decays."""
    first, second, average, rates, decays = state[0], state[1], state[2], settings[0], settings[1]
    correction = np.float32(np.sqrt(1 - 0.95**step) / (1 - 0.9**step))
    rate32, averaging_rate32, tiny = np.float32(rate), np.float32(averaging_rate), np.float32(1e-15)
    for j in range(len(values)):
        g = gradient[j] + tiny  # keeps the moments of an unused parameter from becoming subnormal, which is slow
        first[j] += np.float32(0.1) * (g - first[j])
        second[j] += np.float32(0.05) * (g * g - second[j])
        direction = correction * first[j] / (np.sqrt(second[j]) + np.float32(1e-8))
        values[j] -= rate32 * rates[j] * (direction + decays[j] * values[j])
        average[j] += averaging_rate32 * (values[j] - average[j])


def _initialize_parameters(parameters: _Parameters, embedding: _Embedding, rng: np.random.Generator) -> None:
    """Start each feature's first coordinate as the line, and its others as random curves. The outputs are constant."""
    is_first = np.diff(embedding.feature_indices, prepend=-1) > 0
    parameters.scales[:] = 1
    parameters.coefficients[:] = rng.normal(0, TRAINED_LAYER.initial_amplitude, parameters.coefficients.shape)
    parameters.coefficients[is_first] = np.arange(embedding.basis.shape[2]) == 0
    parameters.hidden_weights[:] = rng.normal(0, len(parameters.scales) ** -0.5, parameters.hidden_weights.shape)
    parameters.hidden_biases[:] = rng.normal(0, 0.5, parameters.hidden_biases.shape)


def _train_layer(
    positions: Array,
    embedding: _Embedding,
    rows: Dataset,
    is_validation: Array,
    loss: Loss,
    epoch_count: int,
    rng: np.random.Generator,
) -> tuple[_Parameters, Array]:
    """Return the moving average of the parameters at the epoch of least validation loss, and its validation scores."""
    tuning, shapes = TRAINED_LAYER, _get_parameter_shapes(embedding, rows.Y.shape[1])
    vectors = np.zeros((7, sum(map(math.prod, shapes))), np.float32)
    values, gradient, state, settings = vectors[0], vectors[1], vectors[2:5], vectors[5:]
    parameters, gradients, _, _, averages, rates, decays = (_split_parameters(vector, shapes) for vector in vectors)
    _initialize_parameters(parameters, embedding, rng)
    parameters.output_biases[:] = loss.fit_constant(rows.Y, rows.weight)  # a fold alone may lack a rare class
    state[2], settings[0], rates.scales[:] = values, 1, tuning.scale_rate
    decays.scales[:] = decays.hidden_weights[:] = decays.output_weights[:] = tuning.weight_decay

    # A row of large weight is split into copies, so that it does not dominate one minibatch and miss the others.
    weight = rows.weight / rows.weight.mean()
    copy_counts = np.ceil(weight / 2).astype(np.int64).clip(1)
    train_indices = np.repeat(np.arange(len(rows)), copy_counts * ~is_validation)
    copy_weight = (weight / copy_counts)[:, None]
    epoch_steps = int(np.clip(len(train_indices) // tuning.batch_size, tuning.min_epoch_steps, tuning.max_epoch_steps))
    validation_positions, validation_Y = positions[is_validation], rows.Y[is_validation]

    def validate_averages() -> tuple[float, Array]:
        tiles = generate_slices(len(validation_Y), 512)
        scores = np.vstack([_run_forward_pass(averages, embedding, validation_positions[t]).scores for t in tiles])
        return float(weight[is_validation] @ loss.compute_values(scores, validation_Y)), scores

    (best_loss, best_scores), best_values, best_epoch, step = validate_averages(), values.copy(), 0, 0
    for epoch in range(1, epoch_count + 1):
        for batch in np.array_split(rng.permutation(train_indices), epoch_steps):
            step += 1
            batch_positions = positions.take(batch, axis=0)
            forward = _run_forward_pass(parameters, embedding, batch_positions)
            with np.errstate(over="ignore"):  # the clip bounds the gradient of an exponential link
                d_scores = loss.compute_derivatives(forward.scores, rows.Y[batch])[0].clip(-1e6, 1e6)
            d_scores *= copy_weight[batch] / len(batch)
            d_scores[np.abs(d_scores) < 1e-12] = 0  # their products would be subnormal in float32
            _run_backward_pass(parameters, embedding, batch_positions, forward, d_scores.astype(np.float32), gradients)
            rate = tuning.learning_rate * min(step / epoch_steps, 1, 2 * (1 - step / (epoch_steps * epoch_count + 1)))
            _apply_adamw(values, gradient, state, settings, step, rate, 1 / epoch_steps)
        with np.errstate(over="ignore"):
            validation_loss, scores = validate_averages()
        if validation_loss < best_loss:
            best_loss, best_scores, best_values, best_epoch = validation_loss, scores, state[2].copy(), epoch
        elif epoch - best_epoch >= tuning.early_stopping_fraction * epoch_count:
            break
    return _split_parameters(best_values.astype(np.float64), shapes), best_scores


def _build_network(parameters: _Parameters, embedding: _Embedding, knots: list[Knots], features: Features) -> Network:
    feature_indices, (coordinate_count, knot_count, _) = embedding.feature_indices, embedding.basis.shape
    padded_knots = np.array([np.pad(values, (0, knot_count - len(values)), "edge") for values, _ in knots])
    knot_values = _compute_knot_values(parameters, embedding) * parameters.scales[feature_indices, None]
    # A cubic piece is linear if its control points are equally spaced.
    thirds = np.arange(3 * knot_count - 2) / 3
    control_points = np.array([np.interp(thirds, np.arange(knot_count), values) for values in knot_values])
    no_mixing = np.empty((coordinate_count, 0)), np.empty((0, coordinate_count))
    input_map = InputMap(
        features.select_features(feature_indices), padded_knots[feature_indices], control_points, *no_mixing
    )
    units = SiluUnits(np.ascontiguousarray(parameters.hidden_weights.T), parameters.hidden_biases)
    return Network((Bank(input_map, units, parameters.output_weights),), parameters.output_biases)
