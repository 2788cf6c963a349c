"""The maximum of a marginal likelihood, with as many quadrature points as it takes for the answer to settle."""

from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, SeparationError, listing
from statsmodels_agg.estimation.linalg import Spectrum
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.estimation.quasi_newton import approach
from statsmodels_agg.estimation.scale import ScaleCentring
from statsmodels_agg.families.multilevel import Multilevel
from statsmodels_agg.likelihood.multilevel.objective import MarginalLikelihood
from statsmodels_agg.likelihood.term import Evaluation
from statsmodels_agg.limits import MAX_QUADRATURE_NODES

_RULES = (1, 3, 5, 7, 9, 11, 15, 21, 31, 45, 65, 95, 139, 201)
#: The next rule may move the estimates by so many standard errors: where a pass is cheap, and however dear it is.
_TOLERANCES = (2e-4, 0.02)
#: The rows times nodes up to which a pass is cheap.
_CHEAP = 2e6
#: With no rule left to try, a move of this many standard errors is refused.
_UNSETTLED = 0.2
#: Standard deviations, of effects on orthonormal columns: one that is zero, and one that has run away.
_ZERO, _RUNAWAY = 1e-4, 100.0


@dataclass(frozen=True, eq=False)
class MarginalEstimate(Estimate[MarginalLikelihood]):
    """`unsettled` is how far the last two rules differ, in standard errors, if they ran out before they agreed."""

    unsettled: float = 0.0


def rules(width: int) -> list[int]:
    """Return the numbers of points per effect that the default tries, for so many effects in all."""
    return [points for points in _RULES if points**width <= MAX_QUADRATURE_NODES]


def maximise(
    objective: MarginalLikelihood, start: FloatArray, optimiser: Optimiser, *, settle: bool
) -> MarginalEstimate:
    """Fit with the objective's own points or, to `settle`, go on from those to the fewest that the next confirm."""
    family = objective.family
    if (centring := ScaleCentring.of(family)) is not None:
        return _with_centred_scale(objective, centring, start, optimiser, settle=settle)
    start = family.off_boundary(start)
    estimate, unsettled = _settled(objective, start, optimiser) if settle else (optimiser(objective, start), 0.0)
    _check_bounded(family, estimate)
    theta, spreads = estimate.theta.copy(), slice(family.fixed.size, None)
    theta[spreads] *= np.abs(theta[spreads]) > _ZERO
    return MarginalEstimate(**vars(replace(estimate, theta=theta)), unsettled=unsettled)


def rough_maximum(objective: MarginalLikelihood, start: FloatArray, decrement: float = 1.0) -> FloatArray:
    """Take a few steps, with no diagnosis."""
    closer = approach(objective, objective.sketch(), start, slice(None), decrement)
    return start if closer is None else closer


def _check_bounded(family: Multilevel, estimate: Estimate) -> None:
    if (np.abs(estimate.theta[family.fixed.size :]) > _RUNAWAY).any():
        raise unbounded(family)


def unbounded(family: Multilevel) -> SeparationError:
    names = tuple(family.names[i] for i in family.positions("sd"))
    return SeparationError(
        f"Separation: the likelihood keeps rising with {listing(names)}, so no finite estimate exists. Given the "
        "covariates, the outcome hardly varies within a group. Fit one row per group, without random effects.",
        names,
    )


def _settled(objective: MarginalLikelihood, theta: FloatArray, optimiser: Optimiser) -> tuple[Estimate, float]:
    """Choose a rule near the maximum, and confirm it there."""
    ladder = rules(objective.term.order.size)
    theta = rough_maximum(objective, theta)
    objective = objective.changed(points=ladder[1])
    here = replace(objective.evaluate(theta, 1), hessian=objective.sketch().evaluate(theta).hessian)
    estimate, gap = None, 0.0
    while True:
        while objective.points < ladder[-1] and np.isfinite(here.value):
            finer = objective.changed(points=ladder[np.searchsorted(ladder, objective.points, "right")])
            there = replace(finer.evaluate(theta, 1), hessian=here.hessian)
            gap = _gap(finer, theta, here, there, curvature=estimate is not None)
            if gap < _tolerance(finer):
                gap = 0.0
                break
            objective, here, estimate = finer, there, None
        if estimate is not None:
            return estimate, gap
        estimate = optimiser(objective, theta)
        _check_bounded(objective.family, estimate)
        if not estimate.converged:
            return estimate, 0.0
        theta, here = estimate.theta, Evaluation(estimate.value, estimate.score, estimate.hessian)
        if objective.points == ladder[-1]:
            return estimate, _last_gap(objective, ladder[-2], theta, here)


def _tolerance(objective: MarginalLikelihood) -> float:
    work = len(objective.term.rows) * objective.points**objective.term.order.size
    return float(np.clip(_TOLERANCES[0] * work / _CHEAP, *_TOLERANCES))


def _gap(
    other: MarginalLikelihood, theta: FloatArray, here: Evaluation, there: Evaluation, *, curvature: bool
) -> float:
    """Return how far another rule moves the estimates in standard errors; or more, if it moves the rest by more."""
    information, pull = Spectrum.of(-here.hessian), there.score - here.score
    # The value's error adds up over the groups, as does the noise with which it is compared.
    value = abs(there.value - here.value) / max(1.0, np.sqrt(other.term.unit_weights.size) / 10)
    gap = max(float(np.sqrt(pull @ information.solve(pull))), value)
    if curvature and gap < _tolerance(other):
        # The variances' errors are the last to settle.
        move = information.solve(
            np.where(np.isin(np.arange(theta.size), other.family.positions("sd")), np.copysign(1, theta), 0.0)
        )
        move *= 1e-4 / np.sqrt(np.abs(move @ here.hessian @ move)) * max(1.0, np.sqrt(other.total_weight) / 300)
        ratio = (other.evaluate(theta + move, 1).score - there.score) @ move / (move @ here.hessian @ move)
        gap = max(gap, abs(float(ratio) - 1) / 5)
    return gap if np.isfinite(gap) else np.inf


def _last_gap(objective: MarginalLikelihood, points: int, theta: FloatArray, here: Evaluation) -> float:
    coarser = objective.changed(points=points)
    gap = _gap(coarser, theta, here, coarser.evaluate(theta, 1), curvature=False)
    if gap > _UNSETTLED:
        raise EstimationError(
            f"The quadrature does not settle: {points} and {objective.points} points per effect, the most that are "
            f"tried, differ by {gap:.2g} standard errors. There are too many effects per group, or the outcome hardly "
            "varies within groups. Remove random slopes, or accept an approximation with quadrature=."
        )
    return gap if gap > _tolerance(objective) else 0.0


def _with_centred_scale(
    objective: MarginalLikelihood, centring: ScaleCentring, start: FloatArray, optimiser: Optimiser, *, settle: bool
) -> MarginalEstimate:
    """Fit with centred scale covariates; see `estimation.scale`. A differenced Hessian needs that too."""
    family, term = objective.family, objective.term
    assert term.rows.z is not None
    rows = replace(term.rows, z=term.rows.z - np.array(family.scale_centre))
    centred = Multilevel.of(replace(family.fixed, scale_centre=()), family.terms)  # type: ignore[call-arg]
    inner = objective.changed(family=centred, term=replace(term, rows=rows))
    found = maximise(inner, start / centring.factors(start), optimiser, settle=settle)
    theta = found.theta * centring.factors(found.theta)
    back = np.diag(1 / centring.factors(theta)) - np.outer(centring.location * found.theta, centring.centre)
    objective = found.objective.changed(family=family, term=term)
    return replace(
        found, objective=objective, theta=theta, score=found.score @ back, hessian=back.T @ found.hessian @ back
    )
