"""The interface between a kind of data and everything above it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import pandas as pd

from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design.schema import Node, Schema
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.estimation.moments import ColumnMoments, column_moments
from statsmodels_agg.estimation.newton import Estimate, Optimiser, newton
from statsmodels_agg.estimation.restarts import has_rivals, highest_maximum
from statsmodels_agg.families import Family
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec, Meat, covariance
from statsmodels_agg.inference.folds import split_units
from statsmodels_agg.inference.replicates import ReplicateDesign
from statsmodels_agg.inference.resampling import bootstrap_multipliers
from statsmodels_agg.inference.sampling import SamplingDesign, StratifiedDesign
from statsmodels_agg.likelihood.objective import Likelihood, RowScores
from statsmodels_agg.likelihood.rows import Rows
from statsmodels_agg.likelihood.term import Term

#: Rows in one frame from `Dataset.covariates`.
CHUNK_ROWS = 1 << 16

#: An item of `Dataset.fitted_rows`, and then those rows' outcomes and weights.
Observations: TypeAlias = tuple[pd.Index, list[Node], FloatArray | None, IntArray, FloatArray]

Method = Literal["penalised", "bayes", "bias_reduction", "bootstrap", "profile", "replicate", "brant"]


@dataclass(frozen=True, eq=False)
class Facts:
    """The small description of a dataset, which outlives `remove_data`.

    Attributes
    ----------
    likelihood : str
        A few words for the summary, such as "exact" or "symbolic, uniform bins".
    level_totals : float array
        The total weight of each observed level.
    nobs : float
        The sum of the frequency weights, otherwise the number of rows.
    n_dropped : int
        Rows left out for missing values.
    weighting : {"none", "frequency", "sampling"}
    inference : {"likelihood", "sandwich", "none"}
        "sandwich": the objective is no likelihood, so there is no AIC or plain LR test. "none": estimates and
        standard errors only, for the reason in `why`.
    why : str
        The reason for an `inference` other than "likelihood", as a clause for messages.
    notes : tuple of str
        Sentences for the summary: what was assumed, dropped or kept.
    weight_columns : tuple of str
        The columns whose product is a row's weight; none if the weights were not given as columns.
    groups : mapping
        The number of groups of each factor that has random or fixed effects.
    n_suppressed : int
        The cells whose counts are known only by their range.
    empty_count : float
        The middle of that range, at which the totals count them.
    """

    likelihood: str
    level_totals: FloatArray
    nobs: float
    n_dropped: int = 0
    weighting: Literal["none", "frequency", "sampling"] = "none"
    inference: Literal["likelihood", "sandwich", "none"] = "likelihood"
    why: str = ""
    notes: tuple[str, ...] = ()
    weight_columns: tuple[str, ...] = ()
    groups: Mapping[str, int] = field(default_factory=dict)
    n_suppressed: int = 0
    empty_count: float = 0.0

    @classmethod
    def weighted(
        cls,
        likelihood: str,
        level_totals: FloatArray,
        nobs: float,
        n_dropped: int,
        columns: tuple[str, ...],
        *,
        frequency: bool,
        sampling: bool,
    ) -> "Facts":
        """Fill in what follows from the kinds of weight."""
        if sampling:
            why = "sampling weights make the objective a pseudo-likelihood"
            return cls(likelihood, level_totals, nobs, n_dropped, "sampling", "sandwich", why, weight_columns=columns)
        return cls(
            likelihood, level_totals, nobs, n_dropped, "frequency" if frequency else "none", weight_columns=columns
        )

    @property
    def mean_weight(self) -> float:
        """The weight of one observation, which is 1 unless there are sampling weights."""
        return float(self.level_totals.sum() / self.nobs) if self.weighting == "sampling" else 1.0

    def check_testable(self) -> None:
        if self.inference == "none":
            raise UnsupportedError(f"No test is valid here: {self.why}.")


@dataclass(frozen=True, eq=False)
class Assessment:
    """What a kind of data has to say about one fit: sentences for the summary, and `results.diagnostics`."""

    notes: tuple[str, ...] = ()
    figures: Mapping[str, float] = field(default_factory=dict)


def refuse_design(spec: CovarianceSpec) -> None:
    """Refuse the options that only rows can serve."""
    if spec.columns:
        raise UnsupportedError(
            "Aggregated data do not record clusters, strata or replicate weights; fit the rows for those errors."
        )


def null_maximum(objective: Likelihood, level_totals: FloatArray) -> float:
    """Maximise in the cuts or intercepts alone."""
    start, constants = objective.family.start(level_totals), objective.family.positions("cut", "intercept")
    return newton(objective, start, vary=constants).value if constants.size else objective.evaluate(start, 0).value


class Dataset(ABC):
    """Data of one kind, ready for any family.

    Models, tests, bootstraps and penalised fits use nothing else, so a new kind of data is one subclass. It must
    supply `term` and `representative`; the other methods have defaults, or refuse.
    """

    schema: Schema
    facts: Facts
    #: What an average over `covariates` assumes, printed with marginal effects.
    covariates_note = ""
    #: Whether `covariates` yields points that stand for binned variables, rather than real rows.
    covariates_are_assumed = False
    #: The ways to fit, to test or to get errors that would be wrong for these data, each with its message.
    refusals: ClassVar[Mapping[Method, str]] = {}

    @property
    @abstractmethod
    def term(self) -> Term: ...

    @property
    @abstractmethod
    def representative(self) -> Rows:
        """Exact rows that resemble the data (the rows, bin centres, a sample), for centring and crossing checks."""

    @property
    def exact_rows(self) -> Rows | None:
        """All the observations as rows in memory, if that is what the data are."""
        return None

    # Preparing for a model.

    def extended(self, family: Family) -> Family:
        """Return the family with the parameters that these data add, such as the variances of random effects."""
        return family

    def for_family(self, family: Family) -> "Dataset":
        """Return the data with whatever they estimate from a model's outcome; the refits of its tests share that."""
        return self

    def for_free_slopes(self) -> "Dataset":
        """Return the data with the further unknowns that matter only where slopes may differ between cuts."""
        return self

    def for_penalty(self) -> "Dataset":
        """Return the data with that estimate held fixed, so that it cannot stand in for the slopes that are shrunk."""
        return self

    def check_method(self, method: Method) -> None:
        if method in self.refusals:
            raise UnsupportedError(self.refusals[method])

    # Fitting.

    def objective(self, family: Family) -> Likelihood:
        """Return the objective, or refuse a family that these data cannot serve."""
        return Likelihood(family, self.term)

    def serves(self, family: Family) -> bool:
        """Whether the `objective` is right for this family."""
        return self.objective(family).term.serves(family)

    def maximise(self, family: Family, start: FloatArray | None = None, optimiser: Optimiser = newton) -> Estimate:
        """Fit a family from theta = `start`. Every unpenalised fit goes through here, the refits of tests included."""
        objective = self.objective(family)
        if start is not None:
            return optimiser(objective, start)
        estimate = optimiser(objective, family.start(self.facts.level_totals))
        return highest_maximum(estimate, optimiser, self.representative) if has_rivals(estimate) else estimate

    def without_random_effects(self, estimate: Estimate) -> Estimate:
        return estimate

    def null_value(self, family: Family) -> float:
        """Return the objective's maximum with cuts or intercepts alone, and the offset if there is one."""
        totals = self.facts.level_totals
        if not self.schema.offset and family.spacing == "flexible":
            shares = totals / totals.sum()
            rests = 0.0 if family.is_likelihood else (totals.sum() - totals) @ np.log1p(-shares)
            return float(totals @ np.log(shares) + rests)
        return null_maximum(self.objective(family), totals)

    def under_null(self, restricted: "Dataset") -> "Dataset":
        """Return the data with what they estimate from the outcome made to agree with a nested model."""
        return self

    def nested(self, restricted: "Dataset") -> "Dataset":
        """Return a nested model's data under this one's assumptions; see `Schema.shares_density`."""
        raise UnsupportedError(
            f"The two fits use different likelihoods ({self.facts.likelihood}; {restricted.facts.likelihood}), which "
            "cannot be compared. Fit both models to the same data."
        )

    def assess(self, estimate: Estimate) -> Assessment:
        """Judge a fit that is about to be reported; raise `UnsupportedError` if it should not be."""
        return Assessment()

    # Tests of proportional odds.

    def check_test(self, method: str, restricted: Estimate) -> None:
        """Raise `UnsupportedError` if this test of proportional odds would not hold its size on these data."""
        self.facts.check_testable()
        if method == "brant":
            self.check_method("brant")

    def has_limit(self, method: str, tested: BoolArray, freed: BoolArray) -> bool | None:
        """Whether a test of parallel slopes in the `tested` columns may use its chi-squared or F limit.

        None leaves that, and the calibration otherwise, to a simulation that treats the rows as independent. After
        False, a test takes its p-value from the score test, which is refused if it has no limit either.
        """
        return None

    # Covariances and resampling.

    def default_cov_type(self, family: Family) -> str:
        if self.facts.weighting == "sampling":
            return "survey"
        return "nonrobust" if family.is_likelihood and self.facts.inference != "sandwich" else "HC0"

    def covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Covariance:
        """Return the covariance of theta."""
        if spec.kind == "nonrobust" and self.facts.inference == "sandwich":
            raise UnsupportedError(f"cov_type='nonrobust' is not valid here: {self.facts.why}.")
        if spec.kind == "replicate":
            self.check_method("replicate")
            return self.replicate_covariance(estimate, spec)
        meat = None if spec.kind == "nonrobust" else self.meat(estimate.objective, estimate.theta, spec)
        return covariance(estimate.hessian, meat)

    def replicate_covariance(self, estimate: Estimate, spec: CovarianceSpec) -> Covariance:
        """Return the spread of theta over refits with the spec's replicate weights."""
        design = self.sampling(spec)
        assert isinstance(design, ReplicateDesign)
        return design.covariance(estimate, self.facts.nobs)

    def meat(self, objective: Likelihood, theta: FloatArray, spec: CovarianceSpec) -> Meat:
        """Return the variance of the score at any theta, under a robust `spec`."""
        return self.sampling(spec).variance(objective.score_blocks(theta))

    def sampling(self, spec: CovarianceSpec) -> SamplingDesign:
        """Return how the term's units were sampled, under a robust `spec`."""
        refuse_design(spec)
        if self.facts.weighting == "sampling":
            raise UnsupportedError("These data do not hold the sampling weight of each row, which errors would need.")
        return StratifiedDesign.of_observations(spec, self.term.unit_weights, self.facts.nobs)

    def frequencies(self) -> FloatArray:
        """Return the number of observations that each unit stands for, for resampling and cross-validation."""
        if self.facts.weighting == "sampling":
            raise UnsupportedError("These data do not hold the sampling weight of each row, which resampling needs.")
        return self.term.unit_weights

    def resamples(self, rng: np.random.Generator, spec: CovarianceSpec) -> Iterator[Term]:
        """Yield the terms of bootstrap replicates without end, drawing clusters within strata where `spec` has them."""
        self.frequencies()  # refuses data that cannot be resampled
        design, weights = self.sampling(spec), self.term.unit_weights
        while True:
            yield self.term.reweighted(weights * bootstrap_multipliers(rng, design))

    def bias_draws(self, estimate: Estimate, rng: np.random.Generator, count: int) -> FloatArray:
        """Return a row of errors in theta for each bootstrap replicate: those that no resampling of the data shows."""
        return np.zeros((count, estimate.theta.size))

    def folds(self, rng: np.random.Generator, count: int, spec: CovarianceSpec) -> Iterator[tuple[Term, Term]]:
        """Return the training and held-out terms for cross-validation, keeping the spec's groups whole."""
        frequencies = self.frequencies()
        if len(spec.groupings) > 1:
            raise UnsupportedError("Folds keep groups of one kind whole, so groups must be one column.")
        design = None if spec.groups is None else self.sampling(spec)
        groups = design.groups if isinstance(design, StratifiedDesign) else None
        return split_units(rng, self.term, frequencies, self.representative.y, groups, count)

    # The covariates and the fitted rows.

    def column_moments(self) -> ColumnMoments:
        """Return the covariates' means and spreads, which scale a standardised penalty and the default priors."""
        return column_moments(self.representative)

    def covariates(self) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        """Yield the covariates' distribution in bounded chunks, as (frame, weights, offset), for average effects.

        Each frame holds the variables that `schema.nodes` reads.
        """
        raise UnsupportedError(
            "These data do not hold the joint distribution of the covariates. Give rows or values with atexog=."
        )

    def column_names(self) -> Sequence[Any]:
        """Return the names that `covariates_with` can look up."""
        return self.schema.variables

    def covariates_with(
        self, columns: Mapping[str, Any]
    ) -> Iterator[tuple[pd.DataFrame, FloatArray, FloatArray | None]]:
        """Yield `covariates` with further columns, each given as a name, a Series or a full-length array."""
        raise UnsupportedError(
            f"These data hold only the model's variables ({listing(self.schema.variables)}), not {listing(columns)}. "
            "Give rows that have it with data=."
        )

    def frame(self) -> pd.DataFrame:
        """Return the formula's variables on the fitted rows, as ``model.data.frame``; ``attrs`` names any weights."""
        raise AttributeError("These data are not a frame in memory.")

    def table_positions(self) -> IntArray | None:
        """Return where each of `fitted_rows` stands in the table, if ``counts()`` may have repeated some."""
        return None

    def fitted_rows(self, schema: Schema) -> Iterator[tuple[pd.Index, list[Node], FloatArray | None]]:
        """Yield (index, `Schema.nodes`, offset) of the fitted rows in bounded chunks, for `predict()` with no data."""
        raise UnsupportedError("These data hold no rows to predict for; give new data.")

    def observations(self, schema: Schema) -> Iterator[Observations]:
        """Yield `fitted_rows` with their outcomes and weights; a row of ``counts()`` once for each of its cells."""
        raise UnsupportedError("A summary does not hold each row's outcome beside its covariates. Fit the rows.")

    def rows_used(self) -> pd.Series:
        """Return whether each row of the user's table is in use."""
        raise UnsupportedError("A summary does not record which rows it was built from.")

    def row_blocks(self) -> Iterator[tuple[Rows, FloatArray | float]]:
        """Return bounded blocks of rows with their sampling weights.

        It refuses at once unless the rows are exact, and the family alone gives their probabilities.
        """
        if self.facts.groups:
            raise UnsupportedError(
                "This would take the groups' effects as known, or ignore them, so it is not available with random or "
                "absorbed effects."
            )
        raise UnsupportedError(
            f"This needs a model of exact rows, and the likelihood here is: {self.facts.likelihood}."
        )

    def score_variance(self, scores: RowScores, spec: CovarianceSpec) -> Meat:
        """Return the variance of the sum of any function of `row_blocks`, under a robust `spec`."""
        return self.sampling(spec).variance(block for rows, _ in self.row_blocks() for block in scores.blocks(rows))
