"""The bounds, text and JSON of the certificates that `certify` returns."""

import json

import numpy as np
import pytest
from conftest import mixed, wave
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import widefit as wf

ZERO_MODEL = DummyRegressor(strategy="constant", constant=0).fit([[0]], [0])


@pytest.mark.parametrize(
    ("distribution", "reorder"),
    [
        (stats.lognorm(1.5), np.array),
        (stats.lomax(1.5), np.array),
        (stats.poisson(0.4), np.array),
        (stats.expon(), np.sort),
    ],
    ids=["skewed", "heavy-tailed", "tied", "sorted"],
)
def test_failure_rate_is_within_confidence(distribution, reorder):
    rng, run_count, error_quantiles = np.random.default_rng(0), 200, distribution.ppf((np.arange(5000) + 0.5) / 5000)
    certificates = [
        wf.certify(ZERO_MODEL, np.arange(200)[:, None], reorder(distribution.rvs(200, random_state=rng)), 0.8)
        for _ in range(run_count)
    ]
    max_failure_count = stats.binom.ppf(0.999, run_count, 0.2)
    assert sum(distribution.cdf(c.error_bound) < 0.9 for c in certificates) <= max_failure_count
    assert (
        sum(np.mean(np.minimum(error_quantiles, c.clip) ** 2) > c.rmse_bound**2 for c in certificates if c.clip)
        <= max_failure_count
    )
    assert np.median([c.error_bound for c in certificates]) <= distribution.ppf(0.96)


def test_certificate_text_survives_json_round_trip(mixed_model):
    X, y = mixed(100, seed=1)
    errors, certificate = np.abs(mixed_model.predict(X) - y), wf.certify(mixed_model, X, y)
    assert certificate.error_bound == pytest.approx(np.sort(errors)[95])
    assert "With 95 % confidence, at least 90 % of future errors are at most" in str(certificate)
    assert str(wf.Certificate.from_dict(json.loads(certificate.to_json()))) == str(certificate)
    unbounded = wf.certify(mixed_model, X[:20], y[:20])
    assert "needs 9 more" in str(unbounded)
    assert wf.Certificate.from_dict(json.loads(unbounded.to_json(), parse_constant=pytest.fail)).error_bound == np.inf


def test_target_range_bounds_unclipped_rmse():
    X, y = wave(2000, noise=0)
    model = LinearRegression().fit(*wave(100, seed=1))
    certificate = wf.certify(model, X, y, target_range=(-1, 2))
    assert certificate.clip is None
    assert certificate.estimate < certificate.rmse_bound < 1.15 * certificate.estimate
    assert "not checked" in str(certificate)
    with pytest.raises(wf.InputError, match=f"row {np.argmax(y > 1)} .*outside target_range"):
        wf.certify(model, X, y, target_range=(-1, 1))


def test_certificate_names_its_probability_space():
    X, y = wave(250)
    monitored = wf.Monitored(wf.OnlineRegressor(), until=3).partial_fit(X, y)
    certificates = {
        "probability over the sampling of these rows": wf.certify(ZERO_MODEL, X, y),
        "over both the training rows and the new row": wf.Certified(LinearRegression()).fit(X, y).certificate_,
        "probability over the stream, for all rows": monitored.certificate_,
        "probability over the stream, for all snapshots": monitored.snapshot_.certificate_,
    }
    for phrase, certificate in certificates.items():
        assert phrase in str(certificate)
