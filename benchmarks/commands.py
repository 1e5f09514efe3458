"""Commands, timed as whole processes."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import pandas as pd
from common import measure_min_time, run_command, time_call
from results import ResultTable

PEER_SCRIPT = """
import pickle
import pandas as pd
from catboost import CatBoostRegressor
from mapie.regression import SplitConformalRegressor
from sklearn.model_selection import train_test_split

X = pd.read_csv("rows.csv")
y = X.pop("y")
X, X_calibration, y, y_calibration = train_test_split(X, y, test_size=0.2, random_state=0)
model = CatBoostRegressor(verbose=0, allow_writing_files=False).fit(X, y)
print(model.feature_importances_)
conformal = SplitConformalRegressor(model, confidence_level=0.9).conformalize(X_calibration, y_calibration)
pickle.dump(conformal, open("model.pickle", "wb"))
"""
FIT_COMMAND = "fit rows.csv -t y -o m.wf"
MODEL_COMMANDS = "predict m.wf rows.csv -o out.csv", "report m.wf -o r.html", "export m.wf -o m.onnx"


def measure_commands(arguments):
    """The minimum of six runs on concrete. The script does the work of `fit` with CatBoost and MAPIE."""
    table, rows = ResultTable("seconds"), pd.read_parquet(arguments.data / "concrete.parquet")
    with tempfile.TemporaryDirectory() as directory:
        rows.rename(columns={rows.columns[-1]: "y"}).to_csv(f"{directory}/rows.csv", index=False)
        table.add_row("`widefit --help`", measure_min_time(run_command, directory, "--help"))
        table.add_row("`widefit fit`", measure_min_time(run_command, directory, FIT_COMMAND))
        run_peer = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        table.add_row("the script", measure_min_time(run_peer, [sys.executable, "-c", PEER_SCRIPT]))
        env = os.environ | {"NUMBA_CACHE_DIR": f"{directory}/empty-cache"}
        table.add_row("`widefit fit`, with nothing compiled", time_call(run_command, directory, FIT_COMMAND, env)[1])
        for command_line in MODEL_COMMANDS:
            table.add_row(
                f"`widefit {command_line.split()[0]}`", measure_min_time(run_command, directory, command_line)
            )
    return [table]
