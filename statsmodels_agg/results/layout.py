"""One description of a table, which renders as text, Markdown, HTML, LaTeX, CSV, Word and Excel.

Everything in it is plain text, and stays so in each format: cells, titles and notes are escaped as they are written.
"""

import csv
import html
import io
import os
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from statsmodels_agg._keywords import check_choice
from statsmodels_agg.io.archive import replacing
from statsmodels_agg.results import latex, office
from statsmodels_agg.results.markup import (
    Figure,
    Indented,
    Joined,
    digit_shape,
    display_width,
    is_formula,
    one_line,
    to_markdown,
)

Rows = Sequence[Sequence[str]]

_GAP = "  "
_NOTE_WIDTH = 78
#: A figure with more characters before its point is centred, as lining it up would push all the others aside.
_LONGEST_WHOLE = 7
_SIDES = {"l": "left", "c": "center", "r": "right", "d": "center"}
#: These classes stop notebooks from reading "$10 to $20" as mathematics.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
_PAGE = """<!DOCTYPE html>
<html><head><meta charset="utf-8"><title>{}</title><style>
body {{ font-family: "Times New Roman", Times, serif; max-width: 50em }}
table {{ border-collapse: collapse; border-top: 2px solid; border-bottom: 2px solid; margin-top: 1em }}
caption {{ font-weight: bold; text-align: left; padding-bottom: 0.4em }}
th, td {{ font-weight: normal; padding: 0.1em 0.6em }}
p {{ margin: 0.3em 0 }}
</style></head><body>
{}
</body></html>"""


class TableCell(NamedTuple):
    """A cell as it is drawn. `halves` are the two sides of a figure's decimal point, if that is lined up."""

    text: str
    span: range
    side: str
    indented: bool = False
    halves: tuple[str, str] | None = None


class Document(ABC):
    """Tables and notes that can be written to a file."""

    @abstractmethod
    def parts(self) -> tuple[list["Table"], list[str]]:
        """Return the tables, and the notes that follow the last."""

    def save(self: Any, path: str | os.PathLike[str], **options: Any) -> None:
        """Write a file in the format that its extension names: .docx, .xlsx, .tex, .html, .md, .csv or .txt.

        A .tex file is for ``\\input``, and takes the options of `as_latex`. Word and Excel need the extra "office".
        An earlier file at that path is replaced only once the new one is complete.
        """
        suffix, (tables, notes) = Path(path).suffix.lower(), self.parts()
        writers = {".docx": office.write_word, ".xlsx": office.write_workbook}
        texts = {
            ".tex": lambda: self.as_latex(**options),
            ".html": lambda: _PAGE.format(_to_html(tables[0].title or "Table"), self.as_html()),
            ".md": self.as_markdown,
            ".csv": self.as_csv,
            ".txt": self.as_text,
        }
        check_choice(f"The extension of {os.fspath(path)!r}", suffix, [*writers, *texts])
        if options and suffix != ".tex":
            raise TypeError(
                f"save() takes options only for a .tex file, so {next(iter(options))}= has no meaning here."
            )
        with replacing(path) as file:
            if suffix in writers:
                writers[suffix](tables, notes, file)
                return
            text = texts[suffix]() + "\n"
            # Without the mark, Excel reads CSV in the system's own encoding.
            file.write(text.encode("utf-8-sig" if suffix == ".csv" and not text.isascii() else "utf-8"))


class Table(SimpleTable, Document):
    """A table of text. As a statsmodels `SimpleTable` it is a list of rows, with their text in `data`.

    Parameters
    ----------
    *sections : lists of rows
        A rule is drawn between sections. Short rows are filled with blanks.
    header : list of rows
        In each but the last, equal neighbours merge into one heading.
    title : str
    notes : list of str
    align : str
        "l", "c", "r" or "d" (centred, with decimal points in line) for each column; the last letter serves for the
        remaining columns.
    """

    def __init__(
        self, *sections: Rows, header: Rows = (), title: str = "", notes: Iterable[str] = (), align: str = "lr"
    ) -> None:
        rows = [row for block in (header, *sections) for row in block]
        width = max(map(len, rows), default=0)
        super().__init__([[*row, *[""] * (width - len(row))] for row in rows], title=title)
        self.notes = list(notes)
        self.n_header = len(header)
        self.align = align.ljust(width, align[-1])[:width]
        self.ruled = set(accumulate(map(len, (header, *sections)))) - {0, len(rows)}

    def __repr__(self) -> str:
        return self.as_text()

    def parts(self) -> tuple[list["Table"], list[str]]:
        return [self], []

    def cells(self) -> list[list[TableCell]]:
        """Return the rows, with the cells that merge as one."""
        cells = []
        for i, row in enumerate(self.data):
            grouping = i < self.n_header - 1
            merged = [j and (isinstance(c, Joined) or (grouping and c == row[j - 1])) for j, c in enumerate(row)]
            edges = [*(j for j, flag in enumerate(merged) if not flag), len(row)]
            cells.append([self._cell(row[start], range(start, stop), grouping) for start, stop in pairwise(edges)])
        return cells

    def _cell(self, text: str, span: range, grouping: bool) -> TableCell:
        side = "c" if span.start and (grouping or len(span) > 1) else self.align[span.start]
        halves = text.halves() if side == "d" and isinstance(text, Figure) else None
        halves = halves if halves and len(halves[0]) <= _LONGEST_WHOLE else None
        return TableCell(one_line(text), span, side.replace("d", "c"), isinstance(text, Indented), halves)

    def decimal_halves(self, cells: list[list[TableCell]]) -> list[tuple[set[str], set[str]]]:
        """Return for each column what stands before and after its decimal points, with every digit as 0."""
        columns: list[tuple[set[str], set[str]]] = [(set(), set()) for _ in self.align]
        for cell in (cell for row in cells for cell in row):
            for seen, half in zip(columns[cell.span.start], cell.halves or (), strict=False):
                seen.add(digit_shape(half))
        return columns

    def _plain_cells(self) -> list[list[TableCell]]:
        """Return `cells` with spaces that indent labels and line up decimal points."""
        cells = self.cells()
        sizes = [[max(map(len, seen), default=0) for seen in column] for column in self.decimal_halves(cells)]

        def spaced(cell: TableCell) -> str:
            before, after = sizes[cell.span.start]
            if cell.halves:
                return cell.halves[0].rjust(before) + cell.halves[1].ljust(after)
            return _GAP * cell.indented + cell.text

        return [[cell._replace(text=spaced(cell)) for cell in row] for row in cells]

    def _widths(self, cells: list[list[TableCell]], total: int) -> list[int]:
        """Return the width of each column with the gap after it, widened to fill `total`."""
        widths = [0] * len(self.align)
        needs = [(display_width(cell.text), cell.span) for row in cells for cell in row]
        for need, span in [*sorted(needs, key=lambda item: len(item[1])), (total, range(len(widths)))]:
            for extra in range(need + len(_GAP) - sum(widths[span.start : span.stop])):
                widths[span[extra % len(span)]] += 1
        return widths

    def to_frame(self, *, numbers: bool = False) -> pd.DataFrame:
        """Return the cells as they are printed, indexed by the first column and without the notes.

        ``numbers=True`` turns each cell that shows one number into that number, unrounded and without its stars.
        """

        def content(cell: Any) -> Any:
            if numbers and isinstance(cell, Figure) and not np.isnan(cell.value):
                return cell.value
            return np.nan if numbers and cell == "" else str(cell)

        header, body = [[*map(str, row[1:])] for row in self.data[: self.n_header]], self.data[self.n_header :]
        columns = pd.MultiIndex.from_arrays(header) if len(header) > 1 else header[0] if header else None
        return pd.DataFrame([[*map(content, row[1:])] for row in body], [str(row[0]) for row in body], columns)

    def as_text(self, width: int = 0) -> str:
        """Return aligned text, at least `width` characters wide."""
        cells = self._plain_cells()
        widths = self._widths(cells, width)
        total = sum(widths) - len(_GAP)
        lines = [one_line(self.title).center(total).rstrip()] * bool(self.title) + ["=" * total]
        for i, row in enumerate(cells):
            lines += ["-" * total] * (i in self.ruled)
            padded = (_pad(text, sum(widths[span.start : span.stop]) - len(_GAP), side) for text, span, side, *_ in row)
            lines.append(_GAP.join(padded).rstrip())
        return "\n".join([*lines, "=" * total, *_wrap(self.notes, total)])

    def as_markdown(self) -> str:
        """Return a pipe table. Markdown has one row of headings, so several are joined."""
        rows = [["&emsp;" * isinstance(c, Indented) + to_markdown(one_line(c)) for c in row] for row in self.data]
        heading = [" ".join(filter(None, (row[j] for row in rows[: self.n_header]))) for j in range(len(self.align))]
        rule = [{"l": ":--", "r": "--:"}.get(side, ":-:") for side in self.align]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows[self.n_header :]))
        title = [f"**{to_markdown(one_line(self.title).strip())}**"] * bool(self.title)
        return "\n\n".join([*title, table, *(to_markdown(one_line(note)) for note in self.notes)])

    def as_html(self) -> str:
        """Return a ``<table>``, followed by the notes."""
        rows, table = [], self.cells()
        sizes = [[max(map(_digits_wide, seen), default=0) for seen in column] for column in self.decimal_halves(table)]
        for i, row in enumerate(table):
            rule = ' style="border-top: 1px solid"' * (i in self.ruled)
            cells = []
            for text, span, side, indented, halves in row:
                tag, columns = "th" if i < self.n_header else "td", f' colspan="{len(span)}"' * (len(span) > 1)
                style, content = f"text-align: {_SIDES[side]}" + "; padding-left: 1.6em" * indented, _to_html(text)
                if halves:
                    (before, after), own = sizes[span.start], _digits_wide(halves[0])
                    box = f"display: inline-block; text-align: left; white-space: nowrap; width: {own + after:.3g}ch"
                    content = f'<span style="{box}; margin-left: {before - own:.3g}ch">{content}</span>'
                cells.append(f'<{tag}{columns} style="{style}">{content}</{tag}>')
            rows.append(f"<tr{rule}>{''.join(cells)}</tr>")
        lines = [f'<table class="simpletable {_NO_MATHS}">']
        lines += [f"<caption>{_to_html(self.title)}</caption>"] * bool(self.title)
        lines += ["<thead>", *rows[: self.n_header], "</thead>"] * bool(self.n_header)
        lines += ["<tbody>", *rows[self.n_header :], "</tbody>", "</table>"]
        return "\n".join([*lines, *_html_notes(self.notes)])

    def _latex_rows(self) -> list[str]:
        """Return one string per row, each followed by its rules."""
        rows, cells = [], self.cells()
        widest = [[latex.widest(seen) for seen in column] for column in self.decimal_halves(cells)]
        for i, row in enumerate(cells):
            texts, rules = [], [r"\midrule"] * (i + 1 in self.ruled)
            for text, span, side, indented, halves in row:
                content = r"\quad " * indented + latex.escaped(text)
                if halves:
                    content = content.join(map(latex.phantom, halves, widest[span.start]))
                if len(span) > 1 or side != self._latex_columns[span.start]:
                    content = rf"\multicolumn{{{len(span)}}}{{{side}}}{{{content}}}"
                if text and span.start and len(span) > 1 and i < self.n_header:
                    rules.append(rf"\cmidrule(lr){{{span.start + 1}-{span.stop}}}")
                texts.append(content)
            rows.append("\n".join([" & ".join(texts) + r" \\", *rules]))
        return rows

    @property
    def _latex_columns(self) -> str:
        return self.align.replace("d", "c")

    def as_latex_tabular(self, center: bool = False) -> str:
        """Return the ``tabular`` alone, with no title or notes. It needs the package booktabs."""
        lines = [rf"\begin{{tabular}}{{{self._latex_columns}}}", r"\toprule", *self._latex_rows(), r"\bottomrule"]
        return latex.environment("center" * center, "\n".join([*lines, r"\end{tabular}"]))

    def as_latex(self, label: str = "", *, longtable: bool = False) -> str:
        """Return LaTeX for the package booktabs: a captioned float if there is a title or a label.

        ``longtable=True`` lets the table run over pages, and needs that package too.
        """
        caption = latex.caption(self.title, label)
        notes = latex.notes_block(self.notes)
        if longtable:
            rows = self._latex_rows()
            head = [r"\toprule", *rows[: self.n_header]]
            lines = [rf"\begin{{longtable}}{{{self._latex_columns}}}", *[caption + r" \\"] * bool(caption), *head]
            lines += [r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot", *rows[self.n_header :]]
            return "\n".join([*lines, r"\end{longtable}", notes]).rstrip()
        body = self.as_latex_tabular()
        if notes:
            # Measuring the table gives the notes its width, with no further package.
            body = f"\\sbox0{{%\n{body}}}%\n\\usebox0\\par\\smallskip\n\\parbox{{\\wd0}}{{{notes}}}"
        return latex.floating(caption, body) if caption else latex.environment("center", body)

    def as_csv(self) -> str:
        """Return the rows, then each note, as comma-separated values.

        Text that a spreadsheet would take for a formula gets an apostrophe before it.
        """
        out, rows = io.StringIO(), [[*map(one_line, row)] for row in (*self.data, *([note] for note in self.notes))]
        csv.writer(out, lineterminator="\n").writerows(["'" * is_formula(text) + text for text in row] for row in rows)
        return out.getvalue().removesuffix("\n")

    def _repr_latex_(self) -> str:
        return self.as_latex()


class Report(Summary, Document):
    """Tables one above another, then notes: a statsmodels `Summary` that escapes its text.

    Attributes
    ----------
    tables : list of Table
    extra_txt : str or None
        The notes, one to a line.
    """

    def __init__(self, *tables: Table, notes: Iterable[str] = ()) -> None:
        self.tables: list[Any] = list(tables)
        self.extra_txt = "\n".join(map(one_line, notes)) or None

    def __repr__(self) -> str:
        return self.as_text()

    def parts(self) -> tuple[list[Table], list[str]]:
        """Return the tables, including any that statsmodels' own methods added, and the notes."""
        tables = [table if isinstance(table, Table) else Table(table.data, title=table.title) for table in self.tables]
        return tables, (self.extra_txt or "").splitlines()

    def to_frame(self, *, numbers: bool = True) -> pd.DataFrame:
        """Return the table of estimates or tests; see `Table.to_frame`."""
        tables = self.parts()[0]
        return next((table for table in tables if table.n_header), tables[-1]).to_frame(numbers=numbers)

    def as_text(self) -> str:
        """Return aligned text."""
        tables, notes = self.parts()
        width = max(display_width(line) for table in tables for line in table.as_text().splitlines())
        rule = "=" * width
        text = "\n".join(table.as_text(width) for table in tables).replace(f"{rule}\n{rule}", rule)
        return "\n".join([text, *_wrap(notes, width)])

    def as_markdown(self) -> str:
        """Return pipe tables."""
        tables, notes = self.parts()
        return "\n\n".join([*(table.as_markdown() for table in tables), *map(to_markdown, notes)])

    def as_html(self) -> str:
        """Return a ``<table>`` for each table."""
        tables, notes = self.parts()
        return "\n".join([*(table.as_html() for table in tables), *_html_notes(notes)])

    def as_latex(self, label: str = "") -> str:
        """Return LaTeX for the package booktabs. With a label it floats, and the first title is its caption."""
        tables, notes = self.parts()
        blocks = []
        for table in tables:
            titled = table.title and not (label and table is tables[0])
            title = [rf"\textbf{{{latex.escaped(one_line(table.title))}}}\par\smallskip"] * bool(titled)
            blocks.append(latex.environment("center", "\n".join([r"\small", *title, table.as_latex_tabular()])))
            blocks.append(latex.notes_block(table.notes))
        body = "\n".join(filter(None, [*blocks, latex.notes_block(notes)]))
        return latex.floating(latex.caption(tables[0].title, label), body) if label else body

    def as_csv(self) -> str:
        """Return comma-separated values."""
        tables, notes = self.parts()
        return "\n".join(filter(None, (table.as_csv() for table in (*tables, Table(notes=notes)))))


class ShownAsSummary(ABC):
    """A result that a terminal or a notebook shows as its summary."""

    @abstractmethod
    def summary(self) -> Report: ...

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def to_frame(self) -> pd.DataFrame:
        """Return the figures of the summary."""
        return self.summary().to_frame()

    def save(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the summary as a table, in the format that the extension names; see `Table.save`."""
        self.summary().save(path, **options)


def _digits_wide(half: str) -> float:
    """Return a width in digits. In the usual fonts a bracket or a minus sign is nearly two thirds of one."""
    return sum(0.63 if character in "()-" else 0.5 if character in ".," else 1 for character in half)


def _pad(text: str, width: int, side: str) -> str:
    spare = width - display_width(text)
    left = {"l": 0, "c": spare // 2, "r": spare}[side]
    return " " * left + text + " " * (spare - left)


def _wrap(notes: Iterable[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(max(width, _NOTE_WIDTH), break_long_words=False, break_on_hyphens=False)
    return [line for note in notes for line in wrapper.wrap(one_line(note))]


def _to_html(text: str) -> str:
    return html.escape(one_line(text), quote=False)


def _html_notes(notes: Iterable[str]) -> list[str]:
    return [f'<p class="{_NO_MATHS}"><small>{_to_html(note)}</small></p>' for note in notes]
