"""The kernel's training criteria and their analytic gradients."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from widefit.data.dataset import Dataset
from widefit.data.schema import Column
from widefit.kernel_learning.criteria import compute_loo_criterion, compute_marginal_likelihood_criterion
from widefit.kernel_learning.objective import KernelObjective
from widefit.kernel_learning.parameterization import BankParameterization, build_knot_grid
from widefit.network.features import build_identity_features
from widefit.preprocessing.encoding import featurize_rows
from widefit.tuning import CUBIC_BANKS, FLEXIBLE_BANKS, OPTIMIZER, SMOOTH_BANKS


def build_banks(configs, features, X):
    return [BankParameterization(bank, features, build_knot_grid(features(X), bank.piece_count)) for bank in configs]


def build_objective(configs, numeric_count, rng, relative_jitter=1e-3):
    X = np.column_stack([rng.normal(size=(30, numeric_count)), rng.integers(0, 3, 30)])
    X[:3, 0] = np.nan
    columns = (*[Column("x", "number")] * numeric_count, Column("c", "category", ("a", "b", "c")))
    rows, features, _ = featurize_rows(Dataset(X, rng.normal(size=(30, 2)), rng.uniform(1, 3, 30)), columns)
    return KernelObjective(build_banks(configs, features, X), rows.Y, rows.weight, relative_jitter), X


@pytest.mark.parametrize("configs", [FLEXIBLE_BANKS, CUBIC_BANKS, SMOOTH_BANKS])
@pytest.mark.parametrize("numeric_count", [2, 60])  # full-rank and low-rank mixing
@pytest.mark.parametrize("use_marginal_likelihood", [True, False])
def test_gradient_matches_finite_differences(configs, numeric_count, use_marginal_likelihood):
    rng = np.random.default_rng(0)
    objective, _ = build_objective(configs, numeric_count, rng)
    theta = 0.2 * rng.normal(size=objective.parameter_count)
    arguments = np.arange(3, 28), objective.allocate_scratch(25), use_marginal_likelihood
    gradient = objective(theta, *arguments).gradient
    groups = [
        objective.get_parameter_slice(index, kind)
        for index in range(3)
        for kind in objective.banks[index].parameter_slices
    ]
    for group in [*groups, slice(-1, None)]:
        step = np.zeros(objective.parameter_count)
        step[group] = 1e-5 * rng.normal(size=len(step[group]))
        change = (objective(theta + step, *arguments).value - objective(theta - step, *arguments).value) / 2
        assert gradient @ step == pytest.approx(change, rel=1e-4, abs=1e-13)


@pytest.mark.parametrize("typical_data_fit", [None, np.array([3.0, 40.0])])
@pytest.mark.parametrize("use_marginal_likelihood", [True, False])
def test_compiled_objective_matches_reference(use_marginal_likelihood, typical_data_fit, monkeypatch):
    objective, _ = build_objective(FLEXIBLE_BANKS, 3, rng := np.random.default_rng(0))
    theta = 0.2 * rng.normal(size=objective.parameter_count)
    arguments = theta, np.arange(25), objective.allocate_scratch(25), use_marginal_likelihood, typical_data_fit
    compiled = objective(*arguments)
    monkeypatch.setattr("widefit.kernel_learning.fused_objective.evaluate_batch", lambda *_: [np.nan])
    for actual, expected in zip(compiled, objective(*arguments), strict=True):
        assert actual == pytest.approx(expected, abs=1e-8)


def test_built_kernel_has_the_objective_value():
    rng = np.random.default_rng(1)
    objective, X = build_objective(FLEXIBLE_BANKS, 3, rng, relative_jitter=1e-13)
    theta = 0.3 * rng.normal(size=objective.parameter_count)
    kernel = objective.build_kernel(theta)
    K = kernel.build_basis_from_rows(X).compute_values(kernel.embed_rows(X)) + np.diag(
        kernel.compute_noise(objective.weight)
    )
    expected = objective(theta, np.arange(30), objective.allocate_scratch(30)).value
    assert compute_marginal_likelihood_criterion(K, objective.Y).value == pytest.approx(expected)


def test_criteria_match_normal_density_and_refitting():
    rng = np.random.default_rng(2)
    B, y, weight = rng.normal(size=(12, 12)), rng.normal(size=12), rng.uniform(1, 2, 12)
    K = B @ B.T + np.eye(12)
    log_density = multivariate_normal(cov=K * (y @ np.linalg.solve(K, y)) / 12).logpdf(y)
    expected = -log_density / 12 - 0.5 * np.log(2 * np.pi * np.e / 12)
    assert compute_marginal_likelihood_criterion(K, y[:, None]).value == pytest.approx(expected)
    errors = [y[i] - K[i, k] @ np.linalg.solve(K[k][:, k], y[k]) for i, k in enumerate(~np.eye(12, dtype=bool))]
    assert compute_loo_criterion(K, y[:, None], weight).value == pytest.approx(0.5 * np.log(weight @ np.square(errors)))


def test_objective_is_finite_within_lbfgs_bounds():
    rng, bound = np.random.default_rng(0), float(OPTIMIZER.lbfgs_parameter_bound)
    X = rng.integers(3, size=(60, 3)) + [0, 0, 1e-9] * rng.normal(size=(60, 3))
    objective = KernelObjective(build_banks(SMOOTH_BANKS, build_identity_features(3), X), X[:, :1] - 1, np.ones(60))
    for theta in rng.choice([-bound, 0, bound], (50, objective.parameter_count)):
        value, gradient, _ = objective(theta, np.arange(60), objective.allocate_scratch(60))
        assert np.isfinite([value, *gradient]).all()
