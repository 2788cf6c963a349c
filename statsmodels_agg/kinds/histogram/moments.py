"""Sums that show how each variable lies inside its own bins, pooled over the outcome.

They add like the counts, and their number grows with the pairs of variables, not with the cells of the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.kinds.histogram.grid import BinGrid, Dimension

_N_POWERS = 6
#: Beyond this many bins, neighbours share their dependence on the other dimensions.
_MAX_BANDS = 32


@dataclass(frozen=True, eq=False)
class BinMoments:
    """Weighted sums for one binned dimension, of the distance d from a bin's `origins` and of c, d within `reach`.

    Attributes
    ----------
    powers : float matrix
        A row per bin: the sums of c^k for k = 1 to 4, that of d - c, and the weight beyond reach.
    pairs : float matrix
        A row per bin: the sums of c times the c of each binned dimension.
    products : float matrix
        A row per band of bins: the sums of c times each of the grid's `features`.
    """

    powers: FloatArray
    pairs: FloatArray
    products: FloatArray

    def __add__(self, other: "BinMoments") -> "BinMoments":
        return BinMoments(self.powers + other.powers, self.pairs + other.pairs, self.products + other.products)

    @classmethod
    def zeros(cls, grid: BinGrid, j: int) -> "BinMoments":
        return cls(*map(np.zeros, shapes(grid, j)))


def shapes(grid: BinGrid, j: int) -> list[tuple[int, int]]:
    """Return the shapes of the `BinMoments` of dimension `j`."""
    size = grid[j].size
    return [(size, _N_POWERS), (size, len(grid.binned)), (n_bands(grid[j]), int(feature_starts(grid)[-1]))]


def add_up(
    grid: BinGrid,
    values: list[FloatArray],
    bins: list[IntArray],
    weights: FloatArray | None,
    units: IntArray,
    keys: IntArray,
) -> dict[int, BinMoments]:
    """Return the moments of rows with these `values` and `bins` in each dimension, and in `units` with these `keys`."""
    kernels, n_units = _kernels.load("bins"), keys.shape[1]
    moments, near = {j: BinMoments.zeros(grid, j) for j in grid.binned}, np.empty((len(grid.binned), units.size))
    for row, (j, sums) in zip(near, moments.items(), strict=True):
        kernels.add_powers(values[j], bins[j], weights, origins(grid[j]), reach(grid[j]), sums.powers, row)
    described = features(grid, keys)
    for own, (j, sums) in enumerate(moments.items()):
        by_unit = np.zeros(n_units)
        kernels.add_products(near, own, bins[j], weights, units, sums.pairs, by_unit)
        layout = (by_unit, band_of(grid[j], keys[j]), np.arange(n_units + 1))
        sums.products[:] = (sparse.csc_array(layout, (n_bands(grid[j]), n_units)).tocsr() @ described).toarray()
    return moments


def origins(dimension: Dimension) -> FloatArray:
    """Return a given, finite edge of each bin; the inner one for the outer bins, which a stray value may stretch."""
    edges = dimension.axes[0].edges
    inner = np.append(edges[1], edges[1:-1])
    return np.where(np.isfinite(inner), inner, 0.0)


def reach(dimension: Dimension) -> float:
    """Return the distance past the inner edges at which a value is so remote that it could swamp its bin's moments."""
    inner = np.unique(dimension.axes[0].edges[1:-1])
    return float(np.ptp(inner) * max(3, 24 / (inner.size - 1))) if inner.size > 1 else np.inf


def n_bands(dimension: Dimension) -> int:
    return min(dimension.size, _MAX_BANDS)


def band_of(dimension: Dimension, bins: IntArray) -> IntArray:
    return bins * n_bands(dimension) // dimension.size


def feature_starts(grid: BinGrid) -> IntArray:
    """Return the position of each dimension's first feature, then the number of features."""
    return np.cumsum([0, *(d.size if d.categorical else 1 if d.exact else n_bands(d) for d in grid)])


def feature_positions(grid: BinGrid, dimensions: Sequence[int]) -> IntArray:
    starts = feature_starts(grid)
    return np.array([i for j in dimensions for i in range(starts[j], starts[j + 1])], dtype=np.intp)


def features(grid: BinGrid, keys: IntArray) -> sparse.csr_array:
    """Describe cells by a dummy for each level and each band of bins, and by each exact number."""
    starts, n = feature_starts(grid), keys.shape[1]
    entries: list[tuple[IntArray | int, FloatArray | float]] = []
    for dimension, start, key in zip(grid, starts, keys, strict=False):
        if dimension.categorical:
            entries.append((start + key, 1.0))
        elif dimension.exact:
            entries.append((start, dimension.lo[key]))
        else:
            entries.append((start + band_of(dimension, key), 1.0))
    columns, numbers = np.empty((n, len(entries)), dtype=np.intp), np.empty((n, len(entries)))
    for i, entry in enumerate(entries):
        columns[:, i], numbers[:, i] = entry
    return sparse.csr_array((numbers.ravel(), columns.ravel(), np.arange(n + 1) * len(entries)), (n, starts[-1]))


@dataclass(frozen=True, eq=False)
class Scatter:
    """The total weight, and the dimensions' means and sums of products about them. A factor's entries are zero."""

    weight: float
    means: FloatArray
    products: FloatArray

    @classmethod
    def of(cls, values: list[FloatArray | None], weights: FloatArray) -> "Scatter":
        numeric = [j for j, own in enumerate(values) if own is not None]
        means, products = np.zeros(len(values)), np.zeros((len(values), len(values)))
        table, weight = np.array([values[j] for j in numeric]).reshape(-1, weights.size), float(weights.sum())
        means[numeric] = table @ weights / weight
        table -= means[numeric, None]
        table *= np.sqrt(weights)
        products[np.ix_(numeric, numeric)] = table @ table.T
        return cls(weight, means, products)

    def __add__(self, other: "Scatter") -> "Scatter":
        gap, share = other.means - self.means, other.weight / (self.weight + other.weight)
        products = self.products + other.products + self.weight * share * np.outer(gap, gap)
        return Scatter(self.weight + other.weight, self.means + share * gap, products)

    def margin(self, dimensions: list[int]) -> "Scatter":
        return Scatter(self.weight, self.means[dimensions], self.products[np.ix_(dimensions, dimensions)])

    def about_zero(self) -> FloatArray:
        return self.products + self.weight * np.outer(self.means, self.means)
