"""What an interval regression reports otherwise than a model for levels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.families import Bracketed
from statsmodels_agg.families.bracketed import ERRORS
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.outcome_brackets import outcome_rows
from statsmodels_agg.likelihood.objective import Objective
from statsmodels_agg.likelihood.term import Evaluation
from statsmodels_agg.results.base import LogitResults
from statsmodels_agg.results.effects.predictor import Predictor
from statsmodels_agg.results.interval import free_cuts, prediction
from statsmodels_agg.results.interval.ranges import RangePredictor
from statsmodels_agg.results.markup import count

_KINDS = {
    "open below": "below a limit",
    "bracketed": "between two limits",
    "exact": "exact",
    "open above": "above a limit",
}


@dataclass(frozen=True, eq=False)
class _NullLikelihood(Objective):
    """The likelihood of a family with one column, of ones, whatever columns the data have."""

    family: Bracketed
    dataset: Dataset

    @property
    def total_weight(self) -> float:
        return float(self.dataset.facts.level_totals.sum())

    def evaluate(self, theta: FloatArray, order: int = 2) -> Evaluation:
        blocks = (replace(rows, x=np.ones((len(rows), 1)), z=None) for rows in outcome_rows(self.dataset))
        return sum((rows.evaluate_family(self.family, theta, order) for rows in blocks), Evaluation.zeros(2, order))


class IntervalResults(LogitResults):
    """The results of `IntervalRegression`: the coefficients, sigma, then the scale effects.

    As sigma is positive, its interval is formed on the log scale, and it has no test against zero.
    """

    family: Bracketed

    @property
    def tvalues(self) -> FloatArray:
        return np.where(np.arange(self.family.size) == self.family.positions("sigma"), np.nan, self.params / self.bse)

    @strict_keywords
    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> FloatArray:
        limits, sigma = super().conf_int(alpha, method=method), self.family.positions("sigma")
        if method == "wald":
            limits[sigma] = self.params[sigma] * np.exp(limits[sigma] / self.params[sigma] - 1)
        return limits

    conf_int.__doc__ = LogitResults.conf_int.__doc__

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood with an intercept, sigma and any offset; NaN if that model has no maximum."""
        null = replace(self.family, columns=("",), centre=np.zeros(1), intercept=0, scale_columns=(), scale_centre=())
        objective = _NullLikelihood(null, self.model.dataset)
        try:
            estimate = with_centred_scale()(objective, objective.neutral)
        except EstimationError:
            return np.nan
        return estimate.value if estimate.converged else np.nan

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared; NaN if some rows are exact, as it would then depend on the outcome's unit."""
        return np.nan if "exact" in self.family.levels else super().prsquared

    def predictor(self, *, cuts: Any = None) -> Predictor:
        """Margins are those of the outcome's mean or, with `cuts`, of the probabilities of the ranges between them."""
        outcome = "mean of log" if self.schema.outcome.log else "mean"
        mean = replace(super().predictor(), outcomes=(outcome,), probabilities=False)
        return mean if cuts is None else RangePredictor.of(mean, cuts)

    def description(self) -> dict[str, str]:
        return {"Model": f"Interval, {ERRORS[self.family.link]}", **super().description()}

    def legend(self) -> list[str]:
        family, totals = self.family, self.facts.level_totals
        amounts = [f"{t / totals.sum():.1%}" if self.facts.weighting == "sampling" else count(t) for t in totals]
        kinds = ", ".join(f"{amount} {_KINDS[kind]}" for amount, kind in zip(amounts, family.levels, strict=True))
        units = (
            "the mean of the outcome's logarithm, so 0.05 is a rise of about 5%"
            if self.schema.outcome.log
            else "the outcome's mean, in the units of its limits"
        )
        sigma = "standard deviation" if family.link == "probit" else "scale (0.55 standard deviations)"
        scaled = " where the scale's covariates are zero. One unit more of such a covariate multiplies it by exp(coef)"
        return [
            f"The outcome is known by its brackets: {kinds}.",
            f"As in a linear regression, a coefficient is a change in {units}. The errors are assumed to be "
            f"{ERRORS[family.link]}, and sigma is their {sigma}{scaled * bool(family.scale_columns)}.",
        ]

    def _no_levels(self, *args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(
            "This is for outcomes with levels, and that of an interval regression is a number. Use predict(which="
            "'prob', between=...) for probabilities, test_free_cuts() to check the model, or ologit on the brackets."
        )

    test_proportional_odds = autofit = plot_slopes_by_cut = _no_levels
    predict = prediction.predict
    get_prediction = prediction.get_prediction  # type: ignore[assignment]
    test_free_cuts = free_cuts.test_free_cuts
