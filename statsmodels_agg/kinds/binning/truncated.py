"""Gauss rules for the standard normal law on an interval.

On its interval, mapped to [-1, 1], the density is proportional to exp(-tilt * t - (half * t)**2 / 2). The rule is a
smooth function of these two numbers, so it is tabulated once and interpolated, at a few nanoseconds a point.
"""

from functools import cache

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray

#: An interval is cut short where the density has fallen by exp(-_DEPTH).
_DEPTH = 14.0
_MAX_TILT, _MAX_HALF = _DEPTH / 2, np.sqrt(2 * _DEPTH)
_GRID, _FINE_POINTS = 64, 24


def truncated_normal_rule(a: FloatArray, b: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """Return the points and shares, each of shape (size, n), of the Gauss rule on each [a, b].

    Either end may be infinite, and a = b gives that point. Moments are right to about 1e-3 of the law's spread.
    """
    points, shares = np.empty((2, size, len(a)))
    ends = (np.ascontiguousarray(end, dtype=float) for end in (a, b))
    _kernels.load("density").normal_rules(_table(size), _DEPTH, *ends, points, shares)
    return points, shares


@cache
def _table(size: int) -> FloatArray:
    """Return the points, then the shares, for each (tilt, half) on the grid, by Stieltjes's recurrence."""
    grid = np.linspace(0, 1, _GRID)
    tilt, half = np.repeat(_MAX_TILT * grid, _GRID)[:, None], np.tile(_MAX_HALF * grid, _GRID)[:, None]
    t, masses = np.polynomial.legendre.leggauss(_FINE_POINTS)
    current = np.sqrt(masses * np.exp(-tilt * t - (half * t) ** 2 / 2))
    previous = np.zeros_like(current)
    jacobi = np.zeros((len(current), size, size))
    for k in range(size):
        norm = np.sqrt(np.einsum("ij,ij->i", current, current))
        current /= norm[:, None]
        jacobi[:, k, k] = current**2 @ t
        if k:
            jacobi[:, k, k - 1] = norm
        current, previous = (t - jacobi[:, k, k, None]) * current - norm[:, None] * previous, current
    points, vectors = np.linalg.eigh(jacobi)
    return np.hstack([points, vectors[:, 0] ** 2]).reshape(_GRID, _GRID, -1)
