"""The row kernels, and through them the vector maths."""

from dataclasses import replace
from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from statsmodels_agg.families import links
from statsmodels_agg.families.laws import LINKS, IntervalLaw, SoftmaxLaw
from statsmodels_agg.likelihood.rows import Rows, column_ranges
from tests.likelihood import exact
from tests.likelihood.cases import LAWS, draw_rows, law_and_coefficients
from tests.oracle import derivative

#: Points at which each link's tails are still above 1e-280.
POINTS = {
    "logit": [-600, -40, -3, -1e-3, 0.5, 37, 600],
    "probit": [-35, -9, -1, -1e-3, 0.3, 6, 35],
    "cloglog": [-600, -101, -20, -1e-3, 0.4, 3, 6.4],
    "loglog": [-6.4, -3, -0.4, 1e-3, 20, 101, 600],
    "cauchit": [-1e12, -50, -2, -0.3, 0.5, 2.5, 1e9],
}


def cdf(link, t):
    return exact.cdf_integral(link, 0, mp.mpf(t))


def interval_at(link, level, cuts):
    """Evaluate one row with a zero covariate, and return the derivatives in the two cuts."""
    law = IntervalLaw(LINKS.index(link), np.arange(3, dtype=np.int32), np.zeros(1, bool), 0, np.zeros(1))
    at = Rows(np.int32([level]), np.zeros((1, 1))).evaluate(law, np.r_[0.0, cuts], 2)
    return at.value, at.score[1:], at.hessian[1:, 1:]


@pytest.mark.parametrize("link", LINKS)
def test_link_values_match_mpmath(link, cpu_variant):
    points = np.r_[POINTS[link], np.linspace(-6, 6, 49)]
    with mp.workdps(exact.DIGITS):
        expected = [[cdf(link, t), 1 - cdf(link, t), exact.density(link, t)] for t in points]
    assert_allclose(links.values(link, points)[:3], np.array(expected, dtype=float).T, rtol=3e-13)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("level", range(3))
def test_intervals_and_their_derivatives_match_mpmath(link, level, cpu_variant):
    for cuts in [*pairwise(POINTS[link]), (POINTS[link][0], POINTS[link][-1]), (1, 1.0001)]:
        with mp.workdps(exact.DIGITS):
            p = np.diff([0, *(cdf(link, t) for t in cuts), 1])[level]
            signs = np.diff(np.eye(4)[:, 1:3], axis=0)[level]
            score = signs * [exact.density(link, t) / p for t in cuts]
            curvature = signs * [mp.diff(lambda u: exact.density(link, u), t) / p for t in cuts]
            expected = mp.log(p), score, np.diag(curvature) - np.outer(score, score)
        for found, truth in zip(interval_at(link, level, cuts), expected, strict=True):
            assert_allclose(found, np.array(truth, dtype=float), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(
    ("link", "cut", "expected"),
    [("logit", -1e6, -1e6), ("probit", -1e4, special.log_ndtr(-1e4)), ("loglog", -30, -np.exp(30))],
)
def test_probabilities_that_underflow_keep_their_log(link, cut, expected, cpu_variant):
    assert_allclose(interval_at(link, 0, [cut, 0])[0], expected, rtol=1e-13)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("cuts", [(1, 1), (1, -1), (-1, -2)])
def test_cuts_out_of_order_are_infeasible(link, cuts, cpu_variant):
    assert interval_at(link, 1, cuts)[0] == -np.inf


@pytest.mark.parametrize(("n_levels", "p", "size"), [(3, 2, 1), (3, 2, 500), (14, 9, 1)])
def test_softmax_matches_numpy(n_levels, p, size, cpu_variant):
    rng, n = np.random.default_rng(0), 700
    x, y, slopes = rng.normal(size=(n, p)), rng.integers(n_levels, size=n), size * rng.normal(size=(n_levels - 1, p))
    log_p = special.log_softmax(np.c_[np.zeros(n), x @ slopes.T], axis=1)
    share = np.exp(log_p[:, 1:])
    covariance = share[:, :, None] * (np.eye(n_levels - 1) - share[:, None, :])
    at = Rows(y.astype(np.int32), x).evaluate(SoftmaxLaw(n_levels, np.zeros(p)), slopes.ravel(), 2)
    assert_allclose(at.value, log_p[np.arange(n), y].sum(), rtol=1e-13)
    assert_allclose(at.score, ((np.eye(n_levels)[y, 1:] - share).T @ x).ravel(), atol=1e-10)
    assert_allclose(at.hessian, -np.einsum("nkl,ni,nj->kilj", covariance, x, x).reshape(at.hessian.shape), atol=1e-10)


@pytest.mark.parametrize("name", LAWS)
def test_derivatives(name, cpu_variant):
    rows, (law, coefficients) = draw_rows(1500), law_and_coefficients(name)
    at = rows.evaluate(law, coefficients, 2)
    assert_allclose(at.value, rows.weights @ rows.log_probabilities(law, coefficients))
    assert_allclose(at.score, rows.weights @ rows.scores(law, coefficients))
    assert_allclose(at.score, derivative(lambda c: rows.evaluate(law, c, 0).value, coefficients), 1e-7, 1e-6)
    assert_allclose(at.hessian, derivative(lambda c: rows.evaluate(law, c, 1).score, coefficients), 1e-7, 1e-6)


def layouts(x):
    wide = np.repeat(np.repeat(x, 2, axis=0), 2, axis=1)
    padded = np.c_[x, x][:, : x.shape[1]]
    return x, np.asfortranarray(x), wide[::2, ::2], padded, x[::-1, ::-1].copy()[::-1, ::-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [1, 3, 4, 7, 13, 300])
def test_every_layout_gives_the_same_answer(p, dtype, cpu_variant):
    rng, n = np.random.default_rng(p), 1003
    x, y = rng.normal(size=(n, p)).astype(dtype), rng.integers(2, size=n, dtype=np.int32)
    centre, slopes = rng.normal(size=p), rng.normal(size=p) / p
    centred = x - centre
    share = special.expit(centred @ slopes)
    binary = IntervalLaw(0, np.int32([0, 1]), np.zeros(p, bool), 0, centre)
    for matrix in layouts(x):
        assert_array_equal(column_ranges(matrix), [x.min(axis=0), x.max(axis=0)])
        for law, coefficients in (binary, np.r_[slopes, 0]), (SoftmaxLaw(2, centre), slopes):
            at = Rows(y, matrix).evaluate(law, coefficients, 2)
            assert_allclose(at.score[:p], (y - share) @ centred, atol=1e-10)
            assert_allclose(at.hessian[:p, :p], -(centred.T * share * (1 - share)) @ centred, atol=1e-10)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 300, 999])
def test_column_ranges_flag_values_that_are_not_finite(value, row, cpu_variant):
    x = np.ones((1000, 3))
    x[row, 1] = value
    for matrix in layouts(x):
        assert_array_equal(column_ranges(matrix), [[1, np.nan, 1]] * 2)


@pytest.mark.parametrize("name", ["logit free scale", "softmax"])
def test_thread_count_changes_no_digit(name, monkeypatch):
    rows, (law, coefficients) = draw_rows(500_000), law_and_coefficients(name)
    rows = replace(rows, x=rows.x.clip(-2, 2))
    results = []
    for threads in "125":
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        at = rows.evaluate(law, coefficients, 2)
        results.append([at.value, *at.score, *at.hessian.ravel()])
    assert np.isfinite(results).all()
    assert results[0] == results[1] == results[2]


def test_a_pilot_keeps_rare_levels_and_dummies_whole():
    rows = replace(draw_rows(100_000), weights=None)
    rows.y[-7:] = 4
    rows.x[:, 2] = np.arange(len(rows)) < 9
    pilot = rows.pilot(7)
    assert len(pilot) < len(rows) / 20
    assert_array_equal([pilot.weights[pilot.y == 4].sum(), pilot.weights @ pilot.x[:, 2]], [7, 9])
    assert_allclose(pilot.total_weight, len(rows), rtol=1e-3)
