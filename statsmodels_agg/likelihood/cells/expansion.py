"""The correction for nominal outcomes: the exact value, score and Hessian of all the rows at the pilot's estimate.

With three or more levels a row's probability depends on several indices, and no small set of cells is narrow in all of
them. The expansion in the coefficients is the limit in which each row is its own cell.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import Family, Multinomial, Nominal, OneVsRest
from statsmodels_agg.families.laws import Law, SoftmaxLaw
from statsmodels_agg.likelihood.cells.sample import (
    Coding,
    Corrected,
    KeptSample,
    Points,
    outer_scores,
    row_scores,
    score_slices,
)
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation

NOMINAL_FAMILIES: dict[str, type[Multinomial | OneVsRest]] = {cls.key: cls for cls in (Multinomial, OneVsRest)}

_STEP = 1e-3
_LARGEST_INDEX = 600.0


def basis_family(key: str, n_levels: int, centre: FloatArray) -> Nominal:
    """Return the nominal family whose covariates are the columns of a basis; the first entry of `centre` is 0."""
    return NOMINAL_FAMILIES[key](tuple(map(str, range(centre.size))), tuple(map(str, range(n_levels))), centre, 0)


def lift(own_centre: FloatArray, matrix: FloatArray, centre: FloatArray) -> FloatArray:
    """Return the map from the coefficients of ``basis @ matrix - centre`` to those of ``basis - own_centre``."""
    result = matrix[: own_centre.size].copy()
    result[0] += own_centre @ result - centre
    return result


@dataclass(frozen=True, eq=False)
class Expansion:
    """Totals over rows at one `theta` of a `basis_family`: the derivatives, and the outer products of the scores.

    With an offset, the basis's last column is that and has no coefficient.
    """

    family: Nominal
    offset: bool
    theta: FloatArray
    totals: Evaluation
    outer: FloatArray

    @classmethod
    def of(cls, family: Nominal, theta: FloatArray, rows: Rows, squared: Rows) -> "Expansion":
        """Take the derivatives over `rows`, and the outer products over `squared`."""
        totals = Likelihood(family, rows).evaluate(theta) if len(rows) else Evaluation.zeros(family.size, 2)
        outer = squared.squared_scores(family, theta) if len(squared) else np.zeros_like(totals.hessian)
        return cls(family, rows.offset is not None, theta, totals, outer)

    def __add__(self, other: "Expansion") -> "Expansion":
        return replace(self, totals=self.totals + other.totals, outer=self.outer + other.outer)

    @cached_property
    def coding(self) -> Coding:
        width = self.family.centre.size
        return Coding(np.eye(width + self.offset, width), None, self.offset)

    def less(self, draw: KeptSample) -> "Expansion":
        """Return the totals less a sample's estimates of them."""
        rows = self.coding.rows(draw.y, draw.basis, -draw.weights)
        sample = Expansion.of(self.family, self.theta, rows, rows.reweighted(draw.squares))
        return replace(self, totals=self.totals + sample.totals, outer=self.outer - sample.outer)

    def known_totals(self, basis: FloatArray, linear: Points) -> tuple[FloatArray, FloatArray]:
        """Return functions of the covariates at the rows of `basis`, and their totals over this expansion's rows.

        They are each column alone, times each probability and times each derivative of one. `linear` must have the
        same weight and sums at each level as those rows.
        """
        family, rows = self.family, self.coding.rows(np.zeros(len(basis), dtype=np.int32), basis)
        count, width = len(family.equations), family.centre.size
        x, points = (rows.x - family.centre).T, linear.basis[:, :width] - family.centre
        shares = _shares(family, self.theta, x, rows.offset)
        k, m = np.triu_indices(count) if family.is_likelihood else np.diag_indices(count)
        factors = np.vstack([np.ones(len(basis)), shares, shares[k] * ((k == m)[:, None] - shares[m])])
        observed = (linear.y == np.arange(len(family.levels))[:, None]) * linear.weights @ points
        expected = observed[-count:] - self.totals.score.reshape(count, width)
        slopes = -self.totals.hessian.reshape(count, width, count, width)[k, 0, m]
        return (factors[:, None] * x).reshape(-1, len(basis)).T, np.vstack(
            [observed.sum(axis=0), expected, slopes]
        ).ravel()

    def stacked_lift(self, matrix: FloatArray, centre: FloatArray) -> FloatArray:
        """Return `lift` for all the equations at once."""
        return np.kron(np.eye(len(self.family.equations)), lift(self.family.centre, matrix, centre))

    def mapped(self, matrix: FloatArray) -> "Expansion":
        """Return the expansion in the basis ``basis @ matrix``, which spans this one."""
        matrix = matrix[: self.family.centre.size, : matrix.shape[1] - self.offset]
        centre = np.r_[0.0, (np.r_[1.0, self.family.centre[1:]] @ matrix)[1:]]
        chain = self.stacked_lift(matrix, centre)
        totals = Evaluation(self.totals.value, self.totals.score @ chain, chain.T @ self.totals.hessian @ chain)
        family = basis_family(self.family.key, len(self.family.levels), centre)
        return Expansion(family, self.offset, np.linalg.pinv(chain) @ self.theta, totals, chain.T @ self.outer @ chain)


def _shares(family: Nominal, theta: FloatArray, x: FloatArray, offset: FloatArray | None) -> FloatArray:
    """Return the probability in each equation, from centred covariates; both have a column per row."""
    index = theta.reshape(len(family.equations), -1) @ x + (0.0 if offset is None else offset)
    odds = np.exp(np.minimum(index, _LARGEST_INDEX))
    return odds / (1 + (odds.sum(axis=0) if family.is_likelihood else odds))


@dataclass(frozen=True, eq=False)
class ExpansionTerm(Corrected):
    """A sample corrected by `difference`, from `Expansion.less`. It serves the expansion's family alone."""

    difference: Expansion

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        difference, totals = self.difference, self.difference.totals
        if isinstance(law, SoftmaxLaw):
            chain, block, value = difference.stacked_lift(self.coding.x, law.centre), slice(None), totals.value
        else:
            # One level against the rest, whose cut is a negative intercept. The parts share the constant equally.
            chain = lift(difference.family.centre, self.coding.x, law.centre)
            first = int(law.classes.argmax()) * len(chain)
            block, value = slice(first, first + len(chain)), totals.value / law.classes.size
            chain = np.column_stack([chain, -np.eye(len(chain), 1)])
        step, score = chain @ coefficients - difference.theta[block], totals.score[block]
        hessian = totals.hessian[block, block]
        change, sample = hessian @ step, self.sample.evaluate(law, coefficients, order)
        return Evaluation(
            sample.value + value + float((score + change / 2) @ step),
            sample.score + (score + change) @ chain if order >= 1 else sample.score,
            sample.hessian + chain.T @ hessian @ chain if order >= 2 else sample.hessian,
        )

    def score_variance(self, family: Family, theta: FloatArray) -> FloatArray:
        chain = self.difference.stacked_lift(self.coding.x, family.centre)
        sampled = outer_scores(family, theta, self.sample.reweighted(self.squares))
        return sampled + chain.T @ self.difference.outer @ chain

    def score_error(self, family: Family, theta: FloatArray) -> FloatArray:
        full, pilot = self.difference.family, self.difference.theta
        chain = self.difference.stacked_lift(self.coding.x, family.centre)
        step = chain @ theta - pilot
        error = np.zeros((full.size, full.size))
        for block in score_slices(self.uncertain.y.size, full.size):
            draw = self.uncertain.take(block)
            rows = self.difference.coding.rows(draw.y, draw.basis)
            start, near, end = (row_scores(full, pilot + share * step, rows) for share in (0, _STEP, 1))
            remainders = (end - start - (near - start) / _STEP) * draw.error_weights[:, None]
            error += remainders.T @ remainders
        return chain.T @ error @ chain
