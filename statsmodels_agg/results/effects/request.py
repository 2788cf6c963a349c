"""`margins`: from what the user asks to the engine's quantities, grid and groups."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from math import prod
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.limits import MAX_GRID_POINTS
from statsmodels_agg.results.effects.engine import Averages, Changes, Predicted, Quantity, Slope, averages
from statsmodels_agg.results.effects.margins import FIGURES, Margins, degrees_of_freedom, in_order
from statsmodels_agg.results.effects.population import Population, population_of, targets_of
from statsmodels_agg.results.effects.predictor import Predictor, predictor_of
from statsmodels_agg.results.effects.variables import checked_settings, plain_factor, without_limits

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

PLACES = {"overall": "averaged over the rows", "mean": "at the means", "median": "at the medians", "zero": "at zero"}
METHODS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}
SUMMARIES = ("mean", "median", "min", "max")
_AMOUNTS = ("slope", "unit", "sd", "range", "pairwise")
_CURVE_POINTS = 50


def margins(
    self: "LogitResults",
    variables: str | Sequence[str] | Mapping[str, Any] | None = None,
    *,
    at: Any = None,
    by: Any = None,
    subset: Any = None,
    others: str = "overall",
    method: str = "dydx",
    centered: bool = False,
    data: Any = None,
    offset: Any = None,
    agg_weights: Any = None,
    **options: Any,
) -> Margins:
    """Return average probabilities, or the average effects of some variables on them, with one joint covariance.

    Averages are weighted as the fit is. Errors come from the delta method, with the covariates fixed.

    Parameters
    ----------
    variables : str, list or dict, optional
        The variables whose effects are wanted, or "*" for all. A number gets its slope, and a factor the change from
        its reference to each other level. A dict asks for discrete changes: "unit", "sd" or a number (added to each
        row's own value), "range", ``(from, to)``, "pairwise" for a factor, "slope", or a list of these.
    at : dict, str, list or frame, optional
        Set variables to every combination of these values, for every row. A number may be "mean", "median", "min" or
        "max", and names alone stand for all their values. A frame, or a list of dicts, gives one scenario in each row.
    by : column name, Series, or a list of these, optional
        Average within the groups that these columns form. They need not be in the formula.
    subset : condition, column name or Series, optional
        Average over these rows alone.
    others : {"overall", "mean", "median", "zero"}
        Where the variables that `at` does not set are held, as for `get_margeff`; within each group of `by`.
    method : {"dydx", "eyex", "dyex", "eydx"}
        As for `get_margeff`.
    centered : bool
        Let a change start half of its amount below each row's value.
    data, offset, agg_weights : optional
        Rows that take the place of the fitted ones, their offset, and their weights if not the fit's own columns.
    **options
        What the kind of fit adds, such as ``random=``.

    Returns
    -------
    Margins

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ selfLR * age", anes96.load_pandas().data).fit()
    >>> res.margins("selfLR", at={"age": [30, 60]}).contrast("age").to_frame().shape
    (7, 9)
    """
    predictor = predictor_of(self, margins, options)
    if isinstance(at, str) and at in PLACES and at not in predictor.schema.variables:
        at, others = None, at
    check_choice("others", others, PLACES)
    check_choice("method", method, METHODS)
    if variables is None and method != "dydx":
        raise ValueError("method= is for effects; name the variables too.")
    try:
        population = population_of(self, predictor, data, offset, agg_weights)
    except UnsupportedError:
        # Without the fitted rows, a value for every variable is enough.
        first = at if isinstance(at, Mapping) and data is None and by is None and subset is None else None
        if first is None:
            raise
        first = {name: next(iter(value), np.nan) if np.ndim(value) else value for name, value in first.items()}
        population = population_of(self, predictor, first, offset, agg_weights)
    grid, settings, notes = _grid(population, at)
    quantities: list[Quantity] = [Predicted()]
    if variables is not None:
        quantities = list(_effects(predictor, population, variables, centered, self.facts.nobs, notes))
    if method.endswith("ex") and any(
        isinstance(one, Changes) and one.target in population.continuous for one in quantities
    ):
        raise ValueError(
            f"method={method!r} is a slope in the logarithm of a variable, which a discrete change is not. Use "
            "'dydx' for the change in a probability, or 'eydx' for that in its logarithm."
        )
    population = population.within(by, subset)
    if both := [name for name in population.subgroups.by if name in settings]:
        raise ValueError(
            f"{both[0]!r} is in both at= and by=. Give the groups another name: by={{'group': {both[0]!r}}}."
        )
    found = averages(predictor, population, quantities, grid, at=others, method=method)
    return labelled(self, predictor, population, found._replace(notes=notes + found.notes), settings, others, method)


def probability_curves(
    self: "LogitResults", variable: str | None, values: Any, at: str, atexog: Any, agg_weights: Any, **options: Any
) -> Margins:
    """Return what `plot_probabilities` draws."""
    check_choice("at", at, PLACES)
    predictor = predictor_of(self, self.plot_probabilities, options)
    if isinstance(atexog, Mapping) and values is not None and len(values) and variable in self.schema.variables:
        atexog = {**atexog, variable: next(iter(values))}
    population = population_of(self, predictor, atexog, None, agg_weights)
    targets = targets_of(population, variable)
    target = next((name for name in targets if name in population.continuous), targets[0])
    smooth = target in population.continuous
    if values is None:
        values = (
            np.linspace(*population.extent(target), _CURVE_POINTS).tolist() if smooth else population.levels(target)
        )
    if not (grid := sorted(values) if smooth else list(values)):
        raise ValueError("values is empty.")
    found = averages(predictor, population, [Predicted()], [{target: value} for value in grid], at=at)
    # A curve must not pass from one population to another.
    found.values[found.crossed] = np.nan
    curves = labelled(self, predictor, population, found, {target: grid}, at)
    title = "Average predicted probability" if at == "overall" else "Predicted probability"
    return replace(curves, title=title) if predictor.probabilities else curves


def labelled(
    results: "LogitResults",
    predictor: Predictor,
    population: Population,
    found: Averages,
    settings: Mapping[str, Sequence[Any]],
    others: str,
    method: str = "dydx",
) -> Margins:
    """Return the engine's averages as margins; `settings` has a column of labels for the grid's points."""
    effects, notes, columns = bool(found.names[0]), list(found.notes), {}
    labels: dict[str, str] = {}
    orders = population.subgroups.orders(found.groups)
    groups = dict(zip(orders, zip(*found.groups, strict=True), strict=True))
    axes = ({"variable": found.names} if effects else {}, settings, groups, {"level": predictor.outcomes})
    for axis, places in zip(axes, np.indices(found.values.shape).reshape(4, -1), strict=True):
        for name, values in axis.items():
            label = name
            if (axis is settings or axis is groups) and name in ("variable", "level", *FIGURES):
                while label == name or label in settings or label in groups:
                    labels[name] = label = label + "_"
            notes += [f"The variable {name!r} is called {label!r} here."] * (label != name)
            order = orders[name] if axis is groups else list(dict.fromkeys(values))
            columns[label] = in_order([values[i] for i in places], order)
    what = "effects" if effects else "probabilities" if predictor.probabilities else "predictions"
    what += f" ({METHODS[method]})" * (method != "dydx")
    curves = [name for name in settings if name in population.continuous]
    curves += [name for name, values in groups.items() if len(set(values)) > 2 and name not in population.discrete]
    moved: dict[Any, Collection[str]]
    moved = {("at", labels.get(name, name)): found.grid[0] if name == "scenario" else [name] for name in settings}
    for effect in (one for one in found.quantities if isinstance(one, Slope | Changes)):
        moved |= dict.fromkeys(product(["variable"], effect.names), (effect.target,))
    return Margins(
        pd.DataFrame(columns),
        found.values.ravel(),
        found.root.reshape(found.values.size, -1),
        degrees_of_freedom(results),
        f"Average {what}" if others == "overall" else f"{what.capitalize()} {PLACES[others]}",
        probabilities=predictor.probabilities and not effects,
        additive=not method.startswith("ey"),
        curves=tuple(labels.get(name, name) for name in curves),
        notes=tuple(notes),
        results=results,
        parts=_parts(found) if effects else None,
        coefficients=_coefficients(results, moved),
        depends=found.depends[:, pd.Index(predictor.family.names).get_indexer(results.family.names)],
    )


def _parts(found: Averages) -> Any:
    """Return `Margins.parts`: each effect is an average less another, which the changes of one factor share."""
    size, each = found.values.size, found.values[0].size
    sources = np.repeat(np.arange(len(found.quantities)), [len(one.names) for one in found.quantities])
    starts = size + (each * sources[:, None] + np.arange(each)).ravel()
    columns = np.column_stack([np.arange(size), starts]).ravel()
    return sparse.csr_matrix((np.tile([1.0, -1.0], size), columns, 2 * np.arange(size + 1)))


def _coefficients(results: "LogitResults", moved: Mapping[Any, Collection[str]]) -> dict[Any, BoolArray]:
    """Return `Margins.coefficients`, given the targets that each key moves."""
    schema, family = results.schema, results.family
    random = (factor.expression.variables for design in schema.random for factor in design.factors.values())
    without_coefficients = {schema.offset}.union(*random)
    if any(without_coefficients.intersection(targets) for targets in moved.values()):
        return {}

    @cache
    def mask(*targets: str) -> BoolArray:
        codes = {code for code, factor in schema.factors.items() if {code, *factor.expression.variables} & {*targets}}
        designs = filter(None, (schema.design, schema.scale))
        columns = {d.columns[j] for d in designs for term in d.terms if codes & {*term.codes} for j in term.columns}
        return np.array(
            [
                j is not None and (family.scale_columns if role == "scale" else family.columns)[j] in columns
                for _, role, j, _ in family.parameters
            ]
        )

    return {key: mask(*targets) for key, targets in moved.items()}


def _grid(population: Population, at: Any) -> tuple[list[dict[str, Any]], dict[str, Sequence[Any]], list[str]]:
    """Return the settings of each point, the columns that label the points, and notes."""
    schema = population.schema
    if isinstance(at, list | tuple) and at and all(isinstance(row, Mapping) for row in at):
        if len({frozenset(row) for row in at}) > 1:
            raise ValueError("Each scenario in at= must set the same variables.")
        at = pd.DataFrame(list(at), range(1, len(at) + 1))
    if isinstance(at, pd.DataFrame):
        if at.empty or not at.index.is_unique:
            raise ValueError("A frame in at= needs some rows and columns, and an index that names each row once.")
        _check_size(len(at))
        grid = [without_limits(schema, checked_settings(schema, row)) for row in at.to_dict("records")]
        texts = (", ".join(f"{name} = {value}" for name, value in point.items()) for point in grid)
        notes = [f"Scenario {name}: {text}." for name, text in zip(at.index, texts, strict=True)]
        return grid, {"scenario": at.index.tolist()}, notes
    if at is not None and not isinstance(at, Mapping | pd.Series):
        at = {name: population.distinct(name) for name in ([at] if isinstance(at, str) else at)}
    lists: dict[str, list[Any]] = {}
    for key, values in ({} if at is None else at).items():
        listed = pd.Series(list(values) if pd.api.types.is_list_like(values) else [values], dtype=object)
        if listed.empty:
            raise ValueError(f"at= gives no value for {key!r}.")
        _check_size(len(listed))
        for value in listed.drop_duplicates():
            for name, checked in without_limits(schema, checked_settings(schema, {key: value})).items():
                lists.setdefault(name, []).append(_value(population, name, checked))
    _check_size(prod(map(len, lists.values())))
    grid = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    return grid, {name: [point[name] for point in grid] for name in lists}, []


def _value(population: Population, name: str, value: Any) -> Any:
    """Return the value that a word such as "mean" stands for, or any other as it is."""
    if not (isinstance(value, str) and name in population.continuous):
        return value
    check_choice(f"A word for the value of {name!r}", value, SUMMARIES)
    return population.extent(name)[value == "max"] if value in ("min", "max") else population.centre(name, value)


def _check_size(points: int) -> None:
    if points > MAX_GRID_POINTS:
        raise UnsupportedError(f"at= has {points:,} points; the limit is {MAX_GRID_POINTS:,}. Give fewer values.")


def usual_effect(predictor: Predictor, population: Population, target: str) -> Slope | Changes:
    """Return a number's slope, or a factor's changes from its reference."""
    if target in population.continuous:
        expressions = (factor.expression for factor in population.schema.factors.values())
        transformed = any(target in expression.variables and expression.program for expression in expressions)
        return Slope((target,), target, population.spread(target) if transformed else 0.0)
    code, levels = getattr(plain_factor(population.schema, target), "code", target), population.levels(target)
    return Changes(tuple(f"{code}[T.{level}]" for level in levels[1:]), target, levels, predictor.holding(code))


def effect_notes(population: Population, effects: Sequence[Quantity], remedy: str) -> list[str]:
    """Say what the usual effects are changes from, and which slopes may be mistaken for something else."""
    bases = [f"{effect.target} = {effect.values[0]}" for effect in effects if isinstance(effect, Changes)]
    slopes, offset = [effect.target for effect in effects if isinstance(effect, Slope)], population.schema.offset
    notes = [f"Discrete changes are from {'; '.join(bases)}."] * bool(bases)
    if binary := population.dummies(slopes):
        notes.append(f"Slopes are given for the 0/1 columns {listing(binary)}; see {remedy.format(binary[0])}.")
    if offset in slopes:
        notes.append(f"{offset!r} is also the offset, which stays as it is: its effect is that of its terms alone.")
    return notes


def _effects(
    predictor: Predictor, population: Population, variables: Any, centered: bool, nobs: float, notes: list[str]
) -> Iterator[Quantity]:
    """Yield the effects that were asked for, and add notes on how to read them."""
    if not isinstance(variables, Mapping):
        everything = isinstance(variables, str) and variables == "*"
        variables = dict.fromkeys(targets_of(population, None if everything else variables), "slope")
    if not variables:
        raise ValueError("variables is empty.")
    usual = []
    for name, asked in variables.items():
        several = isinstance(asked, list | tuple) and (
            len(asked) != 2 or any(isinstance(one, list | tuple) or one in _AMOUNTS for one in asked)
        )
        amounts = list(asked) if several and asked else [asked]
        for amount in amounts:
            slope = isinstance(amount, str) and amount == "slope"
            # A variable that acts only through steps has no slope, but it has changes.
            target = name if name in population.variables and not slope else targets_of(population, name)[0]
            if slope:
                usual.append(usual_effect(predictor, population, target))
                yield usual[-1]
            elif isinstance(amount, str) and amount == "pairwise":
                yield from _pairwise(predictor, population, target)
            else:
                change, short, text = _change(population, target, amount, centered, nobs)
                change = change._replace(names=(target if len(amounts) == 1 else f"{target}[{short}]",))
                notes.append(f"The effect of {change.names[0]} is that of {text}.")
                yield change
    notes += effect_notes(population, usual, "margins({{{!r}: (0, 1)}})")


def _pairwise(predictor: Predictor, population: Population, target: str) -> Iterator[Changes]:
    changes = usual_effect(predictor, population, target)
    if isinstance(changes, Slope):
        raise ValueError(f"'pairwise' compares the levels of a factor, and {target!r} is a number.")
    levels = changes.values
    _check_size(len(levels) * (len(levels) - 1) // 2)
    for i, base in enumerate(levels[:-1]):
        yield changes._replace(names=tuple(f"{target}[{one} vs {base}]" for one in levels[i + 1 :]), values=levels[i:])


def _change(population: Population, target: str, amount: Any, centered: bool, nobs: float) -> tuple[Changes, str, str]:
    """Return a discrete change, a short name for it, and its description."""
    if np.ndim(amount) == 0 and target not in population.continuous:
        raise ValueError(f"{target!r} is not a number, so its change must be (from, to) or 'pairwise', not {amount!r}.")
    if isinstance(amount, str) and amount == "range":
        amount = population.extent(target)
    if np.shape(amount) == (2,):
        known = target in population.variables
        ends = tuple(checked_settings(population.schema, {target: end})[target] if known else end for end in amount)
        ends = tuple(_value(population, target, end) for end in ends)
        text = " to ".join(f"{end:.6g}" if isinstance(end, float) else str(end) for end in ends)
        return Changes((), target, ends), text, f"a change from {text}"
    if isinstance(amount, str) and amount in ("unit", "sd"):
        size = 1.0 if amount == "unit" else population.deviation(target, nobs)
    elif isinstance(amount, Real) and np.isfinite(size := float(amount)):
        amount = ""
    else:
        raise ValueError(
            f"The change in {target!r} must be one of {listing(_AMOUNTS)}, a number or (from, to), not {amount!r}."
        )
    text = f"adding one standard deviation ({size:.4g})" if amount == "sd" else f"adding {size:g}"
    change = Changes((), target, (-size / 2, size / 2) if centered else (0.0, size), relative=True)
    short = "+sd" if amount == "sd" else f"{size:+g}"
    return change, short, text + (", centred on each row's value" if centered else " to each row's value")
