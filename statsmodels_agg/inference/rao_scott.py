"""A score test that allows for clusters and weights without inverting their covariance.

That covariance is singular when the constraints outnumber the clusters, and erratic when a level is thin. So the scores
are standardised by the variance that the null model gives them, and the design supplies only three moments of their
sum of squares Q, in the manner of Rao & Scott (1984). With u_g the total of unit g, Q is the sum of |u_g|^2, which is
the design's estimate of its mean, plus the sum of u_g'u_h over different units. The second sum has mean zero however
skewed the scores are, and it alone sets the spread.
"""

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.inference.hypothesis import Verdict

#: A dummy that is absent from a thin level leaves scores that are all small and of one sign, whose own spread would
#: make that likely event look impossible. So a spread below this share of the model's is believed only as far as the
#: model's own p-value, divided by the second figure, agrees.
_LEAST_SPREAD, _LENIENCE = 0.5, 3.0


def rao_scott_test(score: FloatArray, variance: FloatArray, df: float | None, totals: FloatArray | None) -> Verdict:
    """Test scores whose variance under the null model is the identity.

    Parameters
    ----------
    variance, df
        The sampling design's variance of the scores, with its degrees of freedom.
    totals : float matrix or None
        A row of scores for each independent unit. Without it they are taken to be normal.
    """
    traces = normal_traces(variance / variance.trace(), df) if totals is None else cross_traces(totals)
    return moment_test(score, float(variance.trace()), df, *traces)


def few_rows_test(score: FloatArray, within: float, kurtosis: float) -> Verdict:
    """Test scores that rest on so few rows that, divided by their own squares, they could never be significant.

    The model supplies the mean of those squares and their variance, the `kurtosis`. The design supplies only what the
    products of different rows `within` its clusters add to the mean. The reference is the multiple of F with that
    mean and variance.
    """
    q = score.size
    statistic, df = float(score @ score) * q / (q + max(within, 0.0)), 4 + 2 * q * (q + 2) / kurtosis
    return Verdict(statistic, q, float(special.fdtrc(q, df, statistic / q * df / (df - 2))), "rao-scott")


def moment_test(score: FloatArray, mean: float, df: float | None, second: float, third: float) -> Verdict:
    """Finish `rao_scott_test` from the variance's trace, and those of its square and cube at a trace of one."""
    q, total = score.size, float(score @ score)
    second = max(second, 1e-12)
    shape = float(np.clip(second**3 / max(third, 1e-12) ** 2, 1, q))

    def tail(spread: float) -> float:
        if df is None:
            return special.chdtrc(shape, shape * max(1 + (total - mean) / np.sqrt(spread * shape), 0.0))
        # The spread is estimated too. F allows for that in full only when there is one constraint.
        spread *= 1 + 2 * (1 - 1 / shape) / df
        return special.fdtrc(shape, shape * df, max(1 + (total - mean) / np.sqrt(spread * shape), 0.0))

    spread = second * mean**2
    pvalue = max(tail(spread), min(special.chdtrc(q, total) / _LENIENCE, tail(max(spread, _LEAST_SPREAD * q))))
    return Verdict(total * q / mean, q, float(pvalue), "rao-scott")


def cross_traces(totals: FloatArray) -> tuple[float, float]:
    """Estimate the traces of the square and cube of the scores' variance, scaled to trace one, from unlike units."""
    totals = totals / np.linalg.norm(totals)
    count, own = len(totals), np.square(totals).sum(axis=1)
    if count <= totals.shape[1]:
        products = totals @ totals.T - np.diag(own)
        second, third = np.square(products).sum(), (products @ products * products).sum()
    else:
        outer = totals.T @ totals
        second = np.square(outer).sum() - own @ own
        third = (outer @ outer * outer).sum() - 3 * own @ (totals @ outer * totals).sum(axis=1) + 2 * (own**3).sum()
    return float(second * count / (count - 1)), float(third * count**2 / ((count - 1) * max(count - 2, 1)))


def normal_traces(variance: FloatArray, df: float | None) -> tuple[float, float]:
    """The same from a Wishart matrix of trace one; the second figure gives Satterthwaite's shape."""
    second = float(np.square(variance).sum())
    if df is not None:
        second = max(df * (df * second - 1) / ((df - 1) * (df + 2)), 1 / len(variance))
    return second, second**2
