"""The cumulative (ordered) model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from statsmodels_agg._keywords import check_choice
from statsmodels_agg.errors import CollinearityError, listing, warn
from statsmodels_agg.estimation.crossing import crossing
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Cumulative
from statsmodels_agg.families.laws import LINKS
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.likelihood.rows import column_ranges
from statsmodels_agg.models.base import LogitModel, centre_of


class CumulativeLogit(LogitModel):
    """Ordered regression: P(y <= k) = F((cut_k - x'beta_k - offset) / exp(z'gamma)).

    The cuts take the place of an intercept, so `exog` has no constant column.

    Parameters
    ----------
    endog, exog, levels, freq_weights, sampling_weights, offset, subset, missing
        See `LogitModel`.
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"}
    nonparallel : bool or list of str
        The terms that get one slope per cut, or True for all. The default is proportional odds.
    scale : str, optional
        A right-hand side for z, such as ``"male + age"``. With arrays, a sum of exog's columns, or a matrix.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ologit("PID ~ age + educ + selfLR", anes96.load_pandas().data).fit()
    >>> print(round(res.params["selfLR"], 3))
    1.032
    """

    family_key = "cumulative"
    title = "Cumulative"
    _family_options = ("link", "nonparallel")
    _request_options = ("scale",)

    def _family(
        self, dataset: Dataset, link: str = "logit", nonparallel: bool | Iterable[str] | None = False, **_: Any
    ) -> Cumulative:
        check_choice("link", link, LINKS)
        design, scale = dataset.schema.design, dataset.schema.scale
        if dataset.schema.formula is None:
            low, high = dataset.representative.column_ranges
            for j in np.flatnonzero(low == high)[:1]:
                raise CollinearityError(
                    f"The column {design.columns[j]!r} is constant, so it is collinear with the cuts, which take the "
                    "place of an intercept. Remove it."
                )
        if nonparallel is None or isinstance(nonparallel, bool | np.bool_):
            free = np.full(len(design.columns), bool(nonparallel))
        else:
            free = design.select(nonparallel, "nonparallel")
        levels = dataset.schema.outcome.labels
        family = Cumulative(design.columns, levels, centre_of(dataset), free, link, scale.columns if scale else ())
        if not family.scale_columns or (z := dataset.representative.z) is None:
            return family
        low, high = column_ranges(z)
        return replace(family, scale_centre=tuple(np.where((low > 0) | (high < 0), (low + high) / 2, 0.0)))

    def _remarks(self, estimate: Estimate, spec: CovarianceSpec) -> list[str]:
        family = estimate.objective.family
        remark = crossing(family, estimate.theta, self.dataset.representative)
        if remark:
            warn(remark)
        far = [name for name, centre in zip(family.scale_columns, family.scale_centre, strict=False) if centre]
        if not far:
            return [remark]
        return [
            remark,
            f"The slopes and cuts, and Wald tests of them, are on the scale at {listing(far)} = 0, outside the data. "
            "center() in the scale formula moves that point inside.",
        ]
