"""The dimensions of a joint histogram."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Coded, Factor, Value
from statsmodels_agg.kinds.histogram.axis import Axis
from statsmodels_agg.kinds.histogram.quantiles import OFFSET, Column
from statsmodels_agg.kinds.scan import Chunk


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
        return cls((Axis(code, np.arange(float(n_levels)), 0.0, n_levels - 1.0, exact=True),), True)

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
class Grid:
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
