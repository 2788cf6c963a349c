"""The results of a penalised fit."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._plotting import axes
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.estimation.moments import column_names, parameter_columns
from statsmodels_agg.estimation.penalised.problem import PenalisedProblem
from statsmodels_agg.estimation.penalised.solver import Solution
from statsmodels_agg.families import Family, Multinomial
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.results import plots
from statsmodels_agg.results.layout import Report
from statsmodels_agg.results.markup import count, fixed, number
from statsmodels_agg.results.record import FitRecord, FitResults
from statsmodels_agg.results.summary import estimates_table, header_table, parameter_blocks

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_INFERENCE = {
    *("bse", "tvalues", "pvalues", "conf_int", "cov_params", "aic", "bic"),
    *("t_test", "f_test", "wald_test", "wald_test_terms", "compare_lr_test", "test_proportional_odds"),
    *("get_margeff", "get_prediction", "odds_ratios", "t_test_pairwise", "test_goodness_of_fit"),
}
_NO_INFERENCE = (
    "Penalised estimates are biased by design, and the data chose their zeros, so the usual standard errors and tests "
    "do not apply."
)


class NoInferenceError(UnsupportedError, AttributeError):
    """Also an `AttributeError`, so that table packages which probe for standard errors find none."""


@dataclass(frozen=True)
class Settings:
    """The form of the penalty, as the user gave it."""

    L1_wt: float
    standardize: bool
    departures: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.L1_wt, Real) and 0 <= self.L1_wt <= 1):
            raise ValueError(f"L1_wt must be a number from 0 (ridge) to 1 (lasso), not {self.L1_wt!r}.")

    @property
    def description(self) -> str:
        kind = {1.0: "lasso", 0.0: "ridge"}.get(self.L1_wt, f"elastic net (L1_wt {self.L1_wt:g})")
        return kind + " on departures" * bool(self.departures) + ", standardised" * bool(self.standardize)


@dataclass(frozen=True, eq=False)
class _WithFirstLevel(Multinomial):
    """Names the multinomial's parameters with an equation for the first level too."""

    @property
    def equations(self) -> tuple[str, ...]:
        return self.levels


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """How alpha was chosen.

    Attributes
    ----------
    table : DataFrame
        By alpha, the held-out -loglik per observation (``loss``) and its standard error over the folds (``se``).
    alpha : float
    rule : {"min", "1se"}
    folds : int
    """

    table: pd.DataFrame
    alpha: float
    rule: str
    folds: int

    @strict_keywords
    def plot(self, *, ax: Any = None) -> Any:
        """Draw the held-out loss against alpha, with one standard error either side, and return the figure."""
        ax = axes(ax)
        table = self.table.dropna()
        ax.fill_between(table.index, table["loss"] - table["se"], table["loss"] + table["se"], alpha=0.25, linewidth=0)
        ax.plot(table.index, table["loss"], marker=".")
        ax.axvline(self.alpha, color="0.3", linestyle="--", label=f"chosen ({self.rule})")
        ax.legend(frameon=False)
        ax.set(xscale="log", xlabel="alpha", ylabel="Held-out loss per observation")
        return ax.figure


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedRecord(FitRecord):
    """A fit at one alpha. The fields that `PenalisedResults` shares are described there.

    Attributes
    ----------
    values : float array
        The reported parameters.
    selected, penalised : int array
        The columns with a penalised coefficient that is not zero, and those with any.
    """

    settings: Settings
    alpha: float
    values: FloatArray
    objective: float
    n_nonzero: int
    n_penalised: int
    selected: IntArray
    penalised: IntArray
    cv: CrossValidation | None = None

    @classmethod
    def of(
        cls,
        family: Family,
        problem: PenalisedProblem,
        settings: Settings,
        solution: Solution,
        assessment: Assessment,
        cv: CrossValidation | None,
    ) -> "PenalisedRecord":
        # Centring moves only the cuts and intercepts, which are free, so the penalty can be read off the parameters.
        params = family.to_params(solution.theta)
        coefficients, penalised = problem.coefficients(params), ~problem.weights.free
        active = penalised & (coefficients != 0)
        return cls(
            theta=solution.theta,
            llf=solution.value,
            converged=solution.converged,
            iterations=solution.iterations,
            notes=assessment.notes,
            diagnostics=assessment.figures,
            settings=settings,
            alpha=float(solution.alpha),
            values=np.roll(coefficients, len(family.columns)) if family.has_base_level else params,
            objective=solution.alpha * problem.weights.value(coefficients) - solution.value / problem.total_weight,
            n_nonzero=int(active.sum()),
            n_penalised=int(penalised.sum()),
            selected=np.unique(problem.columns[active]),
            penalised=np.unique(problem.columns[penalised]),
            cv=cv,
        )


class PenalisedResults(FitResults):
    """What `fit_regularized` returns.

    Attributes
    ----------
    params : Series
        Named as in an unpenalised fit. The multinomial has a vector for every level, with intercepts that sum to 0.
    alpha, L1_wt : float
    llf : float
        The unpenalised log-likelihood at the estimates.
    objective : float
        The penalised loss that was minimised.
    n_nonzero : int
        How many of the penalised coefficients are not zero.
    selected : list of str
        The columns that have such a coefficient.
    cv : CrossValidation or None
        The held-out loss at each candidate, if alpha was cross-validated.
    nobs, notes, diagnostics, converged, mle_retvals
        As in `LogitResults`.
    """

    record: PenalisedRecord
    record_type = PenalisedRecord

    def __init__(self, model: "LogitModel", record: PenalisedRecord) -> None:
        super().__init__(model, record)
        self.settings, self.L1_wt, self.alpha, self.cv = record.settings, record.settings.L1_wt, record.alpha, record.cv
        self.values, self.llf, self.objective = record.values, record.llf, record.objective
        self.n_nonzero, self.estimator = record.n_nonzero, record.settings.description

    def inference(self, alpha: float) -> FloatArray:
        return np.column_stack([self.values, np.full((self.values.size, 4), np.nan)])

    def statistic(self, name: str) -> float:
        return self.alpha if name == "alpha" else super().statistic(name)

    @cached_property
    def layout(self) -> Family:
        family = self.family
        if family.has_base_level:
            return _WithFirstLevel(family.columns, family.levels, family.centre, family.intercept)
        return family

    @cached_property
    def params(self) -> pd.Series:
        return pd.Series(self.values, list(self.layout.names))

    @property
    def slopes(self) -> pd.DataFrame:
        """The coefficients with a row per column of the design, and a column per cut or level."""
        layout = self.layout
        return pd.DataFrame(self.values[layout.slope_positions].T, list(layout.columns), list(layout.equations))

    @property
    def selected(self) -> list[str]:
        names = column_names(self.family)
        return [names[j] for j in self.record.selected]

    @property
    def penalised(self) -> list[str]:
        """The names of the parameters that the penalty acts on."""
        return list(self.params.index[np.isin(parameter_columns(self.layout), self.record.penalised)])

    def __getattr__(self, name: str) -> NoReturn:
        if name in _INFERENCE:
            raise NoInferenceError(f"Penalised results have no {name}. {_NO_INFERENCE} Use fit() or fit_bayes().")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @strict_keywords
    def summary(self, yname: str | None = None, title: str | None = None) -> Report:
        """Describe the fit and tabulate its estimates, as `LogitResults.summary` does."""
        settings = {"Penalty": self.settings.description, "Converged": str(bool(self.converged))}
        statistics = {
            "alpha": number(self.alpha),
            "Chosen by": f"{self.cv.folds}-fold CV ({self.cv.rule})" if self.cv else "",
            "Non-zero": f"{count(self.n_nonzero)} of {count(self.record.n_penalised)}",
            "Log-Likelihood": fixed(self.llf),
            "Likelihood": number(self.objective, 6),
        }
        if self.layout is not self.family:
            settings["Base level"] = ""
        header = header_table(self, settings, statistics, yname=yname, title=title)
        table = estimates_table(self.params.to_frame("coef"), parameter_blocks(self.layout))
        return Report(header, table, notes=[*self.notes, _NO_INFERENCE])

    plot_coefficients = plots.plot_coefficients
