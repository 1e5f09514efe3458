"""Model operations that several commands share."""

import sys
from pathlib import Path
from typing import Any

import widefit


def set_runtime_params(model: Any, **params: Any) -> None:
    """Set each of `params` on the model, and on the estimators that it wraps, wherever it is a parameter."""
    wrapped = model.get_fitted_estimators() if isinstance(model, widefit.Certified | widefit.Monitored) else []
    for estimator in (model, *wrapped):
        estimator.set_params(**{name: params[name] for name in params.keys() & estimator.get_params(deep=False)})


def load_predictor(path: Path, n_jobs: int | None = None, device: str = "cpu") -> Any:
    """Load a model that has `predict`."""
    model = widefit.load(path)
    if not hasattr(model, "predict"):
        raise widefit.InputError(f"{path} holds a {type(model).__name__}, which does not predict. Use it from Python.")
    set_runtime_params(model, n_jobs=n_jobs, device=device)
    return model


def build_estimator_params(preset: str, seed: int, n_jobs: int | None) -> dict[str, Any]:
    """The batch estimator parameters for the common options. A terminal gets a progress bar."""
    return {"effort": preset, "random_state": seed, "n_jobs": n_jobs, "verbose": sys.stderr.isatty()}


def calibrate_model(model: Any, table: Any, *, time_ordered: bool, **certified_params: Any) -> Any:
    """Wrap a fitted model in a `Certified` that is calibrated on the result of `read_labeled_table`."""
    time = range(len(table.X)) if time_ordered else None
    return widefit.Certified(model, method="prefit", **certified_params).fit(table.X, table.y, table.groups, time)
