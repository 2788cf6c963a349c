"""Which columns of a design are a factor's many dummies, and so can be held as codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from statsmodels_agg._coded import Dummies
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design.values import Coded, Value
from statsmodels_agg.limits import MAX_INTERACTION_CELLS

#: Fewer dummies than this are as fast written out; so are those that would fill fewer cells than this.
FEWEST_DUMMIES, FEWEST_CELLS = 12, 1 << 20


@dataclass(frozen=True, eq=False)
class DummyCoding:
    """Columns that each mark one cell of some factors, all times the same numbers.

    Attributes
    ----------
    factors : tuple of str
        The codes of the categorical factors.
    table : int array
        With an axis for each: the cell's column, or -1.
    numbers : tuple
        The code and column of each numeric factor.
    """

    factors: tuple[str, ...]
    table: IntArray
    numbers: tuple[tuple[str, int], ...]

    @property
    def columns(self) -> IntArray:
        return self.table[self.table >= 0]

    def dummies(self, values: Mapping[str, Value], numbers: Sequence[FloatArray], n_rows: int) -> Dummies:
        """Code some rows, given the values of `numbers`. A value may have length one. A missing level gives NaN."""
        levels = [value.codes for code in self.factors if isinstance(value := values[code], Coded)]
        missing = [np.where(codes < 0, np.nan, 1.0) for codes in levels if codes.min(initial=0) < 0]
        whole = len(levels) == 1 and not missing
        cells = levels[0] if whole else np.ravel_multi_index(levels, self.table.shape, mode="clip")
        with np.errstate(invalid="ignore", over="ignore"):
            product = reduce(np.multiply, parts, np.ones(n_rows)) if (parts := [*numbers, *missing]) else None
        return Dummies(np.full(n_rows, cells, dtype=np.int32), self.table.ravel(), product)


def dummy_codings(recipes: Sequence[Sequence[tuple[str, Any]]]) -> list[DummyCoding]:
    """Find the sets of at least `FEWEST_DUMMIES` among the columns of `Design.recipes`."""
    groups: dict[Any, dict[tuple[int, ...], int]] = {}
    for j, recipe in enumerate(recipes):
        contrasts = {code: choice for code, choice in recipe if isinstance(choice, np.ndarray)}
        marked = [np.flatnonzero(choice) for choice in contrasts.values()]
        if marked and all(at.size == 1 and c[at[0]] == 1 for at, c in zip(marked, contrasts.values(), strict=True)):
            numbers = tuple((code, choice) for code, choice in recipe if code not in contrasts)
            key = tuple(contrasts), tuple(choice.size for choice in contrasts.values()), numbers
            groups.setdefault(key, {}).setdefault(tuple(int(at[0]) for at in marked), j)
    codings = []
    for (factors, shape, numbers), cells in groups.items():
        if len(cells) >= FEWEST_DUMMIES and np.prod(shape, dtype=float) <= MAX_INTERACTION_CELLS:
            table = np.full(shape, -1)
            table[tuple(np.array(list(cells)).T)] = list(cells.values())
            codings.append(DummyCoding(factors, table, numbers))
    return codings
