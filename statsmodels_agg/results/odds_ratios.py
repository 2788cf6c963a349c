"""Odds ratios. `odds_ratios` is a method of `LogitResults`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._typing import IntArray
from statsmodels_agg.errors import UnsupportedError, warn
from statsmodels_agg.families import Family

if TYPE_CHECKING:
    from statsmodels_agg.results.base import LogitResults


@strict_keywords
def odds_ratios(self: "LogitResults", alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
    """Return exp(slope) with the interval exp(limits), for slopes only.

    For the cumulative model these are the odds of a level above a cut against one at or below it; for the
    multinomial, of a level against the first.

    Parameters
    ----------
    alpha : float
    method : {"wald", "profile"}
        As for `conf_int`.

    Returns
    -------
    DataFrame
        With the columns odds_ratio, ci_lower, ci_upper and pvalue.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + educ + selfLR", anes96.load_pandas().data).fit()
    >>> print(round(res.odds_ratios().loc["selfLR", "odds_ratio"], 2))
    2.81
    """
    slopes = ratio_positions(self.family)
    if caveat := ratio_caveat(self.family):
        warn(caveat)
    with np.errstate(over="ignore"):
        ratios = np.exp(np.column_stack([self.params, self.conf_int(alpha, method=method)])[slopes])
    names = [self.family.names[position] for position in slopes]
    return pd.DataFrame(ratios, names, ["odds_ratio", "ci_lower", "ci_upper"]).assign(
        pvalue=np.asarray(self.pvalues)[slopes]
    )


def ratio_positions(family: Family) -> IntArray:
    """Return the positions of the parameters whose exponentials are odds ratios, or refuse a link that has none."""
    if family.known_cuts:
        raise UnsupportedError("The slopes of intreg are in the outcome's own units, so exp(slope) is no odds ratio.")
    if (link := family.link) != "logit":
        raise UnsupportedError(
            f"exp(slope) is an odds ratio only under the logit link, not {link!r}. Use get_margeff() instead."
        )
    return family.positions("slope")


def ratio_caveat(family: Family) -> str:
    if not family.positions("scale").size:
        return ""
    return "With scale effects, odds ratios hold only where every column of the scale is 0 and stays so."
