"""Tables in which some counts are known only to lie in a range."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multinomial
from statsmodels.tools.numdiff import approx_fprime

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.suppressed import DESIGNS, EVEN, draw
from statsmodels_agg.likelihood.row_totals import TotalPosterior
from statsmodels_agg.likelihood.suppressed import Fillings, Pattern

LEVELS = ["y0", "y1", "y2", "y3"]
SMALL = {"suppressed": (1, 4)}


@pytest.fixture(scope="module")
def tables():
    return draw(np.random.default_rng(0), *DESIGNS["small table"])


@pytest.fixture(scope="module")
def fit(tables):
    return smaf.ologit(tables[2], tables[0], **SMALL).fit()


def test_fillings_equal_an_enumeration():
    p, shown, counts = np.array([0.1, 0.25, 0.05]), 7, np.arange(1.0, 5)
    fillings = Fillings.of(Pattern(np.array([0]), np.array([[0, 1, 2]]), np.array([7.0])), counts, np.log(p))
    cells = np.array(list(product(counts, repeat=3)))
    chances = np.array([multinomial.pmf([*n, shown], n.sum() + shown, [*p, 0.6]) for n in cells]) / 0.6**shown
    by_total = np.bincount(cells.sum(axis=1).astype(int), chances)[3:]
    assert_allclose(np.exp(fillings.window.log_likelihoods[0]), by_total)
    moments = fillings.moments(TotalPosterior(by_total[None] / by_total.sum(), np.zeros((1, 10, 1))))
    assert_allclose(moments.means[0], np.average(cells, axis=0, weights=chances))
    assert_allclose(moments.covariance[0], np.cov(cells.T, aweights=chances, bias=True), atol=1e-12)


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.crlogit])
def test_derivatives(tables, model):
    fit = model(tables[2], tables[0], **SMALL).fit()
    model, point = fit.model, fit.params.to_numpy() + 0.05
    assert_allclose(model.score(point), approx_fprime(point, model.loglike, 1e-4, centered=True), atol=1e-3)
    assert_allclose(model.hessian(point), approx_fprime(point, model.score, 1e-4, centered=True), atol=1e-3)


@pytest.mark.parametrize("design", [(600, "two kinds", 10, EVEN, (1, 4), False), DESIGNS["brackets"]])
def test_the_fit_is_near_that_of_the_whole_table(design):
    printed, full, formula = draw(np.random.default_rng(1), *design)
    fit, whole = (smaf.ologit(formula, table, **SMALL).fit() for table in (printed, full))
    assert ((fit.params - whole.params) / fit.bse).abs().max() < 1
    assert 1 < (fit.bse / whole.bse).mean() < 1.2
    assert_allclose(fit.get_margeff().margeff, whole.get_margeff().margeff, atol=0.01)
    smaller = smaf.ologit(formula.removesuffix(" + d"), printed, **SMALL).fit()
    assert fit.compare_lr_test(smaller)[0] == pytest.approx(fit.tvalues["d"] ** 2, rel=0.15)


def test_a_range_of_one_count_is_that_count(tables):
    printed, _, formula = tables
    for count in (0, 3):
        ours = smaf.ovrlogit(formula, printed, suppressed=(count, count)).fit()
        assert_allclose(ours.params, smaf.ovrlogit(formula, printed.fillna(count)).fit().params)


@pytest.mark.parametrize("mark", ["<20", "<= 5", "\u22645"])
def test_a_mark_that_admits_more_than_the_range_is_refused(tables, tmp_path, mark):
    printed, _, formula = tables
    marked = printed.astype(object).fillna({"y0": mark})
    marked.to_csv(tmp_path / "table.csv", index=False)
    for source in (marked, tmp_path / "table.csv"):
        with pytest.raises(ValueError, match=f"'y0' have '{mark}', but suppressed=.1, 4. allows at most 4"):
            smaf.ologit(formula, source, **SMALL)


def test_every_spelling_gives_one_fit(tables, fit, tmp_path):
    printed, _, formula = tables
    long = printed.melt(["x", "d"], LEVELS, "y", "n")
    marked = printed.astype(object).fillna({"y0": "<5", "y1": "(D)", "y2": "x", "y3": "*"})
    marked[LEVELS] = marked[LEVELS].mask(printed[LEVELS] == 0, "\u2013")
    marked.to_csv(tmp_path / "table.csv", index=False)
    inside = formula.replace(")", ', suppressed=(1, 4), zero="-")')
    fit.save(tmp_path / "fit")
    for model in (
        smaf.ologit(inside, marked),
        smaf.ologit(inside, tmp_path / "table.csv"),
        sma.CumulativeLogit(printed[LEVELS], printed[["x", "d"]], **SMALL),
        smaf.ologit("y ~ x + d", long, freq_weights="n", levels=LEVELS, **SMALL),
        smaf.ologit(
            "y ~ x + d", long[long.n != 0].sample(frac=1, random_state=0), freq_weights="n", levels=LEVELS, **SMALL
        ),
        sma.load(tmp_path / "fit").model,
    ):
        assert_allclose((other := model.fit()).params, fit.params, atol=1e-6)
        assert_allclose(other.bse, fit.bse, rtol=1e-4)


def test_rows_that_share_their_covariates(tables):
    wide = smaf.ologit("counts(y0, y1, y2, y3) ~ d", tables[0], **SMALL).fit()
    long = tables[0].melt(["x", "d"], LEVELS, "y", "n")
    options = {"freq_weights": "n", "levels": LEVELS, **SMALL}
    for table in (long, long.sort_values(["x", "y"])):
        assert_allclose(smaf.ologit("y ~ d", table, **options).fit().params, wide.params, atol=1e-6)
    with pytest.raises(ValueError, match="cannot be told apart"):
        smaf.ologit("y ~ d", long.sample(frac=1, random_state=0), **options)


def test_what_follows_the_fit(tables, fit):
    printed, full, formula = tables
    assert fit.predict().index.equals(printed.index)
    text = " ".join(fit.summary().as_text().split())
    assert f"{printed[LEVELS].isna().sum().sum()} cells are suppressed" in text and "symbolic" not in text
    statistics = [fit.test_proportional_odds(method).statistic for method in ("score", "wald", "lr")]
    assert np.ptp(statistics) < 0.5
    assert_allclose(fit.conf_int(method="profile"), fit.conf_int(), atol=0.03)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": printed.index}}
    assert_allclose(fit.model.fit(**clustered).bse, smaf.ologit(formula, full).fit(**clustered).bse, rtol=0.4)


def test_what_needs_every_count_is_refused(tables, fit):
    printed, _, formula = tables
    inside, grouped = formula.replace(")", ", suppressed=(1, 4))"), printed.assign(g=printed.index % 4)
    for call in (
        lambda: fit.model.fit(cov_type="HC0"),
        lambda: fit.model.fit(bias_reduction=True),
        lambda: fit.model.fit_regularized(alpha=0.1),
        lambda: fit.bootstrap(5),
        lambda: fit.test_proportional_odds("brant"),
        lambda: smaf.ovrlogit(inside, printed),
        lambda: smaf.ologit(inside, printed, sampling_weights=printed.d + 1),
        lambda: smaf.ologit(f"{inside} + (1 | g)", grouped),
        lambda: smaf.ologit(f"{inside} | g", grouped),
        lambda: smaf.feologit(inside, grouped, groups="g"),
        lambda: sma.histogram(inside, printed),
    ):
        with pytest.raises(sma.UnsupportedError, match=r"(?i)suppressed|every count"):
            call()


def test_a_missing_frequency_weight_is_never_dropped():
    table = pd.DataFrame({"y": [0, 1, 0, 1, 1], "x": [0, 0, 1, 1, np.nan], "n": [5, np.nan, 7, 9, np.nan]})
    with pytest.raises(ValueError, match=r"freq_weights \('n'\) is empty or withheld in row 1.*suppressed="):
        smaf.ologit("y ~ x", table, freq_weights="n")
    assert smaf.ologit("y ~ x", table.fillna({"n": pd.Series({1: 2})}), freq_weights="n").facts.n_dropped == 1


@pytest.mark.parametrize("limits", [4, (4, 1), (-1, 4), (1, 4.5), (1, np.inf), (1, 1000), "1-4"])
def test_bad_ranges(tables, limits):
    with pytest.raises(ValueError, match="suppressed"):
        smaf.ologit(tables[2], tables[0], suppressed=limits)
