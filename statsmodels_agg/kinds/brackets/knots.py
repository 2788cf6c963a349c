"""The edges at which a bracketed variable's distribution is estimated, and where each row's limits lie among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.errors import CollinearityError, UnsupportedError
from statsmodels_agg.kinds.binning import Margin

#: Up to this many distinct brackets every edge may be a knot; beyond it, at most `_PIECES` pieces share the rows.
_FEW_BRACKETS, _PIECES = 40, 16
#: Limits are placed to this fraction of a piece, and overlapping brackets shared out in at most so many rounds.
_STEPS, _ROUNDS = 16, 200
#: The largest bend of a guessed tail. In a heavier one the far nodes hold all the spread, which no correction undoes.
_HEAVIEST = 1.0


@dataclass(frozen=True, eq=False)
class Knots:
    """The distinct brackets of one variable, and its knots.

    Beyond the outer knots the brackets tell only how many rows there are, so there the distribution is extended.

    Attributes
    ----------
    codes : int array
        Each row's position in `distinct`.
    distinct : Bracket
        Gaps between neighbours, as in 25-34 and 35-44, are closed.
    weights : float array
        The weight of each distinct bracket.
    edges : float array
    """

    codes: IntArray
    distinct: Bracket
    weights: FloatArray
    edges: FloatArray

    @classmethod
    def of(cls, name: str, bracket: Bracket, weights: FloatArray | None) -> "Knots":
        """Choose the knots, or refuse brackets that cannot show the variable's spread."""
        (lo_codes, lows), (hi_codes, highs) = pd.factorize(bracket.lo), pd.factorize(bracket.hi)
        codes, pairs = pd.factorize(lo_codes * highs.size + hi_codes)
        if pairs.size == 1:
            raise CollinearityError(f"{name!r} is the same in every row, so its effect cannot be estimated.")
        distinct = _close_gaps(lows[pairs // highs.size], highs[pairs % highs.size])
        totals = np.bincount(codes, weights).astype(float)
        knots = cls(codes, distinct, totals, _choose_edges(distinct, totals))
        if knots.edges.size < 2 and not (knots.edges.size and np.isfinite(knots.limits).all()):
            raise UnsupportedError(
                f"The brackets of {name!r} cannot show how widely it is spread: that takes two edges with rows on "
                "both sides, or one and no open end. Replace each open end with the limit that you are willing to "
                "assume, or use the brackets as a factor."
            )
        return knots

    @property
    def limits(self) -> tuple[float, float]:
        return self.distinct.lo.min(), self.distinct.hi.max()

    @cached_property
    def scores(self) -> FloatArray:
        """The knots' normal scores. Turnbull's algorithm shares out a bracket that spans several pieces."""
        lo, hi, size = self.distinct.lo, self.distinct.hi, self.edges.size
        # On a scale where piece k runs from k to k + 1. The brackets tell only how many rows lie in a tail.
        lower, upper = np.rint(_STEPS * np.interp([lo, hi], self.edges, np.arange(1.0, size + 1))).astype(np.intp)
        lower[lo < self.edges[0]], upper[hi > self.edges[-1]] = 0, _STEPS * (size + 1)
        # A narrow bracket counts as a value, which on a knot belongs to the piece below, as when the knots were chosen.
        narrow = lower == upper
        upper[narrow] = _STEPS * (1 + np.searchsorted(self.edges, hi[narrow]))
        lower[narrow] = upper[narrow] - _STEPS
        codes, pairs = pd.factorize(lower * (base := _STEPS * (size + 2)) + upper)
        start, end = ((limit[:, None] / _STEPS - np.arange(size + 1)).clip(0, 1) for limit in np.divmod(pairs, base))
        covers, weights = end - start, np.bincount(codes, self.weights) / self.weights.sum()
        shares = np.full(size + 1, 1 / (size + 1))
        for _ in range(_ROUNDS):
            shares, previous = shares * (weights / (covers @ shares) @ covers), shares
            if np.abs(shares - previous).max() < 1e-6:
                break
        shares = np.maximum(shares, weights.min() / 10)
        return special.ndtri(np.cumsum(shares)[:-1] / shares.sum())

    @cached_property
    def margin(self) -> Margin:
        margin = Margin.through(self.edges, self.scores, *self.limits)
        return margin.with_tails(max(margin.bends[0], -_HEAVIEST), min(margin.bends[-1], _HEAVIEST))

    @property
    def roughness(self) -> float:
        """How much the log density jumps from piece to piece, beside a lognormal law's. Heaps make it large."""
        if self.edges.size < 3:
            return 0.0
        log_slopes = np.log(np.diff(self.edges) / np.diff(self.scores))
        return float(np.sqrt(np.mean(np.diff(log_slopes, min(log_slopes.size - 1, 2)) ** 2)))


def _close_gaps(lo: FloatArray, hi: FloatArray) -> Bracket:
    """Let two brackets with no rows between them meet halfway."""
    order = np.argsort(lo)
    ends, starts, wide = np.maximum.accumulate(hi[order])[:-1], lo[order][1:], lo < hi
    gaps = (ends < starts) & np.isin(ends, hi[wide]) & np.isin(starts, lo[wide])
    if gaps.any():
        ends, starts = ends[gaps], starts[gaps]
        for limits, moved in ((hi, ends), (lo, starts)):
            chosen = wide & np.isin(limits, moved)
            limits[chosen] = ((ends + starts) / 2)[np.searchsorted(moved, limits[chosen])]
    return Bracket(lo, hi)


def _choose_edges(distinct: Bracket, weights: FloatArray) -> FloatArray:
    """Go upwards, ending each piece once it holds whole brackets, since only they keep its two knots apart."""
    order = np.argsort(distinct.hi)
    lo, hi, weights = distinct.lo[order], distinct.hi[order], weights[order]
    edges, top = [hi[0]], lo.max()
    if top < edges[0]:
        return np.zeros(0)
    needed = 0.0 if lo.size <= _FEW_BRACKETS else weights.sum() / _PIECES * (1 - 1e-9)
    while (enough := np.cumsum(weights * ((lo >= edges[-1]) & (hi > edges[-1]) & (hi <= top))) > needed).any():
        edges.append(hi[enough.argmax()])
    if edges[-1] < top:
        edges = [edges[0], *edges[1:-1], top]
    return np.array(edges)
