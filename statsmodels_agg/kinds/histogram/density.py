"""The density of the binned variables inside each cell: uniform, or smooth.

The smooth density is, in each bin, the beta with the first four moments of the bin's rows. From cell to cell its mean
follows a regression on the other dimensions, since among the rows of one bin those with more of a correlated variable
lie higher. What the regressions leave of the variances and covariances is spread inside the cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.linalg import diagonal_scale, inverse
from statsmodels_agg.kinds.histogram.grid import BinGrid, Counts, Dimension, totals_by
from statsmodels_agg.kinds.histogram.moments import (
    BinMoments,
    band_of,
    feature_starts,
    features,
    n_bands,
    origins,
    reach,
)

_TINY = 1e-8
#: The dummies of a regression are collinear, and this picks one of its solutions.
_RIDGE = 1e-9
#: A variance below this share of the mean square is rounding.
_NO_VARIANCE = 1e-9
_MAX_CORRELATION = 0.99


class GaussRule(NamedTuple):
    """Standardised points and their shares: a row per point, and a column per bin or cell, or one for all."""

    points: FloatArray
    shares: FloatArray

    def take(self, columns: IntArray) -> "GaussRule":
        return GaussRule(self.points.take(columns, axis=1), self.shares.take(columns, axis=1))


#: The rule in each dimension of `Nodes.signs`.
SIGNS = GaussRule(np.array([[1.0], [-1.0]]), np.full((2, 1), 0.5))


@dataclass(frozen=True, eq=False)
class Nodes:
    """A rule in several dimensions: `points` stacks each dimension's, laid out as in `GaussRule`."""

    points: FloatArray
    shares: FloatArray

    @classmethod
    def product(cls, rules: list[GaussRule]) -> "Nodes":
        picks = np.indices([len(rule.points) for rule in rules]).reshape(len(rules), -1)
        points, shares = zip(
            *((rule.points[i], rule.shares[i]) for rule, i in zip(rules, picks, strict=True)), strict=True
        )
        return cls(np.array(points), reduce(np.multiply, shares))

    @classmethod
    def signs(cls, n_dimensions: int) -> "Nodes":
        """Return a folded Hadamard design, which matches the full grid of signs up to its third moments."""
        half = linalg.hadamard(1 << (n_dimensions - 1).bit_length(), dtype=float)[:n_dimensions, :, None]
        return cls(np.concatenate([half, -half], axis=1), np.full((2 * half.shape[1], 1), 0.5 / half.shape[1]))

    def correlated(self, correlations: FloatArray) -> "Nodes":
        """Mix the dimensions by a root of `correlations`, whose diagonal is ignored and whose last axis is the cell.

        The root is exact for two dimensions and right to first order for more, and it always exists.
        """
        root = correlations / (1 + np.sqrt(1 - correlations**2))
        root[np.diag_indices(len(root))] = 1.0
        root /= np.sqrt((root**2).sum(axis=1, keepdims=True))
        return Nodes(np.einsum("jl...,lq...->jq...", root, self.points), self.shares)

    def take(self, columns: IntArray) -> "Nodes":
        return Nodes(self.points.take(columns, axis=2), self.shares.take(columns, axis=1))


def beta_rule(shape: FloatArray, size: int) -> GaussRule:
    """Return the rule of each Beta(a, b), given as a column of its mean a / (a + b) and its concentration a + b.

    Its canonical moments give the recurrence, whose eigenvalues are the points (Golub and Welsch, 1969).
    """
    mean, total = shape[0, :, None].clip(_TINY, 1 - _TINY), shape[1, :, None].clip(_TINY, 1 / _TINY)
    k = np.arange(size)
    odd, even = (mean * total + k) / (total + 2 * k), k / (total + np.maximum(2 * k - 1, 0))
    up, down = (1 - even) * odd, (1 - np.roll(odd, 1, axis=1)) * even
    jacobi = np.zeros((len(mean), size, size))
    jacobi[:, k, k], jacobi[:, k[1:], k[:-1]] = up + down - mean, np.sqrt(up[:, :-1] * down[:, 1:])
    points, vectors = np.linalg.eigh(jacobi / jacobi[:, 1:2, :1])
    return GaussRule(points.T, vectors[:, 0].T ** 2)


def beta_with_shape(skewness: FloatArray, kurtosis: FloatArray) -> FloatArray:
    """Return the mean and concentration of the beta with this shape; beyond the betas, those of nearly a gamma."""
    concentration = 6 * (kurtosis - skewness**2 - 1) / np.maximum(6 + 3 * skewness**2 - 2 * kurtosis, _TINY)
    concentration = concentration.clip(_TINY, 1e3)
    lean = skewness * (concentration + 2)
    return np.array([(1 - lean / np.sqrt(lean**2 + 16 * (concentration + 1))) / 2, concentration])


@dataclass(frozen=True, eq=False)
class BinShape:
    """How one binned variable lies inside the cells.

    Attributes
    ----------
    bins, means, deviations : array
        An entry per cell.
    shape, rival_shape : float matrix
        The mean and the concentration of each bin's beta. The rival is the one that runs from edge to edge.
    strays : float matrix
        For each bin, the share of values beyond `reach`, and how many deviations they were pulled in.
    """

    bins: IntArray
    means: FloatArray
    deviations: FloatArray
    shape: FloatArray
    rival_shape: FloatArray
    strays: FloatArray

    def rule(self, size: int | None, cells: IntArray | slice = slice(None)) -> GaussRule:
        if size is None:
            return SIGNS
        bins, own = np.unique(self.bins[cells], return_inverse=True)
        return beta_rule(self.shape[:, bins], size).take(own)

    def rival_rule(self, size: int, cells: IntArray) -> GaussRule:
        """Return the rule of the rival beta, with the strays put back."""
        bins, own = np.unique(self.bins[cells], return_inverse=True)
        rule, (share, distance) = beta_rule(self.rival_shape[:, bins], size), self.strays[:, bins]
        if share.any():
            rule = GaussRule(np.vstack([rule.points, distance]), np.vstack([rule.shares * (1 - share), share]))
        return rule.take(own)


@dataclass(frozen=True, eq=False)
class CellDensity:
    """The density in each occupied cell.

    Attributes
    ----------
    cell_of : int array
        The cell of each unit.
    weights : float array
        The weight of each cell.
    spreads : dict
        By the position of each binned dimension.
    correlations : dict
        For each of those, its correlation inside cells with every one (rows), in each of its bins.
    pooled : float array
        The one matrix of correlations that would give the same covariances, laid out as in `cell_correlations`.
    """

    cell_of: IntArray
    weights: FloatArray
    spreads: dict[int, BinShape]
    correlations: dict[int, FloatArray]
    pooled: FloatArray

    @classmethod
    def uniform(cls, grid: BinGrid, counts: Counts) -> "CellDensity":
        cell_of, examples = counts.cells()
        spreads = {}
        for j in grid.binned:
            lo, widths, bins = grid[j].lo, grid[j].hi - grid[j].lo, counts.keys[j, examples]
            flat = np.outer([0.5, 2.0], np.ones(lo.size))
            spreads[j] = BinShape(bins, (lo + widths / 2)[bins], widths[bins] / np.sqrt(12), flat, flat, 0 * flat)
        none: dict[int, FloatArray] = {j: np.zeros((len(spreads), grid[j].size)) for j in spreads}
        return cls(cell_of, totals_by(cell_of, counts.weights), spreads, none, np.zeros((len(none), len(none), 1)))

    @classmethod
    def smooth(cls, grid: BinGrid, counts: Counts, moments: dict[int, BinMoments]) -> "CellDensity":
        """Estimate the density from all the rows, whatever their outcome."""
        cell_of, examples = counts.cells()
        keys, weights = counts.keys.take(examples, axis=1), totals_by(cell_of, counts.weights)
        spreads, near = {}, []
        for (j, sums), tilts in zip(moments.items(), _tilts(grid, moments, keys, weights), strict=True):
            spreads[j] = _spread(grid[j], sums, keys[j], weights, tilts)
            near.append(_ratio(sums.powers[:, 0], totals_by(keys[j], weights, grid[j].size))[keys[j]] + tilts)
        deviations, correlations, one_way = [spread.deviations for spread in spreads.values()], {}, []
        for a, (j, sums) in enumerate(moments.items()):
            explained, possible = (
                _products(own, weights * own[a], keys[j], grid[j].size) for own in (near, deviations)
            )
            correlations[j] = _ratio(sums.pairs.T - explained, possible).clip(-_MAX_CORRELATION, _MAX_CORRELATION)
            one_way.append(_ratio((correlations[j] * possible).sum(axis=1), possible.sum(axis=1)))
        return cls(cell_of, weights, spreads, correlations, np.add(one_way, np.transpose(one_way))[:, :, None] / 2)

    def of_units(self, units: IntArray) -> "CellDensity":
        return replace(self, cell_of=self.cell_of[units])

    @cached_property
    def covariance(self) -> FloatArray:
        """The variables' covariance under this density, but for their correlations inside cells."""
        means = np.array([spread.means for spread in self.spreads.values()])
        inside = [np.average(spread.deviations**2, weights=self.weights) for spread in self.spreads.values()]
        return np.cov(means, aweights=self.weights, ddof=0) + np.diag(inside)

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray]:
        """The cells' deviations in units of each variable's own, and the inverse of the variables' correlations."""
        deviations, scale = np.array([own.deviations for own in self.spreads.values()]), diagonal_scale(self.covariance)
        return deviations / scale[:, None], np.nan_to_num(inverse(self.covariance / scale / scale[:, None]))

    def widths(self) -> FloatArray:
        """Return each cell's variance, summed over the variables in their own units."""
        return (self._moments[0] ** 2).sum(axis=0)

    def asymmetry(self) -> float:
        """Return the greatest mean size of a variable's third moment inside cells, in its own units."""
        skewness = [np.abs(spread.rule(2).points.sum(axis=0)) for spread in self.spreads.values()]
        return float(np.average(skewness * self._moments[0] ** 3, axis=1, weights=self.weights).max())

    def cell_correlations(self, cells: IntArray | slice = slice(None)) -> FloatArray:
        """Return a matrix per cell (the last axis): the mean of what the two bins of each pair show."""
        one_way = np.array([self.correlations[j].take(own.bins[cells], axis=1) for j, own in self.spreads.items()])
        return (one_way + one_way.swapaxes(0, 1)) / 2

    def nodes(self, size: int | None) -> Nodes:
        """Return the units' nodes: a grid with `size` points a side or, for None, a few that all cells share."""
        if size is None:
            return Nodes.signs(len(self.spreads)).correlated(self.pooled)
        cells, own = np.unique(self.cell_of, return_inverse=True)
        nodes = Nodes.product([spread.rule(size, cells) for spread in self.spreads.values()])
        return nodes.correlated(self.cell_correlations(cells)).take(own)

    def rivals(self, size: int | None) -> Iterator[tuple[Nodes, Nodes]]:
        """Yield, for each dimension alone, the units' rule in `nodes` and that of a rival density.

        The rival has the same means and variances, with the shape and the correlations that one would guess from them.
        """
        deviations, precision = self._moments
        # In a normal law the correlation is about the product of the widths, and levels off at the partial correlation.
        narrowed = (deviations / (1 + precision.diagonal()[:, None] ** 2 * deviations**4) ** 0.25)[:, self.cell_of]
        normal = -precision[:, :, None] * narrowed[:, None] * narrowed
        # Each of a pair of dimensions carries half of the change in their correlation.
        slants = (normal - (self.pooled if size is None else self.cell_correlations(self.cell_of))) / 2
        for a, spread in enumerate(self.spreads.values()):
            own, rival = spread.rule(size, self.cell_of), spread.rival_rule((size or 2) + 1, self.cell_of)
            before, after = np.zeros((len(slants), *own.points.shape)), slants[a, :, None] * rival.points.clip(-3, 3)
            before[a], after[a] = own.points, rival.points
            yield Nodes(before, own.shares), Nodes(after, rival.shares)


def _ratio(sums: FloatArray, weights: FloatArray) -> FloatArray:
    """Divide, with zero where there is no weight."""
    return sums / np.where(weights > 0, weights, np.inf)


def _products(vectors: list[FloatArray], weights: FloatArray, bins: IntArray, size: int) -> FloatArray:
    return np.array([totals_by(bins, weights * vector, size) for vector in vectors])


def _tilts(grid: BinGrid, moments: dict[int, BinMoments], keys: IntArray, weights: FloatArray) -> Iterator[FloatArray]:
    """Yield, by dimension, each cell's mean less its bin's: the least-squares fit of the rows' positions."""
    table, starts = features(grid, keys), feature_starts(grid)
    # Exact numbers are brought to the dummies' scale.
    shifts, scales = np.zeros(starts[-1]), np.ones(starts[-1])
    for dimension, start in zip(grid, starts, strict=False):
        if dimension.exact and not dimension.categorical:
            shifts[start], scales[start] = dimension.lo[0], np.ptp(dimension.lo) or 1.0
    table.data = (table.data - shifts[table.indices]) / scales[table.indices]
    width, per_cell = table.shape[1], len(grid.dimensions)
    weighted = sparse.csr_array((table.data * np.repeat(weights, per_cell), table.indices, table.indptr), table.shape)
    for j, sums in moments.items():
        present, bins = np.unique(keys[j], return_inverse=True)
        bands, totals, firsts = band_of(grid[j], present), totals_by(bins, weights), sums.powers[present, 0]
        flat = np.repeat(bins * width, per_cell) + table.indices
        centres = totals_by(flat, weighted.data, present.size * width).reshape(-1, width) / totals[:, None]
        # Giving each band columns of its own makes all their normal equations in one product.
        layout = (table.data, np.repeat(bands[bins] * width, per_cell) + table.indices, table.indptr)
        by_band = sparse.csr_array(layout, (weights.size, n_bands(grid[j]) * width))
        grams, slopes = by_band.T.tocsr() @ weighted, np.zeros((n_bands(grid[j]), width))
        for band in np.unique(bands):
            own = bands == band
            gram = grams[band * width : (band + 1) * width].toarray() - (centres[own].T * totals[own]) @ centres[own]
            gram.flat[:: width + 1] += _RIDGE * totals[own].sum()
            products = (sums.products[band] - shifts * firsts[own].sum()) / scales - firsts[own] @ centres[own]
            slopes[band] = np.linalg.solve(gram, products)
        yield by_band @ slopes.ravel() - (centres * slopes[bands]).sum(axis=1)[bins]


def _spread(dimension: Dimension, sums: BinMoments, bins: IntArray, weights: FloatArray, tilts: FloatArray) -> BinShape:
    origin, totals = origins(dimension), totals_by(bins, weights, dimension.size)
    mean, second, third, fourth, beyond, far = _ratio(sums.powers.T, totals)
    limit = reach(dimension)
    lo, hi = np.maximum(dimension.lo - origin, -limit), np.minimum(dimension.hi - origin, limit)
    variance = np.where(second - mean**2 > _NO_VARIANCE * second, second - mean**2, 0.0)
    skewness = _ratio(third - 3 * mean * variance - mean**3, variance**1.5)
    kurtosis = _ratio(fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4, variance**2)

    means = np.clip(mean[bins] + tilts, lo[bins], hi[bins])
    left = np.maximum(variance - _ratio(totals_by(bins, weights * (means - mean[bins]) ** 2, lo.size), totals), 0)
    # As in a beta, there is less room to spread when the mean is near an edge.
    room = (means - lo[bins]) * (hi[bins] - means)
    deviations = np.sqrt(room * _ratio(left * totals, totals_by(bins, weights * room, lo.size))[bins])

    rival = np.array([_ratio(mean - lo, hi - lo), _ratio((mean - lo) * (hi - mean), variance) - 1])
    strays = np.array([far, _ratio(beyond, far * np.sqrt(variance))])
    return BinShape(bins, origin[bins] + means, deviations, beta_with_shape(skewness, kurtosis), rival, strays)
