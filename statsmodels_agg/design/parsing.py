"""From the text of a formula, a term or a constraint to its parts. Nothing is evaluated here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import patsy

from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.syntax import mentions


@dataclass(frozen=True)
class RightSide:
    """Terms, each the codes of the expressions that it multiplies. The intercept is not among them."""

    terms: tuple[tuple[str, ...], ...]
    intercept: bool = True

    @classmethod
    def parse(cls, text: str) -> "RightSide":
        left, right = _sides(text)
        if left:
            raise ValueError(f"{text!r} must be a right-hand side, with no outcome.")
        return right

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(code for term in self.terms for code in term))


@dataclass(frozen=True)
class Formula:
    """A model's formula, with the right-hand side for its scale if it has one."""

    text: str
    outcome: str
    right: RightSide
    scale: RightSide | None = None

    @classmethod
    def parse(cls, text: str, scale: str | None = None) -> "Formula":
        left, right = _sides(text)
        if len(left) != 1 or len(left[0]) != 1:
            raise ValueError(f"The formula needs one outcome to the left of '~', as in 'y ~ x'; got {text!r}.")
        return cls(text, left[0][0], right, None if scale is None else RightSide.parse(scale))

    @property
    def codes(self) -> tuple[str, ...]:
        """The covariates' expressions."""
        return tuple(dict.fromkeys(self.right.codes + (self.scale.codes if self.scale else ())))

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that might be a column."""
        codes = (self.outcome, *self.codes)
        return tuple(
            dict.fromkeys(n for code in codes for n in ((code,) if code.isidentifier() else mentions(code)[0]))
        )


def term_key(name: str) -> frozenset[str]:
    """Return what identifies a term however it is spaced or its factors are ordered."""
    try:
        terms = RightSide.parse(name).terms
    except ValueError:
        terms = ()
    return frozenset(terms[0] if len(terms) == 1 else [name])


def _sides(text: str) -> tuple[tuple[tuple[str, ...], ...], RightSide]:
    if not isinstance(text, str):
        raise TypeError(f"A formula must be a string, not {type(text).__name__}.")
    return _cached_sides(text)


@lru_cache(256)
def _cached_sides(text: str) -> tuple[tuple[tuple[str, ...], ...], RightSide]:
    try:
        description = patsy.ModelDesc.from_formula(text)
    except patsy.PatsyError as error:
        raise ValueError(f"The formula cannot be read: {error}") from None
    left, right = (
        tuple(tuple(factor.code for factor in term.factors) for term in terms)
        for terms in (description.lhs_termlist, description.rhs_termlist)
    )
    return left, RightSide(tuple(term for term in right if term), () in right)


def linear_constraint(names: Sequence[str], constraint: Any) -> tuple[FloatArray, FloatArray]:
    """Return (R, q) for R params = q, from any form that statsmodels' `t_test` takes."""
    try:
        parsed = patsy.DesignInfo(list(names)).linear_constraint(constraint)
    except patsy.PatsyError as error:
        raise ValueError(f"The constraint cannot be read: {error}") from None
    return parsed.coefs, parsed.constants[:, 0]
