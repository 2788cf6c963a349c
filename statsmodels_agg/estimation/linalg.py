"""Symmetric matrices, handled on the scale of their diagonal so that the units of a covariate never matter."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from statsmodels_agg import _kernels
from statsmodels_agg._threads import Result, interruptibly, serial_blas
from statsmodels_agg._typing import FloatArray

#: A direction with less than this share of its columns' own curvature is lost in the rounding of the sums.
FLAT = 1e-11
#: A scaled matrix with an eigenvalue below this is singular. Its pivots do not show that if the last column in the flat
#: direction has only a small part in it, since that magnifies their rounding.
_SINGULAR = 1e-13
#: From the first size LAPACK starts threads that gain little, and on a busy machine lose a hundredfold. From the
#: second they pay, and a call lasts long enough to delay Ctrl-C.
_THREADED, _LARGE = 48, 1500
#: Below this size, the kernel factorises faster than LAPACK can be called.
_SMALL = 100


def _call(function: Callable[[FloatArray], Result], matrix: FloatArray) -> Result:
    if len(matrix) < _THREADED:
        return function(matrix)
    if len(matrix) >= _LARGE:
        return interruptibly(partial(function, matrix))
    with serial_blas():
        return function(matrix)


def _lower_inverse(lower: FloatArray) -> FloatArray:
    """Invert a lower triangle; a large one by halves, since matrix products release the GIL."""
    if len(lower) < _LARGE:
        return _call(lambda block: lapack.dtrtri(block.T)[0].T, lower)
    half = len(lower) // 2
    first, last = _lower_inverse(lower[:half, :half]), _lower_inverse(lower[half:, half:])
    return np.block([[first, np.zeros((half, len(last)))], [-last @ lower[half:, :half] @ first, last]])


def diagonal_scale(matrix: FloatArray) -> FloatArray:
    """Return the root of the diagonal's size, with 1 in place of 0."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale < 1e-150] = 1.0
    return scale


class Cholesky(NamedTuple):
    """matrix = L L'. The rounding in L, like the judgement of its pivots, does not depend on the columns' units."""

    lower: FloatArray
    log_determinant: float

    @classmethod
    def of(cls, matrix: FloatArray) -> "Cholesky | None":
        """Factorise, or return None unless the matrix is safely positive definite."""
        kernel, matrix = _kernels.load("cholesky"), np.asarray(matrix, float)
        if len(matrix) < _SMALL:
            kernel.factorise(matrix, lower := np.zeros(matrix.shape))
        else:
            try:  # NumPy's routine releases the GIL, and SciPy's does not.
                lower = np.ascontiguousarray(_call(np.linalg.cholesky, matrix))
            except np.linalg.LinAlgError:
                return None
        log_determinant = kernel.log_determinant(matrix, lower, FLAT)
        if math.isnan(log_determinant) or kernel.least_curvature(matrix, lower) < _SINGULAR:
            return None
        return cls(lower, log_determinant)

    def solve(self, vector: FloatArray) -> FloatArray:
        _kernels.load("cholesky").solve(self.lower, solution := np.array(vector, float))
        return solution

    def inverse(self) -> FloatArray:
        half = _lower_inverse(self.lower) if len(self.lower) < _LARGE else _call(_lower_inverse, self.lower)
        return _call(lambda half: half.T @ half, half)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of the scaled matrix, and its eigenvectors as columns in the original units."""

    values: FloatArray
    vectors: FloatArray

    @classmethod
    def of(cls, matrix: FloatArray) -> "Spectrum":
        scale = diagonal_scale(matrix)
        values, vectors = _call(np.linalg.eigh, matrix / scale / scale[:, None])
        return cls(values, vectors / scale[:, None])

    @property
    def flat_directions(self) -> FloatArray:
        return self.vectors[:, np.abs(self.values) <= FLAT]

    def solve(self, vector: FloatArray) -> FloatArray:
        """Solve with each eigenvalue taken by its size, ignoring the flat directions."""
        sizes = np.abs(self.values)
        return self.vectors @ (vector @ self.vectors / np.where(sizes > FLAT, sizes, np.inf))


def inverse(matrix: FloatArray) -> FloatArray:
    """Invert a positive definite matrix; any other gives NaN."""
    factor = Cholesky.of(matrix)
    return np.full_like(matrix, np.nan) if factor is None else factor.inverse()
