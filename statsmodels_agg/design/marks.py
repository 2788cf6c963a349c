"""Counts as they are printed: with marks between their thousands, and in place of those that are withheld."""

import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.values import counts_as_numbers, to_numbers

#: What statistical offices print in place of a figure, and of a small count. A dash usually means nobody.
WITHHELD = r"\([A-Za-z]{1,2}\)|\[[A-Za-z]{1,2}\]|\.{1,3}|…|:|\*+"
BELOW = r"(<=?|≤) ?(\d+)"
WITHHELD_COUNT = rf"{WITHHELD}|{BELOW}|[CcDdSsXx]|n\.?p\.?|(?i:suppressed|withheld)"
MARKS_REMEDY = (
    'If that mark means nobody, say so, as in counts(a, b, zero="-"). If it hides a count, make the cell empty and '
    "give suppressed=."
)
#: Three digits after a point may be thousands.
_FIGURE = r"(\d+|[1-9]\d{0,2}([, '\u00a0\u202f\u2009]\d{3})+)(\.\d\d?)?"
_DASHES = "-\u2010\u2012\u2013\u2014\u2212"


def check_marks(name: Any, marks: Iterable[Any], suppressed: tuple[int, int] | None) -> None:
    """Refuse a mark such as "<20" if it admits more than the `suppressed` range does."""
    for found in filter(None, (re.fullmatch(BELOW, str(mark).strip()) for mark in marks)):
        if suppressed is not None and (most := int(found[2]) - (found[1] == "<")) > suppressed[1]:
            raise ValueError(
                f"The counts of {name!r} have {found[0]!r}, but suppressed={suppressed} allows at most "
                f"{suppressed[1]}. Give the table's own range, such as suppressed=({min(suppressed[0], 1)}, {most})."
            )


def zero_pattern(mark: str) -> str:
    """Return a regular expression for the mark that means nobody. Any dash stands for the others."""
    return f"[{_DASHES}]+" if not mark.strip(_DASHES) and mark else re.escape(mark)


def read_counts(level: Any, column: Any, zero: str | None = None) -> FloatArray:
    """Read a column of counts, among which an office may have printed marks."""
    if np.ndim(column) != 1:
        raise ValueError(f"The counts of {level!r} must be one column.")
    if counts_as_numbers(column):
        return to_numbers(column)
    codes, found = pd.factorize(column)
    values = np.full(len(found) + 1, np.nan)
    for i, cell in enumerate(found):
        text = str(cell).strip()
        if zero is not None and re.fullmatch(zero_pattern(zero), text):
            values[i] = 0
        elif isinstance(cell, Real) or re.fullmatch(_FIGURE, text):
            values[i] = cell if isinstance(cell, Real) else float(re.sub(r"[^\d.]", "", text))
        elif text and not re.fullmatch(WITHHELD_COUNT, text):
            raise ValueError(f"The counts of {level!r} have {text[:40]!r}, which is not a number. {MARKS_REMEDY}")
    return values[codes]
