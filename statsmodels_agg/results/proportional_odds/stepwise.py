"""Stepwise choice of the non-parallel terms. `autofit` is a method of `LogitResults`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import EstimationError, UnsupportedError, listing, warn
from statsmodels_agg.estimation.scale import with_centred_scale
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.results.layout import Report, Table
from statsmodels_agg.results.proportional_odds.null_model import NullModel
from statsmodels_agg.results.proportional_odds.relaxation import Relaxation, explained
from statsmodels_agg.results.proportional_odds.testing import legend, tabulate

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

#: Each Wald test is a refit. With more candidates than the first figure, one score calculation ranks them all, and only
#: the second figure's most significant are refitted.
_MANY_TERMS, _SHORTLIST = 20, 3
_UNTESTED = Verdict(np.nan, 0, np.nan, "")


class _Decision(NamedTuple):
    term: str
    action: str
    test: str
    verdict: Verdict


def _union(free: BoolArray, more: Iterable[BoolArray]) -> BoolArray:
    return np.logical_or.reduce([free, *more])


def _evidence(verdict: Verdict) -> tuple[float, float]:
    """Overwhelming evidence makes several p-values zero."""
    return verdict.pvalue, -verdict.statistic


def _forward_tests(null: NullModel) -> dict[str, tuple[str, Verdict]]:
    """Test each candidate: by Wald where that has its limit, and otherwise by the calibrated score test."""
    tests, shortlist = {}, set(null.terms)
    if len(null.terms) > _MANY_TERMS:
        with suppress(UnsupportedError):
            scores = {name: null.score_statistic(columns) or _UNTESTED for name, columns in null.terms.items()}
            shortlist = set(
                sorted(scores, key=lambda name: np.nan_to_num(_evidence(scores[name]), nan=1).tolist())[:_SHORTLIST]
            )
    for name, columns in null.terms.items():
        if name in shortlist and null.has_limit("wald", columns, alone=True):
            with suppress(EstimationError, UnsupportedError):
                tests[name] = "Wald", NullModel.of(null.relaxation, null.free, {name: columns}).wald(columns)
                continue
        try:
            tests[name] = "score", null.test("score", columns)
        except UnsupportedError as error:
            warn(f"{name!r} stays parallel untested. {error}")
    return tests


def _forward(relaxation: Relaxation, alpha: float) -> Iterator[_Decision]:
    free, candidates = relaxation.null_free, relaxation.terms()
    while candidates:
        tests = _forward_tests(NullModel.of(relaxation, free, dict(candidates)))
        yield from (_Decision(name, "untested", "", _UNTESTED) for name in candidates if name not in tests)
        candidates = {name: candidates[name] for name in sorted(tests, key=lambda name: _evidence(tests[name][1]))}
        for name in list(candidates):
            if tests[name][1].pvalue >= alpha:
                yield from (_Decision(name, "parallel", *tests[name]) for name in candidates)
                return
            wider = free | candidates.pop(name)
            try:
                relaxation.fit(wider)
            except EstimationError as error:
                warn(f"{name!r} fails its test but stays parallel. {explained(error, 'the model with it free', '')}")
                yield _Decision(name, "cannot be freed", *tests[name])
            else:
                free = wider
                yield _Decision(name, "free", *tests[name])
                break


def _backward(relaxation: Relaxation, alpha: float) -> Iterator[_Decision]:
    candidates = relaxation.terms()
    while candidates:
        null = NullModel.of(relaxation, relaxation.null_free, dict(candidates))
        tests = {name: null.wald(columns) for name, columns in candidates.items()}
        ranked = sorted(tests, key=lambda name: -tests[name].pvalue)
        if tests[ranked[0]].pvalue < alpha:
            yield from (_Decision(name, "free", "Wald", tests[name]) for name in ranked)
            return
        yield _Decision(ranked[0], "parallel", "Wald", tests[ranked[0]])
        del candidates[ranked[0]]


def _search(relaxation: Relaxation, alpha: float, direction: str) -> tuple[list[_Decision], list[str]]:
    """Return the steps, and a note if they could not go in the direction asked for."""
    if direction == "forward":
        return list(_forward(relaxation, alpha)), []
    null = NullModel.of(relaxation, relaxation.null_free, relaxation.terms())
    if all(null.has_limit("wald", columns) for columns in null.terms.values()):
        with suppress(EstimationError, UnsupportedError):
            return list(_backward(relaxation, alpha)), []
    note = "The data are too thin for Wald tests in the fully non-parallel model, so the search went forward."
    return list(_forward(relaxation, alpha)), [note]


@strict_keywords
def autofit(self: "LogitResults", alpha: float = 0.05, *, direction: str = "forward", disp: bool = True) -> Any:
    """Find a partial proportional-odds model by testing one term at a time.

    Each step is a Wald test where the data are ample, and otherwise the calibrated score test.

    Parameters
    ----------
    alpha : float
        A term is free when its p-value is below this.
    direction : {"forward", "backward"}
        "forward" starts from this fit and frees the term with the smallest p-value. "backward", the order of
        Stata's gologit2, starts with every term free and constrains the one with the largest. Either way, a partial
        model's non-parallel terms stay free. The search goes forward if the data are too thin to free every term.
    disp : bool
        Print the steps.

    Returns
    -------
    LogitResults
        The chosen model, with this fit's covariance type. Its `autofit_steps` is a frame of the steps.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + educ", anes96.load_pandas().data).fit()
    >>> res.autofit(disp=False).autofit_steps["action"].to_dict()
    {'age': 'free', 'educ': 'parallel'}
    """
    check_choice("direction", direction, ("forward", "backward"))
    self.critical_value(alpha)
    if self.record.bias_reduction:
        raise UnsupportedError(
            "autofit compares maximum-likelihood fits. Choose the terms without bias_reduction, then name them in "
            "nonparallel=."
        )
    relaxation = Relaxation.of(self)
    self.model.dataset.check_test("wald", relaxation.fit(relaxation.null_free))
    steps, notes = _search(relaxation, alpha, direction)
    verdicts = [step.verdict for step in steps]
    if disp:
        headings, cells = tabulate(verdicts)
        rows = [[f"{i}", *step[:3], *own] for i, (step, own) in enumerate(zip(steps, cells, strict=True), 1)]
        header, title = [["Step", "Term", "Decision", "Test", *headings]], "Choice of non-parallel terms"
        table = Table(rows, header=header, title=f"{title} at the {alpha:g} level", align="rlllr")
        print(Report(table, notes=[*notes, *legend(verdicts)]))
    freed = [step.term for step in steps if step.action == "free"]
    estimate = relaxation.fit(_union(relaxation.null_free, relaxation.terms(freed).values() if freed else ()))
    if relaxation.dataset is not self.model.dataset:
        estimate = self.model.dataset.maximise(estimate.objective.family, estimate.theta, with_centred_scale())
    chosen = self.model.with_family(estimate.objective.family).report(estimate, self.cov_spec, use_t=self.use_t)
    chosen.autofit_steps = pd.DataFrame(
        [(step.action, *step.verdict[:3], step.test.lower(), step.verdict.reference) for step in steps],
        pd.Index([step.term for step in steps], name="term"),
        ["action", "statistic", "df", "pvalue", "test", "reference"],
    )
    kinds = " and ".join(sorted({step.test for step in steps} - {""}))
    chosen.notes += (
        f"Stepwise {kinds} tests at the {alpha:g} level freed {listing(freed, 20) or 'no term'}; the standard errors "
        "do not allow for that choice.",
        *notes,
    )
    return chosen
