"""How far a fit depends on the density inside the bins, and when that is too far."""

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.data.dataset import Assessment
from statsmodels_agg.data.density.move import Move
from statsmodels_agg.data.histogram.terms import Cells
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.covariance import Meat
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.estimation.parallel import Departures
from statsmodels_agg.likelihood.families import Cumulative, Family
from statsmodels_agg.likelihood.objective import Objective

#: An estimate is refused if the rival density moves a slope by this share of it, and by several standard errors.
_MATERIAL_SHARE = 0.2

FINER = "Use more bins, with the default edges; or sma.aggregate, which needs no density."


def rival_gap(cells: Cells, family: Family, theta: FloatArray) -> FloatArray:
    """Return the change in the score under the rival density. To first order, the dimensions' changes add."""
    gap = np.zeros(family.size)
    for pair in cells.density.rivals(cells.rule_size):
        before, after = (Objective(family, cells.mixture(nodes)).evaluate(theta, 1) for nodes in pair)
        # Non-parallel curves may cross at a far node, which says nothing of the density.
        if np.isfinite(before.value + after.value):
            gap += after.score - before.score
    return gap


def judge_smooth(move: Move, family: Family) -> Assessment:
    if (position := move.material(family.positions("slope"), _MATERIAL_SHARE)) is not None:
        raise UnsupportedError(
            "The bins are too wide to support this estimate: another density inside them, which fits the histogram "
            f"equally well, would move {move.describe(position)}. {FINER}"
        )
    return move.assessment("Another plausible density, with the same means and variances,", "sensitivity")


def freed(estimate: Estimate) -> tuple[Cumulative, FloatArray]:
    """Return the fully non-parallel family, and the estimate in it."""
    family = estimate.objective.family
    assert isinstance(family, Cumulative)
    return family.with_free(np.ones_like(family.free), estimate.theta)


def distorted_size(restricted: Estimate, gap: FloatArray, count_per_weight: float, meat: Meat | None = None) -> float:
    """Return how often a 5% test of proportional odds would reject a true null if the score were off by `gap`.

    The answer is 5% where the evidence against the null is far beyond what the gap could make.
    """
    null, (free, theta) = restricted.objective.family, freed(restricted)
    assert isinstance(null, Cumulative)
    evaluation = Objective(free, restricted.objective.term).evaluate(theta)
    try:
        shift, found = (
            Departures.of(null, free, score, evaluation.hessian, meat).test(free.free)
            for score in (gap, evaluation.score)
        )
    except UnsupportedError:
        return 0.05
    noncentrality, statistic = count_per_weight * shift.statistic, count_per_weight * found.statistic
    if not shift.df or np.sqrt(statistic) > 3 * np.sqrt(noncentrality) + np.sqrt(special.chdtri(shift.df, 1e-4)):
        return 0.05
    return float(1 - special.chndtr(special.chdtri(shift.df, 0.05), shift.df, noncentrality))
