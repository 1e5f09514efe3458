"""Upper confidence bounds on the mean of losses in [0, 1]. `delta` is the probability that a bound fails."""

from collections.abc import Callable

import numpy as np
from scipy.special import betaincinv

from widefit.utils.arrays import Array

BET_COUNT = 16
BET_FRACTIONS = -np.expm1(-(2.0 ** (2 - np.arange(BET_COUNT))))


def compute_clopper_pearson_bound(error_count: int, row_count: int, delta: float) -> float:
    """Return a bound that holds with probability 1 - delta over i.i.d. losses that are 0 or 1."""
    return 1.0 if error_count >= row_count else float(betaincinv(error_count + 1, row_count - error_count, 1 - delta))


def _bisect_upper_bound(is_excluded: Callable[[float], bool]) -> float:
    """Return an upper bound on the smallest excluded mean, or 1 if none is excluded."""
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if is_excluded(middle) else (middle, high)
    return high


def compute_betting_bound(losses: Array, delta: float) -> float:
    """Return the betting bound of Waudby-Smith and Ramdas (2024).

    It is the smallest mean u for which the wealth `prod(1 + bet_i * (u - loss_i))` ever reaches 1 / delta, and it
    holds with probability 1 - delta over i.i.d. losses in random order.
    """
    counts = np.arange(2, len(losses) + 2)
    means = (0.5 + np.cumsum(losses)) / counts
    variances = np.append(0.25, (0.25 + np.cumsum((losses - means) ** 2)) / counts)[:-1]
    bets = np.minimum(1, np.sqrt(-2 * np.log(delta) / (len(losses) * variances)))
    return _bisect_upper_bound(lambda u: np.log1p(bets * (u - losses)).cumsum().max(initial=0) >= -np.log(delta))


def compute_log_wealth_increments(losses: Array) -> Array:
    """Return `log(1 - bet * loss)` for each of `BET_FRACTIONS`, along a new last axis.

    Their sum over the rows, and the row count, are sufficient statistics for `compute_anytime_bound`.
    """
    return np.asarray(np.log1p(-losses[..., None] * BET_FRACTIONS))


def is_mean_excluded(log_wealth: Array, row_count: Array | int, mean: float, delta: float) -> Array:
    """Return whether `compute_anytime_bound` is at most `mean`, for `log_wealth` of shape (..., BET_COUNT)."""
    wealth = np.exp(np.minimum(log_wealth - np.multiply.outer(row_count, np.log1p(-BET_FRACTIONS * mean)), 700))
    return np.asarray(wealth.mean(axis=-1) >= 1 / delta)


def compute_anytime_bound(log_wealth: Array, row_count: int, delta: float) -> float:
    """Return a bound on the average of each loss's conditional expectation, given the earlier rows.

    With probability 1 - delta over the stream, it holds after all rows simultaneously, under any drift or dependence.
    """
    return _bisect_upper_bound(lambda mean: bool(is_mean_excluded(log_wealth, row_count, mean, delta)))
