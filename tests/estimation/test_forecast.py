"""Forecast steps save a pass over many rows, and change neither an answer nor a diagnosis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
from benchmarks.designs import simulate
from statsmodels_agg.likelihood.rows import Rows

N = 600_000


@pytest.fixture(scope="module")
def data():
    simulated = simulate(N, 3, 3)
    return simulated.y, simulated.x


def test_a_large_fit_makes_two_passes(data, monkeypatch):
    sizes, evaluate = [], Rows.evaluate
    monkeypatch.setattr(Rows, "evaluate", lambda rows, *rest: sizes.append(len(rows)) or evaluate(rows, *rest))
    assert sma.CumulativeLogit(*data).fit().converged
    assert sizes.count(N) == 2


@pytest.mark.parametrize("column", ["normal", "heavy", "rare", "outlier"])
@pytest.mark.parametrize("model", [sma.CumulativeLogit, sma.MultinomialLogit])
def test_errors_are_those_of_the_observed_information(data, model, column):
    rng = np.random.default_rng(1)
    extra = rng.standard_t(2, N) if column == "heavy" else rng.standard_normal(N)
    if column == "rare":
        extra = 1.0 * (extra > 2.9)
    extra[7] += 400 * (column == "outlier")
    fit = model(data[0], np.c_[data[1], extra]).fit()
    exact = fit.model.fit(start_params=fit.params)
    assert_allclose(fit.bse, exact.bse, rtol=1e-6)
    assert np.abs((fit.params - exact.params) / exact.bse).max(axis=None) < 1e-6
    assert fit.llf == pytest.approx(exact.llf, abs=1e-6)


@pytest.mark.parametrize("count", [3, 5000])
def test_separation_is_still_found(data, count):
    y, x = data
    dummy = np.zeros(N)
    dummy[np.flatnonzero(y == 2)[::20][:count]] = 1
    with pytest.raises(sma.SeparationError):
        sma.CumulativeLogit(y, np.c_[x, dummy]).fit()


def test_collinearity_is_still_found(data):
    y, x = data
    with pytest.raises(sma.CollinearityError):
        sma.CumulativeLogit(y, np.c_[x, x[:, 0] - x[:, 1]]).fit()
