"""Rubin's rules for multiple imputation, and the joint test D1."""

from typing import NamedTuple

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.estimation.linalg import Cholesky
from statsmodels_agg.inference.hypothesis import Verdict, quadratic_test


class Pooled(NamedTuple):
    """Estimates by Rubin's rules. `share` is the part of their `variance` that comes from the missing values."""

    estimate: FloatArray
    variance: FloatArray
    share: FloatArray
    df: FloatArray

    @property
    def fmi(self) -> FloatArray:
        """The fraction of missing information."""
        return self.share + 2 * (1 - self.share) / (self.df + 3)


def rubin(estimates: FloatArray, variances: FloatArray, complete_df: float) -> Pooled:
    """Pool along the first axis."""
    m = len(estimates)
    between = (1 + 1 / m) * np.var(estimates - estimates[0], axis=0, ddof=1)
    total = np.mean(variances, axis=0) + between
    share = between / np.where(total == 0, 1.0, total)
    return Pooled(np.mean(estimates, axis=0), total, share, barnard_rubin(share, m, complete_df))


def barnard_rubin(share: FloatArray, m: int, complete_df: float) -> FloatArray:
    """Return the degrees of freedom of Barnard & Rubin (1999), given `Pooled.share`."""
    # An estimate with no variance within imputations uses up none of the complete data's.
    alone = share > 1 - 1e-12
    observed = np.where(alone, np.inf, _adjusted(complete_df) * np.where(alone, 1.0, 1 - share))
    with np.errstate(divide="ignore"):
        return 1 / (share**2 / (m - 1) + 1 / observed)


def _adjusted(df: float) -> float:
    return df * (df + 1) / (df + 3) if np.isfinite(df) else np.inf


def between_root(estimates: FloatArray) -> FloatArray:
    """Return R such that RR' is what imputation adds to the covariance, from a row of estimates per imputation."""
    m, shifted = len(estimates), estimates - estimates[0]
    return (shifted - shifted.mean(axis=0)).T * np.sqrt((1 + 1 / m) / (m - 1))


class PooledVerdict(Verdict):
    """A pooled test, whose statistic is `df` times its F."""

    @property
    def fvalue(self) -> float:
        return self.statistic / self.df if self.df else np.nan


def d1_test(
    deviation: FloatArray,
    within: FloatArray,
    spread: FloatArray,
    complete_df: float,
    *,
    grouped: bool = False,
    rank: int | None = None,
) -> Verdict:
    """Test that a pooled vector is zero, given its `between_root` (Li, Raghunathan & Rubin 1991).

    If the covariance `within` is `grouped`, it rests on `complete_df` clusters or units, and Hotelling's correction
    applies as for one fit. `rank` is the number of constraints, if the vector is known to lie in fewer dimensions.
    """
    m, k = spread.shape[1], rank or deviation.size
    statistic = quadratic_test(deviation, within, complete_df if grouped else None).statistic
    factor = Cholesky.of(within)
    assert factor is not None
    increase = sum(float(column @ factor.solve(column)) for column in spread.T) / k
    if grouped:
        shrinkage, complete_df = 1 - (k - 1) / complete_df, complete_df - k + 1
        statistic, increase = statistic * shrinkage, increase * shrinkage
    statistic, df = statistic / (1 + increase), _denominator_df(increase, k, m, complete_df)
    if not np.isfinite(df):
        return PooledVerdict(statistic, k, float(special.chdtrc(k, statistic)))
    return PooledVerdict(statistic, k, float(special.fdtrc(k, df, statistic / k)), "F", df)


def _denominator_df(increase: float, k: int, m: int, complete_df: float) -> float:
    """Return Reiter's (2007) degrees of freedom, or Barnard and Rubin's form where his do not exist.

    One constraint always gets the latter, so that its test agrees with its t statistic.
    """
    t, v, share = k * (m - 1), _adjusted(complete_df), increase / (1 + increase)
    if k == 1 or t <= 4:
        inverse = 2 * share**2 / (t * (1 + 1 / k)) + (1 + increase) / v
        return 1 / inverse if inverse else np.inf
    a = increase * t / (t - 2)
    large = (a / (1 + a)) ** 2 / (t - 4)
    if not np.isfinite(v):
        return 4 + 1 / large if large else np.inf
    c1, c2 = v - 2 * (1 + a), v - 4 * (1 + a)
    if c2 <= 0:
        return 1 / (large / (1 + 4 * large) + (1 + increase) / v)
    terms = 8 * c1 / ((1 + a) * c2**2) + 4 / ((1 + a) * c2) + 4 / (c1 * c2) + 16 * c1 / c2**3 + 8 / c2**2
    return 4 + 1 / (1 / c2 + large * c1 / c2 + a**2 * terms / (t - 4))
