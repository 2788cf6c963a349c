"""What every family answers: its parameters, the laws that they feed, probabilities, and what it supports.

Estimation works on *theta*, the parameters of the model in ``x - centre``, because a column far from zero (a year, a
timestamp) would otherwise cost most of the Hessian's digits. Theta differs from the reported parameters only in the
cuts or intercepts; `Family.to_params` maps it back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache, wraps
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.fused import FusedGeneralSurface, KernelLayout
from statsmodels_agg.families.laws import Law
from statsmodels_agg.families.parameter_map import ParameterMap
from statsmodels_agg.families.surface import Covariates, GeneralSurface, Surface

Self = TypeVar("Self", bound="Family")
Value = TypeVar("Value")

_BY_KEY: dict[str, type["Family"]] = {}
#: Up to this many columns times levels, laying out the parameters is a good share of a fit, and takes little memory.
_SHARED_SIZE = 1000


@lru_cache(32)
def _layout_of(shape: Hashable) -> dict[Hashable, Any]:
    return {}


def layout_property(method: Callable[[Self], Value]) -> "cached_property[Value]":
    """Make a cached property that depends on `Family.shape` alone, so that one model after another can reuse it."""

    @wraps(method)
    def shared(family: Self) -> Value:
        if (name := method.__qualname__) not in (layout := family._layout):
            layout[name] = method(family)
        return layout[name]

    return cached_property(shared)


class Parameter(NamedTuple):
    """One entry of the parameter vector.

    `column` indexes x (z for a scale effect) and `equation` indexes `Family.equations`; each is None where it does
    not apply, as `equation` for a slope that all cuts share.
    """

    name: str
    role: Literal["slope", "scale", "cut", "intercept", "sd", "corr", "sigma", "shift"]
    column: int | None
    equation: int | None


class Part(NamedTuple):
    """A law, and the map from theta to its coefficients. Parts may share parameters."""

    law: Law
    coefficients: ParameterMap


class LogDerivatives(NamedTuple):
    """The derivatives of each level's log-probability in the thresholds.

    `first` has the axes level, equation and row. `second` takes a direction, by equation and row, and returns the
    derivative of `first` along it; its level axis may have length one.
    """

    first: FloatArray
    second: Callable[[FloatArray], FloatArray]


class Traits:
    """What other packages ask of a family, in place of its class."""

    #: The name by which summaries and saved fits know the family.
    key: ClassVar[str]
    #: Whether the levels have an order, and cuts between them take the place of an intercept.
    ordered: ClassVar[bool] = False
    #: Whether each equation models P(y <= k), so that the cuts must increase and each is a binary model of all rows.
    cumulative: ClassVar[bool] = False
    #: Whether each equation compares a level with the first.
    has_base_level: ClassVar[bool] = False
    #: Whether the outcome is a number that is seen in brackets, so that the index is its mean, in its own units.
    known_cuts: ClassVar[bool] = False
    #: The choices of ``predict(which=)``.
    predictions: ClassVar[tuple[str, ...]] = ("prob", "linear")
    #: The sign with which x'beta enters the thresholds.
    sign: ClassVar[float] = 1.0

    link: str = "logit"
    #: The rough size of the errors, in the units of the index.
    unit: float = 1.0
    #: The position of the column of ones, if there is one.
    intercept: int | None = None
    #: Which columns of x have a slope in each equation.
    free: BoolArray
    #: The names of the columns of z, and the middle of each that lies far from zero; see `estimation.scale`.
    scale_columns: tuple[str, ...] = ()
    scale_centre: tuple[float, ...] = ()
    #: The constraint on the cuts. Unless it is "flexible", they cannot reproduce the levels' shares.
    spacing: str = "flexible"


@dataclass(frozen=True, eq=False)
class Family(Traits, ABC):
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

    def __init_subclass__(cls) -> None:
        if "key" in vars(cls):
            _BY_KEY[cls.key] = cls

    @staticmethod
    def named(key: str) -> type["Family"]:
        """Return the class with this `key`."""
        if key not in _BY_KEY:
            raise UnsupportedError(f"There is no family {key!r}; the families are {', '.join(_BY_KEY)}.")
        return _BY_KEY[key]

    def state(self) -> dict[str, Any]:
        """Return the key and the fields as plain values and arrays, for `from_state`."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {"key": self.key} | {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Family":
        if "random" in state:
            return _BY_KEY["multilevel"].from_state(state)
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in state.items()}
        return Family.named(values.pop("key"))(**values)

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
        """Return the theta with zero slopes that reproduces the levels' shares, as nearly as the cuts allow."""

    @abstractmethod
    def shares(self, thresholds: FloatArray) -> FloatArray:
        """Turn `thresholds` into probabilities. Both have a column per observation."""

    @abstractmethod
    def log_derivatives(self, thresholds: FloatArray) -> LogDerivatives:
        """Differentiate the log of `shares`."""

    @abstractmethod
    def with_columns(self: Self, keep: IntArray) -> Self:
        """Return the family of these columns of x alone."""

    def with_extra_columns(self: Self, count: int, free: Any = False) -> Self:
        """Return the family with more columns, last and uncentred. If it is ordered, `free` extends its own."""
        changes: dict[str, Any] = {"free": np.append(self.free, np.full(count, free, bool))} if self.ordered else {}
        names = self.columns + tuple(f"\0{j}" for j in range(count))
        return replace(self, columns=names, centre=np.pad(self.centre, (0, count)), **changes)

    def with_free(self: Self, free: BoolArray, theta: FloatArray) -> tuple[Self, FloatArray]:
        """Return the family in which these columns have a slope per cut, and `theta` carried over to it."""
        raise UnsupportedError("Parallel slopes are an assumption of the ordered models, such as ologit.")

    @property
    def is_likelihood(self) -> bool:
        """Whether the parts multiply to a probability of the outcome, as AIC and LR tests need."""
        return True

    @property
    def single_index(self) -> bool:
        """Whether x acts on every equation through the same x'beta."""
        return len(self.equations) == 1 or not np.count_nonzero(self.free)

    @property
    def can_cross(self) -> bool:
        """Whether non-parallel curves can cross, which would make a probability negative."""
        return self.cumulative and not self.single_index

    @property
    def likelihoods(self) -> tuple[tuple["Family", IntArray], ...]:
        """The true likelihoods that the objective adds up, each with the positions of its parameters in theta."""
        return ((self, np.arange(self.size)),)

    @property
    def shape(self) -> Hashable | None:
        """All that decides the parameters' names and positions; None to share no `layout_property`."""
        return None

    @cached_property
    def _layout(self) -> dict[Hashable, Any]:
        shape = self.shape if len(self.columns) * len(self.levels) <= _SHARED_SIZE else None
        return {} if shape is None else _layout_of(shape)

    @layout_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def size(self) -> int:
        return len(self.parameters)

    def positions(self, *roles: str) -> IntArray:
        """Return the positions of the parameters that have one of these roles."""
        if roles not in (layout := self._layout):
            layout[roles] = np.array([i for i, own in enumerate(self.parameters) if own.role in roles], dtype=np.intp)
        return layout[roles].copy()

    @layout_property
    def slope_positions(self) -> IntArray:
        """The position in theta of each column's coefficient (columns) in each equation (rows)."""
        table = np.empty((len(self.equations), len(self.columns)), dtype=np.intp)
        for position, (_, role, column, equation) in enumerate(self.parameters):
            if role in ("slope", "intercept"):
                table[slice(None) if equation is None else equation, column] = position
        return table

    def places_of(self, smaller: "Family", keep: IntArray) -> IntArray:
        """Return the position in theta of each parameter of ``smaller = with_columns(keep)``."""
        places = np.full(smaller.size, -1)
        places[smaller.slope_positions] = self.slope_positions[:, keep]
        places[places < 0] = np.delete(np.arange(self.size), self.slope_positions.ravel())
        return places

    @property
    def is_centred(self) -> bool:
        return bool(np.count_nonzero(self.centre))

    @cached_property
    def centring(self) -> ParameterMap:
        """The map T from theta to the reported parameters. Its inverse is 2I - T."""
        if not self.is_centred:
            return ParameterMap.identity(self.size)
        matrix = np.eye(self.size)
        for position in self.positions("cut", "intercept"):
            matrix[position, self.slope_positions[self.parameters[position].equation]] -= self.sign * self.centre
        return ParameterMap(matrix, self.size)

    @property
    def basis(self) -> FloatArray:
        """The matrix of `centring`."""
        return self.centring.matrix

    def to_params(self, theta: FloatArray) -> FloatArray:
        return self.centring(theta) if self.is_centred else theta

    def to_covariance(self, theta: FloatArray, matrix: FloatArray) -> FloatArray:
        """Turn the covariance of theta into that of the reported parameters."""
        return self.basis @ matrix @ self.basis.T if self.is_centred else matrix

    def to_theta(self, params: FloatArray) -> FloatArray:
        return 2 * params - self.to_params(params)

    def uncentred(self: Self) -> Self:
        """Return the family whose theta is the reported parameters."""
        return replace(self, centre=np.zeros_like(self.centre)) if self.is_centred else self

    def centred(self, x: FloatArray) -> FloatArray:
        return x - self.centre if self.is_centred else x

    def indices(self, theta: FloatArray, x: FloatArray, offset: FloatArray | None = None) -> FloatArray:
        """Return (x - centre)'beta + offset with a column per equation."""
        index = (theta[self.slope_positions] @ self.centred(x).T).T
        return index if offset is None else index + offset[:, None]

    def cuts(self, theta: FloatArray) -> FloatArray:
        """Return the cut of each equation; zeros where the family has intercepts instead."""
        return np.zeros(len(self.equations))

    def thresholds(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        """Return the numbers on which alone a row's probabilities depend, with a column per equation.

        In an ordered model they are (cut - x'beta - offset) / exp(z'gamma), and otherwise the `indices`.
        """
        return self.indices(theta, x, offset)

    def probabilities(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        """Return P(y = k), a row per row of x. A row is NaN where the curves of a non-parallel model cross."""
        return self.shares(self.thresholds(theta, x, z, offset).T).T

    def threshold_gradients(
        self, theta: FloatArray, x: FloatArray, z: FloatArray | None = None, offset: FloatArray | None = None
    ) -> FloatArray:
        """Return the derivatives of `thresholds` in theta, by equation, row and parameter."""
        features, scales = self.features(x).T, self.positions("scale")
        own = np.arange(len(self.by_equation.table)).reshape(len(self.equations), -1)
        gradients = np.array([self.by_equation.picking(positions).pull(features) for positions in own])
        if z is not None and scales.size:
            gradients *= np.exp(-(z @ theta[scales]))[:, None]
            gradients[:, :, scales] = -self.thresholds(theta, x, z, offset).T[:, :, None] * z
        return gradients

    def features(self, x: FloatArray) -> FloatArray:
        """Return the gradient of an unscaled threshold in its own coefficients, with a column per row of x."""
        return self.centred(x).T

    @cached_property
    def by_equation(self) -> ParameterMap:
        """The map from theta to the coefficients of the `features`, one equation after another."""
        return ParameterMap(self.slope_positions.ravel(), self.size)

    def predict(
        self, which: str, theta: FloatArray, x: FloatArray, z: FloatArray | None, offset: FloatArray | None
    ) -> FloatArray:
        """Return one of the `predictions`. Those that are sums of probabilities are left for the caller to add up."""
        return self.indices(theta, x, offset) if which == "linear" else self.probabilities(theta, x, z, offset)

    def surface(self, theta: FloatArray, covariates: Covariates, offset: FloatArray | None) -> Surface:
        """Return the probabilities' derivatives in x, z and theta around some rows."""
        return (FusedGeneralSurface if self.effects_form else GeneralSurface)(self, theta, covariates, offset)

    @property
    def effects_form(self) -> str:
        """The form in which the effects kernel knows the probabilities, if it does; see `fused.FORMS`."""
        return ""

    @cached_property
    def kernel_layout(self) -> KernelLayout:
        return KernelLayout.of(self)

    @property
    def surface_width(self) -> int:
        """The numbers per row in a surface's largest temporaries."""
        return 2 * len(self.levels) * (2 * len(self.equations) + len(self.columns))

    def simulate(
        self,
        rng: np.random.Generator,
        theta: FloatArray,
        x: FloatArray,
        z: FloatArray | None = None,
        offset: FloatArray | None = None,
    ) -> IntArray:
        """Draw a level for each row, at which the curves must not cross."""
        below = self.probabilities(theta, x, z, offset)[:, :-1].cumsum(axis=1)
        return (rng.random(len(x))[:, None] >= below).sum(axis=1, dtype=np.int32)
