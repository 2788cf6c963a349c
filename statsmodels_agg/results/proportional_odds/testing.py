"""Tests of proportional odds, and the objects that present them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import EstimationError, UnsupportedError
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.results.layout import Report, ShownAsSummary, Table
from statsmodels_agg.results.markup import count, fixed
from statsmodels_agg.results.proportional_odds.null_model import NullModel
from statsmodels_agg.results.proportional_odds.relaxation import Relaxation

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_NAMES = {"wald": "Wald", "lr": "Likelihood ratio", "score": "Score", "brant": "Brant"}
_JOINT = "(all terms)"
_FIGURES = ["statistic", "df", "pvalue"]
#: For each calibrated reference, the mark beside its p-values and where they come from.
_CALIBRATIONS = {
    "simulated": ("s", "is simulated from the fitted model"),
    "expected": ("e", "is that of the score statistic with expected information"),
    "rao-scott": ("r", "is that of the score statistic with a Rao-Scott adjustment for the design"),
    "lr": ("l", "is that of the likelihood-ratio test"),
    "score": ("c", "is that of the score test"),
}
#: The seconds, roughly, that a pass over rows takes for each row and parameter, when it must read them from a file.
_READING = 3e-8


class ProportionalOddsTest(ShownAsSummary):
    """One test that the slopes are the same at every cut.

    Attributes
    ----------
    method : str
    statistic : float
        On the chi-squared scale. If the non-parallel model separates, the limit that the likelihood ratio approaches.
    df : int
    pvalue : float
        NaN, like the statistic, if only the terms can be tested, as with few clusters; `refusal` then says why.
    reference : str
        Where the p-value comes from: "chi2", "F", or one of the calibrations "simulated", "expected", "rao-scott"
        and "score".
    fvalue, df_denom : float
        With the reference "F", that statistic and its second degrees of freedom; otherwise NaN.
    by_term : DataFrame
        The statistic, df and p-value for each term, computed when first read. Wald and Brant test a term while the
        others are free, and the other two while they stay parallel.
    references : Series
        The reference for the joint test and for each term.
    notes : list of str
    """

    def __init__(self, null: NullModel, method: str) -> None:
        null.prepare(method)
        self.assumption = null.relaxation.assumption
        self.method, self.notes, self.refusal, self._null = method, _context(null.relaxation), "", null
        try:
            self.joint = self._test("every term", null.tested)
        except UnsupportedError as error:
            self.joint, self.refusal = self._untested(null.tested, error), str(error)
            if len(null.terms) == 1 or self.by_term["pvalue"].isna().all():
                raise
        self.statistic, self.df, self.pvalue, self.reference, self.df_denom = self.joint
        self.fvalue = self.joint.fvalue

    def _test(self, name: str, columns: BoolArray) -> Verdict:
        verdict = self._null.test(self.method, columns)
        if self.method == "lr":
            try:
                self._null.relaxation.fit(self._null.free | columns)
            except EstimationError:
                self.notes.append(f"The model with {name} free has no finite estimate; the ratio shown is its limit.")
        return verdict

    def _untested(self, columns: BoolArray, error: UnsupportedError) -> Verdict:
        self.notes.append(f"Some {_NAMES[self.method]} tests are not shown. {error}")
        return Verdict(np.nan, int(columns.sum()) * (len(self._null.relaxation.family.equations) - 1), np.nan, "")

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """The joint test, and then each term's."""
        verdicts = {_JOINT: self.joint}
        for name, columns in self._null.terms.items():
            try:
                verdicts[name] = self.joint if len(self._null.terms) == 1 else self._test(repr(name), columns)
            except UnsupportedError as error:
                verdicts[name] = self._untested(columns, error)
        return verdicts

    @property
    def by_term(self) -> pd.DataFrame:
        return self.summary_frame().iloc[1:]

    @property
    def references(self) -> pd.Series:
        return pd.Series({name: verdict.reference for name, verdict in self.verdicts.items()})

    def __getstate__(self) -> dict[str, Any]:
        """Keep the figures and leave the data behind."""
        _ = self.verdicts
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def summary_frame(self) -> pd.DataFrame:
        """Return the joint test above the tests by term."""
        return pd.DataFrame([verdict[:3] for verdict in self.verdicts.values()], list(self.verdicts), _FIGURES)

    def summary(self) -> Report:
        headings, cells = tabulate(list(self.verdicts.values()))
        rows = [[name, *own] for name, own in zip(self.verdicts, cells, strict=True)]
        table = Table(
            rows[:1], rows[1:], header=[["", *headings]], title=f"{_NAMES[self.method]} test of {self.assumption}"
        )
        return Report(table, notes=[*dict.fromkeys(self.notes), *legend(self.verdicts.values())])


class ProportionalOddsTests(ShownAsSummary, Mapping[str, ProportionalOddsTest]):
    """The tests that are valid for a fit, by method. `refused` gives the reason for each of the others."""

    def __init__(self, null: NullModel) -> None:
        self._tests: dict[str, ProportionalOddsTest] = {}
        self.refused: dict[str, str] = {}
        for method in _NAMES:
            try:
                self._tests[method] = ProportionalOddsTest(null, method)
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
        first = next(iter(self.values()))
        header, rows = [[""], [""]], [[name] for name in first.verdicts]
        for method, test in self.items():
            headings, cells = tabulate(list(test.verdicts.values()))
            header = [header[0] + [_NAMES[method]] * len(headings), header[1] + headings]
            rows = [row + own for row, own in zip(rows, cells, strict=True)]
        notes = [*dict.fromkeys(note for test in self.values() for note in test.notes)]
        notes += legend(verdict for test in self.values() for verdict in test.verdicts.values())
        notes += [f"{_NAMES[method]} test not shown. {reason}" for method, reason in self.refused.items()]
        return Report(Table(rows[:1], rows[1:], header=header, title=f"Tests of {first.assumption}"), notes=notes)


def tabulate(verdicts: Sequence[Verdict]) -> tuple[list[str], list[list[str]]]:
    """Return the headings, and the cells of each test. A p-value from F stands beside that F and both its df."""
    references = {verdict.reference for verdict in verdicts} - {""}
    marked = bool(references & set(_CALIBRATIONS))
    rows = []
    for verdict in verdicts:
        mark = f" ({_CALIBRATIONS[verdict.reference][0]})" if verdict.reference in _CALIBRATIONS else ""
        f = (
            f"F({verdict.df}, {count(verdict.df_denom)}) = {fixed(verdict.fvalue, 2)}"
            if verdict.reference == "F"
            else ""
        )
        figures = [fixed(verdict.statistic, 2), count(verdict.df), *[f] * ("F" in references)]
        rows.append([*figures, "not tested" if np.isnan(verdict.pvalue) else fixed(verdict.pvalue).within("", mark)])
    last = "p-value" if marked else "P>F" if "F" in references else "P>chi2"
    return ["chi2", "df", *["F"] * ("F" in references), last], rows


def legend(verdicts: Iterable[Verdict]) -> list[str]:
    """Explain the marks that `tabulate` puts beside calibrated p-values."""
    references = {verdict.reference for verdict in verdicts}
    marks = [f"({mark}) {source}" for name, (mark, source) in _CALIBRATIONS.items() if name in references]
    opening = "Where the data are too thin for the chi-squared or F limit, the p-value is calibrated"
    return [f"{opening}: {'; '.join(marks)}."] if marks else []


def _context(relaxation: Relaxation) -> list[str]:
    notes = ["A small p-value is evidence that the slopes differ between cuts.", *relaxation.notes]
    if relaxation.null_free.any():
        notes.append("The terms that are already non-parallel stay so, and are not tested.")
    covariance = relaxation.results.covariance
    if relaxation.results.cov_type != "nonrobust":
        notes.append(f"The covariance is {covariance.description}.")
    return notes


def calibration_note(test: ProportionalOddsTest) -> list[str]:
    """Say where the joint test's p-value comes from, if it is calibrated."""
    if test.reference not in _CALIBRATIONS:
        return []
    return [f"The p-value for {test.assumption} is calibrated: it {_CALIBRATIONS[test.reference][1]}."]


def quick_score_test(results: "LogitResults", seconds: float) -> ProportionalOddsTest:
    """Return the score test for a table that prints it by default; refuse if it would keep the user waiting."""
    null = results.null_model(None)
    streamed = results.facts.likelihood == "exact" and null.relaxation.dataset.exact_rows is None
    reading = _READING * results.nobs * results.family.size * streamed
    if reading > seconds or null.score_work() + reading > seconds:
        raise UnsupportedError('It would take long for so large a model; ask for it with proportional_odds="score".')
    return ProportionalOddsTest(null, "score")


def null_model(results: "LogitResults", terms: str | Iterable[str] | None) -> NullModel:
    relaxation = Relaxation.of(results)
    return NullModel.of(relaxation, relaxation.null_free, relaxation.terms(terms))


@strict_keywords
def test_proportional_odds(
    self: "LogitResults", method: str = "all", *, terms: str | Iterable[str] | None = None
) -> Any:
    """Test that the slopes are the same at every cut, jointly and term by term.

    A partial model's remaining parallel terms are tested; a fully non-parallel model is compared with proportional
    odds. The tests use the fit's covariance, so they allow for its clusters and sampling weights. Where thin
    levels or rare dummies would make the chi-squared p-value false, it is calibrated, and the output says so.

    Parameters
    ----------
    method : {"all", "wald", "lr", "score", "brant"}
        "wald" uses the fully non-parallel fit. "lr" needs a true likelihood and independent rows. "score" uses
        observed information and needs no other fit. "brant" compares a separate binary model at each cut. "all" puts
        those that are valid in one table, and says why any other is not.
    terms : list of str, optional
        Test only these terms of the formula. The others stay as they are in the fit.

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
    null = self.null_model(terms)
    return ProportionalOddsTests(null) if method == "all" else ProportionalOddsTest(null, method)
