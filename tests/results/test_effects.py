"""Marginal effects against differences of `predict`, and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.results.effects.averages import medians

RICH = "y ~ x * g + np.log(u) + x:np.log(u) + I(x**2) + b"
MODELS = {
    "ordered": lambda d, **k: smaf.ologit(RICH, d, **k),
    "probit": lambda d, **k: smaf.ologit(RICH, d, link="probit", **k),
    "cloglog": lambda d, **k: smaf.ologit(RICH, d, link="cloglog", **k),
    "loglog": lambda d, **k: smaf.ologit(RICH, d, link="loglog", **k),
    "cauchit": lambda d, **k: smaf.ologit(RICH, d, link="cauchit", **k),
    "partial_scale": lambda d, **k: smaf.ologit(RICH, d, nonparallel=["b", "np.log(u)"], scale="x + C(g) + u", **k),
    "equidistant": lambda d, **k: smaf.ologit(RICH, d, cuts="equidistant", scale="x", **k),
    "adjacent": lambda d, **k: smaf.aclogit(RICH, d, nonparallel=["b"], **k),
    "continuation": lambda d, **k: smaf.crlogit(RICH, d, link="cloglog", nonparallel=["g", "x"], **k),
    "multinomial": lambda d, **k: smaf.mnlogit(RICH, d, **k),
    "ovr": lambda d, **k: smaf.ovrlogit(RICH, d, **k),
}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(3), 700
    frame = pd.DataFrame(
        {
            "x": rng.uniform(-1.5, 2, n),
            "u": rng.uniform(5, 9, n),
            "g": rng.choice(["a", "b", "c"], n, p=[0.3, 0.45, 0.25]),
            "b": rng.random(n) < 0.4,
            "d": rng.integers(2, size=n),
            "k": rng.integers(6, size=n),
            "w": rng.integers(1, 4, n),
            "o": rng.normal(0, 0.3, n),
        }
    )
    index = 0.7 * frame.x + 0.5 * (frame.g == "b") * frame.x + np.log(frame.u / 7) - 0.4 * frame.b + 0.3 * frame.d
    return frame.assign(y=np.digitize(rng.logistic(index), [-1, 0.2, 1.4]))


def by_differences(res, frame, weights, method, params):
    """The effects of x, g, u and b from predictions alone."""

    def at(**values):
        probabilities = res.model.predict(params, frame.assign(**values))
        return np.log(probabilities) if method.startswith("ey") else probabilities

    def slope(name):
        rates = (at(**{name: frame[name] + 1e-4}) - at(**{name: frame[name] - 1e-4})) / 2e-4
        return rates * frame[[name]].to_numpy() if method.endswith("ex") else rates

    rows = {"x": slope("x"), "u": slope("u"), "b[T.True]": at(b=True) - at(b=False)}
    rows |= {f"g[T.{level}]": at(g=level) - at(g="a") for level in "bc"}
    return pd.DataFrame({name: np.average(values, 0, weights) for name, values in rows.items()}).T


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, "dydx") for name in MODELS]
    + [(name, "eyex") for name in ("partial_scale", "adjacent", "multinomial", "ovr")],
)
def test_effects_and_their_errors_follow_every_term(data, name, method):
    res = MODELS[name](data, freq_weights="w", offset="o").fit()
    rows = data.iloc[:40]
    effects, names = res.get_margeff(method=method), list(res.get_margeff().names)
    expected = by_differences(res, data, data.w, method, res.params).loc[names]
    np.testing.assert_allclose(effects.margeff, expected, atol=1e-7)

    # Each column of a root of the covariance gives one difference in the parameters.
    steps = 1e-3 * np.linalg.cholesky(res.cov_params()).T
    value = lambda params: by_differences(res, rows, rows.w, method, params).loc[names].to_numpy().ravel("F")  # noqa: E731
    if method != "dydx":
        root = np.array([(value(res.params + step) - value(res.params - step)) / 2e-3 for step in steps])
        given = res.get_margeff(method=method, atexog=rows)
        np.testing.assert_allclose(given.margeff_cov, root.T @ root, atol=1e-6)
        np.testing.assert_allclose(given.margeff_se.ravel("F") ** 2, np.diag(given.margeff_cov), rtol=1e-8)


@pytest.mark.parametrize("at", ["overall", "mean", "median", "zero"])
@pytest.mark.parametrize("method", ["dydx", "eydx"])
def test_multinomial_equals_statsmodels(data, at, method):
    formula = "y ~ x + u + k"
    ours = smaf.mnlogit(formula, data).fit().get_margeff(at, method)
    theirs = smf.mnlogit(formula, data).fit(disp=0, tol=1e-12).get_margeff(at, method)
    np.testing.assert_allclose(ours.margeff, theirs.margeff, atol=1e-8)
    np.testing.assert_allclose(ours.margeff_se, theirs.margeff_se, rtol=1e-5)
    np.testing.assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), atol=1e-6)
    pd.testing.assert_frame_equal(
        ours.summary_frame().reset_index(drop=True), theirs.summary_frame().reset_index(drop=True), atol=1e-5
    )


@pytest.mark.parametrize("build", [smaf.ologit, smaf.mnlogit, smaf.ovrlogit])
@pytest.mark.parametrize(
    "options",
    [
        {"dummy": True},
        {"count": True, "dummy": True, "at": "mean"},
        {"atexog": {1: 0.5}},
        {"method": "eyex"},
        {"method": "dyex", "at": "median"},
    ],
)
def test_two_levels_equal_statsmodels_logit(data, build, options):
    frame, formula = data.assign(y=(data.y > 1) * 1), "y ~ x + d + k"
    theirs = smf.logit(formula, frame).fit(disp=0, tol=1e-12).get_margeff(**options)
    named = options | {"atexog": {"x": 0.5}} if "atexog" in options and build is smaf.ologit else options
    ours = build(formula, frame).fit().get_margeff(**named)
    np.testing.assert_allclose(ours.margeff[:, 1], theirs.margeff, atol=1e-9)
    np.testing.assert_allclose(ours.margeff_se[:, 1], theirs.margeff_se, rtol=1e-6)


def test_at_the_means_factors_are_at_their_shares_and_squares_follow(data):
    res = smaf.ologit("y ~ g + x + I(x**2)", data).fit()
    shares, mean = [(data.g == level).mean() for level in "bc"], data.x.mean()

    def at(dummies, x):
        return res.model.predict(res.params, np.array([[*dummies, x, x**2]]))[0]

    effects = res.get_margeff("mean").to_frame()
    np.testing.assert_allclose(effects.loc["x"], (at(shares, mean + 1e-5) - at(shares, mean - 1e-5)) / 2e-5, atol=1e-9)
    np.testing.assert_allclose(effects.loc["g[T.c]"], at([0, 1], mean) - at([0, 0], mean), atol=1e-12)


@pytest.mark.parametrize("at", ["overall", "mean", "median"])
def test_weights_equal_repeated_rows_in_any_chunks(data, at, monkeypatch):
    repeated = smaf.ologit(RICH, data.loc[data.index.repeat(data.w)], offset="o").fit().get_margeff(at)
    monkeypatch.setattr("statsmodels_agg.kinds.rows.CHUNK_ROWS", 97)
    weighted = smaf.ologit(RICH, data, freq_weights="w", offset="o").fit().get_margeff(at)
    np.testing.assert_allclose(weighted.summary_frame(), repeated.summary_frame(), rtol=1e-6, atol=1e-9)
    sampled = smaf.ologit(RICH, data, sampling_weights="w", offset="o").fit().get_margeff(at)
    np.testing.assert_allclose(sampled.margeff, repeated.margeff, atol=1e-8)


@pytest.mark.parametrize("n", [1, 2, 7, 1000])
def test_medians_are_exact(n):
    x = np.random.default_rng(n).standard_cauchy(n).round(1)
    parts = [("x", piece, np.full(piece.size, 0.1)) for piece in np.array_split(x, 3)]
    assert medians(lambda: parts)["x"] == np.median(x)


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e6)])
def test_units_change_no_statistic(data, scale, shift):
    formula = "y ~ center(x) + I(center(x)**2) + u"
    plain = smaf.ologit(formula, data).fit()
    moved = smaf.ologit(formula, data.assign(x=data.x * scale + shift)).fit()
    for at in ("overall", "mean"):
        np.testing.assert_allclose(moved.get_margeff(at).tvalues, plain.get_margeff(at).tvalues, rtol=1e-6)


def test_logarithm_over_many_magnitudes(data):
    frame = data.assign(v=np.exp(5 * data.x))
    logged = smaf.ologit("y ~ np.log(v)", frame).fit().get_margeff(method="dyex")
    np.testing.assert_allclose(5 * logged.margeff, smaf.ologit("y ~ x", frame).fit().get_margeff().margeff, rtol=1e-6)


def test_spline_up_to_its_outer_knots(data):
    cubic = smaf.ologit("y ~ x + I(x**2) + I(x**3)", data).fit()
    spline = smaf.ologit("y ~ bs(x, df=3)", data).fit()
    for options in ({}, {"atexog": {"x": data.x.max()}}):
        expected = cubic.get_margeff(**options).summary_frame()
        np.testing.assert_allclose(spline.get_margeff(**options).summary_frame(), expected, rtol=1e-4, atol=1e-8)


def test_each_way_to_write_a_category_gives_the_same_changes(data):
    expected = smaf.ologit("y ~ g * x", data).fit().get_margeff().to_frame()
    for formula, frame in [
        ("y ~ C(g, Sum) * x", data),
        ("y ~ g * x", data.astype({"g": "category"})),
        ("y ~ (I(g == 'b') + I(1.0 * (g == 'c'))) * x", data),
        ("y ~ C(Q('the g')) * x", data.assign(**{"the g": data.g.map({"a": 1, "b": 2, "c": 5})})),
    ]:
        np.testing.assert_allclose(smaf.ologit(formula, frame).fit().get_margeff().margeff, expected, atol=1e-8)
    other = smaf.ologit("y ~ C(g, Treatment('c')) * x", data).fit().get_margeff(variables="g")
    np.testing.assert_allclose(other.margeff[0], -expected.loc["g[T.c]"], atol=1e-8)
    assert "from g = c" in other.notes[0]


def test_a_step_is_a_factor_of_its_own(data):
    effects = smaf.ologit("y ~ k + I(k > 2)", data).fit().get_margeff()
    columns = smaf.ologit("y ~ k + step", data.assign(step=data.k > 2)).fit().get_margeff()
    assert effects.names == ("I(k > 2)[T.True]", "k")
    np.testing.assert_allclose(effects.margeff, columns.margeff)


@pytest.mark.parametrize("at", ["overall", "mean", "median", "zero"])
def test_terms_of_dates_and_of_filled_columns_stand_for_themselves(data, at):
    frame = data.assign(t=pd.Timestamp(0) + pd.to_timedelta(data.u * 200, "D"), m=data.x.where(data.d == 1))
    terms = smaf.ologit("y ~ C(t.dt.year) + I(m.isna()) + I(m.fillna(0))", frame.set_index("t", drop=False))
    columns = frame.assign(year=frame.t.dt.year, absent=frame.m.isna(), filled=frame.m.fillna(0))
    expected = smaf.ologit("y ~ C(year) + absent + filled", columns).fit().get_margeff(at)
    np.testing.assert_allclose(terms.fit().get_margeff(at).summary_frame(), expected.summary_frame(), atol=1e-9)


@pytest.mark.parametrize("build", [smaf.mnlogit, smaf.ovrlogit])
def test_factor_without_an_intercept(data, build):
    plain, full = (build(formula, data).fit().get_margeff() for formula in ("y ~ g + u", "y ~ 0 + g + u"))
    np.testing.assert_allclose(full.summary_frame(), plain.summary_frame(), rtol=1e-5, atol=1e-8)


def test_arrays_equal_formulas(data):
    x = data[["x", "u", "d"]]
    pairs = [
        (sma.CumulativeLogit(data.y, x, scale="x"), smaf.ologit("y ~ x + u + d", data, scale="x")),
        (sma.MultinomialLogit(data.y, x.assign(const=1).to_numpy()), smaf.mnlogit("y ~ x + u + d", data)),
    ]
    for arrays, formula in pairs:
        for at in ("overall", "mean", "zero"):
            ours, theirs = arrays.fit().get_margeff(at), formula.fit().get_margeff(at)
            np.testing.assert_allclose(ours.summary_frame(), theirs.summary_frame(), rtol=1e-6, atol=1e-10)
    assert "0/1 columns 'd'" in str(theirs.summary())


def test_given_values(data):
    res = smaf.ologit(RICH, data, offset="o").fit()
    fixed = res.get_margeff(atexog={"x": 1, "g": "c", "o": 0.2})
    np.testing.assert_allclose(fixed.margeff, res.get_margeff(atexog=data.assign(x=1, g="c", o=0.2)).margeff)
    point = {"x": 1, "g": "c", "u": 6, "b": False, "o": 0.2}
    expected = by_differences(res, pd.DataFrame([point]), None, "dydx", res.params)
    res.remove_data()
    effects = res.get_margeff(at=point)
    np.testing.assert_allclose(effects.margeff, expected.loc[list(effects.names)], atol=1e-8)
    with pytest.raises(sma.UnsupportedError, match="every variable"):
        res.get_margeff()
    with pytest.raises(sma.UnsupportedError, match="dummies or counts"):
        res.get_margeff(at=point, dummy=True)


def test_crossed_curves_are_left_out_or_nan():
    counts = pd.DataFrame({"x": np.repeat([0, 1, 2], 3), "y": [0, 1, 2] * 3, "w": [20, 30, 10, 25, 10, 25, 29, 2, 29]})
    res = smaf.ologit("y ~ x", counts, freq_weights="w", nonparallel=True).fit()
    with pytest.warns(sma.ModelWarning, match="cross"):
        assert np.isnan(res.get_margeff(at={"x": 4}).margeff).all()
    with pytest.warns(sma.ModelWarning, match="50% of these rows"):
        partly = res.get_margeff(method="eydx", atexog=pd.DataFrame({"x": [1, 4]}), agg_weights=1)
    np.testing.assert_allclose(partly.margeff, res.get_margeff(method="eydx", atexog={"x": 1}).margeff)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"atexog": {"z": 1}}, "'z', which is no variable"),
        ("y ~ x + u", {"atexog": {"x": [1, 2]}}, "one value for 'x'"),
        ("y ~ x + u", {"atexog": {"x": np.nan}}, "'x'"),
        ("y ~ x + u", {"atexog": {"x": "high"}}, "'x'"),
        ("y ~ x", {"atexog": {"x": np.inf}}, "'x'"),
        ("y ~ x + g", {"atexog": {"g": "z"}}, "'g' has the value 'z'"),
        ("y ~ x", {"variables": ["xx"]}, "Did you mean 'x'"),
        ("y ~ x", {"at": "means"}, "at must be one of"),
        ("y ~ np.log(u)", {"at": "zero"}, "not defined at u = 0"),
        ("y ~ np.sqrt(k)", {}, "no finite derivative at k = 0"),
        ("y ~ I(1.0 * (k >= 3))", {}, "no finite derivative at k = 3"),
        ("y ~ I(x - x.mean())", {}, "other rows"),
        ("y ~ pd.qcut(x, 3)", {}, "other rows"),
        ("y ~ 1", {}, "no variables"),
    ],
)
def test_refusals(data, formula, options, message):
    res = smaf.ologit(formula, data).fit()
    with pytest.raises(ValueError, match=message):
        res.get_margeff(**options)


def test_separate_one_vs_rest_errors_are_refused(data):
    with pytest.raises(sma.UnsupportedError, match="between the one-vs-rest equations"):
        smaf.ovrlogit("y ~ x", data).fit(cov_type="nonrobust").get_margeff()


def test_threads_change_no_digit(data, monkeypatch):
    res = smaf.ologit(RICH, data).fit()
    monkeypatch.setattr("statsmodels_agg.kinds.rows.CHUNK_ROWS", 97)
    frames = []
    for threads in "13":
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        frames.append(res.get_margeff().summary_frame())
    pd.testing.assert_frame_equal(*frames, check_exact=True)


def test_a_variable_that_is_also_the_offset_gets_a_note(data):
    assert "also the offset" in str(smaf.ologit("y ~ x + u", data, offset="u").fit().get_margeff())
