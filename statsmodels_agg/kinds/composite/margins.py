"""From tables to the composite term of one design, and to its replicates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Design, Value
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.binning.edges import Axis
from statsmodels_agg.kinds.composite.basis import MomentBasis, features
from statsmodels_agg.kinds.composite.tally import MarginSums, MarginTable
from statsmodels_agg.kinds.composite.within import VariableDensity, is_normal, smooth_points, uniform_points
from statsmodels_agg.likelihood.composite.replicates import CompositeReplicates, MarginReplicates
from statsmodels_agg.likelihood.composite.term import Composite, CovariateMoments, Stack

#: A column with less than this share of its variance apart from those before it repeats them.
_REPEATED = 1e-10


class _Placed(NamedTuple):
    """A table, its independent columns, their values (columns, points, cells), and the points' shares."""

    table: MarginTable
    columns: IntArray
    x: FloatArray
    shares: FloatArray


@dataclass(frozen=True, eq=False)
class MarginDesign:
    """A tally read for one design, under one density inside the bins and one form for the omitted columns.

    `codes` holds the variables of each of the design's margins.
    """

    tally: MarginSums
    basis: MomentBasis
    axes: Mapping[str, Axis]
    design: Design
    codes: Sequence[tuple[str, ...]]
    within: str
    omitted: str

    @cached_property
    def tables(self) -> list[MarginTable]:
        return [self.table(codes) for codes in self.codes]

    @property
    def every_table(self) -> list[tuple[str, ...]]:
        """The variables of the margins, then each constant alone: all that a tally for this design needs."""
        held = {code for codes in self.codes for code in codes}
        return [*self.codes, *((code,) for code in self.basis.widths if code not in held)]

    def table(self, codes: tuple[str, ...]) -> MarginTable:
        if (table := self.tally.table(codes)) is None:
            raise UnsupportedError(
                f"The model needs {listing(codes)} in one table, and the marginal histograms have none. Build them "
                "again with the model's formula."
            )
        return table

    @cached_property
    def one_way(self) -> dict[str, FloatArray]:
        """The weight in each bin or level of each variable."""
        holders = {code: table for table in self.tally.tables for code in table.codes}
        return {code: holders[code].one_way(code, size) for code, size in self.basis.sizes(self.axes).items()}

    @cached_property
    def densities(self) -> dict[str, VariableDensity]:
        """The density of each binned variable. Nothing is estimated until it is used."""
        binned = (code for code in self.one_way if code in self.axes and not self.axes[code].exact)
        variances = self.basis_moments[1].diagonal()
        return {
            c: VariableDensity(self.axes[c], self.one_way[c], max(variances[self.position(c)], 1e-300)) for c in binned
        }

    @cached_property
    def basis_moments(self) -> tuple[FloatArray, FloatArray]:
        mean, covariance = self.tally.products.moments()
        return self.tally.products.centre + mean, covariance

    @cached_property
    def numeric(self) -> dict[str, tuple[float, float]]:
        """The mean and the standard deviation of each numeric variable that is not constant."""
        mean, covariance = self.basis_moments
        found = {code: self.position(code) for code in self.basis.widths if code in self.axes}
        return {code: (mean[j], np.sqrt(covariance[j, j])) for code, j in found.items() if covariance[j, j] > 0}

    @cached_property
    def normal(self) -> set[str]:
        """The variables whose margins pass for normal."""
        n_rows = self.tally.effective_rows
        return {c for c, moments in self.numeric.items() if is_normal(self.axes[c], self.one_way[c], *moments, n_rows)}

    @cached_property
    def non_normal(self) -> set[str]:
        """The other numeric variables, but for dummies, on which any dependence is linear."""
        return {code for code in self.numeric.keys() - self.normal if np.count_nonzero(self.one_way[code]) > 2}

    @property
    def misleads(self) -> bool:
        """Whether a binned variable is not normal, or some margin omits a column that is not."""
        plain = all(len(codes) == 1 and codes[0] in self.axes for codes in self.basis.products)
        omits = len(self.codes) > 1 and not (plain and self.normal == self.numeric.keys())
        return omits or not self.non_normal.isdisjoint(self.densities)

    @cached_property
    def column_moments(self) -> tuple[FloatArray, FloatArray]:
        """The mean and the variance of each of the design's columns."""
        (mean, covariance), weights = self.basis_moments, self._expansion[:, 1:]
        return self._expansion @ np.append(1.0, mean), np.einsum("ij,ij->i", weights @ covariance, weights)

    @cached_property
    def term(self) -> Composite:
        stacks = tuple(self._stack(group) for group in self._groups)
        return Composite(stacks, self._origin, self._moments(self.tally.products.sums), self.omitted)

    @cached_property
    def replicates(self) -> CompositeReplicates:
        margins = [[self._margin_replicates(placed) for placed in group] for group in self._groups]
        return CompositeReplicates(self.tally.n_replicates, margins, self._replicate_moments)

    def columns(self, codes: tuple[str, ...]) -> IntArray:
        """Return the design's columns that these variables determine, the intercept among them."""
        return np.flatnonzero(~self._uses[:, [code not in codes for code in self.basis.widths]].any(axis=1))

    def cell_values(self, table: MarginTable) -> dict[str, Value]:
        """Return each variable's value in each cell, or for a binned one the cell's lower edge."""
        return {
            code: self.axes[code].lo[cells] if code in self.axes else Coded(cells, self.design.factors[code].levels)
            for code, cells in zip(table.codes, table.cells, strict=True)
        }

    def assemble(self, columns: IntArray, values: Mapping[str, Value], n_rows: int) -> FloatArray:
        """Return some columns of the design, as rows."""
        names, recipes = tuple(self.design.columns[j] for j in columns), tuple(self.design.recipes[j] for j in columns)
        return replace(self.design, columns=names, recipes=recipes).assemble(values, n_rows).T

    @cached_property
    def _uses(self) -> np.ndarray:
        return np.array([[code in dict(recipe) for code in self.basis.widths] for recipe in self.design.recipes])

    @cached_property
    def _expansion(self) -> FloatArray:
        return self.basis.expansion(self.design)

    @cached_property
    def _origin(self) -> FloatArray:
        return self._expansion @ np.append(1.0, self.tally.products.centre)

    @cached_property
    def _together(self) -> np.ndarray:
        """Which pairs of columns are in the same margins, as those of one factor are."""
        membership = np.array([np.isin(np.arange(len(self._uses)), self.columns(codes)) for codes in self.codes])
        kinds = np.unique(membership, axis=1, return_inverse=True)[1].ravel()
        return kinds[:, None] == kinds

    def _moments(self, sums: FloatArray) -> CovariateMoments:
        mean, covariance = self.tally.products.moments(sums)
        weights = self._expansion[:, 1:]
        mean, covariance = mean @ weights.T, weights @ covariance @ weights.T
        if self.omitted == "independent":
            return CovariateMoments(mean, covariance * self._together)
        if self.omitted == "ignore":
            # The omitted columns are set to zero, whatever the margin holds; a constant is never omitted.
            zero = np.where(self.column_moments[1] > 0, -self._origin, 0.0)
            return CovariateMoments(
                np.broadcast_to(zero, mean.shape), np.broadcast_to(np.eye(zero.size), covariance.shape)
            )
        return CovariateMoments(mean, covariance)

    def _replicate_moments(self, replicates: slice, share: float) -> CovariateMoments:
        return self._moments(self.tally.products.sums + share * self.tally.products.replicates[replicates])

    @cached_property
    def _groups(self) -> list[list[_Placed]]:
        covariance = self._moments(self.tally.products.sums).covariance
        groups: dict[tuple[int, ...], list[_Placed]] = {}
        for table in self.tables:
            values, shares = self._points(table)
            columns = self.columns(table.codes)
            x = self.assemble(columns, values, shares.size)
            keep = _independent(covariance[np.ix_(columns, columns)], np.ptp(x, axis=1) > 0)
            placed = _Placed(table, columns[keep], x[keep].reshape(len(keep), *shares.shape), shares)
            # Padding a stack at most quadruples its cells.
            groups.setdefault((len(keep), len(shares), shares.shape[1].bit_length() // 2), []).append(placed)
        return list(groups.values())

    def _points(self, table: MarginTable) -> tuple[dict[str, Value], FloatArray]:
        """Return the variables at every point of every cell, and the shares with a column per cell."""
        values = self.cell_values(table)
        binned = [code for code in table.codes if code in self.densities]
        if not binned:
            return values, np.ones((1, table.cells.shape[1]))
        bins = table.cells[[table.codes.index(code) for code in binned]]
        if self.within == "uniform":
            spreads = np.sqrt(self.basis_moments[1].diagonal()[self.positions(binned)].clip(1e-300))
            points, shares = uniform_points([self.axes[code] for code in binned], bins, spreads)
        elif len(table.codes) == 1:
            points, shares = (array[:, bins[0]] for array in self.densities[binned[0]].rule)
            points = points[None]
        else:
            law = self._scores_given(
                binned, {code: value for code, value in values.items() if code not in binned}, bins
            )
            points, shares = smooth_points([self.densities[code] for code in binned], bins, *law)
        values = self.cell_values(replace(table, cells=np.tile(table.cells, len(shares))))
        return values | {code: row.ravel() for code, row in zip(binned, points, strict=True)}, shares

    def position(self, code: str) -> int:
        """Return a numeric variable's column in the basis."""
        return self.basis.ranges[(code,)].start

    def positions(self, codes: Sequence[str]) -> list[int]:
        """Return the basis's columns for these variables alone."""
        return [j for code in codes for j in self.basis.ranges[(code,)]]

    def _scores_given(
        self, binned: list[str], exact: dict[str, Value], bins: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Regress the binned variables, standardised to stand for their normal scores, on a cell's exact ones."""
        positions, n = self.positions([*binned, *exact]), len(binned)
        mean, covariance = self.basis_moments[0][positions], self.basis_moments[1][np.ix_(positions, positions)]
        spreads = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        correlation = covariance / spreads / spreads[:, None]
        if not exact:
            return np.zeros(bins.shape), correlation
        given = np.array([row for code, value in exact.items() for row in features(value, self.basis.widths[code])])
        slopes = correlation[:n, n:] @ np.linalg.pinv(correlation[n:, n:], _REPEATED, hermitian=True)
        return slopes @ ((given.T - mean[n:]) / spreads[n:]).T, correlation[:n, :n] - slopes @ correlation[n:, :n]

    def _stack(self, group: list[_Placed]) -> Stack:
        n_cells = max(placed.shares.shape[1] for placed in group)
        width, n_points, _ = group[0].x.shape
        nodes, shares = np.ones((len(group), 1 + width, n_points, n_cells)), np.zeros((len(group), n_points, n_cells))
        counts = np.zeros((len(group), len(group[0].table.counts), n_cells))
        for m, placed in enumerate(group):
            cells = slice(placed.shares.shape[1])
            nodes[m, 1:, :, cells] = self._origin[placed.columns, None, None] - placed.x
            shares[m, :, cells], counts[m, :, cells] = placed.shares, placed.table.counts
        return Stack(np.array([placed.columns for placed in group]), nodes, shares, counts)

    def _margin_replicates(self, placed: _Placed) -> MarginReplicates:
        table, n_cells = placed.table, placed.shares.shape[1]
        drifts: list[FloatArray] = [np.zeros((0, len(placed.columns), n_cells))]
        amounts: list[FloatArray] = [np.zeros((self.tally.n_replicates, 0))]
        values = self.cell_values(table)
        for code, cells in zip(table.codes, table.cells, strict=True):
            if self.within == "smooth" and code in self.densities:
                weights, moves = self.densities[code].drifts
                # Every column is linear in each variable.
                one, zero = (
                    self.assemble(placed.columns, values | {code: np.full(n_cells, x)}, n_cells) for x in (1.0, 0.0)
                )
                drifts.append(moves[:, None, cells] * (one - zero))
                amounts.append(table.replicates @ np.tile(weights[cells], (len(table.counts), 1)))
                amounts.append(self.tally.products.variance_changes(self.position(code))[:, None])
        return MarginReplicates(table.replicates, np.concatenate(drifts), np.hstack(amounts))


def _independent(covariance: FloatArray, varying: np.ndarray) -> list[int]:
    """Return the columns that vary and that those before them do not determine."""
    kept, left = [], covariance.copy()
    for j in np.flatnonzero(varying):
        if left[j, j] > _REPEATED * covariance[j, j]:
            kept.append(int(j))
            left -= np.outer(left[j], left[j] / left[j, j])
    return kept
