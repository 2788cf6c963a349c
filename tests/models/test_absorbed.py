"""Absorbed effects, against R, against dummies, and against plain NumPy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.panel import ONE_WAY, TWO_WAY, panel
from statsmodels_agg.families import links
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.likelihood import absorbed, elimination
from tests import shared

FORMULA = "y ~ x0 + x1 | g0 + g1"
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "g0"}}


@pytest.fixture(scope="module")
def frame():
    rng, frame = np.random.default_rng(0), panel(60, 14, 4, firms=6)
    frame.loc[frame.g0 < 2, "y"] = 3 * frame.g0[frame.g0 < 2]
    n = len(frame)
    extra = {"f": rng.integers(1, 4, n), "w": rng.uniform(0.5, 2, n), "g2": rng.integers(3, size=n)}
    return frame.assign(b=(frame.y > 1).astype(int), **extra).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def fit(frame):
    return smaf.ologit(FORMULA, frame).fit()


def with_dummies(frame, formula=FORMULA, fit=None, **options):
    """Return the uncorrected fit, and the same with dummies on the rows that it used."""
    ours = smaf.ologit(formula, frame, bias_correction=False, **options).fit(**fit or {})
    left, factors = formula.split(" | ")
    dummies = " + ".join([left, *(f"C({name})" for name in factors.split(" + "))])
    return ours, smaf.ologit(dummies, frame[ours.rows_used], bias_correction=False, **options).fit(**fit or {})


@pytest.mark.parametrize("case", [case for case in shared.calls("panel") if "|" in case.values[0]["formula"]])
def test_reference(case):
    fit, extras = shared.check_call(case), case["extras"]
    assert (fit.nobs, fit.facts.groups) == (extras["nobs"], extras["groups_used"])
    assert {name: (~np.isfinite(own)).sum() for name, own in fit.fixed_effects.items()} == extras["groups_dropped"]
    if extras.get("cut_gaps"):
        assert_allclose(np.diff(fit.cuts["estimate"]), extras["cut_gaps"], rtol=1e-6)
    if "ape" in extras:
        assert_allclose(fit.params[list(case["params"])], list(case["params"].values()), atol=1e-4)
        assert_allclose(fit.bse[list(case["bse"])], list(case["bse"].values()), rtol=0.03)
        effects = fit.get_margeff(dummy=True)
        assert_allclose(effects.margeff[:, 1], list(extras["ape"].values()), atol=1e-4)
        assert_allclose(effects.margeff_se[:, 1], list(extras["ape_bse"].values()), rtol=0.1)


@pytest.mark.parametrize(
    "options",
    [
        *({"link": link} for link in ("logit", "probit", "cloglog", "loglog", "cauchit")),
        {"formula": "y ~ x0 + x1 | g0", "nonparallel": ["x0"], "offset": "x2", "freq_weights": "f"},
        {"formula": "y ~ x0 + x1 | g1 + g2 + g0", "cuts": "equidistant", "fit": CLUSTERS},
        {"formula": "b ~ x0 + I(x1 + 2000) | g0 + g1", "sampling_weights": "w"},
        {"fit": {"cov_type": "cluster", "cov_kwds": {"groups": ["g0", "g2"]}}, "formula": "y ~ x0 | g0"},
    ],
    ids=str,
)
def test_uncorrected_is_the_fit_with_dummies(frame, options):
    ours, dummies = with_dummies(frame, **options)
    slopes = ours.params.index[ours.family.positions("slope")]
    assert_allclose(ours.params[slopes], dummies.params[slopes], rtol=1e-6)
    if "g2" not in str(options.get("fit")):  # the dummies' two-way covariance is repaired
        assert_allclose(ours.bse[slopes], dummies.bse[slopes], rtol=1e-4)
    for name in ("llf", "aic", "bic", "df_resid", "nobs"):
        assert_allclose(getattr(ours, name), getattr(dummies, name), rtol=1e-9)
    assert_allclose(ours.predict(), dummies.predict(), atol=1e-6)


def test_uncorrected_margins_and_tests_are_those_with_dummies(frame):
    ours, dummies = with_dummies(frame[frame.g0 > 1])
    assert ours.rows_used.all()
    for asked in ({"variables": {"x0": ["slope", "sd"]}, "by": "g2"}, {"at": {"x1": [0, 1]}}):
        assert_allclose(ours.margins(**asked).estimate, dummies.margins(**asked).estimate, atol=1e-7)
        assert_allclose(ours.margins(**asked).std_err, dummies.margins(**asked).std_err, rtol=1e-4)
    small, small_dummies = with_dummies(frame[frame.g0 > 1], "y ~ x0 | g0 + g1")
    assert_allclose(ours.compare_lr_test(small), dummies.compare_lr_test(small_dummies), rtol=1e-6)
    assert_allclose(ours.llnull, with_dummies(frame[frame.g0 > 1], "y ~ 1 | g0 + g1")[1].llf)
    for method in ("wald", "lr"):
        theirs = dummies.test_proportional_odds(method, terms=["x0", "x1"])
        assert_allclose(ours.test_proportional_odds(method).statistic, theirs.statistic, rtol=1e-5)


def test_the_binary_logit_is_one_model(frame):
    fits = [model("b ~ x0 + x1 | g0 + g1", frame).fit() for model in (smaf.ologit, smaf.mnlogit, smaf.ovrlogit)]
    for other in fits[1:]:
        assert_allclose(other.params.to_numpy()[[1, 2, 0]] * [1, 1, -1], fits[0].params, atol=1e-8)
        assert_allclose(other.bse.to_numpy()[[1, 2, 0]], fits[0].bse, rtol=1e-6)
        assert_allclose(other.margins("x0").to_frame()["std_err"], fits[0].margins("x0").std_err, rtol=1e-5)


def test_weights_are_repeated_rows_and_their_scale_is_nothing(frame):
    weighted, repeated = (
        smaf.ologit(FORMULA, frame, freq_weights="f"),
        smaf.ologit(FORMULA, frame.loc[frame.index.repeat(frame.f)]),
    )
    sampled = [smaf.ologit(FORMULA, frame, sampling_weights=frame.w * scale).fit() for scale in (1, 1e4)]
    for one, other in (sampled, (weighted.fit(**CLUSTERS), repeated.fit(**CLUSTERS))):
        assert_allclose(one.inference(0.05), other.inference(0.05), atol=1e-6)
        assert_allclose(one.margins("x0").std_err, other.margins("x0").std_err, rtol=1e-5)
        assert_allclose(*(own.test_proportional_odds("score").pvalue for own in (one, other)), rtol=1e-4)


@pytest.mark.parametrize(
    ("link", "levels", "weighted"), [("logit", 2, False), ("probit", 5, False), ("logit", 4, True)]
)
def test_the_correction_removes_the_bias(link, levels, weighted):
    frame = panel(4000, 12, levels, link=link)
    options = {"sampling_weights": np.random.default_rng(0).uniform(0.2, 2, len(frame))} if weighted else {}
    plain, fit = (smaf.ologit(ONE_WAY, frame, link=link, bias_correction=c, **options).fit() for c in (False, True))
    assert plain.params[:5].mean() > 0.53
    assert abs(fit.params[:5].mean() - 0.5) < 0.012
    if levels > 2:
        assert abs(np.ptp(fit.cuts["estimate"]) - 4) < 0.06 < np.ptp(plain.cuts["estimate"]) - 4
    else:
        p, effect = expit(frame["index"]), fit.margins("x0")
        assert abs(effect.estimate[1] - 0.5 * np.mean(p * (1 - p))) < 2.5 * effect.std_err[1]
        assert_allclose(fit.margins().estimate[1], frame.y.mean(), atol=1e-4)


@pytest.mark.parametrize(("groups", "waves", "levels"), [(300, 2, 2), (300, 2, 4), (5000, 4, 3)])
def test_short_panels_are_sent_to_feologit(groups, waves, levels):
    frame = panel(groups, waves, levels)
    with pytest.raises(sma.UnsupportedError, match="feologit with groups='g0'"):
        smaf.ologit(ONE_WAY, frame).fit()
    plain = smaf.ologit(ONE_WAY, frame, bias_correction=False).fit()
    assert "not corrected" in str(plain.summary())
    if levels > 2:
        with pytest.raises(sma.UnsupportedError, match="feologit"):
            plain.test_proportional_odds("score")


def test_proportional_odds_is_rejected_only_when_it_fails():
    pvalues = [
        smaf.ologit(ONE_WAY, panel(150, 5, 4, seed=s)).fit().test_proportional_odds("score").pvalue for s in range(60)
    ]
    assert 0.38 < np.mean(pvalues) < 0.62
    frame = panel(300, 10, 3)
    frame.loc[(frame.y == 1) & (frame.x0 > 1), "y"] = 2
    fit = smaf.ologit(ONE_WAY, frame).fit()
    tests = fit.test_proportional_odds()
    assert tests["score"].by_term["pvalue"]["x0"] < 1e-4
    assert set(tests.refused) == {"lr", "brant"}
    assert "x0[0|1]" in fit.autofit(disp=False).params


def test_weak_links_are_cut_where_they_separate(monkeypatch):
    frame = panel(150, 6, 2, firms=40, moves=0.05, seed=1)
    fit = smaf.ologit(TWO_WAY, frame, bias_correction=False).fit()
    used, varies = frame[fit.rows_used], frame.groupby("g0").y.transform("nunique") > 1
    assert len(used) < varies.sum()
    z = pd.get_dummies(used[["g0", "g1"]].astype(str)).to_numpy(float)
    p, x = fit.predict()[1].to_numpy(), np.column_stack([used.filter(like="x").drop(columns="index"), z])
    assert_allclose(x.T @ (used.y - p), 0, atol=1e-6)
    assert_allclose(fit.bse[:5] ** 2, np.linalg.pinv(x.T * p * (1 - p) @ x, 1e-11).diagonal()[:5], rtol=1e-5)
    assert fit.df_modelwc == np.linalg.matrix_rank(x)
    # No row that was left out can move the likelihood's supremum.
    ridge = smaf.ovrlogit(ONE_WAY.replace("| g0", "+ C(g0) + C(g1)"), frame).fit_regularized(alpha=1e-9, L1_wt=0)
    assert_allclose(ridge.params.filter(regex="^x"), fit.params[:5], atol=2e-3)
    with pytest.warns(sma.ModelWarning, match="not linked"):
        assert fit.predict(used.assign(g1=used.g1.to_numpy()[::-1]))[1].isna().any()

    monkeypatch.setattr(elimination, "_PAIRS", 1)
    monkeypatch.setattr(elimination, "_ITERATIVE_WORK", 0)
    monkeypatch.setattr(absorbed, "_PIECE_ROWS", 1)
    monkeypatch.setattr(absorbed, "_PIECE_ROWS_PER_EFFECT", 1)
    iterated = smaf.ologit(TWO_WAY, frame, bias_correction=False).fit()
    assert_allclose(iterated.inference(0.05), fit.inference(0.05), atol=1e-6)


def test_nested_and_interacted_factors_count_once(frame):
    fits = [smaf.ologit(f"y ~ x0 | g0 + {rest}", frame).fit() for rest in ("g1:g2", "g2 + g1:g2 + I(g0 % 5)")]
    assert_allclose(fits[0].inference(0.05), fits[1].inference(0.05), atol=1e-6)
    assert_allclose(fits[0].aic, fits[1].aic)
    assert fits[0].fixed_effects["g1:g2"].index.names == ["g1", "g2"]


def test_effects_and_predictions(fit, frame):
    effects = fit.fixed_effects
    assert effects["g0"][:2].tolist() == [-np.inf, np.inf]
    assert "2 groups of g0" in " ".join(fit.notes)
    used = frame[fit.rows_used]
    index = used[["x0", "x1"]] @ fit.params[:2] + used.g0.map(effects["g0"]) + used.g1.map(effects["g1"])
    assert_allclose(fit.predict()[0], expit(fit.params["cut[0|1]"] - index))
    pd.testing.assert_frame_equal(fit.predict(used), fit.predict())
    assert_allclose(fit.model.loglikeobs(fit.params).sum(), fit.llf)
    with pytest.warns(sma.ModelWarning, match="2 of these rows are NaN"):
        assert fit.predict(used[:4].assign(g0=[0, 999, np.nan, 5]))[0].isna().tolist() == [True, True, True, False]


def test_files_saving_and_tables(frame, tmp_path):
    formula = "y ~ x0 + x1 | I(g0 + 1) + g1:g2"
    frame.to_csv(tmp_path / "panel.csv", index=False)
    fit, used = smaf.ologit(formula, frame).fit(), frame[frame.g0 > 1]
    assert_allclose(smaf.ologit(formula, tmp_path / "panel.csv").fit().params, fit.params, atol=1e-9)
    fit.save(tmp_path / "fit")
    loaded = sma.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.margins("x0").std_err, fit.margins("x0").std_err, rtol=1e-6)
    fit.save(tmp_path / "fit", remove_data=True)
    pd.testing.assert_frame_equal(sma.load(tmp_path / "fit").predict(used), loaded.predict(used))
    table = sma.summary_table([smaf.ologit("y ~ x0 + x1", frame).fit(), loaded]).to_frame()
    assert table.loc["Fixed effects (g1:g2)"].tolist() == ["No", "Yes"]


@pytest.mark.parametrize(
    ("right", "error", "message"),
    [
        ("x0 + I(g0 % 3) | g0", sma.CollinearityError, r"'g0' absorb 'I\(g0 % 3\)'"),
        ("x0 + I(g0 + 2 * g1) | g0 + g1", sma.CollinearityError, r"absorb 'I\(g0 \+ 2 \* g1\)'"),
        ("x0 + x1 + I(x1 + g0) | g0", sma.CollinearityError, r"absorb 'x1', 'I\(x1 \+ g0\)', or a combination"),
        ("x0 + I((y == 3) & (x1 > 1.5)) | g0 + g1", sma.SeparationError, "x1 > 1.5"),
        ("x0 | x1", sma.EstimationError, "predict every row perfectly"),
    ],
)
def test_what_the_data_do_not_determine_is_named(frame, right, error, message):
    with pytest.raises(error, match=message):
        smaf.ologit(f"y ~ {right}", frame).fit()


def test_an_outlier_is_no_separation(frame):
    far = frame.assign(x0=frame.x0.mask(frame.index == frame.index[(frame.y == 3) & (frame.g0 > 1)][0], 1e4))
    ours, dummies = with_dummies(far)
    assert_allclose(ours.params[:2], dummies.params[["x0", "x1"]], rtol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, frame: fit.bootstrap(),
        lambda fit, frame: fit.conf_int(method="profile"),
        lambda fit, frame: fit.compare_lr_test(smaf.ologit("y ~ x0 | g0 + g1", frame).fit()),
        lambda fit, frame: fit.get_prediction(),
        lambda fit, frame: fit.get_margeff(at="mean"),
        lambda fit, frame: fit.margins(data=frame),
        lambda fit, frame: fit.test_goodness_of_fit(),
        lambda fit, frame: fit.model.predict(fit.params),
        lambda fit, frame: fit.model.fit_regularized(alpha=0.1),
        lambda fit, frame: fit.model.fit(bias_reduction=True),
        lambda fit, frame: fit.model.fit(cov_type="replicate", cov_kwds={"weights": ["w", "f"], "method": "jk1"}),
        lambda fit, frame: with_dummies(frame)[0].compare_lr_test(smaf.ologit("y ~ x0", frame[fit.rows_used]).fit()),
        lambda fit, frame: smaf.ologit(FORMULA, frame, scale="x0"),
        lambda fit, frame: smaf.ologit(FORMULA, sma.histogram("y ~ x0 + x1", frame)),
        lambda fit, frame: smaf.ologit("y ~ binned(I(x0 // 1), I(x0 // 1 + 1)) | g0", frame),
        lambda fit, frame: smaf.mnlogit(FORMULA, frame),
        lambda fit, frame: smaf.aclogit(FORMULA, frame),
    ],
)
def test_what_would_ignore_the_effects_is_refused(fit, frame, call):
    with pytest.raises(sma.UnsupportedError, match=r"(?i)absorb|effects|bias-corrected"):
        call(fit, frame)


@pytest.mark.parametrize("outcome", ["y", "b"])
def test_singletons_change_no_corrected_figure(frame, outcome):
    alone = frame.head(400).assign(g0=1000 + np.arange(400))
    both = pd.concat([alone, frame], ignore_index=True)
    ours, plain = (smaf.ologit(f"{outcome} ~ x0 + x1 | g0 + g1", data).fit() for data in (both, frame))
    assert ours.nobs == plain.nobs
    assert_allclose(ours.params, plain.params, atol=1e-7)
    assert_allclose(ours.bse, plain.bse, rtol=1e-6)
    pd.testing.assert_frame_equal(ours.margins("x0").to_frame(), plain.margins("x0").to_frame(), rtol=1e-5)
    assert ours.fixed_effects["g0"].loc[1000:].isna().all()
    assert not ours.rows_used[:400].any()
    assert "400 are alone in their group" in " ".join(str(ours.summary()).split())


def test_a_repeated_row_is_no_singleton(frame):
    both = pd.concat([frame.head(20).assign(g0=1000 + np.arange(20)), frame], ignore_index=True)
    weighted = smaf.ologit(FORMULA, both, freq_weights="f").fit()
    repeated = smaf.ologit(FORMULA, both.loc[both.index.repeat(both.f)]).fit()
    assert_allclose(weighted.params, repeated.params, atol=1e-7)
    assert_allclose(*(fit.margins("x0").to_frame().std_err for fit in (weighted, repeated)), rtol=1e-5)


@pytest.mark.parametrize(("lost", "term"), [("a", "k"), ("z", "k"), ("a", "C(k, Treatment('n'))"), ("a", "k * x1")])
def test_a_level_found_only_in_dropped_groups_is_left_out(frame, lost, term):
    data = frame.assign(k=np.where(frame.g0 == 0, lost, np.array(["m", "n", "o"])[frame.g2]))
    rest, formula = data[data.g0 != 0], f"y ~ x0 + {term}"
    ours, plain = (smaf.ologit(formula + " | g0 + g1", own).fit() for own in (data, rest))
    pd.testing.assert_series_equal(ours.params, plain.params)
    pd.testing.assert_frame_equal(ours.margins("k").to_frame(), plain.margins("k").to_frame())
    with pytest.warns(sma.ModelWarning, match="NaN"):
        pd.testing.assert_frame_equal(ours.predict(data).dropna(), plain.predict())
    conditional, plain = (smaf.feologit(formula, own, groups="g0").fit() for own in (data, rest))
    pd.testing.assert_series_equal(conditional.bse, plain.bse)
    for fit in (ours, conditional):
        assert f"is {lost!r} only in rows" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("alone", [False, True])
def test_a_dummy_found_only_in_dropped_groups_is_named(frame, alone):
    data = pd.concat([frame.head(1).assign(g0=-1), frame], ignore_index=True)
    with pytest.raises(ValueError, match="rare"):
        smaf.ologit("y ~ x0 + rare | g0", data.assign(rare=data.g0 == -alone)).fit()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [("y ~ x0 | g0[g2]", "own slope"), ("y ~ x0 | g1 + g0[[x1]]", "own slope"), ("y ~ x0 | g0^g1", "country:year")],
)
def test_fixest_spellings_are_explained(frame, formula, advice):
    with pytest.raises(ValueError, match=advice):
        smaf.ologit(formula, frame)


def test_average_effects_cover_with_a_rare_outcome():
    group, scores = np.repeat(np.arange(1000), 8), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        effect = rng.normal(size=1000)[group]
        x = rng.normal(size=group.size) + 0.4 * effect
        p = expit(x + effect - 4)
        data = pd.DataFrame({"y": 1 * (rng.random(group.size) < p), "x": x, "g": group})
        top = smaf.ologit("y ~ x | g", data).fit().margins("x").to_frame().iloc[-1]
        scores.append((top.estimate - np.mean(p * (1 - p))) / top.std_err)
    assert np.mean(np.abs(scores) < 1.96) >= 0.9
    assert np.mean(np.square(scores)) > 0.5


def test_pairs_are_refused_whatever_their_estimate():
    with pytest.raises(sma.UnsupportedError, match=r"two rows for each effect.*feologit"):
        smaf.ologit("y ~ noise | g0", panel(100, 2, 5).assign(noise=np.sin(np.arange(200)))).fit()


def test_dummies_beside_random_effects_are_checked_too():
    data = panel(150, 5, 4, firms=8)
    data, formula = data[data.groupby("g0").y.transform("std") > 0], "y ~ I(x0 + x1 + x2 + x3 + x4) + C(g0) + (1 | g1)"
    with pytest.raises(sma.UnsupportedError, match="few rows per level"):
        smaf.ologit(formula, data, quadrature=1).fit()
    assert smaf.ologit(formula, data, quadrature=1, bias_correction=False).fit().converged


@pytest.mark.parametrize("term", ["treated:C(wave)", "C(treated):C(wave)"])
def test_an_event_study_has_a_reference_wave(term):
    data = panel(200, 6, 4).assign(treated=lambda d: d.g0 % 2, wave=lambda d: d.index // 200)
    by_hand = "y ~ x0 + " + " + ".join(f"I(treated * (wave == {wave}))" for wave in range(1, 6))
    for model, rest in [(smaf.ologit, " | g0 + wave"), (partial(smaf.feologit, groups="g0"), " + C(wave)")]:
        ours, theirs = (model(start + rest, data).fit() for start in (f"y ~ x0 + {term}", by_hand))
        assert_allclose(ours.params.filter(like=":"), theirs.params.filter(like="I("), atol=1e-6)
        assert_allclose(ours.bse.filter(like=":"), theirs.bse.filter(like="I("), rtol=1e-5)


def test_dummies_are_checked_in_every_kind_of_fit():
    data = panel(200, 4, 5).assign(x=lambda d: d.filter(regex="^x").sum(axis=1), wave=lambda d: d.index // 200)
    data = data[data.groupby("g0").y.transform("std") > 0].assign(lo=lambda d: d.wave, hi=lambda d: d.wave + 1)
    for model in (
        partial(smaf.feologit, "y ~ x + C(g0)", groups="wave"),
        partial(smaf.ologit, "y ~ x + C(g0) | wave"),
        partial(smaf.ologit, "y ~ x + C(g0) + binned(lo, hi)", within="uniform"),
    ):
        with pytest.raises(sma.UnsupportedError, match="few rows per level"):
            model(data).fit()
        plain = model(data, bias_correction=False).fit()
        assert plain.params["x"] - 0.5 > plain.bse["x"]


def test_the_option_is_not_mistaken_for_bias_reduction(frame):
    with pytest.raises(TypeError, match="option of the model"):
        smaf.ologit(FORMULA, frame).fit(bias_correction=False)


@pytest.mark.parametrize(
    ("link", "cuts", "waves"), [("probit", [2.2], 12), ("cauchit", [3, 8], 8), ("logit", [-3, 3], 20)]
)
def test_groups_that_hardly_vary_leave_no_silent_bias(link, cuts, waves):
    """A rare outcome, or a middle level that most rows share, leaves far more bias than the length suggests."""
    rng, groups = np.random.default_rng(0), 8000
    sizes = 1 + rng.geometric(1 / (waves - 1), groups)
    group = np.repeat(range(groups), sizes)
    x = rng.normal(size=group.size)
    latent = 0.6 * x + rng.normal(0, 0.5, groups)[group] + links.quantile(link, rng.random(group.size))
    model = smaf.ologit("y ~ x | g", pd.DataFrame({"y": np.digitize(latent, cuts), "x": x, "g": group}), link=link)
    estimate = model.dataset.maximise(model.family)
    gap = np.abs(estimate.theta[0] - 0.6 if len(cuts) == 1 else np.diff(estimate.theta[1:]) - np.diff(cuts))
    direction = np.array([1, 0] if len(cuts) == 1 else [0, -1, 1])
    stated = model.dataset.covariance(estimate, CovarianceSpec("nonrobust")).matrix
    assert gap / np.sqrt(direction @ np.linalg.inv(-estimate.hessian) @ direction) > 2
    assert gap / np.sqrt(direction @ stated @ direction) < 1.96


def test_margins_warn_of_a_main_effect_that_is_absorbed(frame):
    res = smaf.ologit("y ~ x0 + x0:sex | g0", frame.assign(sex=np.where(frame.g0 % 2, "f", "m"))).fit()
    for call in (partial(res.margins, "sex"), partial(res.margins, "x0", at="sex"), res.get_margeff):
        with pytest.warns(sma.ModelWarning, match="main effect of 'sex'"):
            call()
    assert "main effect" not in " ".join(res.margins("x0", by="sex").notes)


def test_elasticities_need_finite_effects(fit):
    with pytest.raises(sma.UnsupportedError, match="subset=results.rows_used"):
        fit.margins("x0", method="eydx")
    assert np.isfinite(fit.margins("x0", method="eydx", subset=fit.rows_used).to_frame().std_err).all()
