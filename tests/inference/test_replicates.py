"""Replicate weights, against plain refits."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.inference import replicates

NAMES = [f"w{i}" for i in range(1, 21)]


def sample(n, seed=0):
    """Twenty clusters, with the jackknife's weights."""
    rng, unit = np.random.default_rng(seed), np.arange(n) % 20
    frame = pd.DataFrame({"unit": unit, "x": rng.normal(size=n), "year": rng.integers(2000, 2010, n)})
    frame["y"] = np.digitize(rng.logistic(0.7 * frame.x + rng.normal(0, 0.2, 20)[unit]), [-0.7, 0.7])
    frame["w"], frame["count"] = rng.uniform(50, 150, n), rng.integers(1, 4, n)
    return frame.assign(**{name: frame.w * (unit != i) * 20 / 19 for i, name in enumerate(NAMES)})


@pytest.fixture(scope="module")
def frame():
    return sample(800)


def fit(model, weights=NAMES, method="jk1", **options):
    return model.fit(cov_type="replicate", cov_kwds={"weights": weights, "method": method, **options})


def jackknife(build, frame, **options):
    refits = [build("y ~ x + year", frame, sampling_weights=name, **options).fit().params for name in NAMES]
    return np.cov(refits, rowvar=False) * 19**2 / 20


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (smaf.ologit, {"nonparallel": ["x"], "link": "probit", "freq_weights": "count"}),
        (smaf.ologit, {"scale": "x", "subset": "year > 2001"}),
        (smaf.mnlogit, {}),
        (smaf.aclogit, {}),
        (smaf.crlogit, {}),
        (smaf.ovrlogit, {}),
    ],
)
def test_the_covariance_is_that_of_refits(frame, build, options):
    res = fit(build("y ~ x + year", frame, sampling_weights="w", **options))
    assert_allclose(res.bse**2, jackknife(build, frame, **options).diagonal(), rtol=1e-6)
    assert res.df_resid_inference == 19


def test_one_pass_is_enough_for_a_large_sample(monkeypatch):
    frame, passes, evaluate = sample(40_000), [], replicates.Replicates.evaluate
    monkeypatch.setattr(replicates.Replicates, "evaluate", lambda *args: passes.extend(args[1]) or evaluate(*args))
    res = fit(smaf.ologit("y ~ x + year", frame, sampling_weights="w"))
    assert_allclose(res.bse**2, jackknife(smaf.ologit, frame).diagonal(), rtol=2e-6)
    assert len(passes) <= 25


def test_replicates_of_a_bias_reduced_fit_are_bias_reduced(frame):
    frame = frame.assign(rare=(frame.y == 2) & (frame.index < 30))
    options = {"cov_type": "replicate", "cov_kwds": {"weights": NAMES, "method": "jk1"}}
    res = smaf.ologit("y ~ x + rare", frame, sampling_weights="w").fit(bias_reduction=True, **options)
    refits = [smaf.ologit("y ~ x + rare", frame, sampling_weights=w).fit(bias_reduction=True).params for w in NAMES]
    spread = np.std(refits, axis=0) * np.sqrt(19)
    assert (res.bse >= 0.99 * spread).all()
    assert_allclose(res.bse["x"], spread[list(res.params.index).index("x")], rtol=0.02)


def test_the_origin_of_a_scale_covariate_leaves_the_errors_of_predictions(frame):
    frames = frame, frame.assign(year=frame.year - 2004.5)
    errors = [fit(smaf.ologit("y ~ x", f, scale="year", sampling_weights="w")).get_prediction(f[:3]).se for f in frames]
    assert_allclose(*errors, rtol=0.01)


def test_ways_to_name_the_weights(frame):
    model = smaf.ologit("y ~ x", frame, sampling_weights="w")
    expected = fit(model).bse
    for weights in ("w*", "^w", r"w\d+", "w[0-9]+", re.compile("w."), frame[NAMES], frame[NAMES].to_numpy()):
        assert_allclose(fit(model, weights, "JK1").bse, expected, rtol=1e-12)


def test_bad_replicates_are_refused(frame):
    model = smaf.ologit("y ~ x", frame, sampling_weights="w")
    for arguments, options, message in [
        (("rep*",), {}, "matches 0 columns"),
        (("[wx]",), {}, "unlike columns"),
        (([*NAMES, "w"],), {}, "'w'.*own weight"),
        ((NAMES, None), {}, "needs cov_kwds"),
        ((NAMES, "fay"), {}, "needs rho"),
        ((NAMES, "brr"), {"rho": 0.5}, "rho goes with"),
        ((frame[NAMES].assign(w3=frame.w3.mask(frame.index == 5)),), {}, "'w3'.*missing.*row 5"),
        ((frame[NAMES].assign(w3=-frame.w3),), {}, "'w3'.*negative"),
        ((frame[NAMES].div(frame.w, axis=0),), {}, "multiply them"),
        ((frame[NAMES].div(frame.w / 100, axis=0),), {}, "multiply them"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(model, *arguments, **options)
    with pytest.raises(ValueError, match="sampling_weights"):
        fit(smaf.ologit("y ~ x", frame))
    with pytest.raises(sma.EstimationError, match="Replicate 4 has no estimate.*unit == 3"):
        fit(smaf.ologit("y ~ x + I(unit == 3)", frame, sampling_weights="w"))
    with pytest.raises(sma.UnsupportedError, match="Replicate weights"):
        fit(model).bootstrap()
    with pytest.raises(sma.UnsupportedError, match="Aggregated data"):
        fit(smaf.ologit("y ~ x", sma.histogram("y ~ x", frame)))


def test_tests_of_proportional_odds_are_near_the_linearised(frame):
    model = smaf.ologit("y ~ x", frame, sampling_weights="w")
    ours, theirs = fit(model), model.fit(cov_kwds={"groups": "unit"})
    for method, tolerance in (("score", 1e-6), ("wald", 0.1), ("brant", 0.1)):
        assert_allclose(*(res.test_proportional_odds(method).statistic for res in (ours, theirs)), rtol=tolerance)
    with pytest.raises(sma.UnsupportedError):
        ours.test_proportional_odds("lr")


@pytest.mark.parametrize(("within", "width"), [("smooth", 2), ("uniform", 0.25)])
def test_brackets_are_near_the_linearised(frame, within, width):
    frame = frame.assign(lo=width * (frame.x // width), hi=width * (frame.x // width + 1))
    model = smaf.ologit("y ~ binned(lo, hi)", frame, sampling_weights="w", within=within)
    assert_allclose(fit(model).bse, model.fit(cov_kwds={"groups": "unit"}).bse, rtol=0.05)
