"""The one engine: weighted averages of predictions, slopes and changes over a grid and groups, with their gradients."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress, groupby
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from statsmodels_agg._threads import ordered_map
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.errors import UnsupportedError, listing, warn
from statsmodels_agg.families.surface import Surface, Total
from statsmodels_agg.limits import check_memory
from statsmodels_agg.results.effects.groups import Key
from statsmodels_agg.results.effects.population import Population
from statsmodels_agg.results.effects.predictor import Predictor
from statsmodels_agg.results.effects.scenarios import CovariateRows, Scenario
from statsmodels_agg.results.effects.variables import plain_factor

#: For each quantity in turn: its weighted sum by outcome, that sum's gradient, and the weight of the rows in it.
Totals = Iterator[tuple[FloatArray, FloatArray, float]]


class Predicted(NamedTuple):
    """The prediction itself; `which` is as for `predict`, but not "cumprob"."""

    which: str = "prob"
    names: tuple[str] = ("",)

    def totals(self, predictor: Predictor, scenario: Scenario, logged: bool) -> Totals:
        surface = predictor.surface(scenario)
        if self.which == "prob":
            weights = _row_weights(scenario, surface)
            yield *_level(predictor, scenario, surface, weights, logged), weights.sum()
            return
        weights = _row_weights(scenario)
        values = weights @ surface.family.predict(self.which, surface.theta, *surface.arrays, surface.offset)
        gradients = np.zeros((values.size, surface.theta.size))
        for k, gradient in enumerate(gradients):
            positions, rows = surface.row_gradient(self.which, k)
            np.add.at(gradient, positions, rows @ weights)
        yield values, gradients, weights.sum()


class Slope(NamedTuple):
    """The derivative in a numeric target whose range is about `spread`."""

    names: tuple[str]
    target: str
    spread: float


class Changes(NamedTuple):
    """The differences, over `units`, from one value of a target to each of some others.

    With `relative`, the values are added to each row's own. `held` is the predictor at those values.
    """

    names: tuple[str, ...]
    target: str
    values: tuple[Any, ...]
    held: Predictor | None = None
    relative: bool = False
    units: float = 1.0

    def totals(self, predictor: Predictor, scenario: Scenario, logged: bool) -> Totals:
        own, predictor = scenario.numbers(self.target) if self.relative else None, self.held or predictor
        if swept := predictor.sweep(scenario, self.values, partial(_total, scenario, logged)):
            weight, first = _row_weights(scenario, predictor.surface(scenario)).sum(), swept[0]
            yield from ((value - first.value, gradient - first.gradient, weight) for value, gradient in swept[1:])
            return
        scenarios = (scenario.set({self.target: value if own is None else own + value}) for value in self.values)
        ends = ((moved, predictor.surface(moved)) for moved in scenarios)
        base = next(ends)
        usual = _level(predictor, *base, _row_weights(scenario, base[1]), logged)
        for moved, surface in ends:
            weights = _row_weights(scenario, base[1], surface)
            before = usual if surface.valid is None else _level(predictor, *base, weights, logged)
            after = _level(predictor, moved, surface, weights, logged)
            yield (after[0] - before[0]) / self.units, (after[1] - before[1]) / self.units, weights.sum()


Quantity = Predicted | Slope | Changes


class Averages(NamedTuple):
    """Estimates by quantity, grid point, group and outcome; `root` has a last axis as for `Predictor.root`.

    `crossed` says, without the outcome's axis, where some rows were left out because their curves cross.
    `depends` is as for `Margins`.
    """

    names: tuple[str, ...]
    quantities: Sequence[Quantity]
    grid: Sequence[Mapping[str, Any]]
    groups: list[Key]
    values: FloatArray
    root: FloatArray
    depends: Any
    crossed: BoolArray
    notes: list[str]


@dataclass(frozen=True)
class _Sums:
    """`Totals` by quantity and grid point, and the weight of all the rows."""

    values: FloatArray
    gradients: FloatArray
    weights: FloatArray
    total: float

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(add, vars(self).values(), vars(other).values()))


def averages(
    predictor: Predictor,
    population: Population,
    quantities: Sequence[Quantity],
    grid: Sequence[Mapping[str, Any]] = ({},),
    *,
    at: str = "overall",
    method: str = "dydx",
) -> Averages:
    """Average each quantity at each setting of the grid, in each of the population's groups, or take it `at` a row."""
    if method.startswith("ey") and predictor.schema.outcome.log and not predictor.probabilities:
        raise UnsupportedError(
            f"After log=True the outcome is a logarithm already, and method={method!r} would take that twice. Use "
            f"method='dy{method[2:]}'."
        )
    names = tuple(name for quantity in quantities for name in quantity.names)
    n_bytes = 64 * len(names) * len(grid) * len(predictor.outcomes) * predictor.width
    check_memory(n_bytes, "These margins", "Ask for fewer variables or values.")
    if all(isinstance(quantity, Predicted) and quantity.which == "prob" for quantity in quantities):
        factors = (plain_factor(predictor.schema, name) for name in grid[0])
        widest = max(filter(None, factors), key=lambda factor: len(factor.levels), default=None)
        evaluator = predictor if widest is None else predictor.holding(widest.code)
    else:
        evaluator = predictor

    def scenario_sums(some: Sequence[Quantity], scenario: Scenario) -> _Sums:
        with np.errstate(all="ignore"):  # a sum that is not finite is dealt with later
            points = [zip(*_totals(evaluator, scenario.set(point), some, method), strict=True) for point in grid]
        values, gradients, weights = (np.stack(figures, axis=1) for figures in zip(*points, strict=True))
        return _Sums(values, gradients, weights, _row_weights(scenario).sum())

    def block_sums(some: Sequence[Quantity], block: tuple[Key, CovariateRows]) -> tuple[Key, _Sums]:
        return block[0], reduce(add, map(partial(scenario_sums, some), population.scenarios(block[1])))

    def by_group(parts: Iterable[tuple[Key, _Sums]]) -> dict[Key, _Sums]:
        found: dict[Key, _Sums] = {}
        for key, sums in parts:
            found[key] = found[key] + sums if key in found else sums
            check_memory(n_bytes * len(found), "These margins", "Ask for fewer variables, values or groups.")
        return found

    if at == "overall":
        runs = groupby(quantities, partial(_block_rows, evaluator, method.startswith("ey")))
        passes = [by_group(ordered_map(partial(block_sums, list(run)), population.blocks(size))) for size, run in runs]
    else:
        # What the grid sets needs no typical value, at which a term might not even be defined.
        held = replace(population, fixed={**population.fixed, **grid[0]})
        passes = [by_group((key, scenario_sums(quantities, group.typical(at))) for key, group in held.groups())]
    groups = population.subgroups.in_order(passes[0])
    values, gradients, weights = (
        np.concatenate([np.stack([getattr(found[key], figure) for key in groups], axis=2) for found in passes])
        for figure in ("values", "gradients", "weights")
    )
    notes = [*predictor.notes, *population.notes, *_blank_undefined(predictor, names, values, gradients, method)]
    changed = (quantity.target for quantity in quantities if not isinstance(quantity, Predicted))
    notes += predictor.caveats({*changed, *grid[0], *population.fixed})
    left_out = 1 - weights / np.array([passes[0][key].total for key in groups])
    weights = np.where(weights > 0, weights, np.nan)[..., None]
    gradients = (gradients / weights[..., None]).reshape(values.size, -1)
    root = predictor.root(gradients).reshape(*values.shape, -1)
    depends = sparse.csr_matrix(gradients[:, : predictor.theta.size] != 0)
    notes += _crossing_notes(left_out.max())
    return Averages(names, quantities, grid, groups, values / weights, root, depends, left_out > 1e-12, notes)


def _block_rows(predictor: Predictor, by_row: bool, quantity: Quantity) -> int:
    """The changes of a factor with very many levels need none of its dummies, and repay a pass in longer blocks."""
    usual = predictor.block_rows(by_row)
    own = quantity.held.block_rows(by_row) if isinstance(quantity, Changes) and quantity.held else usual
    return own if own > 4 * usual else usual


def _blank_undefined(
    predictor: Predictor, names: Sequence[str], values: FloatArray, gradients: FloatArray, method: str
) -> list[str]:
    """Make NaN the averages that need an empty cell: without those rows they would be another population's."""
    undefined: Any = ~(np.isfinite(gradients).all(axis=(3, 4)) & np.isfinite(values).all(axis=3))
    if not undefined.any():
        return []
    if not predictor.schema.has_empty_cells:
        raise UnsupportedError(
            f"method={method!r} has no finite value at some of these rows: a probability is 0 to machine precision, "
            "or a covariate is infinite."
        )
    values[undefined] = gradients[undefined] = np.nan
    what = f"The effect of {listing(compress(names, undefined.any(axis=(1, 2))))}" if names[0] else "An average"
    return [f"{what} needs an empty cell, and is NaN."]


def _crossing_notes(share: float) -> list[str]:
    if share <= 1e-12:
        return []
    note = f"The non-parallel curves cross at {100 * share:.2g}% of these rows, which are left out of the averages."
    if share == 1:
        note = "The non-parallel curves cross at these values, so some estimates are NaN."
    warn(note)
    return [note]


def _totals(predictor: Predictor, scenario: Scenario, quantities: Sequence[Quantity], method: str) -> Totals:
    logged = method.startswith("ey")
    slopes = _slopes(predictor, scenario, [one for one in quantities if isinstance(one, Slope)], method)
    for quantity in quantities:
        yield from [next(slopes)] if isinstance(quantity, Slope) else quantity.totals(predictor, scenario, logged)


def _slopes(predictor: Predictor, scenario: Scenario, slopes: Sequence[Slope], method: str) -> Totals:
    surface = predictor.surface(scenario)
    weights = _row_weights(scenario, surface)
    tangents, total = (scenario.tangents(slope.target, slope.spread) for slope in slopes), weights.sum()
    if method == "dydx":
        yield from ((*sums, total) for sums in surface.slope_each(weights, tangents))
        return
    for slope, tangent in zip(slopes, tangents, strict=True):
        scaled = weights * scenario.pool(scenario.numbers(slope.target)) if method.endswith("ex") else weights
        yield *(surface.log_slope if method.startswith("ey") else surface.slope)(scaled, *tangent), total


def _level(predictor: Predictor, scenario: Scenario, surface: Surface, weights: FloatArray, logged: bool) -> Total:
    value, gradient = (surface.log_level if logged else surface.level)(weights)
    return Total(value, predictor.unfold(gradient, scenario))


def _total(scenario: Scenario, logged: bool, surface: Surface) -> Total:
    return (surface.log_level if logged else surface.level)(_row_weights(scenario, surface))


def _row_weights(scenario: Scenario, *surfaces: Surface) -> FloatArray:
    """Return the rows' weights, with zero where any of the surfaces has no valid probabilities."""
    weights = np.ones(1) if scenario.pooled else scenario.weights
    for surface in surfaces:
        weights = weights if surface.valid is None else weights * surface.valid
    return weights
