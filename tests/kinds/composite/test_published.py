"""Marginal histograms from published tables."""

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

FORMULA = "y ~ x + z + d + g"
EDGES = [-np.inf, -1.5, -0.7, 0, 0.7, 1.5, np.inf]
from_tables = sma.MarginalHistograms.from_tables


@pytest.fixture
def published(mixed):
    tables = {
        name: pd.crosstab(pd.cut(mixed[name], EDGES) if name in "xz" else mixed[name], mixed.y) for name in "xzdg"
    }
    columns = pd.get_dummies(mixed[["x", "z", "d", "g"]], drop_first=True, dtype=float)
    return {"tables": tables, "covariance": columns.cov(ddof=0), "mean": columns.mean()}


@pytest.mark.parametrize("build", [smaf.ologit, smaf.ovrlogit])
@pytest.mark.parametrize("omitted", ["integrate", "ignore"])
def test_tables_give_the_fit_of_their_rows_with_simulated_errors(mixed, published, build, omitted):
    ours = build(FORMULA, from_tables(FORMULA, **published), omitted=omitted).fit()
    rows = sma.marginal_histograms(FORMULA, mixed, bins=dict.fromkeys("xz", EDGES))
    expected = build(FORMULA, rows, omitted=omitted).fit()
    np.testing.assert_allclose(ours.params, expected.params, atol=5e-4)
    np.testing.assert_allclose(ours.bse, expected.bse, rtol=0.15)
    assert ours.nobs == len(mixed) and any("simulated" in note for note in ours.notes)


def test_other_spellings_give_the_same_fit(published):
    expected = smaf.ologit(FORMULA, from_tables(FORMULA, **published)).fit()
    tables = {name: table.iloc[::-1, ::-1] for name, table in published["tables"].items()}
    tables["x"] = tables["x"].set_axis([(interval.left, interval.right) for interval in tables["x"].index])
    plain = from_tables(
        FORMULA, tables, covariance=published["covariance"].to_numpy(), mean=published["mean"][:3].to_numpy()
    )
    np.testing.assert_allclose(smaf.ologit(FORMULA, plain).fit().params, expected.params, atol=1e-10)
    without_mean = smaf.ologit(FORMULA, from_tables(FORMULA, tables, covariance=published["covariance"])).fit()
    assert ((without_mean.params - expected.params).abs() < 0.3 * expected.bse).all()


def test_text_levels_take_their_order_from_levels(published):
    names = ["low", "mid", "high"]
    published["tables"] = {name: table.set_axis(names, axis=1) for name, table in published["tables"].items()}
    with pytest.raises(ValueError, match="levels="):
        smaf.ologit(FORMULA, from_tables(FORMULA, **published))
    results = smaf.ologit(FORMULA, from_tables(FORMULA, **published, levels=names)).fit()
    assert results.params["x"] == pytest.approx(0.6, abs=0.05)
    assert results.test_proportional_odds("wald").pvalue > 0.01


def test_tables_add_to_rows_and_survive_a_file(mixed, published, tmp_path):
    tables = from_tables(FORMULA, **published)
    rows = sma.marginal_histograms(FORMULA, mixed, bins=dict.fromkeys("xz", EDGES))
    (rows + tables).save(tmp_path / "both")
    both, single = (smaf.ologit(FORMULA, m).fit() for m in (sma.load(tmp_path / "both"), tables))
    np.testing.assert_allclose(both.params, single.params, atol=1e-6)
    np.testing.assert_allclose(both.bse, single.bse / np.sqrt(2), rtol=0.02)


def test_what_tables_cannot_show_is_refused(published):
    margins = from_tables(FORMULA, **published)
    with pytest.raises(sma.UnsupportedError, match="open bin"):
        smaf.ologit(FORMULA, margins, within="uniform")
    with pytest.raises(sma.UnsupportedError, match="resampled"):
        smaf.ologit(FORMULA, margins).fit().bootstrap(nrep=2)
    with pytest.raises(sma.UnsupportedError, match="interactions"):
        from_tables("y ~ x * d", **published)


def test_the_known_variance_sets_the_reach_of_an_open_bin():
    """Ages thin out much faster beyond 65 than the bins below suggest."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": 18 + 72 * rng.beta(1.3, 2, 100_000)})
    frame["y"] = (rng.logistic(0.05 * (frame.age - 45)) > 0).astype(int)
    tables = {"age": pd.crosstab(pd.cut(frame.age, [18, 30, 40, 50, 65, np.inf]), frame.y)}
    ours = smaf.ologit("y ~ age", from_tables("y ~ age", tables, covariance=frame.age.var())).fit()
    assert ours.params["age"] == pytest.approx(smaf.ologit("y ~ age", frame).fit().params["age"], rel=0.02)


def test_a_covariance_in_other_units_is_noticed(published):
    units = np.array([1.5, 1, 1, 1, 1])
    published["covariance"] *= np.outer(units, units)
    with pytest.warns(sma.ModelWarning) as caught:
        smaf.ologit(FORMULA, from_tables(FORMULA, **published)).fit()
    assert "'x' imply a standard deviation 0.7" in str(caught[0].message)


@pytest.mark.parametrize(
    ("key", "change", "match"),
    [
        ("tables", lambda t: t | {"z": t["z"] * 2}, "same rows"),
        ("tables", lambda t: t | {"z": -t["z"]}, "negative"),
        ("tables", lambda t: t | {"z": t["z"].iloc[:, :2]}, "each outcome level"),
        ("tables", lambda t: t | {"z": t["z"].set_axis([(i, i + 0.9) for i in range(6)])}, "no gap"),
        ("tables", lambda t: {name: t[name] for name in "xzd"}, "no table for 'g'"),
        ("covariance", lambda c: c.drop(index="z", columns="z"), "lacks 'z'"),
        ("covariance", lambda c: c.to_numpy()[1:, 1:], "a row and a column"),
        ("covariance", lambda c: c + 3 * (1 - np.eye(5)), "semi-definite"),
        ("mean", lambda m: m.drop("x"), "value for 'x'"),
    ],
)
def test_bad_input(published, key, change, match):
    with pytest.raises(ValueError, match=match):
        from_tables(FORMULA, **published | {key: change(published[key])})
