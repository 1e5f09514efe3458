"""Rao et al.'s bounds against 30-digit evaluations, and against simulation."""

import numpy as np
import pytest

import widefit as wf
from widefit import theory

LINEAR_PROBLEM = {"G": np.diag([1, 1 / 3]), "target": [1, -2], "lambdas": [1, 0.3], "Kmax": 1.09, "Lambda": 1.09}


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (theory.vc_tail, (1e5, 10, 0.07), 1.59847335e-6),
        (theory.vc_sample_size, (10, 0.05), 189682),
        (theory.vc_sample_size, (100, 0.05), 1845775),
        (theory.linear_capacity, (1,), 6),
        (theory.linear_capacity, (10,), 45),
        (theory.linear_capacity, (100,), 452),
        (theory.sigmoid_network_capacity, (41, 11), 309656.8207),
        (theory.sigmoid_network_capacity, (1201, 101), 1.480002606e10),
        (theory.l1_risk_margin, (1e4, 5e4, 1), 0.4328370096),
        (theory.l1_risk_margin, (1e6, 1500, 5), 0.1649591567),
        (theory.concept_sample_size, (10, 0.1), 5618),
        (theory.concept_sample_size, (100, 0.05), 128358),
        (theory.convex_sample_size, (1, 1, 0.1), 1189),
        (theory.convex_sample_size, (1, 2, 0.05), 19020),
        (theory.stationary_sample_size, (1, 1, 1, 0.1), 1280000),
        (theory.stationary_sample_size, (1, 1, 1, 0.01), 128000000),
        (theory.dominated_sample_size, (1, 1, 1, 0.1, 0.1), 119830),
        (theory.dominated_sample_size, (1, 1, 1, 0.1, 0.01), 1658810),
        (theory.spsa_gradient_bound, (1e6, 1e-3, 3, 0.01, 1, 1, 1), 0.018025),
        (theory.spsa_gradient_bound, (1e8, 1e-5, 100, 1e-4, 1, 1, 1), 0.0155),
        (theory.cell_mean_risk_bound, (1e4, 1, 20, 1, 1, 0.01), 0.00454),
        (theory.cell_mean_risk_bound, (1e6, 3, 16, 1, 1, 0.01), 0.01589667),
        (theory.printed_step_sum, (0.001, 3, 1, 0.1, 0.1), 4.766187989),
        (theory.printed_step_sum, (0.01, 4, 2, 0.2, 0.05, 0.1), 4.65495985),
        (theory.printed_revesz_sample_size, (0.1, 0.25), 93.0402062),
    ],
)
def test_bounds_match_reference_values(function, arguments, expected):
    assert function(*arguments) == (expected if isinstance(expected, int) else pytest.approx(expected, rel=1e-8, abs=0))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda **options: theory.finite_class_sample_size(100, 0.05, **options), [33455, 1521]),
        (lambda **options: theory.regression_tail(1e4, 10, 0.1, **options), [0.01737408723, 4.902740663e34]),
        (lambda **options: theory.regression_sample_size(10, 0.1, **options), [8309, 189682]),
        (
            lambda **options: theory.potential_sample_size(1, 1, 0.01, lambdas=0.1, Kmax=0.01, Lambda=2, **options),
            [2, 759],
        ),
        (lambda **options: theory.potential_sample_size(epsilon=0.01, **LINEAR_PROBLEM, **options), [26, 410]),
    ],
)
def test_printed_and_corrected_bounds_match_reference_values(call, expected):
    assert [call(printed=True), call()] == pytest.approx(expected, rel=1e-8)


def simulate_squared_errors(row_count, run_count=2000):
    """Simulate the update (2.3.4) with features (1, x), for x uniform on [-1, 1]."""
    rng, weight_errors = np.random.default_rng(0), np.tile(np.array(LINEAR_PROBLEM["target"], float), (run_count, 1))
    for _ in range(row_count):
        phi = np.column_stack([np.ones(run_count), rng.uniform(-1, 1, run_count)])
        weight_errors -= (
            (weight_errors * phi).sum(axis=1, keepdims=True)
            * np.square(LINEAR_PROBLEM["lambdas"])
            * phi
            / LINEAR_PROBLEM["Lambda"]
        )
    return weight_errors**2 @ LINEAR_PROBLEM["G"].diagonal()


def test_corrected_theorem_3_1_holds_and_printed_one_fails():
    printed, corrected = (
        theory.potential_sample_size(epsilon=0.01, printed=is_printed, **LINEAR_PROBLEM) for is_printed in (True, False)
    )
    assert np.mean(simulate_squared_errors(corrected) >= 0.01) <= 0.05
    assert np.mean(simulate_squared_errors(printed) >= 0.01) > 0.9
    for row_count in (1, 20, 200):
        assert simulate_squared_errors(row_count).mean() <= theory.potential_risk_bound(row_count, **LINEAR_PROBLEM)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.vc_tail(10, 10, 0.1), "n > h"),
        (lambda: theory.vc_sample_size(10, 1e-12), "below 2"),
        (lambda: theory.potential_risk_bound(1, **LINEAR_PROBLEM | {"Lambda": 0.5}), "Lambda > Kmax / 2"),
        (lambda: theory.potential_risk_bound(1, **LINEAR_PROBLEM | {"G": np.ones((2, 2))}), "positive definite"),
        (lambda: theory.potential_risk_bound(1, **LINEAR_PROBLEM | {"lambdas": [1, 0]}), "lambda"),
        (lambda: theory.spsa_gradient_bound(10, 0.1, 3, 0.01, 1, 1, 1), "step <="),
        (lambda: theory.printed_step_sum(1, 3, 1, 0.1), "epsilon delta"),
    ],
)
def test_arguments_outside_domain_are_rejected(call, message):
    with pytest.raises(wf.InputError, match=message):
        call()
