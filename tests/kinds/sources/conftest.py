import numpy as np
import pandas as pd
import pytest

from statsmodels_agg.io import source
from statsmodels_agg.kinds.scan import extract, scan


@pytest.fixture
def chunked(monkeypatch):
    """Make a few thousand rows take the path of a file that is larger than memory."""
    monkeypatch.setattr(extract, "SMALL_CELLS", 0)
    monkeypatch.setattr(source, "_FRAME_ROWS", 1000)
    monkeypatch.setattr(scan, "_SAMPLE_ROWS", (600, 600))


@pytest.fixture(params=["loaded", "chunked"])
def either_path(request):
    if request.param == "chunked":
        request.getfixturevalue("chunked")


@pytest.fixture
def survey():
    """Rows sorted by the outcome, with gaps, and with the level "early" of g only at the end."""
    rng, n = np.random.default_rng(5), 4000
    frame = pd.DataFrame(
        {
            "x": rng.normal(3, 1, n),
            "u": rng.uniform(1, 5, n),
            "g": rng.choice(["north", "south", "west"], n),
            "k": rng.integers(3, size=n).astype(float),
            "w": rng.integers(4, size=n),
            "sw": rng.uniform(0.5, 2, n),
            "off": rng.normal(0, 0.3, n),
            "keep": rng.random(n) < 0.7,
            "psu": rng.integers(40, size=n),
            "stratum": rng.choice(list("abcde"), n),
        }
    )
    frame["y"] = np.digitize(rng.logistic(0.8 * frame.x - 0.3 * frame.u + (frame.g == "west")), [1, 2, 3])
    frame = frame.sort_values("y", kind="stable", ignore_index=True)
    frame.loc[n - 24 :, ["g", "y"]] = [["early", i % 4] for i in range(24)]
    frame.loc[[7, 2500], "x"] = np.nan
    frame.loc[3100, "k"] = np.nan
    frame.loc[1500, "g"] = None
    return frame


@pytest.fixture
def assert_same_fit():
    def check(fit, exact):
        assert list(fit.params.index) == list(exact.params.index)
        assert ((fit.params - exact.params) / exact.bse).abs().max() < 1e-6
        np.testing.assert_allclose(fit.bse, exact.bse, rtol=1e-5)
        np.testing.assert_allclose([fit.llf, fit.llnull, fit.nobs], [exact.llf, exact.llnull, exact.nobs], rtol=1e-10)
        assert fit.model.facts.n_dropped == exact.model.facts.n_dropped

    return check
