"""The estimators on joint histograms of Whitaker, Beranger and Sisson (2021)."""

from collections.abc import Mapping
from typing import Any

from statsmodels_agg.kinds.histogram import Histogram, histogram
from statsmodels_agg.kinds.histogram.planning import EveryLevel
from statsmodels_agg.models.nominal import MultinomialLogit, OneVsRestLogit
from statsmodels_agg.models.paper import PaperEstimator


class SymbolicOvR(PaperEstimator, OneVsRestLogit):
    """The symbolic one-vs-rest model (SOvR, eq. 7): `OneVsRestLogit` on a histogram with uniform bins.

    It maximises the sum over levels k and bins b of s_kb [log <p_k>_b + sum over j != k of log <1 - p_j>_b]. It takes
    a ready `histogram`, or rows with that function's options; the bins are then of equal width by default.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import anes96
    >>> res = sma.SymbolicOvR.from_formula("vote ~ age + selfLR", anes96.load_pandas().data, bins=10).fit()
    >>> list(res.params.index)
    ['Intercept[1]', 'age[1]', 'selfLR[1]']
    """

    _summary, _builder = Histogram, histogram


class MixedSymbolicLogit(PaperEstimator, MultinomialLogit):
    """The mixed symbolic model (eq. 8): `MultinomialLogit` on uniform bins, and on the rows of thin ones.

    A bin with s_kb >= tau_k rows of level k adds s_kb log <P(k | x)>_b, and one with fewer adds log P(k | x) for each
    row. `min_count` is tau: a number for every level or a dict by level, and by default 2^D for D binned variables.
    The other options are those of `SymbolicOvR`. Treating the levels apart can invent effects, so there are no tests.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import anes96
    >>> res = sma.MixedSymbolicLogit.from_formula("PID ~ age + selfLR", anes96.load_pandas().data, bins=8).fit()
    >>> res.slopes.shape
    (3, 6)
    """

    _summary, _builder = Histogram, histogram

    @classmethod
    def _build(cls, formula: str, source: Any, min_count: Any = None, **options: Any) -> Histogram:
        by_level = min_count if isinstance(min_count, Mapping) else EveryLevel(min_count)
        return histogram(formula, source, min_count=by_level, **options)
