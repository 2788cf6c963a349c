"""A cumulative fit, and the refits and tests that free some of its columns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import EstimationError, SeparationError, UnsupportedError, listing
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.estimation.scale import ScaleCentring, with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.inference.brant import SeparateCuts, brant_covariance
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.inference.hypothesis import Verdict, chi_squared
from statsmodels_agg.inference.parallel import Departures, wald_test
from statsmodels_agg.limits import check_parameters

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

#: Tests that the marked columns have parallel slopes.
Tester: TypeAlias = Callable[[BoolArray], Verdict]

_USE_SCORE = 'The score test needs no such fit: test_proportional_odds("score").'


@dataclass(eq=False)
class Relaxation:
    """The refits of one fit, each made once.

    The null hypothesis is the fitted model, or proportional odds if every column of that is already free.
    """

    results: "LogitResults"
    family: Family
    _fits: dict[bytes, Estimate] = field(default_factory=dict)

    @classmethod
    def of(cls, results: "LogitResults") -> "Relaxation":
        family = results.family
        if not family.ordered:
            raise UnsupportedError("Proportional odds is an assumption of the cumulative model; fit it with ologit.")
        if len(family.levels) < 3:
            raise UnsupportedError("With two outcome levels there is one cut, so proportional odds holds trivially.")
        if not family.columns:
            raise UnsupportedError("The model has no covariates, so there are no slopes to compare.")
        results.check_testable()
        return cls(results, family, {family.free.tobytes(): results.estimate})

    @property
    def null_free(self) -> BoolArray:
        return np.zeros_like(self.family.free) if self.family.free.all() else self.family.free

    @property
    def terms(self) -> dict[str, BoolArray]:
        """The columns of each term that the null hypothesis holds parallel."""
        positions = np.arange(len(self.family.columns))
        masks = {
            term.name: np.isin(positions, term.columns) & ~self.null_free for term in self.results.schema.design.terms
        }
        return {name: mask for name, mask in masks.items() if mask.any()}

    def fit(self, free: BoolArray) -> Estimate:
        """Return the converged estimate with these columns free."""
        if free.tobytes() not in self._fits:
            check_parameters(int(free.sum()) * len(self.family.equations))
            family, start = self.family.with_free(free, self.results.theta)
            dataset = self.results.model.dataset
            constrains = (self.family.free & ~free).any()
            estimate = self._converged(dataset.maximise(family, None if constrains else start, with_centred_scale()))
            dataset.assess(estimate)
            self._fits[free.tobytes()] = estimate
        return self._fits[free.tobytes()]

    def wald_in(self, free: BoolArray) -> Tester:
        """Return the Wald test in the fit with these columns free."""
        estimate = self.fit(free)
        covariance = self.results.model.dataset.covariance(estimate, self.results.cov_spec)
        return partial(wald_test, replace(self.family, free=free), estimate.theta, covariance)

    def tester(self, method: str) -> Tester:
        self.results.model.dataset.check_test(method, self.fit(self.null_free))
        makers = {"wald": self._wald, "lr": self._likelihood_ratio, "score": self._score, "brant": self._brant}
        try:
            return makers[method]()
        except EstimationError as error:
            raise explained(error, "a binary model" if method == "brant" else "the non-parallel model") from None

    def _wald(self) -> Tester:
        return self.wald_in(np.ones_like(self.family.free))

    def _likelihood_ratio(self) -> Tester:
        self.results.check_likelihood_ratio()
        return lambda columns: self.ratio_test(self.fit(self.null_free | columns).value, columns)

    def ratio_test(self, value: float, columns: BoolArray) -> Verdict:
        """Compare the null model with the log-likelihood that freeing these columns reaches."""
        gain = max(value - self.fit(self.null_free).value, 0.0)
        return chi_squared(2 * gain, int(columns.sum()) * (len(self.family.equations) - 1))

    def _score(self) -> Tester:
        dataset, spec = self.results.model.dataset, self.results.cov_spec
        check_parameters(len(self.family.columns) * len(self.family.equations))
        null = replace(self.family, free=self.null_free)
        estimate = self.fit(null.free)
        free, theta = null.with_free(np.ones_like(null.free), estimate.theta)
        # A dataset may hold several terms; the score must come from the one that the null fit maximised.
        objective = replace(dataset.objective(free), term=estimate.objective.term)
        evaluation = objective.evaluate(theta)
        # Away from the maximum the clusters' scores do not sum to zero; the survey form centres them.
        spec = replace(spec, kind="survey") if spec.kind == "cluster" else spec
        meat = None if spec.kind == "nonrobust" else dataset.meat(objective, theta, spec)
        if (centring := ScaleCentring.of(free)) is not None:
            evaluation, jacobian = centring.derivatives(theta, evaluation), centring.jacobian(theta)
            meat = meat and replace(meat, matrix=jacobian.T @ meat.matrix @ jacobian)
        return Departures.of(null, free, evaluation.score, evaluation.hessian, meat).test

    def _brant(self) -> Tester:
        if self.family.scale_columns:
            raise UnsupportedError("Brant's binary models cannot identify scale effects. Use another of the tests.")
        dataset, spec = self.results.model.dataset, self.results.cov_spec
        check_parameters(len(self.family.columns) * len(self.family.equations))
        family = SeparateCuts.like(self.family)
        estimate = self._converged(dataset.maximise(family, self.family.with_free(family.free, self.results.theta)[1]))
        if spec.kind == "nonrobust" and dataset.facts.likelihood == "exact":
            covariance = brant_covariance(family, estimate.theta, estimate.objective.term)
        else:
            covariance = dataset.covariance(estimate, CovarianceSpec("HC0") if spec.kind == "nonrobust" else spec)
        return partial(wald_test, family, estimate.theta, covariance)

    @staticmethod
    def _converged(estimate: Estimate) -> Estimate:
        if not estimate.converged:
            raise EstimationError(f"It did not converge in {estimate.iterations} iterations.")
        return estimate


def explained(error: EstimationError, model: str) -> EstimationError:
    """Restate the failure of a refit, which the user did not ask for by name."""
    if isinstance(error, SeparationError):
        message = f"Separation: {model} has no finite estimate of {listing(error.parameters)}. {_USE_SCORE}"
        return SeparationError(message, error.parameters, error.supremum)
    return type(error)(f"The test needs {model}, which cannot be fitted. {error} {_USE_SCORE}")
