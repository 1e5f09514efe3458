"""The comparison with a constant predictor, in the summary and the report."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import wave
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app


@pytest.mark.parametrize("is_noise", [False, True])
def test_summary_and_report_start_with_weighted_comparison(is_noise, tmp_path):
    rng, (X, y) = np.random.default_rng(0), wave(600)
    y, weights = 100 * rng.pareto(1.2, 600) if is_noise else y, rng.lognormal(size=600) * (np.arange(600) % 9 > 0)
    pd.DataFrame(X).add_prefix("x").assign(y=y, w=weights).to_parquet(tmp_path / "rows.parquet")
    command = f"fit {tmp_path}/rows.parquet -t y --weight w --effort fast -o {tmp_path}/m"
    options = ["--report", f"{tmp_path}/page"] if is_noise else ["--json"]
    output = CliRunner().invoke(app, [*command.split(), *options], catch_exceptions=False).stdout
    row_indices = (model := wf.load(tmp_path / "m")).held_out_.rows
    candidates = model.predict(X[row_indices]), np.average(y[row_indices], weights=weights[row_indices])
    expected = [
        np.sqrt(np.average((predicted - y[row_indices]) ** 2, weights=weights[row_indices])) for predicted in candidates
    ]
    errors = wf.report.evaluate_model(model).compute_errors()
    assert_allclose([errors["This model"][0], errors["Always the mean"][0]], expected)
    if is_noise:
        for text in (output, (tmp_path / "page").read_text()):
            assert text.index("weighted RMSE") < text.index("no better than a constant") < text.index("confidence")
    else:
        comparison = json.loads(output)["comparison"]
        assert_allclose(comparison["model_error"] + comparison["constant_error"], expected)
        assert comparison["is_better"] == [True]
