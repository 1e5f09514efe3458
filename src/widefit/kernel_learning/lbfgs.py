"""Optimizing a smooth kernel to convergence, for targets with almost no noise."""

import numpy as np
from scipy.optimize import minimize

from widefit.kernel_learning.objective import KernelObjective
from widefit.kernel_learning.variational import build_priors
from widefit.tuning import OPTIMIZER
from widefit.utils.arrays import Array
from widefit.utils.progress import ProgressCallback


def optimize_lbfgs(
    objective: KernelObjective,
    row_count: int,
    max_iterations: int,
    callback: ProgressCallback,
    upper_bounds: Array | None = None,
) -> Array:
    """Find the maximum a posteriori parameters for the first `row_count` rows, by L-BFGS.

    A simulator's best ridge may be 1e-12, at the end of a curved valley that stochastic steps do not descend.
    """
    batch, prior_std = np.arange(min(row_count, len(objective.Y))), build_priors(objective)[0]
    scratch = objective.allocate_scratch(len(batch))
    scale = np.minimum(prior_std / OPTIMIZER.lbfgs_prior_scale, 1)  # L-BFGS works on theta / scale
    scale[-1] = OPTIMIZER.lbfgs_ridge_scale

    def compute_loss(x: Array) -> tuple[float, Array]:
        theta = x * scale
        value, gradient, _ = objective(theta, batch, scratch)
        callback()
        prior_gradient = theta / prior_std**2
        return len(batch) * value + 0.5 * theta @ prior_gradient, (len(batch) * gradient + prior_gradient) * scale

    bounds = np.outer(1 / scale, [-OPTIMIZER.lbfgs_parameter_bound, OPTIMIZER.lbfgs_parameter_bound])
    bounds[-1, 0] = OPTIMIZER.lbfgs_min_log_ridge / scale[-1]
    if upper_bounds is not None:
        bounds[:, 1] = np.minimum(bounds[:, 1], upper_bounds / scale)
    options = {
        "maxfun": max_iterations,
        "maxiter": max_iterations,
        "maxcor": OPTIMIZER.lbfgs_history_size,
        "ftol": OPTIMIZER.lbfgs_tolerance,
    }
    x: Array = minimize(
        compute_loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    return x * scale
