"""Pseudo R-squared, classification, residuals, the rows used and the tests of fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.kinds.scan import extract
from statsmodels_agg.kinds.streamed.dataset import StreamedDataset


def simulated(n=1500, seed=0, bend=0.0):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.normal(size=n), "a": rng.integers(2, size=n), "g": rng.choice(list("pqr"), n)})
    df["id"] = rng.integers(60, size=n)
    latent = df.x + 0.5 * df.a + bend * df.x**2 + rng.logistic(size=n)
    df["y"] = np.searchsorted([-1, 0.2, 1.5], latent)
    lo = np.clip(np.floor(df.x), -3, 2)
    df = df.assign(b=(df.y > 1) * 1, f=rng.integers(1, 4, n), w=rng.uniform(0.5, 3, n), lo=lo, hi=lo + 1)
    return df.assign(**{f"r{j}": df.w * rng.poisson(1, 60)[df.id] for j in range(12)})


DATA = simulated()


def figures(res):
    tests = [res.test_goodness_of_fit(m) for m in ["hosmer-lemeshow", "lipsitz"][: 1 + res.family.ordered]]
    parts = [[t.statistic, t.df, t.pvalue, *t.table.to_numpy().ravel()] for t in tests]
    return np.concatenate([res.fit_statistics(), res.pred_table().to_numpy().ravel(), *parts])


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit, smaf.aclogit, smaf.crlogit])
def test_two_levels_agree_with_statsmodels(model):
    res, x, y = model("b ~ x + a", DATA).fit(), sm.add_constant(DATA[["x", "a"]]), DATA.b
    logit, glm = sm.Logit(y, x).fit(disp=False), sm.GLM(y, x, sm.families.Binomial()).fit()
    p, index = logit.predict(), logit.fittedvalues
    expected = {
        "mcf": logit.prsquared,
        "mcfadden_adj": 1 - (logit.llf - 3) / logit.llnull,
        "cs": glm.pseudo_rsquared(),
        "Nagelkerke": glm.pseudo_rsquared() / (1 - np.exp(2 * logit.llnull / len(y))),
        "McKelvey-Zavoina": index.var() / (index.var() + np.pi**2 / 3),
        "count": np.mean((p > 0.5) == y),
        "count_adj": 1 - np.mean((p > 0.5) != y) / min(y.mean(), 1 - y.mean()),
        "tjur": p[y == 1].mean() - p[y == 0].mean(),
        "efron": 1 - np.mean((y - p) ** 2) / y.var(ddof=0),
    }
    assert_allclose([res.pseudo_rsquared(kind) for kind in expected], list(expected.values()), rtol=1e-6)
    assert res.pseudo_rsquared() == res.statistic("cox_snell") == res.fit_statistics()["cox_snell"]
    assert_allclose(res.pred_table(), logit.pred_table())
    assert_allclose(res.pred_table(0.3), logit.pred_table(0.3))
    assert_allclose(res.resid_prob, y - p, atol=1e-8)


def test_ordered_residuals_and_table_agree_with_ordered_model():
    res = smaf.ologit("y ~ x + a", DATA).fit()
    other = OrderedModel(DATA.y, DATA[["x", "a"]], distr="logit").fit(method="newton", disp=False)
    assert_allclose(res.resid_prob, other.resid_prob, atol=1e-5)
    table = pd.crosstab(DATA.y, other.predict().argmax(axis=1)).reindex(columns=range(4), fill_value=0)
    assert_allclose(res.pred_table(), table)


def test_an_interval_regression_of_exact_values_has_the_r_squared_of_least_squares():
    res, ols = smaf.intreg("binned(x, x) ~ y", DATA).fit(), sm.OLS(DATA.x, sm.add_constant(DATA.y)).fit()
    assert res.pseudo_rsquared("mckelvey_zavoina") == pytest.approx(ols.rsquared, rel=1e-3)
    for call in (res.pseudo_rsquared, res.pred_table, res.test_goodness_of_fit):
        with pytest.raises(sma.UnsupportedError, match="probabilit"):
            call()


def test_the_latent_variance_counts_scale_effects():
    res = smaf.ologit("y ~ x", DATA, scale="a", link="probit").fit()
    explained, noise = (res.params["x"] * DATA.x).var(), np.exp(2 * res.params["scale[a]"] * DATA.a).mean()
    assert res.pseudo_rsquared("mckelvey_zavoina") == pytest.approx(explained / (explained + noise))


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.aclogit, smaf.crlogit])
def test_with_few_patterns_the_test_is_pearsons(model):
    df = DATA.assign(v=np.digitize(DATA.x, [-0.7, 0, 0.7]))
    res = model("y ~ v", df).fit()
    observed, expected = pd.crosstab(df.v, df.y).to_numpy(), res.predict().groupby(df.v).sum().to_numpy()
    test = res.test_goodness_of_fit(groups=40)
    assert test.df == 12 - res.params.size
    assert test.statistic == pytest.approx(((observed - expected) ** 2 / expected).sum())
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, test.df))
    assert "Hosmer-Lemeshow" in repr(test)
    assert_allclose(test.table.groupby("level")["observed"].sum(), observed.sum(axis=0))


@pytest.mark.parametrize("method", ["hosmer-lemeshow", "lipsitz"])
def test_two_levels_give_the_score_test_for_the_groups(method):
    df = DATA.assign(v=np.digitize(DATA.x, [-1, -0.5, 0, 0.5, 1]))
    glm = sm.GLM(df.b, sm.add_constant(df.v), sm.families.Binomial()).fit()
    expected = glm.score_test(exog_extra=pd.get_dummies(df.v).to_numpy(float)[:, 2:])
    test = smaf.ologit("b ~ v", df).fit().test_goodness_of_fit(method, groups=30)
    assert (test.statistic, test.df) == (pytest.approx(np.squeeze(expected[0]), rel=1e-5), 4)


def test_a_bend_is_found_and_the_base_level_does_not_matter():
    df = simulated(3000, bend=0.4)
    for method in ("hosmer-lemeshow", "lipsitz"):
        assert smaf.ologit("y ~ x + a", df).fit().test_goodness_of_fit(method).pvalue < 1e-6
        assert smaf.ologit("y ~ x + I(x**2) + a", df).fit().test_goodness_of_fit(method).pvalue > 0.01
    one, other = (smaf.mnlogit("y ~ x + a", df, levels=own).fit() for own in ([0, 1, 2, 3], [2, 0, 3, 1]))
    assert one.statistic("gof_pvalue") == pytest.approx(other.statistic("gof_pvalue"), rel=1e-5, abs=0)


@pytest.mark.parametrize("clustered", [False, True])
def test_the_pvalues_of_true_models_are_uniform(clustered):
    rng, df, pvalues = np.random.default_rng(1), DATA.assign(x=DATA.x + DATA.id / 20), []
    for _ in range(80):
        normal = (rng.normal(size=60)[df.id] * clustered + rng.normal(size=len(df))) / np.sqrt(1 + clustered)
        df["y"] = np.searchsorted([0, 2, 2.05], df.x + special.logit(special.ndtr(normal)))
        options = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}} if clustered else {}
        pvalues.append(smaf.ologit("y ~ x + a", df).fit(**options).test_goodness_of_fit().pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


@pytest.mark.parametrize("options", [{}, {"sampling_weights": "w"}])
@pytest.mark.parametrize(("model", "outcome"), [(smaf.ologit, "y"), (smaf.mnlogit, "y"), (smaf.ologit, "b")])
def test_frequency_weights_equal_repeated_rows(model, outcome, options):
    weighted = model(f"{outcome} ~ x + g", DATA, freq_weights="f", **options).fit()
    repeated = model(f"{outcome} ~ x + g", DATA.loc[DATA.index.repeat(DATA.f)], **options).fit()
    assert_allclose(figures(weighted), figures(repeated), rtol=1e-6, atol=1e-7)


def test_the_scale_of_sampling_weights_does_not_matter():
    fits = [smaf.ologit("y ~ x + a", DATA, sampling_weights=DATA.w * scale).fit() for scale in (1, 5000)]
    for name in ("gof_pvalue", "cox_snell", "nagelkerke", "mckelvey_zavoina", "count_adj"):
        assert fits[0].statistic(name) == pytest.approx(fits[1].statistic(name))


def test_a_table_of_counts_equals_its_rows():
    df = DATA.assign(v=DATA.x.round())
    table = pd.crosstab([df.v, df.a], df.y).add_prefix("n").reset_index()
    res = smaf.ologit("counts(n0, n1, n2, n3) ~ v + a", table, subset="v > -2").fit()
    assert_allclose(figures(res), figures(smaf.ologit("y ~ v + a", df, subset="v > -2").fit()), rtol=1e-6, atol=1e-7)
    assert res.rows_used.equals(table.v > -2)
    hidden = table.assign(**{name: table[name].mask(table[name].between(1, 4)) for name in ("n0", "n1", "n2", "n3")})
    res = smaf.ologit("counts(n0, n1, n2, n3, suppressed=(1, 4)) ~ v + a", hidden).fit()
    assert res.rows_used.all()
    for call in (res.pseudo_rsquared, res.pred_table, res.test_goodness_of_fit):
        with pytest.raises(sma.UnsupportedError, match="suppressed"):
            call()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov_kwds": {"groups": "id"}},
        {"cov_kwds": {"strata": "g"}},
        {"cov_type": "replicate", "cov_kwds": {"weights": [f"r{j}" for j in range(12)], "method": "bootstrap"}},
    ],
)
def test_a_streamed_file_equals_the_frame(options, tmp_path, monkeypatch):
    df = DATA.assign(x=DATA.x.mask(DATA.index % 50 == 0))
    for i in range(3):
        df[500 * i : 500 * (i + 1)].to_csv(tmp_path / f"{i}.csv", index=False)
    monkeypatch.setattr(extract, "SMALL_CELLS", 0)
    weights = {"sampling_weights": "w"} if options else {}
    ours, theirs = (smaf.ologit("y ~ x + a", data, **weights).fit(**options) for data in (str(tmp_path / "*.csv"), df))
    assert isinstance(ours.model.dataset, StreamedDataset)
    assert_allclose(figures(ours), figures(theirs), rtol=1e-6, atol=1e-7)
    assert ours.rows_used.equals(theirs.rows_used)
    pd.testing.assert_series_equal(ours.resid_prob, theirs.resid_prob, atol=1e-7)


def test_the_rows_used_line_up_with_the_frame(tmp_path):
    df = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0), f=DATA.f - 1).set_index("g")
    res = smaf.ologit("y ~ x", df, freq_weights="f", subset="a == 1").fit()
    expected = df.x.notna() & (df.f > 0) & (df.a == 1)
    res.save(tmp_path / "fit")
    for own in (res, sma.load(tmp_path / "fit")):
        assert own.rows_used.equals(expected)
        assert own.resid_prob.index.equals(df.index[expected])


@pytest.mark.parametrize("formula", ["y ~ x + (1 | id)", "y ~ x | id", "y ~ binned(lo, hi) + a"])
def test_other_fits_are_judged_by_their_own_predictions(formula):
    df = DATA.assign(y=DATA.y.where(DATA.id != 3, 0))
    res = smaf.ologit(formula, df, freq_weights="f").fit()
    p, used = res.predict().to_numpy(), df[res.rows_used]
    assert used.f.sum() == res.nobs
    assert res.pseudo_rsquared("count") == pytest.approx(np.average(p.argmax(axis=1) == used.y, weights=used.f))
    assert_allclose(res.resid_prob, (p * np.sign(used.y.to_numpy()[:, None] - np.arange(4))).sum(axis=1), atol=1e-8)
    for call in (res.test_goodness_of_fit, lambda: res.pseudo_rsquared("mckelvey_zavoina")):
        with pytest.raises(sma.UnsupportedError, match=r"effects|exact rows"):
            call()


def test_a_penalised_fit_classifies_and_shows_itself():
    res = smaf.mnlogit("y ~ x + a", DATA).fit_regularized(alpha=0.01)
    assert res.pred_table().to_numpy().trace() == (res.predict().idxmax(axis=1) == DATA.y).sum()
    assert res._repr_html_() == res.summary().as_html()


def test_a_table_shows_the_measures_that_each_fit_has():
    fits = [smaf.ologit("y ~ x", DATA).fit(), smaf.ologit("y ~ x + (1 | id)", DATA).fit(), sm.OLS(DATA.y, DATA.x).fit()]
    table = sma.summary_table(fits, statistics=["nagelkerke", "count", "gof_pvalue"])
    rows = {row[0]: row[1:] for row in table.data}
    assert rows["Nagelkerke's R-squared"] == [f"{fits[0].pseudo_rsquared('nagelkerke'):.3f}", "", ""]
    assert list(map(bool, rows["Count R-squared"])) == [True, True, False]
    assert rows["Hosmer-Lemeshow p-value"][0] == f"{fits[0].test_goodness_of_fit().pvalue:.3f}"


def test_refusals_give_their_reasons():
    ordered, nominal = smaf.ologit("y ~ x", DATA).fit(), smaf.mnlogit("y ~ x", DATA).fit()
    rest, panel = smaf.ovrlogit("y ~ x", DATA).fit(), smaf.feologit("y ~ x", DATA, groups="id").fit()
    binned = smaf.ologit("y ~ x", sma.histogram("y ~ x", DATA)).fit()
    refused = {
        "saturated": smaf.mnlogit("y ~ g", DATA).fit().test_goodness_of_fit,
        "nothing to test": smaf.ologit("y ~ 1", DATA).fit().test_goodness_of_fit,
        "Two-way": ordered.model.fit(cov_type="cluster", cov_kwds={"groups": ["id", "g"]}).test_goodness_of_fit,
        "too few for": ordered.model.fit(cov_type="cluster", cov_kwds={"groups": "g"}).test_goodness_of_fit,
        "One-vs-rest": rest.test_goodness_of_fit,
        "true likelihood": rest.pseudo_rsquared,
        "Lipsitz": lambda: nominal.test_goodness_of_fit("lipsitz"),
        "ordered model": lambda: nominal.resid_prob,
        "one latent": lambda: nominal.pseudo_rsquared("mckelvey_zavoina"),
        "two levels": lambda: ordered.pseudo_rsquared("tjur"),
        "1,000 cells": lambda: ordered.test_goodness_of_fit(groups=10**9),
        "Conditioning": panel.pred_table,
        "A summary": binned.pred_table,
        "which rows": lambda: binned.rows_used,
    }
    for reason, call in refused.items():
        with pytest.raises(sma.UnsupportedError, match=reason):
            call()
    assert "cox_snell" in binned.fit_statistics()
    assert np.isnan(binned.statistic("count"))
    for call in (lambda: ordered.pred_table(0.5), lambda: ordered.test_goodness_of_fit(groups=2.5)):
        with pytest.raises(ValueError, match=r"threshold|whole number"):
            call()
