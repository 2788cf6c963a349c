"""The first pass over a source: its levels and totals, and a sample that stands for it however it is sorted."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Expression, Factor, Value, to_coded
from statsmodels_agg.design.expression import other_rows_error
from statsmodels_agg.design.factor import interaction_cells, joint_cells, with_cells
from statsmodels_agg.design.frames import EXACT_IN_FLOAT, declared_order, joined, mixed_types
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.other_rows import reads_other_rows, takes_statistic
from statsmodels_agg.design.outcome import Outcome
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import offset_source
from statsmodels_agg.design.selection import CompleteRows
from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.extract import Extract
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.kinds.scan.stateful import learn_transforms, no_rows
from statsmodels_agg.limits import MAX_FACTOR_LEVELS, MAX_OUTCOME_LEVELS

#: A sample with fewer rows than the first number at some level is drawn again, to expect the second at each.
_FEW_ROWS, _ENOUGH_ROWS = 8, 32


@dataclass(frozen=True, eq=False)
class FirstPass:
    """What one pass has shown.

    Attributes
    ----------
    n_rows : int
        The number of rows in use.
    counts : dict
        The rows at each level of each categorical factor, by code, and of the outcome, under None.
    sample : DataFrame
        Rows in use, drawn evenly from the whole table, as they were read.
    """

    header: Header
    n_rows: int
    counts: dict[str | None, FloatArray]
    sample: pd.DataFrame


def first_pass(extract: Extract, sample_rows: int, offset: Any) -> FirstPass:
    """Learn the transforms, then the levels and totals. `offset` is the user's own option."""
    table, request = extract.table, extract.request
    learnt = learn_transforms(extract)
    positions = spread_positions(len(table), sample_rows)
    findings = table.reduce(partial(_findings, request, learnt, positions), "Learning the levels")
    assert findings is not None
    if not findings.n_rows:
        raise no_rows(len(table), findings.n_dropped)
    probes = joined(findings.probes)
    rows = CompleteRows.of(probes, request)
    expressions = rows.expressions | learnt
    factors = {code: _factor(e, rows.value(e), findings.levels.get(code)) for code, e in expressions.items()}
    factors = with_cells(factors, findings.cells)
    coded, weights = findings.totals.coded()
    weighting = rows.sample.freq_weights is not None, request.sampling_weights is not None
    outcome = Outcome.of(rows.formula.outcome, coded, weights, counted=weighting[0])
    totals = weights[weights > 0], findings.nobs, findings.n_dropped
    named = () if set(rows.sample.weight_columns) & set(extract.arrays) else rows.sample.weight_columns
    header = Header(rows.formula, rows.described(outcome), factors, *totals, *weighting, offset_source(offset), named)
    counts = {
        code: np.array([findings.levels[code].weights[x] for x in found])
        for code, found in header_levels(header).items()
    }
    return FirstPass(header, findings.n_rows, counts, probes[probes.index.isin(positions)])


def check_finite(values: Mapping[str, Value], known: Collection[str], mask: RowMask) -> None:
    """Refuse an infinite covariate among complete rows. Those `known` to be finite are not looked at again."""
    for code, value in values.items():
        if code not in known and isinstance(value, np.ndarray) and (flags := np.isinf(value)).any():
            raise ValueError(
                f"{code!r} has an infinite value in {mask.first(flags if flags.ndim == 1 else flags.sum(1) > 0)}."
            )


@dataclass(frozen=True, eq=False)
class _LevelWeights:
    """The weight of each level found. `orders` has the lists of levels that the frames declare."""

    like: Coded
    weights: Counter[Any]
    floats: bool
    orders: frozenset[tuple[Any, ...]]

    @classmethod
    def of(cls, coded: Coded, weights: FloatArray | None = None) -> "_LevelWeights":
        counts = coded.counts(weights)
        # A contrast may name a level by its position, among those that have only incomplete rows too.
        listed = np.flatnonzero(counts + (coded.contrast is not None and not coded.declared))
        found = Counter({coded.levels[i]: counts[i] for i in listed})
        like, orders = replace(coded, codes=coded.codes[:0].copy()), frozenset([coded.levels] if coded.declared else [])
        return cls(like, found, any(type(x) is float for x in found), orders)

    def __add__(self, other: "_LevelWeights") -> "_LevelWeights":
        a, b = self.like, other.like
        like = replace(a, declared=a.declared and b.declared, ordered=a.ordered and b.ordered)
        weights = self.weights.copy()
        weights.update(other.weights)
        return _LevelWeights(like, weights, self.floats or other.floats, self.orders | other.orders)

    def coded(self) -> tuple[Coded, FloatArray]:
        """Return the levels as one frame of all the rows would give them, and their weights."""
        coded = self.like
        if coded.declared and (levels := declared_order(self.orders)) is not None:
            coded = replace(coded, levels=levels)
        else:
            # One missing value turns a whole column of integers into floats, if they hold them.
            floats = self.floats and all(abs(x) <= EXACT_IN_FLOAT for x in self.weights if type(x) is int)
            found = [float(x) if floats and type(x) is int else x for x in self.weights]
            coded = replace(to_coded(pd.Series(found, dtype=object)), contrast=coded.contrast)
        return coded, np.array([self.weights[level] for level in coded.levels], dtype=float)


@dataclass(frozen=True, eq=False)
class _Findings:
    """The findings in some frames. `probes` has the rows drawn from each, and its first."""

    n_dropped: int
    n_rows: int = 0
    nobs: float = 0
    totals: Any = None
    levels: Any = None
    probes: Any = None
    cells: Any = None
    outcome: str = ""

    def __add__(self, other: "_Findings") -> "_Findings":
        n_dropped = self.n_dropped + other.n_dropped
        if not (self.n_rows and other.n_rows):
            return replace(self if self.n_rows else other, n_dropped=n_dropped)
        for code in self.levels.keys() ^ other.levels.keys():
            raise mixed_types(code)
        both = _Findings(
            n_dropped,
            self.n_rows + other.n_rows,
            self.nobs + other.nobs,
            self.totals + other.totals,
            {code: levels + other.levels[code] for code, levels in self.levels.items()},
            self.probes + other.probes,
            joint_cells(self.cells, other.cells),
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
                Factor.of(Expression.column(code), *levels.coded())


def _findings(request: Request, learnt: dict[str, Expression], positions: IntArray, frame: pd.DataFrame) -> _Findings:
    rows = CompleteRows.of(frame, request)
    sample = rows.sample
    _check_row_by_row(
        [*rows.expressions.values(), *rows.others], lambda e: e.reads_other_rows or takes_statistic(e, settings=True)
    )
    if not len(sample.mask):
        return _Findings(sample.n_dropped)
    values = {code: rows.value(expression) for code, expression in (rows.expressions | learnt).items()}
    _check_row_by_row(learnt.values(), lambda e: reads_other_rows(e, rows.variables, values[e.code]))
    check_finite(values, rows.finite, sample.mask)
    levels = {code: _LevelWeights.of(v) for code, v in [(None, rows.outcome), *values.items()] if isinstance(v, Coded)}
    totals = levels[None] if sample.weights is None else _LevelWeights.of(rows.outcome, sample.weights)
    kept, start = sample.mask.kept, frame.index[0]
    drawn, first = positions[slice(*np.searchsorted(positions, [start, start + len(frame)]))] - start, 0
    if kept is not None:
        drawn, first = drawn[kept[np.searchsorted(kept[:-1], drawn)] == drawn], kept[0]
    probes = [frame.take(np.append(first, drawn[drawn != first]))]
    cells = interaction_cells(rows.formula.terms, values)
    findings = _Findings(
        sample.n_dropped, len(sample.mask), sample.nobs, totals, levels, probes, cells, rows.formula.outcome
    )
    findings.check_limits()
    return findings


def _check_row_by_row(expressions: Iterable[Expression], fails: Callable[[Expression], bool]) -> None:
    for expression in filter(fails, expressions):
        raise other_rows_error(expression.code, "and these data are read in chunks")


def _factor(expression: Expression, value: Value, levels: _LevelWeights | None) -> Factor:
    return Factor.of(expression, value) if levels is None else Factor.of(expression, *levels.coded())


def spread_positions(n_rows: int, size: int) -> IntArray:
    """Return one position at random from each of `size` equal stretches, in order."""
    if size >= n_rows:
        return np.arange(n_rows)
    edges = np.arange(size + 1) * n_rows // size
    return edges[:-1] + (np.random.default_rng(0).random(size) * np.diff(edges)).astype(np.intp)


def level_codes(chunk: Chunk) -> dict[str | None, IntArray]:
    """Return the codes of each categorical factor, and under None those of the outcome."""
    return {None: chunk.y, **{code: value.codes for code, value in chunk.values.items() if isinstance(value, Coded)}}


def header_levels(header: Header) -> dict[str | None, tuple[Any, ...]]:
    """Return the levels behind `level_codes`."""
    levels: dict[str | None, tuple[Any, ...]] = {None: header.outcome.observed}
    return levels | {code: factor.levels for code, factor in header.factors.items() if factor.levels}


def has_thin_levels(sample: Chunk, header: Header) -> bool:
    levels = header_levels(header)
    counts = (np.bincount(codes, minlength=len(levels[key])) for key, codes in level_codes(sample).items())
    return any(count.min() < _FEW_ROWS for count in counts)


def draw_by_level(rate: float, counts: Mapping[str | None, FloatArray], chunk: Chunk) -> list[Chunk]:
    """Draw each row with probability `rate`, or more at a rare level, and weight it by the inverse."""
    chance = np.full(len(chunk), rate)
    for key, codes in level_codes(chunk).items():
        np.maximum(chance, (_ENOUGH_ROWS / counts[key])[codes], out=chance)
    drawn = np.flatnonzero(np.random.default_rng(chunk.position).random(len(chunk)) < chance)
    return [chunk.take(drawn).scaled(1 / np.minimum(chance[drawn], 1.0))]
