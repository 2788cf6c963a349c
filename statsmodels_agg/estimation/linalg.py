"""Symmetric matrices, handled on the scale of their diagonal so that the units of a covariate never matter."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack

from statsmodels_agg._threads import Result, interruptibly, serial_blas
from statsmodels_agg._typing import FloatArray

#: A direction with less than this share of its columns' own curvature is lost in the rounding of the sums.
FLAT = 1e-11
#: From the first size LAPACK starts threads that gain little, and on a busy machine lose a hundredfold. From the
#: second they pay, and a call lasts long enough to delay Ctrl-C.
_THREADED, _LARGE = 48, 1500


def _serially(matrix: FloatArray) -> AbstractContextManager[None]:
    return serial_blas() if len(matrix) >= _THREADED else nullcontext()


def _call(function: Callable[[FloatArray], Result], matrix: FloatArray) -> Result:
    if len(matrix) >= _LARGE:
        return interruptibly(partial(function, matrix))
    with _serially(matrix):
        return function(matrix)


def _lower_factor(matrix: FloatArray) -> FloatArray | None:
    """Return L in Fortran order. SciPy's routine has less overhead, but only NumPy's releases the GIL."""
    if len(matrix) < _LARGE:
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        return None if failed else lower
    try:
        return np.asfortranarray(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        return None


def _lower_inverse(lower: FloatArray) -> FloatArray:
    """Invert a lower triangle; a large one by halves, since matrix products release the GIL."""
    if len(lower) < _LARGE:
        with _serially(lower):
            return lapack.dtrtri(lower, lower=True)[0]
    half = len(lower) // 2
    first, last = _lower_inverse(lower[:half, :half]), _lower_inverse(lower[half:, half:])
    return np.block([[first, np.zeros((half, len(last)))], [-last @ lower[half:, :half] @ first, last]])


def diagonal_scale(matrix: FloatArray) -> FloatArray:
    """Return the root of the diagonal's size, with 1 in place of 0."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale < 1e-150] = 1.0
    return scale


@dataclass(frozen=True, eq=False)
class Cholesky:
    """matrix = D L L' D, with D = diag(scale)."""

    lower: FloatArray
    scale: FloatArray

    @classmethod
    def of(cls, matrix: FloatArray) -> "Cholesky | None":
        """Factorise, or return None unless the matrix is safely positive definite."""
        scale = diagonal_scale(matrix)
        scaled = matrix / scale
        scaled /= scale[:, None]
        lower = _call(_lower_factor, scaled)
        return None if lower is None or not lower.diagonal().min(initial=1.0) ** 2 > FLAT else cls(lower, scale)

    def solve(self, vector: FloatArray) -> FloatArray:
        with _serially(self.lower):
            return lapack.dpotrs(self.lower, vector / self.scale, lower=True)[0] / self.scale

    def inverse(self) -> FloatArray:
        return _call(lambda half: half.T @ half, _call(_lower_inverse, self.lower) / self.scale)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal() * self.scale).sum())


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
