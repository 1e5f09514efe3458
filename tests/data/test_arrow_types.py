"""Every flat Arrow type is read as the equivalent basic type, by every estimator and command."""

import io
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from conftest import fast
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.data.schema import infer_schema
from widefit.data.table import to_table

CODES = [None if row == 5 else row % 3 for row in range(40)]
Y = np.array([code or 0 for code in CODES]) + np.random.default_rng(0).normal(0, 0.1, len(CODES))


def make_array(convert, data_type=None):
    return pa.array([None if code is None else convert(code) for code in CODES], data_type)


TEXT, NUMBERS = make_array(["aa", "bb", "cc"].__getitem__), make_array(float)
CATEGORY_COLUMNS = {
    "large_string": TEXT.cast(pa.large_string()),
    "string_view": TEXT.cast(pa.string_view()),
    "binary": TEXT.cast(pa.binary()),
    "large_binary": TEXT.cast(pa.large_binary()),
    "binary_view": TEXT.cast(pa.binary_view()),
    "fixed_size_binary": TEXT.cast(pa.binary(2)),
    "not_utf8": make_array(lambda code: bytes([0xF0 + code])),
    "dictionary_of_binary": TEXT.cast(pa.binary()).dictionary_encode(),
    "dictionary_of_views": TEXT.cast(pa.string_view()).dictionary_encode(),
    "run_end_text": pc.run_end_encode(pa.concat_arrays([TEXT, TEXT]))[len(TEXT) :],
    "uuid": make_array(lambda code: uuid.UUID(int=code).bytes, pa.uuid()),
    "json": make_array(lambda code: f'{{"a": {code}}}', pa.json_()),
    "pandas_interval": pa.array(pd.Series(pd.cut(NUMBERS.to_pandas(), 3), dtype="interval")),
}
NUMBER_COLUMNS = {
    "float16": NUMBERS.cast(pa.float16()),
    "uint8": NUMBERS.cast(pa.uint8()),
    "decimal32": make_array(Decimal, pa.decimal32(4, 1)),
    "decimal64": make_array(Decimal, pa.decimal64(12, 1)),
    "decimal256": make_array(Decimal, pa.decimal256(40, 1)),
    "time32": make_array(int, pa.time32("s")),
    "duration": make_array(int, pa.duration("s")),
    "interval": make_array(lambda code: (0, 0, code * 10**9), pa.month_day_nano_interval()),
    "run_end_numbers": pc.run_end_encode(NUMBERS),
    "binary_numbers": NUMBERS.cast(pa.string()).cast(pa.binary()).cast(pa.string()).fill_null("NA").cast(pa.binary()),
    "date64": make_array(lambda code: code * 86_400_000, pa.date64()),
    "period": pa.array(pd.Series([code if code is None else pd.Period(ordinal=code, freq="D") for code in CODES])),
}
COLUMNS = CATEGORY_COLUMNS | NUMBER_COLUMNS
OTHER_COLUMNS = {"bool8": make_array(lambda code: code % 2, pa.bool8()), "null": pa.nulls(len(CODES))}
TABLE = pa.table(COLUMNS | OTHER_COLUMNS)
NOT_IN_PARQUET = ["dictionary_of_views", "run_end_text", "interval", "run_end_numbers"]


@pytest.mark.parametrize("name", COLUMNS)
def test_column_encodes_as_basic_type(name):
    table = to_table(TABLE.select([name]))
    schema = infer_schema(table)
    assert (schema.columns[0].kind == "category") == (name in CATEGORY_COLUMNS)
    assert_array_equal(schema.encode_table(table)[:, 0], NUMBERS.to_numpy(False))
    assert_array_equal(schema.encode_table(to_table(TABLE.select([name])[:3]))[:, 0], [0, 1, 2])


@pytest.mark.parametrize(
    "model",
    [fast(), wf.Certified(fast(units="sigmoid", n_units=10), method="holdout"), wf.OnlineRegressor()],
    ids=["batch", "certified", "online"],
)
def test_estimators_accept_every_type(model):
    assert np.corrcoef(model.fit(TABLE, Y).predict(TABLE), Y)[0, 1] > 0.9


@pytest.mark.parametrize("name", ["string_view", "binary", "uuid"])
def test_labels_accept_any_text_type(name):
    is_valid = NUMBERS.is_valid().to_numpy(False)
    X, labels = NUMBERS.to_numpy(False)[is_valid, None], pa.concat_arrays([COLUMNS[name][:5], COLUMNS[name][6:]])
    model = wf.WideClassifier(effort="fast").fit(X, pa.table({"label": labels}))
    assert_array_equal(model.predict(X), model.classes_[X[:, 0].astype(int)])


def test_commands_accept_every_type(tmp_path, monkeypatch):
    def run_command(arguments):
        result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    table = TABLE.drop_columns(NOT_IN_PARQUET)
    pq.write_table(table.append_column("y", [Y]), "train.parquet")
    pq.write_table(table.append_column("y", [Y + 0.01]), "test.parquet")
    run_command("fit train.parquet -t y -o model.wf --no-certify --effort fast --missing zz")
    expected = wf.load("model.wf").predict(table)
    assert_allclose(pd.read_csv(io.StringIO(run_command("predict model.wf train.parquet")))["prediction"], expected)
    for name in ("output.xlsx", "output.parquet"):
        run_command(f"predict model.wf train.parquet -o {name}")
    assert_allclose(pq.read_table("output.parquet")["prediction"], expected)
    run_command("stream train.parquet -t y -m stream.wf -o stream.csv")
    assert wf.load("stream.wf").estimator_.schema_.column_names == table.column_names
