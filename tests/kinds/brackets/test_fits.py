"""Invariants of fits with brackets, closed forms, and predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import statsmodels_agg.formula as smaf
from benchmarks.brackets import in_brackets
from benchmarks.designs import simulate
from statsmodels_agg.errors import ModelWarning, UnsupportedError

X0 = "binned(x0_lo, x0_hi)"
MODELS = pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
WITHIN = pytest.mark.parametrize("within", ["smooth", "uniform"])


def sample(*columns, n=900, d=3, closed=True, **options):
    formula, frame = in_brackets(simulate(n, d, 3, **options), *columns, brackets=6)
    rng = np.random.default_rng(1)
    frame = frame.assign(w=rng.integers(4, size=n), g=rng.choice(list("abc"), n), cluster=rng.integers(60, size=n))
    return formula, frame.replace(np.inf, 4.0) if closed else frame


def assert_same(one, other, rtol=1e-6):
    assert_allclose(one.params, other.params, rtol=rtol, atol=rtol / 10)
    assert_allclose(one.bse, other.bse, rtol=10 * rtol)


@MODELS
@WITHIN
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_weights_equal_repeated_rows(model, within, cov_type):
    formula, frame = sample("x0", "x1", closed=within == "uniform")
    weighted = model(formula, frame, freq_weights="w", within=within).fit(cov_type=cov_type)
    repeated = model(formula, frame.loc[frame.index.repeat(frame["w"])][::-1], within=within).fit(cov_type=cov_type)
    assert_same(weighted, repeated)
    assert weighted.llf == pytest.approx(repeated.llf)
    assert weighted.diagnostics == pytest.approx(repeated.diagnostics, rel=1e-4)
    assert weighted.notes == repeated.notes
    assert_allclose(weighted.predict(frame), repeated.predict(frame), atol=1e-7)


@MODELS
@WITHIN
def test_zero_widths_equal_the_exact_fit(model, within):
    _, frame = sample()
    ours, exact = (
        model("y ~ binned(x0, x0) * g + x1", frame, within=within).fit(),
        model("y ~ x0 * g + x1", frame).fit(),
    )
    assert_same(ours, exact, 1e-7)
    assert_allclose(ours.predict(frame), exact.predict(frame), atol=1e-8)


def test_the_scale_of_sampling_weights_changes_nothing():
    formula, frame = sample("x0", closed=False)
    design = {"cov_kwds": {"groups": "cluster", "strata": "g"}}
    one, other = (smaf.ologit(formula, frame, sampling_weights=c * frame["w"]).fit(**design) for c in (1e-3, 500))
    assert_same(one, other)
    assert one.diagnostics == pytest.approx(other.diagnostics, rel=1e-4)


@MODELS
@pytest.mark.parametrize(("shift", "factor"), [(1e6, 1), (0, 1e9), (0, 1e-9)])
def test_units_change_no_z_statistic(model, shift, factor):
    formula, frame = sample("x0", closed=False, shape="lognormal")
    moved = frame.assign(**{name: shift + factor * frame[name] for name in ("x0_lo", "x0_hi", "x1")})
    one, other = (model(formula, data).fit().tvalues.filter(regex="x[012]") for data in (frame, moved))
    assert_allclose(one, other, rtol=1e-5)


def test_an_offset_shifts_its_covariates_slope():
    formula, frame = sample("x0", closed=False)
    plain, shifted = smaf.ologit(formula, frame).fit(), smaf.ologit(formula, frame, offset=frame["x1"] / 2).fit()
    assert_allclose(shifted.params + np.array([0, 0.5, 0, 0, 0]), plain.params, rtol=1e-4)


def test_uniform_brackets_have_the_closed_form():
    _, frame = sample("x0")
    fit = smaf.ologit(f"y ~ {X0} + x1", frame, within="uniform").fit()
    slope, other, *cuts = fit.params
    lo, hi = (cuts - (slope * frame[end] + other * frame["x1"]).to_numpy()[:, None] for end in ("x0_lo", "x0_hi"))
    expected = np.diff((np.logaddexp(0, hi) - np.logaddexp(0, lo)) / (hi - lo), prepend=0, append=1)
    assert_allclose(fit.predict(frame), expected, atol=1e-10)
    assert fit.llf == pytest.approx(np.log(expected[frame.index, frame["y"]]).sum(), rel=1e-10)
    smooth = smaf.ologit(f"y ~ {X0} + x1", frame).fit()
    distance = ((fit.params - smooth.params) / fit.bse).abs().max()
    assert fit.diagnostics["distance_from_smooth"] == pytest.approx(distance)


@WITHIN
@pytest.mark.parametrize(
    "options", [{}, {"link": "probit", "scale": "x2"}, {"nonparallel": ["x2"]}, {"offset": "tilt"}], ids=str
)
@pytest.mark.parametrize("right", [f"{X0} * g + x2", f"{X0}:x1 + x2", f"{X0} * binned(x1_lo, x1_hi) + x2"])
def test_the_likelihood_is_that_of_the_predictions(right, options, within):
    _, frame = sample("x0", "x1")
    frame["tilt"] = np.sin(frame["x0"])
    fit = smaf.ologit(f"y ~ {right}", frame, within=within, **options).fit()
    term, predicted = fit.model.dataset.term, fit.predict(frame)
    assert_allclose(fit.predict(), predicted)
    # The fit's own likelihood is linear in the corrections, and pays for them.
    penalty = 0 if within == "uniform" else (term.mode(fit.family, fit.theta).nuisance ** 2).sum() / 2
    logs = np.log(predicted.to_numpy()[frame.index, frame["y"]])
    assert logs.sum() - penalty == pytest.approx(fit.llf, abs=1e-6 if within == "uniform" else 0.3 + penalty)


@MODELS
@pytest.mark.parametrize("right", [f"{X0} * g + x2", f"{X0} * binned(x1_lo, x1_hi)"])
def test_the_profile_has_consistent_derivatives(model, right):
    _, frame = sample("x0", "x1", n=400, closed=False)
    options = {"scale": "I(x2 + 3)", "nonparallel": [X0]} if model == smaf.ologit else {}
    model = model(f"y ~ {right}", frame, **options)
    params = 0.97 * model.fit().params.to_numpy()
    step = 1e-3 * np.random.default_rng(0).normal(size=params.size)
    score, up, down = model.score(params), params + step, params - step
    assert (model.loglike(up) - model.loglike(down)) / 2 == pytest.approx(score @ step, abs=1e-4)
    assert_allclose((model.score(up) - model.score(down)) / 2, model.hessian(params) @ step, rtol=5e-3, atol=1e-3)
    assert model.loglikeobs(params).sum() == pytest.approx(model.loglike(params), abs=1e-6)
    assert_allclose(model.score_obs(params).sum(axis=0), score, atol=1e-3)


def test_the_origin_of_a_scale_covariate_changes_no_z_statistic():
    formula, frame = sample("x0", closed=False)
    one, other = (smaf.ologit(formula, frame, scale=scale).fit() for scale in ("x2", "I(x2 + 2000)"))
    assert other.llf == pytest.approx(one.llf, abs=1e-3)
    assert other.tvalues.iloc[3] == pytest.approx(one.tvalues.iloc[3], rel=1e-2)


@MODELS
def test_new_rows_may_be_exact_missing_or_in_other_brackets(model):
    formula, frame = sample("x0", closed=False)
    fit = model(formula, frame).fit()
    new = pd.DataFrame(
        {"x0_lo": [0.3, np.nan, 0.2, 50, np.nan, 0], "x0_hi": [0.3, np.nan, 0.4, np.nan, -9, 1], "x2": 0.0},
    ).assign(x1=[0, 0, 0, 0, 0, np.nan])
    index = fit.predict(new, which="linear").iloc[:, 0]
    slope, constant = fit.params.filter(like=X0).iloc[0], fit.params.filter(like="Intercept").head(1).sum()
    means = (index - constant) / slope
    assert means[0] == pytest.approx(0.3)
    assert 0.29 < means[2] < 0.31
    assert means[3] >= 50 - 1e-9
    assert means[4] <= -9 + 1e-9
    assert_allclose(fit.predict(new).sum(axis=1, skipna=False), [1, np.nan, 1, 1, 1, np.nan])
    assert fit.predict(new.iloc[:0]).shape == (0, 3)


def test_an_interval_column_predicts_from_numbers():
    _, frame = sample()
    fit = smaf.ologit("y ~ binned(band)", frame.assign(band=pd.qcut(frame["x0"], 5))).fit()
    slope, cut, _ = fit.params
    assert_allclose(fit.predict({"band": [0.0, 1.0]})[0], special.expit([cut, cut - slope]))


@WITHIN
def test_a_saved_fit_predicts_without_its_rows(within):
    formula, frame = sample("x0", "x1", n=20_000)
    fit = smaf.ologit(formula, frame, within=within).fit()
    expected = fit.predict(frame[:20])
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict()[:20], expected)
    fit.remove_data()
    saved = pickle.dumps(fit)
    assert len(saved) < 30_000
    assert_allclose(pickle.loads(saved).predict(frame[:20]), expected)


@MODELS
def test_effects_and_intervals_are_close_to_those_on_the_true_values(model):
    formula, frame = sample("x0", n=20_000, closed=False, rho=0.6)
    ours, exact = model(formula, frame).fit(), model("y ~ x0 + x1 + x2", frame).fit()
    assert_allclose(ours.get_margeff().margeff, exact.get_margeff().margeff, atol=0.01)
    assert_allclose(ours.get_prediction(frame[:5]).predicted, ours.predict(frame[:5]))


def test_crossing_inside_a_bracket_is_noted():
    formula, frame = sample("x0", n=3000, closed=False, shape="lognormal")
    rng, x = np.random.default_rng(0), frame["x0"]
    noise = rng.logistic(size=len(frame))
    frame["y"] = (noise + 0.2 * x > -0.6).astype(int) + (noise + 0.2 * x > -0.6) * (noise + 0.6 * x > 0.7)
    with pytest.warns(ModelWarning, match="curves cross"):
        fit = smaf.ologit(formula, frame, nonparallel=[X0]).fit()
    assert any("cross inside the brackets" in note for note in fit.notes)


def test_a_uniform_density_that_distorts_the_test_is_refused():
    formula, frame = sample("x0", n=50_000, closed=False, shape="lognormal")
    frame = frame.replace(np.inf, frame["x0"].max())
    with pytest.raises(UnsupportedError, match="could make it reject a true null"):
        smaf.ologit(formula, frame, within="uniform").fit().test_proportional_odds("wald")
    assert all(test.pvalue > 0.001 for test in smaf.ologit(formula, frame).fit().test_proportional_odds().values())


@WITHIN
def test_penalised_fits(within):
    formula, frame = sample("x0")
    model = smaf.ologit(formula, frame, within=within)
    assert_allclose(model.fit_regularized(alpha=1e-10).params, model.fit().params, atol=1e-5)
    doubled = smaf.ologit(formula + " + I(2 * x1)", frame, within=within).fit_regularized(alpha="cv", seed=0)
    assert X0 in doubled.selected
