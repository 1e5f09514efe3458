"""A table of mixed types, and the file variants in which programs save it."""

import csv
import datetime
import gzip
import io
import re

import numpy as np
import openpyxl

NAMES = ["length", "price", "fraction", "day", "region", "urgent", "code", "cost"]


def generate_clean_rows():
    rng, rows = np.random.default_rng(0), [NAMES]
    for row_index in range(70):
        length, price, fraction = rng.uniform(-9, 9), rng.integers(500, 3_000_000), rng.integers(1, 100)
        day, region = datetime.date(2024, 1, 1) + datetime.timedelta(int(rng.integers(300))), rng.integers(4)
        cost = (
            np.sin(length / 3)
            + price / 2e6
            + fraction / 100
            + day.month / 9
            + region / 2
            + (row_index % 2)
            + row_index % 3 / 2
        )
        name = ["NA", "Zürich", "São Paulo", "far, east"][region]
        cells = (
            f"{length:.2f}",
            price,
            fraction / 100,
            day,
            name,
            ["false", "true"][row_index % 2],
            f"0{row_index % 3}7",
            f"{cost:.3f}",
        )
        rows.append(list(map(str, cells)))
    for row_index, column_index in ((3, 0), (9, 0), (14, 1), (20, 3), (31, 4)):
        rows[row_index][column_index] = ""
    return rows


def encode_text(rows, separator=",", end="\n", **options):
    csv.writer(stream := io.StringIO(), delimiter=separator, lineterminator=end, **options).writerows(rows)
    return stream.getvalue()


def map_columns(rows, names, function, missing_marker=""):
    def map_cell(name, value):
        return value if name not in names.split() else function(value) if value else missing_marker

    return [rows[0], *([map_cell(*pair) for pair in zip(NAMES, row, strict=True)] for row in rows[1:])]


def format_dates(rows, date_format):
    return map_columns(rows, "day", lambda day: datetime.date.fromisoformat(day).strftime(date_format))


def format_decimal_commas(rows):
    return map_columns(rows, "length fraction cost", lambda x: x.replace(".", ","))


def group_thousands(rows, mark):
    return map_columns(rows, "price", lambda x: f"{int(x):,}".replace(",", mark))


def parse_cells(rows):
    def parse_cell(value):
        if re.fullmatch(r"-?(0\.|[1-9])[\d.]*", value):
            return float(value)
        if re.fullmatch(r"\d{4}-.*", value):
            return datetime.date.fromisoformat(value)
        return {"true": True, "false": False, "": None}.get(value, value)

    return [list(map(parse_cell, row)) for row in rows]


def encode_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def generate_variants(rows):
    """Return the content of each variant by file name."""
    header, body, plain, blank = rows[0], rows[1:], encode_text(rows), [""] * len(NAMES)
    title = [["Costs by order, 2024"], ["Exported:", "2024-11-30"], []]
    german = encode_text(format_dates(group_thousands(format_decimal_commas(rows), "."), "%d.%m.%Y"), ";", "\r\n")
    tables = {
        "quoted": encode_text(rows, quoting=csv.QUOTE_ALL),
        "tabs": encode_text(rows, "\t"),
        "bars": encode_text(rows, "|"),
        "semicolons": encode_text(rows, ";"),
        "crlf": encode_text(rows, end="\r\n"),
        "cr": encode_text(rows, end="\r"),
        "no-last-line-end": plain.rstrip(),
        "dos-end": plain + "\x1a",
        "sep-line": "sep=;\n" + encode_text(rows, ";"),
        "decimal-commas": encode_text(format_decimal_commas(rows), ";"),
        "quoted-decimal-commas": encode_text(format_decimal_commas(rows)),
        "tabs-and-decimal-commas": encode_text(format_decimal_commas(rows), "\t"),
        "german": german,
        "french": encode_text(group_thousands(format_decimal_commas(rows), "\u202f"), ";"),
        "swiss": encode_text(group_thousands(rows, "'"), ";"),
        "thousands": encode_text(group_thousands(rows, ",")),
        "dollars": encode_text(map_columns(group_thousands(rows, ","), "price", "${}".format)),
        "euros": encode_text(map_columns(format_decimal_commas(rows), "price", "{} €".format), ";"),
        "percent": encode_text(map_columns(rows, "fraction", lambda x: f"{float(x):.0%}")),
        "brackets": encode_text(map_columns(rows, "length", lambda x: f"({x[1:]})" if x[0] == "-" else x)),
        "minus-sign": encode_text(map_columns(rows, "length", lambda x: x.replace("-", "\u2212"))),
        "plus-sign": encode_text(map_columns(rows, "fraction cost", "+{}".format)),
        "exponents": encode_text(map_columns(rows, "length price", lambda x: f"{float(x):.8E}")),
        "no-leading-zero": encode_text(map_columns(rows, "fraction", lambda x: x[1:])),
        "whole-as-float": encode_text(map_columns(rows, "price", "{}.0".format)),
        "capital-booleans": encode_text(map_columns(rows, "urgent", str.upper)),
        "title": encode_text(title + rows),
        "padded-title": encode_text([(row + blank)[: len(NAMES)] for row in title] + rows),
        "title-naming-the-target": encode_text([["Target", "cost"], *rows]),
        "title-and-semicolons": "Costs, by order, in 2024\n\n" + german,
        "comments": "# made by hand\n# second line\n" + plain,
        "blank-first": "\n\n" + plain,
        "blank-last": plain + "\n  \n\n",
        "blank-between": encode_text(rows, end="\r\r\n"),
        "padded-blank-first": encode_text([blank, *rows]),
        "space-separated": encode_text(rows, " ", quoting=csv.QUOTE_ALL),
        "space-aligned": "".join("".join(('"' + cell + '"').rjust(16) for cell in row) + "\n" for row in rows),
        "write-table": encode_text(
            [header, *([r + 1, *row] for r, row in enumerate(body))], " ", quoting=csv.QUOTE_ALL
        ),
        "write-table-tabs": encode_text([header, *([f"r{r}", *row] for r, row in enumerate(body))], "\t"),
        "write-table-commas": encode_text(
            [header, *([r + 1, *row] for r, row in enumerate(body))], quoting=csv.QUOTE_ALL
        ),
        "empty-columns": encode_text([["", *row, "", ""] for row in rows]),
        "trailing-separator": encode_text([header, *([*row, ""] for row in body)]),
        "row-index": encode_text([["", *header], *([r, *row] for r, row in enumerate(body))]),
        "repeated-header": encode_text([header, *body[:30], header, *body[30:]]),
        "units": encode_text([header, ["mm", "EUR", "-", "", "", "", "", "k€"], *body]),
        "total": encode_text([*rows, ["Total", sum(int(row[1] or 0) for row in body), *blank[2:]]]),
        "footnote": encode_text([*rows, [], ["Source: the sales office"]]),
        "spaces": encode_text([[f" {cell} " for cell in row] for row in rows]),
        "space-after-separator": encode_text(rows, "|", quoting=csv.QUOTE_ALL).replace("|", ", "),
        "hard-spaces": encode_text(map_columns(rows, "length region", "{}\xa0".format)),
        "capital-header": encode_text([[name.upper() for name in header], *body]),
        "title-case-header": encode_text([[name.title() for name in header], *body]),
        "decomposed-accents": plain.replace("ü", "u\u0308"),
        "missing-in-category": encode_text(map_columns(rows, "region", str, "#N/A")),
    }
    for marker in ("NA", "N/A", "#N/A", "NaN", "null", "None", "?", "-", "n.a.", "missing", " "):
        tables[f"missing-{marker.encode().hex()}"] = encode_text(map_columns(rows, "length price day", str, marker))
    date_formats = (
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%Y/%m/%d",
        "%d-%b-%y",
        "%B %d, %Y",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%dT%H:%M",
    )
    tables |= {
        f"dates-{index}": encode_text(format_dates(rows, date_format)) for index, date_format in enumerate(date_formats)
    }
    tables["dates-unpadded"] = encode_text(
        map_columns(format_dates(rows, "%m/%d/%Y"), "day", lambda day: re.sub(r"\b0", "", day))
    )
    files = {f"{name}.csv": content.encode() for name, content in tables.items()}
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32"):
        files[f"{encoding}.csv"] = plain.encode(encoding)
    return files | {
        "big-endian.txt": ("\ufeff" + encode_text(rows, "\t", "\r\n")).encode("utf-16-be"),
        "german-windows.csv": german.encode("utf-8-sig"),
        "compressed.csv.gz": gzip.compress(plain.encode()),
        "compressed.tsv.GZ": gzip.compress(encode_text(rows, "\t").encode("utf-16")),
        "typed.xlsx": encode_workbook(data=parse_cells(rows)),
        "text.xlsx": encode_workbook(data=format_decimal_commas(rows)),
        "second-sheet.xlsx": encode_workbook(notes=title, data=[*title, *([None, *row] for row in parse_cells(rows))]),
    }
