"""Multilevel fits against plain NumPy integrals, and their invariants and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.errors import CollinearityError, SeparationError, UnsupportedError
from statsmodels_agg.likelihood.multilevel import objective

CDFS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda t: -np.expm1(-np.exp(t)),
    "loglog": lambda t: np.exp(-np.exp(-t)),
    "cauchit": stats.cauchy.cdf,
}
GRID = np.linspace(-7, 7, 141)
SHARES = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


@pytest.fixture(scope="module")
def pupils():
    rng, n = np.random.default_rng(3), 600
    g, h = rng.integers(60, size=n), rng.integers(10, size=n)
    x, t = rng.normal(size=n), rng.integers(4, size=n) - 1.0
    effects = rng.normal(size=60)[g] + 0.6 * rng.normal(size=60)[g] * t + rng.normal(size=12)[g // 5]
    y = np.searchsorted([-1.2, 0.2, 1.5], 0.6 * x + effects + 0.6 * rng.normal(size=10)[h] + rng.logistic(size=n))
    lo = np.clip(np.floor(x), -2, 1)
    frame = pd.DataFrame({"y": y, "x": x, "t": t, "g": g, "s": g // 5, "h": h, "w": rng.integers(3, size=n)})
    return frame.assign(b=1 * (y > 1), row=np.arange(n), lo=np.where(lo == -2, -4, lo), hi=np.where(lo == 1, 4, lo + 1))


@pytest.fixture(scope="module")
def slopes(pupils):
    return smaf.ologit("y ~ x + t + (1 + t | g)", pupils).fit()


def probability(frame, params, shift, link="logit"):
    """Return each row's probability of its own level, with a column for each of its shifts."""
    cuts = np.concatenate([[-np.inf], params.filter(like="cut["), [np.inf]])
    index = (params["x"] * frame["x"] + params.get("t", 0.0) * frame["t"]).to_numpy()[:, None] + shift
    scale, y = np.exp(params.get("scale[t]", 0.0) * frame[["t"]].to_numpy()), frame[["y"]].to_numpy()
    with np.errstate(over="ignore"):
        return CDFS[link]((cuts[y + 1] - index) / scale) - CDFS[link]((cuts[y] - index) / scale)


def by_group(frame, values, name="g"):
    return pd.DataFrame(values).groupby(frame[name].to_numpy()).prod().to_numpy()


@pytest.mark.parametrize("link", CDFS)
def test_default_is_the_exact_integral(pupils, link):
    res = smaf.ologit("y ~ x + (1 | g)", pupils, link=link, scale="t").fit()
    inside = by_group(pupils, probability(pupils, res.params, res.params["sd[Intercept|g]"] * GRID, link))
    assert res.llf == pytest.approx(np.log(inside @ SHARES).sum(), abs=1e-3)
    averaged = probability(pupils, res.params, res.params["sd[Intercept|g]"] * GRID, link) @ SHARES
    np.testing.assert_allclose(res.predict().to_numpy()[pupils["row"], pupils["y"]], averaged, atol=1e-6)


def test_nested_integral(pupils):
    res = smaf.ologit("y ~ x + (1 | s/g)", pupils).fit()
    grid, shares = GRID[::3], SHARES[::3] / SHARES[::3].sum()
    shifts = np.add.outer(res.params["sd[Intercept|s]"] * GRID, res.params["sd[Intercept|s:g]"] * grid)
    classes = by_group(pupils, probability(pupils, res.params, shifts.ravel())).reshape(12, 5, *shifts.shape) @ shares
    assert res.llf == pytest.approx(np.log(classes.prod(axis=1) @ SHARES).sum(), abs=1e-3)
    found = smaf.ologit("y ~ x + (1 | g) + (1 | s)", pupils).fit()
    assert found.llf == pytest.approx(res.llf, abs=1e-8)
    total = np.pi**2 / 3 + (variances := res.params.iloc[-2:] ** 2).sum()
    np.testing.assert_allclose(res.icc()["icc"], variances.cumsum() / total)


def test_crossed_laplace_and_its_effects(pupils):
    res = smaf.ologit("y ~ x + (1 + t | h) + (1 | g)", pupils).fit()
    table = res.random_effects.to_frame()
    members = (pupils[table["factor"]].to_numpy() == table["group"].to_numpy()).astype(float)
    z = members * np.where(table["effect"] == "t", pupils[["t"]], 1.0)
    prior = np.zeros((len(table),) * 2)
    prior[:20, :20], prior[20:, 20:] = np.kron(res.cov_re["h"], np.eye(10)), res.cov_re["g"].iloc[0, 0] * np.eye(60)
    logs = np.log(probability(pupils, res.params, (z @ table["estimate"])[:, None] + [-1e-3, 0, 1e-3]))
    score, curvature = z.T @ (logs @ [-500, 0, 500]), z.T * (logs @ [-1e6, 2e6, -1e6]) @ z
    np.testing.assert_allclose(prior @ score, table["estimate"], atol=1e-5)
    spread = np.eye(len(table)) + prior @ curvature
    assert res.llf == pytest.approx(
        logs[:, 1].sum() - (score @ prior @ score + np.linalg.slogdet(spread)[1]) / 2, abs=1e-4
    )
    np.testing.assert_allclose(table["std_err"], np.sqrt(np.linalg.solve(spread, prior).diagonal()), atol=1e-5)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("(1 | g)", {"quadrature": 1, "link": "probit", "nonparallel": ["x"], "offset": "t"}),
        ("(1 + t | g)", {"quadrature": 3, "scale": "t", "freq_weights": "w"}),
        ("(1 + t || s) + (1 | g)", {"quadrature": 2, "link": "cloglog"}),
        ("(1 + t | g) + (1 | h)", {"scale": "t", "link": "loglog"}),
        ("binned(lo, hi) + (1 | s/g)", {"quadrature": 3, "scale": "t", "freq_weights": "w"}),
        ("binned(lo, hi) + (1 | g) + (1 | h)", {"link": "probit"}),
    ],
)
def test_the_score_is_that_of_the_rule_itself(pupils, right, options):
    model = smaf.ologit(f"y ~ {'t' if 'binned' in right else 'x'} + {right}", pupils, **options)
    res = model.fit()
    assert res.converged and model.loglike(res.params) == pytest.approx(res.llf, abs=1e-6)
    params = 0.9 * res.params.to_numpy() + 0.01
    numeric = approx_fprime(params, model.loglike, 1e-4, centered=True)
    np.testing.assert_allclose(model.score(params), numeric, rtol=2e-4, atol=2e-4)
    np.testing.assert_allclose(model.score_obs(params).sum(axis=0), model.score(params), atol=1e-5)


def test_weights_are_repeated_rows(pupils):
    weighted = smaf.ologit("y ~ x + (1 + t | g)", pupils, freq_weights="w").fit(cov_type="HC1")
    repeated = smaf.ologit("y ~ x + (1 + t | g)", pupils.loc[pupils.index.repeat(pupils["w"])]).fit(cov_type="HC1")
    np.testing.assert_allclose([weighted.params, weighted.bse], [repeated.params, repeated.bse], rtol=1e-4)


def test_origins_units_labels_and_order_change_nothing(pupils, slopes):
    other = pupils.assign(x=1e9 * pupils["x"], t=pupils["t"] + 2000, g="p" + pupils["g"].astype(str))
    res = smaf.ologit("y ~ x + t + (1 + t | g)", other.sample(frac=1, random_state=0)).fit()
    assert res.llf == pytest.approx(slopes.llf, abs=1e-6)
    np.testing.assert_allclose(res.tvalues[["x", "t"]], slopes.tvalues[["x", "t"]], rtol=1e-4)
    assert res.random_effects["p7"]["t"] == pytest.approx(slopes.random_effects[7]["t"], abs=1e-5)
    near, far = (smaf.ologit("y ~ x + (1 | g)", frame, scale="t").fit() for frame in (pupils, other))
    assert far.tvalues["scale[t]"] == pytest.approx(near.tvalues["scale[t]"], rel=1e-4)


def test_two_levels_are_one_model(pupils):
    fits = [build("b ~ x + (1 | g)", pupils).fit() for build in (smaf.ologit, smaf.ovrlogit, smaf.mnlogit)]
    np.testing.assert_allclose([fit.llf for fit in fits], fits[0].llf)
    for fit in fits[1:]:
        np.testing.assert_allclose(fit.predict(random="fitted"), fits[0].predict(random="fitted"), atol=1e-6)
        np.testing.assert_allclose(fit.margins("x").std_err, fits[0].margins("x").std_err, rtol=1e-4)


def test_threads_and_pieces_change_no_digit(pupils, monkeypatch):
    whole = smaf.ologit("y ~ x + (1 | s/g)", pupils).fit()
    monkeypatch.setattr(objective, "_PIECE_ROWS", 150)
    fits = []
    for threads in "13":
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        fits.append(smaf.ologit("y ~ x + (1 | s/g)", pupils).fit())
    assert fits[0].params.equals(fits[1].params) and fits[0].bse.equals(fits[1].bse)
    pd.testing.assert_frame_equal(fits[0].random_effects.to_frame(), whole.random_effects.to_frame(), atol=1e-6)
    np.testing.assert_allclose(*(fit.margins(random={"s": 9}).std_err for fit in (fits[0], whole)), rtol=1e-3)


def test_exact_brackets_are_rows(pupils):
    exact, rows = (smaf.ologit(f"y ~ {x} + (1 | g)", pupils).fit() for x in ("binned(x, x)", "x"))
    np.testing.assert_allclose([exact.params, exact.bse], [rows.params, rows.bse], rtol=1e-4)
    coarse = smaf.ologit("y ~ binned(lo, hi) + (1 | g)", pupils).fit()
    assert (abs(coarse.params.to_numpy() - rows.params) < rows.bse).all() and coarse.bse.iloc[0] > rows.bse["x"]
    assert pickle.loads(pickle.dumps(coarse)).test_proportional_odds("wald").df == 2


def test_margins_average_over_the_effects(pupils, slopes):
    def effect(params):
        low, high = (slopes.model.predict(params, pupils.assign(t=pupils["t"] + step)) for step in (-1e-4, 1e-4))
        return (high - low).mean(axis=0) / 2e-4

    margins, jacobian = slopes.margins("t"), approx_fprime(slopes.params.to_numpy(), effect, 1e-4, centered=True)
    np.testing.assert_allclose(margins.estimate, effect(slopes.params), atol=1e-7)
    np.testing.assert_allclose(margins.std_err**2, np.diag(jacobian @ slopes.cov_params() @ jacobian.T), rtol=1e-3)


def test_predictions_for_given_groups(pupils, slopes):
    rows = pupils[pupils["g"] == 7]
    shift = slopes.random_effects[7] @ np.array([np.ones(len(rows)), rows["t"]])
    for random, shifts in ("fitted", shift[:, None]), ("zero", 0.0):
        found = slopes.predict(rows, random=random).to_numpy()[np.arange(len(rows)), rows["y"]]
        np.testing.assert_allclose(found, probability(rows, slopes.params, shifts)[:, 0])
    own, named, zero = (slopes.margins(subset="g == 7", random=random) for random in ("fitted", {"g": 7}, "zero"))
    np.testing.assert_allclose(own.estimate, slopes.predict(random="fitted").loc[rows.index].mean())
    np.testing.assert_allclose([own.estimate, own.std_err], [named.estimate, named.std_err])
    assert own.std_err[0] > zero.std_err[0]
    with pytest.raises(ValueError, match="'g' has no fitted effect for 99"):
        slopes.predict(rows.assign(g=99), random="fitted")


def test_a_large_groups_prediction_is_as_certain_as_its_own_rows_make_it():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(8), 1000)
    frame = pd.DataFrame({"g": g, "y": 1 * (rng.normal(size=8)[g] + rng.logistic(size=g.size) > 0)})
    margins, share = smaf.ologit("y ~ (1 | g)", frame).fit().margins(random={"g": 2}), frame["y"][g == 2].mean()
    assert margins.std_err[1] == pytest.approx(np.sqrt(share * (1 - share) / 1000), rel=0.02)


def test_tests_of_variances(pupils, slopes):
    pooled, intercepts = (smaf.ologit(f"y ~ x + t{more}", pupils).fit() for more in ("", " + (1 | g)"))
    statistic, pvalue, df = intercepts.test_random_effects()
    assert (statistic, df) == (pytest.approx(2 * (intercepts.llf - pooled.llf)), 1)
    assert pvalue == pytest.approx(stats.chi2.sf(statistic, 1) / 2, abs=0)
    statistic, pvalue, df = slopes.compare_lr_test(intercepts)
    assert df == 2 and pvalue == pytest.approx(stats.chi2.sf(statistic, [1, 2]).mean(), abs=0)
    crossed = smaf.ologit("y ~ x + t + (1 | g) + (1 | h)", pupils).fit()
    assert crossed.test_random_effects("h") == pytest.approx(crossed.compare_lr_test(intercepts), rel=1e-5)
    with pytest.raises(UnsupportedError, match="not nested"):
        slopes.compare_lr_test(smaf.ologit("y ~ x + (1 | h)", pupils).fit())
    limits = slopes.conf_int().iloc[-3:].to_numpy()
    assert (limits[:2] > 0).all() and (abs(limits[2]) < 1).all()


def test_a_variance_of_zero_is_a_result(pupils):
    frame = pupils.sort_values("y").assign(g=pupils["row"].to_numpy() % 20)
    res, pooled = (smaf.ologit(f"y ~ x{more}", frame).fit() for more in (" + (1 | g)", ""))
    assert res.converged and res.params.iloc[-1] == 0 and res.test_random_effects() == (0, 1, 1)
    np.testing.assert_allclose(res.bse.iloc[:-1], pooled.bse, rtol=1e-4)
    np.testing.assert_allclose(res.margins("x").std_err, pooled.margins("x").std_err, rtol=1e-4)
    assert res.conf_int().iloc[-1, 0] == res.icc()["conf_low"].item() == 0 < res.icc()["conf_high"].item()
    assert "boundary" in res.summary().as_text()


def test_clustered_errors(pupils, slopes):
    res = slopes.model.fit(cov_type="cluster", cov_kwds={"groups": "s"})
    totals = slopes.model.score_obs(slopes.params).reshape(12, 5, -1).sum(axis=1) @ slopes.cov_params().to_numpy()
    np.testing.assert_allclose(res.cov_params(), totals.T @ totals * 12 / 11, rtol=1e-3, atol=1e-7)
    with pytest.raises(UnsupportedError, match="within one cluster"):
        slopes.model.fit(cov_type="cluster", cov_kwds={"groups": "h"})


def test_proportional_odds(pupils):
    res, free = (smaf.ologit("y ~ x + (1 | g)", pupils, nonparallel=option).fit() for option in (False, True))
    tests = res.test_proportional_odds()
    assert tests["lr"].statistic == pytest.approx(2 * (free.llf - res.llf), abs=1e-3) and "brant" in tests.refused
    assert tests["score"].statistic == pytest.approx(tests["wald"].statistic, rel=0.1)
    assert res.autofit(alpha=0.999, disp=False).llf == pytest.approx(free.llf, abs=1e-3)
    thin = smaf.ologit("y ~ x + I(row < 8) + (1 | g)", pupils, freq_weights="w").fit()
    test = thin.test_proportional_odds("lr", terms="I(row < 8)")
    assert test.reference == "simulated" and 0 < test.pvalue < 1


def test_saving_files_and_plots(pupils, slopes, tmp_path):
    pupils.to_csv(tmp_path / "pupils.csv")
    res = smaf.ologit("y ~ x + t + (1 + t | g)", tmp_path / "pupils.csv").fit()
    res.save(tmp_path / "fit", remove_data=True)
    loaded = sma.load(tmp_path / "fit")
    np.testing.assert_allclose(loaded.predict(pupils, random="fitted"), slopes.predict(random="fitted"), atol=1e-8)
    assert loaded.summary().as_text() == slopes.summary().as_text()
    assert "sd[t|g]" in (table := str(sma.summary_table([loaded]))) and "Groups (g)" in table
    pytest.importorskip("matplotlib").use("Agg")
    assert len(loaded.plot_random_effects().axes) == 2


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("y ~ x + (1 | row)", {}, CollinearityError, "one observation"),
        ("y ~ x + (1 | g)", {"subset": "g == 1"}, CollinearityError, "one group"),
        ("y ~ x + (1 | g) + (1 | s:g)", {}, CollinearityError, "same groups"),
        ("y ~ x + (I(s > 5) | g)", {}, CollinearityError, "does not vary within groups"),
        ("y ~ x + I(2 * x) + (1 | g)", {}, CollinearityError, "collinear"),
        ("I(g % 3) ~ x + (1 | g)", {}, SeparationError, "within a group"),
        ("y ~ x + (1 | g)", {"sampling_weights": "w"}, UnsupportedError, "each level"),
        ("y ~ x + (1 | g)", {"quadrature": 2.5}, ValueError, "whole number"),
        ("y ~ x", {"quadrature": 7}, UnsupportedError, "no random effects"),
        ("y ~ x + (1 | g) + (1 | h)", {"quadrature": 7}, UnsupportedError, "crossed"),
        ("y ~ x + (binned(lo, hi) | g)", {}, UnsupportedError, "random slope"),
    ],
)
def test_refused_models(pupils, formula, options, error, words):
    with pytest.raises(error, match=words):
        smaf.ologit(formula, pupils, **options).fit()


def test_nothing_ignores_the_effects(pupils, slopes):
    model = slopes.model
    for call in (
        lambda: smaf.mnlogit("y ~ x + (1 | g)", pupils),
        lambda: model.fit(bias_reduction=True),
        lambda: model.fit(cov_type="survey"),
        lambda: model.fit_regularized(alpha=0.1),
        lambda: slopes.bootstrap(10),
        lambda: slopes.conf_int(method="profile"),
        lambda: slopes.llnull,
        model.fit_bayes,
        slopes.test_goodness_of_fit,
    ):
        with pytest.raises(UnsupportedError):
            call()


def test_laplace_is_refused_where_it_misleads():
    rng, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": np.arange(n) // 3, "h": rng.integers(20, size=n)})
    frame["y"] = 1 * (frame["x"] + 1.5 * rng.normal(size=n)[frame["g"]] + rng.logistic(size=n) > 0)
    with pytest.raises(UnsupportedError, match="standard errors off"):
        smaf.ologit("y ~ x + (1 | g) + (1 | h)", frame).fit()
    asked, exact = (
        smaf.ologit("y ~ x + (1 | g) + (1 | h)", frame, quadrature=1).fit(),
        smaf.ologit("y ~ x + (1 | g)", frame).fit(),
    )
    name = "sd[Intercept|g]"
    gap = (exact.params[name] - asked.params[name]) / asked.bse[name]
    assert asked.diagnostics["laplace_error"] == pytest.approx(gap, rel=0.4)


def test_too_many_crossed_effects_are_refused():
    rows = np.arange(30_000)
    with pytest.raises(UnsupportedError, match="the limit is 6,000"):
        smaf.ologit("y ~ (1 | g) + (1 | h)", pd.DataFrame({"y": rows % 2, "g": rows % 7001, "h": rows // 4}))


def test_wald_tests_refuse_the_boundary(slopes):
    for test in (slopes.t_test, slopes.wald_test, sma.pool([slopes, slopes]).t_test):
        for constraint in ("sd[t|g] = 0", "x = 0, sd[t|g] + sd[Intercept|g] = 0", "corr[Intercept,t|g] = -1"):
            with pytest.raises(UnsupportedError, match="boundary"):
                test(constraint)
        for constraint in ("sd[t|g] = 0.5", "sd[t|g] = sd[Intercept|g]", "corr[Intercept,t|g] = 0"):
            assert 0 < test(constraint).pvalue < 1


def test_a_variable_with_only_a_random_slope_has_an_average_effect(pupils):
    fit = smaf.ologit("y ~ x + (1 + t | g)", pupils).fit()
    above, below = (fit.predict(pupils.assign(t=pupils.t + step)).mean() for step in (1e-4, -1e-4))
    np.testing.assert_allclose(fit.margins("t").estimate, (above - below) / 2e-4, atol=1e-7)


@pytest.mark.parametrize("at", ["mean", "median", "zero"])
def test_a_typical_row_has_the_mean_of_the_fitted_effects(pupils, at):
    res = smaf.ologit("b ~ x + (1 | g)", pupils).fit()
    effect = res.random_effects.to_frame().set_index("group").estimate[pupils.g].mean()
    index = res.params["x"] * (0.0 if at == "zero" else pupils.x.agg(at)) + effect - res.params["cut[0|1]"]
    expected = res.params["x"] * stats.logistic.pdf(index)
    assert res.get_margeff(at=at, random="fitted").margeff[0, 1] == pytest.approx(expected, rel=1e-6)


def test_nested_groups_by_name(pupils):
    res = smaf.ologit("y ~ x + (1 | s/g)", pupils).fit()
    rows, named = pupils[pupils.g == 7], {"s": 1, "s:g": (1, 7)}
    expected = res.get_prediction(rows, random="fitted").summary_frame()
    pd.testing.assert_frame_equal(res.get_prediction(rows[["x"]], random=named).summary_frame(), expected)
    pd.testing.assert_frame_equal(res.predict(random={"s": 1}), res.predict(pupils, random={"s": 1}))
    for wrong in ({"s:g": (1, 7)}, named | {"s": 2}):
        with pytest.raises(ValueError, match="lies within s = 1"):
            res.margins(random=wrong)
    with pytest.raises(KeyError, match="'s:g' has no group 1"):
        res.random_effects["s:g"][1]
    with pytest.raises(ValueError, match="effect for 1, 99, a group"):
        res.predict(rows.assign(g=99), random="fitted")
    for inner in ("g", "C(g)", "g:s"):
        test = res.compare_lr_test(smaf.ologit(f"y ~ x + (1 | {inner})", pupils).fit())
        assert test == pytest.approx(res.test_random_effects("s"), abs=1e-2)
    with pytest.raises(UnsupportedError, match="same groups"):
        smaf.ologit("y ~ x + t + (1 | s)", pupils).fit().compare_lr_test(smaf.ologit("y ~ x + (1 | s:g)", pupils).fit())


def test_figures_with_no_meaning_are_refused(pupils):
    res = smaf.ologit("y ~ x + (0 + C(b2) || g)", pupils.assign(b2=pupils.g % 2)).fit()
    with pytest.raises(UnsupportedError, match="'g' has no random intercept"):
        res.icc()
    with pytest.raises(UnsupportedError, match="another likelihood"):
        res.compare_lr_test(smaf.ologit("y ~ x", sma.histogram("y ~ x", pupils)).fit())
