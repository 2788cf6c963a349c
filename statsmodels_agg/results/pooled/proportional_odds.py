"""Tests of proportional odds, pooled over imputations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.inference.imputation import between_root, d1_test
from statsmodels_agg.results.proportional_odds.null_model import NullModel

#: Beyond so many seconds, it is not worth finding out how they divide.
_LONG = 2.0


@dataclass(eq=False)
class PooledNullModel(NullModel):
    """The null model of each imputation. Every test is D1, on the slopes' differences or on the standardised scores."""

    nulls: Sequence[NullModel] = ()
    complete_df: float = np.inf
    grouped: bool = False

    def prepare(self, method: str) -> None:
        if method == "lr":
            raise UnsupportedError("Pooled estimates have no likelihood. Use the score or Wald test.")
        for null in self.nulls:
            null.prepare(method)

    def score_work(self) -> float:
        """The simulation, if there is one, is run once."""
        work = self.nulls[0].score_work()
        once = self.nulls[0].calibration_work() if work < _LONG and self._expects else 0.0
        return once + len(self.nulls) * max(work - once, 0.0)

    def test(self, method: str, columns: BoolArray) -> Verdict:
        if method == "score":
            return self._pooled_score(columns)
        differences, covariances = zip(*(null.differences(method, columns) for null in self.nulls), strict=True)
        mean, spread = np.mean(differences, axis=0), between_root(np.array(differences))
        verdict = d1_test(mean, np.mean(covariances, axis=0), spread, self.complete_df, grouped=self.grouped)
        if 2 * sum(null.has_limit(method, columns) for null in self.nulls) > len(self.nulls):
            return verdict
        # The data sets in which all these fits happen to exist are the tamer ones, where the score test seldom rejects.
        if any(null.may_separate for null in self.nulls):
            raise UnsupportedError(
                "It needs more rows in the thin levels. Use the score test, or leave out rare dummies with terms=."
            )
        return Verdict(verdict.statistic, verdict.df, self._pooled_score(columns).pvalue, "score")

    def _pooled_score(self, columns: BoolArray) -> Verdict:
        """Each imputation's scores already allow for its design, so they count as standard normal."""
        with serial_blas():
            scores, ranks, references = zip(*(null.standard_scores(columns) for null in self.nulls), strict=True)
            if not max(ranks):
                return Verdict(0.0, 0, 1.0)
            mean, spread = np.mean(scores, axis=0), between_root(np.array(scores))
            verdict = d1_test(mean, np.eye(mean.size), spread, np.inf, rank=max(ranks))
            reference = max(references, key=references.count)
            if reference == "simulated":
                # What remains is the error of the chi-squared limit, which any one imputation's simulation measures.
                equivalent = special.chdtri(verdict.df, max(verdict.pvalue, np.finfo(float).tiny))
                pvalue = self.nulls[references.index(reference)].calibrated(columns, equivalent)
                return Verdict(verdict.statistic, verdict.df, verdict.pvalue if np.isnan(pvalue) else pvalue, reference)
        return verdict._replace(reference=reference) if reference in ("expected", "rao-scott") else verdict
