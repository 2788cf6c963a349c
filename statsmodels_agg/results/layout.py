"""One description of a table, which renders as text, Markdown, HTML, LaTeX and CSV.

Everything in it is plain text, and stays so in each format: cells, titles and notes are escaped as they are written.
"""

import csv
import html
import io
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import Any

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from statsmodels_agg.results.markup import display_width, one_line, to_latex, to_markdown

Rows = Sequence[Sequence[str]]

_GAP = "  "
_NOTE_WIDTH = 78
_SIDES = {"l": "left", "c": "center", "r": "right"}
#: These classes stop notebooks from reading "$10 to $20" as mathematics.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


class Table(SimpleTable):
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
        "l", "c" or "r" for each column; the last letter serves for the remaining columns.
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

    def _cells(self) -> list[list[tuple[str, range]]]:
        """Return each row as (text, the columns that it spans)."""
        cells = []
        for i, row in enumerate(self.data):
            texts = list(map(one_line, row))
            sizes = [len(list(run)) for _, run in groupby(texts)] if i < self.n_header - 1 else [1] * len(texts)
            spans = [range(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]
            cells.append([(texts[span.start], span) for span in spans])
        return cells

    def _side(self, row: int, span: range) -> str:
        return "c" if row < self.n_header - 1 and span.start else self.align[span.start]

    def _widths(self, cells: list[list[tuple[str, range]]], total: int) -> list[int]:
        """Return the width of each column with the gap after it, widened to fill `total`."""
        widths = [0] * len(self.align)
        needs = [(display_width(text), span) for row in cells for text, span in row]
        for need, span in [*sorted(needs, key=lambda item: len(item[1])), (total, range(len(widths)))]:
            for extra in range(need + len(_GAP) - sum(widths[span.start : span.stop])):
                widths[span[extra % len(span)]] += 1
        return widths

    def as_text(self, width: int = 0) -> str:
        """Return aligned text, at least `width` characters wide."""
        cells = self._cells()
        widths = self._widths(cells, width)
        total = sum(widths) - len(_GAP)
        lines = [one_line(self.title).center(total).rstrip()] * bool(self.title) + ["=" * total]
        for i, row in enumerate(cells):
            lines += ["-" * total] * (i in self.ruled)
            padded = (
                _pad(text, sum(widths[span.start : span.stop]) - len(_GAP), self._side(i, span)) for text, span in row
            )
            lines.append(_GAP.join(padded).rstrip())
        return "\n".join([*lines, "=" * total, *_wrap(self.notes, total)])

    def as_markdown(self) -> str:
        """Return a pipe table. Markdown has one row of headings, so several are joined."""
        rows = [[to_markdown(one_line(text)) for text in row] for row in self.data]
        heading = [" ".join(filter(None, (row[j] for row in rows[: self.n_header]))) for j in range(len(self.align))]
        rule = [{"l": ":--", "c": ":-:", "r": "--:"}[side] for side in self.align]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows[self.n_header :]))
        title = [f"**{to_markdown(one_line(self.title).strip())}**"] * bool(self.title)
        return "\n\n".join([*title, table, *(to_markdown(one_line(note)) for note in self.notes)])

    def as_html(self) -> str:
        """Return a ``<table>``, followed by the notes."""
        rows = []
        for i, row in enumerate(self._cells()):
            rule = ' style="border-top: 1px solid"' * (i in self.ruled)
            cells = []
            for text, span in row:
                tag, columns = "th" if i < self.n_header else "td", f' colspan="{len(span)}"' * (len(span) > 1)
                style = f"text-align: {_SIDES[self._side(i, span)]}"
                cells.append(f'<{tag}{columns} style="{style}">{_to_html(text)}</{tag}>')
            rows.append(f"<tr{rule}>{''.join(cells)}</tr>")
        lines = [f'<table class="simpletable {_NO_MATHS}">']
        lines += [f"<caption>{_to_html(self.title)}</caption>"] * bool(self.title)
        lines += ["<thead>", *rows[: self.n_header], "</thead>"] * bool(self.n_header)
        lines += ["<tbody>", *rows[self.n_header :], "</tbody>", "</table>"]
        return "\n".join([*lines, *_html_notes(self.notes)])

    def _latex_rows(self) -> list[str]:
        """Return one string per row, each followed by its rules."""
        rows = []
        for i, row in enumerate(self._cells()):
            texts = [to_latex(text) for text, _ in row]
            rules = [r"\midrule"] * (i + 1 in self.ruled)
            for j, (text, span) in enumerate(row):
                if i < self.n_header - 1 and span.start:
                    texts[j] = rf"\multicolumn{{{len(span)}}}{{c}}{{{texts[j]}}}"
                    rules += [rf"\cmidrule(lr){{{span.start + 1}-{span.stop}}}"] * bool(text and len(span) > 1)
            rows.append("\n".join([" & ".join(texts) + r" \\", *rules]))
        return rows

    def as_latex_tabular(self, center: bool = False) -> str:
        """Return the ``tabular`` alone, with no title or notes. It needs the package booktabs."""
        lines = [rf"\begin{{tabular}}{{{self.align}}}", r"\toprule", *self._latex_rows(), r"\bottomrule"]
        return _environment("center" * center, "\n".join([*lines, r"\end{tabular}"]))

    def as_latex(self, label: str = "", *, longtable: bool = False) -> str:
        """Return LaTeX for the package booktabs: a captioned float if there is a title or a label.

        ``longtable=True`` lets the table run over pages, and needs that package too.
        """
        caption = _caption(self.title, label)
        notes = _latex_notes(self.notes)
        if longtable:
            rows = self._latex_rows()
            head = [r"\toprule", *rows[: self.n_header]]
            lines = [rf"\begin{{longtable}}{{{self.align}}}", *[caption + r" \\"] * bool(caption), *head]
            lines += [r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot", *rows[self.n_header :]]
            return "\n".join([*lines, r"\end{longtable}", notes]).rstrip()
        body = self.as_latex_tabular()
        if notes:
            # Measuring the table gives the notes its width, with no further package.
            body = f"\\sbox0{{%\n{body}}}%\n\\usebox0\\par\\smallskip\n\\parbox{{\\wd0}}{{{notes}}}"
        return _float(caption, body) if caption else _environment("center", body)

    def as_csv(self) -> str:
        """Return the rows, then each note, as comma-separated values."""
        out = io.StringIO()
        csv.writer(out, lineterminator="\n").writerows([*self.data, *([note] for note in self.notes)])
        return out.getvalue().removesuffix("\n")

    def _repr_latex_(self) -> str:
        return self.as_latex()

    to_text, to_markdown, to_html, to_latex, to_csv = as_text, as_markdown, as_html, as_latex, as_csv


class Report(Summary):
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

    def _parts(self) -> tuple[list[Table], list[str]]:
        """Return the tables, including any that statsmodels' own methods added, and the notes."""
        tables = [table if isinstance(table, Table) else Table(table.data, title=table.title) for table in self.tables]
        return tables, (self.extra_txt or "").splitlines()

    def as_text(self) -> str:
        """Return aligned text."""
        tables, notes = self._parts()
        width = max(display_width(line) for table in tables for line in table.as_text().splitlines())
        rule = "=" * width
        text = "\n".join(table.as_text(width) for table in tables).replace(f"{rule}\n{rule}", rule)
        return "\n".join([text, *_wrap(notes, width)])

    def as_markdown(self) -> str:
        """Return pipe tables."""
        tables, notes = self._parts()
        return "\n\n".join([*(table.as_markdown() for table in tables), *map(to_markdown, notes)])

    def as_html(self) -> str:
        """Return a ``<table>`` for each table."""
        tables, notes = self._parts()
        return "\n".join([*(table.as_html() for table in tables), *_html_notes(notes)])

    def as_latex(self, label: str = "") -> str:
        """Return LaTeX for the package booktabs. With a label it floats, and the first title is its caption."""
        tables, notes = self._parts()
        blocks = []
        for table in tables:
            titled = table.title and not (label and table is tables[0])
            title = [rf"\textbf{{{to_latex(one_line(table.title))}}}\par\smallskip"] * bool(titled)
            blocks.append(_environment("center", "\n".join([r"\small", *title, table.as_latex_tabular()])))
            blocks.append(_latex_notes(table.notes))
        body = "\n".join(filter(None, [*blocks, _latex_notes(notes)]))
        return _float(_caption(tables[0].title, label), body) if label else body

    def as_csv(self) -> str:
        """Return comma-separated values."""
        tables, notes = self._parts()
        return "\n".join(filter(None, (table.as_csv() for table in (*tables, Table(notes=notes)))))


class ShownAsSummary(ABC):
    """A result that a terminal or a notebook shows as its summary."""

    @abstractmethod
    def summary(self) -> Report: ...

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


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


def _latex_notes(notes: Sequence[str]) -> str:
    lines = "".join(to_latex(one_line(note)) + "\\par\n" for note in notes)
    return f"{{\\footnotesize\\raggedright\n{lines}}}" if notes else ""


def _environment(name: str, body: str) -> str:
    return f"\\begin{{{name}}}\n{body}\n\\end{{{name}}}" if name else body


def _caption(title: str, label: str) -> str:
    if re.search(r"[\\{}%#~$^&\s]", label):
        raise ValueError(f"The LaTeX label {label!r} must have no spaces and none of \\ {{ }} % # ~ $ ^ &.")
    return rf"\caption{{{to_latex(one_line(title))}}}" * bool(title or label) + rf"\label{{{label}}}" * bool(label)


def _float(caption: str, body: str) -> str:
    return f"\\begin{{table}}[htbp]\n\\centering\n{caption}\\smallskip\n{body}\n\\end{{table}}"
