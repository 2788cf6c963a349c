"""One variable's distribution, as a smooth increasing map from its normal score z to its value x.

Between two knots, and beyond the outer ones, x = a + b exp(bend * z): a shifted lognormal law, which is normal when
the bend is zero. So normal and lognormal margins are reproduced exactly, and shifting or rescaling x changes nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray

#: How far along z, in standard deviations, the knots inform the bend of a piece between knots, and that of a tail.
_INNER_REACH, _TAIL_REACH = 0.5, 0.8
#: Bounds on a bend. A tail of 1.5 is that of a lognormal whose 99th percentile is 33 times its median.
_MAX_TAIL_BEND, _MAX_BEND, _MIN_BEND = 1.5, 3.0, 1e-7
#: Scores are kept within this, beyond which no probability matters.
MAX_SCORE = 30.0


@dataclass(frozen=True, eq=False)
class Margin:
    """A distribution with P(X <= edges[k]) = Phi(scores[k]).

    Attributes
    ----------
    edges, scores : increasing float arrays
        The knots.
    bends : float array
        One for the lower tail, for each piece between knots, and for the upper tail.
    tail_slopes : float array
        dx/dz as the two tails leave the outer knots.
    """

    edges: FloatArray
    scores: FloatArray
    bends: FloatArray
    tail_slopes: FloatArray

    @classmethod
    def from_counts(cls, edges: FloatArray, counts: FloatArray) -> "Margin":
        """Estimate the margin of a histogram, whose outer edges may be infinite."""
        filled = np.flatnonzero(counts)
        below, above = np.cumsum(counts[filled])[:-1], np.cumsum(counts[filled][::-1])[-2::-1]
        scores = np.copysign(special.ndtri(np.minimum(below, above) / counts.sum()), below - above)
        # A run of empty bins gives one knot, at its middle.
        knots = (edges[filled[:-1] + 1] + edges[filled[1:]]) / 2
        return cls.through(knots, scores, edges[filled[0]], edges[filled[-1] + 1])

    @classmethod
    def through(cls, edges: FloatArray, scores: FloatArray, low: float = -np.inf, high: float = np.inf) -> "Margin":
        """Interpolate and extend knots.

        The limits `low` and `high` of the variable stand in for what fewer than three knots cannot show. With two
        knots, a finite limit is where that side's lognormal starts. With fewer, both must be finite, and each bin's
        median is put at its middle.
        """
        if edges.size < 2:
            limits, shares = np.array([low, *edges, high]), np.array([0.0, *special.ndtr(scores), 1.0])
            steps = np.arange(0.5, edges.size + 1, 0.5) if edges.size else np.array([0.25, 0.5, 0.75])
            edges, shares = (np.interp(steps, np.arange(limits.size), values) for values in (limits, shares))
            scores = special.ndtri(shares)
        if edges.size == 2:
            rooms = np.array([edges[0] - low, high - edges[1]])
            stretches = np.log1p(np.diff(edges) / np.where(rooms > 0, rooms, np.inf))
            bend = np.clip((stretches[0] - stretches[1]) / np.diff(scores), -_MAX_TAIL_BEND, _MAX_TAIL_BEND)
            return cls._joined(edges, scores, np.repeat(bend, 3))
        return cls._joined(edges, scores, _local_bends(edges, scores))

    @classmethod
    def _joined(cls, edges: FloatArray, scores: FloatArray, bends: FloatArray) -> "Margin":
        """Give each tail the slope at which its own curve would leave the outer piece."""
        bends = np.where(np.abs(bends) < _MIN_BEND, _MIN_BEND, bends)
        rises, runs = np.diff(edges)[[0, -1]], np.diff(scores)[[0, -1]]
        slopes = rises / runs / special.exprel(bends[[0, -1]] * runs * [1, -1])
        return cls(_flat(edges), _flat(scores), bends, slopes)

    def with_tails(self, lower: float, upper: float) -> "Margin":
        """Return the margin with other bends in its tails."""
        return self._joined(self.edges, self.scores, np.array([lower, *self.bends[1:-1], upper]))

    def quantile(self, z: FloatArray) -> FloatArray:
        """Return the value whose normal score is z."""
        x = np.empty(np.shape(z))
        _kernels.load("density").quantiles(self.scores, self._pieces, _flat(z), x.reshape(-1))
        return x

    def score(self, x: FloatArray) -> FloatArray:
        """Return the normal score of x, which is -MAX_SCORE or MAX_SCORE beyond the margin's range."""
        z = np.empty(np.shape(x))
        _kernels.load("density").scores(self.edges, self._pieces, MAX_SCORE, _flat(x), z.reshape(-1))
        return z

    @cached_property
    def _pieces(self) -> FloatArray:
        """A row of (edge, score, gain, bend) per piece, on which x = edge + gain * expm1(bend * (z - score))."""
        inner = np.diff(self.edges) / np.expm1(self.bends[1:-1] * np.diff(self.scores))
        lower, upper = self.tail_slopes / self.bends[[0, -1]]
        anchor = np.maximum(np.arange(self.bends.size) - 1, 0)
        return np.column_stack([self.edges[anchor], self.scores[anchor], [lower, *inner, upper], self.bends])


def _flat(values: FloatArray) -> FloatArray:
    return np.asarray(values, dtype=float).ravel()


def _local_bends(edges: FloatArray, scores: FloatArray) -> FloatArray:
    """Regress the pieces' log-slopes on z near each piece and each tail, since log dx/dz = constant + bend * z."""
    runs, middles = np.diff(scores), (scores[:-1] + scores[1:]) / 2
    targets = np.array([middles[0], *middles, middles[-1]])[:, None]
    reach = np.array([_TAIL_REACH, *np.full(runs.size, _INNER_REACH), _TAIL_REACH])[:, None]
    # A piece's log-slope is as precise as its probability is large.
    masses = runs * np.exp(-(middles**2) / 2).clip(1e-30)
    weights = masses / (1 + ((middles - targets) / reach) ** 2) ** 2
    deviations = middles - (weights @ middles / weights.sum(axis=1))[:, None]
    weights = weights * deviations / (weights * deviations**2).sum(axis=1, keepdims=True)
    log_slopes, bends = np.log(np.diff(edges) / runs), np.zeros(len(targets))
    for _ in range(3):
        # A chord is steeper than the curve at its middle.
        turns = bends[:, None] * runs
        bends = (weights * (log_slopes - np.log(special.exprel(turns)) + turns / 2)).sum(axis=1)
        bends = np.clip(bends, -_MAX_BEND, _MAX_BEND)
    bends[[0, -1]] = max(bends[0], -_MAX_TAIL_BEND), min(bends[-1], _MAX_TAIL_BEND)
    return bends
