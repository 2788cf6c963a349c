"""The four statistics for parallel slopes, on outcomes simulated from the null model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, reduce
from operator import add
from typing import TypeAlias

import numpy as np

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Family
from statsmodels_agg.inference.brant import SeparateCuts, brant_covariance
from statsmodels_agg.inference.covariance import Covariance, covariance
from statsmodels_agg.inference.parallel import Departures, Nesting, wald_test
from statsmodels_agg.inference.simulation import Simulator, climb, sequential_pvalue
from statsmodels_agg.inference.sparseness import expected_information, level_probabilities
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

#: Gives one replicate's statistic for the marked columns.
Statistic: TypeAlias = Callable[[BoolArray], float]

#: The number of replicates follows from a count of the work, never from a clock. The unit is about a second.
_BUDGET = 0.5
_FEWEST_REPLICATES, _MOST_REPLICATES = 19, 499
#: The score test is the one that always answers, so it gets a finer p-value.
_FEWEST_FOR_SCORE = 59
#: Replicates without a statistic are replaced, until there have been this many draws for each one wanted.
_DRAWS = 2
_BLOCK_ROWS = 1 << 17


def expected_departures(nesting: Nesting, theta: FloatArray, rows: Term, design: Term) -> Departures:
    """Return the scores of `rows` at the null `theta`, with the information expected of the same rows in `design`."""
    wider = theta[nesting.source]

    def information(block: Term) -> FloatArray:
        assert isinstance(block, Rows)
        expected = level_probabilities(nesting.null, theta, block) * block.unit_weights
        return expected_information(nesting.free, wider, block, expected)

    score = Likelihood(nesting.free, rows).evaluate(wider, 1).score
    return nesting.departures(score, -reduce(add, map(information, design.blocks(_BLOCK_ROWS))))


@dataclass(eq=False)
class NullDistribution:
    """The replicates of one null model. Each p-value reads as many as it needs, and all tests share them.

    Attributes
    ----------
    nesting : Nesting
        The null family, and the one that frees all the columns under test.
    hypotheses : list of bool array
        The sets of columns that may be asked for.
    """

    simulator: Simulator
    nesting: Nesting
    hypotheses: list[BoolArray]
    _nulls: list[tuple[Rows, Estimate]] = field(default_factory=list)
    _statistics: dict[str, list[dict[bytes, float]]] = field(default_factory=dict)

    def pvalue(self, method: str, columns: BoolArray, observed: float) -> float:
        """`method` may also be "expected", for the score statistic with expected information."""
        return sequential_pvalue(observed, self._replicates(method, columns))

    def work(self, method: str, columns: BoolArray) -> float:
        """Return the most that a p-value can cost."""
        return self._count(method, columns) * self._cost(method, columns)

    def _count(self, method: str, columns: BoolArray) -> int:
        apart = method == "lr" and (self.nesting.null.free | columns).sum() < self.nesting.free.free.sum()
        count = _BUDGET / self._cost(method, columns) / (len(self.hypotheses) if apart else 1)
        fewest = _FEWEST_FOR_SCORE if method in ("expected", "score") else _FEWEST_REPLICATES
        return int(np.clip(count, fewest, _MOST_REPLICATES))

    def _cost(self, method: str, columns: BoolArray) -> float:
        null, simulator = self.nesting.null, self.simulator
        p, cuts, patterns = len(null.columns), len(null.equations), simulator.counts.size
        rows = int(np.minimum(simulator.counts, cuts + 1).sum())
        free = int((null.free | columns if method == "lr" else self.nesting.free.free).sum())
        size = cuts * (p + 1) if method == "brant" else p + cuts * (free + 1)

        def one_pass(rows: int, width: int) -> float:
            return 4e-5 + rows * (2e-8 + 1e-9 * width + 4e-11 * width**2)

        algebra = 4e-5 + 6e-9 * size**2 + 1e-11 * size**3
        fit, step = 4 * one_pass(rows, p) + 3e-8 * cuts * patterns, one_pass(rows, p + free) + algebra
        if method == "brant":
            return fit + 6 * (one_pass(rows * cuts, p) + algebra) + 2e-11 * rows * size**2
        if method in ("lr", "wald"):
            return fit + (6 + np.sqrt(size)) * step
        return fit + 2 * (cuts + 1) * one_pass(patterns, p + free) + 3 * algebra + 5e-5 * len(self.hypotheses)

    def _replicates(self, method: str, columns: BoolArray) -> Iterator[float]:
        known, key, wanted = self._statistics.setdefault(method, []), columns.tobytes(), self._count(method, columns)
        # All hypotheses but the likelihood ratio's come from one refit, so they are worked out together.
        asked = [columns] if method == "lr" else self.hypotheses
        for replicate in range(_DRAWS * wanted):
            if replicate == len(known):
                known.append({})
            if key not in known[replicate]:
                statistic = self._statistic(method, replicate)
                known[replicate] |= {own.tobytes(): _or_nan(statistic, own) for own in asked}
            yield known[replicate][key]
            if not (wanted := wanted - np.isfinite(known[replicate][key])):
                return

    def _statistic(self, method: str, replicate: int) -> Statistic | None:
        """Like the data, a replicate counts only if the fits that its statistic needs exist."""
        if replicate == len(self._nulls):
            rows = self.simulator.draw(replicate)
            self._nulls.append((rows, climb(Likelihood(self.nesting.null, rows), self.simulator.theta)))
        rows, null = self._nulls[replicate]
        if not null.converged:
            return None
        if method == "lr":
            return partial(self._likelihood_ratio, rows, null)
        if method == "expected":
            return expected_departures(self.nesting, null.theta, rows, self._design).statistic
        nesting = self._separate_cuts if method == "brant" else self.nesting
        objective = Likelihood(nesting.free, rows)
        start = null.theta[nesting.source]
        if method == "score":
            at_null = objective.evaluate(start)
            return nesting.departures(at_null.score, at_null.hessian).statistic
        if not (fit := climb(objective, start)).converged:
            return None
        if method == "brant":
            return partial(_wald, nesting.free, fit.theta, brant_covariance(nesting.free, fit.theta, rows))
        return partial(_wald, nesting.free, fit.theta, covariance(fit.hessian, None))

    def _likelihood_ratio(self, rows: Rows, null: Estimate, columns: BoolArray) -> float:
        nesting = self._nesting_for(columns.tobytes())
        return 2 * (
            climb(Likelihood(nesting.free, rows), null.theta[nesting.source], value_only=True).value - null.value
        )

    @cached_property
    def _nesting_for(self) -> Callable[[bytes], Nesting]:
        null, theta = self.nesting.null, self.simulator.theta
        return cache(lambda key: Nesting(null, null.with_free(null.free | np.frombuffer(key, bool), theta)[0]))

    @cached_property
    def _separate_cuts(self) -> Nesting:
        return Nesting(self.nesting.null, SeparateCuts.like(self.nesting.null))

    @cached_property
    def _design(self) -> Rows:
        return self.simulator.patterns.reweighted(self.simulator.counts.astype(float))


def _wald(family: Family, theta: FloatArray, covariance: Covariance, columns: BoolArray) -> float:
    return wald_test(family, theta, covariance, columns).statistic


def _or_nan(statistic: Statistic | None, columns: BoolArray) -> float:
    try:
        return np.nan if statistic is None else statistic(columns)
    except UnsupportedError:
        return np.nan
