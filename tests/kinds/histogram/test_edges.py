import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import statsmodels_agg as sma
from statsmodels_agg.kinds.binning.edges import count_below, group


@pytest.mark.parametrize("size", [0, 1, 5, 48, 49, 1001])
def test_lookup_is_searchsorted(size, cpu_variant):
    rng = np.random.default_rng(size)
    limits = np.sort(rng.standard_normal(size))
    values = np.concatenate([rng.standard_normal(999), limits])[::-1]
    assert_array_equal(count_below(values, limits), np.searchsorted(limits, values))


def test_groups_of_keys_too_many_for_one_integer():
    keys = np.random.default_rng(0).choice([0, 999_999], (9, 300))
    numbers, examples = group(keys, 300)
    distinct, expected = np.unique(keys, axis=1, return_inverse=True)
    assert_array_equal(numbers, expected.ravel())
    assert_array_equal(keys[:, examples], distinct)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("digits", [1, 12])
def test_rules_match_numpy_on_the_repeated_rows(rows, weights, digits):
    rows = rows.round({"z": digits})
    z, shares = np.repeat(rows.z, rows.w if weights else 1), np.linspace(0, 1, 9)
    expected = {
        "equal": np.linspace(z.min(), z.max(), 9),
        "quantile": np.quantile(z, shares),
        "order": np.quantile(z, shares, method="lower").repeat(2)[1:-1],
    }
    for rule, edges in expected.items():
        assert_allclose(sma.histogram("y ~ z", rows, bins=8, edges=rule, freq_weights=weights).edges["z"], edges)


def test_counts_match_pandas(rows):
    table = sma.histogram("y ~ x + z + g + c", rows, bins={"x": 5, "z": 4, "c": 6})
    cuts = [pd.cut(rows[name], edges, labels=False, include_lowest=True) for name, edges in table.edges.items()]
    expected, frame = rows.groupby([*cuts, "g", "c", "y"]).size(), table.to_frame()
    assert list(frame) == ["y", "x_lo", "x_hi", "z_lo", "z_hi", "g", "c", "count"]
    assert_array_equal(frame["count"], expected)
    assert_array_equal(frame["g"], expected.index.get_level_values("g"))


def test_default_edges_suit_a_skewed_covariate_with_a_stray_value(rows):
    rows = rows.assign(z=np.append(rows.z[:-1] ** 2, 1e9))
    counts = sma.histogram("y ~ z", rows).to_frame().groupby("z_lo")["count"].sum()
    assert len(counts) == 12
    assert counts.max() < 0.45 * len(rows)


def test_default_edges_give_heaps_at_the_ends_their_own_bins(rows):
    counts = (
        sma.histogram("y ~ x", rows.assign(x=rows.x.clip(0, 1))).to_frame().groupby(["x_lo", "x_hi"])["count"].sum()
    )
    assert (len(counts), counts[0, 0], counts[1, 1]) == (12, (rows.x <= 0).sum(), (rows.x >= 1).sum())


def test_bins_are_closed_above_and_the_first_below(twelve):
    frame = sma.histogram("y ~ x", twelve, bins={"x": [1, 1.23456, 4, 12]}).to_frame()
    assert frame.groupby("x_hi")["count"].sum().to_dict() == {1.23456: 1, 4: 3, 12: 8}


def test_a_value_outside_the_edges_is_an_error_unless_they_are_infinite(twelve):
    with pytest.raises(ValueError, match=r"'x' has the value 12\.0, outside"):
        sma.histogram("y ~ x", twelve, bins={"x": [0, 5, 11]})
    frame = sma.histogram("y ~ x", twelve, bins={"x": [-np.inf, 5, np.inf]}).to_frame()
    assert (frame.x_lo.min(), frame.x_hi.max(), frame["count"].sum()) == (1, 12, 12)


def test_order_statistics_keep_their_break_points_exact(twelve):
    frame = sma.histogram("y ~ x", twelve, bins=3, edges="order").to_frame()
    assert frame.query("x_lo == x_hi")[["x_lo", "count"]].to_numpy().tolist() == [[4, 1], [8, 1]]


def test_edges_for_each_level(rows):
    edges = sma.histogram("y ~ x", rows, bins=4, edges="quantile", per_class=True).edges["x"]
    for level, own in rows.groupby("y").x:
        assert_allclose(edges[level], np.quantile(own, np.linspace(0, 1, 5)))
    assert sma.histogram("y ~ x", rows, bins={"x": edges}).to_frame()["count"].sum() == len(rows)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bins": 10**9}, sma.UnsupportedError, "limit"),
        ({"bins": {"x": 1e9}}, sma.UnsupportedError, "limit"),
        ({"bins": {"x": range(10**9)}}, sma.UnsupportedError, "limit"),
        ({"bins": 0}, ValueError, "at least one"),
        ({"bins": 2.5}, TypeError, "whole number"),
        ({"bins": {"x": [0, 5, 5, 20]}}, ValueError, "increase"),
        ({"bins": {"x": [0, np.nan, 20]}}, ValueError, "increase"),
        ({"bins": {"xx": 3}}, ValueError, "Did you mean 'x'"),
        ({"bins": {"x": {0: 3}}}, ValueError, "lacks 1, 2"),
        ({"edges": "even"}, ValueError, "edges must be"),
        ({"min_count": -1}, ValueError, "min_count"),
        ({"min_count": {0: 2, 1: 2}}, ValueError, "lacks 2"),
        ({"weights": "w"}, TypeError, "freq_weights"),
    ],
)
def test_bad_options(twelve, options, error, message):
    with pytest.raises(error, match=message):
        sma.histogram("y ~ x", twelve, **options)


@pytest.mark.parametrize("rule", ["balanced", "order"])
def test_reported_edges_make_the_same_bins_even_those_of_no_width(rows, rule):
    rows = rows.assign(x=rows.x.clip(0, 1))
    whole = sma.histogram("y ~ x", rows, edges=rule)
    frame = (whole + sma.histogram("y ~ x", rows, bins=whole.edges)).to_frame()
    assert (frame.x_lo == frame.x_hi).any()
    pd.testing.assert_frame_equal(frame, whole.to_frame().eval("count = 2 * count"), check_exact=True)
