"""Symmetric matrices, handled on the scale of their diagonal so that the units of a covariate never matter."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray

#: A direction with less than this share of its columns' own curvature is lost in the rounding of the sums.
FLAT = 1e-11
#: At these sizes LAPACK starts threads that gain little, and on a busy machine lose a hundredfold.
_SERIAL_SIZES = range(48, 1500)


def _threads_for(matrix: FloatArray) -> AbstractContextManager[None]:
    return serial_blas() if len(matrix) in _SERIAL_SIZES else nullcontext()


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
        with _threads_for(matrix):
            lower, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
        return None if failed or not lower.diagonal().min(initial=1.0) ** 2 > FLAT else cls(lower, scale)

    def solve(self, vector: FloatArray) -> FloatArray:
        with _threads_for(self.lower):
            return lapack.dpotrs(self.lower, vector / self.scale, lower=True)[0] / self.scale

    def inverse(self) -> FloatArray:
        with _threads_for(self.lower):
            half = lapack.dtrtri(self.lower, lower=True)[0] / self.scale
            return half.T @ half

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
        with _threads_for(matrix):
            values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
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
