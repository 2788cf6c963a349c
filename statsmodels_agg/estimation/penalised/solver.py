"""Penalised fits of any objective by proximal Newton steps, one alpha after another.

The quadratic left by one alpha predicts the solution at the next, so most points of a path cost one pass.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.estimation.penalised import wide
from statsmodels_agg.estimation.penalised.problem import PenalisedProblem, Quadratic
from statsmodels_agg.estimation.penalised.step import ElasticNet, proximal_target
from statsmodels_agg.likelihood.objective import Likelihood, Objective

MAX_ITERATIONS = 200
#: Bounds on the squared error of the linear index, relative to the objective: for one fit, and along a path.
FIT_TOLERANCE, PATH_TOLERANCE = 1e-17, 1e-12
_PILOT_TOLERANCE, _PILOT_ITERATIONS = 1e-5, 20
#: A last step is taken unchecked only if its own squared length is below this many times the root of the tolerance.
_TRUSTED = 10.0
#: Under separation the loss nears zero, but its rounding error does not.
_LEAST_SIZE = 1e-4
_VALUE_NOISE, _HALVINGS = 1e-11, 40
#: No alpha zeroes a ridge, so its path starts where the penalty is this many times the data's curvature.
_RIDGE_START = 100.0


@dataclass(frozen=True)
class StoppingRule:
    tolerance: float = FIT_TOLERANCE
    maxiter: int = MAX_ITERATIONS


@dataclass(frozen=True, eq=False)
class Solution:
    """Theta at one alpha, with the unpenalised objective's `value` there."""

    alpha: float
    theta: FloatArray
    value: float
    iterations: int
    converged: bool

    def as_estimate(self, objective: Objective) -> Estimate:
        """Add the unpenalised derivatives, at the cost of a pass."""
        at = objective.evaluate(self.theta)
        return Estimate(
            objective, self.theta, at.value, at.score, at.hessian, self.iterations, self.converged, penalised=True
        )


def null_theta(problem: PenalisedProblem, start: FloatArray) -> FloatArray:
    """Fit the free parameters with the penalised ones at zero; `start` has no slopes.

    A penalised fit exists whenever this one does, so this is where separation and collinearity are raised.
    """
    if wide.is_wide(problem):
        part, inside = wide.restricted(problem, wide.columns_with(problem, problem.weights.free))
        theta, inside = start.copy(), inside[: start.size]
        theta[inside] = _fit_free(part, start[inside])
        return theta
    return _fit_free(problem, start)


def _fit_free(problem: PenalisedProblem, start: FloatArray) -> FloatArray:
    family, free = problem.family, problem.weights.free[: start.size]
    if family.ordered and problem.penalty.departures:
        assert isinstance(problem.objective, Likelihood)
        tied, theta = family.with_free(free[family.slope_positions[0]] & family.free, start)
        return tied.with_free(family.free, newton(Likelihood(tied, problem.objective.term), theta).theta)[1]
    return newton(problem.objective, start, vary=np.flatnonzero(free)).theta if free.any() else start


def alpha_range(problem: PenalisedProblem, null: FloatArray, spreads: FloatArray, ratio: float) -> tuple[float, float]:
    """Return the alpha at which the first coefficient enters, and one at which even the last is `ratio` from free.

    Columns of equal spread give glmnet's range. Otherwise it is wider, so that it reaches the column of least spread.
    """
    weights = problem.weights
    penalised = ~weights.free
    lasso, ridge, spreads = weights.lasso[penalised], weights.ridge[penalised], spreads[problem.columns[penalised]]
    pull = np.abs(problem.gradient(problem.objective.evaluate(null, 1)))[penalised]
    # A logit's curvature is at most a quarter of the column's variance.
    curvature = spreads**2 / 4
    typical_pull = max((pull / spreads).max(), 1e-8) * spreads
    with np.errstate(divide="ignore"):
        lowest = ratio * np.minimum(typical_pull / lasso, curvature / ridge).min()
    if not lasso.any():
        return _RIDGE_START * float((curvature / ridge).max()), float(lowest)
    # The margin keeps rounding from letting the first coefficient in.
    return max(float((pull / lasso).max()) * (1 + 1e-9), 2 * float(lowest)), float(lowest)


def solve_path(
    problem: PenalisedProblem, alphas: Iterable[float], start: FloatArray, stopping: StoppingRule
) -> Iterator[Solution]:
    """Yield the solution at each alpha, each started from the one before and the first from theta = `start`."""
    if wide.is_wide(problem) and problem.weights.lasso.any():
        return _screened_path(problem, alphas, start, stopping)
    if wide.is_wide(problem) and (rotation := wide.Rotation.of(problem)) is not None:
        path = _plain_path(rotation.smaller, alphas, rotation.reduce(start), stopping)
        return (replace(solution, theta=rotation.restore(solution.theta)) for solution in path)
    return _plain_path(problem, alphas, start, stopping)


def solve(
    problem: PenalisedProblem, alpha: float, null: FloatArray, guess: FloatArray | None, stopping: StoppingRule
) -> Solution:
    """Solve at one alpha, from `guess` or else the solution on the pilot, unless `null` is a better start."""
    if guess is None and (pilot := problem.objective.pilot()) is not None:
        rough = PenalisedProblem(pilot, problem.penalty, pilot.total_weight)
        guess = solve(rough, alpha, null, None, StoppingRule(_PILOT_TOLERANCE, _PILOT_ITERATIONS)).theta
    better = guess is not None and _total(problem, alpha, guess) < _total(problem, alpha, null)
    return next(solve_path(problem, [alpha], guess if guess is not None and better else null, stopping))


def _total(problem: PenalisedProblem, alpha: float, theta: FloatArray) -> float:
    loss = problem.objective.evaluate(theta, 0).value / -problem.total_weight
    return loss + alpha * problem.weights.value(problem.coefficients(theta))


def _expand_start(problem: PenalisedProblem, coefficients: FloatArray) -> Quadratic:
    if (local := problem.expand(coefficients)) is None:
        raise EstimationError("The likelihood is not finite at the starting values; check the offset's size.")
    return local


def _plain_path(
    problem: PenalisedProblem, alphas: Iterable[float], start: FloatArray, stopping: StoppingRule
) -> Iterator[Solution]:
    local = _expand_start(problem, problem.coefficients(start))
    for alpha in alphas:
        local, iterations, converged = _minimise(problem, problem.weights.times(alpha), local, stopping)
        yield Solution(
            alpha, problem.theta(local.coefficients), -local.loss * problem.total_weight, iterations, converged
        )


@serial_blas()
def _minimise(
    problem: PenalisedProblem, penalty: ElasticNet, local: Quadratic, stopping: StoppingRule
) -> tuple[Quadratic, int, bool]:
    previous = np.nan
    for iteration in range(1, stopping.maxiter + 1):
        here = local.coefficients
        size = local.loss + penalty.value(here) + _LEAST_SIZE
        target = proximal_target(here, local.gradient, local.curvature, penalty, 1e-2 * stopping.tolerance * size)
        step = target - here
        length = float(step @ (local.curvature @ step + penalty.ridge * step)) / size
        # Convergence is quadratic, so the step after this one can be foreseen from the last two.
        foreseen = length * (length / previous) ** 2 if length < _TRUSTED * stopping.tolerance**0.5 else np.inf
        if length <= stopping.tolerance or foreseen <= stopping.tolerance:
            return local.moved(target), iteration, True
        following, share = _advance(problem, penalty, local, target, length * size)
        if following is None:
            return local, iteration, False
        local, previous = following, length if share == 1 else np.nan
    return local, stopping.maxiter, False


def _advance(
    problem: PenalisedProblem, penalty: ElasticNet, local: Quadratic, target: FloatArray, gain: float
) -> tuple[Quadratic | None, float]:
    """Halve the step until the penalised loss falls; return the new quadratic and the share of the step taken."""
    total = local.loss + penalty.value(local.coefficients)
    ceiling = total + _VALUE_NOISE * (total + _LEAST_SIZE)
    for share in 0.5 ** np.arange(_HALVINGS):
        trial = target + (1 - share) * (local.coefficients - target)
        if (following := problem.expand(trial, ceiling - 1e-4 * share * gain - penalty.value(trial))) is not None:
            return following, share
    return None, 0.0


def _screened_path(
    problem: PenalisedProblem, alphas: Iterable[float], start: FloatArray, stopping: StoppingRule
) -> Iterator[Solution]:
    """Solve in a working set of columns, and enlarge it until the full gradient shows that no other would enter."""
    coefficients, lasso = problem.coefficients(start), problem.weights.lasso
    gradient = problem.gradient(problem.objective.evaluate(start, 1))
    for alpha in alphas:
        keep = wide.columns_with(problem, (coefficients != 0) | (lasso == 0))
        iterations, entering = 0, True
        while entering:
            keep = keep | wide.likeliest_columns(problem, np.abs(gradient) / alpha, keep)
            part, inside = wide.restricted(problem, keep)
            local = _expand_start(part, coefficients[inside])
            local, count, converged = _minimise(part, part.weights.times(alpha), local, stopping)
            coefficients[inside], iterations = local.coefficients, iterations + count
            theta = problem.theta(coefficients)
            evaluation = problem.objective.evaluate(theta, 1)
            gradient = problem.gradient(evaluation)
            entering = converged and bool((np.abs(gradient) > alpha * lasso)[~inside].any())
        yield Solution(alpha, theta, evaluation.value, iterations, converged)
