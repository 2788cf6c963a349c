"""Covariances, Wald and LR tests, profile intervals and the bootstrap."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.discrete_model import MNLogit

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from tests.shared import CASES, case_model, needs_shared

each_family = pytest.mark.parametrize("family", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit], ids=["ol", "mn", "ovr"])


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(0), 1000
    return simulate(n, 2, 3).frame.assign(
        g=rng.choice(list("abc"), n), w=rng.integers(1, 5, n), c=rng.integers(-25, 25, n), s=rng.integers(4, size=n)
    )


def test_multinomial_matches_statsmodels(frame):
    ours = smaf.mnlogit("y ~ x0 + x1", frame).fit()
    theirs = MNLogit(frame.y, np.c_[np.ones(1000), frame.x0, frame.x1]).fit(disp=False)
    for name in ("llf", "aic", "bic", "df_model", "df_resid", "nobs"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, err_msg=name)
    assert_allclose([ours.llnull, ours.prsquared], [theirs.llnull, theirs.prsquared], rtol=1e-6)
    assert_allclose(ours.slopes, theirs.params, rtol=1e-7)


@each_family
def test_sandwiches(family, frame):
    model = family("y ~ x0 + x1", frame)
    params = model.fit().params
    influence = pd.DataFrame(model.score_obs(params) @ np.linalg.inv(model.hessian(params)))
    by_cluster, nested = influence.groupby(frame.c).sum(), influence.groupby([frame.s, frame.c]).sum()
    expected = [
        ("HC0", None, influence.T @ influence),
        ("HC1", None, influence.T @ influence * 1000 / (1000 - params.size)),
        ("cluster", {"groups": "c"}, by_cluster.T @ by_cluster * 50 / 49),
        ("cluster", {"groups": "c", "use_correction": False}, by_cluster.T @ by_cluster),
        ("survey", {"strata": "s"}, sum(len(part) * part.cov() for _, part in influence.groupby(frame.s))),
        ("survey", {"groups": "c", "strata": "s"}, sum(len(part) * part.cov() for _, part in nested.groupby(level=0))),
    ]
    for cov_type, cov_kwds, matrix in expected:
        assert_allclose(model.fit(cov_type=cov_type, cov_kwds=cov_kwds).cov_params(), matrix, rtol=1e-5, atol=1e-10)


def test_invalid_covariances_are_refused(frame):
    model = smaf.ologit("y ~ x0", frame.assign(gap=frame.c.mask(frame.index == 9), alone=frame.index.isin([0])))
    with pytest.raises(ValueError, match="cov_type must be one of"):
        model.fit(cov_type="HC3")
    with pytest.raises(ValueError, match="'gap'.*missing value in row 9"):
        model.fit(cov_type="cluster", cov_kwds={"groups": "gap"})
    with pytest.raises(sma.UnsupportedError, match="Stratum True has a single"):
        model.fit(cov_type="survey", cov_kwds={"strata": "alone"})
    with pytest.raises(sma.UnsupportedError, match="sampling weights"):
        smaf.ologit("y ~ x0", frame, sampling_weights="w").fit(cov_type="nonrobust")


def test_one_vs_rest_is_no_likelihood(frame):
    full, small = smaf.ovrlogit("y ~ x0 + x1", frame).fit(), smaf.ovrlogit("y ~ x0", frame).fit()
    assert full.cov_type == "HC0"
    assert np.isnan([full.aic, full.bic, full.llr_pvalue]).all()
    with pytest.raises(sma.UnsupportedError, match="no likelihood"):
        full.compare_lr_test(small)


@each_family
@pytest.mark.parametrize("offset", [None, "x1"])
def test_null_model(family, offset, frame):
    res = family("y ~ x0 + g", frame, offset=offset, freq_weights="w").fit()
    assert_allclose(res.llnull, family("y ~ 1", frame, offset=offset, freq_weights="w").fit().llf, rtol=1e-12)


@each_family
def test_terms_are_tested_in_every_equation(family, frame):
    res = family("y ~ x0 + g", frame).fit()
    names = [name for name in res.params.index if name.startswith("g[")]
    statistic = res.params[names] @ np.linalg.solve(res.cov_params().loc[names, names], res.params[names])
    assert_allclose(res.wald_test_terms().table.loc["g"], [statistic, stats.chi2.sf(statistic, len(names)), len(names)])
    assert_allclose(res.wald_test(", ".join(f"{name} = 0" for name in names)).statistic, statistic)
    assert_allclose(res.t_test(f"{names[0]} = 0").pvalue, res.pvalues[names[0]])


def test_cluster_inference_uses_t_and_f(frame):
    res = smaf.ologit("y ~ x0 + g", frame).fit(cov_type="cluster", cov_kwds={"groups": "c"})
    assert_allclose(res.pvalues, 2 * stats.t.sf(np.abs(res.tvalues), 49))
    assert_allclose(res.wald_test("g[T.b] = 0").pvalue, res.pvalues["g[T.b]"])
    assert_allclose(res.f_test(np.eye(5)[:2]).pvalue, res.wald_test(np.eye(5)[:2]).pvalue)
    res.use_t = False
    assert_allclose(res.conf_int()[1], res.params + stats.norm.isf(0.025) * res.bse)


def test_likelihood_ratio_needs_nested_fits_of_the_same_rows(frame):
    full = smaf.ologit("y ~ x0 + x1", frame).fit()
    small = smaf.ologit("y ~ x0", frame).fit()
    assert_allclose(full.compare_lr_test(small)[::2], [2 * (full.llf - small.llf), 1])
    with pytest.raises(sma.UnsupportedError, match="different observations"):
        full.compare_lr_test(smaf.ologit("y ~ x0", frame.iloc[1:]).fit())
    with pytest.raises(sma.UnsupportedError, match="not nested"):
        full.compare_lr_test(smaf.ologit("y ~ x0", frame, link="probit").fit())
    with pytest.raises(sma.UnsupportedError, match="different likelihoods"):
        full.compare_lr_test(smaf.ologit("y ~ x0", sma.histogram("y ~ x0", frame, bins=8)).fit())
    with pytest.raises(ValueError, match="fewer parameters"):
        small.compare_lr_test(full)


@pytest.mark.parametrize("family", [smaf.ologit, smaf.mnlogit])
def test_nesting_is_judged_by_the_columns_values_and_not_their_names(family, frame):
    full = family("y ~ bs(x0, df=4) + x1", frame).fit()
    assert full.compare_lr_test(family("y ~ I(1e6 + 2 * x0 - x1)", frame).fit())[0] > 0
    with pytest.raises(sma.UnsupportedError, match=r"'np.exp\(x1\)', so they are not nested"):
        full.compare_lr_test(family("y ~ x0 + np.exp(x1)", frame).fit())
    assert full.compare_lr_test(family("y ~ x0", frame, offset="x1").fit())[0] > 0
    with pytest.raises(sma.UnsupportedError, match="'offset'"):
        full.compare_lr_test(family("y ~ x0", frame, offset="w").fit())


@needs_shared
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["profile_ci"]])
def test_profile_intervals_match_r(name):
    expected = CASES[name]["profile_ci"]
    intervals = case_model(CASES[name])[0].fit().conf_int(1 - expected["level"], method="profile")
    assert_allclose(intervals.loc[list(expected["bounds"])], list(expected["bounds"].values()), atol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cauchit"])
def test_profile_ends_are_where_the_likelihood_ratio_is_critical(link, twelve):
    res = smaf.ologit("y ~ x", twelve.assign(x=twelve.x + 1e6), link=link).fit()
    for end in res.conf_int(0.1, method="profile").loc["x"]:
        held = smaf.ologit("y ~ 1", twelve, offset=end * (twelve.x - 6), link=link).fit()
        assert_allclose(2 * (res.llf - held.llf), stats.chi2.isf(0.1, 1), rtol=1e-6)


@each_family
def test_bootstrap_treats_weights_as_repeated_rows(family, frame):
    res = family("y ~ x0", frame, freq_weights="w", offset="x1").fit(cov_type="HC0")
    mean, sd, draws = res.bootstrap(nrep=300, seed=0)
    assert draws.shape == (300, res.params.size)
    assert_allclose(sd, res.bse, rtol=0.15)
    assert (np.abs(mean - res.params) < 0.3 * res.bse).all()
    assert_allclose(res.bootstrap(nrep=5, seed=0)[2], draws.iloc[:5])


@pytest.mark.parametrize("cov_type", ["cluster", "survey"])
def test_bootstrap_resamples_groups(cov_type, frame):
    frame = frame.iloc[:150]
    copies = frame.loc[frame.index.repeat(6)].reset_index(names="person")
    cov_kwds = {"groups": "person"} | ({"strata": "s"} if cov_type == "survey" else {})
    res = smaf.ologit("y ~ x0", copies, sampling_weights="w", link="probit").fit(cov_type=cov_type, cov_kwds=cov_kwds)
    assert_allclose(res.bootstrap(nrep=400, seed=1)[1], res.bse, rtol=0.15)


def test_bootstrap_reports_failures_and_progress(twelve, capsys):
    with pytest.warns(sma.ModelWarning, match="of 100 bootstrap samples have no finite estimate"):
        _, sd, draws = smaf.ologit("y ~ x", twelve).fit().bootstrap(seed=0, disp=True)
    assert_allclose(sd, draws.dropna().std())
    assert "Bootstrap" in capsys.readouterr().err


def test_removing_data_leaves_the_model_and_the_tables(frame):
    model = smaf.ologit("y ~ x0 + g", frame, offset="x1")
    res, twin = model.fit(), model.fit()
    res.remove_data()
    assert res.model.exog is None
    assert_allclose([res.llnull, res.wald_test("x0").statistic], [twin.llnull, twin.wald_test("x0").statistic])
    assert_allclose(res.predict(frame), twin.predict())
    with pytest.raises(sma.UnsupportedError, match="removed"):
        res.test_proportional_odds("lr")
