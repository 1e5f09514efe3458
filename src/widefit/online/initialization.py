"""Create the controller of a stream before its first row."""

import numpy as np

from widefit.network.features import build_identity_features
from widefit.network.network import Network
from widefit.online.controller import NEVER, RetrainingSchedule, StreamController
from widefit.online.retraining import CONSTANT_MODEL_RIDGE, OnlineConfig, create_constant_learner, create_fixed_learner
from widefit.online.revesz import Revesz
from widefit.online.rls import RecursiveLeastSquares
from widefit.online.sgd import SGD, SPSA, Potential, Sign
from widefit.online.window import SlidingWindow
from widefit.utils.arrays import Array
from widefit.utils.errors import InputError

OPTIMIZERS = {
    "rls": RecursiveLeastSquares(),
    "potential": Potential(),
    "sign": Sign(),
    "sgd": SGD(),
    "spsa": SPSA(),
    "revesz": Revesz(),
}


def create_controller(config: OnlineConfig, column_count: int, target_count: int) -> StreamController:
    """Create a controller that predicts 0 until its first row."""
    schedule = RetrainingSchedule(next_row=1)
    if config.has_explicit_units:  # these do not depend on the data
        features, rng = build_identity_features(column_count), np.random.default_rng(config.seed)
        learner = create_fixed_learner(config, np.zeros((1, column_count)), features, target_count, rng)
        if not isinstance(config.optimizer, RecursiveLeastSquares):
            schedule.next_row = NEVER
    else:
        learner = create_constant_learner(np.zeros(target_count), np.ones(target_count), CONSTANT_MODEL_RIDGE)
    return StreamController(config, learner, SlidingWindow.create_empty(column_count, target_count), schedule)


def create_residual_controller(
    config: OnlineConfig, column_count: int, base_model: Network, error: Array, has_logit_scores: bool
) -> StreamController:
    """Create a controller that learns the residuals of `base_model`, starting from a correction of 0.

    `error`, of shape (target_count,), is an estimate of the RMSE of `base_model`.
    """
    if config.has_fixed_units:
        raise InputError("start_from requires algorithm='rls' and units='auto' or 'distance'. Use the defaults.")
    learner = create_constant_learner(np.zeros(len(error)), np.where(error > 0, error, 1), ridge=100.0)
    window = SlidingWindow.create_empty(column_count, len(error))
    schedule = RetrainingSchedule(next_row=64)
    return StreamController(config, learner, window, schedule, base_model, has_logit_scores=has_logit_scores)
