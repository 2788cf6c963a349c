"""The density that the sampler explores. None of this needs PyMC."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from statsmodels.datasets import anes96

import statsmodels_agg.formula as smaf
from statsmodels_agg.estimation.bayes.calibration import Calibrated
from statsmodels_agg.estimation.bayes.posterior import Posterior, approximate_mode
from statsmodels_agg.estimation.bayes.prior import Prior, UserPrior
from statsmodels_agg.estimation.moments import column_moments

ANES = anes96.load_pandas().data.eval("PID = PID // 2")


def posterior_of(model, user=None):
    means, spreads = column_moments(model.dataset.representative)
    family = replace(model.family, centre=np.where(means == 1, 0, means)[: len(model.family.columns)])
    prior = Prior.weak(family, spreads, 0.0, user)
    start = family.start(model.facts.level_totals)
    return Posterior(approximate_mode(model.dataset.objective(family), start, prior), prior)


def test_density_is_likelihood_times_prior_times_jacobian():
    model = smaf.ologit("PID ~ age + educ", ANES, scale="income")
    posterior = posterior_of(model)
    scales = np.array([2.5, 2.5, 1.0]) / ANES[["age", "educ", "income"]].std(ddof=0)

    def gap(position):
        params = posterior.prior.family.to_params(posterior.theta(position))
        cuts = params[3:] - ANES[["age", "educ"]].mean() @ params[:2]
        prior = stats.norm(0, scales).logpdf(params[:3]).sum() + stats.t(3, 0, 10).logpdf(cuts).sum()
        return model.loglike(params) + prior + np.log(np.diff(cuts)).sum() - posterior.density(position)[0]

    first, *others = map(gap, 3 * np.random.default_rng(0).standard_normal((4, 6)))
    np.testing.assert_allclose(others, first, rtol=1e-12)


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit])
def test_gradient_and_whitening(build):
    model = build("PID ~ age + I(educ + 2000)", ANES)
    at = model.family.positions("cut", "intercept")[:2]
    wide = UserPrior(at, lambda values: (-(values @ values) / 2e6, -values / 1e6), np.zeros(2), np.full(2, 1e3))
    density, size = posterior_of(model, wide).density, model.family.size
    position, steps = np.random.default_rng(0).standard_normal(size), 1e-5 * np.eye(size)
    numerical = [(density(position + step)[0] - density(position - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(density(position)[1], numerical, atol=1e-6)
    np.testing.assert_allclose(density(position)[1], -position, atol=0.4)
    assert density(np.full(size, 1e300))[0] == -np.inf


def test_calibration_gives_the_sandwich_as_curvature():
    fit = smaf.ovrlogit("PID ~ age + educ", ANES).fit()
    at = Calibrated.of(fit.estimate, fit.covariance.matrix).evaluate(fit.theta)
    np.testing.assert_allclose(np.linalg.inv(-at.hessian), fit.covariance.matrix, rtol=1e-4, atol=1e-10)
    np.testing.assert_allclose(at.score, 0, atol=1e-6)
