"""Tests of proportional odds, and the objects that present them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import EstimationError, SeparationError, UnsupportedError, warn
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.results.layout import Report, ShownAsSummary, Table
from statsmodels_agg.results.markup import count, fixed
from statsmodels_agg.results.proportional_odds.relaxation import Relaxation, explained

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_NAMES = {"wald": "Wald", "lr": "Likelihood ratio", "score": "Score", "brant": "Brant"}
_JOINT = "(all terms)"
_HEADINGS = ["chi2", "df", "P>chi2"]


class ProportionalOddsTest(ShownAsSummary):
    """One test that the slopes are the same at every cut.

    Attributes
    ----------
    method : str
    statistic : float
        On the chi-squared scale.
    df : int
    pvalue : float
        NaN when the non-parallel model separates; `statistic` is then the limit that the likelihood ratio approaches.
    by_term : DataFrame
        The same three figures for each term, computed when first read. Wald and Brant test a term while the others
        are free, and the other two while they stay parallel.
    notes : list of str
    """

    def __init__(self, relaxation: Relaxation, method: str) -> None:
        self.method, self.notes = method, _context(relaxation)
        self._relaxation, self._tester = relaxation, relaxation.tester(method)
        self.statistic, self.df, self.pvalue = self._test("every term", ~relaxation.null_free)
        if np.isnan(self.pvalue):
            warn(self.notes[-1])

    def _test(self, name: str, columns: BoolArray) -> Verdict:
        try:
            return self._tester(columns)
        except SeparationError as error:
            reason = explained(error, f"the model with {name} free")
            self.notes.append(f"{reason} The likelihood ratio shown is its limit, and has no p-value.")
            return self._relaxation.ratio_test(error.supremum, columns)._replace(pvalue=np.nan)
        except EstimationError as error:
            raise explained(error, f"the model with {name} free") from None

    @cached_property
    def by_term(self) -> pd.DataFrame:
        terms = self._relaxation.terms
        if len(terms) == 1:
            return pd.DataFrame([Verdict(self.statistic, self.df, self.pvalue)], list(terms))
        return pd.DataFrame([self._test(repr(name), columns) for name, columns in terms.items()], list(terms))

    def __getstate__(self) -> dict[str, Any]:
        """Keep the figures and leave the data behind."""
        _ = self.by_term
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def summary_frame(self) -> pd.DataFrame:
        """Return the joint test above the tests by term."""
        return pd.concat([pd.DataFrame([Verdict(self.statistic, self.df, self.pvalue)], [_JOINT]), self.by_term])

    def summary(self) -> Report:
        rows = [[name, *format_verdict(*row)] for name, *row in self.summary_frame().itertuples()]
        title = f"{_NAMES[self.method]} test of proportional odds"
        return Report(Table(rows[:1], rows[1:], header=[["", *_HEADINGS]], title=title), notes=self.notes)


class ProportionalOddsTests(ShownAsSummary, Mapping[str, ProportionalOddsTest]):
    """The tests that are valid for a fit, by method. `refused` gives the reason for each of the others."""

    def __init__(self, relaxation: Relaxation) -> None:
        self._tests: dict[str, ProportionalOddsTest] = {}
        self.refused: dict[str, str] = {}
        for method in _NAMES:
            try:
                self._tests[method] = ProportionalOddsTest(relaxation, method)
            except (EstimationError, UnsupportedError) as error:
                self.refused[method] = str(error)
        if not self._tests:
            raise UnsupportedError(" ".join(dict.fromkeys(self.refused.values())))

    def __getitem__(self, method: str) -> ProportionalOddsTest:
        return self._tests[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tests)

    def __len__(self) -> int:
        return len(self._tests)

    def summary_frame(self) -> pd.DataFrame:
        """Return a row for the joint test and for each term, with columns (method, figure)."""
        return pd.concat({method: test.summary_frame() for method, test in self.items()}, axis=1)

    def summary(self) -> Report:
        frames = [test.summary_frame() for test in self.values()]
        rows = [
            [name, *(cell for frame in frames for cell in format_verdict(*frame.iloc[i]))]
            for i, name in enumerate(frames[0].index)
        ]
        header = [["", *(_NAMES[method] for method in self for _ in _HEADINGS)], ["", *_HEADINGS * len(self)]]
        notes = [*dict.fromkeys(note for test in self.values() for note in test.notes)]
        notes += [f"{_NAMES[method]} test not shown. {reason}" for method, reason in self.refused.items()]
        return Report(Table(rows[:1], rows[1:], header=header, title="Tests of proportional odds"), notes=notes)


def format_verdict(statistic: float, df: float, pvalue: float) -> list[str]:
    return [fixed(statistic, 2), count(df), "separated" if np.isnan(pvalue) else fixed(pvalue)]


def _context(relaxation: Relaxation) -> list[str]:
    notes = ["A small p-value is evidence that the slopes differ between cuts."]
    if relaxation.null_free.any():
        notes.append("The terms that are already non-parallel stay so, and are not tested.")
    covariance = relaxation.results.covariance
    if relaxation.results.cov_type != "nonrobust":
        reference = "" if covariance.df is None else ", and the p-values come from Hotelling's F"
        notes.append(f"The covariance is {covariance.description}{reference}.")
    return notes


def test_proportional_odds(self: "LogitResults", method: str = "all") -> Any:
    """Test that the slopes are the same at every cut, jointly and term by term.

    A partial model's remaining parallel terms are tested; a fully non-parallel model is compared with proportional
    odds. The tests use the fit's covariance, so they allow for its clusters and sampling weights.

    Parameters
    ----------
    method : {"all", "wald", "lr", "score", "brant"}
        "wald" uses the fully non-parallel fit. "lr" needs a true likelihood and independent rows. "score" uses
        observed information and needs no other fit. "brant" compares a separate binary model at each cut. "all" puts
        those that are valid in one table, and says why any other is not.

    Returns
    -------
    ProportionalOddsTest
        For "all", a `ProportionalOddsTests`, which maps each method to one.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + educ", anes96.load_pandas().data).fit()
    >>> test = res.test_proportional_odds("score")
    >>> test.df, list(test.by_term.index)
    (10, ['age', 'educ'])
    """
    method = method.lower() if isinstance(method, str) else method
    check_choice("method", method, ("all", *_NAMES))
    relaxation = Relaxation.of(self)
    return ProportionalOddsTests(relaxation) if method == "all" else ProportionalOddsTest(relaxation, method)
