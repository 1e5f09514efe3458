"""Corrupted table files and model files must give a result or a `WidefitError`, within 4 GB and 30 s each.

python benchmarks/fuzz.py tables|models [SECONDS [SEED]]
"""

import faulthandler
import io
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import widefit as wf
from widefit.data.schema import infer_schema
from widefit.data.table import to_table
from widefit.serialization.container import read_tree, write_tree

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import saved_files

TOKENS = b'" , ; \n \r \t \0 \xff \xef\xbb\xbf 1e999 -inf #DIV/0! 31/02/2024 0000-00-00 25:61 % ( cost 9' + b"9" * 30
VALUES = [None, -1, 0, 2, 10**30, 1e308, float("nan"), "", "x", "date", [], [[]], {}, True]


def corrupt_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        index, size = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 4, 100, 10**6 * (rng.random() < 0.2)])
        data[index : index + size] = rng.choice(
            [b"", rng.randbytes(min(size, 99)), rng.choice(TOKENS.split(b" ")), data[:size]]
        )
    return bytes(data)


def corrupt_workbook(data, rng):
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as target:
        corrupted_name = rng.choice([*source.namelist(), *["xl/worksheets/sheet1.xml"] * 9])
        for name in source.namelist():
            target.writestr(
                name, corrupt_bytes(source.read(name), rng) if name == corrupted_name else source.read(name)
            )
    return buffer.getvalue()


def corrupt_tree(tree, rng):
    """Change one value. The file is then written with a valid checksum, so that the later checks are reached."""
    if isinstance(tree, dict) and tree and rng.random() < 0.93:
        key = rng.choice(list(tree))
        return tree | {key: corrupt_tree(tree[key], rng)}
    if isinstance(tree, list) and tree and rng.random() < 0.9:
        index = rng.randrange(len(tree))
        return [*tree[:index], *[corrupt_tree(tree[index], rng)] * rng.choice([0, 1, 1, 1, 2]), *tree[index + 1 :]]
    if isinstance(tree, np.ndarray) and tree.size and tree.ndim and rng.random() < 0.9:
        modified = tree.copy()
        modified.flat[rng.randrange(tree.size)] = np.array(rng.choice([-1, 0, 7, 1e9, 1e300, np.nan])).astype(
            tree.dtype
        )
        return rng.choice(
            [modified, modified, tree[:-1], tree[..., :0], tree[None], tree[::-1], tree.astype("f4"), 0 * tree]
        )
    return rng.choice(VALUES)


def read_training_table(path):
    with wf.open_training_table(path, "cost", estimator_params={"effort": "fast"}) as table:
        table.find_leakage()
        infer_schema(to_table(table.X)).encode_table(to_table(table.X))


def generate_table_cases(directory, rng):
    """Yield (path, function) forever. The function reads the corrupted file at that path."""
    files, model = saved_files.generate_variants(saved_files.generate_clean_rows()), wf.WideRegressor(effort="fast")
    model.fit_table(directory / "clean.csv", "cost")
    wf.write_predictions(model, directory / "clean.csv", directory / "out.parquet")
    files |= {f"{index}.parquet": (directory / "out.parquet").read_bytes() for index in range(9)}

    while True:
        name = rng.choice(list(files))
        path = directory / f"case{''.join(Path(name).suffixes)}"
        corrupt_file = corrupt_workbook if name.endswith("xlsx") and rng.random() < 0.8 else corrupt_bytes
        path.write_bytes(corrupt_file(files[name], rng))
        yield path, partial(read_training_table, path)
        output_path = directory / rng.choice(["out.csv", "out.xlsx"])
        yield path, partial(wf.write_predictions, model, path, output_path)


def generate_model_cases(directory, rng):
    """Yield (path, function) forever. The function loads and uses the corrupted model file at that path."""
    X, path = pd.read_csv(directory / "clean.csv"), directory / "case.wf"
    y = X.pop("cost")
    models = [
        *(
            wf.WideRegressor(units=name, n_units=30, effort="fast")
            for name in ("auto", "sigmoid", "softmax", "wavelet")
        ),
        *(wf.OnlineRegressor(algorithm=name) for name in ("rls", "potential", "sgd", "revesz")),
        wf.WideFeatures(units="sigmoid", n_units=30, n_components=9),
    ]
    models = [model.fit(X, y) for model in models]
    models += [
        wf.Certified(models[0], method="holdout").fit(X, y),
        wf.Monitored(wf.OnlineRegressor()).partial_fit(X, y),
    ]
    models += [model.fit(X, y > 3) for model in (wf.OnlineClassifier(), wf.Certified(wf.WideClassifier(effort="fast")))]
    saved_models = []
    for model in models:
        model.save(path)
        saved_models.append((path.read_bytes(), read_tree(path)))

    def use_model():
        if hasattr(model := wf.load(path), "transform"):
            model.transform(X)
            return
        str(wf.ModelSummary(model))
        wf.write_predictions(model, directory / "clean.csv", directory / "out.csv")
        if hasattr(model, "learn_one"):
            model.partial_fit(X[:9], y[:9] > 3)

    while True:
        data, tree = rng.choice(saved_models)
        try:
            path.write_bytes(corrupt_bytes(data, rng)) if rng.random() < 0.2 else write_tree(
                path, corrupt_tree(tree, rng)
            )
        except (ValueError, TypeError):  # the writer also validates
            continue
        yield path, use_model


def main(file_kind, seconds=600, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30,) * 2)
    warnings.simplefilter("ignore")
    faulthandler.enable()
    directory, counts, start = Path(tempfile.mkdtemp()), Counter(), None
    (directory / "clean.csv").write_text(saved_files.encode_text(saved_files.generate_clean_rows()))
    generate_cases = {"tables": generate_table_cases, "models": generate_model_cases}[file_kind]
    for path, run_case in generate_cases(directory, random.Random(int(seed))):
        if time.monotonic() - (start := start or time.monotonic()) > float(seconds):
            break
        faulthandler.dump_traceback_later(30, exit=True)
        try:
            run_case()
            counts["results"] += 1
        except wf.WidefitError:
            counts["WidefitError"] += 1
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "widefit" in frame.filename]
            location = f"{type(error).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
            if location not in counts:
                (copy_path := path.with_name(f"{len(counts)}-{path.name}")).write_bytes(path.read_bytes())
                print(f"{location}: {str(error)[:150]} ({copy_path})", flush=True)
            counts[location] += 1
    print(dict(counts))
    return bool(set(counts) - {"results", "WidefitError"})


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
