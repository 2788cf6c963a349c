"""The first stage: an ordered probit of a bracket on the other covariates.

The model is h(x) = features'gamma + e, with e standard normal and h increasing. Its cuts are h at the knots, so it
estimates the variable's margin and its dependence on the other covariates together.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.families import Cumulative
from statsmodels_agg.families.laws import LINKS, IntervalLaw, Law
from statsmodels_agg.kinds.binning import Margin, truncated_normal_rule
from statsmodels_agg.kinds.brackets.features import Features
from statsmodels_agg.kinds.brackets.knots import Knots
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation, Term

#: The cut that stands for an open end.
_FAR = 1e4
#: Newton stops at this decrement per row, and then takes one more step.
_TOLERANCE = 1e-9
_SCORE_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class Conditional:
    """A variable's density given a row's *location*: its normal score is (location + e) / scale."""

    margin: Margin
    scale: float

    def rule(self, bracket: Bracket, location: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
        """Return the points and shares, of shape (size, n), of a Gauss rule for each row's law in its bracket."""
        location = location.clip(*self._reach)
        a, b = (self.scale * self.margin.score(limit) - location for limit in (bracket.lo, bracket.hi))
        z, shares = truncated_normal_rule(a, b, size)
        z += location
        z /= self.scale
        points = self.margin.quantile(z)
        return np.minimum(np.maximum(points, bracket.lo, out=points), bracket.hi, out=points), shares

    def mean(self, bracket: Bracket, location: FloatArray) -> FloatArray:
        return np.einsum("qi,qi->i", *self.rule(bracket, location, 3))

    @property
    def _reach(self) -> tuple[float, float]:
        """The bounds on a location. A group that lies wholly in an outer bracket does not show how far out it is."""
        spread, (first, last) = np.sqrt(self.scale**2 - 1), self.scale * self.margin.scores[[0, -1]]
        return min(first - 1, -3 * spread), max(last + 1, 3 * spread)


@dataclass(frozen=True, eq=False)
class Limits(Term):
    """The likelihood of brackets whose limits may span several knots, or lie between two.

    Rows whose limits fall on the same two pieces form a class of an ordinary `IntervalLaw`, with a lower and an upper
    cut of its own. A limit's fraction of its piece is a column with a slope per cut.

    Attributes
    ----------
    expansion, constants
        The coefficients of `law` are ``expansion @ (gamma, cuts) + constants``.
    penalty : float matrix
        Half the variance of the location is subtracted, which is one row's worth of prior: a covariate that sorts
        some rows perfectly into a bracket then still has a finite coefficient.
    """

    rows: Rows
    law: IntervalLaw
    expansion: FloatArray
    constants: FloatArray
    penalty: FloatArray

    @classmethod
    def of(
        cls, positions: FloatArray, knots: Knots, x: FloatArray, correlation: FloatArray, weights: FloatArray | None
    ) -> "Limits":
        """Build the term from `Knots.positions`, and the features x with their correlation."""
        p, n_knots, closed = x.shape[1], knots.edges.size, np.isfinite(positions)
        pieces = np.floor(positions.clip(-1, n_knots))
        fractions = np.where(closed, positions, pieces) - pieces
        pairs, classes = np.unique((pieces[0] + 1) * (n_knots + 2) + pieces[1] + 1, return_inverse=True)
        ends = np.column_stack(np.divmod(pairs.astype(int), n_knots + 2)).ravel()
        n_free = 2 * bool(fractions.any())
        # Rows of `unit` are the lower tail, the knots, and the upper tail twice over.
        unit = np.eye(n_knots + 3, p + n_knots, p - 1) * (np.arange(p + n_knots) >= p)
        by_cut = np.zeros((ends.size, 1 + n_free, p + n_knots))
        by_cut[:, 0] = unit[ends]
        if n_free:
            by_cut[np.arange(ends.size), 1 + np.arange(ends.size) % 2] = unit[ends] - unit[ends + 1]
            x = np.column_stack([x, fractions.T[knots.codes]])
        far = np.zeros(by_cut.shape[:2])
        far[:, 0] = _FAR * np.select([ends == 0, ends > n_knots], [-1.0, 1.0])
        levels, free = np.arange(ends.size + 1, dtype=np.int32), np.arange(p + n_free) >= p
        return cls(
            Rows((2 * classes + 1).astype(np.int32)[knots.codes], x, weights),
            IntervalLaw(LINKS.index("probit"), levels, free, 0, np.zeros(p + n_free)),
            np.vstack([np.eye(p, p + n_knots), by_cut.reshape(-1, p + n_knots)]),
            np.concatenate([np.zeros(p), far.ravel()]),
            np.pad(correlation, (0, n_knots)),
        )

    @property
    def unit_weights(self) -> FloatArray:
        return self.rows.unit_weights

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        inner = self.rows.evaluate(self.law, self.expansion @ coefficients + self.constants, 2)
        pull = self.penalty @ coefficients
        hessian = self.expansion.T @ inner.hessian @ self.expansion - self.penalty
        return Evaluation(inner.value - float(pull @ coefficients) / 2, inner.score @ self.expansion - pull, hessian)

    def projected_scores(self, coefficients: FloatArray, rows: slice, directions: FloatArray) -> FloatArray:
        """Return these rows' unweighted scores times `directions`."""
        inner, directions = self.expansion @ coefficients + self.constants, self.expansion @ directions
        blocks = self.rows.take(rows).blocks(max(256, _SCORE_CELLS // inner.size))
        return np.concatenate([block.scores(self.law, inner) @ directions for block in blocks])

    def pilot(self, n_params: int) -> "Limits | None":
        rows = self.rows.pilot(n_params)
        return None if rows is None else replace(self, rows=rows)


@dataclass(frozen=True, eq=False)
class Regression:
    """A fitted first stage.

    Attributes
    ----------
    theta : float array
        gamma, which is zero for the features that the chosen model leaves out, then the cuts.
    covariance : float matrix
        The inverse information of theta.
    choice : str
        The key of the chosen model in `Features.candidates`.
    """

    knots: Knots
    term: Limits
    theta: FloatArray
    covariance: FloatArray
    choice: str

    @property
    def gamma(self) -> FloatArray:
        return self.theta[: -self.knots.edges.size]

    @property
    def cuts(self) -> FloatArray:
        return self.theta[-self.knots.edges.size :]

    @property
    def x(self) -> FloatArray:
        return self.term.rows.x[:, : self.gamma.size]

    @cached_property
    def location(self) -> FloatArray:
        return self.x @ self.gamma

    @property
    def classes(self) -> IntArray:
        return self.term.rows.y // 2

    @property
    def scale(self) -> float:
        """The standard deviation of h(x) over all rows."""
        return float(np.sqrt(1 + self.theta @ self.term.penalty @ self.theta))

    def density(self, cuts: FloatArray | None = None) -> Conditional:
        return Conditional(self.knots.margin((self.cuts if cuts is None else cuts) / self.scale), self.scale)


def regress(name: str, knots: Knots, features: Features, x: FloatArray, weights: FloatArray | None) -> Regression:
    """Fit the first stage on all the features, and keep the candidate model with the best BIC."""
    n_knots, p = knots.edges.size, x.shape[1]
    labels = tuple(map(str, range(p + n_knots + 1)))
    family = Cumulative(labels[:p], labels[p:], np.zeros(p), np.zeros(p, dtype=bool), "probit")
    theta = np.concatenate([np.zeros(p), knots.rough_scores()])
    scores = theta[p:]
    # Limits between knots are placed by the margin, so they are placed again once it is better known.
    for _ in range(2):
        term = Limits.of(knots.positions(knots.margin(scores)), knots, x, features.correlation, weights)
        estimate = _maximise(name, Likelihood(family, term), theta, n_knots)
        theta = estimate.theta
        scores = theta[p:] / np.sqrt(1 + theta @ term.penalty @ theta)
        if not term.law.free.any():
            break
    fits = {
        choice: _restrict(estimate, np.append(kept, np.ones(n_knots, dtype=bool)))
        for choice, kept in features.candidates().items()
    }
    choice = min(fits, key=lambda key: fits[key][0] if (np.diff(fits[key][1][p:]) > 0).all() else np.inf)
    return Regression(knots, term, *fits[choice][1:], choice)


def _maximise(name: str, objective: Likelihood, start: FloatArray, n_knots: int) -> Estimate:
    try:
        estimate = newton(objective, start, tolerance=_TOLERANCE * objective.term.total_weight)
    except EstimationError:
        estimate = None
    if estimate is None or not estimate.converged or (np.diff(estimate.theta[-n_knots:]) <= 0).any():
        raise UnsupportedError(
            f"The brackets of {name!r} do not determine its distribution. Give closed brackets with "
            "within='uniform', or use the brackets as a factor."
        )
    return estimate


def _restrict(estimate: Estimate, kept: BoolArray) -> tuple[float, FloatArray, FloatArray]:
    """Return the BIC, theta and covariance with the other coefficients at zero, from the likelihood's curvature.

    That needs no further pass, and is accurate for every model that comes close to winning.
    """
    information, covariance = -estimate.hessian, np.zeros_like(estimate.hessian)
    covariance[np.ix_(kept, kept)] = inverse(information[kept][:, kept])
    theta = covariance @ information @ estimate.theta
    step = theta - estimate.theta
    return step @ information @ step + kept.sum() * np.log(1 + estimate.objective.term.total_weight), theta, covariance
