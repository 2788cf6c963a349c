"""One pass: the plan that each chunk of the source follows, and the tally that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family, Nominal
from statsmodels_agg.kinds.cells.basis import CellBasis
from statsmodels_agg.kinds.cells.grid import CELL_ENTRIES, CellGrid
from statsmodels_agg.kinds.cells.pilot import Pilot, PilotFit
from statsmodels_agg.kinds.cells.slicing import SourceCells, plain_variables, recoded, squares_of
from statsmodels_agg.kinds.scan import Chunk, Scan
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.likelihood.cells.expansion import Expansion, basis_family, lift
from statsmodels_agg.likelihood.cells.moments import CellMoments
from statsmodels_agg.likelihood.rows import Rows

#: The share of the kept rows that is drawn whatever their leverage, and the extra share drawn near a crossing.
_EVEN_SHARE, _URGENT_SHARE = 0.4, 0.3
#: The outer products of a nominal model's scores come from about this many rows, drawn like the kept ones.
_OUTER_ROWS = 1_000_000
#: The columns are copied into a matrix of this size at a time, which stays in the cache while it is read.
_BLOCK_VALUES = 300_000
_CALIBRATION_ROWS = 16_000
_KEEP_PER_ROOT, _KEEP_PER_COLUMN, _KEEP = 8, 100, (2000, 20_000)
_LEAST_SLICES = 4
MAX_COLUMNS, MAX_NOMINAL_PARAMETERS = 256, 1500


@dataclass(frozen=True, eq=False)
class CellSums:
    """What some chunks add up to. `kept` has, for each chunk, the kept rows with their cells and chances."""

    sums: FloatArray
    squared_sums: FloatArray | None
    expansion: Expansion | None
    kept: tuple[tuple[Chunk, IntArray, FloatArray], ...]

    def __add__(self, other: "CellSums") -> "CellSums":
        squared, expansion = _plus(self.squared_sums, other.squared_sums), _plus(self.expansion, other.expansion)
        return CellSums(self.sums + other.sums, squared, expansion, self.kept + other.kept)


@dataclass(frozen=True, eq=False)
class SlicingPlan:
    """The plan for one basis and model.

    A row is kept with chance weight * (floors[cell] + rates[cell] * leverage). That favours thin cells, distant
    rows and those near a crossing, where the remainders are largest, and makes sure of rare levels and outliers.

    Attributes
    ----------
    nominal : (family, theta) or None
        The point of an `Expansion`.
    reach : float
        The factor on the chances for the rows behind its outer products.
    """

    basis: CellBasis
    grid: CellGrid
    rates: FloatArray
    floors: FloatArray
    sampling: bool
    nominal: tuple[Nominal, FloatArray] | None
    reach: float

    @classmethod
    def of(cls, pilot: Pilot, model: PilotFit, keep: int) -> "SlicingPlan":
        """Plan to keep about `keep` rows."""
        # The error grows as the slices' squared width times the root of the observations per kept row.
        width = float(np.clip(0.55 * (keep / pilot.header.nobs) ** 0.25, 0.06, 0.2))
        grid = CellGrid.along(pilot, model, width)
        nominal = _expansion_point(pilot, model)
        reach = 1.0 if nominal is None else max(1.0, _OUTER_ROWS / keep)
        return cls(pilot.basis, grid, *_rates(pilot, grid, keep), pilot.header.sampling, nominal, reach)

    def __call__(self, chunk: Chunk) -> CellSums:
        columns = self.basis.columns(chunk)

        def sweep(masses: FloatArray | None) -> tuple[FloatArray, FloatArray]:
            plan = self.grid, self.rates, self.floors, chunk.position, self.reach
            return _kernels.load("cells").sweep(columns, chunk.y, chunk.weights, masses, *plan)

        sums, (positions, cells, chances, draws) = sweep(chunk.weights)
        listed, kept = positions.astype(np.intp), draws < chances
        rows = chunk.take(listed[kept]), cells[kept].astype(np.int32), chances[kept]
        expansion = None if self.nominal is None else self._expansion(chunk, columns, listed, chances)
        return CellSums(sums, sweep(squares_of(chunk))[0] if self.sampling else None, expansion, (rows,))

    def _expansion(self, chunk: Chunk, columns: list[FloatArray], listed: IntArray, chances: FloatArray) -> Expansion:
        assert self.nominal is not None
        family, theta = self.nominal
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights.copy()
        weights[listed[chances == 1]] = 0.0
        listed, chances, squares = listed[chances < 1], chances[chances < 1], squares_of(chunk)
        masses = np.zeros(len(chunk))
        masses[listed] = (1.0 if squares is None else squares[listed]) / np.minimum(1, self.reach * chances)
        size = max(_BLOCK_VALUES // family.centre.size, 20 * family.size)
        matrix = np.ones((min(size, len(chunk)), family.centre.size), order="F")

        def expand(block: slice) -> Expansion:
            x = matrix[: block.stop - block.start]
            for target, column in zip(x.T[1:], columns, strict=False):
                target[:] = column[block]
            rows = Rows(chunk.y[block], x, weights[block], None if chunk.offset is None else chunk.offset[block])
            return Expansion.of(family, theta, rows, rows.reweighted(masses[block]))

        return reduce(add, map(expand, slices(len(chunk), size)))

    def part(self, tally: CellSums) -> SourceCells:
        """Turn the tally of a whole source into moments, leaving out the empty cells."""
        chunks, cells, chances = zip(*tally.kept, strict=True)
        filled = tally.sums[:, 0, 0] > 0
        origin = np.r_[0.0, self.grid.centre]
        moments = CellMoments.from_sums(self.grid.y[filled], tally.sums[filled], origin)
        squared = None
        if tally.squared_sums is not None:
            squared = CellMoments.from_sums(moments.y, tally.squared_sums[filled], origin)
        kept, chance = Chunk.joined(chunks), np.concatenate(chances)
        kept = replace(kept, variables=kept.variables | plain_variables(kept.values))
        cell = np.where(chance < 1, np.cumsum(filled)[np.concatenate(cells)] - 1, -1).astype(np.int32)
        index = np.sum((moments.means - origin)[:, 1:] * self.grid.directions[self.grid.axes[0, moments.y]], axis=1)
        return SourceCells(self.basis, kept, chance, cell, moments, index, squared, tally.expansion)


@dataclass(frozen=True, eq=False)
class _PlanSums:
    items: tuple[CellSums, ...]

    def __add__(self, other: "_PlanSums") -> "_PlanSums":
        return _PlanSums(tuple(mine + theirs for mine, theirs in zip(self.items, other.items, strict=True)))


def slice_source(scan: Scan, header: Header, plans: Sequence[SlicingPlan], label: str) -> list[SourceCells]:
    """Follow several plans in one pass. They are in the levels of `header`, which may have more than the source."""
    tallies = scan.reduce(partial(_tally, plans, scan.header, header), label)
    return [plan.part(tally) for plan, tally in zip(plans, tallies.items, strict=True)]


def _tally(plans: Sequence[SlicingPlan], own: Header, header: Header, chunk: Chunk) -> _PlanSums:
    chunk = chunk if own is header else recoded(chunk, own, header)
    return _PlanSums(tuple(plan(chunk) for plan in plans))


def _plus(first: Any, second: Any) -> Any:
    return None if first is None else first + second


def _rates(pilot: Pilot, grid: CellGrid, keep: int) -> tuple[FloatArray, FloatArray]:
    """Return `SlicingPlan.rates` and `SlicingPlan.floors`."""
    if pilot.multiplicities.sum() <= keep + 0.5:
        return np.zeros(grid.y.size), np.full(grid.y.size, np.inf)
    cells, leverage = _kernels.load("cells").locate(list(pilot.matrix.T[1:]), pilot.chunk.y, grid)
    rates = (np.bincount(cells, pilot.weights, grid.y.size) + pilot.weights.mean()) ** -0.5
    some = slice(None, None, max(1, cells.size // _CALIBRATION_ROWS))
    cells, leverage, weights, caps = cells[some], leverage[some], pilot.weights[some], pilot.multiplicities[some]

    def scale(sizes: FloatArray, share: float) -> float:
        return _scale_for(weights * sizes, caps, share * keep * caps.sum() / pilot.multiplicities.sum())

    floors = rates * scale(rates[cells], _EVEN_SHARE)
    if grid.urgency.any():
        floors += grid.urgency * scale(grid.urgency[cells] + 1e-3, _URGENT_SHARE)
    return rates * scale(rates[cells] * (leverage + 1e-3), 1 - _EVEN_SHARE), floors


def _scale_for(sizes: FloatArray, caps: FloatArray, total: float) -> float:
    """Return the s for which min(s * sizes, caps) adds up to `total`, which is less than the sum of the caps."""
    order = np.argsort(caps / sizes)
    sizes, caps = sizes[order], caps[order]
    # Treating any leading rows as capped overstates the sum, so the largest of those solutions is the true one.
    return float(np.max((total - np.cumsum(caps) + caps) / np.cumsum(sizes[::-1])[::-1]))


def _expansion_point(pilot: Pilot, model: PilotFit) -> tuple[Nominal, FloatArray] | None:
    if model.family.ordered or len(model.family.levels) < 3:
        return None
    centre = np.r_[0.0, pilot.centre[1 : pilot.basis.width - pilot.basis.offset]]
    family = basis_family(model.family.key, len(model.family.levels), centre)
    return family, (
        model.theta[model.family.slope_positions] @ lift(centre, model.coding.x, model.family.centre).T
    ).ravel()


def default_keep(basis: CellBasis, header: Header) -> int:
    least, most = _KEEP
    return int(max(min(_KEEP_PER_ROOT * np.sqrt(header.nobs), most), least, _KEEP_PER_COLUMN * basis.width))


def check_size(basis: CellBasis, header: Header, family_key: str) -> None:
    """Refuse a design whose moments would not be a small summary."""
    n_columns, n_levels = len(basis.design.columns), len(header.outcome.observed)
    remedy = "Fit the source itself, which is exact and takes bounded memory."
    if n_columns > MAX_COLUMNS:
        raise UnsupportedError(
            f"The design has {n_columns:,} columns; moment cells hold at most {MAX_COLUMNS}. {remedy}"
        )
    most = CELL_ENTRIES // (_LEAST_SLICES * basis.width**2)
    if not Family.named(family_key).ordered:
        most = min(most, MAX_NOMINAL_PARAMETERS // basis.width)
    if n_levels > most:
        raise UnsupportedError(
            f"The outcome has {n_levels:,} levels; with {n_columns:,} columns, moment cells for the {family_key} "
            f"family hold at most {most:,}. {remedy}"
        )
