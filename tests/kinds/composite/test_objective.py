"""The composite objective against plain implementations of its formulas."""

import itertools

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from statsmodels_agg.likelihood.composite.links import blurred

FORMS = ("integrate", "rescale", "independent", "ignore")
CDFS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": stats.gumbel_l.cdf,
    "loglog": stats.gumbel_r.cdf,
    "cauchit": stats.cauchy.cdf,
}


def plain_probability(x, inside, points, intercept, slopes, omitted):
    """P(event | x_I = points) for one binary logit, written as in the paper."""
    inside = list(inside)
    outside = [j for j in range(x.shape[1]) if j not in inside]
    mean, covariance = x.mean(0), np.cov(x.T, bias=True)
    if omitted == "ignore":
        return special.expit(intercept + points @ slopes[inside])
    if omitted == "independent":
        covariance = np.diag(covariance.diagonal())
    cross = covariance[np.ix_(inside, outside)]
    a = np.linalg.solve(covariance[np.ix_(inside, inside)], cross)
    variance = slopes[outside] @ (covariance[np.ix_(outside, outside)] - cross.T @ a) @ slopes[outside]
    index = intercept + slopes[outside] @ (mean[outside] - a.T @ mean[inside])
    index = index + points @ (slopes[inside] + a @ slopes[outside])
    if omitted != "integrate":
        return special.expit(index / np.sqrt(1 + 3 * variance / np.pi**2))
    z, shares = special.roots_hermitenorm(60)
    return special.expit(index[..., None] + np.sqrt(variance) * z) @ shares / shares.sum()


def plain_composite(x, y, edges, order, omitted):
    """Return the one-vs-rest objective on uniform bins (or on the values, without edges), and its equations."""
    levels = [1] if y.max() == 1 else range(y.max() + 1)
    u, w = special.roots_sh_legendre(16)
    margins = []
    for inside in itertools.combinations(range(x.shape[1]), order):
        if edges is None:
            margins.append((inside, x[:, None, inside], np.ones(1), np.eye(y.max() + 1)[y]))
            continue
        counts = np.stack([np.histogramdd(x[y == k][:, inside], [edges] * order)[0].ravel() for k in np.unique(y)], 1)
        bins = np.array(list(itertools.product(range(len(edges) - 1), repeat=order)))[:, None]
        points = edges[bins] + np.diff(edges)[bins] * np.array(list(itertools.product(u, repeat=order)))
        margins.append((inside, points, np.prod(list(itertools.product(w, repeat=order)), axis=1), counts))

    def objective(params):
        total = 0.0
        for k, own in zip(levels, params.reshape(len(levels), -1), strict=True):
            for inside, points, shares, counts in margins:
                p = plain_probability(x, inside, points, own[0], own[1:], omitted) @ shares
                total += counts[:, k] @ np.log(p) + (counts.sum(1) - counts[:, k]) @ np.log1p(-p)
        return total

    return objective


@pytest.mark.parametrize("omitted", FORMS)
@pytest.mark.parametrize(("order", "binned"), [(1, True), (2, True), (1, False), (2, False)])
def test_value_matches_the_formulas(omitted, order, binned):
    data = simulate(600, 3, 3, ordered=False, seed=2)
    frame = data.frame.assign(x1=data.frame.x1 + 0.5)
    edges = np.linspace(-5, 5, 7) if binned else None
    bins = dict.fromkeys(["x0", "x1", "x2"], edges) if binned else None
    margins = sma.marginal_histograms(data.formula, frame, bins=bins, order=order)
    model = smaf.ovrlogit(data.formula, margins, within="uniform", omitted=omitted)
    params = np.random.default_rng(0).uniform(-1, 1, 12)
    expected = plain_composite(frame.iloc[:, :3].to_numpy(), data.y, edges, order, omitted)(params)
    assert model.loglike(params) == pytest.approx(expected, rel=1e-9)


def test_the_papers_estimator_maximises_the_papers_formula():
    data = simulate(5000, 4, 2, seed=5)
    edges = np.linspace(-5, 5, 13)
    objective = plain_composite(data.x, data.y, edges, 1, "rescale")
    expected = optimize.minimize(lambda p: -objective(p) / 5000, np.zeros(5), jac="3-point", tol=1e-10).x
    bins = dict.fromkeys(data.frame.columns[:4], edges)
    from_rows = sma.CompositeOvR.from_formula(data.formula, data.frame, bins=bins).fit()
    ready = sma.CompositeOvR.from_formula(data.formula, sma.marginal_histograms(data.formula, data.frame, bins=bins))
    np.testing.assert_allclose(from_rows.params, expected, atol=1e-6)
    np.testing.assert_allclose(ready.fit().params, from_rows.params)
    assert from_rows.diagnostics["distance_from_smooth"] > 0.5


@pytest.mark.parametrize("link", CDFS)
@pytest.mark.parametrize("spread", [0.0, 0.3, 1.0, 3.0, 12.0])
def test_integrated_link_matches_quadrature(link, spread):
    t = np.array([-6.0, -1.0, 0.4, 2.5])
    found = blurred("integrate", link, t[None], np.array([spread**2]))
    expected = [
        integrate.quad(lambda z, a=a: CDFS[link](a + spread * z) * stats.norm.pdf(z), -9, 9, epsabs=1e-13, limit=200)[0]
        for a in t
    ]
    np.testing.assert_allclose(found.cdf[0], expected, atol=1e-9)
    np.testing.assert_allclose(found.cdf + found.sf, 1.0, atol=1e-14)


def test_each_cut_adjusts_as_a_binary_logit_does():
    data = simulate(400, 3, 4, seed=3)
    model = smaf.ologit(data.formula, sma.marginal_histograms(data.formula, data.frame, bins=None), nonparallel=True)
    slopes, cuts = data.slopes[:, None] + np.array([0.0, 0.05, -0.05]), np.array([-2.0, 0.1, 2.0])
    expected = 0.0
    for j in range(3):
        above = [
            plain_probability(data.x, [j], data.x[:, [j]], -c, b, "integrate")
            for c, b in zip(cuts, slopes.T, strict=True)
        ]
        expected += np.log(-np.diff([np.ones(400), *above, np.zeros(400)], axis=0)[data.y, np.arange(400)]).sum()
    assert model.loglike(np.append(slopes, cuts)) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("build", "options"),
    [(smaf.ologit, {"link": link, "nonparallel": ["x", "g"]}) for link in CDFS]
    + [(build, {"omitted": omitted}) for build in (smaf.ologit, smaf.ovrlogit) for omitted in FORMS]
    + [(smaf.ologit, {"omitted": "rescale", "link": "cloglog"})],
)
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_match_differences(mixed, build, options, order):
    formula = "y ~ x * d + z + g"
    model = build(formula, sma.marginal_histograms(formula, mixed[:2000], bins=4, order=order), **options)
    rng, family = np.random.default_rng(1), model.family
    params = family.start(model.facts.level_totals) + rng.uniform(-0.02, 0.02, family.size)
    params[family.slope_positions] += rng.uniform(-0.5, 0.5, len(family.columns))
    step = 1e-5 * rng.standard_normal(family.size)
    assert model.loglike(params + step) - model.loglike(params - step) == pytest.approx(
        2 * model.score(params) @ step, rel=1e-6
    )
    change = model.score(params + step) - model.score(params - step)
    np.testing.assert_allclose(change, 2 * model.hessian(params) @ step, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("build", [smaf.ologit, smaf.ovrlogit])
@pytest.mark.parametrize("order", [1, 2])
class TestOneFullMargin:
    @pytest.mark.parametrize("omitted", FORMS)
    def test_equals_the_joint_histogram(self, build, order, omitted):
        data = simulate(5000, order, 3, seed=4)
        margins = sma.marginal_histograms(data.formula, data.frame, bins=8, order=order)
        ours = build(data.formula, margins, within="uniform", omitted=omitted).fit()
        joint = build(data.formula, sma.histogram(data.formula, data.frame, bins=8), within="uniform").fit()
        np.testing.assert_allclose(ours.params, joint.params, atol=1e-7)
        assert ours.llf == pytest.approx(joint.llf, rel=1e-9)

    def test_is_near_the_smooth_joint_histogram(self, build, order):
        data = simulate(20_000, order, 3, seed=4)
        ours = build(data.formula, sma.marginal_histograms(data.formula, data.frame, bins=12, order=order)).fit()
        joint = build(data.formula, sma.histogram(data.formula, data.frame, bins=12)).fit()
        assert ((ours.params - joint.params).abs() < 0.15 * joint.bse).all()

    def test_unbinned_equals_the_rows_with_their_sandwich(self, build, order, cpu_variant):
        # With no more rows than replicates, each replicate is one row's influence.
        data = simulate(250, order, 3, seed=4)
        ours = build(data.formula, sma.marginal_histograms(data.formula, data.frame, bins=None, order=order)).fit()
        rows = build(data.formula, data.frame).fit(cov_type="HC0")
        np.testing.assert_allclose(ours.params, rows.params, atol=1e-8)
        np.testing.assert_allclose(ours.bse, rows.bse, rtol=1e-4)
        assert ours.llnull == pytest.approx(rows.llnull)


def test_order_statistics_are_exact_rows():
    data = simulate(101, 1, 2, seed=6)
    x, y = data.x[:, 0], data.y
    breaks = np.sort(x)[[25, 50, 75]]
    edges = np.array([x.min(), *breaks, x.max()])
    bins = np.searchsorted(breaks, x)
    a, b = 0.2, 0.9
    means = np.diff(np.logaddexp(0, a + b * edges)) / (b * np.diff(edges))
    p = np.where(np.isin(x, breaks), special.expit(a + b * x), means[bins])
    model = sma.CompositeOvR.from_formula(data.formula, data.frame, bins=4, edges="order")
    assert model.loglike([a, b]) == pytest.approx(np.log(np.where(y == 1, p, 1 - p)).sum(), rel=1e-10)
