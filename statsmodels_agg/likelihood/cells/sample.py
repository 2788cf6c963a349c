"""The kept rows, and what every correction of them shares."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import Law
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Sum, Term

_BLOCK_CELLS = 1 << 16
NO_UNITS = (
    "Moment cells do not hold separate observations, which resampling, cross-validation and per-row figures need. "
    "Fit the rows for those; cov_type='HC0' works from the cells."
)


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
class KeptSample:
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

    def take(self, rows: IntArray | slice) -> "KeptSample":
        return KeptSample(self.y[rows], self.basis[rows], self.weights[rows], self.squares[rows], self.chances[rows])

    @property
    def error_weights(self) -> FloatArray:
        """The factors on the remainders whose squares add up to the sampling variance of their total."""
        return self.weights * np.sqrt(1 - self.chances)


def score_slices(n_rows: int, n_params: int) -> list[slice]:
    """Cut rows into blocks whose scores stay in the cache."""
    return slices(n_rows, max(512, _BLOCK_CELLS // n_params)) if n_rows else []


def row_scores(family: Family, theta: FloatArray, rows: Rows) -> FloatArray:
    """Return the unweighted scores, a row per row."""
    blocks = [scores for scores, _ in Likelihood(family, rows).score_blocks(theta)]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def outer_scores(family: Family, theta: FloatArray, term: Term) -> FloatArray:
    """Return the weighted sum of the outer products of the units' scores; the weights may be negative."""
    products = (scores.T * weights @ scores for scores, weights in Likelihood(family, term).score_blocks(theta))
    return sum(products, np.zeros((family.size, family.size)))


@dataclass(frozen=True, eq=False)
class Corrected(Term):
    """A weighted sample plus a correction.

    Attributes
    ----------
    sample, squares
        The kept rows as the model sees them, and their `KeptSample.squares`.
    uncertain : KeptSample
        Those that stand for other rows too.
    """

    coding: Coding
    sample: Rows
    squares: FloatArray
    uncertain: KeptSample

    @abstractmethod
    def score_error(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return the covariance of the score's difference from that of all the rows."""

    @abstractmethod
    def score_variance(self, family: Family, theta: FloatArray) -> FloatArray:
        """Return the sum over all observations of the outer products of their weighted scores."""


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
