"""The four tests and autofit, against R and against plain NumPy."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate
from tests import shared
from tests.shared import CASES, case_model, needs_shared

METHODS = ["wald", "lr", "score", "brant"]
FIGURES = ["statistic", "df", "pvalue"]
ignore_crossing = pytest.mark.filterwarnings("ignore:The curves cross")


def having(test):
    return pytest.mark.parametrize("name", [name for name, case in CASES.items() if (case["tests"] or {}).get(test)])


def fit(name):
    model, _, options = case_model(CASES[name])
    return model.fit(**options)


def assert_same(ours, theirs, name=""):
    """The wine data have levels of 5 and 7 rows, so their p-values are calibrated."""
    figures = FIGURES[:2] if name.startswith("wine") else FIGURES
    assert_allclose([getattr(ours, f) for f in figures], [theirs[f] for f in figures], rtol=1e-5, atol=1e-7)


@needs_shared
@having("score")
def test_score_and_null_tests_match_r(name):
    res, expected = fit(name), CASES[name]["tests"]
    assert_same(res.test_proportional_odds("score"), expected["score"], name)
    assert_allclose([res.llr, res.df_model, res.llr_pvalue], [expected["lr_vs_null"][f] for f in FIGURES], rtol=1e-6)


@needs_shared
@having("brant")
def test_brant_matches_r(name):
    test, expected = fit(name).test_proportional_odds("brant"), CASES[name]["tests"]["brant"]
    assert_same(test, expected["omnibus"])
    for term, figures in expected["by_term"].items():
        assert_same(test.by_term.loc[term], figures)


@needs_shared
@having("nominal_test")
def test_likelihood_ratio_by_term_matches_r(name):
    by_term = fit(name).test_proportional_odds("lr").by_term
    for term, figures in CASES[name]["tests"]["nominal_test"].items():
        assert_same(by_term.loc[term], figures, name)


@needs_shared
@ignore_crossing
@having("lr_vs_po")
def test_relaxed_models_match_r(name):
    case, res = CASES[name], fit(name)
    null = case_model(case | {"options": case["options"] | {"nonparallel": [], "scale": None}})[0].fit()
    statistic, pvalue, df = res.compare_lr_test(null)
    assert_same(pd.Series([statistic, df, pvalue], FIGURES), case["tests"]["lr_vs_po"])
    if not name.endswith("nonparallel"):
        return
    for either in (null, res):
        assert_same(either.test_proportional_odds("lr"), case["tests"]["lr_vs_po"])
        wald = either.test_proportional_odds("wald")
        assert_same(wald, case["tests"]["wald_vs_po"])
        for term, figures in case["tests"]["wald_by_term"].items():
            assert_same(wald.by_term.loc[term], figures)


def test_separation_points_to_the_score_test():
    res = smaf.ologit("rating ~ temp + contact", shared.read("wine.csv")).fit()
    tests = res.test_proportional_odds()
    assert list(tests) == ["lr", "score"]
    text = " ".join(str(tests).split())
    assert re.search(r"temp 3.17 3 0\.\d+ \(s\)", text)
    assert "The model with 'temp' free has no finite estimate" in text
    for method in ("wald", "brant"):
        with pytest.raises(sma.SeparationError, match="temp.*score"):
            res.test_proportional_odds(method)


def test_twelve_rows(twelve):
    test = smaf.ologit("y ~ x", twelve).fit().test_proportional_odds("lr")
    assert_allclose([test.statistic, test.df], [0.3611521, 1], atol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(test)).by_term.loc["x"], [test.statistic, 1, test.pvalue])


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    return simulate(900, 2, 4, seed=1).frame.assign(w=rng.integers(0, 4, 900), c=rng.integers(60, size=900))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_weights_equal_repeated_rows(method, link, frame):
    weighted = smaf.ologit("y ~ x0 + x1", frame, freq_weights="w", link=link).fit()
    repeated = smaf.ologit("y ~ x0 + x1", frame.loc[frame.index.repeat(frame.w)], link=link).fit()
    assert_allclose(*(res.test_proportional_odds(method).summary_frame() for res in (weighted, repeated)), rtol=1e-6)


def clustered(frame, **options):
    return smaf.ologit("y ~ x0 + x1", frame, **options).fit(cov_type="cluster", cov_kwds={"groups": "c"})


def assert_hotelling(test, deviation, influence, clusters):
    totals = pd.DataFrame(influence).groupby(clusters.to_numpy()).sum().to_numpy()
    statistic = deviation @ np.linalg.solve(60 * np.cov(totals.T), deviation)
    assert_allclose([test.statistic, test.pvalue], [statistic, stats.f.sf(statistic * 56 / (4 * 59), 4, 56)], rtol=1e-6)


def test_clustered_brant_is_a_stacked_sandwich(frame):
    fits = [Logit(frame.y > k, frame[["x0", "x1"]].assign(one=1.0)).fit(disp=False) for k in range(3)]
    influence = np.array([(f.model.score_obs(f.params.to_numpy()) @ f.cov_params().to_numpy())[:, :2] for f in fits])
    deviation = np.diff([f.params.iloc[:2] for f in fits], axis=0).ravel()
    assert_hotelling(
        clustered(frame).test_proportional_odds("brant"), deviation, np.hstack(np.diff(influence, axis=0)), frame.c
    )


@ignore_crossing
def test_clustered_wald_and_score_tests(frame):
    null, free = clustered(frame), clustered(frame, nonparallel=True)
    contrasts = np.c_[np.kron(np.eye(2), np.diff(np.eye(3), axis=0)), np.zeros((4, 3))]
    for method, params in (
        ("wald", free.params.to_numpy()),
        ("score", np.repeat(null.params, [3, 3, 1, 1, 1]).to_numpy()),
    ):
        influence = free.model.score_obs(params) @ np.linalg.inv(-free.model.hessian(params)) @ contrasts.T
        assert_hotelling(
            null.test_proportional_odds(method), contrasts @ params + influence.sum(axis=0), influence, frame.c
        )


def test_likelihood_ratio_is_refused_where_it_is_invalid(frame):
    for res in (clustered(frame), smaf.ologit("y ~ x0 + x1", frame, sampling_weights="w").fit()):
        with pytest.raises(sma.UnsupportedError, match="likelihood-ratio"):
            res.test_proportional_odds("lr")
        tests = res.test_proportional_odds()
        assert list(tests) == ["wald", "score", "brant"]
        assert "Likelihood ratio test not shown" in str(tests)


def test_partial_model_tests_its_parallel_terms(frame):
    partial, full = (smaf.ologit("y ~ x0 + x1", frame, nonparallel=free).fit() for free in (["x0"], True))
    tests = partial.test_proportional_odds()
    assert_allclose(tests["lr"].statistic, full.compare_lr_test(partial)[0])
    assert [list(test.by_term.index) for test in tests.values()] == [["x1"]] * 4
    assert_allclose([test.statistic for test in tests.values()], tests["lr"].statistic, rtol=0.5)


def test_score_test_counts_only_what_the_data_inform(frame):
    frame["d"] = ((frame.y < 2) & (frame.c < 20)) * 1
    assert smaf.ologit("y ~ x0 + d", frame).fit().test_proportional_odds("score").by_term.df.to_dict() == {
        "x0": 2,
        "d": 1,
    }


def test_models_without_the_assumption_refuse(frame):
    for res in (
        smaf.mnlogit("y ~ x0", frame).fit(),
        smaf.ologit("I(y > 1) ~ x0", frame).fit(),
        smaf.ologit("y ~ 1", frame).fit(),
    ):
        with pytest.raises(sma.UnsupportedError):
            res.test_proportional_odds("wald")


@needs_shared
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_autofit_finds_the_published_model(direction, capsys):
    """Williams (2006) frees yr89 and male, after constraining white, ed, prst and age in that order."""
    chosen = fit("ordwarm2_po_logit").autofit(direction=direction)
    steps = chosen.autofit_steps
    assert set(steps.index[steps.action == "free"]) == {"yr89", "male"}
    assert_allclose(chosen.params, fit("ordwarm2_partial").params, atol=1e-7)
    assert "Decision" in capsys.readouterr().out
    if direction == "backward":
        assert list(steps.index[:4]) == ["white", "ed", "prst", "age"]


def test_autofit_frees_the_term_that_differs_and_keeps_the_covariance():
    rng, n = np.random.default_rng(2), 5000
    frame = pd.DataFrame({"d": rng.integers(2, size=n), "x": rng.normal(size=n), "c": rng.integers(200, size=n)})
    frame["y"] = (rng.logistic(frame.x)[:, None] > np.where(frame.d.to_numpy()[:, None], [-2, 2], [-1, 1])).sum(axis=1)
    res = smaf.ologit("y ~ x + d", frame).fit(cov_type="cluster", cov_kwds={"groups": "c"})
    chosen = res.autofit(0.01, disp=False)
    assert list(chosen.params.index[:3]) == ["x", "d[0|1]", "d[1|2]"]
    assert chosen.cov_type == "cluster"
    assert list(res.params.index[:2]) == ["x", "d"]


def test_terms_frees_only_those_named(frame):
    res, partial = (smaf.ologit("y ~ x0 + x1", frame, nonparallel=free).fit() for free in ([], ["x1"]))
    whole, tests = res.test_proportional_odds(), res.test_proportional_odds(terms=["x1"])
    for method in ("lr", "score", "brant"):
        assert_allclose(tests[method].summary_frame(), whole[method].by_term.loc[["x1", "x1"]])
    expected = partial.wald_test("x1[0|1] = x1[1|2], x1[1|2] = x1[2|3]")
    assert_allclose([tests["wald"].statistic, tests["wald"].pvalue], [expected.statistic, expected.pvalue], rtol=1e-6)
    for terms, message in ((["x2"], "no term of the formula.*'x0'"), ("x1", "already non-parallel"), ([], "empty")):
        with pytest.raises(ValueError, match=message):
            partial.test_proportional_odds(terms=terms)


def test_tests_on_groups_print_the_f_that_they_use(frame):
    res = clustered(frame)
    po, wald, terms = res.test_proportional_odds("wald"), res.wald_test("x0 = 1, x1 = 0"), res.wald_test_terms()
    assert f"F(4, 56) = {po.fvalue:.2f}" in str(po)
    assert_allclose([po.pvalue, wald.pvalue], [stats.f.sf(po.fvalue, 4, 56), stats.f.sf(wald.fvalue, 2, 58)])
    assert_allclose(wald.fvalue, wald.statistic * 58 / (2 * 59))
    assert "F(2, 58)" in str(wald)
    assert "P>F" in str(terms)
    assert_allclose(terms.pvalues, res.pvalues[:2])


def test_use_t_false_gives_chi_squared_throughout(frame):
    res = smaf.ologit("y ~ x0 + x1", frame).fit(cov_type="cluster", cov_kwds={"groups": "c"}, use_t=False)
    for test in res.test_proportional_odds().values():
        assert_allclose(test.pvalue, stats.chi2.sf(test.statistic, 4))
    wald = res.wald_test("x0 = 1, x1 = 0")
    assert_allclose(wald.pvalue, stats.chi2.sf(wald.statistic, 2))
    assert_allclose(res.wald_test_terms().pvalues, res.pvalues[:2])


def test_autofit_with_many_terms_refits_a_shortlist():
    rng, n = np.random.default_rng(3), 6000
    frame = pd.DataFrame(rng.normal(size=(n, 24))).add_prefix("x")
    frame["y"] = np.digitize(0.3 * frame.x1 + rng.logistic(size=n) * np.exp(0.2 * frame.x7), [-1, 1])
    steps = smaf.ologit("y ~ " + " + ".join(frame.columns[:-1]), frame).fit().autofit(1e-4, disp=False).autofit_steps
    assert list(steps.index[steps.action == "free"]) == ["x7"]
    assert steps.test.value_counts().to_dict() == {"score": 20, "wald": 4}
