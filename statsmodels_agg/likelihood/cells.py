"""The log-likelihood of all the rows, estimated from a sample of them and exact totals.

Write each row's log-probability as a quadratic approximation plus a remainder. The approximations add up exactly from
totals that one pass collects, and the sample estimates the sum of the small remainders without bias. So the objective
is the weighted sample plus a *correction*: the approximation's total less the sample's estimate of it. The spread of
the sampled remainders gives the error of the score.

Here the approximation is in x, about the mean of each cell; `cells_expansion` has the one in the coefficients.

A *basis* is a matrix of columns, the first of them all ones, from which a `Coding` computes a model's covariates.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from statsmodels_agg._threads import ordered_map, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.likelihood.families import Cumulative, Family
from statsmodels_agg.likelihood.laws import Law
from statsmodels_agg.likelihood.objective import Evaluation, Objective, Sum, Term
from statsmodels_agg.likelihood.rows import Rows

#: Derivatives in x are central differences over this share of a cell's spread, so every law on rows serves cells too.
_STEP = 0.1
#: A variance below this share of the sums that it came from is rounding.
_ROUNDING = 1e-12
#: The share of the way from a cell's mean to a crossing of the curves at which an unseen row is assumed to stop.
_NEAREST = 0.98
_BLOCK_CELLS, _EIGEN_ENTRIES = 1 << 16, 1 << 14


class Points(NamedTuple):
    """Rows of a basis with their levels and weights, which may be negative."""

    y: IntArray
    basis: FloatArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class Coding:
    """The matrices that take a basis to a model's x and z. An offset is the basis's last column."""

    x: FloatArray
    z: FloatArray | None = None
    offset: bool = False

    @cached_property
    def _run(self) -> slice | None:
        """The columns of the basis that x is, if it is a plain run of them."""
        width, count = self.x.shape
        first = int(self.x[:, :1].argmax()) if count else 0
        return slice(first, first + count) if np.array_equal(self.x, np.eye(width, count, -first)) else None

    def rows(self, y: IntArray, basis: FloatArray, weights: FloatArray | None = None) -> Rows:
        x = basis @ self.x if self._run is None else basis[:, self._run]
        offset = np.ascontiguousarray(basis[:, -1]) if self.offset else None
        return Rows(y, x, weights, offset, None if self.z is None else basis @ self.z)


@dataclass(frozen=True, eq=False)
class Moments:
    """For each cell its outcome level, its weight, and the mean and covariance of the basis."""

    y: IntArray
    weights: FloatArray
    means: FloatArray
    covariances: FloatArray

    @classmethod
    def from_sums(cls, y: IntArray, sums: FloatArray, origin: FloatArray) -> "Moments":
        """Convert the lower triangles of the cells' weighted sums of (basis - origin)(basis - origin)'."""
        weights = sums[:, 0, 0].copy()
        products = (np.tril(sums) + np.tril(sums, -1).swapaxes(1, 2)) / weights[:, None, None]
        means = products[:, 0]
        covariances = products - means[:, :, None] * means[:, None]
        varies = covariances.diagonal(0, 1, 2) > _ROUNDING * products.diagonal(0, 1, 2)
        return cls(y, weights, means + origin, covariances * varies[:, :, None] * varies[:, None])

    def mapped(self, matrix: FloatArray) -> "Moments":
        """Return the moments of ``basis @ matrix``."""
        return replace(self, means=self.means @ matrix, covariances=matrix.T @ self.covariances @ matrix)

    def correction(self, basis: FloatArray, weights: FloatArray, cells: IntArray) -> Points:
        """Return points around the means whose first two moments are the cells' less those of a sample from them."""
        deviations = basis - self.means[cells]
        deviations[:, 0] = 1
        sampled = group_products(deviations, weights, cells, self.y.size)

        def block_points(block: slice) -> Points:
            moments = Moments(self.y[block], self.weights[block], self.means[block], self.covariances[block])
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
class Draw:
    """The kept rows of a basis.

    Attributes
    ----------
    weights, squares : float array
        Each row's weight in the likelihood, and in the variance of the score, divided by its chance.
    chances : float array
        The probability with which it was kept. Rows with a chance of 1 are in no cell and no total.
    """

    y: IntArray
    basis: FloatArray
    weights: FloatArray
    squares: FloatArray
    chances: FloatArray

    def take(self, rows: IntArray | slice) -> "Draw":
        return Draw(self.y[rows], self.basis[rows], self.weights[rows], self.squares[rows], self.chances[rows])

    @property
    def error_weights(self) -> FloatArray:
        """The factors on the remainders whose squares add up to the sampling variance of their total."""
        return self.weights * np.sqrt(1 - self.chances)


def score_slices(n_rows: int, n_params: int) -> list[slice]:
    """Cut rows into blocks whose scores stay in the cache."""
    return slices(n_rows, max(512, _BLOCK_CELLS // n_params)) if n_rows else []


def row_scores(family: Family, theta: FloatArray, rows: Rows) -> FloatArray:
    """Return the unweighted scores, a row per row."""
    blocks = [scores for scores, _ in Objective(family, rows).score_blocks(theta)]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def outer_scores(family: Family, theta: FloatArray, term: Term) -> FloatArray:
    """Return the weighted sum of the outer products of the units' scores; the weights may be negative."""
    products = (scores.T * weights @ scores for scores, weights in Objective(family, term).score_blocks(theta))
    return sum(products, np.zeros((family.size, family.size)))


@dataclass(frozen=True, eq=False)
class Corrected(Term):
    """A weighted sample plus a correction.

    Attributes
    ----------
    sample, squares
        The kept rows as the model sees them, and their `Draw.squares`.
    uncertain : Draw
        Those that stand for other rows too.
    """

    coding: Coding
    sample: Rows
    squares: FloatArray
    uncertain: Draw

    @abstractmethod
    def score_error(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return the covariance of the score's difference from that of all the rows."""

    @abstractmethod
    def score_variance(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return the sum over all observations of the outer products of their weighted scores."""


@dataclass(frozen=True, eq=False)
class CellTerm(Corrected):
    """A sample corrected by the moments of cells.

    Attributes
    ----------
    cells : int array
        The cell of each uncertain row.
    correction, squared_correction : Rows
        From `Moments.correction` under the weights, and under the squares.
    """

    cells: IntArray
    moments: Moments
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
        if not (isinstance(family, Cumulative) and family.free.any() and family.is_likelihood):
            return []
        cells = np.flatnonzero((self.moments.y > 0) & (self.moments.y < len(family.equations)))
        y, means = self.moments.y[cells], self.moments.means[cells]
        slopes = np.diff(theta[family.slope_positions], axis=0)
        directions = (slopes @ self.coding.x.T)[y - 1]
        gaps = (np.diff(theta[family.positions("cut")]) + slopes @ family.centre)[y - 1] - np.sum(directions * means, 1)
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


@dataclass(frozen=True, eq=False)
class Pool(Term):
    """The corrected samples of separate sets of rows, and the exact `weight` of all those rows."""

    parts: tuple[Corrected, ...]
    weight: float
    constant: float = 0.0

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        pieces = [part.evaluate(law, coefficients, order) for part in self.parts]
        total = sum(pieces[1:], pieces[0])
        # A point with a negative weight and no probability would otherwise count as infinitely good.
        return total if np.isfinite(total.value) else replace(total, value=-np.inf)

    def evaluate_family(self, family: Family, theta: FloatArray, order: int) -> Evaluation:
        total = super().evaluate_family(family, theta, order)
        return replace(total, value=total.value + self.constant)

    @property
    def total_weight(self) -> float:
        return self.weight

    def pilot(self, n_params: int) -> Term:
        # The samples alone are concave, which a corrected objective need not be far from its maximum.
        return Sum(tuple(part.sample for part in self.parts))

    def score_error(self, family: Family, theta: FloatArray) -> FloatArray:
        return sum((part.score_error(family, theta) for part in self.parts), np.zeros((family.size, family.size)))

    def score_variance(self, family: Family, theta: FloatArray) -> FloatArray:
        return sum((part.score_variance(family, theta) for part in self.parts), np.zeros((family.size, family.size)))

    @staticmethod
    def _no_units() -> UnsupportedError:
        return UnsupportedError(NO_UNITS)


NO_UNITS = (
    "Moment cells do not hold separate observations, which resampling, cross-validation and per-row figures need. "
    "Fit the rows for those; cov_type='HC0' works from the cells."
)
