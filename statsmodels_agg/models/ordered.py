"""The models for ordered outcomes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from statsmodels_agg._keywords import check_choice
from statsmodels_agg._typing import BoolArray, FloatArray
from statsmodels_agg.design import Design
from statsmodels_agg.design.outcome import Outcome
from statsmodels_agg.errors import CollinearityError, UnsupportedError, listing, warn
from statsmodels_agg.estimation.bias_reduction import touching
from statsmodels_agg.estimation.crossing import crossing
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import AdjacentCategory, ContinuationRatio, Cumulative, Family, Ordered
from statsmodels_agg.families.laws import LINKS
from statsmodels_agg.families.ordered import SPACINGS
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.models.base import LogitModel
from statsmodels_agg.models.centring import centre_of, scale_centre_of


class _OrderedLogit(LogitModel):
    _family_class: ClassVar[type[Ordered]]

    def _family(
        self,
        dataset: Dataset,
        link: str = "logit",
        nonparallel: bool | Iterable[str] | None = False,
        cuts: str = "flexible",
        **_: Any,
    ) -> Ordered:
        check_choice("link", link, LINKS)
        check_choice("cuts", cuts, SPACINGS)
        design, scale = dataset.schema.design, dataset.schema.scale
        if dataset.schema.formula is None:
            low, high = dataset.representative.column_ranges
            for j in (low == high).nonzero()[0][:1]:
                raise CollinearityError(
                    f"The column {design.columns[j]!r} is constant, so it is collinear with the cuts, which take the "
                    "place of an intercept. Remove it."
                )
        free = free_columns(design, nonparallel)
        levels = dataset.schema.outcome.labels
        scales, spacing = scale.columns if scale else (), cuts if len(levels) > 3 else "flexible"
        _check_empty_levels(dataset.schema.outcome, spacing)
        family = self._family_class(design.columns, levels, centre_of(dataset), free, link, scales, spacing=spacing)
        family.check_free(free)
        return replace(family, scale_centre=scale_centre_of(dataset)) if family.scale_columns else family

    def _remarks(self, estimate: Estimate, spec: CovarianceSpec) -> list[str]:
        family = estimate.objective.family
        remark = crossing(family, estimate.theta, self.dataset.representative)
        if estimate.penalised and (levels := touching(estimate.objective, estimate.theta)):
            remark = (
                f"The non-parallel curves meet, so that the probability of level {listing(levels)} is nearly zero for "
                "some rows. The errors take that as known, and are too small for comparing the slopes at those cuts."
            )
        if remark:
            warn(remark)
        far = [name for name, centre in zip(family.scale_columns, family.scale_centre, strict=False) if centre]
        if not far:
            return [remark, _spacing_remark(family, estimate.theta)]
        return [
            remark,
            _spacing_remark(family, estimate.theta),
            f"The slopes and cuts, and Wald tests of them, are on the scale at {listing(far)} = 0, outside the data. "
            "center() in the scale formula moves that point inside.",
        ]


def free_columns(design: Design, nonparallel: bool | Iterable[str] | None) -> BoolArray:
    """Return which columns the option ``nonparallel`` gives a slope per cut."""
    if nonparallel is None or isinstance(nonparallel, bool | np.bool_):
        return np.full(len(design.columns), bool(nonparallel))
    return design.select(nonparallel, "nonparallel")


def _check_empty_levels(outcome: Outcome, spacing: str) -> None:
    """Refuse to drop a declared level if the cuts that remain would not be spaced as the whole scale's are."""
    present = np.array([level in outcome.observed for level in outcome.levels])
    gapped = (np.diff(np.flatnonzero(present)) > 1).any()
    if (spacing == "equidistant" and gapped) or (spacing == "symmetric" and (present != present[::-1]).any()):
        empty = [level for level in outcome.levels if level not in outcome.observed]
        raise UnsupportedError(
            f"The level {listing(empty)} of {outcome.name!r} has no rows, and without it {spacing} cuts would "
            "constrain another scale than the declared one. Leave out cuts=, or leave that level out of levels=."
        )


def _spacing_remark(family: Family, theta: FloatArray) -> str:
    if family.spacing == "flexible":
        return ""
    cuts, n_own = family.cuts(family.to_params(theta)), family.positions("cut").size
    apart = f", {cuts[1] - cuts[0]:.4g} apart" * (family.spacing == "equidistant")
    implied = ", ".join(f"cut[{family.equations[k]}] = {cuts[k]:.4g}" for k in range(n_own, cuts.size))
    return f"The cuts are {family.spacing}{apart}, so the first {n_own} imply the rest: {implied}."


class CumulativeLogit(_OrderedLogit):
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
    cuts : {"flexible", "equidistant", "symmetric"}
        Equal gaps between the cuts, or gaps that mirror each other about the middle. Only the first cuts are then
        parameters, and the results' `cuts` has them all.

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
    _family_options = ("link", "nonparallel", "cuts")
    _family_class = Cumulative
    _request_options = ("scale",)
    _accepts = ("absorbed", "random")


class AdjacentCategoryLogit(_OrderedLogit):
    """Ordered regression on neighbouring levels: log P(k + 1) / P(k) = x'beta_k + offset - cut_k.

    The cuts need not increase. `nonparallel` and the other options are as for `CumulativeLogit`, but there is no
    `link`, `scale` or `cuts`.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.aclogit("PID ~ age + educ + selfLR", anes96.load_pandas().data).fit()
    >>> res.slopes.shape
    (3, 6)
    """

    family_key = "adjacent"
    title = "Adjacent-category"
    _family_options = ("nonparallel",)
    _family_class = AdjacentCategory


class ContinuationRatioLogit(_OrderedLogit):
    """Ordered regression for stages passed in turn: P(y = k | y >= k) = F(cut_k - x'beta_k - offset).

    A positive slope makes going on more likely, and the cuts need not increase. `link`, `nonparallel` and the other
    options are as for `CumulativeLogit`, but there is no `scale` or `cuts`.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.crlogit("educ ~ age + income", anes96.load_pandas().data).fit()
    >>> res.slopes.shape
    (2, 6)
    """

    family_key = "continuation"
    title = "Continuation-ratio"
    _family_options = ("link", "nonparallel")
    _family_class = ContinuationRatio
