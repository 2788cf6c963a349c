"""An ordered fit, and the refits that free some of its columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import CollinearityError, EstimationError, SeparationError, UnsupportedError, listing
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.limits import check_parameters

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_USE_SCORE = 'The score test needs no such fit: test_proportional_odds("score").'


@dataclass(eq=False)
class Relaxation:
    """The refits of one fit, each tried once.

    The null hypothesis is the fitted model, or proportional odds if every column of that is already free.
    """

    results: "LogitResults"
    family: Family
    _fits: dict[bytes, Estimate | EstimationError] = field(default_factory=dict)
    #: What the tests' summary should add.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, results: "LogitResults") -> "Relaxation":
        family = results.family
        if not family.ordered:
            raise UnsupportedError("Proportional odds is an assumption of ordered models; fit one with ologit.")
        if len(family.levels) < 3:
            raise UnsupportedError("With two outcome levels there is one cut, so proportional odds holds trivially.")
        if not family.columns:
            raise UnsupportedError("The model has no covariates, so there are no slopes to compare.")
        results.check_testable()
        family.with_free(np.ones_like(family.free), results.theta)
        # The tests are of maximum-likelihood fits, which a bias-reduced one is not.
        estimate, relaxation = results.estimate, cls(results, family)
        if not results.record.bias_reduction and relaxation.dataset is results.model.dataset:
            relaxation._fits[family.free.tobytes()] = estimate
        return relaxation

    @property
    def assumption(self) -> str:
        """The name of the null hypothesis."""
        return "proportional odds" if self.family.cumulative else "parallel slopes"

    @cached_property
    def dataset(self) -> Dataset:
        return self.results.model.dataset.for_free_slopes()

    @property
    def null_free(self) -> BoolArray:
        return np.zeros_like(self.family.free) if self.family.free.all() else self.family.free

    def terms(self, names: str | Iterable[str] | None = None) -> dict[str, BoolArray]:
        """Return the columns of these terms, or of all that the null hypothesis holds parallel, in formula order."""
        positions, design = np.arange(len(self.family.columns)), self.results.schema.design
        masks = {term.name: np.isin(positions, term.columns) & ~self.null_free for term in design.terms}
        parallel = {name: mask for name, mask in masks.items() if mask.any()}
        if names is None:
            return parallel
        wanted = {"".join(str(name).split()): name for name in ([names] if isinstance(names, str) else names)}
        if not wanted:
            raise ValueError(f"terms is empty. The terms that can be tested are {listing(parallel, 20)}.")
        chosen = {name: mask for name, mask in parallel.items() if wanted.pop("".join(name.split()), None) is not None}
        for name in wanted.values():
            cause = "is already non-parallel" if name in masks else "is no term of the formula"
            raise ValueError(f"{name!r} {cause}. The terms that can be tested are {listing(parallel, 20)}.")
        return chosen

    def fit(self, free: BoolArray) -> Estimate:
        """Return the converged estimate with these columns free."""
        key = free.tobytes()
        if key not in self._fits:
            check_parameters(int(free.sum()) * len(self.family.equations))
            try:
                self._fits[key] = self._maximise(free)
            except EstimationError as error:
                self._fits[key] = error
        if isinstance(found := self._fits[key], EstimationError):
            raise found
        return found

    def _maximise(self, free: BoolArray) -> Estimate:
        """Start from the best fit so far that is nested in this one."""
        fits = (fit for fit in self._fits.values() if isinstance(fit, Estimate))
        nested = max((fit for fit in fits if not (fit.objective.family.free & ~free).any()), default=None, key=_value)
        if nested is None:
            family = self.family.with_free(free, self.results.theta)[0]
            start = self.results.theta if np.array_equal(free, self.family.free) else None
        else:
            family, start = nested.objective.family.with_free(free, nested.theta)
        estimate = converged(self.dataset.maximise(family, start, with_centred_scale()))
        self.dataset.assess(estimate)
        return estimate


def _value(estimate: Estimate) -> float:
    return estimate.value


def converged(estimate: Estimate) -> Estimate:
    if not estimate.converged:
        raise EstimationError(f"It did not converge in {estimate.iterations} iterations.")
    return estimate


def explained(error: EstimationError, model: str, remedy: str = _USE_SCORE) -> EstimationError:
    """Restate the failure of a refit, which the user did not ask for by name."""
    if isinstance(error, SeparationError):
        message = f"Separation: {model} has no finite estimate of {listing(error.parameters)}. {remedy}"
        return SeparationError(message.rstrip(), error.parameters, error.supremum)
    if isinstance(error, CollinearityError):
        cause = "since the rows of some level do not determine a slope of their own for each column"
        return CollinearityError(f"There is no unique estimate of {model}, {cause}. {remedy}".rstrip())
    return type(error)(f"The test needs {model}, which cannot be fitted. {error} {remedy}".rstrip())
