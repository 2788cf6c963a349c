"""How far a fit from cells may lie from the fit to all the rows."""

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.estimation.linalg import FLAT, Cholesky, Spectrum
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.likelihood.cells import Pool

#: Distances, in standard errors: beyond the first the source is sliced again, and beyond the second a fit is refused.
TARGET, LIMIT = 0.1, 0.3
_RISK = 0.05
_MULTIPLES = np.linspace(1.9, 5.0, 32)


def distance(estimate: Estimate, *, sampling: bool) -> float:
    """Return a bound on the largest error of a parameter, in its standard errors, that holds 19 times in 20.

    The score's error has mean zero and a covariance V that the kept rows estimate, so the error of the estimate has
    the covariance H⁻¹VH⁻¹. With sampling weights, the standard errors are the sandwich's.
    """
    family, term = estimate.objective.family, estimate.objective.term
    assert isinstance(term, Pool)
    if not (np.isfinite(estimate.value) and np.isfinite(estimate.hessian).all()):
        return np.inf
    bread = family.basis @ _inverse(-estimate.hessian)
    with np.errstate(all="ignore"):
        errors = np.sum(bread @ term.score_error(family, estimate.theta) * bread, axis=1)
        spread = bread @ term.score_variance(family, estimate.theta) * bread if sampling else bread * family.basis
    variances = spread.sum(axis=1)
    if not np.isfinite(errors).all():
        return np.inf
    deviations = np.sqrt(np.abs(errors[variances > 0] / variances[variances > 0]))
    deviations = deviations[deviations > 0]
    if not deviations.size:
        return 0.0
    bounds = _MULTIPLES * deviations.max()
    risks = 2 * special.ndtr(-bounds[:, None] / deviations).sum(axis=1)
    return float(np.interp(-_RISK, -risks, bounds))


def _inverse(information: FloatArray) -> FloatArray:
    """Invert all but the flat directions, which a penalised fit may have."""
    if (factor := Cholesky.of(information)) is not None:
        return factor.inverse()
    spectrum = Spectrum.of(information)
    sizes = np.abs(spectrum.values)
    return spectrum.vectors / np.where(sizes > FLAT, sizes, np.inf) @ spectrum.vectors.T
