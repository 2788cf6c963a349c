"""Damped Newton maximisation. Every rule in it is affine invariant, so the covariates' units change nothing.

Convergence needs a tiny Newton decrement *and* a Hessian that has stopped changing. The second tells a maximum from
separation, where the decrement also vanishes but each step divides the Hessian's determinant by about e.

A step can carry a small group's rows far past their maximum while the other rows pay for it, as with a high-risk group
among rare events. The curvature then collapses as it does under separation, but the score does not, so the next step is
absurdly long. Halving it would starve the other parameters; it is damped towards the neutral point's curvature instead.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation import diagnosis
from statsmodels_agg.estimation.forecast import Forecast, can_forecast
from statsmodels_agg.estimation.linalg import FLAT, Cholesky, Spectrum, diagonal_scale
from statsmodels_agg.estimation.quasi_newton import approach, rises
from statsmodels_agg.likelihood.objective import Objective
from statsmodels_agg.likelihood.term import Evaluation

MAX_ITERATIONS = 200
#: Bounds on the decrement, which is the squared distance to the maximum in standard errors: per unit of weight, and
#: outright. The last step is still taken, and squares the error again.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-13, 1e-7
_PILOT_TOLERANCE, _PILOT_ITERATIONS = 5e-4, 12
#: Changes in the Hessian's log-determinant over one step: below the first it has settled, and a fall of the second
#: in several converged steps running is separation.
_SETTLED, _DECAY, _DECAYING_STEPS = 0.05, 0.2, 4
_HALVINGS = 40
#: A step along which the curvature is below this share of the neutral point's is damped rather than halved, by adding
#: these shares of the neutral curvature. The last is about the most that the curvature can be.
_COLLAPSED, _DAMPINGS = 1e-3, 4.0 ** np.arange(-8, 1)
#: So many steps running that are cut to this share mean an edge of the parameter space, and no maximum.
_STALLED_STEPS, _STALLED = 6, 0.01
#: Multiples of the tolerance: one that is far below the weight of a row, and one that approaches it.
_NEGLIGIBLE, _WORTHWHILE = 1e3, 1e5

Maximised = TypeVar("Maximised", bound=Objective)


@dataclass(frozen=True, eq=False)
class Estimate(Generic[Maximised]):
    """Where an optimiser stopped, with the objective's value and derivatives there."""

    objective: Maximised
    theta: FloatArray
    value: float
    score: FloatArray
    hessian: FloatArray
    iterations: int
    converged: bool
    #: Whether a penalty shaped theta, so that it is no maximum: the score is not zero, and the Hessian may be singular.
    penalised: bool = False


Optimiser: TypeAlias = Callable[[Objective, FloatArray], Estimate]


class _Point(NamedTuple):
    theta: FloatArray
    evaluation: Evaluation
    value: float
    feasible: bool


class _Step(NamedTuple):
    """`log_determinant` is NaN unless the objective is concave here; `flat` has a column per flat direction."""

    direction: FloatArray
    decrement: float
    log_determinant: float
    flat: FloatArray | None


@dataclass(frozen=True, eq=False)
class _Problem:
    objective: Objective
    start: FloatArray
    vary: IntArray | slice

    def at(self, theta: FloatArray) -> _Point:
        at = self.objective.evaluate(theta)
        feasible = math.isfinite(at.value) and np.count_nonzero(np.isfinite(at.hessian)) == at.hessian.size
        return _Point(theta, at, at.value, feasible)

    @cached_property
    def finest(self) -> float:
        """The default tolerance, which also judges separation."""
        return min(_RELATIVE_TOLERANCE * self.objective.total_weight, _ABSOLUTE_TOLERANCE)

    @cached_property
    def sketch(self) -> Objective | None:
        return self.objective.sketch()

    @cached_property
    def pilot(self) -> Objective | None:
        """The objective's pilot, if the start has zero slopes."""
        cold = not np.count_nonzero(self.start[self.objective.family.positions("slope")])
        return self.objective.pilot() if cold else None

    @cached_property
    def neutral(self) -> _Point:
        return self.at(self.neutral_theta)

    @property
    def neutral_theta(self) -> FloatArray:
        theta = self.start.copy()
        theta[self.vary] = self.objective.neutral[self.vary]
        return theta

    def is_negligible(self, step: _Step, tolerance: float) -> bool:
        """Whether the step is tiny under the neutral point's curvature too, which spares a wide model a Hessian.

        A step along a separating direction is not: it moves some rows' indices by about one.
        """
        if self.sketch is None or np.isnan(step.log_determinant):
            return False
        information = -self.sketch.evaluate(self.neutral_theta).hessian
        size = float(step.direction @ information @ step.direction)
        return size < _NEGLIGIBLE * tolerance and Cholesky.of(information[self.vary][:, self.vary]) is not None

    def step(self, point: _Point) -> _Step:
        score, information = point.evaluation.score[self.vary], -point.evaluation.hessian[self.vary][:, self.vary]
        direction, log_determinant, flat = np.zeros(point.theta.size), np.nan, None
        if (factor := Cholesky.of(information)) is not None:
            direction[self.vary], log_determinant = factor.solve(score), factor.log_determinant
        else:
            spectrum = Spectrum.of(information)
            direction[self.vary] = spectrum.solve(score)
            if spectrum.flat_directions.size:
                flat = np.zeros((point.theta.size, spectrum.flat_directions.shape[1]))
                flat[self.vary] = spectrum.flat_directions
        return _Step(direction, float(direction.dot(point.evaluation.score)), log_determinant, flat)

    def advance(self, point: _Point, step: _Step) -> tuple[_Point, float] | None:
        """Return a higher point, and the share of the step that it took; NaN if it went another way."""
        move = step.direction
        for halvings in range(_HALVINGS):
            # From a start so far out that curvature misleads, the neutral point is the shortest way back.
            if (halvings == 4 or step.flat is not None) and self.neutral.feasible and self.neutral.value > point.value:
                return self.neutral, np.nan
            if halvings == 4 and self._has_collapsed(step) and (trial := self.damped(point)) is not None:
                return trial, np.nan
            if (trial := self.risen(point, move)) is not None:
                return trial, 0.5**halvings
            move = move / 2
        return None

    def damped(self, point: _Point) -> _Point | None:
        """Take the least damped step that rises (Levenberg-Marquardt), unless it promises next to nothing."""
        score, move = point.evaluation.score, np.zeros(point.theta.size)
        for damping in _DAMPINGS if self.neutral.feasible else ():
            information = -(point.evaluation.hessian + damping * self.neutral.evaluation.hessian)[self.vary][
                :, self.vary
            ]
            move[self.vary] = (Cholesky.of(information) or Spectrum.of(information)).solve(score[self.vary])
            if not move @ score > _WORTHWHILE * self.finest:
                break
            if (trial := self.risen(point, move)) is not None:
                return trial
        return None

    def risen(self, point: _Point, move: FloatArray) -> _Point | None:
        trial = self.at(point.theta + move)
        return trial if trial.feasible and rises(point.evaluation, trial.evaluation, move) else None

    def _has_collapsed(self, step: _Step) -> bool:
        with np.errstate(all="ignore"):
            neutral = -step.direction @ self.neutral.evaluation.hessian @ step.direction
        return not step.decrement > _COLLAPSED * neutral

    def scaled(self, directions: FloatArray) -> FloatArray:
        return directions * diagonal_scale(self.neutral.evaluation.hessian)[:, None]

    def check_rank(self, flat: FloatArray) -> None:
        """Raise if directions that are flat here are flat at the neutral point too."""
        hessian = self.neutral.evaluation.hessian
        scale = diagonal_scale(hessian)
        basis = np.linalg.qr(self.scaled(flat))[0]
        _, sizes, rotation = np.linalg.svd((hessian / scale / scale[:, None] @ basis)[self.vary], full_matrices=False)
        if (aliased := sizes < FLAT**0.5).any():
            raise diagnosis.collinearity(self.objective.family, basis @ rotation[aliased].T)


def newton(
    objective: Maximised,
    start: FloatArray,
    *,
    maxiter: int = MAX_ITERATIONS,
    vary: IntArray | None = None,
    tolerance: float | None = None,
) -> Estimate[Maximised]:
    """Maximise an objective from theta = `start`; a start with zero slopes is first improved on its pilot.

    Parameters
    ----------
    vary : int array, optional
        The positions to maximise over; the rest stay as in `start`.
    tolerance : float, optional
        The decrement at which to take a last step and stop.

    Raises
    ------
    CollinearityError, SeparationError
    """
    problem = _Problem(objective, np.array(start, dtype=float), slice(None) if vary is None else vary)
    tolerance = problem.finest if tolerance is None else tolerance
    point = _first_point(problem, tolerance) if maxiter else problem.at(problem.start)
    previous = _Step(problem.start, np.inf, np.nan, None)
    iteration = decaying = stalled = 0
    share = 1.0
    if maxiter > 2 and tolerance <= problem.finest and problem.pilot is not None and problem.sketch is None:
        point, end = _forecast_steps(problem, problem.pilot, point)
        if end is not None:
            at = end.evaluation
            return Estimate(objective, end.theta, at.value, at.score, at.hessian, 2, True)
    while iteration < maxiter and point.feasible and stalled < _STALLED_STEPS:
        iteration += 1
        step = problem.step(point)
        change = step.log_determinant - previous.log_determinant
        if step.flat is not None and previous.flat is not None:
            problem.check_rank(step.flat)
        if step.decrement < tolerance and (
            abs(change) < _SETTLED * share or (iteration == 1 and problem.is_negligible(step, tolerance))
        ):
            theta, value = point.theta + step.direction, point.value + step.decrement / 2
            hessian = point.evaluation.hessian
            return Estimate(
                objective, theta, value, point.evaluation.score + hessian @ step.direction, hessian, iteration, True
            )
        # The count starts above the tolerance, so that it can end before rounding hides the last gains.
        spent = step.decrement < _NEGLIGIBLE * problem.finest
        decaying = decaying + 1 if spent and (change < -_DECAY * share or step.flat is not None) else 0
        if spent and step.flat is not None and (back := problem.damped(point)) is not None:
            point, previous, share, decaying = back, step, np.nan, 0
            continue
        if decaying >= _DECAYING_STEPS and step.decrement < problem.finest:
            directions = step.direction[:, None] if step.flat is None else step.flat
            raise diagnosis.separation(objective.family, problem.scaled(directions), point.value + step.decrement)
        if (found := problem.advance(point, step)) is None:
            break
        (point, share), previous = found, step
        stalled = stalled + 1 if share < _STALLED else 0
    evaluation = point.evaluation
    return Estimate(objective, point.theta, point.value, evaluation.score, evaluation.hessian, iteration, False)


def _guesses(problem: _Problem, tolerance: float) -> Iterator[FloatArray]:
    """Yield points to start from, best first; any of them may be outside the parameter space."""
    start, pilot = problem.start, problem.pilot
    guesses = [start]
    if pilot is not None:
        theta = _rough_maximum(_Problem(pilot, start, problem.vary))
        # Curves that are in order on the pilot's rows may cross on others; nearer the start they cannot.
        guesses = [theta, (theta + start) / 2, start]
    for guess in guesses:
        if problem.sketch is None:
            yield guess
        elif (closer := approach(problem.objective, problem.sketch, guess, problem.vary, tolerance)) is not None:
            yield closer


def _first_point(problem: _Problem, tolerance: float) -> _Point:
    points = map(problem.at, _guesses(problem, tolerance))
    return next((point for point in points if point.feasible), None) or problem.neutral


def _forecast_steps(problem: _Problem, pilot: Objective, point: _Point) -> tuple[_Point, Forecast | None]:
    """Return the highest point evaluated, and the maximum if two forecast steps are sure to have reached it."""
    usable = point.feasible and can_forecast(problem.objective, pilot)
    first = Forecast.of(pilot, point.theta, point.evaluation, problem.vary) if usable else None
    if first is None or (closer := problem.risen(point, first.theta - point.theta)) is None:
        return point, None
    second = Forecast.of(pilot, closer.theta, closer.evaluation, problem.vary)
    return closer, second if second is not None and second.is_exact(first, problem.vary) else None


def _rough_maximum(problem: _Problem) -> FloatArray:
    """Take a few steps with no diagnosis: a sample may be collinear or separated where the whole is not."""
    tolerance = _PILOT_TOLERANCE * problem.objective.total_weight
    if problem.sketch is not None:
        return next(_guesses(problem, tolerance), problem.start)
    point = _first_point(problem, tolerance)
    for _ in range(_PILOT_ITERATIONS if point.feasible else 0):
        step = problem.step(point)
        if step.decrement < tolerance:
            return point.theta + step.direction
        if (found := problem.advance(point, step)) is None:
            break
        point = found[0]
    return point.theta
