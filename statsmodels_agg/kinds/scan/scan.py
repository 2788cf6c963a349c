"""The interface through which the builders and the exact fits read any source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from math import isqrt, prod
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Factor, Formula
from statsmodels_agg.design.counts import row_totals
from statsmodels_agg.design.frames import to_pandas
from statsmodels_agg.design.mask import describe
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import offset_source
from statsmodels_agg.design.selection import CompleteRows, Selection, select
from statsmodels_agg.io.source import total
from statsmodels_agg.kinds.scan.chunk import Chunk
from statsmodels_agg.kinds.scan.extract import Extract, request_columns
from statsmodels_agg.kinds.scan.first_pass import (
    check_finite,
    draw_by_level,
    first_pass,
    has_thin_levels,
    level_codes,
    spread_positions,
)
from statsmodels_agg.kinds.scan.header import Header

Result = TypeVar("Result")

#: A chunk has at most this many rows, and its design matrix at most this many values.
_CHUNK_ROWS, _CHUNK_CELLS = 1 << 18, 1 << 23
#: Bounds on the rows drawn while a table is learnt, and on the values in them.
_SAMPLE_ROWS, _SAMPLE_CELLS = (100_000, 400_000), 4_000_000


class Scan(ABC):
    """A source whose formula has been learnt from all its rows.

    Attributes
    ----------
    n_rows : int
        The number of rows in use.
    held : Chunk
        Rows in memory: all of them, or an even draw.
    """

    header: Header
    n_rows: int
    held: Chunk

    @abstractmethod
    def reduce(self, function: Callable[[Chunk], Result], label: str) -> Result:
        """Make one pass, adding up `function(chunk)` with ``+`` in order. It runs in threads or, pickled, on workers.

        No chunk is empty, and all its numbers are finite.
        """

    @abstractmethod
    def level_counts(self) -> dict[str | None, FloatArray]:
        """Return the number of rows at each level, keyed as by `level_codes`."""

    def sample(self, size: int, *, every_level: bool = True) -> Chunk:
        """Return about `size` rows drawn from the whole source, weighted to stand for it; the same on every call.

        With `every_level`, rare levels of the outcome and the factors are drawn more often, which may take a pass.
        """
        size = min(size, self.n_rows)
        if size == len(self.held) == self.n_rows:
            return self.held
        if 2 * len(self.held) >= size:
            even = self.held.take(spread_positions(len(self.held), size))
            if not (every_level and has_thin_levels(even, self.header)):
                return even.scaled(self.n_rows / len(even))
        return Chunk.joined(self.reduce(partial(draw_by_level, size / self.n_rows, self.level_counts()), "Sampling"))


def design_width(formula: Formula, factors: Mapping[str, Factor]) -> int:
    """Return a bound on the number of columns of the design."""
    terms = formula.right.terms + (formula.scale.terms if formula.scale else ())
    return 1 + sum(prod(len(factors[code].levels) or factors[code].width for code in term) for term in terms)


def chunk_slices(n_rows: int, header: Header, width: int | None = None) -> list[slice]:
    """Cut rows of which each will take `width` numbers; by default, one for each column of the design."""
    width = width or design_width(header.formula, header.factors)
    return slices(n_rows, min(_CHUNK_ROWS, max(1024, _CHUNK_CELLS // width)))


class FrameScan(Scan):
    """Rows in memory, on which any expression may be evaluated whole."""

    def __init__(self, selection: Selection, offset: Any) -> None:
        sample = selection.sample
        check_finite(selection.values, selection.finite, sample.mask)
        self.header = Header(
            selection.formula,
            selection.outcome,
            selection.factors,
            selection.level_totals,
            sample.nobs,
            sample.n_dropped,
            sample.freq_weights is not None,
            sample.sampling_weights is not None,
            offset_source(offset),
            sample.weight_columns,
        )
        self.n_rows, self.held = len(selection), Chunk.of(selection.y, selection.values, sample, selection.variables)

    def reduce(self, function: Callable[[Chunk], Result], label: str) -> Result:
        pieces = chunk_slices(self.n_rows, self.header)
        results = ordered_map(lambda piece: function(self.held.take(piece)), pieces)
        return total(progress_bar(results, label=label, unit=" chunks", total=len(pieces)))

    def level_counts(self) -> dict[str | None, FloatArray]:
        return {key: np.bincount(codes).astype(float) for key, codes in level_codes(self.held).items()}


@dataclass(frozen=True, eq=False)
class Coder:
    """Turns a frame of a table into chunks. It is what travels to a worker.

    `carried` maps the columns that join each chunk's variables, such as clusters, to how a message names them.
    `width` is as for `chunk_slices`.
    """

    request: Request
    header: Header
    carried: Mapping[str, str] = field(default_factory=dict)
    width: int | None = None

    def whole(self, frame: pd.DataFrame) -> tuple[Chunk, pd.Index]:
        """Return the frame's complete rows, and their positions in the table."""
        rows = CompleteRows.of(frame, self.request)
        mask = rows.sample.mask
        index, y = mask.index, self.header.outcome.codes(rows.outcome)
        factors = self.header.factors if len(index) else {}
        values = {code: factor.conform(rows.value(factor.expression)) for code, factor in factors.items()}
        variables = rows.variables | {name: mask.column(name, option) for name, option in self.carried.items()}
        for name, option in self.carried.items():
            if (absent := variables[name].isna().to_numpy()).any():
                raise ValueError(
                    f"{option} has a missing value in {mask.first(absent)}. Leave such rows out with subset=."
                )
        per_row = len(rows.formula.counts.codes) if rows.formula.counts else 1
        return Chunk.of(y, values, rows.sample, variables, index[0] * per_row if len(index) else 0, rows.bounds), index

    def frequencies(self, frame: pd.DataFrame) -> Any:
        """Return the frequency weights of all of a frame's rows, as an option."""
        formula, request = self.header.formula, self.request
        return row_totals(formula, frame, request.namespace) if formula.counts else request.freq_weights

    def chunks(self, frame: pd.DataFrame) -> Iterator[tuple[Chunk, pd.Index]]:
        whole, index = self.whole(frame)
        pieces = chunk_slices(len(whole), self.header, self.width) if len(whole) else []
        return iter([(whole, index)]) if len(pieces) == 1 else ((whole.take(piece), index[piece]) for piece in pieces)

    def apply(self, function: Callable[[Chunk], Result], frame: pd.DataFrame) -> Result | None:
        return total(function(chunk) for chunk, _ in self.chunks(frame))


class TableScan(Scan):
    """Rows that are read again, a frame at a time, on each pass."""

    def __init__(self, extract: Extract, offset: Any) -> None:
        found = first_pass(extract, sample_rows(extract), offset)
        self.extract, self.header, self.n_rows, self._counts = extract, found.header, found.n_rows, found.counts
        self.coder = Coder(extract.request, found.header)
        self.held = self.coder.whole(found.sample)[0]

    def reduce(self, function: Callable[[Chunk], Result], label: str) -> Result:
        return self.extract.table.reduce(partial(self.coder.apply, function), label)  # type: ignore[return-value]

    def level_counts(self) -> dict[str | None, FloatArray]:
        return self._counts

    def carrying(self, value: Any, option: str, *, labels: bool = True) -> tuple["TableScan", str | None]:
        """Return a scan whose chunks also hold a per-row option, and its name among their variables."""
        scan = copy(self)
        scan.extract, name = self.extract.including(value, option, labels=labels)
        if name is not None:
            scan.coder = replace(self.coder, carried={**self.coder.carried, name: describe(value, option)})
        return scan, name

    def chunks(self, label: str) -> Iterator[tuple[Chunk, pd.Index]]:
        """Yield the chunks in order and in this process, each with its rows' positions in the table."""
        for frame in self.extract.table.frames(label):
            yield from self.coder.chunks(frame)


def sample_rows(extract: Extract) -> int:
    """Return how many rows to draw. Growing as the root of the whole, they save as many Newton steps at any size."""
    least, most = _SAMPLE_ROWS
    return min(max(least, 32 * isqrt(extract.n_rows)), most, _SAMPLE_CELLS // len(extract.columns.names))


def open_scan(source: Any, request: Request) -> Scan:
    """Learn a request's formula from any source."""
    if (frame := to_pandas(source, request_columns(request).names)) is not None:
        return FrameScan(select(frame, request), request.offset)
    if not (extract := Extract.open(source, request)).is_small:
        return TableScan(extract, request.offset)
    with extract.table.naming_files():
        return FrameScan(extract.select(), request.offset)
