"""Tables as Word documents and Excel workbooks, ruled as journals rule them."""

from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, Any

from statsmodels_agg._extras import require
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.results.markup import Figure, display_width, is_formula, one_line

if TYPE_CHECKING:
    from statsmodels_agg.results.layout import Table, TableCell

_FONT = "Times New Roman"
_SIDES = {"l": "left", "c": "center", "r": "right"}
_WORD_COLUMNS = 63
#: Lengths in points: the text on an upright and on a turned page, a cell's two margins, and an indent.
_UPRIGHT, _TURNED, _PADDING, _INDENT = 468, 648, 11, 10
#: Text is wrapped beyond these widths in ems: in the first column, there if that saves turning the page, and elsewhere.
_LABEL_EMS, _NARROW_EMS, _CELL_EMS = 19.0, 12.0, 7.5
#: A reader without the font gets one up to so much wider. Figures always allow for it, and text where there is room.
_SLACK = 1.28


def _rules(table: "Table", row: int, cell: "TableCell") -> dict[str, bool]:
    """Return the rules above and below a cell, and whether each is heavy."""
    rules = {"top": row == 0} if row == 0 or row in table.ruled else {}
    if row == len(table) - 1 or (row < table.n_header - 1 and cell.text and len(cell.span) > 1):
        rules["bottom"] = row == len(table) - 1
    return rules


def _ems(text: str) -> float:
    """Return about the width of some text, and not less."""
    if isinstance(text, Figure):
        return _SLACK * sum(
            {"*": 0.4, "<": 0.66}.get(c, 0.25 if c in "., " else 0.32 if c in "()[]-" else 0.5) for c in text
        )
    return sum(
        0.3 if c in " .,:()[]|ijlft" else 0.75 if c.isupper() or c in "mw%&" else display_width(c) / 2 for c in text
    )


def _measure(table: "Table", cells: list[list["TableCell"]], label_ems: float) -> tuple[list[float], list[float]]:
    """Return each column's width in ems, and how far its decimal points lie to the right of its middle."""
    halves = [[max(map(_ems, map(Figure, seen)), default=0) for seen in own] for own in table.decimal_halves(cells)]
    widths = [sum(pair) for pair in halves]
    for cell in sorted((cell for row in cells for cell in row), key=lambda cell: len(cell.span)):
        wraps_at = label_ems if cell.side == "l" else _CELL_EMS * len(cell.span)
        pieces = [cell.text] if isinstance(cell.text, Figure) else cell.text.split()
        need = max([min(_ems(cell.text), wraps_at), *map(_ems, pieces)]) + cell.indented
        lacking = max(need - sum(widths[j] for j in cell.span), 0)
        for j in cell.span:
            widths[j] += lacking / len(cell.span)
    return widths, [(before - after) / 2 for before, after in halves]


def write_word(tables: Sequence["Table"], notes: Sequence[str], file: IO[bytes]) -> None:
    """Write real Word tables, with decimal tabs. One that is too wide gets a turned page, and then smaller type."""
    docx = require("docx", "office")
    if (most := max(len(table.align) for table in tables)) > _WORD_COLUMNS:
        raise UnsupportedError(f"Word allows {_WORD_COLUMNS} columns, and this table has {most}. Save it as .xlsx.")
    points, document = docx.shared.Pt, docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    grids = [table.cells() for table in tables]

    def width_at(size: float) -> float:
        return max(size * sum(widths) + _PADDING * len(widths) for widths, _ in measures)

    for label_ems, turned in [(_LABEL_EMS, False), (_NARROW_EMS, False), (_LABEL_EMS, True)]:
        measures = [_measure(table, cells, label_ems) for table, cells in zip(tables, grids, strict=True)]
        if turned or width_at(9) <= _UPRIGHT:
            break
    page = document.sections[0]
    page.left_margin = page.right_margin = points(72)
    if turned:
        page.orientation = require("docx.enum.section", "office").WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    room = _TURNED if turned else _UPRIGHT
    size = next((size for size in (10, 9, 8) if width_at(size) <= room), 7)
    total = min(max(width_at(_SLACK * size), 0.7 * _UPRIGHT), room)
    style = document.styles["Normal"]
    style.font.name, style.font.size = _FONT, points(size)
    style.paragraph_format.space_after, style.paragraph_format.line_spacing = points(1), 1

    def paragraph(text: str, before: float, type_size: float) -> Any:
        added = document.add_paragraph()
        added.paragraph_format.space_before = points(before)
        added.paragraph_format.right_indent = points(room - total)
        added.add_run(one_line(text)).font.size = points(type_size)
        return added

    for table, cells, (ems, offsets) in zip(tables, grids, measures, strict=True):
        # Word joins two tables that have no paragraph between them.
        if table.title or table is not tables[0]:
            title = paragraph(table.title or "", 0, size + 1)
            title.runs[0].bold, title.paragraph_format.keep_with_next = True, True
            title.paragraph_format.space_after = points(4)
        widths = [_PADDING + width * max(total - _PADDING * len(ems), 1) / (sum(ems) or 1) for width in ems]
        tabs = [(width - _PADDING) / 2 + size * offset for width, offset in zip(widths, offsets, strict=True)]
        _word_table(docx, document, table, cells, widths, tabs)
        for i, note in enumerate([*table.notes, *(notes if table is tables[-1] else ())]):
            paragraph(note, 0 if i else 4, size - 1)
    document.save(file)


def _word_table(
    docx: Any, document: Any, table: "Table", cells: list[list["TableCell"]], widths: list[float], tabs: list[float]
) -> None:
    points, text_options = docx.shared.Pt, require("docx.enum.text", "office")

    def child(parent: Any, tag: str, **attributes: str) -> Any:
        element = docx.oxml.OxmlElement(f"w:{tag}", {docx.oxml.ns.qn(f"w:{k}"): v for k, v in attributes.items()})
        parent.append(element)
        return element

    grid = document.add_table(0, len(widths))
    grid.autofit = False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = points(width)
    for i, row in enumerate(cells):
        # python-docx finds a cell by walking the whole table, so the rows are built from their elements.
        element = grid._tbl.add_tr()
        for tag in ["cantSplit", "tblHeader"][: 1 + (i < table.n_header)]:
            child(element.get_or_add_trPr(), tag)
        # An estimate stays next to its error, and on the same page.
        paired = i + 1 < len(cells) and not cells[i + 1][0].text
        for cell in row:
            own, rules = element.add_tc(), _rules(table, i, cell)
            own.width, own.grid_span = points(sum(widths[j] for j in cell.span)), len(cell.span)
            borders = child(own.tcPr, "tcBorders")
            for edge, heavy in rules.items():
                child(borders, edge, val="single", sz="8" if heavy else "4", space="0", color="000000")
            child(own.tcPr, "vAlign", val="bottom" if i < table.n_header or paired else "top")
            paragraph = docx.table._Cell(own, grid).paragraphs[0]
            paragraph.add_run(cell.text)
            form = paragraph.paragraph_format
            if cell.halves:
                form.tab_stops.add_tab_stop(points(tabs[cell.span.start]), text_options.WD_TAB_ALIGNMENT.DECIMAL)
            else:
                form.alignment = getattr(text_options.WD_ALIGN_PARAGRAPH, _SIDES[cell.side].upper())
            if cell.indented:
                form.left_indent = points(_INDENT)
            if "top" in rules:
                form.space_before = points(3)
            if i + 1 in table.ruled or i + 1 == len(cells):
                form.space_after = points(3)
            if paired:
                form.keep_with_next = True


def write_workbook(tables: Sequence["Table"], notes: Sequence[str], file: IO[bytes]) -> None:
    """Write one sheet. A figure is its unrounded number, and its stars or brackets are the cell's format."""
    openpyxl = require("openpyxl", "office")
    styles, book = openpyxl.styles, openpyxl.Workbook()
    sheet, line = book.active, 1
    sheet.title, sheet.sheet_view.showGridLines, book.properties.creator = "Table", False, ""

    def put(text: str, column: int = 1) -> Any:
        target = sheet.cell(line, column)
        if isinstance(text, Figure) and (form := text.spreadsheet_format()):
            target.value, target.number_format = text.value, form
        elif text:
            target.value = str(text)
            target.data_type, target.quotePrefix = "s", is_formula(text)
        return target

    for table in tables:
        if table.title:
            put(one_line(table.title)).font = styles.Font(name="Calibri", size=11, bold=True)
            line += 1
        for i, row in enumerate(table.cells()):
            for cell in row:
                target = put(cell.text, cell.span.start + 1)
                target.alignment = styles.Alignment(horizontal=_SIDES[cell.side], indent=int(cell.indented))
                rules = _rules(table, i, cell).items()
                target.border = styles.Border(
                    **{edge: styles.Side("medium" if heavy else "thin") for edge, heavy in rules}
                )
                if len(cell.span) > 1:
                    sheet.merge_cells(None, line, cell.span.start + 1, line, cell.span.stop)
                else:
                    column = sheet.column_dimensions[target.column_letter]
                    column.width = max(column.width, display_width(cell.text) + 3)
            line += 1
        for note in [*table.notes, *(notes if table is tables[-1] else ())]:
            put(one_line(note))
            line += 1
        line += 1
    book.save(file)
