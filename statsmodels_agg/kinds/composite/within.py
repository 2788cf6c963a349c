"""Where a margin's rows lie inside its cells: weighted points that stand for each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.binning.density import Margin, truncated_normal_rule
from statsmodels_agg.kinds.binning.edges import Axis

#: The points along each variable of a cell that has one, two or more binned ones: under a smooth density, and at most
#: under a uniform one, whose outer bins spread much further.
_SMOOTH_POINTS, _UNIFORM_POINTS = (6, 3, 3), (24, 12, 5)
#: Errors in the bins' shares are followed along this many polynomials; rougher ones cancel between neighbours.
_PATTERNS, _PATTERN_STEP = 4, 1e-4
_LEAST_BINS = 3
#: Open tails are stretched by a factor within these bounds, unless they hold too little of the variance to show it.
_STRETCHES, _LEAST_TAIL = (0.2, 2.0), 0.003
#: A margin passes while its skewness and kurtosis are within this many standard errors of a normal law's.
_ERRORS = 4.0
_LEAST_MASS = 1e-10


@dataclass(frozen=True, eq=False)
class VariableDensity:
    """The smooth density of a binned variable, from the weight in each of its bins and its known variance."""

    axis: Axis
    counts: FloatArray
    variance: float

    @cached_property
    def margin(self) -> Margin:
        # The rows in a bin of zero width are known exactly, and say nothing of the density between them.
        wide = self.axis.edges[1:] > self.axis.edges[:-1]
        if np.count_nonzero(self.counts[wide]) < _LEAST_BINS:
            raise UnsupportedError(
                f"{self.axis.name!r} has rows in fewer than {_LEAST_BINS} bins, too few to show its density. Use more "
                "bins or other edges, or assume within='uniform'."
            )
        return Margin.from_counts(np.unique(self.axis.edges), self.counts[wide])

    @cached_property
    def limits(self) -> tuple[FloatArray, FloatArray]:
        """The normal scores of each bin's ends, kept just apart."""
        low, high = self.margin.score(np.array([self.axis.lo, self.axis.hi]))
        return low, np.maximum(high, low + 1e-6)

    @cached_property
    def rule(self) -> tuple[FloatArray, FloatArray]:
        """The values and shares of the points of each bin, with a column per bin."""
        scores, shares = self._score_rule
        return self.values(scores, slice(None)), shares

    @property
    def means(self) -> FloatArray:
        return np.einsum("qb,qb->b", *self.rule)

    def values(self, scores: FloatArray, bins: IntArray | slice) -> FloatArray:
        inside, beyond = self._split(scores, bins)
        return inside + self._stretch * beyond

    @cached_property
    def drifts(self) -> tuple[FloatArray, FloatArray]:
        """Return (weights, drifts), which say how the bins' means answer to errors in the counts and the variance.

        Changes d in the counts and v in the variance move them by ``[*(d @ weights), v] @ drifts``.
        """
        total = self.counts.sum()
        roots = np.sqrt(self.counts / total)[:, None]
        middles = special.ndtri(np.clip((np.cumsum(self.counts) - self.counts / 2) / total, 1e-12, 1 - 1e-12))
        powers = np.vander(middles, min(_PATTERNS + 1, int(np.count_nonzero(self.counts))), increasing=True)
        patterns = np.divide(np.linalg.qr(roots * powers)[0], roots, out=np.zeros_like(powers), where=roots > 0)[:, 1:]
        steps = _PATTERN_STEP / np.abs(patterns).max(axis=0)
        moved = [replace(self, counts=self.counts * (1 + change)) for change in (patterns * steps).T]
        moved.append(replace(self, variance=self.variance * (1 + _PATTERN_STEP)) if self.axis.is_open else self)
        steps = np.append(steps, self.variance * _PATTERN_STEP)
        return patterns / total, (np.array([density.means for density in moved]) - self.means) / steps[:, None]

    @cached_property
    def _score_rule(self) -> tuple[FloatArray, FloatArray]:
        return truncated_normal_rule(*self.limits, _SMOOTH_POINTS[0])

    def _split(self, scores: FloatArray, bins: IntArray | slice) -> tuple[FloatArray, FloatArray]:
        """Return the margin's quantiles as a part between the finite edges, and a part beyond them."""
        values = np.clip(self.margin.quantile(scores), self.axis.lo[bins], self.axis.hi[bins])
        finite = self.axis.edges[np.isfinite(self.axis.edges)]
        inside = np.clip(values, finite[0], finite[-1])
        return inside, values - inside

    @cached_property
    def _stretch(self) -> float:
        """The factor on the open tails that gives the known variance. The counts alone only extrapolate them."""
        if not self.axis.is_open:
            return 1.0
        scores, shares = self._score_rule
        parts = np.reshape(self._split(scores, slice(None)), (2, -1))
        (inside, both), (_, beyond) = np.cov(parts, aweights=(shares * self.counts).ravel(), bias=True)
        if beyond < _LEAST_TAIL * self.variance:
            return 1.0
        root = np.sqrt(max(both**2 + beyond * (self.variance - inside), 0.0))
        return float(np.clip((root - both) / beyond, *_STRETCHES))


def uniform_points(axes: Sequence[Axis], bins: IntArray, spreads: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the values (variables, points, cells) and the shares (points, cells) of a product Gauss rule.

    `spreads` are the variables' standard deviations, against which the widest bin sets the number of points.
    """
    most = _UNIFORM_POINTS[min(len(axes), 3) - 1]
    widths = [(axis.hi - axis.lo)[row].max() / spread for axis, row, spread in zip(axes, bins, spreads, strict=True)]
    # Even numbers only, so that most margins have one shape.
    rules = [special.roots_sh_legendre(min(4 + 2 * int(2 * width), most)) for width in widths]
    grids = np.meshgrid(*(points for points, _ in rules), indexing="ij")
    values = [
        axis.lo[row] + grid.reshape(-1, 1) * (axis.hi - axis.lo)[row]
        for axis, row, grid in zip(axes, bins, grids, strict=True)
    ]
    shares = reduce(np.kron, (shares for _, shares in rules))
    return np.array(values), np.broadcast_to(shares[:, None], values[0].shape)


def smooth_points(
    densities: Sequence[VariableDensity], bins: IntArray, means: FloatArray, covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the same under a Gaussian copula: in each cell, the normal scores have these `means` and `covariance`.

    Each score takes a Gauss rule given those before it, and each path is weighted by its chance of staying in the cell.
    """
    size, n_cells = _SMOOTH_POINTS[min(len(densities), 3) - 1], bins.shape[1]
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(len(covariance)))
    draws, log_shares = np.zeros((0, 1, n_cells)), np.zeros((1, n_cells))
    for d, density in enumerate(densities):
        expected = means[d] + np.tensordot(root[d, :d], draws, 1)
        low, high = ((limit[bins[d]] - expected) / root[d, d] for limit in density.limits)
        points, shares = (a.reshape(size, *low.shape) for a in truncated_normal_rule(low.ravel(), high.ravel(), size))
        log_shares = (log_shares + np.log(shares) + (_log_mass(low, high) if d else 0.0)).reshape(-1, n_cells)
        draws = np.concatenate([np.tile(draws, (1, size, 1)), points.reshape(1, -1, n_cells)])
    scores = means[:, None] + np.tensordot(root, draws, 1)
    values = [density.values(z, row) for density, z, row in zip(densities, scores, bins, strict=True)]
    return np.array(values), special.softmax(log_shares, axis=0)


def _log_mass(low: FloatArray, high: FloatArray) -> FloatArray:
    """Return log P(low < Z < high), worked out in the nearer tail."""
    near, far = special.log_ndtr(np.minimum(high, -low)), special.log_ndtr(np.minimum(low, -high))
    return near + np.log(-np.expm1(far - near))


def is_normal(axis: Axis, counts: FloatArray, mean: float, spread: float, n_rows: float) -> bool:
    """Test the third and fourth Hermite polynomials, each averaged over every bin as the normal law would have it.

    This needs no density, whose extended tails are much noisier than the counts.
    """
    if axis.exact and np.count_nonzero(counts) < 3:
        return False
    shares = counts / counts.sum()
    low, high = (np.clip((side - mean) / spread, -40, 40) for side in (axis.lo, axis.hi))
    middles = (low + high) / 2
    if not axis.exact:
        low[0], high[-1] = -40.0, 40.0
    masses = special.ndtr(np.minimum(high, -low)) - special.ndtr(np.minimum(low, -high))
    for degree in (3, 4):
        ends = special.eval_hermitenorm(degree - 1, [low, high]) * np.exp(-np.square([low, high]) / 2)
        values = special.eval_hermitenorm(degree, middles)
        np.divide(ends[0] - ends[1], np.sqrt(2 * np.pi) * masses, out=values, where=masses > _LEAST_MASS)
        if abs(shares @ values) > _ERRORS * np.sqrt(min(shares @ values**2, special.factorial(degree)) / n_rows):
            return False
    return True
