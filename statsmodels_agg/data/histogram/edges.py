"""From the options ``bins=`` and ``edges=`` to the bins of each variable."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._keywords import check_choice, suggestion
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.data.design import Factor
from statsmodels_agg.data.histogram.axis import Axis
from statsmodels_agg.data.histogram.quantiles import Column, Profile, profiles, quantiles
from statsmodels_agg.data.sources import Scan
from statsmodels_agg.errors import UnsupportedError, listing

DEFAULT_BINS = 12
MAX_BINS = 1_000_000
RULES = ("balanced", "equal", "quantile", "order")

#: The quantiles that outline a density for the balanced rule. They crowd into the tails, where slices are wide.
_OUTLINE = 1 / (1 + np.exp(-np.linspace(-7, 7, 57)))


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
    chosen = dict.fromkeys(numeric, DEFAULT_BINS)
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
        elif not isinstance(entry, Integral) and any(not code.startswith("Q(") for code in codes):
            raise ValueError(
                f"bins gives edges for {key!r}, but it is the term {codes[0]!r} that is binned. Name that term, with "
                "edges on its scale."
            )
        chosen.update(dict.fromkeys(codes, entry))
    return chosen


def choose_axes(scan: Scan, wanted: Sequence[Wanted], rule: str) -> list[Axis]:
    """Return each variable's axis, from one pass over the source, or two where a rule needs quantiles.

    A variable with no more distinct values than its count of bins stays exact. Given edges are used as they are.
    """
    counts = [w.bins if isinstance(w.bins, int) else 0 for w in wanted]
    found = profiles(scan, [w.column for w in wanted], counts, [count > 0 and rule != "equal" for count in counts])
    for w, profile in zip(wanted, found, strict=True):
        _check_range(w, profile)
    ranked = [i for i, profile in enumerate(found) if profile.grid.size and profile.distinct is None]
    points = quantiles(
        scan,
        [wanted[i].column for i in ranked],
        [found[i] for i in ranked],
        [_OUTLINE if rule == "balanced" else np.arange(1, counts[i]) / counts[i] for i in ranked],
        interpolate=rule == "quantile",
    )
    inner = dict(zip(ranked, points, strict=True))
    return [_axis(w, found[i], inner.get(i, np.zeros(0)), rule) for i, w in enumerate(wanted)]


def _check_range(wanted: Wanted, profile: Profile) -> None:
    if not np.isfinite([profile.low, profile.high]).all():
        raise ValueError(f"{wanted.name!r} has an infinite value.")
    edges = wanted.bins
    if not isinstance(edges, int) and (profile.low < edges[0] or profile.high > edges[-1]):
        raise ValueError(
            f"{wanted.name!r} has the value {profile.low if profile.low < edges[0] else profile.high}, outside its "
            f"edges, which run from {edges[0]} to {edges[-1]}. Widen them; the outer two may be infinite."
        )


def _axis(wanted: Wanted, profile: Profile, points: FloatArray, rule: str) -> Axis:
    low, high = profile.low, profile.high
    if profile.distinct is not None:
        return Axis(wanted.name, profile.distinct, low, high, exact=True)
    if not isinstance(wanted.bins, int):
        return Axis(wanted.name, wanted.bins, low, high)
    if rule == "equal":
        points = np.linspace(low, high, wanted.bins + 1)[1:-1]
    elif rule == "balanced":
        points = _balanced(np.concatenate([[low], points, [high]]), wanted.bins)
    edges = np.unique(np.concatenate([[low], points, [high]]))
    if rule == "order":
        edges = np.sort(np.append(edges, np.unique(points)))
    return Axis(wanted.name, edges, low, high)


def _balanced(outline: FloatArray, count: int) -> FloatArray:
    """Space edges by the cube root of the density, which minimises the variance inside bins (Panter and Dite, 1951)."""
    claims = np.cbrt(np.diff(np.concatenate([[0], _OUTLINE, [1]]))) * np.cbrt(np.diff(outline)) ** 2
    # A stray value or an empty stretch would otherwise claim most of the bins.
    claims = np.minimum(claims, 3 * np.median(claims[claims > 0]))
    running = np.append(0.0, np.cumsum(claims))
    edges = np.interp(np.arange(1, count) / count * running[-1], running, outline)
    # An edge within rounding of a value that rows share would put them on either side, depending on the units.
    return np.minimum(edges + 1e-9 * np.diff(np.append(edges, outline[-1])), outline[-1])
