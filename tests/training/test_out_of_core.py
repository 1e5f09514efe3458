"""Tables in many files, larger than the memory budget, locally and on Dask."""

import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import fast, mixed, rmse
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import widefit as wf
from widefit.cli.main import app
from widefit.estimators.batch import open_fit_config
from widefit.io.options import ReadOptions
from widefit.io.sampling import RowSampler, take_sample
from widefit.io.sources import find_files, find_partitions
from widefit.solvers import nystroem
from widefit.solvers.config import FitConfig
from widefit.training import out_of_core
from widefit.training.memory_budget import MemoryBudget, TableSize, compute_memory_budget
from widefit.utils.cluster import LocalBackend

SMALL = {"n_units": 100}


def generate_table(rows, seed=0):
    """Sorted by a column that matters, with a category that appears late and a high-cardinality column."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": np.sort(rng.uniform(-1, 1, rows)).round(5), "b": rng.uniform(-1, 1, rows).round(5)})
    X["kind"], shop = np.where((X["a"] > 0.8) & (rng.random(rows) < 0.5), "late", "early"), rng.integers(50, size=rows)
    truth = np.sin(3 * X["a"]) + X["b"] ** 2 + (X["kind"] == "late") + np.sin(shop)
    return X.assign(shop=[f"s{k}" for k in shop], y=(truth + 0.3 * rng.normal(size=rows)).round(5)), truth


@pytest.fixture(autouse=True)
def _limit_sample_size(monkeypatch, request):
    """A sample of 3,000 rows stands in for what a budget would allow."""
    if "budget" not in request.node.name:
        monkeypatch.setattr(out_of_core, "compute_memory_budget", lambda *_: MemoryBudget(3000, 1000, 3))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    path, rows = tmp_path_factory.mktemp("rows"), generate_table(30_000)[0]
    for kind in ("csv", "parquet"):
        (path / kind).mkdir()
        (path / kind / "_SUCCESS").touch()
        for number, part in enumerate([rows[:9000], rows[:0], rows[9000:21_000].iloc[:, ::-1], rows[21_000:]]):
            getattr(part, f"to_{kind}")(path / kind / f"{number}.{kind}", index=False)
    rows.to_parquet(path / "whole.parquet", row_group_size=7000)
    return path


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


def test_sorted_files_fit_as_well_as_shuffled_ones(data_directory, tmp_path):
    (new, truth), rows = generate_table(2000, seed=1), generate_table(30_000)[0]
    rows.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet", index=False)
    model, shuffled = (fast().fit_table(source, "y") for source in (data_directory / "parquet", tmp_path))
    assert model.n_rows_ == 30_000
    assert rmse(model.predict(new), truth) < min(1.5 * rmse(shuffled.predict(new), truth), 0.1)
    assert_allclose(fast().fit_table(data_directory / "whole.parquet", "y").predict(new), model.predict(new), atol=1e-6)
    assert_allclose(fast().fit_table(f"{data_directory}/csv/*.csv", "y").predict(new), model.predict(new), atol=1e-6)
    with pytest.raises(wf.InputError, match="About 100% of these rows"):
        wf.certify(model, rows[:500], rows["y"][:500])


def test_out_of_core_fit_matches_dense_solve(data_directory):
    rows, grid = generate_table(30_000)[0], wf.Grid([(-1, 1), (-1, 1)], cells=4)
    model = fast(units=grid, alpha=3.0).fit_table(data_directory / "csv", ["y"], drop=["kind", "shop"])
    S = wf.WideFeatures(units=grid).fit_transform(rows[["a", "b"]])
    S -= S.mean(axis=0)
    expected = rows["y"].mean() + S @ np.linalg.solve(S.T @ S + 3 * np.eye(25), S.T @ rows["y"])
    assert_allclose(model.predict(rows), expected, atol=1e-9)


def test_whitened_sums_match_whitened_rows(data_directory, monkeypatch):
    predictions = []
    for head in (10, 100):
        monkeypatch.setattr(nystroem.NystroemSystem, "select_whitened_count", lambda *_, head=head: head)
        predictions.append(
            fast(**SMALL).fit_table(data_directory / "parquet", "y").predict(generate_table(50, seed=1)[0])
        )
    assert_allclose(*predictions, atol=1e-7)


def test_class_with_one_row_is_kept(tmp_path):
    rows = generate_table(20_000)[0]
    rows.assign(y=np.where(rows.index == 19_000, 7, rows["y"] > 0.5)).to_csv(tmp_path / "rows.csv", index=False)
    model, (new, truth) = (
        wf.WideClassifier(effort="fast").fit_table(tmp_path / "rows.csv", "y"),
        generate_table(1000, seed=1),
    )
    assert model.classes_.tolist() == [0, 1, 7]
    assert model.score(new, truth > 0.5) > 0.95


def test_commands_certify_and_predict_by_partition(data_directory, tmp_path):
    def run_command(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "With 95 % confidence" in run_command(f"fit {data_directory}/csv -t y --effort fast -o {tmp_path}/m.wf")
    run_command(f"predict {tmp_path}/m.wf {data_directory}/parquet/*.parquet -o {tmp_path}/out.parquet")
    out, certified = pd.read_parquet(tmp_path / "out.parquet"), wf.load(tmp_path / "m.wf")
    assert certified.estimators_[0].n_rows_ + certified.certificate_.rows == len(out) == 30_000
    assert_allclose(out["prediction"], certified.predict(generate_table(30_000)[0]), atol=1e-6)
    assert out["y"].between(out["lower"], out["upper"]).mean() == pytest.approx(0.9, abs=0.04)


def test_copies_of_calibration_rows_are_not_trained_on(tmp_path):
    rows = generate_table(4000)[0]
    pd.concat([rows] * 3).to_parquet(tmp_path / "rows.parquet", index=False)
    certified = wf.Certified(fast(**SMALL)).fit_table(tmp_path / "rows.parquet", "y")
    assert len(certified.estimators_[0].training_hashes_.hashes) == 4000 - certified.certificate_.rows


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text.replace("early", "early,more", 1), r"1\.csv, there are 6 cells"),
        (lambda text: text.replace("shop", "store"), r"1\.csv and .* differ in column 'shop'"),
        (
            lambda text: text + "0.5,oops,early,s1,1\n",
            r"row 5001 below the header of .*1\.csv, column 'b' holds 'oops'",
        ),
        (lambda text: text + "0.5,0.5,early,s1,\n", r"row 5001 below the header of .*1\.csv, 'y' is missing"),
    ],
)
@pytest.mark.parametrize("sampled", [False, True])
def test_error_names_invalid_file_and_row(corrupt, message, sampled, tmp_path, monkeypatch):
    monkeypatch.setattr(
        out_of_core, "compute_memory_budget", lambda *_: MemoryBudget(10**6 if sampled else 300, 200, 3)
    )
    for number in range(3):
        text = generate_table(5000, number)[0].to_csv(index=False)
        (tmp_path / f"{number}.csv").write_text(corrupt(text) if number == 1 else text)
    with pytest.raises(wf.InputError, match=message):
        fast(units="sigmoid", n_units=8).fit_table(tmp_path, "y")


def test_insufficient_budget_error_states_required_size(data_directory):
    with pytest.raises(wf.InputError, match=r"needs about 0\.\d GB, and `memory` is 0.1 GB"):
        fast().fit_table(data_directory / "parquet", "y", memory=0.1)
    with pytest.raises(wf.InputError, match=r"needs about \d+\.\d GB"):
        fast(n_units=8000, n_components=8000).fit_table(data_directory / "parquet", "y")


def test_dask_matches_local_fit_after_worker_is_killed(data_directory, client, tmp_path):
    new = generate_table(50, seed=1)[0]
    expected = fast(**SMALL).fit_table(data_directory / "parquet", "y").predict(new)
    remote = fast(**SMALL).fit_table(data_directory / "csv", "y", scheduler=client.scheduler.address)
    assert_allclose(remote.predict(new), expected, atol=1e-6)

    def read_partition(part):
        """The third read of the last partition is in the pass over all rows."""
        if len(part) and part.index[-1] == 29_999:
            with open(tmp_path / "reads", "a") as log:
                log.write("x")
            if (tmp_path / "reads").read_text() == "xxx":
                os._exit(1)
        return part

    frame = dd.from_pandas(generate_table(30_000)[0], npartitions=7).map_partitions(read_partition)
    assert_allclose(fast(**SMALL).fit_table(frame, "y", scheduler=client).predict(new), expected, atol=1e-6)
    assert (tmp_path / "reads").read_text() == "xxxx"


def test_budget_depends_on_classes_but_not_threads(data_directory):
    models = [fast(n_jobs=jobs).fit_table(data_directory / "parquet/0.parquet", "y") for jobs in (2, 64)]
    assert models[0].predict(generate_table(9)[0]).tolist() == models[1].predict(generate_table(9)[0]).tolist()
    with open_fit_config(wf.WideRegressor(n_jobs=2)) as first, open_fit_config(wf.WideRegressor(n_jobs=64)) as second:
        for size in (TableSize(9000, 40, 4, 54, 1), TableSize(10**7, 24, 2, 2, 1)):
            assert compute_memory_budget(1.5, first, size) == compute_memory_budget(1.5, second, size)
    wide_table = TableSize(10_000, 8000, 1000, 1000, 1)
    assert compute_memory_budget(1.5, FitConfig(), wide_table).row_count > 3000
    plain, many = (compute_memory_budget(1.5, FitConfig(), TableSize(10**7, 24, 2, 2, outputs)) for outputs in (1, 60))
    assert many.row_count * 60 * 32 < 1e9 < plain.row_count * 60 * 32


@pytest.mark.parametrize("seed", range(3))
def test_rare_class_is_trained_on_and_not_calibrated_on(seed, tmp_path):
    rows = generate_table(30_000)[0][["a", "b"]]
    rows = rows.assign(y=np.where(rows.index >= 29_990, "rare", np.where(rows["b"] > 0, "p", "q")))
    rows.to_parquet(tmp_path / "rows.parquet")
    certified = wf.Certified(wf.WideClassifier(effort="fast", random_state=seed, **SMALL), random_state=seed)
    assert "rare" in certified.fit_table(tmp_path, "y").estimators_[0].classes_
    assert (certified.held_out_.actual == "rare").sum() <= 2


def test_constant_sample_target_still_counts_other_rows(tmp_path):
    generate_table(30_000)[0].assign(y=lambda rows: 3e4 * (rows.index == 5)).to_parquet(tmp_path / "rows.parquet")
    with pytest.warns(UserWarning, match="no pattern"):
        assert fast().fit_table(tmp_path, "y").predict(generate_table(1)[0]) == pytest.approx([1])


def test_frame_that_changes_between_passes_is_rejected():
    frame = dd.from_pandas(generate_table(9000)[0], 2).map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(wf.InputError, match="changed between two passes"):
        fast().fit_table(frame, "y")


def test_glob_keeps_hive_directories_and_deduplicates_files(tmp_path):
    for name in ("year=1/a.csv", "year=2/a.csv", "_SUCCESS"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for source in (tmp_path / "*", tmp_path / "*/*.csv", [tmp_path, tmp_path / "year=1" / ".."]):
        assert [directories for _, directories in find_files(source)] == [("year=1",), ("year=2",)]


def test_sample_is_independent_of_batch_size_and_contiguous(tmp_path, monkeypatch):
    X, y = mixed(20_000)
    X.assign(y=np.where(np.arange(len(y)) % 997, "common", "rare")).to_parquet(tmp_path / "rows.parquet")

    def read_sample():
        partitions = find_partitions(tmp_path / "rows.parquet", ReadOptions())
        return take_sample(partitions, np.array([0, len(y)]), LocalBackend(), RowSampler([*X, "y"], "y", 0.05, 0))[0]

    expected = read_sample()
    monkeypatch.setattr("widefit.io.files._BATCH_CELL_COUNT", 1)
    batched = read_sample()
    assert batched.equals(expected)
    assert batched["y"].to_pylist().count("rare") == 20
    assert batched["size"].num_chunks == 1
