"""Analytic derivatives of the levels' probabilities, in the covariates and in theta, for the delta method.

Arrays here have a row per level or equation and a column per observation, so that sums over observations are matrix
products. Weights are a vector, or a matrix with a row per level.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.parameter_map import ParameterMap

if TYPE_CHECKING:
    from statsmodels_agg.families.base import Family, LogDerivatives

#: The matrices x and z.
Covariates: TypeAlias = tuple[FloatArray, FloatArray | None]

#: Numbers in a block's largest temporaries, few enough to stay in cache and many enough to hide Python.
_BLOCK_NUMBERS = 1 << 20
_MAX_NUMBERS = 1 << 22


class Tangent(NamedTuple):
    """The derivative of some columns of a design: a row each, of length one where it is the same for all rows."""

    columns: IntArray
    rates: FloatArray

    def weighted(self, weights: FloatArray) -> FloatArray:
        """Return each column's total under each row of weights."""
        return (weights.sum(axis=1, keepdims=True) if self.rates.shape[1] == 1 else weights) @ self.rates.T

    def index_rates(self, coefficients: FloatArray) -> FloatArray:
        return np.dot(coefficients[..., self.columns], self.rates)


class Total(NamedTuple):
    """A weighted sum for each level, and its gradient in theta as a row."""

    value: FloatArray
    gradient: FloatArray


class Gradient(NamedTuple):
    """The gradient of one output on each observation, over the `positions` in theta that it depends on."""

    positions: IntArray
    rows: FloatArray

    @classmethod
    def through(cls, coefficients: ParameterMap, rows: FloatArray) -> "Gradient":
        """Return the gradient in theta, given that in some coefficients."""
        return cls(coefficients.used, coefficients.pull_used(rows.T).T)


class Surface(ABC):
    """A family's probabilities around a block of observations."""

    def __init__(self, family: "Family", theta: FloatArray, arrays: Covariates, offset: FloatArray | None) -> None:
        self.family, self.theta, self.arrays, self.offset = family, theta, arrays, offset
        self.slopes = theta[family.slope_positions]

    @staticmethod
    def block_rows(family: "Family", *, by_row: bool = False) -> int:
        """Return how many observations to take at a time; `by_row` if each one's `rates` are needed too."""
        fused = family.effects_form and not (by_row or family.scale_columns or family.can_cross)
        width = len(family.columns) + 1 if fused else family.surface_width
        # Each block also makes dense gradients, which must not outweigh its rows.
        return max(256, min(4 * family.size, _MAX_NUMBERS // family.size), _BLOCK_NUMBERS // width)

    @cached_property
    def probabilities(self) -> FloatArray:
        """P(y = k), with ones in place of NaN where the curves cross, since those observations get no weight."""
        probabilities = self.family.probabilities(self.theta, *self.arrays, self.offset).T
        return probabilities if self.valid is None else np.where(self.valid, probabilities, 1.0)

    @property
    def valid(self) -> BoolArray | None:
        """Where the curves do not cross; None if they cross nowhere."""
        return None

    @abstractmethod
    def gradient(self, weights: FloatArray) -> FloatArray:
        """Return the gradient of each level's weighted sum of probabilities."""

    @abstractmethod
    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        """Return the derivative of each probability as x and z move along these tangents."""

    @abstractmethod
    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        """Return the weighted sum of `rates`."""

    @abstractmethod
    def row_gradient(self, which: str, k: int) -> Gradient:
        """Return the gradient of column k of a prediction; `which` is as for `predict`."""

    def index_gradient(self, k: int) -> Gradient:
        """Return the gradient of equation k's linear prediction, of which a cut is no part."""
        x = self.arrays[0]
        return Gradient(self.family.slope_positions[k], (x if self.family.ordered else self.family.centred(x)).T)

    def level(self, weights: FloatArray) -> Total:
        return Total(self.probabilities @ weights, self.gradient(weights))

    def slope_each(self, weights: FloatArray, tangents: Iterable[tuple[Tangent, Tangent]]) -> Iterator[Total]:
        """Yield the `slope` along each pair of tangents."""
        return (self.slope(weights, *pair) for pair in tangents)

    def log_level(self, weights: FloatArray) -> Total:
        return Total(np.log(self.probabilities) @ weights, self.gradient(weights / self.probabilities))

    def log_slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        """Return `slope` for the logarithm of the probabilities."""
        relative = weights / self.probabilities
        value, gradient = self.slope(relative, dx, dz)
        return Total(value, gradient - self.gradient(relative * (self.rates(dx, dz) / self.probabilities)))


class GeneralSurface(Surface):
    """The surface of any family with no scale effects, from its `log_derivatives` by the chain rule."""

    def __init__(self, family: "Family", theta: FloatArray, arrays: Covariates, offset: FloatArray | None) -> None:
        if family.scale_columns:
            raise UnsupportedError(f"The {family.key} family gives no derivatives for its scale effects.")
        super().__init__(family, theta, arrays, offset)

    @cached_property
    def features(self) -> FloatArray:
        return self.family.features(self.arrays[0])

    @cached_property
    def logs(self) -> "LogDerivatives":
        return self.family.log_derivatives(self.family.thresholds(self.theta, *self.arrays, self.offset).T)

    def _total(self, by_threshold: FloatArray, features: FloatArray) -> FloatArray:
        """Sum each level's derivatives in the thresholds times its own weighted features, as a gradient in theta."""
        sums = by_threshold @ features.swapaxes(1, 2)
        return self.family.by_equation.pull(sums.reshape(len(sums), -1))

    def gradient(self, weights: FloatArray) -> FloatArray:
        return self._total(self.logs.first, (weights * self.probabilities)[:, None] * self.features)

    def _threshold_rates(self, dx: Tangent) -> FloatArray:
        return np.broadcast_to(self.family.sign * dx.index_rates(self.slopes), self.logs.first.shape[1:])

    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        return self.probabilities * np.einsum("kjn,jn->kn", self.logs.first, self._threshold_rates(dx))

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        """The gradient is the derivative along dx of P * dlogP * features, by the product rule."""
        rates, shares = weights * self.rates(dx, dz), (weights * self.probabilities)[:, None]
        moved = rates[:, None] * self.features
        moved[:, len(self.features) - self.slopes.shape[1] + dx.columns] += self.family.sign * shares * dx.rates
        bend = self._total(self.logs.second(self._threshold_rates(dx)), shares * self.features)
        return Total(rates.sum(axis=1), self._total(self.logs.first, moved) + bend)

    def row_gradient(self, which: str, k: int) -> Gradient:
        if which == "linear":
            return self.index_gradient(k)

        def summed(levels: slice) -> FloatArray:
            return np.einsum("kn,kjn->jn", self.probabilities[levels], self.logs.first[levels])

        if which == "cumprob":
            # The smaller side keeps its digits.
            low = self.probabilities[: k + 1].sum(axis=0) < 0.5
            by_threshold = np.where(low, summed(slice(k + 1)), -summed(slice(k + 1, None)))
        else:
            by_threshold = summed(slice(k, k + 1))
        return Gradient.through(self.family.by_equation, by_feature(by_threshold, self.features))


def by_feature(by_equation: FloatArray, features: FloatArray) -> FloatArray:
    """Multiply each equation's row by each feature's, in the order of `Family.by_equation`."""
    products = np.multiply(by_equation[:, None], features, order="C")
    return products.reshape(len(by_equation) * len(features), features.shape[1])
