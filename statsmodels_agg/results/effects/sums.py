"""Weighted sums over a population, with their gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from statsmodels_agg._threads import ordered_sum
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import Family
from statsmodels_agg.families.surface import Surface
from statsmodels_agg.results.effects.population import Population
from statsmodels_agg.results.effects.scenarios import Chunk, Scenario

#: For each quantity in turn: its weighted sum by level, that sum's gradient, and the weight of the rows in it.
Totals = Iterator[tuple[FloatArray, FloatArray, float]]


@dataclass(frozen=True)
class Sums:
    """`Totals`, stacked."""

    values: FloatArray
    gradients: FloatArray
    weights: FloatArray
    #: The weight of all rows, with those left out because their curves cross.
    total: float

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*map(add, vars(self).values(), vars(other).values()))


def sum_over(population: Population, at: str, family: Family, totals: Callable[[Scenario], Totals]) -> Sums:
    """Add up `totals` over the population's scenarios, or take them at the one typical row."""

    def scenario_sums(scenario: Scenario) -> Sums:
        with np.errstate(all="ignore"):  # a sum that is not finite is refused later
            values, gradients, weights = map(np.array, zip(*totals(scenario), strict=True))
        return Sums(values, gradients, weights, row_weights(scenario).sum())

    def block_sums(chunk: Chunk) -> Sums:
        return reduce(add, map(scenario_sums, population.scenarios(chunk)))

    if at != "overall":
        return scenario_sums(population.typical(at))
    return ordered_sum(block_sums, population.blocks(Surface.block_rows(family)))


def row_weights(scenario: Scenario, *surfaces: Surface) -> FloatArray:
    """Return the rows' weights, with zero where any of the surfaces has no valid probabilities."""
    weights = np.ones(1) if scenario.pooled else scenario.weights
    for surface in surfaces:
        weights = weights if surface.valid is None else weights * surface.valid
    return weights
