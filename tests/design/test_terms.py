"""Terms keep their meaning: none vanishes, and each gives a row the same value in any company."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.design import Expression


def winsorised(x):
    return np.minimum(x, np.sort(x)[int(0.999 * (len(x) - 1))])


def bend(x):
    return np.abs(x) ** 0.5


OTHER_ROWS = [
    "I(age - age.mean())",
    "I(age / np.max(age))",
    "I(x / sum(x))",
    "I(age > age.median())",
    "x.clip(upper=x.mean() + 9 * x.std())",
    "pd.qcut(x, 3)",
    "pd.cut(x, 3, labels=False)",
    "x.groupby(g).transform('mean')",
    "x.shift()",
    "pd.factorize(g)[0]",
    "center(winsorised(x))",
    "winsorised(x)",
    "I(gappy.fillna(0) + gappy.isna() * np.nanmean(np.array([gappy]), axis=1))",
    "np.arange(len(x))",
]
OWN_ROW = [
    "center(age)",
    "bend(x)",
    "np.max([x, b], axis=0)",
    "I(sum([x, b]))",
    "pd.cut(x, [-9, 0, 9])",
    "g.str.count('p')",
    "gappy.fillna(0)",
    "np.where(t, gappy, 0)",
    "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
    "C(g, levels=sorted(g.unique(), reverse=True))",
]


@pytest.fixture
def people(people):
    return people.assign(gappy=people.x.where(people.index % 977 != 500))


@pytest.mark.parametrize("term", OTHER_ROWS)
def test_a_term_that_reads_other_rows_fits_a_frame_and_nothing_else(term, people):
    fit = smaf.ologit(f"y ~ {term}", people).fit()
    assert len(fit.predict()) == fit.nobs
    for call in (lambda: fit.predict(people[people.age > 60]), lambda: fit.predict(people[:1]), fit.get_margeff):
        with pytest.raises(sma.UnsupportedError, match="depends on other rows"):
            call()


@pytest.mark.parametrize("formula", [*(f"y ~ {term}" for term in OTHER_ROWS), "I(x > x.median()) ~ age"])
def test_such_a_term_is_refused_in_chunks(formula, people, monkeypatch):
    monkeypatch.setattr("statsmodels_agg.kinds.scan.extract.SMALL_CELLS", 0)
    with pytest.raises(sma.UnsupportedError, match="depends on other rows"):
        smaf.ologit(formula, [people[:1500], people[1500:]])


@pytest.mark.parametrize("build", [sma.histogram, sma.aggregate, sma.marginal_histograms])
def test_summaries_remember_it(build, people, tmp_path):
    build("y ~ winsorised(x)", people).save(tmp_path / "summary.sma")
    summary = sma.load(tmp_path / "summary.sma")
    with pytest.raises(sma.UnsupportedError, match="depends on other rows"):
        smaf.ologit("y ~ winsorised(x)", summary).fit().predict(people[:1])
    with pytest.raises(sma.UnsupportedError, match="cannot be added"):
        summary + summary


def test_a_saved_fit_remembers_it(people):
    fit = pickle.loads(pickle.dumps(smaf.ologit("y ~ winsorised(x)", people).fit()))
    with pytest.raises(sma.UnsupportedError, match="depends on other rows"):
        fit.predict(people[:1])


@pytest.mark.parametrize("term", OWN_ROW)
def test_some_rows_are_predicted_as_among_all(term, people):
    fit = smaf.ologit(f"y ~ {term}", people).fit()
    everyone = fit.predict(people)
    assert_allclose(everyone.dropna(), fit.predict())
    for rows in (people[people.age > 60], people.iloc[[500]], people[::-7]):
        assert_allclose(fit.predict(rows), everyone.loc[rows.index])


@pytest.mark.parametrize("term", ["I(age > 200)", "C(a)", "g", "x:C(a)", "I(1 * (age > 200))", "a"])
def test_a_constant_term_is_named(term, source, people):
    with pytest.raises(sma.CollinearityError) as error:
        smaf.ologit(f"y ~ x + {term}", source(people), subset="a == 1 and g == 'p'").fit()
    assert term in str(error.value)


@pytest.mark.parametrize("build", [sma.histogram, sma.aggregate, sma.marginal_histograms])
def test_a_constant_term_is_named_in_summaries_and_scales(build, people):
    with pytest.raises(sma.CollinearityError, match="age > 200"):
        smaf.ologit("y ~ x + I(age > 200)", build("y ~ x + I(age > 200)", people)).fit()
    with pytest.raises(sma.CollinearityError, match="age > 200"):
        smaf.ologit("y ~ x", people, scale="I(age > 200)")


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_an_expression_sees_single_precision(dtype, people):
    people["dose"] = (people.k / 10).astype(dtype)
    assert_allclose(smaf.ologit("y ~ I(dose <= 0.2)", people).exog[:, 0], people.k <= 2)
    assert smaf.ologit("y ~ x", people, subset="dose == 0.2").fit().nobs == (people.k == 2).sum()


def test_narrow_and_unsigned_integers_do_not_wrap(people):
    narrow = people.astype({"age": np.int8, "k": np.uint64, "b": np.uint8})
    formula = "y ~ C(age + age > 150) + I(b - k) + np.square(age)"
    assert_allclose(smaf.ologit(formula, narrow).exog, smaf.ologit(formula, people).exog)


@pytest.mark.parametrize("contrast", ["Treatment(1)", "Treatment(-2)", "Treatment('q')", "Sum(1)"])
def test_a_position_counts_levels_with_no_rows(contrast, source, people):
    people["g"] = people.g.mask(people.gappy.isna(), "a")
    term = f"C(g, {contrast})"
    names = patsy.dmatrix(f"{term} + gappy", people).design_info.column_names[1:]
    expected = [name for name in names if not name.endswith(".a]")]
    assert list(smaf.ologit(f"y ~ {term} + gappy", source(people)).family.columns) == expected


def test_a_position_counts_declared_levels(people):
    people["g"] = pd.Categorical(people.g, list("zpqr"))
    assert smaf.ologit("y ~ C(g, Treatment(1))", people).family.columns[0].endswith("[T.q]")
    with pytest.raises(ValueError, match="'z', has no rows"):
        smaf.ologit("y ~ C(g, Treatment(0))", people)


def test_a_date_is_refused(source, people):
    people["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(people.k, "D")
    data = source(people)
    with pytest.raises(ValueError, match=r"'day' holds dates.*dt\.year.*C\(day\)"):
        smaf.ologit("y ~ day", data)
    assert len(smaf.ologit("y ~ C(day)", data).family.columns) == 2
    assert len(smaf.ologit("y ~ pd.to_datetime(day).dt.day", data).family.columns) == 1


@pytest.mark.parametrize("kind", ["date", "period", "duration", "text"])
def test_every_kind_of_date_is_refused(kind, people):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(people.index.to_series(), "D")
    kinds = {"date": days.dt.date, "period": days.dt.to_period("M"), "duration": days - days[0]}
    with pytest.raises(ValueError, match="holds dates"):
        smaf.ologit("y ~ day", people.assign(day=kinds.get(kind, days.dt.strftime("%d/%m/%Y"))))


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit])
def test_a_covariate_that_dummies_absorb_is_named(model, people):
    people["year"] = people.id % 8
    people["gdp"] = people.groupby(["g", "year"]).x.transform("mean")
    with pytest.raises(sma.CollinearityError, match=r"^'gdp' is collinear with the columns of .*g:C\(year\)") as error:
        model("y ~ x + gdp + g:C(year)", people).fit()
    assert "[" not in str(error.value)


@pytest.mark.parametrize("part", [1e-3, 1e-4, 1e-5, 1e-6])
@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit])
def test_collinearity_in_which_the_last_column_has_a_small_part(model, part, people):
    for seed in range(10):
        u, v, w = np.random.default_rng(seed).normal(size=(3, len(people)))
        with pytest.raises(sma.CollinearityError, match="'u', 'v', 'total'"):
            model("y ~ u + v + total + w", people.assign(u=u, v=v, w=w, total=u + v + part * w)).fit()


SUBSETS = {
    "b == 1 and age < 65": "(b == 1) & (age < 65)",
    "b == 1 & age < 65 | g == 'p'": "(b == 1) & (age < 65) | (g == 'p')",
    "b && ~a": "(b == 1) & (a == 0)",
    "30 <= age < @oldest and g in ['p', 'q']": "(age >= 30) & (age < 65) & (g != 'r')",
    "not `odd name` > 0": "x <= 0",
    "holes != 1": "k == 2",
    "not (holes == 1) or t": "(k == 2) | t",
    "holes.isna()": "k == 3",
    "np.log(age) > 4": "age > 54",
    "in sample": "t",
}


@pytest.mark.parametrize("subset", SUBSETS)
def test_subset_takes_a_condition(subset, source, people):
    people = people.assign(**{"odd name": people.x, "holes": people.k.where(people.k < 3), "in sample": people.t})
    fit = smaf.ologit("y ~ x", source(people), subset=subset, eval_env={"oldest": 65, "np": np}).fit()
    expected = smaf.ologit("y ~ x", people[eval(SUBSETS[subset], dict(people.items()))]).fit()
    assert fit.nobs == expected.nobs
    assert_allclose(fit.params, expected.params, rtol=1e-6)


@pytest.mark.parametrize("build", [sma.histogram, sma.aggregate, sma.marginal_histograms])
def test_builders_and_arrays_take_a_condition(build, source, people):
    oldest = 65
    count = ((people.age < oldest) & (people.g != "p")).sum()
    assert smaf.ologit("y ~ x", build("y ~ x", source(people), subset="age < oldest and g != 'p'")).fit().nobs == count
    assert sma.CumulativeLogit(people.y, people[["x", "age"]], subset="age < 65").fit().nobs == (people.age < 65).sum()


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ("b = 1", "=="),
        ("agee < 65", "Did you mean 'age'"),
        ("k == 1 or 2", "one value for each row"),
        ("age + 1", "True or False"),
        ("!b", "not"),
        ("g != 2", "label"),
        ("k %in% c(1, 2)", "isin"),
        ("center(x) > 0", "center"),
    ],
)
def test_a_bad_condition_is_refused(subset, message, source, people):
    with pytest.raises(ValueError, match=message):
        smaf.ologit("y ~ x", source(people), subset=subset)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(k > 100):x", "always False"),
        ("x.groupby(k).rolling(1).mean()", "another order"),
        ("C(k, 2)", "Treatment"),
        ("C(g, 'b')", "Treatment"),
        ("center(g)", "needs numbers"),
        ("age", "looks numeric.*'refused'"),
        ("day", "dates"),
    ],
)
def test_terms_that_would_mean_something_else_are_refused(term, message):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.integers(3, size=300), "x": rng.normal(size=300), "k": rng.integers(4, size=300)})
    frame["g"], frame["age"] = rng.choice(["a", "b"], 300), ["refused", *rng.integers(18, 90, 299)]
    frame["day"] = [f"March {k + 1}, 2020" for k in frame.k]
    with pytest.raises(ValueError, match=message):
        smaf.ologit(f"y ~ {term}", frame).fit()


def test_sums_do_not_wrap_and_choices_have_the_precision_of_their_column():
    frame = pd.DataFrame({"big": [2**62, 2**62 + 2**61], "dose": np.float32([0.2, 0.3])})
    assert Expression.parse("I(big + big)", {}, frame).evaluate(frame).tolist() == [2.0**63, 2.0**63 + 2.0**62]
    assert Expression.parse("I(dose in [0.2])", {}, frame).result(frame).tolist() == [True, False]
