"""Each online optimizer against a direct implementation of its formula."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import widefit as wf
from widefit.network.units import GridUnits, WaveletUnits
from widefit.online import rls_updates
from widefit.online.initialization import create_controller
from widefit.online.retraining import OnlineConfig
from widefit.online.rls import RecursiveLeastSquares
from widefit.utils.parallel import SERIAL_POOL

NODES = np.linspace(0, 1, 4)[:, None]
HATS = wf.Grid([(0, 1)], cells=3)


def generate_stream(row_count, seed=0, column_count=1):
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, column_count))
    return X, np.sin(4 * X.sum(axis=1)) + 0.1 * rng.normal(size=row_count)


@given(st.integers(0, 2**31), st.integers(1, 10), st.floats(-8, 1))
def test_rls_factors_reconstruct_information_matrix(seed, block_count, log_ridge):
    size, rng = 4 * block_count, np.random.default_rng(seed)
    X, U, prior = rng.normal(size=(50, size)), np.eye(size), np.full(size, 10**log_ridge)
    D, Z = prior.copy(), X.copy()
    rls_updates.decorrelate_regressors(Z[:-1], U, D, prior, True)
    rls_updates.decorrelate_regressors(Z[-1:], U, D, prior, False)
    assert_allclose(U.T * D @ U, X[:-1].T @ X[:-1] + np.diag(prior), atol=0.1)  # forgetting has removed 0.1 %
    assert_allclose(Z[-1] @ U, X[-1], atol=1e-9)


def test_rls_matches_dense_ridge_solve():
    X, y = generate_stream(200)
    config = OnlineConfig(
        optimizer=RecursiveLeastSquares(), family=HATS, unit_count=None, is_classification=False, seed=0
    )
    learner = create_controller(config, column_count=1, target_count=1).learner
    np.fill_diagonal(learner.state.moments, 1e100)  # holds the weights of the corrections at 0
    learner.predict_then_learn(X, y[:, None], SERIAL_POOL)
    P = np.column_stack([np.ones(200), GridUnits(3, 1).compute_array_api_block(X, [NODES])])
    weights = np.linalg.solve(P.T @ P + learner.state.prior[0] * np.eye(5), P.T @ (y - learner.target_center))
    assert_allclose(learner.build_network().predict(X)[:, 0], P @ weights + learner.target_center, atol=1e-3)


@pytest.mark.parametrize("is_sign_form", [False, True])
def test_potential_functions_match_formula(is_sign_form):
    (X, y), lambdas, a, expected = generate_stream(300), np.array([1, 0.5, 0.8, 0.3]), np.zeros(4), []
    for t, (phi, target) in enumerate(zip(GridUnits(3, 1).compute_array_api_block(X, [NODES]), y, strict=True), 1):
        expected.append(a @ phi)
        a += (np.sign(target - a @ phi) * t**-0.7 if is_sign_form else target - a @ phi) * 0.4 * lambdas**2 * phi
    optimizer = wf.Sign(lambdas, 0.4, decay=0.7) if is_sign_form else wf.Potential(lambdas, 0.4)
    assert_allclose(wf.OnlineRegressor(algorithm=optimizer, units=HATS).predict_then_learn(X, y), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("optimizer", "expected"), [("sign", np.log(2)), (wf.SGD("absolute", average=True), np.log(2)), ("sgd", 1)]
)
def test_absolute_loss_learns_median(optimizer, expected):
    X, y = generate_stream(50_000)[0], np.random.default_rng(1).exponential(size=50_000)
    model = wf.OnlineRegressor(algorithm=optimizer, units=HATS).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(expected, abs=0.12)


@pytest.mark.parametrize("family", ["sigmoid", "wavelet"])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_sgd_matches_finite_differences_with_projection_and_averaging(family, loss):
    (X, y), unit_parameters = generate_stream(40, column_count=2), np.random.default_rng(1).normal(size=(3, 4)) / 2
    if family == "sigmoid":
        unit_parameters, units = (
            unit_parameters[:, :3],
            wf.Sigmoid(weights=unit_parameters[:, :2], biases=unit_parameters[:, 2]),
        )
    else:
        units = wf.Wavelet(unit_parameters[:, :2], np.exp(unit_parameters[:, 2:]))

    def predict_rows(w, x):
        head, tail = np.hsplit(w[:-4].reshape(3, -1), [2])
        if family == "sigmoid":
            return w[-4] + expit(x @ head.T + tail[:, 0]) @ w[-3:]
        wavelets = WaveletUnits(head, np.exp(tail))
        return w[-4] + wavelets.compute_array_api_block(x, wavelets.parameter_arrays) @ w[-3:]

    w, iterates, radius = np.append(unit_parameters, np.zeros(4)), [], 0.9 * np.linalg.norm(unit_parameters)
    for t in range(40):
        x = X[t : t + 1]
        gradient = np.concatenate(
            [(predict_rows(w + 1e-6 * e, x) - predict_rows(w - 1e-6 * e, x)) / 2e-6 for e in np.eye(len(w))]
        )
        error = predict_rows(w, x)[0] - y[t]
        w = w - 0.3 / (t + 1) ** 0.5 * (error if loss == "squared" else np.sign(error)) * gradient
        iterates.append(w := w * min(1, radius / np.linalg.norm(w)))
    model = wf.OnlineRegressor(algorithm=wf.SGD(loss, 0.3, 0.5, radius, average=True), units=units).fit(X, y)
    assert_allclose(model.predict(X), predict_rows(np.mean(iterates, axis=0), X), atol=1e-7)


def test_spsa_step_is_unbiased():
    def predict_after_step(optimizer, seed=0):
        return wf.OnlineRegressor(algorithm=optimizer, units=HATS, random_state=seed).fit([[0.4]], [2.0]).predict(NODES)

    steps = [predict_after_step(wf.SPSA(step=1e-3), seed) for seed in range(400)]
    assert_allclose(np.mean(steps, axis=0), predict_after_step(wf.SGD(step=1e-3)), atol=6e-4)
    assert np.std(steps, axis=0).min() > 1e-3


def test_revesz_is_kernel_mean_with_shrinking_radius():
    (X, y), t = generate_stream(500, column_count=2), np.arange(1, 501)
    nodes, r = np.array([[0, 0], [0.5, 1], [0.25, 0.5]]), 0.3 * t**-0.25
    weights = np.exp(-((nodes[:, None] - X) ** 2).sum(axis=2) / (2 * r**2)) / r**2
    model = wf.OnlineRegressor(algorithm=wf.Revesz(0.3), units=wf.Grid([(0, 10), (5, 6)], 4)).fit(
        X * [10, 1] + [0, 5], y
    )
    assert_allclose(model.predict(nodes * [10, 1] + [0, 5]), weights @ y / weights.sum(axis=1))


def test_theorem_3_1_holds_with_corrected_sample_size_and_fails_with_printed():
    G, target, lambdas = np.array([[2, 1], [1, 2]]) / 6, np.array([1, -2]), np.array([1, 0.15])  # two hats on U[0, 1]

    def compute_failure_rate(printed):
        row_count = wf.theory.potential_sample_size(
            G, target, 0.01, 0.05, Kmax=1, Lambda=1, lambdas=lambdas, printed=printed
        )
        model, errors = wf.OnlineRegressor(algorithm=wf.Potential(lambdas, 1), units=wf.Grid([(0, 1)], 1)), []
        for seed in range(60):
            X = generate_stream(row_count, seed)[0]
            errors.append(model.fit(X, 1 - 3 * X[:, 0]).predict([[0], [1]]) - target)
        return np.mean([error @ G @ error >= 0.01 for error in errors])

    assert compute_failure_rate(printed=False) <= 0.05
    assert compute_failure_rate(printed=True) > 0.5
