"""Type inference, encoding and column matching for the tables that users pass."""

import datetime
import decimal

import dask.dataframe as dask_frame
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import fast, mixed, rmse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.data.schema import infer_schema
from widefit.data.table import to_table


def encode_data(data, new_data=None):
    schema = infer_schema(to_table(data))
    return schema.columns, schema.encode_table(to_table(data if new_data is None else new_data))


def test_every_column_type_contributes(mixed_model):
    X, y = mixed(300, seed=1)
    assert rmse(mixed_model.predict(X), y) < 0.15
    assert (mixed_model.feature_importances_ > 0.03).all()


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        lambda X: X.astype({"region": "category"}),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
        lambda X: X.to_numpy().astype(str),
        lambda X: pl.from_pandas(X).with_columns(
            pl.col("size").fill_null(np.nan), pl.col("region").cast(pl.Categorical), pl.col("day").cast(pl.Date)
        ),
    ],
)
def test_encoding_is_independent_of_container(convert):
    X = mixed(50)[0]
    expected = encode_data(X)[1]
    assert_array_equal(encode_data(convert(X))[1], expected)
    assert_array_equal(encode_data(X, convert(X))[1], expected)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ([decimal.Decimal("1.5"), None], "number", [1.5, np.nan]),
        ([datetime.timedelta(minutes=1), None], "number", [60, np.nan]),
        ([datetime.time(1, 0), None], "number", [3600, np.nan]),
        ([datetime.date(1970, 1, 3), None], "date", [2, np.nan]),
        (["1970-01-02 12:00", "NA"], "date", [1.5, np.nan]),
        (["1.5", " 2 ", "n/a"], "number", [1.5, 2, np.nan]),
        ([7, "10", "?"], "number", [7, 10, np.nan]),
        (["7", "10", ""], "category", [1, 0, np.nan]),
        (["\u00e9", "e\u0301"], "category", [0, 0]),
        (["NA", " b", "b"], "category", [0, 1, 1]),
        (["a", 1, None, pd.NA], "category", [1, 0, np.nan, np.nan]),
        ([True, False, None], "number", [1, 0, np.nan]),
        ([None, None], "category", [np.nan, np.nan]),
        ([2**62 + 1, 2**62, None], "number", [1, 0, np.nan]),
    ],
)
def test_cell_types_are_inferred_and_encoded(cells, kind, expected):
    (column,), X = encode_data(pd.DataFrame({"x": pd.Series(cells, dtype=object)}))
    assert column.kind == kind
    assert_array_equal(X[:, 0], expected)


def test_empty_training_column_accepts_any_value():
    model = fast().fit(pd.DataFrame({"x": [1, 2, 3], "pool": np.nan}), [1, 2, 3])
    assert len({model.predict(pd.DataFrame({"x": [2], "pool": [cell]}))[0] for cell in ("good", 5, None)}) == 1


def test_binned_numbers_are_categorical():
    assert_array_equal(encode_data(pd.DataFrame({"bin": pd.cut([1, 9, np.nan], [0, 5, 10])}))[1][:, 0], [0, 1, np.nan])


def test_masked_cell_is_missing():
    assert_array_equal(encode_data(np.ma.masked_equal([[1], [-999]], -999))[1], [[1], [np.nan]])


def test_instant_encodes_equally_in_any_time_zone():
    X = pd.DataFrame({"t": pd.date_range("2024-03-30", periods=5, freq="13h", tz="Europe/Paris")})
    assert_array_equal(encode_data(X, X.assign(t=X["t"].dt.tz_convert("Asia/Tokyo")))[1], encode_data(X)[1])


def test_integer_categories_match_integers_floats_and_text():
    X = pd.DataFrame({"c": pd.Categorical([3, 10, 3])})
    for new_data in ([10, 3, 4], [10.0, 3.0, 4.0], ["10", "3.0", "4"]):
        assert_array_equal(encode_data(X, pd.DataFrame({"c": new_data}))[1][:, 0], [0, 1, -1])


@given(st.lists(st.floats(-1e300, 1e300), min_size=1))
def test_numbers_round_trip_through_text(numbers):
    assert_array_equal(encode_data(np.array([[repr(x)] for x in numbers]))[1][:, 0], numbers)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, lambda data: dask_frame.from_dict(data, 2)])
def test_columns_are_matched_by_name(frame):
    a, b = np.random.default_rng(0).random((2, 40))
    model = fast().fit(frame({"a": a, "b": b}), a)
    expected = model.predict(frame({"a": a, "b": b}))
    assert_array_equal(model.predict(frame({"b": b, "a": a})), expected)
    assert_array_equal(model.predict(frame({"a": a, "b": b, "extra": ["x"] * 40})), expected)
    with pytest.raises(wf.InputError, match="no column 'b'"):
        model.predict(frame({"a": a}))


@pytest.mark.parametrize("model", [fast(), wf.OnlineRegressor()], ids=["batch", "online"])
@pytest.mark.parametrize("labels", [[0, 1, 2], [2, 1, 0], [0, 2]], ids=str)
def test_integer_labels_are_matched_by_name(model, labels):
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 4)))
    expected = model.fit(frame[labels], frame[0]).predict(frame[labels].to_numpy())
    for new_data in (frame, frame[[0, 1, 2]], frame[[1, 2, 0]], dask_frame.from_pandas(frame[[3, 1, 0, 2]], 2)):
        assert_array_equal(model.predict(new_data), expected)
    with pytest.raises(wf.InputError, match="no column '2'"):
        model.predict(frame[[0, 1, 3][: len(labels)]])


def test_integer_labels_are_matched_by_name_after_loading(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 3)))
    fast().fit(frame[[2, 1, 0]], frame[0]).save(tmp_path / "model.wf")
    assert rmse(wf.load(tmp_path / "model.wf").predict(frame), frame[0]) < 0.01


def test_targets_with_integer_labels_are_matched_by_name():
    X, Y = np.arange(20.0)[:, None], pd.DataFrame({0: np.zeros(20), 1: np.full(20, 9.0)})
    model = wf.OnlineRegressor().fit(X, Y).partial_fit(X, Y[[1, 0]])
    assert_allclose(model.predict(X), Y, atol=1e-6)


def test_single_row_prediction_equals_batch_prediction(mixed_model):
    X = mixed(10, seed=1)[0]
    row_predictions = [mixed_model.predict(X[i : i + 1].astype({"region": "category"}))[0] for i in range(10)]
    assert_allclose(row_predictions, mixed_model.predict(X))
    assert mixed_model.predict(X[:0]).shape == (0,)


def test_unseen_categories_and_new_missing_values_predict_near_average(mixed_model):
    X, y = mixed(100, seed=1)
    with pytest.warns(UserWarning, match="'region' has no category seen in training"):
        assert rmse(mixed_model.predict(X.assign(region="Mars", count=None)), y) < y.std()


@pytest.mark.parametrize("is_categorical_only", [False, True])
def test_high_cardinality_column_is_learned_and_identifier_is_dropped(is_categorical_only):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 200, 3000), rng.random(3000)
    y = rng.normal(size=200)[shop] + 0.3 * x + 0.1 * rng.normal(size=3000)
    X = pd.DataFrame({"shop": [f"s{i}" for i in shop], "id": [f"u{i}" for i in range(3000)], "x": x})
    X = X[["shop", "id"]] if is_categorical_only else X
    model = fast().fit(X[:2500], y[:2500])
    assert rmse(model.predict(X[2500:]), y[2500:]) < 0.2
    assert model.schema_.columns[1].categories == ()


def test_integer_codes_are_target_encoded():
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 150, 3000), rng.random((3000, 4))
    X, y = np.column_stack([shop * 7 + 1000, x]), rng.normal(size=150)[shop] + x.sum(axis=1)
    assert rmse(fast().fit(X[:2500], y[:2500]).predict(X[2500:]), y[2500:]) < 0.3


@pytest.mark.parametrize("is_weighted", [False, True])
def test_high_cardinality_noise_is_not_overfitted(is_weighted):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"c": pd.Categorical(rng.integers(0, 500, 2500))})
    model = fast().fit(X, rng.normal(size=2500), rng.integers(1, 11, 2500) if is_weighted else None)
    assert model.predict(X).std() < 0.2


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([1, 2, 3], [1, np.nan, 3], r"row 1 .*'y' is missing"),
        ([1, 2, 3], [1, None, 3], r"row 1 .*'y' is missing"),
        ([1, 2, 3], pl.Series("cost", [1.0, 2.0, -np.inf]), r"row 2 .*'cost' is -inf"),
        ([1, 2, 3], ["1", "x", "3"], r"row 1 .*'x', which is not a number"),
        ([1, 2, 3], [1, 2], "3 rows but y has 2"),
        ([1, np.inf, 3], [1, 2, 3], r"row 1 .*column 'x' holds inf"),
        ([1.5, "#DIV/0!", 3], [1, 2, 3], r"row 1 .*column 'x' holds '#DIV/0!'"),
        (["2024-01-01", "2024-02-30"], [1, 2], r"row 1 .*not a valid date"),
        ([[1], [2]], [1, 2], "'x' holds list"),
        ([], [], "0 rows"),
    ],
)
def test_error_names_row_and_column(x, y, message):
    with pytest.raises(wf.InputError, match=message):
        fast().fit(pd.DataFrame({"x": x}), y)


def test_duplicate_names_and_negative_weights_are_rejected():
    with pytest.raises(wf.InputError, match="More than one column is named 'a'"):
        fast().fit(pd.DataFrame([[1, 2]], columns=["a", "a"]), [1])
    with pytest.raises(wf.InputError, match=r"row 1 .*negative"):
        fast().fit([[1], [2]], [1, 2], sample_weight=[1, -1])
