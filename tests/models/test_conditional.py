"""Blow-up-and-cluster, against R and against a likelihood that lists every sequence."""

import pickle
import re
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from tests.shared import calls, check_call

FORMULA = "y ~ x + b"


def panel(n_groups, size, n_levels=4, seed=0):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(n_groups), size)
    effect = rng.normal(size=n_groups)[group]
    x, b = rng.normal(size=group.size) + effect, rng.integers(2, size=group.size)
    y = np.digitize(x - 0.5 * b + effect + rng.logistic(size=group.size), np.linspace(-1.5, 1.5, n_levels - 1))
    return pd.DataFrame({"y": y, "x": x, "b": b, "id": group}).sample(frac=1, random_state=seed)


def listed(frame, slopes):
    """Add up each copy's conditional log-probability, by listing the sequences with its sum."""
    total = 0.0
    for _, rows in frame.groupby("id"):
        index = rows[["x", "b"]].to_numpy() @ slopes
        for cut in range(frame.y.max()):
            above = (rows.y > cut).to_numpy()
            sums = [index[list(chosen)].sum() for chosen in combinations(range(len(rows)), above.sum())]
            total += index[above].sum() - special.logsumexp(sums)
    return total


def recursed(index, events):
    """The same for one long copy, by the recursion in logs."""
    table = np.r_[0.0, np.full(events.sum(), -np.inf)]
    for value in index:
        table[1:] = np.logaddexp(table[1:], table[:-1] + value)
    return index[events].sum() - table[-1]


@pytest.mark.parametrize("case", [case for case in calls("panel") if case.values[0]["function"] == "feologit"])
def test_matches_r(case):
    assert check_call(case).nobs == case["extras"]["nobs"]


@pytest.mark.usefixtures("cpu_variant")
@pytest.mark.parametrize("slopes", [[0, 0], [1, -0.5], [-8, 20], [300, -700]])
def test_value_and_derivatives_match_a_listing(slopes):
    frame = panel(12, np.arange(12) % 9 + 1)
    model, slopes = smaf.feologit(FORMULA, frame, groups="id"), np.array(slopes, dtype=float)
    assert_allclose(model.loglike(slopes), listed(frame, slopes), rtol=1e-12)
    assert_allclose(model.score(slopes), approx_fprime(slopes, model.loglike, 1e-5, centered=True), atol=1e-5)
    assert_allclose(model.hessian(slopes), approx_fprime(slopes, model.score, 1e-5, centered=True), atol=1e-6)


@pytest.mark.parametrize("size", [25, 60, 90, 300, 2000])
@pytest.mark.parametrize("slope", [0.0, 1.0, 40.0])
def test_long_groups_match_the_recursion(size, slope):
    frame = panel(1, size, 2, seed=size)
    model = smaf.feologit("y ~ x", frame, groups="id")
    assert_allclose(model.loglike([slope]), recursed(slope * frame.x.to_numpy(), frame.y.to_numpy() == 1), rtol=1e-11)
    curvature = approx_fprime(np.array([slope]), model.score, 1e-5, centered=True)
    assert_allclose(model.hessian([slope]).item(), curvature.item(), rtol=1e-5, atol=1e-7)


def test_two_waves_are_a_logit_of_the_changes():
    frame = panel(800, 2, 2).sort_index()
    changes = frame.groupby("id").diff().dropna().query("y != 0")
    plain = smaf.ovrlogit("y ~ 0 + x + b", changes).fit()
    res = smaf.feologit(FORMULA, frame, groups="id").fit(cov_type="nonrobust")
    assert_allclose([*res.params, *res.bse, res.llf], [*plain.params, *plain.bse, plain.llf], rtol=1e-6)


def test_weights_offsets_arrays_and_files_agree(tmp_path):
    frame = panel(150, 5).assign(w=lambda rows: 1 + rows.index % 4, v=lambda rows: 1 + rows.id % 3)
    weighted = smaf.feologit(FORMULA, frame, groups="id", freq_weights="w").fit()
    repeated = frame.loc[frame.index.repeat(frame.w)].reset_index(drop=True)
    repeated.to_csv(tmp_path / "rows.csv", index=False)
    for model in (
        smaf.feologit(FORMULA, repeated, groups=repeated.id.map("p{}".format)),
        smaf.feologit(FORMULA, tmp_path / "rows.csv", groups="id"),
        sma.FixedEffectsOrderedLogit(repeated.y, repeated[["x", "b"]] + 1e6, groups=repeated.id.to_numpy()),
    ):
        res = model.fit()
        assert_allclose([*res.params, *res.bse, res.nobs], [*weighted.params, *weighted.bse, weighted.nobs], rtol=1e-6)
    moved = smaf.feologit(FORMULA, repeated, groups="id", offset="x").fit()
    assert_allclose(moved.params, weighted.params - [1, 0], rtol=1e-6)
    copies = pd.concat([frame[frame.v > k].assign(id=lambda rows, k=k: rows.id + 1000 * k) for k in range(3)])
    sampled = smaf.feologit(FORMULA, frame, groups="id", sampling_weights="v").fit()
    assert_allclose(sampled.params, smaf.feologit(FORMULA, copies, groups="id").fit().params, rtol=1e-6)


def test_free_slopes_are_the_conditional_logits_at_each_cut_and_tests_find_them():
    frame = panel(1500, 6)
    res = smaf.feologit(FORMULA, frame, groups="id", nonparallel=True).fit()
    for cut, column in enumerate(res.slopes):
        binary = smaf.feologit(f"I(y > {cut}) ~ x + b", frame, groups="id").fit()
        assert_allclose(res.slopes[column], binary.params, rtol=1e-6)
    tests = smaf.feologit(FORMULA, frame, groups="id").fit().test_proportional_odds()
    assert set(tests) == {"wald", "score"}
    assert min(test.pvalue for test in tests.values()) > 0.01
    frame.loc[(frame.b == 1) & (frame.y == 2), "y"] = 3
    chosen = smaf.feologit(FORMULA, frame, groups="id").fit().autofit(alpha=0.01, disp=False)
    assert chosen.autofit_steps.action["b"] == "free"


def test_reports_and_survives_saving():
    frame = panel(200, 4)
    frame.loc[0, "id"] = np.nan
    res = smaf.feologit(FORMULA, frame, groups="id").fit()
    assert res.facts.n_dropped == 1
    assert_allclose(res.odds_ratios().odds_ratio, np.exp(res.params))
    assert "of the 200 groups of 'id'" in " ".join(str(res.summary()).split())
    assert f"{res.params['x']:.3f}" in sma.summary_table([res]).as_text()
    assert re.search(r"Fixed effects \(id\) +Yes", sma.summary_table([res]).as_text())
    assert_allclose(res.bootstrap(150, seed=0)[1], res.bse, rtol=0.25)
    loaded = pickle.loads(pickle.dumps(res))
    assert loaded.test_proportional_odds("wald").statistic == pytest.approx(
        res.test_proportional_odds("wald").statistic
    )


def test_what_is_not_identified_is_refused():
    frame = panel(60, 4).eval("born = id % 7")
    res = smaf.feologit(FORMULA, frame, groups="id").fit()
    for call in (res.predict, res.get_margeff, lambda: res.get_prediction(frame), lambda: res.cuts):
        with pytest.raises(sma.UnsupportedError, match="determines no cuts"):
            call()
    with pytest.raises(sma.UnsupportedError, match="counted once at every cut"):
        res.model.fit(cov_type="nonrobust")
    with pytest.raises(sma.UnsupportedError, match="within one cluster"):
        res.model.fit(cov_kwds={"groups": "b"})
    with pytest.raises(sma.CollinearityError, match="'born' does not vary within"):
        smaf.feologit("y ~ x + born", frame, groups="id")
    with pytest.raises(sma.SeparationError, match="top"):
        smaf.feologit("y ~ x + top", frame.assign(top=1 * (frame.y == 3)), groups="id").fit()
    with pytest.raises(ValueError, match="vary within"):
        smaf.feologit(FORMULA, frame, groups="id", sampling_weights=frame.b + 1)
    with pytest.raises(TypeError, match="groups="):
        smaf.feologit(FORMULA, frame)


@pytest.mark.parametrize("family", ["ologit", "aclogit", "mnlogit"])
def test_dummies_for_short_groups_are_refused_with_the_remedies(family):
    frame, build = panel(150, 8, 3), getattr(smaf, family)
    frame = frame[frame.groupby("id").y.transform("nunique") == 3]
    with pytest.raises(sma.UnsupportedError, match=r"'id' has so few rows.*'x.*\| id.*feologit.*bias_correction=False"):
        build("y ~ x + C(id)", frame).fit()
    assert build("y ~ x + C(id)", frame, bias_correction=False).fit().converged
    assert build("y ~ x + C(id % 12)", frame).fit().converged


def test_the_stated_bias_of_dummies_is_what_bias_reduction_removes():
    frame = panel(120, 10)
    frame = frame[frame.groupby("id").y.transform("nunique") > 1]
    model = smaf.ologit("y ~ x + C(id)", frame, bias_correction=False)
    plain, reduced = model.fit(), model.fit(bias_reduction=True)
    with pytest.raises(sma.UnsupportedError) as caught:
        smaf.ologit("y ~ x + C(id)", frame).fit()
    stated = float(re.search(r"about (\S+) standard", str(caught.value))[1])
    assert stated == pytest.approx((plain.params["x"] - reduced.params["x"]) / plain.bse["x"], rel=0.2)


def test_a_dummy_for_a_group_that_never_varies_points_to_the_remedies():
    with pytest.raises(sma.SeparationError, match=r"'y ~ x \| id'.*feologit"):
        smaf.ologit("y ~ x + C(id)", panel(40, 3)).fit()


def test_separation_advises_only_what_the_model_has():
    frame = panel(40, 5)
    with pytest.raises(sma.SeparationError, match=r"levels concerned\.$"):
        smaf.feologit("y ~ x + b", frame.assign(b=frame.y == 3), groups="id").fit()


@pytest.mark.parametrize("formula", ["y ~ x | id", "y ~ x + (1 | id)"])
def test_groups_in_the_formula_point_to_the_option(formula):
    with pytest.raises(sma.UnsupportedError, match="groups='id'"):
        smaf.feologit(formula, panel(10, 4))


@pytest.mark.parametrize("level", [-1, 1.5, 9])
def test_a_level_of_unvarying_groups_changes_nothing(level, tmp_path):
    frame = panel(150, 4)
    plain = smaf.feologit(FORMULA, frame, groups="id", nonparallel=["b"]).fit()
    frame = pd.concat([frame, frame.head(2).assign(id=-1, y=level)], ignore_index=True)
    smaf.feologit(FORMULA, frame, groups="id", nonparallel=["b"]).fit().save(tmp_path / "fit")
    res = sma.load(tmp_path / "fit")
    pd.testing.assert_series_equal(res.params, plain.params)
    assert res.test_proportional_odds("score").pvalue == pytest.approx(plain.test_proportional_odds("score").pvalue)


def test_unusable_groups_and_rounding_errors_are_named():
    frame = panel(50, 4)
    with pytest.raises(sma.CollinearityError, match="'born' does not vary"):
        smaf.feologit("y ~ x + born", frame.assign(born=frame.x + frame.id / 3 - frame.x), groups="id")
    with pytest.raises(ValueError, match="'id'.* has a missing value"):
        smaf.feologit(FORMULA, frame.assign(id=frame.id.where(frame.id > 0)), groups="id", missing="raise")
    with pytest.raises(ValueError, match="has a missing value"):
        sma.FixedEffectsOrderedLogit(frame.y, frame[["x"]], groups=frame.id.where(frame.id > 0))
    with pytest.raises(ValueError, match="a:b"):
        smaf.feologit(FORMULA, frame, groups=["id", "b"])
    with pytest.raises(ValueError, match="reset_index"):
        smaf.feologit(FORMULA, frame.set_index("id"), groups="id")


@pytest.mark.parametrize(("kind", "first"), [("float64", 2**54), ("float32", 2**25)])
def test_ids_that_floats_have_rounded_are_refused(kind, first):
    frame = panel(50, 4)
    frame["id"] = (frame.id + first).astype(kind)
    for model, options in [
        (partial(smaf.feologit, FORMULA, groups="id"), {}),
        (partial(smaf.ologit, "y ~ x | id"), {}),
        (partial(smaf.ologit, "y ~ x + (1 | id)"), {}),
        (partial(smaf.ologit, FORMULA), {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}),
    ]:
        with pytest.raises(ValueError, match=f"'id'.* stored as {kind}"):
            model(frame).fit(**options)


def test_groups_may_be_combinations(tmp_path):
    frame = panel(60, 4)
    frame = frame.assign(
        family=frame.id // 3, person=(frame.id % 3).where(frame.id > 0), b=frame.b.map("uv".__getitem__)
    )
    frame.to_csv(tmp_path / "rows.csv")
    plain = smaf.feologit(FORMULA, frame, groups="id", subset="id > 0").fit()
    for data in (frame, tmp_path / "rows.csv"):
        smaf.feologit(FORMULA, data, groups="family:person").fit().save(tmp_path / "fit")
        assert_allclose(sma.load(tmp_path / "fit").model.fit().bse, plain.bse)
