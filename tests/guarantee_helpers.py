"""Helpers for the tests of intervals, certificates and wrappers."""

import widefit as wf


def is_covered(interval, y):
    return (interval.lower <= y) & (y <= interval.upper)


def compute_coverage(model, X, y):
    return is_covered(model.predict_interval(X), y).mean()


def reload_model(model, directory):
    model.save(directory / "model.wf")
    return wf.load(directory / "model.wf")


def make_small_regressor():
    return wf.WideRegressor(units="sigmoid", n_units=30)
