"""Tests that refer a quadratic form or a likelihood ratio to its distribution."""

from typing import NamedTuple

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.linalg import Cholesky


class Verdict(NamedTuple):
    """A statistic on the chi-squared scale, its degrees of freedom and its p-value.

    `reference` says where the p-value comes from. With "F" it is `fvalue` on `df` and `df_denom` degrees of freedom.
    """

    statistic: float
    df: int
    pvalue: float
    reference: str = "chi2"
    df_denom: float = np.nan

    @property
    def fvalue(self) -> float:
        """Hotelling's F, which is W(G - q) / (q(G - 1)) for q constraints and G groups."""
        return self.statistic * self.df_denom / (self.df * (self.df_denom + self.df - 1)) if self.df else np.nan


def chi_squared(statistic: float, df: int) -> Verdict:
    return Verdict(float(statistic), df, float(special.chdtrc(df, max(statistic, 0.0))) if df else np.nan)


def rejection_rate(df: int, noncentrality: float) -> float:
    """Return how often a 5% chi-squared test rejects when its statistic has this noncentrality."""
    return float(1 - special.chndtr(special.chdtri(df, 0.05), df, noncentrality))


def quadratic_test(
    deviation: FloatArray, covariance: FloatArray, covariance_df: float | None = None, *, use_f: bool = True
) -> Verdict:
    """Test that `deviation` has mean zero.

    `covariance_df` is `Covariance.df`. It bounds the number of constraints, and with `use_f` the p-value comes from F.
    """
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
    if covariance_df is None or not use_f:
        return chi_squared(statistic, df)
    verdict = Verdict(statistic, df, np.nan, "F", covariance_df - df + 1)
    return verdict._replace(pvalue=float(special.fdtrc(df, verdict.df_denom, verdict.fvalue)))
