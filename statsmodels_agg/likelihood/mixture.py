"""The likelihood of units whose covariates have a discrete law: a probability is a weighted average over nodes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._threads import ordered_sum, slices
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.families import Family, ParameterMap
from statsmodels_agg.families.laws import BracketLaw, IntervalLaw, Law
from statsmodels_agg.likelihood.nodes import NodeByNode
from statsmodels_agg.likelihood.rows import Rows, evaluated
from statsmodels_agg.likelihood.term import Evaluation, Term

#: Nodes in one thread's piece of a pass: a millisecond or two.
_PIECE_NODES = 200_000


@dataclass(frozen=True, eq=False)
class Mixture(Term):
    """Units with P(y) = sum over q of shares[q] * P(y | x at node q).

    At node q, entry e adds ``loadings[:, e] * values[dimensions[e], q]`` to column ``columns[e]`` of the base row, so a
    node costs the same however many columns there are. Where non-parallel curves cross at a node, its negative
    probability is averaged with the rest; the value is -inf only if a unit's average is not positive.

    Attributes
    ----------
    base : Rows
        The outcome, weights, offset and scale covariates, and the row from which the nodes deviate.
    loadings : (n, m) float array
    columns, dimensions : (m,) int array
        `dimensions` is sorted.
    values : (D, Q, n) float array
    shares : (Q, n) float array
        They sum to one for each unit. The three float arrays may have any strides.
    """

    base: Rows
    loadings: FloatArray
    columns: IntArray
    dimensions: IntArray
    values: FloatArray
    shares: FloatArray

    def __len__(self) -> int:
        return len(self.base)

    def take(self, index: slice | IntArray | BoolArray) -> "Mixture":
        """Return some of the units; a slice must have step 1."""
        return replace(
            self,
            base=self.base.take(index),
            loadings=self.loadings[index],
            values=self.values[:, :, index],
            shares=self.shares[:, index],
        )

    @property
    def unit_weights(self) -> FloatArray:
        return self.base.unit_weights

    def evaluate(self, law: Law, coefficients: FloatArray, order: int) -> Evaluation:
        if not _is_fused(law):
            return NodeByNode(self).evaluate(law, coefficients, order)
        wide, source = _widen(law, self.columns)

        def evaluate_piece(piece: Mixture) -> Evaluation:
            return evaluated(partial(piece._run, wide, source(coefficients)), wide.size, order)

        total = ordered_sum(evaluate_piece, list(self.blocks(max(256, _PIECE_NODES // len(self.shares)))))
        return total.pulled(source)

    def log_probabilities(self, law: Law, coefficients: FloatArray) -> FloatArray:
        if not _is_fused(law):
            return NodeByNode(self).log_probabilities(law, coefficients)
        wide, source = _widen(law, self.columns)
        log_p = np.empty(len(self))
        self._unweighted()._run(wide, source(coefficients), log_p=log_p)
        return log_p

    def scores(self, law: Law, coefficients: FloatArray) -> FloatArray:
        if not _is_fused(law):
            return NodeByNode(self).scores(law, coefficients)
        wide, source = _widen(law, self.columns)
        scores = np.zeros((wide.size, len(self)))
        self._unweighted()._run(wide, source(coefficients), scores=scores)
        return source.pull(scores.T)

    def serves(self, family: Family) -> bool:
        return len(family.parts) == len(family.likelihoods)

    def node_rows(self) -> Rows:
        """Return the nodes as unweighted rows, node by node."""
        base, n_nodes = self.base, len(self.shares)
        x = np.repeat(base.x.T[:, None].astype(float), n_nodes, axis=1)
        for loading, column, dimension in zip(self.loadings.T, self.columns, self.dimensions, strict=True):
            x[column] += loading * self.values[dimension]
        offset = None if base.offset is None else np.tile(base.offset, n_nodes)
        z = None if base.z is None else np.tile(base.z, (n_nodes, 1))
        return Rows(np.tile(base.y, n_nodes), x.reshape(len(x), -1).T, None, offset, z)

    def blocks(self, size: int) -> Iterator["Mixture"]:
        return iter([self]) if len(self) <= size else map(self.take, slices(len(self), size))

    def reweighted(self, weights: FloatArray) -> "Mixture":
        return replace(self, base=self.base.reweighted(weights))

    def pilot(self, n_params: int) -> Rows | None:
        """Start from the base rows, which cost a fraction of the nodes."""
        return self.base if self.shares.size > 5000 else None

    def crossed(self, law: IntervalLaw, coefficients: FloatArray) -> BoolArray:
        """Return which units have a node where non-parallel curves are out of order."""
        _, _, cuts, free_slopes = law.unpack(coefficients)
        slopes = np.zeros((cuts.size, law.centre.size))
        slopes[:, law.free] = free_slopes
        flags, members = np.zeros(len(self), dtype=bool), np.eye(len(self.values))[self.dimensions]
        for cut_gap, slope_gaps in zip(np.diff(cuts), np.diff(slopes, axis=0), strict=True):
            by_dimension = self.loadings @ (members * slope_gaps[self.columns, None])
            most = np.einsum("id,dqi->qi", by_dimension, self.values).max(axis=0)
            flags |= self.base.x @ slope_gaps + most > cut_gap + law.centre @ slope_gaps
        return flags

    def _unweighted(self) -> "Mixture":
        return replace(self, base=replace(self.base, weights=None))

    def _run(self, wide: Law, coefficients: FloatArray, **outputs: FloatArray | None) -> float:
        if (np.diff(self.dimensions) < 0).any():
            raise ValueError("A mixture's entries must be sorted by dimension.")
        groups = np.concatenate([np.zeros(self.base.x.shape[1], dtype=np.intp), self.dimensions + 1])
        kernels = _kernels.load("mixture")
        kernel = kernels.interval_pass if isinstance(wide, IntervalLaw) else kernels.softmax_pass
        return kernel(self, groups, wide, np.ascontiguousarray(coefficients, dtype=float), **outputs)


def _is_fused(law: Law) -> bool:
    """Whether the mixture's own kernels know the law."""
    return law.basic or isinstance(law, BracketLaw)


def _widen(law: Law, columns: IntArray) -> tuple[Law, ParameterMap]:
    """Return the law on the columns [x, loadings], and the map from the coefficients of `law` to its own."""
    centre = np.concatenate([law.centre, np.zeros(columns.size)])
    every = np.concatenate([np.arange(law.centre.size), columns])
    positions = np.arange(law.size)
    if not isinstance(law, IntervalLaw):
        by_level = positions.reshape(law.n_levels - 1, -1)[:, every]
        return replace(law, centre=centre), ParameterMap(by_level.ravel(), law.size)
    if isinstance(law, BracketLaw):
        wide = replace(law, centre=centre, free=law.free[every])
        return wide, ParameterMap(np.concatenate([every, positions[law.centre.size :]]), law.size)
    common, gamma, cuts, by_cut = law.unpack(positions.astype(float))
    free = law.free[every]
    rank = np.where(law.free, np.cumsum(law.free), np.cumsum(~law.free))[every] - 1
    source = [common[rank[~free]], gamma, np.column_stack([cuts, by_cut[:, rank[free]]]).ravel()]
    return replace(law, centre=centre, free=free), ParameterMap(np.concatenate(source).astype(np.intp), law.size)
