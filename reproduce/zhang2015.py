"""Rerun the experiment of Zhang, Li, Sun and Ji (2015), section 5, and plot it.

The target is a sparse sum of sigmoid units, plus noise of variance 0.05. The paper gives neither the input
distribution nor the solver, so the distribution is an option and both the minimum-norm fit and the L1 ball are run.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

import widefit as wf

PUBLISHED_ERRORS = {"original": 6.5903e-5, "compressed": 3.1474e-6}
DISTRIBUTIONS = {
    "scaled": lambda rng, shape: rng.normal(size=shape) / np.sqrt(shape[1]),
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--law", choices=DISTRIBUTIONS, default="scaled", help="inputs from N(0, 1/d), N(0, 1) or U[-1, 1]")
parser.add_argument("--rows", type=int, default=300, help="the number of rows, and of columns")
parser.add_argument("--units", type=int, default=50_000)
parser.add_argument("--components", type=int, default=1500)
parser.add_argument("--output", default="zhang2015.png")
arguments = parser.parse_args()
m, n, k = arguments.rows, arguments.units, arguments.components

rng = np.random.default_rng(0)
weights, X = rng.normal(-1, np.sqrt(0.5), (n, m)), DISTRIBUTIONS[arguments.law](rng, (m + 500, m))
y = expit(X @ weights[:k].T) @ rng.normal(size=k) + np.sqrt(0.05) * rng.normal(size=len(X))
ball = wf.L1Ball(np.abs(y[:m]).max() * np.log(m), intercept=False)


def fit_and_evaluate(penalty, component_count):
    """Return the predictions for all rows, and the training and test RMSE."""
    sketch = {"sketch": None} if component_count is None else {"sketch": "gaussian", "n_components": component_count}
    model = wf.WideRegressor(units=wf.Sigmoid(weights=weights), penalty=penalty, **sketch)
    predictions = model.fit(X[:m], y[:m]).predict(X)
    return predictions, [np.sqrt(np.mean(part**2)) for part in np.split(predictions - y, [m])]


sketch_sizes = [size for size in (k // 50, k // 15, k // 7, k // 4, k // 2, k, 2 * k) if 0 < size <= n]
original = fit_and_evaluate("min_l2", None)
penalties = {"minimum L2 norm": "min_l2", "L1 ball": ball}
curves = {name: {size: fit_and_evaluate(penalty, size) for size in sketch_sizes} for name, penalty in penalties.items()}

print("| Network | Table 1 | training RMSE | test RMSE |\n|---|---|---|---|")
print("| original, minimum L2 norm | {:.2g} | {:.2g} | {:.3g} |".format(PUBLISHED_ERRORS["original"], *original[1]))
for name, curve in curves.items():
    print("| compressed, {} | {:.2g} | {:.2g} | {:.3g} |".format(name, PUBLISHED_ERRORS["compressed"], *curve[k][1]))
print(f"| the training mean | | {y[:m].std():.3g} | {np.sqrt(np.mean((y[m:] - y[:m].mean()) ** 2)):.3g} |")

figure = Figure((13, 4), layout="constrained")
*panels, error_axes = figure.subplots(1, 3)
predictions = curves["minimum L2 norm"][k][0]
for axes, rows, title in zip(panels, (slice(m), slice(m, 2 * m)), ("Training rows", "Test rows"), strict=True):
    axes.plot(y[rows], "b-", lw=0.6, label="data")
    axes.plot(predictions[rows], "r.", ms=3, label="compressed fit")
    axes.plot(predictions[rows] - y[rows], "g-", lw=1, label="error")
    axes.set(title=title, xlabel="row", ylabel="y")
for color, (name, curve) in zip(("C0", "C1"), curves.items(), strict=True):
    train, test = np.transpose([result[1] for result in curve.values()])
    error_axes.plot(sketch_sizes, test, "o-", color=color, label=f"{name}, test")
    error_axes.plot(sketch_sizes, train, ":", color=color, label=f"{name}, training")
error_axes.axhline(original[1][1], color="k", lw=0.8, label="no compression, test")
error_axes.set(title="Error against the size of the sketch", xlabel="components", ylabel="RMSE", xscale="log")
panels[0].legend()
error_axes.legend(fontsize=7, loc="lower right")
figure.savefig(arguments.output, dpi=110)
print(f"Wrote {arguments.output}")
