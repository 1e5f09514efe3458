"""The losses, the boosted trees and the stack of the default fit."""

import numpy as np
import pandas as pd
import pytest
from conftest import fast, rmse, wave
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.tree import DecisionTreeRegressor

import widefit as wf
from widefit.backends.numba_boosting import TreeConfig, grow_tree
from widefit.data.dataset import Dataset
from widefit.network.features import build_identity_features
from widefit.network.network import Network
from widefit.solvers.losses import LogisticLoss, SoftmaxLoss, SquaredLoss
from widefit.training import out_of_core
from widefit.training.members.base import Member, fit_range_map
from widefit.training.members.trees import bin_features, build_forest_bank
from widefit.training.memory_budget import MemoryBudget
from widefit.training.stacking import fit_stack

seeds = st.integers(0, 2**31)


@pytest.mark.parametrize(("loss", "output_count"), [(SquaredLoss(), 2), (LogisticLoss(), 1), (SoftmaxLoss(), 3)])
@given(seed=seeds)
def test_loss_derivatives_match_finite_differences(loss, output_count, seed):
    rng = np.random.default_rng(seed)
    scores, Y = rng.normal(size=(6, output_count)), rng.dirichlet(np.ones(3), 6)[:, :output_count]
    gradient, curvature = loss.compute_derivatives(scores, Y)
    for c, step in enumerate(1e-4 * np.eye(output_count)):
        before, here, after = (loss.compute_values(scores + sign * step, Y) for sign in (-1, 0, 1))
        assert_allclose(gradient[:, c], (after - before) / 2e-4, atol=1e-7)
        assert_allclose(curvature[:, c], (after - 2 * here + before) / 1e-8, atol=1e-5)
    weight = rng.random(6) + 0.1
    constant = np.tile(loss.fit_constant(Y, weight), (6, 1))
    assert_allclose(weight @ loss.compute_derivatives(constant, Y)[0], 0, atol=1e-9)


@given(seeds, st.integers(1, 3))
def test_unregularized_tree_matches_scikit_learn_and_its_bank(seed, output_count):
    rng = np.random.default_rng(seed)
    X, Y = rng.integers(20, size=(200, 3)).astype(float), rng.normal(size=(200, output_count))
    input_map, Z = fit_range_map(Dataset(X, Y, np.ones(200)), build_identity_features(3))
    (edges, binned), scores = bin_features(Z), np.zeros(Y.shape)
    config = TreeConfig(6, 5.0, 0.0, 3, 1.0, 0.0, 1.0)
    tree = grow_tree(binned, np.arange(200), -Y, np.ones(Y.shape), config, rng, scores)
    expected = DecisionTreeRegressor(max_leaf_nodes=6, min_samples_leaf=5).fit(X, Y).predict(X)
    assert_allclose(scores, expected.reshape(Y.shape), atol=1e-12)
    assert_allclose(build_forest_bank(input_map, edges, [tree]).predict(X), scores, atol=1e-12)


def test_stack_weights_independent_errors_by_inverse_variance_and_drops_noise():
    rng = np.random.default_rng(0)
    Y = 5 * rng.normal(size=(4000, 1))
    members = [Member("", Network((), np.zeros(1)), Y + std * rng.normal(size=Y.shape)) for std in (0.1, 0.15)]
    members.append(members[0]._replace(validation_scores=members[0].validation_scores + 0.1 * rng.normal(size=Y.shape)))
    stack = fit_stack(members, Dataset(Y, Y, np.ones(len(Y))), SquaredLoss())
    assert_allclose(stack.weights, np.array([100, 1 / 0.15**2, 0]) / (100 + 1 / 0.15**2), atol=0.02)
    assert stack.weights[2] == 0


def generate_thresholds(row_count, seed):
    X, noise = wave(row_count, seed, columns=5)[0], np.random.default_rng(seed).normal(size=row_count)
    return X, 2.0 * ((X[:, 0] > 0.3) & (X[:, 1] < 0.1)) + ((X[:, 2] > -0.2) & (X[:, 3] > 0)) + 0.1 * noise


def test_trees_improve_thresholds_for_any_thread_count_and_after_loading(tmp_path):
    (X, y), (new, truth) = generate_thresholds(600, 0), generate_thresholds(2000, 1)
    model = fast(n_jobs=1).fit(X, y)
    assert max(model.members_, key=lambda member: member.weight).name == "trees"
    assert rmse(model.predict(new), truth) < 0.85 * rmse(fast(units="distance").fit(X, y).predict(new), truth)
    assert_array_equal(fast(n_jobs=3).fit(X, y).predict(new), model.predict(new))
    model.save(tmp_path / "model.wf")
    loaded = wf.load(tmp_path / "model.wf")
    assert loaded.members_ == model.members_
    assert_array_equal(loaded.predict(new), model.predict(new))


def test_smooth_target_keeps_only_the_kernel_member():
    (X, y), new = wave(150, noise=0), wave(50, seed=1)[0]
    model, kernel_model = fast().fit(X, y), fast(units="distance").fit(X, y)
    assert {member.name: member.weight for member in model.members_ if member.weight} == {"kernel": 1}
    assert kernel_model.members_ is None
    assert_array_equal(model.predict(new), kernel_model.predict(new))


def generate_rare_class(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 8))
    return X, rng.random(row_count) < expit(X @ np.linspace(1, 0, 8) - 4.5)


def test_rare_class_is_ranked_and_calibrated_like_the_true_logistic_model():
    (X, y), (new, labels) = generate_rare_class(2500, 0), generate_rare_class(10_000, 1)
    own, peer = (m.fit(X, y).predict_proba(new)[:, 1] for m in (wf.WideClassifier(effort="fast"), LogisticRegression()))
    assert roc_auc_score(labels, own) > roc_auc_score(labels, peer) - 0.02
    assert log_loss(labels, own) < 1.06 * log_loss(labels, peer)
    assert own.mean() == pytest.approx(y.mean(), rel=0.15)


def test_newton_step_uses_the_rows_outside_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(out_of_core, "compute_memory_budget", lambda *_: MemoryBudget(600, 400, 3))
    (X, logits), (new, truth) = wave(12_000, noise=0), wave(2000, seed=1, noise=0)
    y = np.random.default_rng(0).random(len(X)) < expit(2 * logits)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "rows.parquet")
    models = (
        wf.WideClassifier(effort="fast").fit_table(tmp_path, "y"),
        wf.WideClassifier(effort="fast").fit(X[:600], y[:600]),
    )
    all_rows, sample = (rmse(model.predict_proba(new)[:, 1], expit(2 * truth)) for model in models)
    assert all_rows < 0.6 * sample


def test_heavily_weighted_rare_class_is_not_memorized():
    def generate_rows(row_count, seed):
        rng = np.random.default_rng(seed)
        y = rng.random(row_count) < 0.01
        return (rng.normal(size=row_count) + 2 * y)[:, None], y, np.where(y, 99.0, 1)

    model, (new, labels, weight) = (
        wf.WideClassifier(effort="fast").fit(*generate_rows(3000, 1)),
        generate_rows(10_000, 0),
    )
    assert log_loss(labels, model.predict_proba(new), sample_weight=weight) < np.log(2)  # a constant's


def test_weighted_mean_residual_on_new_rows_is_zero():
    def generate_rows(row_count, seed):
        (X, y), is_heavy = generate_thresholds(row_count, seed), np.arange(row_count) % 25 == 0
        return X, y + 2 * is_heavy, np.where(is_heavy, 24.0, 1)

    model, (new, y, weight) = fast().fit(*generate_rows(1000, 0)), generate_rows(5000, 1)
    assert abs(np.average(model.predict(new) - y, weights=weight)) < 0.1


def test_column_of_subnormal_values_is_fitted():
    X, y = wave(100, noise=0.5)
    X[:, 2] = np.exp(-np.linspace(700, 745, 100) * (np.arange(100) > 0))
    assert wf.WideRegressor().fit(X, y).members_[-1].name == "trained_layer"
