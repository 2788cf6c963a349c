"""Which rows have finite effects, and which effects the data link to each other.

A row above the lowest level stops the sum of its effects from falling without bound, and one below the highest stops
it from rising. With two factors those are the arcs of a directed graph on the groups. A row between two of its strong
components can be predicted perfectly at no cost to the rest, so it says nothing about the slopes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from statsmodels_agg._groups import totals_by
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray

#: In a well-connected design, this many rows for each group of the smaller factor link them all.
_LINKING_ROWS = 60


@dataclass(frozen=True, eq=False)
class Connection:
    """The rows to use, and what follows for the effects.

    Attributes
    ----------
    limits : list of float arrays
        For each factor, zero for a group that is in use, -inf or inf for one whose rows are all at the lowest or the
        highest level, and NaN for any other.
    components : dict
        For each pair of factors whose groups fall into several sets with no row between them, each group's set.
    rank : int
        The number of free effects. With three factors or more, it counts only the redundancies between two.
    """

    used: BoolArray
    limits: list[FloatArray]
    components: dict[tuple[int, int], tuple[IntArray, IntArray]]
    rank: int

    @classmethod
    def of(
        cls, codes: Sequence[IntArray], sizes: Sequence[int], y: IntArray, n_levels: int, eligible: BoolArray
    ) -> "Connection":
        """Study the `eligible` rows of factors that come largest first."""
        above, below = (y > 0) & eligible, (y < n_levels - 1) & eligible
        used, limits = eligible.copy(), []
        for own, size in zip(codes, sizes, strict=True):
            rises, falls = _any_by(own, above, size), _any_by(own, below, size)
            limits.append(np.where(rises, np.where(falls, 0.0, np.inf), np.where(falls, -np.inf, np.nan)))
            if not (rises & falls).all():
                used &= (rises & falls).take(own)
        components, count = {}, -1
        while count != (count := int(np.count_nonzero(used))):
            for a, b in combinations(range(len(codes)), 2):
                first, second = _components(codes[a], codes[b], sizes[a], sizes[b], above & used, below & used)
                if first.any() or second.any():
                    used &= first.take(codes[a]) == second.take(codes[b])
                components[a, b] = first, second
            if len(codes) < 3:
                break
        for own, limit in zip(codes, limits, strict=True):
            if len(codes) > 1 and not used.all():
                limit[(limit == 0) & ~_any_by(own, used, limit.size)] = np.nan
        counts = {(a, b): np.unique(sets[limits[b] == 0]).size for (a, b), (_, sets) in components.items()}
        redundant = sum(max(counts[a, b] for a in range(b)) for b in range(1, len(codes)))
        rank = sum(np.count_nonzero(limit == 0) for limit in limits) - redundant
        return cls(used, limits, {pair: sets for pair, sets in components.items() if counts[pair] > 1}, int(rank))


def singletons(codes: Sequence[IntArray], freq_weights: FloatArray | None) -> BoolArray:
    """Flag the observations that are alone in a group.

    Its effect fits such a row whatever the slopes are. At a middle level the effect is finite, but the row only pushes
    the cuts apart, by more than a correction can undo; and at no level does it tell how large a marginal effect is.
    """
    alone = np.zeros(codes[0].size, dtype=bool)
    for own in codes:
        if (single := np.bincount(own) == 1).any():
            alone |= single.take(own)
    return alone if freq_weights is None else alone & (freq_weights <= 1)


def _any_by(codes: IntArray, flags: BoolArray, size: int) -> BoolArray:
    return totals_by(codes, flags.astype(float), size) > 0


def _components(
    first: IntArray, second: IntArray, n_first: int, n_second: int, above: BoolArray, below: BoolArray
) -> tuple[IntArray, IntArray]:
    """Return the strong component of each group of two factors, from a few rows if those link the second's."""
    some = n_first * _LINKING_ROWS * n_second // first.size + 1
    if 4 * some < n_first:
        rows = np.flatnonzero(first < some)
        linked = _strong_components(first[rows], second[rows], some, n_second, above[rows], below[rows])[1]
        if (linked == linked[0]).all():
            varies = _any_by(first, above, n_first) & _any_by(first, below, n_first)
            return (~varies).astype(np.int32), np.zeros(n_second, dtype=np.int32)
    return _strong_components(first, second, n_first, n_second, above, below)


def _strong_components(
    first: IntArray, second: IntArray, n_first: int, n_second: int, above: BoolArray, below: BoolArray
) -> tuple[IntArray, IntArray]:
    tails = np.concatenate([first[above], second[below] + n_first])
    heads = np.concatenate([second[above] + n_first, first[below]])
    graph = sparse.csr_matrix((np.ones(tails.size, dtype=bool), (tails, heads)), shape=(n_first + n_second,) * 2)
    labels = connected_components(graph, connection="strong")[1]
    return labels[:n_first], labels[n_first:]
