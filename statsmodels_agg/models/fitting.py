"""Fitting by maximum likelihood: from the options to an estimate, and from an estimate to results."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from statsmodels.tools.sm_exceptions import ConvergenceWarning

from statsmodels_agg._keywords import check_choice, check_keywords, keywords_of
from statsmodels_agg._threads import shared_threads
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.design.request import DATA_OPTIONS, FORMULA_OPTIONS
from statsmodels_agg.errors import SeparationError, warn
from statsmodels_agg.estimation.bias_reduction import check_reducible, pseudo_count_variance, reduce_bias
from statsmodels_agg.estimation.incidental import FEWEST_COLUMNS, REMEDIES, check_crowding, check_dummies
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.kinds.rows import SampleDataset
from statsmodels_agg.likelihood.objective import Likelihood
from statsmodels_agg.models.optimisers import OPTIMISER_OPTIONS, choose_optimiser
from statsmodels_agg.results.base import LikelihoodRecord, LogitResultsWrapper

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel


def fit(
    self: "LogitModel",
    start_params: Any = None,
    method: str = "newton",
    maxiter: int | None = None,
    *,
    disp: bool = False,
    cov_type: str | None = None,
    cov_kwds: dict[str, Any] | None = None,
    use_t: bool | None = None,
    bias_reduction: bool = False,
    full_output: bool = True,
    **optimiser_options: Any,
) -> LogitResultsWrapper:
    """Maximise the likelihood.

    Parameters
    ----------
    start_params : array, optional
    method : str
        "newton", or one of statsmodels' optimisers, such as "bfgs"; Newton then confirms its answer.
    maxiter : int, optional
    disp : bool
        Print how the optimiser ended.
    cov_type : {"nonrobust", "HC0", "HC1", "cluster", "survey", "replicate"}, optional
        The default is "survey" with sampling weights, a sandwich where the objective is no likelihood, and
        otherwise "nonrobust".
    cov_kwds : dict, optional
        "cluster" takes ``groups`` (one column, or a list of two) and ``use_correction`` (the factor G/(G-1)).
        "survey" takes ``groups``, ``strata``, ``fpc`` and ``lonely``. "replicate" takes ``weights`` (columns, or a
        pattern), ``method``, ``rho`` and ``mse``. A column may be given by name.
    use_t : bool, optional
        By default t is used when the covariance rests on groups, and the normal otherwise.
    bias_reduction : bool
        Use Firth's mean bias reduction, which gives finite estimates under separation. It needs exact rows, and
        its errors rest on the expected information.
    full_output : bool
        Accepted as in statsmodels; `mle_retvals` is always filled.

    Raises
    ------
    CollinearityError, SeparationError
        When the data do not determine the estimates. Both name the terms.
    """
    if optimiser_options:
        of_model = {*DATA_OPTIONS, *FORMULA_OPTIONS, *self._request_options, *self._family_options}
        if misplaced := sorted(of_model.intersection(optimiser_options)):
            raise TypeError(f"{misplaced[0]}= is an option of the model, not of fit(). Give it beside the formula.")
        check_keywords(optimiser_options, keywords_of(fit) | OPTIMISER_OPTIONS, "fit()")
    dataset = self.dataset
    spec = CovarianceSpec.parse(dataset.default_cov_type(self.family) if cov_type is None else cov_type, cov_kwds)
    optimiser = with_centred_scale(choose_optimiser(method, maxiter, bool(disp), optimiser_options))
    check_choice("bias_reduction", bias_reduction, (False, True))
    if bias_reduction:
        dataset.check_method("bias_reduction")
        check_reducible(dataset.objective(self.family), method)
        optimiser = partial(reduce_bias, unit=self.facts.mean_weight, maxiter=maxiter)
    start = None if start_params is None else self.family.to_theta(self._vector(start_params, "start_params"))
    estimate = self._maximise(start, optimiser)
    if disp:
        ending = "Converged" if estimate.converged else "Stopped"
        print(f"{ending} after {estimate.iterations} iterations, with log-likelihood {estimate.value:.6f}.")
    results = self.report(estimate, spec, method=method, use_t=use_t, bias_reduction=bool(bias_reduction))
    if _minds_bias(self) and estimate.converged and not (bias_reduction or self.schema.outcome.brackets):
        terms = {term.name: term.columns for term in self.schema.design.factor_terms(FEWEST_COLUMNS, any)}
        if terms:
            check_crowding(self.family, terms, results.tvalues.fillna(0).to_numpy(), self.facts.nobs)
    return results


def _minds_bias(model: "LogitModel") -> bool:
    call = model.holding.call
    return call is not None and call.options.get("bias_correction", True)


def maximise(self: "LogitModel", start: FloatArray | None, optimiser: Optimiser) -> Estimate:
    """Fit, minding the factors with so many levels that they are really groups."""
    factors, call = self.schema.design.factors, self.holding.call
    groups = {
        ":".join(name for code in term.codes for name in factors[code].expression.variables): term.columns
        for term in (self.schema.design.factor_terms(FEWEST_COLUMNS) if call else ())
    }
    try:
        with shared_threads():
            estimate = self.dataset.maximise(self.family, start, optimiser)
    except SeparationError as error:
        for name, columns in groups.items():
            if {self.family.names[i] for i in self.family.slope_positions[:, columns].flat} & {*error.parameters}:
                advice = f"{error} If {name!r} forms groups: {REMEDIES.format(name=name)}"
                raise SeparationError(advice, error.parameters, error.supremum) from None
        raise
    pooled = self.dataset.without_random_effects(estimate)
    plain = isinstance(pooled.objective, Likelihood) and pooled.objective.term.is_rows and not pooled.penalised
    if _minds_bias(self) and plain and pooled.converged:
        for name, columns in groups.items():
            check_dummies(pooled, name, columns, self.facts.level_totals, self.facts.mean_weight)
    return estimate


def report(self: "LogitModel", estimate: Estimate, spec: CovarianceSpec, **settings: Any) -> LogitResultsWrapper:
    """Check an estimate of this model, and return it as results with the covariance that `spec` asks for."""
    assessment = self.dataset.assess(estimate) if estimate.converged else Assessment()
    notes = [*self.schema.notices, *assessment.notes, *self._remarks(estimate, spec)]
    if not estimate.converged:
        notes.append(f"The fit did not converge in {estimate.iterations} iterations; these are not the estimates.")
        warn(notes[-1], ConvergenceWarning)
    covariance = self.dataset.covariance(estimate, spec)
    if settings.get("bias_reduction") and spec.kind != "nonrobust":
        extra = pseudo_count_variance(estimate, self.facts.mean_weight)
        covariance = replace(covariance, matrix=covariance.matrix + extra)
    record = LikelihoodRecord(
        theta=estimate.theta,
        llf=estimate.value,
        converged=estimate.converged,
        iterations=estimate.iterations,
        notes=tuple(filter(None, notes)),
        diagnostics=assessment.figures,
        covariance=covariance,
        cov_spec=spec,
        **settings,
    )
    return LogitResultsWrapper(self._results_class().of(_as_fitted(self), record, estimate))


def _as_fitted(self: "LogitModel") -> "LogitModel":
    """Return the model of a new fit. A loaded one has since estimated its density inside brackets afresh."""
    dataset = self.dataset
    if dataset.schema is self.schema or not isinstance(dataset, SampleDataset):
        return self
    model = copy(self)
    model._describe(dataset.schema, dataset.facts, self.holding)
    return model
