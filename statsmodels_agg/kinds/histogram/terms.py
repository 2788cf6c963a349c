"""From cells and their density to a term of the likelihood, and to covariates to average over."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Design, Factor, Value
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.binning.edges import Axis
from statsmodels_agg.kinds.histogram.density import CellDensity, Nodes
from statsmodels_agg.kinds.histogram.grid import BinGrid, Counts, Dimension
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.limits import check_memory

#: Nodes in one pass: those that may be spent on a finer rule, since wide bins need one and are few; those at which a
#: full grid becomes slow; and those at which it becomes too large.
_SPARE_NODES, _SLOW_NODES, _MAX_NODES = 60_000, 250_000, 2_000_000
#: The most points in one dimension, and in one cell.
_MAX_POINTS, _MAX_GRID = 12, 512
#: Up to this `CellDensity.asymmetry`, the fraction was as accurate as the full grid in simulations with a million rows.
_SYMMETRIC = 0.3
_LEAST_CELLS = 50
_BISECTIONS = 64

#: The factors' columns, as (code, column), whose product is the part of a design column that varies inside a bin.
Varying = tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False)
class BinnedDesign:
    """Units, the density inside their cells, and a model's design."""

    schema: Schema
    grid: BinGrid
    counts: Counts
    density: CellDensity

    @cached_property
    def means(self) -> FloatArray:
        """The mean of each dimension (rows) in each unit's cell."""
        means, spreads = np.empty((len(self.grid.dimensions), len(self.counts))), self.density.spreads
        for j, dimension in enumerate(self.grid):
            means[j] = spreads[j].means[self.density.cell_of] if j in spreads else dimension.lo[self.counts.keys[j]]
        return means

    @cached_property
    def centres(self) -> Rows:
        return as_rows(self.schema, self.grid, self.counts, self.means)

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

    @cached_property
    def is_linear(self) -> bool:
        """Whether the design is linear in the binned variables, so that a bin's image is a box."""
        return all(len(part) == 1 and part[0][0] in self.grid.positions for part in self._varying)

    @cached_property
    def _linear(self) -> tuple[FloatArray, list[int]]:
        """A linear design's change per deviation, and the place of each group among the binned dimensions."""
        loadings, _, groups = self._entries
        positions = [self.grid.positions[part[0][0]] for part in self._varying]
        deviations = np.array([self.density.spreads[j].deviations[self.density.cell_of] for j in positions])
        return loadings * deviations[groups].T, [self.grid.binned.index(j) for j in positions]

    @cached_property
    def rule_size(self) -> int | None:
        """The points per dimension in a full grid of nodes; None for the symmetric fraction of one."""
        n, count = len(self.counts), len(self.grid.binned)
        least = n * 2.0**count
        slow = count > 3 and least > _SLOW_NODES and self.density.asymmetry() < _SYMMETRIC
        if slow or least > min(_MAX_NODES, n * _MAX_GRID):
            return None
        return int(np.clip(min(_SPARE_NODES / n, _MAX_GRID) ** (1 / count), 2, _MAX_POINTS))

    def sampled(self, size: int) -> "BinnedDesign":
        """Return about `size` units in whole cells, drawn by weight and width, and reweighted to stand for all."""
        size = max(size, _LEAST_CELLS * len(self.schema.outcome.observed))
        if len(self.counts) <= size:
            return self
        cell_of, claims = self.density.cell_of, self.density.weights * (self.density.widths() + 1e-6)
        chances = np.minimum(size * claims / claims[cell_of].sum(), 1.0)
        units = np.flatnonzero((np.random.default_rng(0).random(chances.size) < chances)[cell_of])
        counts = self.counts.take(units)
        counts = replace(counts, totals=counts.totals / chances[cell_of[units]])
        return BinnedDesign(self.schema, self.grid, counts, self.density.of_units(units))

    def nodes(self) -> Nodes:
        return self.density.nodes(self.rule_size)

    def boxes(self) -> Boxes:
        """Return the exact term of a linear design under a uniform density."""
        return Boxes(self.centres, np.sqrt(12) * self._linear[0], *self._entries[1:])

    def mixture(self, nodes: Nodes) -> Mixture:
        shape = (len(self._varying), len(nodes.shares), len(self.counts))
        loadings, columns, groups = self._entries
        shares = np.broadcast_to(nodes.shares, shape[1:])
        if self.is_linear:
            loadings, order = self._linear
            points = nodes.points if order == list(range(len(nodes.points))) else nodes.points[order]
            return Mixture(self.centres, loadings, columns, groups, np.broadcast_to(points, shape), shares)
        check_memory(16 * prod(shape) + 8 * len(self.means) * shares.size, "Integrating", "Use sma.aggregate.")
        at_nodes, factors = self.at(nodes), self.schema.design.factors
        codes = {code for part in self._varying for code, _ in part}
        values = {code: self.grid.value(factors[code], at_nodes) for code in codes}
        parts = np.array([prod(_column(values[code], j) for code, j in part) for part in self._varying]).reshape(shape)
        averages = (parts * shares).sum(axis=1)
        x = self.centres.x.copy(order="F")
        x[:, columns] = loadings * averages[groups].T
        return Mixture(replace(self.centres, x=x), loadings, columns, groups, parts - averages[:, None], shares)

    def at(self, nodes: Nodes) -> FloatArray:
        """Return the value of each dimension (rows) at every unit's first node, then its second, and so on."""
        numbers = np.repeat(self.means[:, None], len(nodes.shares), axis=1)
        for points, (j, spread) in zip(nodes.points, self.density.spreads.items(), strict=True):
            numbers[j] += spread.deviations[self.density.cell_of] * points
            # A transform such as a spline or a logarithm may not be defined outside the data's range.
            axes = self.grid[j].axes
            numbers[j] = numbers[j].clip(min(axis.low for axis in axes), max(axis.high for axis in axes))
        return numbers.reshape(len(numbers), -1)


def as_rows(schema: Schema, grid: BinGrid, counts: Counts, numbers: FloatArray) -> Rows:
    """Return the units as rows, given their value in each dimension."""
    x, z = schema.assemble({code: grid.value(factor, numbers) for code, factor in schema.factors.items()}, len(counts))
    return Rows(counts.y, x, counts.weights, grid.offset(numbers), z)


def _column(value: Value, j: int) -> FloatArray:
    assert isinstance(value, np.ndarray)
    return value if value.ndim == 1 else value[:, j]


def variables_frame(schema: Schema, grid: BinGrid, numbers: FloatArray) -> pd.DataFrame:
    """Return the formula's variables, given a row of numbers per dimension."""
    columns = {}
    for dimension, own in zip(grid, numbers, strict=True):
        factor = schema.factors.get(dimension.name)
        if factor is None or factor.expression.is_plain:
            name = dimension.name if factor is None else factor.expression.variables[0]
            columns[name] = dimension_points(dimension, factor)[own.astype(np.intp)] if dimension.categorical else own
        elif dimension.variable is not None and (found := _inverted(factor, dimension.variable, own)) is not None:
            columns[dimension.variable.name] = found
    for name in schema.variables:
        if name not in columns:
            raise UnsupportedError(
                f"The histogram holds a term computed from {name!r}, not {name!r} itself, so it cannot average over "
                "that. Pass rows or values with atexog=."
            )
    return pd.DataFrame({name: columns[name] for name in schema.variables}, pd.RangeIndex(numbers.shape[1]))


def _inverted(factor: Factor, variable: Axis, targets: FloatArray) -> FloatArray | None:
    """Return the values of a variable at which its term equals `targets`; None unless the term is monotone."""

    def term(values: FloatArray) -> FloatArray:
        return np.asarray(factor.evaluate({variable.name: pd.Series(values)}))

    with np.errstate(all="ignore"):
        steps = np.sign(np.diff(term(np.linspace(variable.low, variable.high, 1000))))
    if not steps[0] or (steps != steps[0]).any():
        return None
    distinct, positions = np.unique(targets, return_inverse=True)
    found, width = np.full(distinct.size, variable.low), variable.high - variable.low
    for _ in range(_BISECTIONS):
        width /= 2
        found += width * (steps[0] * (distinct - term(np.minimum(found + width, variable.high))) >= 0)
    return found[positions]


def dimension_points(dimension: Dimension, factor: Factor | None) -> Any:
    return pd.Index(factor.levels) if factor is not None and dimension.categorical else dimension.lo
