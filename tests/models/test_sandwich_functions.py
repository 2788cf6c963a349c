"""statsmodels' own sandwich functions, on fits with frequency weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.stats import sandwich_covariance

import statsmodels_agg.formula as smaf


@pytest.mark.parametrize("model", [smaf.ologit, smaf.mnlogit])
@pytest.mark.parametrize("use_correction", [True, False])
def test_frequency_weights_equal_repeated_rows(model, use_correction):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": np.arange(30) % 3, "x": rng.normal(size=30), "n": rng.integers(1, 9, 30)})
    table["site"] = np.arange(30) // 4
    rows = table.loc[table.index.repeat(table["n"])]
    fits = model("y ~ x", table, freq_weights="n").fit(), model("y ~ x", rows).fit()
    white = [sandwich_covariance.cov_white_simple(fit, use_correction) for fit in fits]
    clustered = [
        sandwich_covariance.cov_cluster(fit, frame["site"].to_numpy(), use_correction)
        for fit, frame in zip(fits, (table, rows), strict=True)
    ]
    for weighted, repeated in (white, clustered):
        assert type(weighted) is np.ndarray
        assert_allclose(weighted, repeated, rtol=1e-7)
