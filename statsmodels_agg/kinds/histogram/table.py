"""The contents of a joint histogram."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.io.archive import checked_numbers
from statsmodels_agg.kinds.binning.edges import group
from statsmodels_agg.kinds.histogram.density import CellDensity
from statsmodels_agg.kinds.histogram.grid import BinGrid, Counts, Dimension, Threshold, totals_by
from statsmodels_agg.kinds.histogram.moments import (
    BinMoments,
    Scatter,
    add_up,
    feature_positions,
    feature_starts,
    shapes,
)
from statsmodels_agg.kinds.scan import Chunk
from statsmodels_agg.kinds.scan.header import incompatible


@dataclass(frozen=True, eq=False)
class JointTable:
    """Counts on a grid.

    Attributes
    ----------
    counts : Counts
        Every row, pooled.
    kept : Counts
        The rows of the units that are thin by `threshold`, one by one.
    moments : dict
        By the position of each binned dimension; empty where the levels have their own edges.
    """

    grid: BinGrid
    threshold: Threshold
    counts: Counts
    kept: Counts
    moments: dict[int, BinMoments]
    scatter: Scatter

    @classmethod
    def of(cls, grid: BinGrid, threshold: Threshold, chunk: Chunk) -> "JointTable":
        values = [dimension.read(chunk) for dimension in grid]
        keys = [*(dimension.locate(own, chunk.y) for dimension, own in zip(grid, values, strict=True)), chunk.y]
        unit_of, examples = group(keys, len(chunk))
        counts = Counts(_take(keys, examples, np.int32), _totals(chunk, unit_of), np.zeros((0, examples.size)))
        thin = threshold.thin(counts)
        rows = np.flatnonzero(thin[unit_of] if thin.any() else False)
        totals = _totals(chunk.take(rows), np.arange(rows.size))
        kept = Counts(_take(keys, rows, np.int32), totals, _take(values, rows, float))
        weights = None if chunk.weights is None else np.ascontiguousarray(chunk.weights)
        moments = {} if grid.per_class else add_up(grid, values, keys, weights, unit_of, counts.keys)
        numbers = [None if dimension.categorical else own for dimension, own in zip(grid, values, strict=True)]
        scatter = Scatter.of(numbers, np.ones(len(chunk)) if weights is None else weights)
        return cls(grid, threshold, counts, kept, moments, scatter)

    @classmethod
    def pooled(cls, tables: Sequence["JointTable"]) -> "JointTable":
        """Add tables on one grid: merge equal units, and let go of the rows of those that are no longer thin."""
        first, threshold = tables[0], reduce(Threshold.merged, (table.threshold for table in tables))
        counts = Counts.joined([table.counts for table in tables]).pooled()
        kept = threshold.still_kept(counts, Counts.joined([table.kept for table in tables]))
        moments = {j: reduce(add, (table.moments[j] for table in tables)) for j in first.moments}
        return cls(first.grid, threshold, counts, kept, moments, reduce(add, (table.scatter for table in tables)))

    @cached_property
    def smooth_density(self) -> CellDensity:
        return CellDensity.smooth(self.grid, self.counts, self.moments)

    def merged(self, other: "JointTable") -> "JointTable":
        """Add a table whose exact dimensions may have other values."""
        if [(d.name, len(d.axes)) for d in self.grid] != [(d.name, len(d.axes)) for d in other.grid]:
            raise incompatible("their bins differ", "Build every part with the same edges.")
        triples = list(map(Dimension.merged, self.grid, other.grid))
        grid = BinGrid(tuple(triple[0] for triple in triples))
        mine, theirs = ([*(triple[side] for triple in triples), None] for side in (1, 2))
        return JointTable.pooled([self.regridded(grid, mine), other.regridded(grid, theirs)])

    def regridded(self, grid: BinGrid, positions: list[Any]) -> "JointTable":
        """Move to a grid with more exact values or levels; `positions` is as in `Counts.recoded`."""
        kept, starts = self.kept.recoded(positions), feature_starts(grid)
        values, moved = kept.values.copy(), list[int]()
        for j, dimension in enumerate(grid):
            if dimension.categorical:
                values[j] = kept.keys[j]
            moved.extend(starts[j] + positions[j] if dimension.categorical else range(starts[j], starts[j + 1]))
        moments = {}
        for j, old in self.moments.items():
            moments[j] = replace(old, products=BinMoments.zeros(grid, j).products)
            moments[j].products[:, moved] = old.products
        counts, kept = self.counts.recoded(positions), replace(kept, values=values)
        return replace(self, grid=grid, counts=counts, kept=kept, moments=moments)

    def margin(self, dimensions: list[int]) -> "JointTable":
        """Return the table that would have been built with only these dimensions."""
        if len(dimensions) == len(self.grid.dimensions):
            return self
        pairs, columns = np.isin(self.grid.binned, dimensions), feature_positions(self.grid, dimensions)
        moments = {
            dimensions.index(j): BinMoments(sums.powers, sums.pairs[:, pairs], sums.products[:, columns])
            for j, sums in self.moments.items()
            if j in dimensions
        }
        grid = BinGrid(tuple(self.grid[j] for j in dimensions))
        counts, kept = self.counts.margin(dimensions), self.kept.margin(dimensions)
        return JointTable.pooled(
            [JointTable(grid, self.threshold, counts, kept, moments, self.scatter.margin(dimensions))]
        )

    def state(self) -> dict[str, Any]:
        return {
            "dimensions": [dimension.state() for dimension in self.grid],
            "threshold": vars(self.threshold),
            "counts": vars(self.counts),
            "kept": vars(self.kept),
            "scatter": vars(self.scatter),
            "moments": [list(vars(moments).values()) for moments in self.moments.values()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], n_levels: int) -> "JointTable":
        grid = BinGrid(tuple(map(Dimension.from_state, state["dimensions"])))
        threshold = Threshold(state["threshold"]["least"].astype(float), bool(state["threshold"]["per_class"]))
        if threshold.least.shape != (n_levels if threshold.per_class else 1,):
            raise ValueError("its min_count does not match its levels")
        sizes = np.array([*(dimension.size for dimension in grid), n_levels])
        counts, kept = _checked(state["counts"], sizes, 0), _checked(state["kept"], sizes, sizes.size - 1)
        stored = zip([] if grid.per_class else grid.binned, state["moments"], strict=True)
        moments = {
            j: BinMoments(*(checked_numbers(array, *shape) for array, shape in zip(sums, shapes(grid, j), strict=True)))
            for j, sums in stored
        }
        own, size = state["scatter"], len(grid.dimensions)
        scatter = Scatter(
            float(own["weight"]), checked_numbers(own["means"], size), checked_numbers(own["products"], size, size)
        )
        return cls(grid, threshold, counts, kept, moments, scatter)


def _take(vectors: list[Any], rows: IntArray, dtype: type) -> Any:
    return np.array([vector[rows] for vector in vectors], dtype=dtype).reshape(len(vectors), rows.size)


def _totals(chunk: Chunk, unit_of: IntArray) -> FloatArray:
    """Return `Counts.totals` of the units."""
    observations = totals_by(unit_of, chunk.frequencies)
    if chunk.weights is chunk.frequencies:
        return np.array([observations] * 3)
    assert chunk.weights is not None
    squares = chunk.weights**2 / (1.0 if chunk.frequencies is None else chunk.frequencies)
    return np.array([totals_by(unit_of, chunk.weights), observations, totals_by(unit_of, squares)])


def _checked(state: dict[str, Any], sizes: IntArray, n_values: int) -> Counts:
    keys = state["keys"]
    if keys.dtype != np.int32 or keys.ndim != 2 or len(keys) != sizes.size or ((keys < 0) | (sizes <= keys.T).T).any():
        raise ValueError("its counts lie outside its bins")
    totals = checked_numbers(state["totals"], 3, keys.shape[1])
    if (totals[:2] <= 0).any():
        raise ValueError("its counts are not positive")
    return Counts(keys, totals, checked_numbers(state["values"], n_values, keys.shape[1]))
