"""Monte Carlo p-values: outcomes drawn from a fitted model, with each level's count held.

The draws depend on the data alone, and not on the order of the rows, on the covariates' units, or on whether equal
rows are repeated or counted.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._coded import beside, projection, shift_of
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.estimation.linalg import Cholesky
from statsmodels_agg.estimation.moments import column_moments
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Family
from statsmodels_agg.inference.sparseness import inclusion_chances, level_probabilities
from statsmodels_agg.likelihood.objective import Objective
from statsmodels_agg.likelihood.rows import Rows

#: Drawing stops once so many replicates exceed the statistic (Besag & Clifford 1991).
_EXCEEDANCES = 15
#: The replicates that an exponential tail is fitted to, and the fewest that give a p-value.
_TAIL, _FEWEST = 20, 9
#: Beyond three times this many covariate patterns, about this many stand for all; or so many for each column.
_PATTERNS, _PATTERNS_PER_COLUMN = 1000, 10
#: A level with more rows than this varies too little in its count for that to matter.
_HELD_COUNT = 200
#: Newton decrements: near enough for a statistic, and the one by which a maximum has shown itself.
_NEAR, _LIMIT = 1e-3, 1e-5
#: At a maximum, the last step is this small under the first curvature too. Under separation it moves some rows far.
_SMALL_STEP = 1e-2
_ITERATIONS, _HALVINGS, _RIDGES = 100, 30, (1e-9, 1e-3, 1.0, 1e3)


def sequential_pvalue(observed: float, replicates: Iterable[float]) -> float:
    """Return the chance of exceeding `observed`; NaN if too few replicates, which may be NaN, have a statistic.

    The j-th largest of n replicates is exceeded with chance j / (n + 1). Between two of them the p-value is
    interpolated, and beyond the largest it is that of an exponential tail with an estimated scale.
    """
    values, above = [], 0
    for value in replicates:
        if np.isfinite(value):
            values.append(value)
            above += value > observed
            if above == _EXCEEDANCES:
                return above / len(values) if above < len(values) else above / (above + 1)
    if len(values) < _FEWEST:
        return np.nan
    ordered = np.sort(values)
    if observed <= ordered[-1]:
        return float(np.interp(observed, ordered, np.arange(len(values), 0, -1) / (len(values) + 1)))
    size = min(_TAIL, len(values) // 2)
    excess = max(float((ordered[-size:] - ordered[-size - 1]).sum()), _NEAR)
    return float((1 + (observed - ordered[-1]) / excess) ** -size / (len(values) + 1))


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draws outcomes for the distinct rows of a design, of which `counts` gives the observations."""

    family: Family
    theta: FloatArray
    patterns: Rows
    counts: IntArray
    level_counts: IntArray
    seed: int

    @classmethod
    def of(cls, family: Family, theta: FloatArray, rows: Rows, level_totals: FloatArray) -> "Simulator":
        """`rows` are weighted by the observations that they stand for."""
        weights = rows.unit_weights
        table = beside(rows.x, rows.z, rows.offset)
        means, spreads = column_moments(replace(rows, x=table, z=None))
        table = table - shift_of(table, means)
        # Different rows have different projections on a random direction, which so puts them in a standard order.
        keys = projection(table, np.random.default_rng(0).normal(size=table.shape[1]) / spreads)
        _, kept, codes = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(codes, weights).astype(float)
        seed = zlib.crc32(np.rint(np.bincount(codes, weights * rows.y)).astype("<i8").tobytes())
        wanted = max(_PATTERNS, _PATTERNS_PER_COLUMN * table.shape[1])
        if kept.size > 3 * wanted:
            chances = inclusion_chances(table[kept], counts, wanted)
            counts = np.divide(counts, chances, out=np.zeros_like(counts), where=chances > 0)
        whole = np.diff(np.rint(np.cumsum(counts)), prepend=0).astype(np.int64)
        level_counts = np.maximum(np.rint(level_totals * whole.sum() / level_totals.sum()), 1).astype(np.int64)
        patterns = replace(rows, weights=None).take(kept[whole > 0])
        return cls(family, theta, patterns, whole[whole > 0], level_counts, seed)

    @cached_property
    def _hazards(self) -> tuple[IntArray, FloatArray]:
        """The levels from the thinnest, and each one's probability among those that remain."""
        order = np.argsort(self.level_counts, kind="stable")
        probabilities = level_probabilities(self.family, self.theta, self.patterns)[order]
        remaining = np.cumsum(probabilities[::-1], axis=0)[::-1]
        return order, probabilities / np.maximum(remaining, np.finfo(float).tiny)

    def draw(self, replicate: int) -> Rows:
        rng, (order, hazards) = np.random.default_rng([self.seed, replicate]), self._hazards
        left, cells = self.counts.copy(), np.empty(hazards.shape, dtype=np.int64)
        single = self.counts.max() == 1
        for level, hazard in zip(order[:-1], hazards, strict=False):
            drawn = left * (rng.random(left.size) < hazard) if single else rng.binomial(left, hazard)
            if self.level_counts[level] <= _HELD_COUNT:
                _correct(drawn, left, hazard, int(self.level_counts[level]), rng)
            cells[level] = drawn
            left -= drawn
        cells[order[-1]] = left
        levels, patterns = np.nonzero(cells)
        weights = cells[levels, patterns].astype(float)
        return replace(self.patterns.take(patterns), y=levels.astype(np.int32), weights=weights)


def _correct(drawn: IntArray, left: IntArray, hazard: FloatArray, target: int, rng: np.random.Generator) -> None:
    """Add or remove observations until there are `target`, each with the chance that it would have gone otherwise."""
    while gap := target - int(drawn.sum()):
        chances = np.cumsum((left - drawn) * hazard if gap > 0 else drawn * (1 - hazard))
        if not chances[-1] > 0:
            return
        drawn += np.sign(gap) * np.bincount(chances.searchsorted(rng.random(abs(gap)) * chances[-1]), None, left.size)
        np.clip(drawn, 0, left, out=drawn)


def climb(objective: Objective, theta: FloatArray, *, value_only: bool = False) -> Estimate:
    """Approach the supremum, whether or not it is attained; `converged` says that a unique maximum was found.

    Replicates separate and lose rank all the time, and need two decimals and no diagnosis. So this is Newton's method
    with a ridge where it is needed, and nothing else.
    """
    point = objective.evaluate(theta)
    first, iteration = -point.hessian, 0
    while iteration < _ITERATIONS and np.isfinite(point.value):
        iteration += 1
        factor = exact = Cholesky.of(-point.hessian)
        for ridge in _RIDGES:
            factor = factor or Cholesky.of(np.diag(ridge * np.abs(first.diagonal()) + 1e-200) - point.hessian)
        if factor is None:
            break
        step = factor.solve(point.score)
        if (decrement := float(step @ point.score)) < _NEAR:
            attained = exact is not None and abs(float(step @ first @ step)) < _SMALL_STEP
            if attained or value_only or decrement < _LIMIT:
                value = point.value + decrement / 2
                return Estimate(objective, theta + step, value, point.score, point.hessian, iteration, attained)
        for _ in range(_HALVINGS):
            trial = objective.evaluate(theta + step)
            if trial.value >= point.value and np.isfinite(trial.hessian).all():
                break
            step /= 2
        else:
            break
        theta, point = theta + step, trial
    return Estimate(objective, theta, point.value, point.score, point.hessian, iteration, False)
