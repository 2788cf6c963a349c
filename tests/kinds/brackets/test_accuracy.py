"""Smooth brackets against the fit on the true values, and their standard errors against resampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg.formula as smaf
from benchmarks.brackets import in_brackets
from benchmarks.designs import SHAPES, Simulated, simulate
from statsmodels_agg.errors import UnsupportedError
from tests.shared import read


def assert_slopes_close(ours, exact, rtol):
    slopes = ~exact.params.index.str.contains("cut|Intercept")
    assert_allclose(ours.params[slopes], exact.params[slopes], rtol=rtol, atol=0.005)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
def test_slopes_match_the_true_values(shape, model):
    data = simulate(100_000, 3, 3, shape=shape, rho=0.6, ordered=model is smaf.ologit)
    assert_slopes_close(model(*in_brackets(data, "x0")).fit(), model(data.formula, data.frame).fit(), 0.05)


@pytest.mark.parametrize("count", [2, 4, 6])
def test_several_bracketed_variables(count):
    data = simulate(40_000, count + 1, 3, rho=0.5)
    ours = smaf.ologit(*in_brackets(data, *(f"x{j}" for j in range(count)))).fit()
    assert_slopes_close(ours, smaf.ologit(data.formula, data.frame).fit(), 0.04)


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
    frame = simulate(60_000, 2, 3, shape="lognormal", rho=0.5).frame
    frame["wave"] = frame.index % 2
    frame["lo"], frame["hi"] = SCHEMES[scheme](frame["x0"].to_numpy(), frame["wave"].to_numpy())
    model = smaf.ologit("y ~ binned(lo, hi) + x1 + wave", frame)
    assert_slopes_close(model.fit(), smaf.ologit("y ~ x0 + x1 + wave", frame).fit(), 0.03)
    assert_allclose(model.fit(cov_type="HC0").bse, model.fit().bse, rtol=0.05)


def test_errors_include_the_first_stage():
    """With a steep slope and four brackets, the density's error shows, most of all in the outer cuts."""
    frame = simulate(4000, 2, 3, rho=0.6).frame
    frame["y"] = np.digitize(np.random.default_rng(0).logistic(2 * frame["x0"]), [-2, 0, 2])
    frame["lo"], frame["hi"] = limits(frame["x0"], [-0.7, 0, 0.7])
    model = smaf.ologit("y ~ binned(lo, hi) + x1", frame)
    fit = model.fit()
    resampled = fit.bootstrap(nrep=300, seed=0, disp=False)[1]
    assert_allclose(fit.bse, resampled, rtol=0.13)
    assert_allclose(model.fit(cov_type="HC0").bse, resampled, rtol=0.13)
    assert fit.bse.iloc[-1] > 1.07 * np.sqrt(np.linalg.inv(-model.hessian(fit.params))[-1, -1])


def test_a_covariate_that_only_locates_the_bracketed_one_is_not_significant():
    frame = simulate(100_000, 2, 3, rho=0.8).frame
    frame["y"] = np.digitize(np.random.default_rng(0).logistic(frame["x0"]), [-1, 1])
    frame["lo"], frame["hi"] = limits(frame["x0"], [-1, -0.3, 0.3, 1])
    full, restricted = (smaf.ologit(f"y ~ binned(lo, hi){more}", frame).fit() for more in (" + x1", ""))
    assert full.llf - restricted.llf > 50
    assert full.compare_lr_test(restricted)[1] > 0.01


@pytest.fixture(scope="module")
def flights():
    frame = read("flights.csv.gz")
    return frame.assign(y=np.searchsorted([0, 15, 60], frame["arr_delay"]))


@pytest.mark.parametrize("others", ["dep_delay + sched_hour", "dep_delay + sched_hour + origin + carrier"])
def test_flights_beat_midpoints(flights, others):
    formula, frame = in_brackets(Simulated(f"y ~ distance + {others}", flights, None, None), "distance")
    midpoints = (frame["distance_lo"] + frame["distance_hi"].clip(upper=frame["distance"].max())) / 2
    exact, ours, theirs = (
        smaf.ologit(*model).fit().params.filter(like="distance").item()
        for model in [
            (f"y ~ distance + {others}", frame),
            (formula, frame),
            (f"y ~ distance + {others}", frame.assign(distance=midpoints)),
        ]
    )
    assert abs(ours - exact) < abs(theirs - exact)


def test_a_near_proxy_is_refused(flights):
    model = smaf.ologit(
        *in_brackets(Simulated("y ~ distance + air_time + sched_hour", flights, None, None), "distance")
    )
    with pytest.raises(UnsupportedError, match="too wide to tell its effect"):
        model.fit()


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
        assert (np.abs(ours.params.to_numpy() - theirs.params) < 2 * theirs.bse)[names].all()
