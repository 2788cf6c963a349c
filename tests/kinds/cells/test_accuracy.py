"""Fits from moment cells against the exact fits, without the source unless a test says otherwise."""

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.cells_accuracy import MODELS, cases, detached, measure
from benchmarks.cells_honesty import trials
from benchmarks.designs import distance, simulate
from tests.shared import read

crossing = pytest.mark.filterwarnings("ignore:The curves cross")


def assert_close(fit, exact, gap=0.1):
    assert list(fit.params.index) == list(exact.params.index)
    assert distance(fit, exact) < gap
    np.testing.assert_allclose(fit.bse, exact.bse, rtol=0.02)
    assert fit.nobs == exact.nobs


@crossing
@pytest.mark.parametrize("family", MODELS)
def test_every_shape_and_the_awkward_data(family):
    for label, formula, frame in cases(family, 40_000, seed=1):
        if label.endswith("dummy"):
            frame = frame.assign(rare=1.0 * (frame.groupby("y").cumcount() == 0))
        gap, se_error, lr_share = measure(family, formula, frame)
        assert gap < 0.1, label
        assert se_error < 0.02, label
        assert not lr_share > 1, label


@crossing
@pytest.mark.parametrize("family", MODELS)
def test_flights(family):
    frame, levels = read("flights.csv.gz"), ["on_time", "slight", "late", "very_late"]
    formula = "delay_class ~ dep_delay + sched_hour + distance + air_time + origin + carrier"
    summary = detached(sma.aggregate(formula, frame, family=family, levels=levels))
    fit, exact = (MODELS[family](formula, data, levels=levels).fit() for data in (summary, frame))
    assert_close(fit, exact)
    if family == "cumulative":
        ours, theirs = (results.test_proportional_odds("lr") for results in (fit, exact))
        assert ours.statistic == pytest.approx(theirs.statistic, rel=0.02)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = simulate(60_000, 3, 4, shape="skew").frame
    n = len(frame)
    return frame.assign(
        g=rng.choice(list("abc"), n), f=rng.poisson(1.0, n), s=rng.lognormal(0, 0.7, n), o=500 + rng.normal(0, 0.2, n)
    )


FORMULA = "y ~ x0 + x1 + x2 * g"


@pytest.fixture(scope="module")
def summary(frame):
    return detached(sma.aggregate(FORMULA, frame))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"nonparallel": True}),
        (FORMULA, {"nonparallel": ["g"]}),
        *((FORMULA, {"link": link}) for link in ("probit", "cloglog", "loglog", "cauchit")),
        (FORMULA, {"scale": "x0 + g"}),
        ("y ~ x2 + x1 + x0", {}),
        ("y ~ x0 + x1 + g + x2:g", {}),
    ],
)
def test_other_models_from_one_summary(frame, summary, formula, options):
    fit, exact = (smaf.ologit(formula, data, **options).fit() for data in (summary, frame))
    assert_close(fit, exact)
    assert fit.llf == pytest.approx(exact.llf, abs=0.25)
    assert fit.model.loglike(fit.params) == pytest.approx(fit.llf, abs=1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_the_tests_of_proportional_odds(frame, summary, cov_type):
    fit, exact = (smaf.ologit(FORMULA, data).fit(cov_type=cov_type) for data in (summary, frame))
    for method in ("wald", "score", "brant", "lr")[: 4 if cov_type == "nonrobust" else 3]:
        ours, theirs = fit.test_proportional_odds(method), exact.test_proportional_odds(method)
        assert ours.statistic == pytest.approx(theirs.statistic, rel=0.02, abs=0.5), method
        np.testing.assert_allclose(ours.by_term.statistic, theirs.by_term.statistic, rtol=0.02, atol=0.3)


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize(
    "options",
    [
        {"freq_weights": "f"},
        {"sampling_weights": "s"},
        {"freq_weights": "f", "sampling_weights": "s"},
        {"offset": "o"},
        {"subset": np.arange(60_000) % 3 > 0},
    ],
    ids=" ".join,
)
def test_options_given_at_build_time(frame, family, options):
    summary = detached(sma.aggregate(FORMULA, frame, family=family, **options))
    fit, exact = MODELS[family](FORMULA, summary).fit(), MODELS[family](FORMULA, frame, **options).fit()
    assert_close(fit, exact)
    assert fit.llnull == pytest.approx(exact.llnull, rel=1e-4)


@pytest.mark.parametrize("family", MODELS)
def test_robust_errors_and_average_effects(frame, family):
    formula = "y ~ x0 + I(x0**2) + np.exp(x1 / 4) + x2 + g"
    summary = detached(sma.aggregate(formula, frame, family=family))
    fit, exact = (MODELS[family](formula, data).fit(cov_type="HC0") for data in (summary, frame))
    assert_close(fit, exact)
    ours, theirs = fit.get_margeff(), exact.get_margeff()
    assert np.abs((ours.margeff - theirs.margeff) / theirs.margeff_se).max() < 0.15


@pytest.mark.parametrize("family", MODELS)
def test_units_and_origin_change_nothing(frame, family):
    moved = frame.assign(x0=frame.x0 + 1e8, x1=frame.x1 * 1e-9)
    fit, plain = (MODELS[family](FORMULA, sma.aggregate(FORMULA, d, family=family)).fit() for d in (moved, frame))
    slopes = fit.params.index.str.startswith("x")
    np.testing.assert_allclose(fit.tvalues[slopes], plain.tvalues[slopes], atol=0.02)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ g", "y ~ 0 + x0 + x1", "y ~ 0 + g + bs(x0, df=4)"])
@pytest.mark.parametrize("family", MODELS)
def test_unusual_designs(frame, family, formula):
    summary = detached(sma.aggregate(formula, frame, family=family))
    assert_close(MODELS[family](formula, summary).fit(), MODELS[family](formula, frame).fit())


def test_two_levels_serve_every_family():
    data = simulate(30_000, 4, 2)
    summary = detached(sma.aggregate(data.formula, data.frame, family="ovr"))
    for model in MODELS.values():
        assert_close(model(data.formula, summary).fit(), model(data.formula, data.frame).fit())


def test_a_rare_level_of_the_outcome():
    data = simulate(200_000, 3, 3)
    frame = data.frame.assign(y=np.where(data.frame.index % 25_000 == 7, 3, data.frame.y))
    for family, model in MODELS.items():
        summary = detached(sma.aggregate(data.formula, frame, family=family))
        assert_close(model(data.formula, summary).fit(), model(data.formula, frame).fit())


def test_small_data_are_kept_whole(twelve):
    summary = detached(sma.aggregate("y ~ x + b", twelve, freq_weights="w"))
    fit = smaf.ologit("y ~ x", summary).fit()
    assert fit.params["x"] == pytest.approx(0.5623441, abs=1e-6)
    assert (fit.nobs, fit.diagnostics["distance"]) == (20, 0)
    robust, exact = (
        smaf.mnlogit("y ~ x", d).fit(cov_type="HC0") for d in (summary, twelve.loc[twelve.index.repeat(twelve.w)])
    )
    pd.testing.assert_series_equal(robust.bse, exact.bse)


@pytest.mark.filterwarnings("ignore::statsmodels_agg.ModelWarning")
@pytest.mark.parametrize("seed", [1, 3, 16])
def test_no_distant_fit_is_returned(seed):
    outcomes = pd.DataFrame(trials(seed), columns=["source", "kind", "true", "stated"])
    assert outcomes.true.max() < 0.3
    assert outcomes.true[outcomes.source == "with"].le(0.15).all()


@pytest.mark.parametrize("family", ["multinomial", "ovr"])
def test_average_effects_of_a_nominal_outcome(family):
    data = simulate(200_000, 6, 4, ordered=False, shape="lognormal")
    frame = data.frame.assign(x0=data.frame.x0 > 0)
    summary = detached(sma.aggregate(data.formula, frame, family=family))
    ours, theirs = (MODELS[family](data.formula, source).fit().get_margeff() for source in (summary, frame))
    assert np.abs((ours.margeff - theirs.margeff) / theirs.margeff_se).max() < 0.15


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_rare_reference_level(family, seed):
    frame, rng = simulate(200_000, 2, 4, seed=seed).frame, np.random.default_rng(seed)
    frame["g"] = np.where(frame.groupby("y").cumcount() < 3 + 3 * frame.y, "a", rng.choice(list("bcd"), len(frame)))
    summary = detached(sma.aggregate("y ~ x0 + x1 + g", frame, family=family))
    assert_close(*(MODELS[family]("y ~ x0 + x1 + g", data).fit() for data in (summary, frame)))


@pytest.mark.parametrize("family", ["multinomial", "ovr"])
def test_a_large_group_with_one_row_at_a_level(family):
    frame = simulate(200_000, 2, 4).frame
    frame["g"] = np.where(frame.y == 2, frame.groupby("y").cumcount() == 0, frame.index % 10 == 0)
    summary = detached(sma.aggregate("y ~ x0 + x1 + g", frame, family=family))
    assert_close(*(MODELS[family]("y ~ x0 + x1 + g", data).fit() for data in (summary, frame)))
