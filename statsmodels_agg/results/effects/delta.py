"""The delta method: standard errors from gradients in theta."""

from typing import TYPE_CHECKING

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults


def delta_covariance(results: "LogitResults", *, across_equations: bool = True) -> FloatArray:
    """Return the covariance of theta, or refuse where the delta method would give wrong errors."""
    if not results.converged:
        raise EstimationError("The fit did not converge, so errors derived from it would mean nothing.")
    if across_equations and results.cov_type == "nonrobust" and not results.family.is_likelihood:
        raise UnsupportedError(
            "These errors need the covariance between the one-vs-rest equations, which cov_type='nonrobust' leaves "
            "out. Fit with the default cov_type."
        )
    return results.covariance.matrix


def standard_errors(gradients: FloatArray, covariance: FloatArray) -> FloatArray:
    """Return sqrt(g'Vg) along the last axis. Each g is scaled first, so that far tails do not underflow."""
    sizes = np.maximum(np.abs(gradients).max(axis=-1, initial=0.0), np.finfo(float).tiny)
    scaled = gradients / sizes[..., None]
    return sizes * np.sqrt(np.maximum(np.einsum("...i,...i->...", scaled @ covariance, scaled), 0))
