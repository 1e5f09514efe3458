"""The two properties of a sheet that python-calamine does not report, read from the workbook's XML."""

import re
from functools import reduce
from xml.etree import ElementTree
from zipfile import ZipFile

CellRange = tuple[tuple[int, int], tuple[int, int]]  # inclusive (row, column) indices of two corners

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# A formula element with no value after it, in a cell whose type is not "str" (which may be empty text).
_UNCALCULATED_FORMULA = re.compile(
    rb'<(?:\w+:)?c (?![^>]*t="str")[^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*>\s*'
    rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v ?(?:/>|></[\w:]+>))?\s*</(?:\w+:)?c>"
)


def find_uncalculated_formulas(archive: ZipFile, title: str) -> list[tuple[int, int]]:
    """Return the (row, column) indices of an .xlsx sheet's formulas with no saved value; [] for other formats."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == title)
    identifier = next(value for key, value in attributes.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(element.attrib["Target"] for element in relationships if element.get("Id") == identifier)
    content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    return [
        (int(digits) - 1, reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0) - 1)
        for letters, digits in (_UNCALCULATED_FORMULA.findall(content) if b"f>" in content else ())
    ]


def find_ods_merged_ranges(archive: ZipFile, title: str) -> list[CellRange] | None:
    """Return the merged ranges of an .ods sheet, or None for other formats."""
    if "content.xml" not in archive.namelist():
        return None
    if b"-spanned=" not in (content := archive.read("content.xml")):
        return []

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return max(int(element.get(f"{_ODS_TABLE}number-{attribute}", 1)), 1)

    sheets = ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
    sheet = next(sheet for sheet in sheets if sheet.get(f"{_ODS_TABLE}name") == title)
    ranges, top = [], 0
    for row in sheet.iter(f"{_ODS_TABLE}table-row"):
        left = 0
        for cell in row:
            height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
            if height * width > 1:
                ranges.append(((top, left), (top + height - 1, left + width - 1)))
            left += get_count(cell, "columns-repeated")
        top += get_count(row, "rows-repeated")
    return ranges
