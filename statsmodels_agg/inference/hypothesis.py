"""Tests that refer a quadratic form or a likelihood ratio to its distribution."""

from typing import NamedTuple

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import Cholesky


class Verdict(NamedTuple):
    """A statistic on the chi-squared scale, its degrees of freedom and its p-value."""

    statistic: float
    df: int
    pvalue: float


def chi_squared(statistic: float, df: int) -> Verdict:
    return Verdict(float(statistic), df, float(special.chdtrc(df, max(statistic, 0.0))) if df else np.nan)


def rejection_rate(df: int, noncentrality: float) -> float:
    """Return how often a 5% chi-squared test rejects when its statistic has this noncentrality."""
    return float(1 - special.chndtr(special.chdtri(df, 0.05), df, noncentrality))


def as_f(statistic: float, df: int, covariance_df: float) -> tuple[float, float]:
    """Return Hotelling's F and its denominator degrees of freedom, for a covariance estimated from groups."""
    denominator = covariance_df - df + 1
    return statistic * denominator / (df * covariance_df), denominator


def quadratic_test(deviation: FloatArray, covariance: FloatArray, covariance_df: float | None = None) -> Verdict:
    """Test that `deviation` has mean zero. `covariance_df` is `Covariance.df`: with it, the p-value comes from F."""
    df = deviation.size
    factor = Cholesky.of(covariance)
    if covariance_df is not None and df > covariance_df:
        raise UnsupportedError(
            f"The test has {df} constraints, more than the covariance's rank: its groups give it {covariance_df:g}. "
            "Test fewer parameters at once."
        )
    if factor is None:
        raise UnsupportedError(
            f"The test has {df} constraints, more than the rank of their covariance. Some repeat others, or the "
            "data hold no information on them."
        )
    statistic = float(deviation @ factor.solve(deviation))
    if covariance_df is None:
        return chi_squared(statistic, df)
    f, denominator = as_f(statistic, df, covariance_df)
    return Verdict(statistic, df, float(special.fdtrc(df, denominator, f)))
