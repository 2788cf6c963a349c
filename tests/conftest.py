import numpy as np
import pandas as pd
import pytest

from statsmodels_agg import _kernels


@pytest.fixture(params=_kernels.AVAILABLE)
def cpu_variant(request, monkeypatch):
    """Run a test once on each build of the kernels that this machine supports."""
    monkeypatch.setattr(_kernels, "VARIANT", request.param)


@pytest.fixture
def twelve():
    """Twelve rows, small enough to have been fitted by other programs."""
    return pd.DataFrame(
        {
            "x": np.arange(1.0, 13),
            "y": [0, 0, 1, 0, 2, 1, 0, 2, 1, 2, 1, 2],
            "g": list("abcd") * 3,
            "b": [0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 0, 1],
            "w": [1] * 11 + [9],
        }
    )
