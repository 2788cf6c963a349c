"""Learning a formula from all the rows of a table, a frame at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.design import Bracket, Coded, Expression, Factor, Frame, Value, take, to_coded
from statsmodels_agg.data.design.transforms import Center
from statsmodels_agg.data.header import Header
from statsmodels_agg.data.mask import RowMask
from statsmodels_agg.data.outcome import Outcome
from statsmodels_agg.data.request import Request
from statsmodels_agg.data.schema import offset_source
from statsmodels_agg.data.selection import Complete
from statsmodels_agg.data.sources.reading import Reading
from statsmodels_agg.data.sources.sampling import header_levels, spread_positions
from statsmodels_agg.data.sources.table import joined, mixed_types
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.limits import MAX_FACTOR_LEVELS, MAX_OUTCOME_LEVELS, check_memory


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass has shown.

    Attributes
    ----------
    n_rows : int
        The number of rows in use.
    counts : dict
        The rows at each level of each categorical factor, by code, and of the outcome, under None.
    sample : DataFrame
        Rows in use, drawn evenly from the whole table, as they were read.
    unread : set
        Columns that were taken to be complete and finite; see `skim`.
    """

    header: Header
    n_rows: int
    counts: dict[str | None, FloatArray]
    sample: pd.DataFrame
    unread: frozenset[str] = frozenset()


def survey(reading: Reading, sample_rows: int, offset: Any) -> Survey:
    """Learn the transforms, then the levels and totals. `offset` is the user's own option."""
    table, request = reading.table, reading.request
    learnt = _learn_transforms(reading)
    positions = spread_positions(len(table), sample_rows)
    tally = table.reduce(partial(_tally, request, learnt, positions), "Learning the levels")
    assert tally is not None
    if not tally.n_rows:
        raise _no_rows(len(table), tally.n_dropped)
    probes = joined(tally.probes)
    rows = Complete.of(probes, request)
    expressions = rows.expressions | learnt
    _check_row_by_row(rows, expressions, tally.computed)
    factors = {code: _factor(e, rows.value(e), tally.levels.get(code)) for code, e in expressions.items()}
    coded, weights = tally.totals.coded()
    outcome = Outcome.of(rows.formula.outcome, coded, weights)
    weighting = request.freq_weights is not None, request.sampling_weights is not None
    totals = weights[weights > 0], tally.nobs, tally.n_dropped
    header = Header(rows.formula, outcome, factors, *totals, *weighting, offset_source(offset))
    counts = {
        code: np.array([tally.levels[code].weights[x] for x in found]) for code, found in header_levels(header).items()
    }
    return Survey(header, tally.n_rows, counts, probes[probes.index.isin(positions)])


def check_finite(values: Mapping[str, Value], known: Collection[str], mask: RowMask) -> None:
    """Refuse an infinite covariate among complete rows. Those `known` to be finite are not looked at again."""
    for code, value in values.items():
        if code not in known and isinstance(value, np.ndarray) and (flags := np.isinf(value)).any():
            raise ValueError(
                f"{code!r} has an infinite value in {mask.first(flags if flags.ndim == 1 else flags.sum(1) > 0)}."
            )


def _no_rows(n_rows: int, n_dropped: int | None = None) -> EstimationError:
    lacking = "some" if n_dropped is None else f"{n_dropped:,}"
    return EstimationError(
        f"No rows are left to fit: the data have {n_rows:,}, of which {lacking} have missing values and any others "
        "are outside the subset or have zero weight."
    )


@dataclass(frozen=True, eq=False)
class _Levels:
    """The weight of each level found. `like` has the levels in order, as long as every frame declares the same."""

    like: Coded
    weights: Counter[Any]
    floats: bool

    @classmethod
    def of(cls, coded: Coded, weights: FloatArray | None = None) -> "_Levels":
        counts = coded.counts(weights)
        found = Counter({coded.levels[i]: counts[i] for i in np.flatnonzero(counts)})
        return cls(replace(coded, codes=coded.codes[:0].copy()), found, any(type(x) is float for x in found))

    def __add__(self, other: "_Levels") -> "_Levels":
        a, b = self.like, other.like
        agreed = b.declared and a.levels == b.levels and a.ordered == b.ordered
        return _Levels(
            replace(a, declared=a.declared and agreed), self.weights + other.weights, self.floats or other.floats
        )

    def coded(self) -> tuple[Coded, FloatArray]:
        """Return the levels as one frame of all the rows would give them, and their weights."""
        coded = self.like
        if not coded.declared:
            # One missing value turns a whole column of integers into floats.
            found = [float(x) if self.floats and type(x) is int else x for x in self.weights]
            coded = replace(to_coded(pd.Series(found, dtype=object)), contrast=coded.contrast)
        return coded, np.array([self.weights[level] for level in coded.levels], dtype=float)


@dataclass(frozen=True, eq=False)
class _Tally:
    """The findings in some frames. `computed` has the value of each expression on the `probes`, frame by frame."""

    n_dropped: int
    n_rows: int = 0
    nobs: float = 0
    totals: Any = None
    levels: Any = None
    probes: Any = None
    computed: Any = None
    outcome: str = ""

    def __add__(self, other: "_Tally") -> "_Tally":
        n_dropped = self.n_dropped + other.n_dropped
        if not (self.n_rows and other.n_rows):
            return replace(self if self.n_rows else other, n_dropped=n_dropped)
        for code in self.levels.keys() ^ other.levels.keys():
            raise mixed_types(code)
        both = _Tally(
            n_dropped,
            self.n_rows + other.n_rows,
            self.nobs + other.nobs,
            self.totals + other.totals,
            {code: levels + other.levels[code] for code, levels in self.levels.items()},
            self.probes + other.probes,
            {code: values + other.computed[code] for code, values in self.computed.items()},
            self.outcome,
        )
        both.check_limits()
        return both

    def check_limits(self) -> None:
        """Stop at an id or a continuous outcome before its values fill the memory."""
        for code, levels in self.levels.items():
            if code is None and len(levels.weights) > MAX_OUTCOME_LEVELS:
                Outcome.of(self.outcome, *levels.coded())
            elif len(levels.weights) > MAX_FACTOR_LEVELS:
                Factor.categorical(Expression.column(code), tuple(levels.weights))


def _tally(request: Request, learnt: dict[str, Expression], positions: IntArray, frame: pd.DataFrame) -> _Tally:
    rows = Complete.of(frame, request)
    sample = rows.sample
    if not len(sample.mask):
        return _Tally(sample.n_dropped)
    values = {code: rows.value(expression) for code, expression in (rows.expressions | learnt).items()}
    check_finite(values, rows.finite, sample.mask)
    levels = {code: _Levels.of(v) for code, v in [(None, rows.outcome), *values.items()] if isinstance(v, Coded)}
    totals = levels[None] if sample.weights is None else _Levels.of(rows.outcome, sample.weights)
    probed, kept = _probed_rows(rows, frame, positions), sample.mask.kept
    computed = {code: [_plain(take(value, probed))] for code, value in _computed(rows, values).items()}
    probes = [frame.take(probed if kept is None else kept[probed])]
    tally = _Tally(
        sample.n_dropped, len(sample.mask), sample.nobs, totals, levels, probes, computed, rows.formula.outcome
    )
    tally.check_limits()
    return tally


def _probed_rows(rows: Complete, frame: pd.DataFrame, positions: IntArray) -> IntArray:
    """Return, among the complete rows, those drawn, the first, and the first at which a gap has been filled in."""
    start, kept = frame.index[0], rows.sample.mask.kept
    drawn = positions[slice(*np.searchsorted(positions, [start, start + len(frame)]))] - start
    if kept is not None:
        places = np.searchsorted(kept, drawn).clip(max=kept.size - 1)
        drawn = places[kept[places] == drawn]
    fillers = [e for e in rows.expressions.values() if e.program is not None and not e.guarded]
    gaps = [np.argmax(pd.isna(rows.variables[name])) for e in fillers for name in e.variables]
    extras = [row for row in {0, *gaps} if row not in drawn]
    return np.sort(np.concatenate([drawn, extras]).astype(np.intp))


def _computed(rows: Complete, values: Mapping[str, Value]) -> dict[str, Value]:
    """Keep the values that are more than a column."""
    named = {rows.formula.outcome: rows.outcome, **values}
    return {code: value for code, value in named.items() if code not in rows.variables}


def _plain(value: Value) -> np.ndarray:
    if isinstance(value, Coded):
        return pd.Series(value.levels, dtype=object).to_numpy()[value.codes]
    return np.column_stack([value.lo, value.hi]) if isinstance(value, Bracket) else value


def _check_row_by_row(rows: Complete, expressions: dict[str, Expression], computed: dict[str, Any]) -> None:
    """Refuse an expression, such as ``I(x - x.mean())``, that gives a row other values in other company."""
    together = _computed(rows, {code: rows.value(expression) for code, expression in expressions.items()})
    lost = [name for name, flags in rows.missing if flags.any()]
    for code, value in together.items():
        now, pieces = _plain(value), computed[code]
        if lost:
            differs = repr(code) in lost
        elif any(piece.shape[1:] != now.shape[1:] for piece in pieces):
            differs = True
        elif now.dtype == object:
            differs = not (np.concatenate(pieces) == now).all()
        else:
            scale = np.abs(now[np.isfinite(now)]).max(initial=0.0)
            differs = not np.allclose(np.concatenate(pieces), now, rtol=1e-9, atol=1e-13 * scale)
        if differs:
            raise UnsupportedError(
                f"{code!r} depends on other rows than its own, and these data are read in chunks. Use center() or "
                "standardize(), write its constants (a mean, the edges of groups) into the formula, or store it as a "
                "column."
            )


def _factor(expression: Expression, value: Value, levels: _Levels | None) -> Factor:
    if levels is None:
        return Factor.of(expression, value)
    coded, counts = levels.coded()
    found = tuple(level for level, count in zip(coded.levels, counts, strict=True) if count)
    return Factor.categorical(expression, found, coded.contrast)


def _learn_transforms(reading: Reading) -> dict[str, Expression]:
    """Learn all means and deviations in one parallel pass; any other transform is shown the frames in turn."""
    request, table = reading.request, reading.table
    stateful = {code: e for code, e in reading.expressions().items() if e.lessons}
    simple = {
        code: e
        for code, e in stateful.items()
        if len(e.lessons) == 1 and all(isinstance(transform, Center) for transform in e.transforms.values())
    }
    learnt = {}
    if simple:
        moments = table.reduce(partial(_moments, request, simple), "Learning the means")
        if moments is None:
            raise _no_rows(len(table))
        learnt = {code: _pooled(e, [part[code] for part in moments]) for code, e in simple.items()}

    def chunks(expression: Expression) -> Iterator[tuple[Frame, FloatArray | None]]:
        empty = True
        for frame in table.frames("Placing the knots"):
            if len((rows := Complete.of(frame, request)).sample.mask):
                empty = False
                # Copies, since a spline keeps what it is shown and a view would keep its whole frame.
                yield {name: rows.variables[name].copy() for name in expression.variables}, rows.sample.freq_weights
        if empty:
            raise _no_rows(len(table))

    for code in [code for code in stateful if code not in simple]:
        if "knots" not in code:
            check_memory(24 * len(table), f"Placing the knots of {code!r}", "Give knots= in place of df=.")
        with table.naming_files():
            learnt[code] = stateful[code].learn(partial(chunks, stateful[code]))
    return learnt


def _moments(request: Request, expressions: dict[str, Expression], frame: pd.DataFrame) -> list[dict[str, Any]] | None:
    rows = Complete.of(frame, request)
    if not len(rows.sample.mask):
        return None
    chunk = [(rows.variables, rows.sample.freq_weights)]
    return [{code: expression.learn(lambda: chunk).transforms for code, expression in expressions.items()}]


def _pooled(expression: Expression, parts: list[Mapping[str, Center]]) -> Expression:
    pooled = expression.learn(list)
    for part in parts:
        for name, center in part.items():
            # Two points with the same weight, mean and deviation as the part's rows.
            deviation = np.sqrt(center.squares / center.total)
            pooled.transforms[name].add(
                [center.mean - deviation, center.mean + deviation], np.full(2, center.total / 2)
            )
    return pooled
