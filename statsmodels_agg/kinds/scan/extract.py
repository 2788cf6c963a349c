"""A request applied to a source: which columns to read, and how per-row options reach each frame."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg.design import Expression, Formula
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.namespace import Names
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import Selection, select
from statsmodels_agg.design.syntax import mentions
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.io.opening import open_source
from statsmodels_agg.io.source import Columns, Partitions, Source, joined
from statsmodels_agg.limits import check_memory

#: A source with no more values than this in the columns used is loaded, and treated as any frame is.
SMALL_CELLS = 4_000_000

_ROW_OPTIONS = ("freq_weights", "sampling_weights", "offset", "subset")
#: An expression that declares categories, or works on text.
_TAKES_LABELS = re.compile(r"""^C\(|\.(str|map|isin|replace)\b|(==|!=) ['"]|\b(Categorical|to_datetime|to_numeric)\(""")


def request_columns(request: Request) -> Columns:
    """Return every name in a request that might be a column."""
    formula = Formula.parse(request.formula, request.scale)
    options = [value for option in _ROW_OPTIONS if isinstance(value := getattr(request, option), str)]
    codes = (formula.outcome, *formula.codes)
    labels = {name for code in codes if _TAKES_LABELS.search(code) for name in mentions(code)[0]}
    if request.levels is not None and any(isinstance(level, str) for level in request.levels):
        labels |= {formula.outcome}
    return Columns(tuple(dict.fromkeys([*formula.names, *options])), labels - set(formula.codes))


@dataclass(frozen=True, eq=False)
class Extract:
    """The columns of a source that a request uses.

    Attributes
    ----------
    request : Request
        What applies to any one frame of `table`: each per-row option is a column name.
    arrays : dict
        The user's full-length arrays, by the names under which they join each frame.
    opened : dict
        The tables that have been read, by their columns. They are not saved.
    """

    source: Source
    columns: Columns
    n_rows: int
    request: Request
    arrays: Mapping[str, Any] = field(default_factory=dict)
    opened: dict[tuple[str, ...], Partitions] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "opened": {}}

    @classmethod
    def open(cls, data: Any, request: Request) -> "Extract":
        wanted = request_columns(request)
        source = open_source(data, {name: name not in request.namespace for name in wanted.names})
        present = set(source.names())
        names = _used_names(request, present)
        columns = replace(wanted, names=tuple(name for name in wanted.names if name in present))
        if not columns.names:
            raise ValueError(f"The formula {request.formula!r} uses no column of the data.")
        table = source.table(columns)
        if not len(table):
            raise EstimationError("No rows are left to fit: the data have none.")
        extract = cls(source, columns, len(table), replace(request, namespace=names), opened={columns.names: table})
        for option in _ROW_OPTIONS:
            extract, name = extract.including(getattr(request, option), option)
            renamed: dict[str, Any] = {option: name}
            extract = replace(extract, request=replace(extract.request, **renamed))
        for name in [name for name, value in names.items() if getattr(value, "shape", None) == (len(table),)]:
            extract = replace(extract, arrays={**extract.arrays, name: extract._by_position(names.pop(name), name)})
        return extract

    @property
    def table(self) -> Partitions:
        if (table := self.opened.get(self.columns.names)) is None:
            table = self.opened[self.columns.names] = self.source.table(self.columns)
        if len(table) != self.n_rows:
            raise UnsupportedError(f"The data had {self.n_rows:,} rows, but gave {len(table):,} when read again.")
        return _WithArrays(table, self.arrays) if self.arrays else table

    @property
    def is_small(self) -> bool:
        return not self.source.remote and self.n_rows * len(self.columns.names) <= SMALL_CELLS

    def expressions(self) -> dict[str, Expression]:
        """Return the covariates' expressions by code, not yet learnt."""
        request, names = self.request, {*self.columns.names, *self.arrays}
        codes = Formula.parse(request.formula, request.scale).codes
        return {code: Expression.parse(code, request.namespace, names) for code in codes}

    def including(self, value: Any, option: str) -> tuple["Extract", str | None]:
        """Return an extract whose frames hold a per-row option, and the name of its column."""
        if value is None:
            return self, None
        if not isinstance(value, str):
            name = f"<{option}>"
            return replace(self, arrays={**self.arrays, name: self._by_position(value, option)}), name
        if value in self.columns.names:
            return self, value
        _check_column(value, option, self.source.names())
        return replace(self, columns=Columns((*self.columns.names, value), {*self.columns.labels, value})), value

    def _by_position(self, value: Any, option: str) -> Any:
        rows = pd.RangeIndex(self.n_rows)
        if self.source.remote:
            raise UnsupportedError(f"With a Dask frame, {option} must be one of its columns, given by name.")
        if isinstance(value, pd.Index) and option == "subset" and value.dtype != bool:
            return rows.isin(value)
        if isinstance(value, pd.Series) and not value.index.equals(pd.RangeIndex(len(value))):
            raise ValueError(f"These data have no index to align {option} with. Give a column name, or an array.")
        return pd.Series(RowMask(pd.DataFrame(index=rows)).vector(value, option), copy=False).array

    def load(self) -> pd.DataFrame:
        """Return all the rows as one frame."""
        size = 16 * self.n_rows * len(self.columns.names)
        check_memory(size, "Loading the columns used", "Fit a sample of the rows.")
        return joined(list(self.table.frames("Loading")))

    def select(self) -> Selection:
        """Load the rows and select from them. Other columns, such as clusters, are read when they are asked for."""
        selection = select(self.load(), self.request)
        mask = selection.sample.mask
        lazy = _FetchingMask(mask.table, mask.labelled, mask.kept, mask.read, self)
        return replace(selection, sample=replace(selection.sample, mask=lazy))


def _used_names(request: Request, present: Collection[str]) -> Names:
    """Check the request's names before any row is read, and return the caller's objects that it needs."""
    for option in _ROW_OPTIONS:
        if isinstance(value := getattr(request, option), str):
            _check_column(value, option, present)
    formula, names = Formula.parse(request.formula, request.scale), Names()
    for code in (formula.outcome, *formula.codes):
        Expression.parse(code, request.namespace, present)
        read, called = mentions(code)
        wanted = [*called, *(name for name in read if name not in present)]
        names.update({name: request.namespace[name] for name in wanted if name in request.namespace})
    return names


def _check_column(name: str, option: str, present: Collection[str]) -> None:
    if name not in present:
        raise ValueError(f"{option} names {name!r}, which is not a column.{suggestion(name, present)}")


class _WithArrays(Partitions):
    def __init__(self, table: Partitions, arrays: Mapping[str, Any]) -> None:
        self.bounds, self.files = table.bounds, table.files
        self.table, self.arrays = table, arrays

    def read(self, part: int) -> Iterator[pd.DataFrame]:
        for frame in self.table.read(part):
            rows = slice(frame.index[0], frame.index[-1] + 1)
            yield frame.assign(**{name: array[rows] for name, array in self.arrays.items()})


@dataclass(frozen=True, eq=False)
class _FetchingMask(RowMask):
    extract: Extract | None = None

    def column(self, value: Any, option: str) -> Any:
        assert self.extract is not None
        if not isinstance(value, str):
            return super().column(np.asarray(self.extract._by_position(value, option)), option)
        if value not in self.table.columns:
            frames = self.extract.including(value, option)[0].table.frames("Loading")
            self.table[value] = joined([frame[[value]] for frame in frames])[value]
        return super().column(value, option)
