"""Smooth brackets against the fit on the true values, and their standard errors against resampling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import statsmodels_agg.formula as smaf
from benchmarks.brackets import in_brackets
from benchmarks.designs import SHAPES, Simulated, simulate
from tests.shared import read


def assert_slopes_close(ours, exact, widest):
    """The gap from the fit on the true values is within the error that brackets add, and that is not large."""
    slopes = ~exact.params.index.str.contains("cut|Intercept")
    gaps, errors, least = (
        (ours.params.to_numpy() - exact.params)[slopes],
        ours.bse[slopes].to_numpy(),
        exact.bse[slopes],
    )
    assert (gaps.abs() < 3 * np.sqrt(errors**2 - 0.9 * least**2)).all()
    assert (errors < widest * least).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
def test_slopes_match_the_true_values(shape, model):
    data = simulate(30_000, 3, 3, shape=shape, rho=0.6, ordered=model is smaf.ologit)
    assert_slopes_close(model(*in_brackets(data, "x0")).fit(), model(data.formula, data.frame).fit(), 3)


@pytest.mark.parametrize("count", [2, 4, 6])
def test_several_bracketed_variables(count):
    data = simulate(10_000, count + 1, 3, rho=0.5)
    ours = smaf.ologit(*in_brackets(data, *(f"x{j}" for j in range(count)))).fit()
    assert_slopes_close(ours, smaf.ologit(data.formula, data.frame).fit(), 2.5)


def limits(x, edges):
    edges = np.array([-np.inf, *edges, np.inf])
    position = np.searchsorted(edges, x)
    return np.array([edges[position - 1], edges[position]])


SCHEMES = {
    "waves": lambda x, wave: np.where(wave, limits(x, [-0.8, -0.4, 0, 0.6]), limits(x, [-0.9, -0.5, 0.2, 1, 2])),
    "nested waves": lambda x, wave: np.where(wave, limits(x, [-0.5, 0.5]), limits(x, [-1, -0.5, 0, 0.5, 1.5])),
    "half exact": lambda x, wave: np.where(wave, x, limits(x, [-0.6, 0, 0.8])),
    "top-coded": lambda x, wave: np.array([x.clip(max=1), np.where(x > 1, np.inf, x)]),
    "own limits": lambda x, wave: (np.floor(x + (shift := np.arange(x.size) * 0.618 % 1)) - shift) + [[0], [1]],
    "fine": lambda x, wave: limits(x, np.arange(-1.2, 6, 0.1)),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_brackets_that_differ_between_rows(scheme):
    frame = simulate(30_000, 2, 3, shape="lognormal", rho=0.5).frame
    frame["wave"] = frame.index % 2
    frame["lo"], frame["hi"] = SCHEMES[scheme](frame["x0"].to_numpy(), frame["wave"].to_numpy())
    model = smaf.ologit("y ~ binned(lo, hi) + x1 + wave", frame)
    assert_slopes_close(model.fit(), smaf.ologit("y ~ x0 + x1 + wave", frame).fit(), 4)
    assert_allclose(model.fit(cov_type="HC0").bse, model.fit().bse, rtol=0.05)


def test_every_kind_of_interval_carries_the_ignorance():
    """With a steep slope and five brackets, not knowing where the rows lie outweighs the sampling error."""
    frame = simulate(4000, 2, 3, rho=0.6).frame
    frame["y"] = np.digitize(np.random.default_rng(0).logistic(2 * frame["x0"]), [-2, 0, 2])
    frame["lo"], frame["hi"] = limits(frame["x0"], [-1, -0.3, 0.3, 1])
    model = smaf.ologit("y ~ binned(lo, hi) + x1", frame)
    fit = model.fit()
    assert fit.bse.iloc[0] > 3 * smaf.ologit("y ~ x0 + x1", frame).fit().bse.iloc[0]
    assert 0.8 < fit.diagnostics["sensitivity"] < 1
    assert_allclose(fit.bootstrap(nrep=100, seed=0, disp=False)[1], fit.bse, rtol=0.2)
    assert_allclose(np.ptp(fit.conf_int(method="profile").to_numpy(), axis=1) / 3.92, fit.bse, rtol=0.03)
    for options in [{"cov_type": "HC0"}, {"cov_type": "cluster", "cov_kwds": {"groups": frame.index % 500}}]:
        assert_allclose(model.fit(**options).bse, fit.bse, rtol=0.1)
    weighted = smaf.ologit("y ~ binned(lo, hi) + x1", frame, sampling_weights=np.full(4000, 250.0)).fit()
    assert_allclose(weighted.bse, fit.bse, rtol=0.1)


def expected_table(x, other, edges, total):
    """Expected counts stand in for a large sample, which leaves only the error of the density."""
    shares = np.diff(special.expit([-1, 0, 1.2] - (0.6 * x + 0.4 * other)[:, None]), prepend=0, append=1)
    edges = np.append(edges, np.inf)
    position = np.searchsorted(edges, x, "right")
    frame = pd.DataFrame({"lo": edges[position - 1], "hi": edges[position], "other": other})
    frame = frame.loc[frame.index.repeat(4)].reset_index(drop=True)
    return frame.assign(y=np.tile(np.arange(4), x.size), n=total / x.size * shares.ravel())


def fit_table(table, **options):
    return smaf.ologit("y ~ binned(lo, hi) + other", table, freq_weights="n", **options).fit()


def test_a_heap_and_a_long_tail_are_covered_however_large_the_sample():
    rng = np.random.default_rng(0)
    other = rng.normal(size=2000)
    x = np.where(rng.random(2000) < 0.3, 0.0, np.round(np.exp(0.4 * other + rng.normal(size=2000)), 1))
    fit = fit_table(expected_table(x, other, [0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3], 1e6))
    assert (np.abs(fit.params[:2] - [0.6, 0.4]) < 2 * fit.bse[:2]).all()
    assert 0.01 < fit.bse.iloc[0] < 0.06


def test_a_heap_on_the_lowest_limit_does_not_inflate_the_dependence_on_other_covariates():
    rng = np.random.default_rng(0)
    other, error = rng.normal(size=(2, 4000))
    children = np.digitize(0.7 * other + np.sqrt(0.51) * error, [-0.3, 0.15, 0.8, 1.3, 1.8]).astype(float)
    fit = fit_table(expected_table(children, other, [0, 1, 2, 3], 1e5))
    (density,) = fit.model.schema.within.densities.values()
    assert np.sqrt(1 - density.scale**-2) == pytest.approx(0.7, abs=0.03)
    assert (np.abs(fit.params[:2] - [0.6, 0.4]) < 2 * fit.bse[:2]).all()


def test_a_density_that_jumps_between_brackets_widens_the_interval():
    rng = np.random.default_rng(0)
    x = rng.choice([0, 0.7, 1, 1.2, 2.2, 2.5, 4], 2000, p=[0.2, 0.05, 0.2, 0.1, 0.25, 0.1, 0.1])
    fit = fit_table(expected_table(x, rng.normal(size=2000), [0, 0.1, 1, 1.2, 2.2, 2.5], 1e6))
    assert abs(fit.params.iloc[0] - 0.6) < 1.96 * fit.bse.iloc[0] < 0.15


@pytest.fixture(scope="module")
def long_tail():
    rng = np.random.default_rng(0)
    other = rng.normal(size=2000)
    x = np.exp(0.3 * other + rng.normal(size=2000)) / 6
    edges = np.quantile(x, np.arange(5) / 5)
    x[x > edges[-1]] *= rng.choice([1, 4, 50], (x > edges[-1]).sum())
    return expected_table(x, other, edges, 1e6)


def test_a_tail_that_is_far_longer_than_guessed_does_not_decide_the_slope(long_tail):
    fit = fit_table(long_tail)
    assert abs(fit.params.iloc[0] - 0.6) < fit.bse.iloc[0] < 0.1


def test_a_long_tail_does_not_pass_for_slopes_that_differ_between_cuts(long_tail):
    fit = fit_table(long_tail)
    assert all(test.statistic < 2 for test in fit.test_proportional_odds().values())
    assert fit_table(long_tail, nonparallel=True).compare_lr_test(fit)[0] < 2
    assert_allclose(fit.autofit(disp=False).params, fit.params, atol=1e-5)


def test_slopes_that_differ_between_cuts_are_found_beside_a_long_tail(long_tail):
    table = long_tail.assign(n=long_tail.n * np.exp(0.02 * long_tail.other * long_tail.y.isin([1, 2])))
    assert list(fit_table(table).autofit(disp=False).autofit_steps["action"].items()) == [
        ("other", "free"),
        ("binned(lo, hi)", "parallel"),
    ]


def test_a_covariate_that_only_locates_the_bracketed_one_is_not_significant():
    frame = simulate(100_000, 2, 3, rho=0.8).frame
    frame["y"] = np.digitize(np.random.default_rng(0).logistic(frame["x0"]), [-1, 1])
    frame["lo"], frame["hi"] = limits(frame["x0"], [-1, -0.3, 0.3, 1])
    full, restricted = (smaf.ologit(f"y ~ binned(lo, hi){more}", frame).fit() for more in (" + x1", ""))
    assert full.compare_lr_test(restricted)[1] > 0.01


@pytest.fixture(scope="module")
def flights():
    frame = read("flights.csv.gz")
    return frame.assign(y=np.searchsorted([0, 15, 60], frame["arr_delay"]))


def test_beside_a_near_proxy_the_interval_is_as_wide_as_the_ignorance(flights):
    frame = flights[::4].copy()
    index = 8e-4 * frame["distance"] - 4e-3 * frame["air_time"]
    frame["y"] = np.digitize(np.random.default_rng(0).logistic(index), [-1, 0, 1.2])
    fit = smaf.ologit(*in_brackets(Simulated("y ~ distance + air_time", frame, None, None), "distance")).fit()
    assert (np.abs(fit.params[:2] - [8e-4, -4e-3]) < 2 * fit.bse[:2]).all()


def test_published_tables():
    """Each slope is within two standard errors of that on midpoints."""
    esoph = read("esoph.csv").melt(
        [f"{name}_{end}" for name in ("age", "alc", "tob") for end in ("lo", "hi")], ["ncontrols", "ncases"], "y", "n"
    )
    for frame, outcome, names, options in [
        (esoph, "y", ["age", "alc", "tob"], {"freq_weights": "n", "levels": ["ncontrols", "ncases"]}),
        (
            read("jobsat.csv"),
            "satisfaction",
            ["income"],
            {"freq_weights": "count", "levels": ["VeryD", "LittleD", "ModerateS", "VeryS"]},
        ),
        (read("anes96.csv"), "PID", ["income"], {}),
    ]:
        ours = smaf.ologit(f"{outcome} ~ " + "+".join(f"binned({n}_lo, {n}_hi)" for n in names), frame, **options).fit()
        midpoints = {n: ((frame[f"{n}_lo"] + frame[f"{n}_hi"]) / 2).fillna(10 + frame[f"{n}_lo"]) for n in names}
        theirs = smaf.ologit(f"{outcome} ~ " + "+".join(names), frame.assign(**midpoints), **options).fit()
        assert (np.abs(ours.params.to_numpy() - theirs.params) < 2 * ours.bse.to_numpy())[names].all()


def test_a_steep_slope_gets_more_points():
    rng, n = np.random.default_rng(1), 5000
    x = rng.normal(size=n)
    lo, hi = limits(x, [-0.67, 0, 0.67])
    frame = pd.DataFrame({"lo": lo, "hi": hi, "y": pd.qcut(20 * x + rng.logistic(size=n), 8, labels=False)})
    fit = smaf.ologit("y ~ binned(lo, hi)", frame).fit()
    assert fit.model.schema.within.fineness > 1
    assert abs(fit.params.iloc[0] - 20) < 2 * fit.bse.iloc[0]
    assert smaf.ologit("y ~ binned(lo, hi)", frame.assign(y=rng.permutation(frame.y))).schema.within.fineness == 1


def test_a_count_in_labels_that_start_with_a_single_value():
    rng, n = np.random.default_rng(2), 30_000
    children = rng.poisson(1.6, n)
    labels = np.array(["0", "1-2", "3-4", "5 or more"])[np.digitize(children, [1, 3, 5])]
    frame = pd.DataFrame({"children": labels, "y": np.digitize(0.6 * children + rng.logistic(size=n), [0, 1, 2])})
    assert smaf.ologit("y ~ binned(children)", frame).fit().params.iloc[0] == pytest.approx(0.6, rel=0.06)
