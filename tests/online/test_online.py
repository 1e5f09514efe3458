"""The online estimators: batch independence, drift, robustness and persistence."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import fast, mixed, rmse, wave
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from river import evaluate, metrics

import widefit as wf
from widefit.serialization import container

ALGORITHMS = ["rls", "potential", "sign", "sgd", "spsa", "revesz"]
LEARNERS = [{"algorithm": name} for name in ALGORITHMS]
LEARNERS += [{"units": units, "n_units": 200} for units in ("sigmoid", "softmax")]
LEARNERS += [{"algorithm": wf.SGD(average=True, radius=50), "units": "wavelet"}]
parametrize_learners = pytest.mark.parametrize(
    "parameters", LEARNERS, ids=lambda parameters: "-".join(map(str, parameters.values()))[:20]
)


def generate_drift(row_count=2600, change_point=1700):
    """Generate mixed columns with concept drift. The last column is missing at first, and then gains categories."""
    X, y = mixed(row_count)
    X["late"] = np.where(
        np.arange(row_count) < 40, None, [f"shop {(7 * row) % (2 + row // 30)}" for row in range(row_count)]
    )
    return X, np.where(np.arange(row_count) < change_point, y, 3 - y)


def learn_in_batches(model, X, y, split_points):
    boundaries = [0, *sorted(set(split_points)), len(y)]
    return np.concatenate([model.predict_then_learn(X[start:end], y[start:end]) for start, end in pairwise(boundaries)])


@pytest.fixture(scope="module")
def reference_run():
    model = wf.OnlineRegressor()
    return model, model.predict_then_learn(*generate_drift())


@settings(max_examples=4)
@given(st.lists(st.integers(1, 2599), min_size=1, max_size=12))
def test_predictions_are_independent_of_batching(reference_run, split_points):
    assert_array_equal(
        learn_in_batches(wf.OnlineRegressor(n_jobs=1), *generate_drift(), split_points), reference_run[1]
    )


def test_dicts_and_polars_give_identical_predictions(reference_run):
    (X, y), model, predictions = generate_drift(), wf.OnlineRegressor(), []
    for x, target in zip(X[:300].to_dict("records"), y, strict=False):
        predictions.append(model.predict_one(x))
        model.learn_one(x, target)
    assert_array_equal([*predictions, *model.predict_then_learn(pl.from_pandas(X[300:]), y[300:])], reference_run[1])


@parametrize_learners
def test_learner_converges_independently_of_batching_and_saving(parameters, tmp_path):
    (X, y), (X_test, y_test) = wave(3000, columns=2), wave(200, seed=1, columns=2)
    X, y, X_test, y_test = X + 1e4, y * 1e3 + 1e6, X_test + 1e4, y_test * 1e3 + 1e6
    model, resumed = wf.OnlineRegressor(**parameters), wf.OnlineRegressor(**parameters)
    expected, predictions = model.predict_then_learn(X, y), []
    for indices in np.split(np.arange(3000), [1, 8, 10, 20, 60, 700]):
        predictions.append(resumed.predict_then_learn(X[indices], y[indices]))
        resumed.save(tmp_path / "m.wf")
        resumed = pickle.loads(pickle.dumps(wf.load(tmp_path / "m.wf")))
    assert_array_equal(np.concatenate(predictions), expected)
    assert (
        rmse(model.predict(X_test), y_test)
        < {"rls": 0.12, "spsa": 0.8}.get(parameters.get("algorithm"), 0.5) * y_test.std()
    )
    assert_allclose(model.predict(X_test[:5]), [model.predict_one(dict(enumerate(x))) for x in X_test[:5]], rtol=1e-8)


def test_network_matches_predict_one_and_finite_differences(reference_run):
    model, X = reference_run[0], generate_drift()[0][-20:].dropna()
    assert_allclose(model.predict(X), [model.predict_one(x) for x in X.to_dict("records")], atol=1e-4)
    upper, lower = (model.predict(X.assign(size=X["size"] + step)) for step in (1e-3, -1e-3))
    assert_allclose(model.gradient(X)[:, 0], (upper - lower) / 2e-3, atol=0.02)
    assert model.feature_importances_[5] < 0.05 < model.feature_importances_[:5].min()


def test_prediction_is_independent_of_its_target(reference_run):
    X, y = generate_drift()
    y[2000:] += 1
    assert_array_equal(wf.OnlineRegressor().predict_then_learn(X, y)[:2001], reference_run[1][:2001])


def test_recovers_from_late_drift(reference_run):
    errors = np.abs(reference_run[1] - generate_drift()[1])
    assert errors[1200:1700].mean() < 0.1
    assert errors[2300:].mean() < 0.15


def test_falls_back_after_transient_drift_independently_of_batching():
    X, y = wave(6200, columns=8)
    y[4300:4500] = 5 * X[4300:4500, 7]
    predictions = wf.OnlineRegressor().predict_then_learn(X, y)
    assert rmse(predictions[5000:], y[5000:]) < 0.07
    assert_array_equal(learn_in_batches(wf.OnlineRegressor(), X, y, [4000, 4310, 4400]), predictions)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("varying_row_count", [0, 400])
def test_stays_finite_on_identical_rows_and_recovers(algorithm, varying_row_count):
    X, y = wave(22_000, columns=2)
    X[varying_row_count:20_000], y[varying_row_count:20_000] = X[0], y[0]
    predictions = wf.OnlineRegressor(algorithm=algorithm).predict_then_learn(X + 1e4, y + 1e6) - 1e6
    assert np.isfinite(predictions).all()
    assert rmse(predictions[-500:], y[-500:]) < (0.15 if algorithm == "rls" else 1.1) * y[-500:].std()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_stays_finite_with_extreme_outliers(algorithm, tmp_path):
    X, y = wave(900)
    X[[5, 300], 0], y[[7, 400, 510]] = [1e300, -1e300], [1e12, -1e300, 1e300]
    model = wf.OnlineRegressor(algorithm=algorithm)
    predictions = model.predict_then_learn(X, y)
    model.save(tmp_path / "m.wf")
    assert np.isfinite([*predictions, *wf.load(tmp_path / "m.wf").predict(X)]).all()
    assert algorithm != "rls" or rmse(predictions[700:], y[700:]) < 0.15 * y[700:].std()


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [("size", "big", "'size' holds 'big'"), ("size", np.inf, "'size' holds inf"), ("cost", None, "is missing")],
)
def test_invalid_row_is_named_and_leaves_model_unchanged(column, cell, message, tmp_path):
    X, y = mixed(100)
    model, invalid = wf.OnlineRegressor().fit(X[:50], y[:50]), X.assign(cost=y, region="new")[50:].astype(object)
    invalid.loc[80, column] = cell
    model.save(tmp_path / "before.wf")
    with pytest.raises(wf.InputError, match=f"row 30 .*{message}"):
        model.partial_fit(invalid, invalid["cost"])
    with pytest.raises(wf.InputError, match=f"row 50 .*{message}"):
        model.learn_one(invalid.loc[80].drop("cost").to_dict() | {"extra": 1}, invalid.loc[80, "cost"])
    with pytest.raises(wf.InputError):
        model.fit(invalid, invalid["cost"])
    model.save(tmp_path / "after.wf")
    assert (tmp_path / "before.wf").read_bytes() == (tmp_path / "after.wf").read_bytes()


def test_oversized_grid_is_rejected_and_leaves_model_unchanged():
    X, y = wave(20, columns=20)
    model = wf.OnlineRegressor(algorithm="potential", units="grid").fit(X[:1], y[:1])
    for fit_method in (model.partial_fit, fast(units="grid").fit):
        with pytest.raises(wf.InputError, match=r"2\^20 units"):
            fit_method(X, y)
    assert model.n_rows_ == 1


def test_record_keys_may_be_added_and_omitted():
    (X, y), model = wave(600), wf.OnlineRegressor()
    for row, (x, target) in enumerate(zip(X.tolist(), y, strict=True)):
        model.learn_one({"b": x[1]} | ({"a": x[0]} if row > 20 else {}) | ({"c": x[2]} if row % 2 else {}), target)
    assert rmse(model.predict(pd.DataFrame(X, columns=list("abc"))), y) < 0.1


@pytest.mark.parametrize("algorithm", ["rls", "potential", "sgd", "revesz"])
def test_labels_may_appear_at_any_time(algorithm, tmp_path):
    X = wave(1500, columns=2)[0]
    y = np.where((X[:, 1] > 0.4) & (np.arange(1500) > 400), "a", np.where(X[:, 0] > 0, "c", "b"))
    model, resumed, row_predictions = (
        wf.OnlineClassifier(algorithm=algorithm),
        wf.OnlineClassifier(algorithm=algorithm),
        [],
    )
    predictions = model.predict_then_learn(X, y)
    for row in range(450):
        row_predictions.append(resumed.predict_one(dict(enumerate(X[row]))) or "")
        resumed.learn_one(dict(enumerate(X[row])), y[row])
    resumed.save(tmp_path / "m.wf")
    resumed = wf.load(tmp_path / "m.wf")
    assert_array_equal([*row_predictions, *resumed.predict_then_learn(X[450:], y[450:])], predictions)
    assert_array_equal(resumed.predict_proba(X), model.predict_proba(X))
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert "a" not in predictions[: y.tolist().index("a") + 1]
    assert model.score(X[500:], y[500:]) > 0.85


def test_probabilities_are_accurate():
    X, rng = wave(3000)[0], np.random.default_rng(1)
    probability = 1 / (1 + np.exp(-4 * X[:, 0]))
    model = wf.OnlineClassifier().fit(X, rng.random(3000) < probability)
    assert rmse(model.predict_proba(X)[:, 1], probability) < 0.06
    assert model.predict_proba_one(dict(enumerate(X[0])))[True] == pytest.approx(model.predict_proba(X[:1])[0, 1], 1e-4)


def test_regressor_corrects_base_model(mixed_model, tmp_path):
    (X, y), model = mixed(1000, seed=1), wf.OnlineRegressor().start_from(mixed_model)
    assert_allclose(model.predict(X), mixed_model.predict(X))
    assert rmse(model.predict_then_learn(X[:400], y[:400]), y[:400]) < 1.05 * rmse(
        mixed_model.predict(X[:400]), y[:400]
    )
    model.save(tmp_path / "m.wf")
    X, y = X[400:], (y + X["count"] % 2)[400:].to_numpy()
    predictions = model.predict_then_learn(X, y)
    assert_array_equal(learn_in_batches(wf.load(tmp_path / "m.wf"), X, y, [1, 77]), predictions)
    assert rmse(predictions[-200:], y[-200:]) < 0.4 * rmse(mixed_model.predict(X), y)


def test_classifier_corrects_base_model(tmp_path):
    X, y = wave(600)
    batch = wf.WideClassifier(effort="fast", class_weight={1: 5}).fit(X[:100], (y[:100] > 0).astype(int))
    wf.OnlineClassifier().start_from(batch).save(tmp_path / "m.wf")
    model = wf.load(tmp_path / "m.wf")
    assert_allclose(model.predict_proba(X), batch.predict_proba(X))
    assert model.partial_fit(X, np.digitize(y, [0, 1])).score(X, np.digitize(y, [0, 1])) > 0.9


def test_river_scores_regressor_and_classifier():
    X, y = wave(400)
    records = [dict(zip("abc", x, strict=True)) for x in X.tolist()]

    def compute_score(targets, model, metric):
        return evaluate.progressive_val_score(zip(records, targets.tolist(), strict=True), model, metric).get()

    assert compute_score(y, wf.OnlineRegressor(), metrics.RMSE()) == pytest.approx(
        rmse(wf.OnlineRegressor().predict_then_learn(X, y), y)
    )
    assert compute_score(y > 0, wf.OnlineClassifier(), metrics.Accuracy()) > 0.88
    assert compute_score(y > 0, wf.OnlineClassifier(), metrics.LogLoss()) < 0.3


def test_memory_is_bounded_with_identifier_column():
    model, pickle_sizes = wf.OnlineRegressor(n_units=8), []
    for batch_index in range(4):
        X, y = wave(9000, seed=batch_index)
        table = pd.DataFrame(X).rename(columns=str).assign(id=[f"{batch_index} row {row}" for row in range(9000)])
        pickle_sizes.append(len(pickle.dumps(model.partial_fit(table, y))))
    assert pickle_sizes[-1] < 1.2 * pickle_sizes[0]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"algorithm": "4.1"}, "algorithm='4.1'"),
        ({"algorithm": "sgd", "units": "distance"}, "requires algorithm='rls'"),
        ({"algorithm": "revesz", "units": "sigmoid"}, "sum to 1"),
        ({"algorithm": wf.SGD(loss="huber")}, "loss='huber'"),
        ({"algorithm": wf.Sign(step=-1)}, "Sign's step=-1"),
        ({"algorithm": wf.Potential([1, 2])}, "lambdas has 2 values for 256"),
        ({"n_units": 5000}, "at most 2,048"),
        ({"units": wf.Grid([(0, 1)])}, "take 1 inputs"),
        ({"units": "grid", "n_units": 30}, "this grid has 27"),
    ],
)
def test_invalid_parameter_is_named(parameters, message):
    with pytest.raises(wf.InputError, match=message):
        wf.OnlineRegressor(**parameters).fit(*wave(10))


@pytest.mark.parametrize("name", ["U", "theta", "tiles", "potentials"])
def test_load_rejects_state_of_wrong_shape(reference_run, name, tmp_path):
    reference_run[0].save(tmp_path / "m.wf")
    tree = container.read_tree(tmp_path / "m.wf")
    arrays = tree["state"]["learner"]["arrays"]
    arrays[name] = arrays[name][..., 1:]
    container.write_tree(tmp_path / "m.wf", tree)
    with pytest.raises(wf.ModelFileError, match=f"invalid {name}"):
        wf.load(tmp_path / "m.wf")


@pytest.mark.parametrize("transform", [lambda y: y + 1000, lambda y: y / 1000], ids=["shift", "shrink"])
def test_recovers_from_abrupt_drift(transform):
    X, y = wave(2400)
    y[1620:] = transform(y[1620:])
    assert rmse(wf.OnlineRegressor().predict_then_learn(X, y)[2000:], y[2000:]) < 0.1 * y[2000:].std()


def test_tracks_random_walk_like_persistence_forecast():
    X, y = wave(2000)[0], np.random.default_rng(1).normal(size=2000).cumsum()
    assert rmse(wf.OnlineRegressor().predict_then_learn(X, y)[500:], y[500:]) < 1.15


def test_short_lived_categories_are_learned_immediately():
    (X, y), rng = wave(3000), np.random.default_rng(1)
    category = np.arange(3000) // 300 * 10 + rng.integers(10, size=3000)
    X, y = (
        pd.DataFrame(X).rename(columns=str).assign(shop=[f"s{k}" for k in category]),
        y + 2 * rng.normal(size=100)[category],
    )
    model = wf.OnlineRegressor()
    assert np.abs(model.predict_then_learn(X, y) - y)[1600:].mean() < 0.6  # 1.6 without the column
    assert_allclose(model.predict(X[-9:]), [model.predict_one(x) for x in X[-9:].to_dict("records")], atol=1e-4)


def test_late_column_is_used_without_error_increase():
    X, y = wave(7000)
    X[:4700, 0] = np.nan
    assert rmse(wf.OnlineRegressor().predict_then_learn(X, y)[6500:], y[6500:]) < 0.1


def test_leading_text_in_numeric_column_is_rejected():
    X, y = wave(50)
    with pytest.raises(wf.InputError, match=r"row 23 .*began with 'ERR'"):
        wf.OnlineRegressor().fit(pd.DataFrame({"a": ["ERR", *map(str, X[1:, 0])]}), y)


def test_records_parse_text_and_dates_like_tables(reference_run):
    model = reference_run[0]
    for x in generate_drift()[0][-9:].dropna().to_dict("records"):
        assert model.predict_one(x | {"size": str(x["size"]), "day": x["day"].to_pydatetime()}) == model.predict_one(x)


def test_permuted_target_columns_are_aligned_by_name():
    X, y = wave(60)
    Y = pd.DataFrame({"a": y, "b": 100 - y})
    expected = wf.OnlineRegressor().predict_then_learn(X, Y)[30:]
    model = wf.OnlineRegressor().fit(X[:30], Y[:30])
    assert_array_equal(model.predict_then_learn(X[30:], Y[30:][["b", "a"]]), expected)


def test_prediction_ranges_are_wide_only_at_missing_values():
    X, y = wave(300)
    X[250, 0] = np.nan
    model = wf.OnlineRegressor()
    predictions, minima, maxima = model.predict_ranges_then_learn(X, y)
    assert_array_equal(predictions, wf.OnlineRegressor().predict_then_learn(X, y))
    assert np.flatnonzero(maxima > minima).tolist() == [250]
    assert model.predict_ranges_then_learn(X[:0], y[:0]).shape == (3, 0)
