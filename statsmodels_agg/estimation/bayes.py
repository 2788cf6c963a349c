"""The posterior of any objective, in coordinates where it is close to a standard normal.

A sampler's *position* u gives v = mode + root @ u, and v is theta with each cut after the first replaced by the log
of its gap from the one before. The family must be centred at the covariates' means, where the cuts are then ordered.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import linalg

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.linalg import FLAT, Cholesky, inverse
from statsmodels_agg.estimation.moments import parameter_columns
from statsmodels_agg.estimation.newton import Estimate, newton
from statsmodels_agg.likelihood.families import Family
from statsmodels_agg.likelihood.objective import Evaluation, Objective

#: A log-density, up to a constant, and its gradient.
Density: TypeAlias = Callable[[FloatArray], tuple[float, FloatArray]]

#: The default priors' scales. Those of slopes and scale effects are per standard deviation of the column.
SLOPE_SCALE, SCALE_EFFECT_SCALE, CONSTANT_SCALE, CONSTANT_DF = 2.5, 1.0, 10.0, 3.0
#: A prior's share of the posterior's precision, and its pull in posterior standard deviations.
_NOTICEABLE_SHARE, _NOTICEABLE_SHIFT = 0.1, 0.5


@dataclass(frozen=True, eq=False)
class UserPrior:
    """A density of the reported parameters at `positions`, with the median and a spread of each."""

    positions: IntArray
    density: Density
    medians: FloatArray
    spreads: FloatArray


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent priors: the user's, and elsewhere normal for effects and Student's t for cuts and intercepts.

    The defaults apply to theta, so that shifting or rescaling a covariate changes no prediction.
    """

    family: Family
    locations: FloatArray
    scales: FloatArray
    user: UserPrior | None = None

    @classmethod
    def weak(cls, family: Family, spreads: FloatArray, mean_offset: float, user: UserPrior | None) -> "Prior":
        locations, scales = np.zeros(family.size), SLOPE_SCALE / np.append(spreads, 1.0)[parameter_columns(family)]
        scales[family.positions("scale")] *= SCALE_EFFECT_SCALE / SLOPE_SCALE
        scales[family.positions("cut", "intercept")] = CONSTANT_SCALE
        locations[family.positions("cut")], locations[family.positions("intercept")] = mean_offset, -mean_offset
        return cls(family, locations, scales, user)

    @cached_property
    def is_default(self) -> BoolArray:
        return ~np.isin(np.arange(self.family.size), self.user.positions if self.user else [])

    @cached_property
    def _student(self) -> IntArray:
        return self.family.positions("cut", "intercept")

    @cached_property
    def _precisions(self) -> FloatArray:
        return self.is_default / self.scales**2

    def density(self, theta: FloatArray) -> tuple[float, FloatArray]:
        gaps = theta - self.locations
        pulls = gaps * self._precisions
        squares = gaps * pulls
        ratios = squares[self._student] / CONSTANT_DF
        squares[self._student] = (CONSTANT_DF + 1) * np.log1p(ratios)
        pulls[self._student] *= (1 + 1 / CONSTANT_DF) / (1 + ratios)
        if self.user is None:
            return -squares.sum() / 2, -pulls
        value, gradient = self.user.density(self._user_rows @ theta)
        return value - squares.sum() / 2, gradient @ self._user_rows - pulls

    @cached_property
    def _user_rows(self) -> FloatArray:
        assert self.user is not None
        return self.family.basis[self.user.positions]

    @cached_property
    def normal(self) -> tuple[FloatArray, FloatArray]:
        """The mean and precision of a normal stand-in, which is smooth and concave whatever the user chose."""
        if self.user is None:
            return self.locations, np.diag(self._precisions)
        rows, targets = np.eye(self.family.size), self.locations.copy()
        spreads = self.scales.copy()
        at = self.user.positions
        rows[at], targets[at], spreads[at] = self._user_rows, self.user.medians, self.user.spreads
        # The rows are the identity plus a part whose square is zero.
        return 2 * targets - rows @ targets, (rows.T / spreads**2) @ rows


@dataclass(frozen=True, eq=False)
class Calibrated(Objective):
    """An objective that is no likelihood, stretched about its maximum until its curvature is that of the sandwich.

    The value is `power` times the objective's at peak + stretch @ (theta - peak). The power takes up the overall
    size, so that the scale of sampling weights changes nothing and `stretch` stays near the identity.
    """

    peak: FloatArray
    stretch: FloatArray
    power: float

    @classmethod
    def of(cls, estimate: Estimate, covariance: FloatArray) -> "Calibrated":
        factor = Cholesky.of(-estimate.hessian) if estimate.converged and np.isfinite(covariance).all() else None
        if factor is None:
            raise EstimationError("The posterior is calibrated at the ordinary fit, which did not converge.")
        root = factor.scale[:, None] * np.tril(factor.lower)
        effects, axes = np.linalg.eigh(root.T @ covariance @ root)
        if effects[0] <= FLAT * effects[-1]:
            raise UnsupportedError(
                "The robust covariance is singular, as with no more groups than parameters, so no posterior can be "
                "calibrated to it."
            )
        whitened = (axes * np.sqrt(effects.mean() / effects)) @ axes.T
        stretch = linalg.solve_triangular(root.T, whitened @ root.T)
        return cls(estimate.objective.family, estimate.objective.term, estimate.theta, stretch, 1 / effects.mean())

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        at = super().evaluate(self.peak + self.stretch @ (theta - self.peak), order)
        score = self.power * at.score @ self.stretch if order >= 1 else at.score
        hessian = self.power * self.stretch.T @ at.hessian @ self.stretch if order >= 2 else at.hessian
        return Evaluation(self.power * at.value, score, hessian)


@dataclass(frozen=True, eq=False)
class _WithNormalPrior(Objective):
    likelihood: Objective
    mean: FloatArray
    precision: FloatArray

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        at, pull = self.likelihood.evaluate(theta, order), self.precision @ (theta - self.mean)
        score = at.score - pull if order >= 1 else at.score
        hessian = at.hessian - self.precision if order >= 2 else at.hessian
        return Evaluation(at.value - float(pull @ (theta - self.mean)) / 2, score, hessian)


def approximate_mode(objective: Objective, start: FloatArray, prior: Prior) -> Estimate:
    """Maximise under the prior's normal stand-in, which works under separation and collinearity too.

    The estimate carries the value and derivatives of the objective alone.
    """
    mode = newton(_WithNormalPrior(objective.family, objective.term, objective, *prior.normal), start)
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
        return self.mode.objective.family.positions("cut")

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
