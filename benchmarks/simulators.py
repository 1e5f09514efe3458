"""Synthetic regression problems: four standard engineering simulators in physical units, and Friedman's function."""

import numpy as np
import pandas as pd
from scipy.stats import qmc


def compute_borehole_flow(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    log_ratio = np.log(r / rw)
    return 2 * np.pi * Tu * (Hu - Hl) / (log_ratio * (1 + 2 * L * Tu / (log_ratio * rw**2 * Kw) + Tu / Tl))


def compute_wing_weight(Sw, Wfw, A, sweep, q, taper, tc, Nz, Wdg, Wp):
    cos = np.cos(np.radians(sweep))
    shape_factor = (A / cos**2) ** 0.6 * taper**0.04 * (100 * tc / cos) ** -0.3
    return 0.036 * Sw**0.758 * Wfw**0.0035 * q**0.006 * shape_factor * (Nz * Wdg) ** 0.49 + Sw * Wp


def compute_otl_voltage(Rb1, Rb2, Rf, Rc1, Rc2, beta):
    base_voltage, gain = 12 * Rb2 / (Rb1 + Rb2), beta * (Rc2 + 9)
    return ((base_voltage + 0.74) * gain + 11.35 * Rf + 0.74 * Rf * gain / Rc1) / (gain + Rf)


def compute_piston_cycle_time(M, S, V0, k, P0, Ta, T0):
    force, gas_term = P0 * S + 19.62 * M - k * V0 / S, P0 * V0 * Ta / T0
    volume = S / (2 * k) * (np.sqrt(force**2 + 4 * k * gas_term) - force)
    return 2 * np.pi * np.sqrt(M / (k + S**2 * gas_term / volume**2))


# The function, and the lower and upper bounds of its inputs.
SIMULATORS = {
    "borehole": (
        compute_borehole_flow,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 5e4, 115600, 1110, 116, 820, 1680, 12045],
    ),
    "wing_weight": (
        compute_wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "otl_circuit": (compute_otl_voltage, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]),
    "piston": (
        compute_piston_cycle_time,
        [30, 0.005, 0.002, 1000, 9e4, 290, 340],
        [60, 0.02, 0.01, 5000, 1.1e5, 296, 360],
    ),
}
RUN_COUNTS = 40, 80, 200


def sample_runs(simulator_name, run_count, seed):
    """Return a Latin hypercube design and the simulator's outputs on it."""
    function, low, high = SIMULATORS[simulator_name]
    X = qmc.scale(qmc.LatinHypercube(len(low), seed=seed).random(run_count), low, high)
    return X, function(*X.T)


def generate_friedman(row_count, seed=0):
    """Return ten input columns, and Friedman's first function of five of them with and without noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 10))
    signal = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    return pd.DataFrame(X).add_prefix("x"), signal + rng.normal(size=row_count), signal
