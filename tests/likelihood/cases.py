"""Rows with every optional part, and each kind of law for them."""

import numpy as np

from statsmodels_agg.families.laws import LINKS, IntervalLaw, SoftmaxLaw
from statsmodels_agg.likelihood.rows import Rows

LAWS = (*LINKS, "logit free", "probit scale", "logit free scale", "logit binary", "softmax")


def draw_rows(n):
    """Return rows with four levels, three columns, two of the scale, an offset and weights, some of them zero."""
    rng = np.random.default_rng(0)
    y, weights = rng.integers(4, size=n, dtype=np.int32), rng.integers(4, size=n).astype(float)
    return Rows(y, rng.normal(size=(n, 3)), weights, rng.normal(0, 0.3, n), rng.normal(0, 0.5, (n, 2)))


def law_and_coefficients(name):
    rng, centre = np.random.default_rng(2), np.array([0.0, 0.5, -0.2])
    if name == "softmax":
        return SoftmaxLaw(4, centre), rng.normal(0, 0.5, 9)
    classes = np.int32([0, 0, 1, 0] if "binary" in name else [0, 1, 2, 3])
    free = np.array([True, False, True]) & ("free" in name)
    law = IntervalLaw(LINKS.index(name.split()[0]), classes, free, 2 * ("scale" in name), centre)
    coefficients = rng.normal(0, 0.4, law.size)
    _, _, cuts, slopes = law.unpack(coefficients)
    cuts[:], slopes[:] = np.linspace(-1, 1.2, law.n_cuts), 0.5 + 0.1 * slopes
    return law, coefficients
