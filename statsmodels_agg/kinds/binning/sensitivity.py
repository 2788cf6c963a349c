"""How far a fit on bins or brackets depends on the density inside them, and whether that would distort a test."""

from dataclasses import replace

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError, warn
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Family
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.inference.covariance import Meat
from statsmodels_agg.inference.hypothesis import rejection_rate
from statsmodels_agg.inference.parallel import Departures
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.term import Term

#: A variable has a near-proxy if the other covariates explain this share of its variance.
NEAR_PROXY = 0.9
#: A 5% test that binning could make reject a true null more often than this draws a warning.
_DOUBTFUL_SIZE = 0.12


class Sensitivity:
    """A fit's parameters, those at another theta, and the distances between them in model-based standard errors."""

    def __init__(self, estimate: Estimate, theta: FloatArray, count_per_weight: float) -> None:
        family = estimate.objective.family
        variances = np.einsum("ij,ij->i", family.basis @ inverse(-estimate.hessian * count_per_weight), family.basis)
        self.names, self.params, self.others = family.names, family.to_params(estimate.theta), family.to_params(theta)
        self.distances = np.abs(self.others - self.params) / np.sqrt(variances)

    def describe(self, position: int) -> str:
        return f"{self.names[position]} from {self.params[position]:.4g} to {self.others[position]:.4g}"

    def assessment(self, cause: str, figure: str) -> Assessment:
        worst = int(self.distances.argmax())
        note = f"{cause} would move the estimates by up to {self.distances[worst]:.2f} standard errors"
        return Assessment((f"{note}: {self.describe(worst)}.",), {figure: float(self.distances[worst])})


def against_smooth(estimate: Estimate, smooth: Estimate | None, count_per_weight: float, noun: str) -> Assessment:
    """Report a uniform fit's distance from the smooth one; `noun` is "bins" or "brackets"."""
    if smooth is None or not smooth.converged:
        return Assessment((f"These {noun} give no smooth fit to compare with.",))
    found = Sensitivity(estimate, smooth.theta, count_per_weight)
    return found.assessment("A smooth density (within='smooth')", "distance_from_smooth")


def with_crossing(assessment: Assessment, estimate: Estimate, term: Boxes | Mixture, noun: str) -> Assessment:
    """Add a note if non-parallel curves cross inside some of the bins or brackets."""
    (part, *rest), weights = estimate.objective.family.parts, term.unit_weights
    if rest or not isinstance(part.law, IntervalLaw) or not part.law.free.any():
        return assessment
    share = weights @ term.crossed(part.law, part.coefficients(estimate.theta)) / weights.sum()
    note = f"For {100 * share:.2g}% of the data the curves cross inside the {noun}, where predictions may be NaN."
    return replace(assessment, notes=(*assessment.notes, note)) if share else assessment


def freed(estimate: Estimate) -> tuple[Family, FloatArray]:
    """Return the fully non-parallel family, and the estimate in it."""
    family = estimate.objective.family
    return family.with_free(np.ones_like(family.free), estimate.theta)


def free_score(estimate: Estimate, term: Term) -> FloatArray:
    """Return a term's score for every departure from parallel slopes, at the estimate."""
    free, theta = freed(estimate)
    return Likelihood(free, term).evaluate(theta, 1).score


def check_distortion(
    restricted: Estimate, gap: FloatArray, variance: Meat | float, worst: float, cause: str, remedy: str
) -> None:
    """Refuse a 5% test of proportional odds if binning could make it reject a true null more often than `worst`.

    `gap` is the error that binning may put into `free_score`. That score's `variance` is a sandwich's meat, or the
    information times this number. The test stands where the evidence is far beyond what the gap could make.
    """
    null, (free, theta) = restricted.objective.family, freed(restricted)
    evaluation = Likelihood(free, restricted.objective.term).evaluate(theta)
    meat, scale = (variance, 1.0) if isinstance(variance, Meat) else (None, variance)
    try:
        shift, found = (
            Departures.of(null, free, score, evaluation.hessian, meat).test(free.free)
            for score in (gap, evaluation.score)
        )
    except UnsupportedError:
        return
    noncentrality, statistic = shift.statistic / scale, found.statistic / scale
    if not shift.df or np.sqrt(statistic) > 3 * np.sqrt(noncentrality) + np.sqrt(special.chdtri(shift.df, 1e-4)):
        return
    size = rejection_rate(shift.df, noncentrality)
    risk = f"{cause} could make it reject a true null {size:.0%} of the time at the 5% level. {remedy}"
    if size > worst:
        raise UnsupportedError(f"These bins cannot support a test of proportional odds: {risk}")
    if size > _DOUBTFUL_SIZE:
        warn(f"These bins distort the test of proportional odds: {risk}")
