"""The continuation-ratio family."""

from dataclasses import dataclass

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import links
from statsmodels_agg.families.base import LogDerivatives
from statsmodels_agg.families.laws import ThresholdLaw
from statsmodels_agg.families.ordered import Ordered


class ContinuationLaw(ThresholdLaw):
    """P(class = k | class >= k) = F(t_k)."""

    kernel = "continuation_pass"


@dataclass(frozen=True, eq=False)
class ContinuationRatio(Ordered):
    """P(y = k | y >= k) = F(cut_k - x'beta_k - offset)."""

    key = effects_form = "continuation"
    law = ContinuationLaw

    def null_cuts(self, level_totals: FloatArray) -> FloatArray:
        return links.quantile(self.link, (level_totals / level_totals[::-1].cumsum()[::-1])[:-1])

    def shares(self, thresholds: FloatArray) -> FloatArray:
        stop, go_on, _, _ = links.values(self.link, thresholds)
        ones = np.ones(thresholds.shape[1])
        return np.vstack([ones, go_on.cumprod(axis=0)]) * np.vstack([stop, ones])

    def log_derivatives(self, thresholds: FloatArray) -> LogDerivatives:
        """A level stops at its own step, having gone on at each earlier one."""
        far, shape = np.full(thresholds.shape, np.inf), (len(self.levels), len(self.equations))
        stop = links.interval_derivatives(self.link, thresholds, -far)
        go_on = links.interval_derivatives(self.link, far, thresholds)
        own, earlier = np.eye(*shape)[:, :, None], np.tri(*shape, -1)[:, :, None]
        bends = own * stop.second + earlier * go_on.second
        return LogDerivatives(own * stop.first + earlier * go_on.first, lambda along: bends * along)
