"""Families: the parameters' order and names, the laws they feed, and probabilities.

Estimation works on *theta*, the parameters of the model in ``x - centre``, because a column far from zero (a year, a
timestamp) would otherwise cost most of the Hessian's digits. Theta differs from the reported parameters only in the
cuts or intercepts; `Family.to_params` maps it back.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
from scipy import special

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families import links
from statsmodels_agg.families.laws import LINKS, IntervalLaw, Law, SoftmaxLaw

Self = TypeVar("Self", bound="Family")


class Parameter(NamedTuple):
    """One entry of the parameter vector.

    `column` indexes x (z for a scale effect) and `equation` indexes `Family.equations`; each is None where it does
    not apply, as `equation` for a slope that all cuts share.
    """

    name: str
    role: Literal["slope", "scale", "cut", "intercept"]
    column: int | None
    equation: int | None


class Part(NamedTuple):
    """A law and, for each of its coefficients, the position in theta; -1 holds a coefficient at zero."""

    law: Law
    positions: IntArray

    def coefficients(self, theta: FloatArray) -> FloatArray:
        return np.append(theta, 0.0)[self.positions]


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """A model for the outcome given the covariates. Its log-likelihood is the sum over its `parts`.

    Attributes
    ----------
    columns : tuple of str
        The names of the columns of x.
    levels : tuple of str
        The labels of the observed outcome levels.
    centre : float array
        Subtracted from x.
    typical_offset : float
        The part of the offset that the cuts or intercepts absorb at the start.
    """

    columns: tuple[str, ...]
    levels: tuple[str, ...]
    centre: FloatArray
    typical_offset: float = field(default=0.0, kw_only=True)

    #: The name that `sma.aggregate(family=)` takes.
    key: ClassVar[str]

    @property
    @abstractmethod
    def equations(self) -> tuple[str, ...]:
        """The label of each linear index: a cut such as ``low|mid``, or a level."""

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]: ...

    @property
    @abstractmethod
    def parts(self) -> tuple[Part, ...]: ...

    @abstractmethod
    def start(self, level_totals: FloatArray) -> FloatArray:
        """Return the theta with zero slopes that reproduces the levels' shares."""

    @abstractmethod
    def probabilities(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        """Return P(y = k), a row per row of x. A row is NaN where the curves of a non-parallel model cross."""

    @property
    def is_likelihood(self) -> bool:
        """Whether the parts multiply to a probability of the outcome, as AIC and LR tests need."""
        return len(self.parts) == 1

    @cached_property
    def is_its_law(self) -> bool:
        """Whether there is one part, whose coefficients begin with theta in order, so that nothing needs sorting."""
        return len(self.parts) == 1 and np.array_equal(self.parts[0].positions[: self.size], np.arange(self.size))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def size(self) -> int:
        return len(self.parameters)

    def positions(self, *roles: str) -> IntArray:
        """Return the positions of the parameters that have one of these roles."""
        return np.array([i for i, parameter in enumerate(self.parameters) if parameter.role in roles], dtype=np.intp)

    @cached_property
    def slope_positions(self) -> IntArray:
        """The position in theta of each column's coefficient (columns) in each equation (rows)."""
        table = np.empty((len(self.equations), len(self.columns)), dtype=np.intp)
        for position, (_, role, column, equation) in enumerate(self.parameters):
            if role in ("slope", "intercept"):
                table[slice(None) if equation is None else equation, column] = position
        return table

    @cached_property
    def basis(self) -> FloatArray:
        """The matrix T with params = T @ theta. Its inverse is 2I - T."""
        basis = np.eye(self.size)
        if self.centre.any():
            for position, slopes in zip(self.positions("cut", "intercept"), self.slope_positions, strict=True):
                basis[position, slopes] += self.centre if self.parameters[position].role == "cut" else -self.centre
        return basis

    def to_params(self, theta: FloatArray) -> FloatArray:
        return self.basis @ theta if self.centre.any() else theta

    def to_theta(self, params: FloatArray) -> FloatArray:
        return 2 * params - self.to_params(params)

    def uncentred(self: Self) -> Self:
        """Return the family whose theta is the reported parameters."""
        return replace(self, centre=np.zeros_like(self.centre)) if self.centre.any() else self

    def indices(self, theta: FloatArray, x: FloatArray, offset: FloatArray | None = None) -> FloatArray:
        """Return (x - centre)'beta + offset with a column per equation."""
        index = (theta[self.slope_positions] @ (x - self.centre if self.centre.any() else x).T).T
        return index if offset is None else index + offset[:, None]


@dataclass(frozen=True, eq=False)
class Cumulative(Family):
    """P(y <= k) = F((cut_k - x'beta_k - offset) / exp(z'gamma)); the columns marked `free` have a slope per cut.

    `scale_centre` is the middle of each column of z that lies far from zero. See `estimation.scale`.
    """

    free: BoolArray
    link: str = "logit"
    scale_columns: tuple[str, ...] = ()
    scale_centre: tuple[float, ...] = ()

    key = "cumulative"

    @cached_property
    def equations(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.levels))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        cuts = list(enumerate(self.equations))
        parameters = []
        for j, column in enumerate(self.columns):
            if self.free[j]:
                parameters += [Parameter(f"{column}[{cut}]", "slope", j, k) for k, cut in cuts]
            else:
                parameters.append(Parameter(column, "slope", j, None))
        parameters += [Parameter(f"scale[{column}]", "scale", j, None) for j, column in enumerate(self.scale_columns)]
        parameters += [Parameter(f"cut[{cut}]", "cut", None, k) for k, cut in cuts]
        return tuple(parameters)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        classes = np.arange(len(self.levels), dtype=np.int32)
        law = IntervalLaw(LINKS.index(self.link), classes, self.free, len(self.scale_columns), self.centre)
        by_cut = np.column_stack([self.positions("cut"), self.slope_positions[:, self.free]])
        positions = np.concatenate([self.slope_positions[0, ~self.free], self.positions("scale"), by_cut.ravel()])
        return (Part(law, positions),)

    def start(self, level_totals: FloatArray) -> FloatArray:
        theta = np.zeros(self.size)
        shares = np.cumsum(level_totals[:-1]) / level_totals.sum()
        theta[self.positions("cut")] = links.quantile(self.link, shares) + self.typical_offset
        return theta

    def with_free(self, free: BoolArray, theta: FloatArray) -> tuple["Cumulative", FloatArray]:
        """Return the family with these columns free, and `theta` carried over to it.

        The probabilities stay the same provided that no free column becomes common.
        """
        family = replace(self, free=free)
        carried = np.empty(family.size)
        carried[family.slope_positions] = theta[self.slope_positions]
        carried[family.positions("scale", "cut")] = theta[self.positions("scale", "cut")]
        return family, carried

    def thresholds(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        """Return the argument of F with a column per cut."""
        thresholds = theta[self.positions("cut")] - self.indices(theta, x, offset)
        if z is not None and self.scale_columns:
            thresholds *= np.exp(-(z @ theta[self.positions("scale")]))[:, None]
        return thresholds

    def probabilities(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        return links.level_probabilities(self.link, self.thresholds(theta, x, z, offset))


@dataclass(frozen=True, eq=False)
class Nominal(Family):
    """An equation per level, each with all the columns. `intercept` is the position of the column of ones, if any."""

    intercept: int | None

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(f"{column}[{level}]", "intercept" if j == self.intercept else "slope", j, k)
            for k, level in enumerate(self.equations)
            for j, column in enumerate(self.columns)
        )

    def _binary_part(self, level: int, equation: int) -> Part:
        classes = (np.arange(len(self.levels)) == level).astype(np.int32)
        law = IntervalLaw(LINKS.index("logit"), classes, np.zeros(len(self.columns), dtype=bool), 0, self.centre)
        return Part(law, np.append(self.slope_positions[equation], -1))

    def _with_intercepts(self, intercepts: FloatArray) -> FloatArray:
        theta = np.zeros(self.size)
        if self.intercept is not None:
            theta[self.positions("intercept")] = intercepts - self.typical_offset
        return theta


@dataclass(frozen=True, eq=False)
class Multinomial(Nominal):
    """log P(k) / P(first level) = x'beta_k + offset."""

    key = "multinomial"

    @property
    def equations(self) -> tuple[str, ...]:
        return self.levels[1:]

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        if len(self.levels) == 2:
            return (self._binary_part(1, 0),)
        return (Part(SoftmaxLaw(len(self.levels), self.centre), np.arange(self.size)),)

    def start(self, level_totals: FloatArray) -> FloatArray:
        return self._with_intercepts(np.log(level_totals[1:] / level_totals[0]))

    def probabilities(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        return special.softmax(np.vstack([np.zeros(len(x)), self.indices(theta, x, offset).T]), axis=0).T


@dataclass(frozen=True, eq=False)
class OneVsRest(Nominal):
    """logit P(y = k) = x'beta_k + offset for each level; with two levels, for the second alone."""

    key = "ovr"

    @property
    def equations(self) -> tuple[str, ...]:
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        first = len(self.levels) - len(self.equations)
        return tuple(self._binary_part(first + k, k) for k in range(len(self.equations)))

    def start(self, level_totals: FloatArray) -> FloatArray:
        return self._with_intercepts(special.logit(level_totals / level_totals.sum())[-len(self.equations) :])

    def log_binary_probabilities(
        self, theta: FloatArray, x: FloatArray, offset: FloatArray | None = None
    ) -> FloatArray:
        """Return each level's log-probability against the rest; the rows need not sum to one."""
        index = self.indices(theta, x, offset)
        return special.log_expit(np.column_stack([-index, index]) if len(self.levels) == 2 else index)

    def probabilities(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        return special.softmax(self.log_binary_probabilities(theta, x, offset), axis=1)
