"""Margins of the probability that the outcome lies in a range."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from statsmodels_agg.families import Cumulative
from statsmodels_agg.families.surface import Surface
from statsmodels_agg.results.effects.predictor import Predictor
from statsmodels_agg.results.effects.scenarios import Scenario


@dataclass(frozen=True, eq=False)
class RangePredictor(Predictor):
    """An interval regression as the ordered model that it is: its cuts are given, and log sigma is a scale effect."""

    @classmethod
    def of(cls, mean: Predictor, cuts: Any) -> "RangePredictor":
        """Split the outcome at `cuts`, which are in the units of the brackets."""
        limits, log = np.atleast_1d(np.asarray(cuts, dtype=float)), mean.schema.outcome.log
        if limits.ndim > 1 or not limits.size or not np.isfinite(limits).all() or (np.diff(limits) <= 0).any():
            raise ValueError(f"cuts needs finite numbers in increasing order, not {cuts!r}.")
        if log and limits[0] <= 0:
            raise ValueError("After log=True, cuts= is in the outcome's own units, so it must be positive.")
        shown, own = [f"{limit:,.10g}" for limit in limits], mean.family
        names = (f"below {shown[0]}", *(f"{lo} to {hi}" for lo, hi in pairwise(shown)), f"above {shown[-1]}")
        family = Cumulative(own.columns, names, own.centre, own.free, own.link, (*own.scale_columns, "sigma"))
        order = np.concatenate([own.slope_positions[0], own.positions("scale"), own.positions("sigma")])
        theta, jacobian = mean.theta[order], np.eye(order.size)[order]
        theta[-1], jacobian[-1] = np.log(theta[-1]), jacobian[-1] / theta[-1]
        covariance = np.pad(jacobian @ mean.covariance @ jacobian.T, (0, limits.size))
        theta = np.append(theta, np.log(limits) if log else limits)
        return cls(mean.schema, family, theta, covariance, mean.dataset, names)

    def surface(self, scenario: Scenario) -> Surface:
        (x, z), offset = scenario.arrays()
        ones = np.ones((len(x), 1))
        return self.family.surface(self.theta, (x, ones if z is None else np.hstack([z, ones])), offset)
