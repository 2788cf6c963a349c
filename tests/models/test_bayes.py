"""Posteriors against quadrature, importance sampling and the large-sample limit."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.datasets import anes96
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from tests import oracle
from tests.shared import read

pm = pytest.importorskip("pymc")

ANES = anes96.load_pandas().data.eval("PID = PID // 2")
SHORT = {"draws": 400, "tune": 150, "chains": 2, "seed": 0}


def assert_close(posterior, means, sds):
    np.testing.assert_allclose((posterior.params - means) / sds, 0, atol=0.25)
    np.testing.assert_allclose(posterior.bse, sds, rtol=0.15)


@pytest.fixture(scope="module")
def posterior():
    return smaf.ologit("PID ~ age + I(educ + 1e6) + I(selfLR * 1e9)", ANES).fit_bayes(**SHORT)


def test_large_sample_limit_on_badly_scaled_columns(posterior):
    fit = posterior.model.fit()
    assert_close(posterior, fit.params, fit.bse)
    np.testing.assert_allclose((posterior.conf_int() - fit.conf_int()).div(fit.bse, axis=0), 0, atol=0.5)
    assert (np.diff(posterior.draws.filter(like="cut[")) > 0).all()
    assert posterior.converged


def test_results(posterior):
    rows = ANES.head(3)
    each = [posterior.model.predict(draw, rows) for draw in posterior.draws.to_numpy()]
    np.testing.assert_allclose(posterior.predict(rows), np.mean(each, axis=0))
    assert posterior.idata.posterior["params"].sel(parameter="age").shape == (2, 400)
    text = str(posterior.summary())
    assert all(word in text for word in ("R-hat", "ESS bulk", "Divergences", "Priors"))
    loaded = pickle.loads(pickle.dumps(posterior))
    loaded.remove_data()
    pd.testing.assert_frame_equal(loaded.predict(rows), posterior.predict(rows))
    assert str(loaded.summary()) == text


def test_given_priors_against_importance_sampling():
    frame, levels = read("ologit.csv"), ["unlikely", "somewhat likely", "very likely"]
    priors = {"slopes": pm.Normal.dist(0, 1), "pared": pm.Normal.dist(0, 0.2), "cuts": pm.Normal.dist(0, 2)}
    ours = smaf.ologit("apply ~ pared + public + gpa", frame, levels=levels).fit_bayes(priors=priors, **SHORT)

    # The weights correct any proposal that is wide enough, so taking it from our draws does not favour them.
    proposal = stats.multivariate_t(ours.params, 1.5 * ours.draws.cov(), df=5, seed=0)
    draws = proposal.rvs(20_000)
    draws = draws[draws[:, 3] < draws[:, 4]]
    columns = ["pared", "public", "gpa"]
    rows = {name: frame[name].to_numpy() for name in columns} | {"y": frame["apply"].map(levels.index).to_numpy()}
    points = pd.DataFrame(draws, columns=[*columns, "cut[0|1]", "cut[1|2]"]).to_dict("records")
    log_density = np.array([oracle.row_loglikes("ologit", point, rows, columns, 3).sum() for point in points])
    log_density += stats.norm(0, [0.2, 1, 1, 2, 2]).logpdf(draws).sum(axis=1)
    shares = special.softmax(log_density - proposal.logpdf(draws))
    assert 1 / (shares @ shares) > 5_000
    means = shares @ draws
    assert_close(ours, means, np.sqrt(shares @ (draws - means) ** 2))


def test_separation_against_quadrature():
    frame = pd.DataFrame({"x": np.arange(10.0), "y": np.arange(10) // 5})
    with pytest.warns(sma.ModelWarning, match="say little about 'x'"):
        posterior = smaf.ologit("y ~ x", frame).fit_bayes(**SHORT | {"draws": 1000, "target_accept": 0.95})
    x = frame["x"].to_numpy() - 4.5
    slope, cut = np.meshgrid(np.linspace(-2, 6, 300), np.linspace(-12, 12, 300))
    log_density = special.log_expit(np.sign(x) * (slope[..., None] * x - cut[..., None])).sum(axis=-1)
    shares = special.softmax(log_density + stats.norm(0, 2.5 / x.std()).logpdf(slope) + stats.t(3, 0, 10).logpdf(cut))
    grid = np.array([slope, cut + 4.5 * slope])
    means = (shares * grid).sum(axis=(1, 2))
    assert_close(posterior, means, np.sqrt((shares * grid**2).sum(axis=(1, 2)) - means**2))


@pytest.mark.parametrize(
    ("build", "options", "fit_options"),
    [
        (smaf.mnlogit, {}, {}),
        (smaf.ologit, {"nonparallel": ["educ"], "link": "probit", "offset": 50 + ANES["vote"]}, {}),
        (smaf.ovrlogit, {}, {}),
        (smaf.ologit, {"sampling_weights": 1e3 * ANES["income"] ** 2}, {}),
        (smaf.ologit, {}, {"cov_type": "cluster", "cov_kwds": {"groups": "income"}}),
    ],
    ids=["multinomial", "partial", "one-vs-rest", "survey", "cluster"],
)
def test_the_spread_is_that_of_the_valid_covariance(build, options, fit_options):
    model = build("PID ~ educ + age", ANES, **options)
    fit, posterior = model.fit(**fit_options), model.fit_bayes(**fit_options, **SHORT)
    assert_close(posterior, fit.params, fit.bse)
    assert np.abs(posterior.draws.corr() - fit.cov_params() / np.outer(fit.bse, fit.bse)).max(axis=None) < 0.2
    assert any("calibrated" in note for note in posterior.notes) == (fit.cov_type != "nonrobust")


def test_seed_and_too_few_draws():
    model = smaf.ologit("PID ~ age", ANES)
    with pytest.warns(ConvergenceWarning, match="effective sample size"):
        first, again, other = (model.fit_bayes(draws=10, tune=10, chains=1, seed=seed) for seed in (1, 1, 2))
    assert first.draws.equals(again.draws)
    assert not first.draws.equals(other.draws)
    assert not first.converged


def test_refusals():
    model = smaf.ologit("PID ~ age + educ", ANES)
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        model.fit_bayes(priors={"agee": pm.Normal.dist(0, 1)})
    with pytest.raises(TypeError, match="continuous PyMC distribution"):
        model.fit_bayes(priors={"age": 3.0})
    with pytest.raises(ValueError, match="proper"):
        model.fit_bayes(priors={"age": pm.Flat.dist()})
    with pytest.raises(sma.UnsupportedError, match="singular"):
        model.fit_bayes(cov_type="cluster", cov_kwds={"groups": "vote"})
    with pytest.raises(sma.UnsupportedError, match="no likelihood"):
        smaf.ovrlogit("PID ~ age", ANES).fit_bayes(cov_type="nonrobust")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(ImportError, match=r"statsmodels_agg\[bayes\]"):
        smaf.ologit("PID ~ age", ANES).fit_bayes()
