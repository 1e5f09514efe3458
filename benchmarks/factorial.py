"""Smooth functions on factorial designs, scored between the levels."""

import itertools

import numpy as np
from common import compute_rmse
from regression import make_gaussian_process
from results import ResultTable
from simulators import SIMULATORS

import widefit as wf

FUNCTIONS = {
    "quadratic": (3, lambda x: x[0] ** 2 + x[0] * x[1] + 2 * x[2] ** 2 - x[1]),
    "cubic": (2, lambda x: x[0] ** 3 - x[0] * x[1] ** 2 + 0.5 * x[1]),
    "exponential": (3, lambda x: np.exp(0.8 * x[0] - 0.5 * x[1]) * (2 + x[2])),
    "wave": (2, lambda x: np.sin(2.5 * x[0]) * np.cos(1.5 * x[1]) + 0.3 * x[0]),
    "additive": (4, lambda x: np.sin(2 * x[0]) + np.log(2 + x[1]) + x[2] ** 2 + 0.5 * x[3]),
    "bump": (2, lambda x: np.exp(-2 * (x[0] - 0.2) ** 2 - x[1] ** 2)),
    "ratio": (4, lambda x: (2 + x[0]) * (3 + x[1]) ** 2 / (2.5 + x[2]) + x[3]),
}
for simulator_name, (simulator, low, high) in SIMULATORS.items():
    if len(low) <= 7:
        FUNCTIONS[simulator_name] = (
            len(low),
            lambda x, f=simulator, a=low, b=high: f(*(np.array(a) + np.subtract(b, a) * (x.T + 1) / 2).T),
        )


def generate_designs(input_count, rng, max_rows=2200):
    """Yield (name, X_train, X_test). A one-at-a-time sweep identifies no interaction, so it is tested on its axes."""
    for level_count in (3, 4, 5, 7, 10, 15):
        levels, X_test = np.linspace(-1, 1, level_count), rng.uniform(-1, 1, (1000, input_count))
        if level_count**input_count <= max_rows:
            yield f"full, {level_count}", np.array(list(itertools.product(levels, repeat=input_count))), X_test
        if input_count > 2 and level_count ** (input_count - 1) <= max_rows:
            base = np.array(list(itertools.product(range(level_count), repeat=input_count - 1)))
            yield f"fractional, {level_count}", levels[np.column_stack([base, base.sum(axis=1) % level_count])], X_test
        if level_count in (3, 7, 15):
            axes = np.eye(input_count)
            sweep = np.unique((levels[:, None, None] * axes).reshape(-1, input_count) + 0.0, axis=0)
            yield f"sweep, {level_count}", sweep, X_test * axes[rng.integers(input_count, size=len(X_test))]


def measure_factorial_errors(arguments):
    """RMSE between the levels over the function's standard deviation. The limit is the larger of a GP's and 0.002."""
    table = ResultTable("designs", "above the limit", "median RMSE", "GP's", "largest RMSE / limit")
    for name, (input_count, function) in FUNCTIONS.items():
        errors = []
        for _, X, X_test in generate_designs(input_count, np.random.default_rng(0)):
            models, expected = (wf.WideRegressor(), make_gaussian_process(input_count)), function(X_test.T)
            errors.append(
                [
                    compute_rmse(model.fit(X, function(X.T)).predict(X_test), expected) / expected.std()
                    for model in models
                ]
            )
        own_errors, peer_errors = np.transpose(errors)
        ratios = own_errors / np.maximum(peer_errors, 2e-3)
        table.add_row(name, len(ratios), (ratios > 1).sum(), *np.median(errors, axis=0), ratios.max())
    return [table]
