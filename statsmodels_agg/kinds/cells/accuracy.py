"""How far a fit from cells may lie from the fit to all the rows."""

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import CollinearityError, SeparationError
from statsmodels_agg.estimation.linalg import FLAT, Cholesky, Spectrum
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.kinds.cells.slicing import Slicing
from statsmodels_agg.likelihood.cells.sample import Coding, Pool
from statsmodels_agg.likelihood.objective import Likelihood

#: Distances, in standard errors: beyond the first the source is sliced again, and beyond the second a fit is refused.
TARGET, LIMIT = 0.1, 0.25
_RISK = 0.05
#: A variance may move by this share, and so a standard error by half of it, in each of this many replicates.
_VARIANCE_ERROR, _REPLICATES = 0.02, 2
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


def has_rough_errors(estimate: Estimate, slicing: Slicing, coding: Coding) -> bool:
    """Whether an expansion's standard errors move under a resampling of the kept rows.

    Its correction of the score is of second order in the step from the pilot, but that of the curvature only of first.
    So a parameter that the pilot barely saw can be accurate while its standard error is not.
    """
    if not any(part.expansion for part in slicing.parts):
        return False
    family, theta, rng = estimate.objective.family, estimate.theta, np.random.default_rng(0)

    def variances(slicing: Slicing) -> FloatArray:
        term = slicing.term(coding, family.key)
        bread = family.basis @ _inverse(-Likelihood(family, term).evaluate(theta).hessian)
        return np.sum([bread * family.basis, bread @ term.score_variance(family, theta) * bread], axis=2)

    own = variances(slicing)
    replicates = (Slicing(tuple(part.resampled(rng) for part in slicing.parts)) for _ in range(_REPLICATES))
    return not all(np.allclose(variances(replicate), own, _VARIANCE_ERROR, 0) for replicate in replicates)


def check_separation(estimate: Estimate, slicing: Slicing, gap: float, optimiser: Optimiser = newton) -> None:
    """Raise `SeparationError` where the rows are separated, although the correction has put an end to the climb.

    That shows as a failed fit or a direction with less information than one row. The kept rows are then separated too,
    and unlike a sample that merely missed the exceptions, they span at each level all that the rows span.
    """
    family, term = estimate.objective.family, estimate.objective.term
    assert isinstance(term, Pool)
    if gap <= LIMIT and estimate.converged:
        ranges = np.array([part.sample.column_ranges for part in term.parts])
        spans = ranges[:, 1].max(axis=0) - ranges[:, 0].min(axis=0)
        variances = _inverse(-estimate.hessian).diagonal()[family.slope_positions] * spans**2
        if variances.max(initial=0.0) * slicing.mean_weight < 1:
            return
    try:
        optimiser(Likelihood(family, term.pilot(family.size)), family.start(np.ones(len(family.levels))))
    except SeparationError as error:
        if all(part.is_spanned(len(family.levels)) for part in slicing.parts):
            raise SeparationError(str(error), error.parameters, estimate.value if gap <= LIMIT else np.nan) from None
    except CollinearityError:
        return


def _inverse(information: FloatArray) -> FloatArray:
    """Invert all but the flat directions, which a penalised fit may have."""
    if (factor := Cholesky.of(information)) is not None:
        return factor.inverse()
    spectrum = Spectrum.of(information)
    sizes = np.abs(spectrum.values)
    return spectrum.vectors / np.where(sizes > FLAT, sizes, np.inf) @ spectrum.vectors.T
