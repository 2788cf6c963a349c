"""The bins of one variable."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from statsmodels_agg import _kernels
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.kinds.scan.header import incompatible


def count_below(values: FloatArray, limits: FloatArray) -> IntArray:
    """Return ``np.searchsorted(limits, values)``, several times faster."""
    out = np.empty(values.size, dtype=np.int32)
    _kernels.load("bins").locate(values, np.ascontiguousarray(limits), out)
    return out


@dataclass(frozen=True, eq=False)
class Axis:
    """Bins (lo, hi], of which the first includes its lower edge; or, if `exact`, one point per distinct value.

    Attributes
    ----------
    edges : float array
        In order; the outer two may be infinite. An edge given twice makes a bin of zero width, which takes the rows
        on that edge. An exact axis holds the distinct values here.
    low, high : float
        The least and the greatest value, which close an infinite edge.
    """

    name: str
    edges: FloatArray
    low: float
    high: float
    exact: bool = False

    @classmethod
    def between(cls, name: str, edges: FloatArray, low: float, high: float) -> "Axis":
        """Undo `increasing_edges`: a bin with room for only one number gets no width."""
        single = np.append(edges[:-1] == np.nextafter(edges[1:], -np.inf), False)
        return cls(name, np.where(single, np.roll(edges, -1), edges), low, high)

    @cached_property
    def increasing_edges(self) -> FloatArray:
        """The edges, with each bin of zero width opened down to the number just below it."""
        repeated = np.append(self.edges[:-1] == self.edges[1:], False)
        return np.where(repeated, np.nextafter(self.edges, -np.inf), self.edges)

    @property
    def size(self) -> int:
        return self.edges.size - (not self.exact)

    @property
    def is_open(self) -> bool:
        return bool(np.isinf(self.edges).any())

    @cached_property
    def _closed(self) -> FloatArray:
        finite = self.edges[np.isfinite(self.edges)]
        return np.clip(self.edges, finite.min(initial=self.low), finite.max(initial=self.high))

    @property
    def lo(self) -> FloatArray:
        """The finite lower limit of each bin."""
        return self.edges if self.exact else self._closed[:-1]

    @property
    def hi(self) -> FloatArray:
        return self.edges if self.exact else self._closed[1:]

    def locate(self, values: FloatArray) -> IntArray:
        """Return the bin of each value, all of which lie between `low` and `high`."""
        return count_below(values, self.edges[:-1] if self.exact else self.increasing_edges[1:-1])

    def merged(self, other: "Axis") -> tuple["Axis", IntArray, IntArray]:
        """Return the axis of both sets of rows, and the new position of each bin of this axis and of the other."""
        both = replace(self, low=min(self.low, other.low), high=max(self.high, other.high))
        if self.exact and other.exact:
            both = replace(both, edges=np.union1d(self.edges, other.edges))
        elif self.exact != other.exact or not np.array_equal(self.edges, other.edges):
            raise incompatible(
                f"their edges for {self.name!r} differ",
                f"Build every part with the same edges, as in bins={{{self.name!r}: [-np.inf, ..., np.inf]}}.",
            )
        if both.exact:
            return both, both.locate(self.edges), both.locate(other.edges)
        return both, np.arange(self.size), np.arange(self.size)

    def state(self) -> dict[str, Any]:
        return {"name": self.name, "edges": self.edges, "low": self.low, "high": self.high, "exact": self.exact}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Axis":
        edges, low, high = np.asarray(state["edges"], dtype=float), float(state["low"]), float(state["high"])
        axis = cls(str(state["name"]), edges, low, high, bool(state["exact"]))
        if edges.ndim != 1 or axis.size < 1 or not (edges[1:] >= edges[:-1]).all() or not np.isfinite(high - low):
            raise ValueError(f"the edges of {axis.name!r} are not valid")
        return axis
