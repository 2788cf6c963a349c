"""Text made safe for LaTeX, and the pieces of its tables."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from statsmodels_agg.results.markup import Figure, digit_shape, one_line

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


def escaped(text: str) -> str:
    escaped = _LATEX_BREAKS.sub("{}", unicodedata.normalize("NFC", text).translate(_LATEX))
    if isinstance(text, Figure):
        return re.sub(r"\*+", r"$^{\g<0>}$", escaped.removeprefix("{}").replace("-", "$-$"))
    return escaped


def widest(halves: Iterable[str]) -> Counter[str]:
    characters: Counter[str] = Counter()
    for half in sorted(halves):
        characters |= Counter(half)
    return characters


def phantom(half: str, most: Counter[str]) -> str:
    """Return LaTeX for the space of the characters that half a figure lacks, which needs no package."""
    lacking = "".join((most - Counter(digit_shape(half))).elements())
    # A script adds a little space of its own, which a figure that has some stars must not get twice.
    kern = r"\kern-\scriptspace" * ("*" in half and "*" in lacking)
    return rf"\phantom{{{escaped(Figure(lacking))}{kern}}}" * bool(lacking)


def notes_block(notes: Sequence[str]) -> str:
    lines = "".join(escaped(one_line(note)) + "\\par\n" for note in notes)
    return f"{{\\footnotesize\\raggedright\n{lines}}}" if notes else ""


def environment(name: str, body: str) -> str:
    return f"\\begin{{{name}}}\n{body}\n\\end{{{name}}}" if name else body


def caption(title: str, label: str) -> str:
    if os.fspath(label).endswith(".tex"):
        raise ValueError(f"as_latex takes a LaTeX label and returns text. To write a file, call save({str(label)!r}).")
    if re.search(r"[\\{}%#~$^&\s]", label):
        raise ValueError(f"The LaTeX label {label!r} must have no spaces and none of \\ {{ }} % # ~ $ ^ &.")
    return rf"\caption{{{escaped(one_line(title))}}}" * bool(title or label) + rf"\label{{{label}}}" * bool(label)


def floating(caption: str, body: str) -> str:
    return f"\\begin{{table}}[htbp]\n\\centering\n{caption}\\smallskip\n{body}\n\\end{{table}}"
