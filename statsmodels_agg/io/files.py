"""Local files: finding them, and noticing when they change."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.io.source import Source

FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "Parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "CSV"),
    ".dta": "Stata",
}
#: pyarrow's codec for each ending of a compressed CSV file.
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}

#: Names that are probably among the columns, each with whether it must be one, since the caller has no such object.
Expected: TypeAlias = Mapping[str, bool]


@dataclass(frozen=True)
class File:
    """A file as it was when a model or a builder first saw it. `path` is absolute, and `name` as the user wrote it."""

    name: str
    path: str
    stamp: tuple[int, int]

    @classmethod
    def at(cls, name: str) -> "File":
        return cls(name, os.path.abspath(name), _stamp(name))

    @contextmanager
    def reading(self) -> Iterator[str]:
        """Give the path, unless the file has changed: passes over different rows would make no sense together."""
        if _stamp(self.path) != self.stamp:
            raise UnsupportedError(f"{self.name!r} has changed since the model was built. Build the model again.")
        try:
            yield self.path
        except (PermissionError, MemoryError):
            raise
        # The readers report damage with all sorts of exceptions, and seldom say which file it was.
        except Exception as error:
            raise ValueError(f"{self.name!r} cannot be read as {format_of(self.name)}: {error}") from error


class FileSource(Source):
    """A source that a saved fit can open again. No file is touched until it is needed.

    `expected` is how a CSV file's header is told from a title.
    """

    def __init__(self, files: list[File], expected: Expected) -> None:
        self.files, self.expected = files, expected

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files, self.expected)


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def format_of(name: str) -> str | None:
    stem, suffix = os.path.splitext(name.lower())
    if suffix in CODECS and FORMATS.get(os.path.splitext(stem)[1]) == "CSV":
        return "CSV"
    return FORMATS.get(suffix)


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[File]:
    """Expand paths, folders and globs, in order, to files of one known format."""
    names = [name for pattern in patterns for name in _expand(os.path.expanduser(os.fspath(pattern)))]
    formats = {format_of(name): name for name in reversed(names)}
    if None in formats:
        raise UnsupportedError(
            f"The format of {formats[None]!r} is not known from its ending. The endings are {', '.join(FORMATS)}; a "
            f"CSV file may add {', '.join(CODECS)}. Read anything else with pandas, and pass the frame or its chunks."
        )
    if len(formats) > 1:
        raise UnsupportedError(f"The files must have one format, unlike {listing(formats.values())}.")
    return [File.at(name) for name in names]


def _expand(pattern: str) -> list[str]:
    if re.match(r"[A-Za-z][\w+.-]+://", pattern):
        raise UnsupportedError(f"Only local files are read, not {pattern!r}. Download it, or pass a Dask frame.")
    if os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        # Writers put their own bookkeeping under names that start with "_" or ".".
        inside = glob.glob("**", root_dir=pattern, recursive=True)
        kept = [name for name in inside if format_of(name) and not any(p[0] == "_" for p in Path(name).parts)]
        found = [os.path.join(pattern, name) for name in kept]
    else:
        found = glob.glob(pattern, recursive=True)
    if not (found := sorted(filter(os.path.isfile, found))):
        raise FileNotFoundError(f"No data file matches {pattern!r}.")
    return found


def check_columns(wanted: Iterable[str], present: Sequence[str], where: str) -> None:
    """Refuse a file or frame that lacks one of the columns, or has it twice."""
    for name in wanted:
        if (count := present.count(name)) != 1:
            raise ValueError(f"{where} has {'more than one' if count else 'no'} column called {name!r}.")
