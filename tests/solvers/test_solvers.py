"""The solvers of kernel ridge regression, against dense solves."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import rmse, wave
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from widefit.data.dataset import Dataset
from widefit.data.schema import Column
from widefit.kernel_learning.objective import KernelObjective
from widefit.kernel_learning.parameterization import BankParameterization, build_knot_grid
from widefit.network import sketches
from widefit.preprocessing.encoding import featurize_rows
from widefit.solvers.config import FitConfig
from widefit.solvers.exact import solve_cholesky
from widefit.solvers.iterative import build_preconditioner, partition_rows, solve_conjugate_residual
from widefit.solvers.kernel_averaging import compute_averaging_weights
from widefit.solvers.leave_one_out import compute_loo_path
from widefit.solvers.nystroem import build_nystroem_system, solve_nystroem
from widefit.tuning import FLEXIBLE_BANKS
from widefit.utils.parallel import SERIAL_POOL


def build_problem(row_count, center_count=None, ridge=0.01, column_count=3):
    """Return rows, the basis of an initial kernel, K(rows, centers) and the noise."""
    X, y = wave(row_count, columns=column_count)
    rows = Dataset(X, np.column_stack([y, X[:, 0] * y]), np.random.default_rng(0).uniform(1, 4, row_count))
    features = featurize_rows(rows, (Column("x", "number"),) * column_count).training_features
    banks = [BankParameterization(bank, features, build_knot_grid(X, bank.piece_count)) for bank in FLEXIBLE_BANKS]
    objective = KernelObjective(banks, rows.Y, rows.weight)
    kernel = replace(objective.build_kernel(np.zeros(objective.parameter_count)), ridge=ridge)
    basis = kernel.build_basis_from_rows(X[:center_count])
    return rows, basis, basis.compute_values(kernel.embed_rows(X)), kernel.compute_noise(rows.weight)


def test_cholesky_matches_dense_solve():
    rows, basis, K, noise = build_problem(80)
    weights = solve_cholesky(basis, rows.Y, rows.weight).weights
    assert_allclose(weights, np.linalg.solve(K + np.diag(noise), rows.Y), atol=1e-8)
    assert_allclose(basis.build_network(weights).predict(rows.X), K @ weights, atol=1e-10)


@pytest.mark.parametrize(
    ("ridge", "weight"), [(1.0, np.geomspace(1e5, 1e11, 100)), (1e-15, np.ones(100))], ids=["huge weights", "no ridge"]
)
def test_loo_residuals_match_refitting(ridge, weight):
    rows, basis, K, _ = build_problem(100, ridge=ridge, column_count=2)
    y, A = np.sin(rows.X).sum(axis=1), K + np.diag(basis.kernel.compute_noise(weight))
    expected = [y[i] - K[i, k] @ np.linalg.solve(A[k][:, k], y[k]) for i, k in enumerate(~np.eye(100, dtype=bool))]
    assert_allclose(
        solve_cholesky(basis, y[:, None], weight).loo_residuals.errors[:, 0], expected, rtol=1e-6, atol=1e-10
    )


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_loo_path_matches_refitting(form):
    rng, alphas = np.random.default_rng(0), np.array([0.1, 10])
    S, Y, weight = rng.normal(size=(9, 4)), rng.normal(size=(9, 2)), rng.uniform(1, 3, 9)

    def compute_refitted_loss(alpha):
        models = [
            Ridge(alpha, fit_intercept=form == "primal").fit(S[k], Y[k], weight[k]) for k in ~np.eye(9, dtype=bool)
        ]
        return weight @ [((model.predict(S[[i]]) - Y[i]) ** 2).sum() for i, model in enumerate(models)]

    if form == "primal":
        centered_S, centered_Y = (array - np.average(array, axis=0, weights=weight) for array in (S, Y))
        eigenvalues, Q = np.linalg.eigh(centered_S.T * weight @ centered_S)
        filters, rotated = 1 / (eigenvalues[:, None] + alphas), centered_S @ Q
        losses = compute_loo_path(
            rotated, filters, centered_Y.T * weight @ rotated, weight, centered_Y, 1 / weight.sum()
        )
    else:
        eigenvalues, Q = np.linalg.eigh(S @ S.T * np.sqrt(np.outer(weight, weight)))
        losses = compute_loo_path(Q, 1 / (eigenvalues[:, None] + alphas), Y.T * np.sqrt(weight) @ Q, np.ones(9))
    assert_allclose(losses, [compute_refitted_loss(alpha) for alpha in alphas])


@pytest.mark.parametrize("sketch_name", ["sample", "sparse", "gaussian"])
@pytest.mark.parametrize("is_warm_start", [False, True])
def test_nystroem_matches_dense_solve(sketch_name, is_warm_start):
    rows, basis, K, noise = build_problem(1500, center_count=700)
    rng = np.random.default_rng(1)
    sketch = sketches.make_sketch(sketch_name, 300, 700, rng)
    initial = rng.normal(size=(700, 2)) * is_warm_start
    A, penalty = sketches.apply_sketch(sketch, np.eye(700)), K[:700]
    S = K @ A.T / noise[:, None]
    beta = np.linalg.solve(S.T @ K @ A.T + A @ penalty @ A.T, S.T @ (rows.Y - K @ initial) - A @ penalty @ initial)
    system = build_nystroem_system(basis, sketch, initial if is_warm_start else None, SERIAL_POOL)
    assert_allclose(K @ solve_nystroem(system, rows, FitConfig()).weights, K @ (initial + A.T @ beta), atol=1e-5)


def test_nystroem_statistics_are_additive():
    rows, basis, K, _ = build_problem(200, center_count=50)
    system = build_nystroem_system(basis, sketches.make_subsampling_sketch(30), None, SERIAL_POOL)
    a, b, c = (system.compute_statistics(30, rows.select_rows(part)) for part in np.split(np.arange(200), [1, 120]))
    expected = system.solve_weights(system.compute_statistics(30, rows), rows).weights
    assert_allclose(K @ system.solve_weights(c + (b + a), rows).weights, K @ expected)


def test_conjugate_residual_converges_monotonically():
    rows, basis, K, noise = build_problem(900)
    A, preconditioner = K + np.diag(noise), build_preconditioner(basis, rows.weight, SERIAL_POOL)
    solutions = [
        solve_conjugate_residual(basis, preconditioner, rows.Y, rows.weight, 0, count, SERIAL_POOL, lambda: None)
        for count in (0, 1, 2, 4, 30)
    ]
    residuals = [rows.weight @ (A @ solution.weights - rows.Y) ** 2 for solution in solutions]
    assert (np.diff(residuals, axis=0) < 0).all()
    exact = solve_cholesky(basis, rows.Y, rows.weight)
    assert rmse(K @ solutions[-1].weights, K @ exact.weights) < 1e-4
    assert 0.6 < rmse(solutions[-1].loo_residuals.errors, 0) / rmse(exact.loo_residuals.errors, 0) < 1.6


@pytest.mark.parametrize("Z", [np.zeros((1000, 2)), wave(1000)[0]])
def test_partition_has_every_row_once(Z):
    blocks = partition_rows(Z, 90)
    assert sorted(np.concatenate(blocks)) == list(range(1000))
    assert all(80 <= len(block) <= 90 for block in blocks)


def test_stacking_weights_favor_low_losses_and_drop_high_ones():
    assert_allclose(compute_averaging_weights(np.array([2.0, 1.0, 3.0])), [1 / 9, 8 / 9, 0])
