"""Wide models take a cheaper path to the same answers and the same diagnoses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
from benchmarks.designs import simulate
from statsmodels_agg.likelihood.rows import Rows

MODELS = {
    "logit": (sma.CumulativeLogit, 150, {}),
    "cloglog": (sma.CumulativeLogit, 150, {"link": "cloglog"}),
    "cauchit": (sma.CumulativeLogit, 150, {"link": "cauchit"}),
    "multinomial": (sma.MultinomialLogit, 30, {}),
}


def wide_model(name, change=lambda x, y: None):
    model, p, options = MODELS[name]
    data = simulate(12_000, p, 5, ordered=model is sma.CumulativeLogit, rho=0.1)
    x = data.x
    if model is sma.MultinomialLogit:
        x[:, 0] = 1
    change(x, data.y)
    return model(data.y, x, **options)


def add_rare_dummy(x, y):
    x[:, -1] = 0
    x[np.unique(y, return_index=True)[1], -1] = 1


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("change", [lambda x, y: None, add_rare_dummy], ids=["plain", "rare dummy"])
def test_the_answer_is_newtons(name, change, monkeypatch):
    model = wide_model(name, change)
    quick = model.fit()
    monkeypatch.setattr(Rows, "sketch", lambda self, law: None)
    plain = model.fit()
    assert quick.mle_retvals["iterations"] < plain.mle_retvals["iterations"]
    assert_allclose((quick.params - plain.params) / plain.bse, 0, atol=1e-6)
    assert_allclose(quick.bse, plain.bse, rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("far_start", [False, True])
def test_separation_is_still_found(name, count, far_start):
    def separate(x, y):
        x[:, -1] = 0
        x[np.flatnonzero(y == 4)[:count], -1] = 1

    model, start = wide_model(name, separate), None
    if far_start:
        start = wide_model(name, add_rare_dummy).fit().params
        start[start.filter(like=model.family.columns[-1]).index[-1]] = 30
    with pytest.raises(sma.SeparationError, match=model.family.columns[-1]):
        model.fit(start_params=start)


@pytest.mark.parametrize("name", ["logit", "multinomial"])
def test_collinearity_is_still_named(name):
    def alias(x, y):
        x[:, 7] = x[:, 3] - x[:, 5]

    model = wide_model(name, alias)
    with pytest.raises(sma.CollinearityError, match=model.family.columns[7]):
        model.fit()
