"""The results of `pool`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats.contrast import ContrastResults

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.inference.covariance import Covariance
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.inference.imputation import Pooled, between_root, d1_test, rubin
from statsmodels_agg.io.saved import described, revived
from statsmodels_agg.results import hypotheses, odds_ratios, plots, proportional_odds
from statsmodels_agg.results.base import LogitResults, LogitResultsWrapper
from statsmodels_agg.results.effects.margins import critical_value
from statsmodels_agg.results.layout import Report
from statsmodels_agg.results.markup import count, fixed
from statsmodels_agg.results.pooled import effects
from statsmodels_agg.results.pooled.matching import matching_fits
from statsmodels_agg.results.pooled.proportional_odds import PooledNullModel
from statsmodels_agg.results.record import FitRecord, FitResults, unwrapped
from statsmodels_agg.results.summary import estimates_table, header_table, inference_columns, parameter_blocks

#: The parameters that cannot be negative. Like correlations, they have no test against zero.
_SPREADS = ("sd", "sigma")
#: The simulation error of a pooled estimate, as a share of its standard error, above which the summary asks for more.
_NOISY = 0.1


@strict_keywords
def pool(
    fits: Iterable[Any] | Mapping[Any, Any], *, complete_df: float | None = None, varying_rows: bool = False
) -> "PooledResults":
    """Combine the fits of one model to several imputations, by Rubin's rules.

    Parameters
    ----------
    fits : list
        The results of `fit`, one for each completed data set.
    complete_df : float, optional
        The degrees of freedom had nothing been missing. By default they are the design's under clusters or a survey,
        and otherwise the observations less the parameters. ``np.inf`` gives Rubin's large-sample form.
    varying_rows : bool
        Allow the fits to have different numbers of rows, as when a subset rests on an imputed variable.

    Examples
    --------
    >>> import statsmodels_agg as sma
    >>> from statsmodels.datasets import anes96
    >>> votes = anes96.load_pandas().data
    >>> completed = [votes.assign(age=votes.age.mask(votes.index < 90, guess)) for guess in (30, 45, 60)]
    >>> pooled = sma.pool([sma.formula.ologit("PID ~ age + selfLR", data).fit() for data in completed])
    >>> bool(pooled.fmi["age"] > pooled.fmi["selfLR"])
    True
    """
    if complete_df is not None and not complete_df > 0:
        raise ValueError(f"complete_df must be positive, not {complete_df!r}.")
    return PooledResults([copy(fit) for fit in matching_fits(fits, varying_rows=varying_rows)], complete_df)


def _t_tests(pooled: Pooled, target: FloatArray | float = 0.0) -> ContrastResults:
    error = np.sqrt(pooled.variance)
    return ContrastResults(t=(pooled.estimate - target) / error, sd=error, effect=pooled.estimate, df_denom=pooled.df)


class NoPooledFormError(UnsupportedError, AttributeError):
    """Something that only one imputation's fit has. Packages that probe results take it as a missing attribute."""


class PooledResults(FitResults):
    """Estimates, tests, predictions and margins that allow for the imputation of missing values.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
    df : Series
        Each parameter's degrees of freedom (Barnard & Rubin 1999).
    fmi : Series
        Each parameter's fraction of missing information.
    within, between : DataFrame
        The mean of the fits' covariances, and the covariance of their estimates.
    complete_df : float
    fits : list
        The fit to each imputation.
    """

    has_tests = use_t = True
    llf = aic = bic = np.nan

    def __init__(self, fits: Sequence[LogitResults], complete_df: float | None = None) -> None:
        first, self._fits, self._given_df = fits[0], list(fits), complete_df
        self._estimates = np.array([fit.params for fit in fits])
        super().__init__(first.model.without_data(), FitRecord(theta=first.family.to_theta(self._estimates.mean(0))))
        self.n_imputations, self.estimator, self.cov_type = len(fits), first.estimator, first.cov_type
        self.trusted, self.df_model = all(fit.trusted for fit in fits), first.df_model
        if any(fit.nobs != first.nobs for fit in fits):
            self.nobs = float(np.mean([fit.nobs for fit in fits]))
        self.grouped = first.covariance.df is not None
        own_df = min(fit.df_resid if fit.covariance.df is None else fit.covariance.df for fit in fits)
        self.complete_df = self.df_resid = max(own_df, 1) if complete_df is None else complete_df
        self.grouped = self.grouped and bool(np.isfinite(self.complete_df))

        # An estimate on its boundary has no variance within that imputation.
        within = np.mean([np.nan_to_num(fit.cov_params()) for fit in fits], axis=0)
        spread, names = between_root(self._estimates), pd.Index(self.family.names)
        self.within = pd.DataFrame(within, names, names)
        self.between = pd.DataFrame(spread @ spread.T / (1 + 1 / len(fits)), names, names)
        self.covariance = Covariance(within + spread @ spread.T, first.covariance.description, self.complete_df)
        pooled = self._combined(np.eye(len(names)))
        errors = np.where(np.isnan([fit.bse for fit in fits]).all(axis=0), np.nan, np.sqrt(pooled.variance))
        statistics = pooled.estimate / errors
        statistics[self.family.positions(*_SPREADS, "corr")] = np.nan
        figures = pooled.estimate, errors, statistics, 2 * special.stdtr(pooled.df, -abs(statistics))
        self.params, self.bse, self.tvalues, self.pvalues = (pd.Series(figure, names) for figure in figures)
        self.df, self.fmi = pd.Series(pooled.df, names), pd.Series(pooled.fmi, names)
        self.notes = (*effects.joint_notes([fit.notes for fit in fits]), *self._notes(pooled))

    def _combined(self, matrix: FloatArray) -> Pooled:
        """Pool the linear combinations of the parameters in the rows of `matrix`."""
        variances = np.sum(matrix @ self.within.to_numpy() * matrix, axis=1)
        return rubin(self._estimates @ matrix.T, variances[None], self.complete_df)

    def _notes(self, pooled: Pooled) -> list[str]:
        notes, sizes = [], [fit.nobs for fit in self._fits]
        if not pooled.share.any():
            notes.append("The fits are identical, so nothing that this model uses differs between the imputations.")
        if min(sizes) < max(sizes):
            notes.append(f"The imputations have {min(sizes):,} to {max(sizes):,} observations; their mean is shown.")
        return notes

    @property
    def fits(self) -> list[LogitResultsWrapper]:
        return [LogitResultsWrapper(fit) for fit in self._fits]

    def cov_params(self) -> pd.DataFrame:
        """Return the total covariance, within + (1 + 1/m) between."""
        return pd.DataFrame(self.covariance.matrix, self.params.index, self.params.index, copy=True)

    @strict_keywords
    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return 1 - alpha intervals from each parameter's own t, in columns 0 and 1.

        That of a standard deviation is formed in its log, and that of a correlation in Fisher's z.
        """
        check_choice("method", method, ("wald",))
        value, error = self.params.to_numpy()[:, None], self.bse.to_numpy()[:, None]
        half = critical_value(self.df.to_numpy(), alpha)[:, None] * error * np.array([-1.0, 1.0])
        limits, spreads, correlations = value + half, self.family.positions(*_SPREADS), self.family.positions("corr")
        with np.errstate(all="ignore"):
            limits[spreads] = np.where(error > value, limits * [0, 1] + 0.0, value * np.exp(half / value))[spreads]
            limits[correlations] = np.tanh(np.arctanh(value) + half / (1 - value**2))[correlations]
        return pd.DataFrame(limits, self.params.index)

    @property
    def slopes(self) -> pd.DataFrame:
        """The coefficients with a row per column of the design, and a column per cut or level."""
        return sum(fit.slopes for fit in self._fits) / self.n_imputations

    @property
    def cuts(self) -> pd.DataFrame:
        """Every cut of an ordered model with its standard error."""
        frames = [fit.cuts for fit in self._fits]
        estimates, errors = np.array(frames).transpose(2, 0, 1)
        pooled = rubin(estimates, errors**2, self.complete_df)
        return frames[0].assign(estimate=pooled.estimate, std_err=np.sqrt(pooled.variance))

    # Tests.

    def check_testable(self) -> None:
        """Every fit was checked before it was pooled."""

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test each linear constraint on its own, with its own degrees of freedom."""
        matrix, target = hypotheses.testable_constraint(self.family, r_matrix)
        return _t_tests(self._combined(matrix), target)

    def get_nlfun(self, fun: Callable[[pd.Series], Any]) -> ContrastResults:
        """Estimate a function of `params` in each imputation, as any fit does, and pool those estimates."""
        parts = [fit.get_nlfun(fun) for fit in self._fits]
        estimates, errors = np.array([(part.effect, part.sd) for part in parts]).swapaxes(0, 1)
        return _t_tests(rubin(estimates, errors**2, self.complete_df))

    def wald_verdict(self, r_matrix: Any, cov_p: Any, *, use_f: bool) -> Verdict:
        if cov_p is not None or not use_f:
            raise UnsupportedError("A pooled test is an F test on the imputations' own covariances; it has no options.")
        matrix, target = hypotheses.testable_constraint(self.family, r_matrix)
        within = matrix @ self.within.to_numpy() @ matrix.T
        deviation, spread = matrix @ self.params.to_numpy() - target, matrix @ between_root(self._estimates)
        return d1_test(deviation, within, spread, self.complete_df, grouped=self.grouped)

    def null_model(self, terms: str | Iterable[str] | None) -> PooledNullModel:
        nulls = [fit.null_model(terms) for fit in self._fits]
        first = nulls[0]
        relaxation = replace(first.relaxation, notes=(f"Pooled over {len(nulls)} imputations by the D1 rule.",))
        return PooledNullModel(relaxation, first.free, first.terms, nulls, self.complete_df, self.grouped)

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise NoPooledFormError(
            "Pooled estimates have no likelihood and no data of their own, so this has no pooled form. Use wald_test "
            "to compare models, or look at each of the imputations' own fits, in .fits."
        )

    compare_lr_test = autofit = bootstrap = plot_slopes_by_cut = _refuse
    test_goodness_of_fit = pseudo_rsquared = fit_statistics = pred_table = _refuse
    resid_prob = rows_used = property(_refuse)
    t_test_pairwise = hypotheses.t_test_pairwise
    wald_test, f_test, wald_test_terms = hypotheses.wald_test, hypotheses.f_test, hypotheses.wald_test_terms
    test_proportional_odds = proportional_odds.test_proportional_odds
    odds_ratios = odds_ratios.odds_ratios
    plot_coefficients, plot_probabilities = plots.plot_coefficients, plots.plot_probabilities
    _probability_curves = effects.probability_curves
    predict = effects.predict
    get_prediction = effects.get_prediction
    margins = effects.margins
    get_margeff = effects.get_margeff

    # Tables.

    @property
    def is_likelihood(self) -> bool:
        return False

    def inference(self, alpha: float) -> FloatArray:
        return np.column_stack([self.params, self.bse, self.conf_int(alpha), self.pvalues])

    def statistic(self, name: str) -> float:
        return {"nobs": self.nobs, "df_model": self.df_model}.get(name, np.nan)

    def description(self) -> dict[str, str]:
        return {**self._fits[0].description(), "Imputations": str(self.n_imputations)}

    def legend(self) -> list[str]:
        return self._fits[0].legend()

    def remarks(self) -> list[str]:
        return list(self.notes)

    def _advice(self) -> list[str]:
        m, share = self.n_imputations, self._combined(np.eye(self.family.size)).share.max()
        if share / m <= _NOISY**2:
            return []
        return [
            f"With {m} imputations, the simulation error of an estimate is up to {np.sqrt(share / m):.0%} of its "
            f"standard error. About {np.ceil(share / _NOISY**2):.0f} would bring that to {_NOISY:.0%}."
        ]

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for each parameter, with its degrees of freedom and its fraction of missing information."""
        figures = [self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha), self.df, self.fmi]
        columns = ["coef", "std err", *inference_columns(True, alpha), "df", "fmi"]
        return pd.DataFrame(np.column_stack(figures), self.params.index, columns)

    @strict_keywords
    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Report:
        """Describe the pooled fit and tabulate its estimates; the options are those of any fit's summary."""
        frame, tested = self.summary_frame(alpha), self.family.positions("slope", "scale")
        frame.index = frame.index if xname is None else list(xname)
        try:
            pvalue = (
                self.wald_verdict(np.eye(self.family.size)[tested], None, use_f=True).pvalue if tested.size else np.nan
            )
        except UnsupportedError:
            pvalue = np.nan
        settings = {"Covariance Type": self.covariance.description, "Imputations": count(self.n_imputations)}
        statistics = {
            "No. Observations": count(self.nobs),
            "Df Model": count(self.df_model),
            "Complete-data df": count(self.complete_df) if np.isfinite(self.complete_df) else "infinite",
            "Largest fmi": fixed(self.fmi.max()),
            "Wald p-value": fixed(pvalue, 4),
        }
        header = header_table(self, settings, statistics, yname=yname, title=title)
        return Report(
            header,
            estimates_table(frame, parameter_blocks(self.family)),
            notes=[*self.legend(), *self.notes, *self._advice()],
        )

    # Saving.

    def remove_data(self) -> None:
        """Drop the imputations' data, keeping all that tables, Wald tests and predictions from new data need."""
        self._fits = [copy(fit) for fit in self._fits]
        for fit in self._fits:
            fit.remove_data()

    def contents(self) -> dict[str, Any]:
        return {"fits": [described(fit) for fit in self._fits], "complete_df": self._given_df}

    @classmethod
    def from_contents(cls, contents: dict[str, Any], trusted: bool) -> "PooledResults":
        return cls([unwrapped(revived(fit, trusted)) for fit in contents["fits"]], contents["complete_df"])
