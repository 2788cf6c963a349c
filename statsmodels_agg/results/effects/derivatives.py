"""Analytic derivatives of the levels' probabilities, in the covariates and in theta, for the delta method.

Arrays here have a row per level or equation and a column per observation, so that sums over observations are matrix
products. Weights are a vector, or a matrix with a row per level.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design.schema import Arrays
from statsmodels_agg.families import Cumulative, Family, links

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


class Surface(ABC):
    """A family's probabilities around a block of observations."""

    def __init__(self, family: Family, theta: FloatArray, arrays: Arrays, offset: FloatArray | None) -> None:
        self.family, self.theta, self.arrays, self.offset = family, theta, arrays, offset
        self.slopes = theta[family.slope_positions]

    @staticmethod
    def of(family: Family, theta: FloatArray, arrays: Arrays, offset: FloatArray | None) -> "Surface":
        return (_Interval if isinstance(family, Cumulative) else _Softmax)(family, theta, arrays, offset)

    @staticmethod
    def block_rows(family: Family) -> int:
        """Return how many observations to take at a time."""
        m, p = family.slope_positions.shape
        # Each block also makes dense gradients, which must not outweigh its rows.
        return max(
            256,
            min(4 * family.size, _MAX_NUMBERS // family.size),
            _BLOCK_NUMBERS // (4 * m + p if isinstance(family, Cumulative) else (m + 1) * p),
        )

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

    def level(self, weights: FloatArray) -> Total:
        return Total(self.probabilities @ weights, self.gradient(weights))

    def log_level(self, weights: FloatArray) -> Total:
        return Total(np.log(self.probabilities) @ weights, self.gradient(weights / self.probabilities))

    def log_slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        """Return `slope` for the logarithm of the probabilities."""
        relative = weights / self.probabilities
        value, gradient = self.slope(relative, dx, dz)
        return Total(value, gradient - self.gradient(relative * (self.rates(dx, dz) / self.probabilities)))


class _Interval(Surface):
    """P(y = k) = F(t_k) - F(t_{k-1}), with t = (cut - x'beta - offset) * s and s = exp(-z'gamma)."""

    family: Cumulative

    def __init__(self, family: Family, theta: FloatArray, arrays: Arrays, offset: FloatArray | None) -> None:
        super().__init__(family, theta, arrays, offset)
        x, z = arrays
        scales = family.positions("scale")
        self.gamma = theta[scales]
        self.x = x - family.centre if family.centre.any() else x
        self.z = z if scales.size else None
        self.s = None if self.z is None else np.exp(-(self.z @ self.gamma))
        self.t = self.family.thresholds(theta, x, z, offset).T
        self.link = links.values(self.family.link, self.t)
        #: For each cut, the positions in theta of the cut, its slopes and gamma.
        self.positions = np.column_stack(
            [family.positions("cut"), family.slope_positions, np.tile(scales, (len(self.t), 1))]
        )

    @cached_property
    def valid(self) -> BoolArray | None:
        crossed = self.t[1:] < self.t[:-1]
        return np.asarray(~crossed.any(axis=0)) if crossed.any() else None

    def _scaled(self, values: FloatArray) -> FloatArray:
        return values if self.s is None else values * self.s

    def _chain(self, by_location: FloatArray, by_scale: FloatArray | None) -> FloatArray:
        """Sum derivatives in cut - x'beta and in -z'gamma into a gradient for each cut, laid out as `positions`."""
        blocks = [by_location.sum(axis=1, keepdims=True), -(by_location @ self.x)]
        return np.hstack(blocks if by_scale is None or self.z is None else [*blocks, -(by_scale @ self.z)])

    def _by_level(self, upper: FloatArray, lower: FloatArray) -> FloatArray:
        """Difference the gradients of F at each level's upper and lower cut."""
        cuts = np.arange(len(upper))[:, None]
        gradient = np.zeros((len(upper) + 1, self.family.size))
        gradient[cuts, self.positions] = upper
        gradient[cuts + 1, self.positions] -= lower
        return gradient

    def gradient(self, weights: FloatArray) -> FloatArray:
        def at_cuts(weights: FloatArray) -> FloatArray:
            density = weights * self.link.pdf
            return self._chain(self._scaled(density), None if self.z is None else density * self.t)

        sides = [at_cuts(side) for side in _sides(weights)]
        return self._by_level(sides[0], sides[-1])

    def _threshold_rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        rates = self._scaled(-dx.index_rates(self.slopes))
        return rates - self.t * dz.index_rates(self.gamma) if dz.columns.size else rates

    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        return np.diff(self.link.pdf * self._threshold_rates(dx, dz), axis=0, prepend=0.0, append=0.0)

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        rates = self._threshold_rates(dx, dz)
        values, gradients = zip(*(self._slope_at_cuts(side, rates, dx, dz) for side in _sides(weights)), strict=True)
        value = np.append(values[0], 0.0) - np.append(0.0, values[-1])
        return Total(value, self._by_level(gradients[0], gradients[-1]))

    def _slope_at_cuts(self, weights: FloatArray, rates: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        """Return the weighted sum of f(t) * rates at each cut, where rates = -s * dx'beta - t * dz'gamma."""
        density, bend = weights * self.link.pdf, weights * self.link.pdf_slope
        bend *= rates
        by_location = bend - density * dz.index_rates(self.gamma) if dz.columns.size else bend
        gradient = self._chain(self._scaled(by_location), None if self.z is None else bend * self.t + density * rates)
        along_x = -dx.weighted(self._scaled(density))
        gradient[:, 1 + dx.columns] += along_x
        value = (along_x * self.slopes[:, dx.columns]).sum(axis=1)
        if dz.columns.size:
            along_z = -dz.weighted(density * self.t)
            gradient[:, 1 + self.x.shape[1] + dz.columns] += along_z
            value += along_z @ self.gamma[dz.columns]
        return Total(value, gradient)

    def row_gradient(self, which: str, k: int) -> Gradient:
        if which == "linear":
            return Gradient(self.family.slope_positions[k], self.arrays.x.T)
        signs = {k: 1.0} if which == "cumprob" else {k: 1.0, k - 1: -1.0}
        cuts = [cut for cut in signs if 0 <= cut < len(self.t)]
        rows: list[FloatArray] = [np.empty((0, len(self.x)))]
        for cut in cuts:
            density = signs[cut] * self.link.pdf[cut]
            rows += [self._scaled(density)[None], -self._scaled(density) * self.x.T]
            rows += [] if self.z is None else [-density * self.t[cut] * self.z.T]
        return Gradient(self.positions[cuts].ravel(), np.vstack(rows))


def _sides(weights: FloatArray) -> list[FloatArray]:
    """Return the weights of the levels below and above each cut; one entry if they are the same."""
    return [weights] if weights.ndim == 1 else [weights[:-1], weights[1:]]


class _Softmax(Surface):
    """P = softmax(g(u)) for the indices u: g is the identity, or the log of the logistic for one-vs-rest."""

    def __init__(self, family: Family, theta: FloatArray, arrays: Arrays, offset: FloatArray | None) -> None:
        super().__init__(family, theta, arrays, offset)
        self.x = (arrays.x - family.centre if family.centre.any() else arrays.x).T
        #: The first level that has an equation.
        self.first = len(family.levels) - len(family.equations)
        self.gain = None if self.first else special.expit(-self.u)
        #: P times g'(u), so that dP_k/du_j = [k = j] q_j - P_k q_j.
        self.q = self._gained(self.probabilities[self.first :])

    @cached_property
    def u(self) -> FloatArray:
        return self.family.indices(self.theta, self.arrays.x, self.offset).T

    @cached_property
    def px(self) -> FloatArray:
        return _products(self.probabilities, self.x)

    @cached_property
    def qx(self) -> FloatArray:
        return self.px[self.first * len(self.x) :] if self.gain is None else _products(self.q, self.x)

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
            cross = (weighted @ self.qx.T + shares @ _products(q_rates, self.x).T).reshape(len(rates), len(self.q), -1)
        for column, rate in zip(*dx, strict=True):
            cross[:, :, column] += shares @ self.q.T * rate if rate.size == 1 else shares @ (self.q * rate).T
        own = (self._own(weights) * q_rates) @ self.x.T
        own[:, dx.columns] += dx.weighted(self._own(weights) * self.q)
        return Total(weighted.sum(axis=1), self._add_to_own(-cross.reshape(len(rates), -1), own))

    def row_gradient(self, which: str, k: int) -> Gradient:
        positions = self.family.slope_positions
        if which == "linear":
            return Gradient(positions[k], self.x)
        if which == "binary" and self.gain is not None:
            return Gradient(positions[k], special.expit(self.u[k]) * self.gain[k] * self.x)
        by_index = -self.probabilities[k] * self.q
        if k >= self.first:
            # The other levels' sum keeps its digits where 1 - P would not.
            by_index[k - self.first] = self.q[k - self.first] * np.delete(self.probabilities, k, axis=0).sum(axis=0)
        return Gradient(positions.ravel(), _products(by_index, self.x))


def _products(by_equation: FloatArray, x: FloatArray) -> FloatArray:
    """Multiply each equation's row by each column of the design, in the order of a nominal family's theta."""
    return np.multiply(by_equation[:, None], x, order="C").reshape(len(by_equation) * len(x), x.shape[1])
