"""The limit on package size, the naming rule for functions, and the package list of the contributor guide."""

import ast
import re
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE_DIRECTORY = ROOT / "src" / "widefit"
MAX_MODULE_COUNT = 20

PROTOCOL_NAMES = {
    *("fit", "predict", "score", "transform"),  # scikit-learn
    "close",  # contextlib.closing
    *("flush", "write"),  # file objects
}
# Public names of the release. Only the packages of the public API may define them.
RELEASED_NAMES = {"certificate_", "certify", "gradient", "load", "network_", "plan", "plot", "prune", "save"}
PUBLIC_PACKAGES = {"estimators", "experiment_design"}


def test_no_package_exceeds_max_module_count():
    module_counts = Counter(path.parent for path in SOURCE_DIRECTORY.rglob("*.py") if path.name != "__init__.py")
    assert module_counts
    assert {directory.name: count for directory, count in module_counts.items() if count > MAX_MODULE_COUNT} == {}


def test_function_names_have_several_words():
    violations = []
    for path in sorted(SOURCE_DIRECTORY.rglob("*.py")):
        relative_path = path.relative_to(SOURCE_DIRECTORY)
        allowed_names = PROTOCOL_NAMES | (RELEASED_NAMES if relative_path.parts[0] in PUBLIC_PACKAGES else set())
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_one_word = isinstance(node, ast.FunctionDef) and "_" not in node.name.strip("_")
            if is_one_word and node.name not in allowed_names and not re.fullmatch("__.+__", node.name):
                violations.append(f"{relative_path}:{node.lineno}: {node.name}")
    assert not violations, "\n".join(violations)


def test_contributor_guide_lists_packages_in_import_order():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = config["tool"]["importlinter"]["contracts"][0]["layers"]
    guide = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    assert [*re.findall(r"^\| `(\w+)` \|", guide, re.MULTILINE), "__main__"] == layers[::-1]
