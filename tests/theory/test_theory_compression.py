"""Zhang et al.'s bounds against 30-digit evaluations, and against simulation."""

import math

import numpy as np
import pytest

import widefit as wf
from widefit import theory
from widefit.network import sketches

# (m, n, k, M), then Theorems 3.2, 3.4, 3.5 and 3.6, each as printed and as corrected.
ORACLES = [
    ((300, 5e4, 1500, 1), [7.91299783, 7.91299783, 0.4127110205, 2.950791662, 3162.314247, 6468.811026, 3167.42427,
                           6494.81167]),
    ((1e6, 1e7, 1000, 2), [93.9077795, 375.631118, 5.3347476e-4, 0.01321672497, 5.813835803, 43.78704141, 52.76927727,
                           1231.073646]),
    ((1e10, 1e11, 1e6, 1), [0.37805243, 0.37805243, 1.079834455e-8, 7.915049241e-7, 0.134407002, 4.284253077,
                            0.3234332449, 5.460348573]),
]  # fmt: skip


@pytest.mark.parametrize(("sizes", "expected"), ORACLES)
def test_bounds_match_reference_values(sizes, expected):
    m, _, k, M = sizes
    calls = [
        (theory.approximation_bound, sizes),
        (theory.deviation_bound, (m, k, M)),
        (theory.sample_error_bound, (m, k, M)),
        (theory.excess_risk_bound, sizes),
    ]
    values = [bound(*arguments, printed=printed) for bound, arguments in calls for printed in (True, False)]
    assert values == pytest.approx(expected, rel=1e-7)


def test_excess_risk_bound_is_linear_in_approximation_error():
    for printed, factor in ((True, 2.5), (False, 6)):
        lower, upper = (theory.excess_risk_bound(300, 5e4, 1500, app=app, printed=printed) for app in (0, 1))
        assert upper - lower == pytest.approx(factor)


@pytest.mark.parametrize("distribution", sketches.DISTRIBUTIONS)
def test_projection_tail_holds_for_sketches(distribution):
    assert theory.projection_tail(100, 0.5) == pytest.approx(0.0155038536)
    assert theory.projection_tail(1500, 0.2) == pytest.approx(2.260329407e-6)
    u = np.arange(1.0, 6)[:, None] / np.sqrt(55)
    squared_norms = np.array(
        [(sketches.apply_sketch(sketches.DenseSketch(distribution, 30, 5, seed), u) ** 2).sum() for seed in range(1000)]
    )
    assert squared_norms.mean() == pytest.approx(1, abs=0.03)
    assert max((squared_norms >= 1.6).mean(), (squared_norms <= 0.4).mean()) <= theory.projection_tail(30, 0.6)


def test_covering_bound_exceeds_exact_number_for_cube():
    for eta in (0.01, 0.3, 0.99, 1, 5):
        assert theory.log_covering_number(1, eta, 3) >= 3 * math.log(math.ceil(1 / eta))
    assert theory.log_covering_number(1, 8, 3, printed=True) == pytest.approx(math.log(1 / 8))


def test_ball_radius_for_sign_sketch():
    A = np.random.default_rng(0).choice([-0.25, 0.25], (16, 40))
    assert theory.ball_radius(300, 2, A) == pytest.approx(4 * 2 * math.log(300))


@pytest.mark.parametrize(
    ("bound", "arguments", "message"),
    [
        (theory.projection_tail, (10, 1), "epsilon"),
        (theory.approximation_bound, (300, 5e4, 100), "k > 12 ln"),
        (theory.excess_risk_bound, (300, 5e4, 190), "k > 12 ln"),
        (theory.excess_risk_bound, (300, 5e4, 1500, 1, 1.2), "delta"),
        (theory.deviation_bound, (1, 10), "m >= 2"),
        (theory.sample_error_bound, (10, 10, math.nan), "M > 0"),
    ],
)
def test_arguments_outside_domain_are_rejected(bound, arguments, message):
    with pytest.raises(wf.InputError, match=message):
        bound(*arguments)
