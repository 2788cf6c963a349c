"""Interval regression: a linear model whose outcome is known only to lie between two limits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import links
from statsmodels_agg.families.base import Family, Parameter, Part
from statsmodels_agg.families.laws import LINKS, ROW_KINDS, BracketLaw
from statsmodels_agg.families.parameter_map import ParameterMap
from statsmodels_agg.families.surface import Covariates, Gradient, Surface, Tangent, Total

#: The distribution of the errors under each link.
ERRORS = {"probit": "normal", "logit": "logistic"}
#: A range narrower than this, in units of the error, has its middle as its mean.
_NARROW = 1e-4


@dataclass(frozen=True, eq=False)
class Bracketed(Family):
    """y = x'beta + offset + sigma * exp(z'gamma) * e, seen in brackets. The levels are the kinds of row.

    Attributes
    ----------
    location, unit : float
        A rough middle and spread of the outcome less its offset, to start from.
    edges : tuple of float
        Where the brackets meet, if they are taken as the levels of an ordered outcome; see `BracketLaw`.
    shifted : bool
        Whether the edges are free. The first and the last stay put, as they give the outcome its origin and its unit.
    """

    link: str = "probit"
    intercept: int | None = None
    scale_columns: tuple[str, ...] = ()
    scale_centre: tuple[float, ...] = ()
    location: float = 0.0
    unit: float = 1.0
    edges: tuple[float, ...] = ()
    shifted: bool = False

    key = "bracketed"
    known_cuts = True
    predictions = ("linear",)

    @property
    def equations(self) -> tuple[str, ...]:
        return ("mean",)

    @cached_property
    def free(self) -> BoolArray:  # type: ignore[override]
        return np.zeros(len(self.columns), dtype=bool)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        inner = range(1, len(self.edges) - 1) if self.shifted else ()
        return (
            *(
                Parameter(c, "intercept" if j == self.intercept else "slope", j, None)
                for j, c in enumerate(self.columns)
            ),
            Parameter("sigma", "sigma", None, None),
            *(Parameter(f"scale[{column}]", "scale", j, None) for j, column in enumerate(self.scale_columns)),
            *(Parameter(f"shift[{k}]", "shift", None, None) for k in inner),
        )

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        classes = range(len(self.edges) + 1) if self.edges else [ROW_KINDS.index(level) for level in self.levels]
        n_scale, shifts = len(self.scale_columns) + 1, np.full(len(self.edges), -1)
        law = BracketLaw(
            LINKS.index(self.link), np.array(classes, np.int32), self.free, n_scale, self.centre, self.edges
        )
        if self.shifted:
            shifts[1:-1] = self.positions("shift")
        positions = np.concatenate([self.slope_positions[0], self.positions("scale"), self.positions("sigma"), shifts])
        return (Part(law, ParameterMap(positions, self.size)),)

    def start(self, level_totals: FloatArray) -> FloatArray:
        theta = np.zeros(self.size)
        theta[self.positions("intercept")], theta[self.positions("sigma")] = self.location, self.unit
        return theta

    def with_columns(self, keep: IntArray) -> "Bracketed":
        intercept = next((i for i, j in enumerate(keep) if j == self.intercept), None)
        return replace(
            self, columns=tuple(self.columns[j] for j in keep), centre=self.centre[keep], intercept=intercept
        )

    def _no_levels(self, *args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError("This is for outcomes with levels, and that of an interval regression is a number.")

    shares = log_derivatives = _no_levels

    def surface(self, theta: FloatArray, covariates: Covariates, offset: FloatArray | None) -> Surface:
        return _MeanSurface(self, theta, covariates, offset)

    @property
    def surface_width(self) -> int:
        return 4 + len(self.columns)

    def errors(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None, offset: FloatArray | None
    ) -> "ErrorDistribution":
        """Return the distribution of the outcome in each row."""
        scale = np.full(len(x), theta[len(self.columns)])
        if z is not None:
            scale *= np.exp(z @ theta[self.positions("scale")])
        return ErrorDistribution(self.link, self.indices(theta, x, offset)[:, 0], scale)

    def row_gradients(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None, quantity: "RowQuantity"
    ) -> FloatArray:
        """Return the gradient in theta of a quantity, as a row for each row of x."""
        by_scale = quantity.by_log_scale[:, None]
        blocks = [quantity.by_mean[:, None] * self.centred(x), by_scale / theta[len(self.columns)]]
        return np.hstack(blocks if z is None else [*blocks, by_scale * z])


class RowQuantity(NamedTuple):
    """A number for each row, with its derivatives in that row's mean and in the log of its scale."""

    value: FloatArray
    by_mean: FloatArray
    by_log_scale: FloatArray


@dataclass(frozen=True, eq=False)
class ErrorDistribution:
    """Outcomes distributed as mean + scale * e. Ranges have a column of lower limits and one of upper limits."""

    link: str
    mean: FloatArray
    scale: FloatArray

    def expected(self, *, exp: bool) -> RowQuantity:
        """Return the mean of the outcome, or of its exponential if the errors are normal."""
        if not exp:
            return RowQuantity(self.mean, np.ones_like(self.mean), np.zeros_like(self.mean))
        value = np.exp(self.mean + self.scale**2 / 2)
        return RowQuantity(value, value, value * self.scale**2)

    def log_probability(self, ranges: FloatArray) -> RowQuantity:
        return self._log_probability(*self._ends(ranges))

    def within(self, ranges: FloatArray, *, exp: bool) -> tuple[RowQuantity, RowQuantity]:
        """Return `expected` given that the outcome lies in a range, and the log-probability that weights it."""
        b, a = self._ends(ranges)
        chance = self._log_probability(b, a)
        found = self._exp_within(b, a, chance) if exp else self._within(b, a)
        limits, narrow = np.exp(ranges) if exp else ranges, a - b < _NARROW
        value = np.where(narrow, limits.mean(axis=1), found.value.clip(*limits.T))
        slopes, weights = ((np.where(narrow, 0.0, part) for part in parts) for parts in (found[1:], chance))
        return RowQuantity(value, *slopes), RowQuantity(*weights)

    def _ends(self, ranges: FloatArray) -> FloatArray:
        return (ranges.T - self.mean) / self.scale

    def _log_probability(self, b: FloatArray, a: FloatArray, shift: FloatArray | float = 0.0) -> RowQuantity:
        """The shift, which moves both ends down, must be proportional to the scale."""
        at = links.interval_derivatives(self.link, a - shift, b - shift)
        return RowQuantity(
            at.log_p, -at.first / self.scale, -(_finite(a) * at.da + _finite(b) * at.db + shift * at.first)
        )

    def _within(self, b: FloatArray, a: FloatArray) -> RowQuantity:
        at = links.interval_derivatives(self.link, a, b)
        normal = self.link == "probit"
        error = -at.first if normal else _logistic_moment(b, at.log_p) - _logistic_moment(a, at.log_p)
        a, b = _finite(a), _finite(b)
        by_a, by_b = at.da * (a - error), at.db * (b - error)
        return RowQuantity(self.mean + self.scale * error, 1 - by_a - by_b, self.scale * (error - a * by_a - b * by_b))

    def _exp_within(self, b: FloatArray, a: FloatArray, chance: RowQuantity) -> RowQuantity:
        """Weighting a normal density by exp(scale * e) moves it up by the scale."""
        moved = self._log_probability(b, a, self.scale)
        value = np.exp(self.mean + self.scale**2 / 2 + moved.value - chance.value)
        by_log_scale = self.scale**2 + moved.by_log_scale - chance.by_log_scale
        return RowQuantity(value, value * (1 + moved.by_mean - chance.by_mean), value * by_log_scale)


def _finite(ends: FloatArray) -> FloatArray:
    return np.where(np.isinf(ends), 0.0, ends)


def _logistic_moment(end: FloatArray, log_p: FloatArray) -> FloatArray:
    """Return the integral of t f(t) from the end upwards, divided by exp(log_p)."""
    size = np.abs(_finite(end))
    tail = np.exp(-np.minimum(size, 700))
    return np.exp(-np.abs(end) - log_p) * (size / (1 + tail) + np.log1p(tail) / tail)


class _MeanSurface(Surface):
    """One output in place of the levels' probabilities: the outcome's mean, which is linear in x and in theta."""

    @cached_property
    def probabilities(self) -> FloatArray:
        return self.family.indices(self.theta, self.arrays[0], self.offset).T

    def gradient(self, weights: FloatArray) -> FloatArray:
        gradient = np.zeros((1, self.family.size))
        gradient[:, : self.slopes.size] = weights @ self.family.centred(self.arrays[0])
        return gradient

    def rates(self, dx: Tangent, dz: Tangent) -> FloatArray:
        return np.broadcast_to(dx.index_rates(self.slopes), (1, len(self.arrays[0])))

    def slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        gradient = np.zeros((1, self.family.size))
        gradient[:, dx.columns] = dx.weighted(np.atleast_2d(weights))
        return Total(gradient @ self.theta, gradient)

    def log_level(self, weights: FloatArray) -> Total:
        self._check_positive()
        return super().log_level(weights)

    def log_slope(self, weights: FloatArray, dx: Tangent, dz: Tangent) -> Total:
        self._check_positive()
        return super().log_slope(weights, dx, dz)

    def _check_positive(self) -> None:
        if (self.probabilities <= 0).any():
            raise UnsupportedError(
                "An elasticity needs a positive mean, and some of these rows have none. Model the outcome's logarithm "
                "with binned(..., log=True): its slopes are semi-elasticities."
            )

    def row_gradient(self, which: str, k: int) -> Gradient:
        return self.index_gradient(k)
