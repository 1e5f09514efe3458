"""Sphinx configuration. The pages of the API reference are written to `generated/`, which git ignores."""

import inspect
import sys
from pathlib import Path

import widefit

sys.path.insert(0, str(Path(__file__).parent))
import public_api

project = "widefit"
release = widefit.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

html_theme = "furo"
html_title = "widefit"
html_copy_source = False
html_show_copyright = False

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4  # the same anchors as on a code host

default_role = "literal"  # single backticks in a docstring mark code
autodoc_typehints = "none"  # the docstrings give types with shapes
autosummary_generate = False
autosummary_filename_map = {"widefit.plan": "widefit.plan-function"}  # `Plan` has that path if case is ignored
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"


def format_heading(title):
    return f"{title}\n{'=' * len(title)}\n\n"


def format_directive(name, symbol):
    module_name, _, short_name = name.rpartition(".")
    header = f".. currentmodule:: {module_name}\n\n"
    if not inspect.isclass(symbol):
        return f"{header}.. autofunction:: {short_name}\n\n"
    if issubclass(symbol, Exception):
        return f"{header}.. autoexception:: {short_name}\n   :show-inheritance:\n\n"
    signature = "()" if name in public_api.RESULT_TYPES else ""  # users do not call these constructors
    members = ", ".join(public_api.list_members(symbol))
    return f"{header}.. autoclass:: {short_name}{signature}\n" + (f"   :members: {members}\n\n" if members else "\n")


def generate_pages():
    """Yield (name, text). Only `widefit` has a page per symbol: the theme's build time is quadratic in the pages."""
    sections = {name: public_api.list_exports(name) for name in public_api.PUBLIC_MODULES}
    for page_name, symbols in (sections | {"results": public_api.list_result_types()}).items():
        if page_name in sections:
            text = f"{format_heading(page_name)}.. automodule:: {page_name}\n\n.. currentmodule:: None\n\n"
        else:
            text = format_heading("Result types")
        text += ".. autosummary::\n   :signatures: none\n" + "   :toctree: .\n" * (page_name == "widefit")
        text += "".join(f"\n   ~{name}" for name in symbols) + "\n\n"
        for name, symbol in symbols.items():
            if page_name == "widefit":
                heading = format_heading(name.removeprefix("widefit."))
                yield autosummary_filename_map.get(name, name), heading + format_directive(name, symbol)
            else:
                text += format_directive(name, symbol)
        yield page_name, text


def write_reference(app):
    output_directory = app.srcdir / "generated"
    output_directory.mkdir(exist_ok=True)
    for path in output_directory.glob("*.rst"):
        path.unlink()
    for name, text in generate_pages():
        (output_directory / f"{name}.rst").write_text(text, encoding="utf-8")


def setup(app):
    app.connect("builder-inited", write_reference)
