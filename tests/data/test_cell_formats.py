"""Cell formats whose type or value depends on the rest of their column."""

import datetime
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import fast, rmse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.data import conversion
from widefit.data.schema import FileFormat, infer_schema
from widefit.data.table import to_table
from widefit.io.files import infer_column_types
from widefit.io.format_inference import FormatNormalizer
from widefit.io.options import ReadOptions
from widefit.serialization.network import read_schema, write_schema


def encode_frame(values, new_values=None):
    schema = infer_schema(to_table(pd.DataFrame({"x": values})))
    frame = pd.DataFrame({"x": values if new_values is None else new_values})
    return schema.columns[0], schema.encode_table(to_table(frame))[:, 0]


def read_chunks(chunks, separator=",", is_seekable=True, **options):
    """Return the column of a text file that arrives in `chunks`, as one table."""
    tables = [pa.table({"x": chunk}) for chunk in chunks]
    normalizer = FormatNormalizer(ReadOptions(**options), separator, (lambda: iter(tables)) if is_seekable else None)
    parsed = list(map(normalizer, tables))
    return FileFormat.from_tables(*parsed).attach_metadata(pa.concat_tables(parsed))


def infer_file_schema(chunks, **options):
    return infer_schema(to_table(infer_column_types(read_chunks(chunks, **options), (), ["x"])))


def encode_file(chunks, **options):
    schema = options.get("schema") or infer_file_schema(chunks, **options)
    return schema.columns[0], schema.encode_table(to_table(read_chunks(chunks, **options)))[:, 0]


def downgrade_schema(schema):
    """Return `schema` as it loads from a format-1 file."""
    tree = write_schema(schema)
    del tree["has_integer_labels"], tree["habits"]["units"]
    for column in tree["columns"]:
        del column["is_legacy"]
    return read_schema(tree)


MONTH_FORMATS = ["%Y-%m", "%Y/%m", "%-m/%Y", "%m-%Y", "%m.%Y", "%YM%m", "%b %Y", "%B %Y", "%b-%y", "%Y-%b", "%b. %Y"]
QUARTER_FORMATS = ["%Y Q%q", "%YQ%q", "%Y-Q%q", "Q%q %Y", "Q%q/%Y", "%qQ%Y", "%qQ%y", "Q%q '%y"]


@pytest.mark.parametrize("date_format", MONTH_FORMATS + QUARTER_FORMATS)
def test_periods_encode_as_first_day(date_format):
    periods = pd.period_range("1998", periods=14, freq="Q" if "%q" in date_format else "M")
    values = [p.start_time.strftime(date_format.replace("%q", str(p.quarter))) for p in periods]
    expected = (periods.start_time - pd.Timestamp(0)).days
    for column, days in (encode_frame(values), encode_file([values[:5], values[5:]]), encode_frame(periods, values)):
        assert column.kind == "date"
        assert_array_equal(days, expected)


@pytest.mark.parametrize(
    "values",
    [
        ["1:1", "1:2", "1:10"],
        [f"1:{n}" for n in range(1, 90)],
        ["99:99", "10:30", "11:45"],
        [*(f"{n // 60}:{n % 60:02}" for n in range(100)), "99:99"],
        [*map(str, range(100, 200)), "c168", "c169"],
        [f"{year}-{(year + 1) % 100:02}" for year in range(2000, 2014)],
        ["1/2000", "1/1000", "1/500", "1/250", "auto"],
        [f"{code:05}" for code in range(1000, 99000, 700)],
    ],
    ids=lambda values: values[-1],
)
def test_ratios_and_codes_are_categories(values):
    for column, codes in (encode_frame(values * 2), encode_file([values * 2])):
        assert sorted(column.categories) == sorted(values)
        assert [column.categories[int(code)] for code in codes] == values * 2
    stream = wf.OnlineRegressor().fit(pd.DataFrame({"x": values}), np.zeros(len(values)))
    assert list(stream.schema_.columns[0].categories) == values


def test_single_letter_code_is_categorical_in_frame_and_error_in_file():
    values = [*map(str, range(100, 200)), "c168"]
    assert encode_frame(values)[0].kind == "category"
    with pytest.raises(wf.InputError, match=r"'c168'.*--categorical"):
        encode_file([values])


@pytest.mark.parametrize("numbers", [range(300), range(100, 400), [1, 2, 3] * 100], ids=["varied", "fixed", "few"])
def test_single_zero_padded_cell_is_number(numbers):
    column, values = encode_file([[*map(str, numbers), "007"]])
    assert column.kind == "number"
    assert_array_equal(values, [*numbers, 7])


def test_distinct_integer_strings_in_frame_are_numbers():
    assert_array_equal(encode_frame(["007", *map(str, range(300))])[1], [7, *range(300)])


@pytest.mark.parametrize(
    ("chunks", "separator", "expected"),
    [
        ([["59:59", "1:00:05"]], ",", [3599, 3605]),
        ([["12:30"], ["1:00:05"], ["59:59"]], ",", [750, 3605, 3599]),
        ([["1:05.5", "2:00"]], ",", [65.5, 120]),
        ([["13:45", "09:00:30", "24:00"]], ",", [49500, 32430, 86400]),
        ([["850", "1.200"], ["1.200.000"]], "\t", [850, 1200, 1_200_000]),
        ([["1.200"], ["850"], ["2,5"]], "\t", [1200, 850, 2.5]),
        ([["850", "1.200"], ["2.5"]], "\t", [850, 1.2, 2.5]),
        ([["850", "1,200"], ["1,200.5"]], ";", [850, 1200, 1200.5]),
        ([["850.000", "1.200"]], "\t", [850, 1.2]),
        ([["2", "1.125"]], ",", [2, 1.125]),
        ([["5%"], ["0"], ["7%"]], ",", [0.05, 0, 0.07]),
        ([["$5"], ["6"], ["$7"]], ",", [5, 6, 7]),
        ([["31/12/69", "31/12/39"]], ",", [-1, 25566]),
    ],
)
def test_format_is_inferred_from_whole_file(chunks, separator, expected):
    assert_allclose(encode_file(chunks, separator=separator)[1], expected)


@pytest.mark.parametrize("is_seekable", [True, False])
@pytest.mark.parametrize("is_chunked", [True, False])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("values", "separator", "message"),
    [
        (["850", "1.200"], "\t", r"'1\.200'.*--decimal"),
        (["850", "1.200"], ",", r"'1\.200'.*--decimal"),
        (["850", "1,234"], ";", r"'1,234'.*--decimal"),
        (["31/12/55", "31/12/99"], ",", "'31/12/55'.*century"),
        (["Jan-55", "Jan-99"], ",", "'Jan-55'.*century"),
        (["5%", "5"], ",", "'%'.*one unit"),
        (["$5", "€5"], ",", "'€'.*one unit"),
        (["¥5", "5%"], ",", "'¥'.*one unit"),
    ],
)
def test_ambiguous_column_is_rejected_for_any_chunking(values, separator, message, step, is_chunked, is_seekable):
    chunks = [[value] for value in values[::step]] if is_chunked else [values[::step]]
    with pytest.raises(wf.InputError, match=message):
        encode_file(chunks, separator=separator, is_seekable=is_seekable)


def test_ambiguous_time_fields_are_rejected():
    with pytest.raises(wf.InputError, match="'12:30', which may be h:mm or m:ss"):
        encode_file([["12:30"], ["1:00:05"]])
    with pytest.raises(wf.InputError, match="no unit and with 'h:mm'"):
        encode_file([["45"], ["1:05"]])


def test_conflicting_units_across_files_are_rejected(tmp_path):
    for name, unit in (("a.csv", "%"), ("b.csv", "")):
        (tmp_path / name).write_text("x,y\n" + "".join(f"{n}{unit},{n}\n" for n in range(9)))
    with pytest.raises(wf.InputError, match="column 'x' mixes numbers with '%' and with no unit"):
        fast().fit_table(tmp_path, "y")


def test_number_like_category_keeps_its_text(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "50%,1\n" * 5)
    (tmp_path / "b.csv").write_text("x,y\n" + "full,2\n50%,1\n" * 5)
    assert fast().fit_table(tmp_path, "y").schema_.columns[0].categories == ("50%", "full")


def test_prediction_uses_training_file_units():
    durations, prices, percentages = (
        read_schema(write_schema(infer_file_schema([values]))) for values in (["59:59", "1:00:05"], ["$5"], ["5%"])
    )
    assert_array_equal(encode_file([["12:30"]], schema=durations)[1], [750])
    assert_array_equal(encode_file([["750"]], schema=durations)[1], [750])
    assert_array_equal(encode_file([["0.05"]], schema=percentages)[1], [0.05])
    with pytest.raises(wf.InputError, match="'€5'"):
        encode_file([["€5"]], schema=prices)


def test_format_1_model_keeps_legacy_parsing():
    """The expected values are those of the release that wrote format 1."""
    numbers, dates, categories = (
        downgrade_schema(infer_file_schema([values])) for values in (["1"], ["2024-01-01"], ["Center"] * 3)
    )
    assert_array_equal(encode_file([["59:59", "1:00:05", "99:99"]], schema=numbers)[1], [215940, 3605, 362340])
    assert_array_equal(encode_file([["850", "1.200"]], separator="\t", schema=numbers)[1], [850, 1.2])
    assert_array_equal(encode_file([["5%"], ["5"]], schema=numbers)[1], [0.05, 5])
    assert_array_equal(encode_file([["31/12/55"]], schema=dates)[1], [31410])
    assert_array_equal(dates.encode_table(to_table([["1970-01-02T09:00:00+09:00"]])), [[1]])
    assert_array_equal(categories.encode_table(to_table([["Center"], ["CENTER"]])), [[0], [-1]])
    assert_array_equal(numbers.encode_table(to_table(pd.DataFrame({"x": [pd.Period("1970-03")]}))), [[2]])


def test_case_and_spacing_variants_are_one_category():
    values = ["Center", "CENTER", "Center", "Große  Straße", "GROSSE STRASSE", "Große  Straße", "No", "NO", "No"]
    for column, codes in (encode_frame(values), encode_frame(pd.Categorical(values)), encode_file([values])):
        assert column.categories == ("Center", "Große  Straße", "No")
        assert_array_equal(codes, np.repeat([0, 1, 2], 3))
    assert_array_equal(encode_frame(values, ["center", "other"])[1], [0, -1])
    stream = wf.OnlineRegressor().fit(pd.DataFrame({"x": values}), np.arange(9))
    stream.learn_one({"x": "center"}, 0)
    assert stream.schema_.columns[0].categories == ("Center", "Große  Straße", "No")


def test_full_width_letters_match_their_category():
    assert_array_equal(encode_frame(["Oslo", "\uff2f\uff53\uff4c\uff4f"])[1], [0, 0])


def test_mixed_case_codes_stay_distinct_after_loading(tmp_path):
    genotypes = pd.DataFrame({"genotype": ["aabb", "AaBb", "AABB"] * 20})
    dominant_counts = np.tile([0, 2, 4], 20)
    fast().fit(genotypes, dominant_counts).save(tmp_path / "model.wf")
    assert_allclose(wf.load(tmp_path / "model.wf").predict(genotypes), dominant_counts, atol=0.05)


def test_short_symbols_keep_their_case():
    assert encode_frame(["AA", "Aa", "aa", "mW", "MW"])[0].categories == ("AA", "Aa", "MW", "aa", "mW")


@given(
    st.datetimes(datetime.datetime(1971, 1, 1), datetime.datetime(2060, 1, 1)),
    st.integers(-47, 56),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f%:z", "%Y-%m-%d %H:%M:%S.%f %z"]),
)
def test_text_with_utc_offset_equals_timestamp(time, quarter_hours, time_format):
    time = time.replace(tzinfo=datetime.timezone(datetime.timedelta(minutes=15 * quarter_hours)))
    text, utc_text = time.strftime(time_format), time.astimezone(datetime.UTC).isoformat()
    expected = (time.replace(tzinfo=None) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(days=1)
    for _, days in (
        encode_frame([text]),
        encode_file([[text]]),
        encode_frame([time]),
        encode_frame([text], [utc_text]),
    ):
        assert days == pytest.approx([expected], abs=1e-9)


def test_daylight_saving_offsets_keep_local_hour():
    times = pd.date_range("2024-03-29 09:00", periods=5, tz="Europe/Paris")
    text, expected = [time.isoformat() for time in times], encode_frame(times)[1]
    assert_allclose(expected % 1, 9 / 24)
    assert_array_equal(encode_frame(text)[1], expected)
    assert_array_equal(encode_file([text[:2], text[2:]])[1], expected)
    stream = wf.OnlineRegressor().fit(pd.DataFrame({"x": text}), np.arange(5))
    assert_array_equal(stream.schema_.encode_table(to_table(pd.DataFrame({"x": text})))[:, 0], expected)
    assert conversion.parse_text_column(pa.array(text), "x", False, in_utc=True).to_pylist() == list(times)


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_infinite_cell_gives_one_error_message(cell, tmp_path):
    (tmp_path / "train.csv").write_text("x,y\n" + "".join(f"{n % 7}.5,{n}.5\n" for n in range(30)) + f"{cell},1\n")
    result = CliRunner().invoke(app, ["fit", str(tmp_path / "train.csv"), "-t", "y", "-o", str(tmp_path / "model.wf")])
    (message,) = result.stderr.splitlines()
    assert "row 31 " in message
    assert "column 'x' holds" in message


def test_monthly_trend_from_file_predicts_new_months(tmp_path):
    months = pd.period_range("2010-01", periods=120, freq="M").astype(str)
    table = pd.DataFrame({"month": months, "y": np.arange(120) / 12})
    table[::2].to_csv(tmp_path / "train.csv", index=False)
    table[1:-1:2].to_csv(tmp_path / "test.csv", index=False)
    fast().fit_table(tmp_path / "train.csv", "y").save(tmp_path / "model.wf")
    result = CliRunner().invoke(app, ["predict", str(tmp_path / "model.wf"), str(tmp_path / "test.csv")])
    output = pd.read_csv(io.StringIO(result.stdout))
    assert rmse(output["prediction"], output["y"]) < 0.02
