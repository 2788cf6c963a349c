"""Tests of proportional odds with random effects. Thin data are calibrated by drawing the effects too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statsmodels_agg._progress import progress_bar
from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import BoolArray, IntArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.multilevel import rough_maximum
from statsmodels_agg.inference.hypothesis import Verdict, chi_squared
from statsmodels_agg.inference.sampling import StratifiedDesign
from statsmodels_agg.inference.simulation import sequential_pvalue
from statsmodels_agg.inference.sparseness import ExpectedCounts
from statsmodels_agg.kinds.multilevel.arrangement import RandomFactor, arrange
from statsmodels_agg.kinds.multilevel.dataset import MultilevelDataset
from statsmodels_agg.likelihood.multilevel.objective import GroupedRows, MarginalLikelihood
from statsmodels_agg.results.proportional_odds.null_model import NullModel

#: The seconds, by a count of the work, that one simulated p-value aims at, and that it may take.
_BUDGET, _MOST_WORK = 2.0, 30.0
_FEWEST_REPLICATES, _MOST_REPLICATES = 39, 499
#: The passes over the rows in a replicate's two fits, and the draws that may lack a level for each one wanted.
_PASSES, _DRAWS = 20, 20
#: A replicate's fits stop at this Newton decrement.
_NEAR = 0.01


@dataclass(eq=False)
class MultilevelNullModel(NullModel):
    """Where a statistic has no chi-squared limit, its p-value is that of the likelihood ratio among simulated samples.

    Those are fitted roughly, by Laplace's approximation. So is the observed one, which keeps the comparison fair.
    """

    @property
    def _dataset(self) -> MultilevelDataset:
        assert isinstance(self.relaxation.dataset, MultilevelDataset)
        return self.relaxation.dataset

    def prepare(self, method: str) -> None:
        if method == "score" and not self.has_limit(method, self.tested):
            self._dataset.check_test(method, self.estimate)
        else:
            super().prepare(method)

    def test(self, method: str, columns: BoolArray) -> Verdict:
        verdict: Verdict | None
        if method == "lr":
            verdict, attained = self._likelihood_ratio(columns)
        else:
            verdict, attained = self.wald(columns) if method == "wald" else self.score_statistic(columns), True
        if verdict is not None and attained and self.has_limit(method, columns):
            return verdict
        ratio, attained = self._likelihood_ratio(columns)
        shown = verdict or ratio
        if not self._robust and attained and self.has_limit("lr", columns):
            return Verdict(shown.statistic, shown.df, ratio.pvalue, "lr")
        if (key := columns.tobytes()) not in self._pvalues:
            self._pvalues[key] = self._simulated_pvalue(columns)
        return Verdict(shown.statistic, shown.df, self._pvalues[key], "simulated" if method == "lr" else "lr")

    def score_statistic(self, columns: BoolArray) -> Verdict | None:
        return None if self._dataset.grouped.n_nuisance else super().score_statistic(columns)

    def score_work(self) -> float:
        work = (self._nesting.free.size + 5) * self._dataset.grouped.work(self.estimate.objective.points)
        return work if self.has_limit("score", self.tested) else np.inf

    @cached_property
    def _pvalues(self) -> dict[bytes, float]:
        return {}

    @cached_property
    def _counts(self) -> ExpectedCounts:
        """The levels' counts are expected at the probabilities that the pooled model gives them."""
        dataset, rows, clusters = self._dataset, self._dataset.representative, None
        pooled = dataset.pooled_fit(self.estimate.objective.family)
        if self._robust:
            design = dataset.sampling(self.relaxation.results.cov_spec)
            own = design.groups if isinstance(design, StratifiedDesign) else None
            codes = dataset.arrangement.factors[0].codes
            clusters = (codes if own is None else own[codes]).astype(np.intp)
        return ExpectedCounts(pooled.objective.family, pooled.theta, rows, rows.unit_weights, clusters)

    def _likelihood_ratio(self, columns: BoolArray) -> tuple[Verdict, bool]:
        df = int(columns.sum()) * (len(self.relaxation.family.equations) - 1)
        try:
            return chi_squared(
                2 * max(self.relaxation.fit(self.free | columns).value - self.estimate.value, 0.0), df
            ), True
        except EstimationError:
            self._check_simulable()
            return chi_squared(self._rough_ratio(self._dataset.grouped, columns), df), False

    def _check_simulable(self) -> None:
        if self._robust or self._dataset.exact_rows is None or _FEWEST_REPLICATES * self._replicate_work > _MOST_WORK:
            cause = (
                "robust errors" if self._robust else "brackets" if self._dataset.exact_rows is None else "so many rows"
            )
            raise UnsupportedError(
                f"The levels are too thin for the chi-squared limit, and with random effects and {cause} no p-value "
                "is simulated. Merge thin levels, or leave out rare dummies with terms=."
            )

    @property
    def _replicate_work(self) -> float:
        term = self._dataset.grouped
        return _PASSES * term.work(1) * max(1.0, term.total_weight / max(len(term.rows), 5000))

    @serial_blas()
    def _rough_ratio(self, term: GroupedRows, columns: BoolArray) -> float:
        family = self.estimate.objective.family
        null = MarginalLikelihood.of(family, term, 1)
        theta = rough_maximum(null, family.off_boundary(self.estimate.theta), _NEAR)
        wider, start = family.with_free(self.free | columns, theta)
        baseline, free = null.evaluate(theta, 0).value, null.changed(family=wider)
        # The last step is taken untried, and may cross the curves.
        end = rough_maximum(free, start, _NEAR)
        values = (free.evaluate(start + share * (end - start), 0).value for share in (1.0, 0.95, 0.7, 0.0))
        return 2 * max(next(filter(np.isfinite, values), -np.inf) - baseline, 0.0)

    @cached_property
    def _observations(self) -> tuple[GroupedRows, list[RandomFactor]]:
        """The data with a row for each observation, and the factors' codes in that order."""
        term, factors = self._dataset.grouped, self._dataset.arrangement.factors
        each = np.repeat(np.arange(len(term.rows)), np.maximum(term.rows.unit_weights.round(), 1).astype(np.intp))
        original = arrange(factors).rows[each]
        order, groups, factors, _ = arrange([factor._replace(codes=factor.codes[original]) for factor in factors])
        rows = replace(term.rows.take(each[order]), weights=None)
        factors = [factor._replace(codes=factor.codes[order]) for factor in factors]
        return GroupedRows(rows, term.columns[:, each[order]], term.order, groups), factors

    def _outcomes(self, count: int) -> Iterator[IntArray]:
        """Draw outcomes from the null model, in which every level has rows as it has in the data."""
        (term, factors), family, theta = self._observations, self.estimate.objective.family, self.estimate.theta
        rng, rows, loads = np.random.default_rng(0), term.rows, family.root(theta).T @ term.columns
        for _ in range(_DRAWS * count):
            offset = 0.0 if rows.offset is None else rows.offset
            for factor in factors:
                effects = rng.standard_normal((factor.columns.size, factor.size))
                offset = offset + (loads[factor.columns] * effects[:, factor.codes]).sum(axis=0)
            y = family.fixed.simulate(rng, theta[: family.fixed.size], rows.x, rows.z, offset)
            if np.bincount(y, minlength=len(family.levels)).all():
                yield y

    def _simulated_pvalue(self, columns: BoolArray) -> float:
        self._check_simulable()
        count = int(np.clip(_BUDGET / self._replicate_work, _FEWEST_REPLICATES, _MOST_REPLICATES) + 1) // 20 * 20 - 1
        term = self._observations[0]
        with progress_bar(range(count), label="Simulating", unit=" samples") as bar:
            samples = (
                replace(term, rows=replace(term.rows, y=y)) for _, y in zip(bar, self._outcomes(count), strict=False)
            )
            return sequential_pvalue(self._rough_ratio(term, columns), (self._rough_ratio(s, columns) for s in samples))
