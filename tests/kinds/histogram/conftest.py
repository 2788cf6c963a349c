import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def rows():
    """Correlated normal and lognormal covariates, a factor, a small count, weights and an offset."""
    rng, n = np.random.default_rng(5), 20_000
    x = rng.standard_normal(n)
    frame = pd.DataFrame(
        {
            "x": x,
            "z": np.exp(0.3 * x + 0.5 * rng.standard_normal(n)),
            "g": np.where(x + rng.standard_normal(n) > 0.5, "a", rng.choice(["b", "c"], n)),
            "c": rng.binomial(5, 0.3, n),
            "w": rng.integers(0, 4, n),
            "s": rng.lognormal(0, 0.5, n),
            "o": rng.choice([0.0, 0.4, -0.7], n),
        }
    )
    index = x * np.where(frame.g == "a", 1.2, 0.6) - 0.6 * frame.z + 0.3 * frame.c + frame.o
    return frame.assign(y=np.digitize(rng.logistic(index), [-1, 1]))
