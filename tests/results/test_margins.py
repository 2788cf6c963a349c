"""Margins against a plain numerical delta method, and as users of Stata and SPost would ask for them."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

CURVED = "y ~ x * g + cr(u, df=3, constraints='center') + I(x**2) + b + b:u"
SIMPLE = "y ~ x * b + g"
MODELS = {
    "ordered": (smaf.ologit, {}),
    "probit": (smaf.ologit, {"link": "probit", "cuts": "equidistant"}),
    "partial": (smaf.ologit, {"nonparallel": ["b"], "link": "cloglog"}),
    "scale": (smaf.ologit, {"scale": "x + b"}),
    "adjacent": (smaf.aclogit, {"nonparallel": ["b"]}),
    "continuation": (smaf.crlogit, {"link": "loglog", "nonparallel": ["x"]}),
    "multinomial": (smaf.mnlogit, {}),
    "ovr": (smaf.ovrlogit, {}),
}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(5), 500
    frame = pd.DataFrame(
        {
            "x": rng.uniform(-1.5, 2, n),
            "u": rng.uniform(5, 9, n),
            "g": rng.choice(["a", "b", "c"], n),
            "b": rng.integers(2, size=n),
            "area": pd.Categorical(rng.choice(["south", "north"], n), ["west", "south", "north"]),
            "w": rng.uniform(0.5, 3, n),
            "k": rng.integers(1, 4, n),
            "psu": rng.integers(12, size=n),
        }
    )
    index = 0.7 * frame.x + 0.5 * (frame.g == "b") * frame.x + np.log(frame.u / 7) - 0.6 * frame.b
    return frame.assign(y=np.digitize(rng.logistic(index), [-1, 0.2, 1.4]))


@pytest.fixture(scope="module")
def fit(data):
    return smaf.ologit(SIMPLE, data).fit()


def delta_method(res, function):
    """Return a function of the parameters and its covariance, by central differences."""
    steps = 1e-3 * np.linalg.cholesky(res.cov_params()).T
    root = np.array([(function(res.params + step) - function(res.params - step)) / 2e-3 for step in steps])
    return function(res.params), root.T @ root


@pytest.mark.parametrize("name", MODELS)
def test_margins_equal_a_numerical_delta_method(data, name):
    build, options = MODELS[name]
    res = build(CURVED, data, sampling_weights="w", **options).fit()
    sd = np.sqrt(np.cov(data.x, aweights=data.w, ddof=0) * len(data) / (len(data) - 1))
    moves = [{}, {"x": data.x + sd}, {"g": "a"}, {"g": "b"}, {"g": "c"}, {"u": 6.0}, {"u": 8.0}]
    moves += [{name: data[name] + step} for name in "xu" for step in (-1e-4, 1e-4)]
    rows = pd.concat([data.assign(b=b, **move) for move in moves for b in (0, 1)], ignore_index=True)
    x, z = res.schema.assemble(res.schema.values(rows), len(rows))
    matrix = x if z is None else np.hstack([x, z])
    shares = np.array([data.w * (data.area == area) for area in ("south", "north")])
    shares /= shares.sum(axis=1, keepdims=True)

    def expected(params):
        p = shares @ res.model.predict(params, matrix).reshape(len(moves), 2, len(data), 4)
        slopes = [(p[8] - p[7]) / 2e-4, (p[10] - p[9]) / 2e-4]
        effects = np.array([slopes[0], p[1] - p[0], slopes[1], p[6] - p[5], p[3] - p[2], p[4] - p[2]])
        second = np.diff(np.diff(effects, axis=1), axis=2)
        return np.concatenate([p[0].ravel(), effects.ravel(), second.ravel()])

    values, covariance = delta_method(res, expected)
    place = {"at": {"b": [0, 1]}, "by": "area"}
    effects = res.margins({"x": ["slope", "sd"], "u": ["slope", (6, 8)], "g": "slope"}, **place)
    start = 0
    for found in (res.margins(**place), effects, effects.contrast("b").contrast("area")):
        frame, own = found.to_frame(), slice(start, start := start + found.estimate.size)
        assert_allclose(frame["estimate"], values[own], atol=1e-7)
        assert_allclose(frame["std_err"], np.sqrt(covariance.diagonal()[own]), atol=1e-7)
        assert_allclose(found.cov_params(), covariance[own, own], atol=1e-8)
    assert start == values.size


def test_the_frame_is_long_and_keeps_the_values(data):
    named = data.assign(y=pd.Categorical.from_codes(data.y, list("zabc"), ordered=True))
    frame = smaf.ologit(SIMPLE, named).fit().margins("x", at={"g": ["c", "a"], "b": 1}, by=["area", "k"]).to_frame()
    figures = ["estimate", "std_err", "statistic", "pvalue", "conf_low", "conf_high"]
    assert list(frame) == ["variable", "g", "b", "area", "k", "level", *figures]
    order = pd.MultiIndex.from_product([["x"], ["c", "a"], [1], ["south", "north"], [1, 2, 3], list("zabc")])
    assert list(frame.iloc[:, :6].itertuples(index=False, name=None)) == list(order)
    assert_allclose(frame["conf_high"] - frame["estimate"], stats.norm.isf(0.025) * frame["std_err"])


def test_effects_predictions_and_margins_are_one_engine(data, fit):
    assert_allclose(fit.margins("*").estimate, fit.get_margeff().margeff.ravel())
    assert_allclose(fit.margins("x", at="mean").std_err, fit.get_margeff("mean", variables="x").margeff_se.ravel())
    average = fit.get_prediction(data.assign(b=1), average=True).summary_frame()
    assert_allclose(fit.margins(at={"b": 1}).to_frame()[["estimate", "std_err", "conf_low", "conf_high"]], average)


@pytest.mark.parametrize("others", ["overall", "mean", "median"])
def test_groups_and_subsets_equal_their_rows(data, others, monkeypatch):
    monkeypatch.setattr("statsmodels_agg.kinds.rows.CHUNK_ROWS", 197)
    holed = data.assign(x=data.x.mask(data.index < 9), area=data.area.mask(data.index % 50 == 1)).iloc[::-1]
    res, least = smaf.ologit(SIMPLE, holed, freq_weights="k").fit(), 6
    grouped = res.margins("x", by=["area", "b"], subset=f"u > {least} and g != 'c'", others=others)
    rows = holed.dropna().query("u > 6 and g != 'c' and area == 'north' and b == 1")
    for alone in ({"data": rows}, {"subset": pd.Series(holed.index.isin(rows.index), holed.index)}):
        expected = res.margins("x", others=others, **alone)
        assert_allclose(grouped.select(area="north", b=1).cov_params(), expected.cov_params(), atol=1e-14)
        assert_allclose(grouped.select(area="north", b=1).estimate, expected.estimate)
    assert "no value of 'area'" in str(grouped.summary())


def test_a_series_may_have_the_name_of_a_variable(data, fit):
    found = fit.margins(by=pd.cut(data.x, [-2, 0, 2]))
    assert_allclose(found.estimate.reshape(2, 4), fit.predict().groupby(data.x > 0).mean())
    assert list(fit.margins(at="b", by={"own": "b"}).index) == ["b", "own", "level"]


def test_a_contrast_starts_from_the_first_value_even_if_some_groups_lack_it(data, fit):
    margins = fit.margins(by=["b", "k"], subset="not (b == 0 and k == 1)")
    contrast = margins.contrast("k")
    assert contrast.index[["b", "k"]].drop_duplicates().to_numpy().tolist() == [[1, 2], [1, 3]]
    assert_allclose(contrast.select(k=3).estimate, margins.select(b=1, k=3).estimate - margins.select(k=1).estimate)


def test_kinds_of_contrast_and_change(data, fit):
    margins = fit.margins(at="g")
    a, b, c = margins.estimate.reshape(3, 4)
    assert_allclose(margins.contrast("g").estimate, fit.margins("g").estimate)
    assert_allclose(margins.contrast("g", reference="c").estimate, np.append(a - c, b - c))
    assert_allclose(margins.contrast("g", kind="sequential").estimate, np.append(b - a, c - b))
    pairs = margins.contrast("g", kind="pairwise")
    assert list(pairs.index["g"].unique()) == ["b vs a", "c vs a", "c vs b"]
    assert_allclose(pairs.cov_params(), fit.margins({"g": "pairwise"}).cov_params(), atol=1e-15)
    mean = lambda x: fit.predict(data.assign(x=x)).mean().to_numpy()  # noqa: E731
    assert_allclose(fit.margins({"x": "unit"}, centered=True).estimate, mean(data.x + 0.5) - mean(data.x - 0.5))
    assert_allclose(fit.margins({"x": "range"}).estimate, mean(data.x.max()) - mean(data.x.min()))
    assert_allclose(fit.margins({"x": 2}, at={"x": -1}).estimate, mean(1.0) - mean(-1.0))
    assert_allclose(fit.margins(at={"x": ["mean", "median"]}).estimate, [*mean(data.x.mean()), *mean(data.x.median())])
    top = fit.get_prediction(which="cumprob", average=True)
    combined = fit.margins().combine({"low": [0, 1], "high": [2, 3]})
    assert_allclose(combined.std_err, top.se[1].iloc[0])


def test_a_change_moves_steps_too(data):
    res = smaf.ologit("y ~ x + I(u > 7)", data).fit()
    expected = res.predict(data.assign(u=data.u + 1)).mean() - res.predict().mean()
    assert_allclose(res.margins({"u": "unit"}).estimate, expected)


def test_scenarios_and_results_without_data(data):
    res = smaf.ologit(SIMPLE, data).fit()
    types = pd.DataFrame({"x": [0, 1.5], "b": [0, 1], "g": ["a", "c"]}, ["young", "old"])
    expected = res.predict(types)
    assert_allclose(res.margins(at=types).contrast("scenario").estimate, expected.diff().iloc[1])
    res.remove_data()
    assert_allclose(res.margins(at={"x": [0, 1], "b": 0, "g": "a"}).select(x=0).estimate, expected.iloc[0])
    with pytest.raises(sma.UnsupportedError, match="every variable"):
        res.margins(at={"x": [0, 1]})


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit])
def test_a_joint_test_drops_the_level_that_the_others_imply(data, build):
    contrast = build(SIMPLE, data).fit().margins("x", at="b").contrast("b")
    m, v = contrast.estimate[:3], contrast.cov_params().to_numpy()[:3, :3]
    test = contrast.wald_test()
    assert test.statistic == pytest.approx(m @ np.linalg.solve(v, m), rel=1e-6)
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 3))
    assert_allclose(contrast.wald_test(by="level")["pvalue"], contrast.to_frame()["pvalue"])
    assert contrast.wald_test((np.eye(4)[:3], m)).statistic == pytest.approx(0, abs=1e-12)


def test_a_joint_test_over_several_cells_is_not_misled_by_curvature(data):
    """With every direction of the covariance counted, nearly all of these true nulls would be rejected."""
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(20):
        frame = data.assign(y=np.digitize(rng.logistic(data.x), [-1, 0, 1]), h=data.psu % 4)
        pvalues.append(smaf.ologit("y ~ x + C(h)", frame).fit().margins("h").wald_test().pvalue)
    assert np.mean(np.array(pvalues) < 0.05) <= 0.1
    assert (
        smaf.ologit(SIMPLE, data).fit().margins(at={"b": [0, 1], "x": [-1, 0, 1]}).contrast("b").wald_test().pvalue
        < 0.05
    )


def test_a_joint_test_does_not_depend_on_a_rare_reference():
    rng, n = np.random.default_rng(2), 4000
    g = np.where(np.arange(n) < 6, "a", rng.choice(["b", "c"], n))
    frame = pd.DataFrame({"g": g, "x": rng.normal(size=n)})
    res = smaf.ologit("y ~ g + x", frame.assign(y=np.digitize(rng.logistic(frame.x + (g == "c")), [-1, 1]))).fit()
    top = res.margins(at={"g": ["b", "a", "c"]}).select(level=2)
    plain = top.contrast("g")
    expected = plain.estimate @ np.linalg.solve(plain.cov_params(), plain.estimate)
    for test in (
        res.margins("g").select(level=2).wald_test(),
        top.contrast("g", reference="a").wald_test(),
        top.contrast("g", kind="sequential").wald_test(),
        top.wald_test([[1, -1, 0], [0, -1, 1]]),
    ):
        assert (test.statistic, test.df_denom) == (pytest.approx(expected), 2)


def test_joint_tests_hold_their_size_with_a_rare_level(data):
    """Counting the directions that curvature adds, about a third of these true nulls would be rejected."""
    rng, pvalues = np.random.default_rng(0), []
    frame = data.assign(h=np.where(data.index < 8, 2, data.b))
    for _ in range(40):
        res = smaf.ologit("y ~ x + C(h)", frame.assign(y=np.digitize(rng.logistic(data.x), [-1, 0, 1]))).fit()
        effects, gaps = res.margins("h"), res.margins(at="h").contrast("h")
        tests = [one.wald_test() for one in (effects, gaps, res.get_margeff(variables="h").margins, gaps.select(h=2))]
        assert [test.df_denom for test in tests[:3]] == [2, 2, 2]
        pvalues.append([test.pvalue for test in tests])
    assert np.mean(np.array(pvalues) < 0.05, axis=0).max() <= 0.1


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit])
def test_a_slope_in_a_rare_group_is_not_found_to_differ_by_curvature(data, build):
    """The plain Wald test of these contrasts rejects over a third of the true nulls."""
    rng, pvalues = np.random.default_rng(0), []
    frame = data.assign(h=np.where(data.index < 12, 2, data.b))
    for _ in range(40):
        model = build("y ~ x + u * C(h)", frame.assign(y=np.digitize(rng.logistic(data.x), [-1, 0, 1])))
        with suppress(sma.SeparationError):
            pvalues.append(model.fit().margins("u", at="h").contrast("h").select(h=2).wald_test().pvalue)
    assert len(pvalues) > 15
    assert np.mean(np.array(pvalues) < 0.05) <= 0.1


def test_words_lists_and_rounded_values(data, fit):
    asked = fit.margins({"x": [1, 2, ("min", "mean")]})
    singly = [fit.margins({"x": one}).estimate for one in (1, 2, (data.x.min(), data.x.mean()))]
    assert_allclose(asked.estimate, np.concatenate(singly))
    assert_allclose(
        fit.margins(at={"x": np.linspace(0, 1, 11)}).select(x=0.3).estimate, fit.margins(at={"x": 0.3}).estimate
    )


def test_a_renamed_variable_takes_no_others_column(data):
    res = smaf.ologit("y ~ level + level_", data.assign(level=data.x, level_=data.b)).fit()
    grid = res.margins(at={"level": [0, 1, 2]}, by="level_")
    assert list(grid.index) == ["level__", "level_", "level"]
    assert grid.curves == ("level__",)


def test_survey_margins_use_the_designs_degrees_of_freedom(data):
    res = smaf.mnlogit(SIMPLE, data, sampling_weights="w").fit(cov_type="survey", cov_kwds={"groups": "psu"})
    effects = res.margins("x", subset="k > 1")
    frame, test = effects.to_frame(), effects.wald_test()
    assert_allclose(frame["pvalue"], 2 * stats.t.sf(frame["statistic"].abs(), 11))
    assert test.pvalue == pytest.approx(stats.f.sf(test.statistic * 9 / 33, 3, 9))


def test_a_factor_of_many_levels_is_folded_to_the_same_answer(data, monkeypatch):
    res = smaf.ologit("y ~ x + C(psu) + x:C(b)", data).fit()
    calls = (lambda: res.margins(at={"psu": [3, 0, 7]}), lambda: res.margins("psu"))
    folded = [call().to_frame() for call in calls]
    monkeypatch.setattr("statsmodels_agg.results.effects.predictor._FOLDED_COLUMNS", 100)
    for call, expected in zip(calls, folded, strict=True):
        pd.testing.assert_frame_equal(call().to_frame(), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("build", "formula", "options"),
    [
        (smaf.ologit, "y ~ x + b + C(h)", {"nonparallel": ["b"]}),
        (smaf.ologit, "y ~ x + C(h, Sum)", {"scale": "b", "link": "cloglog"}),
        (smaf.ologit, "y ~ x + C(h) + x:h", {}),
        (smaf.aclogit, "y ~ x + C(h)", {}),
        (smaf.ovrlogit, "I(y > 1) ~ x + C(h)", {}),
    ],
)
def test_the_changes_of_very_many_levels_equal_those_taken_one_by_one(data, build, formula, options):
    rng = np.random.default_rng(1)
    frame = data.sample(5000, replace=True, random_state=rng).assign(h=np.arange(5000) % 110)
    frame["y"] = np.digitize(rng.logistic(0.5 * frame.x + 0.6 * np.sin(frame.h)), [-1, 0, 1])
    res = build(formula, frame, sampling_weights="w", **options).fit()
    for method in ("dydx", "eydx"):
        effects = res.margins("h", method=method)
        for level in (1, 55, 109):
            swept = effects.select(variable=effects.index["variable"].unique()[level - 1])
            alone = res.margins({"h": (0, level)}, method=method)
            assert_allclose(swept.estimate, alone.estimate, atol=1e-9)
            assert_allclose(swept.cov_params(), alone.cov_params(), atol=1e-10)


def test_only_averages_that_need_an_empty_cell_are_nan(data):
    with pytest.warns(sma.ModelWarning, match="empty"):
        res = smaf.ologit("y ~ x + g * C(k)", data.query("not (g == 'c' and k == 3)")).fit()
    frame = res.margins(at="g", by="k").to_frame()
    assert frame["estimate"].isna().equals((frame["g"] == "c") & (frame["k"] == 3))


@pytest.mark.parametrize("chunked", [False, True])
def test_files_are_grouped_by_columns_outside_the_formula(data, fit, tmp_path, monkeypatch, chunked):
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    if chunked:
        monkeypatch.setattr("statsmodels_agg.kinds.scan.extract.SMALL_CELLS", 0)
    res, options = smaf.ologit(SIMPLE, path).fit(), {"by": ["k", "b"], "subset": "u < 8 and area == 'north'"}
    assert (res.model.exog is None) == chunked
    expected = fit.margins({"x": "sd"}, **options).to_frame()
    pd.testing.assert_frame_equal(res.margins({"x": "sd"}, **options).to_frame(), expected, rtol=1e-6)


def test_a_variable_called_level_keeps_its_column(data):
    frame = smaf.ologit("y ~ level", data.assign(level=data.k)).fit().margins(at={"level": [1, 3]}).to_frame()
    assert frame["level_"].unique().tolist() == [1, 3]
    assert frame["level"].unique().tolist() == [0, 1, 2, 3]


def test_a_spline_is_followed_only_within_its_knots(data):
    res = smaf.ologit("y ~ bs(x, df=4)", data).fit()
    with pytest.raises(ValueError, match="subset="):
        res.margins({"x": "sd"})
    rows = data.query("x < 0.5")
    expected = res.predict(rows.assign(x=rows.x + data.x.std())) - res.predict(rows)
    assert_allclose(res.margins({"x": "sd"}, subset="x < 0.5").estimate, expected.mean())


def test_a_histogram_has_groups_only_of_what_it_holds_exactly(data):
    res = smaf.ologit("y ~ x + k", sma.histogram("y ~ x + k", data, bins=6)).fit()
    assert res.margins(by="k").index["k"].unique().tolist() == [1, 2, 3]
    for by, message in [("x", "exact values of 'x'"), ("area", "only the model's variables")]:
        with pytest.raises(sma.UnsupportedError, match=message):
            res.margins(by=by)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.margins("xx"), "Did you mean 'x'"),
        (lambda res: res.margins({"x": "SD"}), "must be one of"),
        (lambda res: res.margins({"g": "sd"}), "not a number"),
        (lambda res: res.margins({"g": ("a", "z")}), "'z'"),
        (lambda res: res.margins(at={"u": [1]}), "no variable of the model"),
        (lambda res: res.margins(at={"x": []}), "no value for 'x'"),
        (lambda res: res.margins(at={"x": [0, np.nan]}), "'x' is nan"),
        (lambda res: res.margins(at={"x": range(200), "b": range(200)}), "limit is 10,000"),
        (lambda res: res.margins(at="x"), "over 200 values"),
        (lambda res: res.margins(at="b", by="b"), "both at= and by="),
        (lambda res: res.margins(by="aera"), "Did you mean 'area'"),
        (lambda res: res.margins(subset="x > 9"), "No rows are left"),
        (lambda res: res.margins(subset="x > 9", others="mean"), "No rows are left"),
        (lambda res: res.margins(by="b").contrast("g"), "not by 'g'"),
        (lambda res: res.margins(at=["b", "g"]).contrast(["b", "g"]), "vary by 'b', 'g', 'level', not by"),
        (lambda res: res.margins(at={"b": 1}).contrast("b"), "nothing to compare"),
        (lambda res: res.margins(by="b").wald_test(), "contrast"),
        (lambda res: res.margins("x").combine({"all": range(4)}).wald_test(), "nothing to test"),
        (lambda res: res.margins("x", method="eydx").combine({"top": [2, 3]}), "do not add up"),
        (lambda res: res.margins().contrast("level").combine({"top": [2, 3]}), "do not add up"),
        (lambda res: res.margins({"x": 1}, method="dyex"), "a discrete change is not"),
        (lambda res: res.margins(over="b"), "unexpected keyword argument 'over'"),
    ],
)
def test_refusals(fit, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fit)
