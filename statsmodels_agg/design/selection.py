"""A formula evaluated on a frame: the step that every kind of data starts from."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from statsmodels_agg._groups import constant_within
from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design import Bracket, Coded, Expression, Factor, Formula, Value, missing_rows, take, to_coded
from statsmodels_agg.design.binned import check_limits
from statsmodels_agg.design.counts import CountTable
from statsmodels_agg.design.factor import interaction_cells, with_cells
from statsmodels_agg.design.frames import standard_column, with_text_names
from statsmodels_agg.design.groups import Grouping, label_column
from statsmodels_agg.design.mask import RowMask, Sample, apply_subset
from statsmodels_agg.design.other_rows import judged
from statsmodels_agg.design.outcome import Outcome, code_brackets, code_outcome
from statsmodels_agg.design.parsing import names_read
from statsmodels_agg.design.printed import check_printed, is_printed
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.subset import condition_codes, holds, parse_conditions
from statsmodels_agg.design.values import surely_finite
from statsmodels_agg.errors import listing

_THREADED_ROWS = 1 << 19


@dataclass(frozen=True, eq=False)
class CompleteRows:
    """The complete rows of a frame, before anything is learnt from them. The frame may be one chunk of a source.

    Attributes
    ----------
    expressions : dict
        The covariates' expressions by code, not yet learnt.
    variables : dict
        The columns that the expressions read, on the rows in use.
    values : dict
        The value of each expression that has no stateful transform.
    missing : list
        (name, flags) for each source of missing values, on the rows examined.
    finite : set
        The codes of the values that are known to be finite numbers.
    groups : dict
        The expression and the labels of each of `Formula.group_codes`.
    others : list
        The expressions of the outcome and the subset.
    bracket, bounds : Bracket and (n, 2) float array, or None
        An outcome in ``binned()``, and its limits as in `Rows`.
    """

    formula: Formula
    sample: Sample
    outcome: Coded
    expressions: dict[str, Expression]
    variables: dict[str, Any]
    values: dict[str, Value]
    missing: list[tuple[str, BoolArray]]
    finite: set[str]
    groups: dict[str, tuple[Expression, pd.Series]]
    others: list[Expression]
    bracket: Bracket | None = field(default=None, kw_only=True)
    bounds: FloatArray | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, frame: pd.DataFrame, request: Request) -> "CompleteRows":
        formula = Formula.parse(request.formula, request.scale)
        mask, conditions = subset_rows(RowMask(with_text_names(frame).copy(deep=False)), request)
        variables = _variables(mask, formula.names, request.namespace)
        columns = {*frame.columns, *variables}
        expressions = {code: Expression.parse(code, request.namespace, columns) for code in formula.codes}
        y, responses, missing = _response(formula, mask, variables, request)
        values = {code: e.evaluate(variables) for code, e in expressions.items() if not e.passes}
        groupers = [Expression.parse(code, request.namespace, columns) for code in formula.group_codes]
        labels = {e.code: label_column(e, variables) for e in groupers}
        everything = (*expressions.values(), *groupers)
        missing += [(repr(e.code), flags) for e in everything for flags in e.missing_inputs(variables)]
        missing += [(repr(code), column.isna().to_numpy()) for code, column in labels.items()]
        looks = (ordered_map if len(mask) > _THREADED_ROWS else map)(surely_finite, values.values())
        finite = {code for code, sure in zip(values, looks, strict=True) if sure}
        for code, value in values.items():
            _check_length(code, value, mask)
            if code not in finite:
                missing.append((repr(code), missing_rows(value)))

        expressions |= {code: judged(expressions[code], variables, value) for code, value in values.items()}
        others = [*responses, *conditions]
        groupers = [judged(e, variables) for e in groupers]

        sample, y = sample_of(y, mask, request, missing)
        if (rows := sample.keep) is not None:
            variables = {name: column.take(rows, axis=0) for name, column in variables.items()}
            values = {code: take(value, rows) for code, value in values.items()}
            labels = {code: column.take(rows) for code, column in labels.items()}
        for expression in expressions.values():
            _check_learnable(expression, variables, sample.mask)
        groups = {e.code: (e, labels[e.code]) for e in groupers}
        found = expressions, variables, values, missing, finite, groups, others
        if isinstance(y, Bracket) and "binned" in request.accepts:
            check_limits(formula.outcome, y, sample.mask.first)
            outcome, bounds = code_brackets(y)
            return cls(formula, sample, outcome, *found, bracket=y, bounds=bounds)
        return cls(formula, sample, code_outcome(y, formula.outcome, request.levels), *found)

    def described(self, outcome: Outcome) -> Outcome:
        """Add what an outcome in brackets needs in order to read new rows."""
        if self.bracket is None:
            return outcome
        return replace(outcome, brackets=Factor.of(self.others[0], self.bracket), log=self.bracket.log)

    def value(self, expression: Expression) -> Value:
        """Return the value of a learnt expression on these rows."""
        return expression.evaluate(self.variables) if expression.passes else self.values[expression.code]


@dataclass(frozen=True, eq=False)
class Selection:
    """The complete rows of a frame, coded.

    Attributes
    ----------
    y : int32 array
        Positions in `outcome.observed`.
    level_totals : float array
        The weight of each observed level.
    factors, values : dict
        The learnt factors by code, and their conformed values.
    variables : dict
        The columns that the formula reads, on the rows in use.
    finite : set
        As in `CompleteRows`.
    groups : dict
        For each of `Formula.groupings`, the `Grouping` and each row's position in its labels.
    bounds : float array or None
        As in `Rows`.
    """

    formula: Formula
    sample: Sample
    outcome: Outcome
    y: IntArray
    level_totals: FloatArray
    factors: dict[str, Factor]
    values: dict[str, Value]
    variables: dict[str, Any]
    finite: Collection[str]
    groups: dict[tuple[str, ...], tuple[Grouping, IntArray]]
    bounds: FloatArray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return self.y.size

    @property
    def has_brackets(self) -> bool:
        return any(factor.kind == "bracket" for factor in self.factors.values())

    def schema(self, request: Request, absorbed: Sequence[IntArray] = ()) -> Schema:
        """Code the formula, beside fixed effects for the groups whose codes are `absorbed`."""
        formula, implied = self.formula, self._implied_terms(absorbed) if absorbed else ()
        if implied:
            formula = replace(formula, right=replace(formula.right, terms=(*formula.right.terms, *implied)))
        schema = Schema.requested(formula, self.outcome, self.factors, request)
        if implied:
            schema = replace(schema, formula=self.formula, design=schema.design.without(implied))
        return replace(schema, groupings=tuple(own for own, _ in self.groups.values())) if self.groups else schema

    def _implied_terms(self, absorbed: Sequence[IntArray]) -> tuple[tuple[str, ...], ...]:
        """Return the terms that an interaction's dummies would add up to, where the effects already hold them.

        Beside each person's effect, ``treated:C(year)`` thus has a reference year, as it has beside ``treated``.
        """

        def is_held(codes: Iterable[str]) -> bool:
            values = [own.codes if isinstance(own := self.values[code], Coded) else own for code in codes]
            return any(all(constant_within(groups, own) for own in values) for groups in absorbed)

        lower = {
            frozenset(kept): kept
            for term in self.formula.right.terms
            for size in range(1, len(term))
            for kept in combinations(term, size)
            if all(self.factors[code].kind == "categorical" for code in term if code not in kept) and not is_held(term)
        }
        given = set(map(frozenset, self.formula.right.terms))
        return tuple(sorted((kept for key, kept in lower.items() if key not in given and is_held(kept)), key=len))

    def narrowed(self, keep: BoolArray) -> "Selection":
        """Return some of the rows, with only the factors' levels that they have. The outcome and groups keep theirs."""
        rows, factors, values = np.flatnonzero(keep), dict(self.factors), {}
        for code, factor in self.factors.items():
            values[code] = own = take(self.values[code], rows)
            if isinstance(own, Coded) and not own.counts().all():
                # A contrast may name its reference by a position among the expression's own levels.
                own = take(factor.expression.evaluate(self.variables), rows)
                factors[code] = Factor.of(factor.expression, own)
                values[code] = factors[code].conform(own)
        sample, y = self.sample.narrowed(rows), self.y[rows]
        return replace(
            self,
            sample=sample,
            y=y,
            level_totals=np.bincount(y, sample.weights, self.level_totals.size).astype(float),
            factors=with_cells(factors, interaction_cells(self.formula.terms, values)),
            values=values,
            variables={name: column.take(rows, axis=0) for name, column in self.variables.items()},
            groups={key: (grouping, codes[rows]) for key, (grouping, codes) in self.groups.items()},
            bounds=None if self.bounds is None else self.bounds[rows],
        )

    def informed_levels(self, informative: BoolArray) -> tuple[BoolArray, tuple[str, ...]]:
        """Flag the rows whose factors' levels all occur among the `informative` rows, with a note on the other levels.

        A factor that would be left with one level stays whole, so that it is refused by name and does not vanish.
        """
        keep, notes = np.ones(len(self), dtype=bool), []
        for code, value in self.values.items():
            if not isinstance(value, Coded):
                continue
            found = np.bincount(value.codes[informative], minlength=len(value.levels)) > 0
            if 1 < np.count_nonzero(found) < found.size:
                keep &= found[value.codes]
                lost = [level for level, kept in zip(value.levels, found, strict=True) if not kept]
                notes.append(
                    f"{code!r} is {listing(lost)} only in rows that say nothing about the slopes, so the factor is "
                    "coded without that, and those rows are left out of every figure."
                )
        return keep, tuple(notes)


def select(frame: pd.DataFrame, request: Request) -> Selection:
    """Apply the row mask, then learn the levels and the transforms from the rows that are left."""
    rows = CompleteRows.of(frame, request)
    sample = rows.sample
    sample.check_rows_left(rows.missing)
    if is_printed(sample):
        check_printed(sample, rows.outcome, names_read(rows.formula.codes))
    totals = rows.outcome.counts(sample.weights)
    outcome = Outcome.of(rows.formula.outcome, rows.outcome, totals, counted=sample.freq_weights is not None)
    factors, values = {}, {}
    for code, expression in rows.expressions.items():
        if expression.passes:
            expression = expression.learn(lambda: [(rows.variables, sample.freq_weights)])
        value = rows.value(expression)
        factors[code] = Factor.of(judged(expression, rows.variables, value) if expression.passes else expression, value)
        values[code] = factors[code].conform(value)
    factors = with_cells(factors, interaction_cells(rows.formula.terms, values))
    groups = {
        codes: Grouping.of([rows.groups[code][0] for code in codes], [rows.groups[code][1] for code in codes])
        for codes in rows.formula.groupings
    }
    y, totals = outcome.codes(rows.outcome), totals[totals > 0]
    found = y, totals, factors, values, rows.variables, rows.finite, groups
    return Selection(rows.formula, sample, rows.described(outcome), *found, bounds=rows.bounds)


def sample_of(
    y: Value | CountTable, mask: RowMask, request: Request, missing: list[tuple[str, BoolArray]]
) -> tuple[Sample, Value]:
    """Return the rows in use and their outcome. Each cell of a table of counts becomes a row."""
    if isinstance(y, CountTable):
        return y.cells(mask, request, missing)
    sample = Sample.of(mask, request, missing)
    return sample, y if sample.keep is None else take(y, sample.keep)


def _response(
    formula: Formula, mask: RowMask, variables: dict[str, Any], request: Request
) -> tuple[Value | CountTable, list[Expression], list[tuple[str, BoolArray]]]:
    """Evaluate the left side. Also return its expressions, and the flags of its missing values."""
    if formula.counts:
        # A survey's design also needs the sizes of the rows outside the subset.
        variables = _variables(replace(mask, kept=None), names_read(formula.counts.codes), request.namespace)
        table, expressions = CountTable.of_formula(formula, variables, request.namespace, mask.table.columns)
        return table, [judged(e, variables) for e in expressions], []
    response = Expression.parse(formula.outcome, request.namespace, {*mask.table.columns, *variables})
    if response.passes:
        raise ValueError(f"The outcome {response.code!r} cannot use a stateful transform.")
    # An outcome that is a plain column is coded from its own type, so that integer levels stay integers.
    y = to_coded(variables[response.code]) if response.program is None else response.evaluate(variables)
    _check_length(response.code, y, mask)
    missing = [(repr(response.code), flags) for flags in (*response.missing_inputs(variables), missing_rows(y))]
    return y, [judged(response, variables, y)], missing


def _check_length(code: str, value: Value, mask: RowMask) -> None:
    if len(value) != len(mask):
        raise ValueError(f"{code!r} in the formula has {len(value):,} values for {len(mask):,} rows.")


def subset_rows(mask: RowMask, request: Request) -> tuple[RowMask, list[Expression]]:
    """Apply the request's subset. If it is a condition, also return the expressions in it."""
    if not (codes := condition_codes(request.subset, mask.table.columns)):
        return apply_subset(mask, request.subset), []
    variables = _variables(mask, names_read(codes), request.namespace)
    conditions = parse_conditions(request.subset, request.namespace, {*mask.table.columns, *variables})
    values = {e.code: (e.evaluate(variables), e.missing_inputs(variables)) for e in conditions}
    conditions = [judged(e, variables, values[e.code][0]) for e in conditions]
    return apply_subset(mask, holds(request.subset, values)), conditions


def _check_learnable(expression: Expression, variables: dict[str, Any], mask: RowMask) -> None:
    """Refuse an infinite input before a transform spreads it to every row."""
    for value in expression.transform_inputs(variables):
        if isinstance(value, np.ndarray) and (infinite := np.isinf(value)).any():
            rows = np.asarray(infinite.reshape(len(value), -1).any(axis=1))
            raise ValueError(f"{expression.code!r} has an infinite value in {mask.first(rows)}.")


def _variables(mask: RowMask, names: Iterable[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns that the formula reads. The caller's own Series and full-length arrays count as columns."""
    variables = {}
    for name in names:
        if name in mask.table.columns or (name not in namespace and name in mask.table.index.names):
            variables[name] = mask.column(name, "The formula")
        elif _is_column(found := namespace.get(name), len(mask.table)):
            column = mask.column(found, repr(name))
            variables[name] = (
                pd.Series(column, mask.index) if isinstance(column, np.ndarray) and column.ndim == 1 else column
            )
    return {name: standard_column(column) for name, column in variables.items()}


def _is_column(value: Any, n_rows: int) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame | pd.Categorical | np.ndarray) and value.shape[:1] == (n_rows,)
