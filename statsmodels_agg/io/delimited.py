"""CSV files. charset-normalizer names the encoding, and pyarrow decompresses and parses a block of lines at a time."""

import csv
import io
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np

from statsmodels_agg._extras import require
from statsmodels_agg._threads import ordered_map
from statsmodels_agg.io.cell_types import shown_decimal
from statsmodels_agg.io.files import CODECS, File, format_of
from statsmodels_agg.io.sheets import EDGE_ROWS, GridSource, SheetLayout, chosen_sheets, find_header, notes_and_totals
from statsmodels_agg.io.source import READING_THREADS

_SEPARATORS = ",;\t|"
#: Among more than these, short labels are often given the wrong one.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_BLOCK_BYTES = 1 << 22
#: The encoding is that of the first of so many blocks that is not plain ASCII.
_ENCODING_BLOCKS = 16
#: A block grows by up to this many lines, so as not to end inside quotes.
_QUOTED_LINES = 1000


class CsvSource(GridSource):
    def candidates(self, file: File) -> list[SheetLayout]:
        if file.suffix != ".zip":
            return [self._header(file, "")]
        with zipfile.ZipFile(file.path) as archive:
            names = archive.namelist()
        usual = [name for name in names if format_of(name) == "CSV" and not name.startswith("__MACOSX")]
        if not (members := chosen_sheets(file, names, usual)):
            raise ValueError("it holds no CSV file. Unpack it, and pass the data file itself.")
        return [self._header(file, member) for member in members]

    def _header(self, file: File, member: str) -> SheetLayout:
        """Choose the line and the separator that give most of the expected names; the earliest, in a tie."""
        encoding = file.options.encoding or _encoding(file, member)
        with _opened(file, member) as stream:
            lines = list(islice(_decoded(stream, encoding), EDGE_ROWS))
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        layouts = []
        for separator in _SEPARATORS:
            records = [_record(lines[number:], separator) for number in range(len(lines))]
            layout = find_header([cells for cells, _ in records], self.expected)
            start = layout.start and layout.start - 1 + records[layout.start - 1][1]
            layouts.append((replace(layout, start=start, sheet=member, separator=separator), records[start:]))
        best, below = max(layouts, key=lambda pair: (pair[0].score, -pair[0].start))
        return replace(best, encoding=encoding, decimal=shown_decimal(cell for cells, _ in below for cell in cells))

    def cells(self, file: File, layout: SheetLayout, used: list[int], labels: Collection[int]) -> Iterator[list[Any]]:
        with file.reading(), _opened(file, layout.sheet) as stream:
            blocks = _blocks(_decoded(stream, layout.encoding), layout, used)
            yield from ordered_map(partial(_parse, layout, used), blocks, limit=READING_THREADS)


@contextmanager
def _opened(file: File, member: str) -> Iterator[IO[bytes]]:
    if member:
        with zipfile.ZipFile(file.path) as archive, archive.open(member) as stream:
            yield stream
    else:
        with require("pyarrow", "files").input_stream(file.path, compression=CODECS.get(file.suffix)) as stream:
            yield io.BufferedReader(stream)


def _encoding(file: File, member: str) -> str:
    with _opened(file, member) as stream:
        blocks = (stream.read(_BLOCK_BYTES) + stream.readline() for _ in range(_ENCODING_BLOCKS))
        sample = next((block for block in blocks if not block.isascii()), b"")
    # The sample must end with a whole character, which in UTF-16 a line of bytes does not.
    sample = sample[:64] if sample.startswith((b"\xff\xfe", b"\xfe\xff")) else sample
    found = require("charset_normalizer", "files").from_bytes(sample, cp_isolation=_ENCODINGS, threshold=np.inf).best()
    if found is None:
        raise ValueError("it is not in UTF-8, UTF-16 or Windows-1252. Pass sma.DataFile(path, encoding=...).")
    return str(found.encoding)


def _decoded(stream: IO[bytes], encoding: str) -> IO[str]:
    # A bad byte is kept, to be refused only if a column that is used has it.
    return io.TextIOWrapper(stream, encoding, "surrogateescape")


def _record(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Return the cells of the first record, and the number of lines that it takes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return [], 1


def _blocks(text: IO[str], layout: SheetLayout, used: list[int]) -> Iterator[tuple[int, int, str]]:
    """Yield the table in blocks of whole lines, each with the number of its first line and its number of lines."""

    def read() -> str:
        pieces = [text.read(_BLOCK_BYTES) + text.readline()]
        quotes = pieces[0].count('"') if '"' in pieces[0] else 0
        while quotes % 2 and len(pieces) < _QUOTED_LINES:
            pieces.append(text.readline())
            quotes += pieces[-1].count('"')
        return "".join(pieces).replace(f'{separator} "', f'{separator}"') if spaced else "".join(pieces)

    separator, first = layout.separator, layout.start + 1
    spaced = [*islice(text, layout.start)][-1].count(f"{separator} ") >= max(1, len(layout.names) - 1)
    block = read()
    while len(following := read()) >= _BLOCK_BYTES // 2:
        yield first, (count := block.count("\n")), block
        first, block = first + count, following
    lines = io.StringIO(block + following + read()).readlines()
    while lines and not lines[-1].strip(f"\n {separator}"):
        lines.pop()
    top = max(0, len(lines) - EDGE_ROWS)
    records = list(_checked_records(lines[top:], first + top, layout))
    dropped = notes_and_totals([cells for cells, _ in records], used, len(layout.names))
    lines[top:] = ["\n" * len(own) if n in dropped else "".join(own) for n, (_, own) in enumerate(records)]
    if block := "".join(lines).removesuffix("\n"):
        yield first, block.count("\n") + 1, block + "\n"


def _checked_records(lines: list[str], first: int, layout: SheetLayout) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each record's cells and lines. A cell may hold line breaks, but not rows that a stray quote took in."""
    separator, start = layout.separator, 0
    reader = csv.reader(lines, delimiter=separator, strict=True)
    while start < len(lines):
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        own = lines[start : reader.line_num]
        # In prose a space follows the comma, unless one follows every separator of this file.
        prose = f"{separator} " not in own[0].partition('"')[0]
        counts = [line.count(separator) - prose * line.count(f"{separator} ") for line in own if line.strip()][:2]
        if len(own) > 1 and (cells is None or (len(counts) > 1 and min(counts) >= max(1, len(layout.names) - 1))):
            raise ValueError(
                f"line {first + start} opens a quote that it does not close, which would swallow the rows below it: "
                f"{own[0].strip()[:80]!r}. Remove the quote, or close it."
            )
        yield _record(own, separator)[0] if cells is None else cells, own
        start = reader.line_num


def _parse(layout: SheetLayout, used: list[int], block: tuple[int, int, str]) -> list[Any]:
    arrow, parser = require("pyarrow", "files"), require("pyarrow.csv", "files")
    (first, n_lines, text), width = block, len(layout.names)
    # The outer columns tell a spreadsheet's blank row from one in which only the model's columns are missing.
    names = list(map(str, {0, width - 1, *used}))
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    data = text.encode(errors="surrogateescape")
    table = parser.read_csv(
        arrow.py_buffer(data),
        parser.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))),
        parser.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        parser.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, arrow.binary())),
    )
    if len(table) + len(uneven) != n_lines:
        for _ in _checked_records(io.StringIO(text).readlines(), first, layout):
            pass
    for row in uneven:
        if row.text.strip(f" \t\x1a{layout.separator}"):
            line = first + text.count("\n", 0, f"\n{text}".find(f"\n{row.text.rstrip(chr(10))}\n"))
            raise ValueError(f"line {line} has {row.actual_columns} fields, and the header {width}: {row.text[:80]!r}.")
    lengths = require("pyarrow.compute", "files").binary_length
    filled = np.logical_or.reduce([np.asarray(lengths(column)) > 0 for column in table.columns])
    table = table if filled.all() else table.filter(filled)
    return [table.column(str(j)).combine_chunks() for j in used]
