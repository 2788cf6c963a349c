"""Models from (endog, exog)."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.base.model import GenericLikelihoodModel

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf
from benchmarks.designs import simulate


@pytest.fixture
def data():
    simulated = simulate(500, 3, 4, seed=1)
    simulated.frame[["x0", "x1", "x2"]] = (simulated.x * 4).round()
    return simulated


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        read_only,
        lambda x: x.astype(np.float32),
        lambda x: x.astype(np.int16),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.tolist(),
        lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "float32"}),
    ],
)
def test_any_layout_gives_the_formulas_fit(convert, data):
    expected = smaf.ologit(data.formula, data.frame).fit()
    model = sma.CumulativeLogit(data.y.astype(float), convert(data.x))
    assert isinstance(model, GenericLikelihoodModel)
    assert_allclose(model.fit().params, expected.params, rtol=1e-10)
    assert_allclose(model.fit().predict(convert(data.x)), expected.predict(), rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "formula"), [(sma.MultinomialLogit, smaf.mnlogit), (sma.OneVsRestLogit, smaf.ovrlogit)]
)
def test_nominal_models_take_a_constant_column(model, formula, data):
    res = model(data.y, np.column_stack([np.ones(500), data.x + 1e6])).fit()
    assert list(res.slopes.index) == ["const", "x1", "x2", "x3"]
    assert_allclose(res.slopes.iloc[1:], formula(data.formula, data.frame).fit().slopes.iloc[1:], rtol=1e-8)


def test_cumulative_model_refuses_a_constant_column(data):
    with pytest.raises(sma.CollinearityError, match="'const' is constant"):
        sma.CumulativeLogit(data.y, np.column_stack([np.ones(500), data.x]))


def test_missing_values_raise_unless_dropped(data):
    x = data.frame.drop(columns="y")
    x.loc[7, "x1"] = np.nan
    with pytest.raises(ValueError, match="'x1' has a missing value in row 7"):
        sma.CumulativeLogit(data.y, x)
    res = sma.CumulativeLogit(data.frame.y[::-1], x, missing="drop").fit()
    assert_allclose(res.params, smaf.ologit(data.formula, data.frame.drop(7)).fit().params)
    assert_allclose(res.predict(x[["x2", "x0", "x1"]]).dropna(), res.predict())


def test_options_name_columns(data):
    x = data.frame.drop(columns="y")
    expected = smaf.ologit(data.formula, data.frame, nonparallel=["x0"], scale="x1").fit()
    for scale in ("x1", x[["x1"]]):
        pd.testing.assert_series_equal(
            sma.CumulativeLogit(data.y, x, nonparallel=["x0"], scale=scale).fit().params, expected.params
        )
    with pytest.raises(ValueError, match="nonparallel names 'x9', which is not a term"):
        sma.CumulativeLogit(data.y, x, nonparallel=["x9"])


def test_extra_memory_is_under_a_quarter_of_the_input():
    data = simulate(400_000, 10, 5)
    x, y = data.x, data.y
    tracemalloc.start()
    sma.CumulativeLogit(y, x).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
