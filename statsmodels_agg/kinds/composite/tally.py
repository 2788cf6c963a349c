"""The sums that marginal histograms consist of: tables of counts, moments, and replicates of both.

A replicate holds the same sums over its share of the rows, each row multiplied by a random sign. The signs make the
replicates uncorrelated however the rows are sorted or shared out, so that their squares estimate a variance. A row
with frequency weight f enters with the root of f, and so brings the variance of f separate rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Value
from statsmodels_agg.kinds.binning.edges import Axis, group
from statsmodels_agg.kinds.composite.basis import MomentBasis
from statsmodels_agg.kinds.scan import Chunk

#: Values of indicators and products that exist at once.
_BLOCK_CELLS = 1 << 22
#: The signs must be independent of the data, so this is no seed that a simulation would use.
_SEED = 0x9E3779B97F4A7C15


@dataclass(frozen=True, eq=False)
class MarginTable:
    """The weight of each outcome level in the cells of one margin.

    Attributes
    ----------
    codes : tuple of str
        The variables.
    cells : (variables, cells) int array
        Each cell's bin or level of each variable.
    counts : (levels, cells) float array
    replicates : (replicates, levels * cells) float32 array
        Sparse for unbinned margins. Published tables have no replicates.
    """

    codes: tuple[str, ...]
    cells: IntArray
    counts: FloatArray
    replicates: Any

    def __add__(self, other: "MarginTable") -> "MarginTable":
        if self.cells is other.cells or np.array_equal(self.cells, other.cells):
            return replace(self, counts=self.counts + other.counts, replicates=self.replicates + other.replicates)
        cells, positions = distinct_cells(np.hstack([self.cells, other.cells]))
        mine, theirs = np.split(positions, [self.cells.shape[1]])
        return self.moved(cells, mine) + other.moved(cells, theirs)

    def moved(self, cells: IntArray, positions: IntArray) -> "MarginTable":
        """Add each cell into the new cell at its position."""
        targets = np.arange(len(self.counts))[:, None] * cells.shape[1] + positions
        return self._gathered(cells, targets.ravel(), len(self.counts))

    def relevelled(self, positions: IntArray, n_levels: int) -> "MarginTable":
        """Put each outcome level at its position among more levels."""
        n_cells = self.cells.shape[1]
        return self._gathered(self.cells, (positions[:, None] * n_cells + np.arange(n_cells)).ravel(), n_levels)

    def recoded(self, positions: dict[str, IntArray]) -> "MarginTable":
        """Renumber the bins or levels of some variables, keeping them apart."""
        rows = zip(self.codes, self.cells, strict=True)
        return replace(self, cells=np.array([positions[code][row] if code in positions else row for code, row in rows]))

    def marginal(self, codes: tuple[str, ...]) -> "MarginTable":
        """Sum out all other variables."""
        if codes == self.codes:
            return self
        return replace(self.moved(*distinct_cells(self.cells[[self.codes.index(c) for c in codes]])), codes=codes)

    def one_way(self, code: str, size: int) -> FloatArray:
        """Return the weight in each of a variable's `size` bins or levels."""
        return np.bincount(self.cells[self.codes.index(code)], self.counts.sum(axis=0), size).astype(float)

    def occupied(self) -> "MarginTable":
        keep = self.counts.any(axis=0)
        if keep.all():
            return self
        replicates = self.replicates[:, np.tile(keep, len(self.counts))]
        return MarginTable(self.codes, self.cells[:, keep], self.counts[:, keep], replicates)

    def _gathered(self, cells: IntArray, targets: IntArray, n_levels: int) -> "MarginTable":
        size, ones = n_levels * cells.shape[1], np.ones(targets.size, dtype=np.float32)
        adder = sparse.csr_array((ones, targets, np.arange(targets.size + 1)), (targets.size, size))
        counts = np.bincount(targets, self.counts.ravel(), size).astype(float).reshape(n_levels, -1)
        return MarginTable(self.codes, cells, counts, self.replicates @ adder)


def distinct_cells(cells: IntArray) -> tuple[IntArray, IntArray]:
    """Return the distinct columns in order, and the position of each column among them."""
    positions, examples = group(cells, cells.shape[1])
    return cells[:, examples].astype(np.int32, copy=False), positions


@dataclass(frozen=True, eq=False)
class Products:
    """The weighted sums of the products of (1, columns - centre), as a lower triangle, and their replicates as rows."""

    centre: FloatArray
    sums: FloatArray
    replicates: FloatArray

    @classmethod
    def of_moments(cls, total: float, mean: FloatArray, covariance: FloatArray) -> "Products":
        matrix = np.zeros((mean.size + 1, mean.size + 1))
        matrix[0, 0], matrix[1:, 1:] = total, total * covariance
        sums = matrix[np.tril_indices_from(matrix)]
        return cls(mean, sums, np.zeros((0, sums.size)))

    def __add__(self, other: "Products") -> "Products":
        other = other.recentred(self.centre)
        return Products(self.centre, self.sums + other.sums, self.replicates + other.replicates)

    def moments(self, sums: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the mean less the centre, and the covariance; from these sums, or from rows of others like them."""
        matrix = self._square(self.sums if sums is None else sums)
        matrix = matrix / matrix[..., :1, :1]
        mean = matrix[..., 0, 1:]
        return mean, matrix[..., 1:, 1:] - mean[..., None] * mean[..., None, :]

    def variance_changes(self, column: int) -> FloatArray:
        """Return the derivative of a column's variance along each replicate."""
        row = (column + 1) * (column + 2) // 2
        wanted = [0, row, row + column + 1]
        _, mean, square = self.sums[wanted] / self.sums[0]
        return self.replicates[:, wanted] @ np.array([2 * mean**2 - square, -2 * mean, 1.0]) / self.sums[0]

    def recentred(self, centre: FloatArray) -> "Products":
        if np.array_equal(centre, self.centre):
            return self
        matrix = np.eye(centre.size + 1)
        matrix[1:, 0] = self.centre - centre
        return self._transformed(matrix, centre)

    def widened(self, positions: IntArray, size: int) -> "Products":
        """Put each column at its position among more, which are zero on these rows."""
        matrix = np.eye(size + 1)[:, np.append(0, positions + 1)]
        return self._transformed(matrix, matrix[1:, 1:] @ self.centre)

    def selected(self, positions: IntArray) -> "Products":
        if positions.size == self.centre.size and (np.diff(positions) > 0).all():
            return self
        return self._transformed(np.eye(self.centre.size + 1)[np.append(0, positions + 1)], self.centre[positions])

    def _square(self, sums: FloatArray) -> FloatArray:
        index = np.arange(self.centre.size + 1)
        high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
        return sums[..., high * (high + 1) // 2 + low]

    def _transformed(self, matrix: FloatArray, centre: FloatArray) -> "Products":
        rows, columns = np.tril_indices(len(matrix))
        sums = (matrix @ self._square(np.vstack([self.sums, self.replicates])) @ matrix.T)[:, rows, columns]
        return Products(centre, sums[0], sums[1:])


@dataclass(frozen=True, eq=False)
class MarginSums:
    """The tables and moments of `n_rows` rows. Tallies of separate rows add."""

    n_rows: int
    tables: tuple[MarginTable, ...]
    products: Products

    @property
    def n_replicates(self) -> int:
        return len(self.products.replicates)

    @property
    def effective_rows(self) -> float:
        """The number of equally weighted rows that would be as precise: Kish's formula, from the replicates."""
        total, signed = self.products.sums[0], self.products.replicates[:, 0]
        return float(total**2 / (signed @ signed) if signed.any() else total)

    def __add__(self, other: "MarginSums") -> "MarginSums":
        # Every tally starts with the same signs, and two parts may even hold the same rows, so one is shuffled.
        rng, size = np.random.default_rng([self.n_rows, other.n_rows]), min(self.n_replicates, other.n_replicates)
        mine, theirs = self if self.n_replicates == size else self._regrouped(rng, size), other._regrouped(rng, size)
        tables = tuple(a + b for a, b in zip(mine.tables, theirs.tables, strict=True))
        return MarginSums(self.n_rows + other.n_rows, tables, mine.products + theirs.products)

    def table(self, codes: tuple[str, ...]) -> MarginTable | None:
        """Return the margin of these variables, if some table holds them all."""
        holders = (table for table in self.tables if set(codes) <= set(table.codes))
        smallest = min(holders, key=lambda table: table.counts.size, default=None)
        return None if smallest is None else smallest.marginal(codes)

    def recoded(self, positions: dict[str, IntArray]) -> "MarginSums":
        return replace(self, tables=tuple(table.recoded(positions) for table in self.tables))

    def occupied(self) -> "MarginSums":
        return replace(self, tables=tuple(table.occupied() for table in self.tables))

    def perturbed(self, signs: FloatArray) -> "MarginSums":
        """Add each replicate times its sign, which for rows of weight one doubles half of them and drops the rest."""
        tables = tuple(
            replace(t, counts=np.maximum(t.counts + (signs @ t.replicates).reshape(t.counts.shape), 0.0))
            for t in self.tables
        )
        sums = self.products.sums + signs @ self.products.replicates
        return MarginSums(self.n_rows, tables, replace(self.products, sums=sums))

    def _regrouped(self, rng: np.random.Generator, size: int) -> "MarginSums":
        """Deal the replicates into `size` new ones, in random order and with random signs."""
        count = self.n_replicates if size else 0
        signs = rng.choice(np.array([-1, 1], dtype=np.float32), count)
        dealer = sparse.csr_array(
            (signs, (np.arange(count) % max(size, 1), rng.permutation(count))), (size, self.n_replicates)
        )
        tables = tuple(replace(table, replicates=dealer @ table.replicates) for table in self.tables)
        return MarginSums(self.n_rows, tables, replace(self.products, replicates=dealer @ self.products.replicates))


@dataclass(frozen=True, eq=False)
class MarginCounter:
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

    basis: MomentBasis
    axes: Mapping[str, Axis]
    margins: Sequence[tuple[str, ...]]
    centre: FloatArray
    n_levels: int
    n_replicates: int

    @cached_property
    def sizes(self) -> dict[str, int]:
        return self.basis.sizes(self.axes)

    def __call__(self, chunk: Chunk) -> MarginSums:
        weights, multipliers = _weights(chunk)
        bins = {code: self._bins(code, chunk.values[code]) for code in self.sizes}
        tables = tuple(self._grid(codes, bins, chunk.y, weights, multipliers) for codes in self.margins)
        return MarginSums(len(chunk), tables, self._products(chunk, weights, multipliers))

    def unbinned(self, chunk: Chunk, positions: Mapping[str, IntArray]) -> MarginSums:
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
            tables.append(MarginTable(codes, cells, counts, replicates))
        return MarginSums(len(chunk), tuple(tables), self._products(chunk, weights, multipliers))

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
    ) -> MarginTable:
        shape = [self.sizes[code] for code in codes]
        major = y
        for code in codes[:-1]:
            major = major * np.int32(self.sizes[code]) + bins[code]
        counts = np.zeros(self.n_levels * prod(shape))
        replicates = np.zeros((self.n_replicates, counts.size), dtype=np.float32)
        _kernels.load("margins").add_counts(major, bins[codes[-1]], shape[-1], weights, multipliers, counts, replicates)
        cells = np.indices(shape, dtype=np.int32).reshape(len(codes), -1)
        return MarginTable(codes, cells, counts.reshape(self.n_levels, -1), replicates)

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
