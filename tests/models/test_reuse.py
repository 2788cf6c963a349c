"""Small models reuse the layouts of earlier ones, and nothing else."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statsmodels_agg as sma
import statsmodels_agg.formula as smaf


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    return np.digitize(x.sum(axis=1) + rng.logistic(size=300), [-1, 0, 1]), x


def test_changing_one_fits_labels_changes_no_later_fit(data):
    first = sma.CumulativeLogit(*data).fit()
    for index in (first.params.index, first.predict().index):
        index.name = "mine"
    with suppress(ValueError):  # read-only from pandas 3
        first.params.index.array[0] = "mine"
    first.model.family.positions("cut")[:] = 0
    second = sma.CumulativeLogit(*data).fit()
    assert second.params.index[0] == "x1"
    assert second.params.index.name is second.predict().index.name is None
    assert_allclose(second.params, first.params)


def test_models_of_one_shape_keep_their_own_centres(data):
    y, x = data
    near, far = sma.CumulativeLogit(y, x).fit(), sma.CumulativeLogit(y, x + 1000).fit()
    slopes = near.params.iloc[:2]
    assert_allclose(far.params, np.append(slopes, near.params.iloc[2:] + 1000 * slopes.sum()))


def test_one_formula_follows_each_calls_contrast(data):
    y, x = data
    frame, slopes = pd.DataFrame({"y": y, "g": x[:, 0] > 0}), []
    for step in (1.0, 2.0):
        names = {"coding": np.array([[0.0], [step]])}
        slopes.append(smaf.ologit("y ~ C(g, coding)", frame, eval_env=names).fit().params.iloc[0])
    assert_allclose(slopes[0], 2 * slopes[1])
