"""The error of estimating the density, carried into the covariance of the estimates.

The first stage's parameters alpha move the model's score by C = d score / d alpha, so an observation's influence is its
own score plus C V g, where V is the covariance of alpha and g its first-stage score (Murphy & Topel 1985). C is taken
through each row's mean in its bracket; the rest of the density acts at second order in the slope.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from statsmodels_agg._threads import ordered_sum, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.data.brackets.nodes import Layout
from statsmodels_agg.data.brackets.regression import Regression
from statsmodels_agg.data.design import Bracket
from statsmodels_agg.likelihood.families import Family
from statsmodels_agg.likelihood.objective import Objective

#: Forward differences: in the cuts, and in the variable as a share of the distance between its outer knots.
_STEP = 1e-4
#: Rows are pooled by bracket and by their location, rounded to at most this many half standard deviations.
_LOCATION_STEPS = 6
_BLOCK_CELLS = 1 << 17


@dataclass(frozen=True, eq=False)
class Response:
    """How the rows' means in their brackets respond to a first stage's parameters.

    Attributes
    ----------
    pools : int array
        Rows with like brackets and locations respond alike, and share a pool.
    to_location : (pools,) float array
    to_cuts : (pools, knots) float array
    """

    regression: Regression
    pools: IntArray
    to_location: FloatArray
    to_cuts: FloatArray

    @classmethod
    def of(cls, regression: Regression, bracket: Bracket) -> "Response":
        location, weights = regression.location, regression.term.rows.weights
        steps = np.rint(location * (2 / regression.scale)).clip(-_LOCATION_STEPS, _LOCATION_STEPS).astype(np.intp)
        # Exact values do not respond, and go to pool 0.
        pools = ((2 * _LOCATION_STEPS + 1) * regression.classes + steps + _LOCATION_STEPS + 1) * (
            bracket.lo < bracket.hi
        )
        totals = np.bincount(pools, weights)
        filled = np.flatnonzero(totals[1:]) + 1
        lo, hi, middle = (
            np.bincount(pools, values if weights is None else weights * values)[filled] / totals[filled]
            for values in (bracket.lo, bracket.hi, location)
        )
        typical, cuts = Bracket(lo, hi), regression.cuts
        mean = regression.density().mean(typical, middle)
        changes = np.zeros((totals.size, cuts.size + 1))
        changes[filled, 0] = regression.density().mean(typical, middle + _STEP) - mean
        step = min(_STEP, _STEP * np.diff(cuts).min(initial=1.0))
        for k, moved in enumerate(cuts + step * np.eye(cuts.size)):
            changes[filled, k + 1] = regression.density(moved).mean(typical, middle) - mean
        return cls(regression, pools, changes[:, 0] / _STEP, changes[:, 1:] / step)

    def weighted_sum(self, piece: slice, factors: FloatArray) -> FloatArray:
        """Return the sum over these rows of each row of `factors` times d mean / d alpha."""
        pools = self.pools[piece]
        by_pool = np.array([np.bincount(pools, row, self.to_location.size) for row in factors])
        return np.hstack([(factors * self.to_location[pools]) @ self.regression.x[piece], by_pool @ self.to_cuts])


def score_response(
    family: Family, theta: FloatArray, layout: Layout, means: Mapping[str, FloatArray], code: str, response: Response
) -> FloatArray:
    """Return C for one variable's first stage, with a row per parameter of the family."""
    step = _STEP * np.ptp(response.regression.density().margin.edges)

    def scores(part: Layout, values: Mapping[str, FloatArray]) -> FloatArray:
        blocks = [block.T for block, _ in Objective(family, part.at(values)).score_blocks(theta)]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def piece_sum(piece: slice) -> FloatArray:
        part, here = layout.take(piece), {name: mean[piece] for name, mean in means.items()}
        with np.errstate(invalid="ignore"):
            changes = scores(part, here | {code: here[code] + step})
            changes -= scores(part, here)
        if part.rows.weights is not None:
            changes *= part.rows.weights
        # Non-parallel curves may cross right at a row's mean, which says nothing about its average over the bracket.
        changes[:, ~np.isfinite(changes.sum(axis=0))] = 0
        return response.weighted_sum(piece, changes)

    return ordered_sum(piece_sum, slices(len(layout.rows), max(1024, _BLOCK_CELLS // family.size))) / step


@dataclass(frozen=True, eq=False)
class TwoStage(Objective):
    """An objective whose units' scores include their influence through the first stages.

    `stages` pairs each first stage with V C', scaled to the term's weights.
    """

    stages: tuple[tuple[Regression, FloatArray], ...]

    def score_blocks(self, theta: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        start = 0
        for scores, weights in super().score_blocks(theta):
            rows = slice(start, start + weights.size)
            start = rows.stop
            for regression, directions in self.stages:
                scores += regression.term.projected_scores(regression.theta, rows, directions)
            yield scores, weights
