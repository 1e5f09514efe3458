"""Run benchmark suites and print their results as Markdown. Use an otherwise idle machine."""

import argparse
import platform
import re
import sys
import traceback
import warnings
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import joblib
from results import PageError, split_page, write_block
from simulators import generate_friedman
from sklearn.exceptions import ConvergenceWarning

import widefit as wf

PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"


class Suite(NamedTuple):
    """A function of the parsed arguments that returns tables and paragraphs, and the distributions it compares with.

    The function is imported on use, so that a suite runs without the dependencies of the others.
    """

    function_name: str
    peers: tuple[str, ...] = ()
    needs_data: bool = False


SUITES = {
    "tables": Suite("regression:measure_tables", ("catboost",), needs_data=True),
    "field": Suite("field:measure_field_tables", ("catboost",), needs_data=True),
    "memory": Suite("regression:measure_memory", needs_data=True),
    "sweep": Suite("sweep:measure_methods", ("catboost", "river")),
    "tuned": Suite("tuning:measure_against_tuned_peers", ("catboost", "lightgbm"), needs_data=True),
    "small": Suite("robustness:measure_small_tables", ("catboost",), needs_data=True),
    "dirty": Suite("robustness:measure_corrupted_tables", ("catboost",), needs_data=True),
    "published": Suite("robustness:measure_published_splits", needs_data=True),
    "simulators": Suite("regression:measure_simulators"),
    "factorial": Suite("factorial:measure_factorial_errors"),
    "generated": Suite("generated:count_failures"),
    "pruning": Suite("regression:measure_pruning", needs_data=True),
    "classes": Suite("classification:measure_tables", ("catboost",), needs_data=True),
    "wide": Suite("fixed_units:measure_wide_layer"),
    "tall": Suite("fixed_units:measure_tall_table", ("hpelm",)),
    "units": Suite("kernels:measure_unit_throughput"),
    "rows": Suite("speed:measure_row_scaling", ("catboost",)),
    "predict": Suite("speed:measure_prediction", ("catboost",)),
    "guarantees": Suite("guarantees:measure_failure_rates"),
    "simulator-intervals": Suite("intervals:measure_simulator_coverage"),
    "intervals": Suite("intervals:measure_table_coverage", ("catboost", "mapie"), needs_data=True),
    "plans": Suite("intervals:measure_plans", needs_data=True),
    "commands": Suite("commands:measure_commands", ("catboost", "mapie"), needs_data=True),
    "million": Suite("scale:measure_million_rows", ("catboost",)),
    "growth": Suite("scale:measure_memory_growth"),
    "gram": Suite("kernels:measure_gram_throughput"),
    "gpu": Suite("scale:measure_gpu", ("torch",)),
    "streams": Suite("streams:measure_accuracy", ("river",), needs_data=True),
    "stream-speed": Suite("streams:measure_batch_throughput", ("river",)),
    "stream-rows": Suite("streams:measure_row_throughput", ("river",)),
    "stream-memory": Suite("streams:measure_memory"),
}


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; the default is all but gpu"
    )
    parser.add_argument("--data", type=Path, help="a directory with index.csv and one Parquet file per data set")
    parser.add_argument("--write", action="store_true", help="replace each suite's block in docs/benchmarks.md")
    parser.add_argument("--only", nargs="+", metavar="SET", help="run only these data sets")
    parser.add_argument("--effort", default="balanced")
    parser.add_argument(
        "--cache", type=Path, help="a directory in which field, small and dirty cache their peers' errors"
    )
    parser.add_argument("--plot", type=Path, help="the image file in which the tables suite plots error against time")
    parser.add_argument("--device", default="cuda", help="the device of the gpu suite")
    arguments = parser.parse_args(argv)
    arguments.suites = arguments.suites or [name for name in SUITES if name != "gpu"]
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"unknown suite: {', '.join(unknown)}")
    if not arguments.data and (names := [name for name in arguments.suites if SUITES[name].needs_data]):
        parser.error(f"--data is required by {', '.join(names)}")
    if arguments.write:
        for option in ("only", "effort", "device"):
            if getattr(arguments, option) != parser.get_default(option):
                parser.error(f"--write records complete runs with default settings; remove --{option}")
        try:
            for name in arguments.suites:
                split_page(PAGE_PATH.read_text(encoding="utf-8"), name)
        except PageError as error:
            parser.error(str(error))
    return arguments


def describe_processor():
    cpuinfo_path = Path("/proc/cpuinfo")
    match = cpuinfo_path.exists() and re.search(r"model name\s*: (.+)", cpuinfo_path.read_text())
    return f"{joblib.cpu_count()} cores of {match[1] if match else platform.processor() or platform.machine()}"


def describe_run(suite_name):
    """Return the command, the hardware and the versions, as the last line of a block."""
    suite = SUITES[suite_name]
    command = f"python benchmarks/run.py {suite_name}{' --data DIR' * suite.needs_data}"
    versions = ", ".join(f"{name} {version(name)}" for name in ("scikit-learn", *suite.peers))
    return f"`{command}` on {describe_processor()}; Python {platform.python_version()}, {versions}."


def compile_kernels():
    X, y, _ = generate_friedman(1600)
    wf.WideRegressor().fit(X, y).predict(X)


def run_suite(suite_name, arguments):
    function, run_description = resolve_name(SUITES[suite_name].function_name), describe_run(suite_name)
    print(f"\n## {suite_name}\n\n{function.__doc__}\n", flush=True)
    # The length scales of the Gaussian process peer often reach their bounds.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        block = "\n\n".join(map(str, [*function(arguments), run_description]))
    print(block, flush=True)
    if arguments.write:
        write_block(PAGE_PATH, suite_name, block)


def main(argv=None):
    arguments, failed_suites = parse_arguments(argv), []
    compile_kernels()  # keeps compilation out of the timings
    for suite_name in arguments.suites:
        try:
            run_suite(suite_name, arguments)
        except Exception:  # a run takes hours, so the remaining suites continue
            traceback.print_exc()
            failed_suites.append(suite_name)
    return f"failed suites: {', '.join(failed_suites)}" if failed_suites else 0


if __name__ == "__main__":
    sys.exit(main())
