"""What the families for outcomes with no order share: an equation per level, each with all the columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import special

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families.base import Family, LogDerivatives, Parameter, Part
from statsmodels_agg.families.laws import LINKS, IntervalLaw
from statsmodels_agg.families.parameter_map import ParameterMap
from statsmodels_agg.families.surface import Covariates, Gradient, Surface, Tangent, Total, by_feature

Self = TypeVar("Self", bound="Nominal")


@dataclass(frozen=True, eq=False)
class Nominal(Family):
    """A family with a slope for each column in each equation."""

    intercept: int | None = None

    @cached_property
    def free(self) -> BoolArray:  # type: ignore[override]
        return np.ones(len(self.columns), dtype=bool)

    @cached_property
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

    def with_constant(self: Self) -> Self:
        return replace(self, columns=(*self.columns, ""), centre=np.append(self.centre, 0.0))

    def _binary_part(self, level: int, equation: int) -> Part:
        classes = (np.arange(len(self.levels)) == level).astype(np.int32)
        law = IntervalLaw(LINKS.index("logit"), classes, ~self.free, 0, self.centre)
        return Part(law, ParameterMap(np.append(self.slope_positions[equation], -1), self.size))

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
    def surface_width(self) -> int:
        return (len(self.equations) + 1) * len(self.columns)


class _NominalSurface(Surface):
    """P = softmax(g(u)) for the indices u."""

    def __init__(self, family: Nominal, theta: FloatArray, arrays: Covariates, offset: FloatArray | None) -> None:
        super().__init__(family, theta, arrays, offset)
        self.x = family.features(arrays[0])
        #: The first level that has an equation.
        self.first = len(family.levels) - len(family.equations)
        self.gain = None if self.first else special.expit(-self.u)
        #: P times g'(u), so that dP_k/du_j = [k = j] q_j - P_k q_j.
        self.q = self._gained(self.probabilities[self.first :])

    @cached_property
    def u(self) -> FloatArray:
        return self.family.indices(self.theta, self.arrays[0], self.offset).T

    @cached_property
    def px(self) -> FloatArray:
        return by_feature(self.probabilities, self.x)

    @cached_property
    def qx(self) -> FloatArray:
        return self.px[self.first * len(self.x) :] if self.gain is None else by_feature(self.q, self.x)

    def _gained(self, values: FloatArray) -> FloatArray:
        return values if self.gain is None else values * self.gain

    def _own(self, weights: FloatArray) -> FloatArray:
        """Return the weights of the levels that have equations."""
        return weights if weights.ndim == 1 else weights[self.first :]

    def _add_to_own(self, gradient: FloatArray, own: FloatArray) -> FloatArray:
        """Add to each level's gradient in its own equation."""
        gradient[self.first + np.arange(len(own))[:, None], self.family.slope_positions] += own
        return gradient

    def gradient(self, weights: FloatArray) -> FloatArray:
        return self._add_to_own(-(weights * self.probabilities) @ self.qx.T, (self._own(weights) * self.q) @ self.x.T)

    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        direct = self.q * dx.index_rates(self.slopes)
        rates = self.probabilities * -direct.sum(axis=0)
        rates[self.first :] += direct
        return rates

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        """The gradient is the derivative along dx of ([k = j] - P_k) * q_j * x, by the product rule."""
        rates = self.rates(dx, dz)
        q_rates = self._gained(rates[self.first :])
        if self.gain is not None:
            q_rates -= self.q * (1 - self.gain) * dx.index_rates(self.slopes)
        weighted, shares = weights * rates, weights * self.probabilities
        if weights.ndim == 1 and self.gain is None:
            # Here q is P, so one product serves both terms.
            pairs = (weighted @ self.px.T).reshape(len(rates), len(rates), -1)
            cross = (pairs + pairs.swapaxes(0, 1))[:, self.first :]
        else:
            cross = (weighted @ self.qx.T + shares @ by_feature(q_rates, self.x).T).reshape(len(rates), len(self.q), -1)
        for column, rate in zip(*dx, strict=True):
            cross[:, :, column] += shares @ self.q.T * rate if rate.size == 1 else shares @ (self.q * rate).T
        own = (self._own(weights) * q_rates) @ self.x.T
        own[:, dx.columns] += dx.weighted(self._own(weights) * self.q)
        return Total(weighted.sum(axis=1), self._add_to_own(-cross.reshape(len(rates), -1), own))

    def row_gradient(self, which: str, k: int) -> Gradient:
        positions = self.family.slope_positions
        if which == "linear":
            return self.index_gradient(k)
        if which == "binary" and self.gain is not None:
            return Gradient(positions[k], special.expit(self.u[k]) * self.gain[k] * self.x)
        by_index = -self.probabilities[k] * self.q
        if k >= self.first:
            # The other levels' sum keeps its digits where 1 - P would not.
            by_index[k - self.first] = self.q[k - self.first] * np.delete(self.probabilities, k, axis=0).sum(axis=0)
        return Gradient(positions.ravel(), by_feature(by_index, self.x))
