"""What every source comes down to: chosen columns that can be read many times, a frame at a time."""

import pickle
import re
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any, TypeVar

import pandas as pd

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import ordered_map
from statsmodels_agg.design.values import is_numeric
from statsmodels_agg.errors import UnsupportedError

Result = TypeVar("Result")

_FRAME_ROWS, _FRAME_CELLS = 1 << 20, 3 << 20
#: Each holds about 110 MB, and a pass should stay within 1 GB however many cores there are.
READING_THREADS = 6
_SPOOL_MEMORY = 64 << 20


def frame_rows(n_columns: int) -> int:
    """Return the rows to hold at a time: enough to outweigh pandas' overheads, within a bound on memory."""
    # A power of two divides the usual row group evenly.
    return min(_FRAME_ROWS, 1 << max(8, (_FRAME_CELLS // n_columns).bit_length() - 1))


def total(results: Iterable[Any]) -> Any:
    """Add up the results that are not None; None if there are none."""
    present = (result for result in results if result is not None)
    return reduce(add, present, next(present, None))


def numbered(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    frame.index = pd.RangeIndex(start, start + len(frame))
    return frame


class Partitions(ABC):
    """Rows in parts that can be read independently. Each frame is indexed by its rows' positions in the whole.

    Attributes
    ----------
    bounds : list of int
        The first row of each part, then the number of rows.
    files : list of (int, str)
        The first row and the name of each file, if the rows come from files.
    """

    bounds: list[int]
    files: Sequence[tuple[int, str]] = ()

    def __len__(self) -> int:
        return self.bounds[-1]

    @abstractmethod
    def read(self, part: int) -> Iterator[pd.DataFrame]: ...

    def frames(self, label: str) -> Iterator[pd.DataFrame]:
        """Yield all the rows, in order and in this process."""
        with self._progress(label) as bar:
            for part in range(len(self.bounds) - 1):
                for frame in self.read(part):
                    yield frame
                    bar.update(len(frame))

    def reduce(self, function: Callable[[pd.DataFrame], Result | None], label: str) -> Result | None:
        """Return the `total` of `function` over the frames, in order."""

        def counted(bar: Any) -> Iterator[Result | None]:
            for n_rows, result in self._results(function):
                bar.update(n_rows)
                yield result

        with self._progress(label) as bar, self.naming_files():
            return total(counted(bar))

    def _progress(self, label: str) -> Any:
        bar = progress_bar(label=label, unit=" rows", total=len(self))
        bar.unit_scale = True
        return bar

    def _results(self, function: Callable[[pd.DataFrame], Any]) -> Iterator[tuple[int, Any]]:
        """Yield partial sums in order, each with the number of rows that it covers."""
        return ordered_map(
            lambda part: (self.bounds[part + 1] - self.bounds[part], total(map(function, self.read(part)))),
            range(len(self.bounds) - 1),
            limit=READING_THREADS,
        )

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Reword the errors that name a row of the whole, so that they name a row of its file."""

        def locate(match: re.Match[str]) -> str:
            row = int(match[1])
            start, name = self.files[bisect_right(self.files, row, key=lambda file: file[0]) - 1]
            return f" in {row_of_file(row - start, name)}."

        try:
            yield
        except ValueError as error:
            if self.files and len(error.args) == 1:
                error.args = (re.sub(r" in row (\d+)\.", locate, str(error)),)
            raise


def row_of_file(row: int, path: str) -> str:
    return f"row {row} of {path!r} (counting data rows from 0)"


class Spool(Partitions):
    """Frames that are slow to read, or can be read only once, kept in a private temporary file."""

    def __init__(self) -> None:
        self.bounds, self.files = [0], []
        self._ends, self._lock = [0], threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def extend(self, frames: Iterable[pd.DataFrame], path: str | None = None) -> "Spool":
        if path is not None:
            self.files = [*self.files, (len(self), path)]
        for frame in _regrouped(progress_bar(frames, label="Reading", unit=" chunks")):
            pickle.dump(numbered(frame, len(self)), self._file, pickle.HIGHEST_PROTOCOL)
            self._ends.append(self._file.tell())
            self.bounds.append(len(self) + len(frame))
        return self

    def read(self, part: int) -> Iterator[pd.DataFrame]:
        with self._lock:
            self._file.seek(self._ends[part])
            frame = pickle.load(self._file)
        yield frame


def _regrouped(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Join small frames and cut large ones. A generator may reuse its frame, so what waits here is a copy."""
    waiting: list[pd.DataFrame] = []
    n_rows = 0
    for frame in frames:
        size = frame_rows(frame.shape[1])
        for start in range(0, len(frame), size):
            waiting.append(frame.iloc[start : start + size].copy())
            n_rows += len(waiting[-1])
            if 2 * n_rows >= size:
                yield joined(waiting)
                waiting, n_rows = [], 0
    if waiting:
        yield joined(waiting)


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames, refusing a column whose numbers would turn into categories."""
    whole = pd.concat(frames) if len(frames) > 1 else frames[0]
    for name in whole.columns[whole.dtypes == "object"]:
        if len({is_numeric(frame[name]) for frame in frames if frame[name].notna().any()}) > 1:
            raise mixed_types(name)
    return whole


def mixed_types(name: str) -> ValueError:
    return ValueError(f"{name!r} is numeric in some parts of the data and not in others. Give it one type in all.")


@dataclass(frozen=True)
class Columns:
    """The columns to read. Those in `labels` are categories or text by the user's own account, whatever they hold."""

    names: tuple[str, ...]
    labels: Collection[str] = field(default_factory=frozenset)


class Source(ABC):
    """Something that holds rows, of which no more than the column names has been read."""

    #: Whether other processes hold the rows, which should then stay there.
    remote = False

    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def table(self, columns: Columns) -> Partitions: ...

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Leave the rows out of a saved fit, since they would come with every other column."""
        return _Unsaved, (list(self.names()),)


class _Unsaved(Source):
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def names(self) -> Sequence[str]:
        return self._names

    def table(self, columns: Columns) -> Partitions:
        raise UnsupportedError("This needs the rows, which are not saved with a fit unless they are in files.")
