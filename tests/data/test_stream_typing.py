"""Type inference in streams, for columns whose first value is misleading."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.io import blocks, streaming


def make_table(cells):
    return pd.DataFrame({"code": cells}), np.random.default_rng(0).normal(size=len(cells))


@pytest.mark.parametrize("minimum", [80, 100])
def test_zero_padded_first_cell_is_number_or_error_for_any_batching(minimum):
    numbers = [7, *range(minimum, minimum + 70)]
    X, y = make_table(["007", *map(str, numbers[1:])])
    expected = wf.OnlineRegressor().predict_then_learn(*make_table(numbers))
    assert_array_equal(wf.OnlineRegressor().predict_then_learn(X, y), expected)
    model = wf.OnlineRegressor().partial_fit(X[:5], y[:5])
    with pytest.raises(wf.InputError, match=r"began with '007'.*types a column by its first value"):
        model.partial_fit(X[5:], y[5:])


def test_postal_codes_are_categorical_for_any_batching():
    X, y = make_table([f"{code:05}" for code in [2134, *range(10001, 10040), 1002, *range(20001, 20040)]])
    one_batch = wf.OnlineRegressor().partial_fit(X, y)
    two_batches = wf.OnlineRegressor().partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    assert one_batch.schema_.columns[0].kind == "category"
    assert_array_equal(two_batches.predict(X), one_batch.predict(X))


def test_late_codes_in_first_batch_make_column_categorical():
    X, y = make_table([*map(str, range(90, 130)), "c168", "c169"])
    assert len(wf.OnlineRegressor().partial_fit(X, y).schema_.columns[0].categories) == 42


def test_late_code_in_record_error_explains_type_inference():
    model = wf.OnlineRegressor()
    model.learn_one({"code": "117"}, 1.0)
    with pytest.raises(wf.InputError, match=r"'c168'.*types a column by its first value.*categorical"):
        model.learn_one({"code": "c168"}, 2.0)


def test_stream_command_finds_codes_anywhere_in_regular_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(blocks, "BLOCK_CELL_COUNT", 1)
    monkeypatch.setattr(streaming, "_MAX_ROW_COUNT", 100)
    X, y = make_table([*(str(90 + index % 30) for index in range(300)), "c168", "?", "c169"])
    X.assign(size=np.arange(len(X)) % 7, y=y).to_csv("rows.csv", index=False)

    def run_stream(arguments, **options):
        return CliRunner().invoke(app, f"stream -t y {arguments}".split(), catch_exceptions=False, **options)

    result = run_stream("rows.csv -m scanned.wf")
    assert result.exit_code == 0, result.stderr
    assert result.stdout == run_stream("rows.csv -m declared.wf --categorical code").stdout
    piped = run_stream("- -m piped.wf", input=(tmp_path / "rows.csv").read_bytes())
    assert piped.exit_code == 1
    assert "start a new stream with --categorical" in piped.stderr
