"""Power-law learning curves, risk(n) = a + b n^-c, and their extrapolation. Every result is an estimate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widefit.certificates.bounds import compute_betting_bound, compute_clopper_pearson_bound
from widefit.certificates.holdout import CLIP_RMSE_RATIO
from widefit.utils.arrays import Array

_EXPONENTS = np.geomspace(0.1, 2, 40)
_BOOTSTRAP_COUNT = 400
_EXTRAPOLATION_LOG_STD = 0.12  # the standard deviation of log risk per e-fold increase beyond the pilot size
_ACCELERATION_LOG_STD = 0.6  # added to it on the low side, times the square root of the curve's log-log slope
_MAX_EXTRAPOLATION_RATIO = 1000  # times the pilot size
CERTIFICATE_RISK_MARGIN = 1.21  # the ratio of a planned bound to the risk: 1.1 for the RMSE


class RangeEstimate(NamedTuple):
    """An estimate with a range that is intended to contain the true value 90 % of the time. It is not a guarantee.

    Attributes
    ----------
    low, middle, high : float or ndarray of shape (n_sizes,)
        The 0.05 quantile, the median and the 0.95 quantile over the resampled learning curves.
    """

    low: Any
    middle: Any
    high: Any


def _fit_power_laws(sizes: Array, risks: Array, noise: Array, rng: np.random.Generator) -> Array:
    """Return (a, b, c) for each row of `risks`, by non-negative least squares on relative residuals.

    A few sizes barely identify the exponent c, so it is sampled by its likelihood, given the relative `noise`.
    """
    u = 1 / (risks * noise)[:, None, :]
    v, y = u * sizes ** -_EXPONENTS[:, None], 1 / noise
    uu, uv, vv, uy, vy = (np.vecdot(p, q) for p, q in ((u, u), (u, v), (v, v), (u, y), (v, y)))
    a, b = (uy * vv - vy * uv) / (uu * vv - uv**2), (vy * uu - uy * uv) / (uu * vv - uv**2)
    a, b = np.where(b < 0, uy / uu, np.maximum(a, 0)), np.where(a < 0, vy / vv, np.maximum(b, 0))
    chi_squared = ((a[..., None] * u + b[..., None] * v - y) ** 2).sum(axis=2)
    chi_squared /= np.maximum(chi_squared.min(axis=1, keepdims=True) / (len(sizes) - 3), 1)
    chosen = np.argmax(rng.gumbel(size=chi_squared.shape) - chi_squared / 2, axis=1)
    curves = np.arange(len(risks))
    return np.array([a[curves, chosen], b[curves, chosen], _EXPONENTS[chosen]])


@dataclass(frozen=True)
class LearningCurves:
    """A bootstrap sample of learning curves. Sizes are relative to `max_size`, and risks to `risk_scale`."""

    max_size: float
    risk_scale: float
    parameters: Array  # (3, curve_count): a, b and c
    extrapolation_exponents: Array  # (curve_count,)

    def compute_risks(self, row_count: Any) -> Array:
        """Return risks of shape (..., curve_count). Beyond `max_size`, more rows never increase the risk."""
        size, (a, b, c) = np.asarray(row_count, float)[..., None] / self.max_size, self.parameters
        risk = (a + b * size**-c) * np.maximum(size, 1) ** self.extrapolation_exponents
        risks: Array = self.risk_scale * np.where(size > 1, np.minimum(risk, a + b), risk)
        return risks

    def estimate_risk(self, row_count: Any) -> RangeEstimate:
        return RangeEstimate(*np.quantile(self.compute_risks(row_count), [0.05, 0.5, 0.95], axis=-1))

    def estimate_row_count(self, risk: float) -> RangeEstimate:
        """Return the smallest size at which each quantile curve is at most `risk`, or infinity."""
        sizes = np.ceil(self.max_size * np.geomspace(0.1, _MAX_EXTRAPOLATION_RATIO, 1000))
        return RangeEstimate(
            *(float(np.append(sizes[curve <= risk], np.inf)[0]) for curve in self.estimate_risk(sizes))
        )


def fit_learning_curves(sizes: Array, losses: Array, groups: Array, rng: np.random.Generator) -> LearningCurves:
    """Fit learning curves to a Bayesian bootstrap of the splits and the groups.

    Parameters
    ----------
    sizes : ndarray of shape (size_count,)
        Increasing training sizes.
    losses : ndarray of shape (split_count, size_count, row_count)
        NaN where a row is not in the split's test set.
    groups : ndarray of shape (row_count,)
        Each row's group index. The rows of a group are resampled together.
    rng : numpy.random.Generator
    """
    is_tested, risk_scale = ~np.isnan(losses[:, 0]), float(np.nanmean(losses)) or 1.0
    losses, risks = np.nan_to_num(losses) / risk_scale, np.empty((_BOOTSTRAP_COUNT, len(sizes)))
    for curve in risks:
        row_weights, split_weights = rng.exponential(size=groups.max() + 1)[groups], rng.exponential(size=len(losses))
        curve[:] = split_weights @ (losses @ row_weights) / (split_weights @ is_tested @ row_weights) + 1e-30
    log_risks = np.log(risks)
    noise = (log_risks - log_risks.mean(axis=1, keepdims=True)).std(axis=0) + 0.01
    # A curve that is still decreasing may accelerate, as when the model first identifies the relevant columns.
    slope = max((log_risks[:, -3] - log_risks[:, -1]).mean() / np.log(sizes[-1] / sizes[-3]), 0)
    exponents = rng.standard_normal(_BOOTSTRAP_COUNT)
    exponents *= _EXTRAPOLATION_LOG_STD + _ACCELERATION_LOG_STD * np.sqrt(slope) * (exponents < -0.7)
    return LearningCurves(sizes[-1], risk_scale, _fit_power_laws(sizes / sizes[-1], risks, noise, rng), exponents)


def estimate_certification_row_count(
    losses: Array, risk: float, limit: float, is_classification: bool, delta: float, rng: np.random.Generator
) -> float:
    """Return the number of new rows whose median bound is at most `limit`, or infinity if it exceeds 100,000.

    The model's losses are simulated by resampling `losses` and scaling their mean to `risk`.
    """
    for row_count in np.unique(np.geomspace(20, 10**5, 40).astype(int)):
        if is_classification:
            bound = compute_clopper_pearson_bound(round(risk * row_count), row_count, delta)
        else:
            samples = np.minimum(rng.choice(losses, (5, row_count)) / (losses.mean() * CLIP_RMSE_RATIO**2 or 1), 1)
            bounds = [compute_betting_bound(sample, delta / 2) for sample in samples]
            bound = float(np.median(bounds)) * CLIP_RMSE_RATIO**2 * risk
        if bound <= limit:
            return float(row_count)
    return np.inf
