"""Which rows and cells the file readers return, and that written tables read back unchanged."""

import csv
import datetime
import io
import random
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_files import encode_text, encode_workbook
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.io import blocks, delimited
from widefit.io.options import ReadOptions
from widefit.io.sources import find_partitions
from widefit.io.writers import write_tables

HEADER = ["kind", "x", "y"]
BODY = [["ab"[index % 2], index + 0.5, index * index] for index in range(12)]  # the sums are 72 and 506


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_rows(path, **options):
    """The header and the rows, before cells are typed."""
    partitions = find_partitions(path, ReadOptions(**{"expected_names": ["y"]} | options))
    table = pa.concat_tables(table for partition, _ in partitions for table in partition.read_tables())
    return [table.column_names, *map(list, zip(*(column.to_pylist() for column in table.columns), strict=True))]


def read_text(content, **options):
    Path("rows.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows("rows.csv", **options)


def run_command(command, exit_code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture(scope="module")
def model():
    frame = pd.DataFrame(BODY, columns=HEADER)
    return wf.WideRegressor(effort="fast").fit(frame[["kind", "x"]], frame["y"])


@pytest.mark.parametrize(
    "footer",
    [
        [["Total", 72, 506]],
        [["Grand total", 6.2, 506]],
        [["Mean", 6, 42.17], ["Median", 6, 30.5], ["Count", 12, 12]],
        [["", "", ""], ["Somme", "72,0", "$506"], [], ["Source: the sales office"]],
        [["Kopā", 72, 506]],
    ],
)
def test_fit_drops_a_footer_whose_cells_all_agree(footer):
    with pytest.warns(UserWarning, match="Skipping the footer"):
        assert len(read_text(encode_text([HEADER, *BODY, *footer]))) == 1 + len(BODY)


@pytest.mark.parametrize(
    "row",
    [["Median", 6, 100], ["Average", 3, 42.17], ["Count", 1, 2], ["Total", 3, 9], ["c", 3, 506], ["a", 72, 506]],
)
def test_fit_keeps_a_last_row_that_only_resembles_a_footer(row):
    assert read_text(encode_text([HEADER, *BODY, row]))[-1] == list(map(str, row))


def test_total_is_verified_against_all_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELL_COUNT", 1)
    with pytest.warns(UserWarning, match="Skipping the footer"):
        assert len(read_text(encode_text([HEADER, *BODY * 64, ["Total", 72 * 64, 506 * 64], ["* provisional"]]))) == 769
    with pytest.warns(UserWarning, match="not the column sums"):
        assert len(read_text(encode_text([HEADER, *BODY * 64, ["Total", 72 * 9, 506 * 9]]))) == 770


@pytest.mark.parametrize("cells", [["<LOD", "<LOD"], ["BDL", "pending"], ["<0.1", "ND"]])
def test_first_row_of_text_is_not_a_units_row(cells):
    for label in ("", "sample 1"):
        assert read_text(encode_text([HEADER, [label, *cells], *BODY]))[1] == [label, *cells]


@pytest.mark.parametrize("units", [["mm", "kg/m³"], ["[furlong]", ""], ["°C", "%"], ["years", "kN·m"]])
def test_units_row_is_skipped(units):
    with pytest.warns(UserWarning, match="row of units"):
        assert len(read_text(encode_text([HEADER, ["", *units], *BODY]))) == 1 + len(BODY)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("last_row", [["Median", 6, 30.5], ["Total", 72, 506], ["c", "", ""], ["See: below", "", ""]])
def test_predict_answers_every_row(last_row, suffix, model):
    rows = [["", "<LOD", "<LOD"], *BODY[:5], ["", "", ""], *BODY[5:], ["", "NA", "NA"], last_row]
    content = encode_text([HEADER, *rows]).encode() if suffix == "csv" else encode_workbook(data=[HEADER, *rows])
    Path(f"rows.{suffix}").write_bytes(content)
    model.save("model.wf")
    assert "'<LOD'" in run_command(f"predict model.wf rows.{suffix}", 1).stderr
    output = pd.read_csv(io.StringIO(run_command(f"predict model.wf rows.{suffix} --missing <LOD").stdout))
    frame = pd.DataFrame(rows, columns=HEADER).assign(x=lambda frame: pd.to_numeric(frame["x"], errors="coerce"))
    np.testing.assert_allclose(output["prediction"], model.predict(frame), rtol=1e-6)


def test_only_predict_keeps_empty_rows():
    content = "x,y\n,\n1,2\n\n  \n3,4\n,\n"
    assert read_text(content)[1:] == [["1", "2"], ["3", "4"]]
    assert read_text(content, keep_empty_rows=True)[1:] == [["", ""], ["1", "2"], ["3", "4"], ["", ""]]
    assert read_text("y\n1\n\n2\n")[1:] == [["1"], [""], ["2"]]


@pytest.mark.parametrize("seed", range(20))
def test_blocks_match_the_csv_module_for_any_batching(seed):
    rng = random.Random(seed)
    separator, line_end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n"])
    pieces = ["a", "é", "1", ' "', '"', "\n", "\r\n", separator, " "]
    rows = [["k", "".join(rng.choices(pieces, k=rng.randrange(6)))][: rng.randint(1, 2)] for _ in range(30)]
    lines = io.StringIO(encode_text(rows, separator, line_end), newline="").readlines()
    size = rng.randint(1, 9)
    batches = (lines[start : start + size] for start in range(0, len(lines), size))
    actual = [row for block in delimited.parse_blocks(batches, separator, "rows") for row in blocks.get_rows(block)]
    assert actual == rows == list(csv.reader(lines, delimiter=separator))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x y\n1,5 2,5\n3,5 4,5\n", [["x", "y"], ["1,5", "2,5"], ["3,5", "4,5"]]),
        ("  x     y\n1.5    20 \n 10     3\n", [["x", "y"], ["1.5", "20"], ["10", "3"]]),
        ('"x" "y"\n"1" "a  b" 2\n"2" "c" NA\n', [["", "x", "y"], ["1", "a  b", "2"], ["2", "c", "NA"]]),
        ("x y\nr1 1 2\n", [["", "x", "y"], ["r1", "1", "2"]]),
        ("y\nNew York\nSan Jose\n", [["y"], ["New York"], ["San Jose"]]),
        ("a b,y\nc d,1\ne f,2\n", [["a b", "y"], ["c d", "1"], ["e f", "2"]]),
        ("x,y\na|b;c,1\nd|e;f,2\n", [["x", "y"], ["a|b;c", "1"], ["d|e;f", "2"]]),
        ("x\ty\n1\t2\t\n3\t4\t\n", [["x", "y"], ["1", "2"], ["3", "4"]]),
        ('x,y\n5" pipe,1\n6" pipe,2\n', [["x", "y"], ['5" pipe', "1"], ['6" pipe', "2"]]),
    ],
)
def test_separators_and_row_names(content, expected):
    assert read_text(content) == expected


def test_extra_unquoted_cell_is_rejected():
    with pytest.raises(wf.InputError, match="name the first column if it holds row names"):
        read_text("x,y\n1,5,2\n2,5,3\n")


@pytest.mark.parametrize(
    ("encoding", "city"), [("cp1250", "Łódź"), ("cp1251", "Москва"), ("gbk", "北京"), ("cp1252", "Málaga")]
)
def test_legacy_encoding_needs_the_option(encoding, city):
    content = f"x,y\n{city},1\n".encode(encoding)
    with pytest.raises(wf.InputError, match="--encoding"):
        read_text(content)
    assert read_text(content, encoding=encoding)[1] == [city, "1"]


@pytest.mark.parametrize("row_count", [3, 3000])
def test_stray_byte_in_utf8_is_located(row_count):
    with pytest.raises(wf.InputError, match=r"byte 0x96 in .*Bern.*--encoding"):
        read_text(("x,y\n" + "Café,1\n" * row_count).encode() + b"Bern\x96,2\n")


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_hive_partitions_are_decoded(file_format):
    offsets = {"New York": 0, "a/b=c": 10, "50%": 20, "São Paulo": 30, None: 40}
    frame = pd.DataFrame(
        [(c, y, x) for c in offsets for y in (1, 2, 4) for x in range(4)], columns=["my city", "year", "x"]
    )
    target = np.repeat(list(offsets.values()), 12) + frame["year"] + frame["x"]
    table = pa.Table.from_pandas(frame.assign(y=target))
    options = {"partitioning": ["my city", "year"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, "data", format=file_format, **options)
    fitted = wf.WideRegressor(effort="fast").fit_table("data", "y")
    columns = {column.name: column for column in fitted.schema_.columns}
    assert set(columns["my city"].categories) == set(offsets) - {None}
    assert columns["year"].kind == "number"
    assert fitted.score(frame, target) > 0.99


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_merged_cells_have_the_merged_value(suffix):
    rows = [[a, b, str(index)] for index, (a, b) in enumerate(["ap", "aq", "ar", "bp", "cp", "cq"])]
    frame = pd.DataFrame(rows, columns=["a", "b", "y"]).set_index(["a", "b"])
    frame.to_excel(f"rows.{suffix}", startrow=2, startcol=1)
    assert read_rows(f"rows.{suffix}") == [["a", "b", "y"], *rows]


def test_merged_titles_notes_and_wide_cells_add_no_data():
    book = openpyxl.Workbook()
    for row in [["y"], ["x", None, "z", "y"], *([index, None, 1, 2] for index in range(3)), ["Source: a survey"]]:
        book.active.append(row)
    for cell_range in ("A1:D1", "A2:B2", "A3:B3", "A6:D6"):
        book.active.merge_cells(cell_range)
    book.save("rows.xlsx")
    with pytest.warns(UserWarning, match="footer"):
        assert read_rows("rows.xlsx") == [["x", "z", "y"], *([str(index), "1", "2"] for index in range(3))]


def test_all_workbook_formats_give_the_same_cells():
    frame = pd.DataFrame({"day": [datetime.datetime(2024, 1, 31)], "name": ["Łódź"], "x": [3], "y": [0.25]})
    for suffix in ("xlsx", "ods"):
        frame.to_excel(f"rows.{suffix}", index=False)
    # The .xls file holds the same frame, written by xlwt.
    for path in ("rows.xlsx", "rows.ods", Path(__file__).parents[1] / "fixtures" / "rows.xls"):
        assert read_rows(path) == [list(frame), ["2024-01-31", "Łódź", "3", "0.25"]]


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_damaged_workbook_is_named(suffix):
    Path(f"rows.{suffix}").write_bytes(encode_workbook(data=BODY)[:900])
    with pytest.raises(wf.InputError, match=f"rows.{suffix} cannot be read as a workbook"):
        read_rows(f"rows.{suffix}")


def write_table(table, name):
    with open(name, "wb") as stream:
        write_tables(iter([table]), stream, Path(name))


def test_long_identifiers_stay_exact_in_a_workbook():
    identifiers = [2**63 - 2, 2**63 - 1, -(2**62) - 1, 10**15 + 1]
    columns = {
        "y": identifiers,
        "text": list(map(str, identifiers)),
        "unsigned": pa.array([2**64 - 1] * 4, pa.uint64()),
    }
    write_table(pa.table(columns), "out.xlsx")
    expected = [(str(number), str(number), str(2**64 - 1)) for number in identifiers]
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[1:] == expected


def test_oversize_workbook_cell_is_an_error():
    write_table(pa.table({"y": ["a" * 32_767]}), "out.xlsx")
    assert read_rows("out.xlsx")[1] == ["a" * 32_767]
    with pytest.raises(wf.InputError, match="row 2 below the header, column 'y' has 40,000 characters"):
        write_table(pa.table({"y": ["a", "a" * 40_000]}), "out.xlsx")


TRICKY_CELLS = [
    "+ve",
    "-1 | 1",
    "=1+1",
    "'=1+1",
    "''@x",
    "'tis",
    "-5",
    "'-5",
    "-",
    "a\x01b",
    "a\r\nb",
    "_x0041_",
    "007",
]
TRICKY_CELLS += ["0.12345678901234566", "1.10", "1e5", "2024-01-31 10:00:00.123456"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.xlsx"])
def test_output_reads_back_unchanged(name):
    write_table(pa.table({"=name": TRICKY_CELLS, "y": ["1"] * len(TRICKY_CELLS)}), name)
    assert read_rows(name) == [["=name", "y"], *([cell, "1"] for cell in TRICKY_CELLS)]


@given(st.lists(st.text("'=+-@a1 ,\"\n\t", max_size=5), min_size=1, max_size=9))
def test_any_text_reads_back_and_is_no_formula(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("output") / "out.csv"
    write_table(pa.table({"x": values, "y": ["1"] * len(values)}), path)
    with open(path, newline="") as stream:
        assert not any(row[0].lstrip().startswith(("=", "@", "+a", "-a")) for row in csv.reader(stream))
    with warnings.catch_warnings(action="error"):
        assert [row[0] for row in read_rows(path, separator=",")[1:]] == values


def test_predictions_on_predict_output_are_the_same():
    frame = pd.DataFrame({"sign": ["+ve", "-ve", "'=x", "@y"] * 5, "wait": pd.to_timedelta(range(20), "min")})
    wf.WideRegressor(effort="fast").fit(frame, np.arange(20) % 4 + np.arange(20) / 9).save("model.wf")
    frame.to_parquet("rows.parquet")
    run_command("predict model.wf rows.parquet -o first.csv")
    output = pd.read_csv(io.StringIO(run_command("predict model.wf first.csv").stdout))
    np.testing.assert_allclose(output["prediction"], output["prediction (input)"])
    assert output["sign"].equals(pd.read_csv("first.csv")["sign"])
    # Another program writes the category with one apostrophe, as the model knows it.
    Path("other.csv").write_text("sign,wait\n'=x,120\n")
    other = pd.read_csv(io.StringIO(run_command("predict model.wf other.csv").stdout))
    assert other["prediction"][0] == pytest.approx(output["prediction"][2])


def test_binary_parquet_text_is_streamed_and_written_as_text():
    kinds, xs, ys = zip(*BODY, strict=True)
    columns = {"kind": pa.array(kinds, pa.binary()), "x": pa.array(xs, pa.float16()), "y": ys}
    pyarrow.parquet.write_table(pa.table(columns), "rows.parquet")
    run_command("stream rows.parquet -t y -m model.wf -o streamed.csv")
    assert wf.load("model.wf").estimator_.schema_.column_names == ["kind", "x"]
    run_command("predict model.wf rows.parquet -o predicted.xlsx")
    for name in ("streamed.csv", "predicted.xlsx"):
        assert [row[:3] for row in read_rows(name)[1:]] == [list(map(str, row)) for row in BODY]


def test_thousands_points_read_back_as_the_same_numbers():
    Path("train.csv").write_text(encode_text([["x", "y"], *([f"{k}.250,5", k] for k in range(1, 30))], ";"))
    run_command("fit train.csv -t y -o model.wf --no-certify --effort fast")
    for content, expected in [("x;z\n12.345;a\n", "12345"), ("x,z\n12.345,a\n0.5,b\n", "12.345")]:
        Path("new.csv").write_text(content)
        run_command("predict model.wf new.csv -o first.csv")
        output = pd.read_csv(io.StringIO(run_command("predict model.wf first.csv").stdout), dtype={"x": str})
        assert output["x"][0] == expected
        np.testing.assert_allclose(output["prediction"], output["prediction (input)"])
