"""The interface through which the builders read any source."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from statsmodels_agg._threads import ordered_sum, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.design import Value, take
from statsmodels_agg.data.frames import to_pandas
from statsmodels_agg.data.header import Header
from statsmodels_agg.data.request import Request
from statsmodels_agg.data.schema import Schema, offset_source
from statsmodels_agg.data.selection import select
from statsmodels_agg.likelihood.rows import Rows

Result = TypeVar("Result")

_CHUNK_ROWS = 1 << 18


@dataclass(frozen=True, eq=False)
class Chunk:
    """Complete rows, coded in the levels and transforms of the whole source.

    Attributes
    ----------
    y : int32 array
    values : dict
        Each factor's conformed value, by code.
    weights : float array or None
        The weights in the likelihood.
    frequencies : float array or None
        The frequency weights alone.
    """

    y: IntArray
    values: dict[str, Value]
    weights: FloatArray | None = None
    frequencies: FloatArray | None = None
    offset: FloatArray | None = None

    def __len__(self) -> int:
        return self.y.size

    def take(self, rows: IntArray | slice) -> "Chunk":
        numbers = (None if array is None else array[rows] for array in (self.weights, self.frequencies, self.offset))
        return Chunk(self.y[rows], {code: take(value, rows) for code, value in self.values.items()}, *numbers)

    def rows(self, schema: Schema) -> Rows:
        x, z = schema.assemble(self.values, len(self))
        return Rows(self.y, x, self.weights, self.offset, z)


class Scan(ABC):
    """A source whose formula has been learnt from all its rows."""

    header: Header

    @property
    def draft(self) -> Header:
        """The header with exact levels and transforms but estimated totals, which may save a pass."""
        return self.header

    @abstractmethod
    def sample(self, size: int) -> Chunk:
        """Return about `size` rows drawn from the whole source, weighted to stand for it; the same on every call."""

    @abstractmethod
    def reduce(self, function: Callable[[Chunk], Result], label: str) -> Result:
        """Make one pass, adding up `function(chunk)` with ``+``. It may run in threads or, pickled, on workers."""


@dataclass(eq=False)
class _FrameScan(Scan):
    header: Header
    whole: Chunk

    def sample(self, size: int) -> Chunk:
        if size >= len(self.whole):
            return self.whole
        chunk = self.whole.take(np.sort(np.random.default_rng(0).choice(len(self.whole), size, replace=False)))
        return replace(
            chunk, weights=(np.ones(size) if chunk.weights is None else chunk.weights) * len(self.whole) / size
        )

    def reduce(self, function: Callable[[Chunk], Result], label: str) -> Result:
        return ordered_sum(lambda piece: function(self.whole.take(piece)), slices(len(self.whole), _CHUNK_ROWS))


def open_scan(source: Any, request: Request) -> Scan:
    """Learn a request's formula from any source."""
    frame = to_pandas(source)
    if frame is None:
        raise NotImplementedError
    selection = select(frame, request)
    sample = selection.sample
    header = Header(
        selection.formula,
        selection.outcome,
        selection.factors,
        selection.level_totals,
        sample.nobs,
        sample.n_dropped,
        sample.freq_weights is not None,
        sample.sampling_weights is not None,
        offset_source(request.offset),
    )
    return _FrameScan(header, Chunk(selection.y, selection.values, sample.weights, sample.freq_weights, sample.offset))
