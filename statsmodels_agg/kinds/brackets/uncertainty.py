"""The error of estimating the density, carried into the covariance of the estimates.

The first stage's parameters alpha move the model's score by C = d score / d alpha, so an observation's influence is its
own score plus C V g, where V is the covariance of alpha and g its first-stage score (Murphy & Topel 1985). C is taken
through the mean and the spread of each row's law in its bracket; the rest of it acts at third order in the slope.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._threads import ordered_sum, slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.kinds.brackets.nodes import Layout, Rule
from statsmodels_agg.kinds.brackets.regression import Conditional, Regression
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.objective import Likelihood

#: The relative size of forward differences.
_STEP = 1e-4
#: Rows are pooled by bracket and by their location, rounded to at most this many half standard deviations.
_LOCATION_STEPS = 6
_BLOCK_CELLS = 1 << 17


@dataclass(frozen=True, eq=False)
class Response:
    """How the rows' laws in their brackets respond to a first stage's parameters.

    The first axis of `to_location` and `to_cuts` runs over the law's mean, in units of `spread`, and the log of its
    standard deviation.

    Attributes
    ----------
    spread : float
        The distance between the variable's outer knots.
    pools : int array
        Rows with like brackets and locations respond alike, and share a pool.
    to_location : (2, pools) float array
    to_cuts : (2, pools, knots) float array
    """

    code: str
    regression: Regression
    spread: float
    pools: IntArray
    to_location: FloatArray
    to_cuts: FloatArray

    @classmethod
    def of(cls, code: str, regression: Regression, bracket: Bracket) -> "Response":
        location, weights, cuts = regression.location, regression.term.rows.weights, regression.cuts
        steps = np.rint(location * (2 / regression.scale)).clip(-_LOCATION_STEPS, _LOCATION_STEPS).astype(np.intp)
        pools = (2 * _LOCATION_STEPS + 1) * regression.classes + steps + _LOCATION_STEPS + 1
        pools[bracket.lo == bracket.hi] = 0  # exact values do not respond
        totals = np.bincount(pools, weights)
        filled = np.flatnonzero(totals[1:]) + 1
        lo, hi, middle = (
            np.bincount(pools, values if weights is None else weights * values)[filled] / totals[filled]
            for values in (bracket.lo, bracket.hi, location)
        )
        density = regression.density()
        spread = float(np.ptp(density.margin.edges))

        def moments(density: Conditional, location: FloatArray) -> FloatArray:
            rule = Rule(*density.rule(Bracket(lo, hi), location, 3))
            variance = (rule.shares * ((rule.points - rule.mean) / spread) ** 2).sum(axis=0)
            return np.array([rule.mean / spread, np.log(variance + _STEP**2) / 2])

        step = _STEP * np.diff(cuts).min(initial=1.0)
        moved = [moments(density, middle + step)]
        moved += [moments(regression.density(other), middle) for other in cuts + step * np.eye(cuts.size)]
        slopes = np.zeros((2, totals.size, 1 + cuts.size))
        slopes[:, filled] = np.moveaxis(moved - moments(density, middle), 0, -1) / step
        return cls(code, regression, spread, pools, slopes[:, :, 0], slopes[:, :, 1:])

    def of_score(
        self, objective: Likelihood, theta: FloatArray, layout: Layout, means: Mapping[str, FloatArray]
    ) -> FloatArray:
        """Return C, with a row per parameter of the family."""
        family, term = objective.family, objective.term
        assert isinstance(term, Mixture)
        stretch = 1 + _STEP * np.array([self.code in product for product in layout.products])[layout.dimensions]

        def scores(part: Mixture) -> FloatArray:
            return np.hstack([block.T for block, _ in Likelihood(family, part).score_blocks(theta)])

        def piece_sum(piece: slice) -> FloatArray:
            part, here = term.take(piece), {code: mean[piece] for code, mean in means.items()}
            shifted = layout.take(piece).at(here | {self.code: here[self.code] + _STEP * self.spread})
            changes = np.array(
                [scores(replace(part, base=shifted)), scores(replace(part, loadings=part.loadings * stretch))]
            )
            changes -= scores(part)
            changes *= part.unit_weights
            pools = self.pools[piece]
            by_location = np.einsum("mji,mi->ji", changes, self.to_location[:, pools])
            by_pool = np.array(
                [[np.bincount(pools, row, self.to_cuts.shape[1]) for row in moment] for moment in changes]
            )
            return np.hstack([by_location @ self.regression.x[piece], (by_pool @ self.to_cuts).sum(axis=0)])

        return ordered_sum(piece_sum, slices(len(term), max(1024, _BLOCK_CELLS // family.size))) / _STEP


@dataclass(frozen=True, eq=False)
class TwoStage(Likelihood):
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
