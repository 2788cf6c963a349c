"""The design matrix of a right-hand side."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from math import prod
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import patsy

from statsmodels_agg._coded import CodedMatrix
from statsmodels_agg._keywords import suggestion
from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import dummies
from statsmodels_agg.design.empty_cells import EmptyCells, OccupiedCells, check_cells, redundant_columns
from statsmodels_agg.design.expression import Expression
from statsmodels_agg.design.factor import Factor
from statsmodels_agg.design.parsing import RightSide, term_key
from statsmodels_agg.design.values import Bracket, Coded, Value
from statsmodels_agg.errors import CollinearityError, listing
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
    """Named columns, each the product of its `recipes` entry; an empty recipe is the intercept.

    `omitted` names the columns that were left out because of the interactions' `empty` cells.
    """

    factors: Mapping[str, Factor]
    terms: tuple[DesignTerm, ...]
    columns: tuple[str, ...]
    recipes: tuple[tuple[Ingredient, ...], ...]
    empty: tuple[EmptyCells, ...] = ()
    omitted: tuple[str, ...] = ()

    @classmethod
    def build(cls, right: RightSide, factors: Mapping[str, Factor], *, cuts: bool) -> "Design":
        """Code the terms as patsy does. With `cuts`, code them beside an intercept and then leave it out."""
        check_parameters(sum(_least_width(term, factors) for term in right.terms))
        return cls._coded(right, factors, cuts)

    @classmethod
    def estimable(cls, right: RightSide, factors: Mapping[str, Factor], *, cuts: bool) -> "Design":
        """Return `build` without the columns that empty cells make redundant."""
        known = {frozenset(term): cells for factor in factors.values() for term, cells in factor.cells.items()}
        levels = {code: factor.levels for code, factor in factors.items()} if known else {}
        found = {term: cells for term in right.terms if known and (cells := _cells_of(term, known))}
        tables = {term: table for term, cells in found.items() if (table := EmptyCells.of(cells, levels))}
        if not tables:
            return cls.build(right, factors, cuts=cuts)
        check_cells(sum(table.empty.size for table in tables.values()), RightSide(tuple(tables)).codes)
        check_parameters(max(int((~table.empty).sum()) >> len(table.dummies) for table in tables.values()) - 1)
        check_parameters(sum(_least_width(term, factors) for term in right.terms if term not in tables))
        design = cls._coded(right, factors, cuts)
        keep = np.ones(len(design.columns), dtype=bool)
        for term in sorted(design.terms, key=lambda term: len(term.codes)):
            if term.codes in tables:
                keep[design._redundant(term, tables[term.codes], keep, cuts)] = False
        return replace(
            design._keeping(keep),
            empty=tuple({frozenset(table.codes): table for table in tables.values()}.values()),
            omitted=tuple(itertools.compress(design.columns, ~keep)),
        )

    def without(self, terms: Collection[tuple[str, ...]]) -> "Design":
        """Leave out some terms. The others keep the coding that they had beside those."""
        keep = np.ones(len(self.columns), dtype=bool)
        keep[[j for term in self.terms if term.codes in terms for j in term.columns]] = False
        return self._keeping(keep)

    def _keeping(self, keep: BoolArray) -> "Design":
        ends = np.append(0, np.cumsum(keep)).tolist()
        terms = [term._replace(columns=range(ends[term.columns.start], ends[term.columns.stop])) for term in self.terms]
        return replace(
            self,
            terms=tuple(term for term in terms if term.columns),
            columns=tuple(itertools.compress(self.columns, keep)),
            recipes=tuple(itertools.compress(self.recipes, keep)),
        )

    def _redundant(self, term: DesignTerm, table: EmptyCells, keep: BoolArray, cuts: bool) -> list[int]:
        """Return a term's columns that, on its occupied cells, are combinations of earlier ones or of lower terms."""
        values, discrete = table.occupied_values(), set(table.codes)
        n_cells = int((~table.empty).sum())
        lower = [j for other in self.terms if set(other.codes) < set(term.codes) for j in other.columns if keep[j]]
        # Columns can stand in for each other only if they multiply the same continuous ones.
        alike: dict[frozenset[Any], dict[int, FloatArray]] = {frozenset(): {-1: np.ones(n_cells)} if cuts else {}}
        redundant = []
        for j in [*lower, *term.columns]:
            column = np.ones(n_cells)
            for code, choice in self.recipes[j]:
                column *= _ingredient(values[code], choice) if code in discrete else 1.0
            if column.any():
                rest = [(code, choice) for code, choice in self.recipes[j] if code not in discrete]
                group = alike.setdefault(frozenset((code, np.asarray(c).tobytes()) for code, c in rest), {})
                group[j] = column
                check_parameters(len(group) // 2)
            else:
                redundant.append(j)
        for group in alike.values():
            if group and next(reversed(group)) in term.columns:
                redundant += itertools.compress(group, redundant_columns(np.array(list(group.values())).T))
        return [j for j in redundant if j in term.columns]

    @classmethod
    def _coded(cls, right: RightSide, factors: Mapping[str, Factor], cuts: bool) -> "Design":
        used = {code: factors[code] for code in right.codes}
        terms, names, choices = _coding(right.terms, cuts or right.intercept, cuts, tuple(map(_Stub.of, used.values())))
        recipes = tuple(
            tuple((code, j if k is None else used[code].contrasts[k].matrix[:, j]) for code, k, j in choice)
            for choice in choices
        )
        return cls(used, terms, names, recipes)

    @classmethod
    def from_columns(cls, names: Sequence[str]) -> "Design":
        """Describe a ready matrix: each column is a variable and a term."""
        factors = {name: Factor(Expression.column(name)) for name in names}
        terms = tuple(DesignTerm(name, (name,), range(j, j + 1)) for j, name in enumerate(names))
        return cls(factors, terms, tuple(names), tuple(((name, 0),) for name in names))

    @classmethod
    def joined(cls, designs: Sequence["Design"]) -> "Design":
        """Return the columns of several designs side by side. Only their matrix means anything: it has no terms."""
        factors = {code: factor for design in designs for code, factor in design.factors.items()}
        return cls(factors, (), sum((d.columns for d in designs), ()), sum((d.recipes for d in designs), ()))

    def assemble(self, values: Mapping[str, Value], n_rows: int) -> FloatArray:
        """Return the Fortran-ordered matrix from the factors' conformed values, none of them a `Bracket`."""
        width = len(self.columns)
        self._check_size(n_rows, width)
        if self._is_coded(n_rows):
            return np.asarray(self.compact(values, n_rows))
        matrix = np.empty((n_rows, width), order="F")

        def fill(j: int) -> None:
            parts = [_ingredient(values[code], choice) for code, choice in self.recipes[j]]
            matrix[:, j] = parts[0] if parts else 1.0
            with np.errstate(invalid="ignore", over="ignore"):
                for part in parts[1:]:
                    matrix[:, j] *= part

        list(ordered_map(fill, range(width)) if n_rows > _THREADED_ROWS else map(fill, range(width)))
        return matrix

    @cached_property
    def _dummy_codings(self) -> list[dummies.DummyCoding]:
        return dummies.dummy_codings(self.recipes) if len(self.columns) >= dummies.FEWEST_DUMMIES else []

    @cached_property
    def _undummied(self) -> tuple[IntArray, "Design"]:
        """The positions and the design of the columns that are in none of the `_dummy_codings`."""
        kept = np.delete(np.arange(len(self.columns)), np.concatenate([own.columns for own in self._dummy_codings]))
        names, recipes = tuple(self.columns[j] for j in kept), tuple(self.recipes[j] for j in kept)
        return kept, Design(self.factors, (), names, recipes)

    @property
    def stored_width(self) -> int:
        """The numbers that a row takes in `compact`, if there are many rows."""
        return len(self.columns) - sum(own.columns.size - 1 for own in self._dummy_codings)

    def _check_size(self, n_rows: int, stored_width: int) -> None:
        what = f"A design of {n_rows:,} rows and {len(self.columns):,} columns"
        check_memory(8 * n_rows * stored_width, what, "Fit it from a file.")

    def _is_coded(self, n_rows: int) -> bool:
        return n_rows * len(self.columns) >= dummies.FEWEST_CELLS and bool(self._dummy_codings)

    def compact(self, values: Mapping[str, Value], n_rows: int) -> FloatArray:
        """Return `assemble`, or a `CodedMatrix` in its place if it would hold many dummies."""
        if not self._is_coded(n_rows):
            return self.assemble(values, n_rows)
        self._check_size(n_rows, self.stored_width)
        coded = tuple(
            own.dummies(values, [_ingredient(values[code], choice) for code, choice in own.numbers], n_rows)
            for own in self._dummy_codings
        )
        positions, rest = self._undummied
        return CodedMatrix(rest.assemble(values, n_rows), positions, coded, len(self.columns)).as_array()

    def in_empty_cells(self, values: Mapping[str, Value], varied: Collection[str] = ()) -> Any:
        """Flag the rows whose prediction, or derivative in the `varied` factors, the data do not determine."""
        return reduce(or_, (table.holds(values, varied) for table in self.empty), np.bool_(False))

    @property
    def notice(self) -> str:
        """Sentences on the empty cells, or ""."""
        if not self.empty:
            return ""
        omitted = f"That leaves no estimate of {listing(self.omitted)}. " if self.omitted else ""
        cells = " ".join(table.describe() for table in self.empty)
        return f"The interaction {cells} {omitted}Predictions for an empty cell are NaN."

    def factor_terms(self, fewest: int, which: Callable[[Iterable[bool]], bool] = all) -> list[DesignTerm]:
        """Return the terms with at least so many columns, of whose factors `all` or `any` are categorical."""
        wide = (term for term in self.terms if len(term.columns) >= fewest)
        return [term for term in wide if which(self.factors[code].kind == "categorical" for code in term.codes)]

    def check_terms(self, right: RightSide) -> None:
        """Refuse a term that has no column because a factor has one level in the rows used, or that never holds."""
        present = {frozenset(term.codes) for term in self.terms}
        for term in right.terms:
            for factor in (self.factors[code] for code in term):
                never = len(factor.levels) == 1 and factor.levels[0] is False
                if never or (frozenset(term) not in present and (len(factor.levels) == 1 or not factor.width)):
                    raise CollinearityError(
                        f"The term {':'.join(term)!r} has no effect to estimate, because {factor.code!r} is "
                        f"constant in the rows used: it is always {listing(factor.levels) or 'empty'}. Remove it, or "
                        "check its condition, the subset and the missing values."
                    )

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


def _least_width(term: tuple[str, ...], factors: Mapping[str, Factor]) -> int:
    return prod(max(factors[code].width, len(factors[code].levels) - 1) for code in term)


def _cells_of(term: tuple[str, ...], known: Mapping[frozenset[str], OccupiedCells]) -> OccupiedCells | None:
    """Return a term's cells from its own record or, in a summary built for more terms, from a larger one's."""
    if len(term) < 2:
        return None
    cells = known.get(frozenset(term)) or next((cells for codes, cells in known.items() if codes > set(term)), None)
    return cells and cells.over(code for code in term if code in cells.codes)


def _ingredient(value: Value, choice: int | FloatArray) -> FloatArray:
    assert not isinstance(value, Bracket)
    if isinstance(value, Coded):
        return np.append(choice, np.nan).take(value.codes, mode="wrap")
    return value if value.ndim == 1 else value[:, int(choice)]


#: An `Ingredient` by position: the factor's code, which of its `contrasts` (None if it is numeric), and the column.
_Choice = tuple[str, int | None, int]


@dataclass(frozen=True)
class _Stub:
    """Shows patsy one row of a factor of this shape, and serves as its own contrast."""

    code: str
    width: int
    n_levels: int | None
    suffixes: tuple[tuple[str, ...], ...]

    origin = None

    def __hash__(self) -> int:
        """Leave out the suffixes, which may be thousands."""
        return hash((self.code, self.n_levels))

    @classmethod
    def of(cls, factor: Factor) -> "_Stub":
        n_levels = len(factor.levels) if factor.kind == "categorical" else None
        return cls(factor.code, factor.width, n_levels, tuple(contrast.suffixes for contrast in factor.contrasts))

    def name(self) -> str:
        return self.code

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if self.n_levels is None:
            return np.zeros((1, self.width))
        return patsy.builtins.C([0], self, levels=range(self.n_levels))

    @cached_property
    def _contrasts(self) -> list[patsy.ContrastMatrix]:
        blanks = (np.broadcast_to(0.0, (self.n_levels or 0, len(own))) for own in self.suffixes)
        return [patsy.ContrastMatrix(blank, list(own)) for blank, own in zip(blanks, self.suffixes, strict=True)]

    def code_without_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return self._contrasts[0]

    def code_with_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return self._contrasts[1]

    def choices(self, contrast: patsy.ContrastMatrix | None) -> list[_Choice]:
        k = None if contrast is None else self._contrasts.index(contrast)
        return [(self.code, k, j) for j in range(self.width if k is None else len(self.suffixes[k]))]


@lru_cache(32)
def _coding(
    formula_terms: tuple[tuple[str, ...], ...], intercept: bool, cuts: bool, factors: tuple[_Stub, ...]
) -> tuple[tuple[DesignTerm, ...], tuple[str, ...], tuple[tuple[_Choice, ...], ...]]:
    """Ask patsy for the terms, the columns' names and their recipes, which takes it as long as a small fit."""
    stubs = {stub.code: stub for stub in factors}
    listed = [patsy.INTERCEPT] * intercept + [patsy.Term([stubs[code] for code in term]) for term in formula_terms]
    (info,) = patsy.design_matrix_builders([listed], lambda: iter([{}]), patsy.EvalEnvironment([]))
    terms: list[DesignTerm] = []
    recipes: list[tuple[_Choice, ...]] = []
    for term, subterms in itertools.islice(info.term_codings.items(), int(cuts), None):
        first = len(recipes)
        for subterm in subterms:
            choices = [stub.choices(subterm.contrast_matrices.get(stub)) for stub in subterm.factors]
            recipes += [combination[::-1] for combination in itertools.product(*choices[::-1])]
        if len(recipes) > first:
            terms.append(DesignTerm(term.name(), tuple(stub.code for stub in term.factors), range(first, len(recipes))))
    return tuple(terms), tuple(info.column_names[int(cuts) :]), tuple(recipes)
