"""Figures as text, and text made safe for Markdown and spreadsheets."""

import math
import re
import unicodedata

_MARKDOWN = re.compile(r"[\\`*|<>~$^]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|(?<=\])\(|^#|^[-+](?= )")

#: A figure that holds one number: what opens it, its whole part, its decimals, its exponent and what closes it.
_ONE_NUMBER = re.compile(r"([(<]?)(-?\d[\d,]*)(\.\d*|)(e[-+]\d+|)(\)?\**)")
#: A spreadsheet evaluates a cell that starts so, unless it is just a signed number.
_FORMULA = re.compile(r"(?![-+]\d+\.?\d*\Z)\s*[-+=@\uff0b\uff0d\uff1d\uff20]")


class Figure(str):
    """A formatted number, perhaps with brackets or stars. LaTeX sets its minus signs and stars as mathematics."""

    #: The number before it was rounded, where the figure shows exactly one.
    value = math.nan

    @classmethod
    def of(cls, text: str, value: float) -> "Figure":
        figure = cls(text)
        figure.value = float(value)
        return figure

    def within(self, before: str, after: str) -> "Figure":
        return Figure.of(before + self + after, self.value)

    def halves(self) -> tuple[str, str] | None:
        """Return the text before the decimal point and the rest; None unless it shows one number."""
        match = _ONE_NUMBER.fullmatch(self)
        return (self[: match.end(2)], self[match.end(2) :]) if match else None

    def spreadsheet_format(self) -> str | None:
        """Return the number format under which `value` looks like this figure, if there is one."""
        if not (math.isfinite(self.value) and (match := _ONE_NUMBER.fullmatch(self))):
            return None
        before, whole, decimals, exponent, after = match.groups()
        digits = "#,##" * ("," in whole) + "0" + re.sub(r"\d", "0", decimals) + "E+00" * bool(exponent)
        before, after = (f'"{text}"' * bool(text) for text in (before, after))
        return f"{before}{digits}{after};{before}-{digits}{after}"


class Indented(str):
    """The label of a row that belongs to the heading above it."""


class Joined(str):
    """An empty cell into which the one on its left extends."""


def number(value: float, digits: int = 4) -> Figure:
    """Format with `digits` decimals, or with more where two significant digits need them. NaN is blank."""
    if not math.isfinite(value):
        return Figure("" if math.isnan(value) else value)
    if value == 0:
        return fixed(0, digits)
    decimals = max(digits, 1 - math.floor(math.log10(abs(value))))
    if decimals > max(digits, 6) or abs(value) >= 1e7:
        return Figure.of(f"{value:.{max(digits - 1, 2)}e}", value)
    return fixed(value, decimals)


def fixed(value: float, digits: int = 3) -> Figure:
    """Format a statistic whose scale is known, such as a z, a p-value or a log-likelihood. NaN is blank."""
    return Figure.of("" if math.isnan(value) else f"{value:.{digits}{'f' if abs(value) < 1e15 else 'e'}}", value)


def probability(value: float, digits: int = 3) -> Figure:
    """Format a p-value for a paper, where a small one is a bound such as <0.001."""
    return Figure(f"<{10**-digits:.{digits}f}") if value < 10**-digits else fixed(value, digits)


def count(value: float) -> Figure:
    """Format a number of rows or degrees of freedom, which weights may make fractional."""
    return fixed(value, 0 if value % 1 == 0 else 2)


def digit_shape(half: str) -> str:
    """Return part of a figure with every digit as 0, since all are equally wide."""
    return re.sub(r"\d", "0", half)


def one_line(text: object) -> str:
    """Return a cell's text with line breaks and other control characters as spaces."""
    return text if isinstance(text, Figure) else re.sub(r"[\x00-\x1f\x7f\ufffe\uffff]+", " ", str(text))


def display_width(text: str) -> int:
    """Return the number of columns that text takes in a terminal."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would evaluate this text, if it were typed into a cell."""
    return not isinstance(text, Figure) and bool(_FORMULA.match(text))


def to_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)
