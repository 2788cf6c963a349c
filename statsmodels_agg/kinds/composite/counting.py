"""From rows to a `Tally`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Value
from statsmodels_agg.kinds.composite.basis import Basis
from statsmodels_agg.kinds.composite.tally import Products, Table, Tally, distinct_cells
from statsmodels_agg.kinds.histogram.axis import Axis
from statsmodels_agg.kinds.scan import Chunk

#: Values of indicators and products that exist at once.
_BLOCK_CELLS = 1 << 22
#: The signs must be independent of the data, so this is no seed that a simulation would use.
_SEED = 0x9E3779B97F4A7C15


@dataclass(frozen=True, eq=False)
class Counter:
    """Tallies chunks of rows on fixed bins.

    Attributes
    ----------
    axes : dict
        The bins of each numeric variable.
    margins : list of tuple of str
        The variables of each table.
    centre : float array
        Near the mean of the basis's columns, so that their covariance loses no digits.
    n_replicates : int
        A multiple of 256.
    """

    basis: Basis
    axes: Mapping[str, Axis]
    margins: Sequence[tuple[str, ...]]
    centre: FloatArray
    n_levels: int
    n_replicates: int

    @cached_property
    def sizes(self) -> dict[str, int]:
        return self.basis.sizes(self.axes)

    def __call__(self, chunk: Chunk) -> Tally:
        weights, multipliers = _weights(chunk)
        bins = {code: self._bins(code, chunk.values[code]) for code in self.sizes}
        tables = tuple(self._grid(codes, bins, chunk.y, weights, multipliers) for codes in self.margins)
        return Tally(len(chunk), tables, self._products(chunk, weights, multipliers))

    def unbinned(self, chunk: Chunk, positions: Mapping[str, IntArray]) -> Tally:
        """Tally rows on cells that are their distinct values, given each row's position on each exact axis."""
        weights, multipliers = _weights(chunk)
        bins = {
            code: positions[code] if code in self.axes else self._bins(code, chunk.values[code]) for code in self.sizes
        }
        groups, tables = np.arange(len(chunk)) % self.n_replicates, []
        for codes in self.margins:
            cells, found = distinct_cells(np.array([bins[code] for code in codes]))
            targets, size = chunk.y.astype(np.int64) * cells.shape[1] + found, self.n_levels * cells.shape[1]
            replicates = sparse.csc_array((multipliers, (groups, targets)), (self.n_replicates, size))
            counts = np.bincount(targets, weights, size).astype(float).reshape(self.n_levels, -1)
            tables.append(Table(codes, cells, counts, replicates))
        return Tally(len(chunk), tuple(tables), self._products(chunk, weights, multipliers))

    def _bins(self, code: str, value: Value) -> IntArray:
        if isinstance(value, Coded):
            return np.ascontiguousarray(value.codes, dtype=np.int32)
        assert isinstance(value, np.ndarray)
        return self.axes[code].locate(value)

    def _grid(
        self,
        codes: tuple[str, ...],
        bins: Mapping[str, IntArray],
        y: IntArray,
        weights: FloatArray,
        multipliers: NDArray[np.float32],
    ) -> Table:
        shape = [self.sizes[code] for code in codes]
        major = y
        for code in codes[:-1]:
            major = major * np.int32(self.sizes[code]) + bins[code]
        counts = np.zeros(self.n_levels * prod(shape))
        replicates = np.zeros((self.n_replicates, counts.size), dtype=np.float32)
        _kernels.load("margins").add_counts(major, bins[codes[-1]], shape[-1], weights, multipliers, counts, replicates)
        cells = np.indices(shape, dtype=np.int32).reshape(len(codes), -1)
        return Table(codes, cells, counts.reshape(self.n_levels, -1), replicates)

    def _products(self, chunk: Chunk, weights: FloatArray, multipliers: NDArray[np.float32]) -> Products:
        size = self.basis.size + 1
        lower = np.tril_indices(size)
        sums, replicates = np.zeros((size, size)), np.zeros((lower[0].size, self.n_replicates))
        # Whole rounds of the replicates, so that a row's moments go to the same one as its counts.
        step = self.n_replicates * max(1, _BLOCK_CELLS // (size - len(self.axes)) // self.n_replicates)
        for rows in (slice(start, start + step) for start in range(0, len(chunk), step)):
            columns = self.basis.columns(chunk.take(rows).values)
            _kernels.load("margins").add_moments(
                columns, self.centre, weights[rows], multipliers[rows], sums, replicates
            )
        return Products(self.centre, sums[lower], replicates.T)


def _weights(chunk: Chunk) -> tuple[FloatArray, NDArray[np.float32]]:
    """Return each row's weight in the totals, and its signed weight in its replicate."""
    bits = np.unpackbits(
        np.frombuffer(np.random.default_rng(_SEED).bytes(len(chunk) // 8 + 1), np.uint8), count=len(chunk)
    )
    multipliers = np.float32(2) * bits - np.float32(1)
    if chunk.weights is None:
        return np.ones(len(chunk)), multipliers
    multipliers *= chunk.weights if chunk.frequencies is None else chunk.weights / np.sqrt(chunk.frequencies)
    return np.ascontiguousarray(chunk.weights), multipliers
