"""The results that a saved model must reproduce in every release. `models/make.py` records them with this code."""

import shutil
from contextlib import chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app

MODEL_DIRECTORY = Path(__file__).parent / "models"
NEW_ROWS = slice(-12, None)  # no frozen model is trained on these
ATTRIBUTES = (
    *("classes_", "target_names_", "feature_names_in_", "n_features_in_", "n_rows_", "n_units_", "n_components_"),
    *("feature_importances_", "coef_", "alpha_", "radius_", "duality_gap_", "bookmark_"),
)
METHODS = ("predict", "predict_proba", "decision_function", "gradient", "transform")
CERTIFICATE_FIELDS = (
    *("method", "classes", "targets", "confidence", "coverage", "rows", "assumptions", "guaranteed", "rows_needed"),
    *("error_bound", "rmse_bound", "clip", "clipped_share", "estimate", "coverage_floor"),
)
PRUNING_FIELDS = ("units_before", "units_after", "deviation", "error_growth", "changed")
CALIBRATION_SET_FIELDS = ("rows", "predictions", "actual", "confidence", "baseline")


@cache
def read_table():
    return pd.read_parquet(MODEL_DIRECTORY / "format1-table.parquet")


@cache
def _create_output_directory():
    return TemporaryDirectory()


@cache
def save_again(path):
    """Load a frozen model and save it in the current format, once per process. Returns the new file's path."""
    output_path = Path(_create_output_directory().name, path.name)
    wf.load(path).save(output_path)
    return output_path


def select_rows(case, rows):
    """X and y for a case, in the container that its model was fitted on."""
    table = read_table().iloc[rows]
    X = table[case["columns"]]
    if case["container"] == "array":
        X = X.to_numpy(float)
    elif case["container"] == "integer names":
        X = X.set_axis(range(X.shape[1])[::-1], axis=1)
    return X, table[case["target"]]


def _collect_fields(prefix, record, names):
    return {} if record is None else {f"{prefix}.{name}": getattr(record, name) for name in names}


def _is_rejected(model, X, y):
    try:
        wf.certify(model, X, y, groups=np.arange(len(y)))
    except wf.InputError as error:
        if "train" not in str(error):
            raise
        return True
    return False


def _collect_outputs(model, X):
    """Everything that the model computes or reports, without changing it."""
    is_wrapper, is_monitored = isinstance(model, wf.Certified | wf.Monitored), isinstance(model, wf.Monitored)
    estimator = model.estimator_ if is_monitored else model
    results = {name: getattr(estimator, name) for name in ATTRIBUTES if hasattr(estimator, name)}
    results |= {name: getattr(estimator, name)(X) for name in METHODS if hasattr(estimator, name)}
    if is_wrapper and "classes_" not in results:
        results["predict_interval"] = model.predict_interval(X)
    if isinstance(model, wf.Certified):
        if "classes_" in results:
            results |= {"predict_set": model.predict_set(X), "predict_set at 0.6": model.predict_set(X, 0.6)}
        else:
            results["joint interval at 0.6"] = model.predict_interval(X, 0.6, joint=True)
        results |= _collect_fields("held_out_", model.held_out_, CALIBRATION_SET_FIELDS)
        results["held_out_.reach"] = model.held_out_.half_width  # recorded under its format-1 key
    if is_monitored and model.snapshot_ is not None:
        results |= {f"snapshot_.{name}": value for name, value in _collect_outputs(model.snapshot_, X).items()}
    results |= _collect_fields("certificate_", getattr(model, "certificate_", None), CERTIFICATE_FIELDS)
    return results | _collect_fields("pruning_", getattr(model, "pruning_", None), PRUNING_FIELDS)


def collect_results(model, case):
    """Results by name. An online model learns 12 more rows, too few to trigger retraining."""
    X, y = select_rows(case, NEW_ROWS)
    results = _collect_outputs(model, X)
    if not isinstance(model, wf.WideFeatures):
        training_X, training_y = select_rows(case, slice(case["row_count"]))
        # A missed overlap is not recorded, so that a later release may detect more.
        for name, targets in {"exact": training_y, "rounded": _round_targets(training_y)}.items():
            if _is_rejected(model, training_X, targets):
                results[f"rejects {name} training rows"] = True
        results["rejects new rows"] = _is_rejected(model, X, y)
    if hasattr(model, "learn_one"):
        forecast = model.predict_then_learn(X[:6], y[:6])
        results["predict_then_learn"] = forecast[0] if isinstance(forecast, tuple) else forecast
        model.partial_fit(X[6:], y[6:])
        updated = _collect_outputs(model, X)
        results |= {f"after partial_fit: {name}": value for name, value in updated.items()}
    return {name: np.asarray(value).tolist() for name, value in results.items()}


def _round_targets(y):
    return y.round(4) if y.to_numpy().dtype == float else y


def run_command(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def collect_command_results(model_path, case, output_directory):
    """The columns that the case's command writes, when it is run on a copy of the model file."""
    shutil.copy(model_path, output_directory / "model.wf")
    for name, text in case["files"].items():
        (output_directory / name).write_bytes(text.encode())
    with chdir(output_directory):
        run_command(case["command"])
        output = pd.read_csv("out.csv")
    return {name: output[name].tolist() for name in ("prediction", "lower", "upper")}
