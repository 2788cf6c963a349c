"""From cells and their density to a term of the likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from scipy import linalg

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.design import Design, Value
from statsmodels_agg.data.histogram.counts import Counts
from statsmodels_agg.data.histogram.density import Rule, Spread
from statsmodels_agg.data.histogram.grid import Grid
from statsmodels_agg.data.schema import Schema
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.limits import check_memory

#: The nodes in one pass that are spent on a finer rule, and the most that are spent on a full grid of them.
#: Wide bins need the finer rule, and are few.
_SPARE_NODES, _GRID_NODES = 150_000, 2_000_000
_GRID_DIMENSIONS, _MAX_POINTS = 6, 12

#: The factors' columns, as (code, column), whose product is the part of a design column that varies inside a bin.
Varying = tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False)
class Nodes:
    """Each binned dimension's standardised points, and their shares: a row per node and a column per unit, or one."""

    points: Mapping[int, FloatArray]
    shares: FloatArray


@dataclass(frozen=True, eq=False)
class Cells:
    """Units, the density inside their cells, and a model's design."""

    schema: Schema
    grid: Grid
    counts: Counts
    spreads: Mapping[int, Spread]

    def take(self, units: IntArray) -> "Cells":
        spreads = {j: spread.take(units) for j, spread in self.spreads.items()}
        return replace(self, counts=self.counts.take(units), spreads=spreads)

    @cached_property
    def means(self) -> FloatArray:
        """The mean of each dimension (rows) in each unit's cell."""
        means = np.empty((len(self.grid.dimensions), len(self.counts)))
        for j, dimension in enumerate(self.grid):
            means[j] = self.spreads[j].means if j in self.spreads else dimension.lo[self.counts.keys[j]]
        return means

    @cached_property
    def centres(self) -> Rows:
        return exact_rows(self.schema, self.grid, self.counts, self.means)

    @cached_property
    def _varying(self) -> dict[Varying, list[int]]:
        """The design columns that vary inside a bin, grouped by the part of them that does."""
        design, groups = self.schema.design, dict[Varying, list[int]]()
        for column, recipe in enumerate(design.recipes):
            part = tuple((code, int(choice)) for code, choice in recipe if self.grid.varies(design.factors[code]))
            if part:
                groups.setdefault(part, []).append(column)
        return groups

    @cached_property
    def _entries(self) -> tuple[FloatArray, IntArray, IntArray]:
        """Each varying column's exact part, its position, and the position of its group."""
        design = self.schema.design
        columns = [column for group in self._varying.values() for column in group]
        exact = {code: factor for code, factor in design.factors.items() if not self.grid.varies(factor)}
        recipes = tuple(tuple(item for item in design.recipes[column] if item[0] in exact) for column in columns)
        parts = Design(exact, (), tuple(design.columns[column] for column in columns), recipes)
        values = {code: self.grid.value(factor, self.means) for code, factor in exact.items()}
        groups = np.repeat(np.arange(len(self._varying)), [len(group) for group in self._varying.values()])
        return parts.assemble(values, len(self.counts)), np.array(columns, dtype=np.intp), groups

    def _dimension_of(self, part: Varying) -> int | None:
        """Return the dimension that this part simply is, if it is one."""
        return self.grid.positions.get(part[0][0]) if len(part) == 1 else None

    @property
    def is_linear(self) -> bool:
        """Whether the design is linear in the binned variables, so that a bin's image is a box."""
        return all(self._dimension_of(part) is not None for part in self._varying)

    def boxes(self) -> Boxes:
        """Return the exact term of a linear design under a uniform density."""
        loadings, columns, groups = self._entries
        deviations = [self.spreads[self.grid.positions[part[0][0]]].deviations for part in self._varying]
        return Boxes(self.centres, loadings * np.sqrt(12) * np.array(deviations).T[:, groups], columns, groups)

    def mixture(self, nodes: Nodes) -> Mixture:
        n, size = len(self.counts), len(nodes.shares)
        loadings, columns, groups = self._entries
        shares = np.broadcast_to(nodes.shares, (size, n))
        if self.is_linear:
            order = [self.grid.positions[part[0][0]] for part in self._varying]
            loadings = loadings * np.array([self.spreads[j].deviations for j in order]).T[:, groups]
            points = np.array(np.broadcast_arrays(*(nodes.points[j] for j in order)))
            return Mixture(
                self.centres, loadings, columns, groups, np.broadcast_to(points, (len(order), size, n)), shares
            )
        check_memory(8 * (len(self._varying) + len(self.means)) * size * n, "Integrating", "Use sma.aggregate.")
        at_nodes, factors = self.at(nodes), self.schema.design.factors
        codes = {code for part in self._varying for code, _ in part}
        values = {code: self.grid.value(factors[code], at_nodes) for code in codes}
        parts = np.array([prod(_column(values[code], j) for code, j in part) for part in self._varying])
        parts = parts.reshape(-1, size, n)
        averages = (parts * shares).sum(axis=1)
        x = self.centres.x.copy(order="F")
        x[:, columns] = loadings * averages.T[:, groups]
        return Mixture(replace(self.centres, x=x), loadings, columns, groups, parts - averages[:, None], shares)

    def at(self, nodes: Nodes) -> FloatArray:
        """Return the value of each dimension (rows) at every unit's first node, then its second, and so on."""
        numbers = np.repeat(self.means[:, None], len(nodes.shares), axis=1)
        for j, spread in self.spreads.items():
            # A transform such as a spline or a logarithm may not be defined outside the data's range.
            low, high = self.grid[j].lo[spread.bins], self.grid[j].hi[spread.bins]
            numbers[j] = np.clip(spread.means + spread.deviations * nodes.points[j], low, high)
        return numbers.reshape(len(numbers), -1)

    @property
    def rule_size(self) -> int | None:
        """The points per dimension in a full grid of nodes; None if even two would be too many."""
        n, count = len(self.counts), len(self.spreads)
        if count > _GRID_DIMENSIONS or n * 2**count > _GRID_NODES:
            return None
        return int(np.clip((_SPARE_NODES / n) ** (1 / max(count, 1)), 2 if self.is_linear else 3, _MAX_POINTS))

    def rule(self, j: int) -> Rule:
        """Return the rule that `nodes` has in one dimension."""
        size = self.rule_size
        return Rule(np.array([[1.0], [-1.0]]), np.full((2, 1), 0.5)) if size is None else self.spreads[j].rule(size)

    def nodes(self) -> Nodes:
        """Return the product of the dimensions' rules, or a fraction of it."""
        count, size = len(self.spreads), self.rule_size
        if size is None:
            # A folded Hadamard design has the means, the covariances and the third moments of the full grid of signs.
            signs = linalg.hadamard(1 << (count - 1).bit_length(), dtype=float)[:count, :, None]
            signs = np.concatenate([signs, -signs], axis=1)
            return Nodes(dict(zip(self.spreads, signs, strict=True)), np.full(signs.shape[1:], 1 / signs.shape[1]))
        points, shares = {}, np.ones((1, len(self.counts)))
        for j, pick in zip(self.spreads, np.indices((size,) * count).reshape(count, size**count), strict=True):
            rule = self.rule(j)
            points[j], shares = rule.points[pick], (shares[:, None] * rule.shares).reshape(-1, len(self.counts))
        return Nodes(points, shares)


def exact_rows(schema: Schema, grid: Grid, counts: Counts, numbers: FloatArray) -> Rows:
    """Return the units as rows, given their value in each dimension."""
    x, z = schema.assemble({code: grid.value(factor, numbers) for code, factor in schema.factors.items()}, len(counts))
    return Rows(counts.y, x, counts.weights, grid.offset(numbers), z)


def _column(value: Value, j: int) -> FloatArray:
    assert isinstance(value, np.ndarray)
    return value if value.ndim == 1 else value[:, j]
