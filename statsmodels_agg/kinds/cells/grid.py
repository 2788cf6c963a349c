"""Where the cells lie: slices of each level's rows along one or two indices of a fitted model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.kinds.cells.pilot import Pilot, PilotFit

#: The kernel finds one of this many equal bins along an index, and looks up its slice.
_BINS = 1024
#: The log-probability bends within about this distance of a level's own cuts; beyond it the slices widen.
_BEND = 2.5
#: Further than this from a level's cuts, all rows share a slice.
_REACH = 16.0
_MIN_SLICES, _MAX_CROSS_SLICES, _NOMINAL_SLICES = 8, 16, 12
_MAX_CELLS = 12_000
#: The most numbers in the covariance matrices of one slicing.
CELL_ENTRIES = 1 << 22
_RANGE_ROWS = 4000


class _SlicedAxis(NamedTuple):
    """An index of ``basis - centre``, and the slices wanted in each of its bins between `low` and `high`.

    `urgency` is as in `CellGrid`, by bin.
    """

    direction: FloatArray
    low: float
    high: float
    slices: FloatArray
    urgency: FloatArray = np.zeros(_BINS)


@dataclass(frozen=True, eq=False)
class CellGrid:
    """What the kernel needs to place a row. All but `whitening` leave out the basis's first column.

    Attributes
    ----------
    directions : (indices, columns) array
    axes : (axes, levels) int32 array
        The direction of each axis of each level.
    ranges : (axes, levels, 2) array
        The index at the start of the first bin, and the bins per unit.
    tables : (axes, levels, bins) int32 array
        A row's cell is the sum over the axes of its bin's entry.
    y : int32 array
        The level of each cell.
    urgency : float array
        For each cell, a weight that grows quickly as the gap between its level's two cuts closes; otherwise 0.
    """

    centre: FloatArray
    whitening: FloatArray
    directions: FloatArray
    axes: IntArray
    ranges: FloatArray
    tables: IntArray
    y: IntArray
    urgency: FloatArray

    @classmethod
    def along(cls, pilot: Pilot, model: PilotFit, width: float) -> "CellGrid":
        """Slice for a model, `width` apart where its log-probability bends most, or as finely as the limits allow."""
        # Rows at even steps of weight, so that the rare ones that a pilot favours do not stretch the slices.
        weights = np.cumsum(pilot.weights)
        rows = np.searchsorted(weights, (np.arange(_RANGE_ROWS) + 0.5) * weights[-1] / _RANGE_ROWS)
        some = pilot.matrix[rows] - pilot.centre
        levels = _axes(model, pilot.centre, some, width)
        wanted = np.array([[max(1.0, axis.slices.sum()) for axis in axes] for axes in levels])
        counts = np.ceil(wanted)
        budget = max(min(_MAX_CELLS, CELL_ENTRIES // pilot.basis.width**2), len(levels))
        while counts.prod(axis=1).sum() > budget:
            wanted *= 0.9
            counts = np.ceil(wanted)
        sizes = counts.prod(axis=1).astype(int)
        flat = [axis for across in zip(*levels, strict=True) for axis in across]
        shape = counts.T.shape
        tables = np.array([_table(axis, count) for axis, count in zip(flat, counts.T.ravel(), strict=True)])
        tables = tables.reshape(*shape, _BINS)
        urgency = [
            np.repeat(np.interp(np.arange(across), table, axes[1].urgency), int(along))
            for axes, table, (along, across) in zip(levels, tables[1], counts, strict=True)
        ]
        tables[1] *= counts[:, :1].astype(np.int32)
        tables[0] += (np.cumsum(sizes) - sizes)[:, None].astype(np.int32)
        used = 2 if counts[:, 1].max() > 1 else 1
        flat = flat[: used * len(levels)]
        distinct = {axis.direction[1:].tobytes(): axis.direction[1:] for axis in flat}
        positions = {key: i for i, key in enumerate(distinct)}
        return cls(
            pilot.centre[1:].copy(),
            pilot.whitening,
            np.array(list(distinct.values())),
            np.array([positions[axis.direction[1:].tobytes()] for axis in flat], dtype=np.int32).reshape(used, -1),
            np.array([(axis.low, _BINS / (axis.high - axis.low)) for axis in flat]).reshape(used, -1, 2),
            tables[:used],
            np.repeat(np.arange(len(levels), dtype=np.int32), sizes),
            np.concatenate(urgency),
        )


def _table(axis: _SlicedAxis, count: float) -> IntArray:
    position = (np.cumsum(axis.slices) - axis.slices / 2) / axis.slices.sum()
    return (position * count).astype(np.int32)


def _axes(model: PilotFit, centre: FloatArray, some: FloatArray, width: float) -> list[tuple[_SlicedAxis, _SlicedAxis]]:
    """Return the two axes of each level; `some` holds rows of ``basis - centre``."""
    family, theta, coding = model.family, model.theta, model.coding
    whole = _SlicedAxis(np.zeros(centre.size), 0.0, 1.0, np.full(_BINS, 0.5 / _BINS))
    if len(family.levels) < 2:
        return [(whole, whole)]
    slopes = theta[family.slope_positions]
    directions = slopes @ coding.x.T
    directions[:, -1] += coding.offset
    # Where each equation's probability is a half, on the scale of its direction.
    middles = slopes @ family.centre - directions @ centre
    if family.ordered:
        middles += family.cuts(theta)
    elif len(family.levels) > 2:
        directions = np.vstack([np.zeros((len(family.levels) - len(directions), centre.size)), directions])
        return [(_even(d, some, _NOMINAL_SLICES), whole) for d in directions - directions.mean(axis=0)]

    axes = []
    for level in range(len(family.levels)):
        lower, upper = max(level - 1, 0), min(level, len(middles) - 1)
        along = _near_cuts((directions[lower] + directions[upper]) / 2, some, middles[[lower, upper]], width)
        across = whole
        if coding.z is not None:
            direction = coding.z @ theta[family.positions("scale")]
            across = _even(direction, some, min(_MAX_CROSS_SLICES, np.ptp(some @ direction) / (0.3 * width)))
        elif (directions[lower] != directions[upper]).any():
            across = _gap(directions[lower] - directions[upper], some, middles[upper] - middles[lower], width)
        axes.append((along, across))
    return axes


def _bins(direction: FloatArray, some: FloatArray, low: float = -np.inf, high: float = np.inf) -> _SlicedAxis:
    """Cover nearly all the rows within the limits. `slices` holds the bins' middles, for the caller to replace."""
    index = np.sort(some @ direction)
    first, last = index[[len(index) // 1000, -1 - len(index) // 1000]]
    margin = 0.2 * (last - first)
    first, last = np.clip([first - margin, last + margin], low, high)
    last = max(last, first + 1e-6 * (1 + abs(first)))
    return _SlicedAxis(direction, first, last, first + (np.arange(_BINS) + 0.5) * (last - first) / _BINS)


def _even(direction: FloatArray, some: FloatArray, count: float) -> _SlicedAxis:
    return _bins(direction, some)._replace(slices=np.full(_BINS, max(count, 1.0) / _BINS))


def _near_cuts(direction: FloatArray, some: FloatArray, cuts: FloatArray, width: float) -> _SlicedAxis:
    axis = _bins(direction, some, cuts.min() - _REACH, cuts.max() + _REACH)
    beyond = np.abs(axis.slices - cuts[:, None]).min(axis=0)
    slices = (axis.high - axis.low) / (_BINS * width * np.hypot(1, beyond / _BEND))
    return axis._replace(slices=slices * max(1.0, _MIN_SLICES / slices.sum()))


def _gap(direction: FloatArray, some: FloatArray, at_centre: float, width: float) -> _SlicedAxis:
    """Slice the gap between a level's two cuts on a log scale, since the probability is proportional to a small gap."""
    axis = _bins(direction, some, -at_centre)
    gaps = axis.slices + at_centre
    slices = (axis.high - axis.low) / (_BINS * 0.5 * width * (gaps + 0.02 * gaps[-1]))
    urgency = (gaps / gaps[-1] + 0.01) ** -4
    return axis._replace(slices=slices * min(1.0, _MAX_CROSS_SLICES / slices.sum()), urgency=urgency)
