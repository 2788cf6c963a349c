"""Printed labels, read as limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from statsmodels_agg.design.binned import binned
from statsmodels_agg.design.labels import read_labels
from statsmodels_agg.errors import ModelWarning

INF = np.inf
EN, EM, MINUS, NARROW = "\u2013", "\u2014", "\u2212", "\u202f"

#: Labels that tile the line, and their edges.
SCHEMES = {
    "Less than $10,000|$10,000 to $24,999|$25,000 to $34,999|$35,000 or more": [-INF, 1e4, 25e3, 35e3, INF],
    f"Under 5 years|5 to 17 years|18{EN}24|25 {EM} 64 yrs|65 years and over": [-INF, 5, 18, 25, 65, INF],
    "18-24|25-34|35-44|45-99": [18, 25, 35, 45, 100],
    "25-34\u00b9|35-44 m\u00b2|45+\u00b3": [25, 35, 45, INF],
    "1-2|2-3|3-4|4-5": [1, 2, 3, 4, 5],
    "0-10|10-20|20-50|50+": [0, 10, 20, 50, INF],
    "24 or younger|25-54|55-65|over 65": [-INF, 25, 55, 66, INF],
    "<25k|25-49k|$50K - $99K|100k to 1m|>1m": [-INF, 25e3, 5e4, 1e5, 1_001_000, INF],
    "£500-1k|£1k-£2.5k|£2.5k plus": [500, 1e3, 2500, INF],
    "Up to €1 000|€1 001 - €2 000|€2 001 and above": [-INF, 1001, 2001, INF],
    f"≤9'999|10{NARROW}000-19{NARROW}999|>= 20'000": [-INF, 1e4, 2e4, INF],
    "0 - 999,99 €|1.000 - 1.999,99 €|2.000 € or more": [0, 1e3, 2e3, INF],
    "under 1.000.000|1.000.000-2.500.000": [-INF, 1e6, 2.5e6],
    "₹50,000-99,999|₹1,00,000-4,99,999": [5e4, 1e5, 5e5],
    "below 18.5|18.5-24.9|25.0-29.9|30.0 and up": [-INF, 18.5, 25, 30, INF],
    "0.5-1.125|1.125-2.250": [0.5, 1.125, 2.25],
    "1.5-1.7 m|1.7-1.9m": [1.5, 1.7, 1.9],
    f"less than -$5,000|-$5,000 to {MINUS}$1|$0 to $4,999": [-INF, -5e3, 0, 5e3],
    "-10--5|-5-0|0-5%": [-10, -5, 0, 5],
    "5 to under 10|10 but less than 15|at least 15 and under 20|20-<30|Between 30 and 40": [5, 10, 15, 20, 30, 40],
    "no more than 10|more than 10 up to 20|more than 20": [-INF, 10, 20, INF],
    "1. Under $5,000|2. $5,000-9,999|(3) $10,000 and over": [-INF, 5e3, 1e4, INF],
    "15 to 17 years|18 and 19 years|20 years|21 years|22 to 24 years*": [15, 18, 20, 21, 22, 25],
    "1: Before 1990|2: 1990-1994|3 = 1995 or later": [-INF, 1990, 1995, INF],
    "$1M or more but less than $5M|$5M-$1B|$1B+": [1e6, 5e6, 1e9, INF],
    "aged 16 through 19|Ages 20 to 24 years old": [16, 20, 25],
    "(-∞,0]|(0,10]|(10,100]|(100,200]": [-INF, 0, 10, 100, 200],
    "[0-10)|[10-20)|[20-30[": [0, 10, 20, 30],
    "$1 to $9,999 or loss|$10,000 to $14,999": [-INF, 1e4, 15e3],
    "Less than $10,000|10 to under $20,000|$20-29,999|$30,000+": [-INF, 1e4, 2e4, 3e4, INF],
    "$1-4,999|$5-9,999|$10-499k|$500-$1 million": [1, 5e3, 1e4, 5e5, 1_000_001],
    "$1 to $4,999|$5,000 to $9,999": [1, 5e3, 1e4],
    "Rs.500-999|Rs.1,000-1,999|Rs.2,000.- or more": [500, 1e3, 2e3, INF],
    "-5 to 0|0 to +5|+5 years+": [-5, 0, 5, INF],
    "(-inf, 0.125]|(0.125, 1.234]|[1.234, 1e+03)|(1e+03,Inf]": [-INF, 0.125, 1.234, 1e3, INF],
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_labels_tile_the_line(scheme):
    labels, edges = scheme.split("|"), SCHEMES[scheme]
    assert read_labels(labels[::-1]) == tuple(zip(labels, edges, edges[1:], strict=False))


def test_a_lone_number_is_exact():
    assert read_labels(["$0", "$1-$99", "100+"]) == (("$0", 0, 0), ("$1-$99", 1, 100), ("100+", 100, INF))


@pytest.mark.parametrize(
    ("scheme", "limits"),
    [
        ("0|1-2|3-4|5 or more", [(0, 1), (1, 3), (3, 5), (5, INF)]),
        ("0-8|9-11|12|13-15", [(0, 9), (9, 12), (12, 13), (13, 16)]),
        ("25-34|35|35-44", [(25, 35), (35, 35), (35, 45)]),
    ],
)
def test_a_single_value_between_narrow_brackets_is_a_tile(scheme, limits):
    assert [reading[1:] for reading in read_labels(scheme.split("|"))] == limits


@pytest.mark.parametrize("scheme", ["20s|30s|40+", "1990's|2000's", "10\u00b2-10\u00b3|10\u00b3-10\u2074"])
def test_decades_and_powers_are_not_taken_for_their_digits(scheme):
    with pytest.raises(ValueError, match="cannot be read"):
        read_labels(scheme.split("|"))


@pytest.mark.parametrize(
    "label",
    ["Refused", "Don't know", "99 refused", "-9", "34-25", "not 25-34", "25 34", "1-2-3", "65-", "unter 25", "1 or 2"],
)
def test_a_label_that_is_no_bracket_is_named_with_the_way_to_make_it_missing(label):
    column = pd.Series(["18-24", label, "25-34", None, " "])
    with pytest.raises(ValueError, match="cannot be read") as error:
        binned(column)
    assert f"missing={[label]!r}" in str(error.value)
    assert_array_equal(binned(column, missing=label).hi, [25, np.nan, 35, np.nan, np.nan])


@pytest.mark.parametrize(
    ("scheme", "fault"),
    [
        ("under 1.000|1.000-1.999", "thousands or decimals"),
        ("under 6 months|1-2 years", "different units"),
        ("1 month to 2 years|2-5 years", "different units"),
        ("$0-$10|€10-€20", "different units"),
        ("0-500 g|1-2 kg", "different units"),
        ("under 50,000|50,000-99,999|1-5 lakh", "different units"),
        ("under 500,000|500,000-999,999|1M-5M", "different units"),
        ("loss of $1-$999|$0-$999", "different units"),
        ("($500) or less|$0-$500", "cannot be read"),
        ("(0,10] years|(10,20] years", "cannot be read"),
    ],
)
def test_ambiguous_labels_are_refused(scheme, fault):
    with pytest.raises(ValueError, match=fault):
        read_labels(scheme.split("|"))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_the_text_of_intervals_is_read_like_the_intervals(dtype):
    bands = pd.qcut(pd.Series(np.random.default_rng(0).normal(size=200) * 1e3), 7)
    ours, theirs = binned(bands.astype(str).astype(dtype)), binned(bands)
    assert_array_equal([ours.lo, ours.hi], [theirs.lo, theirs.hi])


def test_the_labels_of_r_are_ranges_although_they_look_like_one_number():
    bracket = binned(pd.Series(["(0,10]", "(10,100]", "(100,200]"]))
    assert_array_equal([bracket.lo, bracket.hi], [[0, 10, 100], [10, 100, 200]])


def test_unused_categories_are_neighbours_but_no_fault():
    column = pd.Series(pd.Categorical(["25-34"], ["25-34", "35-44", "Refused"]))
    assert binned(column).labels == (("25-34", 25, 35),)


def test_logarithms():
    bracket = binned(pd.Series(["Under 10", "0-10", "10-100", "100+", pd.Interval(-0.001, 10), 10.0]), log=True)
    assert_allclose(np.exp([bracket.lo, bracket.hi]), [[0, 0, 10, 100, 0, 10], [10, 10, 100, INF, 10, 10]])
    for label, place in [("0", "the value 0"), ("-5 to 5", "the bracket from -5 to 5")]:
        with pytest.raises(ValueError, match=place):
            binned(pd.Series([label, "5-10"]), log=True)


def test_zero_has_no_logarithm_as_a_tile_either():
    with pytest.raises(ValueError, match="the value 0 has"):
        binned(pd.Series(["0", "1-9", "10+"]), log=True)


@pytest.mark.parametrize("missing", [99, "99", 99.0])
@pytest.mark.parametrize("code", [99, "99 ", 99.0])
def test_a_code_is_missing_as_a_number_and_as_text(code, missing):
    column = pd.Series(["18-24", "25+", code], dtype=object)
    with pytest.warns(ModelWarning, match=r"missing=\[99\]"):
        binned(column)
    assert_array_equal(binned(column, missing=missing).lo, [18, 25, np.nan])


def test_only_numbers_that_stand_apart_are_taken_for_codes():
    binned(pd.Series(["0", "1", "2", "3", "4+"]))
    binned(pd.Series(["18-24", "25+", *range(30, 80, 5)], dtype=object))
    with pytest.warns(ModelWarning, match=r"missing=\[-1\]"):
        binned(pd.Series(["0-4", "5+", -1], dtype=object))


def test_a_number_among_labels_is_read_like_its_text():
    ours, text = (binned(pd.Series([none, "1-2", "3+"], dtype=object)) for none in (0, "0"))
    assert_array_equal([ours.lo, ours.hi], [text.lo, text.hi])
    assert binned(pd.Series([0, 40]), known=ours.labels).hi.tolist() == [0.5, 40]


def test_the_means_of_a_count_move_with_its_tiles():
    assert_allclose(binned(pd.Series(["0", "1-2", "3+"]), mean=pd.Series([0, 1.4, 4])).mean, [np.nan, 1.9, 4.5])


def test_a_ladder_of_open_brackets_is_refused():
    with pytest.raises(ValueError, match="overlap"):
        binned(pd.Series(["Less than $10,000", "Less than $15,000", "Less than $20,000", "$20,000 or more"]))
    with pytest.raises(ValueError, match="overlap"):
        binned(pd.Series(["1.18-24", "2.25-34", "3.35-44", "4.45+"]))
    assert binned(pd.Series(["<1", "<2", "<5", 7.5])).hi.tolist() == [1, 2, 5, 7.5]
