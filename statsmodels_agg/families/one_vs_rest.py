"""The one-vs-rest family."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families.base import Family, Part
from statsmodels_agg.families.nominal import Normalised


@dataclass(frozen=True, eq=False)
class OneVsRest(Normalised):
    """logit P(y = k) = x'beta_k + offset for each level; with two levels, for the second alone."""

    key = "ovr"
    predictions = ("prob", "linear", "binary")

    @property
    def equations(self) -> tuple[str, ...]:
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        first = len(self.levels) - len(self.equations)
        return tuple(self._binary_part(first + k, k) for k in range(len(self.equations)))

    @property
    def is_likelihood(self) -> bool:
        return len(self.levels) == 2

    @property
    def likelihoods(self) -> tuple[tuple[Family, IntArray], ...]:
        binary = replace(self, levels=("rest", "one"))
        return tuple((binary, positions) for positions in self.slope_positions)

    def start(self, level_totals: FloatArray) -> FloatArray:
        return self._with_intercepts(special.logit(level_totals / level_totals.sum())[-len(self.equations) :])

    def predict(
        self, which: str, theta: FloatArray, x: FloatArray, z: FloatArray | None, offset: FloatArray | None
    ) -> FloatArray:
        """Return also, as "binary", each level's probability against the rest; those need not sum to one."""
        if which != "binary":
            return super().predict(which, theta, x, z, offset)
        index = self.indices(theta, x, offset)
        return special.expit(np.column_stack([-index, index]) if len(self.levels) == 2 else index)
