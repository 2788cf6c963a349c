"""What stands in for the likelihood where the objective is none."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.linalg import FLAT, Cholesky
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.likelihood.objective import Derived
from statsmodels_agg.likelihood.term import Evaluation


@dataclass(frozen=True, eq=False)
class Calibrated(Derived):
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
        root = factor.lower
        effects, axes = np.linalg.eigh(root.T @ covariance @ root)
        if effects[0] <= FLAT * effects[-1]:
            raise UnsupportedError(
                "The robust covariance is singular, as with no more groups than parameters, so no posterior can be "
                "calibrated to it."
            )
        whitened = (axes * np.sqrt(effects.mean() / effects)) @ axes.T
        stretch = linalg.solve_triangular(root.T, whitened @ root.T)
        return cls(estimate.objective, estimate.theta, stretch, 1 / effects.mean())

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        at = self.inner.evaluate(self.peak + self.stretch @ (theta - self.peak), order)
        score = self.power * at.score @ self.stretch if order >= 1 else at.score
        hessian = self.power * self.stretch.T @ at.hessian @ self.stretch if order >= 2 else at.hessian
        return Evaluation(self.power * at.value, score, hessian)
