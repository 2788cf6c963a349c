"""The results of a maximum-likelihood fit."""

from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.base.model import GenericLikelihoodModelResults, LikelihoodModelResults, LikelihoodResultsWrapper

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.bias_reduction import reduce_bias
from statsmodels_agg.estimation.linalg import inverse
from statsmodels_agg.estimation.newton import Estimate, Optimiser
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.inference.covariance import Covariance, CovarianceSpec
from statsmodels_agg.inference.hypothesis import chi_squared
from statsmodels_agg.inference.profile import profile_intervals
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.results import (
    bootstrap,
    effects,
    fit_statistics,
    goodness_of_fit,
    hypotheses,
    odds_ratios,
    plots,
    proportional_odds,
    summary,
)
from statsmodels_agg.results.effects import request
from statsmodels_agg.results.effects.margins import critical_value, degrees_of_freedom
from statsmodels_agg.results.proportional_odds import testing
from statsmodels_agg.results.proportional_odds.null_model import NullModel
from statsmodels_agg.results.record import FitRecord, FitResults, old_pickle

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_STATISTICS = ("llnull", "prsquared", "llr", "llr_pvalue", "df_model", "aic", "bic")


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodRecord(FitRecord):
    """A maximum-likelihood fit: the covariance of theta, the options that asked for it, and those of `fit`."""

    covariance: Covariance
    cov_spec: CovarianceSpec
    method: str = "newton"
    use_t: bool | None = None
    bias_reduction: bool = False


class LogitResults(FitResults, GenericLikelihoodModelResults):
    """What `fit` returns, behind a wrapper that labels the arrays.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        Slopes, scale effects, then cutpoints; nominal models go level by level.
    nobs : float
        The sum of the frequency weights, otherwise the number of rows used.
    llf, llnull, aic, bic, prsquared, llr, llr_pvalue : float
        The criteria and the p-value are NaN when the objective is no likelihood.
    cov_type : str
    notes : tuple of str
        What was assumed or found, as the summary prints it.
    diagnostics : dict
        Figures from the kind of data, such as a summary's estimated distance from the full-data answer.
    mle_retvals : dict
        ``converged`` and ``iterations``.
    """

    record: LikelihoodRecord
    record_type: ClassVar[type[LikelihoodRecord]] = LikelihoodRecord
    null_model_type: ClassVar[type[NullModel]] = NullModel
    estimator, has_tests = "ML", True

    def __init__(self, model: "LogitModel", record: LikelihoodRecord, estimate: Estimate | None = None) -> None:
        FitResults.__init__(self, model, record)
        covariance, spec, use_t = record.covariance, record.cov_spec, record.use_t
        self.covariance, self.cov_spec, self._estimate = covariance, spec, estimate
        matrix = self.family.to_covariance(record.theta, covariance.matrix)
        LikelihoodModelResults.__init__(self, model, self.family.to_params(record.theta), matrix)
        self._cache = {"llf": record.llf}
        self.cov_params_default = matrix
        self.cov_type, self.cov_kwds = spec.kind, {"description": covariance.description}
        self.use_t = covariance.df is not None if use_t is None else use_t
        self.df_model, self.df_resid = model.df_model, model.df_resid
        self.df_resid_inference = self.df_resid if covariance.df is None else covariance.df
        #: The names of the attributes that were set after the fit, which are saved with it.
        self._assigned: frozenset[str] = frozenset()
        self.mle_settings = {"optimizer": record.method}
        if record.bias_reduction:
            self.estimator = "Bias-reduced ML"

    @classmethod
    def of(cls, model: "LogitModel", record: LikelihoodRecord, estimate: Estimate) -> "LogitResults":
        """Return the results of a new fit. A subclass first extends the record from the estimate."""
        return cls(model, record, estimate)

    @property
    def optimiser(self) -> Optimiser:
        """What refits this fit's estimator to other data, such as a replicate."""
        return partial(reduce_bias, unit=self.facts.mean_weight) if self.record.bias_reduction else with_centred_scale()

    @property
    def estimate(self) -> Estimate:
        """The optimiser's result, with the objective and so the data."""
        dataset = self.model.dataset
        if self._estimate is None:
            self._resume(dataset)
        assert self._estimate is not None
        return self._estimate

    def _resume(self, dataset: Dataset) -> None:
        """Find the estimate again on a loaded fit's data."""
        if self.facts.likelihood != "exact":
            # A later release may approximate the rows otherwise, and tests need the maximum of what it uses.
            self._estimate = dataset.maximise(self.family, self.theta)
            return
        objective = dataset.objective(self.family)
        if self.record.bias_reduction:
            self._estimate = self.optimiser(objective, self.theta)
            return
        at = objective.evaluate(self.theta)
        if not np.isclose(at.value, self.llf, rtol=1e-9, atol=1e-9):
            raise UnsupportedError("This needs the data, and they no longer give the saved fit's likelihood.")
        self._estimate = Estimate(
            objective, self.theta, at.value, at.score, at.hessian, self.record.iterations, self.converged
        )

    def contents(self) -> dict[str, Any]:
        attributes = {name: getattr(self, name) for name in sorted(self._assigned)}
        with suppress(OSError, ValueError):  # it can take a fit, to data that are gone
            attributes["llnull"] = self.llnull
        return {**super().contents(), "attributes": attributes}

    @classmethod
    def from_contents(cls, contents: dict[str, Any], trusted: bool) -> "LogitResultsWrapper":
        results = super().from_contents(contents, trusted)
        results.model.holding.check = results._resume
        wrapped = LogitResultsWrapper(results)
        for name, value in contents["attributes"].items():
            if name in ("use_t", "notes", "llnull") or not (name.startswith("_") or name in dir(results)):
                setattr(wrapped, name, value)
        return wrapped

    def inference(self, alpha: float) -> FloatArray:
        return np.column_stack([self.params, self.bse, self.conf_int(alpha), self.pvalues])

    def statistic(self, name: str) -> float:
        if name in fit_statistics.MEASURES or name == "gof_pvalue":
            return fit_statistics.statistic(self, name)
        return getattr(self, name) if name in _STATISTICS else super().statistic(name)

    def description(self) -> dict[str, str]:
        return {**super().description(), "Covariance": self.covariance.description}

    @property
    def why_no_likelihood(self) -> str:
        """The reason, when `is_likelihood` is false."""
        return self.facts.why or "a sum of one-vs-rest logits is no likelihood"

    @property
    def is_maximum(self) -> bool:
        """Whether the estimates maximise the objective, rather than being moved to lessen their bias."""
        return not self.record.bias_reduction

    def check_testable(self) -> None:
        """Raise unless the estimates and their covariance support a test."""
        self.facts.check_testable()
        if not self.converged:
            raise EstimationError("The fit did not converge, so no test based on it is valid.")

    def check_likelihood_ratio(self) -> None:
        """Raise unless twice a difference in `llf` is chi-squared."""
        self.check_testable()
        if not self.is_maximum:
            raise UnsupportedError(
                "Likelihood-ratio tests and profile intervals need the likelihood's maximum, which a bias-reduced or "
                "bias-corrected fit is not. Use Wald tests and intervals."
            )
        if not self.is_likelihood:
            raise UnsupportedError(
                f"A likelihood-ratio test is not valid here: {self.why_no_likelihood}. Use a Wald test."
            )
        if not self.cov_spec.independent:
            raise UnsupportedError(
                f"A likelihood-ratio test assumes independent rows, so it is not valid with cov_type="
                f"{self.cov_type!r}. Use a Wald test."
            )

    @property
    def pvalues(self) -> FloatArray:
        return self.two_sided(self.tvalues)

    def two_sided(self, statistics: FloatArray) -> FloatArray:
        """Return the p-values of z or t statistics; NaN where no test is valid."""
        size = -np.abs(statistics) if self.facts.inference != "none" else np.full(np.shape(statistics), np.nan)
        return 2 * (special.stdtr(self.df_resid_inference, size) if self.use_t else special.ndtr(size))

    def critical_value(self, alpha: float) -> float:
        """Return the half-width of a 1 - alpha interval in standard errors; NaN where no interval is valid."""
        return float(critical_value(degrees_of_freedom(self), alpha))

    @strict_keywords
    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> FloatArray:
        """Return 1 - alpha confidence intervals, in columns 0 and 1.

        ``method="profile"`` gives the values at which the likelihood-ratio test, with the other parameters refitted,
        has p-value alpha. It needs a true likelihood and independent rows.
        """
        check_choice("method", method, ("wald", "profile"))
        critical = self.critical_value(alpha)
        if method == "wald":
            return self.params[:, None] + critical * self.bse[:, None] * np.array([-1.0, 1.0])
        self.model.dataset.check_method("profile")
        self.check_likelihood_ratio()
        if self.cov_type != "nonrobust":
            raise UnsupportedError("Profile intervals rest on the likelihood alone; fit with cov_type='nonrobust'.")
        return profile_intervals(self.estimate, self.covariance.matrix, alpha)

    @property
    def df_modelwc(self) -> int:
        return self.family.size

    @property
    def aic(self) -> float:
        return 2 * (self.df_modelwc - self.llf) if self.is_likelihood else np.nan

    @property
    def bic(self) -> float:
        return np.log(self.nobs) * self.df_modelwc - 2 * self.llf if self.is_likelihood else np.nan

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood with cuts or intercepts alone, and the offset if there is one."""
        return self.model.dataset.null_value(self.family)

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared, 1 - llf / llnull."""
        return 1 - self.llf / self.llnull

    @property
    def llr(self) -> float:
        return 2 * (self.llf - self.llnull) if self.is_likelihood else np.nan

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `llr`; NaN where a likelihood-ratio test is not valid."""
        valid = self.converged and self.cov_spec.independent and self.model.has_constant
        maximum = self.is_likelihood and self.is_maximum
        return chi_squared(self.llr, self.df_model).pvalue if valid and maximum else np.nan

    @property
    def covjac(self) -> FloatArray:
        """The inverse of the outer product of the observations' scores."""
        meat = self.model.dataset.meat(self.estimate.objective, self.theta, CovarianceSpec("HC0"))
        return self.family.to_covariance(self.theta, inverse(meat.matrix))

    @property
    def covjhj(self) -> FloatArray:
        """The HC0 sandwich."""
        matrix = self.model.dataset.covariance(self.estimate, CovarianceSpec("HC0")).matrix
        return self.family.to_covariance(self.theta, matrix)

    @property
    def slopes(self) -> pd.DataFrame:
        """The coefficients with a row per column of the design, and a column per cut or level."""
        table = self.params[self.family.slope_positions].T
        return pd.DataFrame(table, list(self.family.columns), list(self.family.equations))

    @property
    def cuts(self) -> pd.DataFrame:
        """Every cut of an ordered model with its standard error, also those that ``cuts=`` implies."""
        if not self.family.ordered:
            raise AttributeError("Only the ordered models have cuts.")
        rows = np.array([self.family.cuts(unit) for unit in np.eye(self.family.size)]).T
        figures = {"estimate": rows @ self.params, "std_err": np.sqrt(np.sum(rows @ self.cov_params() * rows, axis=1))}
        return pd.DataFrame(figures, [f"cut[{name}]" for name in self.family.equations])

    def predictor(self) -> effects.Predictor:
        """Return what margins and predictions need. The keywords of an override become options of those methods."""
        outcomes, dataset = self.schema.outcome.observed, self.model.held_dataset
        return effects.Predictor(self.schema, self.family, self.theta, self.covariance.matrix, dataset, outcomes)

    def remove_data(self) -> None:
        """Drop the data, keeping all that tables, Wald tests and predictions from new data need."""
        self.statistic("llnull")
        self._estimate = None
        self.cov_spec = self.cov_spec.without_columns()
        self._cache.pop("score_obsv", None)
        self.record = replace(self.record, cov_spec=self.cov_spec)
        super().remove_data()

    def initialize(self, model: Any, params: Any, **kwargs: Any) -> None:
        """Serve statsmodels' constructor, and nothing after it."""
        if "params" in vars(self):
            raise UnsupportedError("Results cannot be given other estimates. Fit the model again.")
        super().initialize(model, params, **kwargs)

    t_test = hypotheses.t_test
    t_test_pairwise = hypotheses.t_test_pairwise
    get_nlfun = hypotheses.get_nlfun
    f_test = hypotheses.f_test
    wald_verdict = hypotheses.wald_verdict
    wald_test = hypotheses.wald_test
    wald_test_terms = hypotheses.wald_test_terms
    compare_lr_test = hypotheses.compare_lr_test
    null_model = testing.null_model
    test_proportional_odds = proportional_odds.test_proportional_odds
    test_goodness_of_fit = goodness_of_fit.test_goodness_of_fit
    pseudo_rsquared = fit_statistics.pseudo_rsquared
    fit_statistics = fit_statistics.fit_statistics
    autofit = proportional_odds.autofit
    bootstrap = bootstrap.bootstrap
    get_prediction = effects.get_prediction
    odds_ratios = odds_ratios.odds_ratios
    margins = request.margins
    get_margeff = effects.get_margeff
    summary2 = summary.summary2
    summary = summary.summary
    plot_coefficients = plots.plot_coefficients
    plot_probabilities = plots.plot_probabilities
    _probability_curves = request.probability_curves
    plot_slopes_by_cut = plots.plot_slopes_by_cut


class LogitResultsWrapper(LikelihoodResultsWrapper):
    """Labels a `LogitResults` as pandas objects. Table packages recognise statsmodels results by this base class."""

    _wrap_attrs: ClassVar[dict[str, str]] = dict(LikelihoodResultsWrapper._wrap_attrs)
    #: statsmodels would bind these to `LogitResults`, and so pass over a subclass's own.
    _wrap_methods: ClassVar[dict[str, str]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        """Pass settings such as ``use_t`` on to the results, where they take effect."""
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._results, name, value)
            self._results._assigned |= {name}

    def __new__(cls, *args: Any) -> Any:
        if not args:
            raise old_pickle()
        return super().__new__(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._results.__reduce__()

    def __copy__(self) -> "LogitResultsWrapper":
        return LogitResultsWrapper(copy(self._results))

    def __deepcopy__(self, memo: dict[int, Any]) -> "LogitResultsWrapper":
        return LogitResultsWrapper(deepcopy(self._results, memo))

    def save(self, fname: Any, remove_data: bool = False) -> None:
        self._results.save(fname, remove_data)

    save.__doc__ = LogitResults.save.__doc__

    @wraps(LogitResults.conf_int)
    def conf_int(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        return self.model.data.wrap_output(self._results.conf_int(*args, **kwargs), "columns")

    def cov_params(self, *args: Any, **kwargs: Any) -> Any:
        """Return the covariance of the parameters; options are as in statsmodels."""
        matrix = self._results.cov_params(*args, **kwargs)
        return matrix if args or kwargs else self.model.data.attach_cov(matrix)
