"""From the user's data argument to a `Source`."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from io import IOBase
from itertools import chain
from typing import Any

import pandas as pd

from statsmodels_agg.design.frames import to_pandas
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.io.arrow import FeatherSource, ParquetSource, scan_dataset
from statsmodels_agg.io.dask import DaskSource
from statsmodels_agg.io.delimited import CsvSource
from statsmodels_agg.io.files import DataFile, Expected, File, FileSource, check_columns, find_files, format_of
from statsmodels_agg.io.labelled import LabelledSource
from statsmodels_agg.io.sheets import WorkbookSource
from statsmodels_agg.io.source import Columns, Partitions, Source, Spool

_SOURCES: dict[Any, type[FileSource]] = {
    "Parquet": ParquetSource,
    "Feather": FeatherSource,
    "CSV": CsvSource,
    "a workbook": WorkbookSource,
    **dict.fromkeys(("Stata", "SPSS", "SAS"), LabelledSource),
}


def open_source(data: Any, expected: Expected) -> Source:
    """Open anything but a frame in memory."""
    if isinstance(data, str | os.PathLike | DataFile):
        return _open_files(find_files([data]), expected)
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if library in ("dask", "dask_expr") and kind == "DataFrame":
        return DaskSource(data)
    if (library, kind) == ("polars", "LazyFrame"):
        return _Query(data.collect_schema().names(), lambda names: data.select(names).collect_batches())
    if library == "pyarrow" and kind.endswith("Dataset") and hasattr(data, "to_batches"):
        return _Query(data.schema.names, lambda names: scan_dataset(data, names))
    if not isinstance(data, Iterable) or isinstance(data, IOBase):
        raise _unknown(data)
    items = iter(data)
    if (first := next(items, None)) is None:
        raise EstimationError("The data hold no frames or files. A generator can be read only once.")
    if isinstance(first, str | os.PathLike | DataFile):
        return _open_files(find_files(chain([first], items)), expected)
    frames = data if isinstance(data, Sequence) else chain([first], items)
    return _Frames(list(_as_frame(first).columns), frames)


def _open_files(files: list[File], expected: Expected) -> Source:
    return _SOURCES[format_of(files[0].name)](files, expected)


def _unknown(data: Any) -> TypeError:
    return TypeError(
        "The data must be a pandas, Polars, Arrow or Dask table, a path or glob, or an iterable of frames or of paths; "
        f"not {type(data).__name__}."
    )


def _as_frame(item: Any, names: Collection[str] | None = None) -> pd.DataFrame:
    if (frame := to_pandas(item, names)) is None:
        raise _unknown(item)
    return frame


def _spooled(items: Iterable[Any], names: list[str]) -> Spool:
    def frames() -> Iterator[pd.DataFrame]:
        for number, item in enumerate(items):
            frame = _as_frame(item, names)
            check_columns(names, list(frame.columns), f"Frame {number} of the data")
            yield frame[names]

    return Spool().extend(frames())


class _Query(Source):
    """A lazy table of another library, which runs once for each choice of columns."""

    unstable = True

    def __init__(self, names: list[str], run: Callable[[list[str]], Iterable[Any]]) -> None:
        self._names, self.run = names, run

    def names(self) -> list[str]:
        return self._names

    def table(self, columns: Columns) -> Partitions:
        return _spooled(self.run(list(columns.names)), list(columns.names))


class _Frames(Source):
    """Frames in a list, or from an iterator, of which only the columns first asked for can be kept."""

    def __init__(self, names: list[str], frames: Iterable[Any]) -> None:
        self._names, self.frames = names, frames
        self.kept: tuple[Columns, Partitions] | None = None

    def names(self) -> list[str]:
        return self._names

    def table(self, columns: Columns) -> Partitions:
        if self.kept is None or isinstance(self.frames, Sequence):
            self.kept = columns, _spooled(self.frames, list(columns.names))
        if lost := [name for name in columns.names if name not in self.kept[0].names]:
            raise UnsupportedError(
                f"The frames could be read only once, and {listing(lost)} was not kept, since the model does not use "
                "it. Pass a list of frames or the files themselves, or give its values as an array."
            )
        return self.kept[1]
