"""A table with a column of counts for each level of the outcome. It becomes a row for each cell that is not zero."""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design import Coded, Expression, Formula
from statsmodels_agg.design.frames import standard_column
from statsmodels_agg.design.marks import check_marks, read_counts
from statsmodels_agg.design.mask import RowMask, Sample
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.syntax import function_of, tree
from statsmodels_agg.design.trust import restricted
from statsmodels_agg.design.values import counts_as_numbers
from statsmodels_agg.errors import listing


@dataclass(frozen=True, eq=False)
class CountTable:
    """The counts of all the rows of a table, with a column for each of the `levels`. An empty cell is NaN.

    `name` is the formula's left side, or None for a matrix. `marks` has the distinct cells of each column of text.
    `hidden` flags, for a level such as ``a + b``, the rows in which it took an empty cell for zero.
    """

    levels: tuple[Any, ...]
    counts: FloatArray
    name: str | None = None
    marks: Mapping[Any, Iterable[Any]] = field(default_factory=dict)
    hidden: Mapping[Any, BoolArray] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[Any, Any], name: str | None = None, zero: str | None = None) -> "CountTable":
        counts = np.column_stack([read_counts(*item, zero) for item in columns.items()])
        marks = {level: pd.unique(column) for level, column in columns.items() if not counts_as_numbers(column)}
        return cls(tuple(columns), counts, name, marks)

    @classmethod
    def of_formula(
        cls, formula: Formula, variables: Mapping[str, Any], namespace: Mapping[str, Any], names: Iterable[Any]
    ) -> tuple["CountTable", list[Expression]]:
        """Evaluate ``counts(...)`` on the columns that it reads, among `names`. Also return its expressions."""
        assert formula.counts is not None
        expressions = [Expression.parse(code, namespace, {*names, *variables}) for code in formula.counts.codes]
        for expression in expressions:
            if expression.passes:
                raise ValueError(f"The count {expression.code!r} cannot use a stateful transform.")
        columns, hidden, zero = {}, {}, formula.counts.zero
        for e in expressions:
            # Python would join "12" and "3", and make the sum of 12 and an empty cell as empty as a small count.
            read = {name: read_counts(name, variables[name], zero) for name in _operands(e.code) if name in variables}
            filled = {n: pd.Series(np.where(np.isnan(x), 0.0, x), variables[n].index) for n, x in read.items()}
            columns[_level(e.code)] = (
                variables[e.variables[0]] if e.is_plain else pd.Series(e.result({**variables, **filled}))
            )
            if read:
                hidden[e.code] = np.logical_or.reduce([np.isnan(x) for x in read.values()])
        if len(columns) < len(expressions):
            raise ValueError(f"{formula.outcome} names one column twice.")
        return replace(cls.of(columns, formula.outcome, zero), hidden=hidden), expressions

    @classmethod
    def of_matrix(cls, matrix: Any) -> "CountTable":
        """Read a two-dimensional `endog`. The levels are a frame's column names, or else 0, 1, 2, ..."""
        frame = pd.DataFrame(matrix)
        if frame.columns.has_duplicates:
            raise ValueError("The columns of counts in endog must have different names.")
        return cls.of({level: standard_column(column) for level, column in frame.items()})

    def totals(self, empty: float = 1.0) -> FloatArray:
        """Return the observations in each row. By default an `empty` cell counts as one, enough to list its row."""
        return np.nan_to_num(self.counts, nan=empty, posinf=1.0).clip(0).sum(axis=1)

    def cells(self, mask: RowMask, request: Request, missing: list[tuple[str, Any]]) -> tuple[Sample, Coded]:
        """Return the cells of the complete rows as a sample with frequency weights, and the level of each."""
        request.refuse("freq_weights", because="the columns of counts already say how many each row stands for")
        for name, marks in self.marks.items():
            check_marks(name, marks, request.suppressed_range)
        if request.suppressed_range == (0, 0) and (empty := np.isnan(self.counts)).any():
            return replace(self, counts=np.where(empty, 0.0, self.counts)).cells(mask, request, missing)
        complete = np.logical_and.reduce([np.ones(len(mask), dtype=bool), *(~flags for _, flags in missing)])
        for code, flags in self.hidden.items() if request.suppressed_range != (0, 0) else ():
            if (unknown := mask.take(flags) & complete).any():
                raise ValueError(
                    f"The count {code!r} needs a cell that is empty or withheld in {mask.first(unknown)}, and a cell's "
                    "range does not hold for it. Keep the columns apart, or give that cell a value there, as in "
                    "n - cases.fillna(2). If an empty cell means nobody, write suppressed=(0, 0)."
                )
        counts = mask.take(self.counts)
        if (bad := np.isinf(counts) | (counts < 0)).any():
            name, place = self.levels[np.argwhere(bad)[0, 1]], mask.first(np.asarray(bad.any(axis=1)))
            raise ValueError(f"The count of {name!r} is negative or infinite in {place}.")
        _check_shares(counts, self.levels)
        _check_thousands(counts[counts > 0], self.levels)
        totals = pd.Series(self.totals(), mask.table.index, name=self.name)
        rows = Sample.of(mask, replace(request, freq_weights=totals), missing)
        vacant = complete & ~counts.any(axis=1)
        rows = replace(rows, vacant=mask.narrowed(vacant).kept) if vacant.any() else rows
        counts = rows.mask.take(self.counts)
        row, level = np.nonzero(counts)
        keep = row if rows.keep is None else rows.keep[row]
        sample = replace(
            rows.narrowed(row), keep=keep, freq_weights=counts[row, level], wide=True, counted_by=self.name
        )
        sample = sample.filled(request, lambda cell: f"The count of {self.levels[level[cell]]!r}")
        return sample, Coded(level.astype(np.int32), self.levels, declared=True, ordered=True)


def _check_shares(counts: FloatArray, levels: tuple[Any, ...]) -> None:
    """Refuse fractions that add up to 1 or to 100, in every row or in every column that has any."""
    fractions = counts % 1 > 0
    for axis, line, slack in ((1, "row", 0.02), (0, "column", 0.005)) if fractions.any() else ():
        sums = counts.sum(axis=axis)[fractions.any(axis=axis) & ~np.isnan(counts).any(axis=axis)]
        if sums.size > 1 and any(np.allclose(sums, whole, rtol=slack) for whole in (1, 100)):
            raise ValueError(
                f"The columns {listing(levels)} look like shares, since every {line} with fractions adds up to "
                f"{sums[0]:.0f}. Multiply them by the number of people in each {line}, which the standard errors "
                "depend on. If the counts are there too, leave the shares out."
            )


def _check_thousands(counts: FloatArray, levels: tuple[Any, ...]) -> None:
    """Refuse 1.340 beside 950, as pandas reads a table with points between its thousands."""
    whole, parts = counts[counts % 1 == 0], counts[counts % 1 > 0]
    if parts.size and whole.size > max(2, parts.size / 4) and 1 < parts.min() <= parts.max() < np.median(whole):
        places = [np.allclose(parts, parts.round(digits), rtol=0, atol=1e-9) for digits in (1, 3)]
        if places == [False, True] and whole.max() < 1000:
            raise ValueError(
                f"The columns {listing(levels)} have {parts.min():.3f} beside whole counts such as {whole.max():.0f}, "
                "so its point seems to mark thousands. Read the table with thousands='.', or pass the file itself."
            )


def row_totals(formula: Formula, frame: pd.DataFrame, namespace: Mapping[str, Any], empty: float = 1.0) -> FloatArray:
    """Return the sum of a formula's counts in each row of a frame."""
    variables = {name: standard_column(frame[name]) for name in formula.names if name in frame.columns}
    return CountTable.of_formula(formula, variables, namespace, frame.columns)[0].totals(empty)


def with_row_totals(frame: pd.DataFrame, weight_columns: Iterable[str], empty: float) -> pd.DataFrame:
    """Add the weight column called ``counts(...)`` to new rows, if they have the counts that it sums."""
    for name in weight_columns:
        if name.startswith("counts(") and name not in frame.columns:
            formula = Formula.parse(f"{name} ~ 1")
            if set(formula.names) <= set(frame.columns):
                with restricted(True):  # the name may come from a saved fit
                    return frame.assign(**{name: row_totals(formula, frame, {}, empty)})
    return frame


def printed_rows(sample: Sample, schema: Schema) -> pd.DataFrame | None:
    """Return a table's complete rows as new data, if some of them hold nobody and the model can predict for those.

    A row is blank if it has a level of a factor that nobody has.
    """
    mask, factors = sample.mask, schema.factors.values()
    if (
        sample.vacant is None
        or mask.kept is None
        or schema.formula is None
        or schema.groupings
        or schema.offset is True
    ):
        return None
    if not set(schema.variables) <= set(mask.table) or any(factor.expression.reads_other_rows for factor in factors):
        return None
    frame = mask.table.take(np.union1d(mask.kept, sample.vacant))
    unknown = np.zeros(len(frame), dtype=bool)
    for factor in factors:
        if factor.kind == "categorical" and isinstance(value := factor.expression.evaluate(frame), Coded):
            unknown |= np.array([level not in factor.levels for level in value.levels] + [False])[value.codes]
    return frame.apply(lambda column: column.mask(unknown)) if unknown.any() else frame


def _operands(code: str) -> set[str]:
    """Return the names on which an expression does arithmetic directly."""
    sides = (side for node in ast.walk(tree(code)) if isinstance(node, ast.BinOp) for side in (node.left, node.right))
    return {_level(ast.unparse(side)) for side in sides}


def _level(code: str) -> str:
    """Return the name of a column, without any ``Q("...")`` around it."""
    call = tree(code)
    quoted = isinstance(call, ast.Call) and function_of(call) == "Q" and call.args and call.args[0]
    return str(quoted.value) if isinstance(quoted, ast.Constant) else code
