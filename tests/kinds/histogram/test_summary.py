import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

FORMULA = "y ~ x * g + np.log(z) + c"
BINS = {"x": [-np.inf, -1, -0.3, 0.3, 1, np.inf], "np.log(z)": [-9, -0.5, 0, 0.5, 9]}


def assert_same(first, second, formula=FORMULA):
    frames = [t.to_frame().sort_values(list(first.to_frame())).reset_index(drop=True) for t in (first, second)]
    pd.testing.assert_frame_equal(*frames)
    fits = [smaf.ologit(formula, table).fit() for table in (first, second)]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-7)
    assert_allclose(fits[0].bse, fits[1].bse, rtol=1e-7)


@pytest.mark.parametrize("min_count", [None, 30, {0: 5, 1: 9, 2: 20}])
@pytest.mark.parametrize("order", ["y", "g", "c", "x"])
def test_parts_add_up_to_the_whole(rows, min_count, order):
    """Sorted parts lack levels of the outcome, of a factor, or values of an exact count."""
    options = {"bins": BINS, "min_count": min_count, "sampling_weights": "s", "offset": "o"}
    ordered = rows.sort_values(order)
    parts = [sma.histogram(FORMULA, ordered.iloc[start : start + 5000], **options) for start in (15000, 0, 5000, 10000)]
    assert_same(sum(parts), sma.histogram(FORMULA, rows, **options))


def test_different_bins_do_not_add(rows):
    with pytest.raises(sma.UnsupportedError, match="edges for 'x' differ"):
        sma.histogram("y ~ x", rows[:999]) + sma.histogram("y ~ x", rows[999:])
    with pytest.raises(sma.UnsupportedError, match="min_count"):
        sma.histogram("y ~ x", rows) + sma.histogram("y ~ x", rows, min_count=3)


def test_a_sorted_file_and_its_chunks_give_the_frames_histogram(rows, tmp_path):
    ordered = rows.sort_values(["y", "g"])
    ordered.to_parquet(tmp_path / "rows.parquet", row_group_size=3000)
    expected = sma.histogram(FORMULA, rows, bins=6, min_count=4)
    for source in (tmp_path / "rows.parquet", (ordered[i : i + 1500] for i in range(0, len(rows), 1500))):
        assert_same(sma.histogram(FORMULA, source, bins=6, min_count=4), expected)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ bs(x, df=4) + z"])
def test_saving_and_pickling(rows, tmp_path, formula):
    table = sma.histogram(formula, rows, min_count=3)
    table.save(tmp_path / "table")
    assert_same(sma.load(tmp_path / "table"), table, formula)
    fit = smaf.ologit(formula, table).fit()
    assert pickle.loads(pickle.dumps(fit)).model.loglike(fit.params) == pytest.approx(fit.llf)


@pytest.mark.parametrize("key", ["keys", "totals"])
def test_damaged_counts_are_refused(rows, key):
    table = sma.histogram("y ~ x", rows)
    state = table.state()
    state["counts"] = state["counts"] | {key: -state["counts"][key]}
    with pytest.raises(ValueError, match="counts"):
        sma.Histogram.from_state(table.header, state)


def test_thin_bins_keep_their_rows(rows):
    table = sma.histogram("y ~ x + z", rows, min_count=10)
    bins = [np.searchsorted(edges[1:-1], rows[name]) for name, edges in table.edges.items()]
    kept = table.to_frame().query("x_lo == x_hi")
    assert sorted(kept.x_lo) == sorted(rows.x[rows.groupby(bins).x.transform("size") < 10])
    assert f"{len(kept)} exact rows" in repr(table)


def test_a_covariate_called_count_keeps_its_name(rows):
    assert list(sma.histogram("y ~ count", rows.rename(columns={"c": "count"})).to_frame()) == ["y", "count", "count_"]


@pytest.mark.parametrize("options", [{}, {"edges": "order"}, {"per_class": True}])
def test_plot_draws_densities(rows, options):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = sma.histogram("y ~ x + g + c", rows, **options).plot()
    assert [panel.get_xlabel() for panel in figure.axes] == ["x", "g", "c"]
    steps = [patch.get_data() for patch in figure.axes[0].patches]
    assert sum((step.values - step.baseline) @ np.diff(step.edges) for step in steps) == pytest.approx(1)
    pyplot.close(figure)
