"""The cumulative family: proportional odds and its relatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families import links
from statsmodels_agg.families.base import LogDerivatives
from statsmodels_agg.families.fused import FusedSurface
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.families.ordered import Ordered
from statsmodels_agg.families.surface import Covariates, Gradient, Surface, Tangent, Total


@dataclass(frozen=True, eq=False)
class Cumulative(Ordered):
    """P(y <= k) = F((cut_k - x'beta_k - offset) / exp(z'gamma))."""

    key = effects_form = "cumulative"
    cumulative = True
    law = IntervalLaw

    def null_cuts(self, level_totals: FloatArray) -> FloatArray:
        return links.quantile(self.link, level_totals[:-1].cumsum() / level_totals.sum())

    def shares(self, thresholds: FloatArray) -> FloatArray:
        return links.level_probabilities(self.link, thresholds.T).T

    def log_derivatives(self, thresholds: FloatArray) -> LogDerivatives:
        far = np.full((1, thresholds.shape[1]), np.inf)
        ends = links.interval_derivatives(self.link, np.vstack([thresholds, far]), np.vstack([-far, thresholds]))

        def second(along: FloatArray) -> FloatArray:
            a, b = np.pad(along, ((0, 1), (0, 0))), np.pad(along, ((1, 0), (0, 0)))
            return _at_own_cuts(ends.daa * a + ends.dab * b, ends.dab * a + ends.dbb * b)

        return LogDerivatives(_at_own_cuts(ends.da, ends.db), second)

    def surface(self, theta: FloatArray, covariates: Covariates, offset: FloatArray | None) -> Surface:
        return (_CumulativeSurface if self.scale_columns else _FusedCumulativeSurface)(self, theta, covariates, offset)

    @property
    def surface_width(self) -> int:
        return 4 * len(self.equations) + len(self.columns)


def _at_own_cuts(upper: FloatArray, lower: FloatArray) -> FloatArray:
    """Lay out each level's derivatives in its upper and lower threshold by level, equation and row."""
    cuts = np.arange(len(upper) - 1)
    table = np.zeros((len(upper), cuts.size, upper.shape[1]))
    table[cuts, cuts], table[cuts + 1, cuts] = upper[:-1], lower[1:]
    return table


class _CumulativeSurface(Surface):
    """P(y = k) = F(t_k) - F(t_{k-1}), with t = (cut - x'beta - offset) * s and s = exp(-z'gamma)."""

    family: Cumulative

    def __init__(self, family: Cumulative, theta: FloatArray, arrays: Covariates, offset: FloatArray | None) -> None:
        super().__init__(family, theta, arrays, offset)
        self.z = arrays[1] if family.scale_columns else None
        self.gamma = np.empty(0) if self.z is None else theta[family.positions("scale")]
        self.s = None if self.z is None else np.exp(-(self.z @ self.gamma))

    @cached_property
    def x(self) -> FloatArray:
        return self.family.centred(self.arrays[0])

    @cached_property
    def t(self) -> FloatArray:
        return self.family.thresholds(self.theta, *self.arrays, self.offset).T

    @cached_property
    def link(self) -> links.LinkValues:
        return links.values(self.family.link, self.t)

    @cached_property
    def positions(self) -> IntArray:
        """For each cut, where `with_all_cuts` puts the cut, its slopes and gamma."""
        own = self.family.equation_positions
        return np.column_stack([own, np.tile(self.family.positions("scale"), (len(own), 1))])

    @cached_property
    def valid(self) -> BoolArray | None:
        if not self.family.can_cross:
            return None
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
        gradient = np.zeros((len(upper) + 1, self.positions[-1, 0] + 1))
        gradient[cuts, self.positions] = upper
        gradient[cuts + 1, self.positions] -= lower
        return self.family.with_all_cuts.pull(gradient)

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
            return self.index_gradient(k)
        signs = {k: 1.0} if which == "cumprob" else {k: 1.0, k - 1: -1.0}
        cuts = [cut for cut in signs if 0 <= cut < len(self.t)]
        rows: list[FloatArray] = [np.empty((0, len(self.x)))]
        for cut in cuts:
            density = signs[cut] * self.link.pdf[cut]
            rows += [self._scaled(density)[None], -self._scaled(density) * self.x.T]
            rows += [] if self.z is None else [-density * self.t[cut] * self.z.T]
        if self.family.spacing == "flexible":
            return Gradient(self.positions[cuts].ravel(), np.vstack(rows))
        return Gradient.through(self.family.with_all_cuts.picking(self.positions[cuts].ravel()), np.vstack(rows))


class _FusedCumulativeSurface(FusedSurface, _CumulativeSurface):
    """The same with no scale effects, whose sums come from the kernel."""


def _sides(weights: FloatArray) -> list[FloatArray]:
    """Return the weights of the levels below and above each cut; one entry if they are the same."""
    return [weights] if weights.ndim == 1 else [weights[:-1], weights[1:]]
