"""The bins of one variable, and how the options ``bins=`` and ``edges=`` choose them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._keywords import check_choice, suggestion
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Factor
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.binning.quantiles import Column, ColumnProfile, profiles, quantiles, rough_quantiles
from statsmodels_agg.kinds.scan import Scan
from statsmodels_agg.kinds.scan.header import incompatible

DEFAULT_BINS = 12
MAX_BINS = 1_000_000
RULES = ("balanced", "equal", "quantile", "order")

#: The quantiles that outline a density for the balanced rule. They crowd into the tails, where slices are wide.
_OUTLINE = 1 / (1 + np.exp(-np.linspace(-7, 7, 57)))
#: The share of the rows on the least or the greatest value, as at zero or at a top code, that earns a bin of its own.
_HEAP = 0.05


def count_below(values: FloatArray, limits: FloatArray) -> IntArray:
    """Return ``np.searchsorted(limits, values)``, several times faster."""
    out = np.empty(values.size, dtype=np.int32)
    _kernels.load("bins").locate(values, np.ascontiguousarray(limits), out)
    return out


def group(keys: Sequence[IntArray] | IntArray, n: int) -> tuple[IntArray, IntArray]:
    """Number the distinct columns of `keys` in sorted order; return each column's number and one column of each."""
    code: IntArray = np.zeros(n, dtype=np.intp)
    span = 1
    for key in keys:
        size = int(key.max(initial=0)) + 1
        if span * size > np.iinfo(np.intp).max:
            code, span = _ranks(code, span)
        code *= size
        code += key
        span *= size
    numbers, count = _ranks(code, span)
    examples = np.empty(count, dtype=np.intp)
    examples[numbers] = np.arange(n)
    return numbers, examples


def _ranks(code: IntArray, span: int) -> tuple[IntArray, int]:
    if span > 8 * code.size:
        distinct, ranks = np.unique(code, return_inverse=True)
        return ranks, distinct.size
    present = np.zeros(span, dtype=bool)
    present[code] = True
    return (np.cumsum(present) - 1).take(code), int(present.sum())


@dataclass(frozen=True, eq=False)
class Axis:
    """Bins (lo, hi], of which the first includes its lower edge; or, if `exact`, one point per distinct value.

    Attributes
    ----------
    edges : float array
        In order; the outer two may be infinite. An edge given twice makes a bin of zero width, which takes the rows
        on that edge. An exact axis holds the distinct values here.
    low, high : float
        The least and the greatest value, which close an infinite edge.
    """

    name: str
    edges: FloatArray
    low: float
    high: float
    exact: bool = False

    @classmethod
    def between(cls, name: str, edges: FloatArray, low: float, high: float) -> "Axis":
        """Undo `increasing_edges`: a bin with room for only one number gets no width."""
        single = np.append(edges[:-1] == np.nextafter(edges[1:], -np.inf), False)
        return cls(name, np.where(single, np.roll(edges, -1), edges), low, high)

    @classmethod
    def of_levels(cls, name: str, n_levels: int) -> "Axis":
        """Return the exact axis of a factor's codes."""
        return cls(name, np.arange(float(n_levels)), 0.0, n_levels - 1.0, exact=True)

    @cached_property
    def increasing_edges(self) -> FloatArray:
        """The edges, with each bin of zero width opened down to the number just below it."""
        repeated = np.append(self.edges[:-1] == self.edges[1:], False)
        return np.where(repeated, np.nextafter(self.edges, -np.inf), self.edges)

    @property
    def size(self) -> int:
        return self.edges.size - (not self.exact)

    @property
    def is_open(self) -> bool:
        return bool(np.isinf(self.edges).any())

    @cached_property
    def _closed(self) -> FloatArray:
        finite = self.edges[np.isfinite(self.edges)]
        return np.clip(self.edges, finite.min(initial=self.low), finite.max(initial=self.high))

    @property
    def lo(self) -> FloatArray:
        """The finite lower limit of each bin."""
        return self.edges if self.exact else self._closed[:-1]

    @property
    def hi(self) -> FloatArray:
        return self.edges if self.exact else self._closed[1:]

    def locate(self, values: FloatArray) -> IntArray:
        """Return the bin of each value, all of which lie between `low` and `high`."""
        return count_below(values, self.edges[:-1] if self.exact else self.increasing_edges[1:-1])

    def merged(self, other: "Axis") -> tuple["Axis", IntArray, IntArray]:
        """Return the axis of both sets of rows, and the new position of each bin of this axis and of the other."""
        both = replace(self, low=min(self.low, other.low), high=max(self.high, other.high))
        if self.exact and other.exact:
            both = replace(both, edges=np.union1d(self.edges, other.edges))
        elif self.exact != other.exact or not np.array_equal(self.edges, other.edges):
            raise incompatible(
                f"their edges for {self.name!r} differ",
                f"Build every part with the same edges, as in bins={{{self.name!r}: [-np.inf, ..., np.inf]}}.",
            )
        if both.exact:
            return both, both.locate(self.edges), both.locate(other.edges)
        return both, np.arange(self.size), np.arange(self.size)

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "edges": self.edges, "low": self.low, "high": self.high, "exact": self.exact}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Axis":
        edges, low, high = np.asarray(state["edges"], dtype=float), float(state["low"]), float(state["high"])
        axis = cls(str(state["name"]), edges, low, high, bool(state["exact"]))
        if edges.ndim != 1 or axis.size < 1 or not (edges[1:] >= edges[:-1]).all() or not np.isfinite(high - low):
            raise ValueError(f"the edges of {axis.name!r} are not valid")
        return axis


class BinRequest(NamedTuple):
    """One variable to bin: its name in messages, where to read it, and a count or edges from `checked_bins`."""

    name: str
    column: Column
    bins: int | FloatArray


def check_options(bins: Any, edges: str) -> None:
    """Refuse bad options before any row is read."""
    check_choice("edges", edges, RULES)
    for name, entry in bins.items() if isinstance(bins, Mapping) else [(None, bins)]:
        for single in entry.values() if isinstance(entry, Mapping) else [entry]:
            checked_bins(single, name)


def checked_bins(bins: Any, name: Any = None) -> int | FloatArray:
    """Return a count, or a copy of increasing edges."""
    option = "bins" if name is None else f"bins[{name!r}]"
    if isinstance(bins, float) and bins.is_integer():
        bins = int(bins)
    is_count = isinstance(bins, Integral) and not isinstance(bins, bool)
    if not is_count and (isinstance(bins, str) or not hasattr(bins, "__len__")):
        raise TypeError(f"{option} must be a whole number or a list of edges, not {bins!r}.")
    count = int(bins) if is_count else len(bins) - 1
    if count > MAX_BINS:
        raise UnsupportedError(
            f"{option} asks for {count:,} bins; the limit is {MAX_BINS:,}. For exact values, fit the rows."
        )
    if count < 1:
        raise ValueError(f"{option} must give at least one bin, not {bins!r}.")
    if is_count:
        return count
    edges = np.array(bins, dtype=float)
    if edges.ndim != 1 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"The edges in {option} must increase, with none missing; got {listing(edges.tolist())}.")
    return edges


def bins_by_code(bins: Any, factors: Mapping[str, Factor], also: Collection[str] = ()) -> dict[str, Any]:
    """Return the entry of `bins` for each numeric factor, and for the names in `also`.

    A key is a term as the formula writes it, or the column that it is computed from. Edges must name the term, since
    they are on its scale. Whatever a dict leaves out gets `DEFAULT_BINS`.
    """
    numeric = [code for code, factor in factors.items() if factor.kind == "numeric"] + list(also)
    if not isinstance(bins, Mapping):
        return dict.fromkeys(numeric, bins)
    chosen: dict[str, Any] = dict.fromkeys(numeric, DEFAULT_BINS)
    squeezed = {code.replace(" ", ""): code for code in numeric}
    for key, entry in bins.items():
        readers = [code for code, factor in factors.items() if key in factor.expression.variables]
        codes = [code for code in readers if code in chosen]
        if (code := squeezed.get(str(key).replace(" ", ""))) is not None:
            codes = [code]
        elif not readers and key not in factors:
            raise ValueError(
                f"bins names {key!r}, which is not a covariate.{suggestion(key, numeric)} The numeric ones are "
                f"{listing(numeric, 20)}."
            )
        elif not isinstance(entry, Integral) and not all(factors[code].expression.is_plain for code in codes):
            raise ValueError(
                f"bins gives edges for {key!r}, but it is the term {codes[0]!r} that is binned. Name that term, with "
                "edges on its scale."
            )
        chosen.update(dict.fromkeys(codes, entry))
    return chosen


def choose_axes(scan: Scan, wanted: Sequence[BinRequest], rule: str) -> list[Axis]:
    """Return each variable's axis, from one pass over the source, or more where a rule needs quantiles.

    A variable with no more distinct values than its count of bins stays exact. Given edges are used as they are.
    """
    counts, columns = [w.bins if isinstance(w.bins, int) else 0 for w in wanted], [w.column for w in wanted]
    by_rank = rule in ("quantile", "order")
    found = profiles(scan, columns, counts, [by_rank and count > 0 for count in counts])
    for w, profile in zip(wanted, found, strict=True):
        _check_range(w, profile)
    spread = [i for i, profile in enumerate(found) if counts[i] and profile.distinct is None]
    columns, ranges = [columns[i] for i in spread], [found[i] for i in spread]
    if by_rank:
        shares = [np.arange(1, counts[i]) / counts[i] for i in spread]
        points = quantiles(scan, columns, ranges, shares, interpolate=rule == "quantile")
    elif rule == "equal":
        points = [np.linspace(found[i].low, found[i].high, counts[i] + 1)[1:-1] for i in spread]
    else:
        outlines = zip(spread, _outlines(scan, columns, ranges), strict=True)
        points = [_balanced(outline, found[i].low, found[i].high, counts[i]) for i, outline in outlines]
    inner = dict(zip(spread, points, strict=True))
    return [_axis(w, found[i], inner.get(i), rule) for i, w in enumerate(wanted)]


def _outlines(scan: Scan, columns: Sequence[Column], found: Sequence[ColumnProfile]) -> list[FloatArray]:
    """Return the quantiles at `_OUTLINE`: rough ones where they tell the points apart, and otherwise exact ones."""
    rough = rough_quantiles(scan, columns, found, _OUTLINE)
    left = [column for column, points in zip(columns, rough, strict=True) if points is None]
    grids = profiles(scan, left, [0] * len(left), [True] * len(left))
    exact = iter(quantiles(scan, left, grids, [_OUTLINE] * len(left), interpolate=False))
    return [next(exact) if points is None else points for points in rough]


def _check_range(wanted: BinRequest, profile: ColumnProfile) -> None:
    if not np.isfinite([profile.low, profile.high]).all():
        raise ValueError(f"{wanted.name!r} has an infinite value.")
    edges = wanted.bins
    if not isinstance(edges, int) and (profile.low < edges[0] or profile.high > edges[-1]):
        raise ValueError(
            f"{wanted.name!r} has the value {profile.low if profile.low < edges[0] else profile.high}, outside its "
            f"edges, which run from {edges[0]} to {edges[-1]}. Widen them; the outer two may be infinite."
        )


def _axis(wanted: BinRequest, profile: ColumnProfile, inner: FloatArray | None, rule: str) -> Axis:
    low, high = profile.low, profile.high
    if profile.distinct is not None:
        return Axis(wanted.name, profile.distinct, low, high, exact=True)
    if inner is None:
        return Axis.between(wanted.name, np.asarray(wanted.bins), low, high)
    inner = np.unique(inner)
    # Edges that are given twice make bins of no width: for every order statistic, and for a heap at either end.
    twice = {"order": inner, "balanced": np.intersect1d(inner, [low, high])}.get(rule, inner[:0])
    return Axis(wanted.name, np.sort(np.append(np.union1d(inner, [low, high]), twice)), low, high)


def _balanced(points: FloatArray, low: float, high: float, count: int) -> FloatArray:
    """Space edges by the cube root of the density, which minimises the variance inside bins (Panter and Dite, 1951)."""
    ends = ((low, points[_OUTLINE > _HEAP][0]), (high, points[_OUTLINE < 1 - _HEAP][-1]))
    heaps = [end for end, point in ends if end == point and count > 4]
    outline, count = np.concatenate([[low], points, [high]]), count - len(heaps)
    claims = np.cbrt(np.diff(np.concatenate([[0], _OUTLINE, [1]]))) * np.cbrt(np.diff(outline)) ** 2
    # A stray value or an empty stretch would otherwise claim most of the bins.
    claims = np.minimum(claims, 3 * np.median(claims[claims > 0]))
    running = np.append(0.0, np.cumsum(claims))
    edges = np.interp(np.arange(1, count) / count * running[-1], running, outline)
    # An edge within rounding of a value that rows share would put them on either side, depending on the units.
    return np.append(edges + 1e-9 * np.diff(edges, append=high), heaps)
