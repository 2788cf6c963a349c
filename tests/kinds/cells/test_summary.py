"""Building, adding, storing and showing moment cells."""

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.cells_accuracy import MODELS, detached
from benchmarks.designs import distance, simulate

FORMULA = "y ~ x0 + x1 + g"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    frame = simulate(40_000, 2, 3).frame
    return frame.assign(g=rng.choice(list("abc"), len(frame)), w=rng.integers(1, 4, len(frame)), o=frame.x0**2 / 9)


@pytest.mark.parametrize("options", [{}, {"freq_weights": "w"}])
def test_the_cells_hold_the_totals_of_each_level(frame, options, cpu_variant):
    cells = sma.aggregate(FORMULA, frame, **options).to_frame()
    weights = frame.w if options else pd.Series(1, frame.index)
    np.testing.assert_allclose(cells.groupby("y")["count"].sum(), weights.groupby(frame.y).sum())
    for name, column in {"x1": frame.x1, "g[T.c]": frame.g == "c"}.items():
        ours = (cells[name] * cells["count"]).groupby(cells.y).sum()
        np.testing.assert_allclose(ours, (column * weights).groupby(frame.y).sum(), rtol=1e-9)


@pytest.mark.parametrize("n_columns", [1, 3, 7, 8, 17])
def test_the_products_are_exact_at_every_width(n_columns, cpu_variant):
    data = simulate(5003, n_columns, 2)
    strided = pd.DataFrame(data.x, columns=data.frame.columns[:-1], copy=False).assign(y=data.y)
    (part,) = sma.aggregate(data.formula, strided).slicings[0].parts
    x = np.column_stack([np.ones(5003), data.x])
    expected = [x[data.y == k].T @ x[data.y == k] for k in range(2)]
    np.testing.assert_allclose(part.products(2, np.zeros(n_columns + 1), np.eye(n_columns + 1)), expected, atol=1e-8)


def test_the_thread_count_changes_nothing(monkeypatch):
    data, fits = simulate(600_000, 2, 3), []
    for threads in "13":
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        fits.append(smaf.ologit(data.formula, sma.aggregate(data.formula, data.frame)).fit().params)
    pd.testing.assert_series_equal(*fits, check_exact=True)


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize("split", ["at random", "by factor", "with a tiny part"])
def test_summaries_add(frame, family, split):
    key = {"at random": frame.index % 3, "by factor": frame.g == "a", "with a tiny part": frame.index < 50}[split]
    pooled = sum(detached(sma.aggregate(FORMULA, rows, family=family, offset="o")) for _, rows in frame.groupby(key))
    fit, exact = MODELS[family](FORMULA, pooled).fit(), MODELS[family](FORMULA, frame, offset="o").fit()
    assert distance(fit, exact) < 0.1
    np.testing.assert_allclose(fit.bse, exact.bse, rtol=0.02)
    assert fit.nobs == len(frame)


@pytest.mark.parametrize("family", MODELS)
def test_parts_with_one_level_each_are_sliced_again(frame, family):
    parts = [rows for _, rows in frame.groupby("y")]
    pooled = sum(sma.aggregate(FORMULA, rows, family=family, keep=2000) for rows in parts)
    assert distance(MODELS[family](FORMULA, pooled).fit(), MODELS[family](FORMULA, frame).fit()) < 0.1


def test_a_slicing_is_not_aligned_with_a_summary_that_is_too_coarse(frame):
    parts = [rows for _, rows in frame.groupby("y")]
    pooled = sum(sma.aggregate(FORMULA, rows, keep=1000) for rows in parts)
    assert smaf.ologit(FORMULA, pooled).fit().llf == pytest.approx(smaf.ologit(FORMULA, frame).fit().llf, abs=0.5)


@pytest.mark.parametrize("family", MODELS)
def test_pieces_of_a_sorted_source_add_without_it(frame, family):
    ordered = frame.sort_values("y")
    pieces = (ordered[start : start + 15_000] for start in range(0, len(frame), 15_000))
    pooled = sum(detached(sma.aggregate(FORMULA, rows, family=family, levels=[0, 1, 2])) for rows in pieces)
    assert distance(MODELS[family](FORMULA, pooled).fit(), MODELS[family](FORMULA, frame).fit()) < 0.1


def test_incompatible_summaries_do_not_add(frame):
    summary = sma.aggregate(FORMULA, frame)
    with pytest.raises(sma.UnsupportedError, match="their families"):
        summary + sma.aggregate(FORMULA, frame, family="ovr")
    with pytest.raises(sma.UnsupportedError, match="lists of formulas"):
        sma.aggregate(["y ~ x0", "y ~ x1"], frame) + sma.aggregate("y ~ x0 + x1", frame)


@pytest.mark.parametrize("family", MODELS)
def test_a_saved_summary_gives_the_same_fit(frame, family, tmp_path):
    formula = "y ~ center(x0) + x1 + C(g, Sum)"
    summary = sma.aggregate(formula, frame, family=family, sampling_weights="w", offset="o")
    summary.save(tmp_path / "cells.sma")
    before, after = (MODELS[family](formula, data).fit() for data in (summary, sma.load(tmp_path / "cells.sma")))
    np.testing.assert_allclose(after.params, before.params, rtol=1e-9)
    np.testing.assert_allclose(after.bse, before.bse, rtol=1e-9)
    np.testing.assert_allclose(after.get_margeff().margeff, before.get_margeff().margeff, rtol=1e-6)


@pytest.mark.parametrize(
    ("path", "damage"),
    [
        (("kept", "y"), lambda y: y + 3),
        (("moments", "y"), lambda y: y - 1),
        (("moments", "covariances"), lambda c: c[:, 1:]),
        (("cells",), lambda cells: cells + 10_000),
        (("chances",), lambda chances: chances * 0),
        (("expansion", "theta"), lambda theta: theta * np.nan),
    ],
)
def test_a_damaged_state_is_refused(frame, path, damage):
    summary = sma.aggregate(FORMULA, frame, family="ovr")
    state = summary.state()
    holder = state["views"][0]["parts"][0]
    holder = holder[path[0]] if len(path) > 1 else holder
    holder[path[-1]] = damage(holder[path[-1]])
    with pytest.raises(ValueError, match=r"out of range|wrong shape|chances"):
        sma.MomentCells.from_state(summary.header, state)


def test_the_plot_shows_every_cell(frame):
    plt = pytest.importorskip("matplotlib.pyplot")
    summary = sma.aggregate(FORMULA, frame)
    figure = summary.plot()
    assert sum(line.get_ydata().size for line in figure.axes[0].lines) == (~summary.to_frame().exact).sum()
    plt.close(figure)


def test_a_nested_model_says_which_rows_were_dropped(frame):
    summary = sma.aggregate(FORMULA, frame.assign(g=frame.g.mask(frame.index < 5)))
    assert "missing value in 'y ~ x0 + x1 + g'" in " ".join(
        str(smaf.ologit("y ~ x0 + x1", summary).fit().summary()).split()
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"family": "ordered"}, "family must be one of"),
        (FORMULA, {"keep": 10}, "keep must be"),
        ([FORMULA, "w ~ x0"], {}, "one outcome"),
        ([], {}, "one outcome"),
        ("g ~ x0", {}, "Give levels="),
        ("y ~ binned(x0, x0 + 1)", {}, "exact covariates"),
        ("y ~ C(np.arange(40_000) % 300)", {}, "299 columns; moment cells hold at most 256"),
        ("I(np.arange(40_000) % 400) ~ x0 + x1 + g", {"family": "ovr"}, "400 levels.*at most 300"),
    ],
)
def test_bad_requests(frame, formula, options, message):
    with pytest.raises(ValueError, match=message):
        sma.aggregate(formula, frame, **options)


def test_the_columns_have_their_exact_moments(frame):
    means, spreads = smaf.mnlogit("y ~ x1", sma.aggregate(FORMULA, frame)).dataset.column_moments()
    np.testing.assert_allclose([means, spreads], [[1, frame.x1.mean()], [1, frame.x1.std(ddof=0)]], atol=1e-9)
