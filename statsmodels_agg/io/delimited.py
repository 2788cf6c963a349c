"""CSV files. pyarrow splits them into text once; `cell_types` decides what the text means."""

import csv
import threading
import weakref
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg._threads import ordered_map
from statsmodels_agg.io.cell_types import ColumnReader, TextAfterAll
from statsmodels_agg.io.files import CODECS, Expected, File, FileSource, check_columns
from statsmodels_agg.io.source import Columns, Partitions, Spool

_SEPARATORS = ",;\t|"
#: The header must lie within these limits.
_HEAD_BYTES, _HEAD_LINES = 1 << 20, 100
_BLOCK_BYTES = 1 << 22
_RELEASE_SECONDS = 1.0


@dataclass(frozen=True)
class _Layout:
    """`lines` counts those up to the end of the header."""

    separator: str
    lines: int
    names: list[str]


class CsvSource(FileSource):
    @cached_property
    def layouts(self) -> list[tuple[File, _Layout]]:
        return [(file, _find_header(file, self.expected)) for file in self.files]

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, layout in self.layouts for name in layout.names))

    def table(self, columns: Columns) -> Partitions:
        for file, layout in self.layouts:
            check_columns(columns.names, layout.names, repr(file.name))
        text: set[str] = set()
        while True:
            readers = [ColumnReader(name, name in columns.labels, name in text) for name in columns.names]
            spool = Spool()
            try:
                for file, layout in self.layouts:
                    spool.extend(_frames(file, layout, readers), file.name)
            except TextAfterAll as found:
                text.add(found.column)
            else:
                return spool


def _stream(path: str) -> Any:
    return require("pyarrow", "files").input_stream(path, compression=CODECS.get(Path(path).suffix.lower()))


def _find_header(file: File, expected: Expected) -> _Layout:
    """Choose the line and the separator that give most of the expected names; the earliest, in a tie."""
    require("pyarrow", "files")
    with file.reading() as path, _stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
    lines = [line.decode("utf-8-sig", "replace") for line in head.splitlines()[:_HEAD_LINES]]
    wanted = {name.casefold() for name in expected}
    best, best_score = None, (0, 0)
    for separator in _SEPARATORS:
        for number, line in enumerate(lines, 1):
            names = [name.strip() for name in _split(line, separator)]
            if (score := (len(wanted & {name.casefold() for name in names}), -number)) > best_score:
                best, best_score = _Layout(separator, number, names), score
    if best is None:
        start = f"It starts with {lines[0][:80]!r}" if lines else "It is empty"
        raise ValueError(
            f"{file.name!r} has no header line with any of the names {', '.join(map(repr, expected))}. {start}. A CSV "
            "file must be in UTF-8, with commas, semicolons, tabs or bars between its columns."
        )
    return replace(best, names=_respelt(best.names, expected))


def _respelt(names: list[str], expected: Expected) -> list[str]:
    """Rename a column that differs only in case from one that must exist, unless either spelling has a rival."""
    names = names.copy()
    for wanted in (name for name, needed in expected.items() if needed):
        found = [j for j, name in enumerate(names) if name.casefold() == wanted.casefold()]
        if len(found) == 1 == sum(name.casefold() == wanted.casefold() for name in expected):
            names[found[0]] = wanted
    return names


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


@contextmanager
def _batches(file: File, layout: _Layout, positions: Collection[int]) -> Iterator[Iterator[Any]]:
    """Give batches of the bytes of the cells in these columns, which are named by position."""
    arrow, reading = require("pyarrow", "files"), require("pyarrow.csv", "files")
    names = list(map(str, positions))
    rows = reading.ReadOptions(
        block_size=_BLOCK_BYTES, skip_rows=layout.lines, column_names=list(map(str, range(len(layout.names))))
    )
    cells = reading.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, arrow.binary()))
    released = threading.Event()

    def parsing() -> Any:
        handler = partial(_skip_if_blank, layout.separator)
        weakref.finalize(handler, released.set)
        return reading.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=handler)

    def read() -> Generator[Any, None, None]:
        with file.reading() as path:
            yield from reading.open_csv(_stream(path), rows, parsing(), cells)

    try:
        with closing(batches := read()):
            yield batches
    finally:
        # If one of Arrow's threads lets go of the handler while Python is exiting, the process hangs or aborts.
        released.wait(_RELEASE_SECONDS)


def _skip_if_blank(separator: str, row: Any) -> str:
    return "error" if row.text.strip(f" \t{separator}") else "skip"


def _frames(file: File, layout: _Layout, readers: list[ColumnReader]) -> Iterator[pd.DataFrame]:
    lengths = require("pyarrow.compute", "files").binary_length
    positions = [layout.names.index(reader.name) for reader in readers]
    start = 0
    # The outer columns tell a spreadsheet's blank row from one in which only the model's columns are missing.
    with _batches(file, layout, {0, len(layout.names) - 1, *positions}) as batches:
        for batch in batches:
            filled = np.logical_or.reduce([np.asarray(lengths(column)) > 0 for column in batch.columns])
            rows = batch if filled.all() else batch.filter(filled)
            jobs = [(reader, rows.column(str(j)), start) for reader, j in zip(readers, positions, strict=True)]
            values = ordered_map(lambda job: job[0].read(job[1], file.name, job[2]), jobs)
            yield pd.DataFrame({reader.name: value for reader, value in zip(readers, values, strict=True)}, copy=False)
            start += len(rows)
