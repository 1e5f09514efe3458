"""Public docstrings follow numpydoc and agree with the code. `docs/public_api.py` defines what is public."""

import dataclasses
import doctest
import inspect
import re
import typing

import numpy as np
import pandas as pd
import public_api
import pytest
from annotationlib import Format
from numpydoc.docscrape import NumpyDocString
from sklearn.base import BaseEstimator

import widefit as wf

SYMBOLS = public_api.list_result_types()
for module_name in public_api.PUBLIC_MODULES:
    SYMBOLS |= public_api.list_exports(module_name)
CLASSES = {name: symbol for name, symbol in SYMBOLS.items() if inspect.isclass(symbol)}
# Keyed by the defining class, so that an inherited method is checked once.
DOCUMENTED = SYMBOLS | {
    f"{owner.__module__}.{owner.__name__}.{name}": getattr(owner, name)
    for cls in CLASSES.values()
    for name, owner in public_api.list_members(cls).items()
}
ESTIMATORS = {name: cls for name, cls in CLASSES.items() if issubclass(cls, BaseEstimator)}


def parse_docstring(symbol):
    """numpydoc's parser raises on a repeated section and warns of an unknown one."""
    docstring = inspect.cleandoc(symbol.__doc__ or "") if inspect.isclass(symbol) else inspect.getdoc(symbol)
    return NumpyDocString(docstring or "")


def get_signature(symbol):
    if inspect.isclass(symbol) and issubclass(symbol, Exception) and not inspect.isfunction(symbol.__init__):
        return inspect.Signature()
    return inspect.signature(symbol, annotation_format=Format.FORWARDREF)


def list_entries(docstring, *sections):
    """Return (name, entry) pairs; an entry such as `lower, upper : ndarray` gives two."""
    entries = [entry for section in sections for entry in docstring[section]]
    return [(name.strip("\\* "), entry) for entry in entries for name in entry.name.split(",")]


def find_parameter_errors(symbol, docstring):
    signature = get_signature(symbol)
    expected = [name for name in signature.parameters if name != "self"]
    entries = list_entries(docstring, "Parameters", "Other Parameters")
    if inspect.isclass(symbol) and not entries:  # a result type lists its fields as attributes
        entries = [(name, entry) for name, entry in list_entries(docstring, "Attributes") if name in expected]
        expected = [name for name in expected if not name.startswith("_")]
    if (names := [name for name, _ in entries]) != expected:
        yield f"Parameters are {names}; the signature has {expected}"
    for name, entry in entries:
        if not entry.type and not entry.name.lstrip("\\").startswith("*"):
            yield f"parameter {name} has no type"
        elif (
            name in expected
            and is_array_annotation(signature.parameters[name].annotation)
            and "shape" not in entry.type
        ):
            yield f"array parameter {name} has no shape in its type, {entry.type!r}"


def is_array_annotation(annotation):
    return re.search(r"NDArray|ndarray|ArrayLike|\bArray\b", str(annotation)) is not None


def find_docstring_errors(name):
    symbol = DOCUMENTED[name]
    docstring = parse_docstring(symbol)
    # A dataclass or a named tuple without a docstring gets its signature as one.
    if not any(docstring["Summary"]) or docstring["Summary"][0].startswith(name.rpartition(".")[2] + "("):
        yield "no summary"
        return
    if not callable(symbol):  # a property
        return
    is_record = dataclasses.is_dataclass(symbol) or hasattr(symbol, "_fields")
    if is_record or name not in public_api.RESULT_TYPES:  # the constructors of other result types are internal
        yield from find_parameter_errors(symbol, docstring)
    if not inspect.isclass(symbol):
        returns_value = get_signature(symbol).return_annotation is not None
        if returns_value != bool(docstring["Returns"] or docstring["Yields"]):
            yield "no Returns or Yields" if returns_value else "has Returns, but returns None"
    for section in ("Parameters", "Attributes", "Returns", "Yields"):
        for entry in docstring[section]:
            if re.search(r"\b(ndarray|array-like|array_like)\b", entry.type) and "shape" not in entry.type:
                yield f"{section}: no shape in {entry.type!r}"


@pytest.mark.filterwarnings("error:Unknown section", "error:potentially wrong underline")
@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring_matches_signature(name):
    errors = list(find_docstring_errors(name))
    assert not errors, "; ".join(dict.fromkeys(errors))


def list_annotated_classes(annotation):
    if inspect.isclass(annotation):
        return [annotation]
    return [cls for argument in typing.get_args(annotation) for cls in list_annotated_classes(argument)]


def test_returned_types_are_in_reference():
    annotations = [get_signature(symbol).return_annotation for symbol in DOCUMENTED.values() if callable(symbol)]
    returned = {cls for annotation in annotations for cls in list_annotated_classes(annotation)}
    missing = {cls.__name__ for cls in returned - set(CLASSES.values()) if cls.__module__.startswith("widefit.")}
    missing -= {"Schema"}  # documented as internal where it is returned
    assert not missing, f"add {missing} to RESULT_TYPES in docs/public_api.py"


@pytest.fixture(scope="module")
def fitted_estimators():
    """Estimators in every configuration that adds a fitted attribute."""
    X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (80, 2)), columns=["a", "b"])
    y = (X["a"] + X["b"] ** 2).rename("y")
    labels, sigmoid = y > 0.3, {"units": "sigmoid", "n_units": 20}
    regressor, classifier = wf.WideRegressor(effort="fast").fit(X, y), wf.WideClassifier(**sigmoid).fit(X, labels)
    return [
        regressor,
        regressor.prune(2),
        wf.WideRegressor(**sigmoid).fit(X, y),
        wf.WideRegressor(penalty=wf.L1Ball(1.0), **sigmoid).fit(X, y),
        classifier,
        classifier.prune(2),
        wf.WideFeatures(**sigmoid).fit(X, y),
        wf.OnlineRegressor().fit(X, y),
        wf.OnlineClassifier().fit(X, labels),
        wf.Certified(wf.WideRegressor(**sigmoid), method="holdout").fit(X, y),
        wf.Certified(wf.WideRegressor(**sigmoid), method="cv").fit(X, y),
        wf.Certified(wf.WideClassifier(**sigmoid), method="holdout").fit(X, labels),
        wf.Monitored(wf.OnlineRegressor()).partial_fit(X, y),
        wf.Monitored(wf.OnlineClassifier()).partial_fit(X, labels),
    ]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_attributes_match_fitted_estimator(name, fitted_estimators):
    """A fitted attribute that is a property may be documented by its own docstring instead."""
    cls = ESTIMATORS[name]
    instances = [estimator for estimator in fitted_estimators if type(estimator) is cls]
    fitted = {
        attribute
        for instance in instances
        for attribute in dir(instance)
        if re.fullmatch(r"[a-z]\w*_", attribute) and hasattr(instance, attribute)
    }
    documented = {attribute for attribute, _ in list_entries(parse_docstring(cls), "Attributes")}
    assert fitted, f"add a {cls.__name__} to the fixture"
    assert not (missing := fitted - documented - set(public_api.list_members(cls))), f"undocumented: {sorted(missing)}"
    assert not (absent := documented - fitted), f"documented, but on no instance of the fixture: {sorted(absent)}"


@pytest.mark.parametrize(
    "name", [name for name, symbol in DOCUMENTED.items() if name in ESTIMATORS or ">>>" in (symbol.__doc__ or "")]
)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__ or "", {}, name, None, 0)
    output = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    result = runner.run(examples, out=output.append)
    assert result.attempted, "an estimator needs an Examples section"
    assert not result.failed, "".join(output)
