"""Plot the measured convergence of each rule of Rao et al. (1995) beside its bound.

x is uniform on [0, 1]. The first five panels use hat functions, for which every constant of the bounds is known. The
last is the paper's update (4.1), as printed and as corrected, on a single sigmoid unit.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

import widefit as wf
from widefit import theory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=200, help="streams per plotted point")
parser.add_argument("--rows", type=int, default=10_000, help="rows in the longest stream")
parser.add_argument("--output", default="rao1995.png")
arguments = parser.parse_args()
row_counts, rng = np.geomspace(10, arguments.rows, 7).astype(int), np.random.default_rng(0)

# Two hat functions span the affine functions. With the constant feature that SGD and SPSA add,
# |(1, hats)|^2 is at most 2.
HAT_UNITS, G = wf.Grid([(0, 1)], cells=1), np.array([[2, 1], [1, 2]]) / 6
TARGET_WEIGHTS, NOISE_STD = np.array([1.0, -2.0]), 0.1
TEST_POINTS = (np.arange(200)[:, None] + 0.5) / 200


def compute_line(X):
    return 1 - 3 * X[:, 0]


def compute_errors(n, algorithm, units=HAT_UNITS, target_function=compute_line, noise=NOISE_STD):
    """Return the error of each model after n rows, with shape (run_count, point_count)."""
    errors = []
    for seed in range(arguments.runs):
        X, model = rng.random((n, 1)), wf.OnlineRegressor(algorithm=algorithm, units=units, random_state=seed, n_jobs=1)
        model.fit(X, target_function(X) + noise * rng.normal(size=n))
        errors.append(model.predict(TEST_POINTS) - target_function(TEST_POINTS))
    return np.array(errors)


def measure_potential():
    lambdas = np.array([1, 0.15])
    constants = {"Kmax": 1, "Lambda": 1, "lambdas": lambdas}
    for name, printed in (("corrected", False), ("printed", True)):
        n = theory.potential_sample_size(G, TARGET_WEIGHTS, 0.01, 0.05, printed=printed, **constants)
        failure_rate = np.mean((compute_errors(n, wf.Potential(lambdas, 1), noise=0) ** 2).mean(axis=1) >= 0.01)
        print(f"Theorem 3.1, {name}: {n} rows for epsilon 0.01 and delta 0.05; {failure_rate:.1%} of the runs fail.")
    return {
        "measured": [np.mean(compute_errors(n, wf.Potential(lambdas, 1), noise=0) ** 2) for n in row_counts],
        "bound": [theory.potential_risk_bound(n, G, TARGET_WEIGHTS, **constants) for n in row_counts],
        "printed bound": [
            theory.potential_risk_bound(n, G, TARGET_WEIGHTS, printed=True, **constants) for n in row_counts
        ],
    }


def measure_sign():
    """Without noise, the excess absolute loss is the mean absolute error. The bound is for the averaged form."""
    radius, lipschitz_constant = 3, np.sqrt(2)

    def compute_error_quantile(n, algorithm):
        return np.quantile(np.abs(compute_errors(n, algorithm, noise=0)).mean(axis=1), 0.95)

    bound_constant = np.sqrt(theory.convex_sample_size(2 * radius, lipschitz_constant, 1e-3)) * 1e-3
    return {
        "measured": [
            compute_error_quantile(
                n, wf.SGD("absolute", 2 * radius / lipschitz_constant / n**0.5, 0, radius, average=True)
            )
            for n in row_counts
        ],
        "(3.1.1) itself": [compute_error_quantile(n, wf.Sign(step=1)) for n in row_counts],
        "bound": bound_constant / np.sqrt(row_counts),
    }


def compute_squared_gradient_norms(n, algorithm):
    """Return |grad F|^2 at a uniformly drawn iterate, in each run."""
    basis, norms = np.column_stack([np.ones(len(TEST_POINTS)), 1 - TEST_POINTS, TEST_POINTS]), []
    for seed in range(arguments.runs):
        X, error = rng.random((rng.integers(n), 1)), -compute_line(TEST_POINTS)
        if len(X):
            model = wf.OnlineRegressor(algorithm=algorithm, units=HAT_UNITS, random_state=seed, n_jobs=1)
            error += model.fit(X, compute_line(X) + NOISE_STD * rng.normal(size=len(X))).predict(TEST_POINTS)
        norms.append(((error @ basis / len(TEST_POINTS)) ** 2).sum())
    return norms


# Each row's loss is 2-smooth and the risk starts 1/2 above its minimum. The gradients' variance is at most twice the
# mean squared error, which starts at 1 plus the noise and falls.
L, INITIAL_EXCESS_RISK, VARIANCE = 2, 0.5, 2 * (1 + NOISE_STD**2)


def measure_sgd():
    """The bound is on the expectation, from which `stationary_sample_size` follows by Markov's inequality."""
    steps = np.minimum(1 / L, np.sqrt(2 * INITIAL_EXCESS_RISK / (L * VARIANCE * row_counts)))
    return {
        "measured": [
            np.mean(compute_squared_gradient_norms(n, wf.SGD(step=s, decay=0)))
            for n, s in zip(row_counts, steps, strict=True)
        ],
        "bound": np.maximum(
            4 * L * INITIAL_EXCESS_RISK / row_counts, np.sqrt(32 * L * INITIAL_EXCESS_RISK * VARIANCE / row_counts)
        ),
    }


def measure_spsa():
    steps = np.minimum(1 / (12 * L), np.sqrt(INITIAL_EXCESS_RISK / (3 * L * VARIANCE * row_counts)))
    pairs = list(zip(row_counts, steps, strict=True))
    return {
        "measured": [np.mean(compute_squared_gradient_norms(n, wf.SPSA(step=step, decay=0))) for n, step in pairs],
        "bound": [theory.spsa_gradient_bound(n, step, 3, 0.01, L, INITIAL_EXCESS_RISK, VARIANCE) for n, step in pairs],
    }


def measure_revesz():
    """The bound is proved for means over cells, not for the recursion."""
    cell_counts, compute_sine = np.ceil(row_counts ** (1 / 3) * 2).astype(int), lambda X: np.sin(3 * X[:, 0])
    pairs = list(zip(row_counts, cell_counts, strict=True))
    return {
        "measured": [np.mean(compute_errors(n, "revesz", wf.Grid([(0, 1)], q), compute_sine) ** 2) for n, q in pairs],
        "bound for cell means": [theory.cell_mean_risk_bound(n, 1, q, 3, 1, NOISE_STD**2) for n, q in pairs],
    }


def measure_printed_update():
    """The target is -sigma(x). (4.1) adds gamma_t |error| to every weight, and all start from (a, b, t) = (0, 2, 1)."""
    w, risks, x = np.tile([[0.0], [2.0], [1.0]], arguments.runs), [], TEST_POINTS
    for t in range(1, row_counts[-1] + 1):
        row = rng.random(arguments.runs)
        w += np.abs(w[0] * expit(w[1] * row + w[2]) + expit(row)) / (t + 1)
        risks += [np.abs(w[0] * expit(w[1] * x + w[2]) + expit(x)).mean()] * list(row_counts).count(t)
    unit, target_function = wf.Sigmoid(weights=[[2.0]], biases=[1.0]), lambda X: -expit(X[:, 0])
    algorithms = {"SGD, absolute": wf.SGD("absolute", 0.5), "SGD, squared": wf.SGD(step=0.5), "SPSA": wf.SPSA(step=0.5)}
    corrected = {
        name: [np.abs(compute_errors(n, algorithm, unit, target_function, 0)).mean() for n in row_counts]
        for name, algorithm in algorithms.items()
    }
    return {"(4.1) as printed": risks, **corrected}


PANELS = {
    measure_potential: ("Potential functions (2.3.4)", "mean squared error"),
    measure_sign: ("Sign form, projected and averaged", "absolute error, 95th percentile"),
    measure_sgd: ("Robbins-Monro", "squared gradient"),
    measure_spsa: ("SPSA", "squared gradient"),
    measure_revesz: ("Revesz's recursion", "mean squared error"),
    measure_printed_update: ("The update (4.1), and its corrections", "mean absolute error"),
}
figure = Figure((13, 7.5), layout="constrained")
for axes, (measure_curves, (title, quantity)) in zip(figure.subplots(2, 3).flat, PANELS.items(), strict=True):
    for label, values in measure_curves().items():
        axes.loglog(
            row_counts,
            np.where(np.array(values) > 1e-12, values, np.nan),
            "--" if "bound" in label else "o-",
            label=label,
        )
        print(f"{title}, {label}: {values[0]:.2g} at {row_counts[0]} rows, {values[-1]:.2g} at {row_counts[-1]:,}")
    axes.set(title=title, xlabel="rows", ylabel=quantity)
    axes.legend()
figure.savefig(arguments.output, dpi=100)
print(f"Wrote {arguments.output}")
