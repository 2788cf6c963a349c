"""One estimate in a table or plot, and the names and labels that it goes by."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from statsmodels_agg._keywords import suggestion

#: A colon that is inside no bracket joins the factors of an interaction.
_JOIN = re.compile(r":(?![^\[]*\])(?![^(]*\))")
#: A factor's columns are named after it, with the level in brackets.
_LEVEL = re.compile(r"([^\[(]+(?:\(.*?\))?)\[(T\.|)(.*)\]", re.DOTALL)
#: What stands between two levels in a cut or a contrast.
_BETWEEN = re.compile(r"(\|| vs )")
_CATEGORICAL = re.compile(r"""(?:C\()?Q\(["'](.*?)["']\).*|C\(([\w.]+)(?:,.*)?\)""")


class Dummy(NamedTuple):
    """A column such as ``C(educ)[T.3]``, taken apart."""

    factor: str
    name: str
    #: Whether it is a difference from a reference level.
    treated: bool

    @classmethod
    def of(cls, column: str) -> "Dummy | None":
        match = _LEVEL.fullmatch(column) if len(_JOIN.split(column)) == 1 else None
        return cls(match[1], match[3], bool(match[2])) if match else None

    @property
    def plain(self) -> str:
        """The name as a reader would write it: a band from `pd.cut` as "(0, 25]", and 2.0 as "2"."""
        name = re.sub(r"np\.\w+\((.*?)\)", r"\1", self.name)
        if band := re.fullmatch(r"Interval\((.*), closed='(\w+)'\)", name):
            return (
                f"{'[' if band[2] in ('left', 'both') else '('}{band[1]}{']' if band[2] in ('right', 'both') else ')'}"
            )
        return re.sub(r"^(-?\d+)\.0$", r"\1", name)

    def keys(self) -> list[str]:
        """Return the keys of `labels` that name this level of this factor alone."""
        factors, names = _spellings(self.factor), dict.fromkeys([self.name, self.plain])
        return [f"{factor}[{mark}{name}]" for factor in factors for mark in ("T.", "") for name in names]

    def heading(self, labels: Mapping[str, str]) -> str | None:
        """Return the factor's label, if it has one."""
        return _first(labels, _spellings(self.factor))

    def text(self, labels: Mapping[str, str]) -> str:
        return _first(labels, self.keys()) or self.plain


def dummy_term(column: str) -> str:
    """Return the term of which a column is a dummy, such as ``C(a):b``; empty if any of its parts is a number."""
    levels = [Dummy.of(part) for part in _JOIN.split(column)]
    return ":".join(level.factor for level in levels if level) * all(levels)


def _spellings(code: str) -> list[str]:
    """Return a factor's code, and the variable if the code only wraps one in C() or Q()."""
    match = _CATEGORICAL.fullmatch(code)
    return [code, match[1] or match[2]] if match else [code]


def _first(labels: Mapping[str, str], keys: Iterable[str]) -> str | None:
    return next((labels[key] for key in keys if key in labels), None)


class Coefficient(NamedTuple):
    """One figure. What a kind of result does not have is NaN.

    `column` is the design's column, the effect's name, or "" for a cut; `equation` is a cut's or a level's label.
    A parameter of any other role, such as "sd", has its whole name as `column`.
    """

    role: str
    column: str
    equation: str | None
    value: float
    se: float = np.nan
    low: float = np.nan
    high: float = np.nan
    pvalue: float = np.nan
    #: The z or t behind the p-value.
    statistic: float = np.nan
    #: Its place in the user's `keep`.
    rank: int = 0
    #: Whether it only marks a factor's reference level.
    is_reference: bool = False
    #: For margins, each variable that was set or grouped by, with its value or the two values that are compared.
    at: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def exponentiated(self) -> "Coefficient":
        with np.errstate(over="ignore", invalid="ignore"):
            value, low, high = np.exp([self.value, self.low, self.high])
            return self._replace(value=value, se=self.se * value, low=low, high=high)

    def handles(self) -> set[str]:
        """Return the names by which `keep` and `drop` can choose it."""
        parts = [level.factor if (level := Dummy.of(part)) else part for part in _JOIN.split(self.column)]
        terms = {":".join(parts), ":".join(_spellings(part)[-1] for part in parts)}
        names = {self._replace(column=term, equation=None, at=()).name() for term in {*terms, self.column}}
        return {self.name(), self.name(with_equation=False), self.role, *names}

    def levels(self) -> list[Dummy]:
        """Return the factors' levels that its column involves."""
        own = [level for part in _JOIN.split(self.column) if (level := Dummy.of(part))]
        return own + [Dummy(name, value, False) for name, values in self.at for value in values]

    def label_keys(self) -> set[str]:
        """Return the keys of `labels` that have an effect on it."""
        keys = {self.name(), self.name(with_equation=False), self.column}
        keys.update(key for part in _JOIN.split(self.column) for key in _spellings(part))
        keys.update(key for level in self.levels() for key in [*_spellings(level.factor), *level.keys()])
        keys.update(self.column.split(" (")[:1])
        return keys if self.equation is None else keys | {self.equation, *_BETWEEN.split(self.equation)}

    def name(self, labels: Mapping[str, str] | None = None, *, with_equation: bool = True) -> str:
        """Return the parameter's name, with the user's labels for the whole or for its columns and levels."""
        if labels and (whole := labels.get(self.name(with_equation=with_equation))) is not None:
            return whole
        stem = {"cut": "cut", "scale": "scale[{}]"}.get(self.role, "{}").format(column_label(self.column, labels))
        plain = self.name(with_equation=False) if labels else stem
        settings = ", ".join(_setting(name, values, labels or {}) for name, values in self.at)
        stem = (labels or {}).get(plain, ", ".join(filter(None, [stem, settings]))) if labels or settings else stem
        if self.equation is None or not with_equation:
            return stem
        return f"{stem}{' ' * bool(labels and stem != plain)}[{level_label(self.equation, labels)}]"


def _setting(name: str, values: tuple[str, ...], labels: Mapping[str, str]) -> str:
    """Return text such as "Age = 40" or "Sex: female vs male"."""
    if not name:
        return " vs ".join(column_label(value, labels) for value in values)
    texts = " vs ".join(Dummy(name, value, False).text(labels) for value in values)
    return f"{labels.get(name, name)}{': ' if ' vs ' in texts else ' = '}{texts}"


def column_label(column: str, labels: Mapping[str, str] | None) -> str:
    """Return a column's label, or one made from those of its factors and their levels."""
    if not labels or column in labels:
        return (labels or {}).get(column, column)
    parts = _JOIN.split(column)
    texts = [_part_label(part, labels) for part in parts]
    return column if texts == parts else " \N{MULTIPLICATION SIGN} ".join(texts)


def _part_label(part: str, labels: Mapping[str, str]) -> str:
    if (level := Dummy.of(part)) is None:
        return _first(labels, _spellings(part)) or part
    if (heading := level.heading(labels)) is not None:
        return f"{heading}: {level.text(labels)}"
    return _first(labels, level.keys()) or part


def level_label(equation: str, labels: Mapping[str, str] | None) -> str:
    labels = labels or {}
    return labels.get(equation) or "".join(labels.get(level, level) for level in _BETWEEN.split(equation))


def text_labels(labels: Mapping[Any, Any] | None) -> dict[str, str]:
    return {str(key): str(value) for key, value in (labels or {}).items()}


def checked_labels(
    labels: Mapping[Any, Any] | None, figures: Iterable[Coefficient], outcomes: set[str], others: set[str]
) -> dict[str, str]:
    """Return the labels as text, or refuse one that matches no figure, none of the `outcomes`' levels and no `others`.

    A factor's level may go by its bare name, unless an outcome has a level of that name.
    """
    texts, known = text_labels(labels), outcomes | others
    for figure in figures if texts else ():
        known |= figure.label_keys()
        for level in figure.levels():
            for name in {level.name, level.plain} - outcomes:
                known.add(name)
                if name in texts and _first(texts, level.keys()) is None:
                    texts[f"{level.factor}[{level.name}]"] = texts[name]
    for key in texts.keys() - known:
        raise ValueError(
            f"labels names {key!r}, which is no term, parameter, level or row of this table.{suggestion(key, known)} "
            "Correct it or leave it out."
        )
    return texts
