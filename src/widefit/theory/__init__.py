"""The source papers' bounds, corrected. Outside a theorem's domain, each function raises `InputError`."""

from widefit.theory.capacity import (
    concept_sample_size,
    finite_class_sample_size,
    finite_class_tail,
    l1_risk_margin,
    linear_capacity,
    regression_sample_size,
    regression_tail,
    sigmoid_network_capacity,
    vc_sample_size,
    vc_tail,
)
from widefit.theory.compression import (
    approximation_bound,
    ball_radius,
    deviation_bound,
    excess_risk_bound,
    log_covering_number,
    projection_tail,
    sample_error_bound,
)
from widefit.theory.convergence import (
    cell_mean_risk_bound,
    convex_sample_size,
    dominated_sample_size,
    potential_risk_bound,
    potential_sample_size,
    spsa_gradient_bound,
    stationary_sample_size,
)
from widefit.theory.printed import printed_revesz_sample_size, printed_step_sum

__all__ = [
    "approximation_bound",
    "ball_radius",
    "cell_mean_risk_bound",
    "concept_sample_size",
    "convex_sample_size",
    "deviation_bound",
    "dominated_sample_size",
    "excess_risk_bound",
    "finite_class_sample_size",
    "finite_class_tail",
    "l1_risk_margin",
    "linear_capacity",
    "log_covering_number",
    "potential_risk_bound",
    "potential_sample_size",
    "printed_revesz_sample_size",
    "printed_step_sum",
    "projection_tail",
    "regression_sample_size",
    "regression_tail",
    "sample_error_bound",
    "sigmoid_network_capacity",
    "spsa_gradient_bound",
    "stationary_sample_size",
    "vc_sample_size",
    "vc_tail",
]
