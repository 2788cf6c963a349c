"""Rubin's rules, against R's mice and plain NumPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from tests.shared import calls, check_call, read, run_call

FORMULA = "y ~ x * b + g"


@pytest.fixture(scope="module")
def completed():
    rng, n = np.random.default_rng(3), 900
    frame = pd.DataFrame({"x": rng.normal(size=n), "b": rng.integers(2, size=n), "g": rng.choice(list("abc"), n)})
    frame["id"], frame["w"] = rng.integers(30, size=n), rng.uniform(1, 2, n)
    latent = frame.x + 0.5 * frame.b + 0.7 * rng.normal(size=30)[frame.id] + rng.logistic(size=n)
    frame = frame.assign(y=np.digitize(latent, [-0.5, 1.2]), lo=np.floor(latent), hi=np.floor(latent) + 1)
    return [frame.assign(x=frame.x.mask(frame.index < 300, 0.6 * frame.x + rng.normal(0, 0.8, n))) for _ in range(5)]


@pytest.fixture(scope="module")
def fits(completed):
    return [smaf.ologit(FORMULA, frame).fit() for frame in completed]


@pytest.fixture(scope="module")
def pooled(fits):
    return sma.pool(fits)


def test_the_plot_of_probabilities_is_pooled(pooled):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    (ax,) = pooled.plot_probabilities("x", at="overall").axes
    points = ax.lines[0].get_xdata()[[0, 20, 49]]
    expected = pooled.margins(at={"x": points}).to_frame().query("level == 0")
    np.testing.assert_allclose(ax.lines[0].get_ydata()[[0, 20, 49]], expected["estimate"])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(expected["conf_high"].max())
    pyplot.close(ax.figure)


def by_rubin(estimates, errors, v):
    m, estimates = len(estimates), np.array(estimates)
    added = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    total = np.square(errors).mean(axis=0) + added
    share = added / total
    return estimates.mean(axis=0), np.sqrt(total), 1 / (share**2 / (m - 1) + (v + 3) / (v * (v + 1) * (1 - share)))


def test_a_function_of_the_parameters_is_pooled(fits, pooled):
    def ratio(params):
        return params["b"] / params["x"]

    errors = []
    for fit in fits:
        gradient = np.array([1, -ratio(fit.params)]) / fit.params["x"]
        errors.append(np.sqrt(gradient @ fit.cov_params().loc[["b", "x"], ["b", "x"]] @ gradient))
    estimate, error, df = by_rubin([ratio(fit.params) for fit in fits], errors, pooled.complete_df)
    found = pooled.get_nlfun(ratio).summary_frame().iloc[0]
    assert list(found.iloc[[0, 1, 3]]) == pytest.approx([estimate, error, 2 * stats.t.sf(estimate / error, df)], 1e-5)


def by_d1(estimates, covariances):
    """Return F and its large-sample degrees of freedom (Li, Raghunathan & Rubin 1991)."""
    (m, k), inverse = np.shape(estimates), np.linalg.inv(np.mean(covariances, axis=0))
    r, t = (1 + 1 / m) * np.trace(np.cov(estimates, rowvar=False) @ inverse) / k, k * (m - 1)
    mean = np.mean(estimates, axis=0)
    return mean @ inverse @ mean / (k * (1 + r)), 4 + (t - 4) * (1 + (1 - 2 / t) / r) ** 2


@pytest.mark.parametrize("case", [case for case in calls("survey") if "imputation" in case.values[0]])
def test_matches_mice(case):
    fits, extras = [run_call(case, rows) for _, rows in read(case["data"]).groupby(case["imputation"])], case["extras"]
    res, large = check_call(case, sma.pool(fits)), sma.pool(fits, complete_df=np.inf)
    assert res.complete_df == extras["complete_df"]
    found = {"df": res.df, "fmi": res.fmi, "df_large_sample": large.df, "fmi_large_sample": large.fmi}
    found |= {name: pd.Series(np.diag(getattr(res, name)), res.df.index) for name in ("within", "between")}
    for name, values in found.items():
        np.testing.assert_allclose(values[list(extras[name])], list(extras[name].values()), rtol=1e-5)


def test_tests_and_intervals_use_each_parameters_own_df(fits, pooled):
    value, error, df = by_rubin([fit.params for fit in fits], [fit.bse for fit in fits], 900 - 7)
    np.testing.assert_allclose(pooled.pvalues, 2 * stats.t.sf(abs(value / error), df))
    np.testing.assert_allclose(pooled.conf_int(0.1)[1], value + stats.t.ppf(0.95, df) * error)
    np.testing.assert_allclose(pooled.odds_ratios(0.1)["ci_upper"], np.exp(pooled.conf_int(0.1)[1][:5]))
    np.testing.assert_allclose(pooled.t_test("x:b = 0, b = 0").pvalue, pooled.pvalues[["x:b", "b"]])
    assert pooled.wald_test("x:b = 0").pvalue == pytest.approx(pooled.pvalues["x:b"])
    assert pooled.summary().to_frame().loc["x", "fmi"] == pooled.fmi["x"]


def test_joint_tests_are_d1(completed, fits):
    large, names = sma.pool(fits, complete_df=np.inf), ["x", "x:b", "b"]
    f, df = by_d1([fit.params[names] for fit in fits], [fit.cov_params().loc[names, names] for fit in fits])
    test = large.f_test(", ".join(f"{name} = 0" for name in names))
    assert (test.fvalue, test.df_denom) == pytest.approx((f, df))
    assert sma.pool(fits, complete_df=1e9).f_test(np.eye(7)[2:5]).df_denom == pytest.approx(df, rel=1e-4)
    free = [smaf.ologit(FORMULA, frame, nonparallel=True).fit() for frame in completed]
    matrix = np.kron(np.eye(5), [1, -1]) @ np.eye(12)[:10]
    f, df = by_d1([matrix @ fit.params for fit in free], [matrix @ fit.cov_params().values @ matrix.T for fit in free])
    tests = large.test_proportional_odds()
    assert tests["wald"].pvalue == pytest.approx(stats.f.sf(f, 5, df), rel=1e-5)
    assert tests["score"].pvalue == pytest.approx(tests["wald"].pvalue, abs=0.03)
    assert "no likelihood" in tests.refused["lr"]


@pytest.mark.parametrize("thin", [False, True])
@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}])
def test_with_nothing_missing_the_score_test_is_that_of_one_fit(completed, thin, options):
    fit = smaf.ologit("lo ~ x + b" if thin else FORMULA, completed[0].assign(lo=completed[0].lo.clip(-5, 5)))
    fit = fit.fit(**options)
    res = sma.pool([fit, fit])
    assert res.test_proportional_odds("score").pvalue == pytest.approx(fit.test_proportional_odds("score").pvalue)
    assert "identical" in res.notes[-1]


def test_a_real_departure_is_found(completed):
    frames = [frame.assign(y=frame.y.mask((frame.y == 1) & (frame.b == 1) & (frame.w > 1.5), 2)) for frame in completed]
    test = sma.pool(smaf.ologit("y ~ x + b", frame).fit() for frame in frames).test_proportional_odds("score")
    assert test.by_term.loc["b", "pvalue"] < 0.001 < test.by_term.loc["x", "pvalue"]


def test_margins_and_their_contrasts(fits, pooled):
    def contrast(res):
        return res.margins("x", at={"b": [0, 1]}, by="g").contrast("b")

    frames = [contrast(fit).to_frame() for fit in fits]
    value, error, df = by_rubin([f.estimate for f in frames], [f.std_err for f in frames], 893)
    expected = np.column_stack([value, error, 2 * stats.t.sf(abs(value / error), df)])
    np.testing.assert_allclose(contrast(pooled).to_frame()[["estimate", "std_err", "pvalue"]], expected)
    parts = [contrast(fit).select(g="a", level=[0, 1]) for fit in fits]
    f, _ = by_d1([part.estimate for part in parts], [part.cov_params() for part in parts])
    test = contrast(pooled).select(g="a").wald_test()
    assert (test.df_num, test.fvalue) == pytest.approx((2, f))
    np.testing.assert_allclose(pooled.get_margeff().margeff, np.mean([fit.get_margeff().margeff for fit in fits], 0))


def test_predictions(completed, fits, pooled):
    new = completed[0][:4]
    parts = [fit.get_prediction(new, which="linear") for fit in fits]
    value, error, df = by_rubin([part.predicted for part in parts], [part.se for part in parts], 893)
    np.testing.assert_allclose(
        pooled.get_prediction(new, which="linear").bounds()[0], value - stats.t.ppf(0.975, df) * error
    )
    np.testing.assert_allclose(pooled.predict(), np.mean([fit.predict() for fit in fits], axis=0))
    apart = sma.pool(
        smaf.ologit("y ~ x", rows).fit() for _, rows in pd.concat(completed, keys=range(5)).groupby(level=0)
    )
    with pytest.raises(sma.UnsupportedError, match="different labels"):
        apart.predict()


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: smaf.ologit("y ~ x + b", d, sampling_weights="w").fit(cov_kwds={"groups": "id"}),
        lambda d: smaf.ologit("y ~ x + (1 | id)", d).fit(),
        lambda d: smaf.ologit("y ~ x | id", d).fit(),
        lambda d: smaf.feologit("y ~ x", d, groups="id").fit(),
        lambda d: smaf.intreg("binned(lo, hi) ~ x", d).fit(),
        lambda d: smaf.mnlogit("y ~ x", d).fit(),
    ],
    ids=["survey", "multilevel", "absorbed", "conditional", "interval", "nominal"],
)
def test_every_kind_of_fit_is_pooled_and_saved(completed, fit, tmp_path):
    fits = [fit(frame) for frame in completed[:3]]
    res = sma.pool(fits)
    value, error, _ = by_rubin([own.params for own in fits], [own.bse for own in fits], 1)
    np.testing.assert_allclose([res.params, res.bse], [value, error])
    table = sma.summary_table(res, proportional_odds=False).as_text()
    res.save(tmp_path / "fit", remove_data=True)
    for loaded in (sma.load(tmp_path / "fit"), pickle.loads(pickle.dumps(res))):
        assert loaded.summary().as_text() == res.summary().as_text()
        assert sma.summary_table(loaded, proportional_odds=False).as_text() == table
    assert fits[0].model.held_dataset is not None


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ bs(x, df=4)", lambda d: d, "knots"),
        ("y ~ standardize(x)", lambda d: d, "centre"),
        ("y ~ I(x - x.mean())", lambda d: d, "centre"),
        ("y ~ x + g", lambda d: d.replace({"g": {"c": "b"}}), r"g\[T.c\]"),
        ("y ~ x + g", lambda d: d.replace({"g": {"a": "A"}}), "coded differently"),
        ("y ~ x", lambda d: d.assign(y=d.y.clip(0, 1)), "levels with rows"),
        ("y ~ x", lambda d: d.assign(x=d.x.mask(d.index < 9)), "original data"),
        ("y ~ x", lambda d: d[9:], "varying_rows"),
    ],
)
def test_fits_that_do_not_match(completed, formula, change, message):
    fits = [smaf.ologit(formula, frame).fit() for frame in (completed[0], change(completed[1]))]
    with pytest.raises((ValueError, sma.UnsupportedError), match=message):
        sma.pool(fits)


def test_fixed_knots_and_complete_variables_match(completed):
    formula = "y ~ bs(x, knots=[0], lower_bound=-9, upper_bound=9, degree=1) + center(w) + I(b - b.mean())"
    assert sma.pool(smaf.ologit(formula, frame).fit() for frame in completed).n_imputations == 5
    some = [smaf.ologit("y ~ b", frame, subset="x > 0").fit() for frame in completed]
    assert sma.pool(some, varying_rows=True).nobs == np.mean([fit.nobs for fit in some])


def test_what_has_no_pooled_form(fits, pooled):
    model = fits[0].model
    for others, error in [
        ([], ValueError),
        ([model], TypeError),
        ([model.fit(cov_type="HC0")], ValueError),
        ([model.fit_regularized(alpha=0.1)], sma.UnsupportedError),
        ([pooled], sma.UnsupportedError),
    ]:
        with pytest.raises(error):
            sma.pool([fits[1], *others])
    with pytest.raises(sma.UnsupportedError, match="wald_test"):
        pooled.compare_lr_test(pooled)
    with pytest.raises(sma.UnsupportedError, match="same margins"):
        pooled.margins(at="g", by="x", subset="x > 2.5")


def test_the_mean_of_an_imputed_variable_is_one_number(completed, pooled):
    mean = np.mean([frame.x.mean() for frame in completed])
    ours, theirs = (pooled.margins(at={"x": [value, 2], "g": "a"}).to_frame() for value in ("mean", mean))
    pd.testing.assert_frame_equal(ours, theirs)


def test_a_fit_is_not_saved_under_the_name_of_a_document(fits, pooled, tmp_path):
    for results in (fits[0], pooled):
        with pytest.raises(ValueError, match=r"summary\(\).save"):
            results.save(tmp_path / "table.docx")
    assert not list(tmp_path.iterdir())
