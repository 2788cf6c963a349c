"""Profile-likelihood intervals, by Newton's method on the end point itself (Venzon & Moolgavkar 1988)."""

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.linalg import Cholesky, Spectrum, inverse
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.likelihood.term import Evaluation

_ITERATIONS, _HALVINGS = 200, 40
#: The squared length, in standard errors, of a step that ends the search. The step is still taken.
_TOLERANCE = 1e-9


def profile_intervals(estimate: Estimate, covariance: FloatArray, alpha: float) -> FloatArray:
    """Return the ends for each reported parameter; an end that the likelihood does not bound is infinite.

    Where `covariance` exceeds the inverse information, as when a density was estimated too, the fall in the
    log-likelihood that marks an end grows in proportion.
    """
    basis = estimate.objective.family.basis
    inflation = ((basis @ covariance) * basis).sum(axis=1) / ((basis @ inverse(-estimate.hessian)) * basis).sum(axis=1)
    targets = estimate.value - inflation * special.chdtri(1, alpha) / 2
    return np.array(
        [
            [-_largest(estimate, -row, target, name), _largest(estimate, row, target, name)]
            for row, target, name in zip(basis, targets, estimate.objective.family.names, strict=True)
        ]
    )


def _largest(estimate: Estimate, contrast: FloatArray, target: float, name: str) -> float:
    """Maximise contrast'theta over the set where the objective is at least `target`."""
    theta, here = estimate.theta, Evaluation(estimate.value, estimate.score, estimate.hessian)
    noise = 1e-12 * abs(target)
    for _ in range(_ITERATIONS):
        solver = Cholesky.of(-here.hessian) or Spectrum.of(-here.hessian)
        uphill, along = solver.solve(here.score), solver.solve(contrast)
        if not contrast @ along > 0:
            break
        # From the top of the local quadratic, descend along the profile to the target.
        height = max(float(here.value + here.score @ uphill / 2 - target), 0.0)
        step = uphill + along * np.sqrt(2 * height / (contrast @ along))
        curvature, slope = -step @ here.hessian @ step, here.score @ step
        if abs(curvature) + abs(slope) < _TOLERANCE + noise:
            return float(contrast @ (theta + step))
        for share in 0.5 ** np.arange(_HALVINGS):
            trial = estimate.objective.evaluate(theta + share * step)
            rise, bend = share * slope, share**2 * curvature
            if abs(trial.value - (here.value + rise - bend / 2)) <= (abs(rise) + abs(bend)) / 4 + noise:
                theta, here = theta + share * step, trial
                break
        else:
            break
    if here.value > target:
        return np.inf
    raise EstimationError(f"The profile likelihood of {name!r} could not be followed; use Wald intervals.")
