"""Mean bias reduction (Firth 1993), whose estimates are finite even under separation.

The estimate solves score + adjustment = 0. For a categorical outcome the adjustment is the score of pseudo-counts: in
each row, level k gains tr(V d2P_k) / 2, with V the inverse of the expected information and d2P_k the Hessian of its
probability. That is Jeffreys' penalty for the binary, multinomial and adjacent-category logits. Otherwise it is the
gradient of nothing (Kosmidis 2014), so the equation is solved by Fisher scoring, with Anderson's acceleration.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import MAX_ITERATIONS, Estimate
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.objective import Derived, Likelihood, Objective
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Evaluation

Total = TypeVar("Total", FloatArray, Evaluation)

_BLOCK_CELLS = 1 << 18
#: The squared length of a step in standard errors at which to stop, outright and per observation.
_TOLERANCE, _ROUNDING = 1e-16, 1e-20
#: The longest step in standard errors that is trusted, the steps that Anderson's method recalls, and the halvings.
_LONGEST, _MEMORY, _HALVINGS = 2.0, 6, 12


def check_reducible(objective: Likelihood, method: str) -> None:
    """Raise unless `reduce_bias` can stand in for this `method` on this objective."""
    if method != "newton":
        raise ValueError(f"bias_reduction has a solver of its own, so leave out method={method!r}.")
    if not objective.term.is_rows:
        raise UnsupportedError(
            "bias_reduction needs exact rows, in a frame or in files. On other data, fit_regularized gives finite "
            "estimates."
        )


def _over_rows(objective: Objective, function: Callable[[Rows], Total]) -> Total:
    assert isinstance(objective, Likelihood)
    family = objective.family
    size = max(64, _BLOCK_CELLS // (len(family.equations) * (family.size + len(family.levels))))
    return ordered_sum(function, (block for block in objective.term.blocks(size) if isinstance(block, Rows)))


@dataclass(frozen=True, eq=False)
class _Smoothed(Derived):
    """The likelihood with a small `share` of each row moved to every level. Its maximum is finite: a place to start."""

    share: float

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        def smoothed(rows: Rows) -> Evaluation:
            shares = self.share + (rows.y[:, None] == np.arange(len(self.family.levels)))
            return rows.at_levels(shares).evaluate_family(self.family, theta, order)

        return _over_rows(self.inner, smoothed)


def _pseudo_counts(family: Family, theta: FloatArray, variance: FloatArray, rows: Rows) -> FloatArray:
    """Return the gain of each level (columns) per unit of each row's weight."""
    thresholds = family.thresholds(theta, rows.x, rows.z, rows.offset).T
    gradients = family.threshold_gradients(theta, rows.x, rows.z, rows.offset)
    spread, logs = gradients @ variance, family.log_derivatives(thresholds)
    counts = np.zeros((len(family.levels), len(rows)))
    for j, gradient in enumerate(gradients):
        covariances = np.einsum("lnp,np->ln", spread, gradient)
        counts += logs.second(covariances)[:, j] + logs.first[:, j] * np.einsum("kln,ln->kn", logs.first, covariances)
    if rows.z is not None and (scales := family.positions("scale")).size:
        # Scale effects make the thresholds themselves curve in theta.
        scale_variance = np.sum(rows.z @ variance[np.ix_(scales, scales)] * rows.z, axis=1)
        curvature = -2 * np.sum(spread[:, :, scales] * rows.z, axis=2) - thresholds * scale_variance
        counts += np.einsum("kjn,jn->kn", logs.first, curvature)
    return (counts * family.shares(thresholds)).T / 2


@dataclass(frozen=True, eq=False)
class _Adjusted:
    """The adjusted score equation at one theta; `unit` is the weight of one observation."""

    objective: Objective
    theta: FloatArray
    unit: float

    @cached_property
    def plain(self) -> Evaluation:
        return self.objective.evaluate(self.theta, 1)

    @cached_property
    def information(self) -> FloatArray:
        def expected(rows: Rows) -> FloatArray:
            matrix = np.zeros((self.theta.size, self.theta.size))
            for family, own in self.objective.family.likelihoods:
                matrix[np.ix_(own, own)] = rows.information(family, self.theta[own])
            return matrix

        return _over_rows(self.objective, expected)

    @cached_property
    def variance(self) -> FloatArray:
        return inverse(self.information)

    def _counts(self, rows: Rows) -> list[FloatArray]:
        return [
            self.unit * _pseudo_counts(family, self.theta[own], self.variance[np.ix_(own, own)], rows)
            for family, own in self.objective.family.likelihoods
        ]

    def _adjustment(self, rows: Rows) -> FloatArray:
        score = np.zeros(self.theta.size)
        with np.errstate(all="ignore"):
            for (family, own), counts in zip(self.objective.family.likelihoods, self._counts(rows), strict=True):
                score[own] = rows.at_levels(counts).evaluate_family(family, self.theta[own], 1).score
        return score

    def squared_scores(self, rows: Rows) -> FloatArray:
        """Return the outer products of the scores of the positive pseudo-counts."""
        matrix = np.zeros((self.theta.size, self.theta.size))
        for (family, own), counts in zip(self.objective.family.likelihoods, self._counts(rows), strict=True):
            for level in rows.at_levels(self.unit * counts.clip(0)).terms:
                scores = level.family_scores(family, self.theta[own])
                matrix[np.ix_(own, own)] += scores.T * level.unit_weights @ scores
        return matrix

    @cached_property
    def step(self) -> FloatArray:
        """Fisher scoring's; NaN outside the parameter space, as where curves cross at a row."""
        if not (np.isfinite(self.plain.value) and np.isfinite(self.variance).all()):
            return np.full(self.theta.size, np.nan)
        return self.variance @ (self.plain.score + _over_rows(self.objective, self._adjustment))

    @cached_property
    def length(self) -> float:
        """The squared length of the step in standard errors."""
        return float(np.nan_to_num(self.step @ self.information @ self.step / self.unit, nan=np.inf, posinf=np.inf))


def reduce_bias(objective: Objective, start: FloatArray, *, unit: float = 1.0, maxiter: int | None = None) -> Estimate:
    """Solve the adjusted score equation; an `Optimiser`. The estimate's Hessian is minus the expected information.

    `unit` is the weight of one observation: 1 for frequency weights, and the mean of sampling weights.
    """
    family, count = objective.family, objective.total_weight / unit
    share = min(0.1, family.size / count / len(family.levels))
    at = partial(_Adjusted, objective, unit=unit)
    recent = [point := at(with_centred_scale()(_Smoothed(objective, share), start).theta)]
    iteration, tolerance = 0, _TOLERANCE + _ROUNDING * count
    while iteration < (MAX_ITERATIONS if maxiter is None else maxiter) and tolerance < point.length < np.inf:
        iteration += 1
        if len(recent) > 1 and (trial := at(_extrapolated(recent))).length < point.length:
            recent = [*recent[-_MEMORY:], point := trial]
        elif (following := _damped(point)) is not None:
            recent = [point, point := following]
        else:
            break
    converged = point.length <= tolerance
    if not converged and maxiter is None:
        crossing = ": the non-parallel curves would cross inside the data" * family.can_cross
        raise EstimationError(
            f"No bias-reduced estimate was found{crossing}. Use fewer {'non-parallel ' * family.can_cross}terms, or "
            "fit_regularized."
        )
    plain, hessian = point.plain, -point.information
    return Estimate(objective, point.theta, plain.value, plain.score, hessian, iteration, converged, penalised=True)


def _extrapolated(recent: list[_Adjusted]) -> FloatArray:
    """Mix the recent points so that their steps cancel as nearly as they can, and take what is left."""
    last = recent[-1]
    moves, changes = np.diff([[point.theta, point.step] for point in recent], axis=0).transpose(1, 0, 2)
    weighted = changes @ last.information
    sizes = np.sqrt(np.sum(weighted * changes, axis=1)) + np.finfo(float).tiny ** 0.25
    gram = weighted @ changes.T / np.outer(sizes, sizes)
    mixture = np.linalg.lstsq(gram, weighted @ last.step / sizes, rcond=1e-10)[0] / sizes
    return last.theta + last.step - mixture @ (moves + changes)


def _damped(point: _Adjusted) -> _Adjusted | None:
    """Halve the scoring step until the next one does not turn far back."""
    share = min(1.0, _LONGEST * np.sqrt(point.theta.size / point.length))
    pull = point.information @ point.step / point.unit
    for halvings in range(_HALVINGS):
        trial = replace(point, theta=point.theta + share * 0.5**halvings * point.step)
        if trial.length < 4 * point.length and pull @ trial.step > -0.5 * point.length:
            return trial
    return None


def pseudo_count_variance(estimate: Estimate, unit: float) -> FloatArray:
    """Return what the pseudo-counts add to a sandwich covariance.

    It vanishes in large samples. Under separation the rows' own residuals are nearly zero, and it is all there is.
    """
    point = _Adjusted(estimate.objective, estimate.theta, unit)
    return point.variance @ _over_rows(estimate.objective, point.squared_scores) @ point.variance
