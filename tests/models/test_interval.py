"""Interval regression: against R, against plain SciPy, and on data that determine no estimate."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, stats
from statsmodels.tools.numdiff import approx_fprime

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.kinds.scan import extract
from statsmodels_agg.kinds.streamed.dataset import StreamedDataset
from tests import shared

EDGES = np.array([-np.inf, 0, 1, 1.5, 2.5, 4, np.inf])
LAWS = {"probit": stats.norm, "logit": stats.logistic}
FORMULA = "binned(lo, hi) ~ x + d"


def simulated(n=600, seed=0, exact=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "d": rng.integers(2, size=n), "g": rng.integers(40, size=n)})
    frame["y"] = 1.5 + 0.8 * frame.x - 0.5 * frame.d + 1.3 * rng.normal(size=n)
    level, known = np.searchsorted(EDGES, frame.y), rng.random(n) < exact
    position = np.searchsorted(cuts := np.array([-np.inf, -1, -0.3, 0.3, 1, np.inf]), frame.x)
    return frame.assign(
        lo=np.where(known, frame.y, EDGES[level - 1]),
        hi=np.where(known, frame.y, EDGES[level]),
        level=level,
        xlo=cuts[position - 1],
        xhi=cuts[position],
        w=rng.integers(1, 4, n),
        o=rng.normal(0, 0.3, n),
    )


ROWS, MIXED = simulated(), simulated(exact=0.3)


def plain_loglike(params, frame, link):
    """For the model with x and d in the mean, d in the scale, and an offset."""
    law = LAWS[link](
        params[0] + params[1] * frame.x + params[2] * frame.d + frame.o, params[3] * np.exp(params[4] * frame.d)
    )
    return np.log(np.where(frame.lo == frame.hi, law.pdf(frame.lo), law.cdf(frame.hi) - law.cdf(frame.lo)))


def assert_same(first, second, rtol=1e-6):
    np.testing.assert_allclose(first.params, second.params, rtol=rtol)
    np.testing.assert_allclose(first.bse, second.bse, rtol=rtol)


@pytest.mark.parametrize("case", [case for case in shared.calls("grouped") if case.values[0]["function"] == "intreg"])
def test_matches_r(case):
    assert set(shared.check_call(case).params.index) == set(case["params"])


@pytest.mark.parametrize("link", LAWS)
def test_likelihood_and_derivatives_match_scipy(link):
    model = smaf.intreg(FORMULA, MIXED, link=link, scale="d", offset="o", freq_weights="w")
    params = np.array([1.0, 0.5, -0.2, 1.6, 0.3])
    np.testing.assert_allclose(model.loglikeobs(params), MIXED.w * plain_loglike(params, MIXED, link), rtol=1e-10)
    slopes = approx_fprime(params, lambda p: MIXED.w.to_numpy() * plain_loglike(p, MIXED, link), centered=True)
    np.testing.assert_allclose(model.score_obs(params), slopes, atol=1e-6)
    np.testing.assert_allclose(model.hessian(params), approx_fprime(params, model.score, centered=True), atol=1e-5)
    assert model.loglike(params * [1, 1, 1, -1, 1]) == -np.inf


@pytest.mark.parametrize("link", LAWS)
def test_a_uniform_covariate_is_integrated_out(link):
    frame = MIXED.head(60).assign(xlo=lambda f: np.floor(f.x), xhi=lambda f: np.floor(f.x) + 1)
    formula = "binned(lo, hi) ~ binned(xlo, xhi) + d"
    model = smaf.intreg(formula, frame, link=link, scale="d", offset="o", within="uniform")
    params = np.array([1.0, 0.5, -0.2, 1.6, 0.3])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    chances = [np.exp(plain_loglike(params, frame.assign(x=frame.xlo + (1 + u) / 2), link)) for u in nodes]
    np.testing.assert_allclose(model.loglikeobs(params), np.log(weights @ np.array(chances) / 2), rtol=1e-6)
    np.testing.assert_allclose(model.score(params), approx_fprime(params, model.loglike, centered=True), atol=1e-6)
    np.testing.assert_allclose(model.hessian(params), approx_fprime(params, model.score, centered=True), atol=1e-6)


@pytest.mark.parametrize(("within", "sigma"), [("smooth", 0.25), ("uniform", 0.0005)])
def test_an_exact_outcome_that_follows_a_bracketed_covariate_closely(within, sigma):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000) if within == "smooth" else rng.uniform(-2, 2, 2000)
    frame = pd.DataFrame({"y": x + sigma * rng.normal(size=2000)})
    frame["band"] = pd.cut(x, [-np.inf, -0.7, 0, 0.7, np.inf] if within == "smooth" else range(-2, 3))
    if sigma < 0.01:
        with pytest.raises(sma.UnsupportedError, match="so closely"):
            smaf.intreg("binned(y, y) ~ binned(band)", frame, within=within)
        return
    fit = smaf.intreg("binned(y, y) ~ binned(band)", frame, within=within).fit()
    assert (abs(fit.params - [0, 1, sigma]) < 3 * fit.bse).all()


def test_two_covariates_in_brackets():
    frame = MIXED.assign(band=pd.cut(MIXED.o, [-np.inf, -0.3, -0.1, 0.1, 0.3, np.inf]))
    fit = smaf.intreg("binned(lo + 2 * o, hi + 2 * o) ~ binned(xlo, xhi) + binned(band) + d", frame).fit()
    assert (abs(fit.params - [1.5, 0.8, 2, -0.5, 1.3]) < 3 * fit.bse).all()


@pytest.mark.parametrize("width", [0, 1e-12, 1e-7, 1.2e-4, 1e-3])
def test_exact_rows_and_narrow_brackets_give_least_squares(width):
    fit = smaf.intreg("binned(y - width / 2, y + width / 2) ~ x + d", ROWS).fit()
    ols = sm.OLS(ROWS.y, sm.add_constant(ROWS[["x", "d"]])).fit()
    np.testing.assert_allclose(fit.params, [*ols.params, np.sqrt(ols.ssr / 600)], rtol=1e-6)
    np.testing.assert_allclose(fit.bse[:3], ols.bse * np.sqrt(597 / 600), rtol=1e-6)
    if not width:
        assert fit.llf == pytest.approx(ols.llf) and np.isnan(fit.prsquared)
        assert fit.llnull == pytest.approx(sm.OLS(ROWS.y, np.ones(600)).fit().llf)


@pytest.mark.parametrize("covariate", ["x", "binned(xlo, xhi)"])
@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1e3), (0, 1e-6), (-5e4, 3e4)])
def test_the_outcomes_origin_and_unit_change_only_what_they_should(covariate, origin, unit):
    fit = smaf.intreg(f"binned(lo, hi) ~ {covariate} + d", MIXED, scale="d").fit()
    moved = smaf.intreg(f"binned(origin + unit * lo, origin + unit * hi) ~ {covariate} + d", MIXED, scale="d").fit()
    units = np.array([unit] * 4 + [1])
    np.testing.assert_allclose((moved.params - [origin, 0, 0, 0, 0]) / units, fit.params, atol=1e-5)
    np.testing.assert_allclose(moved.bse / units, fit.bse, rtol=1e-4)


@pytest.mark.parametrize("covariate", ["x", "binned(xlo, xhi)"])
def test_a_year_in_the_mean_and_the_scale(covariate):
    fit = smaf.intreg(f"binned(lo, hi) ~ {covariate} + d", MIXED, scale="d").fit()
    year = smaf.intreg(f"binned(lo, hi) ~ {covariate} + d", MIXED.assign(d=MIXED.d + 2000), scale="d").fit()
    np.testing.assert_allclose(year.params.iloc[[1, 2, 4]], fit.params.iloc[[1, 2, 4]], atol=1e-4)
    np.testing.assert_allclose(year.bse.iloc[[1, 2, 4]], fit.bse.iloc[[1, 2, 4]], rtol=1e-3)
    ours, theirs = (each.get_prediction(which="prob", between=(1, 2)) for each in (fit, year))
    np.testing.assert_allclose(ours.summary_frame(), theirs.summary_frame(), rtol=5e-3)


def test_far_limits_equal_open_ends():
    frame = ROWS.assign(lo=ROWS.lo.where(ROWS.y > 2.5), hi=ROWS.hi.clip(2.5))
    assert_same(smaf.intreg(FORMULA, frame.fillna(-1e9).clip(None, 1e9)).fit(), smaf.intreg(FORMULA, frame).fit())


def test_a_large_factor_equals_its_dummies():
    fit = smaf.intreg("binned(lo, hi) ~ C(g) + x", MIXED, scale="d").fit(cov_type="HC1")
    exog = sm.add_constant(pd.get_dummies(MIXED.g, drop_first=True, dtype=float).assign(x=MIXED.x))
    assert_same(fit, sma.IntervalRegression(MIXED[["lo", "hi"]], exog, scale=MIXED[["d"]]).fit(cov_type="HC1"))
    assert "understates sigma" in " ".join(fit.notes)
    assert fit.margins("g").estimate == pytest.approx(fit.params.to_numpy()[1:40])
    assert np.isfinite(fit.get_prediction(which="within").se).all() and fit.llr_pvalue < 1e-6
    assert smaf.intreg("binned(lo, hi) ~ C(g) + x", ROWS).fit().test_free_cuts().pvalue > 0.01


def test_frequency_weights_equal_repeated_rows():
    weighted = smaf.intreg(FORMULA, ROWS, freq_weights="w").fit(cov_type="HC1")
    repeated = smaf.intreg(FORMULA, ROWS.loc[ROWS.index.repeat(ROWS.w)]).fit(cov_type="HC1")
    assert_same(weighted, repeated)
    assert weighted.llnull == pytest.approx(repeated.llnull)
    assert weighted.test_free_cuts().statistic == pytest.approx(repeated.test_free_cuts().statistic, rel=1e-5)
    averages = (fit.get_prediction(which="within", average=True).summary_frame() for fit in (weighted, repeated))
    np.testing.assert_allclose(*averages, rtol=1e-6)


def test_replicate_errors_are_those_of_refits():
    frame = ROWS.assign(**{f"r{k}": ROWS.w * (ROWS.g % 6 != k) * 1.2 for k in range(6)})
    options = {"weights": [f"r{k}" for k in range(6)], "method": "jk1"}
    fit = smaf.intreg(FORMULA, frame, sampling_weights="w").fit(cov_type="replicate", cov_kwds=options)
    refits = pd.DataFrame([smaf.intreg(FORMULA, frame, sampling_weights=f"r{k}").fit().params for k in range(6)])
    np.testing.assert_allclose(fit.bse, np.sqrt(5 * refits.var(ddof=0)), rtol=1e-5)
    assert fit.test_free_cuts().df_denom == 3


def test_bootstrap_profile_and_other_optimisers():
    model = smaf.intreg(FORMULA, MIXED)
    fit = model.fit()
    np.testing.assert_allclose(fit.bootstrap(200, seed=1)[1], fit.bse, rtol=0.2)
    np.testing.assert_allclose(fit.conf_int(method="profile"), fit.conf_int(), atol=0.01)
    assert_same(model.fit(method="bfgs"), fit)
    assert_same(model.fit([100, -50, 0, 1e-2]), fit)
    assert np.sqrt(fit.conf_int().loc["sigma"].prod()) == pytest.approx(fit.params["sigma"])


def test_labels_intervals_and_arrays_equal_limits():
    labels = ["Under $10,000", "$10,000 to $19,999", "$20,000 to $24,999", "$25,000 to $34,999", "$35,000 to $49,999"]
    frame = ROWS.assign(label=np.array([*labels, "$50,000 or more"])[ROWS.level - 1], one=1.0)
    frame = frame.assign(
        lo=1e4 * (frame.lo + 1), hi=1e4 * (frame.hi + 1), cut=pd.cut(1e4 * (frame.y + 1), 1e4 * (EDGES + 1))
    )
    frame.loc[3, ["lo", "hi", "label", "cut"]] = np.nan
    fit, exog = smaf.intreg(FORMULA, frame).fit(), frame[["one", "x", "d"]]
    assert fit.nobs == 599
    for left in ("label", "cut"):
        assert_same(smaf.intreg(f"binned({left}) ~ x + d", frame).fit(), fit)
        assert_same(sma.IntervalRegression(frame[left], exog, missing="drop").fit(), fit)
    assert_same(sma.IntervalRegression(frame[["lo", "hi"]][::-1], exog, missing="drop").fit(), fit)
    assert_same(sma.IntervalRegression(frame[["lo", "hi"]].to_numpy(), exog.to_numpy(), missing="drop").fit(), fit)
    logged = smaf.intreg("binned(label, log=True) ~ x + d", frame).fit()
    by_hand = smaf.intreg("binned(np.log(lo.clip(0)), np.log(hi)) ~ x + d", frame).fit()
    assert_same(logged, by_hand)
    chance = by_hand.predict(frame[:2], which="prob", between=(None, np.log(25e3)))
    np.testing.assert_allclose(logged.predict(frame[:2], which="prob", between=(0, 25e3)), chance)
    # One label alone would not show where its bracket ends.
    np.testing.assert_allclose(logged.predict(frame[:1], which="within"), logged.predict(which="within")[:1])
    text = " ".join(str(logged.summary()).split())
    assert '"$10,000 to $19,999" as 10,000 up to 20,000' in text and "logarithm" in text and "symbolic" not in text


def test_a_file_is_read_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "SMALL_CELLS", 0)
    for k, part in ROWS.sort_values("y").groupby(np.arange(600) // 200):
        part.replace([np.inf, -np.inf], np.nan).to_csv(tmp_path / f"{k}.csv", index=False)
    sources = str(tmp_path / "*.csv"), ROWS.sort_values("y")
    models = [smaf.intreg(FORMULA, data, offset="o", scale="d") for data in sources]
    streamed, held = (model.fit(cov_type="cluster", cov_kwds={"groups": "g"}) for model in models)
    assert isinstance(streamed.model.dataset, StreamedDataset)
    assert_same(streamed, held)
    assert streamed.llnull == pytest.approx(held.llnull)
    assert streamed.test_free_cuts().pvalue == pytest.approx(held.test_free_cuts().pvalue, rel=1e-4)
    np.testing.assert_allclose(streamed.predict(which="within"), held.predict(which="within"), rtol=1e-6)


@pytest.mark.parametrize(("link", "exp"), [("probit", False), ("probit", True), ("logit", False)])
def test_predictions_match_integrals_and_their_errors_the_delta_method(link, exp):
    fit = smaf.intreg(FORMULA, MIXED, link=link, scale="d", offset="o").fit()
    new = pd.DataFrame({"x": [0.3, -2, 4, 1], "d": [0, 1, 1, 0], "o": 0.2, "lo": [1, 2, -np.inf, 0.5]})
    new["hi"] = [1.5, np.inf, 0, 0.5]

    def expected(p):
        figures, value = [], np.exp if exp else float
        for row in new.itertuples():
            mean, scale = p[0] + p[1] * row.x + p[2] * row.d + row.o, p[3] * np.exp(p[4] * row.d)
            grid, weights = np.polynomial.legendre.leggauss(200)
            lo, hi = max(row.lo, -40), min(row.hi, 40)
            y = lo + (grid + 1) * (hi - lo) / 2
            density = weights * LAWS[link].pdf(y, mean, scale)
            within = density @ list(map(value, y)) / density.sum()
            figures += [np.exp(mean + scale**2 / 2) if exp else mean, within, density.sum() * (hi - lo) / 2]
        return np.array(figures)

    jacobian = approx_fprime(fit.params.to_numpy(), expected, centered=True)
    errors = np.sqrt(np.diag(jacobian @ fit.cov_params() @ jacobian.T))
    for k, which in enumerate(["mean", "within", "prob"]):
        found = fit.get_prediction(new, which=which, exp=exp and which != "prob").summary_frame()
        np.testing.assert_allclose(found.predicted, expected(fit.params.to_numpy())[k::3], rtol=1e-7)
        np.testing.assert_allclose(found.se, errors[k::3], rtol=1e-5, atol=1e-8)
        assert (found.ci_lower <= found.predicted).all() and (found.predicted <= found.ci_upper).all()
    np.testing.assert_array_equal(fit.predict(new, which="prob", between=("lo", "hi")), found.predicted)
    assert fit.predict(new.assign(x=np.nan), which="within").isna().all()
    assert fit.predict(new[:1], which="within", between=(80, None)).iloc[0] == pytest.approx(80.4, abs=0.4)


def test_the_outcomes_bracket_tells_where_a_bracketed_covariate_lies():
    frame = ROWS.assign(xlo=np.floor(ROWS.x), xhi=np.floor(ROWS.x) + 1)
    fit = smaf.intreg("binned(lo, hi) ~ binned(xlo, xhi)", frame, within="uniform").fit()

    def within(p):
        def density(y):
            return stats.norm.cdf((y - p[0]) / p[2]) - stats.norm.cdf((y - p[0] - p[1]) / p[2])

        return (
            integrate.fixed_quad(lambda y: y * density(y), 2, 5, n=30)[0] / integrate.fixed_quad(density, 2, 5, n=30)[0]
        )

    found = fit.get_prediction({"xlo": 0, "xhi": 1}, which="within", between=(2, 5))
    gradient = approx_fprime(fit.params.to_numpy(), within, centered=True)
    assert found.predicted[0] == pytest.approx(within(fit.params.to_numpy()))
    assert found.se[0] == pytest.approx(np.sqrt(gradient @ fit.cov_params() @ gradient), rel=1e-5)


@pytest.mark.parametrize("link", LAWS)
@pytest.mark.parametrize("scale", [None, "d"])
def test_free_cuts_are_those_of_the_ordered_model(link, scale):
    fit = smaf.intreg(FORMULA, ROWS, link=link, scale=scale).fit()
    ordered = smaf.ologit("level ~ x + d", ROWS, link=link, scale=scale).fit()
    test, cuts = fit.test_free_cuts(), ordered.cuts.estimate.to_numpy()
    assert (test.method, test.df) == ("lr", 3) and test.statistic == pytest.approx(2 * (ordered.llf - fit.llf))
    np.testing.assert_allclose(test.cuts["free cut"], 4 * (cuts - cuts[0]) / np.ptp(cuts), atol=1e-6)
    assert fit.test_free_cuts("wald").statistic == pytest.approx(test.statistic, rel=0.15)
    closed = smaf.intreg("binned(lo.clip(-3), hi - 1e-9) ~ x + d", ROWS, link=link, scale=scale).fit().test_free_cuts()
    assert closed.statistic == pytest.approx(test.statistic, rel=1e-5) and "as open" in str(closed)


def test_free_cuts_find_a_wrong_scale_and_refuse_what_is_no_ordered_outcome():
    assert smaf.intreg("binned(np.exp(lo), np.exp(hi)) ~ x + d", ROWS).fit().test_free_cuts().pvalue < 1e-10
    for left, frame, reason in [
        ("lo, hi", MIXED, "exact rows"),
        ("lo + d / 3, hi + d / 3", ROWS, "overlap"),
        ("lo, hi", ROWS[ROWS.level.isin([1, 3, 6])], "four brackets"),
    ]:
        with pytest.raises(sma.UnsupportedError, match=reason):
            smaf.intreg(f"binned({left}) ~ x", frame).fit().test_free_cuts()
    with pytest.raises(sma.UnsupportedError, match="Wald"):
        smaf.intreg(FORMULA, ROWS, sampling_weights="w").fit().test_free_cuts("lr")


def test_margins_of_the_mean_and_of_ranges():
    fit = smaf.intreg("binned(lo, hi) ~ x + I(x**2) + d", MIXED, scale="x", offset="o", freq_weights="w").fit()
    effect, contrast = fit.margins("x").to_frame(), np.array([0, 1, 2 * np.average(MIXED.x, weights=MIXED.w), 0, 0, 0])
    assert effect.estimate[0] == pytest.approx(contrast @ fit.params)
    assert effect.std_err[0] == pytest.approx(np.sqrt(contrast @ fit.cov_params() @ contrast))
    assert fit.get_margeff().margeff[0, 0] == pytest.approx(effect.estimate[0])
    for options, own in [({}, {}), ({"cuts": [1, 2]}, {"which": "prob", "between": (1, 2)})]:
        found = fit.margins(at={"d": 1}, **options).to_frame()[["estimate", "std_err"]].iloc[len(options)]
        np.testing.assert_allclose(
            found, fit.get_prediction(MIXED.assign(d=1), average=True, **own).summary_frame().iloc[0, :2]
        )
    up, down = (fit.predict(MIXED.assign(x=MIXED.x + h), which="prob", between=(2, None)) for h in (1e-5, -1e-5))
    above = fit.margins("x", cuts=2).to_frame().set_index("level").estimate["above 2"]
    assert above == pytest.approx(np.average(up - down, weights=MIXED.w) / 2e-5)


def test_the_logarithm_is_not_taken_twice():
    fit = smaf.intreg("binned(np.exp(lo), np.exp(hi), log=True) ~ x", MIXED).fit()
    with pytest.raises(sma.UnsupportedError, match="method='dydx'"):
        fit.get_margeff(method="eydx")
    assert np.isfinite(fit.margins("x", method="eydx", cuts=2).estimate).all()


def test_nested_models_and_tables():
    full, small = smaf.intreg(FORMULA, MIXED, scale="d").fit(), smaf.intreg("binned(lo, hi) ~ 1", MIXED).fit()
    assert full.llnull == pytest.approx(small.llf) and full.df_model == 3 and small.df_model == 0
    assert full.compare_lr_test(small) == pytest.approx((full.llr, full.llr_pvalue, 3))
    assert smaf.intreg("binned(lo, hi) ~ 0 + C(d)", MIXED).fit().llnull == pytest.approx(small.llf)
    assert full.wald_test_terms().table.loc["x", "statistic"] == pytest.approx(full.tvalues["x"] ** 2)
    assert "sigma" in str(sma.summary_table([full, small, smaf.ologit("level ~ x", ROWS).fit()]))


@pytest.mark.parametrize(
    "build",
    [
        lambda: smaf.intreg("binned(np.exp(lo), np.exp(hi), log=True) ~ x", ROWS, scale="d"),
        lambda: smaf.intreg("binned(lo, hi) ~ binned(xlo, xhi)", ROWS),
        lambda: sma.IntervalRegression(ROWS[["lo", "hi"]], sm.add_constant(ROWS.x)),
    ],
)
def test_a_saved_fit_is_whole(build, tmp_path):
    fit = build().fit()
    fit.save(tmp_path / "fit")
    loaded = sma.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.test_free_cuts().statistic == pytest.approx(fit.test_free_cuts().statistic, abs=1e-4)
    np.testing.assert_allclose(loaded.predict(which="within"), fit.predict(which="within"))
    expected = fit.predict(new := ROWS.head().assign(const=1.0), which="prob", between=(1, 2))
    fit.save(file := io.BytesIO(), remove_data=True)
    bare = sma.load_pickle(io.BytesIO(file.getvalue()))
    np.testing.assert_allclose(bare.predict(new, which="prob", between=(1, 2)), expected)


def split(frame, at):
    """Return two open brackets that meet at `at`."""
    return frame.assign(lo=np.where(frame.y > at, at, -np.inf), hi=np.where(frame.y > at, np.inf, at))


def test_limits_that_differ_between_rows_identify_sigma():
    frame = split(ROWS, 0.1 * ROWS.g - 0.5).assign(bid=0.1 * ROWS.g - 0.5)
    probit = sm.Probit(frame.hi == np.inf, sm.add_constant(frame[["x", "d", "bid"]])).fit(disp=0).params
    np.testing.assert_allclose(smaf.intreg(FORMULA, frame).fit().params, np.append(probit[:3], 1) / -probit.bid, 1e-6)


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (ROWS.assign(lo=1, hi=2), sma.EstimationError, "one bracket"),
        (ROWS.assign(hi=np.inf, lo=ROWS.y), sma.EstimationError, "no variation"),
        (ROWS.assign(lo=3, hi=3), sma.EstimationError, "no variation"),
        (split(ROWS, 1.0), sma.EstimationError, "sigma is not identified"),
        (split(ROWS, 1.0 + ROWS.d), sma.CollinearityError, "sigma is not identified"),
        (split(ROWS.assign(y=0.2 * ROWS.g + ROWS.y - 3), 0.1 * ROWS.g), sma.SeparationError, "no finite sigma"),
        (ROWS.assign(x=ROWS.y), sma.SeparationError, "sigma falls to zero"),
        (ROWS.assign(lo=ROWS.x, hi=ROWS.x), sma.SeparationError, "sigma falls to zero"),
        (MIXED.assign(x=MIXED.y), sma.SeparationError, "sigma falls to zero"),
        (ROWS.assign(d=(ROWS.level == 6) * ROWS.d), sma.SeparationError, "'d'.*open at the same end"),
        (ROWS.assign(d=2 * ROWS.x), sma.CollinearityError, "collinear"),
        (ROWS.assign(lo=ROWS.lo.where(ROWS.index != 7, 9), hi=ROWS.hi.clip(None, 8)), ValueError, "above its upper.*7"),
        (ROWS.assign(lo=np.nan, hi=np.nan), sma.EstimationError, "No rows"),
    ],
)
def test_degenerate_data_get_their_reason(frame, error, message):
    with pytest.raises(error, match=message):
        smaf.intreg(FORMULA, frame).fit()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: smaf.intreg("y ~ x", ROWS), r"binned\(lo, hi\)"),
        (lambda fit: smaf.intreg("binned(level) ~ x", ROWS), "plain numbers"),
        (lambda fit: smaf.intreg("binned(lo, hi, mean=y) ~ x", ROWS), "mean="),
        (lambda fit: smaf.intreg(FORMULA, ROWS, link="cloglog"), "link"),
        (lambda fit: smaf.intreg(FORMULA + " | g", ROWS), "dummies"),
        (lambda fit: smaf.ologit(FORMULA, ROWS), "intreg"),
        (lambda fit: sma.IntervalRegression(ROWS.y, ROWS.x), "two columns"),
        (lambda fit: fit.model.fit(bias_reduction=True), "levels"),
        (lambda fit: fit.model.fit_regularized(alpha=1), "penalised"),
        (lambda fit: smaf.intreg("counts(w, d) ~ x", ROWS), "melt"),
        (lambda fit: smaf.intreg(FORMULA + " + C(g)", ROWS[:200]).fit(), "far too small"),
        (lambda fit: smaf.ologit("level ~ x + d", ROWS).fit().compare_lr_test(fit), "test_free_cuts"),
        (lambda fit: fit.get_margeff(method="eyex"), "positive mean"),
        (lambda fit: fit.odds_ratios(), "no odds ratio"),
        (lambda fit: fit.test_proportional_odds(), "test_free_cuts"),
        (lambda fit: fit.predict(which="prob", between=(2, 1)), "above its upper"),
        (lambda fit: fit.predict(between=(1, 2)), "which="),
        (lambda fit: fit.predict(ROWS[["x", "d"]], which="within"), "between="),
        (lambda fit: fit.predict(exp=True), "normal errors"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(smaf.intreg(FORMULA, ROWS, link="logit").fit())
