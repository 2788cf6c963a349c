"""One variable's distribution, as a smooth increasing map from its normal score z to its value x.

Between two knots, and beyond the outer ones, x = a + b exp(bend * z): a shifted lognormal law, which is normal when
the bend is zero. So normal and lognormal margins are reproduced exactly, and shifting or rescaling x changes nothing.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray

#: How far along z, in standard deviations, the knots inform the bend of a piece between knots, and that of a tail.
_INNER_REACH, _TAIL_REACH = 0.5, 2.0
#: Prior standard deviations of the parabola's slope and curvature, and the factor on the scatter that they meet. It is
#: above one because a rough margin's lumps reach over several pieces.
_USUAL_BEND, _USUAL_CHANGE, _CAUTION = 0.3, 0.1, 3.0
#: Bounds on a bend. A tail of 1.5 is that of a lognormal whose 99th percentile is 33 times its median.
_MAX_TAIL_BEND, _MAX_BEND, _MIN_BEND = 1.5, 3.0, 1e-7
#: Scores are kept within this, beyond which no probability matters.
_MAX_SCORE = 30.0
#: An interval is cut short where the density has fallen by exp(-_DEPTH).
_DEPTH = 14.0
_MAX_TILT, _MAX_HALF = _DEPTH / 2, np.sqrt(2 * _DEPTH)
_GRID, _FINE_POINTS = 64, 24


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
        runs, middles = np.diff(scores), (scores[:-1] + scores[1:]) / 2
        chords = np.diff(edges) / runs
        if edges.size == 2:
            rooms = np.array([edges[0] - low, high - edges[1]])
            stretches = np.log1p(np.diff(edges) / np.where(rooms > 0, rooms, np.inf))
            inner = np.clip((stretches[0] - stretches[1]) / runs, -_MAX_TAIL_BEND, _MAX_TAIL_BEND)
        else:
            inner = _local_bends(middles, runs, chords)
        log_slopes, ends = np.log(chords) - _log_chord_excess(inner * runs), scores[[0, -1]]
        if runs.size > 2:
            tail_slopes, (lower, upper) = np.transpose([_tail(end, middles, runs, log_slopes) for end in ends])
        else:
            lower = upper = inner[0]
            tail_slopes = log_slopes[[0, -1]] + upper * (ends - middles[[0, -1]])
        bends = np.array(
            [np.clip(lower, -_MAX_TAIL_BEND, _MAX_BEND), *inner, np.clip(upper, -_MAX_BEND, _MAX_TAIL_BEND)]
        )
        return cls(_flat(edges), _flat(scores), bends, np.exp(tail_slopes))

    def with_tails(self, lower: float, upper: float) -> "Margin":
        """Return the margin with other bends in its tails."""
        return replace(self, bends=np.array([lower, *self.bends[1:-1], upper]))

    def quantile(self, z: FloatArray) -> FloatArray:
        """Return the value whose normal score is z."""
        x = np.empty(np.shape(z))
        _kernels.load("density").quantiles(self.scores, self._pieces, _flat(z), x.reshape(-1))
        return x

    def score(self, x: FloatArray) -> FloatArray:
        """Return the normal score of x, which is -30 or 30 beyond the margin's range."""
        z = np.empty(np.shape(x))
        _kernels.load("density").scores(self.edges, self._pieces, _MAX_SCORE, _flat(x), z.reshape(-1))
        return z

    @cached_property
    def _pieces(self) -> FloatArray:
        """A row of (edge, score, gain, bend) per piece, on which x = edge + gain * expm1(bend * (z - score))."""
        bends = np.where(np.abs(self.bends) < _MIN_BEND, _MIN_BEND, self.bends)
        inner = np.diff(self.edges) / np.expm1(bends[1:-1] * np.diff(self.scores))
        lower, upper = self.tail_slopes / bends[[0, -1]]
        anchor = np.maximum(np.arange(bends.size) - 1, 0)
        return np.column_stack([self.edges[anchor], self.scores[anchor], [lower, *inner, upper], bends])


def _flat(values: FloatArray) -> FloatArray:
    return np.asarray(values, dtype=float).ravel()


def _log_chord_excess(turns: FloatArray) -> FloatArray:
    """Return the log of a piece's chord over its slope at the middle, from its bend times its run."""
    return np.log(special.exprel(turns)) - turns / 2


def _weights(middles: FloatArray, runs: FloatArray, distances: FloatArray) -> FloatArray:
    """Weigh pieces by nearness and by their probability, to which the precision of a log-slope is proportional."""
    return runs * np.exp(-(middles**2) / 2).clip(1e-30) / (1 + distances**2) ** 2


def _local_bends(middles: FloatArray, runs: FloatArray, chords: FloatArray) -> FloatArray:
    """Regress the pieces' log-slopes on z near each piece, since log dx/dz = constant + bend * z."""
    weights = _weights(middles, runs, (middles - middles[:, None]) / _INNER_REACH)
    deviations = middles - (weights @ middles / weights.sum(axis=1))[:, None]
    weights *= deviations / (weights * deviations**2).sum(axis=1, keepdims=True)
    bends = np.zeros(runs.size)
    for _ in range(3):
        log_slopes = np.log(chords) - _log_chord_excess(bends[:, None] * runs)
        bends = (weights * log_slopes).sum(axis=1).clip(-_MAX_BEND, _MAX_BEND)
    return bends


def _tail(end: float, middles: FloatArray, runs: FloatArray, log_slopes: FloatArray) -> tuple[float, float]:
    """Return log dx/dz and the bend at an outer knot, from a parabola through the nearby log-slopes.

    The parabola is shrunk towards a constant, that is, a normal tail, as far as the log-slopes scatter about it. So
    a smooth margin is followed closely, while the last lump or gap of a rough one is not taken for a trend.
    """
    weights = _weights(middles, runs, (middles - end) / _TAIL_REACH)
    roots = np.sqrt(weights * weights.sum() / (weights @ weights))
    basis, targets = np.vander(middles, 3, increasing=True) * roots[:, None], log_slopes * roots
    span = np.linalg.qr(basis[:, : runs.size - 1])[0]
    residuals, freedom = targets - span @ (targets @ span), roots**2 @ (1 - (span**2).sum(axis=1))
    noise = max(_CAUTION * np.sqrt(residuals @ residuals / max(freedom, 1e-12)), 1e-6)
    # The prior gives way to a strong skew, which no lump would explain.
    skew = np.linalg.lstsq(basis[:, :2], targets, rcond=None)[0][1]
    prior = np.diag([0.0, noise / np.hypot(_USUAL_BEND, skew**2 / 2), noise / _USUAL_CHANGE])
    level, bend, change = np.linalg.lstsq(np.vstack([basis, prior]), [*targets, 0, 0, 0], rcond=None)[0]
    return level + (bend + change * end) * end, bend + 2 * change * end


def truncated_normal_rule(a: FloatArray, b: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """Return the points and shares, each of shape (size, n), of the Gauss rule on each [a, b].

    Either end may be infinite, and a = b gives that point. Moments are right to about 1e-3 of the law's spread.

    On its interval, mapped to [-1, 1], the density is proportional to exp(-tilt * t - (half * t)**2 / 2). The rule is a
    smooth function of these two numbers, so it is tabulated once and interpolated, at a few nanoseconds a point.
    """
    points, shares = np.empty((2, size, len(a)))
    ends = (np.ascontiguousarray(end, dtype=float) for end in (a, b))
    _kernels.load("density").normal_rules(_table(size), _DEPTH, *ends, points, shares)
    return points, shares


@cache
def _table(size: int) -> FloatArray:
    """Return the points, then the shares, for each (tilt, half) on the grid, by Stieltjes's recurrence."""
    grid = np.linspace(0, 1, _GRID)
    tilt, half = np.repeat(_MAX_TILT * grid, _GRID)[:, None], np.tile(_MAX_HALF * grid, _GRID)[:, None]
    t, masses = np.polynomial.legendre.leggauss(max(_FINE_POINTS, 3 * size))
    current = np.sqrt(masses * np.exp(-tilt * t - (half * t) ** 2 / 2))
    previous = np.zeros_like(current)
    jacobi = np.zeros((len(current), size, size))
    for k in range(size):
        norm = np.sqrt(np.einsum("ij,ij->i", current, current))
        current /= norm[:, None]
        jacobi[:, k, k] = current**2 @ t
        if k:
            jacobi[:, k, k - 1] = norm
        current, previous = (t - jacobi[:, k, k, None]) * current - norm[:, None] * previous, current
    points, vectors = np.linalg.eigh(jacobi)
    return np.hstack([points, vectors[:, 0] ** 2]).reshape(_GRID, _GRID, -1)
