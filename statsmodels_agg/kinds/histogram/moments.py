"""Sums that show how each variable lies inside its own bins, pooled over the outcome.

They add like the counts, and their number grows with the pairs of variables, not with the cells of the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.kinds.histogram.grid import Dimension, Grid

_N_POWERS = 6
#: Beyond this many bins, neighbours share their dependence on the other dimensions.
_MAX_BANDS = 32


@dataclass(frozen=True, eq=False)
class Moments:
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

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.powers + other.powers, self.pairs + other.pairs, self.products + other.products)

    @classmethod
    def zeros(cls, grid: Grid, j: int) -> "Moments":
        return cls(*map(np.zeros, shapes(grid, j)))


def shapes(grid: Grid, j: int) -> list[tuple[int, int]]:
    """Return the shapes of the `Moments` of dimension `j`."""
    size = grid[j].size
    return [(size, _N_POWERS), (size, len(grid.binned)), (n_bands(grid[j]), int(feature_starts(grid)[-1]))]


def add_up(
    grid: Grid,
    values: list[FloatArray],
    bins: list[IntArray],
    weights: FloatArray | None,
    units: IntArray,
    keys: IntArray,
) -> dict[int, Moments]:
    """Return the moments of rows with these `values` and `bins` in each dimension, and in `units` with these `keys`."""
    kernels, n_units = _kernels.load("bins"), keys.shape[1]
    moments, near = {j: Moments.zeros(grid, j) for j in grid.binned}, np.empty((len(grid.binned), units.size))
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


def feature_starts(grid: Grid) -> IntArray:
    """Return the position of each dimension's first feature, then the number of features."""
    return np.cumsum([0, *(d.size if d.categorical else 1 if d.exact else n_bands(d) for d in grid)])


def feature_positions(grid: Grid, dimensions: Sequence[int]) -> IntArray:
    starts = feature_starts(grid)
    return np.array([i for j in dimensions for i in range(starts[j], starts[j + 1])], dtype=np.intp)


def features(grid: Grid, keys: IntArray) -> sparse.csr_array:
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
