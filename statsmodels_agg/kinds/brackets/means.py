"""Published means: the guess is drawn towards one limit of a bracket, or a tail stretched, until it has that mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Bracket
from statsmodels_agg.kinds.brackets.corrections import group_keys
from statsmodels_agg.kinds.brackets.nodes import Rule

#: Stands for the mean of a row that has none.
_UNKNOWN = np.inf


@dataclass(frozen=True, eq=False)
class PublishedMeans:
    """The rows of a group of brackets that share a published mean form a *cell*, whose average has that mean.

    A group in which every row has a mean also has a cell for new rows that come without one.

    Attributes
    ----------
    edges : float array
        The knots, by which `group_keys` numbers the groups.
    cells : (cells, 2) float array
        The key and the mean of each, in order.
    factors : float array
        They multiply the nodes' distances from the lower limit or, if negative, from the upper.
    """

    edges: FloatArray
    cells: FloatArray
    factors: FloatArray

    @classmethod
    def of(cls, edges: FloatArray, bracket: Bracket, rule: Rule, counts: FloatArray) -> "PublishedMeans":
        assert bracket.mean is not None
        keys, given = group_keys(edges, bracket), ~np.isnan(bracket.mean)
        whole = given & (np.bincount(keys, ~given) == 0)[keys]
        rows = np.concatenate([np.flatnonzero(given), np.flatnonzero(whole)])
        means = np.concatenate([bracket.mean[given], np.full(whole.sum(), _UNKNOWN)])
        cells, codes = np.unique(_pairs(keys[rows], means), return_inverse=True)
        lo, hi, points = _own_units(bracket, rule)
        guessed = np.einsum("qi,qi->i", points, rule.shares)
        sums = (
            np.bincount(codes, counts[rows] * column[rows]).astype(float) for column in (lo, hi, guessed, bracket.mean)
        )
        return cls(edges, np.column_stack([cells.real, cells.imag]), _factors(*sums))

    def apply(self, bracket: Bracket, rule: Rule) -> Rule:
        """Return the rule with the means. A row with a mean that was not fitted gets exactly that mean."""
        lo, hi, points = _own_units(bracket, rule)
        means = np.full(len(bracket), np.nan) if bracket.mean is None else bracket.mean
        factors = _factors(lo, hi, np.einsum("qi,qi->i", points, rule.shares), means)
        if self.factors.size:
            cells, wanted = _pairs(*self.cells.T), _pairs(group_keys(self.edges, bracket), np.fmin(means, _UNKNOWN))
            found = np.searchsorted(cells, wanted).clip(max=cells.size - 1)
            factors = np.where(cells[found] == wanted, self.factors[found], factors)
        limit = np.where(np.signbit(factors), hi, lo)
        moved = np.isfinite(factors) & np.isfinite(limit)
        limit, factors = np.where(moved, limit, 0.0), np.where(moved, np.abs(factors), 1.0)
        points = (limit + factors * (points - limit)).clip(lo, hi)
        return Rule(np.where(moved, np.log(points) if bracket.log else points, rule.points), rule.shares)


def _pairs(first: Any, second: FloatArray) -> Any:
    """Return complex numbers, which sort by their first part and then their second."""
    return np.column_stack([first, second]).view(complex)[:, 0]


def _own_units(bracket: Bracket, rule: Rule) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the limits and the nodes in the units of the means."""
    undo = np.exp if bracket.log else np.asarray
    return undo(bracket.lo), undo(bracket.hi), undo(rule.points)


def _factors(lo: FloatArray, hi: FloatArray, guessed: FloatArray, mean: FloatArray) -> FloatArray:
    """Shrink towards a limit, so that the nodes stay inside; only an open bracket is ever stretched."""
    from_below = np.isfinite(lo) & ((mean <= guessed) | (hi == np.inf))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(from_below, np.abs((mean - lo) / (guessed - lo)), -np.abs((hi - mean) / (hi - guessed)))
