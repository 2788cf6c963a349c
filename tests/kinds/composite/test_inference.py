"""Estimates, errors and tests from marginal histograms."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import distance, simulate
from benchmarks.histograms_real import published
from statsmodels_agg.inference.covariance import CovarianceSpec
from tests.shared import read

MIXED = "y ~ x + z + d + g"


def fit(formula, frame, build=smaf.ologit, options=None, **building):
    return build(formula, sma.marginal_histograms(formula, frame, **building), **(options or {})).fit()


def assert_near(ours, rows, most=1.5):
    assert distance(ours, rows) < most
    assert (ours.bse / rows.bse).between(0.85, 1.2).all()


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("building", [{}, {"edges": "equal"}, {"edges": "order"}, {"order": 2, "bins": 10}])
def test_normal_covariates_come_near_the_rows(k, building):
    data = simulate(100_000, 6, k, seed=k)
    assert_near(fit(data.formula, data.frame, **building), smaf.ologit(data.formula, data.frame).fit())


def test_one_vs_rest_comes_near_the_rows():
    data = simulate(50_000, 4, 4, ordered=False, seed=1)
    assert_near(fit(data.formula, data.frame, smaf.ovrlogit), smaf.ovrlogit(data.formula, data.frame).fit())


@pytest.mark.parametrize("options", [{"nonparallel": True}, {"nonparallel": ["x1"]}, {"link": "probit"}])
def test_other_cumulative_models(normal, options):
    rows = smaf.ologit(normal.formula, normal.frame, **options).fit()
    assert_near(fit(normal.formula, normal.frame, options=options), rows)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("build", [smaf.ologit, smaf.ovrlogit])
@pytest.mark.parametrize("formula", [MIXED, "y ~ 0 + g + x + z", "y ~ x * g + z", "y ~ C(g, Sum) + x:d + z"])
def test_factors_dummies_and_interactions(mixed, formula, build, order):
    frame = mixed[:8000]
    assert_near(fit(formula, frame, build, order=order, bins=10), build(formula, frame).fit(cov_type="HC0"))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("formula", ["y ~ z + g", "y ~ x", "y ~ d + z + x"])
def test_a_smaller_model_equals_its_own_margins(mixed, formula, order):
    wide = sma.marginal_histograms("y ~ x * d + z + g", mixed, order=order, bins=8)
    ours, own = smaf.ologit(formula, wide).fit(), fit(formula, mixed, order=order, bins=8)
    np.testing.assert_allclose(ours.params, own.params, atol=2e-4 if order == 2 else 1e-9)
    np.testing.assert_allclose(ours.bse, own.bse, rtol=0.15)


@pytest.mark.parametrize(
    ("omitted", "within"),
    [("integrate", "smooth"), *((omitted, "uniform") for omitted in ("integrate", "rescale", "independent", "ignore"))],
)
def test_errors_equal_the_infinitesimal_jackknife(omitted, within):
    """Refitting with each row's weight nudged counts every source of error: counts, moments and density."""
    data = simulate(40, 2, 3, seed=11)
    frame = data.frame.assign(w=1.0)
    bins = {"x0": (-4, -0.7, 0, 0.7, 4), "x1": (-np.inf, -0.7, 0, 0.7, np.inf)}

    def model(weights):
        margins = sma.marginal_histograms(data.formula, frame, bins=bins, sampling_weights=weights)
        return smaf.ologit(data.formula, margins, omitted=omitted, within=within)

    results = model(np.ones(40)).fit(cov_type="HC0")
    scores = np.array([model(1 + 1e-5 * row).score(results.params) for row in np.eye(40)]) / 1e-5
    influences = scores @ np.linalg.inv(results.model.hessian(results.params))
    # The density's error enters through the bins' means alone.
    np.testing.assert_allclose(
        results.bse, np.linalg.norm(influences, axis=0), rtol=0.04 if within == "smooth" else 1e-3
    )


@pytest.mark.parametrize("bins", [12, None])
def test_weights_equal_repeated_rows(mixed, bins):
    frame = mixed[:6000]
    weighted = fit(MIXED, frame, freq_weights="w", bins=bins)
    repeated = fit(MIXED, frame.loc[frame.index.repeat(frame.w)], bins=bins)
    np.testing.assert_allclose(weighted.params, repeated.params, atol=1e-9)
    assert (weighted.nobs, weighted.llf) == (repeated.nobs, pytest.approx(repeated.llf))
    np.testing.assert_allclose(weighted.bse, repeated.bse, rtol=0.15)


def test_a_factor_with_many_levels_leaves_the_errors_valid():
    data = simulate(100_000, 4, 3)
    formula, frame = data.formula + " + C(g)", data.frame.assign(g=np.arange(100_000) % 50)
    assert (fit(formula, frame).bse / smaf.ologit(formula, frame).fit().bse).mean() == pytest.approx(1, abs=0.06)


def test_a_heap_at_zero_gets_a_bin_of_its_own(normal):
    frame = normal.frame.assign(x0=np.where(normal.frame.x0 > -0.5, normal.frame.x0 + 4, 0.0))
    assert distance(fit("y ~ x0", frame), smaf.ologit("y ~ x0", frame).fit()) < 0.2


def test_average_effects_come_near_those_on_the_rows(mixed):
    ours, rows = fit(MIXED, mixed).get_margeff(), smaf.ologit(MIXED, mixed).fit().get_margeff()
    np.testing.assert_allclose(ours.margeff, rows.margeff, atol=0.003)
    with pytest.raises(sma.UnsupportedError):
        fit("y ~ I(2 * x) + z", mixed).get_margeff()


def test_penalised_fits_survive_a_repeated_column(normal):
    formula, frame = "y ~ x0 + x1 + x2 + copy", normal.frame.assign(copy=normal.frame.x0)
    model = smaf.ovrlogit(formula, sma.marginal_histograms(formula, frame))
    ridge = model.fit_regularized(alpha=0.05, L1_wt=0.0).params
    assert ridge["copy[0]"] == pytest.approx(ridge["x0[0]"], rel=1e-4)
    assert np.isfinite(model.fit_regularized(alpha="cv").params).all()


def test_the_papers_estimator_takes_arrays(normal):
    exog = np.column_stack([np.ones(len(normal.y)), normal.x])
    expected = sma.CompositeOvR.from_formula(normal.formula, normal.frame, bins=8, order=2).fit()
    np.testing.assert_allclose(
        sma.CompositeOvR(normal.y, exog, bins=8, order=2).fit().params, expected.params, atol=1e-8
    )


def test_a_cross_table_with_large_counts_has_the_errors_of_its_rows(mixed):
    table = mixed.groupby(["y", "d", "g"]).size().rename("n").reset_index()
    assert_near(fit("y ~ d + g", table, freq_weights="n"), smaf.ologit("y ~ d + g", mixed).fit(), 0.3)


def test_sampling_weights_give_survey_errors_whatever_their_scale(normal):
    weights = np.random.default_rng(0).lognormal(0, 0.8, len(normal.frame))
    ours = fit(normal.formula, normal.frame, sampling_weights=weights)
    assert ours.cov_type == "survey"
    assert_near(ours, smaf.ologit(normal.formula, normal.frame, sampling_weights=weights).fit())
    np.testing.assert_allclose(
        fit(normal.formula, normal.frame, sampling_weights=1e6 * weights).bse, ours.bse, rtol=1e-4
    )


def test_sorting_leaves_the_estimates_and_keeps_the_errors_valid(normal):
    shuffled, ordered = fit(normal.formula, normal.frame), fit(normal.formula, normal.frame.sort_values(["y", "x0"]))
    np.testing.assert_allclose(ordered.params, shuffled.params, atol=1e-10)
    assert_near(ordered, smaf.ologit(normal.formula, normal.frame).fit())


def test_units_change_no_z_statistic(normal):
    moved = normal.frame.assign(x0=normal.frame.x0 * 1e9, x1=normal.frame.x1 + 1e6)
    np.testing.assert_allclose(
        fit(normal.formula, moved).tvalues[:3], fit(normal.formula, normal.frame).tvalues[:3], rtol=1e-5
    )


def test_threads_and_cpu_change_nothing(cpu_variant, monkeypatch):
    data = simulate(270_000, 2, 2, seed=2)
    threaded = fit(data.formula, data.frame, edges="equal")
    monkeypatch.undo()
    monkeypatch.setenv("STATSMODELS_AGG_THREADS", "1")
    single = fit(data.formula, data.frame, edges="equal")
    np.testing.assert_allclose(threaded.params, single.params, rtol=1e-10)
    np.testing.assert_allclose(threaded.bse, single.bse, rtol=1e-5)


def test_no_likelihood_inference(normal):
    results = fit(normal.formula, normal.frame)
    assert np.isnan([results.aic, results.bic, results.llr_pvalue]).all()
    assert results.covariance.df == 512
    assert "assumed normal" in " ".join(results.summary().as_text().split())
    for call in (
        lambda: results.test_proportional_odds("lr"),
        lambda: results.compare_lr_test(results),
        lambda: results.conf_int(method="profile"),
        lambda: results.model.fit(cov_type="nonrobust"),
        lambda: results.model.fit(cov_type="cluster", cov_kwds={"groups": "x0"}),
    ):
        with pytest.raises(sma.UnsupportedError):
            call()


@pytest.mark.parametrize("method", ["wald", "score", "brant"])
def test_proportional_odds_tests_agree_with_the_rows(normal, method):
    rng = np.random.default_rng(2)
    noise = rng.logistic(size=len(normal.frame)) + normal.x @ normal.slopes
    unequal = normal.frame.assign(y=(noise > -2).astype(int) + (noise > 2 + 0.3 * normal.x[:, 0]))
    assert fit(normal.formula, normal.frame).test_proportional_odds(method).pvalue > 0.01
    test = fit(normal.formula, unequal).test_proportional_odds(method)
    expected = smaf.ologit(normal.formula, unequal).fit().test_proportional_odds(method)
    assert (test.df, test.statistic) == (3, pytest.approx(expected.statistic, rel=0.3))
    assert test.by_term.pvalue.idxmin() == "x0"


def test_dummies_do_not_stop_a_test(mixed):
    assert fit(MIXED, mixed).test_proportional_odds("wald").pvalue > 0.01


def test_skewed_covariates_warn_and_refuse_a_distorted_test():
    data = simulate(200_000, 6, 4, shape="lognormal", seed=3)
    with pytest.warns(sma.ModelWarning, match="not normal"):
        results = fit(data.formula, data.frame)
    assert results.diagnostics["nonnormal_bias"] > 0.02
    assert any("sma.aggregate" in note for note in results.notes)
    with pytest.raises(sma.UnsupportedError, match="not normal"):
        results.test_proportional_odds("wald")


@pytest.mark.parametrize("seed", range(4))
def test_coarse_bins_of_normal_covariates_raise_no_alarm(seed):
    data = simulate(20_000, 8, 4, seed=seed)
    results = fit(data.formula, data.frame, bins=6, edges="quantile")
    assert not results.diagnostics
    assert results.test_proportional_odds("wald").pvalue > 0.001


def test_a_stray_value_is_refused(normal):
    with pytest.raises(sma.UnsupportedError, match="stray"):
        fit(normal.formula, normal.frame.assign(x0=np.append(1e4, normal.frame.x0[1:])))


def test_skewed_near_proxies_are_refused():
    flights = read("flights.csv.gz").dropna()
    with pytest.raises(sma.UnsupportedError, match="cannot support"):
        fit(
            "late ~ distance + air_time + sched_hour + origin",
            flights.assign(late=np.digitize(flights.arr_delay, [0, 15, 60])),
        )


def test_skewness_from_a_shared_factor_refuses_the_test():
    """A Gaussian copula with these margins would understate the distortion many times over."""
    data = simulate(20_000, 3, 4, shape="skew", seed=4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sma.ModelWarning)
        with pytest.raises(sma.UnsupportedError, match="not normal"):
            fit(data.formula, data.frame).test_proportional_odds("wald")


def test_the_papers_form_refuses_a_test_that_it_would_distort():
    data = simulate(50_000, 4, 4, seed=0)
    with pytest.raises(sma.UnsupportedError, match="defaults"):
        fit(data.formula, data.frame, options={"omitted": "rescale"}).test_proportional_odds("wald")


def test_a_uniform_fit_shows_its_distance_from_the_smooth_one(normal):
    smooth = fit(normal.formula, normal.frame, bins=6)
    uniform = fit(normal.formula, normal.frame, options={"within": "uniform"}, bins=6)
    assert uniform.diagnostics["distance_from_smooth"] == pytest.approx(distance(uniform, smooth), rel=1e-4)


def test_bootstrap_agrees_with_the_sandwich(normal):
    results = fit(normal.formula, normal.frame, bins=8)
    np.testing.assert_allclose(results.bootstrap(nrep=100, seed=0)[1], results.bse, rtol=0.25)


def test_halves_add_up_to_twice_the_whole(normal):
    dataset = smaf.ologit(normal.formula, sma.marginal_histograms(normal.formula, normal.frame)).dataset
    first, second = (
        term.stacks[0].counts for term in next(dataset.folds(np.random.default_rng(0), 1, CovarianceSpec()))
    )
    np.testing.assert_array_equal(first + second, 2 * dataset.term.stacks[0].counts)
    assert (first % 2 == 0).all() and 0.45 < first.sum() / (first + second).sum() < 0.55


def test_results_pickle_and_predict(mixed):
    results = fit(MIXED, mixed)
    restored = pickle.loads(pickle.dumps(results))
    pd.testing.assert_frame_equal(restored.predict(mixed[:5]), results.predict(mixed[:5]))
    np.testing.assert_allclose(
        results.predict(mixed[:5]), smaf.ologit(MIXED, mixed).fit().predict(mixed[:5]), atol=0.01
    )


def test_separation_and_collinearity_are_named(normal):
    frame = normal.frame[:3000]
    rare = ((frame.y == 2) & (np.arange(3000) < 40)).astype(int)
    for order in (1, 2):
        with pytest.raises(sma.SeparationError, match="rare"):
            fit("y ~ x0 + x1 + rare", frame.assign(rare=rare), order=order)
    with pytest.raises(sma.SeparationError, match="x0"):
        fit("y ~ x0 + x1", frame.assign(y=(frame.x0 > 0).astype(int)))
    for order in (1, 2):
        with pytest.raises(sma.CollinearityError, match="twice"):
            fit("y ~ x0 + x1 + twice", frame.assign(twice=2 * frame.x0), order=order)
        with pytest.raises(sma.CollinearityError, match="total"):
            fit("y ~ x0 + x1 + total", frame.assign(total=frame.x0 + frame.x1), order=order)
    with pytest.raises(sma.CollinearityError, match="flat"):
        fit("y ~ x0 + flat", frame.assign(flat=0.1))


def test_models_with_no_meaning_are_refused(normal):
    margins = sma.marginal_histograms(normal.formula, normal.frame)
    for match, call in {
        "softmax": lambda: smaf.mnlogit(normal.formula, margins),
        "scale": lambda: smaf.ologit(normal.formula, margins, scale="x0"),
        "variance": lambda: smaf.ologit(normal.formula, margins, link="cauchit", omitted="rescale"),
        "interaction": lambda: smaf.ologit("y ~ x0 * x1", margins).fit(),
        "at least one covariate": lambda: smaf.ologit("y ~ 1", margins),
        "fewer than 3 bins": lambda: fit(normal.formula, normal.frame, bins=2),
    }.items():
        with pytest.raises(sma.UnsupportedError, match=match):
            call()
    with pytest.raises(ValueError, match="omitted must be"):
        smaf.ologit(normal.formula, margins, omitted="drop")


def test_a_multinomial_of_two_levels_is_the_binary_model():
    data = simulate(5000, 3, 2)
    np.testing.assert_allclose(
        fit(data.formula, data.frame, smaf.mnlogit).params, fit(data.formula, data.frame, smaf.ovrlogit).params
    )


def test_a_moderate_bias_is_reported_at_about_its_size():
    """One Newton step would put it at several times that, and refuse the fit."""
    data = simulate(100_000, 8, 2, shape="lognormal", seed=4)
    with pytest.warns(sma.ModelWarning, match="not normal"):
        results = fit(data.formula, data.frame, bins=20)
    rows = smaf.ologit(data.formula, data.frame).fit().params
    share = (results.params - rows).abs().max() / rows[:-1].abs().max()
    assert share / 2 < results.diagnostics["nonnormal_bias"] < 2 * share


def heavy_tailed(n, sigma, seed):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((3, n)) + 0.7 * rng.standard_normal(n)
    frame = pd.DataFrame({"x": np.exp(sigma * z[0]) / 2, "a": np.abs(z[1] + 1), "b": z[2]})
    return frame.assign(y=np.digitize(rng.logistic(frame @ np.array([0.6, 0.4, -0.3])), [0.0, 1.0, 2.2]))


@pytest.mark.filterwarnings("ignore::statsmodels_agg.ModelWarning")
@pytest.mark.parametrize("seed", range(3))
def test_intervals_hold_the_bias_of_heavy_tails(seed, tmp_path):
    frame, formula = heavy_tailed(100_000, 0.9, seed), "y ~ x + a + b"
    sma.marginal_histograms(formula, frame).save(tmp_path / "margins")
    rows = smaf.ologit(formula, frame).fit()
    for margins in (sma.load(tmp_path / "margins"), published(formula, frame, 8)):
        results = smaf.ologit(formula, margins).fit()
        assert distance(results, rows) > 3
        assert distance(rows, results) < 2


@pytest.mark.filterwarnings("ignore::statsmodels_agg.ModelWarning")
def test_the_bootstrap_holds_the_bias_too():
    results = fit("y ~ x + a + b", heavy_tailed(100_000, 0.8, 0))
    np.testing.assert_allclose(results.bootstrap(nrep=60, seed=0)[1], results.bse, rtol=0.3)


def test_a_gross_bias_is_refused():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sma.ModelWarning)
        with pytest.raises(sma.UnsupportedError, match="far from normal"):
            fit("y ~ x + a + b", heavy_tailed(100_000, 1.3, 0))
