"""The integral over the effects of one factor, or of nested factors, by adaptive Gauss-Hermite quadrature.

The nodes are those of the normal law that matches the effects' posterior in its mode and curvature, so one point is
Laplace's approximation. Each effect is eliminated in turn, innermost first. Effects are held by leaf, that is by group
of the innermost factor: a leaf has a column with the effects of all the groups above it and then its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, product

import numpy as np
from scipy import special

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.likelihood.multilevel.rows import (
    MODE_ITERATIONS,
    ROUNDING,
    Groups,
    Integral,
    RowDerivatives,
    RowModel,
    Runs,
    inner,
    through_mode,
)

#: The least curvature that is believed. Only the cauchit's can fall below one.
_LEAST_PIVOT = 0.01


@dataclass(frozen=True, eq=False)
class Hierarchy(Groups):
    """Rows that are sorted by nested factors.

    Attributes
    ----------
    starts : tuple of int arrays
        For each factor, outermost first, where its groups start among the next factor's, or last among the rows.
    """

    starts: tuple[IntArray, ...]
    widths: tuple[int, ...]

    @cached_property
    def runs(self) -> list[Runs]:
        return [Runs.of(starts) for starts in self.starts]

    @cached_property
    def _above(self) -> list[Runs | None]:
        """For each effect that is the first of an inner factor, that factor's groups by parent."""
        parents = [None, *self.runs]
        return [None if j else parents[level] for level, width in enumerate(self.widths) for j in range(width)]

    def up(self, values: FloatArray, d: int) -> FloatArray:
        """Sum from the groups that have effect d to those that have the one before."""
        return values if (runs := self._above[d]) is None else runs.add(values)

    def down(self, values: FloatArray, d: int) -> FloatArray:
        return values if (runs := self._above[d]) is None else runs.spread(values)

    def to_top(self, values: FloatArray) -> FloatArray:
        for runs in self.runs[-2::-1]:
            values = runs.add(values)
        return values

    def to_leaves(self, values: FloatArray, level: int = 0) -> FloatArray:
        for runs in self.runs[level:-1]:
            values = runs.spread(values)
        return values

    def _firsts(self, level: int, last: int | None = None) -> IntArray:
        """Return where a factor's groups start among the rows or, with last=-1, among the leaves."""
        firsts: IntArray = np.arange(self.starts[level].size)
        for starts in self.starts[level:last]:
            firsts = starts[firsts]
        return firsts

    @cached_property
    def shares(self) -> FloatArray:
        """The part of each effect's prior that each leaf carries."""
        shares = [self.to_leaves(1 / np.diff(self._firsts(level, -1)), level) for level in range(len(self.widths))]
        return np.repeat(shares, self.widths, axis=0)

    @property
    def n_independent(self) -> int:
        return self.starts[0].size - 1

    @property
    def top_codes(self) -> IntArray:
        return Runs.of(self._firsts(0)).codes

    @property
    def codes(self) -> list[IntArray]:
        return [self.runs[-1].codes] * sum(self.widths)

    def afresh(self) -> "Hierarchy":
        return Hierarchy(self.starts, self.widths)

    def zeros(self) -> FloatArray:
        return np.zeros((sum(self.widths), self.starts[-1].size - 1))

    def spread(self, effects: FloatArray) -> FloatArray:
        return self.runs[-1].spread(effects)

    def pieces(self, size: int) -> Iterator[tuple["Hierarchy", slice, slice]]:
        firsts = self._firsts(0)
        cuts = np.unique(np.searchsorted(firsts, np.linspace(0, firsts[-1], 2 + (firsts[-1] - 1) // size)))
        for first, last in pairwise(cuts):
            own = []
            for starts in self.starts:
                leaves = slice(first, last)
                own.append(starts[first : last + 1] - starts[first])
                first, last = starts[first], starts[last]
            yield Hierarchy(tuple(own), self.widths), slice(first, last), leaves

    def by_group(self, effects: FloatArray) -> list[FloatArray]:
        parts = np.split(effects, np.cumsum(self.widths)[:-1])
        return [part[..., self._firsts(level, -1)[:-1]] for level, part in enumerate(parts)]

    def modes(self, model: RowModel, effects: FloatArray, tolerance: float) -> FloatArray | None:
        rows, loads = self.runs[-1], model.loads
        step, here, reached = np.zeros_like(effects), None, -np.inf
        for _ in range(MODE_ITERATIONS):
            trial = effects + step
            log_p, first, second = model.intervals.curvature(inner(loads, rows.spread(trial)))
            pull = self.shares * trial
            value = self.to_top(rows.add(log_p) - inner(pull, trial) / 2)
            if (worse := ~(value >= reached)).any():
                if here is None:
                    return None
                step *= self.to_leaves(np.where(worse, 0.3, 1.0))
                continue
            here, effects, reached = value, trial, value - ROUNDING * (1 + np.abs(value))
            step = self.factor(loads, second).solve(rows.add(loads * first) - pull)
            if np.abs(step).max() < tolerance:
                return effects + step
        return None

    def factor(self, loads: FloatArray, second: FloatArray) -> "TreeFactor":
        front = -self.runs[-1].add((loads * second)[:, None] * loads)
        pivots, slopes = [], []
        for d in reversed(range(len(loads))):
            pivots.append(np.maximum(np.abs(1 + front[d, d]), _LEAST_PIVOT))
            slopes.append(front[d, :d] / pivots[-1])
            if d:
                front = self.up(front[:d, :d] - slopes[-1][:, None] * front[d, :d], d)
        return TreeFactor(self, pivots[::-1], slopes[::-1])

    def integrate(self, model: RowModel, modes: FloatArray, points: int, order: int) -> Integral:
        rows, loads, by_row = self.runs[-1], model.loads, self.spread(modes)
        shift, pull = inner(loads, by_row), self.shares * modes
        at = model.intervals.derivatives(shift)
        factor = self.factor(loads, at.second)
        if points == 1:
            values, posterior = factor.add_up((rows.add(at.log_p) - inner(pull, modes) / 2)[None], 1)
        else:
            root, (nodes, powers) = factor.roots[-1], _grid(points, len(loads))
            root_by_row, weighted = rows.spread(root), self.shares[:, None] * root
            rates = np.vstack([shift, inner(loads[:, None], root_by_row)])
            square = inner(weighted[:, :, None], root[:, None]).reshape(-1, rows.size)
            prior = np.vstack([inner(pull, modes) / 2, inner(pull[:, None], root), square / 2])
            values, posterior = factor.add_up(model.intervals.node_sums(rates, nodes, rows) - powers @ prior, points)
        if not order or not np.isfinite(values.sum()):
            return Integral(values, None)
        if points == 1:
            direct, by_root, by_rates = (at.upper[0], at.lower[0], at.first), None, None
        else:
            upper, lower, along, by_rates = model.intervals.node_means(rates, nodes, rows, posterior)
            moments = powers.T @ posterior
            mean, products = moments[1 : 1 + len(loads)], moments[1 + len(loads) :].reshape(root.shape)
            weighted = weighted.swapaxes(0, 1)
            by_root = rows.add(loads[:, None] * by_rates) - pull[:, None] * mean
            by_root -= inner(weighted[:, :, None], products[:, None])
            direct, pull = (upper, lower, along), pull + inner(weighted, mean[:, None])
        bend = inner(rows.spread(factor.adjoint(by_root)), loads[:, None])
        adjoints = through_mode(
            at, loads, by_row, direct, bend, lambda shares: rows.spread(factor.solve(rows.add(shares) - pull))
        )
        if by_rates is not None:
            adjoints.loads[:] += inner(root_by_row.swapaxes(0, 1), by_rates[:, None])
        return Integral(values, adjoints)

    def quadratic(self, model: RowModel, at: RowDerivatives, sides: Sequence[FloatArray]) -> FloatArray:
        return np.tensordot(sides, self.factor(model.loads, at.second).solve(sides), ((0, 2), (0, 2)))

    def covariances(self, model: RowModel, at: RowDerivatives) -> list[FloatArray]:
        inverse, ends = -2 * self.factor(model.loads, at.second).adjoint(None), np.cumsum(self.widths)
        return [part[:, end - len(part) : end] for part, end in zip(self.by_group(inverse), ends, strict=True)]


@dataclass(frozen=True, eq=False)
class TreeFactor:
    """The curvature H of the effects, as a normal law.

    Given those before it, effect d has the precision pivots[d] and the mean -slopes[d]'(those effects).
    """

    groups: Hierarchy
    pivots: list[FloatArray]
    slopes: list[FloatArray]

    def solve(self, shares: FloatArray | Sequence[FloatArray]) -> FloatArray:
        """Return H^-1 b by leaf, given the leaves' shares of b. Axes between the effect's and the leaf's are kept."""
        rest, own = np.asarray(shares), []
        middle = (slice(None), *[None] * (rest.ndim - 2))
        for d in reversed(range(len(rest))):
            own.append(rest[d] / self.pivots[d])
            if d:
                rest = self.groups.up(rest[:d] - self.slopes[d][middle] * rest[d], d)
        solution = own.pop()[None]
        for d in range(1, len(self.pivots)):
            solution = self.groups.down(solution, d)
            solution = np.concatenate([solution, (own.pop() - inner(self.slopes[d], solution))[None]])
        return solution

    @cached_property
    def roots(self) -> list[FloatArray]:
        """For each d, the triangle that turns standard normal nodes into the effects up to d."""
        roots: list[FloatArray] = []
        for d, (pivot, slopes) in enumerate(zip(self.pivots, self.slopes, strict=True)):
            root = np.zeros((d + 1, d + 1, pivot.size))
            root[d, d] = 1 / np.sqrt(pivot)
            if d:
                root[:d, :d] = self.groups.down(roots[-1], d)
                root[d, :d] = -inner(slopes[:, None], root[:d, :d])
            roots.append(root)
        return roots

    def add_up(self, logs: FloatArray, points: int) -> tuple[FloatArray, FloatArray]:
        """Turn the log-integrand by node and leaf into the top groups' log-integrals, and the nodes' posterior."""
        conditionals = []
        for d in reversed(range(len(self.pivots))):
            logs = logs.reshape(-1, points, logs.shape[-1])
            if points > 1:
                logs += _rule(points)[1][:, None]
                top = logs.max(axis=1, keepdims=True)
                logs -= top
                total = np.exp(logs, out=logs).sum(axis=1, keepdims=True)
                conditionals.append(np.divide(logs, total, out=logs))
                logs = top + np.log(total)
            logs = self.groups.up(logs[:, 0] - np.log(self.pivots[d]) / 2, d)
        posterior = np.ones((1, 1))
        for d, conditional in enumerate(conditionals[::-1]):
            if d:
                conditional *= self.groups.down(posterior, d)[:, None]
            posterior = conditional.reshape(-1, conditional.shape[-1])
        return logs[0], posterior

    def adjoint(self, by_root: FloatArray | None) -> FloatArray:
        """Return by leaf the derivative in H of -log det(H) / 2, plus a sum with these derivatives in the last root."""
        by_pivot, by_slopes = [-0.5 / pivot for pivot in self.pivots], [0.0 * slopes for slopes in self.slopes]
        for d in reversed(range(len(self.pivots)) if by_root is not None else ()):
            assert by_root is not None
            by_pivot[d] *= 1 + by_root[d, d] * self.roots[d][d, d]
            if d:
                by_slopes[d] = -inner(self.roots[d][:d, :d].swapaxes(0, 1), by_root[d, :d, None])
                by_root = self.groups.up(by_root[:d, :d] - self.slopes[d][:, None] * by_root[d, :d], d)
        front = by_pivot[0][None, None]
        for d in range(1, len(self.pivots)):
            slopes, direct = self.slopes[d], by_slopes[d] / self.pivots[d]
            outer, front = self.groups.down(front, d), np.empty((d + 1, d + 1, self.pivots[d].size))
            along = inner(outer, slopes[:, None])
            front[:d, :d] = outer
            front[d, :d] = front[:d, d] = direct / 2 - along
            front[d, d] = by_pivot[d] + inner(along - direct, slopes)
        return front


@lru_cache(32)
def _rule(points: int) -> tuple[FloatArray, FloatArray]:
    """Return the Gauss-Hermite nodes, and the logs of their weights over the normal density's kernel."""
    nodes, weights = special.roots_hermitenorm(points)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


@lru_cache(8)
def _grid(points: int, width: int) -> tuple[FloatArray, FloatArray]:
    """Return the product rule's nodes as rows, and for each 1, its coordinates and their products."""
    nodes = np.array(list(product(_rule(points)[0], repeat=width)))
    squares = (nodes[:, :, None] * nodes[:, None]).reshape(len(nodes), -1)
    return nodes, np.column_stack([np.ones(len(nodes)), nodes, squares])
