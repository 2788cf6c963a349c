"""The rows that a pass hands to a builder or a likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Bracket, Coded, Value, take
from statsmodels_agg.design.mask import Sample
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.likelihood.rows import Rows


@dataclass(frozen=True, eq=False)
class Chunk:
    """Complete rows, coded in the levels and transforms of the whole source.

    Attributes
    ----------
    y : int32 array
    values : dict
        Each factor's conformed value, by code.
    weights : float array or None
        The weights in the likelihood.
    frequencies : float array or None
        The frequency weights alone.
    variables : dict
        The columns that the formula reads, as NumPy or pandas arrays.
    position : int
        Differs between the chunks of a pass, and is the same on every pass: a seed for drawing rows.
    bounds : float array or None
        As in `Rows`.
    """

    y: IntArray
    values: dict[str, Value]
    weights: FloatArray | None = None
    frequencies: FloatArray | None = None
    offset: FloatArray | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    position: int = 0
    bounds: FloatArray | None = None

    @classmethod
    def of(
        cls,
        y: IntArray,
        values: dict[str, Value],
        sample: Sample,
        variables: Mapping[str, Any],
        position: int = 0,
        bounds: FloatArray | None = None,
    ) -> "Chunk":
        columns = {name: _array(column) for name, column in variables.items() if column.ndim == 1}
        return cls(y, values, sample.weights, sample.freq_weights, sample.offset, columns, position, bounds)

    @classmethod
    def joined(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        def join(name: str) -> Any:
            return _concatenate([getattr(chunk, name) for chunk in chunks])

        return cls(**{entry.name: join(entry.name) for entry in fields(cls) if entry.name != "position"})

    def __len__(self) -> int:
        return self.y.size

    def take(self, rows: IntArray | slice) -> "Chunk":
        weights, frequencies, offset, bounds = (
            None if array is None else array[rows]
            for array in (self.weights, self.frequencies, self.offset, self.bounds)
        )
        values = {code: take(value, rows) for code, value in self.values.items()}
        # A plain column is also its own factor's value, and need not be gathered twice.
        variables = {
            name: values[name] if _same_array(column, self.values.get(name)) else column[rows]
            for name, column in self.variables.items()
        }
        position = self.position + ((rows.start or 0) if isinstance(rows, slice) else 0)
        return Chunk(self.y[rows], values, weights, frequencies, offset, variables, position, bounds)

    def scaled(self, factor: FloatArray | float) -> "Chunk":
        """Let each row stand for `factor` like it."""
        return replace(self, weights=(np.ones(len(self)) if self.weights is None else self.weights) * factor)

    def rows(self, schema: Schema) -> Rows:
        x, z = schema.assemble(self.values, len(self), compact=True)
        return Rows(self.y, x, self.weights, self.offset, z, self.bounds)


def _array(column: Any) -> Any:
    if not isinstance(column, pd.Series):
        return column
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _same_array(a: Any, b: Any) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.__array_interface__ == b.__array_interface__


def _concatenate(parts: list[Any]) -> Any:
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, dict):
        return {key: _concatenate([part[key] for part in parts]) for key in first}
    if isinstance(first, Coded):
        return replace(first, codes=np.concatenate([part.codes for part in parts]))
    if isinstance(first, Bracket):
        return Bracket(np.concatenate([part.lo for part in parts]), np.concatenate([part.hi for part in parts]))
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return _array(pd.concat(map(pd.Series, parts)))
