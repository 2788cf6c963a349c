"""A table with a column of counts for each level equals the long table with frequency weights."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from tests.shared import calls, check_call

LEVELS = ["poor", "fair", "very good"]
LEFT = 'counts(poor, fair, Q("very good"))'


@pytest.fixture
def table():
    rng, n = np.random.default_rng(3), 1500
    table = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(list("abc"), n), "sw": rng.uniform(1, 2, n)})
    table = table.assign(psu=rng.integers(40, size=n), stratum=rng.integers(3, size=n), off=rng.normal(0, 0.2, n))
    below = 1 / (1 + np.exp((0.7 * table.x + 0.4 * (table.g == "b")).to_numpy()[:, None] - [-1, 1]))
    table[LEVELS] = rng.multinomial(rng.integers(1, 7, n), np.diff(below, prepend=0, append=1))
    return table.assign(lo=np.floor(table.x), hi=np.floor(table.x) + 1)


def melted(table):
    long = table.melt(table.columns.difference(LEVELS), LEVELS, "y", "n", ignore_index=False).sort_index(kind="stable")
    return long.assign(y=pd.Categorical(long.y, LEVELS, ordered=True)).reset_index(drop=True)


def assert_same(wide, long):
    pd.testing.assert_series_equal(wide.params, long.params, atol=1e-7)
    assert_allclose(wide.bse, long.bse, rtol=1e-6)
    assert_allclose([wide.llf, wide.nobs], [long.llf, long.nobs], rtol=1e-9)


@pytest.mark.parametrize("case", [case for case in calls("grouped") if "counts(" in case.values[0]["formula"]])
def test_r(case):
    assert check_call(case).nobs == case["extras"]["nobs"]


@pytest.mark.parametrize(
    ("model", "right", "options"),
    [
        *((name, "center(x) + g", {"offset": "off"}) for name in ("ologit", "aclogit", "crlogit")),
        *((name, "x + g", {"subset": "psu > 3"}) for name in ("mnlogit", "ovrlogit")),
        ("ologit", "binned(lo, hi) + g", {}),
        ("ologit", "x | psu", {}),
        ("ologit", "x + (1 | stratum:g)", {}),
        ("feologit", "x", {"groups": "psu"}),
    ],
)
def test_every_model(table, model, right, options):
    build, table = getattr(smaf, model), table[:300].assign(x=lambda t: t.x.mask(t.index == 5))
    wide = build(f"{LEFT} ~ {right}", table, **options).fit()
    assert_same(wide, build(f"y ~ {right}", melted(table), freq_weights="n", **options).fit())
    if model != "feologit":
        predicted = wide.predict()
        assert predicted.index.is_unique and list(predicted) == LEVELS and len(predicted) > 250
        assert_allclose(predicted, wide.predict(table.loc[predicted.index]))


@pytest.mark.parametrize(
    "errors",
    [
        {"cov_type": "HC1"},
        {"cov_type": "cluster", "cov_kwds": {"groups": "psu"}},
        {"cov_type": "survey", "cov_kwds": {"strata": "stratum"}},
        {"cov_type": "survey", "cov_kwds": {"strata": "stratum", "groups": "psu"}},
    ],
)
def test_every_source(table, errors, either_path, tmp_path):
    table.loc[9, "x"] = np.nan
    options = {"sampling_weights": "sw", "subset": "psu > 3"}
    long = smaf.ologit("y ~ x + g", melted(table), freq_weights="n", **options).fit(**errors)
    table.to_csv(tmp_path / "table.csv", index=False)
    for source in (table, tmp_path / "table.csv", dd.from_pandas(table, npartitions=2)):
        wide = smaf.ologit(f"{LEFT} ~ x + g", source, **options).fit(**errors)
        assert_same(wide, long)
        assert wide.predict().index.equals(table.dropna().query("psu > 3").index)


def test_an_array_has_a_value_for_each_printed_row():
    # As many cells are occupied as the table has rows.
    table = pd.DataFrame({"a": [3, 0, 0, 2, 0, 4, 0, 1], "b": [1, 2, 0, 0, 5, 2, 0, 0], "x": np.arange(8.0)})
    model = smaf.ologit("counts(a, b) ~ x", table.assign(g=(groups := np.array([0, 1, 1, 2, 2, 3, 3, 0]))))
    by_array, by_name = (model.fit(cov_type="cluster", cov_kwds={"groups": given}) for given in (groups, "g"))
    assert_same(by_array, by_name)


@pytest.mark.parametrize("builder", [sma.histogram, sma.marginal_histograms, sma.aggregate])
def test_every_builder(table, builder):
    wide = smaf.ovrlogit(f"{LEFT} ~ x + g", builder(f"{LEFT} ~ x + g", table)).fit()
    assert_same(wide, smaf.ovrlogit("y ~ x + g", builder("y ~ x + g", melted(table), freq_weights="n")).fit())


def test_what_follows_a_fit(table, tmp_path):
    table = table[:200].set_axis(np.arange(200) // 2)
    long_table = melted(table.reset_index(drop=True))
    wide, long = smaf.ologit(f"{LEFT} ~ x", table).fit(), smaf.ologit("y ~ x", long_table, freq_weights="n").fit()
    wide.save(tmp_path / "fit")
    for fit in (wide, sma.load(tmp_path / "fit")):
        assert fit.predict().index.equals(table.index) and len(fit.get_prediction().se) == 200
        assert_allclose(fit.test_proportional_odds("lr").statistic, long.test_proportional_odds("lr").statistic)
        assert_allclose(fit.get_margeff().margeff, long.get_margeff().margeff)
        ours, theirs = fit.get_prediction(table, average=True), long.get_prediction(long_table, average=True)
        assert_allclose(ours.predicted, theirs.predicted)
        assert_allclose(fit.bootstrap(5, rng=1)[1], long.bootstrap(5, rng=1)[1], rtol=1e-6)


def test_rows_with_nobody_are_predicted(table, tmp_path):
    table.loc[[2, 6], LEVELS], table.loc[6, "g"] = 0, "unseen"
    fit = smaf.ologit(f"{LEFT} ~ x + g", table, offset="off").fit()
    fit.save(tmp_path / "fit")
    for predicted in (fit.predict(), fit.get_prediction().predicted, sma.load(tmp_path / "fit").predict()):
        assert predicted.index.equals(table.index)
        pd.testing.assert_frame_equal(predicted.dropna(), fit.predict(table.drop(6)))


def test_a_matrix_of_counts(table):
    formula = smaf.ologit(f"{LEFT} ~ x", table).fit()
    assert_same(sma.CumulativeLogit(table[LEVELS], table[["x"]]).fit(), formula)
    arrays = sma.CumulativeLogit(table[LEVELS].to_numpy(), table.x.to_numpy()).fit()
    assert_allclose(arrays.predict(), formula.predict())


@pytest.mark.parametrize(
    ("cell", "message"),
    [(np.nan, r"'fair' is empty or withheld in row 4.*suppressed="), (-1, "negative"), ("-", "have '-'.*zero=")],
)
def test_bad_counts_are_named(table, cell, message):
    table["fair"] = [cell if row == 4 else count for row, count in enumerate(table.fair)]
    with pytest.raises(ValueError, match=message):
        smaf.ologit(f"{LEFT} ~ x", table)


@pytest.mark.parametrize("axis", [0, 1])
def test_percentages_are_not_counts(table, axis):
    table[LEVELS] = (100 * table[LEVELS].div(table[LEVELS].sum(axis=axis), axis=1 - axis)).round(1 if axis else 4)
    with pytest.raises(ValueError, match="look like shares"):
        smaf.ologit(f"{LEFT} ~ x", table)


def test_counts_are_not_weighted_twice(table):
    with pytest.raises(sma.UnsupportedError, match="already say"):
        smaf.ologit(f"{LEFT} ~ x", table, freq_weights="psu")


@pytest.mark.parametrize("left", ["counts(Q(1), Q(2), Q(3))", "counts(Q('1'), Q('2'), Q('3'))"])
def test_the_numbered_columns_of_a_crosstab(table, left):
    numbered = table.rename(columns=dict(zip(LEVELS, [1, 2, 3], strict=True)))
    ours, named = smaf.ologit(f"{left} ~ x", numbered).fit(), smaf.ologit(f"{LEFT} ~ x", table).fit()
    assert_allclose(ours.params, named.params)
    assert_allclose(
        ours.get_prediction(numbered, average=True).summary_frame(),
        named.get_prediction(table, average=True).summary_frame(),
    )


@pytest.fixture
def printed():
    counts = {"no": [21, 11, 7, 30, 9, 8], "yes": [30, 71, 96, 35, 66, 80]}
    return pd.DataFrame({"sex": np.repeat(["Men", "Women"], 3), "age": [20, 40, 60] * 2, **counts})


def test_a_heading_that_is_not_repeated_loses_no_rows(printed, tmp_path):
    blank = printed.assign(sex=printed.sex.mask(printed.sex.duplicated()))
    blank.to_csv(tmp_path / "a.csv", index=False)
    for data in (blank, tmp_path / "a.csv"):
        with pytest.raises(ValueError, match="ffill"):
            smaf.ologit("counts(no, yes) ~ sex", data)
        assert smaf.ologit("counts(no, yes) ~ sex", data, subset="`sex`.notna()").fit().nobs == 116
    gap = printed.assign(sex=printed.sex.mask(printed.index == 1))
    assert smaf.ologit("counts(no, yes) ~ sex", gap).fit().nobs == 382


def test_totals_are_not_counted_again(printed):
    both = printed.groupby("age", as_index=False)[["no", "yes"]].sum().assign(sex="Both sexes")
    table = pd.concat([both, printed])
    for right in ("age", "age + sex"):
        with pytest.raises(ValueError, match="count twice"):
            smaf.ologit(f"counts(no, yes) ~ {right}", table)
    for subset in ("`sex` != 'Both sexes'", "sex == 'Both sexes'"):
        assert smaf.ologit("counts(no, yes) ~ age", table, subset=subset).fit().nobs == 464
    assert smaf.ologit("counts(no, yes) ~ sex", printed.replace("Men", "Both")).fit().nobs == 464


def test_totals_of_totals_and_totals_with_a_code(printed):
    printed[["no", "yes"]] *= 10
    sexes = printed.groupby("sex", as_index=False)[["no", "yes"]].sum().assign(age="Total")
    everyone = sexes[["no", "yes"]].sum().to_frame().T.assign(sex="Total", age="Total")
    with pytest.raises(ValueError, match="'age' is 'Total' add up"):
        smaf.ologit("counts(no, yes) ~ sex", pd.concat([printed, sexes, everyone]))
    both = printed.groupby("age", as_index=False)[["no", "yes"]].sum().assign(sex=0)
    with pytest.raises(ValueError, match="`sex` != 0"):
        smaf.ologit("counts(no, yes) ~ age", pd.concat([both, printed.assign(sex=np.repeat([1, 2], 3))]))
    with pytest.warns(sma.ModelWarning, match="'age' is 'Total' seem"):
        smaf.ologit("counts(no, yes) ~ sex", pd.concat([printed, sexes.eval("no = no + 50")]))


def test_a_bracket_that_adds_up_its_neighbours_gets_a_warning(printed):
    printed["age"] = ["20-39", "40-59", "60+"] * 2
    older = printed[printed.age != "20-39"].groupby("sex", as_index=False)[["no", "yes"]].sum().assign(age="40+")
    table = pd.concat([printed, older], ignore_index=True)
    with pytest.warns(sma.ModelWarning, match="'age' is '40\\+' seem"):
        smaf.ologit("counts(no, yes) ~ binned(age)", table)
    with pytest.warns(sma.ModelWarning, match="'age' is '40\\+' seem"):
        smaf.intreg("binned(age) ~ sex", table.melt(["sex", "age"]), freq_weights="value")
    assert smaf.ologit("counts(no, yes) ~ age", table, subset="age != '40+'").fit().nobs == 464


def test_rows_of_percentages_among_the_counts(printed):
    shares = printed.eval("no = 100 * no / (no + yes)").eval("yes = 100 - no").round(1)
    with pytest.raises(ValueError, match="look like shares"):
        smaf.ologit("counts(no, yes) ~ age", pd.concat([printed, shares]))


def test_a_section_of_totals_gets_a_warning(printed):
    both = printed.groupby("age", as_index=False)[["no", "yes"]].sum().assign(sex="Both sexes")
    table = pd.concat([both, printed], ignore_index=True)
    table["age"] = table.age.map({20: "20-39", 40: "40-59", 60: "60+"})
    once = table.assign(sex=table.sex.mask(table.sex.duplicated()))
    stub = pd.concat([once.dropna()[["sex"]].rename(columns={"sex": "age"}), table.drop(columns="sex")])
    headed = stub.sort_index(kind="stable").reset_index(drop=True)
    for data, right in [(once, "age"), (headed, "binned(age, missing=['Both sexes', 'Men', 'Women'])")]:
        with pytest.warns(sma.ModelWarning, match="under the heading 'Both sexes'"):
            smaf.ologit(f"counts(no, yes) ~ {right}", data)


def test_printed_means_and_margins_of_a_logarithm(printed, tmp_path):
    table = printed.assign(pay=["$10k-20k", "$20k-40k", "$40k+"] * 2, mean=[15_000, 29_000, 70_000] * 2)
    table.assign(mean=table["mean"].map("${:,.2f}".format)).to_csv(tmp_path / "a.csv", index=False)
    term = "binned(pay, mean=mean, log=True)"
    frame, file = (smaf.ologit(f"counts(no, yes) ~ {term}", data).fit() for data in (table, tmp_path / "a.csv"))
    assert_allclose(file.params, frame.params)
    with pytest.raises(ValueError, match="are logarithms"):
        frame.margins(at={term: 30_000})


def test_arithmetic_on_printed_counts(printed):
    printed["other"] = [0, 5, 12, 0, 3, 40]
    formula, empty = "counts(no + other, yes) ~ age", printed.assign(other=printed.other.replace(0, np.nan))
    expected = smaf.ologit(formula, printed).fit().params
    text = printed.astype({"no": str, "other": str}).replace("0", "-")
    assert_allclose(smaf.ologit(formula.replace("yes", "yes, zero='-'"), text).fit().params, expected)
    assert_allclose(smaf.ologit(formula, empty, suppressed=(0, 0)).fit().params, expected)
    for left in ("no + other, yes", "I(yes - Q('other')), other"):
        with pytest.raises(ValueError, match="needs a cell that is empty or withheld in row 0"):
            smaf.ologit(f"counts({left}) ~ age", empty, suppressed=(1, 4))
    assert smaf.ologit("counts(yes - other.fillna(2), other) ~ age", empty, suppressed=(1, 3)).fit().nobs == 378


def test_a_total_is_no_level(printed):
    printed["Total"] = printed.no + printed.yes
    withheld, long = printed.assign(no=printed.no.mask(printed.no < 8)), printed.melt(["sex", "age"])
    with pytest.raises(ValueError, match="'Total' is the sum"):
        smaf.ologit("counts(no, yes, Total) ~ age", withheld, suppressed=(1, 7))
    with pytest.raises(ValueError, match="'Total' is the sum"), pytest.warns(sma.ModelWarning):
        smaf.mnlogit("variable ~ age", long, freq_weights="value")


def test_a_melted_table_is_read_as_it_is_printed(printed):
    printed["no"], printed["yes"] = ["1,021", "11", "<8", 30, "Suppressed", 8], ["30", "71.0", 96, 35, 66, 80]
    long = printed.melt(["sex", "age"])
    wide = smaf.ologit("counts(no, yes) ~ age", printed, suppressed=(1, 9)).fit()
    ours = smaf.ologit("variable ~ age", long, levels=["no", "yes"], freq_weights="value", suppressed=(1, 9)).fit()
    assert_allclose(ours.params, wide.params)
    totals = np.array([1051, 82, 101, 65, 71, 88])
    for fit, rows in [(wide, printed), (ours, long)]:
        assert_allclose(fit.get_prediction(rows, average=True).predicted, [totals @ wide.predict() / totals.sum()])
    with pytest.raises(ValueError, match="allows at most 4"):
        smaf.mnlogit("variable ~ age", long, freq_weights="value", suppressed=(1, 4))


def test_a_covariate_in_the_index_is_pointed_out(printed):
    with pytest.raises(ValueError, match="reset_index"):
        smaf.ologit("counts(no, yes) ~ sex", printed.set_index("sex"))
