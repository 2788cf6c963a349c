"""The columns whose moments the cells hold, and the models that can be written in them."""

from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Coded, Design, Factor, RightSide, Value
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.kinds.scan import Chunk
from statsmodels_agg.kinds.scan.header import Header
from statsmodels_agg.likelihood.cells.sample import Coding

#: Enough random rows per column that every combination of levels with a column of its own turns up.
_PROBE_ROWS_PER_COLUMN = 30


@dataclass(frozen=True, eq=False)
class CellBasis:
    """A column of ones, the design of a right-hand side, and the offset if there is one."""

    right: RightSide
    design: Design
    offset: bool

    @classmethod
    def of(cls, right: RightSide, header: Header) -> "CellBasis":
        return cls(right, Design.build(right, header.factors, cuts=True), bool(header.offset))

    @property
    def width(self) -> int:
        return 1 + len(self.design.columns) + self.offset

    @property
    def names(self) -> tuple[str, ...]:
        return ("Intercept", *self.design.columns, *("offset",) * self.offset)

    def columns(self, chunk: Chunk) -> list[FloatArray]:
        """Return all but the ones. A column that is a factor's own value is not copied."""
        columns = [_own_value(chunk.values[r[0][0]]) if len(r) == 1 else None for r in self.design.recipes]
        recipes = tuple(recipe for recipe, column in zip(self.design.recipes, columns, strict=True) if column is None)
        rest = replace(self.design, columns=("",) * len(recipes), recipes=recipes)
        computed = iter(rest.assemble(chunk.values, len(chunk)).T if recipes else ())
        offset = [] if chunk.offset is None else [chunk.offset]
        return [next(computed) if column is None else column for column in columns] + offset

    def matrix(self, chunk: Chunk) -> FloatArray:
        return np.array([np.ones(len(chunk)), *self.columns(chunk)]).T

    def coding(self, schema: Schema) -> Coding | None:
        """Return the way to a model's covariates, or None if they are not combinations of these columns."""
        x, z = (None if design is None else self.projection(design) for design in (schema.design, schema.scale))
        return None if x is None or (z is None) != (schema.scale is None) else Coding(x, z, self.offset)

    def conversion(self, other: "CellBasis") -> FloatArray:
        """Return the matrix that takes this basis to another that it spans, such as itself with more levels."""
        projection, identity = self.projection(other.design), np.eye(self.width)
        assert projection is not None
        return np.column_stack([identity[:, :1], projection, identity[:, self.width - self.offset :]])

    def projection(self, design: Design) -> FloatArray | None:
        """Return the matrix that takes this basis to a design, if there is one."""
        factors = self.design.factors
        if not design.factors.keys() <= factors.keys():
            return None
        position = {name: j for j, name in enumerate(self.names[: self.width - self.offset])}
        same_levels = all(factor.levels == factors[code].levels for code, factor in design.factors.items())
        if same_levels and position.keys() >= set(design.columns):
            return np.eye(self.width)[:, [position[name] for name in design.columns]]
        # Both designs are polynomials in the factors, so what holds on random values holds on all.
        rng, n_rows = np.random.default_rng(0), _PROBE_ROWS_PER_COLUMN * self.width
        values = {code: _random_value(factor, rng, n_rows) for code, factor in factors.items()}
        own = np.column_stack([np.ones(n_rows), self.design.assemble(values, n_rows)])
        wanted = design.assemble({code: f.conform(values[code]) for code, f in design.factors.items()}, n_rows)
        solution = np.linalg.lstsq(own, wanted, rcond=None)[0]
        if not np.allclose(own @ solution, wanted, rtol=0, atol=1e-8):
            return None
        whole = np.round(solution)
        return np.pad(np.where(np.abs(solution - whole) < 1e-10, whole, solution), ((0, int(self.offset)), (0, 0)))


def joined(*sides: RightSide | None) -> RightSide:
    """Return the right-hand side with the terms of all these."""
    terms = {frozenset(term): term for side in reversed(sides) if side for term in side.terms}
    order = dict.fromkeys(frozenset(term) for side in sides if side for term in side.terms)
    return RightSide(tuple(terms[key] for key in order))


def _own_value(value: Value) -> FloatArray | None:
    return value if isinstance(value, np.ndarray) and value.ndim == 1 else None


def _random_value(factor: Factor, rng: np.random.Generator, n_rows: int) -> Value:
    if factor.kind == "categorical":
        return Coded(rng.integers(len(factor.levels), size=n_rows), factor.levels)
    return rng.standard_normal(n_rows if factor.width == 1 else (n_rows, factor.width))
