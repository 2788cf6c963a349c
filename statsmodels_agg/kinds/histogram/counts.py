"""Counts in the occupied bins of a grid, and the rows kept in thinly occupied ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.kinds.scan.header import incompatible


def group(keys: Sequence[IntArray] | IntArray, n: int) -> tuple[IntArray, IntArray]:
    """Number the distinct columns of `keys` in sorted order; return each column's number and one column of each."""
    code: IntArray = np.zeros(n, dtype=np.intp)
    span = 1
    for key in keys:
        size = int(key.max(initial=0)) + 1
        if span * size > np.iinfo(np.intp).max:
            code, span = _ranks(code, span)
        code *= size
        code += key
        span *= size
    numbers, count = _ranks(code, span)
    examples = np.empty(count, dtype=np.intp)
    examples[numbers] = np.arange(n)
    return numbers, examples


def totals_by(groups: IntArray, weights: FloatArray | None, size: int = 0) -> FloatArray:
    return np.bincount(groups, weights, size).astype(float, copy=False)


def _ranks(code: IntArray, span: int) -> tuple[IntArray, int]:
    if span > 8 * code.size:
        distinct, ranks = np.unique(code, return_inverse=True)
        return ranks, distinct.size
    present = np.zeros(span, dtype=bool)
    present[code] = True
    return (np.cumsum(present) - 1).take(code), int(present.sum())


@dataclass(frozen=True, eq=False)
class Counts:
    """Units, each some rows of one outcome level in one bin.

    Attributes
    ----------
    keys : int32 matrix
        A column per unit: its bin in each dimension, then its level.
    totals : float matrix
        A column per unit: its weight in the likelihood, its number of observations, and the sum of their squared
        sampling weights.
    values : float matrix
        For units that are single rows, their value in each dimension; otherwise it has no rows.
    """

    keys: IntArray
    totals: FloatArray
    values: FloatArray

    def __len__(self) -> int:
        return self.keys.shape[1]

    @property
    def y(self) -> IntArray:
        return np.ascontiguousarray(self.keys[-1])

    @property
    def weights(self) -> FloatArray:
        return np.ascontiguousarray(self.totals[0])

    @property
    def observations(self) -> FloatArray:
        return self.totals[1]

    @classmethod
    def joined(cls, parts: Sequence["Counts"]) -> "Counts":
        return cls(*(np.hstack([getattr(part, name) for part in parts]) for name in ("keys", "totals", "values")))

    def take(self, units: IntArray | BoolArray) -> "Counts":
        index = np.flatnonzero(units) if units.dtype == bool else units
        return Counts(self.keys.take(index, axis=1), self.totals.take(index, axis=1), self.values.take(index, axis=1))

    def pooled(self) -> "Counts":
        """Return one unit for each distinct key, in sorted order."""
        numbers, examples = group(self.keys, len(self))
        totals = np.array([totals_by(numbers, row) for row in self.totals])
        return Counts(self.keys.take(examples, axis=1), totals, np.zeros((0, examples.size)))

    def recoded(self, positions: Sequence[IntArray | None]) -> "Counts":
        """Renumber each row of the keys; None leaves one as it is."""
        keys = [key if new is None else new[key] for key, new in zip(self.keys, positions, strict=True)]
        return replace(self, keys=np.array(keys, dtype=np.int32))

    def margin(self, dimensions: list[int]) -> "Counts":
        """Forget the other dimensions, without pooling."""
        return Counts(self.keys[[*dimensions, -1]], self.totals, self.values[dimensions if len(self.values) else []])

    def cells(self) -> tuple[IntArray, IntArray]:
        """Return `group` of the bins, whatever the level."""
        return group(self.keys[:-1], len(self))


@dataclass(frozen=True, eq=False)
class Threshold:
    """The number of observations below which a bin keeps its rows: one for the bin's total, or one for each level."""

    least: FloatArray
    per_class: bool = False

    def thin(self, counts: Counts) -> BoolArray:
        """Return which of the pooled units keep their rows."""
        if self.per_class:
            return counts.observations < self.least[counts.y]
        if not self.least[0]:
            return np.zeros(len(counts), dtype=bool)
        cells = counts.cells()[0]
        return np.bincount(cells, counts.observations)[cells] < self.least[0]

    def merged(self, other: "Threshold") -> "Threshold":
        """Return the threshold of a sum. A level that one side has no rows of is NaN there."""
        if self.per_class != other.per_class or ((self.least < other.least) | (self.least > other.least)).any():
            raise incompatible("their min_count differs")
        return replace(self, least=np.fmax(self.least, other.least))

    def still_kept(self, counts: Counts, rows: Counts) -> Counts:
        """Return the rows that lie in thin units of the pooled `counts`, which include them."""
        if not len(rows):
            return rows
        units = group(np.hstack([counts.keys, rows.keys]), len(counts) + len(rows))[0][len(counts) :]
        return rows.take(self.thin(counts)[units])
