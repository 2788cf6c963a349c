"""The range, distinct values and exact quantiles of columns, from any source in bounded memory.

Edges taken from a sample would change with the order of the rows. Here a sample only lays a fine grid: one pass
counts the rows in its slices, and a second collects the few slices that hold the ranks asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design.values import to_numbers
from statsmodels_agg.kinds.scan import Chunk, Scan

_SAMPLE_ROWS = 1 << 13
#: A prime, so that whole numbers seldom lie on the border of two slices.
_SLICES = 8191
OFFSET = "(offset)"


class Column(NamedTuple):
    """A numeric factor's column `part`, a variable or the `OFFSET`, on the rows of one outcome `level` or on all."""

    code: str
    part: int = 0
    level: int | None = None

    def values(self, chunk: Chunk) -> FloatArray:
        """Return the column on every row, whatever its level."""
        values = chunk.offset if self.code == OFFSET else chunk.values.get(self.code)
        if values is None:
            return to_numbers(chunk.variables[self.code])
        assert isinstance(values, np.ndarray)
        return values if values.ndim == 1 else values[:, self.part]

    def read(self, chunk: Chunk) -> tuple[FloatArray, FloatArray | None]:
        """Return the values and the frequency weights."""
        rows = slice(None) if self.level is None else chunk.y == self.level
        return self.values(chunk)[rows], None if chunk.frequencies is None else chunk.frequencies[rows]


class Each(tuple[Any, ...]):
    """Results of one pass that add entry by entry."""

    def __add__(self, other: Any) -> "Each":
        return Each(mine + theirs for mine, theirs in zip(self, other, strict=True))


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """What one pass shows of a column.

    Attributes
    ----------
    distinct : float array or None
        The distinct values, unless there are more than `limit`.
    at_most : float array
        The weight at or below each point of `grid`, whose last point is infinite; empty if there is no grid.
    unit : float
        The weight of one rank: 1, or the least frequency weight if that is smaller.
    """

    low: float
    high: float
    limit: int
    distinct: FloatArray | None
    grid: FloatArray
    at_most: FloatArray
    unit: float

    def __add__(self, other: "ColumnProfile") -> "ColumnProfile":
        both = None if self.distinct is None or other.distinct is None else np.union1d(self.distinct, other.distinct)
        return ColumnProfile(
            min(self.low, other.low),
            max(self.high, other.high),
            self.limit,
            _if_few(both, self.limit),
            self.grid,
            self.at_most + other.at_most,
            min(self.unit, other.unit),
        )


def profiles(
    scan: Scan, columns: Sequence[Column], limits: Sequence[int], ranked: Sequence[bool]
) -> list[ColumnProfile]:
    """Profile the columns in one pass; `quantiles` can then be asked of those marked `ranked`."""
    sample, plans = scan.sample(_SAMPLE_ROWS), []
    for column, limit, with_grid in zip(columns, limits, ranked, strict=True):
        seen = np.unique(column.read(sample)[0])
        grid = np.append(seen, np.inf) if with_grid else np.zeros(0)
        plans.append((column, limit if seen.size <= limit else 0, grid))
    return list(scan.reduce(partial(_profile_chunk, plans), "Finding ranges")) if plans else []


def quantiles(
    scan: Scan,
    columns: Sequence[Column],
    found: Sequence[ColumnProfile],
    shares: Sequence[FloatArray],
    *,
    interpolate: bool,
) -> list[FloatArray]:
    """Return each column's quantiles, as `np.quantile` gives them on the repeated rows ("linear" or "lower")."""
    plans, wanted = [], []
    for column, profile, share in zip(columns, found, shares, strict=True):
        last = profile.at_most[-1] / profile.unit - 1
        position = share * last
        below = np.floor(position * (1 + 1e-12))
        ranks = (np.array([below, np.minimum(below + 1, last)]) + 0.5) * profile.unit
        slices = np.searchsorted(profile.at_most, ranks)
        plans.append((column, np.append(-np.inf, profile.grid), np.unique(slices)))
        wanted.append((ranks, slices, np.maximum(position - below, 0) * interpolate))
    collected = scan.reduce(partial(_collect_chunk, plans), "Finding quantiles") if plans else ()
    results = []
    for profile, pieces, (ranks, slices, fraction) in zip(found, collected, wanted, strict=True):
        values, weights = _tally(*map(np.concatenate, zip(*pieces, strict=True)))
        last_in_slice = np.searchsorted(values, profile.grid[slices], "right") - 1
        running = np.cumsum(weights)
        among_collected = running[last_in_slice] - (profile.at_most[slices] - ranks)
        lower, upper = values[np.minimum(np.searchsorted(running, among_collected), last_in_slice)]
        results.append(lower + fraction * (upper - lower))
    return results


def rough_quantiles(
    scan: Scan, columns: Sequence[Column], found: Sequence[ColumnProfile], shares: FloatArray
) -> list[FloatArray | None]:
    """Return each column's quantiles to within a slice of its range, with no sorting.

    The entry is None where two of them share a slice, as with heaps of equal values or a stray far from the rest.
    """
    plans = [
        (column, profile.low, _SLICES / (profile.high - profile.low))
        for column, profile in zip(columns, found, strict=True)
    ]
    totals = scan.reduce(partial(_slice_chunk, plans), "Finding quantiles") if plans else ()
    results = []
    for (_, low, scale), own in zip(plans, totals, strict=True):
        slices = np.searchsorted(np.cumsum(own), shares * own.sum())
        results.append(low + (slices + 0.5) / scale if np.diff(slices).all() else None)
    return results


def _slice_chunk(plans: list[tuple[Column, float, float]], chunk: Chunk) -> Each:
    totals = np.zeros((len(plans), _SLICES))
    for (column, low, scale), own in zip(plans, totals, strict=True):
        values, weights = column.read(chunk)
        weights = np.broadcast_to(1.0, values.size) if weights is None else weights
        _kernels.load("bins").add_to_slices(values, weights, low, scale, own)
    return Each(totals)


def _if_few(distinct: FloatArray | None, limit: int) -> FloatArray | None:
    return distinct if distinct is not None and distinct.size <= limit else None


def _sorted(column: Column, chunk: Chunk) -> tuple[FloatArray, FloatArray | None]:
    values, weights = column.read(chunk)
    if weights is None:
        return np.sort(values), None
    order = np.argsort(values)
    return values[order], weights[order]


def _profile_chunk(plans: list[tuple[Column, int, FloatArray]], chunk: Chunk) -> Each:
    results = []
    for column, limit, grid in plans:
        values, weights = _sorted(column, chunk) if limit or grid.size else column.read(chunk)
        distinct = _if_few(values[np.diff(values, prepend=-np.inf) > 0], limit) if limit else None
        ends = np.searchsorted(values, grid, "right")
        at_most = ends.astype(float) if weights is None else np.append(0.0, np.cumsum(weights))[ends]
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        unit = 1.0 if weights is None else float(weights.min(initial=1.0))
        results.append(ColumnProfile(low, high, limit, distinct, grid, at_most, unit))
    return Each(results)


def _collect_chunk(plans: list[tuple[Column, FloatArray, IntArray]], chunk: Chunk) -> Each:
    results = []
    for column, bounds, slices in plans:
        values, weights = _sorted(column, chunk)
        starts, stops = np.searchsorted(values, bounds[np.array([slices, slices + 1])], "right")
        sizes = stops - starts
        rows = np.arange(sizes.sum()) + np.repeat(stops - np.cumsum(sizes), sizes)
        results.append([_tally(values[rows], None if weights is None else weights[rows])])
    return Each(results)


def _tally(values: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    distinct, positions = np.unique(values, return_inverse=True)
    return distinct, np.bincount(positions, weights, distinct.size).astype(float)
