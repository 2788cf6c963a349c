"""Marginal effects: which effects a model has, and their weighted sums over rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords, suggestion
from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.data.design import Coded, Factor
from statsmodels_agg.errors import UnsupportedError, listing, warn
from statsmodels_agg.likelihood.families import Family
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results.derivatives import Surface, Total
from statsmodels_agg.results.folding import Fold
from statsmodels_agg.results.intervals import delta_covariance
from statsmodels_agg.results.margins import MarginalEffects
from statsmodels_agg.results.population import Population, plain_factor
from statsmodels_agg.results.scenarios import Chunk, Scenario

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults


@dataclass(frozen=True)
class Slope:
    """The derivative in a numeric target whose range is about `spread`."""

    name: str
    spread: float


@dataclass(frozen=True, eq=False)
class Changes:
    """The differences from one value of a target to each of some others.

    With `relative`, the values are added to each row's own, and the differences are per unit.
    """

    names: tuple[str, ...]
    target: str
    values: tuple[Any, ...]
    fold: Fold
    relative: bool = False

    def totals(self, scenario: Scenario, logged: bool) -> Iterator[tuple[FloatArray, FloatArray, float]]:
        """Yield each change's weighted sum, its gradient, and the weight of the rows in it."""
        own = scenario.numbers(self.target) if self.relative else None
        scenarios = (scenario.set({self.target: value if own is None else own + value}) for value in self.values)
        ends = ((moved, self.fold.surface(moved)) for moved in scenarios)

        def total(moved: Scenario, surface: Surface, weights: FloatArray) -> Total:
            value, gradient = (surface.log_level if logged else surface.level)(weights)
            return Total(value, self.fold.unfold(gradient, moved))

        base = next(ends)
        usual = total(*base, row_weights(scenario, base[1]))
        for value, (moved, surface) in zip(self.values[1:], ends, strict=True):
            weights = row_weights(scenario, base[1], surface)
            before, after = usual if surface.valid is None else total(*base, weights), total(moved, surface, weights)
            units = value - self.values[0] if self.relative else 1.0
            yield (after.value - before.value) / units, (after.gradient - before.gradient) / units, weights.sum()


@dataclass(frozen=True)
class Sums:
    """For each effect: its weighted sum by level, that sum's gradient, and the weight of the rows in it."""

    values: FloatArray
    gradients: FloatArray
    weights: FloatArray
    #: The weight of all rows, with those left out because their curves cross.
    total: float

    @classmethod
    def of(cls, totals: Iterator[tuple[FloatArray, FloatArray, float]], scenario: Scenario) -> "Sums":
        with np.errstate(all="ignore"):  # a sum that is not finite is refused later
            values, gradients, weights = map(np.array, zip(*totals, strict=True))
        return cls(values, gradients, weights, row_weights(scenario).sum())

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


@strict_keywords
def get_margeff(
    self: "LogitResults",
    at: Any = "overall",
    method: str = "dydx",
    atexog: Any = None,
    dummy: bool = False,
    count: bool = False,
    *,
    variables: str | Sequence[str] | None = None,
    offset: Any = None,
) -> MarginalEffects:
    """Return the effect of each variable on the probability of each level, with delta-method errors.

    A numeric variable v gets the weighted mean of dP(y = k)/dv, through every term and scale effect that uses it. A
    factor or boolean gets the mean of P(y = k | level) - P(y = k | reference) for each other level.

    Parameters
    ----------
    at : {"overall", "mean", "median", "zero"}
        Average over the rows, or take one row with the variables at these values. Factors are then at their shares,
        their most common level or their reference. Values, as for `atexog`, may be given here too.
    method : {"dydx", "eyex", "dyex", "eydx"}
        "ey" takes the logarithm of the probability, and "ex" that of a numeric variable.
    atexog : dict or frame, optional
        A dict fixes some variables, and `at` applies to the rest. A frame (an array, for a model from arrays) takes
        the place of the fitted rows. With a value for every variable, the fitted data are not needed.
    dummy : bool
        Give numeric columns of 0 and 1 the change from 0 to 1. As in statsmodels and Stata, the default is their slope.
    count : bool
        Give columns of whole numbers from 0 up half the change from v - 1 to v + 1.
    variables : list of str, optional
        The variables to report; by default all.
    offset : column name, number or array, optional
        The offset of the given rows, as for `predict`.

    Returns
    -------
    MarginalEffects

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + I(age**2) + selfLR", anes96.load_pandas().data).fit()
    >>> effects = res.get_margeff()
    >>> effects.names, effects.margeff.shape
    (('age', 'selfLR'), (2, 7))
    """
    if not isinstance(at, str):
        if atexog is not None:
            raise ValueError("Give values in at= or in atexog=, not in both.")
        at, atexog = "overall", at
    at, method = at.lower(), str(method).lower()
    check_choice("at", at, ("overall", "mean", "median", "zero"))
    check_choice("method", method, ("dydx", "eyex", "dyex", "eydx"))
    covariance, family = delta_covariance(self), self.family
    population = population_of(self, atexog, offset)
    effects, notes = _effects(self, population, targets_of(population, variables), dummy, count)
    names = tuple(name for effect in effects for name in ([effect.name] if isinstance(effect, Slope) else effect.names))
    check_memory(64 * len(names) * len(family.levels) * family.size, "These effects", "Choose some with variables=.")

    def scenario_sums(scenario: Scenario) -> Sums:
        return Sums.of(_totals(self, scenario, effects, method), scenario)

    sums = sum_over(population, at, family, scenario_sums)
    if not np.isfinite(sums.gradients).all():
        raise UnsupportedError(
            f"method={method!r} has no finite value at some of these rows: a probability is 0 to machine precision, "
            "or a covariate is infinite."
        )
    weights = np.where(sums.weights > 0, sums.weights, np.nan)[:, None]
    return MarginalEffects(
        self,
        names,
        sums.values / weights,
        sums.gradients / weights[:, None],
        covariance,
        {"at": at, "method": method, "atexog": None if population.given else dict(population.fixed)},
        [*notes, *population.notes, *_crossing_notes(sums)],
    )


def population_of(results: "LogitResults", values: Any, offset: Any = None) -> Population:
    """Return the fitted rows, or the user's values in their place."""
    intercept = getattr(results.family, "intercept", None) if results.schema.formula is None else None
    constant = None if intercept is None else results.family.columns[intercept]
    population = Population.of(results.schema, results.model.held_dataset, values, offset, constant)
    _check_row_by_row(population)
    return population


def sum_over(population: Population, at: str, family: Family, function: Callable[[Scenario], Any]) -> Any:
    """Add up a function over the population's scenarios, or apply it to the one typical row."""
    if at != "overall":
        return function(population.typical(at))

    def block_sum(chunk: Chunk) -> Any:
        return _added(map(function, population.scenarios(chunk)))

    return _added(ordered_map(block_sum, population.blocks(Surface.block_rows(family))))


def _added(items: Iterator[Any]) -> Any:
    return sum(items, next(items))


def _check_row_by_row(population: Population) -> None:
    """Refuse an expression such as ``I(x - x.mean())``, which would not hold its mean still while x moves."""
    sample = population.fitted.sample.iloc[:1000]
    for code, factor in population.schema.factors.items():
        if factor.expression.program and factor.kind != "bracket" and not _is_row_by_row(factor, sample):
            raise UnsupportedError(
                f"{code!r} depends on other rows than its own, so it cannot be followed as a variable changes. Use "
                "center() or standardize(), or compute it as a column first."
            )


def _is_row_by_row(factor: Factor, sample: pd.DataFrame) -> bool:
    def numbers(rows: pd.DataFrame) -> FloatArray:
        value = factor.evaluate(rows)
        return np.asarray(value.codes if isinstance(value, Coded) else value, dtype=float)

    with np.errstate(all="ignore"):
        try:
            together = numbers(sample)[[0, -1]]
            alone = np.concatenate([numbers(sample.iloc[[row]]) for row in (0, -1)])
        except ValueError:  # as from pd.qcut
            return False
    return np.allclose(alone, together, rtol=1e-9, atol=1e-9 * np.abs(together).max())


def targets_of(population: Population, variables: str | Iterable[str] | None) -> list[str]:
    """Return the variables in the order of the model, with each bracket or step such as I(x > 0) as one more."""
    schema, found = population.schema, []
    terms = [term for design in filter(None, (schema.design, schema.scale)) for term in design.terms]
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


def _effects(
    results: "LogitResults", population: Population, targets: list[str], dummy: bool, count: bool
) -> tuple[list[Slope | Changes], list[str]]:
    """Return the effects of these targets, and notes on how to read them."""
    schema = population.schema
    numeric = [name for name in targets if name in population.variables and name in population.continuous]
    known = population.fitted.given is None or len(population.sample) > 1
    if (dummy or count) and not known:
        raise UnsupportedError("One row cannot show which variables are dummies or counts; that needs the fitted data.")
    binary = population.satisfying(numeric, lambda x: (x == 0) | (x == 1)) if known else []
    counts = population.satisfying(numeric, lambda x: (x >= 0) & (x % 1 == 0)) if count else []
    effects: list[Slope | Changes] = []
    for target in targets:
        stepped = target in counts and target not in binary
        if target in population.continuous and not (stepped or (dummy and target in binary)):
            effects.append(Slope(target, population.spread(target) if _is_transformed(population, target) else 0.0))
            continue
        code = getattr(plain_factor(schema, target), "code", target)
        fold = Fold.of(schema, results.family, results.theta, code)
        if target in population.continuous:
            effects.append(Changes((target,), target, (-1 if stepped else 0, 1), fold, relative=stepped))
        else:
            levels = population.levels(target)
            effects.append(Changes(tuple(f"{code}[T.{level}]" for level in levels[1:]), target, levels, fold))
    return effects, _notes(effects, [] if dummy else binary)


def _is_transformed(population: Population, name: str) -> bool:
    expressions = (factor.expression for factor in population.schema.factors.values())
    return any(name in expression.variables and expression.program for expression in expressions)


def _notes(effects: Sequence[Slope | Changes], binary: Sequence[str]) -> list[str]:
    changes = [effect for effect in effects if isinstance(effect, Changes)]
    bases = dict.fromkeys(f"{change.target} = {change.values[0]}" for change in changes if not change.relative)
    steps = [change.target for change in changes if change.relative]
    notes = [f"Discrete changes are from {'; '.join(bases)}."] * bool(bases)
    notes += [f"For {listing(steps)}, half the change from one less to one more."] * bool(steps)
    return notes + [f"Slopes are given for the 0/1 columns {listing(binary)}; see dummy=True."] * bool(binary)


def _crossing_notes(sums: Sums) -> list[str]:
    share = 1 - sums.weights.min() / sums.total
    if share < 1e-12:
        return []
    note = f"The non-parallel curves cross at {100 * share:.2g}% of these rows, which are left out of the averages."
    if not sums.weights.all():
        note = "The non-parallel curves cross at these values, so some effects are NaN."
    warn(note)
    return [note]


def row_weights(scenario: Scenario, *surfaces: Surface) -> FloatArray:
    """Return the rows' weights, with zero where any of the surfaces has no valid probabilities."""
    weights = np.ones(1) if scenario.pooled else scenario.weights
    for surface in surfaces:
        weights = weights if surface.valid is None else weights * surface.valid
    return weights


def _totals(
    results: "LogitResults", scenario: Scenario, effects: Sequence[Slope | Changes], method: str
) -> Iterator[tuple[FloatArray, FloatArray, float]]:
    """Yield each effect's weighted sum over a scenario's rows, its gradient, and the weight of the rows in it."""
    logged, here = method.startswith("ey"), None
    for effect in effects:
        if isinstance(effect, Changes):
            yield from effect.totals(scenario, logged)
            continue
        here = here or Surface.of(results.family, results.theta, *scenario.arrays())
        weights = row_weights(scenario, here)
        scaled = weights * scenario.pool(scenario.numbers(effect.name)) if method.endswith("ex") else weights
        tangents = scenario.tangents(effect.name, effect.spread)
        yield *(here.log_slope if logged else here.slope)(scaled, *tangents), weights.sum()
