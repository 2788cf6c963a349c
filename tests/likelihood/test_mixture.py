"""The mixture term against a plain average of the families' probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

from statsmodels_agg.families import Cumulative, Multinomial, OneVsRest
from statsmodels_agg.families.laws import LINKS
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows

LAYOUT = (tuple("abcd"), tuple("0123"), np.array([0.0, 0.3, 0.0, -0.2]))
NONE, SOME = np.zeros(4, dtype=bool), np.array([False, True, True, False])
FAMILIES = {
    **{link: Cumulative(*LAYOUT, SOME, link, ("s", "t")) for link in LINKS},
    "parallel": Cumulative(*LAYOUT, NONE),
    "free": Cumulative(*LAYOUT, ~NONE),
    "multinomial": Multinomial(*LAYOUT, None),
    "ovr": OneVsRest(*LAYOUT, None),
}


def draw(n=700, size=3, seed=0):
    rng = np.random.default_rng(seed)
    y, x = rng.integers(4, size=n, dtype=np.int32), rng.normal(size=(n, 4))
    base = Rows(y, x, rng.integers(4, size=n) / 2, rng.normal(size=n) / 3, rng.normal(size=(n, 2)))
    values, shares = rng.normal(size=(2, size, n)) / 2, rng.dirichlet(np.ones(size), n).T
    return Mixture(base, rng.uniform(-1, 1, (n, 4)), np.array([1, 3, 0, 1]), np.array([0, 0, 1, 1]), values, shares)


def point(family):
    return family.start(np.ones(4)) + np.random.default_rng(1).uniform(-0.03, 0.03, family.size)


def node_rows(term):
    for q in range(len(term.shares)):
        x = term.base.x.copy()
        for loading, column, dimension in zip(term.loadings.T, term.columns, term.dimensions, strict=True):
            x[:, column] += loading * term.values[dimension, q]
        yield replace(term.base, x=x)


def plain_log_probabilities(term, family, theta):
    total = 0.0
    for part in family.parts:
        by_node = [rows.log_probabilities(part.law, part.coefficients(theta)) for rows in node_rows(term)]
        total += special.logsumexp(by_node, axis=0, b=term.shares)
    return total


def check_derivatives(objective, theta):
    evaluation = objective.evaluate(theta)
    score = approx_fprime(theta, lambda t: objective.evaluate(t, 0).value, centered=True)
    hessian = approx_fprime(theta, lambda t: objective.evaluate(t, 1).score, centered=True)
    assert_allclose(evaluation.score, score, rtol=1e-5, atol=1e-5)
    assert_allclose(evaluation.hessian, hessian, rtol=1e-5, atol=1e-5)
    assert_allclose(sum(w @ s for s, w in objective.score_blocks(theta)), evaluation.score, atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_value_and_derivatives(family, cpu_variant):
    term, theta = draw(), point(family)
    objective, expected = Likelihood(family, term), plain_log_probabilities(term, family, theta)
    assert_allclose(objective.log_probabilities(theta), expected, rtol=1e-11)
    assert_allclose(objective.evaluate(theta, 0).value, term.unit_weights @ expected, rtol=1e-12)
    check_derivatives(objective, theta)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_nodes_without_spread_are_rows(family):
    term = replace(draw(), values=np.broadcast_to(0.0, (2, 3, 700)))
    ours, rows = (Likelihood(family, t).evaluate(point(family)) for t in (term, term.base))
    assert_allclose(ours.hessian, rows.hessian, rtol=1e-9, atol=1e-9)


def test_far_tails_do_not_underflow():
    family, term = FAMILIES["parallel"], draw()
    theta = np.array([400.0, -300, 0, 200, -1, 0, 1])
    assert_allclose(
        Likelihood(family, term).log_probabilities(theta), plain_log_probabilities(term, family, theta), atol=1e-9
    )


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_crossed_node_counts_with_its_sign(link):
    family = Cumulative(("x",), tuple("012"), np.zeros(1), np.ones(1, dtype=bool), link)
    base = Rows(np.arange(3, dtype=np.int32), np.zeros((3, 1)))
    x, shares = np.array([0.0, 3.0]), np.array([0.9, 0.1])
    nodes = np.broadcast_to(x[None, :, None], (1, 2, 3)), np.broadcast_to(shares[:, None], (2, 3))
    objective = Likelihood(family, Mixture(base, np.ones((3, 1)), np.array([0]), np.array([0]), *nodes))
    theta, cdf = np.array([-0.4, 0.4, -0.5, 0.5]), special.expit if link == "logit" else special.ndtr
    expected = np.diff([0, shares @ cdf(-0.5 + 0.4 * x), shares @ cdf(0.5 - 0.4 * x), 1])
    assert_allclose(np.exp(objective.log_probabilities(theta)), expected)
    check_derivatives(objective, theta)
    assert objective.evaluate(theta * [1, 1, -1, -1], 0).value == -np.inf


def test_crossed_units_are_those_with_a_crossed_node():
    family, term = FAMILIES["free"], draw()
    theta = family.start(np.ones(4)) + np.random.default_rng(2).uniform(-0.3, 0.3, family.size)
    expected = np.any([(np.diff(family.thresholds(theta, rows.x)) < 0).any(axis=1) for rows in node_rows(term)], axis=0)
    (part,) = family.parts
    assert 0 < expected.sum() < expected.size
    assert (term.crossed(part.law, part.coefficients(theta)) == expected).all()
