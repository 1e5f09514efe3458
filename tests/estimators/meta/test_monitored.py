"""Bounds, intervals and snapshots of `Monitored`."""

import numpy as np
import pytest
from conftest import mixed, wave
from guarantee_helpers import is_covered
from numpy.testing import assert_array_equal

import widefit as wf


def test_results_are_independent_of_batching(tmp_path):
    X, y = wave(1500)
    one_batch, many_batches = (wf.Monitored(wf.OnlineRegressor(), until=0.2) for _ in range(2))
    expected = one_batch.predict_then_learn(X, y)
    for row in range(70):
        many_batches.learn_one(dict(enumerate(X[row])), y[row])
    many_batches.partial_fit(X[70:150], y[70:150]).save(tmp_path / "m.wf")
    many_batches = wf.load(tmp_path / "m.wf")
    with pytest.raises(wf.InputError, match="row 400 "):
        many_batches.partial_fit(np.where(np.arange(1350)[:, None] == 400, np.inf, X[150:]), y[150:])
    assert_array_equal(many_batches.predict_then_learn(X[150:], y[150:]), np.array(expected)[:, 150:])
    assert (str(many_batches.certificate_), str(many_batches.snapshot_.certificate_)) == (
        str(one_batch.certificate_),
        str(one_batch.snapshot_.certificate_),
    )
    assert is_covered(expected, y).mean() == pytest.approx(0.9, abs=0.02)
    assert 0.05 < one_batch.certificate_.rmse_bound < 0.08


@pytest.mark.parametrize("measure", ["classes", "rmse"])
def test_learn_until_returns_certified_snapshot(measure, tmp_path):
    def make_rows(row_count, seed):
        X, y = wave(row_count, seed)
        return X, y > 0.3 if measure == "classes" else y

    model = wf.OnlineClassifier() if measure == "classes" else wf.OnlineRegressor()
    monitored = wf.Monitored(model, until=0.1, measure="error" if measure == "classes" else "rmse")
    monitored.learn_until(make_rows(300, seed) for seed in range(20)).save(tmp_path / "m.wf")
    snapshot, (X_test, y_test) = wf.load(tmp_path / "m.wf"), make_rows(3000, 99)
    assert snapshot.n_rows_ + snapshot.certificate_.rows <= monitored.estimator_.n_rows_ < 6000
    assert wf.certify(snapshot, X_test, y_test).estimate < 0.1
    with pytest.warns(UserWarning, match="dropped"):
        assert not hasattr(snapshot.partial_fit(X_test[:1], y_test[:1]), "certificate_")


def test_changed_target_error_discards_snapshot():
    monitored = wf.Monitored(wf.OnlineRegressor(), until=3)
    assert monitored.learn_until([wave(300)])
    assert monitored.set_params(until=0.01).learn_until([wave(50, seed=1)]) is None


def test_replayed_table_is_rejected():
    monitored = wf.Monitored(wf.OnlineRegressor(), until=0.01).partial_fit(*wave(40))
    with pytest.raises(wf.InputError, match="training data"):
        monitored.partial_fit(*wave(40))
    assert monitored.partial_fit(*wave(40, seed=1)).estimator_.n_rows_ == 80


def test_new_rows_are_accepted_after_base_model(mixed_model):
    monitored = wf.Monitored(wf.OnlineRegressor().start_from(mixed_model), until=0.01)
    assert monitored.partial_fit(*mixed(20, seed=1)).estimator_.n_rows_ == 20


def test_training_rows_of_base_model_are_rejected(mixed_model, tmp_path):
    wf.OnlineRegressor().start_from(mixed_model).save(tmp_path / "m.wf")
    model = wf.load(tmp_path / "m.wf")
    for call in (wf.Monitored(model, until=0.1).partial_fit, lambda X, y: wf.certify(model, X, y)):
        with pytest.raises(wf.InputError, match="training data"):
            call(*mixed(300))
