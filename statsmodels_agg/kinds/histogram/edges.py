"""From the options ``bins=`` and ``edges=`` to the bins of each variable."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._keywords import check_choice, suggestion
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Factor
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.histogram.axis import Axis
from statsmodels_agg.kinds.histogram.quantiles import Column, Profile, profiles, quantiles, rough_quantiles
from statsmodels_agg.kinds.scan import Scan

DEFAULT_BINS = 12
MAX_BINS = 1_000_000
RULES = ("balanced", "equal", "quantile", "order")

#: The quantiles that outline a density for the balanced rule. They crowd into the tails, where slices are wide.
_OUTLINE = 1 / (1 + np.exp(-np.linspace(-7, 7, 57)))
#: The share of the rows on the least or the greatest value, as at zero or at a top code, that earns a bin of its own.
_HEAP = 0.05


class Wanted(NamedTuple):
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


def choose_axes(scan: Scan, wanted: Sequence[Wanted], rule: str) -> list[Axis]:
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


def _outlines(scan: Scan, columns: Sequence[Column], found: Sequence[Profile]) -> list[FloatArray]:
    """Return the quantiles at `_OUTLINE`: rough ones where they tell the points apart, and otherwise exact ones."""
    rough = rough_quantiles(scan, columns, found, _OUTLINE)
    left = [column for column, points in zip(columns, rough, strict=True) if points is None]
    grids = profiles(scan, left, [0] * len(left), [True] * len(left))
    exact = iter(quantiles(scan, left, grids, [_OUTLINE] * len(left), interpolate=False))
    return [next(exact) if points is None else points for points in rough]


def _check_range(wanted: Wanted, profile: Profile) -> None:
    if not np.isfinite([profile.low, profile.high]).all():
        raise ValueError(f"{wanted.name!r} has an infinite value.")
    edges = wanted.bins
    if not isinstance(edges, int) and (profile.low < edges[0] or profile.high > edges[-1]):
        raise ValueError(
            f"{wanted.name!r} has the value {profile.low if profile.low < edges[0] else profile.high}, outside its "
            f"edges, which run from {edges[0]} to {edges[-1]}. Widen them; the outer two may be infinite."
        )


def _axis(wanted: Wanted, profile: Profile, inner: FloatArray | None, rule: str) -> Axis:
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
