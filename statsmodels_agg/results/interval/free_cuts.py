"""The test of an interval regression against the ordered model. It is a method of `IntervalResults`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Bracketed
from statsmodels_agg.families.bracketed import ERRORS
from statsmodels_agg.inference.hypothesis import Verdict, chi_squared, quadratic_test
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.outcome_brackets import outcome_rows
from statsmodels_agg.limits import MAX_OUTCOME_LEVELS
from statsmodels_agg.results.layout import Report, Table
from statsmodels_agg.results.markup import fixed, number
from statsmodels_agg.results.summary import estimates_table

if TYPE_CHECKING:
    from statsmodels_agg.results.interval.fit import IntervalResults

#: Neighbours that overlap by this share of all the limits' range differ only by rounding.
_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class FreeCutsTest:
    """The test of the brackets' limits against free cuts.

    Attributes
    ----------
    method : {"lr", "wald"}
    statistic, df, pvalue
        With a covariance that rests on groups, the p-value is that of `fvalue` on `df` and `df_denom`.
    cuts : DataFrame
        Each limit between two brackets, beside the free cut and its standard error, in the model's units.
    """

    method: str
    statistic: float
    df: int
    pvalue: float
    fvalue: float
    df_denom: float
    cuts: pd.DataFrame
    notes: tuple[str, ...]

    def summary(self) -> Report:
        grouped = np.isfinite(self.df_denom)
        name = f"F({self.df}, {self.df_denom:g})" if grouped else f"chi2({self.df})"
        row = ["LR" if self.method == "lr" else "Wald", fixed(self.fvalue if grouped else self.statistic, 2)]
        title = "Test against the ordered model with free cuts"
        verdict = Table([[*row, fixed(self.pvalue, 4)]], header=[["Test", name, "p-value"]], title=title)
        return Report(verdict, estimates_table(self.cuts), notes=list(self.notes))

    def __repr__(self) -> str:
        return self.summary().as_text()


@strict_keywords
def test_free_cuts(self: "IntervalResults", method: str | None = None) -> FreeCutsTest:
    """Test the fit against the ordered model with the same link, whose cuts need not lie at the brackets' limits.

    A small p-value says that the errors do not have the assumed shape on this scale of the outcome. It needs at least
    four brackets that do not overlap, and no exact rows.

    Parameters
    ----------
    method : {"lr", "wald"}, optional
        The default is the likelihood ratio after ``cov_type="nonrobust"``, and otherwise Wald's test under the fit's
        covariance.
    """
    method = ("lr" if self.cov_type == "nonrobust" else "wald") if method is None else method
    check_choice("method", method, ("lr", "wald"))
    (self.check_likelihood_ratio if method == "lr" else self.check_testable)()
    if not self.model.has_constant:
        raise UnsupportedError("Free cuts include an intercept, so this test needs a model that has one.")
    dataset = self.model.dataset
    brackets = _common_brackets(dataset)
    edges = np.maximum(brackets[:-1, 1] / 2 + brackets[1:, 0] / 2, brackets[:-1, 1])
    known = replace(self.family, edges=tuple(edges))
    free, restricted = replace(known, shifted=True), _fitted(self, known, self.theta)
    estimate, shifts = _fitted(self, free, np.pad(restricted.theta, (0, edges.size - 2))), free.positions("shift")
    covariance = dataset.covariance(estimate, self.cov_spec)
    matrix = covariance.matrix[np.ix_(shifts, shifts)]
    if method == "lr":
        verdict: Verdict = chi_squared(max(2 * (estimate.value - restricted.value), 0.0), shifts.size)
    else:
        verdict = quadratic_test(estimate.theta[shifts], matrix, covariance.df, use_f=self.use_t)
    figures = (
        edges,
        edges + np.pad(estimate.theta[shifts], 1),
        np.pad(np.sqrt(matrix.diagonal()), 1, constant_values=np.nan),
    )
    cuts = pd.DataFrame(np.column_stack(figures), range(1, edges.size + 1), ["limit", "free cut", "std err"])
    return FreeCutsTest(method, *verdict[:3], verdict.fvalue, verdict.df_denom, cuts, _notes(self, brackets))


def _fitted(results: "IntervalResults", family: Bracketed, start: FloatArray) -> Estimate:
    estimate = results.model.dataset.maximise(family, start, results.optimiser)
    if not estimate.converged:
        raise EstimationError("The ordered model did not converge, so there is no test.")
    return estimate


def _common_brackets(dataset: Dataset) -> FloatArray:
    """Return the distinct brackets in order, or refuse if they are not the levels of an ordered outcome."""
    if "exact" in dataset.schema.outcome.observed:
        raise UnsupportedError("An ordered model has no exact rows. To test the model, put them in brackets too.")
    brackets = np.empty((0, 2))
    for rows in outcome_rows(dataset):
        found = pd.DataFrame(np.vstack([brackets, rows.bounds])).drop_duplicates()  # type: ignore[list-item]
        brackets = found.sort_values([0, 1]).to_numpy()
        slack = _ROUNDING * np.ptp(brackets[np.isfinite(brackets)])
        for k in np.flatnonzero(brackets[:-1, 1] > brackets[1:, 0] + slack)[:1]:
            first, second = (f"{number(lo)} to {number(hi)}" for lo, hi in brackets[k : k + 2])
            raise UnsupportedError(
                f"The brackets from {first} and from {second} overlap, so they are not the levels of an ordered "
                "outcome. Test the rows that share a set of brackets, with subset=."
            )
        if len(brackets) > MAX_OUTCOME_LEVELS:
            raise UnsupportedError(
                f"An ordered model has at most {MAX_OUTCOME_LEVELS:,} levels; there are more brackets."
            )
    if len(brackets) < 4:
        raise UnsupportedError(
            "The test needs four brackets: with three, the intercept and sigma already free the cuts."
        )
    return brackets


def _notes(results: "IntervalResults", brackets: FloatArray) -> tuple[str, ...]:
    notes = [
        f"A small p-value says that the errors are not {ERRORS[results.family.link]} on this scale. Try the other link "
        "or another scale, such as the logarithm, or fit the brackets as ordered levels.",
        "The first and the last cut stay at their limits, as they fix the outcome's origin and unit.",
    ]
    if np.isfinite(brackets[[0, -1], [0, 1]]).any() or (brackets[:-1, 1] < brackets[1:, 0]).any():
        notes.append("Both models take the outermost brackets as open, and close a gap between two at its middle.")
    return tuple(notes)
