"""`test_goodness_of_fit`, a method of `LogitResults`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords, whole_number
from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.inference.goodness_of_fit import Cells, GroupedFit, design_test, grouped_fit
from statsmodels_agg.inference.hypothesis import Verdict, chi_squared
from statsmodels_agg.limits import MAX_FIT_CELLS
from statsmodels_agg.results.fit_statistics import check_probabilities
from statsmodels_agg.results.layout import Report, ShownAsSummary, Table
from statsmodels_agg.results.markup import count, fixed

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults

_TITLES = {"hosmer-lemeshow": "Hosmer-Lemeshow", "lipsitz": "Lipsitz"}


class GoodnessOfFitTest(ShownAsSummary):
    """A test of the fitted probabilities against the outcomes. A small p-value says that the model does not fit.

    Attributes
    ----------
    statistic, df, pvalue
    reference : {"chi2", "rao-scott"}
        With sampling weights or clusters, the statistic is divided by its mean design effect, and the p-value also
        allows for that effect's spread.
    table : DataFrame
        The weighted `observed` and `expected` counts by level and group; for Lipsitz's test, each group's sum of
        probability-scale residuals. `z` is the gap in standard errors, as if the parameters were known and the rows
        independent.
    """

    def __init__(self, method: str, fit: GroupedFit, verdict: Verdict, levels: tuple[object, ...]) -> None:
        self.method, sums, codes = method, fit.sums, fit.residuals.cells.codes
        self.statistic, self.df, self.pvalue, self.reference = verdict[:4]
        assert codes is not None
        gaps, sizes = sums.observed - sums.expected, codes[:, -1] - codes[:, 0] + 1
        z = gaps / np.sqrt(np.maximum(sums.variance.diagonal() * fit.unit, np.finfo(float).tiny))
        if fit.residuals.cells.by_level:
            cells = [(level, group + 1) for level, size in zip(levels, sizes, strict=True) for group in range(size)]
            index = pd.MultiIndex.from_tuples(cells, names=["level", "group"])
            self.table = pd.DataFrame({"observed": sums.observed, "expected": sums.expected, "z": z}, index)
        else:
            self.table = pd.DataFrame({"residual": gaps, "z": z}, pd.RangeIndex(1, z.size + 1, name="group"))

    def summary(self) -> Report:
        row = [fixed(self.statistic, 2), count(self.df), fixed(self.pvalue, 4)]
        title = f"{_TITLES[self.method]} test of fit"
        notes = ["This is the score test for indicators of groups of the fitted probabilities; .table has the groups."]
        notes += ["It allows for the sampling design, after Rao and Scott."] * (self.reference == "rao-scott")
        return Report(Table([row], header=[["chi2", "df", "p-value"]], title=title, align="r"), notes=notes)


@strict_keywords
def test_goodness_of_fit(
    self: "LogitResults", method: str = "hosmer-lemeshow", *, groups: int = 10
) -> GoodnessOfFitTest:
    """Test whether the outcomes agree with the fitted probabilities, within groups of rows ranked by those.

    Parameters
    ----------
    method : {"hosmer-lemeshow", "lipsitz"}
        The first compares each level's count with its expectation, for ordered and nominal outcomes. The second asks
        only whether a group lies too high or too low on an ordered scale, and has more power against that.
    groups : int
        The most groups. Thin levels and few covariate patterns get fewer.
    """
    check_choice("method", method, _TITLES)
    family, dataset, facts, spec = self.family, self.model.dataset, self.facts, self.cov_spec
    whole_number("groups", groups, 2)
    check_probabilities(self)
    dataset.row_blocks()
    self.check_testable()
    if not family.is_likelihood:
        raise UnsupportedError(
            "One-vs-rest logits are no model of the whole outcome, so they have no test of fit. Test mnlogit, or each "
            "level's own binary model."
        )
    if method == "lipsitz" and not family.ordered and len(family.levels) > 2:
        raise UnsupportedError("Lipsitz's test needs an ordered model. Use method='hosmer-lemeshow'.")
    if groups * (1 if method == "lipsitz" else len(family.levels)) > MAX_FIT_CELLS:
        raise UnsupportedError(f"The test takes up to {MAX_FIT_CELLS:,} cells. Use fewer groups, or method='lipsitz'.")
    if len(spec.groupings) > 1:
        raise UnsupportedError(
            "Two-way clusters leave too rough a variance for the test of fit. Cluster on one column."
        )
    fit = grouped_fit(Cells(family, self.theta, method != "lipsitz"), int(groups), dataset.row_blocks)
    if spec.independent and facts.weighting != "sampling":
        verdict = chi_squared(float(fit.score @ fit.score), fit.score.size)
    else:
        verdict = design_test(fit, dataset.score_variance(fit.residuals, spec), spec, dataset.row_blocks)
    return GoodnessOfFitTest(method, fit, verdict, self.schema.outcome.observed)
