"""The columns whose moments are kept, and the variables that must share a margin."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Design, Expression, Factor, RightSide, Value
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.kinds.binning.edges import Axis

MAX_COLUMNS = 400
USE_CELLS = "sma.aggregate has no such limit, and gives the full-data answer."


@dataclass(frozen=True, eq=False)
class MomentBasis:
    """Each numeric variable, an indicator for every level of each factor, and their products within terms.

    Any coding of the formula, or of some of its terms, is a linear function of these columns and a constant.

    Attributes
    ----------
    widths : dict
        The number of columns of each variable.
    products : tuple of tuple of str
        The variables alone, then those that multiply; within one, the last variable's level changes fastest.
    """

    widths: Mapping[str, int]
    products: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, right: RightSide, factors: Mapping[str, Factor]) -> "MomentBasis":
        widths = {code: max(1, len(factors[code].levels)) for code in right.codes}
        products: dict[tuple[str, ...], None] = dict.fromkeys((code,) for code in widths)
        for term in right.terms:
            _check_width(prod(widths[code] + 1 for code in term) - 1)
            codes = [code for code in widths if code in term]
            for size in range(2, len(codes) + 1):
                products.update(dict.fromkeys(itertools.combinations(codes, size)))
        basis = cls(widths, tuple(products))
        _check_width(basis.size)
        return basis

    @cached_property
    def ranges(self) -> dict[tuple[str, ...], range]:
        """The positions of each product's columns."""
        ends = [0, *itertools.accumulate(prod(self.widths[code] for code in codes) for codes in self.products)]
        return dict(zip(self.products, itertools.starmap(range, itertools.pairwise(ends)), strict=True))

    @property
    def size(self) -> int:
        return sum(map(len, self.ranges.values()))

    def sizes(self, axes: Mapping[str, Axis]) -> dict[str, int]:
        """Return the number of bins or levels of each variable."""
        return {code: axes[code].size if code in axes else width for code, width in self.widths.items()}

    def names(self, factors: Mapping[str, Factor]) -> list[str]:
        single = {code: [f"{code}[{level}]" for level in factors[code].levels] or [code] for code in self.widths}
        return [":".join(parts) for codes in self.products for parts in itertools.product(*(single[c] for c in codes))]

    def columns(self, values: Mapping[str, Value]) -> list[FloatArray]:
        """Return the columns on some rows; a numeric variable is not copied."""
        single = {code: features(values[code], width) for code, width in self.widths.items()}
        return [
            reduce(np.multiply, parts)
            for codes in self.products
            for parts in itertools.product(*(single[code] for code in codes))
        ]

    def expansion(self, design: Design) -> FloatArray:
        """Return the matrix that gives a design's columns from (1, these columns)."""
        matrix = np.zeros((len(design.columns), 1 + self.size))
        for row, recipe in zip(matrix, design.recipes, strict=True):
            choices = {code: np.ones(1) if isinstance(choice, int) else choice for code, choice in recipe}
            codes = tuple(code for code in self.widths if code in choices)
            if codes:
                row[1:][self.ranges[codes]] = reduce(np.kron, (choices[code] for code in codes))
            else:
                row[0] = 1.0
        return matrix

    def positions(self, wider: "MomentBasis", levels: Mapping[str, IntArray]) -> IntArray:
        """Return where these columns stand in a basis with more terms, or with `levels` at other positions."""
        found = []
        for codes in self.products:
            if codes not in wider.ranges:
                raise UnsupportedError(
                    f"The marginal histograms do not hold the interaction {':'.join(codes)!r}. Build them with it."
                )
            grid = np.reshape(wider.ranges[codes], [wider.widths[code] for code in codes])
            found.append(grid[np.ix_(*(levels.get(code, range(self.widths[code])) for code in codes))].ravel())
        return np.concatenate(found)


def features(value: Value, width: int) -> list[FloatArray]:
    """Return a numeric variable itself, or a factor's indicators."""
    if isinstance(value, Coded):
        return list((value.codes == np.arange(width)[:, None]).astype(float))
    assert isinstance(value, np.ndarray)
    return [value]


def own_variable(expression: Expression) -> str | None:
    """Return the column whose values an expression takes unchanged, as numbers or as levels; None if there is none."""
    if len(expression.variables) != 1:
        return None
    (name,), code = expression.variables, expression.code
    spellings = (name, f"Q('{name}')", f'Q("{name}")')
    return name if any(code == s or code.startswith((f"C({s})", f"C({s},")) for s in spellings) else None


def margin_codes(
    basis: MomentBasis, factors: Mapping[str, Factor], axes: Mapping[str, Axis], order: int
) -> list[tuple[str, ...]]:
    """Return the variables of each margin. Those that interact, or come from one column, count as one."""
    readers: dict[str, list[str]] = {}
    for code in basis.widths:
        for name in factors[code].expression.variables:
            readers.setdefault(name, []).append(code)
    blocks = [{code} for code in basis.widths]
    for tied in (*basis.products, *readers.values()):
        touched = [block for block in blocks if not block.isdisjoint(tied)]
        touched[0].update(*touched)
        blocks = [block for block in blocks if block is touched[0] or block not in touched]
    # A column of ones is an intercept, which has no margin of its own.
    constant = {code for code, axis in axes.items() if axis.low == axis.high}
    blocks = [block for block in blocks if not block <= constant] or blocks
    chosen = (set().union(*some) for some in itertools.combinations(blocks, min(order, len(blocks))))
    return [tuple(code for code in basis.widths if code in members) for members in chosen]


def _check_width(size: int) -> None:
    if size > MAX_COLUMNS:
        raise UnsupportedError(
            f"Marginal histograms would keep the moments of {size:,} columns, one for each variable, level and "
            f"product; the limit is {MAX_COLUMNS}. {USE_CELLS}"
        )
