import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import SHAPES, distance, simulate
from tests import oracle, shared

MODELS = pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit], ids=["ologit", "mn", "ovr"])
WITHIN = pytest.mark.parametrize("within", ["smooth", "uniform"])


def assert_same_fit(first, second, rtol=1e-7):
    assert_allclose(first.params, second.params, rtol=rtol, atol=1e-9)
    assert_allclose(first.bse, second.bse, rtol=rtol)
    assert_allclose([first.llf, first.llnull, first.nobs], [second.llf, second.llnull, second.nobs], rtol=rtol)


@MODELS
@pytest.mark.parametrize("formula", ["y ~ x * g + z", "y ~ x * z + I(x**2)"])
@pytest.mark.parametrize("options", [{}, {"min_count": 40}, {"min_count": {0: 9, 1: 1, 2: 30}}, {"per_class": True}])
def test_uniform_likelihood_is_the_mean_over_each_bin(rows, model, formula, options):
    rows = rows[:3000]
    table = sma.histogram(formula, rows, bins=5, **options)
    exact, frame = model(formula, rows).fit(), table.to_frame()
    own, means = np.eye(3, dtype=bool)[frame.y], 0
    which = {"which": "binary"} if model is smaf.ovrlogit else {}
    for (u, a), (v, b) in itertools.product(np.transpose(special.roots_sh_legendre(7)), repeat=2):
        at = frame.assign(x=frame.x_lo + u * (frame.x_hi - frame.x_lo), z=frame.z_lo + v * (frame.z_hi - frame.z_lo))
        means += a * b * exact.predict(at, **which).to_numpy()
    expected = frame["count"] @ np.log(np.where(own, means, 1 - means if which else 1)).sum(axis=1)
    assert model(formula, table, within="uniform").loglike(exact.params) == pytest.approx(expected, rel=1e-6)


@MODELS
@WITHIN
def test_derivatives(rows, model, within):
    built = model("y ~ x + z", sma.histogram("y ~ x + z", rows[:2000], bins=4, min_count=30), within=within)
    params = built.fit().params.to_numpy() + 0.05
    assert_allclose(built.score(params), oracle.derivative(built.loglike, params), rtol=1e-5, atol=1e-5)
    assert_allclose(built.hessian(params), oracle.derivative(built.score, params), rtol=1e-5, atol=1e-5)
    assert_allclose(built.score_obs(params).sum(axis=0), built.score(params))


@MODELS
@WITHIN
@pytest.mark.parametrize("options", [{"bins": 500}, {"min_count": np.inf}])
@pytest.mark.parametrize("weights", [{}, {"sampling_weights": "s", "freq_weights": "w"}])
def test_exact_values_give_the_fit_on_the_rows(rows, model, within, options, weights):
    rows, formula, given = rows.round({"x": 1}), "y ~ x * g + I(x**2) + c", {"offset": "o", **weights}
    table = sma.histogram(formula, rows, **options, **given)
    assert_same_fit(model(formula, table, within=within).fit(), model(formula, rows, **given).fit())


@pytest.mark.parametrize("options", [{"bins": 500}, {"min_count": np.inf}])
def test_exact_values_give_the_rows_tests_of_proportional_odds(rows, options):
    rows = rows.round({"x": 1})
    fits = [smaf.ologit("y ~ x + g", data).fit() for data in (sma.histogram("y ~ x + g", rows, **options), rows)]
    assert_allclose(*(fit.test_proportional_odds().summary_frame() for fit in fits), rtol=1e-5)


def test_smooth_bins_that_hold_one_value_each_give_the_fit_on_the_rows(rows):
    table = sma.histogram("y ~ c", rows, bins={"c": np.arange(-0.7, 6)})
    assert_same_fit(smaf.ologit("y ~ c", table).fit(), smaf.ologit("y ~ c", rows).fit())


@WITHIN
def test_very_narrow_bins_give_the_fit_on_the_rows(rows, within):
    table = sma.histogram(
        "y ~ x + z", rows[:500], bins={"x": np.linspace(-5, 5, 10**5), "z": np.linspace(0, 20, 10**5)}
    )
    assert (
        distance(smaf.ologit("y ~ x + z", table, within=within).fit(), smaf.ologit("y ~ x + z", rows[:500]).fit())
        < 1e-3
    )


@MODELS
@WITHIN
def test_weights_are_repeated_rows(rows, model, within):
    tables = [
        sma.histogram("y ~ x + z + g", data, bins=6, min_count=9, freq_weights=weights)
        for data, weights in [(rows, "w"), (rows.loc[rows.index.repeat(rows.w)], None)]
    ]
    assert_same_fit(*(model("y ~ x + z + g", table, within=within).fit(cov_type="HC1") for table in tables))


@WITHIN
@pytest.mark.parametrize("edges", ["balanced", "equal", "quantile"])
def test_units_change_no_z_statistic(rows, within, edges):
    moved = rows.assign(x=rows.x + 1e6, z=rows.z * 1e9, c=rows.c + 1e6)
    tables = [sma.histogram("y ~ x + z + c", data, edges=edges) for data in (rows, moved)]
    assert_allclose(*(smaf.ologit("y ~ x + z + c", t, within=within).fit().tvalues[:3] for t in tables), rtol=1e-6)


@MODELS
@pytest.mark.parametrize("formula", ["x * g + c", "x * z", "x + I(x**2) + np.log(z)", "bs(z, df=4) + x + I(x > 0)"])
def test_default_is_close_to_the_rows(rows, model, formula):
    fits = [model(f"y ~ {formula}", data).fit() for data in (sma.histogram(f"y ~ {formula}", rows), rows)]
    assert ((fits[0].params - fits[1].params).abs() / fits[0].bse).max() < 1.5


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("d", [3, 5])
def test_smooth_bins_remove_the_bias_that_a_uniform_fit_reports(shape, d):
    data = simulate(200_000, d, 4, shape=shape, seed=d)
    table, exact = sma.histogram(data.formula, data.frame, bins=8), smaf.ologit(data.formula, data.frame).fit()
    smooth, uniform = (smaf.ologit(data.formula, table, within=within).fit() for within in ("smooth", "uniform"))
    assert distance(smooth, exact) < 1 < 8 < distance(uniform, exact)
    assert uniform.diagnostics["distance_from_smooth"] == pytest.approx(distance(smooth, uniform), rel=0.05)
    assert smooth.diagnostics["sensitivity"] < 0.8
    assert "Another plausible density" in str(smooth.summary())


def test_errors_widen_with_the_doubt_about_the_density():
    data = simulate(300_000, 3, 5, shape="lognormal", rho=0.6)
    fit = smaf.ologit(data.formula, sma.histogram(data.formula, data.frame, bins=3, edges="quantile")).fit()
    naive = np.sqrt(np.linalg.inv(-fit.model.hessian(fit.params)).diagonal())
    assert (fit.bse / naive).max() == pytest.approx(np.hypot(1, fit.diagnostics["sensitivity"]), rel=1e-4)
    assert fit.diagnostics["sensitivity"] > 1


def test_a_stray_value_does_not_swamp_its_bin(rows):
    rows = rows.assign(z=np.append(rows.z[:-1], 1e7), y=np.append(rows.y[:-1], 0))
    fits = [smaf.ologit("y ~ x + z", data).fit() for data in (sma.histogram("y ~ x + z", rows), rows)]
    assert distance(*fits) < 0.5
    assert [note.split()[0] for note in fits[0].notes if "far values" in note] == ["z"]


def test_sampling_weights_give_survey_errors(rows):
    options = {"sampling_weights": "s", "offset": "o", "subset": rows.c > 0}
    fit = smaf.ologit("y ~ x + z", sma.histogram("y ~ x + z", rows, **options)).fit()
    exact = smaf.ologit("y ~ x + z", rows, **options).fit()
    assert distance(fit, exact) < 0.5
    assert_allclose(fit.bse, exact.bse, rtol=0.04)


def test_fewer_terms_use_the_margin_and_compare_on_the_same_bins(rows):
    rows = rows.assign(v=rows.x + np.random.default_rng(0).normal(0, 0.3, len(rows)))
    table = sma.histogram("y ~ x + v + g", rows, bins=5, min_count=5)
    small = smaf.ologit("y ~ x", table).fit()
    assert_same_fit(small, smaf.ologit("y ~ x", sma.histogram("y ~ x", rows, bins=5, min_count=5)).fit())
    full = smaf.ologit("y ~ x + v", table).fit()
    assert full.compare_lr_test(small)[0] == pytest.approx(full.tvalues["v"] ** 2, rel=0.1, abs=0.05)
    assert smaf.ologit("y ~ 1", table).fit().llf == pytest.approx(small.llnull)


@pytest.mark.parametrize("method", ["wald", "lr", "score", "brant"])
def test_proportional_odds_as_on_the_rows(method):
    data = simulate(20_000, 2, 4, shape="skew")
    fits = [smaf.ologit(data.formula, d).fit() for d in (sma.histogram(data.formula, data.frame), data.frame)]
    ours, exact = (fit.test_proportional_odds(method) for fit in fits)
    assert (ours.df, ours.statistic) == (exact.df, pytest.approx(exact.statistic, abs=1.5))


def test_a_test_that_uniform_bins_would_distort_is_refused():
    data = simulate(20_000, 3, 5, shape="lognormal")
    fit = smaf.ologit(data.formula, sma.histogram(data.formula, data.frame, bins=6, edges="quantile"), within="uniform")
    with pytest.raises(sma.UnsupportedError, match="within='smooth'"):
        fit.fit().test_proportional_odds("lr")


def test_a_test_that_uniform_bins_would_distort_a_little_comes_with_a_warning():
    data = simulate(1500, 3, 5, shape="lognormal")
    fit = smaf.ologit(data.formula, sma.histogram(data.formula, data.frame, bins=6, edges="quantile"), within="uniform")
    with pytest.warns(sma.ModelWarning, match="distort"):
        assert fit.fit().test_proportional_odds("lr").df == 9


@pytest.mark.parametrize("options", [{"per_class": True}, {"min_count": {0: 16, 1: 16, 2: 16}}])
def test_treating_levels_apart_gives_errors_but_no_tests(rows, options):
    fit = smaf.ologit("y ~ x + z", sma.histogram("y ~ x + z", rows, **options), within="uniform").fit()
    assert (fit.bse > 0).all()
    with pytest.raises(sma.UnsupportedError, match="invent effects"):
        fit.test_proportional_odds("wald")


@pytest.mark.parametrize(
    ("formula", "building", "fitting", "message"),
    [
        ("y ~ x + z", {"bins": {"x": 1}}, {}, "one bin of 'x'"),
        ("y ~ x + I(x**2) + I(x**3)", {"bins": 3}, {}, "too few bins"),
        ("y ~ x", {"per_class": True}, {}, "edges that all levels share"),
        ("y ~ x + z", {}, {"scale": "z"}, "'z' is binned"),
        ("y ~ x + I((x - x.mean())**2)", {}, {}, "sma.aggregate"),
        ("y ~ x + np.sqrt(x - x.min())", {}, {}, "sma.aggregate"),
        ("y ~ x + I(x * (g == 'a'))", {}, {}, "sma.aggregate"),
        ("y ~ binned(x, x + 1)", {}, {}, "binned"),
    ],
)
def test_refusals(rows, formula, building, fitting, message):
    with pytest.raises(sma.UnsupportedError, match=message):
        smaf.ologit(formula, sma.histogram(formula, rows, **building), **fitting).fit()


@MODELS
@WITHIN
@pytest.mark.parametrize("column", ["2 * x", "x - z + c"])
def test_collinear_columns_are_named(rows, model, within, column):
    table = sma.histogram("y ~ x + z + c + v", rows.eval(f"v = {column}"), bins=6)
    with pytest.raises(sma.CollinearityError, match=r"'x'.*'v'"):
        model("y ~ x + z + c + v", table, within=within).fit()
    assert model("y ~ x + z + c + v", table, within=within).fit_regularized(alpha=0.01, L1_wt=0).params.notna().all()


@WITHIN
@pytest.mark.parametrize("n", [200, 20_000])
def test_separation_inside_a_bin_is_reported(rows, within, n):
    table = sma.histogram("y ~ x + z", rows.assign(y=rows.x > 0.1)[:n])
    with pytest.raises((sma.SeparationError, sma.UnsupportedError), match=r"(?i)(?=.*separation).*'x'"):
        smaf.ologit("y ~ x + z", table, within=within).fit()


def test_a_filled_variable_beside_its_flag(rows):
    formula, rows = "y ~ I(x.fillna(0)) + I(x.isna())", rows.assign(x=rows.x.where(rows.c > 0))
    assert distance(*(smaf.ologit(formula, data).fit() for data in (sma.histogram(formula, rows), rows))) < 0.5


def test_links_scale_and_penalties(rows):
    table = sma.histogram("y ~ x + g", rows)
    assert distance(*(smaf.ologit("y ~ x", data, link="probit", scale="g").fit() for data in (table, rows))) < 0.7
    fits = [smaf.ologit("y ~ x + g", data, link="probit").fit_regularized(alpha=0.02) for data in (table, rows)]
    assert_allclose(fits[0].params, fits[1].params, atol=0.01)


@pytest.mark.parametrize("formula", ["y ~ x * g + C(c)", "y ~ np.log(z) + I(-x / 10)", "y ~ x + c + I(c > 0)"])
def test_average_effects_as_on_the_rows(rows, formula):
    ours, exact = (
        smaf.ologit(formula, d).fit().get_margeff() for d in (sma.histogram(formula, rows, min_count=2), rows)
    )
    assert np.abs((ours.margeff - exact.margeff) / exact.margeff_se).max() < 0.7


@pytest.mark.parametrize("term", ["np.abs(x)", "np.maximum(x, 0)", "I(x > 0)"])
def test_a_term_that_leaves_its_own_values_alone_is_not_taken_for_its_variable(rows, term):
    fit = smaf.ologit(f"y ~ {term}", sma.histogram(f"y ~ {term}", rows)).fit()
    with pytest.raises(sma.UnsupportedError, match="not 'x' itself"):
        fit.get_margeff()


def test_flights():
    frame, formula = shared.read("flights.csv.gz"), "y ~ dep_delay + distance + sched_hour"
    frame["y"] = pd.cut(frame.arr_delay, [-np.inf, 0, 15, 60, np.inf], labels=False)
    assert distance(*(smaf.ologit(formula, data).fit() for data in (sma.histogram(formula, frame), frame))) < 1.5
    with pytest.raises(sma.UnsupportedError, match="too wide"):
        smaf.ologit(formula, sma.histogram(formula, frame, bins=3, edges="quantile")).fit()
    proxy = "y ~ distance + air_time"
    with pytest.raises(sma.UnsupportedError, match="Try bins=56"):
        smaf.ologit(proxy, sma.histogram(proxy, frame)).fit()
    finer, rows = (smaf.ologit(proxy, data).fit() for data in (sma.histogram(proxy, frame, bins=56), frame))
    assert distance(finer, rows) < 2.5


def test_near_separation_in_uniform_bins_is_named():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((300, 2)), columns=["a", "b"])
    frame["y"] = np.argmax(8 * frame.to_numpy() @ rng.standard_normal((2, 3)) + rng.gumbel(size=(300, 3)), axis=1)
    with pytest.raises(sma.SeparationError, match="inside single bins"):
        smaf.mnlogit("y ~ a + b", sma.histogram("y ~ a + b", frame, bins=4, edges="equal"), within="uniform").fit()
