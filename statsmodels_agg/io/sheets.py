"""Tables as people lay them out, with a title above and notes below, in a workbook or any other grid of text."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg._threads import ordered_map
from statsmodels_agg.design.marks import WITHHELD_COUNT
from statsmodels_agg.design.printed import TOTAL
from statsmodels_agg.design.values import NUMERAL
from statsmodels_agg.errors import listing
from statsmodels_agg.io.cell_types import MISSING, CellFormat, ColumnReader, ReadAgain, shown_decimal
from statsmodels_agg.io.files import Expected, File, FileSource
from statsmodels_agg.io.source import Columns, Partitions, Spool

#: The header lies among this many rows at the top, and notes and totals among as many at the bottom.
EDGE_ROWS = 200

_NOTE = re.compile(r"(?i)((foot)?notes?|sources?|quelle|fuente)\s*:|[*†‡©¹²³#]+\s*[^\W\d]{2}|[(\[]\w\w?[)\]] \w")
_SENTENCE = re.compile(r"(\S+ ){3,}\S*[^\W\d]{2}\W?\.$|.{70}")
#: A cell that is neither a figure nor a mark for one.
_HEADING = re.compile(rf"(?!({WITHHELD_COUNT}|(?i:nil|none))$)\W*([^\W\d]|%)")
#: Survey software writes up to so many rows between the header and the data.
_SUBHEADINGS = 2
_COUNT = re.compile(r"\d{1,3}([,.\s]?\d{3})*")


@dataclass(frozen=True)
class SheetLayout:
    """Where a file's table is. `start` counts the rows or lines to the end of its header; `score`, the names found."""

    score: int
    start: int
    names: list[str]
    sheet: str = ""
    separator: str = ""
    decimal: str | None = None
    encodings: tuple[str, ...] = ()


def find_header(rows: Sequence[Sequence[str]], expected: Expected) -> SheetLayout:
    """Choose the row with most of the expected names; the earliest, in a tie."""
    wanted, best = set(map(_folded, expected)), SheetLayout(0, 0, list(rows[0]) if rows else [])
    for number, row in enumerate(rows):
        names = [re.sub(r"\s*\n\s*", " ", name.strip()) for name in row]
        if own := wanted & set(map(_folded, names)):
            # The name of a column that has no subheading may stand a row higher.
            for j, above in enumerate(rows[number - 1][: len(row)] if number else ()):
                if not names[j] and _folded(above) in wanted - own:
                    names[j] = above.strip()
            if (score := len(wanted & set(map(_folded, names)))) > best.score:
                best = SheetLayout(score, number + 1, _respelt(names, expected))
    return best


def subheadings(rows: Sequence[Sequence[str]]) -> int:
    """Count the rows of units or questions under a header: they have words, and no number, above columns of numbers."""
    columns = [[cell.strip() for cell in column] for column in zip_longest(*rows, fillvalue="")]
    figures = [[bool(NUMERAL.fullmatch(cell)) for cell in column[_SUBHEADINGS:] if cell] for column in columns]
    numeric = [
        column for column, own in zip(columns, figures, strict=True) if sum(own) > max(_SUBHEADINGS, 0.8 * len(own))
    ]
    for n in range(_SUBHEADINGS):
        words = [column[n] for column in numeric if _HEADING.match(column[n]) and column[n] not in MISSING]
        # A label that comes again further down is an answer.
        repeated = words and any(column[n] and column[n] in column[_SUBHEADINGS:] for column in columns)
        if len(words) < 2 or repeated or any(NUMERAL.fullmatch(column[n]) for column in numeric):
            return n
    return _SUBHEADINGS


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _respelt(names: list[str], expected: Expected) -> list[str]:
    """Rename a column that differs only in case or spacing from one that must exist, unless either has a rival."""
    folded, wanted = list(map(_folded, names)), list(map(_folded, expected))
    for (name, needed), key in zip(expected.items(), wanted, strict=True):
        if needed and folded.count(key) == 1 == wanted.count(key):
            names[folded.index(key)] = name
    return names


def notes_and_totals(rows: Sequence[Sequence[str]], used: Collection[int], width: int) -> set[int]:
    """Return which of a table's last rows are not data. `used` has the positions of the columns that are read."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    end = len(rows)
    for number, cells in reversed(list(enumerate(filled)) if width > 1 else []):
        marked = cells and _NOTE.match(cells[0]) and (len(cells) == 1 or len(rows[number]) != width or ":" in cells[0])
        keyed = len(cells) == 2 < width and len(cells[0]) < 5 and " " in cells[1]
        if cells and not marked and not ((len(cells) == 1 or keyed) and re.search(r"[^\W\d]{2}", cells[-1])):
            break
        # A label with no figures is a row of data, unless a gap or a note comes before it.
        if not cells or marked or _SENTENCE.match(cells[-1]):
            end = number
    totals = [number for number, cells in enumerate(filled[:end]) if cells and TOTAL.match(cells[0])]
    found = {
        n for n in totals if [filled[k][0] for k in totals].count(filled[n][0]) == 1 and _adds_up(rows[:end], n, totals)
    }
    if totals == [end - 1] and not found and TOTAL.fullmatch(rows[end - 1][0].strip()) and 0 not in used:
        raise ValueError(f"its last row, {filled[end - 1][0]!r}, seems to summarise the others. Delete it.")
    return {*range(end, len(rows)), *found}


def _adds_up(rows: Sequence[Sequence[str]], total: int, totals: list[int]) -> bool:
    """Whether a count in this row is the sum of its column, allowing for rounding, gaps and rows out of sight."""
    for j in range(len(rows[total])):
        cells = {n: row[j].strip() for n, row in enumerate(rows) if j < len(row) and (n == total or n not in totals)}
        counts = {n: int(re.sub(r"\D", "", cell)) for n, cell in cells.items() if _COUNT.fullmatch(cell)}
        whole, parts = counts.pop(total, 0), sum(counts.values())
        if 0 < max(counts.values(), default=0) < whole >= 0.98 * parts and (
            whole <= 1.05 * parts or 2 * len(rows) > EDGE_ROWS
        ):
            return True
    return False


class GridSource(FileSource):
    """Files of cells, whose header must be found and whose kinds of column follow from their text."""

    @abstractmethod
    def candidates(self, file: File) -> list[SheetLayout]:
        """Return the best header of each sheet."""

    @abstractmethod
    def cells(self, file: File, layout: SheetLayout, used: list[int], labels: Collection[int]) -> Iterator[list[Any]]:
        """Yield batches of the rows that are not blank, as an Arrow array of text for each column used."""

    @cached_property
    def layouts(self) -> dict[File, SheetLayout]:
        return {file: self._layout(file) for file in self.files}

    def _layout(self, file: File) -> SheetLayout:
        with file.reading():
            layouts = self.candidates(file)
        best = max(layouts, key=lambda layout: layout.score, default=SheetLayout(0, 0, []))
        if not best.score:
            start = f"It starts with {' '.join(best.names)[:80]!r}" if best.names else "It is empty"
            raise ValueError(
                f"{file.name!r} has no header line with any of the names {listing(self.expected)}. {start}."
            )
        if len(rivals := [layout.sheet for layout in layouts if layout.score == best.score]) > 1:
            raise ValueError(
                f"In {file.name!r}, each of {listing(rivals)} has the formula's names. Choose one, with "
                f"sma.DataFile(path, sheet={rivals[0]!r})."
            )
        return best

    def stored(self, file: File) -> list[str]:
        return self.layouts[file].names

    def expecting(self, name: str) -> "GridSource":
        if name in self.names():
            return self
        source = type(self)(self.files, {**self.expected, name: True})
        source.layouts = {
            file: replace(layout, names=_respelt(list(layout.names), source.expected))
            for file, layout in self.layouts.items()
        }
        return source

    def table(self, columns: Columns) -> Partitions:
        self.check(columns.names)
        readers = [ColumnReader.of(name, columns) for name in columns.names]
        while True:
            with suppress(ReadAgain):
                spool = Spool()
                for file in self.files:
                    spool.extend(self._frames(file, readers), file.name)
                return spool

    def _frames(self, file: File, readers: list[ColumnReader]) -> Iterator[pd.DataFrame]:
        layout, options, start = self.layouts[file], file.options, 0
        style = CellFormat(
            file.name, options.decimal, layout.decimal, layout.separator, options.na_values, layout.encodings
        )
        used = [layout.names.index(reader.name) for reader in readers]
        for batch in self.cells(file, layout, used, {j for j, r in zip(used, readers, strict=True) if r.label}):
            jobs = [(reader, cells, style, start) for reader, cells in zip(readers, batch, strict=True)]
            values = ordered_map(lambda job: ColumnReader.read(*job), jobs)
            yield pd.DataFrame({reader.name: value for reader, value in zip(readers, values, strict=True)}, copy=False)
            start += len(batch[0])
        for reader in readers:
            reader.finish(style)


def chosen_sheets(file: File, present: list[str], usual: list[str]) -> list[str]:
    """Return the sheet that the user named, or else the `usual` ones."""
    if (sheet := file.options.sheet) is not None and sheet not in present:
        raise ValueError(f"it has no {sheet!r}, only {listing(present)}.")
    return usual if sheet is None else [sheet]


class WorkbookSource(GridSource):
    """Excel and OpenDocument workbooks, read by calamine a sheet at a time."""

    def candidates(self, file: File) -> list[SheetLayout]:
        calamine, layouts = require("python_calamine", "files"), []
        with calamine.CalamineWorkbook.from_path(file.path) as book:
            usual = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
            shown = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == usual]
            for sheet in chosen_sheets(file, book.sheet_names, shown):
                rows = _rows(book, sheet, file, EDGE_ROWS)
                texts = [list(map(_text, row)) for row in rows]
                layout = find_header(texts, self.expected)
                start = layout.start + subheadings(texts[layout.start :])
                typed = (cell for row in rows[start:] for cell in row if isinstance(cell, str))
                layouts.append(replace(layout, start=start, sheet=sheet, decimal=shown_decimal(typed)))
        return layouts

    def cells(self, file: File, layout: SheetLayout, used: list[int], labels: Collection[int]) -> Iterator[list[Any]]:
        with file.reading() as path, require("python_calamine", "files").CalamineWorkbook.from_path(path) as book:
            rows = _rows(book, layout.sheet, file)[layout.start :]
            while rows and rows[-1].count("") == len(rows[-1]):
                rows.pop()
            last = rows[-EDGE_ROWS:]
            dropped = notes_and_totals([list(map(_text, row)) for row in last], used, len(layout.names))
        rows[-EDGE_ROWS:] = [row for number, row in enumerate(last) if number not in dropped]
        rows = [row for row in rows if any(not isinstance(cell, str) or cell.strip() for cell in row)]
        array, mark = require("pyarrow", "files").array, file.options.decimal or layout.decimal or "."
        yield [array([_text(row[j], mark, j not in labels) for row in rows], "string") for j in used]


def _rows(book: Any, name: str, file: File, limit: int | None = None) -> list[list[Any]]:
    """Return a sheet's cells. A cell that is merged over several rows, as a table's stub often is, fills them all."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=file.suffix != ".ods")
    rows = sheet.to_python(skip_empty_area=False, nrows=limit)
    for (top, left), (bottom, _) in (file.suffix != ".ods" and sheet.merged_cell_ranges) or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: Any, mark: str = ".", plainly: bool = False) -> str:
    """Write a cell exactly. Written `plainly`, 1.234 gets a fourth decimal, so that it cannot be taken for 1234."""
    if not isinstance(cell, float) or not np.isfinite(cell):
        return str(cell)
    if cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    text = repr(cell)
    return (text + "0" if plainly and text[-4:-3] == "." and "e" not in text else text).replace(".", mark)
