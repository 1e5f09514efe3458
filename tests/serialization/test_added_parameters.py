"""Files that were saved before a parameter existed."""

import pytest

import widefit as wf
from widefit.serialization import parameters


def test_absent_parameter_is_read_only_if_it_has_default(monkeypatch):
    tree = parameters.write_parameters("WideRegressor", wf.WideRegressor(penalty=wf.L1Ball(2.0)).get_params())
    del tree["parameters"]["sketch"], tree["parameters"]["penalty"]["fields"]["intercept"]
    with pytest.raises(KeyError):
        parameters.read_parameters(tree)
    defaults = {"WideRegressor": {"sketch": "sparse", "effort": "fast"}, "L1Ball": {"intercept": False}}
    monkeypatch.setattr(parameters, "_ADDED_PARAMETER_DEFAULTS", defaults)
    loaded = parameters.read_parameters(tree)
    assert (loaded["sketch"], loaded["penalty"].intercept) == ("sparse", False)
    assert loaded["effort"] == wf.WideRegressor().effort  # a saved value takes precedence
