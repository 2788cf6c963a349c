"""The correction from the count, mean and covariance of each cell."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law
from statsmodels_agg.likelihood.cells.sample import (
    Corrected,
    Points,
    outer_scores,
    row_scores,
    score_slices,
)
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Sum

#: Derivatives in x are central differences over this share of a cell's spread, so every law on rows serves cells too.
_STEP = 0.1
#: A variance below this share of the sums that it came from is rounding.
_ROUNDING = 1e-12
#: The share of the way from a cell's mean to a crossing of the curves at which an unseen row is assumed to stop.
_NEAREST = 0.98
_EIGEN_ENTRIES = 1 << 14


@dataclass(frozen=True, eq=False)
class CellMoments:
    """For each cell its outcome level, its weight, and the mean and covariance of the basis."""

    y: IntArray
    weights: FloatArray
    means: FloatArray
    covariances: FloatArray

    @classmethod
    def from_sums(cls, y: IntArray, sums: FloatArray, origin: FloatArray) -> "CellMoments":
        """Convert the lower triangles of the cells' weighted sums of (basis - origin)(basis - origin)'."""
        weights = sums[:, 0, 0].copy()
        products = (np.tril(sums) + np.tril(sums, -1).swapaxes(1, 2)) / weights[:, None, None]
        means = products[:, 0]
        covariances = products - means[:, :, None] * means[:, None]
        varies = covariances.diagonal(0, 1, 2) > _ROUNDING * products.diagonal(0, 1, 2)
        return cls(y, weights, means + origin, covariances * varies[:, :, None] * varies[:, None])

    def mapped(self, matrix: FloatArray) -> "CellMoments":
        """Return the moments of ``basis @ matrix``."""
        return replace(self, means=self.means @ matrix, covariances=matrix.T @ self.covariances @ matrix)

    def correction(self, basis: FloatArray, weights: FloatArray, cells: IntArray) -> Points:
        """Return points around the means whose first two moments are the cells' less those of a sample from them."""
        deviations = basis - self.means[cells]
        deviations[:, 0] = 1
        sampled = group_products(deviations, weights, cells, self.y.size)

        def block_points(block: slice) -> Points:
            moments = CellMoments(self.y[block], self.weights[block], self.means[block], self.covariances[block])
            return moments._points(sampled[block])

        blocks = slices(self.y.size, max(1, _EIGEN_ENTRIES // basis.shape[1] ** 2))
        return Points(*map(np.concatenate, zip(*ordered_map(block_points, blocks), strict=True)))

    def _points(self, sampled: FloatArray) -> Points:
        """`sampled` holds the sample's sums of products about each mean, with a 1 in the first place."""
        scales = np.sqrt(np.abs(self.covariances.diagonal(0, 1, 2)))[:, :, None]
        inverse = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        variances, vectors = np.linalg.eigh(inverse * self.covariances * inverse.swapaxes(1, 2))
        real = (variances > _ROUNDING)[:, None]
        spreads = np.sqrt(np.where(real, variances[:, None], 1.0))
        roots, whitening = scales * vectors * spreads * real, inverse * vectors / spreads * real

        # Along the eigenvectors of the whitened difference, each direction needs just one pair of points.
        excess = self.weights[:, None, None] * real * np.eye(self.means.shape[1])
        second, rotation = np.linalg.eigh(excess - whitening.swapaxes(1, 2) @ sampled @ whitening)
        first = -(sampled[:, :1] @ whitening @ rotation)[:, 0]
        steps = _STEP * (roots @ rotation).swapaxes(1, 2)

        even, odd = second / (2 * _STEP**2), first / (2 * _STEP)
        middle = self.weights - sampled[:, 0, 0] - 2 * even.sum(axis=1)
        signed = np.column_stack([middle, even + odd, even - odd])
        points = self.means[:, None] + np.concatenate([np.zeros_like(steps[:, :1]), steps, -steps], axis=1)
        used = signed != 0
        return Points(np.repeat(self.y, used.sum(axis=1)), points[used], signed[used])


def group_products(x: FloatArray, weights: FloatArray, groups: IntArray, count: int) -> FloatArray:
    """Return each group's weighted sum of the outer products of its rows."""
    ordered = (x * np.sqrt(weights)[:, None])[np.argsort(groups, kind="stable")]
    products = np.empty((count, x.shape[1], x.shape[1]))
    for group, (start, stop) in enumerate(pairwise(np.r_[0, np.cumsum(np.bincount(groups, minlength=count))])):
        products[group] = ordered[start:stop].T @ ordered[start:stop]
    return products


@dataclass(frozen=True, eq=False)
class CellTerm(Corrected):
    """A sample corrected by the moments of cells.

    Attributes
    ----------
    cells : int array
        The cell of each uncertain row.
    correction, squared_correction : Rows
        From `CellMoments.correction` under the weights, and under the squares.
    """

    cells: IntArray
    moments: CellMoments
    correction: Rows
    squared_correction: Rows

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        pieces = [rows.evaluate(law, coefficients, order) for rows in (self.sample, self.correction) if len(rows)]
        return sum(pieces[1:], pieces[0])

    def score_variance(self, family: Family, theta: FloatArray) -> FloatArray:
        return outer_scores(family, theta, Sum((self.sample.reweighted(self.squares), self.squared_correction)))

    def score_error(self, family: Family, theta: FloatArray) -> FloatArray:
        def scores(y: IntArray, basis: FloatArray) -> FloatArray:
            return row_scores(family, theta, self.coding.rows(y, basis))

        error = np.zeros((family.size, family.size))
        at_means = scores(self.moments.y, self.moments.means)
        draw = self.uncertain
        for points, all_cells in (
            (Points(draw.y, draw.basis, draw.error_weights), self.cells),
            *self._unseen(family, theta),
        ):
            for block in score_slices(all_cells.size, family.size):
                y, basis, cells = points.y[block], points.basis[block], all_cells[block]
                means = self.moments.means[cells]
                step = _STEP * (basis - means)
                around = scores(y, means - step), at_means[cells], scores(y, means + step)
                remainders = scores(y, basis) - _extrapolate(*around)
                remainders *= points.weights[block, None]
                error += remainders.T @ remainders
        return error

    def _unseen(self, family: Family, theta: FloatArray) -> list[tuple[Points, IntArray]]:
        """Return the row of each cell that may lie nearest to where non-parallel curves cross.

        Its score grows as one over the gap between its cuts, so a single such row that the sample missed can outweigh
        all the remainders that it saw.
        """
        if not (family.can_cross and family.is_likelihood):
            return []
        cells = np.flatnonzero((self.moments.y > 0) & (self.moments.y < len(family.equations)))
        y, means = self.moments.y[cells], self.moments.means[cells]
        slopes = np.diff(theta[family.slope_positions], axis=0)
        directions = (slopes @ self.coding.x.T)[y - 1]
        gaps = (np.diff(family.cuts(theta)) + slopes @ family.centre)[y - 1] - np.sum(directions * means, 1)
        towards = np.einsum("cij,cj->ci", self.moments.covariances[cells], directions)
        spreads = np.sqrt(np.maximum(np.sum(towards * directions, axis=1), 1e-300))
        unit = float(np.median(self.uncertain.weights * self.uncertain.chances)) if self.cells.size else 1.0
        counts = np.maximum(self.moments.weights[cells] / unit, 1.0)
        reach = np.minimum(spreads * np.sqrt(np.minimum(counts - 1, 2 * np.log(counts) + 2)), _NEAREST * gaps)
        return [(Points(y, means + towards * (reach / spreads**2)[:, None], np.full(y.size, unit)), cells)]


def _extrapolate(before: FloatArray, at: FloatArray, after: FloatArray) -> FloatArray:
    """Return at 1 the parabola through these values at -_STEP, 0 and _STEP."""
    even, odd = 0.5 / _STEP**2, 0.5 / _STEP
    return (even - odd) * before + (1 - 2 * even) * at + (even + odd) * after
