"""Mean bias reduction (Firth 1993), whose estimates are finite even under separation.

The estimate solves score + adjustment = 0. For a categorical outcome the adjustment is the score of pseudo-counts: in
each row, level k gains tr(V d2P_k) / 2, with V the inverse of the expected information and d2P_k the Hessian of its
probability. That is Jeffreys' penalty for the binary, multinomial and adjacent-category logits. Otherwise it is the
gradient of nothing (Kosmidis 2014), so the equation is solved by Fisher scoring, with Anderson's acceleration.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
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
_LONGEST, _MEMORY, _HALVINGS = 2.0, 6, 30
#: The squared length under which a step that does not shrink is stretched.
_CREEPING = 0.05
#: Non-parallel curves may head for a crossing, as where a middle level is absent from a group. After so many steps, a
#: shrinking share of each row at every level holds them apart as a barrier. Curves closer than `_TOUCHING` have met.
_PATIENCE, _FLOORS, _TOUCHING = 50, (1e-3, 1e-5, 1e-7), 1e-2


def check_reducible(objective: Likelihood, method: str) -> None:
    """Raise unless `reduce_bias` can stand in for this `method` on this objective."""
    if method != "newton":
        raise ValueError(f"bias_reduction has a solver of its own, so leave out method={method!r}.")
    if objective.family.known_cuts:
        raise UnsupportedError(
            "bias_reduction adds pseudo-counts to an outcome's levels, and intreg's outcome has none."
        )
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


def level_gains(
    family: Family, thresholds: FloatArray, covariances: Iterable[FloatArray], means: FloatArray | None = None
) -> FloatArray:
    """Return the gain of each level (columns) per unit of each row's weight, when the thresholds are uncertain.

    `covariances` has a matrix for each threshold, and `means` is twice their own bias; all are by equation and row.
    """
    logs, shares = family.log_derivatives(thresholds), family.shares(thresholds)
    counts = np.zeros(shares.shape) if means is None else np.einsum("kjn,jn->kn", logs.first, means)
    for j, own in enumerate(covariances):
        counts += logs.second(own)[:, j] + logs.first[:, j] * np.einsum("kln,ln->kn", logs.first, own)
    return np.where(shares == 0, 0.0, counts * shares / 2).T


def _pseudo_counts(family: Family, theta: FloatArray, variance: FloatArray, rows: Rows) -> FloatArray:
    """Return the `level_gains` that the variance of theta gives."""
    thresholds = family.thresholds(theta, rows.x, rows.z, rows.offset).T
    gradients = family.threshold_gradients(theta, rows.x, rows.z, rows.offset)
    spread, curvature = gradients @ variance, None
    if rows.z is not None and (scales := family.positions("scale")).size:
        # Scale effects make the thresholds themselves curve in theta.
        scale_variance = np.sum(rows.z @ variance[np.ix_(scales, scales)] * rows.z, axis=1)
        curvature = -2 * np.sum(spread[:, :, scales] * rows.z, axis=2) - thresholds * scale_variance
    return level_gains(family, thresholds, (np.einsum("lnp,np->ln", spread, own) for own in gradients), curvature)


@dataclass(frozen=True, eq=False)
class _Adjusted:
    """The adjusted score equation at one theta; `unit` is the weight of one observation."""

    objective: Objective
    theta: FloatArray
    unit: float
    floor: float = 0.0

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
        with np.errstate(all="ignore"):  # far in a tail, where the probability is zero
            return [
                self.unit * _pseudo_counts(family, self.theta[own], self.variance[np.ix_(own, own)], rows)
                for family, own in self.objective.family.likelihoods
            ]

    def _adjustment(self, rows: Rows) -> FloatArray:
        score = np.zeros(self.theta.size)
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
    def _barrier(self) -> Evaluation:
        # The logit's tails pull least.
        family = Family.from_state(self.objective.family.state() | {"link": "logit"})

        def barrier(rows: Rows) -> Evaluation:
            return rows.at_levels(np.full((1, len(family.levels)), self.floor)).evaluate_family(family, self.theta, 2)

        return _over_rows(self.objective, barrier)

    @cached_property
    def metric(self) -> FloatArray:
        """The curvature that steps assume."""
        return self.information - self._barrier.hessian if self.floor else self.information

    @cached_property
    def step(self) -> FloatArray:
        """Fisher scoring's; NaN outside the parameter space, as where curves cross at a row."""
        if not (np.isfinite(self.plain.value) and np.isfinite(self.variance).all()):
            return np.full(self.theta.size, np.nan)
        score = self.plain.score + _over_rows(self.objective, self._adjustment)
        return inverse(self.metric) @ (score + self._barrier.score) if self.floor else self.variance @ score

    @cached_property
    def length(self) -> float:
        """The squared length of the step in standard errors."""
        return float(self.step @ self.metric @ self.step) / self.unit if np.isfinite(self.step).all() else np.inf


def reduce_bias(objective: Objective, start: FloatArray, *, unit: float = 1.0, maxiter: int | None = None) -> Estimate:
    """Solve the adjusted score equation; an `Optimiser`. The estimate's Hessian is minus the expected information.

    `unit` is the weight of one observation: 1 for frequency weights, and the mean of sampling weights.
    """
    family, count = objective.family, objective.total_weight / unit
    share = min(0.1, family.size / count / len(family.levels))
    begin = with_centred_scale()(_Smoothed(objective, share), start).theta
    limit, tolerance = MAX_ITERATIONS if maxiter is None else maxiter, _TOLERANCE + _ROUNDING * count
    first = _Adjusted(objective, begin, unit)
    point, iterations = _solve(first, min(limit, _PATIENCE) if family.can_cross else limit, tolerance)
    if family.can_cross and point.length > tolerance and iterations < limit:
        point, tolerance = first, max(tolerance, _FLOORS[-1] ** 2 * 100 * count)
        for floor in _FLOORS:
            point, more = _solve(replace(point, floor=floor), limit - iterations, max(tolerance, floor**2))
            iterations += more
    converged = point.length <= tolerance
    if not converged and maxiter is None:
        raise EstimationError(
            f"No bias-reduced estimate was found in {iterations} iterations. Use fewer terms, or fit_regularized."
        )
    plain, hessian = point.plain, -point.information
    return Estimate(objective, point.theta, plain.value, plain.score, hessian, iterations, converged, penalised=True)


def touching(objective: Objective, theta: FloatArray) -> list[str]:
    """Return the levels whose two curves meet at some row."""
    family = objective.family

    def count(rows: Rows) -> FloatArray:
        return (np.diff(family.thresholds(theta, rows.x, rows.z, rows.offset)) < _TOUCHING).sum(axis=0, dtype=float)

    return [family.levels[k + 1] for k in np.flatnonzero(_over_rows(objective, count))] if family.can_cross else []


def _solve(point: _Adjusted, limit: int, tolerance: float) -> tuple[_Adjusted, int]:
    recent, iteration = [point], 0
    while iteration < limit and tolerance < point.length < np.inf:
        iteration += 1
        if (following := _extrapolated(recent)) is not None:
            recent = [*recent[-_MEMORY:], point := following]
        elif (following := _searched(point)) is not None:
            recent = [point, point := following]
        else:
            break
    return point, iteration


def _extrapolated(recent: list[_Adjusted]) -> _Adjusted | None:
    """Mix the recent points so that their steps cancel as nearly as they can; None if that is no gain."""
    last = recent[-1]
    if len(recent) < 2:
        return None
    moves, changes = np.diff([[point.theta, point.step] for point in recent], axis=0).transpose(1, 0, 2)
    weighted = changes @ last.metric
    sizes = np.sqrt(np.abs(np.sum(weighted * changes, axis=1))) + np.finfo(float).tiny ** 0.25
    gram = weighted @ changes.T / np.outer(sizes, sizes)
    mixture = np.linalg.lstsq(gram, weighted @ last.step / sizes, rcond=1e-10)[0] / sizes
    move = last.step - mixture @ (moves + changes)
    # A move against the score heads for a place where the steps are merely short.
    if move @ last.metric @ last.step <= 0:
        return None
    trial = replace(last, theta=last.theta + move)
    return trial if trial.length < last.length else None


def _searched(point: _Adjusted) -> _Adjusted | None:
    """Halve the scoring step until the next one does not turn far back, or double it while the next is as long."""
    pull = point.metric @ point.step / point.unit / point.length
    share, best = min(1.0, _LONGEST * np.sqrt(point.theta.size / point.length)), None
    for attempt in range(_HALVINGS):
        trial = replace(point, theta=point.theta + share * point.step)
        if trial.length < 4 * point.length and pull @ trial.step > -0.5:
            if pull @ trial.step < 0.8 or trial.length > _CREEPING or (attempt and best is None):
                return trial
            share, best = 2 * share, trial
        elif best is None:
            share /= 2
        else:
            break
    return best


def pseudo_count_variance(estimate: Estimate, unit: float) -> FloatArray:
    """Return what the pseudo-counts add to a sandwich covariance.

    It vanishes in large samples. Under separation the rows' own residuals are nearly zero, and it is all there is.
    """
    point = _Adjusted(estimate.objective, estimate.theta, unit)
    return point.variance @ _over_rows(estimate.objective, point.squared_scores) @ point.variance
