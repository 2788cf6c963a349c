"""The one row mask, through which every per-row option passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design.frames import to_series
from statsmodels_agg.design.marks import check_marks, read_counts
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.values import counts_as_numbers, to_numbers
from statsmodels_agg.errors import EstimationError, UnsupportedError

_NUMERIC_OPTIONS = ("freq_weights", "sampling_weights", "offset")


@lru_cache(8)
def _blank_table(length: int) -> pd.DataFrame:
    """Many masks share this table, so they hand out only views of its index."""
    return pd.DataFrame(index=pd.RangeIndex(length))


@dataclass(frozen=True, eq=False)
class RowMask:
    """Some rows of the user's table.

    Attributes
    ----------
    table : DataFrame
        All the rows. A saved fit holds only `columns_read`.
    labelled : bool
        Whether the index is the user's own, so that a Series is aligned by it and not by position.
    kept : int array or None
        The positions of the rows in use; None for all. A row of ``counts()`` is there once for each of its cells.
    """

    table: pd.DataFrame
    labelled: bool = True
    kept: IntArray | None = None
    read: set[Any] = field(default_factory=set)

    @classmethod
    def of_length(cls, length: int) -> "RowMask":
        """Return all the rows of data that have neither labels nor named columns."""
        return cls(_blank_table(length), labelled=False)

    @property
    def columns_read(self) -> pd.DataFrame:
        return self.table.loc[:, self.table.columns.isin(self.read)]

    def __len__(self) -> int:
        return len(self.table) if self.kept is None else self.kept.size

    @property
    def index(self) -> pd.Index:
        return self.table.index.view() if self.kept is None else self.table.index[self.kept]

    @property
    def flags(self) -> pd.Series:
        """Whether each row of the table is in use."""
        return pd.Series(self.spread(np.zeros(len(self), dtype=int)) == 0, self.table.index.view())

    def narrowed(self, keep: BoolArray | IntArray) -> "RowMask":
        positions: Any = np.flatnonzero(keep) if keep.dtype == bool else keep
        return replace(self, kept=positions if self.kept is None else self.kept[positions])

    def spread(self, values: IntArray) -> IntArray:
        """Return codes of the rows in use as a column of the whole table, with -1 elsewhere."""
        column = np.full(len(self.table), -1)
        column[slice(None) if self.kept is None else self.kept] = values
        return column

    def first(self, flags: BoolArray) -> str:
        """Name the first flagged row, for a message."""
        position = int(flags.argmax())
        return f"row {self.index[position : position + 1].tolist()[0]!r}"

    def take(self, values: Any) -> Any:
        """Return the kept rows of a full-length array, Series or frame."""
        return values if self.kept is None else values.take(self.kept, axis=0)

    def column(self, value: Any, option: str) -> Any:
        """Return the kept rows of a column name, a Series (aligned by index) or a full-length array."""
        if isinstance(value, str):
            return self.take(self._named(value, option))
        if isinstance(value, pd.Series | pd.DataFrame):
            if self.labelled and not value.index.equals(self.table.index):
                return self._aligned(value, option)
        elif np.ma.isMaskedArray(value) or not isinstance(value, np.ndarray | pd.Index | pd.Categorical):
            value = to_series(value) if np.ndim(value) == 1 else np.asarray(value)
        if np.shape(value)[:1] != (len(self.table),):
            raise ValueError(f"{option} needs a value for each of the {len(self.table):,} rows, not {np.shape(value)}.")
        return self.take(value)

    def vector(self, value: Any, option: str) -> Any:
        """Return `column`, which must be a single one."""
        column = self.column(value, option)
        if column.ndim == 2 and column.shape[1] == 1:
            return column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column[:, 0]
        if column.ndim != 1:
            raise ValueError(f"{option} must be one column, not {column.shape[1]}.")
        return column

    def numbers(self, value: Any, option: str) -> FloatArray:
        column = self.vector(value, option)
        if not counts_as_numbers(column):
            raise ValueError(f"{describe(value, option)} must be numeric, not {column.dtype}.")
        return to_numbers(column)

    def frequencies(self, value: Any, suppressed: tuple[int, int] | None = None) -> FloatArray:
        """Return `numbers` for frequency weights, which may be printed counts with marks for the `suppressed` ones."""
        column, name = self.vector(value, "freq_weights"), value if isinstance(value, str) else "freq_weights"
        check_marks(name, () if counts_as_numbers(column) else pd.unique(column), suppressed)
        return read_counts(name, column)

    @property
    def names(self) -> Sequence[Any]:
        """The names of the columns that can be asked for."""
        return list(self.table.columns)

    def several(self, values: Sequence[Any], option: str) -> list[FloatArray]:
        """Return `numbers` for each of several columns."""
        return [self.numbers(value, option) for value in values]

    def _named(self, name: str, option: str) -> pd.Series:
        if name not in self.table.columns:
            if name in self.table.index.names:
                raise ValueError(f"{name!r} is in the data's index. Make it a column, with data.reset_index().")
            raise ValueError(f"{option} names {name!r}, which is not a column.{suggestion(name, self.table.columns)}")
        column = self.table[name]
        if isinstance(column, pd.DataFrame):
            raise ValueError(f"The data have more than one column called {name!r}.")
        self.read.add(name)
        return column

    def _aligned(self, value: pd.Series | pd.DataFrame, option: str) -> pd.Series | pd.DataFrame:
        if value.index.equals(self.index):
            return value
        if value.index.has_duplicates or self.table.index.has_duplicates:
            raise ValueError(f"{option} cannot be aligned with the data, because an index repeats labels.")
        positions = value.index.get_indexer(self.index)
        if (positions < 0).any():
            raise ValueError(f"{option} is aligned by index, and has no value for {self.first(positions < 0)}.")
        return value.take(positions, axis=0)


def describe(value: Any, option: str) -> str:
    name = value if isinstance(value, str) else getattr(value, "name", None)
    return f"{option} ({name!r})" if isinstance(name, str) and name else option


def refuse_missing(name: str, flags: BoolArray, mask: RowMask) -> None:
    if flags.any():
        raise ValueError(
            f"{name} has a missing value in {mask.first(flags)}. Pass missing='drop' to leave such rows out."
        )


def apply_subset(mask: RowMask, subset: Any) -> RowMask:
    if subset is None:
        return mask
    if isinstance(subset, pd.Index) and subset.dtype != bool:
        return mask.narrowed(mask.index.isin(subset))
    flags = mask.numbers(subset, "subset")
    if not np.isin(flags[~np.isnan(flags)], (0, 1)).all():
        raise ValueError(f"{describe(subset, 'subset')} must be True or False for each row.")
    return mask.narrowed(flags == 1)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a model uses, with their weights and offset.

    Attributes
    ----------
    keep : int array or None
        The positions of the rows in use among those that were examined; None for all.
    n_dropped : int
        How many were left out for missing values.
    weight_options : tuple
        `freq_weights` and `sampling_weights` as the user gave them, which also covers the rows left out.
    wide : bool
        Whether the rows are the cells of a table of counts, and `counted_by` the ``counts(...)`` that named those.
    suppressed : bool array or None
        The rows whose frequency weight is only the middle of its range; None if there are none.
    vacant : int array or None
        The positions in the table of the complete rows whose counts are all zero; None if there are none.
    """

    mask: RowMask
    keep: IntArray | None
    n_dropped: int
    weight_options: tuple[Any, Any]
    freq_weights: FloatArray | None = None
    sampling_weights: FloatArray | None = None
    offset: FloatArray | None = None
    wide: bool = False
    counted_by: str | None = None
    suppressed: BoolArray | None = None
    vacant: IntArray | None = None

    @classmethod
    def of(cls, mask: RowMask, request: Request, missing: list[tuple[str, BoolArray]]) -> "Sample":
        """Leave out the rows with a zero weight or a missing value; `missing` flags the latter, by name."""
        numbers = {}
        counted: Any = True
        for option in _NUMERIC_OPTIONS:
            if (given := getattr(request, option)) is None:
                continue
            frequent = option == "freq_weights"
            values = mask.frequencies(given, request.suppressed_range) if frequent else mask.numbers(given, option)
            numbers[option] = values
            bad = np.isinf(values) if option == "offset" else np.isinf(values) | (values < 0)
            if bad.any():
                kind = "an infinite" if np.isinf(values[bad][0]) else "a negative"
                raise ValueError(f"{describe(given, option)} has {kind} value in {mask.first(bad)}.")
            if not frequent:
                missing = [*missing, (describe(given, option), np.isnan(values))]
            if option != "offset":
                counted = counted & (values != 0)
        incomplete = np.zeros(len(mask), dtype=bool)
        for name, flags in missing:
            if np.count_nonzero(flags):
                incomplete |= flags & counted
                if request.missing == "raise":
                    refuse_missing(name, incomplete, mask)
        options = request.freq_weights, request.sampling_weights
        n_dropped = int(np.count_nonzero(incomplete))
        keep = np.flatnonzero(~incomplete & counted) if n_dropped or not (counted is True or counted.all()) else None
        kept: dict[str, Any] = {
            name: np.array(values) if keep is None else values[keep] for name, values in numbers.items()
        }
        sample = cls(mask if keep is None else mask.narrowed(keep), keep, n_dropped, options, **kept)
        return sample.filled(request, lambda _: describe(request.freq_weights, "freq_weights"))

    def filled(self, request: Request, name: Callable[[int], str]) -> "Sample":
        """Give each empty frequency weight the middle of its range, or refuse it by the `name` of its position."""
        if self.freq_weights is None or not (empty := np.isnan(self.freq_weights)).any():
            return self
        where = f"{name(int(empty.argmax()))} is empty or withheld in {self.mask.first(empty)}"
        if (limits := request.suppressed_range) is None:
            raise ValueError(
                f"{where}. If small counts were withheld, give their range to the model, as in suppressed=(1, 4). If "
                "an empty cell means that there was nobody, fill it with 0; to leave its row out, use subset=."
            )
        if limits[0] < limits[1] and "suppressed" not in request.accepts:
            raise UnsupportedError(
                f"{where}, and suppressed cells cannot be used with summaries, random or fixed effects, or interval "
                "regression. Fit ologit or mnlogit to the table itself, with any groups as dummies: C(id)."
            )
        weights = np.where(empty, sum(limits) / 2, self.freq_weights)
        sample = replace(self, freq_weights=weights, suppressed=empty if limits[0] < limits[1] else None)
        if limits[1]:
            return sample
        keep = np.flatnonzero(~empty)
        return replace(sample.narrowed(keep), keep=keep if self.keep is None else self.keep[keep])

    def narrowed(self, keep: BoolArray | IntArray) -> "Sample":
        """Return some of the rows in use."""
        kept = {name: values[keep] for name in _NUMERIC_OPTIONS if (values := getattr(self, name)) is not None}
        return replace(self, mask=self.mask.narrowed(keep), keep=None, **kept)

    @property
    def weights(self) -> FloatArray | None:
        """The weight of each row in the likelihood."""
        if self.freq_weights is None or self.sampling_weights is None:
            return self.sampling_weights if self.freq_weights is None else self.freq_weights
        return self.freq_weights * self.sampling_weights

    @property
    def weight_columns(self) -> tuple[str, ...]:
        """The columns whose product is `weights`; none if a weight is no column of the table."""
        names, table = [], self.mask.table
        for given in (self.counted_by or self.weight_options[0], self.weight_options[1]):
            if isinstance(given, pd.Series) and isinstance(given.name, str) and given.equals(table.get(given.name)):
                given = given.name
            names += [] if given is None else [given]
        return tuple(names) if all(isinstance(name, str) for name in names) else ()

    @property
    def nobs(self) -> float:
        return len(self.mask) if self.freq_weights is None else float(self.freq_weights.sum())

    def check_rows_left(self, missing: list[tuple[str, BoolArray]]) -> None:
        if not len(self.mask):
            empty = [name for name, flags in missing if flags.size and flags.all()]
            raise EstimationError(
                f"No rows are left to fit: the data have {len(self.mask.table):,}, of which {self.n_dropped:,} have "
                "missing values and any others are outside the subset or have zero weight."
                + (f" {', '.join(empty)} is missing in every row." if empty else "")
            )
