"""The density of each binned variable inside each cell: uniform, or smooth.

The smooth density is a beta in each bin, with the bin's own mean and variance. From cell to cell its mean follows a
regression on the other dimensions, since among the rows of one bin those with more of a correlated variable lie higher.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.histogram.counts import Counts
from statsmodels_agg.data.histogram.grid import Dimension, Grid
from statsmodels_agg.data.histogram.moments import Moments, band_of, features, n_bands, origins, reach

#: Values beyond reach are strays, and are pulled in, if they are at most this share of their bin.
_STRAYS = 0.02
_RIDGE, _TINY = 1e-9, 1e-9


class Rule(NamedTuple):
    """Points of mean 0 and variance 1 and their shares, each with a row per point."""

    points: FloatArray
    shares: FloatArray

    def take(self, columns: IntArray) -> "Rule":
        return Rule(self.points.take(columns, axis=1), self.shares.take(columns, axis=1))


@dataclass(frozen=True, eq=False)
class Spread:
    """How one binned variable lies inside the units' cells.

    Attributes
    ----------
    bins : int array
        Each unit's bin.
    means, deviations : float array
        For each unit.
    shapes : float matrix
        The two parameters of the beta, with a column per bin.
    measured : float matrix
        The mean, deviation and skewness of each bin's rows, strays included, in units of the beta's deviation.
    """

    bins: IntArray
    means: FloatArray
    deviations: FloatArray
    shapes: FloatArray
    measured: FloatArray

    def take(self, units: IntArray) -> "Spread":
        return replace(self, bins=self.bins[units], means=self.means[units], deviations=self.deviations[units])

    def rule(self, size: int) -> Rule:
        """Return each unit's Gauss rule, from the beta's recurrence in its canonical moments."""
        (a, b), k = self.shapes, np.arange(size)[:, None]
        odd, even = (a + k) / (a + b + 2 * k), k / (a + b + np.maximum(2 * k - 1, 0))
        up, down = (1 - even) * odd, np.vstack([0 * a, (1 - odd[:-1]) * even[1:]])
        variance = odd[0] * (1 - odd[0]) / (a + b + 1)
        return gauss_rule((up + down - odd[0]) / np.sqrt(variance), up[:-1] * down[1:] / variance).take(self.bins)

    def rival_rule(self, size: int) -> Rule:
        """Return the Gauss rule of another plausible density: a shifted gamma with the `measured` moments."""
        (mean, deviation, skewness), k = self.measured, np.arange(size)[:, None]
        points, shares = gauss_rule(k * skewness, k[1:] * (1 + k[:-1] * skewness**2 / 4))
        return Rule(mean + deviation * points, shares).take(self.bins)


def gauss_rule(diagonal: FloatArray, squares: FloatArray) -> Rule:
    """Return a rule for each column of a three-term recurrence (Golub and Welsch, 1969)."""
    size, steps = len(diagonal), np.arange(len(diagonal))
    jacobi = np.zeros((diagonal.shape[1], size, size))
    jacobi[:, steps, steps], jacobi[:, steps[1:], steps[:-1]] = diagonal.T, np.sqrt(squares).T
    points, vectors = np.linalg.eigh(jacobi)
    return Rule(points.T, vectors[:, 0].T ** 2)


def uniform_spreads(grid: Grid, counts: Counts) -> dict[int, Spread]:
    spreads = {}
    for j in grid.binned:
        lo, widths, bins = grid[j].lo, grid[j].hi - grid[j].lo, counts.keys[j]
        shapes, measured = np.ones((2, lo.size)), np.outer([0.0, 1.0, 0.0], np.ones(lo.size))
        spreads[j] = Spread(bins, (lo + widths / 2)[bins], widths[bins] / np.sqrt(12), shapes, measured)
    return spreads


def smooth_spreads(grid: Grid, counts: Counts, moments: dict[int, Moments]) -> dict[int, Spread]:
    """Estimate the density from all the rows, whatever their outcome."""
    cell_of, examples = counts.cells()
    keys, weights = counts.keys.take(examples, axis=1), np.bincount(cell_of, counts.weights)
    described = features(grid, keys).toarray()
    spreads = {}
    for j, sums in moments.items():
        tilts = _tilts(grid[j], sums, keys[j], weights, described)
        spreads[j] = _spread(grid[j], sums, keys[j], weights, tilts).take(cell_of)
    return spreads


def bin_means(values: FloatArray, bins: IntArray, weights: FloatArray, size: int) -> FloatArray:
    return per_weight(np.bincount(bins, weights * values, size), np.bincount(bins, weights, size))


def per_weight(sums: FloatArray, weights: FloatArray) -> FloatArray:
    """Divide, with zero for an empty bin."""
    return sums / np.where(weights > 0, weights, 1.0)


def _tilts(dimension: Dimension, sums: Moments, bins: IntArray, weights: FloatArray, table: FloatArray) -> FloatArray:
    """Return each cell's mean less its bin's: the least-squares fit of the rows' positions, band by band."""
    order = np.argsort(bins, kind="stable")
    present, firsts = np.unique(bins[order], return_index=True)
    table, weights = table[order], weights[order]
    centres = np.add.reduceat(table * weights[:, None], firsts) / np.add.reduceat(weights, firsts)[:, None]
    scales = np.ptp(table, axis=0)
    scales[scales == 0] = np.inf
    table = (table - np.repeat(centres, np.diff(firsts, append=bins.size), axis=0)) / scales
    products = sums.products.copy()
    np.subtract.at(products, band_of(dimension, present), centres * sums.powers[present, 3:4])
    ends = np.searchsorted(band_of(dimension, bins[order]), np.arange(n_bands(dimension) + 1))
    tilts = np.empty(bins.size)
    for band in np.flatnonzero(np.diff(ends)):
        own = slice(ends[band], ends[band + 1])
        gram = (table[own].T * weights[own]) @ table[own] + _RIDGE * weights[own].sum() * np.eye(scales.size)
        tilts[order[own]] = table[own] @ np.linalg.solve(gram, products[band] / scales)
    return tilts


def _spread(dimension: Dimension, sums: Moments, bins: IntArray, weights: FloatArray, tilts: FloatArray) -> Spread:
    size, origin = dimension.size, origins(dimension)
    first, second, third, near_first, near_second, far = per_weight(sums.powers.T, np.bincount(bins, weights, size))
    strays = far <= _STRAYS
    limit = np.where(strays, reach(dimension), np.inf)
    lo, hi = np.maximum(dimension.lo - origin, -limit), np.minimum(dimension.hi - origin, limit)
    mean = np.where(strays, near_first, first)
    variance = np.maximum(np.where(strays, near_second, second) - mean**2, 0)

    means = np.clip(mean[bins] + tilts, lo[bins], hi[bins])
    left = np.maximum(variance - bin_means((means - mean[bins]) ** 2, bins, weights, size), 0)
    # There is less room to spread near an edge; in a tail this makes the spread proportional to the mean.
    room = ((means - lo[bins]) * (hi[bins] - means)) ** POWER
    deviations = room * np.sqrt(per_weight(left, bin_means(room**2, bins, weights, size)))[bins]

    position = np.clip(per_weight(mean - lo, hi - lo), _TINY, 1 - _TINY)
    share = np.clip(per_weight(left, (mean - lo) * (hi - mean)), _TINY, 1 - _TINY)
    shapes = np.array([position, 1 - position]) * (1 / share - 1)

    whole = np.maximum(second - first**2, 0)
    skewness = per_weight(third - 3 * first * whole - first**3, whole**1.5).clip(-1 / _TINY, 1 / _TINY)
    in_deviations = per_weight(np.array([first - mean, np.sqrt(np.abs(left + whole - variance))]), np.sqrt(left))
    return Spread(bins, origin[bins] + means, deviations, shapes, np.vstack([in_deviations, skewness]))


POWER = 1.0
