"""Figures as text, and text made safe for Markdown and LaTeX."""

import math
import re
import unicodedata

_MARKDOWN = re.compile(r"[\\`*|<>~$^]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|(?<=\])\(|^#|^[-+](?= )")

_SYMBOLS = {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "√": "surd", "∈": "in", "∑": "sum"}
# Omicron and the other capitals look like Latin letters, and have no command.
_GREEK = {
    letter: getattr(unicodedata.name(letter).split()[-1], "lower" if letter.islower() else "title")()
    for letter in "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
} | {"λ": "lambda", "Λ": "Lambda"}
#: Each replacement needs no package, and prints the same character under the OT1 and T1 font encodings.
_LATEX = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    | {character: rf"\ensuremath{{\{name}}}" for character, name in (_SYMBOLS | _GREEK).items()}
    | {
        "\\": r"\textbackslash{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "\N{MINUS SIGN}": "$-$",
    }
)
#: Between characters that TeX would join into a dash or a quote; before those that a row end or rule would swallow.
_LATEX_BREAKS = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)|^(?=[\[*(])")


class Figure(str):
    """A formatted number, perhaps with brackets or stars. LaTeX sets its minus signs and stars as mathematics."""


def number(value: float, digits: int = 4) -> Figure:
    """Format with `digits` decimals, or with more where two significant digits need them. NaN is blank."""
    if not math.isfinite(value):
        return Figure("" if math.isnan(value) else value)
    if value == 0:
        return Figure(f"{0:.{digits}f}")
    decimals = max(digits, 1 - math.floor(math.log10(abs(value))))
    if decimals > max(digits, 6) or abs(value) >= 1e7:
        return Figure(f"{value:.{max(digits - 1, 2)}e}")
    return Figure(f"{value:.{decimals}f}")


def fixed(value: float, digits: int = 3) -> Figure:
    """Format a statistic whose scale is known, such as a z, a p-value or a log-likelihood. NaN is blank."""
    return Figure("" if math.isnan(value) else f"{value:.{digits}{'f' if abs(value) < 1e15 else 'e'}}")


def count(value: float) -> Figure:
    """Format a number of rows or degrees of freedom, which weights may make fractional."""
    return fixed(value, 0 if value % 1 == 0 else 2)


def one_line(text: object) -> str:
    """Return a cell's text with line breaks and other control characters as spaces."""
    return text if isinstance(text, Figure) else re.sub(r"[\x00-\x1f\x7f]+", " ", str(text))


def display_width(text: str) -> int:
    """Return the number of columns that text takes in a terminal."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def to_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def to_latex(text: str) -> str:
    escaped = _LATEX_BREAKS.sub("{}", unicodedata.normalize("NFC", text).translate(_LATEX))
    if isinstance(text, Figure):
        return re.sub(r"\*+", r"$^{\g<0>}$", escaped.removeprefix("{}").replace("-", "$-$"))
    return escaped
