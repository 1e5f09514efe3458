"""The `cli` package uses only the public API."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

import widefit

PUBLIC_NAMES = {"widefit", "widefit.__version__", "widefit.io", "widefit.report"} | {
    f"{module}.{name}"
    for module in ("widefit", "widefit.io", "widefit.report")
    for name in import_module(module).__all__
}


def list_referenced_names(node):
    """The dotted names that an AST node imports or accesses. A string may be an argument of `getattr`."""
    match node:
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            return [f"{'widefit.' * node.level}{node.module}.{alias.name}" for alias in node.names]
        case ast.Attribute():
            return [re.sub(r".*[^\w.]", "", ast.unparse(node))]  # after the last call or subscript
        case ast.Constant(value=str(text)) if text.replace(".", "_").isidentifier():
            return [text]
    return []


def is_allowed(name):
    components = name.split(".")
    if components[:2] == ["widefit", "cli"]:
        return True
    is_private = components[-1].startswith("_") and not components[-1].endswith("__")
    return name in PUBLIC_NAMES if components[0] == "widefit" else not is_private


def find_violations(source):
    return [
        name for node in ast.walk(ast.parse(source)) for name in list_referenced_names(node) if not is_allowed(name)
    ]


def test_cli_uses_only_public_api():
    paths = sorted((Path(widefit.__file__).parent / "cli").rglob("*.py"))
    assert len(paths) > 10
    assert {path.name: names for path in paths if (names := find_violations(path.read_text()))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import widefit.data.schema",
        "from widefit import estimators",
        "from widefit.io import sources",
        "from ..utils import errors",
        "widefit.io.sources.find_files(paths)",
        "import_module('widefit.utils.files')",
        "model._fit_result",
        "getattr(model, '_fit_result')",
    ],
)
def test_internal_access_is_detected(source):
    assert find_violations(source)
