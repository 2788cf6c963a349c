"""Tests of proportional odds with absorbed effects, whose errors bias the scores and inflate a likelihood ratio."""

from dataclasses import replace
from functools import cached_property

from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.absorbed import AbsorbedEstimate, AbsorbedLikelihood
from statsmodels_agg.inference.hypothesis import Verdict, rejection_rate
from statsmodels_agg.inference.parallel import Departures
from statsmodels_agg.inference.sparseness import ExpectedCounts
from statsmodels_agg.kinds.absorbed import AbsorbedDataset
from statsmodels_agg.results.proportional_odds.null_model import NullModel

#: The most that a bias may raise the rejections of a 5% test to.
_MOST_REJECTIONS = 0.065
#: The share of the leverage by which a corrected Wald statistic is too large; an uncorrected one has it all.
_WALD_INFLATION = 0.4


class AbsorbedNullModel(NullModel):
    """The score test is always corrected for bias, and uses expected information.

    Where another statistic would not have its limit, it gets the score test's p-value.
    """

    @property
    def _dataset(self) -> AbsorbedDataset:
        dataset = self.relaxation.dataset
        assert isinstance(dataset, AbsorbedDataset)
        return dataset

    def prepare(self, method: str) -> None:
        self._dataset.check_test(method, self.estimate)
        _ = self._corrected
        super().prepare(method)

    @cached_property
    def _corrected(self) -> AbsorbedEstimate:
        estimate, dataset = self.estimate, replace(self._dataset, corrected=True)
        if not self._dataset.corrected:
            estimate = dataset.maximise(estimate.objective.family, estimate.theta)
            dataset.assess(estimate)
        assert isinstance(estimate, AbsorbedEstimate)
        return estimate

    @cached_property
    def _at_null(self) -> tuple[AbsorbedLikelihood, FloatArray]:  # type: ignore[override]
        profile, theta = self._dataset.objective(self._nesting.free), self._corrected.theta[self._nesting.source]
        profile.at(theta, self._corrected.effects)
        return profile, theta

    @cached_property
    def _scores(self) -> tuple[Departures, FloatArray]:
        """The departures less their bias, and that bias."""
        profile, theta = self._at_null
        point = profile.expected(theta)
        bias = profile.data.score_bias(profile.family, profile.linearised(theta))[0]
        departures = self._nesting.departures(profile.evaluate(theta).score - bias, -profile.information(point))
        return departures, departures.projection @ bias

    @cached_property
    def _observed(self) -> Departures:
        return self._scores[0].under(self._meat)

    def _rejections(self, columns: BoolArray, share: float, inflation: float = 0.0) -> float:
        """Return how often a true null is rejected if this share of the bias remains."""
        departures, bias = self._scores
        df = departures.informed(columns)[0].size
        size = replace(departures, score=share * bias).statistic(columns) / self._dataset.data.typical_sampling_weight
        return rejection_rate(df, size + inflation * df) if df else 0.0

    def has_limit(self, method: str, columns: BoolArray, *, alone: bool = False) -> bool:
        share, inflation = (0.0, _WALD_INFLATION) if self._dataset.corrected else (1.0, 1.0)
        if (
            method != "score"
            and self._rejections(columns, share, inflation * self._dataset.shortness.leverage) > _MOST_REJECTIONS
        ):
            return False
        return super().has_limit(method, columns, alone=alone)

    def _score_test(self, columns: BoolArray) -> Verdict:
        if self._rejections(columns, self._dataset.shortness.remaining_share(self._corrected)) > _MOST_REJECTIONS:
            raise UnsupportedError(
                "With so many short groups, the bias that the correction leaves would pass for a departure from "
                "proportional odds. Use the test of feologit."
            )
        return super()._score_test(columns)

    def score_work(self) -> float:
        size = self._nesting.free.size
        return 1e-10 * size**3 + len(self._dataset.representative) * size * (2e-8 + 2e-10 * size * self._robust)

    @cached_property
    def _counts(self) -> ExpectedCounts:
        data, estimate, design = self._dataset.data, self._corrected, self._design
        rows, clusters = data.with_effects(estimate.effects, data.positions), None if design is None else design.groups
        return ExpectedCounts(estimate.objective.family, estimate.theta, rows, self._dataset.frequencies(), clusters)

    def _can_simulate(self, method: str) -> bool:
        """Data drawn with the estimated effects would be more extreme than those that the true effects give."""
        return False

    def _model_based(self, columns: BoolArray, limit: Verdict | None) -> Verdict:
        return self._observed.test(columns)

    @cached_property
    def _standardisation(self) -> tuple[Departures, FloatArray, FloatArray | None]:
        departures, totals, typical = self._observed, self._unit_totals(), self._dataset.data.typical_sampling_weight
        return (
            departures,
            typical * departures.information,
            None if totals is None else totals @ departures.projection.T,
        )
