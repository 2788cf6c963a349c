"""Newton steps on many rows, with a sample of them forecasting how the score and Hessian change along each step.

From the pilot's maximum, plain Newton makes three passes: two to reach the maximum, and one for the Hessian there. The
change in the pilot's derivatives over a step is within a few percent of the change in the whole's. Adding it makes the
first step land tens of times closer, and carries the Hessian of the second pass over the short way that is left.
"""

from typing import NamedTuple

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.linalg import Cholesky
from statsmodels_agg.likelihood.objective import Likelihood, Objective
from statsmodels_agg.likelihood.term import Evaluation

#: The most error that a forecast may be expected to leave in a covariance, as a share of its two standard errors.
#: A standard error is off by under half of that, which is about what Newton's own tolerance allows.
_ERROR = 1e-6
#: The most by which the second step may change a covariance, and the first forecast may have missed one, likewise.
_SHORT, _MISSED = 1e-3, 0.05
#: The four passes over the pilot, and the factorisations, must cost far less than a pass over the whole.
_ROWS_PER_PILOT_ROW, _ROWS_PER_ENTRY = 24, 10


class Forecast(NamedTuple):
    """Where a step ends, and the derivatives expected there.

    Attributes
    ----------
    own, sampled : float array
        The Hessians of the objective and of its pilot where the step starts.
    decrement : float
        The squared length of the step in standard errors.
    """

    theta: FloatArray
    evaluation: Evaluation
    own: FloatArray
    sampled: FloatArray
    decrement: float

    @classmethod
    def of(cls, pilot: Objective, theta: FloatArray, here: Evaluation, vary: IntArray | slice) -> "Forecast | None":
        """Step from theta, where the objective is `here`; None unless it is concave at both ends."""
        if (step := _newton_step(here.score, here.hessian, vary)) is None:
            return None
        before, after = pilot.evaluate(theta), pilot.evaluate(theta + step)
        if not np.isfinite(before.value + after.value):
            return None
        score = here.score + after.score - before.score + (here.hessian - before.hessian) @ step
        hessian = here.hessian + (after.hessian - before.hessian)
        if (rest := _newton_step(score, hessian, vary)) is None:
            return None
        decrement = float(step @ here.score)
        there = Evaluation(here.value + decrement / 2, score + hessian @ rest, hessian)
        return cls(theta + step + rest, there, here.hessian, before.hessian, decrement)

    def is_exact(self, previous: "Forecast", vary: IntArray | slice) -> bool:
        """Whether the Hessian is as good as a pass would give, judging by the pilot's error over the step before.

        Under separation it never is, since each step then changes some variance severalfold.
        """
        if (factor := Cholesky.of(-self.own[vary][:, vary])) is None:
            return False
        covariance = factor.inverse()
        scaled = covariance / np.sqrt(covariance.diagonal())

        def effect(change: FloatArray) -> float:
            return float(np.abs(scaled.T @ change[vary][:, vary] @ scaled).max())

        foreseen = self.sampled - previous.sampled
        missed, last, now = map(
            effect, (self.own - previous.own - foreseen, foreseen, self.evaluation.hessian - self.own)
        )
        if not (now < _SHORT and missed < _MISSED and last > 0 and previous.decrement > 0):
            return False
        # The error shrinks with the step, which is measured in both ways lest one of them overlook some rows.
        return missed * max(now / last, abs(self.decrement / previous.decrement) ** 0.5) < _ERROR


def can_forecast(objective: Objective, pilot: Objective) -> bool:
    """Whether the pilot is a sample of the objective's rows, and small enough for forecasts to save time."""
    if not (isinstance(pilot, Likelihood) and isinstance(objective, Likelihood) and objective.term.is_rows):
        return False
    least = max(_ROWS_PER_PILOT_ROW * pilot.term.unit_weights.size, _ROWS_PER_ENTRY * objective.family.size**2)
    return objective.total_weight >= least


def _newton_step(score: FloatArray, hessian: FloatArray, vary: IntArray | slice) -> FloatArray | None:
    if (factor := Cholesky.of(-hessian[vary][:, vary])) is None:
        return None
    step = np.zeros(score.size)
    step[vary] = factor.solve(score[vary])
    return step
