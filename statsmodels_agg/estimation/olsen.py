"""The parameters in which the likelihood of an interval regression is concave, known as Olsen's.

In beta / sigma and 1 / sigma, each standardised limit is linear, as the thresholds of an ordered model are. Newton's
method then needs no good start, and sees separation and a sigma that is not identified as it does in those models.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation import diagnosis
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.families import ParameterMap
from statsmodels_agg.likelihood.objective import Derived, Objective
from statsmodels_agg.likelihood.term import Evaluation

#: Multiples of the outcome's spread. A search that fails with sigma outside these was on its way to zero or infinity.
_VANISHING, _DIVERGING = 1e-5, 50.0


@dataclass(frozen=True, eq=False)
class _Concave(Derived):
    """An objective in h = unit / sigma and (beta - origin) * h. The origin keeps the intercept apart from h."""

    origin: FloatArray

    @cached_property
    def sigma(self) -> int:
        return int(self.family.positions("sigma")[0])

    @cached_property
    def linear(self) -> IntArray:
        return self.family.positions("intercept", "slope", "shift")

    @property
    def neutral(self) -> FloatArray:
        return self.working(self.inner.neutral)

    def working(self, theta: FloatArray) -> FloatArray:
        point, h = theta.copy(), self.family.unit / theta[self.sigma]
        point[self.linear], point[self.sigma] = (theta - self.origin)[self.linear] * h, h
        return point

    def plain(self, point: FloatArray) -> FloatArray:
        theta, h = point.copy(), point[self.sigma]
        theta[self.linear], theta[self.sigma] = (self.origin + point / h)[self.linear], self.family.unit / h
        return theta

    def jacobian(self, point: FloatArray) -> FloatArray:
        """Return the derivatives of `plain`."""
        jacobian, h = np.eye(point.size), point[self.sigma]
        jacobian[self.linear, self.linear], jacobian[self.linear, self.sigma] = 1 / h, -point[self.linear] / h**2
        jacobian[self.sigma, self.sigma] = -self.family.unit / h**2
        return jacobian

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        if not (h := theta[self.sigma]) > 0:
            return Evaluation.zeros(theta.size, order, -np.inf)
        at = self.inner.evaluate(self.plain(theta), order)
        if not order or not np.isfinite(at.value):
            return at
        at = at.pulled(ParameterMap(self.jacobian(theta), theta.size))
        if order >= 2:
            moving = np.append(self.linear, self.sigma)
            at.hessian[moving, self.sigma] -= at.score[moving] / h
            at.hessian[self.sigma, moving] -= at.score[moving] / h
        return at


def maximise_concave(optimiser: Optimiser, objective: Objective, start: FloatArray) -> Estimate:
    """Run an optimiser in Olsen's parameters, and return its estimate in theta."""
    concave = _Concave(objective, objective.neutral)
    if not start[concave.sigma] > 0:
        raise ValueError("start_params needs a positive sigma.")
    found = optimiser(concave, concave.working(start))
    theta, ratio = concave.plain(found.theta), 1 / found.theta[concave.sigma]
    if found.converged:
        # At a maximum the score is zero, so the Hessian carries over without another pass.
        back = ParameterMap(np.linalg.inv(concave.jacobian(found.theta)), theta.size)
        at = Evaluation(found.value, found.score, found.hessian).pulled(back)
    elif ratio < _VANISHING:
        raise diagnosis.vanishing_sigma(np.inf)
    elif ratio > _DIVERGING:
        raise diagnosis.diverging_sigma(found.value)
    else:
        at = objective.evaluate(theta)
    return replace(found, objective=objective, theta=theta, score=at.score, hessian=at.hessian)
