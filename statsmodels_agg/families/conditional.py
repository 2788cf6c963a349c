"""The cumulative logit once its cuts have been conditioned away with the groups' effects."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.base import Part
from statsmodels_agg.families.laws import LINKS, IntervalLaw
from statsmodels_agg.families.ordered import Ordered
from statsmodels_agg.families.parameter_map import ParameterMap

UNIDENTIFIED = (
    "Conditioning removes the cuts with the groups' effects, so feologit determines no cuts, probabilities or marginal "
    "effects. Report odds_ratios(), or absorb the effects: ologit('y ~ x | group', ...)."
)


@dataclass(frozen=True, eq=False)
class ConditionalLogit(Ordered):
    """A binary logit of y > k at each cut, with slopes alone (Baetschmann, Staub & Winkelmann 2015)."""

    key = "conditional"
    cumulative = True
    can_cross = False

    @cached_property
    def _pattern(self) -> FloatArray:
        return np.zeros((len(self.equations), 0))

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        levels, common, logit = np.arange(len(self.levels)), np.zeros_like(self.free), LINKS.index("logit")
        return tuple(
            Part(
                IntervalLaw(logit, (levels > k).astype(np.int32), common, 0, self.centre), ParameterMap(own, self.size)
            )
            for k, own in enumerate(self.slope_positions)
        )

    @property
    def is_likelihood(self) -> bool:
        return len(self.levels) == 2

    def start(self, level_totals: FloatArray) -> FloatArray:
        return np.zeros(self.size)

    def _unidentified(self, *args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(UNIDENTIFIED)

    cuts = null_cuts = shares = log_derivatives = surface = _unidentified
