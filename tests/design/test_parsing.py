"""What a formula's text means, and what is refused because it would not mean what users of R and Stata expect."""

import re

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.design import Formula

REFUSED = {
    "I(age^2)": "**",
    "age^2": "**",
    "(x + age)^2": "**",
    "np.log(age ^ 2)": "**",
    "x + x**2": "I(x**2)",
    "x*x": "I(x**2)",
    "g:x:x": "I(x**2)",
    "x - age": "I(a - b)",
    "x/100": "I()",
    "I(a == 1 && b == 1)": "(a == 1) & (b == 2)",
    "I(a == 1 || b == 1)": "|",
    "I(a == 1 & b == 1)": "parentheses",
    "I(a == 1 & b)": "parentheses",
    "I((a == 1) | age > 30)": "parentheses",
    "I(k | b)": "bit by bit",
    "I(age & 1)": "bit by bit",
    "I(!b)": "b == 0",
    "I(~b)": "b == 0",
    "x + ~b": "b == 0",
    "I(t + s)": "1 * a + b",
    "I((x > 0) + (age > 30))": "1 * a + b",
    "I(-t * x)": "-1 * b",
    "I(k == (1 | 2))": "isin",
    "I(t and (k == 1 or 2))": "isin",
    "I(t - s)": "1 * a + b",
    "I(k %in% c(1, 2))": "isin",
    "I(age %% 2)": "x % 2",
    "I(age %/% 10)": "x // 2",
    "I(k ~= 2)": "!=",
    "I(k = 2)": "==",
    "I(x < .)": "isna",
    "I(g != 2)": "Write the label",
    "I(g.isin([1, 2]))": "Write the label",
    "I(g < 2)": "Write the label",
    "I(k != '2')": "quotes",
    "I(b * (g is 'p'))": "==",
    "I(t | (type == 1))": "'type'",
    "I(t == TRUE)": "True",
    "i.k": "C(k)",
    "c.x": "write x",
    "ib2.k": "Treatment",
    "2.k": "I(k == 2)",
    "c.x#c.x": "I(x**2)",
    "i.k##c.x": "a*b",
    "L.x": "shift",
    "L2.x": "shift",
    "D.x": "shift",
    "lag(x)": "shift",
    "factor(k)": "C(x)",
    "as.factor(k)": "C(x)",
    "relevel(g, 'q')": "Treatment",
    "poly(x, 2)": "I(x**2)",
    "x + offset(age)": "offset=",
    "log(age)": "np.log",
    "ifelse(t, x, 0)": "np.where",
    "max(x, age)": "np.maximum",
    "np.maximum(x, b, age)": "np.maximum(a, np.maximum(b, c))",
    "np.log(age, 10)": "np.log10",
    "sum(x, age)": "I(a + b)",
    "is.na(x)": "isna",
    "ns(x, 3)": "cr(",
    ".": "List them",
    ". - id": "List them",
    "d$x": "name alone",
    "`x`": "Q(",
    "x age": "Join terms with +",
    "x if b == 1": "subset=",
    "x, robust": "Options",
    "x [pw=age]": "sampling_weights",
    "x || id:": "(1 | id)",
    "x +": "missing",
    "(x + age": "missing",
    "np.log(age": "brackets",
}


@pytest.mark.parametrize("right", REFUSED)
def test_refused_with_the_remedy(right, people):
    with pytest.raises(ValueError, match=re.escape(REFUSED[right])):
        smaf.ologit(f"y ~ {right}", people)


@pytest.mark.parametrize("call", [smaf.mnlogit, sma.histogram, sma.aggregate, sma.marginal_histograms])
def test_refused_in_every_source_and_builder(call, source, people):
    data = source(people)
    for right in ("I(age^2)", "I(~b)", "I(t + s)", "x + (1 | id)", "i.k", "I(g != 2)"):
        with pytest.raises(ValueError, match=re.escape(REFUSED.get(right, "Random effects"))):
            call(f"y ~ {right}", data)


@pytest.mark.parametrize("name", ["Sepal.Length", "age.real", "i.k"])
def test_dotted_names_need_quoting(name, source, people):
    data = source(people.assign(**{name: people.x}))
    with pytest.raises(ValueError, match=re.escape(f'Q("{name}")')):
        smaf.ologit(f"y ~ {name}", data)
    assert_allclose(smaf.ologit(f"y ~ Q('{name}')", data).fit().params, smaf.ologit("y ~ x", people).fit().params)


@pytest.mark.parametrize("left", ["a + b", "cbind(a, b)", "(a + b)", "a / k", "I(a / k)", "share"])
def test_counts_and_proportions_point_to_counts(left, source, people):
    with pytest.raises(ValueError, match=re.escape("counts(")):
        smaf.ologit(f"{left} ~ x", source(people.assign(share=people.y / 2)), freq_weights="age")


def test_a_rescaled_rating_is_no_proportion(people):
    people["share"] = people.y / 2
    assert smaf.ologit("share ~ x", people).levels == [0, 0.5, 1]
    assert smaf.ologit("share ~ x", people, freq_weights="age", levels=[0, 0.5, 1]).levels == [0, 0.5, 1]
    with pytest.raises(ValueError, match="proportion"):
        sma.CumulativeLogit(people.y / people.age, people.x)


@pytest.mark.parametrize(
    ("term", "meaning"),
    [
        ("I(a | b)", "(a + b) > 0"),
        ("I(a * 1.0 & t)", "(a == 1) & t"),
        ("I((a == 1) & (k == 2))", "(a == 1) & (k == 2)"),
        ("I(a == 1 and k == 2 or not t)", "(a == 1) & (k == 2) | ~t"),
        ("I(30 <= age < 60)", "(age >= 30) & (age < 60)"),
        ("I(k not in [1, 3])", "k == 2"),
        ("I(~t)", "~t"),
        ("I(1 * t + s)", "1 * t + 1 * s"),
        ("I(age ** -1)", "1 / age"),
        ("I(age ** 12)", "(age * 1.0) ** 12"),
        ("np.power(age, 12)", "(age * 1.0) ** 12"),
        ("I(g.map(lambda v: v in 'pq' and v != '^#!'))", "g != 'r'"),
        ("x > 1e-3", "x > 0.001"),
    ],
)
def test_operators_work_row_by_row(term, meaning, people):
    expected = eval(meaning, dict(people.items()))
    assert_allclose(smaf.ologit(f"y ~ {term}", people).exog[:, 0], expected.astype(float))


def test_the_algebra_is_patsys():
    rng, compared = np.random.default_rng(0), 0

    def draw(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice([*"abcdefgh", "np.log( u+1 )", "C(g,Sum)", "0", "1"])
        text = draw(depth - 1) + rng.choice(["+", " + ", "+", "-", "*", ":", "/"]) + draw(depth - 1)
        return rng.choice([text, f"({text})", f"({text})", f"({text})**2"])

    for text in (f"y ~ {draw(3)}" for _ in range(1500)):
        try:
            ours = Formula.parse(text).right
            theirs = [tuple(f.code for f in term.factors) for term in patsy.ModelDesc.from_formula(text).rhs_termlist]
        except (ValueError, patsy.PatsyError):
            continue
        assert list(ours.terms) == [term for term in theirs if term], text
        assert "0" in text or "-" in text or ours.intercept == (() in theirs), text
        compared += 1
    assert compared > 300


@pytest.mark.parametrize("right", ["0 + x", "x + 0", "x - 1", "-1 + x", "0 + x + 1", "x - 0", "1 + x - 1", "1"])
def test_the_intercept_is_patsys(right):
    terms = patsy.ModelDesc.from_formula(right).rhs_termlist
    assert Formula.parse(f"y ~ {right}").right.intercept == (patsy.INTERCEPT in terms)


def test_five_hundred_terms():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 500))).add_prefix("x")
    names = " + ".join(frame)
    frame = frame.assign(y=rng.integers(3, size=2000))
    assert smaf.ologit(f"y ~ {names}", frame).fit().params.size == 502
    assert_allclose(smaf.ologit(f"y ~ I({names})", frame).exog[:, 0], frame.iloc[:, :500].sum(axis=1))
