"""Ranks and coverage bounds against known values."""

from numpy.testing import assert_allclose

from widefit.conformal import quantiles


def test_ranks_match_known_values():
    cases = [(28, 0.9), (29, 0.9), (100, 0.9), (1000, 0.95)]
    assert [quantiles.compute_pac_rank(count, coverage, 0.95) for count, coverage in cases] == [29, 29, 96, 962]
    assert [quantiles.compute_marginal_rank(*case) for case in [*cases, (99, 1 - 0.45)]] == [27, 27, 91, 951, 55]


def test_cv_plus_min_coverage_matches_known_values():
    actual = [quantiles.compute_cv_plus_min_coverage(*case, 0.9) for case in [(100, 5), (1000, 10)]]
    assert_allclose(actual, [0.7238095238, 0.7821782178])
