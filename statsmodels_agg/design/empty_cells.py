"""Interactions in which some combination of levels has no rows.

As in R and Stata, each column that the empty cells make redundant is left out, the last first. Which those are follows
from the occupied cells alone, so that it is known before any matrix is built, and for data that hold no rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design.values import Coded, Value
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.limits import MAX_INTERACTION_CELLS

_NAMED_CELLS = 8
#: A column is redundant if the earlier ones leave less than this share of its sum of squares.
_REDUNDANT = 1e-9
_BLOCK = 64


@dataclass(frozen=True)
class OccupiedCells:
    """The combinations of values that the rows have on the discrete factors of one term.

    A numeric factor counts as discrete while it has at most two values, as a dummy does; `dummies` lists those.
    """

    codes: tuple[str, ...]
    dummies: tuple[str, ...]
    found: tuple[tuple[Any, ...], ...]

    @classmethod
    def of(cls, term: Sequence[str], values: Mapping[str, Value]) -> "OccupiedCells":
        """Find the cells of an interaction among complete rows."""
        discrete = {code: values[code] for code in term if _may_be_discrete(values[code])}
        coded = {code: c for code, value in discrete.items() if len(discrete) > 1 and (c := _coded(value)) is not None}
        if len(coded) < 2:
            return cls((), (), ())
        shape = [len(value.levels) for value in coded.values()]
        if prod(shape) <= MAX_INTERACTION_CELLS:
            flat = np.ravel_multi_index([value.codes for value in coded.values()], shape)
            positions = np.unravel_index(np.flatnonzero(np.bincount(flat)), shape)
        else:
            positions = tuple(np.unique([value.codes for value in coded.values()], axis=1))
        labels = ([value.levels[i] for i in column] for value, column in zip(coded.values(), positions, strict=True))
        dummies = tuple(code for code in coded if not isinstance(values[code], Coded))
        return cls(tuple(coded), dummies, tuple(zip(*labels, strict=True)))

    def __add__(self, other: "OccupiedCells") -> "OccupiedCells":
        shared = [code for code in self.codes if code in other.codes]
        mine = self.over(shared)
        both = OccupiedCells(mine.codes, mine.dummies, (*mine.found, *other.over(shared).found))
        return both.over([code for code in shared if code not in both.dummies or len(both.values_of(code)) <= 2])

    def over(self, codes: Iterable[str]) -> "OccupiedCells":
        """Return the cells of some of the factors."""
        codes = tuple(codes)
        places = [self.codes.index(code) for code in codes]
        found = tuple(dict.fromkeys(tuple(cell[j] for j in places) for cell in self.found))
        return OccupiedCells(codes, tuple(code for code in codes if code in self.dummies), found)

    def values_of(self, code: str) -> set[Any]:
        place = self.codes.index(code)
        return {cell[place] for cell in self.found}


def _may_be_discrete(value: Value) -> bool:
    return isinstance(value, Coded) or (isinstance(value, np.ndarray) and value.ndim == 1 and len(set(value[:16])) <= 2)


def _coded(value: Value) -> Coded | None:
    if not isinstance(value, np.ndarray):
        return value if isinstance(value, Coded) else None
    low, high = float(value.min()), float(value.max())
    upper = value == high
    return Coded(upper.view(np.int8), (low, high)) if (upper | (value == low)).all() else None


@dataclass(frozen=True, eq=False)
class EmptyCells:
    """The table of one interaction's discrete factors. `empty` has an axis for each code, and a place per level."""

    codes: tuple[str, ...]
    dummies: tuple[str, ...]
    levels: tuple[tuple[Any, ...], ...]
    empty: BoolArray

    @classmethod
    def of(cls, cells: OccupiedCells, levels_of: Mapping[str, tuple[Any, ...]]) -> "EmptyCells | None":
        """Return None if every cell has rows."""
        # A dummy that never varies is an error of its own, not an empty cell.
        cells = cells.over(code for code in cells.codes if code not in cells.dummies or len(cells.values_of(code)) > 1)
        levels = tuple(levels_of.get(code) or tuple(sorted(cells.values_of(code))) for code in cells.codes)
        if len(levels) < 2 or (size := prod(map(len, levels))) == len(cells.found):
            return None
        check_cells(size, cells.codes)
        empty = np.ones([len(own) for own in levels], dtype=bool)
        places = [{level: i for i, level in enumerate(own)} for own in levels]
        empty[tuple([place[cell[j]] for cell in cells.found] for j, place in enumerate(places))] = False
        return cls(cells.codes, cells.dummies, levels, empty)

    def occupied_values(self) -> dict[str, Value]:
        """Return each factor's value in each occupied cell."""
        axes = zip(self.codes, self.levels, np.nonzero(~self.empty), strict=True)
        return {code: np.array(own)[at] if code in self.dummies else Coded(at, own) for code, own, at in axes}

    def holds(self, values: Mapping[str, Value], varied: Iterable[str] = ()) -> BoolArray:
        """Flag the rows that need an empty cell. A dummy that is `varied`, or at neither value, needs both of them."""
        choices: list[list[tuple[Any, Any]]] = []
        for code, levels in zip(self.codes, self.levels, strict=True):
            value = values[code]
            if isinstance(value, Coded):
                choices.append([(value.codes, value.codes >= 0)])
            else:
                distances = (np.abs(np.asarray(value) - levels[1 - side]) for side in (0, 1))
                choices.append([(side, (gap > 0) | (code in varied)) for side, gap in enumerate(distances)])
        flags: Any = False
        for corner in product(*choices):
            inside = self.empty[tuple(position for position, _ in corner)]
            for _, needed in corner:
                inside = inside & needed
            flags = flags | inside
        return flags

    def describe(self) -> str:
        cells = islice(zip(*np.nonzero(self.empty), strict=True), _NAMED_CELLS)
        named = [
            ", ".join(_setting(c, own[i]) for c, own, i in zip(self.codes, self.levels, cell, strict=True))
            for cell in cells
        ]
        count = int(self.empty.sum())
        more = f"; and {count - len(named):,} more" if count > len(named) else ""
        return f"{':'.join(self.codes)} has {count:,} empty cell{'s' * (count > 1)} ({'; '.join(named)}{more})."


def _setting(code: str, level: Any) -> str:
    return f"{code} = {int(level) if isinstance(level, float) and level.is_integer() else level!r}"


def check_cells(count: int, codes: Iterable[str]) -> None:
    if count > MAX_INTERACTION_CELLS:
        raise UnsupportedError(
            f"The interaction of {listing(codes)} has {count:,} cells, and as many parameters; the limit is "
            f"{MAX_INTERACTION_CELLS:,} cells. If most are empty, combine the factors into one column."
        )


def redundant_columns(matrix: FloatArray) -> BoolArray:
    """Flag each column that is a combination of those before it, by a Cholesky factorisation that skips them."""
    width = matrix.shape[1]
    factor, kept = np.zeros((min(matrix.shape),) * 2), np.zeros(width, dtype=bool)
    for start in range(0, width, _BLOCK):
        block, rank = matrix[:, start : start + _BLOCK], int(kept.sum())
        products = (matrix[:, :start].T @ block)[kept[:start]]
        above = solve_triangular(factor[:rank, :rank], products, lower=True, check_finite=False) if rank else products
        rest, sizes = block.T @ block - above.T @ above, np.einsum("ij,ij->j", block, block)
        own = np.zeros_like(rest)
        for j in range(len(rest)):
            if rest[j, j] > _REDUNDANT * sizes[j] and kept.sum() < len(factor):
                kept[start + j], own[j:, j] = True, rest[j:, j] / np.sqrt(rest[j, j])
                rest -= np.outer(own[:, j], own[:, j])
        new = kept[start : start + _BLOCK]
        factor[rank : rank + new.sum(), : rank + new.sum()] = np.hstack([above.T[new], own[np.ix_(new, new)]])
    return ~kept
