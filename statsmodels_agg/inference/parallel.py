"""Wald and score statistics for columns that have the same slope at every cut."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import Cholesky, diagonal_scale, inverse
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import Covariance, Meat
from statsmodels_agg.inference.hypothesis import Verdict, quadratic_test

#: A departure that keeps less than this share of its information, given the rest, has none of its own.
_NO_INFORMATION = 1e-9


def wald_test(
    family: Family, theta: FloatArray, covariance: Covariance, columns: BoolArray, *, use_f: bool = True
) -> Verdict:
    """Test the differences between neighbouring cuts' slopes of `columns`, which are free in `family`."""
    return quadratic_test(*slope_differences(family, theta, covariance, columns), covariance.df, use_f=use_f)


def slope_differences(
    family: Family, theta: FloatArray, covariance: Covariance, columns: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return those differences, and their covariance."""
    positions = family.slope_positions[:, columns]
    upper, lower = positions[1:].ravel(), positions[:-1].ravel()
    differences = covariance.matrix[upper] - covariance.matrix[lower]
    return theta[upper] - theta[lower], differences[:, upper] - differences[:, lower]


@dataclass(frozen=True, eq=False)
class Nesting:
    """A family, and a wider one that frees more of its columns."""

    null: Family
    free: Family

    @cached_property
    def source(self) -> IntArray:
        """The null parameter behind each of the wider family's, so that ``theta[source]`` is the same model."""
        return self.null.with_free(self.free.free, np.arange(self.null.size, dtype=float))[1].astype(np.intp)

    @cached_property
    def embedding(self) -> FloatArray:
        return np.eye(self.null.size)[self.source]

    def departures(self, score: FloatArray, hessian: FloatArray) -> "Departures":
        """Project the wider family's derivatives, taken at the null estimate."""
        tested = np.flatnonzero(self.free.free & ~self.null.free)
        positions = self.free.slope_positions[1:, tested].ravel()
        cross, scale = -hessian @ self.embedding, diagonal_scale(hessian)[positions]
        regression = cross[positions] @ inverse(self.embedding.T @ cross)
        projection = -regression[:, self.source]
        projection[np.arange(positions.size), positions] += 1
        projection /= scale[:, None]
        information = (-hessian[positions][:, positions] - regression @ cross[positions].T) / scale / scale[:, None]
        return Departures(np.tile(tested, len(self.free.equations) - 1), projection, projection @ score, information)


@dataclass(frozen=True, eq=False)
class Departures:
    """The scores for departures from parallel slopes, net of the null model's own parameters (Boos 1992).

    Attributes
    ----------
    columns : int array
        The column of x behind each departure.
    projection : float matrix
        Turns a score of the wider family into these.
    information : float matrix
        Their net information, as a share of the gross.
    variance : float matrix or None
        Their variance under the sampling design, with `df` degrees of freedom; None if it is the information.
    """

    columns: IntArray
    projection: FloatArray
    score: FloatArray
    information: FloatArray
    variance: FloatArray | None = None
    df: float | None = None

    @classmethod
    def of(cls, null: Family, free: Family, score: FloatArray, hessian: FloatArray, meat: Meat | None) -> "Departures":
        return Nesting(null, free).departures(score, hessian).under(meat)

    def under(self, meat: Meat | None) -> "Departures":
        if meat is None:
            return self
        variance = self.projection @ meat.matrix @ self.projection.T
        return Departures(self.columns, self.projection, self.score, self.information, variance, meat.df)

    def informed(self, columns: BoolArray, matrix: FloatArray | None = None) -> tuple[IntArray, FloatArray]:
        """Return these columns' departures on which the information, or `matrix`, is not silent, and its factor."""
        chosen = np.flatnonzero(columns[self.columns])
        information = (self.information if matrix is None else matrix)[chosen][:, chosen]
        if not information.diagonal().max() > _NO_INFORMATION:
            return chosen[:0], np.zeros((0, 0))
        factor, pivots, rank, _ = lapack.dpstrf(information, tol=_NO_INFORMATION, lower=True)
        return chosen[pivots[:rank] - 1], factor[:rank, :rank]

    def standardised(self, columns: BoolArray, variance: FloatArray | None = None) -> tuple[FloatArray, int]:
        """Return these columns' scores with the identity as their variance, and its rank.

        The root is the symmetric one, so that like data give like scores.
        """
        own = np.flatnonzero(columns[self.columns])
        variance = next(matrix for matrix in (variance, self.variance, self.information) if matrix is not None)
        block = variance[np.ix_(own, own)]
        values, vectors = np.linalg.eigh(block)
        kept = np.abs(values) > _NO_INFORMATION * np.abs(variance.diagonal()).max()
        rotated = self.score[own] @ vectors[:, kept] / np.sqrt(np.abs(values[kept]))
        return vectors[:, kept] @ rotated, int(kept.sum())

    def statistic(self, columns: BoolArray) -> float:
        """Return the plain score statistic, without the checks of `test`."""
        chosen, factor = self.informed(columns)
        if not chosen.size:
            return np.nan
        return float(np.square(solve_triangular(factor, self.score[chosen], lower=True, check_finite=False)).sum())

    def test(self, columns: BoolArray, *, use_f: bool = True) -> Verdict:
        """Test these columns' departures. Those on which the data are silent do not count in the degrees of freedom."""
        own = np.flatnonzero(columns[self.columns])
        if Cholesky.of(self.information[np.ix_(own, own)] + _NO_INFORMATION * np.eye(own.size)) is None:
            raise UnsupportedError(
                "The likelihood is not concave in the non-parallel slopes here, so the score test is not defined. "
                "Use the likelihood-ratio test."
            )
        if not (chosen := self.informed(columns)[0]).size:
            return Verdict(0.0, 0, 1.0)
        variance = self.information if self.variance is None else self.variance
        return quadratic_test(self.score[chosen], variance[np.ix_(chosen, chosen)], self.df, use_f=use_f)
