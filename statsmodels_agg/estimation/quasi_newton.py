"""Steps without the Hessian, for models so wide that it costs many times the score.

They only bring Newton's method close: it still decides whether the fit has converged, and diagnoses it if not.
"""

from typing import NamedTuple

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.linalg import Cholesky
from statsmodels_agg.likelihood.objective import Objective
from statsmodels_agg.likelihood.term import Evaluation

_ITERATIONS, _HALVINGS = 30, 6
#: After a step whose decrement per unit of weight is above this, the curvature is out of date.
_FAR = 0.05
#: Shares of the value: its rounding error, and its jump where a quadrature changes its number of nodes.
_ROUNDING, _QUADRATURE = 1e-11, 1e-6


class _Secant(NamedTuple):
    """A step, and the fall in the score over it."""

    step: FloatArray
    fall: FloatArray


def approach(
    objective: Objective, sketch: Objective, theta: FloatArray, vary: IntArray | slice, tolerance: float
) -> FloatArray | None:
    """Take BFGS steps, preconditioned by the Hessian of `sketch`, until the decrement should be below `tolerance`.

    Return the last point, however the steps ended; None if `theta` is outside the parameter space.
    """
    here = objective.evaluate(theta, 1)
    if not np.isfinite(here.value):
        return None
    far, previous = _FAR * objective.total_weight, np.inf
    for _ in range(_ITERATIONS):
        if previous > far:
            factor, secants = _information(sketch, theta, vary), list[_Secant]()
            if factor is None and sketch is not objective:
                sketch, factor = objective, _information(objective, theta, vary)
        if factor is None:
            break
        direction = np.zeros(theta.size)
        direction[vary] = _solve(factor, secants, here.score[vary])
        decrement = float(direction @ here.score)
        shrinkage = min(1.0, 10 * decrement / previous) if secants else 1.0
        if decrement * shrinkage < tolerance:
            return theta + direction
        if (found := _search(objective, theta, here, direction)) is None:
            break
        step, there = found
        secant = _Secant(step[vary], (here.score - there.score)[vary])
        if secant.step @ secant.fall > 0:
            secants.append(secant)
        theta, here, previous = theta + step, there, float(step @ here.score)
    return theta


def rises(here: Evaluation, there: Evaluation, step: FloatArray) -> bool:
    """Whether a step gains enough. The scores judge a change that is too small for the values to show."""
    gain, slope, size = there.value - here.value, float(step.dot(here.score)), abs(here.value)
    if gain >= 1e-4 * slope - _ROUNDING * size:
        return True
    return bool(gain > -_QUADRATURE * size and abs(step @ there.score) < slope / 2)


def _information(objective: Objective, theta: FloatArray, vary: IntArray | slice) -> Cholesky | None:
    """Factorise minus the Hessian, if it is positive definite."""
    return Cholesky.of(-objective.evaluate(theta).hessian[vary][:, vary])


def _solve(factor: Cholesky, secants: list[_Secant], score: FloatArray) -> FloatArray:
    """Apply the inverse of the information after a BFGS update for each secant."""
    if not secants:
        return factor.solve(score)
    step, fall = secants[-1]
    share = step @ score / (step @ fall)
    direction = _solve(factor, secants[:-1], score - share * fall)
    return direction + (share - fall @ direction / (step @ fall)) * step


def _search(
    objective: Objective, theta: FloatArray, here: Evaluation, step: FloatArray
) -> tuple[FloatArray, Evaluation] | None:
    for _ in range(_HALVINGS):
        there = objective.evaluate(theta + step, 1)
        if rises(here, there, step):
            return step, there
        step = step / 2
    return None
