"""The posterior of any objective, in coordinates where it is close to a standard normal.

A sampler's *position* u gives v = mode + root @ u, and v is theta with each cut after the first replaced by the log
of its gap from the one before. The family must be centred at the covariates' means, where the cuts are then ordered.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.bayes.prior import Prior
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.likelihood.objective import Objective, QuadraticPenalty

#: A prior's share of the posterior's precision, and its pull in posterior standard deviations.
_NOTICEABLE_SHARE, _NOTICEABLE_SHIFT = 0.1, 0.5


def approximate_mode(objective: Objective, start: FloatArray, prior: Prior) -> Estimate:
    """Maximise under the prior's normal stand-in, which works under separation and collinearity too.

    The estimate carries the value and derivatives of the objective alone.
    """
    mode = newton(QuadraticPenalty(objective, *prior.normal), start)
    at = objective.evaluate(mode.theta)
    return Estimate(
        objective, mode.theta, at.value, at.score, at.hessian, mode.iterations, mode.converged, penalised=True
    )


@dataclass(frozen=True, eq=False)
class Posterior:
    """The density that the sampler explores, around the `mode` from `approximate_mode`."""

    mode: Estimate
    prior: Prior

    @cached_property
    def _cuts(self) -> IntArray:
        """The positions of the cuts, if they must increase."""
        family = self.mode.objective.family
        return family.positions("cut") if family.cumulative else family.positions()

    @cached_property
    def covariance(self) -> FloatArray:
        """That of theta under the normal approximation."""
        covariance = inverse(self.prior.normal[1] - self.mode.hessian)
        if not np.isfinite(covariance).all() or (np.diff(self.mode.theta[self._cuts]) <= 0).any():
            raise EstimationError(
                "The posterior has no clear peak with ordered cuts from which to start. Use tighter priors, or fewer "
                "non-parallel terms."
            )
        return covariance

    @cached_property
    def _frame(self) -> tuple[FloatArray, FloatArray]:
        """The mode of v, and the root of its covariance."""
        root = np.linalg.cholesky(self.covariance)
        centre, cuts = self.mode.theta.copy(), self._cuts
        gaps = np.diff(centre[cuts])
        centre[cuts[1:]], root[cuts[1:]] = np.log(gaps), np.diff(root[cuts], axis=0) / gaps[:, None]
        return centre, root

    def theta(self, positions: FloatArray) -> FloatArray:
        """Return theta for positions along the last axis."""
        return self._unpack(positions)[0]

    def _unpack(self, positions: FloatArray) -> tuple[FloatArray, FloatArray]:
        centre, root = self._frame
        theta, later = centre + positions @ root.T, self._cuts[1:]
        log_gaps = theta[..., later]
        if later.size:
            theta[..., later] = theta[..., self._cuts[:1]] + np.exp(log_gaps).cumsum(axis=-1)
        return theta, log_gaps

    def density(self, position: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-density, with the Jacobian of the ordering, and its gradient."""
        # While it tunes, the sampler tries positions so far out that they overflow; they only need rejecting.
        with np.errstate(all="ignore"):
            theta, log_gaps = self._unpack(position)
            if np.isfinite(theta).all():
                at = self.mode.objective.evaluate(theta, 1)
                prior, pull = self.prior.density(theta)
                value, gradient, cuts = at.value - self.mode.value + prior + log_gaps.sum(), at.score + pull, self._cuts
                gradient[cuts] = gradient[cuts[::-1]].cumsum()[::-1]
                gradient[cuts[1:]] = gradient[cuts[1:]] * np.exp(log_gaps) + 1
                if np.isfinite(value) and np.isfinite(gradient).all():
                    return value, gradient @ self._frame[1]
        return -np.inf, np.zeros(position.size)

    def starting_position(self, rng: np.random.Generator) -> FloatArray:
        """Draw from the normal approximation, closer to the mode if need be, until the density is not negligible."""
        size = self.mode.theta.size
        floor = self.density(np.zeros(size))[0] - 10 * size
        for spread in np.repeat([1.0, 4.0, 0.25, 0.01], 50):
            if self.density(position := spread * rng.standard_normal(size))[0] > floor:
                return position
        raise EstimationError(
            "The priors rule out the values that the data favour. NUTS cannot sample along a prior's bound; use "
            "priors that cover the real line."
        )

    @property
    def shaped_by_defaults(self) -> BoolArray:
        """Which parameters the default priors narrow or move noticeably."""
        prior, variances = self.prior, self.covariance.diagonal()
        shifts = self.covariance @ (prior.density(self.mode.theta)[1] * prior.is_default)
        shaped = (variances > _NOTICEABLE_SHARE * prior.scales**2) | (shifts**2 > _NOTICEABLE_SHIFT**2 * variances)
        return shaped & prior.is_default
