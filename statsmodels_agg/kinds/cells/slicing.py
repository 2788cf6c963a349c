"""What one slicing of one source leaves: kept rows, and the moments of all the others."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Value
from statsmodels_agg.estimation.linalg import Spectrum
from statsmodels_agg.kinds.cells.basis import CellBasis
from statsmodels_agg.kinds.scan import Chunk
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.likelihood.cells.expansion import Expansion, ExpansionTerm
from statsmodels_agg.likelihood.cells.moments import CellMoments, CellTerm, group_products
from statsmodels_agg.likelihood.cells.sample import Coding, Corrected, KeptSample, Points, Pool


@dataclass(frozen=True, eq=False)
class SourceCells:
    """The summary of one source in one basis.

    Attributes
    ----------
    kept : Chunk
        The kept rows with their own weights. `chances` are the probabilities with which they were kept, and `cells`
        their positions in `moments`; a row with a chance of 1 has the cell -1 and is in no total.
    index : float array
        Each cell's mean of the index that it was sliced along, from the median row.
    squared : CellMoments or None
        With sampling weights, the moments under their squares.
    expansion : Expansion or None
        For a nominal family with three or more levels.
    """

    basis: CellBasis
    kept: Chunk
    chances: FloatArray
    cells: IntArray
    moments: CellMoments
    index: FloatArray
    squared: CellMoments | None = None
    expansion: Expansion | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceCells, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def draw(self) -> KeptSample:
        weights, squares = (1.0 if w is None else w for w in (self.kept.weights, squares_of(self.kept)))
        matrix = self.basis.matrix(self.kept)
        return KeptSample(self.kept.y, matrix, weights / self.chances, squares / self.chances, self.chances)

    @cached_property
    def _uncertain(self) -> tuple[KeptSample, IntArray]:
        rows = np.flatnonzero(self.cells >= 0)
        return self.draw.take(rows), self.cells[rows]

    @cached_property
    def correction(self) -> Points:
        draw, cells = self._uncertain
        return self.moments.correction(draw.basis, draw.weights, cells)

    @cached_property
    def _squared_correction(self) -> Points | None:
        draw, cells = self._uncertain
        return None if self.squared is None else self.squared.correction(draw.basis, draw.squares, cells)

    @cached_property
    def difference(self) -> Expansion | None:
        return None if self.expansion is None else self.expansion.less(self._uncertain[0])

    def term(self, coding: Coding, family_key: str) -> Corrected:
        """Return the objective of these rows for the models with this coding and family."""
        draw, (uncertain, cells) = self.draw, self._uncertain
        shared = coding, coding.rows(draw.y, draw.basis, draw.weights), draw.squares, uncertain
        if self.difference is not None and self.difference.family.key == family_key:
            return ExpansionTerm(*shared, self.difference)
        correction = coding.rows(*self.correction)
        squared = correction if self._squared_correction is None else coding.rows(*self._squared_correction)
        return CellTerm(*shared, cells, self.moments, correction, squared)

    def resampled(self, rng: np.random.Generator) -> "SourceCells":
        """Reweight the kept rows at random, so that estimates differ from this part's as those do from the rows'."""
        factors = 1 + rng.choice([-1.0, 1.0], self.chances.size) * np.sqrt(1 - self.chances)
        return replace(self, chances=self.chances / factors)

    @property
    def median(self) -> FloatArray:
        """A point among the rows from which to take products; its first entry is 0."""
        return np.r_[0.0, np.median(self.draw.basis[:, 1:], axis=0)]

    def products(self, n_levels: int, origin: FloatArray, matrix: FloatArray) -> FloatArray:
        """Return each level's weighted sum over all its rows of the outer products of ``basis @ matrix - origin``."""
        moments, certain = self.moments.mapped(matrix), self.draw.take(np.flatnonzero(self.cells < 0))
        points, weights = np.vstack([moments.means, certain.basis @ matrix]), np.r_[moments.weights, certain.weights]
        products = group_products(points - origin, weights, np.r_[moments.y, certain.y], n_levels)
        np.add.at(products, moments.y, moments.weights[:, None, None] * moments.covariances)
        return products

    def is_spanned(self, n_levels: int) -> bool:
        """Whether at each level the kept rows vary in every direction in which all the rows do."""
        origin, draw = self.median, self.draw
        exact = self.products(n_levels, origin, np.eye(origin.size))
        sampled = group_products(draw.basis - origin, draw.weights, draw.y, n_levels)
        pairs = (
            [Spectrum.of(matrix).flat_directions.shape for matrix in pair] for pair in zip(exact, sampled, strict=True)
        )
        return all(mine == theirs for mine, theirs in pairs)

    def relevelled(self, own: Header, header: Header) -> "SourceCells":
        """Return the same rows in the levels of a wider header."""
        basis, positions = CellBasis.of(self.basis.right, header), own.level_positions(header)
        matrix = self.basis.conversion(basis)

        def converted(moments: CellMoments) -> CellMoments:
            return replace(moments.mapped(matrix), y=positions[moments.y])

        # An expansion has no place for a level that its pilot never saw.
        same_levels = own.outcome.observed == header.outcome.observed
        return replace(
            self,
            basis=basis,
            kept=recoded(self.kept, own, header),
            moments=converted(self.moments),
            squared=self.squared and converted(self.squared),
            expansion=self.expansion.mapped(matrix) if self.expansion and same_levels else None,
        )


@dataclass(frozen=True, eq=False)
class Slicing:
    """All the rows in one basis, a part per source.

    `relaxed` marks cells sliced for the non-parallel model, and `constant` is added to the log-likelihood.
    """

    parts: tuple[SourceCells, ...]
    relaxed: bool = False
    constant: float = 0.0

    @property
    def basis(self) -> CellBasis:
        return self.parts[0].basis

    @property
    def mean_weight(self) -> float:
        """The weight of one observation: 1 unless there are sampling weights."""
        return float(sum(p.draw.squares.sum() for p in self.parts) / sum(p.draw.weights.sum() for p in self.parts))

    def term(self, coding: Coding, family_key: str) -> Pool:
        weight = sum(part.moments.weights.sum() + part.draw.weights[part.cells < 0].sum() for part in self.parts)
        return Pool(tuple(part.term(coding, family_key) for part in self.parts), float(weight), self.constant)

    def kept(self) -> tuple[Chunk, FloatArray]:
        """Return the kept rows, weighted to stand for all, and the number of rows that each stands for."""
        chunks = [replace(part.kept.scaled(1 / part.chances), frequencies=None, variables={}) for part in self.parts]
        return Chunk.joined(chunks), 1 / np.concatenate([part.chances for part in self.parts])


def squares_of(chunk: Chunk) -> FloatArray | None:
    """Return the weight of each row in the variance of the score: its frequency times its squared sampling weight."""
    return None if chunk.weights is None else chunk.weights**2 / (1 if chunk.frequencies is None else chunk.frequencies)


def plain_variables(values: Mapping[str, Value]) -> dict[str, Any]:
    """Return the factors that are just a numeric column, which need not be held a second time."""
    return {
        code: value
        for code, value in values.items()
        if code.isidentifier() and isinstance(value, np.ndarray) and value.ndim == 1
    }


def recoded(chunk: Chunk, own: Header, header: Header) -> Chunk:
    """Return rows that are coded in the levels of `own` in those of a wider header."""
    values = {code: header.factors[code].conform(value) for code, value in chunk.values.items()}
    return replace(chunk, y=own.level_positions(header)[chunk.y], values=values)
