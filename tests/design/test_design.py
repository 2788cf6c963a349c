"""Formulas: our matrices against patsy's own, and the row mask."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(0), 400
    return pd.DataFrame(
        {
            "y": rng.integers(3, size=n),
            "x": rng.normal(size=n),
            "u": rng.uniform(1, 2, n),
            "k": rng.integers(-1, 3, n),
            "g": pd.Series(rng.choice(list("dbca"), n), dtype=object),
            "h": pd.Categorical(rng.choice(["lo", "hi"], n), ["lo", "hi"]),
            "t": rng.random(n) < 0.4,
            "odd name": rng.normal(size=n),
        }
    )


@pytest.mark.parametrize(
    "right",
    [
        "x + g + h + t",
        "0 + g + x",
        "x * g * h",
        "g:h + x:g",
        "g / x",
        "C(k) + C(u > 1.5)",
        "C(g, Treatment(reference='c')) + C(k, Sum):x",
        "C(g, Poly) + C(k, Helmert) + C(h, Diff)",
        "C(g, levels=['c', 'a', 'd', 'b'])",
        "np.log(u) + I(x**2) + Q('odd name')",
        "bs(x, df=4):h + cr(u, df=3, constraints='center')",
        "center(x) + standardize(u, ddof=1) + center(center(x) ** 2)",
        "bs(x, knots=[-1, 1]) + cr(u, knots=[1.3, 1.6])",
        "te(cr(x, df=3), cc(u, df=3))",
        "I(g == 'a') + pd.cut(x, [-9, 0, 1, 9])",
        "np.column_stack([x, u]):t",
    ],
)
def test_design_equals_patsys(right, frame):
    expected = patsy.dmatrix(right, frame)
    model = smaf.mnlogit(f"y ~ {right}", frame)
    assert list(model.family.columns) == expected.design_info.column_names
    assert [term.name for term in model.schema.design.terms] == expected.design_info.term_names
    assert_allclose(model.exog, expected, atol=1e-12)
    ((_, new),) = model.schema.nodes(frame.iloc[5:8])
    assert_allclose(new.x, expected[5:8], atol=1e-12)


def test_callers_names_are_seen_and_frozen(frame):
    power, extra = 2, frame.u.to_numpy()

    def bend(x):
        return np.abs(x) ** 0.5

    res = smaf.ologit("y ~ I(x**power) + bend(x) + extra", frame, subset=frame.k > 0).fit()
    power = 3
    expected = smaf.ologit("y ~ I(x**2) + I(abs(x)**0.5) + u", frame[frame.k > 0]).fit()
    assert_allclose(res.params, expected.params)
    assert_allclose(res.predict(frame.assign(extra=extra)), expected.predict(frame))
    assert (power, bend(4.0)) == (3, 2.0)


def test_long_text_column_with_shared_and_separate_strings():
    rng = np.random.default_rng(0)
    words = np.array(["north", "south", None, "".join(["nor", "th"]), "east"], dtype=object)
    frame = pd.DataFrame(
        {"y": rng.integers(3, size=60_000) * 1.0, "g": pd.Series(rng.choice(words, 60_000), dtype=object)}
    )
    model = smaf.ologit("y ~ g", frame)
    assert_allclose(model.exog, pd.get_dummies(frame.g.dropna())[["north", "south"]])
    assert_allclose(model.endog, frame.dropna().y)


def test_unknown_name_suggests_a_column(frame):
    with pytest.raises(ValueError, match="'incme'.*Did you mean 'income'"):
        smaf.ologit("y ~ np.log(incme)", frame.assign(income=frame.u))


def test_comparison_does_not_hide_a_missing_value(frame):
    frame.loc[:9, "x"] = np.nan
    frame.loc[10:14, "g"] = None
    assert smaf.ologit("y ~ I(x > 0) + I(g == 'a')", frame).fit().nobs == 385
    assert smaf.ologit("y ~ x.fillna(0) + x.isna()", frame).fit().nobs == 400


def test_narrow_integers_do_not_overflow(frame):
    frame["age"] = (60 + 20 * frame.k + frame.y).astype(np.int8)
    assert_allclose(smaf.ologit("y ~ I(age**2)", frame).exog[:, 0], frame.age.astype(float) ** 2)


def test_levels_come_from_the_rows_in_use(frame):
    frame["g"] = pd.Categorical(frame.g, list("zabcd"))
    model = smaf.ologit("y ~ g", frame, freq_weights=(frame.g != "a") * 1)
    assert model.family.columns == ("g[T.c]", "g[T.d]")


@pytest.mark.parametrize("option", ["freq_weights", "sampling_weights", "offset", "subset"])
def test_a_series_is_aligned_by_index(option, frame):
    frame.index = frame.index * 7 + 3
    frame["v"] = frame.t if option == "subset" else frame.u
    frame.iloc[4, 1] = np.nan
    expected = smaf.ologit("y ~ x", frame, **{option: "v"}).fit()
    for given in (frame.v.sample(frac=1, random_state=0), frame.v.to_numpy(), frame.v.tolist()):
        assert_allclose(smaf.ologit("y ~ x", frame, **{option: given}).fit().bse, expected.bse)
    with pytest.raises(ValueError, match=f"{option} is aligned by index, and has no value for row 3"):
        smaf.ologit("y ~ x", frame, **{option: frame.v.iloc[1:]})
    with pytest.raises(ValueError, match=f"{option} needs a value for each of the 400 rows"):
        smaf.ologit("y ~ x", frame, **{option: frame.v.to_numpy()[1:]})


def test_offset_in_prediction(frame):
    named = smaf.ologit("y ~ x", frame, offset="u").fit()
    array = smaf.ologit("y ~ x", frame, offset=frame.u.to_numpy()).fit()
    assert_allclose(named.predict(frame), array.predict())
    assert_allclose(array.predict(frame, offset=frame.u[::-1]), array.predict())
    with pytest.raises(ValueError, match="needs offset="):
        array.predict(frame)


def test_later_changes_to_the_frame_do_not_reach_the_fit(frame):
    frame["w"] = frame.u
    model = smaf.ologit("y ~ x", frame, freq_weights="w")
    before = model.fit().params
    frame.loc[:, ["x", "w"]] = 1.0
    frame.loc[:, "y"] = 0
    assert_allclose(model.fit().params, before)


def test_requests_that_would_exhaust_memory_are_refused():
    rng, n = np.random.default_rng(0), 20_000
    frame = pd.DataFrame({"y": rng.integers(3, size=n), "x": rng.normal(size=n), "id": np.arange(n).astype(str)})
    with pytest.raises(sma.UnsupportedError, match="'x' has 20,000 distinct values; the limit is 1,000"):
        smaf.ologit("x ~ y", frame)
    with pytest.raises(sma.UnsupportedError, match="'id' would be a factor with 20,000 levels.*2,000"):
        smaf.ologit("y ~ id", frame)
    with pytest.raises(sma.UnsupportedError, match="parameters; the limit is 6,000"):
        smaf.ologit("y ~ C(a):C(b)", frame.assign(a=frame.index % 400, b=frame.index % 399))
    with pytest.raises(sma.UnsupportedError, match="parameters; the limit is 6,000"):
        smaf.mnlogit("a ~ C(b)", frame.assign(a=frame.index % 500, b=frame.index % 49))


@pytest.mark.parametrize(
    ("term", "lost"),
    [
        ("np.where(t, wage, 0)", []),
        ("np.where(t, np.log(Q('wage')), 0)", []),
        ("wage.where(t, 0)", []),
        ("np.where(wage.isna(), x, wage)", []),
        ("np.where(t, x, wage)", ["wage"]),
        ("np.where(wage > 1.5, 1, 0)", ["wage"]),
        ("np.where(t, x, wage > 1.5)", ["wage"]),
        ("I(np.where(t, x, wage) > 1.5)", ["wage"]),
        ("I(wage.fillna(0) > other)", ["other"]),
    ],
)
def test_a_row_is_dropped_only_for_a_missing_value_that_counts(frame, term, lost):
    frame = frame.assign(wage=frame["u"].where(frame["t"]), other=frame["x"].where(frame["k"] > -1))
    fit = smaf.ologit(f"y ~ {term}", frame).fit()
    assert fit.nobs == len(frame.dropna(subset=lost)) == len(fit.predict(frame).dropna())


@pytest.mark.parametrize("dtype", [np.int64, object])
def test_arithmetic_on_whole_numbers_is_that_of_floats(frame, dtype):
    frame["income"] = (frame["u"] * 3e6).round()
    formula = "y ~ I(income**3) + np.log(income)"
    whole = frame.astype({"income": np.int64}).astype({"income": dtype})
    assert_allclose(smaf.ologit(formula, whole).exog, smaf.ologit(formula, frame).exog)


def test_polars_categories_do_not_follow_the_order_of_the_rows(frame):
    polars = pytest.importorskip("polars")
    frame = frame.sort_values("g", ascending=False)
    table = polars.from_pandas(frame[["g", "x"]]).cast({"g": polars.Categorical})
    assert smaf.mnlogit("g ~ x", table).levels == list("abcd")
    ordered = table["g"].cast(polars.String).cast(polars.Enum(list("cabd")))
    assert sma.CumulativeLogit(ordered, table["x"]).levels == list("cabd")


def test_a_matrix_from_patsy_keeps_its_names(frame):
    model = sma.MultinomialLogit(frame["y"], patsy.dmatrix("x + g", frame))
    assert model.exog_names == smaf.mnlogit("y ~ x + g", frame).exog_names
