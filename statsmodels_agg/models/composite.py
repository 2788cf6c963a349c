"""The estimator on marginal histograms of Whitaker, Beranger and Sisson (2021)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from statsmodels_agg.kinds.composite import MarginalHistograms, marginal_histograms
from statsmodels_agg.models.nominal import OneVsRestLogit
from statsmodels_agg.models.paper import PaperEstimator


class CompositeOvR(PaperEstimator, OneVsRestLogit):
    """The symbolic composite one-vs-rest model: `OneVsRestLogit` on uniform marginal histograms, rescaled.

    In each margin, P(y = k | x_I) = expit(m / sqrt(1 + 3 s² / pi²)), where m and s² are the mean and the variance of
    x'beta_k given x_I. It takes ready `marginal_histograms`, or rows with that function's options; the bins are then
    of equal width by default. It classifies well, but its slopes are biased: for inference use `OneVsRestLogit`.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import anes96
    >>> res = sma.CompositeOvR.from_formula("vote ~ age + selfLR", anes96.load_pandas().data, bins=10).fit()
    >>> list(res.params.index)
    ['Intercept[1]', 'age[1]', 'selfLR[1]']
    """

    _summary, _builder = MarginalHistograms, marginal_histograms
    _settings: ClassVar[Mapping[str, Any]] = {"within": "uniform", "omitted": "rescale"}
