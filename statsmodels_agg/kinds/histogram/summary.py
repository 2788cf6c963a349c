"""The public joint histogram."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.request import Request
from statsmodels_agg.kinds.binning.edges import Axis
from statsmodels_agg.kinds.binning.plot import plot_margins
from statsmodels_agg.kinds.binning.quantiles import OFFSET
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.histogram.dataset import HistogramDataset
from statsmodels_agg.kinds.histogram.grid import BinGrid, Counts, Dimension, totals_by
from statsmodels_agg.kinds.histogram.table import JointTable
from statsmodels_agg.kinds.histogram.terms import dimension_points
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.kinds.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Histogram(Summary):
    """Counts of each outcome level in the occupied bins of the covariates, from `histogram`.

    Any of the three models takes it in place of a frame, with its formula or one with fewer terms. Histograms with
    the same edges add with ``+``.
    """

    header: Header
    table: JointTable

    kind = "histogram"

    @property
    def edges(self) -> dict[str, Any]:
        """The edges of each binned variable, in the form that ``bins=`` takes to make the same bins again."""

        def of(dimension: Dimension) -> FloatArray | dict[Any, FloatArray]:
            edges = [axis.increasing_edges.copy() for axis in dimension.axes]
            return edges[0] if len(edges) == 1 else dict(zip(self.header.outcome.observed, edges, strict=True))

        return {dimension.name: of(dimension) for dimension in self.table.grid if not dimension.exact}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each level in each occupied bin, and then for each kept row.

        The columns are the outcome, ``x_lo`` and ``x_hi`` for a binned ``x``, the exact covariates, ``count`` and,
        with sampling weights, ``weight``. A kept row has ``x_lo == x_hi``.
        """
        return counts_frame(self.header, self.table)

    @strict_keywords
    def plot(self, variables: str | Iterable[str] | None = None, *, ax: Any = None) -> Any:
        """Draw the margin of each variable, or of those named, stacked by outcome. Return the figure."""
        grid, counts, n_levels = self.table.grid, self.table.counts, len(self.header.level_totals)

        def margin(name: str) -> tuple[tuple[Axis, ...], FloatArray]:
            j = grid.positions[name]
            weights = totals_by(counts.y * grid[j].size + counts.keys[j], counts.weights, n_levels * grid[j].size)
            return grid[j].axes, weights.reshape(n_levels, -1)

        return plot_margins(self.header, grid.positions, margin, variables, ax)

    def describe(self) -> str:
        kept = len(self.table.kept)
        return f"{self.table.counts.cells()[1].size:,} occupied bins" + (f", {kept:,} exact rows" if kept else "")

    def to_dataset(self, request: Request) -> Dataset:
        request.refuse("omitted", because="it applies to marginal histograms")
        return HistogramDataset.of(self.header.schema(request), self.header, self.table, request.within or "smooth")

    def merge(self, other: "Histogram", header: Header) -> "Histogram":
        return Histogram(header, self.table.merged(other.table))

    def relevel(self, header: Header) -> "Histogram":
        table, levels = self.table, self.header.level_positions(header)
        if table.grid.per_class and levels.size < len(header.outcome.observed):
            return super().relevel(header)
        if table.threshold.per_class:
            least = np.full(len(header.outcome.observed), np.nan)
            least[levels] = table.threshold.least
            table = replace(table, threshold=replace(table.threshold, least=least))
        dimensions = (
            Dimension.of_levels(d.name, len(header.factors[d.name].levels)) if d.categorical else d for d in table.grid
        )
        positions = [self.header.level_positions(header, d.name) if d.categorical else None for d in table.grid]
        return Histogram(header, table.regridded(BinGrid(tuple(dimensions)), [*positions, levels]))

    def state(self) -> dict[str, Any]:
        return self.table.state()

    @classmethod
    def from_state(cls, header: Header, state: dict[str, Any]) -> "Histogram":
        table = JointTable.from_state(state, len(header.outcome.observed))
        levels = {code: len(factor.levels) for code, factor in header.factors.items() if factor.kind == "categorical"}
        held = table.grid.positions
        if (
            levels != {dimension.name: dimension.size for dimension in table.grid if dimension.categorical}
            or (OFFSET in held) != bool(header.offset)
            or not all(code in held or set(f.expression.variables) <= set(held) for code, f in header.factors.items())
        ):
            raise ValueError("its bins do not match its formula")
        return cls(header, table)


def counts_frame(header: Header, table: JointTable) -> pd.DataFrame:
    """Return a row per occupied bin and level, then one per kept row, whose bins have no width."""
    bins = table.counts.take(~table.threshold.thin(table.counts))
    units = Counts.joined([bins, Counts(table.kept.keys, table.kept.totals, table.kept.values[:0])])
    columns: list[tuple[str, Any]] = [(header.outcome.name, pd.Index(header.outcome.observed).take(units.y))]
    for j, dimension in enumerate(table.grid):
        if dimension.exact:
            columns.append(
                (dimension.name, dimension_points(dimension, header.factors.get(dimension.name))[units.keys[j]])
            )
            continue
        for suffix, limits in (("lo", dimension.lo), ("hi", dimension.hi)):
            columns.append((f"{dimension.name}_{suffix}", np.append(limits[bins.keys[j]], table.kept.values[j])))
    taken = {name for name, _ in columns}
    for name, totals in [("count", units.observations), ("weight", units.weights)][: 1 + header.sampling]:
        while name in taken:
            name += "_"
        columns.append((name, totals))
    return pd.concat([pd.Series(values, name=name) for name, values in columns], axis=1)
