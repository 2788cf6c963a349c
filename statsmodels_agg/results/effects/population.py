"""The rows that effects are averaged over, and typical values of their variables, all in bounded memory."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import suggestion
from statsmodels_agg._threads import slices
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design import Bracket, Factor, to_coded
from statsmodels_agg.design.counts import with_row_totals
from statsmodels_agg.design.mask import RowMask
from statsmodels_agg.design.schema import Schema
from statsmodels_agg.design.values import is_numeric, missing_rows, sort_order, to_numbers
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.kinds.dataset import Dataset, Facts
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results.effects.averages import Parts, means, medians
from statsmodels_agg.results.effects.groups import Key, Subgroups
from statsmodels_agg.results.effects.predictor import Predictor
from statsmodels_agg.results.effects.scenarios import CovariateRows, Scenario
from statsmodels_agg.results.effects.variables import (
    check_row_by_row,
    checked_settings,
    is_complete,
    limits_of,
    plain_factor,
    reference_first,
    without_limits,
)
from statsmodels_agg.results.prediction import new_rows

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults


_OFFSET = "(offset)"
#: Text that a term tests, as in I(state == 'Ohio'), gets a discrete change for each value if it has this few.
_MAX_TEXT_VALUES = 20
#: The most values that are listed for a variable that is no factor.
_MAX_VALUES = 200

#: Gives the weights of the user's rows in an average.
Weigher = Callable[[pd.DataFrame], FloatArray]


@dataclass(frozen=True, eq=False)
class Population:
    """The fitted data or rows that the user gave, with some targets fixed at given values.

    Attributes
    ----------
    dataset : Dataset or None
        None once the data are removed.
    given : CovariateRows or None
        Rows that take the place of the dataset's.
    constant : str or None
        The column of ones in a model from arrays, which is no variable.
    fixed : dict
        Values by target; see `Scenario`.
    subgroups : Subgroups
    held : list of CovariateRows
        One group's rows, which take the place of all others.
    """

    schema: Schema
    dataset: Dataset | None
    given: CovariateRows | None = None
    constant: str | None = None
    fixed: Mapping[str, Any] = field(default_factory=dict)
    subgroups: Subgroups = field(default_factory=Subgroups)
    held: list[CovariateRows] = field(default_factory=list)

    @classmethod
    def of(
        cls, schema: Schema, dataset: Dataset | None, values: Any, offset: Any, constant: str | None, weigh: Weigher
    ) -> "Population":
        """Interpret the user's values: a table of rows, or a value for some variables. `constant` names the ones."""
        if isinstance(values, pd.DataFrame) and len(values) == 1 and not set(schema.variables) <= set(values):
            values = values.to_dict("records")[0]
        if isinstance(values, Mapping) and set(schema.variables) <= set(values) and any(map(np.ndim, values.values())):
            values = pd.DataFrame(dict(values))
        if values is None or isinstance(values, Mapping | pd.Series):
            fixed = checked_settings(schema, {} if values is None else dict(values))
            complete = values is not None and set(schema.variables) <= {*fixed, constant}
            if not (complete and (not schema.offset or offset is not None or schema.offset in fixed)):
                if offset is not None:
                    raise ValueError("offset= goes with a value for every variable; the fitted rows keep their own.")
                return cls(schema, dataset, None, constant, without_limits(schema, fixed))
            values = fixed if constant is None else {constant: 1.0} | fixed
        return replace(cls.of_rows(schema, dataset, values, offset, weigh), constant=constant)

    @classmethod
    def of_rows(cls, schema: Schema, dataset: Dataset | None, rows: Any, offset: Any, weigh: Weigher) -> "Population":
        """Take new data, as `predict` does, but with no missing values."""
        frame, offsets = new_rows(schema, rows, offset)
        if not len(frame):
            raise ValueError("The given values have no rows.")
        for code, value in {**schema.values(frame), **({} if offsets is None else {"offset": offsets})}.items():
            if missing_rows(value).any():
                raise ValueError(f"{code!r} is missing in some of the given rows; drop them first.")
        return cls(schema, dataset, CovariateRows(frame, weigh(frame), offsets))

    def within(self, by: Any, subset: Any) -> "Population":
        """Return the population with the groups and the subset that a user asked for."""
        if by is None and subset is None:
            return self
        available = list(self.given.frame.columns) if self.given else self._dataset().column_names()
        subgroups = Subgroups.of(by, subset, self.schema.variables, available)
        # A binned variable's values are the points of a rule, and form no real groups.
        binned = self.given is None and self._dataset().covariates_are_assumed
        numeric = [name for name in subgroups.by.values() if binned and name in self.variables]
        for name in set(numeric) & set(self.continuous) - set(self.satisfying(numeric, lambda x: x % 1 == 0)):
            raise UnsupportedError(f"These data do not hold the exact values of {name!r}. Use at=, or subset= a range.")
        return replace(self, subgroups=subgroups)

    def _dataset(self) -> Dataset:
        if self.dataset is None:
            raise UnsupportedError("The data were removed from these results, so give a value for every variable.")
        return self.dataset

    def parts(self) -> Iterator[tuple[Key, CovariateRows]]:
        """Yield the rows in bounded chunks, each within one group."""
        columns = self.subgroups.columns
        if self.held:
            return (((), chunk) for chunk in self.held)
        if self.given is None:
            chunks = self._dataset().covariates_with(columns) if columns else self._dataset().covariates()
        else:
            frame, weights, offset = self.given
            beside = {
                key: RowMask(frame).vector(value, "by" if isinstance(value, str) else key)
                for key, value in columns.items()
            }
            chunks = iter([(frame.assign(**beside) if beside else frame, weights, offset)])
        return (part for chunk in chunks for part in self.subgroups.split(CovariateRows(*chunk).weighted()))

    def chunks(self) -> Iterator[CovariateRows]:
        return (chunk for _, chunk in self.parts())

    def groups(self) -> Iterator[tuple[Key, "Population"]]:
        """Yield each group as a population. Their rows are gathered in one pass, and held."""
        if not self.subgroups.by:
            yield from [((), self)] if next(self.parts(), None) else []
            return
        held: dict[Key, list[CovariateRows]] = {}
        n_bytes = 0
        for key, chunk in self.parts():
            held.setdefault(key, []).append(chunk)
            n_bytes += 8 * chunk.frame.size
            check_memory(n_bytes, "Finding each group's typical values", "Take one group at a time with subset=.")
        yield from ((key, replace(self, held=chunks)) for key, chunks in held.items())

    @property
    def notes(self) -> list[str]:
        """Which rows are averaged, and what the kind of data assumes about their distribution."""
        note = self.dataset.covariates_note if self.dataset is not None and self.given is None else ""
        return self.subgroups.notes + [note] * bool(note)

    def blocks(self, size: int) -> Iterator[tuple[Key, CovariateRows]]:
        return ((key, chunk.take(piece)) for key, chunk in self.parts() for piece in slices(len(chunk.frame), size))

    def scenarios(self, chunk: CovariateRows) -> Iterator[Scenario]:
        return (scenario.set(self.fixed) for scenario in Scenario.of(self.schema, chunk))

    @cached_property
    def fitted(self) -> "Population":
        """The fitted data if they can be had, since a few given rows say little about a variable's type or range."""
        if self.subgroups.by or self.subgroups.request:
            return replace(self, subgroups=Subgroups(), held=[]).fitted
        if self.given is None:
            return self
        fitted = replace(self, given=None)
        try:
            _ = fitted.sample
        except UnsupportedError:
            return self
        return fitted

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The first chunk's frame."""
        return next(self.chunks()).frame

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The variables that can be set. The others are seen only through their terms, which stand for themselves.

        Those are the limits of brackets, columns whose missing values a term fills, and dates or free text.
        """

        def settable(name: str) -> bool:
            if plain_factor(self.schema, name):
                return True
            column = self.fitted.sample[name]
            return is_complete(self.schema, name) and (
                is_numeric(column) or (column.dtype.kind not in "mM" and column.nunique() <= _MAX_TEXT_VALUES)
            )

        return tuple(name for name in self.schema.variables if name != self.constant and settable(name))

    def _standing_alone(self) -> dict[str, Factor]:
        reached = {*self.variables, self.constant}
        factors = self.schema.factors.items()
        return {c: f for c, f in factors if f.kind == "bracket" or not reached & set(f.expression.variables)}

    @cached_property
    def discrete(self) -> tuple[str, ...]:
        """The targets whose values are categories: text, booleans, and numbers that appear as ``C(x)``."""
        names = [n for n in self.variables if plain_factor(self.schema, n) or not is_numeric(self.fitted.sample[n])]
        return (*names, *(code for code, factor in self._standing_alone().items() if factor.kind == "categorical"))

    @cached_property
    def continuous(self) -> tuple[str, ...]:
        """The targets that are one number."""
        terms = [code for code, factor in self._standing_alone().items() if factor.width == 1]
        return tuple(target for target in (*self.variables, *terms) if target not in self.discrete)

    def spread(self, target: str) -> float:
        """Return a variable's range roughly, as a scale for steps; 0 if it is unknown."""
        sample = self.fitted.sample
        return float(sample[target].max()) - float(sample[target].min()) if target in sample else 0.0

    def extent(self, target: str) -> tuple[float, float]:
        """Return the least and greatest value of a continuous target; for a bracket, of its finite limits."""
        ends = []
        for frame, _, _ in self.fitted.chunks():
            value = to_numbers(frame[target]) if target in frame else self.schema.factors[target].evaluate(frame)
            numbers = np.append(value.lo, value.hi) if isinstance(value, Bracket) else np.asarray(value)
            ends += [numbers[np.isfinite(numbers)].min(), numbers[np.isfinite(numbers)].max()]
        if min(ends) == max(ends):
            raise UnsupportedError(f"The range of {target!r} is not known here; give the points with values=.")
        return min(ends), max(ends)

    def satisfying(self, names: Collection[str], test: Callable[[FloatArray], Any]) -> list[str]:
        """Return the numeric variables that pass an elementwise test on every fitted row."""
        passing = [name for name in names if name in self.variables and name in self.continuous]
        for chunk in self.fitted.chunks() if passing else ():
            columns = {name: np.asarray(chunk.frame[name], dtype=float) for name in passing}
            passing = [name for name, x in columns.items() if test(x[:64]).all() and test(x).all()]
            if not passing:
                break
        return passing

    @property
    def shows_types(self) -> bool:
        """Whether there are rows enough to tell a dummy or a count from any other number."""
        return self.fitted.given is None or len(self.sample) > 1

    def dummies(self, names: Collection[str]) -> list[str]:
        return self.satisfying(names, lambda x: (x == 0) | (x == 1)) if self.shows_types else []

    def deviation(self, target: str, nobs: float) -> float:
        """Return a continuous target's weighted standard deviation in the fitted rows, with the divisor n - 1."""
        if not self.shows_types:
            raise UnsupportedError(f"The standard deviation of {target!r} needs the fitted data; give the amount.")
        mean = self.centre(target, "mean")
        squares = ((name, (values - mean) ** 2, weights) for name, values, weights in self.fitted._numbers([target]))
        return float(np.sqrt(means(squares)[target] * nobs / (nobs - 1)))

    def centre(self, target: str, which: str) -> float:
        """Return a continuous target's weighted "mean" or "median" in the fitted rows."""
        parts = partial(self.fitted._numbers, [target])
        return float((means(parts()) if which == "mean" else medians(parts))[target])

    def distinct(self, name: str) -> list[Any]:
        """Return all the values of a variable, in order."""
        checked_settings(self.schema, {name: 0})
        if factor := plain_factor(self.schema, name):
            return list(factor.levels)
        found: dict[Any, None] = {}
        for chunk in self.fitted.chunks():
            coded = to_coded(chunk.frame[name].dropna() if name in chunk.frame else np.empty(0))
            found |= dict.fromkeys(coded.levels[i] for i in np.flatnonzero(coded.counts()))
            if len(found) > _MAX_VALUES:
                break
        if not 1 < len(found) <= _MAX_VALUES:
            held = f"over {_MAX_VALUES} values" if len(found) > 1 else "no two values"
            raise UnsupportedError(f"The rows hold {held} of {name!r}. Give the values to use, or leave it out.")
        levels = list(found)
        return [levels[i] for i in sort_order(levels)]

    def levels(self, name: str) -> tuple[Any, ...]:
        """Return the values of a discrete variable or a step, with the reference first."""
        if factor := plain_factor(self.schema, name) if name in self.variables else self.schema.factors[name]:
            if factor.kind != "categorical":
                raise UnsupportedError(f"{name!r} has no numeric variable to follow; leave it out with variables=.")
            return reference_first(factor)
        return tuple(self.distinct(name))

    def typical(self, at: str) -> Scenario:
        """Return one pooled row at the "mean", "median" or "zero".

        Categories are at their shares, their most common value or their reference, in that order. Groups whose fitted
        effects are given are always at their shares.
        """
        free = [target for target in self.discrete if target not in self.fixed]
        numeric = [target for target in self.continuous if target not in self.fixed]
        pooled = [
            name
            for name in self.schema.variables
            if name not in {*self.continuous, *self.fixed, *limits_of(self.schema)}
        ]
        groups = self.schema.group_variables if self.schema.locates else []
        names = list(dict.fromkeys(groups if at == "zero" else pooled + groups))
        cells = next(self.blocks(1))[1] if at == "zero" and not groups else self._cells(names)
        scenario = replace(next(Scenario.of(self.schema, cells)), weights=cells.weights, pooled=True)
        if at == "zero":
            settings = dict.fromkeys([*numeric, _OFFSET], 0.0) | {target: self.levels(target)[0] for target in free}
        elif at == "mean":
            settings = means(self._numbers(numeric))
        else:
            settings = medians(lambda: self._numbers(numeric))
            for target in free:
                coded = to_coded(scenario.columns.get(target, scenario.values.get(target)))
                settings[target] = coded.levels[coded.counts(cells.weights).argmax()]
        offset = None if cells.offset is None else np.full(len(cells.weights), settings[_OFFSET])
        return replace(scenario, offset=offset).set(settings | dict(self.fixed))

    def _cells(self, names: list[str]) -> CovariateRows:
        """Return one row for each combination of these variables, with the combination's weight."""
        merged = None
        for chunk in self.chunks():
            cells = _distinct(chunk, names)
            if merged is not None:
                frame, weights = pd.concat([merged.frame, cells.frame]), np.append(merged.weights, cells.weights)
                cells = _distinct(CovariateRows(frame, weights, None if chunk.offset is None else 0 * weights), names)
            merged = cells
        assert merged is not None
        return merged

    def _numbers(self, targets: list[str]) -> Parts:
        """Yield (target, values, weights) for each part of the data, and the same for the offset."""
        for chunk in self.chunks():
            for scenario in Scenario.of(self.schema, chunk):
                yield from ((target, scenario.numbers(target), scenario.weights) for target in targets)
            if chunk.offset is not None:
                yield _OFFSET, chunk.offset, chunk.weights


def given_weights(facts: Facts, weights: Any, frame: pd.DataFrame) -> FloatArray:
    """Return the weights of the user's rows: `agg_weights`, or else the columns that weighted the fit."""
    if weights is None and (facts.weighting == "none" or len(frame) == 1):
        return np.ones(len(frame))
    frame = with_row_totals(frame, facts.weight_columns, facts.empty_count) if weights is None else frame
    mask, absent = RowMask(frame), [name for name in facts.weight_columns if name not in frame.columns]
    if weights is not None:
        name = "agg_weights"
        numbers = np.full(len(frame), float(weights)) if isinstance(weights, Real) else mask.numbers(weights, name)
    elif facts.weight_columns and not absent:
        name = f"The weights ({listing(facts.weight_columns)})"
        numbers = np.prod([mask.frequencies(column) for column in facts.weight_columns], axis=0)
        numbers = np.where(np.isnan(numbers), facts.empty_count, numbers) if facts.n_suppressed else numbers
    else:
        lack = f"these rows lack {listing(absent)}. Add it" if absent else "its weights are no named column. Name them"
        raise ValueError(
            f"The fit is weighted, so averages must be too, but {lack}, or give agg_weights= (1 for equal weights)."
        )
    if not (np.isfinite(numbers).all() and numbers.min() >= 0 and numbers.any()):
        raise ValueError(f"{name} must be finite, not negative and not all zero.")
    return numbers


def population_of(results: "LogitResults", predictor: Predictor, values: Any, offset: Any, weights: Any) -> Population:
    """Return the fitted rows, or the user's values in their place."""
    intercept = results.family.intercept if results.schema.formula is None else None
    constant = None if intercept is None else results.family.columns[intercept]
    weigh = partial(given_weights, results.facts, weights)
    population = Population.of(predictor.schema, predictor.dataset, values, offset, constant, weigh)
    if weights is not None and population.given is None:
        raise ValueError("agg_weights= goes with rows that you give; the fitted rows keep their own weights.")
    check_row_by_row(predictor.schema, population.fitted.sample.iloc[:1000])
    return population


def targets_of(population: Population, variables: str | Iterable[str] | None) -> list[str]:
    """Return the variables in the order of the model, with each bracket or step such as I(x > 0) as one more."""
    schema, found = population.schema, []
    terms = [term for design in schema.designs for term in design.terms]
    for code in dict.fromkeys(code for term in terms for code in term.codes):
        factor = schema.factors[code]
        inputs = [name for name in factor.expression.variables if name in population.variables]
        if factor.kind == "bracket" or not {*inputs, population.constant} & set(factor.expression.variables):
            inputs = [code]
        elif factor.kind == "categorical" and set(inputs) & set(population.continuous):
            inputs = [code, *(name for name in inputs if name in population.discrete)]
        found += inputs
    targets = list(dict.fromkeys(found))
    if variables is None:
        if not targets:
            raise UnsupportedError("The model has no variables, so it has no marginal effects.")
        return targets
    chosen, aliases = [], {plain.code: name for name in targets if (plain := plain_factor(schema, name))}
    for name in [variables] if isinstance(variables, str) else variables:
        chosen.append(aliases.get(name, name))
        if chosen[-1] not in targets:
            raise ValueError(
                f"variables names {name!r}, which is no variable of the model.{suggestion(name, targets)} "
                f"They are {listing(targets, 20)}."
            )
    if not chosen:
        raise ValueError("variables is empty.")
    return list(dict.fromkeys(chosen))


def _distinct(chunk: CovariateRows, names: list[str]) -> CovariateRows:
    if not names:
        return chunk.take([0])._replace(weights=chunk.weights.sum(keepdims=True))
    groups = (
        chunk.frame.reset_index(drop=True).groupby(names, observed=True, sort=False, dropna=False).ngroup().to_numpy()
    )
    weights = np.bincount(groups, chunk.weights).astype(float)
    return chunk.take(np.unique(groups, return_index=True)[1])._replace(weights=weights)
