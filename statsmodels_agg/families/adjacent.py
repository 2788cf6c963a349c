"""The adjacent-category family."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families.base import LogDerivatives
from statsmodels_agg.families.laws import ThresholdLaw
from statsmodels_agg.families.ordered import Ordered


class AdjacentLaw(ThresholdLaw):
    """log P(k) / P(k + 1) = t_k."""

    kernel = "adjacent_pass"


@dataclass(frozen=True, eq=False)
class AdjacentCategory(Ordered):
    """log P(k + 1) / P(k) = x'beta_k + offset - cut_k."""

    key = effects_form = "adjacent"
    law = AdjacentLaw

    def null_cuts(self, level_totals: FloatArray) -> FloatArray:
        return -np.diff(np.log(level_totals))

    def shares(self, thresholds: FloatArray) -> FloatArray:
        return special.softmax(np.pad(-thresholds.cumsum(axis=0), ((1, 0), (0, 0))), axis=0)

    def log_derivatives(self, thresholds: FloatArray) -> LogDerivatives:
        """Threshold j is the natural parameter of [y <= j], so these are its residual and minus its covariances."""
        shares = self.shares(thresholds)
        below, above = shares[:-1].cumsum(axis=0), shares[:0:-1].cumsum(axis=0)[::-1]

        def second(along: FloatArray) -> FloatArray:
            later = np.pad((above * along)[:0:-1].cumsum(axis=0)[::-1], ((0, 1), (0, 0)))
            return -(above * (below * along).cumsum(axis=0) + below * later)[None]

        is_above = np.tri(len(shares), len(thresholds), -1, dtype=bool)[:, :, None]
        return LogDerivatives(np.where(is_above, -below, above), second)
