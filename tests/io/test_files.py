"""File variants, through `widefit fit` and `widefit predict`."""

import csv
import datetime
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from saved_files import (
    NAMES,
    encode_text,
    encode_workbook,
    format_dates,
    format_decimal_commas,
    generate_clean_rows,
    generate_variants,
    map_columns,
    parse_cells,
)
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.data import conversion
from widefit.io import blocks
from widefit.io.format_inference import FormatNormalizer
from widefit.io.options import ReadOptions
from widefit.io.sources import find_partitions

ROWS = generate_clean_rows()
FILES = generate_variants(ROWS)


def run_command(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def run_fit(path, model, *arguments, **options):
    return run_command(
        "fit", path, "-t", "cost", "-o", model, "--no-certify", "--effort=fast", "-j1", *arguments, **options
    )


def run_predict(model, path, *arguments, **options):
    result = run_command("predict", model, path, *arguments, **options)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout))["prediction"].to_numpy()


def write_file(directory, content, name="rows.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


@pytest.fixture(scope="module")
def clean_case(tmp_path_factory):
    path = write_file(tmp_path_factory.mktemp("clean"), encode_text(ROWS))
    model = path.with_name("m.wf")
    assert run_fit(path, model).exit_code == 0
    kinds = [column.kind for column in wf.load(model).schema_.columns]
    assert kinds == ["number", "number", "number", "date", "category", "number", "category"]
    return model, path, run_predict(model, path)


@pytest.mark.parametrize("name", FILES)
def test_variant_gives_the_result_of_the_clean_file(name, clean_case, tmp_path):
    (model, plain, expected), path = clean_case, write_file(tmp_path, FILES[name], name)
    assert_allclose(run_predict(model, path), expected, rtol=1e-12)
    assert (result := run_fit(path, tmp_path / "m.wf")).exit_code == 0, result.output
    assert_allclose(run_predict(tmp_path / "m.wf", plain), expected, rtol=1e-12)


def test_fit_and_predict_read_standard_input(clean_case, tmp_path):
    assert run_fit("-", tmp_path / "m.wf", input=FILES["german-windows.csv"]).exit_code == 0
    assert_allclose(run_predict(tmp_path / "m.wf", "-", input=FILES["utf-16.csv"]), clean_case[2])


@pytest.mark.parametrize("name", ["german-windows.csv", "title.csv", "typed.xlsx", "capital-header.csv"])
def test_stream_reads_variants(name, clean_case, tmp_path):
    results = [
        run_command("stream", path, "-t", "cost", "-m", tmp_path / f"{index}.wf")
        for index, path in enumerate([clean_case[1], write_file(tmp_path, FILES[name], name)])
    ]
    assert_allclose(*(pd.read_csv(io.StringIO(result.stdout))["prediction"] for result in results))


AMBIGUOUS_DATE_ROWS = map_columns(ROWS, "day", lambda day: day[:8] + f"{int(day[8:]) % 12 + 1:02}")
AMBIGUOUS_NUMBER_ROWS = [["price", "cost"], *([f"{1 + index % 9},{index:03}", index] for index in range(30))]
ERROR_CELL_ROWS = [*ROWS[:5], ["#DIV/0!", *ROWS[5][1:]], *ROWS[6:]]


@pytest.mark.parametrize(
    ("name", "content", "expected_phrases", "option"),
    [
        (
            "a.csv",
            encode_text(format_dates(AMBIGUOUS_DATE_ROWS, "%d/%m/%Y")),
            ["row 1 ", "'day'", "/2024'"],
            ["--dates", "dmy"],
        ),
        (
            "a.csv",
            encode_text(AMBIGUOUS_NUMBER_ROWS),
            ["row 1 ", "'price'", "'1,000'", "1000 or 1.000"],
            ["--decimal", "."],
        ),
        (
            "a.csv",
            encode_text(AMBIGUOUS_NUMBER_ROWS, ";").replace(",", "."),
            ["row 1 ", "'price'", "'1.000'"],
            ["--decimal", ","],
        ),
        ("a.csv", encode_text(ERROR_CELL_ROWS), ["row 5 ", "'length'", "'#DIV/0!'"], ["--missing", "#DIV/0!"]),
        (
            "a.csv",
            encode_text(format_decimal_commas(ERROR_CELL_ROWS), ";"),
            ["row 5 ", "'length'", "'#DIV/0!'"],
            ["--missing", "#DIV/0!"],
        ),
        (
            "a.xlsx",
            encode_workbook(data=parse_cells(ERROR_CELL_ROWS)),
            ["row 5 ", "'length'", "'#DIV/0!'"],
            ["--missing", "#DIV/0!"],
        ),
        ("a.xlsx", encode_workbook(old=ROWS, new=ROWS), ["'old', 'new'"], ["--sheet", "New"]),
        (
            "a.csv",
            encode_text([[1, 2], ["x", "cost"], *([index, index / 2] for index in range(9))]),
            ["above"],
            ["--header-row", 2],
        ),
    ],
    ids=range(8),
)
def test_ambiguity_error_names_the_resolving_option(name, content, expected_phrases, option, tmp_path):
    path = write_file(tmp_path, content, name)
    result = run_fit(path, tmp_path / "m.wf")
    assert result.exit_code == 1
    assert [phrase for phrase in [*expected_phrases, option[0]] if phrase not in result.stderr] == []
    assert run_fit(path, tmp_path / "m.wf", *option).exit_code == 0


@pytest.mark.parametrize(
    ("content", "message_pattern"),
    [
        (encode_text([*ROWS[:9], ROWS[9][:5], *ROWS[10:]]), "row 9 .* 5 cells"),
        (encode_text(ROWS).replace(",017,", ',"017,', 1).replace('"far, east"', "east"), "line 3 that is not closed"),
        (encode_text(ROWS) + '1,2,3,,,,,"4', "line 72 that is not closed"),
        (encode_text(map_columns(ROWS, "fraction", lambda x: x if x < "0.5" else x + "%")), "'fraction' holds"),
        (encode_text(format_dates(ROWS, "%d/%m/%Y")[:40] + format_dates(ROWS, "%m/%d/%Y")[40:]), "'day' holds"),
        (FILES["typed.xlsx"], "--encoding"),
        (b"", "no header"),
    ],
    ids=range(7),
)
def test_malformed_file_is_rejected(content, message_pattern, tmp_path):
    with pytest.raises(wf.InputError, match=message_pattern):
        wf.WideRegressor().fit_table(write_file(tmp_path, content), "cost")


def test_training_format_resolves_only_ambiguous_cells(tmp_path):
    rows = map_columns(AMBIGUOUS_DATE_ROWS, "length", str, "-999")
    path, model = (
        write_file(tmp_path, encode_text(format_decimal_commas(format_dates(rows, "%d/%m/%Y")), ";")),
        tmp_path / "m.wf",
    )
    assert "date, day first" in run_fit(path, model, "--dates", "dmy", "--missing", "-999").stdout
    expected = run_predict(model, write_file(tmp_path, encode_text(AMBIGUOUS_DATE_ROWS)))
    assert_allclose(
        run_predict(model, write_file(tmp_path, encode_text(format_dates([NAMES, rows[3]], "%d/%m/%Y")))), expected[2]
    )
    american, iso = (
        write_file(tmp_path, encode_text(format_dates(ROWS, date_format)), name)
        for date_format, name in (("%m/%d/%Y", "a"), ("%F", "b"))
    )
    assert_allclose(run_predict(model, american), run_predict(model, iso))


def test_prediction_uses_the_stored_types(clean_case, tmp_path):
    rows = map_columns(map_columns(ROWS, "code", lambda code: code[1:]), "region", str.upper, "null")
    assert_allclose(
        run_predict(clean_case[0], write_file(tmp_path, encode_text([row[::-1] for row in rows]))), clean_case[2]
    )


def test_later_block_resolves_date_format(clean_case, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELL_COUNT", 1)
    rows = AMBIGUOUS_DATE_ROWS + AMBIGUOUS_DATE_ROWS[1:] * 8 + ROWS[1:]
    expected = run_predict(clean_case[0], write_file(tmp_path, encode_text(rows)))
    assert len(expected) == 700
    assert_allclose(
        run_predict(clean_case[0], write_file(tmp_path, encode_text(format_dates(rows, "%m/%d/%Y")))), expected
    )


def test_utf8_is_detected_after_long_ascii_prefix(tmp_path):
    model = wf.WideRegressor().fit_table(write_file(tmp_path, "x,y\n" + "a,1\n" * 2000 + "長,2\n" * 2), "y")
    assert model.schema_.columns[0].categories == ("a", "長")


def test_predict_preserves_input_cells_and_escapes_formulas(clean_case, tmp_path):
    rows = [
        [*row, note]
        for row, note in zip(format_decimal_commas(ROWS), ["Note", "=1+1", "two\nlines", "@x"], strict=False)
    ]
    path = write_file(tmp_path, encode_text(rows, ";"))
    output_rows = list(csv.reader(io.StringIO(run_command("predict", clean_case[0], path).stdout)))
    assert [row[:-2] for row in output_rows] == [row[:-1] for row in rows]
    assert [row[-2] for row in output_rows] == ["Note", "'=1+1", "two\nlines", "'@x"]
    for name in ("out.xlsx", "out.tsv.gz"):
        assert run_command("predict", clean_case[0], path, "-o", tmp_path / name).exit_code == 0
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert (sheet["I2"].value, sheet["I2"].data_type, sheet["G2"].value) == ("=1+1", "s", "007")
    assert sheet["J2"].value == pytest.approx(clean_case[2][0])
    assert_allclose(pd.read_csv(tmp_path / "out.tsv.gz", sep="\t")["prediction"], clean_case[2][:3])


def test_fit_warns_of_identifiers_and_copies_of_the_target(tmp_path):
    extra = [["Order ID", "key", "gross", "band"]]
    extra += [
        [7 * index**2, f"k{index}", round(1.19 * float(row[-1]), 2), index % 4] for index, row in enumerate(ROWS[1:])
    ]
    path = write_file(tmp_path, encode_text([a + b for a, b in zip(ROWS, extra, strict=True)]))
    summary = json.loads(run_fit(path, tmp_path / "m.wf", "--json").stdout)
    assert [w.split(" ID")[0][:22] for w in summary["warnings"]] == [
        "'Order",
        "'key' looks like an",
        "'gross' all but equals",
    ]
    assert {column["name"]: column["kind"] for column in summary["columns"]}["day"] == "date"
    assert "Did you mean 'gross'" in run_fit(path, tmp_path / "m.wf", "--drop", "GROS").stderr


def test_weight_column_is_not_an_input(clean_case, tmp_path):
    zero_weight_rows = [[*row[:-1], "99", "0"] for row in ROWS[1:20]]
    path = write_file(tmp_path, encode_text([[*NAMES, "w"], *([*row, "2"] for row in ROWS[1:]), *zero_weight_rows]))
    assert run_fit(path, tmp_path / "m.wf", "--weight", "w").exit_code == 0
    assert_allclose(run_predict(tmp_path / "m.wf", clean_case[1]), clean_case[2])


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=9), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_amount_is_parsed_in_any_format(cents, marks):
    cells = [f"{c / 100:,.2f}".translate(str.maketrans(".,", marks)) for c in cents]
    plain = FormatNormalizer(ReadOptions(), ";", None)(pa.table({"x": cells}))
    assert_allclose(conversion.to_numbers(conversion.combine_chunks(plain["x"]), "x"), np.array(cents) / 100)


@given(
    st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2039, 12, 31)),
    st.sampled_from(["%d/%m/%y %H:%M:%S", "%a, %d %B %Y %I:%M:%S %p", "%Y.%m.%d %H:%M:%S", "%b %d %Y, %H:%M:%S"]),
)
def test_timestamp_is_parsed_in_any_format(time, date_format):
    plain = FormatNormalizer(ReadOptions(dates="dmy"), ",", None)(pa.table({"x": [time.strftime(date_format)]}))
    assert plain["x"][0].as_py() == time.strftime("%Y-%m-%d %H:%M:%S")


def read_columns(directory, content, name="rows.csv", **options):
    ((partition, _),) = find_partitions(
        write_file(directory, content, name), ReadOptions(**{"expected_names": ["y"]} | options)
    )
    return pa.concat_tables(partition.read_tables(columns=["x", "y"])).to_pydict()


BODY = [["kind", "x", "y"], *(["ab"[index % 2], index + 0.5, index * index] for index in range(12))]


@pytest.mark.parametrize("footer", [[["", 72, 506]], [["Gesamt", "", 506]], [["Total", 72, 506], ["Count", 12, 12]]])
def test_total_row_is_detected_by_column_sums(footer, tmp_path):
    with pytest.warns(UserWarning, match="footer"):
        assert len(read_columns(tmp_path, encode_text(BODY + footer))["y"]) == 12
    with pytest.raises(wf.InputError, match="subtotal"):
        read_columns(tmp_path, encode_text([*BODY, ["a Total", 72, 506], *BODY[1:]]))


def test_data_rows_are_not_mistaken_for_headers_units_or_footers(tmp_path):
    rows = [
        BODY[0],
        ["a", "n.d.", "?"],
        *BODY[1:],
        ["Smith, J, Flat 2, 1 High St,\nLondon", 1, 2],
        ["Di Evans", "", ""],
    ]
    assert len(read_columns(tmp_path, encode_text(rows))["y"]) == 15
    rows_with_notes = [["x", "y", ""], *([index, "ny"[index % 2], "note" * (index > 5)] for index in range(12))]
    assert len(read_columns(tmp_path, encode_text(rows_with_notes))["y"]) == 12


@pytest.mark.parametrize(
    ("name", "content", "message_pattern"),
    [
        ("a.csv", 'x\tk\ty\n1\t"\t2\n3\t"\t4\n', "not closed"),
        ("a.csv", 'x,y\n"1,2","121,401"\n', "may be 121401 or 121.401"),
        ("a.csv", "x,y\n23-01-14,1\n", "year may come first"),
    ],
    ids=range(3),
)
def test_inconclusive_format_is_rejected(name, content, message_pattern, tmp_path):
    with pytest.raises(wf.InputError, match=message_pattern):
        read_columns(tmp_path, content, name)


def test_short_years_versions_and_formulas_without_values(tmp_path):
    assert read_columns(tmp_path, "x,y\n23-01-14,1.2.10\n", dates="ymd") == {"x": ["2023-01-14"], "y": ["1.2.10"]}
    assert read_columns(tmp_path, encode_workbook(a=[["x", "y"], [1.234, "=4+4"]]), "a.xlsx") == {
        "x": ["1.234"],
        "y": ["#UNCALCULATED!"],
    }


def test_one_row_file_uses_training_format(tmp_path):
    rows = [["x", "cost"], *([f"{index * 41_500:,}".replace(",", "."), index] for index in range(40))]
    assert run_fit(write_file(tmp_path, encode_text(rows, "\t")), tmp_path / "m.wf").exit_code == 0
    one_row_path = write_file(tmp_path, "x\tnote\n830.000\t1.10\n")
    assert run_predict(tmp_path / "m.wf", one_row_path) == pytest.approx([20], abs=0.1)
    run_command("predict", tmp_path / "m.wf", one_row_path, "-o", tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1][:2] == (830_000, "1.10")
    assert "Check its units" in run_command("predict", tmp_path / "m.wf", write_file(tmp_path, "x\n1e9\n")).stderr
