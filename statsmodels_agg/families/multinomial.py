"""The multinomial family."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families.base import Part
from statsmodels_agg.families.laws import SoftmaxLaw
from statsmodels_agg.families.nominal import Normalised
from statsmodels_agg.families.parameter_map import ParameterMap


@dataclass(frozen=True, eq=False)
class Multinomial(Normalised):
    """log P(k) / P(first level) = x'beta_k + offset."""

    key = "multinomial"
    has_base_level = True

    @property
    def equations(self) -> tuple[str, ...]:
        return self.levels[1:]

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        if len(self.levels) == 2:
            return (self._binary_part(1, 0),)
        return (Part(SoftmaxLaw(len(self.levels), self.centre), ParameterMap.identity(self.size)),)

    def start(self, level_totals: FloatArray) -> FloatArray:
        return self._with_intercepts(np.log(level_totals[1:] / level_totals[0]))
