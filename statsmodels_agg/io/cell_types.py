"""What the text in a column means. Numbers never turn into categories unnoticed, and labels never merge."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg.design.factor import DATE_TEXT
from statsmodels_agg.design.frames import to_series
from statsmodels_agg.design.marks import MARKS_REMEDY, WITHHELD, WITHHELD_COUNT, check_marks, zero_pattern
from statsmodels_agg.design.values import CURRENCIES, MAX_NUMERAL_LEVELS, NUMERAL
from statsmodels_agg.io.source import Columns, row_of_file

#: "None" is not among these, because it is a common level of an ordered outcome.
MISSING = (
    *("", ".", "NA", "na", "N/A", "n/a", "<NA>", "NaN", "nan", "NAN", "NULL", "null"),
    *("#N/A", "#NV", "#N/D", "#N/B", "#NULL!"),  # Excel's in several languages, and what SPSS exports to it
    *(f".{letter}" for letter in ascii_lowercase),  # Stata's
)
#: Text with more distinct values than this is a factor only if the formula says so, with C().
MAX_TEXT_LEVELS = 500

_WITHHELD = f"^({WITHHELD})$"
_CURRENCY, _SPACERS = f"[{CURRENCIES}]", " '\u2019\u00a0\u202f\u2009"
#: A number, by its decimal mark. The other mark, a space or an apostrophe may separate its thousands.
_NUMBER = {
    mark: rf"^[-+]?(([1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}
#: Might be 1234 or 1.234.
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_WITH_UNIT = re.compile(NUMERAL.pattern + r"[^\W\d]\D{0,9}")
#: How Excel saves a number of twelve digits or more.
_ROUNDED_ID = r"^\d[.,]\d{1,5}E\+(1[1-9]|[2-9]\d)$"


class ReadAgain(Exception):
    """A column's later rows show that its earlier ones mean something else. Its reader remembers what."""


@dataclass(frozen=True)
class CellFormat:
    """How one file writes its cells. `stated` is the user's decimal mark, and `shown` that of its first rows."""

    path: str
    stated: str | None = None
    shown: str | None = None
    separator: str = ""
    #: The user's own marks, besides `MISSING`.
    missing: Sequence[str] = ()
    #: The one that it is read in, then any that are about as likely.
    encodings: tuple[str, ...] = ()


def shown_decimal(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of these cells, if some leave no doubt of it and they all agree."""
    telling = {text for cell in cells if re.search("[.,]", text := cell.strip()) and not re.match(_EITHER, text)}
    marks = [mark for mark, pattern in _NUMBER.items() if any(re.match(pattern, text) for text in telling)]
    return marks[0] if len(marks) == 1 else None


@dataclass(frozen=True)
class _Strings:
    """An Arrow array of a column's trimmed text, whose first row is row `start` of its file."""

    array: Any
    style: CellFormat
    start: int

    def call(self, function: str, *arguments: Any) -> Any:
        return getattr(require("pyarrow.compute", "files"), function)(self.array, *arguments)

    def has(self, pattern: str) -> Any:
        return self.call("match_substring_regex", pattern)

    def all(self, pattern: str) -> bool:
        return not self.has(pattern).false_count

    def like(self, array: Any) -> "_Strings":
        return _Strings(array, self.style, self.start)

    def sub(self, pattern: str, new: str) -> "_Strings":
        return self.like(self.call("replace_substring_regex", pattern, new))

    def without(self, flags: Any) -> "_Strings":
        return (
            self.like(require("pyarrow.compute", "files").if_else(flags, None, self.array))
            if flags.true_count
            else self
        )

    def cast(self, kind: str) -> Any:
        """Return the converted values, or None. Arrow goes on past a failure, slowly, so a few are tried first."""
        try:
            self.array[:64].cast(kind)
            return self.array.cast(kind)
        except ValueError:
            return None

    def first(self) -> str | None:
        present = self.array.drop_null()
        return present[0].as_py() if len(present) else None

    def place(self, text: str | None) -> str:
        row = self.start + self.array.index(text).as_py()
        return f"{str(text)[:40]!r} in {row_of_file(row, self.style.path)}"


@dataclass
class _DecimalMark:
    """The decimal mark of one column in one file.

    Until it is `sure`, every value with a mark looks like `doubt`, as 1.234 does. Some may be `padded` with a final
    zero, and others may be `bare` of any mark; no way of writing decimals gives both.
    """

    mark: str
    sure: bool
    doubt: str = ""
    place: str = ""
    padded: bool = False
    bare: bool = False

    def learn(self, strings: _Strings) -> None:
        marked = strings.without(strings.has("^[^.,]*$"))
        if (telling := marked.without(marked.has(_EITHER)).first()) is not None:
            self.decide(shown_decimal([telling]) or self.mark)
        elif (doubt := marked.first()) is not None:
            self.doubt, self.place = doubt, self.place or strings.place(doubt)
            self.padded |= bool(marked.has("0$").true_count)
        self.bare = self.bare or bool(not self.sure and strings.has(r"^[-+]?[1-9]\d*$").true_count)

    def decide(self, mark: str) -> None:
        again, self.mark, self.sure = self.doubt and mark != self.mark, mark, True
        if again:
            raise ReadAgain

    def inferred(self, style: CellFormat, counts: bool) -> str | None:
        """Return the mark that the rest of the file and the column's habits show, if they do. `counts` are whole."""
        seen, thousands = self.doubt[-4], self.bare and (self.padded or counts)
        if style.shown == seen:
            return None if thousands else seen
        if counts:
            sure = thousands or style.shown or (seen == "," and style.separator != ";")
            return ".,".replace(seen, "") if sure else None
        if style.shown is not None:
            return None if style.shown == style.separator else style.shown
        if seen == ",":
            return "." if thousands or (self.bare and style.separator == ",") else None
        return "." if style.separator in (",", "\t", "|") and not thousands else None


@dataclass
class ColumnReader:
    """Converts one column batch by batch, and refuses it when the batches disagree or look like damaged numbers.

    Attributes
    ----------
    label : bool
        Whether the request takes the column as categories or ids, so that anything may be in it.
    kind : str
        "number", "logical", "date" or "text", once it is known; `example` is the value that showed it.
    spellings : dict
        The distinct values as they are written, by their number or by their form without case.
    counts, zero, suppressed
        Whether it is among `Columns.counts`, their mark for nobody, and the range of a withheld one.
    outcome : bool
        Whether its values are the outcome's levels.
    """

    name: str
    label: bool = False
    kind: str = ""
    example: str = ""
    spellings: dict[Any, str] = field(default_factory=dict)
    decimals: dict[CellFormat, _DecimalMark] = field(default_factory=dict)
    currencies: set[str] = field(default_factory=set)
    counts: bool = False
    zero: str | None = None
    outcome: bool = False
    suppressed: tuple[int, int] | None = None

    @classmethod
    def of(cls, name: str, columns: Columns) -> "ColumnReader":
        kind = "text" if name in columns.text else ""
        counts, outcome = name in columns.counts, name == columns.outcome
        return cls(
            name,
            name in columns.labels,
            kind,
            counts=counts,
            zero=columns.zero,
            outcome=outcome,
            suppressed=columns.suppressed,
        )

    def read(self, cells: Any, style: CellFormat, start: int) -> pd.Series:
        """Convert an Arrow array of text, or of its bytes, whose first row is `start`."""
        arrow = require("pyarrow", "files")
        strings = _Strings(cells, style, start)
        if (decoded := strings.cast("string")) is None:
            self._refuse(f"has text in {style.path!r} that is not in the encoding of its first lines", "encoding=...")
        strings = strings.like(strings.like(decoded).call("utf8_trim_whitespace"))
        if self.counts:
            strings = strings if self.zero is None else strings.sub(f"^({zero_pattern(self.zero)})$", "0")
            withheld = strings.has(f"^({WITHHELD_COUNT})$")
            check_marks(self.name, strings.array.filter(withheld).unique().to_pylist(), self.suppressed)
            strings = strings.without(withheld)
        strings = strings.without(strings.call("is_in", arrow.array([*MISSING, *style.missing], "string")))
        if strings.array.null_count == len(cells):
            return to_series(arrow.nulls(len(cells), "int64" if self.label else "float64"))
        kind, values = ("text", None) if self.label and self.kind == "text" else self._typed(strings)
        if kind != self.kind:
            if self.kind and self.label:
                self.kind = "text"
                raise ReadAgain
            found = strings.place(
                strings.first() if values is not None else _culprit(strings.array.unique().to_pylist())
            )
            if self.kind:
                self._refuse(f"has {self.example}, but {found}")
            self.kind, self.example = kind, found
        if self.outcome and not self.label and kind == "number":
            self._check_distinct(strings)
        column = to_series(self._text(strings) if values is None else values)
        return without_marks(column, style.missing) if kind == "number" else column

    def finish(self, style: CellFormat) -> None:
        """Settle what a whole file has left in doubt."""
        if (decimal := self.decimals.get(style)) and decimal.doubt and not decimal.sure:
            if (mark := decimal.inferred(style, self.counts)) is None:
                problem = (
                    f"has {decimal.place}, which is ambiguous: its mark may stand before decimals or before thousands"
                )
                self._refuse(problem, 'decimal="." or ","')
            decimal.decide(mark)

    def _typed(self, strings: _Strings) -> tuple[str, Any]:
        """Return the kind of these values, and the values converted unless they are text."""
        if (numbers := self._codes(strings) if self.label else self._numbers(strings)) is not None:
            return "number", numbers
        if strings.all("(?i)^(true|false)$"):
            return "logical", strings.cast("bool")
        dates = not self.label and strings.all(r"^\d{4}-\d\d-\d\d") and strings.cast("timestamp[us]")
        return ("date", dates) if dates else ("text", None)

    def _numbers(self, strings: _Strings) -> Any:
        style = strings.style
        decimal = self.decimals.setdefault(style, _DecimalMark(style.stated or style.shown or ".", bool(style.stated)))
        if (whole := strings.cast("int64")) is not None:
            decimal.bare = True
            return whole
        if (plain := strings.cast("float64")) is None:
            signs = strings.without(strings.has(f"^[^{_CURRENCY[1:]}*$")).sub(f".*({_CURRENCY}).*", r"\1").array
            self.currencies.update(signs.drop_null().unique().to_pylist())
            strings = strings.without(strings.has(_WITHHELD)).sub(rf"[{_SPACERS}]?{_CURRENCY}[{_SPACERS}]?", "")
            strings = strings.sub("\u2212", "-")
            if len(self.currencies) > 1 or (strings.first() is None and self.kind != "number"):
                return None
        if not decimal.sure:
            decimal.learn(strings)
        if plain is None or decimal.mark == ",":
            if not strings.all(_NUMBER[decimal.mark]):
                return None
            strings = strings.sub(f"[{'.,'.replace(decimal.mark, '')}{_SPACERS}]", "").sub(",", ".")
            plain = strings.cast("float64")
        return _whole(strings) if re.match(r"-?\d+$", strings.first() or "") and strings.all(r"^-?\d+$") else plain

    def _codes(self, strings: _Strings) -> Any:
        """Return labels as numbers if nothing is lost by that: no zero in front, and no two that become one."""
        if strings.all(r"^(0|-?[1-9]\d*)$"):
            return _whole(strings)
        if (rounded := strings.like(strings.array.filter(strings.has(_ROUNDED_ID))).first()) is not None:
            raise ValueError(
                f"The column {self.name!r} has {strings.place(rounded)}, a long id that a spreadsheet has rounded, so "
                "that different ids may have become one. Save it again, with the column formatted as text."
            )
        style = strings.style
        if (style.stated or style.shown or style.separator) in (",", ";") and strings.has(",").true_count:
            if strings.has(r"\.").true_count or (style.separator == "," and not (style.stated or style.shown)):
                return None
            strings = strings.sub(",", ".")
        if (
            not strings.all(r"^[-+]?(0|[1-9]\d*|\.\d+)(\.\d+)?([eE][-+]\d+)?$")
            or (numbers := strings.cast("float64")) is None
        ):
            return None
        texts = (text.removesuffix(".0") for text in strings.array.drop_null().unique().to_pylist())
        return numbers if all(self.spellings.setdefault(float(text), text) == text for text in texts) else None

    def _check_distinct(self, strings: _Strings) -> None:
        """Refuse levels such as 1.1 and 1.10, which are one number."""
        for text in strings.array.drop_null().unique().to_pylist():
            if re.search(r"[.,]0*[1-9]", text) and self.spellings.setdefault(text.rstrip("0"), text) != text:
                self._refuse(f"has {strings.place(text)}, and {self.spellings[text.rstrip('0')]!r} elsewhere")

    def _text(self, strings: _Strings) -> Any:
        if strings.call("string_is_ascii").false_count:
            coded = strings.array.dictionary_encode()
            written = coded.dictionary.to_pylist()
            for text in written if strings.style.encodings[1:] else ():
                self._check_letters(text, strings)
            texts = [unicodedata.normalize("NFC", text) for text in written]
            strings = strings.like(require("pyarrow", "files").array(texts).take(coded.indices))
        if not self.label:
            self._check_text(strings)
        return strings.array

    def _check_letters(self, text: str, strings: _Strings) -> None:
        """Refuse text that would have other letters in an encoding that is about as likely."""
        used, *rivals = strings.style.encodings
        for rival in rivals:
            if (other := text.encode(used).decode(rival, "replace")) != text and "\ufffd" not in other:
                self._refuse(
                    f"has {strings.place(text)} if the file is in {used!r}, but {other[:40]!r} if it is in {rival!r}",
                    "encoding=...",
                )

    def _check_text(self, strings: _Strings) -> None:
        counts = strings.array.drop_null().value_counts()
        texts, sizes = counts.field("values").to_pylist(), counts.field("counts").to_pylist()
        if all(map(DATE_TEXT.fullmatch, texts)):
            self._refuse(
                f"holds dates, such as {strings.place(texts[0])}, for pandas.to_datetime(..., format=) to read"
            )
        numeric = [size for text, size in zip(texts, sizes, strict=True) if NUMERAL.fullmatch(text)]
        if 2 * sum(numeric) >= sum(sizes) or len(numeric) > MAX_NUMERAL_LEVELS:
            self._refuse(
                f"looks numeric, but has {strings.place(_culprit(texts))}, which is not a number like the rest"
            )
        for text in texts:
            folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
            if (known := self.spellings.setdefault(folded, text)) != text:
                self._refuse(f"has {strings.place(text)}, and the same spelt {known!r} elsewhere")
        many = len(self.spellings)
        if many > MAX_TEXT_LEVELS or (many > MAX_NUMERAL_LEVELS and all(map(_WITH_UNIT.fullmatch, texts))):
            self._refuse(f"is text with at least {many:,} distinct values, such as {strings.place(texts[0])}")

    def _refuse(self, problem: str, option: str = "") -> NoReturn:
        term = self.name if self.name.isidentifier() else f"Q({self.name!r})"
        remedy = (
            f"Pass sma.DataFile(path, {option})."
            if option
            else MARKS_REMEDY
            if self.counts
            else f"If its values are categories just as they stand, write C({term}). If that cell means a missing "
            "value, pass sma.DataFile(path, na_values=[...]). Otherwise correct the file."
        )
        raise ValueError(f"The column {self.name!r} {problem}. {remedy}")


def without_marks(column: pd.Series, marks: Sequence[str]) -> pd.Series:
    """Make the values missing that `na_values` lists. Among numbers, "-99" also stands for -99.0."""
    if not marks:
        return column
    numbers = [float(mark) for mark in marks if re.fullmatch(r"[-+]?\d*\.?\d+", mark)]
    flags = column.isin(np.array(numbers, column.dtype) if column.dtype == np.float32 else [*marks, *numbers])
    return (column.convert_dtypes() if column.dtype.kind in "iu" else column).mask(flags) if flags.any() else column


def _whole(strings: _Strings) -> Any:
    """Convert whole numbers of any length exactly."""
    if (values := strings.cast("int64")) is not None:
        return values
    return pd.Series([text and int(text) for text in strings.array.to_pylist()], dtype=object)


def _culprit(texts: list[str | None]) -> str:
    """Return the value that is least like the numbers of a column: a word, or one in the rarer format."""
    present = [text for text in texts if text is not None and not re.match(_WITHHELD, text)] or [
        text or "" for text in texts
    ]
    misfits = min(([text for text in present if not re.match(p, text, re.ASCII)] for p in _NUMBER.values()), key=len)
    return min(misfits or present, key=lambda text: bool(NUMERAL.fullmatch(text)))
