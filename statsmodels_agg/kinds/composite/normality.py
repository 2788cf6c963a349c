"""Whether a variable's margin could be that of a normal law with its known mean and variance."""

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.kinds.histogram.axis import Axis

#: A margin passes while its skewness and kurtosis are within this many standard errors of a normal law's.
_ERRORS = 4.0
_LEAST_MASS = 1e-10


def is_normal(axis: Axis, counts: FloatArray, mean: float, spread: float, n_rows: float) -> bool:
    """Test the third and fourth Hermite polynomials, each averaged over every bin as the normal law would have it.

    This needs no density, whose extended tails are much noisier than the counts.
    """
    if axis.exact and np.count_nonzero(counts) < 3:
        return False
    shares = counts / counts.sum()
    low, high = (np.clip((side - mean) / spread, -40, 40) for side in (axis.lo, axis.hi))
    middles = (low + high) / 2
    if not axis.exact:
        low[0], high[-1] = -40.0, 40.0
    masses = special.ndtr(np.minimum(high, -low)) - special.ndtr(np.minimum(low, -high))
    for degree in (3, 4):
        ends = special.eval_hermitenorm(degree - 1, [low, high]) * np.exp(-np.square([low, high]) / 2)
        values = special.eval_hermitenorm(degree, middles)
        np.divide(ends[0] - ends[1], np.sqrt(2 * np.pi) * masses, out=values, where=masses > _LEAST_MASS)
        if abs(shares @ values) > _ERRORS * np.sqrt(min(shares @ values**2, special.factorial(degree)) / n_rows):
            return False
    return True
