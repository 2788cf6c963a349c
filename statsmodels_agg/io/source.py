"""What every source comes down to: chosen columns that can be read many times, a frame at a time."""

import mmap
import pickle
import re
import tempfile
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import IO, Any, TypeVar

import pandas as pd

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import ordered_map
from statsmodels_agg.design.frames import joined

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
    """Frames that are slow to read, or can be read only once. Past a size they go to a private temporary file."""

    def __init__(self) -> None:
        self.bounds, self.files = [0], []
        self._parts: list[bytes | slice] = []
        self._size = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def extend(self, frames: Iterable[pd.DataFrame], path: str | None = None) -> "Spool":
        if path is not None:
            self.files = [*self.files, (len(self), path)]
        for frame in _regrouped(progress_bar(frames, label="Reading", unit=" chunks")):
            part: Any = pickle.dumps(numbered(frame, len(self)), pickle.HIGHEST_PROTOCOL)
            self._size += len(part)
            if self._size > _SPOOL_MEMORY:
                part = slice(start := self._file.tell(), start + self._file.write(part))
                self._file.flush()
            self._parts.append(part)
            self.bounds.append(len(self) + len(frame))
        return self

    def read(self, part: int) -> Iterator[pd.DataFrame]:
        if isinstance(stored := self._parts[part], bytes):
            yield pickle.loads(stored)
            return
        # Threads and forked processes share the file's position, which a map does not use.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped, memoryview(mapped) as view:
            frame = pickle.loads(view[stored])
        yield frame


class Converted(Partitions):
    """Other partitions, with a function applied to each frame."""

    def __init__(self, inner: Partitions, convert: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
        self.bounds, self.files, self.inner, self.convert = inner.bounds, inner.files, inner, convert

    def read(self, part: int) -> Iterator[pd.DataFrame]:
        return map(self.convert, self.inner.read(part))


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


@dataclass(frozen=True)
class Columns:
    """The columns to read, and what the request says of them where a file leaves their kind open.

    Attributes
    ----------
    labels : set
        Categories or ids, whose distinct values must stay distinct.
    text : set
        The labels that are text even if they look like numbers.
    numbers : set
        Weights and the like, whose value labels are ignored.
    counts : set
        The numbers that are counts, among which more marks stand for a withheld value; and `zero` for nobody.
    outcome : str
        The left side, whose levels must stay distinct even if it is read as numbers.
    suppressed : tuple or None
        The range of a withheld count, which no mark among the `counts` may exceed.
    """

    names: tuple[str, ...]
    labels: Set[str] = frozenset()
    text: Set[str] = frozenset()
    numbers: Set[str] = frozenset()
    counts: Set[str] = frozenset()
    zero: str | None = None
    outcome: str = ""
    suppressed: tuple[int, int] | None = None


class Source(ABC):
    """Something that holds rows, of which no more than the column names has been read."""

    #: Whether other processes hold the rows, which should then stay there.
    remote = False
    #: Whether it may give its rows in another order, or other rows, each time that it is read.
    unstable = False

    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def table(self, columns: Columns) -> Partitions: ...

    def expecting(self, name: str) -> "Source":
        """Return the source once a further column is asked for, which a header may spell in another case."""
        return self
