"""Effects, predictions and tables on each kind of data come close to those on the rows."""

import numpy as np
import pandas as pd
import pytest

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf

FORMULA = "y ~ g + x + v"
BRACKETED = "y ~ g + x + binned(lo, hi)"
FAMILIES = {"cumulative": smaf.ologit, "multinomial": smaf.mnlogit}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 8000
    frame = pd.DataFrame({"x": rng.normal(size=n), "v": rng.normal(30, 8, n), "g": rng.choice(["a", "b"], n)})
    edges = np.array([-np.inf, 15, 20, 25, 30, 35, 40, 45, np.inf])
    place, index = np.digitize(frame.v, edges), 0.6 * frame.x + 0.05 * frame.v + 0.4 * (frame.g == "b")
    return frame.assign(y=np.digitize(rng.logistic(index), [1, 2.2]), lo=edges[place - 1], hi=edges[place])


def source(kind, data, family, folder):
    if kind == "file":
        pytest.importorskip("pyarrow")
        data.to_parquet(folder / "rows.parquet")
    builders = {
        "file": lambda: folder / "rows.parquet",
        "brackets": lambda: data,
        "histogram": lambda: sma.histogram(FORMULA, data, bins=12),
        "margins": lambda: sma.marginal_histograms(FORMULA, data, bins=12),
        "cells": lambda: sma.aggregate(FORMULA, data, family=family),
    }
    return BRACKETED if kind == "brackets" else FORMULA, builders[kind]()


@pytest.mark.parametrize(
    ("kind", "family"),
    [("margins", "cumulative")] + [(k, f) for k in ("file", "brackets", "histogram", "cells") for f in FAMILIES],
)
def test_close_to_the_rows(data, kind, family, tmp_path):
    exact, res = FAMILIES[family](FORMULA, data).fit(), FAMILIES[family](*source(kind, data, family, tmp_path)).fit()
    tolerance = 1e-5 if kind == "file" else 1.0
    for options in [{}, {"at": "mean"}, {"method": "eyex"}, {"atexog": data[:500]}]:
        ours, theirs = res.get_margeff(**options), exact.get_margeff(**options)
        assert np.abs((ours.margeff - theirs.margeff) / theirs.margeff_se).max() < tolerance
        np.testing.assert_allclose(ours.margeff_se, theirs.margeff_se, rtol=0.3 * tolerance)
    ours, theirs = (fit.margins({"x": "sd"}, by="g").contrast("g") for fit in (res, exact))
    assert np.abs(ours.estimate - theirs.estimate).max() < tolerance * exact.margins("x").std_err.max()
    ours, theirs = (fit.get_prediction(data[:500], average=True) for fit in (res, exact))
    assert ((ours.predicted - theirs.predicted) / theirs.se).abs().max(axis=None) < tolerance
    assert res.facts.likelihood in res.summary().as_text()
    assert set(res.notes) <= set(sma.summary_table(res).notes)


def test_bracket_errors_equal_the_numerical_delta_method(data):
    res, new = smaf.ologit(BRACKETED, data[:1500]).fit(), data[:3]
    steps = 1e-4 * np.linalg.cholesky(res.cov_params()).T
    root = [(res.model.predict(res.params + s, new) - res.model.predict(res.params - s, new)) / 2e-4 for s in steps]
    np.testing.assert_allclose(res.get_prediction(new).se, np.linalg.norm(root, axis=0), rtol=1e-6)
    term = res.get_margeff("mean", atexog={"binned(lo, hi)": 31.0, "x": 0.2, "g": "b"})
    point = res.get_margeff(atexog={"lo": 31.0, "hi": 31.0, "x": 0.2, "g": "b"})
    np.testing.assert_allclose(term.margeff, point.margeff)


def test_no_tests_where_binning_differs_by_level(data):
    counts = sma.histogram(FORMULA, data, bins=6, min_count={0: 4, 1: 4, 2: 16})
    res = smaf.ologit(FORMULA, counts, within="uniform").fit()
    effects = res.get_margeff()
    assert np.isnan(effects.pvalues).all()
    assert res.summary().tables[1].data[0] == ["", "coef", "std err"]
    assert "*" not in sma.summary_table([res, effects]).as_text()
