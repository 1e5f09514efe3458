"""The additive member and the trained layer, against scikit-learn, refits, finite differences and known functions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from widefit.data.dataset import Dataset
from widefit.network.features import build_identity_features
from widefit.network.units import RampUnits
from widefit.serialization.network import read_network, write_network
from widefit.solvers.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from widefit.training.members import additive, splines, trained_layer
from widefit.training.members.additive import fit_additive_member
from widefit.training.members.trained_layer import fit_trained_layer_member
from widefit.utils.parallel import SERIAL_POOL, open_worker_pool


class PoissonLoss(Loss):
    """A loss that the members know only through the interface."""

    def compute_values(self, scores, Y):
        return (np.exp(scores) - Y * scores).sum(axis=1)

    def compute_derivatives(self, scores, Y):
        return np.exp(scores) - Y, np.exp(scores)

    def fit_constant(self, Y, weight):
        return np.log(weight @ Y / weight.sum())


MEMBER_MODULES = {
    fit_additive_member: (additive, "ADDITIVE"),
    fit_trained_layer_member: (trained_layer, "TRAINED_LAYER"),
}
for_each_member = pytest.mark.parametrize("fit", MEMBER_MODULES)


def fit_member(fit, X, Y, loss, weight=None, workers=SERIAL_POOL):
    rows = Dataset(X, np.asarray(Y, float).reshape(len(Y), -1), np.ones(len(Y)) if weight is None else weight)
    return fit(rows, build_identity_features(X.shape[1]), loss, workers, np.random.default_rng(0))


def override_tuning(monkeypatch, fit, **values):
    module, name = MEMBER_MODULES[fit]
    monkeypatch.setattr(module, name, replace(getattr(module, name), **values))


def draw_inputs(rng, row_count):
    """Return a uniform, a heavy-tailed, a binary, a constant and an irrelevant column."""
    columns = rng.uniform(-2, 2, row_count), np.exp(3 * rng.normal(size=row_count)), rng.random(row_count) < 0.3
    return np.column_stack([*columns, np.full(row_count, 7.0), rng.normal(size=row_count)])


def compute_additive_scores(X):
    return np.sin(2 * X[:, 0]) + np.tanh(np.log(X[:, 1]) / 3) + X[:, 2]


def draw_problem(name, rng, row_count):
    """Return inputs, targets, the loss and the true scores."""
    X = draw_inputs(rng, row_count)
    scores = compute_additive_scores(X)[:, None]
    if name == "squared":
        return X, scores + 0.3 * rng.normal(size=scores.shape), SquaredLoss(), scores
    if name == "poisson":
        return X, rng.poisson(np.exp(scores)), PoissonLoss(), scores
    if name == "logistic":
        return X, rng.random(scores.shape) < expit(2 * scores), LogisticLoss(), 2 * scores
    scores = scores * [2, 0, -2]
    return X, rng.multinomial(1, softmax(scores, axis=1)), SoftmaxLoss(), scores


@for_each_member
@pytest.mark.parametrize("name", ["squared", "poisson", "logistic", "softmax"])
def test_member_approaches_true_scores_under_each_loss(fit, name):
    rng = np.random.default_rng(0)
    X, Y, loss, _ = draw_problem(name, rng, 800)
    X_test, Y_test, _, true_scores = draw_problem(name, rng, 3000)
    scores = fit_member(fit, X, Y, loss).network.predict(X_test)
    constant = np.tile(loss.fit_constant(Y, np.ones(len(Y))), (len(Y_test), 1))
    fitted, best, baseline = (loss.compute_values(s, Y_test).mean() for s in (scores, true_scores, constant))
    assert fitted - best < 0.1 * (baseline - best)


@for_each_member
def test_validation_scores_do_not_explain_noise(fit):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 60)), rng.normal(size=200)
    member = fit_member(fit, X, y, SquaredLoss())
    assert np.mean((member.validation_scores[:, 0] - y) ** 2) * np.exp(2 * member.optimism / len(y)) > 0.98 * y.var()


@for_each_member
def test_result_is_independent_of_threads_and_sparsity_and_survives_saving(fit):
    X, Y, loss, _ = draw_problem("softmax", np.random.default_rng(0), 100)
    with open_worker_pool(1) as workers:
        expected = fit_member(fit, X, Y, loss, workers=workers)
    with open_worker_pool(3) as workers:
        member = fit_member(fit, csr_array(X), Y, loss, workers=workers)
    assert_array_equal(member.validation_scores, expected.validation_scores)
    assert_array_equal(read_network(write_network(member.network), X.shape[1]).predict(X), expected.network.predict(X))


@for_each_member
def test_outputs_are_bounded_for_extreme_inputs(fit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = X.sum(axis=1) / np.sqrt(3)
    X *= [1e-150, 1, 1e150]
    X[0, 1] = 1e200
    network = fit_member(fit, X, y, SquaredLoss()).network
    assert np.corrcoef(network.predict(X)[:, 0], y)[0, 1] > 0.9
    assert np.abs(network.predict(rng.choice([-1e300, 1e300], (20, 3)))).max() < 10 * np.abs(y).max()


@for_each_member
def test_weights_determine_the_fitted_mean(fit):
    X, y = np.random.default_rng(0).random((300, 1)), np.arange(300) % 3 == 0
    network = fit_member(fit, X, y, LogisticLoss(), weight=np.where(y, 8.0, 1.0)).network
    assert expit(network.predict(X)).mean() == pytest.approx(0.8, abs=0.03)


@for_each_member
def test_rows_beyond_the_size_limit_are_predicted(fit, monkeypatch):
    X, Y, loss, _ = draw_problem("squared", np.random.default_rng(0), 150)
    override_tuning(monkeypatch, fit, max_elements=100 * X.shape[1])
    member, leading = fit_member(fit, X, Y, loss), fit_member(fit, X[:100], Y[:100], loss)
    assert_array_equal(
        member.validation_scores, np.vstack([leading.validation_scores, leading.network.predict(X[100:])])
    )


@for_each_member
def test_wide_sparse_table_is_fitted_on_all_rows(fit):
    X, Y, loss, _ = draw_problem("squared", np.random.default_rng(0), 100)
    wide = csr_array(X)
    wide.resize((100, 100_000))
    rows, features = Dataset(wide, Y, np.ones(100)), build_identity_features(X.shape[1])
    member = fit(rows, features, loss, SERIAL_POOL, np.random.default_rng(0))
    assert_array_equal(member.validation_scores, fit_member(fit, X, Y, loss).validation_scores)


@for_each_member
def test_constant_or_too_many_features_give_no_member(fit):
    assert fit_member(fit, np.ones((50, 2)), np.arange(50), SquaredLoss()) is None
    assert fit_member(fit, np.eye(50, 3000), np.arange(50), SquaredLoss()) is None


@for_each_member
@pytest.mark.parametrize("loss", [SquaredLoss(), LogisticLoss()])
def test_constant_target_gives_finite_scores(fit, loss):
    member = fit_member(fit, draw_inputs(np.random.default_rng(0), 50), np.zeros(50), loss)
    assert loss.compute_values(member.validation_scores, np.zeros((50, 1))).max() < 1e-6


def test_additive_member_with_fixed_prior_is_logistic_regression(monkeypatch):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(150, 3)), rng.uniform(0.2, 0.8, 150)
    X, y = X / X.std(axis=0), rng.random(150) < expit(X[:, 0] - 1)
    override_tuning(monkeypatch, fit_additive_member, piece_counts=(1,), update_count=0, final_step_count=8)
    member = fit_member(fit_additive_member, X, y, LogisticLoss(), weight)
    model = LogisticRegression(alpha=3 / additive.ADDITIVE.prior_variances[0], solver="newton-cholesky", tol=1e-10)
    expected = model.fit(X, y, weight).decision_function(X)
    assert_allclose(member.network.predict(X)[:, 0], expected, atol=1e-6)
    for row in range(10):
        loo_score = model.fit(X, y, weight * (np.arange(150) != row)).decision_function(X)[row]
        assert member.validation_scores[row, 0] - expected[row] == pytest.approx(loo_score - expected[row], rel=0.03)


def test_additive_member_has_exact_leave_one_out_scores_under_squared_loss(monkeypatch):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(20, 3)), rng.normal(size=20), rng.uniform(1, 5, 20)
    X /= X.std(axis=0)
    override_tuning(monkeypatch, fit_additive_member, piece_counts=(1,), update_count=0)
    dispersion = weight @ (y - np.average(y, weights=weight)) ** 2 / 19
    model = Ridge(alpha=dispersion * 3 / additive.ADDITIVE.prior_variances[0])
    expected = [model.fit(X, y, weight * (np.arange(20) != row)).predict(X)[row] for row in range(20)]
    assert_allclose(
        fit_member(fit_additive_member, X, y, SquaredLoss(), weight).validation_scores[:, 0], expected, atol=1e-6
    )


def test_additive_member_matches_logistic_regression_on_a_rare_linear_class():
    rng, differences = np.random.default_rng(0), []
    for _ in range(8):
        X = rng.normal(size=(4000, 12))
        y = rng.random(4000) < expit(X @ (rng.normal(size=12) / 2.5) - 4.2)
        scores = fit_member(fit_additive_member, X[:600], y[:600], LogisticLoss()).network.predict(X[600:])[:, 0]
        reference = LogisticRegression().fit(X[:600], y[:600]).decision_function(X[600:])
        differences.append(roc_auc_score(y[600:], scores) - roc_auc_score(y[600:], reference))
    assert np.mean(differences) > -0.005


@pytest.mark.parametrize("density", [0.1, 0.9])
def test_design_products_match_dense_products(density):
    rng = np.random.default_rng(0)
    B, weight, S = rng.normal(size=(50, 20)) * (rng.random((50, 20)) < density), rng.random(50), rng.random((20, 20))
    assert_allclose(splines.compute_gram(csr_array(B), weight), np.tril(B.T * weight @ B), atol=1e-12)
    assert_allclose(splines.compute_quadratic_forms(csr_array(B), np.tril(S + S.T)), np.diag(B @ (S + S.T) @ B.T))


def test_sparse_feature_keeps_its_knots():
    values = splines.select_knots(np.append(np.zeros(10_000), np.arange(1.0, 121)), 12).values
    assert (values[0], values[-1]) == (0, 120)
    assert np.diff(values).max() <= 11


def test_ramp_attributions_are_exact_across_knots():
    units, weights = (
        RampUnits(np.array([0, 0, 1]), np.array([0.0, 1, 0]), np.array([1.0, 3, 2])),
        np.array([[1.0], [4], [6]]),
    )
    assert_allclose(
        units.compute_mean_gradient(np.array([[-1.0, 1]]), np.array([[2.0, 9]]), weights), [[[3 / 3, 3 / 8]]]
    )
    assert_allclose(units.compute_gradient(np.array([[1.0, 5]]), weights), [[[1.5, 0]]])


def test_trained_layer_learns_an_interaction():
    X = np.random.default_rng(0).uniform(-1, 1, (1000, 4))
    y = 3 * X[:, 0] * X[:, 1]
    network = fit_member(fit_trained_layer_member, X[:700], y[:700], SquaredLoss()).network
    assert np.std(network.predict(X[700:])[:, 0] - y[700:]) < 0.1 * y.std()


def test_trained_layer_passes_match_its_network_and_finite_differences():
    rng = np.random.default_rng(0)
    X = draw_inputs(rng, 60)[:, :3]
    knots = [splines.select_knots(x, 6) for x in X.T]
    positions = np.stack(list(map(splines.compute_knot_positions, X.T, knots)), axis=1, dtype=np.float32)
    embedding = trained_layer._build_embedding(knots)
    shapes = trained_layer._get_parameter_shapes(embedding, 2)
    values, gradient = rng.normal(0, 0.3, (2, sum(map(np.prod, shapes)))).astype(np.float32)
    parameters, gradients = (trained_layer._split_parameters(vector, shapes) for vector in (values, gradient))
    forward, d_scores = trained_layer._run_forward_pass(parameters, embedding, positions), rng.normal(size=(60, 2))
    trained_layer._run_backward_pass(parameters, embedding, positions, forward, d_scores.astype(np.float32), gradients)

    def predict_scores(vector):
        split = trained_layer._split_parameters(vector.astype(float), shapes)
        return trained_layer._build_network(split, embedding, knots, build_identity_features(3)).predict(X)

    assert_allclose(forward.scores, predict_scores(values), atol=1e-5)
    for block in range(len(shapes)):
        step = np.zeros(len(values))
        trained_layer._split_parameters(step, shapes)[block][:] = 1e-5 * rng.normal(size=shapes[block])
        expected = np.vdot(d_scores, predict_scores(values + step) - predict_scores(values - step)) / 2
        assert gradient @ step == pytest.approx(expected, rel=1e-3)
