"""CSV files. chardet names the encoding, and pyarrow decompresses and parses a block of lines at a time."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np

from statsmodels_agg._extras import require
from statsmodels_agg._threads import ordered_map
from statsmodels_agg.io.cell_types import shown_decimal
from statsmodels_agg.io.files import CODECS, File, format_of
from statsmodels_agg.io.sheets import (
    EDGE_ROWS,
    GridSource,
    SheetLayout,
    chosen_sheets,
    find_header,
    notes_and_totals,
    subheadings,
)
from statsmodels_agg.io.source import READING_THREADS

_SEPARATORS = ",;\t| "
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
#: The code pages that Excel saves in, with their odds before the file is seen.
_CODE_PAGES = {
    "cp1252": 3.0,
    **dict.fromkeys(("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"), 1.0),
    **dict.fromkeys(("cp932", "cp949", "gb18030", "big5hkscs"), 1.0),
    **dict.fromkeys(("mac-roman", "cp850"), 0.5),
}
#: Polish, Romanian and Turkish letters read as these Icelandic ones and signs, which do not earn Windows-1252 its odds.
_RARE_IN_THE_WEST = re.compile(rb"[\x9f\xd0\xdd\xde\xf0\xfd\xfe]|[a-z][\xa3\xb3\xb9\xbe\xbf][a-z]")
#: A word in ASCII, or a sign such as a pound or a dash.
_PLAIN = re.compile(rb"[@-\x7f]+|[\x80-\xbf]{1,3}")
#: A code page is ruled out if another is this many times likelier.
_CLEAR_ODDS = 1.5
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
        encoding, *rivals = [file.options.encoding] if file.options.encoding else _encodings(file, member)
        with _opened(file, member) as stream:
            lines = list(islice(_decoded(stream, encoding), EDGE_ROWS))
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        layouts = []
        for separator in _SEPARATORS:
            records = [_record(lines[number:], separator) for number in range(len(lines))]
            layouts.append((find_header([cells for cells, _ in records], self.expected), separator, records))
        # The words of a title are separated by spaces too.
        best, separator, records = max(layouts, key=lambda own: (own[0].score, own[1] != " ", -own[0].start))
        starts, line = [], max(best.start - 1, 0)
        while line < len(lines):
            starts.append(line := line + records[line][1])
        below = [records[line][0] for line in starts[:-1]]
        names = _for_every_field(best.names, below, separator)
        start = starts[subheadings(below)] if starts else 0
        decimal = shown_decimal(cell for cells in below for cell in cells)
        return SheetLayout(best.score, start, names, member, separator, decimal, (encoding, *rivals))

    def cells(self, file: File, layout: SheetLayout, used: list[int], labels: Collection[int]) -> Iterator[list[Any]]:
        with file.reading(), _opened(file, layout.sheet) as stream:
            blocks = _blocks(_decoded(stream, layout.encodings[0]), layout, used)
            yield from ordered_map(partial(_parse, layout, used), blocks, limit=READING_THREADS)


def _for_every_field(names: list[str], rows: list[list[str]], separator: str) -> list[str]:
    """Allow for a separator at the end of the header or of each row, and for the row names of R's ``write.table``."""
    rows = [row for row in rows if len(row) > 1]
    widths = {len(row) - len(names) for row in rows}
    if widths == {1} and not any(row[-1] for row in rows):
        return [*names, ""]
    if widths == {1} and separator in "\t " and len({row[0] for row in rows}) == len(rows):
        return ["", *names]
    return names[:-1] if widths == {-1} and not names[-1] else names


@contextmanager
def _opened(file: File, member: str) -> Iterator[IO[bytes]]:
    if member:
        with zipfile.ZipFile(file.path) as archive, archive.open(member) as stream:
            yield stream
    else:
        with require("pyarrow", "files").input_stream(file.path, compression=CODECS.get(file.suffix)) as stream:
            yield io.BufferedReader(stream)


def _encodings(file: File, member: str) -> list[str]:
    """Return the encodings that the file may have, the likeliest first."""
    with _opened(file, member) as stream:
        blocks = (stream.read(_BLOCK_BYTES) + stream.readline() for _ in range(_ENCODING_BLOCKS))
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block[:4]), b"")
    if not sample:
        return ["utf-8"]
    detect = partial(require("chardet", "files").detect_all, ignore_threshold=True, compat_names=False)
    unicode = detect(sample, max_bytes=len(sample), include_encodings=_UNICODE, no_match_encoding=None)[0]["encoding"]
    if unicode:
        return [unicode]
    # Among a table's numbers and plain words, the few that tell code pages apart would count for nothing.
    words = b" ".join(word for word in dict.fromkeys(re.findall(rb"[@-\xff]+", sample)) if not _PLAIN.fullmatch(word))
    prior = _CODE_PAGES | ({"cp1252": 0.6} if _RARE_IN_THE_WEST.search(words) else {})
    found = detect(words, include_encodings=prior, empty_input_encoding="cp1252")
    odds = {one["encoding"]: one["confidence"] * prior[one["encoding"]] for one in found}
    ranked = sorted(odds, key=odds.__getitem__, reverse=True)
    # A file that was joined from two may be partly in UTF-8.
    mixed = ["utf-8"] * ranked[0].startswith(("cp125", "mac"))
    return [name for name in ranked if _CLEAR_ODDS * odds[name] >= odds[ranked[0]]] + mixed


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
