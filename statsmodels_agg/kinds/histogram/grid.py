"""The dimensions of a joint histogram, and counts in its occupied bins."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import Coded, Factor, Value
from statsmodels_agg.kinds.binning.edges import Axis, group
from statsmodels_agg.kinds.binning.quantiles import OFFSET, Column
from statsmodels_agg.kinds.scan import Chunk
from statsmodels_agg.kinds.scan.header import incompatible


@dataclass(frozen=True, eq=False)
class Dimension:
    """A factor, a variable from which factors derive, or the offset.

    Attributes
    ----------
    axes : tuple of Axis
        One that all outcome levels share, or one for each; the bins are numbered through them all. The axis of a
        `categorical` dimension holds the codes of its levels.
    variable : Axis or None
        For a term of one variable, such as its logarithm, a single bin that holds that variable's range.
    """

    axes: tuple[Axis, ...]
    categorical: bool = False
    variable: Axis | None = None

    @classmethod
    def of_levels(cls, code: str, n_levels: int) -> "Dimension":
        return cls((Axis.of_levels(code, n_levels),), True)

    @property
    def name(self) -> str:
        return self.axes[0].name

    @property
    def exact(self) -> bool:
        return all(axis.exact for axis in self.axes)

    @cached_property
    def starts(self) -> IntArray:
        """The number of each axis's first bin, then the number of bins."""
        return np.cumsum([0, *(axis.size for axis in self.axes)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def lo(self) -> FloatArray:
        return np.concatenate([axis.lo for axis in self.axes])

    @cached_property
    def hi(self) -> FloatArray:
        return np.concatenate([axis.hi for axis in self.axes])

    def shared(self) -> "Dimension":
        """Return the dimension with one axis for all levels if each level's is exact."""
        return replace(self, axes=(reduce(lambda a, b: a.merged(b)[0], self.axes),)) if self.exact else self

    def read(self, chunk: Chunk) -> Any:
        """Return the numbers, or a factor's codes."""
        value = chunk.values.get(self.name)
        return value.codes if isinstance(value, Coded) else Column(self.name).values(chunk)

    def locate(self, values: Any, y: IntArray) -> IntArray:
        if self.categorical:
            return np.asarray(values, dtype=np.int32)
        if len(self.axes) == 1:
            return self.axes[0].locate(values)
        bins = np.empty(y.size, dtype=np.int32)
        for level, axis in enumerate(self.axes):
            bins[y == level] = self.starts[level] + axis.locate(values[y == level])
        return bins

    def merged(self, other: "Dimension") -> tuple["Dimension", IntArray, IntArray]:
        """As `Axis.merged`."""
        axes, mine, theirs = zip(*map(Axis.merged, self.axes, other.axes), strict=True)
        both = replace(
            self, axes=axes, variable=self.variable and other.variable and self.variable.merged(other.variable)[0]
        )
        first, second = (np.concatenate(list(map(np.add, both.starts, side))) for side in (mine, theirs))
        return both, first, second

    def state(self) -> dict[str, Any]:
        variable = self.variable and self.variable.state()
        return {"axes": [axis.state() for axis in self.axes], "categorical": self.categorical, "variable": variable}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Dimension":
        variable = None if state["variable"] is None else Axis.from_state(state["variable"])
        return cls(tuple(map(Axis.from_state, state["axes"])), bool(state["categorical"]), variable)


@dataclass(frozen=True, eq=False)
class BinGrid:
    """A factor of the formula is either a dimension itself or *derived*: computed from dimensions, as x**2 from x."""

    dimensions: tuple[Dimension, ...]

    def __iter__(self) -> Iterator[Dimension]:
        return iter(self.dimensions)

    def __getitem__(self, position: int) -> Dimension:
        return self.dimensions[position]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {dimension.name: j for j, dimension in enumerate(self)}

    @cached_property
    def binned(self) -> list[int]:
        """The positions of the dimensions that are not exact."""
        return [j for j, dimension in enumerate(self) if not dimension.exact]

    @property
    def per_class(self) -> bool:
        return any(len(dimension.axes) > 1 for dimension in self)

    def sources(self, factor: Factor) -> list[int]:
        """Return the positions of the dimensions that determine a factor."""
        names = [factor.code] if factor.code in self.positions else factor.expression.variables
        return [self.positions[name] for name in names]

    def needed(self, factors: Iterable[Factor]) -> list[int]:
        """Return the positions of the dimensions that a model with these factors reads."""
        offset = {self.positions[OFFSET]} if OFFSET in self.positions else set()
        return sorted(offset.union(*map(self.sources, factors)))

    def varies(self, factor: Factor) -> bool:
        """Whether a factor takes more than one value inside a bin."""
        return not all(self[j].exact for j in self.sources(factor))

    def value(self, factor: Factor, numbers: Mapping[int, FloatArray] | FloatArray) -> Value:
        """Return a factor's value, given a vector of numbers for each dimension that determines it."""
        if factor.code not in self.positions:
            return factor.evaluate({self[j].name: pd.Series(numbers[j], copy=False) for j in self.sources(factor)})
        own = numbers[self.positions[factor.code]]
        return Coded(own.astype(np.int32), factor.levels) if factor.kind == "categorical" else own

    def offset(self, numbers: FloatArray) -> FloatArray | None:
        return np.ascontiguousarray(numbers[self.positions[OFFSET]]) if OFFSET in self.positions else None


def totals_by(groups: IntArray, weights: FloatArray | None, size: int = 0) -> FloatArray:
    return np.bincount(groups, weights, size).astype(float, copy=False)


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
