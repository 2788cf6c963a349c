"""The step of a proximal Newton method: the minimum of a quadratic plus an elastic-net penalty.

Coordinate descent finds which coefficients are zero but crawls along correlated columns. So it alternates with exact
solves on the *face* where the zeros and the signs are held fixed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from statsmodels_agg import _kernels
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.estimation.linalg import diagonal_scale

#: The share of its diagonal added to the curvature, so that collinear columns give a finite step. It acts on the
#: step, not on the coefficients, and so leaves the solution where it is.
_DAMPING = 1e-12
_SWEEPS, _ROUNDS = 12, 500


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """sum(lasso * |c| + ridge * c**2 / 2)."""

    lasso: FloatArray
    ridge: FloatArray

    def value(self, coefficients: FloatArray) -> float:
        return float(self.lasso @ np.abs(coefficients) + self.ridge @ coefficients**2 / 2)

    def times(self, alpha: float) -> "ElasticNet":
        return ElasticNet(alpha * self.lasso, alpha * self.ridge)

    @property
    def free(self) -> BoolArray:
        return (self.lasso == 0) & (self.ridge == 0)


def convexified(curvature: FloatArray) -> FloatArray:
    """Return a positive definite stand-in: the matrix slightly damped, with any negative eigenvalue reflected."""
    scale = diagonal_scale(curvature)
    scaled = curvature / scale / scale[:, None]
    scaled.flat[:: len(scaled) + 1] += _DAMPING
    if lapack.dpotrf(scaled.T, lower=True, clean=False)[1]:
        values, vectors = np.linalg.eigh(scaled)
        roots = vectors * np.sqrt(np.abs(values) + _DAMPING)
        scaled = roots @ roots.T
    return np.ascontiguousarray(scaled * scale * scale[:, None])


def proximal_target(
    start: FloatArray, gradient: FloatArray, curvature: FloatArray, penalty: ElasticNet, tolerance: float
) -> FloatArray:
    """Minimise gradient'd + d'(curvature)d / 2 + penalty(start + d), and return start + d with its exact zeros."""
    sweep = _kernels.load("descent").sweep
    point, slope = start.copy(), gradient + penalty.ridge * start
    on_face_minimum = False
    for _ in range(_ROUNDS):
        zeros = point == 0
        sweeps = sweep(curvature, penalty.ridge, penalty.lasso, point, slope, _SWEEPS, tolerance)
        if on_face_minimum and (sweeps == 0 or ((zeros == (point == 0)).all() and sweeps < _SWEEPS)):
            break
        step, on_face_minimum = _face_step(point, slope, curvature, penalty)
        point += step
        slope += curvature @ step + penalty.ridge * step
    return point


def _face_step(
    point: FloatArray, slope: FloatArray, curvature: FloatArray, penalty: ElasticNet
) -> tuple[FloatArray, bool]:
    """Head for the face's minimum; where a coefficient reaches zero on the way, hold it there and head on."""
    face = np.flatnonzero((point != 0) | (penalty.lasso == 0))
    step = np.zeros(point.size)
    matrix = curvature[np.ix_(face, face)]
    matrix.flat[:: face.size + 1] += penalty.ridge[face]
    residual = (slope + penalty.lasso * np.sign(point))[face]
    while face.size:
        _, direction, failed = lapack.dposv(matrix, -residual, lower=True)
        if failed:
            return step, False
        here = point[face] + step[face]
        crossing = np.flatnonzero((penalty.lasso[face] > 0) & (here * (here + direction) < 0))
        if not crossing.size:
            step[face] += direction
            break
        shares = -here[crossing] / direction[crossing]
        first, share = crossing[shares.argmin()], shares.min()
        step[face] += share * direction
        step[face[first]] = -point[face[first]]
        rest = np.delete(np.arange(face.size), first)
        face, matrix, residual = face[rest], matrix[np.ix_(rest, rest)], (1 - share) * residual[rest]
    return step, True
