"""What the families for outcomes with no order share: an equation per level, each with all the columns."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import special

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families.base import Family, LogDerivatives, Parameter, Part, layout_property
from statsmodels_agg.families.fused import FusedSurface
from statsmodels_agg.families.laws import LINKS, IntervalLaw
from statsmodels_agg.families.parameter_map import ParameterMap
from statsmodels_agg.families.surface import Covariates, Gradient, Surface, Tangent, by_feature

Self = TypeVar("Self", bound="Nominal")


@dataclass(frozen=True, eq=False)
class Nominal(Family):
    """A family with a slope for each column in each equation."""

    intercept: int | None = None

    @cached_property
    def free(self) -> BoolArray:  # type: ignore[override]
        return np.ones(len(self.columns), dtype=bool)

    @property
    def shape(self) -> Hashable:
        return type(self), self.columns, self.levels, self.intercept

    @layout_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(f"{column}[{level}]", "intercept" if j == self.intercept else "slope", j, k)
            for k, level in enumerate(self.equations)
            for j, column in enumerate(self.columns)
        )

    def with_columns(self: Self, keep: IntArray) -> Self:
        intercept = next((i for i, j in enumerate(keep) if j == self.intercept), None)
        columns = tuple(self.columns[j] for j in keep)
        return replace(self, columns=columns, centre=self.centre[keep], intercept=intercept)

    def _binary_part(self, level: int, equation: int) -> Part:
        classes = (np.arange(len(self.levels)) == level).astype(np.int32)
        law = IntervalLaw(LINKS.index("logit"), classes, ~self.free, 0, self.centre)
        return Part(law, self._binary_coefficients[equation])

    @layout_property
    def _binary_coefficients(self) -> tuple[ParameterMap, ...]:
        return tuple(ParameterMap(np.append(positions, -1), self.size) for positions in self.slope_positions)

    def _with_intercepts(self, intercepts: FloatArray) -> FloatArray:
        theta = np.zeros(self.size)
        if self.intercept is not None:
            theta[self.positions("intercept")] = intercepts - self.typical_offset
        return theta


@dataclass(frozen=True, eq=False)
class Normalised(Nominal):
    """A nominal family whose probabilities are softmax(g(u)) for the indices u.

    If the first level has no equation, its index is zero and g is the identity. Otherwise g is the log of the logistic.
    """

    def shares(self, thresholds: FloatArray) -> FloatArray:
        based = len(thresholds) < len(self.levels)
        logs = np.vstack([np.zeros(thresholds.shape[1]), thresholds]) if based else special.log_expit(thresholds)
        return special.softmax(logs, axis=0)

    def log_derivatives(self, thresholds: FloatArray) -> LogDerivatives:
        first = len(self.levels) - len(self.equations)
        shares = self.shares(thresholds)[first:]
        residuals = np.eye(len(self.levels))[:, first:, None] - shares
        gain = 1.0 if first else special.expit(-thresholds)

        def second(along: FloatArray) -> FloatArray:
            moves = gain * along
            common = -gain * shares * (moves - (shares * moves).sum(axis=0))
            return common[None] if first else common - residuals * (1 - gain) * moves

        return LogDerivatives(residuals * gain, second)

    def surface(self, theta: FloatArray, covariates: Covariates, offset: FloatArray | None) -> Surface:
        return _NominalSurface(self, theta, covariates, offset)

    @property
    def effects_form(self) -> str:
        return "softmax" if len(self.equations) < len(self.levels) else "one_vs_rest"

    @property
    def surface_width(self) -> int:
        return 4 * len(self.levels) + len(self.columns)


class _NominalSurface(FusedSurface):
    """P = softmax(g(u)) for the indices u."""

    @property
    def first(self) -> int:
        """The first level that has an equation."""
        return len(self.family.levels) - len(self.family.equations)

    @cached_property
    def x(self) -> FloatArray:
        return self.family.features(self.arrays[0])

    @cached_property
    def u(self) -> FloatArray:
        return self.family.indices(self.theta, self.arrays[0], self.offset).T

    @cached_property
    def q(self) -> FloatArray:
        """P times g'(u), so that dP_k/du_j = [k = j] q_j - P_k q_j."""
        return self.probabilities[1:] if self.first else self.probabilities * special.expit(-self.u)

    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        direct = self.q * dx.index_rates(self.slopes)
        rates = self.probabilities * -direct.sum(axis=0)
        rates[self.first :] += direct
        return rates

    def row_gradient(self, which: str, k: int) -> Gradient:
        positions = self.family.slope_positions
        if which == "linear":
            return self.index_gradient(k)
        if which == "binary" and not self.first:
            return Gradient(positions[k], special.expit(self.u[k]) * special.expit(-self.u[k]) * self.x)
        by_index = -self.probabilities[k] * self.q
        if k >= self.first:
            # The other levels' sum keeps its digits where 1 - P would not.
            by_index[k - self.first] = self.q[k - self.first] * np.delete(self.probabilities, k, axis=0).sum(axis=0)
        return Gradient(positions.ravel(), by_feature(by_index, self.x))
