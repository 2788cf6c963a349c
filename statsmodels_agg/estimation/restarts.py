"""Further starts for a link with heavy tails, whose likelihood can have several maxima.

A row with a far-out covariate and an unexpected outcome holds a local maximum near zero slope. The higher one, which
writes that row off, is found from a fit that leaves such rows out.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.objective import Likelihood, QuadraticPenalty
from statsmodels_agg.likelihood.rows import Rows

#: The shares of the rows, farthest out first, that each start leaves out.
_TRIMMED = (0.02, 0.2)
#: The prior precision of the effect of one mean deviation, in rows: enough to keep a trimmed sample's fit finite.
_PRECISION = 0.01
#: A squared distance in standard errors within which a start leads to the maximum that is already known.
_SAME_PEAK = 1.0
_GAIN = 1e-9


def has_rivals(estimate: Estimate) -> bool:
    """Whether a converged fit may be only a local maximum."""
    family = estimate.objective.family
    heavy_tailed = family.link == "cauchit"
    return heavy_tailed and bool(family.columns) and estimate.converged and not estimate.penalised


def highest_maximum(first: Estimate, optimiser: Optimiser, rows: Rows) -> Estimate:
    """Return `first`, unless a start from the bulk of `rows`, which resemble the data, leads higher."""
    objective, best = first.objective, first
    sample = rows.pilot(objective.family.size)
    for start in _trimmed_fits(objective.family, sample or rows):
        gap = start - best.theta
        if -gap @ best.hessian @ gap < _SAME_PEAK:
            continue
        # On many rows another maximum costs whole passes to find, and matters only if it is far higher.
        if sample is not None and objective.evaluate(start, 0).value < best.value:
            continue
        with suppress(EstimationError):
            other = optimiser(objective, start)
            if other.converged and other.value > best.value + _GAIN * abs(best.value):
                best = other
    return best


def _trimmed_fits(family: Family, rows: Rows) -> Iterator[FloatArray]:
    typical, distances = np.ones(rows.x.shape[1]), np.zeros(len(rows))
    for j in range(typical.size):
        deviations = np.abs((column := rows.x[:, j]) - np.median(column))
        if deviations.any():
            # A column that is mostly one value, such as a dummy, is scaled by its other values.
            typical[j] = np.median(deviations) or np.median(deviations[deviations > 0])
        np.maximum(distances, deviations / typical[j], out=distances)
    precisions = np.zeros(family.size)
    precisions[family.slope_positions] = _PRECISION * rows.unit_weights.mean() * typical**2
    for share in _TRIMMED:
        kept = rows.reweighted(rows.unit_weights * (distances <= np.quantile(distances, 1 - share, method="lower")))
        start = family.start(np.bincount(rows.y, rows.unit_weights, len(family.levels)).astype(float))
        objective = QuadraticPenalty(Likelihood(family, kept), start, np.diag(precisions))
        with suppress(EstimationError):
            yield newton(objective, start, maxiter=20, tolerance=float(rows.unit_weights.mean()) / 100).theta
