"""Learning a formula from all the rows of a table, a frame at a time."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Expression, Factor, Value, take, to_coded
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.outcome import Outcome
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import offset_source
from statsmodels_agg.design.selection import Complete
from statsmodels_agg.io.table import joined, mixed_types
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.kinds.scan.probes import check_row_by_row, computed_values, plain, probed_rows
from statsmodels_agg.kinds.scan.reading import Reading
from statsmodels_agg.kinds.scan.sampling import header_levels, spread_positions
from statsmodels_agg.kinds.scan.stateful import learn_transforms, no_rows
from statsmodels_agg.limits import MAX_FACTOR_LEVELS, MAX_OUTCOME_LEVELS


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
    learnt = learn_transforms(reading)
    positions = spread_positions(len(table), sample_rows)
    tally = table.reduce(partial(_tally, request, learnt, positions), "Learning the levels")
    assert tally is not None
    if not tally.n_rows:
        raise no_rows(len(table), tally.n_dropped)
    probes = joined(tally.probes)
    rows = Complete.of(probes, request)
    expressions = rows.expressions | learnt
    check_row_by_row(rows, expressions, tally.computed)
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
    probed, kept = probed_rows(rows, frame, positions), sample.mask.kept
    computed = {code: [plain(take(value, probed))] for code, value in computed_values(rows, values).items()}
    probes = [frame.take(probed if kept is None else kept[probed])]
    tally = _Tally(
        sample.n_dropped, len(sample.mask), sample.nobs, totals, levels, probes, computed, rows.formula.outcome
    )
    tally.check_limits()
    return tally


def _factor(expression: Expression, value: Value, levels: _Levels | None) -> Factor:
    if levels is None:
        return Factor.of(expression, value)
    coded, counts = levels.coded()
    found = tuple(level for level, count in zip(coded.levels, counts, strict=True) if count)
    return Factor.categorical(expression, found, coded.contrast)
