"""Failure rates of the guarantees in simulation. These use internal modules."""

from functools import partial

import numpy as np
from results import ResultTable
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.neighbors import KNeighborsRegressor

import widefit as wf
from widefit.certificates import bounds, holdout, sequential
from widefit.conformal import adaptive, quantiles

ERROR_DISTRIBUTIONS = {  # of the absolute error
    "skewed": stats.lognorm(1.5),
    "heavy-tailed": stats.lomax(1.5),
    "tied": stats.poisson(0.4),
    "rare": stats.bernoulli(0.01),
}


def _simulate_certify(distribution, reorder_errors, rng, row_count=300):
    """Return whether the quantile bound and the clipped RMSE bound fail."""
    errors = reorder_errors(distribution.rvs(row_count, random_state=rng))
    model = DummyRegressor(strategy="constant", constant=0).fit([[0]], [0])
    certificate = wf.certify(model, np.arange(row_count)[:, None], errors)
    quantile_fails = distribution.cdf(certificate.error_bound) < 0.9
    if certificate.rmse_bound is None:
        return quantile_fails, False
    clipped_errors = np.minimum(distribution.ppf((np.arange(20_000) + 0.5) / 20_000), certificate.clip)
    rmse_fails = np.sqrt(np.mean(clipped_errors**2)) > certificate.rmse_bound
    return quantile_fails, rmse_fails or distribution.sf(certificate.clip) > certificate.clipped_share


def _simulate_error_rate_bound(rng):
    """Return whether the bound is below the true error rate of 0.1."""
    config = holdout.CertificateConfig(True, ("y",), 0.95, 0.9, ())
    return holdout.build_holdout_certificate(rng.random((300, 1)) < 0.1, config).error_bound < 0.1


def _simulate_confidence_sequence(means, rng):
    """Return whether the upper bound is ever below the running average of `means`."""
    log_wealth = bounds.compute_log_wealth_increments(1.0 * (rng.random(len(means)) < means)).cumsum(axis=0)
    t = np.arange(1, len(means) + 1)
    average = means.cumsum() / t
    return any(bounds.is_mean_excluded(log_wealth[i], t[i], average[i], 0.05) for i in range(0, len(t), 5))


def _simulate_sequential_test(rng):
    """Return whether the test accepts a snapshot, when each has an error rate just above the target of 0.1."""
    test, criterion = sequential.SequentialTest(), sequential.StoppingCriterion(True, 0.95, 0.9, None, 0.1, False)
    for row_count in 32 * 2 ** np.arange(7):
        test.start_snapshot(criterion, row_count)
        if test.observe_errors(1.0 * (rng.random((row_count, 1)) < 0.1001), ("y",)):
            return True
    return False


def _simulate_intervals(method, row_count, rng):
    """Return the miscoverage on 20 test rows."""
    X = rng.random((row_count + 20, 2))
    y = np.sin(5 * X[:, 0]) + X[:, 1] * rng.standard_t(2, len(X))
    certified = wf.Certified(KNeighborsRegressor(3), method=method, random_state=rng, n_jobs=1)
    lower, upper = certified.fit(X[:row_count], y[:row_count]).predict_interval(X[row_count:])
    return np.mean((y[row_count:] < lower) | (y[row_count:] > upper))


def _simulate_adaptive_intervals(row_count, rng):
    """Return the miscoverage on a stream whose error scale grows and jumps."""
    t = np.arange(row_count)[:, None]
    errors = np.abs(rng.standard_t(2, t.shape)) * (np.exp(t / 500) * np.where(t % 1000 < 300, 30, 1))
    return np.mean(errors > adaptive.AdaptiveConformalState.create_empty(1).observe_errors(errors, 0.9))


def measure_failure_rates(arguments, run_count=2000):
    """The fraction of 2,000 runs that fail, at 95 % confidence and 90 % coverage."""
    rng, table, t = np.random.default_rng(0), ResultTable("failure rate", "allowed"), np.arange(1000)

    def estimate_rate(simulate_run):
        return np.mean([simulate_run(rng) for _ in range(run_count)], axis=0)

    cases = {name: (distribution, np.array) for name, distribution in ERROR_DISTRIBUTIONS.items()}
    for name, case in (cases | {"sorted": (ERROR_DISTRIBUTIONS["skewed"], np.sort)}).items():
        quantile_rate, rmse_rate = estimate_rate(partial(_simulate_certify, *case))
        table.add_row(f"bound on errors, {name}", quantile_rate, 0.05)
        table.add_row(f"clipped RMSE, {name}", rmse_rate, 0.05)
    table.add_row("error rate", estimate_rate(_simulate_error_rate_bound), 0.05)
    for name, means in {"steady": 0.2 + 0 * t, "rising": 0.02 + t / 1700, "falling": 0.6 - t / 1700}.items():
        table.add_row(f"running bound, {name}", estimate_rate(partial(_simulate_confidence_sequence, means)), 0.05)
    table.add_row("learning until certified", estimate_rate(_simulate_sequential_test), 0.05)
    table.add_row("held-out intervals, 100 rows", estimate_rate(partial(_simulate_intervals, "holdout", 100)), 0.1)
    allowed_rate = 1 - quantiles.compute_cv_plus_min_coverage(30, 10, 0.9)
    table.add_row("CV+ intervals, 30 rows", estimate_rate(partial(_simulate_intervals, "cv", 30)), allowed_rate)
    allowed_rate = 0.1 + (0.1 / adaptive.ADAPTATION_RATE + 1) / 5000
    table.add_row(
        "stream intervals, under drift", estimate_rate(partial(_simulate_adaptive_intervals, 5000)), allowed_rate
    )
    return [table]
