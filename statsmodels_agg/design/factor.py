"""An expression together with what the data have shown about it."""

import datetime
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import patsy
from patsy.contrasts import code_contrast_matrix

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.empty_cells import OccupiedCells
from statsmodels_agg.design.expression import Expression, Frame
from statsmodels_agg.design.values import MAX_NUMERAL_LEVELS, NUMERAL, Bracket, Coded, Value, to_coded
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.limits import MAX_FACTOR_LEVELS

_TIMES = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64 | pd.Period
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
DATE_TEXT = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.]) ?\d\d?\3 ?\d{4}|\d\d?/\d\d?/\d\d|[0-3]\d([-.])[0-3]\d\4\d\d"
    rf"|\d\d?[-/. ]*([^\W\d]{{3,9}}[-/. ]*\d\d|{_MONTH}[-/. ]*)\d\d|([A-Za-z]+, )?{_MONTH} \d\d?,? \d{{4}})([ T]\d.*)?"
)


@dataclass(frozen=True, eq=False)
class Contrast:
    """A row per level and a column per suffix of a column name."""

    matrix: FloatArray
    suffixes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Factor:
    """A learnt expression.

    Attributes
    ----------
    width : int
        The number of columns of a numeric factor.
    levels : tuple
        The levels of a categorical factor that have rows.
    contrasts : tuple of Contrast
        A categorical factor's coding beside a constant, then its coding without one.
    cells : dict
        The occupied cells of each interaction that starts with this factor, by the term's codes.
    """

    expression: Expression
    kind: Literal["numeric", "categorical", "bracket"] = "numeric"
    width: int = 1
    levels: tuple[Any, ...] = ()
    contrasts: tuple[Contrast, ...] = ()
    cells: Mapping[tuple[str, ...], OccupiedCells] = field(default_factory=dict)

    @classmethod
    def of(cls, expression: Expression, value: Value, counts: FloatArray | None = None) -> "Factor":
        """Describe an expression from its value on all the rows used, or from the `counts` of its levels there."""
        if isinstance(value, Coded):
            counts = value.counts() if counts is None else counts
            levels = tuple(level for level, count in zip(value.levels, counts, strict=True) if count)
            if not value.declared and not expression.code.startswith("C("):
                _refuse_dates(expression.code, levels)
                _refuse_numerals(expression.code, levels)
            return cls.categorical(expression, levels, _by_label(value, levels, expression.code))
        if isinstance(value, Bracket):
            return cls(expression, "bracket")
        return cls(expression, width=1 if value.ndim == 1 else value.shape[1])

    @classmethod
    def categorical(cls, expression: Expression, levels: tuple[Any, ...], contrast: Any = None) -> "Factor":
        if len(levels) > MAX_FACTOR_LEVELS:
            raise UnsupportedError(
                f"{expression.code!r} would be a factor with {len(levels):,} levels ({listing(levels[:3])}, ...); the "
                f"limit is {MAX_FACTOR_LEVELS:,}. If it holds numbers, convert it; absorb an id, as in 'y ~ x | id'."
            )
        if not (contrast is None or _is_contrast(contrast)):
            raise ValueError(
                f"{expression.code!r}: the second argument of C() is a contrast. Choose the reference level with "
                "C(g, Treatment('b')), and write an interaction as C(a):C(b)."
            )
        try:
            codings = [code_contrast_matrix(full, levels, contrast, default=patsy.Treatment) for full in (False, True)]
        except patsy.PatsyError as error:
            raise ValueError(f"{expression.code!r}: {error}. Its levels are {listing(levels)}.") from None
        if len(codings[0].matrix) != len(levels):
            raise ValueError(f"The contrast of {expression.code!r} needs a row for each of {listing(levels)}.")
        contrasts = tuple(Contrast(np.asarray(c.matrix, dtype=float), tuple(c.column_suffixes)) for c in codings)
        return cls(expression, "categorical", 1, levels, contrasts)

    @property
    def code(self) -> str:
        return self.expression.code

    def evaluate(self, frame: Frame) -> Value:
        return self.conform(self.expression.evaluate(frame))

    def conform(self, value: Value) -> Value:
        """Express a value in this factor's levels, or say how it differs from the data that were fitted."""
        if self.kind == "categorical":
            return to_coded(value).recoded(self.levels, self.code)
        if isinstance(value, Coded):
            if not all(isinstance(level, int | float) for level in value.levels):
                raise ValueError(f"{self.code!r} must be numeric, but has the values {listing(value.levels, 3)}.")
            return np.array([*value.levels, np.nan], dtype=float)[value.codes]
        return value


def with_cells(factors: Mapping[str, Factor], cells: Mapping[tuple[str, ...], OccupiedCells]) -> dict[str, Factor]:
    own: dict[str, dict[tuple[str, ...], OccupiedCells]] = {}
    for term, found in cells.items():
        own.setdefault(term[0], {})[term] = found
    return {code: replace(factor, cells=own[code]) if code in own else factor for code, factor in factors.items()}


def interaction_cells(
    terms: Iterable[tuple[str, ...]], values: Mapping[str, Value]
) -> dict[tuple[str, ...], OccupiedCells]:
    return {term: OccupiedCells.of(term, values) for term in terms if len(term) > 1}


def joint_cells(a: Mapping[Any, OccupiedCells], b: Mapping[Any, OccupiedCells]) -> dict[Any, OccupiedCells]:
    """Return the cells of two sets of rows together. A term that either has no record of gets none."""
    return {term: cells + b[term] for term, cells in a.items() if term in b}


def _is_contrast(given: Any) -> bool:
    known = callable(given) or isinstance(given, patsy.ContrastMatrix) or hasattr(given, "code_with_intercept")
    return known or np.ndim(given) == 2


def _refuse_dates(code: str, levels: tuple[Any, ...]) -> None:
    if levels and all(isinstance(x, _TIMES) or (isinstance(x, str) and DATE_TEXT.fullmatch(x)) for x in levels):
        dates = f"pd.to_datetime({code})" if isinstance(levels[0], str) else code
        number = (
            f"{code}.dt.days"
            if isinstance(levels[0], datetime.timedelta)
            else f"{dates}.dt.year or I(({dates} - pd.Timestamp('2020')).dt.days)"
        )
        raise ValueError(
            f"{code!r} holds dates or times. Make it a number, such as {number}, or write C({code}) for a dummy for "
            "each value."
        )


def _refuse_numerals(code: str, levels: tuple[Any, ...]) -> None:
    """Refuse numbers that a few words or their format have made text. Plain digits alone may well be codes."""
    texts = list(map(str, levels)) if len(levels) > MAX_NUMERAL_LEVELS else []
    words = [text for text in texts if not NUMERAL.fullmatch(text)]
    odd = words or [text for text in texts if not text.isdigit()]
    if odd and len(texts) - len(words) > max(MAX_NUMERAL_LEVELS, 4 * len(words)):
        raise ValueError(
            f"{code!r} looks numeric, but is text such as {listing(odd, 3)}, so it would be a factor with "
            f"{len(levels):,} levels. Convert it, as with pandas.to_numeric, or write C({code}) to keep it so."
        )


def _by_label(value: Coded, levels: tuple[Any, ...], code: str) -> Any:
    """Return the contrast with its reference named, since a position in patsy counts the levels with no rows too."""
    contrast = value.contrast
    option = "reference" if isinstance(contrast, patsy.Treatment) else "omit" if isinstance(contrast, patsy.Sum) else ""
    if not option or len(levels) == len(value.levels) or (level := getattr(contrast, option)) is None:
        return contrast
    if level not in value.levels and isinstance(level, int) and -len(value.levels) <= level < len(value.levels):
        level = value.levels[level]
    if level in value.levels and level not in levels:
        raise ValueError(f"The reference level of {code!r}, {level!r}, has no rows. Choose one of {listing(levels)}.")
    return type(contrast)(level)
