"""Margins and truncated normal rules against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from statsmodels_agg.kinds.binning import Margin, truncated_normal_rule

Z = np.linspace(-3, 3, 61)


def margin_of(law, edges):
    edges = np.array([-np.inf, *edges, np.inf])
    return Margin.from_counts(edges, np.diff(law.cdf(edges)))


@pytest.mark.parametrize("law", [stats.norm(3, 2), stats.lognorm(0.6, -4, 2), stats.lognorm(1.1)])
def test_normal_and_lognormal_margins_are_reproduced(law):
    margin = margin_of(law, law.ppf([0.1, 0.15, 0.4, 0.7, 0.9]))
    x = law.ppf(stats.norm.cdf(Z))
    assert_allclose(margin.quantile(Z), x, atol=1e-4 * np.ptp(x))
    assert_allclose(margin.score(margin.quantile(Z)), Z, atol=1e-9)


@pytest.mark.parametrize("law", [stats.gamma(2), stats.skewnorm(-4), stats.uniform(), stats.logistic()])
def test_other_margins_are_close(law):
    margin, z = margin_of(law, law.ppf(np.arange(1, 8) / 8)), Z[np.abs(Z) < 1.7]
    assert_allclose(margin.quantile(z), law.ppf(stats.norm.cdf(z)), atol=0.12 * law.std())


def test_three_bins_take_their_skew_from_the_lower_limit():
    law, edges = stats.lognorm(0.7, scale=30), np.array([0, 25, 50, np.inf])
    margin = Margin.from_counts(edges, np.diff(law.cdf(edges)))
    assert_allclose(margin.quantile(Z), law.ppf(stats.norm.cdf(Z)))


@pytest.mark.parametrize("counts", [[0, 5, 0, 0], [3, 0, 0, 4], [1, 2, 0, 4], [1e9, 1, 1, 1]])
def test_sparse_histograms_give_an_increasing_map(counts):
    margin = Margin.from_counts(np.arange(5.0), np.array(counts, dtype=float))
    assert (np.diff(margin.quantile(Z)) > 0).all()


@pytest.mark.parametrize("size", [2, 3, 5])
def test_rules_have_the_moments_of_the_truncated_normal(size):
    a = np.array([-np.inf, -np.inf, 1.2, -0.3, 8.0, -9.0, -2.0, -30.0])
    b = np.array([np.inf, 0.4, np.inf, 0.1, 20.0, -8.9, 5.0, -3.0])
    points, shares = truncated_normal_rule(a, b, size)
    mean, variance = stats.truncnorm.stats(a, b)
    assert ((a < points) & (points < b)).all()
    assert_allclose(shares.sum(axis=0), 1)
    assert_allclose((shares * (points - mean)).sum(axis=0) / np.sqrt(variance), 0, atol=2e-3)
    assert_allclose((shares * (points - mean) ** 2).sum(axis=0), variance, rtol=4e-3)


def test_an_empty_interval_is_its_point():
    assert (truncated_normal_rule(np.array([2.5]), np.array([2.5]), 3)[0] == 2.5).all()
