"""Random effects with covariates that are known only by their brackets.

Given the effects, a row's probability is an average over the nodes of its brackets. Where the rows lie inside those is
uncertain too: that is the *nuisance*, the slopes of some last columns of x, which have a standard normal prior.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.families import ParameterMap
from statsmodels_agg.families.multilevel import Multilevel
from statsmodels_agg.likelihood.mixture import Mixture
from statsmodels_agg.likelihood.multilevel.objective import GroupedRows, MarginalLikelihood
from statsmodels_agg.likelihood.multilevel.rows import Adjoints, Intervals, RowDerivatives, RowModel, Runs
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.term import Evaluation, Term

#: The values of x at all the nodes of one piece, or of the log-probabilities in one batch of quadrature nodes.
_PIECE_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class MixedIntervals(Intervals):
    """Rows that each average several intervals. The ends run node by node, and `shares` has a row per node."""

    shares: FloatArray
    counts: FloatArray

    @classmethod
    def of(cls, nodes: Intervals, shares: FloatArray, counts: FloatArray) -> "MixedIntervals":
        """A node at which non-parallel curves cross has no probability."""
        possible = nodes.upper > nodes.lower
        upper, lower = np.where(possible, nodes.upper, np.inf), np.where(possible, nodes.lower, -np.inf)
        return cls(nodes.link, upper, lower, None, shares * possible.reshape(shares.shape), counts)

    @property
    def in_order(self) -> bool:
        return bool(self.shares.any(axis=0).all())

    def _mixed(self, logs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the rows' weighted log-probabilities, and each node's weighted share in its row's."""
        logs = np.where(self.shares > 0, logs.reshape(*logs.shape[:-1], *self.shares.shape), -np.inf)
        top = logs.max(axis=-2, keepdims=True)
        joint = np.exp(logs - top) * self.shares
        total = joint.sum(axis=-2, keepdims=True)
        return (top + np.log(total))[..., 0, :] * self.counts, joint * (self.counts / total)

    def curvature(self, shift: FloatArray) -> FloatArray:
        return np.array(self.derivatives(shift)[:3])

    def derivatives(self, shift: FloatArray) -> RowDerivatives:
        """These are the cumulants of the nodes' own derivatives."""
        at = super().derivatives(np.tile(shift, len(self.shares)))
        log_p, posterior = self._mixed(at.log_p)
        first, second = at.first.reshape(posterior.shape), at.second.reshape(posterior.shape)
        gap = first - (mean := (posterior * first).sum(axis=0)) / self.counts
        bend = second + gap**2
        bend -= (mean_bend := (posterior * bend).sum(axis=0)) / self.counts
        upper, lower = (
            posterior * np.array([value, rate + value * gap, curve + 2 * gap * rate + value * bend])
            for value, rate, curve in (end.reshape(3, *posterior.shape) for end in (at.upper, at.lower))
        )
        return RowDerivatives(log_p, mean, mean_bend, (upper[2] + lower[2]).sum(axis=0), upper, lower)

    def _batches(self, rates: FloatArray, nodes: FloatArray) -> Iterator[tuple[slice, Any, FloatArray, FloatArray]]:
        """Yield some quadrature nodes, the arguments that make each interval a group there, and `_mixed`."""
        rates, alone = np.tile(rates, len(self.shares)), Runs.of(np.arange(self.upper.size + 1))
        for first in range(0, len(nodes), size := 1 + _PIECE_CELLS // 8 // self.upper.size):
            arguments = rates, nodes[first : first + size], alone
            yield slice(first, first + size), arguments, *self._mixed(Intervals.node_sums(self, *arguments))

    def node_sums(self, rates: FloatArray, nodes: FloatArray, groups: Runs) -> FloatArray:
        return np.vstack([groups.add(log_p) for _, _, log_p, _ in self._batches(rates, nodes)])

    def node_means(
        self, rates: FloatArray, nodes: FloatArray, groups: Runs, posterior: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        totals: list[Any] = [0.0] * 4
        for batch, (tiled, own, alone), _, within in self._batches(rates, nodes):
            within *= groups.spread(posterior[batch])[:, None]
            means = super().node_means(tiled, own, alone, within.reshape(len(own), -1))
            totals = [t + m.reshape(*m.shape[:-1], *self.shares.shape) for t, m in zip(totals, means, strict=True)]
        return totals[0], totals[1], totals[2].sum(axis=0), totals[3].sum(axis=1)


class MixedRowModel(RowModel):
    """A `Mixture` at one theta: the model of its nodes as rows, which share their row's loads."""

    def __init__(self, family: Multilevel, theta: FloatArray, mixture: Mixture, columns: FloatArray, order: IntArray):
        self.mixture, n_rows = mixture, len(mixture)
        self.nodes = RowModel(family, theta, mixture.node_rows(), np.tile(columns, len(mixture.shares)), order)
        self.intervals = MixedIntervals.of(self.nodes.intervals, mixture.shares, mixture.unit_weights)
        self.loads, self.columns = self.nodes.loads[:, :n_rows], self.nodes.columns[:, :n_rows]
        self.rows, self.root_slopes = mixture.base, self.nodes.root_slopes
        self.scale = None if self.nodes.scale is None else self.nodes.scale[:n_rows]

    def shifted(self, shift: FloatArray) -> Term:
        return replace(self.mixture, base=self._shifted_rows(shift))

    def score(self, adjoints: Adjoints, codes: IntArray | None = None, size: int = 1) -> FloatArray:
        upper, lower, loads = adjoints
        on_nodes = Adjoints(upper.ravel(), lower.ravel(), np.pad(loads, ((0, 0), (0, upper.size - loads.shape[1]))))
        return self.nodes.score(on_nodes, None if codes is None else np.tile(codes, len(upper)), size)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedMixture(GroupedRows):
    """`rows` are the base of this `mixture`."""

    mixture: Mixture

    @property
    def piece_rows(self) -> int:
        return 1 + _PIECE_CELLS // (len(self.mixture.shares) * (self.rows.x.shape[1] + 30))

    def model(self, family: Multilevel, theta: FloatArray, rows: slice) -> RowModel:
        return MixedRowModel(
            family, theta, replace(self.mixture, base=self.rows).take(rows), self.columns[:, rows], self.order
        )


@dataclass(frozen=True, eq=False)
class ProfiledMarginal(Likelihood):
    """A `joint` objective with its nuisance at the best value for each theta, to first order about the estimate.

    That is all that the estimates, their errors and the groups' scores depend on.
    """

    family: Multilevel
    joint: MarginalLikelihood
    origin: FloatArray
    embedding: FloatArray

    @classmethod
    def of(
        cls, family: Multilevel, joint: MarginalLikelihood, theta: FloatArray, hessian: FloatArray
    ) -> "ProfiledMarginal":
        embedding = joint.embedding(hessian)
        return cls(family, joint.term, joint, theta - embedding @ np.delete(theta, joint.nuisance), embedding)

    @property
    def points(self) -> int:
        return self.joint.points

    @property
    def prior_variance(self) -> FloatArray:
        """The variance that the unknown nuisance gives to the score, beside that of the groups."""
        return self.embedding[self.joint.nuisance].T @ self.embedding[self.joint.nuisance]

    def changed(self, *, family: Multilevel | None = None, **changes: Any) -> "ProfiledMarginal":
        return replace(self, family=family or self.family, joint=self.joint.changed(**changes))

    def widened(self, theta: FloatArray) -> FloatArray:
        return self.origin + self.embedding @ self.family.working(theta)

    def _map(self, theta: FloatArray) -> ParameterMap:
        return ParameterMap(self.embedding @ self.family.to_working(theta).matrix, theta.size)

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        return self.joint.evaluate(self.widened(theta), order).pulled(self._map(theta))

    def pilot(self) -> None:
        return None

    def sketch(self) -> None:
        return None

    def at_modes(self, theta: FloatArray, function: Callable[..., Any]) -> list[Any]:
        return self.joint.at_modes(self.widened(theta), function)

    def log_probabilities(self, theta: FloatArray) -> FloatArray:
        """Return each group's contribution, with an equal share of the prior's."""
        values, prior = self.joint.log_probabilities(wide := self.widened(theta)), self.joint.prior(wide, 0)
        return values + prior.value / values.size

    def score_blocks(self, theta: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        wide, pull = self.widened(theta), self._map(theta).pull
        share = self.joint.prior(wide, 1).score / self.term.unit_weights.size
        return ((pull(scores + share), weights) for scores, weights in self.joint.score_blocks(wide))
