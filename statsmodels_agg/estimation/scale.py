"""Scale effects whose covariates lie far from zero, such as a year.

Moving gamma then multiplies every slope and cut by exp(c'gamma), with c the covariates' centre, so the maximum lies in
a curved valley along which Newton's method crawls. In the parameters of the model in ``z - c`` the valley is straight.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, listing
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.estimation.olsen import maximise_concave
from statsmodels_agg.families import Family, ParameterMap
from statsmodels_agg.likelihood.objective import Derived, Objective
from statsmodels_agg.likelihood.term import Evaluation

#: Beyond this c'gamma, the squares of the slopes leave the range of a float.
_LARGEST_EXPONENT = 300.0


@dataclass(frozen=True, eq=False)
class ScaleCentring:
    """The change to the centred model's parameters.

    `centre` is c at gamma's positions. `location` is the power of exp(c'gamma) on each parameter: 1 for slopes and
    cuts, or where the cuts are known, -1 for sigma alone.
    """

    centre: FloatArray
    location: FloatArray

    @classmethod
    def of(cls, family: Family) -> "ScaleCentring | None":
        if not any(family.scale_centre):
            return None
        centre, location = np.zeros(family.size), np.full(family.size, float(not family.known_cuts))
        location[family.positions("sigma")] = -1.0
        centre[family.positions("scale")], location[family.positions("scale")] = family.scale_centre, 0.0
        return cls(centre, location)

    def factors(self, theta: FloatArray) -> FloatArray:
        """Return the plain theta divided by the centred one, from either: gamma is the same in both."""
        return np.exp(self.location * np.clip(self.centre @ theta, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def jacobian(self, theta: FloatArray) -> FloatArray:
        """Return the derivatives of the plain `theta` in the centred one."""
        return np.diag(self.factors(theta)) + np.outer(self.location * theta, self.centre)

    def derivatives(self, theta: FloatArray, plain: Evaluation) -> Evaluation:
        """Restate an evaluation at the plain `theta` in the centred parameters."""
        if not plain.score.size or not np.isfinite(plain.value):
            return plain
        linear = plain.pulled(ParameterMap(self.jacobian(theta), theta.size))
        if not plain.hessian.size:
            return linear
        pull = self.location * plain.score
        bend = np.outer(pull * self.factors(theta) + (self.location * pull @ theta) * self.centre / 2, self.centre)
        return replace(linear, hessian=linear.hessian + bend + bend.T)


@dataclass(frozen=True, eq=False)
class _Centred(Derived):
    """An objective as a function of the centred theta."""

    centring: ScaleCentring

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        if abs(self.centring.centre @ theta) >= _LARGEST_EXPONENT:
            return Evaluation.zeros(theta.size, order, -np.inf)
        plain = theta * self.centring.factors(theta)
        return self.centring.derivatives(plain, self.inner.evaluate(plain, order))


def with_centred_scale(optimiser: Optimiser = newton) -> Optimiser:
    """Return an optimiser that solves the centred problem, where a family has a `scale_centre`.

    Where the cuts are known, it also works in the parameters of `estimation.olsen`.
    """

    def maximise(objective: Objective, start: FloatArray) -> Estimate:
        family = objective.family
        inner = partial(maximise_concave, optimiser) if family.known_cuts else optimiser
        if (centring := ScaleCentring.of(family)) is None:
            return inner(objective, start)
        centred = inner(_Centred(objective, centring), start / centring.factors(start))
        if abs(centring.centre @ centred.theta) > 0.9 * _LARGEST_EXPONENT:
            far = listing(family.names[i] for i in np.flatnonzero(centring.centre))
            raise EstimationError(f"The covariate of {far} lies too far from zero. Wrap it in center().")
        theta = centred.theta * centring.factors(centred.theta)
        plain = objective.evaluate(theta)
        return replace(centred, objective=objective, theta=theta, score=plain.score, hessian=plain.hessian)

    return maximise
