"""The four tests against one null model: each statistic, and the reference that gives it a true p-value."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy import sparse, special
from scipy.linalg import solve_triangular

from statsmodels_agg._threads import serial_blas
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.errors import EstimationError, SeparationError, UnsupportedError
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.estimation.scale import ScaleCentring
from statsmodels_agg.inference.brant import SeparateCuts, brant_covariance
from statsmodels_agg.inference.covariance import CovarianceSpec, Meat
from statsmodels_agg.inference.hypothesis import Verdict, chi_squared
from statsmodels_agg.inference.null_distribution import NullDistribution, expected_departures
from statsmodels_agg.inference.parallel import Departures, Nesting, slope_differences, wald_test
from statsmodels_agg.inference.rao_scott import few_rows_test, rao_scott_test
from statsmodels_agg.inference.sampling import StratifiedDesign
from statsmodels_agg.inference.simulation import Simulator, climb
from statsmodels_agg.inference.sparseness import ExpectedCounts, expected_information
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.limits import check_parameters
from statsmodels_agg.results.proportional_odds.relaxation import Relaxation, converged, explained

#: Tests the marked columns against the statistic's limit.
Tester: TypeAlias = "partial[Verdict]"

#: A simulation that would take more than about this many seconds gives way to the score test's.
_MOST_WORK = 20.0
#: The least share of a repaired two-way variance that is believed, since without the repair it may be negative.
_LEAST_UNREPAIRED = 0.6
#: The fewest degrees of freedom from which a design's moments can be estimated.
_LEAST_DF = 5
_LEAST_UNSAMPLED = 0.01
#: A test of at most so many constraints rests on few rows if their squares have more than this relative variance.
_FEW_CONSTRAINTS, _ERRATIC = 2, 0.5
_TOO_LITTLE = (
    "These data hold too little information on the slopes at each cut for a test. Merge thin levels, or test fewer "
    "terms with terms=."
)
#: Beyond this many values, the units' scores are added up in groups.
_TOTALS_CELLS = 1 << 22


@dataclass(eq=False)
class NullModel:
    """The model with the `free` columns non-parallel, against the alternatives that also free some of `terms`."""

    relaxation: Relaxation
    free: BoolArray
    terms: dict[str, BoolArray]

    @staticmethod
    def of(relaxation: Relaxation, free: BoolArray, terms: dict[str, BoolArray]) -> "NullModel":
        """Return the kind of null model that the results call for."""
        return relaxation.results.null_model_type(relaxation, free, terms)

    @cached_property
    def tested(self) -> BoolArray:
        return np.logical_or.reduce(list(self.terms.values()))

    @cached_property
    def estimate(self) -> Estimate:
        return self.relaxation.fit(self.free)

    def prepare(self, method: str) -> None:
        """Raise unless this method can be used."""
        self.relaxation.dataset.check_test(method, self.estimate)
        if method == "lr":
            self.relaxation.results.check_likelihood_ratio()
        elif method == "score":
            _ = self._observed
        else:
            try:
                _ = self._brant if method == "brant" else self.wald
            except EstimationError as error:
                raise explained(error, "a binary model" if method == "brant" else "the non-parallel model") from None

    def test(self, method: str, columns: BoolArray) -> Verdict:
        """Return the method's statistic, with a calibrated p-value where the statistic's limit would mislead."""
        if method == "score":
            return self._score_test(columns)
        if method == "lr":
            verdict, attained = self._likelihood_ratio(columns)
        else:
            verdict, attained = self._brant_test(columns) if method == "brant" else self.wald(columns), True
        if attained and self.has_limit(method, columns):
            return verdict
        if not self._calibrates:
            return Verdict(verdict.statistic, verdict.df, self._score_test(columns).pvalue, "score")
        # The data sets in which a fit happens to exist are the tamer ones, among which the score test seldom rejects.
        if not self.relaxation.results.cov_spec.independent and self.may_separate:
            raise UnsupportedError(
                "With clusters or weights it needs more rows in the thin levels. Use the score test, or leave out "
                "rare dummies with terms=."
            )
        if method == "brant" and verdict.df == 1 and self._counts.is_rare_dummy(columns):
            # Where the middle level lacks a dummy, the statistic is larger than any departure would make it.
            raise UnsupportedError("Brant's test needs more rows in the thin levels. Use the score test.")
        with serial_blas():
            pvalue = self._simulated(method, columns, verdict.statistic) if self._can_simulate(method) else np.nan
        if np.isnan(pvalue):
            return Verdict(verdict.statistic, verdict.df, self._score_test(columns).pvalue, "score")
        return Verdict(verdict.statistic, verdict.df, pvalue, "simulated")

    def has_limit(self, method: str, columns: BoolArray, *, alone: bool = False) -> bool:
        """Whether the data are ample enough for the statistic's limit; `alone`, if no other term is freed with it."""
        # The Wald and Brant tests estimate the other terms' slopes too, and a sandwich then rests on smaller residuals.
        wald = method in ("wald", "brant")
        freed = self.free | (self.tested if wald and not alone else columns)
        if (verdict := self.relaxation.dataset.has_limit(method, columns, freed)) is not None:
            return verdict
        return self._counts.supports(columns, freed, method, sandwich=self._robust and method != "lr")

    def score_statistic(self, columns: BoolArray) -> Verdict | None:
        """Return the score test against its limit, if it exists."""
        with suppress(UnsupportedError):
            return self._observed.test(columns, use_f=self._use_f)
        return None

    def score_work(self) -> float:
        """Return about the seconds that the joint score test takes."""
        size, width = self._nesting.free.size, len(self.free) + int(self._nesting.free.free.sum())
        work = (
            1e-10 * size**3
            + 4e-11 * len(self.relaxation.dataset.representative) * (size if self._robust else width) ** 2
        )
        if work > _MOST_WORK / 10 or self.has_limit("score", self.tested):
            return work
        return work * len(self._nesting.free.levels) + self.calibration_work()

    @cached_property
    def _calibrates(self) -> bool:
        return self.relaxation.dataset.has_limit("score", self.tested, self.free | self.tested) is None

    @property
    def _robust(self) -> bool:
        return self.relaxation.results.cov_spec.kind != "nonrobust"

    @property
    def _use_f(self) -> bool:
        return bool(self.relaxation.results.use_t)

    @cached_property
    def _nesting(self) -> Nesting:
        null, free = self.estimate.objective.family, self.free | self.tested
        check_parameters(int(free.sum()) * len(null.equations))
        return Nesting(null, null.with_free(free, self.estimate.theta)[0])

    @cached_property
    def _design(self) -> StratifiedDesign | None:
        """The sampling design, if its units are independent and made of the dataset's representative rows."""
        dataset = self.relaxation.dataset
        with suppress(UnsupportedError):
            if self._robust and dataset.frequencies().size == len(dataset.representative):
                design = dataset.sampling(self.relaxation.results.cov_spec)
                return design if isinstance(design, StratifiedDesign) else None
        return None

    @cached_property
    def _counts(self) -> ExpectedCounts:
        dataset, design = self.relaxation.dataset, self._design
        rows, facts = dataset.representative, dataset.facts
        if dataset.exact_rows is None:
            rows = rows.reweighted(rows.unit_weights * (facts.level_totals.sum() / rows.total_weight))
        counts = rows.unit_weights
        if facts.weighting == "sampling":
            counts = np.full(len(rows), facts.nobs / len(rows)) if design is None else dataset.frequencies()
        clusters = None if design is None else design.groups
        return ExpectedCounts(self.estimate.objective.family, self.estimate.theta, rows, counts, clusters)

    # The statistics.

    @cached_property
    def wald(self) -> Tester:
        estimate = self.relaxation.fit(self.free | self.tested)
        covariance = self.relaxation.dataset.covariance(estimate, self.relaxation.results.cov_spec)
        return partial(wald_test, estimate.objective.family, estimate.theta, covariance, use_f=self._use_f)

    @cached_property
    def _brant(self) -> Tester:
        dataset, spec, null = self.relaxation.dataset, self.relaxation.results.cov_spec, self.estimate.objective.family
        family = SeparateCuts.like(null)
        check_parameters(family.size)
        estimate = converged(dataset.maximise(family, null.with_free(family.free, self.estimate.theta)[1]))
        if self._robust or dataset.facts.likelihood != "exact":
            covariance = dataset.covariance(estimate, spec if self._robust else CovarianceSpec("HC0"))
        else:
            covariance = brant_covariance(family, estimate.theta, estimate.objective.term)
        return partial(wald_test, family, estimate.theta, covariance, use_f=self._use_f)

    def _brant_test(self, columns: BoolArray) -> Verdict:
        try:
            return self._brant(columns)
        except UnsupportedError:
            if self._robust:
                raise
            raise UnsupportedError(
                "The binary models' curves cross so far that they imply no valid covariance. Use the score test."
            ) from None

    def _likelihood_ratio(self, columns: BoolArray) -> tuple[Verdict, bool]:
        """Return the test, and whether the wider model has an estimate. If not, the statistic is its limit."""
        try:
            value, attained = self.relaxation.fit(self.free | columns).value, True
        except SeparationError as error:
            value, attained = error.supremum, False
        except EstimationError:
            family, start = self.estimate.objective.family.with_free(self.free | columns, self.estimate.theta)
            value, attained = climb(self.relaxation.dataset.objective(family), start).value, False
        df = int(columns.sum()) * (len(self.relaxation.family.equations) - 1)
        return chi_squared(2 * max(value - self.estimate.value, 0.0), df), attained

    @cached_property
    def _at_null(self) -> tuple[Likelihood, FloatArray]:
        # A dataset may hold several terms; the score must come from the one that the null fit maximised.
        objective = replace(self.relaxation.dataset.objective(self._nesting.free), term=self.estimate.objective.term)
        return objective, self.estimate.theta[self._nesting.source]

    @cached_property
    def _meat(self) -> Meat | None:
        return self.relaxation.dataset.meat(*self._at_null, self.relaxation.results.cov_spec) if self._robust else None

    @cached_property
    def _observed(self) -> Departures:
        (objective, theta), meat = self._at_null, self._meat
        evaluation = objective.evaluate(theta)
        if (centring := ScaleCentring.of(objective.family)) is not None:
            evaluation, jacobian = centring.derivatives(theta, evaluation), centring.jacobian(theta)
            meat = meat and replace(meat, matrix=jacobian.T @ meat.matrix @ jacobian)
        return self._nesting.departures(evaluation.score, evaluation.hessian).under(meat)

    def _score_test(self, columns: BoolArray) -> Verdict:
        if not self._calibrates:
            if not self.has_limit("score", columns):
                raise UnsupportedError(_TOO_LITTLE)
            return self._observed.test(columns, use_f=self._use_f)
        limit = self.score_statistic(columns)
        if limit is not None and self._serves(limit, columns):
            return limit
        with serial_blas():
            calibrated = self._rao_scott(columns) if self._robust else self._model_based(columns, limit)
        if np.isnan(calibrated.pvalue):
            raise UnsupportedError(_TOO_LITTLE)
        return calibrated if limit is None else calibrated._replace(statistic=limit.statistic, df=limit.df)

    def _serves(self, limit: Verdict, columns: BoolArray) -> bool:
        # Hotelling's test loses its power as the constraints use up the design's degrees of freedom.
        df = self._observed.df
        return (df is None or 2 * limit.df <= df or df < _LEAST_DF) and self.has_limit("score", columns)

    # What a pooled test needs of each imputation.

    def differences(self, method: str, columns: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the differences that the Wald or Brant test examines, and their covariance."""
        family, theta, covariance = (self._brant if method == "brant" else self.wald).args
        return slope_differences(family, theta, covariance, columns)

    def standard_scores(self, columns: BoolArray) -> tuple[FloatArray, int, str]:
        """Return scores that are standard normal under the null, their rank, and the score test's reference.

        Their length gives the test's own p-value, except that a simulated one is left to `calibrated`.
        """
        if self._expects and not ((limit := self.score_statistic(columns)) and self._serves(limit, columns)):
            reference = "expected" if self._counts.supports_expected_information(columns) else "simulated"
            return *self._expected.standardised(columns), reference
        verdict = self.test("score", columns)
        departures, variance = self._standardisation[:2] if verdict.reference == "rao-scott" else (self._observed, None)
        scores, rank = departures.standardised(columns, variance)
        if verdict.reference != "chi2" and scores.any():
            scores *= np.sqrt(special.chdtri(rank, max(verdict.pvalue, np.finfo(float).tiny)) / (scores @ scores))
        return scores, rank, "rao-scott" if verdict.reference == "rao-scott" else "chi2"

    def calibrated(self, columns: BoolArray, statistic: float) -> float:
        """Return the simulated p-value of a score statistic with expected information."""
        return self._simulated("expected", columns, statistic)

    def calibration_work(self) -> float:
        """Return the part of `score_work` that is simulation."""
        thin = not (self._robust or self.relaxation.dataset.facts.groups or self.has_limit("score", self.tested))
        simulated = thin and not self._counts.supports_expected_information(self.tested)
        return self._distribution.work("expected", self.tested) if simulated else 0.0

    @property
    def _expects(self) -> bool:
        """Whether the rows are exact and independent, so that thin levels call for the expected information."""
        facts = self.relaxation.dataset.facts
        return self._calibrates and not self._robust and facts.likelihood == "exact" and not facts.groups

    # The calibrations.

    @cached_property
    def may_separate(self) -> bool:
        return self._counts.may_separate(self.tested)

    def _can_simulate(self, method: str) -> bool:
        if method == "brant" and self.relaxation.dataset.facts.likelihood != "exact":
            return False
        return method == "lr" or not self._robust

    @cached_property
    def _distribution(self) -> NullDistribution:
        counts, totals = self._counts, self.relaxation.dataset.facts.level_totals
        simulator = Simulator.of(counts.family, counts.theta, counts.rows, totals)
        return NullDistribution(simulator, self._nesting, [self.tested, *self.terms.values()])

    def _simulated(self, method: str, columns: BoolArray, observed: float) -> float:
        if method not in ("score", "expected") and self._distribution.work(method, columns) > _MOST_WORK:
            return np.nan
        return self._distribution.pvalue(method, columns, observed)

    @cached_property
    def _expected(self) -> Departures:
        rows = self.estimate.objective.term
        return expected_departures(self._nesting, self.estimate.theta, rows, rows)

    def _model_based(self, columns: BoolArray, limit: Verdict | None) -> Verdict:
        """Observed information is erratic in thin levels, so rows use the expected. Other data do not determine it."""
        if self.relaxation.dataset.facts.likelihood != "exact":
            if limit is None:
                return self._observed.test(columns)
            return Verdict(limit.statistic, limit.df, self._simulated("score", columns, limit.statistic), "simulated")
        statistic, df = self._expected.statistic(columns), self._expected.informed(columns)[0].size
        if not self._counts.supports_expected_information(columns):
            # This fails if the null model itself can hardly ever be refitted.
            pvalue = self.calibrated(columns, statistic)
            if not np.isnan(pvalue):
                return Verdict(statistic, df, pvalue, "simulated")
        return chi_squared(statistic, df)._replace(reference="expected")

    @cached_property
    def _standardisation(self) -> tuple[Departures, FloatArray, FloatArray | None]:
        """The departures under the design, their variance under the model, and their total in each unit."""
        (objective, theta), counts, free = self._at_null, self._counts, self._nesting.free
        information = expected_information(free, theta, counts.rows, counts.probabilities * counts.rows.unit_weights)
        departures = self._nesting.departures(objective.evaluate(theta, 1).score, -information).under(self._meat)
        if (weights := counts.sampling_weights).min() < weights.max():
            information = expected_information(free, theta, counts.rows, counts.variances)
        projection, typical = departures.projection, np.average(weights[0], weights=counts.counts)
        variance = projection @ information @ projection.T * (typical if weights.min() == weights.max() else 1)
        variance *= 1.0 if self._design is None else max(1 - np.mean(self._design.fractions), _LEAST_UNSAMPLED)
        totals = self._unit_totals()
        return departures, variance, None if totals is None else totals @ projection.T

    def _unit_totals(self) -> FloatArray | None:
        """Return the scores of the clusters, or else of the rows; None where the data do not show the units."""
        (objective, theta), codes = self._at_null, self._counts.clusters
        if self._design is None or (codes is None and (self._counts.counts != 1).any()):
            return None
        codes = (np.arange(len(self._counts.rows)) if codes is None else codes) % max(_TOTALS_CELLS // theta.size, 500)
        totals, start = np.zeros((codes.max() + 1, theta.size)), 0
        for scores, weights in objective.score_blocks(theta):
            own, start = codes[start : start + weights.size], start + weights.size
            totals += sparse.csc_array((weights, own, np.arange(own.size + 1)), (len(totals), own.size)) @ scores
        return totals

    def _rao_scott(self, columns: BoolArray) -> Verdict:
        facts, df = self.relaxation.dataset.facts, self._observed.df
        if df is not None and df < _LEAST_DF:
            raise UnsupportedError(f"The design's {df:g} degrees of freedom are too few for this test.")
        if facts.inference == "sandwich" and facts.weighting != "sampling":
            raise UnsupportedError(f"The levels are too thin for this test, which cannot be calibrated: {facts.why}.")
        departures, variance, totals = self._standardisation
        chosen, factor = departures.informed(columns, variance / variance.diagonal().max())
        if not chosen.size or departures.variance is None:
            return Verdict(0.0, 0, np.nan)
        whitening = solve_triangular(factor, np.eye(chosen.size), lower=True) / np.sqrt(variance.diagonal().max())
        design = whitening @ departures.variance[np.ix_(chosen, chosen)] @ whitening.T
        score, standardising = whitening @ departures.score[chosen], whitening @ departures.projection[chosen]
        if self._meat is not None and self._meat.repair is not None:
            # The test rests on the trace, which needs no repair: with it, it would hardly ever reject.
            added = np.sum(standardising @ self._meat.repair * standardising)
            design *= max(1 - added / design.trace(), _LEAST_UNREPAIRED)
        few = chosen.size <= _FEW_CONSTRAINTS and facts.likelihood == "exact"
        if few and (kurtosis := self._counts.kurtosis(columns)) > _ERRATIC * chosen.size**2:
            squares = self.relaxation.dataset.meat(*self._at_null, CovarianceSpec("HC0")).matrix
            return few_rows_test(score, design.trace() - np.sum(standardising @ squares * standardising), kurtosis)
        design *= 1 + self._counts.shrinkage(columns)
        totals = None if totals is None else totals[:, chosen] @ whitening.T
        return rao_scott_test(score, design, df, totals)
