"""Building, adding, saving and showing marginal histograms."""

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from statsmodels_agg.io.archive import write_archive

FORMULA = "y ~ x + z + d * g"
EDGES = dict.fromkeys("xz", (-np.inf, *np.linspace(-2, 2, 9), np.inf))


@pytest.mark.parametrize("order", [1, 2])
def test_counts_and_moments_match_pandas(mixed, order, cpu_variant):
    margins = sma.marginal_histograms("y ~ x + z + g", mixed, bins=EDGES, order=order, freq_weights="w")
    rows = mixed.loc[mixed.index.repeat(mixed.w)]
    columns = pd.get_dummies(rows[["x", "z", "g"]], dtype=float)
    np.testing.assert_allclose(margins.mean, columns.mean())
    np.testing.assert_allclose(margins.covariance, columns.cov(ddof=0))
    frame = margins.to_frame()
    assert list(frame) == ["margin", "x_lo", "x_hi", "z_lo", "z_hi", "g", "y", "count"]
    assert (frame.groupby("margin")["count"].sum() == len(rows)).all()
    for cell in frame[frame.margin == ["x", "x, g"][order - 1]].itertuples():
        inside = (rows.x > cell.x_lo) & (rows.x <= cell.x_hi) & (rows.y == cell.y)
        assert cell.count == (inside & (rows.g == cell.g) if order == 2 else inside).sum()


@pytest.mark.parametrize("building", [{"bins": EDGES}, {"bins": EDGES, "order": 2}, {"bins": None}])
def test_parts_of_a_sorted_table_add_up_to_the_whole(mixed, building):
    frame = mixed[:6000].sort_values(["y", "g", "d"])
    parts = [sma.marginal_histograms(FORMULA, frame[i : i + 500], **building) for i in range(0, 6000, 500)]
    added, whole = sum(parts), sma.marginal_histograms(FORMULA, frame, **building)
    pd.testing.assert_frame_equal(added.to_frame(), whole.to_frame())
    ours, expected = smaf.ologit(FORMULA, added).fit(), smaf.ologit(FORMULA, whole).fit()
    np.testing.assert_allclose(ours.params, expected.params, atol=1e-9)
    np.testing.assert_allclose(ours.bse, expected.bse, rtol=0.2)


def test_copies_count_as_separate_rows(normal):
    one = sma.marginal_histograms(normal.formula, normal.frame)
    single = smaf.ologit(normal.formula, one).fit()
    for four in (one + one + one + one, (one + one) + (one + one)):
        np.testing.assert_allclose(smaf.ologit(normal.formula, four).fit().bse, single.bse / 2, rtol=0.1)


def test_other_edges_or_orders_do_not_add(mixed):
    first = sma.marginal_histograms(FORMULA, mixed[:500])
    with pytest.raises(sma.UnsupportedError, match="same edges"):
        first + sma.marginal_histograms(FORMULA, mixed[500:1000])
    with pytest.raises(sma.UnsupportedError, match="orders"):
        first + sma.marginal_histograms(FORMULA, mixed[:500], order=2)


def test_a_file_gives_the_fit_of_the_frame(mixed, tmp_path):
    mixed.sort_values("y").to_parquet(tmp_path / "rows.parquet", row_group_size=4000)
    ours = smaf.ologit(FORMULA, sma.marginal_histograms(FORMULA, tmp_path / "rows.parquet")).fit()
    expected = smaf.ologit(FORMULA, sma.marginal_histograms(FORMULA, mixed)).fit()
    np.testing.assert_allclose(ours.params, expected.params, atol=1e-9)
    np.testing.assert_allclose(ours.bse, expected.bse, rtol=0.15)


@pytest.mark.parametrize("building", [{}, {"order": 2, "bins": 6}, {"bins": None}, {"edges": "order"}])
def test_save_and_load(mixed, tmp_path, building):
    margins = sma.marginal_histograms(FORMULA, mixed[:3000], **building)
    margins.save(tmp_path / "margins")
    ours, expected = (smaf.ologit(FORMULA, m).fit() for m in (sma.load(tmp_path / "margins"), margins))
    np.testing.assert_allclose(ours.params, expected.params, rtol=1e-12)
    np.testing.assert_allclose(ours.bse, expected.bse, rtol=1e-6)


@pytest.mark.parametrize("field", ["cells", "counts", "replicates"])
def test_a_damaged_file_is_refused(normal, tmp_path, field):
    margins = sma.marginal_histograms(normal.formula, normal.frame)
    state = margins.state()
    table = state["tally"]["tables"][0]
    table[field] = {"cells": table["cells"] + 99, "counts": -table["counts"], "replicates": table["replicates"][1:]}[
        field
    ]
    write_archive(tmp_path / "bad", {"kind": margins.kind, "header": margins.header.state(), "state": state})
    with pytest.raises(ValueError, match="damaged"):
        sma.load(tmp_path / "bad")


@pytest.mark.parametrize("building", [{}, {"order": 2}, {"bins": None}, {"edges": "order"}, {"bins": EDGES}])
def test_plot_shows_all_the_rows(mixed, building):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = sma.marginal_histograms(FORMULA, mixed[:2000], **building).plot(["x", "d", "g"])
    x, d, g = figure.axes
    assert sum((s.values - s.baseline) @ np.diff(s.edges) for s in (p.get_data() for p in x.patches)) == pytest.approx(
        1
    )
    assert d.patches[-1].get_data().values[-1] == pytest.approx(mixed.d[:2000].mean())
    assert [label.get_text() for label in g.get_xticklabels()] == ["a", "b", "c"]
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("formula", "building", "error", "match"),
    [
        ("y ~ x + I(x**2)", {}, sma.UnsupportedError, "same column"),
        ("y ~ bs(x, df=4)", {}, sma.UnsupportedError, "sma.aggregate"),
        ("y ~ 1", {}, sma.UnsupportedError, "at least one covariate"),
        ("y ~ x + z", {"bins": 2000, "order": 2, "edges": "equal"}, sma.UnsupportedError, "limit"),
        ("y ~ x", {"bins": 10**9}, sma.UnsupportedError, "limit"),
        ("y ~ x", {"offset": "z"}, sma.UnsupportedError, "offset"),
        ("y ~ x", {"order": 3}, ValueError, "order"),
        ("y ~ x", {"bins": {"x": [-1, 0, 1]}}, ValueError, "outside its edges"),
        ("y ~ x", {"weights": "w"}, TypeError, "freq_weights"),
    ],
)
def test_bad_requests(mixed, formula, building, error, match):
    with pytest.raises(error, match=match):
        sma.marginal_histograms(formula, mixed, **building)


def test_terms_of_one_exact_column_share_a_margin(mixed):
    formula = "y ~ w + I(w**2) + x"
    margins = sma.marginal_histograms(formula, mixed)
    assert set(margins.to_frame().margin) == {"w, I(w ** 2)", "x"}
    ours, rows = smaf.ologit(formula, margins).fit(), smaf.ologit(formula, mixed).fit()
    assert ((ours.params - rows.params).abs() < 0.5 * rows.bse).all()
