"""A design matrix that holds a factor's many dummies as one code for each row.

It stands in for the array. Choosing rows or columns, centring and products cost what the codes cost; anything else
builds the dummies, subject to the memory limit, and so is best done to a block of rows at a time.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.limits import check_memory


class Dummies(NamedTuple):
    """Columns of which each row has at most one: row i has ``values[i]`` in column ``columns[codes[i]]``.

    Attributes
    ----------
    codes : contiguous int32 array
    columns : int array
        For each code; -1 for one with no column, such as the reference level.
    values : contiguous float64 array or None
        None for ones. One that is not finite spoils all these columns of its row, as a product would.
    """

    codes: IntArray
    columns: IntArray
    values: FloatArray | None = None

    def take(self, rows: Any) -> "Dummies":
        values = None if self.values is None else np.ascontiguousarray(self.values[rows])
        return Dummies(np.ascontiguousarray(self.codes[rows]), self.columns, values)

    def scaled(self, numbers: Any) -> Any:
        """Multiply by the values, along the last axis."""
        return numbers if self.values is None else numbers * self.values

    def spread(self, by_column: Any) -> Any:
        """Return the entry of each row's column, along the last axis; zero where it has none."""
        return np.where(self.columns >= 0, by_column[..., self.columns], 0).take(self.codes, axis=-1)

    def add_by_column(self, totals: FloatArray, weights: Any) -> None:
        """Add each row's weight to the total of its column."""
        used = self.columns >= 0
        totals[self.columns[used]] += np.bincount(self.codes, weights, used.size)[used]


class _StandIn(NDArrayOperatorsMixin, ABC):
    """Behaves as the array that `_built` returns, and builds it only for what has no `_shortcut`."""

    ndim, dtype = 2, np.dtype(float)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def _built(self) -> FloatArray: ...

    @abstractmethod
    def _shortcut(self, ufunc: np.ufunc, left: Any, right: Any) -> Any:
        """Return the result, or None. One operand is this object, and the other an array."""

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> FloatArray:
        return self._built().astype(dtype or float, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = method == "__call__" and not options and len(inputs) == 2
        plain = plain and any(isinstance(x, np.ndarray) and x.ndim for x in inputs)
        if plain and (result := self._shortcut(ufunc, *inputs)) is not None:
            return result
        if any(isinstance(x, _StandIn) for x in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*(x._built() if isinstance(x, _StandIn) else x for x in inputs), **options)

    def __getitem__(self, index: Any) -> Any:
        return self._built()[index]

    def __iter__(self) -> Any:
        return iter(self._built())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in vars(np.ndarray):
            raise AttributeError(name)
        return getattr(self._built(), name)


@dataclass(frozen=True, eq=False)
class CodedMatrix(_StandIn):
    """A matrix of `width` columns: those of `dense`, which stand at the increasing `positions`, and the `dummies`."""

    dense: FloatArray
    positions: IntArray
    dummies: tuple[Dummies, ...]
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.width

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    @property
    def is_dummy(self) -> BoolArray:
        flags = np.ones(self.width, dtype=bool)
        flags[self.positions] = False
        return flags

    def as_array(self) -> FloatArray:
        """Return this very object, as the type that it stands in for."""
        return cast(FloatArray, self)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple) and len(index) == 2 and _is_selection(index[0]):
            rows, columns = index[0], np.arange(self.width)[index[1]]
            if columns.ndim == 0:
                return np.asarray(self._columns(columns[None])[rows])[:, 0]
            if columns.ndim == 1 and isinstance(rows, slice) and (np.diff(columns) > 0).all():
                return self._columns(columns)[rows]
        elif _is_selection(index):
            dummies = tuple(own.take(index) for own in self.dummies)
            return replace(self, dense=take_rows(self.dense, index), dummies=dummies)
        elif isinstance(index, int | np.integer):
            return self[[index]]._built()[0]
        return super().__getitem__(index)

    def _columns(self, columns: IntArray) -> FloatArray:
        places = np.full(self.width + 1, -1)
        places[columns] = np.arange(columns.size)
        kept = places[self.positions] >= 0
        dense = self.dense if kept.all() else self.dense[:, kept]
        moved = (own._replace(columns=places[own.columns]) for own in self.dummies)
        dummies = tuple(own for own in moved if own.columns.max() >= 0)
        return CodedMatrix(dense, places[self.positions][kept], dummies, columns.size).as_array() if dummies else dense

    def _built(self) -> FloatArray:
        n_rows = len(self)
        check_memory(
            8 * n_rows * self.width,
            f"Writing out the dummies of {n_rows:,} rows and {self.width:,} columns",
            "Use fewer rows, or absorb the factor, as in 'y ~ x | id'.",
        )
        matrix = np.zeros(self.shape, order="F")
        matrix[:, self.positions] = self.dense
        for own in self.dummies:
            columns, values = own.columns[own.codes], own.scaled(np.ones(n_rows))
            matrix[np.ix_(~np.isfinite(values), own.columns[own.columns >= 0])] = np.nan
            (rows,) = (columns >= 0).nonzero()
            matrix[rows, columns[rows]] = values[rows]
        return matrix

    def _shortcut(self, ufunc: np.ufunc, left: Any, right: Any) -> Any:
        if ufunc is np.matmul and left is self and right.ndim < 3 and len(right) == self.width:
            products = right.T[..., self.positions] @ self.dense.T
            return sum((own.scaled(own.spread(right.T)) for own in self.dummies), products).T
        if ufunc is np.matmul and right is self and left.ndim < 3:
            totals = np.zeros((*left.shape[:-1], self.width))
            totals[..., self.positions] = left @ self.dense
            for own in self.dummies:
                for total, weights in zip(np.atleast_2d(totals), np.atleast_2d(left), strict=True):
                    own.add_by_column(total, own.scaled(weights))
            return totals
        if ufunc is np.subtract and left is self and right.shape == (self.width,) and not right[self.is_dummy].any():
            return replace(self, dense=self.dense - right[self.positions])
        return None

    def mapped(self, function: Any) -> FloatArray:
        """Apply to every entry a function that keeps 0 and 1 as they are."""
        dummies = (own if own.values is None else own._replace(values=function(own.values)) for own in self.dummies)
        return replace(self, dense=function(self.dense), dummies=tuple(dummies)).as_array()


@dataclass(frozen=True, eq=False)
class _Transposed(_StandIn):
    T: CodedMatrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.T.shape[::-1]

    def _built(self) -> FloatArray:
        return self.T._built().T

    def _shortcut(self, ufunc: np.ufunc, left: Any, right: Any) -> Any:
        return (right.T @ left.T).T if ufunc is np.matmul else None


def _is_selection(index: Any) -> bool:
    return isinstance(index, slice) or (isinstance(index, list | np.ndarray) and np.ndim(index) == 1)


def take_rows(x: FloatArray, index: slice | IntArray | BoolArray) -> FloatArray:
    """Return x[index]; `take` is several times faster where it applies."""
    gathers = isinstance(x, np.ndarray) and isinstance(index, np.ndarray) and index.dtype.kind == "i"
    if gathers and (x.flags.c_contiguous or x.flags.f_contiguous):
        return x.take(index, axis=0) if x.flags.c_contiguous else x.T.take(index, axis=1).T  # type: ignore[arg-type]
    return x[index]


def entrywise(function: Any, x: FloatArray) -> FloatArray:
    """Apply to a matrix of either form a function that keeps 0 and 1 as they are, such as the square."""
    return x.mapped(function) if isinstance(x, CodedMatrix) else function(x)


def shift_of(x: FloatArray, origin: FloatArray) -> FloatArray:
    """Return as much of an origin as can be subtracted from x without writing out its dummies."""
    return np.where(x.is_dummy, 0.0, origin) if isinstance(x, CodedMatrix) else origin


def beside(x: FloatArray, *others: FloatArray | None) -> FloatArray:
    """Return x with further columns, if they are not None."""
    if not (extra := [other for other in others if other is not None]):
        return x
    if not isinstance(x, CodedMatrix):
        return np.column_stack([x, *extra])
    dense = np.column_stack([x.dense, *extra])
    added = x.width + np.arange(dense.shape[1] - x.positions.size)
    return CodedMatrix(dense, np.append(x.positions, added), x.dummies, x.width + added.size).as_array()


def projection(x: FloatArray, direction: FloatArray) -> FloatArray:
    """Return x @ direction such that equal rows give equal numbers, which BLAS does not promise."""
    if not isinstance(x, CodedMatrix):
        return (x * direction).sum(axis=1)
    return sum((own.scaled(own.spread(direction)) for own in x.dummies), projection(x.dense, direction[x.positions]))


def nonzero(x: FloatArray) -> FloatArray:
    """Return 1 for each entry that is not zero."""
    return entrywise(lambda values: (values != 0).astype(float), x)


def finite_rows(x: FloatArray) -> Any:
    """Flag the rows that hold only finite numbers."""
    if not isinstance(x, CodedMatrix):
        return np.isfinite(x).all(axis=1)
    values = [np.isfinite(own.values) for own in x.dummies if own.values is not None]
    return np.logical_and.reduce([finite_rows(x.dense), *values])


def with_missing(x: FloatArray, rows: BoolArray) -> FloatArray:
    """Return x with NaN in these rows. It is changed in place as far as possible."""
    if not isinstance(x, CodedMatrix):
        x[rows] = np.nan
        return x
    dummies = tuple(own._replace(values=own.scaled(np.where(rows, np.nan, 1.0))) for own in x.dummies)
    return replace(x, dense=with_missing(x.dense, rows), dummies=dummies).as_array()


def alike_together(x: FloatArray) -> IntArray | slice:
    """Return an order of the rows in which a short run has few of the dummies that are held as codes."""
    if not isinstance(x, CodedMatrix):
        return slice(None)
    return np.lexsort([own.codes for own in sorted(x.dummies, key=lambda own: own.columns.size)])


def used_columns(x: CodedMatrix) -> IntArray:
    """Return the dense columns, and the dummies that some row has."""
    used = np.unique(np.concatenate([x.positions, *(own.columns[own.codes] for own in x.dummies)]))
    return used[used >= 0]


def stored_width(x: FloatArray) -> int:
    """Return the numbers that a row takes."""
    return x.dense.shape[1] + len(x.dummies) if isinstance(x, CodedMatrix) else x.shape[1]
