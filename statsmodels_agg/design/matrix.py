"""The design matrix of a right-hand side."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import patsy

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design.expression import Expression
from statsmodels_agg.design.factor import Contrast, Factor
from statsmodels_agg.design.parsing import RightSide, term_key
from statsmodels_agg.design.values import Bracket, Coded, Value
from statsmodels_agg.errors import listing
from statsmodels_agg.limits import check_memory, check_parameters

_THREADED_ROWS = 100_000

#: One factor's share in a column: its code, and a column number (numeric) or a value per level (categorical).
Ingredient = tuple[str, int | FloatArray]


class DesignTerm(NamedTuple):
    """A formula term, the codes of its factors (none for the intercept) and its columns."""

    name: str
    codes: tuple[str, ...]
    columns: range


@dataclass(frozen=True, eq=False)
class Design:
    """Named columns, each the product of its `recipes` entry; an empty recipe is the intercept."""

    factors: Mapping[str, Factor]
    terms: tuple[DesignTerm, ...]
    columns: tuple[str, ...]
    recipes: tuple[tuple[Ingredient, ...], ...]

    @classmethod
    def build(cls, right: RightSide, factors: Mapping[str, Factor], *, cuts: bool) -> "Design":
        """Code the terms as patsy does. With `cuts`, code them beside an intercept and then leave it out."""
        used = {code: factors[code] for code in right.codes}
        for term in right.terms:
            check_parameters(prod(max(used[code].width, len(used[code].levels) - 1) for code in term))
        stubs = {code: _Stub(factor) for code, factor in used.items()}
        listed = [patsy.INTERCEPT] * (cuts or right.intercept)
        listed += [patsy.Term([stubs[code] for code in term]) for term in right.terms]
        (info,) = patsy.design_matrix_builders([listed], lambda: iter([{}]), patsy.EvalEnvironment([]))
        terms: list[DesignTerm] = []
        recipes: list[tuple[Ingredient, ...]] = []
        for term, subterms in itertools.islice(info.term_codings.items(), int(cuts), None):
            first = len(recipes)
            for subterm in subterms:
                choices = [stub.ingredients(subterm.contrast_matrices.get(stub)) for stub in subterm.factors]
                recipes += [combination[::-1] for combination in itertools.product(*choices[::-1])]
            if len(recipes) > first:
                codes = tuple(stub.name() for stub in term.factors)
                terms.append(DesignTerm(term.name(), codes, range(first, len(recipes))))
        return cls(used, tuple(terms), tuple(info.column_names[int(cuts) :]), tuple(recipes))

    @classmethod
    def from_columns(cls, names: Sequence[str]) -> "Design":
        """Describe a ready matrix: each column is a variable and a term."""
        factors = {name: Factor(Expression.column(name)) for name in names}
        terms = tuple(DesignTerm(name, (name,), range(j, j + 1)) for j, name in enumerate(names))
        return cls(factors, terms, tuple(names), tuple(((name, 0),) for name in names))

    def assemble(self, values: Mapping[str, Value], n_rows: int) -> FloatArray:
        """Return the Fortran-ordered matrix from the factors' conformed values, none of them a `Bracket`."""
        width = len(self.columns)
        check_memory(8 * n_rows * width, f"A design of {n_rows:,} rows and {width:,} columns", "Fit it from a file.")
        matrix = np.empty((n_rows, width), order="F")

        def fill(j: int) -> None:
            parts = [_ingredient(values[code], choice) for code, choice in self.recipes[j]]
            matrix[:, j] = parts[0] if parts else 1.0
            with np.errstate(invalid="ignore", over="ignore"):
                for part in parts[1:]:
                    matrix[:, j] *= part

        list(ordered_map(fill, range(width)) if n_rows > _THREADED_ROWS else map(fill, range(width)))
        return matrix

    def select(self, names: str | Iterable[str], option: str) -> BoolArray:
        """Return the mask of the columns of these terms. A single column may also be named."""
        mask = np.zeros(len(self.columns), dtype=bool)
        for name in [names] if isinstance(names, str) else names:
            mask[self._columns_of(str(name), option)] = True
        return mask

    def _columns_of(self, name: str, option: str) -> list[int]:
        if name in self.columns:
            return [self.columns.index(name)]
        key = term_key(name)
        for term in self.terms:
            if name == term.name or key == frozenset(term.codes):
                return list(term.columns)
        names = [term.name for term in self.terms]
        raise ValueError(
            f"{option} names {name!r}, which is not a term of the model.{suggestion(name, names)} "
            f"The terms are {listing(names, 20)}."
        )


def _ingredient(value: Value, choice: int | FloatArray) -> FloatArray:
    assert not isinstance(value, Bracket)
    if isinstance(value, Coded):
        return np.append(choice, np.nan).take(value.codes, mode="wrap")
    return value if value.ndim == 1 else value[:, int(choice)]


class _Stub:
    """Shows patsy one row of a learnt factor, and serves as its own contrast."""

    origin = None

    def __init__(self, factor: Factor) -> None:
        self.factor = factor

    def name(self) -> str:
        return self.factor.code

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if self.factor.kind == "categorical":
            return patsy.builtins.C([0], self, levels=range(len(self.factor.levels)))
        return np.zeros((1, self.factor.width))

    def code_without_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return self._for_patsy(self.factor.contrasts[0])

    def code_with_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return self._for_patsy(self.factor.contrasts[1])

    @staticmethod
    def _for_patsy(contrast: Contrast) -> patsy.ContrastMatrix:
        return patsy.ContrastMatrix(contrast.matrix, list(contrast.suffixes))

    def ingredients(self, contrast: patsy.ContrastMatrix | None) -> list[Ingredient]:
        return [
            (self.name(), choice) for choice in (range(self.factor.width) if contrast is None else contrast.matrix.T)
        ]
