"""Stepwise choice of the non-parallel terms. `autofit` is a method of `LogitResults`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import BoolArray
from statsmodels_agg.errors import EstimationError, listing, warn
from statsmodels_agg.inference.hypothesis import Verdict
from statsmodels_agg.results.layout import Table
from statsmodels_agg.results.proportional_odds.relaxation import Relaxation, explained
from statsmodels_agg.results.proportional_odds.testing import format_verdict

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults


class _Step(NamedTuple):
    term: str
    action: str
    statistic: float
    df: int
    pvalue: float


def _free(relaxation: Relaxation, terms: list[str]) -> BoolArray:
    return np.logical_or.reduce([relaxation.null_free, *(relaxation.terms[name] for name in terms)])


def _forward(relaxation: Relaxation, alpha: float) -> Iterator[_Step]:
    freed: list[str] = []
    candidates = relaxation.terms
    while candidates:
        tests: dict[str, Verdict] = {}
        for name, columns in list(candidates.items()):
            try:
                tests[name] = relaxation.wald_in(_free(relaxation, [*freed, name]))(columns)
            except EstimationError as error:
                warn(f"{name!r} stays parallel untested. {explained(error, 'the model with it free')}")
                yield _Step(name, "cannot be freed", np.nan, 0, np.nan)
                del candidates[name]
        # Overwhelming evidence makes several p-values zero.
        ranked = sorted(tests, key=lambda name: (tests[name].pvalue, -tests[name].statistic))
        if not ranked or tests[ranked[0]].pvalue >= alpha:
            yield from (_Step(name, "parallel", *tests[name]) for name in ranked)
            return
        yield _Step(ranked[0], "free", *tests[ranked[0]])
        freed.append(ranked[0])
        del candidates[ranked[0]]


def _backward(relaxation: Relaxation, alpha: float) -> Iterator[_Step]:
    candidates = relaxation.terms
    while candidates:
        try:
            test = relaxation.wald_in(_free(relaxation, list(candidates)))
        except EstimationError as error:
            raise explained(error, "the non-parallel model") from None
        tests = {name: test(columns) for name, columns in candidates.items()}
        ranked = sorted(tests, key=lambda name: -tests[name].pvalue)
        if tests[ranked[0]].pvalue < alpha:
            yield from (_Step(name, "free", *tests[name]) for name in ranked)
            return
        yield _Step(ranked[0], "parallel", *tests[ranked[0]])
        del candidates[ranked[0]]


@strict_keywords
def autofit(self: "LogitResults", alpha: float = 0.05, *, direction: str = "forward", disp: bool = True) -> Any:
    """Find a partial proportional-odds model by Wald tests, one term at a time.

    Parameters
    ----------
    alpha : float
        A term is free when its p-value is below this.
    direction : {"forward", "backward"}
        "forward" starts from this fit and frees the term with the smallest p-value. "backward", the order of
        Stata's gologit2, starts with every term free and constrains the one with the largest. Either way, a partial
        model's non-parallel terms stay free.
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
    relaxation = Relaxation.of(self)
    self.model.dataset.check_test("wald", relaxation.fit(relaxation.null_free))
    steps = list((_forward if direction == "forward" else _backward)(relaxation, alpha))
    if disp:
        rows = [[f"{i}", term, action, *format_verdict(*test)] for i, (term, action, *test) in enumerate(steps, 1)]
        header = [["Step", "Term", "Decision", "chi2", "df", "P>chi2"]]
        print(Table(rows, header=header, title=f"Choice of non-parallel terms at the {alpha:g} level", align="rllr"))
    freed = [step.term for step in steps if step.action == "free"]
    estimate = relaxation.fit(_free(relaxation, freed))
    chosen = self.model.with_family(estimate.objective.family).report(estimate, self.cov_spec, use_t=self.use_t)
    chosen.autofit_steps = pd.DataFrame(steps).set_index("term")
    chosen.notes += (
        f"Stepwise Wald tests at the {alpha:g} level freed {listing(freed, 20) or 'no term'}; the standard errors do "
        "not allow for that choice.",
    )
    return chosen
