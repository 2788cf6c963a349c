"""Sums that show how each variable lies inside its own bins, pooled over the outcome and the other variables.

They add like the counts, and their number grows with the bins of one variable, not with the cells of the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.histogram.grid import Dimension, Grid

#: The columns of `Moments.powers`.
N_POWERS = 6
#: Beyond this many bins, neighbours share their dependence on the other dimensions.
_MAX_BANDS = 32


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted sums for one binned dimension, of the distance d from a bin's `origins` and of c, d within `reach`.

    Attributes
    ----------
    powers : float matrix
        A row per bin: the sums of d, d^2, d^3, c and c^2, and the weight beyond reach.
    products : float matrix
        A row per band of bins: the sums of c times each of the grid's `features`.
    """

    powers: FloatArray
    products: FloatArray

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.powers + other.powers, self.products + other.products)

    @classmethod
    def of(
        cls, grid: Grid, j: int, values: FloatArray, bins: IntArray, weights: FloatArray | None, units: "Units"
    ) -> "Moments":
        """Add up the rows' `values` in dimension `j`."""
        dimension, n_units = grid[j], units.keys.shape[1]
        powers, by_unit = np.zeros((dimension.size, N_POWERS)), np.zeros(n_units)
        _kernels.load("bins").add_powers(
            values, bins, weights, origins(dimension), reach(dimension), units.of_rows, powers, by_unit
        )
        bands = band_of(dimension, units.keys[j])
        by_band = sparse.csc_array((by_unit, bands, np.arange(n_units + 1)), (n_bands(dimension), n_units))
        return cls(powers, (by_band @ units.features).toarray())


@dataclass(frozen=True, eq=False)
class Units:
    """The unit of each row of a chunk, and the units' keys and `features`."""

    of_rows: IntArray
    keys: IntArray
    features: sparse.csr_array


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
    return np.cumsum([0, *(d.size if d.categorical else 1 if d.exact else 2 for d in grid)])


def feature_positions(grid: Grid, dimensions: Sequence[int]) -> IntArray:
    starts = feature_starts(grid)
    return np.array([i for j in dimensions for i in range(starts[j], starts[j + 1])], dtype=np.intp)


def features(grid: Grid, keys: IntArray) -> sparse.csr_array:
    """Describe cells by a dummy per level, each exact number, and the rank of each bin with its square.

    None of these changes when histograms are added.
    """
    starts, n = feature_starts(grid), keys.shape[1]
    entries: list[tuple[IntArray | int, FloatArray | float]] = []
    for dimension, start, key in zip(grid, starts, keys, strict=False):
        if dimension.categorical:
            entries.append((start + key, 1.0))
        elif dimension.exact:
            entries.append((start, dimension.lo[key]))
        else:
            rank = (2 * key + 1) / dimension.size - 1
            entries += [(start, rank), (start + 1, rank**2)]
    columns, numbers = np.empty((n, len(entries)), dtype=np.intp), np.empty((n, len(entries)))
    for i, entry in enumerate(entries):
        columns[:, i], numbers[:, i] = entry
    return sparse.csr_array((numbers.ravel(), columns.ravel(), np.arange(n + 1) * len(entries)), (n, starts[-1]))
