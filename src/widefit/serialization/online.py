"""Saved keys of an online model's state."""

import numpy as np

from widefit.network.network import Network
from widefit.network.units.specs import UnitSpec
from widefit.online import drift, revesz, rls_updates, sgd_updates
from widefit.online.controller import RetrainingSchedule, StreamController
from widefit.online.learner import OnlineLearner, OnlineOptimizer
from widefit.online.retraining import OnlineConfig, WarmStartState
from widefit.online.rls import MAX_RLS_UNIT_COUNT, RecursiveLeastSquares
from widefit.online.window import WINDOW_SIZE, SlidingWindow
from widefit.serialization.network import read_network, write_network
from widefit.serialization.parameters import read_parameter_value, write_parameter_value
from widefit.utils.arrays import Array
from widefit.utils.saved_tree import Tree, read_array, read_count, read_number, require_valid


def _get_state_arrays(state: rls_updates.RlsState | sgd_updates.GradientState | revesz.ReveszState) -> dict[str, Array]:
    """Return the arrays of an optimizer's state by saved key, without copying them."""
    if isinstance(state, sgd_updates.GradientState):
        return {
            "weights": state.weights,
            "average": state.averaged_weights,
            "pace": state.learning_rate_scale,
            "counts": state.scalars,
        }
    if isinstance(state, revesz.ReveszState):
        return {
            "nodes": state.nodes,
            "heights": state.node_values,
            "masses": state.weight_sums,
            "counts": state.scalars,
        }
    return {
        "U": state.U,
        "D": state.D,
        "prior": state.prior,
        "theta": state.theta,
        "usual": state.target_range,
        "tiles": state.tiles,
        "potentials": state.potentials,
        "offsets": state.offsets,
        "moments": state.moments,
        "shares": state.ensemble_weights,
        "counts": state.scalars,
    }


def _write_config(config: OnlineConfig) -> Tree:
    tree: Tree = {"rule": write_parameter_value(config.optimizer), "family": write_parameter_value(config.family)}
    return tree | {"n_units": config.unit_count, "classes": config.is_classification, "seed": config.seed}


def _read_config(tree: Tree) -> OnlineConfig:
    optimizer, family = read_parameter_value(tree["rule"]), read_parameter_value(tree["family"])
    require_valid(isinstance(optimizer, OnlineOptimizer) and tree["seed"] >= 0, "recipe")
    require_valid(isinstance(family, UnitSpec | None) and isinstance(tree["n_units"], int | None), "recipe")
    return OnlineConfig(
        optimizer=optimizer,
        family=family,
        unit_count=tree["n_units"],
        is_classification=tree["classes"],
        seed=tree["seed"],
    )


def _write_schedule(schedule: RetrainingSchedule) -> Tree:
    return {
        "due": schedule.next_row,
        "origin": schedule.concept_start,
        "spare_origin": schedule.fallback_concept_start,
        "watched": schedule.monitoring_start,
        "rested": schedule.cooldown_end,
        "varying": schedule.varying_column_count,
        "credit": schedule.retraining_budget,
    }


def _read_schedule(tree: Tree) -> RetrainingSchedule:
    return RetrainingSchedule(
        next_row=read_count(tree, "due"),
        concept_start=read_count(tree, "origin"),
        fallback_concept_start=read_count(tree, "spare_origin"),
        monitoring_start=read_count(tree, "watched"),
        cooldown_end=read_count(tree, "rested"),
        varying_column_count=read_count(tree, "varying"),
        retraining_budget=read_number(tree, "credit"),
    )


def _write_learner(learner: OnlineLearner) -> Tree:
    layer = write_network(Network(learner.banks, np.zeros(1)))
    return {
        "layer": layer,
        "centre": learner.target_center,
        "scale": learner.target_scale,
        "arrays": _get_state_arrays(learner.state),
    }


def write_stream(stream: StreamController) -> Tree:
    """Return the state from which a stream resumes, including the rows of its window."""
    window = stream.window
    stored_rows = slice(window.row_count)
    return {
        "recipe": _write_config(stream.config),
        "learner": _write_learner(stream.learner),
        "spare": stream.fallback_learner and _write_learner(stream.fallback_learner),
        "rows": window.row_count,
        "window": {
            "X": window.X[stored_rows],
            "Y": window.Y[stored_rows],
            "predicted": window.predictions[stored_rows],
            "start": window.base_predictions[stored_rows],
        },
        "calendar": _write_schedule(stream.schedule),
        "start": stream.base_model and write_network(stream.base_model),
        "has_logit_scores": stream.has_logit_scores,
        "memory": {"names": stream.warm_start.parameter_keys, "belief": stream.warm_start.posterior},
        "levels": stream.block_log_errors,
    }


def _read_learner(tree: Tree, optimizer: OnlineOptimizer, column_count: int, target_count: int) -> OnlineLearner:
    layer = read_network(tree["layer"], column_count)
    optimizer = optimizer if layer.banks else RecursiveLeastSquares()
    if isinstance(optimizer, RecursiveLeastSquares):
        require_valid(sum(len(bank.weights) for bank in layer.banks) <= 2 * MAX_RLS_UNIT_COUNT, "layer")
    state = optimizer.create_state(layer.banks, target_count)
    arrays = _get_state_arrays(state)
    for key, array in arrays.items():
        array[:] = read_array(tree["arrays"], key, *array.shape, dtype=array.dtype)
    require_valid((arrays["counts"] >= 0).all() and arrays["counts"][rls_updates.ROW_COUNT] < 2**53, "counts")
    require_valid((read_array(tree, "scale", target_count) > 0).all(), "scale")
    learner = OnlineLearner(optimizer, layer.banks, read_array(tree, "centre", target_count), tree["scale"], state)
    require_valid(learner.predict_then_learn, "layer")  # building this function validates the banks
    return learner


def _read_window(tree: Tree, row_count: int, column_count: int, target_count: int) -> SlidingWindow:
    stored_count = min(row_count, WINDOW_SIZE)
    return SlidingWindow(
        X=read_array(tree, "X", stored_count, column_count, allow_nan=True).copy(),
        Y=read_array(tree, "Y", stored_count, target_count).copy(),
        predictions=read_array(tree, "predicted", stored_count, target_count).copy(),
        base_predictions=read_array(tree, "start", stored_count, target_count).copy(),
        row_count=row_count,
    )


def read_stream(tree: Tree, column_count: int, target_count: int) -> StreamController:
    """Read and validate the output of `write_stream`."""
    config, schedule = _read_config(tree["recipe"]), _read_schedule(tree["calendar"])
    row_count = read_count(tree, "rows")
    require_valid(max(schedule.concept_start, schedule.monitoring_start) <= row_count < schedule.next_row, "calendar")
    base_model = read_network(tree["start"], column_count) if tree["start"] else None
    require_valid(not base_model or len(base_model.bias) == target_count, "start")
    has_logit_scores = bool(tree.get("has_logit_scores", False))
    require_valid(not has_logit_scores or (base_model and config.is_classification), "has_logit_scores")
    parameter_keys = read_array(tree["memory"], "names", None, 4, dtype=np.int64)
    dimensions = column_count, target_count
    return StreamController(
        config=config,
        learner=_read_learner(tree["learner"], config.optimizer, *dimensions),
        window=_read_window(tree["window"], row_count, *dimensions),
        schedule=schedule,
        base_model=base_model,
        fallback_learner=_read_learner(tree["spare"], config.optimizer, *dimensions) if tree["spare"] else None,
        warm_start=WarmStartState(parameter_keys, read_array(tree["memory"], "belief", len(parameter_keys), 3)),
        block_log_errors=read_array(tree, "levels", drift.BLOCK_COUNT).copy(),
        has_logit_scores=has_logit_scores,
    )
