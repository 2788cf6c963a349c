"""Marginal effects: which effects a model has, and their weighted sums over rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError, listing, warn
from statsmodels_agg.families.surface import Surface, Total
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results.effects.delta import delta_covariance
from statsmodels_agg.results.effects.folding import Fold
from statsmodels_agg.results.effects.margins import MarginalEffects
from statsmodels_agg.results.effects.population import Population, population_of, targets_of
from statsmodels_agg.results.effects.scenarios import Scenario
from statsmodels_agg.results.effects.sums import Sums, Totals, row_weights, sum_over
from statsmodels_agg.results.effects.variables import plain_factor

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

    def totals(self, scenario: Scenario, logged: bool) -> Totals:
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
    agg_weights: Any = None,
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
    agg_weights : column name, number, Series or array, optional
        The weights of the given rows; by default, the columns that weighted the fit.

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
    population = population_of(self, atexog, offset, agg_weights)
    effects, notes = _effects(self, population, targets_of(population, variables), dummy, count)
    names = tuple(name for effect in effects for name in ([effect.name] if isinstance(effect, Slope) else effect.names))
    check_memory(64 * len(names) * len(family.levels) * family.size, "These effects", "Choose some with variables=.")
    sums = sum_over(population, at, family, lambda scenario: _totals(self, scenario, effects, method))
    undefined = np.asarray(~np.isfinite(sums.gradients).all(axis=(1, 2)))
    if undefined.any() and self.schema.has_empty_cells:
        sums.values[undefined] = sums.gradients[undefined] = np.nan
        notes.append(f"The effect of {listing(compress(names, undefined))} needs an empty cell, and is NaN.")
    elif undefined.any():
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
    return effects, _notes(effects, [] if dummy else binary, schema.offset if schema.offset in targets else False)


def _is_transformed(population: Population, name: str) -> bool:
    expressions = (factor.expression for factor in population.schema.factors.values())
    return any(name in expression.variables and expression.program for expression in expressions)


def _notes(effects: Sequence[Slope | Changes], binary: Sequence[str], offset: str | bool) -> list[str]:
    changes = [effect for effect in effects if isinstance(effect, Changes)]
    bases = dict.fromkeys(f"{change.target} = {change.values[0]}" for change in changes if not change.relative)
    steps = [change.target for change in changes if change.relative]
    notes = []
    if bases:
        notes.append(f"Discrete changes are from {'; '.join(bases)}.")
    if steps:
        notes.append(f"For {listing(steps)}, half the change from one less to one more.")
    if binary:
        notes.append(f"Slopes are given for the 0/1 columns {listing(binary)}; see dummy=True.")
    if offset:
        notes.append(f"{offset!r} is also the offset, which stays as it is: its effect is that of its terms alone.")
    return notes


def _crossing_notes(sums: Sums) -> list[str]:
    share = 1 - sums.weights.min() / sums.total
    if share < 1e-12:
        return []
    note = f"The non-parallel curves cross at {100 * share:.2g}% of these rows, which are left out of the averages."
    if not sums.weights.all():
        note = "The non-parallel curves cross at these values, so some effects are NaN."
    warn(note)
    return [note]


def _totals(results: "LogitResults", scenario: Scenario, effects: Sequence[Slope | Changes], method: str) -> Totals:
    logged, here = method.startswith("ey"), None
    for effect in effects:
        if isinstance(effect, Changes):
            yield from effect.totals(scenario, logged)
            continue
        here = here or results.family.surface(results.theta, *scenario.arrays())
        weights = row_weights(scenario, here)
        scaled = weights * scenario.pool(scenario.numbers(effect.name)) if method.endswith("ex") else weights
        tangents = scenario.tangents(effect.name, effect.spread)
        yield *(here.log_slope if logged else here.slope)(scaled, *tangents), weights.sum()
