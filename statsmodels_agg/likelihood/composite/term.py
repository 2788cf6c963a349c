"""The composite objective: a sum of log-likelihoods over margins, each of which sees a few of the columns.

Given a margin's columns x_I, the others are taken to be normal about their linear regression on x_I. So the index
x'beta has the mean E(x | x_I)'beta and a leftover variance v, and at each cut the margin sees theta only through its
*local* parameters (a, b, v): P(class <= k | x_I) = G(a - b'x_I, v).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families.laws import LINKS, IntervalLaw, Law
from statsmodels_agg.likelihood.composite.links import MAX_SPREAD, Blurred, blurred
from statsmodels_agg.likelihood.term import Evaluation, Term

#: Thresholds (margins x cuts x nodes x cells) in one block, whose arrays then stay in the cache.
_BLOCK_POINTS = 1 << 15
_LEAST_PROBABILITY = 1e-290


class CovariateMoments(NamedTuple):
    """The mean of x - origin and the covariance of x. Any leading axes run over replicates."""

    mean: FloatArray
    covariance: FloatArray


class Equations(NamedTuple):
    """Each cut's threshold at x = origin, and its slopes as a row."""

    cuts: FloatArray
    slopes: FloatArray


class OmittedRegression(NamedTuple):
    """E(x | x_I) - origin = intercepts + (x_I - origin_I) @ loadings, per margin; `cross` is Cov(x_I, x)."""

    intercepts: FloatArray
    loadings: FloatArray
    cross: FloatArray

    @classmethod
    def of(cls, moments: CovariateMoments, columns: IntArray) -> "OmittedRegression":
        mean, covariance = moments
        cross = covariance[..., columns, :]
        own = covariance[..., columns[:, :, None], columns[:, None, :]]
        loadings = cross / own if columns.shape[1] == 1 else np.linalg.inv(own) @ cross
        return cls(mean[..., None, :] - np.einsum("...a,...ap->...p", mean[..., columns], loadings), loadings, cross)

    def localise(self, covariance: FloatArray, equations: Equations) -> tuple[FloatArray, FloatArray]:
        """Return (a, b, v) by margin and cut, and half the gradient of v in the slopes."""
        cuts, slopes = equations
        b = (self.loadings @ slopes.T).swapaxes(-1, -2)
        leftover = (slopes @ covariance)[..., None, :, :] - np.einsum("...ja,...ap->...jp", b, self.cross)
        a, v = cuts - self.intercepts @ slopes.T, np.einsum("...p,...p->...", leftover, slopes)
        return np.concatenate([a[..., None], b, v[..., None]], axis=-1), leftover

    def pull_back(self, leftover: FloatArray, gradient: FloatArray) -> FloatArray:
        """Turn a gradient in the local parameters into one in each cut's (threshold, slopes), summed over margins."""
        by_a, by_b, by_v = gradient[..., 0], gradient[..., 1:-1], gradient[..., -1]
        by_slopes = np.einsum("...mja,...map->...jp", by_b, self.loadings) - by_a.swapaxes(-1, -2) @ self.intercepts
        by_slopes += 2 * np.einsum("...mj,...mjp->...jp", by_v, leftover)
        return np.concatenate([by_a.sum(axis=-2)[..., None], by_slopes], axis=-1)

    def jacobian(self, leftover: FloatArray) -> FloatArray:
        """Return the derivatives of the local parameters in each cut's (threshold, slopes), by margin and cut."""
        n_margins, n_cuts, p = leftover.shape
        jacobian = np.zeros((n_margins, n_cuts, self.loadings.shape[1] + 2, p + 1))
        jacobian[:, :, 0, 0], jacobian[:, :, 0, 1:] = 1.0, -self.intercepts[:, None]
        jacobian[:, :, 1:-1, 1:], jacobian[:, :, -1, 1:] = self.loadings[:, None], 2 * leftover
        return jacobian


@dataclass(frozen=True, eq=False)
class Stack:
    """Margins of one shape, which are evaluated together. Those with fewer cells are padded with empty ones.

    Attributes
    ----------
    columns : (margins, width) int array
        Each margin's columns, which are linearly independent.
    nodes : (margins, 1 + width, nodes, cells) float array
        The factors of a and b in the threshold at the points that stand for each cell: 1, then origin_I - x_I.
    shares : (margins, nodes, cells) float array
    counts : (margins, levels, cells) float array
    """

    columns: IntArray
    nodes: FloatArray
    shares: FloatArray
    counts: FloatArray

    def blocks(self, n_cuts: int) -> Iterator[tuple[slice, slice]]:
        """Yield ranges of margins and of cells."""
        n_margins, n_nodes, n_cells = self.shares.shape
        size = max(1, _BLOCK_POINTS // (n_cuts * n_nodes))
        for margins in slices(n_margins, max(1, size // n_cells)):
            for cells in slices(n_cells, size):
                yield margins, cells


class LocalSums(NamedTuple):
    """A value, and derivatives in the local parameters by margin and cut; `next` pairs each cut with the next."""

    value: float
    gradient: FloatArray
    same: FloatArray
    next: FloatArray


@dataclass(frozen=True, eq=False)
class CellBlock:
    """One block of a stack at given local parameters. Every array's axes start with the margin, then the cut or class.

    `upper` and `lower` are the gradient of P(class <= k) over the probability of class k and of class k + 1, so that
    the score of a row of class k is upper[k] at its own cut and -lower[k - 1] at the one below.
    """

    nodes: FloatArray
    counts: FloatArray
    weighted: Blurred

    @classmethod
    def of(
        cls, stack: Stack, block: tuple[slice, slice], law: IntervalLaw, omitted: str, local: FloatArray
    ) -> "CellBlock":
        margins, cells = block
        nodes, shares, local = stack.nodes[margins, ..., cells], stack.shares[margins, None, :, cells], local[margins]
        t = np.einsum("mja,maqc->mjqc", local[..., :-1], nodes)
        values = blurred(omitted, LINKS[law.link], t.reshape(-1, shares[0].size), local[..., -1].ravel())
        counts = (law.classes == np.arange(law.n_cuts + 1)[:, None]) @ stack.counts[margins, :, cells]
        return cls(nodes, counts, Blurred(*(value.reshape(t.shape) * shares for value in values)))

    @cached_property
    def probabilities(self) -> FloatArray:
        cdf, sf = self.weighted.cdf.sum(axis=2), self.weighted.sf.sum(axis=2)
        inner = np.where(cdf[:, :-1] > 0.5, sf[:, :-1] - sf[:, 1:], cdf[:, 1:] - cdf[:, :-1])
        return np.concatenate([cdf[:, :1], inner, sf[:, -1:]], axis=1)

    @cached_property
    def _inverse(self) -> FloatArray:
        p = self.probabilities
        return np.divide(1.0, p, out=np.zeros_like(p), where=p > _LEAST_PROBABILITY)

    @cached_property
    def _gradients(self) -> FloatArray:
        by_threshold = np.einsum("mjqc,maqc->mjac", self.weighted.t, self.nodes)
        return np.concatenate([by_threshold, self.weighted.v.sum(axis=2, keepdims=True)], axis=2)

    @cached_property
    def upper(self) -> FloatArray:
        return self._gradients * self._inverse[:, :-1, None]

    @cached_property
    def lower(self) -> FloatArray:
        return self._gradients * self._inverse[:, 1:, None]

    def sums(self) -> LocalSums:
        counts, occupied = self.counts, self.counts > 0
        seen = self.probabilities[occupied]
        value = float(counts[occupied] @ np.log(seen)) if seen.min(initial=1.0) > _LEAST_PROBABILITY else -np.inf
        below, above = self.upper * counts[:, :-1, None], self.lower * counts[:, 1:, None]
        upper, lower = self.upper.swapaxes(2, 3), self.lower.swapaxes(2, 3)
        same = self._curvature() - below @ upper - above @ lower
        return LocalSums(value, (below - above).sum(axis=3), same, above[:, :-1] @ upper[:, 1:])

    def _curvature(self) -> FloatArray:
        """Return the part of the Hessian that comes from the second derivatives of G."""
        ratios = self.counts * self._inverse
        pull = (ratios[:, :-1] - ratios[:, 1:])[:, :, None]
        n_margins, n_cuts, size = *pull.shape[:2], self.nodes.shape[1]
        nodes = self.nodes.reshape(n_margins, 1, size, -1)
        tt, tv, vv = ((field * pull).reshape(n_margins, n_cuts, 1, -1) for field in self.weighted[-3:])
        curvature = np.empty((n_margins, n_cuts, size + 1, size + 1))
        curvature[..., :-1, :-1] = (tt * nodes) @ nodes.swapaxes(2, 3)
        curvature[..., -1, :-1] = curvature[..., :-1, -1] = (tv @ nodes.swapaxes(2, 3))[:, :, 0]
        curvature[..., -1, -1] = vv.sum(axis=(2, 3))
        return curvature


@dataclass(frozen=True, eq=False)
class Composite(Term):
    """The sum of the margins' log-likelihoods, for an `IntervalLaw` with no scale.

    `omitted` chooses G, as in `blurred`; the forms that neglect correlations do so through `moments`.
    """

    stacks: tuple[Stack, ...]
    origin: FloatArray
    moments: CovariateMoments
    omitted: str

    @property
    def total_weight(self) -> float:
        """The weight of the rows, which every margin counts once."""
        return float(self.stacks[0].counts[0].sum())

    @cached_property
    def regressions(self) -> tuple[OmittedRegression, ...]:
        return tuple(OmittedRegression.of(self.moments, stack.columns) for stack in self.stacks)

    def layout(self, law: IntervalLaw, coefficients: FloatArray) -> tuple[Equations, FloatArray]:
        """Return the equations, and the matrix that gives each cut's (threshold, slopes) from the coefficients."""
        common, _, cuts, free = law.unpack(np.arange(law.size, dtype=float))
        positions = np.empty((law.n_cuts, law.free.size + 1), dtype=np.intp)
        positions[:, 0], positions[:, 1:][:, ~law.free], positions[:, 1:][:, law.free] = cuts, common, free
        matrix = (positions[..., None] == np.arange(law.size)).astype(float)
        matrix[:, 0] = matrix[:, 0] + (law.centre - self.origin) @ matrix[:, 1:]
        values = matrix @ coefficients
        return Equations(values[:, 0], values[:, 1:]), matrix

    def spread(self, law: IntervalLaw, coefficients: FloatArray) -> float:
        """Return the greatest standard deviation of an index that a margin omits."""
        equations = self.layout(law, coefficients)[0]
        variances = (r.localise(self.moments.covariance, equations)[0][..., -1].max() for r in self.regressions)
        return 0.0 if self.omitted == "ignore" else float(np.sqrt(max(0.0, *variances)))

    def local_sums(self, stack: Stack, law: IntervalLaw, local: FloatArray) -> LocalSums:
        n_margins, n_cuts, size = local.shape
        value, gradient = 0.0, np.zeros_like(local)
        same, following = np.zeros((n_margins, n_cuts, size, size)), np.zeros((n_margins, n_cuts - 1, size, size))
        for block in stack.blocks(n_cuts):
            sums = CellBlock.of(stack, block, law, self.omitted, local).sums()
            value += sums.value
            for total, piece in zip((gradient, same, following), sums[1:], strict=True):
                total[block[0]] += piece
        return LocalSums(value, gradient, same, following)

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        assert isinstance(law, IntervalLaw)
        equations, matrix = self.layout(law, coefficients)
        covariance, total = self.moments.covariance, Evaluation.zeros(law.size, order)
        for stack, regression in zip(self.stacks, self.regressions, strict=True):
            local, leftover = regression.localise(covariance, equations)
            if self.omitted != "ignore" and not local[..., -1].max() <= MAX_SPREAD**2:
                return Evaluation.zeros(law.size, order, -np.inf)
            sums = self.local_sums(stack, law, local)
            piece = Evaluation.zeros(law.size, order, sums.value)
            if order >= 1:
                piece.score[:] = np.tensordot(regression.pull_back(leftover, sums.gradient), matrix)
            if order >= 2:
                piece.hessian[:] = _hessian(regression, leftover, covariance, sums, matrix)
            total += piece
        return total


def _hessian(
    regression: OmittedRegression, leftover: FloatArray, covariance: FloatArray, sums: LocalSums, matrix: FloatArray
) -> FloatArray:
    jacobian = regression.jacobian(leftover)
    same = _by_cut(jacobian, sums.same @ jacobian)
    following = _by_cut(jacobian[:, :-1], sums.next @ jacobian[:, 1:])
    # v is quadratic in the slopes, with the leftover covariance of x as its matrix.
    by_v = 2 * sums.gradient[..., -1, None, None]
    same[:, 1:, 1:] += by_v.sum(axis=0) * covariance
    same[:, 1:, 1:] -= _by_cut(by_v * regression.cross[:, None], regression.loadings[:, None])
    pulled = same @ matrix / 2
    pulled[:-1] += following @ matrix[1:]
    half = np.tensordot(matrix, pulled, ((0, 1), (0, 1)))
    return half + half.T


def _by_cut(left: FloatArray, right: FloatArray) -> FloatArray:
    """Sum left' @ right over the margins, for each cut."""
    left, right = (a.swapaxes(0, 1).reshape(a.shape[1], len(a) * a.shape[2], a.shape[3]) for a in (left, right))
    return left.swapaxes(1, 2) @ right
