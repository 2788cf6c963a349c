"""Random and absorbed parts: how they are parsed, and their groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from statsmodels_agg.design import Formula, RightSide
from statsmodels_agg.design.parsing import CountColumns, RandomTerm
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import select

ONE, SLOPE = RightSide(()), RightSide((("t",),))


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("(1 | id)", [RandomTerm(ONE, ("id",))]),
        ("(1 + t|id)", [RandomTerm(SLOPE, ("id",))]),
        ("(t || id)", [RandomTerm(SLOPE, ("id",), correlated=False)]),
        ("(0 + t | id)", [RandomTerm(RightSide((("t",),), intercept=False), ("id",))]),
        ("(1 | a/b/c)", [RandomTerm(ONE, ("a",)), RandomTerm(ONE, ("a", "b")), RandomTerm(ONE, ("a", "b", "c"))]),
        ("(1 | a:b) + (1 | c)", [RandomTerm(ONE, ("a", "b")), RandomTerm(ONE, ("c",))]),
    ],
)
def test_random_terms(text, terms):
    formula = Formula.parse(f"y ~ x + {text} + z")
    assert (list(formula.random), formula.right) == (terms, RightSide((("x",), ("z",))))


def test_absorbed_factors_and_left_sides():
    formula = Formula.parse("y ~ x + I(a | b) | person + country:year")
    assert formula.absorbed == (("person",), ("country", "year"))
    assert formula.names == ("y", "x", "a", "b", "person", "country", "year")
    counts = Formula.parse("counts(a, b, Q('c d'), suppressed=(1, 4)) ~ x")
    assert counts.counts == CountColumns(("a", "b", "Q('c d')"), (1, 4))
    assert counts.names == ("a", "b", "c d", "x")
    with pytest.raises(ValueError, match="outcome in binned"):
        Request("binned(lo, hi) ~ x")


@pytest.mark.parametrize(
    "text",
    ["y ~ x:(1|g)", "y ~ (0|g)", "y ~ (1|0)", "y ~ x | 1", "y ~ x | a | b", "counts(a) ~ x", "counts(a, b, c=1) ~ x"],
)
def test_malformed_parts_are_refused(text):
    with pytest.raises(ValueError, match=r"cannot be read|counts\(\) takes"):
        Request(text, accepts=("random", "absorbed")).codes()


@pytest.mark.parametrize("kind", ["int", "float", "sparse", "text", "category", "long"])
def test_groups_pass_through_the_row_mask(kind, people):
    ids = people.index.to_series() % 2500 - 7
    kinds = {"float": ids * 1.0, "sparse": ids * 10**9, "text": ids.astype(str), "long": ids.astype("Int64") + 2**60}
    people["id"] = ids.astype("category") if kind == "category" else kinds.get(kind, ids)
    people.loc[:4, "x"] = np.nan
    if kind not in ("int", "sparse"):
        people.loc[5:9, "id"] = None
    request = Request("y ~ b + (1 + x | id) | g:C(id)", subset="age > 19", accepts=("random", "absorbed"))
    selection, rows = select(people, request), people[people.age > 19].dropna()
    assert selection.sample.mask.index.equals(rows.index)

    (single, codes), (pairs, pair_codes) = selection.groups.values()
    assert len(single) == rows.id.nunique() > 2000
    assert single.labels.is_monotonic_increasing
    assert single.labels[codes].tolist() == rows.id.tolist()
    assert pairs.labels[pair_codes].tolist() == list(zip(rows.g, rows.id, strict=True))
    assert_array_equal(pairs.locate(rows[::-1])[0], pair_codes[::-1])
    found, missing = single.locate(people)
    assert_array_equal(found >= 0, people.id.isin(rows.id))
    assert_array_equal(missing, people.id.isna())

    schema = selection.schema(request)
    (design,) = schema.random
    assert (schema.design.columns, design.columns) == (("Intercept", "b"), ("Intercept", "x"))
    assert_allclose(design.assemble(selection.values, len(rows))[:, 1], rows.x)
    assert_allclose(design.assemble(schema.values(pd.DataFrame({"b": [0], "x": [2.0]})), 1), [[1, 2]])
