"""Files written by R, NumPy and pandas, and columns that a guess would misread."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widefit as wf
from widefit.data import conversion
from widefit.data.categories import fold_categories, fold_category
from widefit.io.options import ReadOptions
from widefit.io.sources import find_partitions


def read_columns(path, names):
    [(partition, _)] = find_partitions(path, ReadOptions(expected_names=names))
    return pa.concat_tables(partition.read_tables(columns=names)).to_pydict()


@pytest.mark.parametrize("separator", " \t,;")
def test_backslash_escaped_quotes_of_r(separator, tmp_path):
    values = ['5" pipe', 'say "a, b" now', "plain", 'ends in "', "C:\\data"]
    escaped = [value.replace('"', '\\"') for value in values]
    rows = [['"name"', '"y"'], *([f'"{index}"', f'"{value}"', str(index)] for index, value in enumerate(escaped))]
    (tmp_path / "r.txt").write_text("".join(separator.join(row) + "\n" for row in rows))
    assert read_columns(tmp_path / "r.txt", ["name", "y"]) == {"name": values, "y": list("01234")}


def test_backslashes_before_quotes_in_standard_csv_are_kept(tmp_path):
    values = ["C:\\a, b\\", '{"a": "x\\"y"}', 'a\\",b', '\\"']
    pd.DataFrame({"name": values, "other": values}).to_csv(tmp_path / "rows.csv", index=False)
    assert read_columns(tmp_path / "rows.csv", ["name", "other"]) == {"name": values, "other": values}


def test_header_of_numpy_savetxt(tmp_path):
    np.savetxt(tmp_path / "rows.txt", [[1, 2], [3, 4]], "%d", header="x y")
    assert read_columns(tmp_path / "rows.txt", ["x", "y"]) == {"x": ["1", "3"], "y": ["2", "4"]}


@pytest.mark.parametrize("suffix", ["ods", "xlsx"])
def test_merged_cells_of_a_pandas_multiindex(suffix, tmp_path):
    index = pd.MultiIndex.from_product([list("abc"), list("de"), list("fg"), list("hi")], names=list("pqrs"))
    frame = pd.DataFrame({"y": list(map(str, range(len(index))))}, index)
    frame.to_excel(tmp_path / f"rows.{suffix}")
    assert read_columns(tmp_path / f"rows.{suffix}", list("pqrsy")) == frame.reset_index().to_dict("list")


@pytest.mark.parametrize("separator", "\t;")
def test_thousands_points_are_not_inferred_from_another_column(separator, tmp_path):
    def write_column(values):
        (tmp_path / "rows.csv").write_text(f"x{separator}y\n" + "".join(f"{v}{separator}0.25\n" for v in values))
        return tmp_path / "rows.csv"

    with pytest.raises(wf.InputError, match="--decimal"):
        read_columns(write_column(["850", "1.200"]), ["x", "y"])
    assert read_columns(write_column(["-999", "1.200", "1.315"]), ["x", "y"])["x"] == ["-999", "1.200", "1.315"]


def test_footer_of_several_statistics(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (30, 2)).round(2), columns=["x", "y"])
    footer = frame.agg(["sum", "mean", "min", "max", "std"]).round(2).rename({"sum": "Total", "std": "Std Dev"})
    pd.concat([frame, footer]).to_csv(tmp_path / "rows.csv", index_label="name")
    with pytest.warns(UserWarning, match="Skipping the footer"):
        assert len(read_columns(tmp_path / "rows.csv", ["x", "y"])["y"]) == 30
    pd.concat([frame, frame[:1].rename({0: "Max"})]).to_csv(tmp_path / "rows.csv", index_label="name")
    assert len(read_columns(tmp_path / "rows.csv", ["x", "y"])["y"]) == 31


@pytest.mark.parametrize("text", ["2010 Quarter 4", "Qtr 4 2010", "FY2010 Q4", "Q4 FY2010"])
def test_quarter_formats_are_parsed(text):
    assert str(conversion.parse_text_column(pa.array([text]), "x", codes_are_text=False)[0]) == "2010-10-01 00:00:00"


def test_typing_errors_among_distinct_numbers_are_not_codes():
    with pytest.raises(wf.InputError, match="'l40', which is not a number"):
        conversion.parse_text_column(pa.array([*map(str, range(100, 200)), "l40", "l80"]), "x", codes_are_text=False)


@pytest.mark.parametrize("options", [{"header_row": "2"}, {"encoding": 5}])
def test_file_option_of_the_wrong_type_is_named(options):
    with pytest.raises(wf.InputError, match=next(iter(options))):
        wf.WideRegressor().fit_table("rows.csv", "y", **options)


@given(st.lists(st.text(" \t\n\x1faANnoOß\uff21~", max_size=5), min_size=1))
def test_vectorized_folding_equals_scalar_folding(texts):
    assert fold_categories(pa.array(texts)).to_pylist() == list(map(fold_category, texts))
