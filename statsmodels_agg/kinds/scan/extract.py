"""A request applied to a source: which columns to read, and how per-row options reach each frame."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Coded, Expression, Formula
from statsmodels_agg.design.binned import labels_read
from statsmodels_agg.design.frames import joined
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.parsing import names_read
from statsmodels_agg.design.printed import STUB_COLUMNS, check_totals, is_printed
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.scope import Names
from statsmodels_agg.design.selection import Selection, select
from statsmodels_agg.design.subset import condition_codes, parse_conditions
from statsmodels_agg.design.syntax import mentions
from statsmodels_agg.design.values import counts_as_numbers, to_numbers
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.io.files import FileSource
from statsmodels_agg.io.opening import open_source
from statsmodels_agg.io.source import Columns, Converted, Partitions, Source
from statsmodels_agg.limits import check_memory

#: A source with no more values than this in the columns used is loaded, and treated as any frame is.
SMALL_CELLS = 4_000_000

_ROW_OPTIONS = ("freq_weights", "sampling_weights", "offset", "subset")
#: An expression that works on text, and one that takes values as categories.
_TAKES_TEXT = re.compile(r"""\.str\b|(==|!=) ['"]|( in |isin\()[(\[{]['"]|\bto_datetime\(""")
_TAKES_LABELS = re.compile(r"^C\(|\.(map|isin|replace)\b|\b(Categorical|to_numeric)\(")


def request_columns(request: Request) -> Columns:
    """Return every name in a request that might be a column."""
    formula = Formula.parse(request.formula, request.scale)
    options = [value for option in _ROW_OPTIONS if isinstance(value := getattr(request, option), str)]
    codes = request.codes()
    text, labels = (
        {name for code in codes if pattern.search(code) for name in mentions(code)[0]} - set(formula.codes)
        for pattern in (_TAKES_TEXT, _TAKES_LABELS)
    )
    if request.levels is not None and any(isinstance(level, str) for level in request.levels):
        text.add(formula.outcome)
    labels |= set(names_read([*formula.group_codes, *filter(None, map(labels_read, codes))])) - set(formula.codes)
    names = tuple(dict.fromkeys([*request.names, *options]))
    counts = set(names_read(formula.counts.codes if formula.counts else ())) - labels - text
    numbers = (set(options) - set(formula.names) - labels - text) | counts
    if isinstance(request.freq_weights, str) and request.freq_weights in numbers:
        counts.add(request.freq_weights)
    zero = formula.counts.zero if formula.counts else None
    return Columns(names, labels | text, text, numbers, counts, zero, formula.outcome, request.suppressed_range)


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
        The tables that have been read, by their columns.
    """

    source: Source
    columns: Columns
    n_rows: int
    request: Request
    arrays: Mapping[str, Any] = field(default_factory=dict)
    opened: dict[tuple[str, ...], Partitions] = field(default_factory=dict)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Extract":
        # The rows never change, and an open table cannot be copied.
        return self

    @classmethod
    def open(cls, data: Any, request: Request) -> "Extract":
        wanted = request_columns(request)
        # Text in subset is either a column or a condition on others, so the source need not have both.
        unsure = {*names_read(codes := condition_codes(request.subset)), *([request.subset] if codes else [])}
        unsure -= set(Formula.parse(request.formula, request.scale).names)
        source = open_source(
            data, {name: name not in request.namespace and name not in unsure for name in wanted.names}
        )
        present = set(source.names())
        names = _used_names(request, present)
        columns = replace(wanted, names=tuple(name for name in wanted.names if name in present))
        if not columns.names:
            raise ValueError(f"The formula {request.formula!r} uses no column of the data.")
        table = source.table(columns)
        if not len(table):
            raise EstimationError("No rows are left to fit: the data have none.")
        extract = cls(source, columns, len(table), replace(request, namespace=names), opened={columns.names: table})
        for option in _column_options(request, present):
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
            if self.source.unstable and len(self.opened) > 1:
                names, first = next(iter(self.opened.items()))
                if _checksum(first, names, self.arrays) != _checksum(table, names, self.arrays):
                    del self.opened[self.columns.names]
                    raise _other_rows()
        if len(table) != self.n_rows:
            raise UnsupportedError(f"The data had {self.n_rows:,} rows, but gave {len(table):,} when read again.")
        return Converted(table, partial(_with_arrays, self.arrays)) if self.arrays else table

    @property
    def is_small(self) -> bool:
        return not self.source.remote and self.n_rows * len(self.columns.names) <= SMALL_CELLS

    def expressions(self) -> dict[str, Expression]:
        """Return the covariates' expressions by code, not yet learnt."""
        request, names = self.request, {*self.columns.names, *self.arrays}
        codes = Formula.parse(request.formula, request.scale).codes
        return {code: Expression.parse(code, request.namespace, names) for code in codes}

    def including(self, value: Any, option: str, *, labels: bool = True) -> tuple["Extract", str | None]:
        """Return an extract whose frames hold a per-row option, of labels or else numbers, and its column's name."""
        if value is None:
            return self, None
        if not isinstance(value, str):
            name = f"<{option}>"
            return replace(self, arrays={**self.arrays, name: self._by_position(value, option)}), name
        if value in self.columns.names:
            return self, value
        source = self.source.expecting(value)
        _check_column(value, option, source.names())
        kind = "labels" if labels else "numbers"
        columns = replace(
            self.columns, names=(*self.columns.names, value), **{kind: getattr(self.columns, kind) | {value}}
        )
        return replace(self, source=source, columns=columns), value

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
        if is_printed(selection.sample) and isinstance(self.source, FileSource):
            check_totals(self._other_columns(), selection.sample, Coded(selection.y, selection.outcome.observed))
        lazy = _FetchingMask(mask.table, mask.labelled, mask.kept, mask.read, self)
        return replace(selection, sample=replace(selection.sample, mask=lazy))

    def _other_columns(self) -> pd.DataFrame:
        """Return the first columns that the request does not use, as text. A fault in them is none of the model's."""
        present = list(self.source.names())
        names = {name for name in present[:STUB_COLUMNS] if present.count(name) == 1} - {*self.columns.names}
        with suppress(ValueError):
            if names:
                return joined(list(self.source.table(Columns(tuple(sorted(names)), names, names)).frames("Loading")))
        return pd.DataFrame()


def _column_options(request: Request, present: Collection[str]) -> list[str]:
    return [option for option in _ROW_OPTIONS if option != "subset" or not condition_codes(request.subset, present)]


def _used_names(request: Request, present: Collection[str]) -> Names:
    """Check the request's names before any row is read, and return the caller's objects that it needs."""
    for option in _column_options(request, present):
        if isinstance(value := getattr(request, option), str):
            _check_column(value, option, present)
    if condition_codes(request.subset, present):
        parse_conditions(request.subset, request.namespace, present)
    names = Names()
    for code in request.codes(present):
        Expression.parse(code, request.namespace, present)
        read, called = mentions(code)
        wanted = [*called, *(name for name in read if name not in present)]
        names.update({name: request.namespace[name] for name in wanted if name in request.namespace})
    return names


def _check_column(name: str, option: str, present: Collection[str]) -> None:
    if name not in present:
        raise ValueError(f"{option} names {name!r}, which is not a column.{suggestion(name, present)}")


def _with_arrays(arrays: Mapping[str, Any], frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(**{name: array[frame.index[0] : frame.index[-1] + 1] for name, array in arrays.items()})


def _row_hashes(frame: pd.DataFrame) -> np.ndarray:
    """Hash each row's values, whichever of the types that can hold them its frame happens to have."""
    columns = {
        name: to_numbers(column) if counts_as_numbers(column) else column.astype(object)
        for name, column in frame.items()
    }
    return pd.util.hash_pandas_object(pd.DataFrame(columns, frame.index), index=False).to_numpy()


def _checksum(table: Partitions, names: Sequence[str], arrays: Mapping[str, Any]) -> int:
    """Return a sum over the rows that depends on their order only if the user's arrays do."""
    frames = (_with_arrays(arrays, frame[list(names)]) for frame in table.frames("Checking the rows"))
    return sum(int(_row_hashes(frame).sum()) for frame in frames) % (1 << 64)


def _other_rows() -> UnsupportedError:
    return UnsupportedError(
        "The lazy frame gave other rows, or another order than its arrays have, when it was run again for more "
        "columns. Pass the result of its collect()."
    )


@dataclass(frozen=True, eq=False)
class _FetchingMask(RowMask):
    """A mask of loaded rows, which reads further columns when they are asked for."""

    extract: Extract | None = None

    def column(self, value: Any, option: str) -> Any:
        assert self.extract is not None
        if not isinstance(value, str):
            return super().column(pd.Series(self.extract._by_position(value, option)), option)
        self.fetch([value], option)
        return super().column(value, option)

    @property
    def names(self) -> Sequence[Any]:
        assert self.extract is not None
        return self.extract.source.names()

    def several(self, values: Sequence[Any], option: str) -> list[FloatArray]:
        self.fetch([value for value in values if isinstance(value, str)], option, labels=False)
        return super().several(values, option)

    def fetch(self, names: Sequence[str], option: str, *, labels: bool = True) -> None:
        """Add these columns to the table, in one reading."""
        extract = first = self.extract
        assert extract is not None and first is not None
        if not (absent := [name for name in names if name not in self.table.columns]):
            return
        for name in absent:
            extract = extract.including(name, option, labels=labels)[0]
        again = extract.load()
        if first.source.unstable:
            # Rows with the same values are interchangeable, so each is matched by its values.
            known = [*first.columns.names, *first.arrays]
            old, new = (np.argsort(_row_hashes(frame[known]), kind="stable") for frame in (self.table, again))
            again = again.take(new[np.argsort(old)])
        for name in absent:
            self.table[name] = again[name].array
