"""What a fit on bins or brackets reports: how far its estimates move under another density, and crossed curves."""

from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families.laws import IntervalLaw
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.term import Term

#: A move of fewer standard errors than this is never material.
_MATERIAL_ERRORS = 3.0


@dataclass(frozen=True, eq=False)
class Move:
    """The parameters of a fit, and those under another density, with the fit's model-based standard errors."""

    names: tuple[str, ...]
    params: FloatArray
    others: FloatArray
    errors: FloatArray

    @classmethod
    def to(cls, estimate: Estimate, theta: FloatArray, count_per_weight: float) -> "Move":
        family = estimate.objective.family
        variances = np.einsum("ij,ij->i", family.basis @ inverse(-estimate.hessian * count_per_weight), family.basis)
        return cls(family.names, family.to_params(estimate.theta), family.to_params(theta), np.sqrt(variances))

    @classmethod
    def under(cls, estimate: Estimate, other: Term, count_per_weight: float) -> "Move":
        """Take one Newton step on another term."""
        score = Likelihood(estimate.objective.family, other).evaluate(estimate.theta, 1).score - estimate.score
        return cls.to(estimate, estimate.theta + inverse(-estimate.hessian) @ score, count_per_weight)

    @property
    def distances(self) -> FloatArray:
        return np.abs(self.others - self.params) / self.errors

    def material(self, positions: IntArray, share: float) -> int | None:
        """Return the one among these parameters that moves furthest, if it moves by over `share` of itself."""
        large = np.abs(self.others - self.params) > share * np.abs(self.params)
        found = positions[large[positions] & (self.distances[positions] > _MATERIAL_ERRORS)]
        return int(found[self.distances[found].argmax()]) if found.size else None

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
    move = Move.to(estimate, smooth.theta, count_per_weight)
    return move.assessment("A smooth density (within='smooth')", "distance_from_smooth")


def with_crossing(assessment: Assessment, estimate: Estimate, term: Boxes | Mixture, noun: str) -> Assessment:
    """Add a note if non-parallel curves cross inside some of the bins or brackets."""
    (part, *rest), weights = estimate.objective.family.parts, term.unit_weights
    if rest or not isinstance(part.law, IntervalLaw) or not part.law.free.any():
        return assessment
    share = weights @ term.crossed(part.law, part.coefficients(estimate.theta)) / weights.sum()
    note = f"For {100 * share:.2g}% of the data the curves cross inside the {noun}, where predictions may be NaN."
    return replace(assessment, notes=(*assessment.notes, note)) if share else assessment
