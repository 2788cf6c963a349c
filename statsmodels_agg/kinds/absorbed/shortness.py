"""How little the groups say about their own effects, and how much bias the correction therefore leaves.

The constants are an envelope of simulations, some of which are in benchmarks/panel.py.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statsmodels_agg._groups import any_of_each, totals_by
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.estimation.absorbed import AbsorbedEstimate
from statsmodels_agg.likelihood.absorbed import AbsorbedRows

#: Where the bias is a share r of the estimates, its correction leaves up to a r + b r ** 3 of it. These are a and b.
#: Other links than the logit leave more.
_REMAINING, _BY_LINK = (0.3, 4.0), {"logit": 1.0, "cauchit": 3.0}
#: The slopes' own share counts for this much, since it is large where one row holds a group's variation in x.
_SLOPES_SHARE = 0.8
#: The share that remains for each share of groups that stay at one middle level.
_BY_STAYING = 1.6
#: The same for groups that leave the lowest level only once, and the highest. It is small in an exponential tail.
_BY_LEAVING_ONCE = {"probit": (0.75, 0.75), "cloglog": (1.0, 0.2), "loglog": (0.2, 1.0), "cauchit": (2.2, 2.2)}


@dataclass(frozen=True, eq=False)
class Shortness:
    """The groups of the leading factor, in data of `nobs` observations."""

    data: AbsorbedRows
    nobs: float
    n_levels: int

    def _totals(self, values: FloatArray) -> FloatArray:
        return totals_by(self.data.layout.leading, values, self.data.layout.n_leading)

    @cached_property
    def leverage(self) -> float:
        """About the share of a group's information that one of its observations holds: 1/T in a panel of T waves."""
        weights, sampling = self.data.rows.unit_weights, self.data.sampling_weights
        totals = self._totals(weights)
        squares = totals if sampling is None else self._totals(weights * sampling)
        return float(np.mean(squares / totals**2) + (self.data.rank - self.data.layout.n_leading) / self.nobs)

    @cached_property
    def staying(self) -> float:
        """The share of groups that stay at one middle level. Only the covariates keep such a group's cuts together."""
        if self.n_levels < 3:
            return 0.0
        y, layout = self.data.rows.y, self.data.layout
        differs = y != any_of_each(layout.leading, y, layout.n_leading).take(layout.leading)
        return float(np.mean(self._totals(differs.astype(float)) == 0))

    @cached_property
    def leaving_once(self) -> FloatArray:
        """The shares of groups with one observation above the lowest level, and with one below the highest."""
        rows, sampling = self.data.rows, self.data.sampling_weights
        counts = rows.unit_weights if sampling is None else rows.unit_weights / sampling
        return np.array([np.mean(self._totals(counts * (rows.y != end)) < 1.5) for end in (0, self.n_levels - 1)])

    def remaining_share(self, estimate: AbsorbedEstimate) -> float:
        """Return the share of its first-order bias that a corrected estimate may still have."""
        family = estimate.objective.family
        assert estimate.bias is not None
        bias, slopes = ((own / estimate.errors)[family.positions("slope")] for own in (estimate.bias, estimate.theta))
        of_slopes = np.sqrt(bias @ bias / (np.square(slopes + bias).sum() + 10 * family.size))
        share = max(estimate.share, self.leverage, _SLOPES_SHARE * of_slopes)
        by_end = _BY_LEAVING_ONCE.get(family.link)
        return max(
            _BY_LINK.get(family.link, 1.3) * share * (_REMAINING[0] + _REMAINING[1] * share**2),
            _BY_STAYING * self.staying,
            0.0 if by_end is None else float(np.max(by_end * self.leaving_once)),
        )

    def remaining_bias(self, estimate: AbsorbedEstimate) -> FloatArray:
        """Return the bias that a corrected estimate may still have."""
        assert estimate.bias is not None
        bias = estimate.bias
        if estimate.objective.family.link == "cauchit":
            # Its first-order terms can cancel where the later ones are large.
            usual = 2 * self.leverage * estimate.theta
            bias = np.where(np.abs(bias) < np.abs(usual), usual, bias)
        return self.remaining_share(estimate) * bias
