"""The edges at which a bracketed variable's distribution is estimated, and where each row's limits lie among them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.errors import CollinearityError, UnsupportedError
from statsmodels_agg.kinds.binning import Margin

#: Up to this many distinct brackets every edge may be a knot; beyond it, at most `_PIECES` pieces share the rows.
_FEW_BRACKETS, _PIECES = 40, 16
#: An exact value counts as an interval of this share of its piece, whose probability is then the density.
_NARROW = 1e-3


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

    def margin(self, scores: FloatArray) -> Margin:
        return Margin.through(self.edges, scores, *self.limits)

    def rough_scores(self) -> FloatArray:
        """Return the knots' normal scores with each bracket counted at its middle; exact for one set of brackets."""
        lower, upper = self.positions(None)
        middles = (np.maximum(lower, -1) + np.minimum(upper, self.edges.size)) / 2
        counts = np.bincount(np.floor(middles).astype(int) + 1, self.weights, self.edges.size + 1)
        counts = np.where(counts > 0, counts, self.weights.sum() * 1e-3)
        return special.ndtri(np.cumsum(counts)[:-1] / counts.sum())

    def positions(self, margin: Margin | None) -> FloatArray:
        """Return the distinct brackets' limits, as two rows, on a scale where knot k is k and a tail is infinitely far.

        Between knots the scale follows the margin's normal score, or without one the variable itself.
        """
        lo, hi, last = self.distinct.lo, self.distinct.hi, self.edges.size - 1
        warp = np.asarray if margin is None else margin.score
        lower, upper = np.interp(warp(np.array([lo, hi])), warp(self.edges), np.arange(last + 1.0)).round(9)
        lower[lo < self.edges[0]], upper[hi > self.edges[-1]] = -np.inf, np.inf
        # A value on a knot belongs to the piece below it, as when the knots were chosen.
        narrow = upper - lower < _NARROW
        pieces = np.maximum(np.ceil(upper[narrow]) - 1, 0)
        upper[narrow] = np.clip(upper[narrow], pieces + _NARROW, last)
        lower[narrow] = upper[narrow] - _NARROW
        return np.array([lower, upper])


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
