"""What the text in a column of a CSV file means. Numbers must never turn into categories unnoticed."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any, NoReturn

import pandas as pd

from statsmodels_agg._extras import require
from statsmodels_agg.io.source import row_of_file

#: "None" is not among these, because it is a common level of an ordered outcome.
MISSING = ("", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null")
#: Text with more distinct values than this is a factor only if the formula says so, with C().
MAX_TEXT_LEVELS = 500
#: Numbers among words, or with a unit as in "3 rooms", are taken for categories up to this many.
_MAX_NUMBER_LEVELS = 20

_DECIMAL_COMMA = r"^[-+]?\d*,?\d+([eE][-+]?\d+)?$"
#: Might be 1234 or 1.234.
_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_DRESSED_NUMBER = re.compile(r"[-+(\u2212$€£¥\s]*[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-)%$€£¥\s]*")
_WITH_UNIT = re.compile(_DRESSED_NUMBER.pattern + r"[^\W\d]\D{0,9}")


class TextAfterAll(Exception):
    """A column of labels began with numbers, and must be read again as text."""

    def __init__(self, column: str) -> None:
        self.column = column


@dataclass
class ColumnReader:
    """Converts one column batch by batch, and refuses it when the batches disagree or look like damaged numbers.

    Attributes
    ----------
    label : bool
        Whether the formula takes the column as categories or text, so that anything may be in it.
    text : bool
        Whether it is already known not to be numeric.
    examples : dict
        For each kind of value seen so far, a value and its place.
    spellings : dict
        The distinct texts, by their form without case.
    """

    name: str
    label: bool = False
    text: bool = False
    examples: dict[str, str] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)

    def read(self, cells: Any, path: str, start: int) -> pd.Series:
        """Convert an Arrow array of bytes whose first row is `start`."""
        arrow, compute = require("pyarrow", "files"), require("pyarrow.compute", "files")
        try:
            strings = compute.utf8_trim_whitespace(cells.cast(arrow.string()))
        except arrow.ArrowInvalid:
            raise ValueError(f"The text of {self.name!r} in {path!r} is not UTF-8. Save the file as UTF-8.") from None
        if (missing := compute.is_in(strings, arrow.array(MISSING))).true_count:
            strings = compute.if_else(missing, None, strings)
        if strings.null_count == len(strings):
            return strings.cast(arrow.float64()).to_pandas()
        batch = _Batch(strings, path, start)
        kind, values = ("text", strings) if self.text else batch.typed(commas=not self.label)
        if kind == "text" and not self.label:
            values = compute.utf8_normalize(strings, "NFC")
            self._check_text(_Batch(values, path, start))
        if kind not in self.examples:
            self.examples[kind] = batch.example(kind)
            self._check_kinds()
        return values.to_pandas()

    def _check_kinds(self) -> None:
        kinds = set(self.examples)
        if len(kinds - {"whole"}) > 1 or ("whole" in kinds and kinds & {"text", "logical"}):
            if self.label:
                raise TextAfterAll(self.name)
            first, *_, last = self.examples.values()
            self._refuse(f"has {first}, but {last}")

    def _check_text(self, batch: "_Batch") -> None:
        counts = batch.strings.drop_null().value_counts()
        texts, sizes = counts.field("values").to_pylist(), counts.field("counts").to_pylist()
        numeric = [size for text, size in zip(texts, sizes, strict=True) if _DRESSED_NUMBER.fullmatch(text)]
        if 2 * sum(numeric) >= sum(sizes) or len(numeric) > _MAX_NUMBER_LEVELS:
            odd = [text for text in texts if not _is_float(text)]
            culprit = min(odd or texts, key=lambda text: bool(_DRESSED_NUMBER.fullmatch(text)))
            self._refuse(f"looks numeric, but has {batch.place(culprit)}, which is not plainly a number")
        for text in texts:
            known = self.spellings.setdefault(" ".join(unicodedata.normalize("NFKC", text).casefold().split()), text)
            if known != text:
                self._refuse(f"has {batch.place(text)}, and the same spelt {known!r} elsewhere")
        many = len(self.spellings)
        if many > MAX_TEXT_LEVELS or (many > _MAX_NUMBER_LEVELS and all(map(_WITH_UNIT.fullmatch, texts))):
            self._refuse(f"is text with at least {many:,} distinct values, such as {batch.place(texts[0])}")

    def _refuse(self, problem: str) -> NoReturn:
        term = self.name if self.name.isidentifier() else f"Q({self.name!r})"
        raise ValueError(
            f"The column {self.name!r} {problem}. If its values are categories just as they stand, write C({term}). "
            "Otherwise correct the file, or pass pandas.read_csv(path, chunksize=100_000, ...) with the decimal=, "
            "thousands= or na_values= that it needs."
        )


@dataclass(frozen=True)
class _Batch:
    """An Arrow array of trimmed text, in which some value is not missing."""

    strings: Any
    path: str
    start: int

    def typed(self, *, commas: bool) -> tuple[str, Any]:
        """Return the kind of these values, and the values converted; `commas` allows them as decimal marks."""
        compute = require("pyarrow.compute", "files")
        if (numbers := _cast(self.strings, "float64")) is not None:
            if compute.any(compute.match_substring(self.strings, ".")).as_py():
                return "point", numbers
            return "whole", numbers if (whole := _cast(self.strings, "int64")) is None else whole
        if commas and self._matching(_DECIMAL_COMMA).false_count == 0:
            certain = compute.and_not(compute.match_substring(self.strings, ","), self._matching(_THOUSANDS))
            if certain.true_count:
                return "comma", compute.replace_substring(self.strings, ",", ".").cast("float64")
        if self._matching(r"(?i)^(true|false)$").false_count == 0:
            return "logical", self.strings.cast("bool")
        return "text", self.strings

    def _matching(self, pattern: str) -> Any:
        return require("pyarrow.compute", "files").match_substring_regex(self.strings, pattern)

    def example(self, kind: str) -> str:
        typical = self._matching({"point": r"\.", "comma": ","}.get(kind, ""))
        return self.place(self.strings.filter(typical)[0].as_py())

    def place(self, text: str) -> str:
        return f"{text[:40]!r} in {row_of_file(self.start + self.strings.index(text).as_py(), self.path)}"


def _cast(strings: Any, kind: str) -> Any:
    """Return the converted values, or None. Arrow goes on past a failure, slowly, so a few are tried first."""
    try:
        strings[:64].cast(kind)
        return strings.cast(kind)
    except ValueError:
        return None


def _is_float(text: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text, re.ASCII) is not None
