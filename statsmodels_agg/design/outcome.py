"""The outcome and its levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.design import Bracket, Coded, Factor, Value, to_coded
from statsmodels_agg.design.habits import COUNTS
from statsmodels_agg.design.printed import is_total
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing
from statsmodels_agg.families.laws import ROW_KINDS
from statsmodels_agg.limits import MAX_OUTCOME_LEVELS

_LONGEST_SCALE = 11


@dataclass(frozen=True)
class Outcome:
    """The outcome's name and levels.

    Attributes
    ----------
    levels : tuple
        Every level, in order, including declared ones with no rows; those are predicted at 0.
    observed : tuple
        The levels with rows. A model's codes are positions in this.
    ordered : bool
        Whether the order has a meaning.
    brackets : Factor or None
        What gives the limits of an outcome in ``binned()``. Its levels are then the `ROW_KINDS`.
    log : bool
        Whether those limits are logarithms, by ``log=True``.
    """

    name: str
    levels: tuple[Any, ...]
    observed: tuple[Any, ...]
    ordered: bool
    brackets: Factor | None = None
    log: bool = False

    @classmethod
    def of(cls, name: str, coded: Coded, totals: FloatArray, *, counted: bool = False) -> "Outcome":
        """Describe an outcome from `code_outcome` and the weight of each of its levels, `counted` by frequencies."""
        observed = tuple(coded.levels[i] for i in totals.nonzero()[0].tolist())
        if not coded.declared and _are_proportions(observed, counted):
            raise ValueError(
                f"The outcome {name!r} looks like a proportion, and each of its values would become a level. {COUNTS} "
                "If the values are the points of a scale, list them in levels=."
            )
        for level, total in zip(coded.levels, totals, strict=True) if counted and len(observed) > 2 else ():
            if isinstance(level, str) and is_total(level, total, totals.sum() - total):
                raise ValueError(
                    f"In {name!r}, the level {level!r} is the sum of the others. Leave its counts out, or rename it "
                    "if it is a real answer."
                )
        if len(observed) > MAX_OUTCOME_LEVELS:
            raise UnsupportedError(
                f"The outcome {name!r} has {len(observed):,} distinct values; the limit is {MAX_OUTCOME_LEVELS:,} "
                "levels. If it is continuous, group it first, for example with pandas.qcut."
            )
        return cls(name, coded.levels if coded.declared else observed, observed, coded.ordered)

    @property
    def title(self) -> str:
        """The name for a summary, without the options of ``counts()``."""
        return f"counts of {', '.join(map(label, self.levels))}" if self.name.startswith("counts(") else self.name

    @property
    def labels(self) -> tuple[str, ...]:
        """The observed levels as they appear in parameter names."""
        labels = tuple(label(level) for level in self.observed)
        return labels if len(set(labels)) == len(labels) else tuple(map(repr, self.observed))

    @property
    def notice(self) -> str:
        """A sentence on the declared levels with no rows, or ""."""
        if len(self.levels) == len(self.observed):
            return ""
        empty = [level for level in self.levels if level not in self.observed]
        return f"The level {listing(empty)} of {self.name!r} has no rows: it is dropped, and predicted at 0."

    def codes(self, coded: Coded) -> IntArray:
        return np.ascontiguousarray(coded.recoded(self.observed, self.name).codes, dtype=np.int32)

    def check(self, *, ordered: bool) -> None:
        """Refuse an outcome that a model cannot be fitted to."""
        if len(self.observed) < 2 and self.brackets is None:
            raise EstimationError(
                f"The outcome {self.name!r} has only one observed level, {listing(self.observed)}; a model needs at "
                "least two."
            )
        if ordered and not self.ordered:
            raise ValueError(
                f"The outcome {self.name!r} has no order. Give levels= with its values from lowest to highest "
                f"({listing(self.observed)}, in the right order), or make it an ordered categorical."
            )


def _are_proportions(values: tuple[Any, ...], counted: bool) -> bool:
    """Whether these lie from 0 to 1, unless they are a rescaled rating: a few even steps, in plain rows."""
    if not all(isinstance(value, Real) and 0 <= float(value) <= 1 for value in values) or set(values) <= {0, 1}:
        return False
    steps = np.diff(np.array(values, dtype=float))
    return counted or len(values) > _LONGEST_SCALE or (steps.size > 1 and bool(np.ptp(steps) > 0.1 * steps.min()))


def label(level: Any) -> str:
    """Write 2.0 as "2", so that a missing value, which turns integers into floats, renames nothing."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def code_outcome(value: Value, name: str, levels: Sequence[Any] | None) -> Coded:
    """Code the outcome's values on complete rows, in the user's `levels` if given."""
    if isinstance(value, Bracket) or (isinstance(value, np.ndarray) and value.ndim != 1):
        raise ValueError(f"The outcome {name!r} must be one column of levels.")
    coded = to_coded(value)
    if levels is not None:
        return replace(coded.recoded(checked_levels(levels), name), declared=True, ordered=True)
    if (
        coded.ordered
        and not coded.declared
        and np.inf in (abs(level) for level in coded.levels[:1] + coded.levels[-1:])
    ):
        raise ValueError(f"The outcome {name!r} has an infinite value.")
    if not coded.ordered and all(isinstance(level, Real) for level in coded.levels):
        return replace(coded.recoded(tuple(sorted(coded.levels)), name), ordered=True) if coded.declared else coded
    return coded


def code_brackets(bracket: Bracket) -> tuple[Coded, FloatArray]:
    """Return the kind of each complete row of an outcome in brackets, and its limits as two columns."""
    lo, hi = bracket.lo, bracket.hi
    kinds = (lo > -np.inf).view(np.int8) + (lo == hi).view(np.int8) + 2 * (hi == np.inf).view(np.int8)
    return Coded(kinds, ROW_KINDS), np.array([lo, hi]).T


def checked_levels(levels: Sequence[Any]) -> tuple[Any, ...]:
    if isinstance(levels, str | set | frozenset) or not np.iterable(levels):
        raise TypeError(f"levels must list the outcome's values in order, not {levels!r}.")
    index = pd.Index(list(levels))
    if index.has_duplicates or index.hasnans:
        raise ValueError(f"levels must be distinct and not missing; got {listing(index)}.")
    return tuple(index.tolist())
