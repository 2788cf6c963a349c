"""What the density inside a bracket may depend on: the other covariates, as they are and as normal scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import Design, Factor, Formula, RightSide
from statsmodels_agg.kinds.binning import Margin

#: The shares of the rows at which a covariate's normal score is exact; it is interpolated between them.
_SHARES = np.array([0.0, *special.ndtr(np.linspace(-2.4, 2.4, 7) + 0.01), 1.0])
#: A column is left out if the earlier ones explain all but this share of its variance.
_REDUNDANT = 1e-8


def exact_design(formula: Formula, factors: Mapping[str, Factor]) -> Design:
    """Return the design of the formula's terms, those of the scale included, with the brackets struck out."""
    terms = formula.right.terms + (formula.scale.terms if formula.scale else ())
    exact = (tuple(sorted(code for code in term if factors[code].kind != "bracket")) for term in terms)
    return Design.build(RightSide(tuple(sorted(set(filter(None, exact))))), factors, cuts=True)


@dataclass(frozen=True, eq=False)
class Features:
    """A standardised matrix made from *inputs*: the exact design's columns, then others such as the offset.

    Attributes
    ----------
    inputs : int array
        The input behind each column.
    margins : tuple of Margin or None
        For each column, the margin that turns its input into a normal score; None leaves the input as it is.
    correlation : float matrix
    """

    inputs: IntArray
    margins: tuple[Margin | None, ...]
    centre: FloatArray
    spread: FloatArray
    correlation: FloatArray

    @classmethod
    def learn(cls, inputs: list[FloatArray], n_rows: int, weights: FloatArray | None) -> tuple["Features", FloatArray]:
        """Return the features of these rows, and their matrix."""
        found = ordered_map(lambda column: _margin_of(column, weights), inputs)
        scored = {j: margin for j, margin in enumerate(found) if margin is not None}
        sources = np.array([*range(len(inputs)), *scored], dtype=np.intp)
        margins = (*[None] * len(inputs), *scored.values())
        matrix = _columns(inputs, n_rows, sources, margins)
        shares = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
        # Subtracting a value of its own first leaves a constant column at exactly zero.
        centre = matrix[0].copy()
        matrix -= centre
        matrix -= (rest := shares @ matrix)
        covariance = matrix.T @ matrix / n_rows if weights is None else (matrix.T * shares) @ matrix
        spread = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        matrix /= spread
        features = cls(sources, margins, centre + rest, spread, covariance / spread / spread[:, None])
        pivots = np.linalg.cholesky(features.correlation + _REDUNDANT / 100 * np.eye(sources.size)).diagonal()
        kept = pivots**2 > _REDUNDANT
        return (features, matrix) if kept.all() else (features.take(kept), matrix[:, kept])

    def take(self, kept: BoolArray) -> "Features":
        return replace(
            self,
            inputs=self.inputs[kept],
            margins=tuple(self.margins[j] for j in np.flatnonzero(kept)),
            centre=self.centre[kept],
            spread=self.spread[kept],
            correlation=self.correlation[kept][:, kept],
        )

    def matrix(self, inputs: list[FloatArray], n_rows: int) -> FloatArray:
        return (_columns(inputs, n_rows, self.inputs, self.margins) - self.centre) / self.spread

    @property
    def plain(self) -> BoolArray:
        """Which columns are inputs as they are."""
        return np.array([margin is None for margin in self.margins], dtype=bool)


def _columns(
    inputs: list[FloatArray], n_rows: int, sources: IntArray, margins: tuple[Margin | None, ...]
) -> FloatArray:
    matrix = np.empty((n_rows, sources.size), order="F")
    for column, source, margin in zip(matrix.T, sources, margins, strict=True):
        # New data may lie beyond the rows that the margin has seen.
        column[:] = inputs[source] if margin is None else margin.score(inputs[source]).clip(-6, 6)
    return matrix


def _margin_of(column: FloatArray, weights: FloatArray | None) -> Margin | None:
    """Return a margin through the mid-ranks of a few quantiles; None for a column with hardly any distinct values."""
    low, high = column.min(), column.max()
    if ((column == low) | (column == high)).all():
        return None
    if weights is None:
        ordered, below = np.sort(column), np.arange(column.size + 1.0)
    else:
        order = np.argsort(column)
        ordered, below = column[order], np.concatenate([[0.0], np.cumsum(weights[order])])
    edges = np.unique(ordered[np.searchsorted(below[1:-1], _SHARES * below[-1])])
    ranks = (below[np.searchsorted(ordered, edges)] + below[np.searchsorted(ordered, edges, "right")]) / 2
    scores = special.ndtri(ranks / below[-1]).clip(-8, 8)
    return Margin.through(edges, scores) if edges.size > 2 and (np.diff(scores) > 0).all() else None
