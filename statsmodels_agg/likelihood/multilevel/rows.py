"""The rows of a multilevel model at one theta, as functions of their effects, and the chain rule back to theta.

A row's probability is F(upper + shift) - F(lower + shift), with shift = loads'u for the independent standard normal
effects u of its groups. Theta enters only through the two ends and the loads, so an integral over u need only give its
derivatives in those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families.laws import ThresholdLaw
from statsmodels_agg.families.multilevel import Multilevel
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

MODE_ITERATIONS = 200
#: A loss of this share of a value is rounding.
ROUNDING = 1e-10


class RowDerivatives(NamedTuple):
    """The weighted log-probabilities and their derivatives in the shift.

    `upper` and `lower` have the derivatives of `log_p`, `first` and `second` in that end alone.
    """

    log_p: FloatArray
    first: FloatArray
    second: FloatArray
    third: FloatArray
    upper: FloatArray
    lower: FloatArray


class Adjoints(NamedTuple):
    """The derivatives of some total in each row's ends and loads."""

    upper: FloatArray
    lower: FloatArray
    loads: FloatArray


class Integral(NamedTuple):
    """The log-likelihood of each independent group, and if they were asked for the derivatives of their sum."""

    values: FloatArray
    adjoints: Adjoints | None


class Runs(NamedTuple):
    """Items sorted by group: each item's group, and where each group starts, with the end last."""

    codes: IntArray
    starts: IntArray

    @classmethod
    def of(cls, starts: IntArray) -> "Runs":
        return cls(np.repeat(np.arange(starts.size - 1), np.diff(starts)), starts)

    @property
    def size(self) -> int:
        return self.starts.size - 1

    def add(self, values: FloatArray) -> FloatArray:
        """Sum the last axis by group."""
        out = np.empty((*values.shape[:-1], self.size))
        flat = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
        _kernels.load("quadrature").add_runs(flat, self.starts, out.reshape(-1, self.size))
        return out

    def spread(self, values: FloatArray) -> FloatArray:
        """Give each item its group's entry along the last axis."""
        return values.take(self.codes, axis=-1, mode="wrap")


@dataclass(frozen=True, eq=False)
class Intervals:
    """The rows' ends before any shift, which may be infinite."""

    link: int
    upper: FloatArray
    lower: FloatArray
    weights: FloatArray | None

    @property
    def in_order(self) -> bool:
        return bool((self.upper > self.lower).all())

    def curvature(self, shift: FloatArray) -> FloatArray:
        """Return the first three of the `derivatives`, but `log_p` only up to a constant."""
        out = np.empty((3, shift.size))
        _kernels.load("quadrature").curvature(self, shift, out)
        return out

    def derivatives(self, shift: FloatArray) -> RowDerivatives:
        out = np.empty((10, shift.size))
        _kernels.load("quadrature").derivatives(self, shift, out)
        return RowDerivatives(out[0], out[1], out[2], out[3], out[4:7], out[7:])

    def node_sums(self, rates: FloatArray, nodes: FloatArray, groups: Runs) -> FloatArray:
        """Return the log-likelihood by node and group. The shift at a node is rates[0] + node'rates[1:]."""
        out = np.zeros((len(nodes), groups.size))
        _kernels.load("quadrature").node_sums(self, rates, nodes, *groups, out)
        return out

    def node_means(
        self, rates: FloatArray, nodes: FloatArray, groups: Runs, posterior: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Return the posterior mean of each row's derivative in each end, in rates[0] and in the other rates."""
        out = np.zeros((len(rates) + 1, rates.shape[1]))
        _kernels.load("quadrature").node_means(self, rates, nodes, groups.codes, posterior, out)
        return out[0], out[1], out[0] + out[1], out[2:]


def inner(first: FloatArray, second: FloatArray) -> FloatArray:
    """Sum a product over the first axis, which is short."""
    total = first[0] * second[0]
    for d in range(1, len(first)):
        total += first[d] * second[d]
    return total


def through_mode(
    at: RowDerivatives,
    loads: FloatArray,
    modes: FloatArray,
    direct: tuple[FloatArray, FloatArray, FloatArray],
    bend: FloatArray,
    solve: Callable[[FloatArray], FloatArray],
) -> Adjoints:
    """Complete the derivatives of an integral whose nodes move with the mode and with the curvature H there.

    Parameters
    ----------
    modes : float matrix
        Each row's effects.
    direct : tuple
        The derivatives in each row's upper end, lower end and shift, with the nodes held still.
    bend : float matrix
        The derivative in H, times the row's loads.
    solve : callable
        Takes the rows' shares of the derivative in the mode, and returns H^-1 times all of it, at each row's effects.
    """
    upper, lower, shift = direct
    by_second = -inner(bend, loads)
    shift = shift + at.third * by_second
    response = solve(loads * shift)
    by_first = inner(response, loads)
    shift += at.second * by_first
    response *= at.first
    response += modes * shift
    response -= bend * (2 * at.second)
    return Adjoints(
        upper + by_first * at.upper[1] + by_second * at.upper[2],
        lower + by_first * at.lower[1] + by_second * at.lower[2],
        response,
    )


class RowModel:
    """Some rows at one theta.

    Parameters
    ----------
    columns : float matrix
        A row for each random column.
    order : int array
        The column of the family's `root` behind each of the loads.
    """

    def __init__(self, family: Multilevel, theta: FloatArray, rows: Rows, columns: FloatArray, order: IntArray) -> None:
        ((law, self.coefficients),) = family.fixed.parts
        assert isinstance(law, ThresholdLaw)
        self.law, self.rows, self.x = law, rows, family.centred(rows.x)
        common, gamma, cuts, slopes = law.unpack(self.coefficients(theta[: family.fixed.size]))
        self.y = rows.y.astype(np.intp)
        self.free = self.x[:, law.free] if law.free.any() else None
        beta = np.zeros(law.free.size)
        beta[~law.free] = common
        index = self.x @ beta if rows.offset is None else self.x @ beta + rows.offset
        self.scale = np.exp(-(rows.z @ gamma)) if law.n_scale and rows.z is not None else None
        cuts, ends = np.concatenate([[-np.inf], cuts, [np.inf]]), []
        for side in (1, 0):
            end = cuts[side:].take(self.y, mode="wrap")
            end -= index
            if self.free is not None:
                end -= np.einsum("ij,ij->i", self.free, np.pad(slopes, ((1, 1), (0, 0)))[side:][self.y])
            ends.append(end if self.scale is None else end * self.scale)
        self.intervals = Intervals(law.link, ends[0], ends[1], rows.weights)
        self.columns = np.ascontiguousarray(columns) if self.scale is None else columns * self.scale
        #: The derivative of the loads' coefficients in each variance parameter.
        self.root_slopes = -family.root_slopes[:, :, order]
        self.loads = np.dot(-family.root(theta)[:, order].T, self.columns)

    def shifted(self, shift: FloatArray) -> Term:
        """Return the rows as an ordinary term, with this shift in their offset."""
        return self._shifted_rows(shift)

    def _shifted_rows(self, shift: FloatArray) -> Rows:
        offset = -shift if self.scale is None else -shift / self.scale
        return replace(self.rows, offset=offset if self.rows.offset is None else offset + self.rows.offset)

    def score(self, adjoints: Adjoints, codes: IntArray | None = None, size: int = 1) -> FloatArray:
        """Return the derivatives in theta, with a row for each of `size` groups if the rows have `codes`."""
        upper, lower, loads = adjoints
        law, z, spread = self.law, self.rows.z, np.zeros((size, len(self.root_slopes)))
        scales: FloatArray = np.zeros((size, 0))
        if self.scale is not None and z is not None:
            stretch = inner(loads, self.loads) + upper * np.nan_to_num(self.intervals.upper, posinf=0.0)
            scales = -_totals(z, stretch + lower * np.nan_to_num(self.intervals.lower, neginf=0.0), codes, size)
            upper, lower = upper * self.scale, lower * self.scale
        common = -_totals(self.x, upper + lower, codes, size)[:, ~law.free]
        features = np.ones((1, 1)) if self.free is None else np.column_stack([np.ones(len(self.y)), -self.free])
        features = np.broadcast_to(features, (len(self.y), features.shape[1]))
        cells = self.y if codes is None else codes * law.n_levels + self.y
        above, below = (
            _totals(features, end, cells, size * law.n_levels).reshape(size, law.n_levels, -1) for end in (upper, lower)
        )
        for d, load in enumerate(loads):
            spread += _totals(self.columns.T, load, codes, size) @ self.root_slopes[:, :, d].T
        cuts = (above[:, :-1] + below[:, 1:]).reshape(size, -1)
        return np.hstack([self.coefficients.pull(np.hstack([common, scales, cuts])), spread])


class Groups(ABC):
    """How rows share effects. H is the curvature of the effects' log-posterior, with its sign changed."""

    #: The number of effects that each factor's groups have.
    widths: tuple[int, ...]
    #: About the seconds that factorising and inverting H take, beyond the passes over the rows.
    work: float = 0.0

    @property
    @abstractmethod
    def codes(self) -> list[IntArray]:
        """For each of the loads, the rows' positions along the last axis of the effects."""

    @property
    def n_independent(self) -> int:
        return 1

    @property
    def top_codes(self) -> IntArray:
        """Each row's independent group."""
        return np.zeros_like(self.codes[0])

    def afresh(self) -> "Groups":
        """Return the same groups, without whatever is cached for each row and is quick to find again."""
        return self

    @abstractmethod
    def zeros(self) -> FloatArray:
        """Return effects of zero."""

    @abstractmethod
    def spread(self, effects: FloatArray) -> FloatArray:
        """Return each row's effects, laid out as its loads."""

    @abstractmethod
    def by_group(self, effects: FloatArray) -> list[FloatArray]:
        """Return each factor's effects, with a column per group."""

    @abstractmethod
    def pieces(self, size: int) -> Iterator[tuple["Groups", slice, slice]]:
        """Yield independent parts with about `size` rows, each with its places among the rows and the effects."""

    @abstractmethod
    def modes(self, model: RowModel, effects: FloatArray, tolerance: float) -> FloatArray | None:
        """Climb from these effects by Newton's method, to a last step below `tolerance`; None if that fails."""

    @abstractmethod
    def integrate(self, model: RowModel, modes: FloatArray, points: int, order: int) -> Integral: ...

    @abstractmethod
    def quadratic(self, model: RowModel, at: RowDerivatives, sides: Sequence[FloatArray]) -> FloatArray:
        """Return B' H^-1 B, where B' is given as totals by each of the `codes`."""

    @abstractmethod
    def covariances(self, model: RowModel, at: RowDerivatives) -> list[FloatArray]:
        """Return for each factor its groups' blocks of H^-1, with the group last."""


def _totals(matrix: FloatArray, weights: FloatArray, codes: IntArray | None, size: int) -> FloatArray:
    if codes is None:
        return (weights @ matrix)[None]
    totals = np.zeros((size, matrix.shape[1]))
    _kernels.load("groups").add_by_code(matrix.astype(float, copy=False), weights, codes, totals)
    return totals
