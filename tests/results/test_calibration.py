"""Tests of proportional odds where the chi-squared limit fails. benchmarks/proportional_odds_size.py has the grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.proportional_odds_size import DESIGNS, SATISFACTION, Design, pvalues
from statsmodels_agg.inference import null_distribution
from statsmodels_agg.inference.rao_scott import rao_scott_test
from statsmodels_agg.inference.simulation import Simulator, sequential_pvalue
from tests.shared import CASES, case_model, needs_shared

THIN = Design(200, (30, 30, 3, 37), "nb")
pytestmark = pytest.mark.filterwarnings("ignore:The curves cross")


@pytest.fixture(autouse=True)
def few_replicates(monkeypatch):
    monkeypatch.setattr(null_distribution, "_BUDGET", 0.0)


@pytest.mark.parametrize("law", [stats.chi2(3), stats.lognorm(1.5)])
def test_sequential_pvalues_are_uniform_whatever_the_law(law):
    draws = law.rvs((4000, 40), random_state=0)
    pvalues = np.array([sequential_pvalue(row[0], row[1:]) for row in draws])
    for level in (0.025, 0.05, 0.1, 0.5):
        assert abs((pvalues <= level).mean() - level) < 3 * np.sqrt(level / 4000)
    assert sequential_pvalue(1e4, draws[0]) < 1e-6
    assert np.isnan(sequential_pvalue(1.0, [np.nan] * 50))


def test_draws_hold_thin_counts_and_follow_the_model():
    res = THIN.fit(0)
    rows = res.model.dataset.exact_rows
    simulator = Simulator.of(res.family, res.theta, rows, res.facts.level_totals)
    draws = [simulator.draw(replicate) for replicate in range(400)]
    assert {tuple(np.bincount(draw.y, draw.weights)) for draw in draws} == {tuple(res.facts.level_totals)}
    means = np.mean([np.bincount(draw.y, draw.x[:, 0]) for draw in draws], axis=0) / res.facts.level_totals
    shares = res.predict().to_numpy()
    assert_allclose(means, rows.x[:, 0] @ shares / shares.sum(axis=0), atol=0.06)


def test_a_large_design_is_stood_for_by_few_rows_with_its_rare_ones():
    frame = Design(30_000, (1, 1, 1), "nn").frame(0, 0).assign(rare=lambda f: (f.index % 2500 == 0) * 1.0)
    res = smaf.ologit("y ~ x0 + x1 + rare", frame).fit()
    simulator = Simulator.of(res.family, res.theta, res.model.dataset.exact_rows, res.facts.level_totals)
    assert simulator.counts.size < 1200
    assert simulator.counts @ simulator.patterns.x[:, 2] == 12
    assert simulator.counts.sum() == pytest.approx(30_000, rel=0.03)
    assert res.test_proportional_odds("lr").references.tolist() == ["simulated", "chi2", "chi2", "simulated"]


def test_the_answer_depends_on_the_data_alone():
    frame = THIN.frame(1, 0).assign(k=lambda f: 1 + f.index % 2)
    repeated = frame.loc[frame.index.repeat(frame.k)].sample(frac=1, random_state=0).assign(x0=lambda f: 1e6 * f.x0 + 5)
    fits = [smaf.ologit("y ~ x0 + x1", frame, freq_weights="k").fit(), smaf.ologit("y ~ x0 + x1", repeated).fit()]
    first, again, other = (fit.test_proportional_odds() for fit in (fits[0], *fits))
    assert first["lr"].reference == "simulated"
    assert first.summary_frame().equals(again.summary_frame())
    assert_allclose(first.summary_frame(), other.summary_frame(), rtol=1e-4)
    assert fits[0].test_proportional_odds("lr").by_term.equals(first["lr"].by_term)


@needs_shared
@pytest.mark.parametrize(
    "name", [n for n, case in CASES.items() if "score_expected_information" in (case["tests"] or {})]
)
def test_expected_information_statistic_matches_r(name):
    model, _, options = case_model(CASES[name])
    null = model.fit(**options).test_proportional_odds("score")._null
    expected = CASES[name]["tests"]["score_expected_information"]["statistic"]
    assert_allclose(null._expected.statistic(null.tested), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("design", "method", "draws"),
    [
        (Design(300, SATISFACTION, "nnn"), "score", 150),
        (Design(300, SATISFACTION, "nn"), "lr", 40),
        (Design(300, SATISFACTION, "nnnc", 30), "score", 100),
        (Design(300, SATISFACTION, "nnb", weights="outcome"), "score", 100),
    ],
)
def test_true_nulls_are_seldom_rejected(design, method, draws):
    """The chi-squared limit rejects a quarter or more of these."""
    pvalues = np.array([design.fit(seed).test_proportional_odds(method).pvalue for seed in range(draws)])
    assert (pvalues < 0.05).sum() <= stats.binom.isf(0.002, draws, 0.05)
    assert abs(pvalues.mean() - 0.5) < 1 / np.sqrt(draws)


@pytest.mark.parametrize("name", ["0-10 scale", "30 clusters, 0-10 scale", "weights, 0-10 scale"])
def test_a_false_null_is_rejected_and_autofit_frees_its_term(name, capsys):
    res = DESIGNS[name].fit(0, departure=12)
    assert res.test_proportional_odds("score").pvalue < 0.01
    steps = res.autofit(0.01, direction="backward").autofit_steps
    assert steps.loc["x0", "action"] != "parallel"
    assert steps.loc["x0", "test"] == "score"
    assert "search went forward" in " ".join(capsys.readouterr().out.split())


def test_rao_scott_is_the_f_test_for_one_constraint():
    totals = np.random.default_rng(0).normal(0.1, 1, (400, 1)) / 10
    variance = 400 * np.cov(totals.T).reshape(1, 1)
    expected = special.fdtrc(1, 399, totals.sum() ** 2 / variance[0, 0])
    assert_allclose(rao_scott_test(totals.sum(axis=0), variance, 399, totals).pvalue, expected, rtol=0.02)


def test_a_dummy_over_many_levels_is_calibrated_where_its_limit_would_reject_too_often():
    rng, found = np.random.default_rng(0), []
    for _ in range(250):
        frame = pd.DataFrame({"y": rng.integers(15, size=330), "b": np.arange(330) % 2})
        test = smaf.ologit("y ~ b", frame).fit().test_proportional_odds("score")
        found.append([test.pvalue, stats.chi2.sf(test.statistic, test.df)])
    ours, limit = (np.array(found) < 0.05).mean(axis=0)
    assert 0.02 < ours < 0.08 < limit


@pytest.mark.parametrize(
    "design", [Design(1500, (45, 5, 50), "r", weights="uneven"), Design(600, (50, 0.7, 50), "n", 40)]
)
def test_one_constraint_that_rests_on_a_few_rows_can_still_be_rejected(design):
    found = pvalues(design, 300, ["score"])["score"][:, 0]
    assert np.isfinite(found).sum() > 280
    assert 0.02 < np.mean(found < 0.05) < 0.08


def test_brant_is_refused_where_a_dummy_may_miss_the_only_middle_level():
    res = Design(300, (45, 5, 50), "r").fit(0)
    with pytest.raises(sma.UnsupportedError, match="more rows in the thin levels"):
        res.test_proportional_odds("brant")


def test_few_clusters_still_get_tests_by_term():
    res = Design(3000, (1, 1, 1, 1), "nnnnnb", 10).fit(0)
    tests = res.test_proportional_odds()
    assert np.isnan(tests["wald"].pvalue)
    assert "covariance's rank" in tests["wald"].refusal
    assert tests["score"].reference == "rao-scott"
    assert all(test.by_term.pvalue.between(0, 1).all() for test in tests.values())
    assert "No Wald test of proportional odds" in " ".join(sma.summary_table(res, proportional_odds="wald").notes)


def test_calibration_is_stated_in_tests_and_tables(monkeypatch):
    res = THIN.fit(1)
    assert "(s) is simulated from the fitted model" in " ".join(str(res.test_proportional_odds("lr")).split())
    assert any("calibrated" in note for note in sma.summary_table(res).notes)
    monkeypatch.setattr("statsmodels_agg.results.tables.foot._TEST_SECONDS", 0.0)
    assert any("would take long" in note for note in sma.summary_table(res).notes)
    assert "score chi2" in sma.summary_table(res, proportional_odds="score").as_text()


@pytest.mark.parametrize("function", [smaf.aclogit, smaf.crlogit])
def test_other_ordered_families(function):
    frame = THIN.frame(1, 0)
    null, free = (function("y ~ x0 + x1", frame, nonparallel=free).fit() for free in ([], True))
    tests = null.test_proportional_odds()
    assert list(tests.refused) == ["brant"]
    assert_allclose(tests["lr"].statistic, free.compare_lr_test(null)[0])
    assert "Tests of parallel slopes" in str(tests)
    assert pd.Series([test.pvalue for test in tests.values()]).between(0, 1).all()


def test_the_repair_of_two_way_clusters_does_not_silence_the_score_test():
    """With the repair counted, the median p-value of these true nulls would be above 0.8."""
    rng, n, pvalues = np.random.default_rng(0), 800, []
    for _ in range(40):
        frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
        frame["y"] = np.digitize(rng.logistic(0.3 * frame.a), np.linspace(-2, 2, 7))
        frame["i"], frame["t"] = rng.integers(30, size=(2, n))
        res = smaf.ologit("y ~ a + b + c + d", frame).fit(cov_type="cluster", cov_kwds={"groups": ["i", "t"]})
        pvalues.append(res.test_proportional_odds("score").pvalue)
    assert 0.3 < np.median(pvalues) < 0.7
