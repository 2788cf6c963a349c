"""The ``binned()`` terms that are refused before any density is estimated."""

from collections.abc import Callable, Mapping
from itertools import combinations, product

import numpy as np

from statsmodels_agg._groups import constant_within
from statsmodels_agg._typing import BoolArray
from statsmodels_agg.design import Bracket, Coded, Value
from statsmodels_agg.design.binned import check_limits, labels_read
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.errors import CollinearityError, UnsupportedError
from statsmodels_agg.kinds.brackets.within import all_exact, brackets_in

#: So many leading rows nearly always show that two variables differ.
_GLANCE = 200


def check_terms(schema: Schema, values: Mapping[str, Value], first: Callable[[BoolArray], str]) -> None:
    """Refuse brackets that are malformed, in the scale, or in the model twice; `first` names a flagged row."""
    varying = {}
    for code, bracket in brackets_in(values).items():
        check_limits(code, bracket, first)
        if schema.scale is not None and code in schema.scale.factors:
            raise UnsupportedError(
                f"scale= cannot hold {code!r}: the scale's covariates must be known exactly. Use the brackets as a "
                "factor there."
            )
        if labels_read(code) and all_exact(bracket):
            raise ValueError(
                f"{code!r} needs a column of printed labels or pandas intervals, or two limits, as in binned(lo, hi). "
                "This one holds plain numbers."
            )
        if not all_exact(bracket) and (bracket.lo != bracket.lo[0]).any():
            varying[code] = bracket
    for (code, bracket), (other, second) in combinations(varying.items(), 2):
        if _in_step(bracket, second, slice(_GLANCE)) and _in_step(bracket, second, slice(None)):
            raise CollinearityError(
                f"{code!r} and {other!r} put the rows in the same order, so the brackets cannot tell their effects "
                "apart. For a curved effect, transform the limits of one term, or use the brackets as a factor."
            )
    alone = [term.codes[0] for term in schema.design.terms if len(term.codes) == 1]
    for code, other in product(alone, alone):
        if code in varying and isinstance(factor := values[other], Coded) and _determines(factor, varying[code]):
            raise CollinearityError(
                f"{code!r} is collinear with {other!r}, each of whose levels lies in one bracket. Remove one of them."
            )


def _in_step(first: Bracket, second: Bracket, rows: slice) -> bool:
    """Whether the lower limits of one rise, or fall, exactly where those of the other rise."""
    order = np.argsort(first.lo[rows])
    ours, theirs = first.lo[rows][order], second.lo[rows][order]
    rises, falls = theirs[1:] > theirs[:-1], theirs[1:] < theirs[:-1]
    return not (rises.any() and falls.any()) and np.array_equal(ours[1:] > ours[:-1], rises | falls)


def _determines(factor: Coded, bracket: Bracket) -> bool:
    """Whether all the rows of each level have the same bracket."""
    return constant_within(factor.codes, bracket.lo) and constant_within(factor.codes, bracket.hi)
