"""The sums that marginal histograms consist of: tables of counts, moments, and replicates of both.

A replicate holds the same sums over its share of the rows, each row multiplied by a random sign. The signs make the
replicates uncorrelated however the rows are sorted or shared out, so that their squares estimate a variance. A row
with frequency weight f enters with the root of f, and so brings the variance of f separate rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from statsmodels_agg._typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Table:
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

    def __add__(self, other: "Table") -> "Table":
        if self.cells is other.cells or np.array_equal(self.cells, other.cells):
            return replace(self, counts=self.counts + other.counts, replicates=self.replicates + other.replicates)
        cells, positions = distinct_cells(np.hstack([self.cells, other.cells]))
        mine, theirs = np.split(positions, [self.cells.shape[1]])
        return self.moved(cells, mine) + other.moved(cells, theirs)

    def moved(self, cells: IntArray, positions: IntArray) -> "Table":
        """Add each cell into the new cell at its position."""
        targets = np.arange(len(self.counts))[:, None] * cells.shape[1] + positions
        return self._gathered(cells, targets.ravel(), len(self.counts))

    def relevelled(self, positions: IntArray, n_levels: int) -> "Table":
        """Put each outcome level at its position among more levels."""
        n_cells = self.cells.shape[1]
        return self._gathered(self.cells, (positions[:, None] * n_cells + np.arange(n_cells)).ravel(), n_levels)

    def recoded(self, positions: dict[str, IntArray]) -> "Table":
        """Renumber the bins or levels of some variables, keeping them apart."""
        rows = zip(self.codes, self.cells, strict=True)
        return replace(self, cells=np.array([positions[code][row] if code in positions else row for code, row in rows]))

    def marginal(self, codes: tuple[str, ...]) -> "Table":
        """Sum out all other variables."""
        if codes == self.codes:
            return self
        return replace(self.moved(*distinct_cells(self.cells[[self.codes.index(c) for c in codes]])), codes=codes)

    def one_way(self, code: str, size: int) -> FloatArray:
        """Return the weight in each of a variable's `size` bins or levels."""
        return np.bincount(self.cells[self.codes.index(code)], self.counts.sum(axis=0), size).astype(float)

    def occupied(self) -> "Table":
        keep = self.counts.any(axis=0)
        if keep.all():
            return self
        replicates = self.replicates[:, np.tile(keep, len(self.counts))]
        return Table(self.codes, self.cells[:, keep], self.counts[:, keep], replicates)

    def _gathered(self, cells: IntArray, targets: IntArray, n_levels: int) -> "Table":
        size, ones = n_levels * cells.shape[1], np.ones(targets.size, dtype=np.float32)
        adder = sparse.csr_array((ones, targets, np.arange(targets.size + 1)), (targets.size, size))
        counts = np.bincount(targets, self.counts.ravel(), size).astype(float).reshape(n_levels, -1)
        return Table(self.codes, cells, counts, self.replicates @ adder)


def distinct_cells(cells: IntArray) -> tuple[IntArray, IntArray]:
    """Return the distinct columns in order, and the position of each column among them."""
    positions = np.zeros(cells.shape[1], dtype=np.int64)
    for row in cells:
        keys = positions * (int(row.max()) + 1) + row
        if keys.max() < 4 * keys.size:
            positions = (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
        else:
            positions = pd.factorize(keys, sort=True)[0]
    distinct = np.empty((len(cells), positions.max() + 1), dtype=np.int32)
    distinct[:, positions] = cells
    return distinct, positions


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
class Tally:
    """The tables and moments of `n_rows` rows. Tallies of separate rows add."""

    n_rows: int
    tables: tuple[Table, ...]
    products: Products

    @property
    def n_replicates(self) -> int:
        return len(self.products.replicates)

    @property
    def effective_rows(self) -> float:
        """The number of equally weighted rows that would be as precise: Kish's formula, from the replicates."""
        total, signed = self.products.sums[0], self.products.replicates[:, 0]
        return float(total**2 / (signed @ signed) if signed.any() else total)

    def __add__(self, other: "Tally") -> "Tally":
        # Every tally starts with the same signs, and two parts may even hold the same rows, so one is shuffled.
        rng, size = np.random.default_rng([self.n_rows, other.n_rows]), min(self.n_replicates, other.n_replicates)
        mine, theirs = self if self.n_replicates == size else self._regrouped(rng, size), other._regrouped(rng, size)
        tables = tuple(a + b for a, b in zip(mine.tables, theirs.tables, strict=True))
        return Tally(self.n_rows + other.n_rows, tables, mine.products + theirs.products)

    def table(self, codes: tuple[str, ...]) -> Table | None:
        """Return the margin of these variables, if some table holds them all."""
        holders = (table for table in self.tables if set(codes) <= set(table.codes))
        smallest = min(holders, key=lambda table: table.counts.size, default=None)
        return None if smallest is None else smallest.marginal(codes)

    def recoded(self, positions: dict[str, IntArray]) -> "Tally":
        return replace(self, tables=tuple(table.recoded(positions) for table in self.tables))

    def occupied(self) -> "Tally":
        return replace(self, tables=tuple(table.occupied() for table in self.tables))

    def perturbed(self, signs: FloatArray) -> "Tally":
        """Add each replicate times its sign, which for rows of weight one doubles half of them and drops the rest."""
        tables = tuple(
            replace(t, counts=np.maximum(t.counts + (signs @ t.replicates).reshape(t.counts.shape), 0.0))
            for t in self.tables
        )
        sums = self.products.sums + signs @ self.products.replicates
        return Tally(self.n_rows, tables, replace(self.products, sums=sums))

    def _regrouped(self, rng: np.random.Generator, size: int) -> "Tally":
        """Deal the replicates into `size` new ones, in random order and with random signs."""
        count = self.n_replicates if size else 0
        signs = rng.choice(np.array([-1, 1], dtype=np.float32), count)
        dealer = sparse.csr_array(
            (signs, (np.arange(count) % max(size, 1), rng.permutation(count))), (size, self.n_replicates)
        )
        tables = tuple(replace(table, replicates=dealer @ table.replicates) for table in self.tables)
        return Tally(self.n_rows, tables, replace(self.products, replicates=dealer @ self.products.replicates))
