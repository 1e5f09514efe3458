"""Each penalty against an independent solver or its optimality conditions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from sklearn.linear_model import Lasso

from widefit.solvers.penalties import group_lasso, l1, l_half, min_norm
from widefit.solvers.penalties.selection import fit_penalized
from widefit.solvers.penalties.specs import PENALTIES, Group

seeds, shapes = st.integers(0, 2**31), st.sampled_from([(12, 30), (30, 12)])


def generate_problem(seed, shape):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape), rng.normal(size=shape[0])


def test_ball_solution_on_identity_design():
    assert_allclose(l1.solve_ball(np.eye(3), np.array([3, -2, 0.5]), 2), [1.5, -0.5, 0])


@given(seeds, shapes, st.floats(0, 20), st.sampled_from([1e-6, 1, 1e6]), st.booleans())
def test_ball_solution_closes_duality_gap(seed, shape, radius, scale, doubled):
    P, y = generate_problem(seed, shape)
    P = scale * np.tile(P, 1 + doubled)
    b = l1.solve_ball(P, y, radius / scale)
    gradient = P.T @ (P @ b - y)
    assert np.abs(b).sum() * scale <= radius + 1e-9
    assert gradient @ b + radius / scale * np.abs(gradient).max() < 1e-8 * y @ y


@pytest.mark.parametrize("solve", [l1.solve_ball, l1.solve_lasso])
def test_fista_converges_without_homotopy(solve, monkeypatch):
    P, y = generate_problem(0, (12, 30))
    exact = solve(P, y, 1.0)
    monkeypatch.setattr(l1, "compute_homotopy", lambda *_: (np.ones(1), np.zeros((30, 1))))
    assert_allclose(solve(P, y, 1.0), exact, atol=1e-5)


@given(seeds, shapes)
def test_lasso_matches_scikit_learn_with_weights_and_bias(seed, shape):
    (S, y), weight = generate_problem(seed, shape), np.linspace(1, 3, shape[0])
    ours = fit_penalized(S, y, weight, PENALTIES["lasso"], 0.05)
    peer = Lasso(0.05, tol=1e-12, max_iter=10**6).fit(S, y, weight)
    assert_allclose([*ours.beta, ours.bias], [*peer.coef_, peer.intercept_], atol=1e-6)


def test_half_threshold_matches_known_values():
    assert [l_half.apply_half_threshold(z, 1.0) for z in (0.9, 1.0, -2.0)] == pytest.approx(
        [0, 0.7015158584, -1.814402019]
    )


@given(seeds, shapes)
def test_l_half_solution_is_coordinatewise_minimum(seed, shape):
    P, y = generate_problem(seed, shape)
    b = PENALTIES["l_half"].solve_weights(P, y, 0.5)

    def compute_objective(B):
        return ((B @ P.T - y) ** 2).sum(axis=-1) / 2 + 0.5 * np.sqrt(np.abs(B)).sum(axis=-1)

    for j in range(len(b)):
        perturbed = np.tile(b, (401, 1))
        perturbed[:, j] = np.linspace(-2, 2, 401)
        assert compute_objective(perturbed).min() >= compute_objective(b) - 1e-9


@given(seeds, shapes)
def test_singleton_groups_match_lasso_and_critical_strength_gives_zero(seed, shape):
    P, y = generate_problem(seed, shape)
    assert_allclose(Group([[0]]).solve_weights(P, y, 1.0), l1.solve_lasso(P, y, 1.0), atol=1e-4)
    pairs = list(np.arange(shape[1]).reshape(-1, 2))
    limit = group_lasso.compute_max_group_strength(P, y, pairs)
    assert not Group(pairs).solve_weights(P, y, 1.01 * limit).any()
    assert Group(pairs).solve_weights(P, y, 0.99 * limit).any()


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_groups_match_smoothed_objective(seed):
    (P, y), members = generate_problem(seed, (20, 9)), [[0, 1, 2, 3], [2, 3, 4, 5], [5, 6, 7], [7, 8, 0]]

    def compute_objective(b, smoothing=0):
        return (P @ b - y) @ (P @ b - y) / 2 + 2.5 * sum(np.sqrt(b[g] @ b[g] + smoothing) for g in members)

    reference = np.zeros(9)
    for smoothing in (1e-2, 1e-5, 1e-8, 1e-11):
        reference = minimize(compute_objective, reference, (smoothing,)).x
    b = Group(members).solve_weights(P, y, 2.5)
    assert compute_objective(b) <= compute_objective(reference) + 1e-6
    assert_allclose(b, reference, atol=2e-3)


@given(seeds, shapes)
def test_minimum_norm_solutions_match_pseudoinverse_and_dual(seed, shape):
    P, y = generate_problem(seed, shape)
    P[:, 1] = 2 * P[:, 0]
    assert_allclose(min_norm.solve_min_l2(P, y), np.linalg.pinv(P) @ y, atol=1e-9)
    fitted, b = P @ np.linalg.pinv(P) @ y, min_norm.solve_min_l1(P, y)
    dual = linprog(-fitted, np.vstack([P.T, -P.T]), np.ones(2 * shape[1]), bounds=(-1e3, 1e3))
    assert_allclose(P @ b, fitted, atol=1e-9)
    assert np.abs(b).sum() == pytest.approx(-dual.fun, rel=1e-6)


@pytest.mark.parametrize("name", ["l1_ball", "lasso", "l_half", "group"])
def test_cross_validation_recovers_sparse_signal(name):
    S, noise = generate_problem(0, (80, 160))
    truth = np.append([3.0, -2, 1], np.zeros(157))
    assert (
        np.linalg.norm(fit_penalized(S, S @ truth + 0.3 * noise, np.ones(80), PENALTIES[name], None).beta - truth) < 0.5
    )
