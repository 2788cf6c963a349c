"""How many points a fit needs inside a covariate's brackets.

The probability of a level usually changes slowly across a bracket, and a few points average it. Under a steep slope it
is a peak, as is the density of an outcome that is exact or finely bracketed. That can fall between the points, and the
estimates are then far out. So the points are doubled until the estimates stop moving.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.scale import ScaleCentring
from statsmodels_agg.families import Family
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.term import Evaluation
from statsmodels_agg.limits import check_memory

Data = TypeVar("Data")

#: Moves in standard errors: one that ends the doubling, and the most that the last possible one may make. The finer
#: rule's own error is a fraction of the move.
_SETTLED, _TOLERABLE = 1.0, 2.5
#: The most nodes per row, with one bracketed variable and with several.
_MOST_NODES = (64, 1024)
#: Levels need more points once an index has this standard deviation inside the average bracket, on so many rows.
_STEEP, _PROBED_ROWS = 1.0, 500
_REMEDY = "Enter the covariate's brackets as a factor, with C(), or group the outcome into fewer brackets."


class Attempt(NamedTuple):
    """A rough maximum, the derivatives near it, and the nodes behind them."""

    theta: FloatArray
    evaluation: Evaluation
    mixture: Mixture


def refined(
    attempt: Callable[[int], tuple[Data, Attempt]], family: Family, n_variables: int, count_per_weight: float
) -> Data:
    """Return the data from `attempt`, which takes a factor on the points of each variable, once they are enough.

    Slopes of levels that never settle are those of separated data, which the fit diagnoses and a penalty mends.
    """
    fineness, (data, coarse) = 2, attempt(1)
    if not family.known_cuts and _steepness(family, coarse) < _STEEP:
        return data
    growth = 2 ** min(n_variables, 5)
    while True:
        check_memory(6 * growth * coarse.mixture.values.nbytes, "Averaging over the covariates' brackets", _REMEDY)
        data, fine = attempt(fineness)
        move = (count_per_weight * abs(_squared_distance(family, coarse.theta, fine))) ** 0.5
        growth = len(fine.mixture.shares) // len(coarse.mixture.shares)
        last = growth * len(fine.mixture.shares) > _MOST_NODES[n_variables > 1]
        if move < (_TOLERABLE if last else _SETTLED) or (last and not family.known_cuts):
            return data
        if last:
            raise UnsupportedError(
                "The outcome follows a bracketed covariate so closely, beside the width of its brackets, that the fit "
                f"cannot average over them accurately. {_REMEDY}"
            )
        fineness, coarse = 2 * fineness, fine


def _steepness(family: Family, found: Attempt) -> float:
    """Return the standard deviation of an index inside a row's brackets, on average, in the steepest equation."""
    rows = found.mixture.take(np.arange(0, len(found.mixture), -(-len(found.mixture) // _PROBED_ROWS)))
    slopes = found.theta[family.slope_positions][:, rows.columns]
    moves = np.tensordot(slopes, rows.loadings.T[:, None] * rows.values[rows.dimensions], 1)
    spreads = np.sqrt((moves**2 * rows.shares).sum(axis=1))
    if rows.base.z is not None:
        spreads *= np.exp(-rows.base.z @ found.theta[family.positions("scale")])
    return float(np.average(spreads, axis=1, weights=rows.unit_weights).max())


def _squared_distance(family: Family, theta: FloatArray, found: Attempt) -> float:
    gap, at = theta - found.theta, found.evaluation
    if (centring := ScaleCentring.of(family)) is not None:
        gap = theta / centring.factors(theta) - found.theta / centring.factors(found.theta)
        at = centring.derivatives(found.theta, at)
    return float(-gap @ at.hessian @ gap)
