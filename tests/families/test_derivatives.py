"""What each family says of its own derivatives, against mpmath and numerical differences."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from statsmodels_agg.families import (
    AdjacentCategory,
    ContinuationRatio,
    Cumulative,
    Family,
    Multinomial,
    OneVsRest,
    ParameterMap,
    Part,
    links,
)
from statsmodels_agg.families.laws import LINKS, IntervalLaw
from statsmodels_agg.families.surface import Tangent
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from tests.oracle import derivative

COLUMNS, LEVELS = ("a", "b", "c"), tuple("01234")
CENTRE, FREE = np.array([0.0, 0.5, 0.0]), np.array([False, True, False])
FAMILIES = {
    "cumulative": Cumulative(COLUMNS, LEVELS, CENTRE, FREE, "cloglog"),
    "scale": Cumulative(COLUMNS, LEVELS, CENTRE, FREE, "probit", ("z",)),
    "equidistant": Cumulative(COLUMNS, LEVELS, CENTRE, FREE & False, "logit", ("z",), spacing="equidistant"),
    "symmetric": Cumulative(COLUMNS, LEVELS, CENTRE, FREE & False, "cauchit", spacing="symmetric"),
    "adjacent": AdjacentCategory(COLUMNS, LEVELS, CENTRE, FREE),
    "adjacent_parallel": AdjacentCategory(COLUMNS, LEVELS, CENTRE, FREE & False),
    "continuation": ContinuationRatio(COLUMNS, LEVELS, CENTRE, FREE, "loglog"),
    "multinomial": Multinomial(COLUMNS, LEVELS, CENTRE, 0),
    "ovr": OneVsRest(COLUMNS, LEVELS, CENTRE, 0),
}
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def draw(family, n=30):
    rng = np.random.default_rng(1)
    theta = family.start(np.arange(3.0, 8)) + rng.uniform(-0.08, 0.08, family.size)
    z = rng.normal(size=(n, 1)) if family.scale_columns else None
    y = (np.arange(n) % 5).astype(np.int32)
    return theta, Rows(y, rng.uniform(-1, 1, (n, 3)), rng.uniform(1, 2, n), rng.normal(0, 0.3, n), z)


def log_interval(link, a, b):
    def tails(t):
        if mp.isinf(t):
            return (1, 0) if t > 0 else (0, 1)
        if link in ("cloglog", "loglog"):
            e = mp.exp(t if link == "cloglog" else -t)
            return (-mp.expm1(-e), mp.exp(-e))[:: 1 if link == "cloglog" else -1]
        cdf = {"logit": mp.sigmoid, "probit": mp.ncdf, "cauchit": lambda t: 0.5 + mp.atan(t) / mp.pi}[link]
        return cdf(t), cdf(-t)

    (below_a, above_a), (below_b, above_b) = tails(a), tails(b)
    return mp.log(above_b - above_a if b > 0 or mp.isinf(a) else below_a - below_b)


@pytest.mark.usefixtures("cpu_variant")
@pytest.mark.parametrize("link", LINKS)
def test_an_intervals_derivatives_hold_to_the_third_order_in_both_tails(link, _exact={}):  # noqa: B006
    points = [-30.0, -7.0, -2.5, -0.3, 0.4, 3.0, 5.9, 30.0]
    ends = [pair for t in points for pair in ((t, -np.inf), (np.inf, t), (t + 0.01, t), (t + 1.5, t))]
    # The orders in a, in b and along the shift of each field.
    orders = ["000", "100", "010", "200", "110", "020", "001", "002", "003", "101", "011", "102", "012"]
    if link not in _exact:
        with mp.workdps(30):
            _exact[link] = [
                [
                    float(mp.diff(lambda u, v, s: log_interval(link, a + u + s, b + v + s), (0, 0, 0), [*map(int, o)]))  # noqa: B023
                    for a, b in ends
                ]
                for o in orders
            ]
    found = links.interval_derivatives(link, *np.transpose(ends))
    for name, values, exact in zip(found._fields, found, _exact[link], strict=True):
        assert_allclose(values, exact, rtol=1e-8, atol=1e-9, err_msg=name)


def test_a_rows_derivatives_are_those_of_its_log_probability():
    family = FAMILIES["scale"]
    theta, rows = draw(family)
    thresholds, each = family.thresholds(theta, rows.x, rows.z, rows.offset), np.arange(len(rows))
    ends = np.pad(thresholds, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    found = links.interval_derivatives(family.link, ends[each, rows.y + 1], ends[each, rows.y])
    assert_allclose(found.log_p, Likelihood(family, rows).log_probabilities(theta))


@pytest.mark.usefixtures("cpu_variant")
@each_family
def test_the_kernels_agree_with_the_probabilities(family):
    theta, rows = draw(family, n=1500)
    objective = Likelihood(family, rows)
    if family.is_likelihood:
        own = family.probabilities(theta, rows.x, rows.z, rows.offset)[np.arange(len(rows)), rows.y]
        assert_allclose(objective.log_probabilities(theta), np.log(own))
    scores, at = derivative(objective.log_probabilities, theta), objective.evaluate(theta)
    assert_allclose(rows.family_scores(family, theta), scores, atol=1e-9)
    assert_allclose(at.score, rows.weights @ scores, atol=1e-7)
    assert_allclose(at.hessian, derivative(lambda t: objective.evaluate(t, 1).score, theta), atol=1e-7)


@each_family
def test_log_derivatives_and_threshold_gradients(family):
    theta, rows = draw(family)
    arrays = rows.x, rows.z, rows.offset
    thresholds = family.thresholds(theta, *arrays).T
    logs, along, zero = family.log_derivatives(thresholds), np.cos(thresholds * 9), np.zeros(len(thresholds))
    first = derivative(lambda move: np.log(family.shares(thresholds + move[:, None])), zero)
    assert_allclose(logs.first, first.transpose(0, 2, 1), atol=1e-9)
    second = derivative(lambda s: family.log_derivatives(thresholds + s * along).first, np.zeros(1))[..., 0]
    assert_allclose(np.broadcast_to(logs.second(along), second.shape), second, atol=1e-8)
    gradients = derivative(lambda t: family.thresholds(t, *arrays).T, theta)
    assert_allclose(family.threshold_gradients(theta, *arrays), gradients, atol=1e-9)


@each_family
@pytest.mark.parametrize("by_level", [False, True])
def test_a_surface_gives_the_derivatives_in_x_and_theta(family, by_level):
    theta, rows = draw(family)
    weights = rows.weights * np.arange(1, 6)[:, None] if by_level else rows.weights
    dx = Tangent(np.array([1, 2]), np.vstack([np.ones(len(rows)), rows.x[:, 0]]))
    dz = Tangent(np.arange(len(family.scale_columns)), np.ones((len(family.scale_columns), 1)))

    def shares(theta, s=0.0):
        x, z = rows.x + s * np.vstack([0 * rows.weights, dx.rates]).T, None if rows.z is None else rows.z + s
        return family.probabilities(theta, x, z, rows.offset).T

    def rates(theta):
        return derivative(lambda s: shares(theta, s[0]), np.zeros(1), 1e-3)[..., 0]

    surface, jacobian = family.surface(theta, (rows.x, rows.z), rows.offset), derivative(shares, theta)
    assert_allclose(surface.gradient(weights), (weights[..., None] * jacobian).sum(axis=1), atol=1e-9)
    assert_allclose(surface.rates(dx, dz), rates(theta), atol=1e-10)
    value, gradient = surface.slope(weights, dx, dz)
    assert_allclose(value, (weights * rates(theta)).sum(axis=1), atol=1e-8)
    assert_allclose(gradient, derivative(lambda t: (weights * rates(t)).sum(axis=1), theta, 1e-3), atol=1e-6)
    for which, exact in {"prob": jacobian, "cumprob": jacobian.cumsum(axis=0)}.items():
        for k in range(5 * (which in family.predictions)):
            (positions, found), dense = surface.row_gradient(which, k), np.zeros((family.size, len(rows)))
            np.add.at(dense, positions, found)
            assert_allclose(dense.T, exact[k], atol=1e-9)


@each_family
def test_expected_information_is_the_variance_of_simulated_scores(family):
    if not family.is_likelihood:
        family = family.likelihoods[0][0]
    rows = draw(FAMILIES["scale"] if family.scale_columns else FAMILIES["ovr"], n=20_000)[1]
    theta = family.start(np.arange(1.0, len(family.levels) + 1)) + 0.05
    rows = replace(rows, y=family.simulate(np.random.default_rng(0), theta, rows.x, rows.z, rows.offset))
    scores, information = rows.family_scores(family, theta), rows.information(family, theta)
    scale = np.sqrt(np.outer(information.diagonal(), information.diagonal()))
    assert_allclose(scores.T * rows.weights @ scores / scale, information / scale, atol=0.08)


@each_family
def test_a_family_is_rebuilt_from_plain_values(family):
    state = family.state()
    json.dumps(state, default=np.ndarray.tolist)
    theta, rows = draw(family)
    rebuilt = Family.from_state(state)
    assert rebuilt.names == family.names
    assert_allclose(rebuilt.probabilities(theta, rows.x, rows.z), family.probabilities(theta, rows.x, rows.z))


@pytest.mark.parametrize("table", [[0, 1, 2, -1], [2, -1, 0], [1, 1, -1, 2, 1], [[1.0, 2, 0], [0, -1, 3]]], ids=str)
def test_a_parameter_map_pulls_by_its_jacobian(table):
    mapping, rng = ParameterMap(np.array(table), 3), np.random.default_rng(0)
    jacobian, hessian = derivative(mapping, rng.normal(size=3)), rng.normal(size=(len(table), len(table)))
    assert_allclose(mapping.matrix, jacobian, atol=1e-10)
    assert_allclose(mapping.pull(hessian[0]), hessian[0] @ mapping.matrix)
    assert_allclose(mapping.pull_hessian(hessian), mapping.matrix.T @ hessian @ mapping.matrix)


@dataclass(frozen=True, eq=False)
class SharedSlopes(Cumulative):
    """A binary model at each cut, all with the same slopes."""

    @cached_property
    def parts(self):
        laws = (IntervalLaw(0, (np.arange(5) > k).astype(np.int32), self.free, 0, self.centre) for k in range(4))
        return tuple(Part(law, ParameterMap(np.array([0, 1, 2, 3 + k]), 7)) for k, law in enumerate(laws))


def test_parts_that_share_a_parameter_add_their_scores():
    family = SharedSlopes(COLUMNS, LEVELS, CENTRE, FREE & False)
    theta, rows = draw(family)
    objective = Likelihood(family, rows)
    ((scores, _),) = objective.score_blocks(theta)
    assert_allclose(scores, derivative(objective.log_probabilities, theta), atol=1e-9)
    assert_allclose(
        objective.evaluate(theta).hessian, derivative(lambda t: objective.evaluate(t).score, theta), atol=1e-8
    )
    mixture = Mixture(rows, np.ones((30, 1)), np.array([0]), np.array([0]), np.zeros((1, 1, 30)), np.ones((1, 30)))
    assert rows.serves(family)
    assert not mixture.serves(family)
