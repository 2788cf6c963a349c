import numpy as np
import pandas as pd
import pytest

from benchmarks.designs import simulate


@pytest.fixture(scope="session")
def normal():
    return simulate(20_000, 3, 3, seed=1)


@pytest.fixture(scope="session")
def mixed():
    """Two numbers, a dummy and a factor that all depend on each other, with weights."""
    rng = np.random.default_rng(3)
    n = 30_000
    x = rng.standard_normal(n)
    g = np.digitize(0.4 * x + rng.standard_normal(n), [-0.5, 0.6])
    d = (0.5 * x + rng.standard_normal(n) > 0.3).astype(int)
    z = 0.3 * x + 0.4 * d + rng.standard_normal(n)
    y = np.digitize(rng.logistic(0.6 * x - 0.5 * z + 0.5 * d + np.array([0, 0.4, -0.3])[g]), [-0.8, 0.8])
    return pd.DataFrame({"y": y, "x": x, "z": z, "d": d, "g": np.array(list("abc"))[g], "w": rng.integers(0, 4, n)})
