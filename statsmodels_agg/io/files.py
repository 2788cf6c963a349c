"""Local files: finding them, saying how to read them, and noticing when they change."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TypeAlias

from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.io.source import Source

FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "Parquet"),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), "Feather"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".zip"), "CSV"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "a workbook"),
    **dict.fromkeys((".sav", ".zsav", ".por"), "SPSS"),
    **dict.fromkeys((".sas7bdat", ".xpt"), "SAS"),
    ".dta": "Stata",
}
#: pyarrow's codec for each ending of a compressed CSV file.
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
#: What marks the folder of a Delta, Hudi or Iceberg table, whose log says which of its files still count.
_TABLE_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")

#: Names that are probably among the columns, each with whether it must be one, since the caller has no such object.
Expected: TypeAlias = Mapping[str, bool]


@dataclass(frozen=True)
class DataFile:
    """A path with instructions for reading it. Give it wherever a path would go.

    Parameters
    ----------
    path : path, glob or folder
    sheet : str, optional
        The sheet of a workbook, or the file in a zip. By default it is the one that has the formula's names.
    decimal : {".", ","}, optional
        The decimal mark of numbers that are stored as text. The other mark then separates thousands.
    encoding : str, optional
        The encoding of a CSV, SPSS or SAS file, if the file does not show it.
    na_values : list of str, optional
        Further cells, codes or value labels that mean a missing value. Not for Parquet and Feather.
    value_labels : bool
        False reads the codes of a Stata or SPSS file as numbers.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na_values: Sequence[str] = ()
    value_labels: bool = True

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        marks = [self.na_values] if isinstance(self.na_values, str | int | float) else self.na_values
        object.__setattr__(self, "na_values", tuple(map(str, marks)))
        object.__setattr__(self, "path", os.fspath(self.path))


@dataclass(frozen=True)
class File:
    """A file as it was when a model or a builder first saw it. `path` is absolute, and `name` as the user wrote it."""

    name: str
    path: str
    stamp: tuple[int, int]
    options: DataFile = DataFile("")

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()

    @contextmanager
    def reading(self) -> Iterator[str]:
        """Give the path, unless the file has changed: passes over different rows would make no sense together."""
        if _stamp(self.path) != self.stamp:
            raise UnsupportedError(f"{self.name!r} has changed since the model was built. Build the model again.")
        try:
            yield self.path
        except (PermissionError, MemoryError, ImportError):
            raise
        # The readers report damage with all sorts of exceptions, and seldom say which file it was.
        except Exception as error:
            raise ValueError(f"{self.name!r} cannot be read as {format_of(self.name)}: {error}") from error


class FileSource(Source):
    """A source that a saved fit can open again. No file is touched until it is needed.

    `expected` is how a header is told from a title.
    """

    def __init__(self, files: list[File], expected: Expected) -> None:
        self.files, self.expected = files, expected

    def stored(self, file: File) -> Sequence[str]:
        """Return the names of one file's columns."""
        raise NotImplementedError

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for file in self.files for name in self.stored(file)))

    def check(self, names: Iterable[str]) -> None:
        for file in self.files:
            check_columns(names, self.stored(file), repr(file.name))


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def format_of(name: str) -> str | None:
    stem, suffix = os.path.splitext(name.lower())
    return "CSV" if suffix in CODECS and format_of(stem) == "CSV" else FORMATS.get(suffix)


def find_files(patterns: Iterable[str | os.PathLike[str] | DataFile]) -> list[File]:
    """Expand paths, folders and globs, in order, to files of one known format."""
    given = [pattern if isinstance(pattern, DataFile) else DataFile(pattern) for pattern in patterns]
    names = [(name, options) for options in given for name in _expand(os.path.expanduser(options.path))]
    formats = {format_of(name): name for name, _ in reversed(names)}
    if None in formats:
        raise UnsupportedError(
            f"The format of {formats[None]!r} is not known from its ending. The endings are {', '.join(FORMATS)}; a "
            f"CSV file may add {', '.join(CODECS)}. Read anything else with pandas, and pass the frame or its chunks."
        )
    if len(formats) > 1:
        raise UnsupportedError(f"The files must have one format, unlike {listing(formats.values())}.")
    if formats.keys() & {"Parquet", "Feather"} and any(options.na_values for options in given):
        raise UnsupportedError("na_values= does not apply to Parquet or Feather. Leave such rows out with subset=.")
    return [File(name, os.path.abspath(name), _stamp(name), options) for name, options in names]


def _expand(pattern: str) -> list[str]:
    if re.match(r"[A-Za-z][\w+.-]+://", pattern):
        raise UnsupportedError(f"Only local files are read, not {pattern!r}. Download it, or pass a Dask frame.")
    if os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        # Writers put their own bookkeeping under names that start with "_", "." or "~$".
        inside = glob.glob("**", root_dir=pattern, recursive=True)
        kept = [n for n in inside if format_of(n) and not any(p.startswith(("_", "~$")) for p in Path(n).parts)]
        # A workbook or zip beside other data is their codebook or their copy.
        kept = [n for n in kept if format_of(n) != "a workbook" and not n.lower().endswith(".zip")] or kept
        found = [os.path.join(pattern, name) for name in kept]
    else:
        found = [name for name in glob.glob(pattern, recursive=True) if not Path(name).name.startswith("~$")]
    if not (found := sorted(filter(os.path.isfile, found))):
        raise FileNotFoundError(f"No data file matches {pattern!r}.")
    for folder in {folder for name in found for folder in Path(os.path.abspath(name)).parents}:
        if logs := [log for mark in _TABLE_LOGS for log in glob.glob(mark, root_dir=folder)]:
            raise UnsupportedError(
                f"{str(folder)!r} is a table with a log ({logs[0]}), so some of its files may be superseded. Open it "
                "with its own reader, such as polars.scan_delta(path), and pass that."
            )
    return found


def check_columns(wanted: Iterable[str], present: Sequence[str], where: str) -> None:
    """Refuse a file or frame that lacks one of the columns, or has it twice."""
    for name in wanted:
        if (count := present.count(name)) != 1:
            raise ValueError(f"{where} has {'more than one' if count else 'no'} column called {name!r}.")
