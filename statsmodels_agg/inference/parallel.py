"""Wald and score tests that columns have the same slope at every cut."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import Cholesky, diagonal_scale, inverse
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import Covariance, Meat
from statsmodels_agg.inference.hypothesis import Verdict, quadratic_test

#: A departure that keeps less than this share of its information, given the rest, has none of its own.
_NO_INFORMATION = 1e-9


def wald_test(family: Family, theta: FloatArray, covariance: Covariance, columns: BoolArray) -> Verdict:
    """Test the differences between neighbouring cuts' slopes of `columns`, which are free in `family`."""
    positions = family.slope_positions[:, columns]
    upper, lower = positions[1:].ravel(), positions[:-1].ravel()
    differences = covariance.matrix[upper] - covariance.matrix[lower]
    return quadratic_test(theta[upper] - theta[lower], differences[:, upper] - differences[:, lower], covariance.df)


@dataclass(frozen=True, eq=False)
class Departures:
    """The scores for departures from parallel slopes, net of the null model's own parameters (Boos 1992).

    Attributes
    ----------
    columns : int array
        The column of x behind each departure.
    information : float matrix
        Their net information, as a share of the gross.
    """

    columns: IntArray
    score: FloatArray
    information: FloatArray
    variance: FloatArray
    df: float | None

    @classmethod
    def of(cls, null: Family, free: Family, score: FloatArray, hessian: FloatArray, meat: Meat | None) -> "Departures":
        """Project the derivatives of the `free` family, taken at the `null` family's estimate."""
        source = null.with_free(free.free, np.arange(null.size, dtype=float))[1].astype(np.intp)
        embedding = np.eye(null.size)[source]
        tested = np.flatnonzero(free.free & ~null.free)
        positions = free.slope_positions[1:, tested].ravel()
        cross = -hessian @ embedding
        projection = np.eye(free.size)[positions] - cross[positions] @ inverse(embedding.T @ cross) @ embedding.T
        projection /= diagonal_scale(hessian)[positions, None]
        information = projection @ -hessian @ projection.T
        variance = information if meat is None else projection @ meat.matrix @ projection.T
        columns = np.tile(tested, len(free.equations) - 1)
        return cls(columns, projection @ score, information, variance, None if meat is None else meat.df)

    def test(self, columns: BoolArray) -> Verdict:
        """Test these columns' departures. Those on which the data are silent do not count in the degrees of freedom."""
        chosen = np.flatnonzero(columns[self.columns])
        information = self.information[np.ix_(chosen, chosen)]
        if Cholesky.of(information + _NO_INFORMATION * np.eye(chosen.size)) is None:
            raise UnsupportedError(
                "The likelihood is not concave in the non-parallel slopes here, so the score test is not defined. "
                "Use the likelihood-ratio test."
            )
        _, pivots, rank, _ = lapack.dpstrf(information, tol=_NO_INFORMATION)
        if information.diagonal().max() <= _NO_INFORMATION:
            return Verdict(0.0, 0, 1.0)
        chosen = chosen[pivots[:rank] - 1]
        return quadratic_test(self.score[chosen], self.variance[np.ix_(chosen, chosen)], self.df)
