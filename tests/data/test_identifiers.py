"""Identifiers are never stored as text, and storing digests instead changes no prediction."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from conftest import fast, rmse
from numpy.testing import assert_allclose, assert_array_equal

import widefit as wf
from widefit.data.schema import infer_schema, merge_columns
from widefit.data.table import to_table
from widefit.io.format_inference import FormatNormalizer
from widefit.io.options import ReadOptions
from widefit.serialization.container import read_tree, write_tree
from widefit.serialization.network import read_schema, write_schema


def make_orders(row_count, rows_per_customer=1):
    rng = np.random.default_rng(0)
    customer, city = np.arange(row_count) // rows_per_customer, np.arange(row_count) % 3
    X = pd.DataFrame(
        {
            "email": [f"Person{n}@example.org" for n in customer],
            "order": [f"ORDER-{n // 2:05}" for n in range(row_count)],
            "city": np.array(["Lyon", "Oslo", "Porto"])[city],
            "size": rng.random(row_count),
        }
    )
    return X, (city + X["size"] + 0.1 * rng.normal(size=row_count)[customer]).to_numpy()


def assert_only_categories_are_text(path):
    content = path.read_bytes().lower()
    assert b"@example.org" not in content
    assert b"order-0" not in content
    assert b"porto" in content


@pytest.mark.parametrize(
    ("model", "row_count", "rows_per_customer"),
    [
        (fast(), 20, 1),
        (fast(), 60, 10),
        (wf.Certified(fast(units="sigmoid", n_units=10)), 70, 1),
        (wf.OnlineRegressor(), 200, 1),
        (wf.Monitored(wf.OnlineRegressor()), 50, 2),
    ],
    ids=["small", "repeated", "certified", "stream", "monitored"],
)
def test_files_contain_no_identifier(model, row_count, rows_per_customer, tmp_path):
    X, y = make_orders(row_count, rows_per_customer)
    fit_model = getattr(model, "partial_fit", None) or model.fit
    fit_model(X, y)
    expected = model.predict(X)
    model.save(tmp_path / "model.wf")
    assert_only_categories_are_text(tmp_path / "model.wf")
    loaded = wf.load(tmp_path / "model.wf")
    assert_array_equal(loaded.predict(X), expected)
    assert_array_equal(loaded.predict(X.assign(email=X["email"].str.upper())), expected)
    for source in (model, loaded):
        wf.export_onnx(source, tmp_path / "model.onnx")
        assert_only_categories_are_text(tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        assert_allclose(session.run(None, {name: X[name].to_numpy() for name in X})[0], expected, atol=1e-4)


def test_onnx_public_categories_use_standard_operators_and_ignore_case(tmp_path):
    X, y = make_orders(30)
    model = fast().fit(X[["city"]], y)
    wf.export_onnx(model, tmp_path / "model.onnx")
    assert {opset.domain for opset in onnx.load(tmp_path / "model.onnx").opset_import} == {"", "ai.onnx.ml"}
    cities = np.array(["LYON", "oslo", "Porto", "Rome", ""], object)
    (predictions,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"city": cities})
    assert_allclose(predictions, model.predict(pd.DataFrame({"city": cities})), atol=1e-4)


def test_small_table_keeps_rare_categories(tmp_path):
    X = pd.DataFrame({"alloy": [f"alloy {n}" for n in [*range(8), *range(8), 8, 9]]})
    y = np.random.default_rng(0).normal(size=10)[[*range(8), *range(8), 8, 9]]
    fast().fit(X, y).save(tmp_path / "model.wf")
    assert rmse(wf.load(tmp_path / "model.wf").predict(X), y) < 0.05 * y.std()


def test_stream_resumed_from_digests_equals_uninterrupted_stream(tmp_path):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 12, 150)
    X = pd.DataFrame({"shop": [rng.choice([f"Shop {n}", f"SHOP {n}"]) for n in shop]})
    y = rng.normal(size=12)[shop]
    model, predictions = wf.OnlineRegressor(), []
    for rows in (slice(0, 3), slice(3, 10), slice(10, None)):
        predictions.extend(model.predict_then_learn(X[rows], y[rows]))
        model.save(tmp_path / "model.wf")
        model = wf.load(tmp_path / "model.wf")
    assert_array_equal(predictions, wf.OnlineRegressor().predict_then_learn(X, y))
    assert {text.lower() for text in model.schema_.columns[0].categories} == {f"shop {n}" for n in range(12)}


def test_resaving_format_1_checkpoint_removes_identifiers(tmp_path):
    X, y = make_orders(30)
    model, path = wf.OnlineRegressor().fit(X, y), tmp_path / "model.wf"
    model.save(path)
    tree = read_tree(path)
    for stored, column in zip(tree["schema"]["columns"], model.schema_.columns, strict=True):
        stored["levels"] = column.categories
        del stored["is_legacy"]
    write_tree(path, tree)
    wf.load(path).save(path)
    assert_only_categories_are_text(path)
    assert_array_equal(wf.load(path).predict(X), model.predict(X))


def test_file_matches_digests_of_zero_padded_and_missing_like_categories():
    schema = read_schema(write_schema(infer_schema(to_table(pd.DataFrame({"x": ["01234", "02345", "NA"]})))))
    table = FormatNormalizer(ReadOptions(schema=schema), ",", None)(
        pa.table({"x": ["2345", "NA", "01234", "777", "null"]})
    )
    assert_array_equal(schema.encode_table(to_table(table))[:, 0], [1, 2, 0, -1, np.nan])


def test_merged_columns_count_each_category_once():
    first, second = (
        infer_schema(to_table([[text] for text in texts])) for texts in (["Lyon", "Oslo"], ["OSLO", "Rome"])
    )
    merged = merge_columns([read_schema(write_schema(first)).columns[0], second.columns[0]])
    assert len(merged.categories) == 3
    assert {merged.find_code(text) for text in ("lyon", "oslo", "rome")} == {0, 1, 2}


def test_stored_vocabulary_size_is_independent_of_text_length(tmp_path):
    """Stored as text, 400,000 such categories would exceed the 100 MB that safetensors allows its header."""
    values = [f"{'long text ' * 30}{n}" for n in range(4000)]
    schema = infer_schema(to_table(pd.DataFrame({"x": values * 2})))
    write_tree(tmp_path / "schema.wf", write_schema(schema))
    assert (tmp_path / "schema.wf").stat().st_size < 50 * len(values)
    loaded = read_schema(read_tree(tmp_path / "schema.wf"))
    assert_array_equal(loaded.encode_table(to_table(pd.DataFrame({"x": sorted(values)})))[:, 0], np.arange(4000))
