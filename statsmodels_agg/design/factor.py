"""An expression together with what the data have shown about it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import patsy
from patsy.contrasts import code_contrast_matrix

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.expression import Expression, Frame
from statsmodels_agg.design.values import Bracket, Coded, Value, to_coded
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.limits import MAX_FACTOR_LEVELS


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
    """

    expression: Expression
    kind: Literal["numeric", "categorical", "bracket"] = "numeric"
    width: int = 1
    levels: tuple[Any, ...] = ()
    contrasts: tuple[Contrast, ...] = ()

    @classmethod
    def of(cls, expression: Expression, value: Value) -> "Factor":
        """Describe an expression from its value on all the rows used."""
        if isinstance(value, Coded):
            levels = tuple(level for level, count in zip(value.levels, value.counts(), strict=True) if count)
            return cls.categorical(expression, levels, value.contrast)
        if isinstance(value, Bracket):
            return cls(expression, "bracket")
        return cls(expression, width=1 if value.ndim == 1 else value.shape[1])

    @classmethod
    def categorical(cls, expression: Expression, levels: tuple[Any, ...], contrast: Any = None) -> "Factor":
        if len(levels) > MAX_FACTOR_LEVELS:
            raise UnsupportedError(
                f"{expression.code!r} would be a factor with {len(levels):,} levels ({listing(levels[:3])}, ...); the "
                f"limit is {MAX_FACTOR_LEVELS:,}. If it holds numbers, convert it; if it is an id, leave it out."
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
