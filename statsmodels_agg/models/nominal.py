"""The models for outcomes with no order."""

from typing import Any, ClassVar

from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families import Multinomial, Nominal, OneVsRest
from statsmodels_agg.inference.covariance import CovarianceSpec
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.models.base import LogitModel
from statsmodels_agg.models.centring import centred_columns


class _NominalLogit(LogitModel):
    _family_class: ClassVar[type[Multinomial | OneVsRest]]
    _accepts = ("absorbed", "random")

    def _family(self, dataset: Dataset, **_: Any) -> Nominal:
        return self._family_class(
            dataset.schema.design.columns, dataset.schema.outcome.labels, *centred_columns(dataset)
        )


class MultinomialLogit(_NominalLogit):
    """Multinomial logit: log P(k) / P(first level) = x'beta_k + offset.

    With arrays, `exog` needs its own constant column. The options are those of `LogitModel`.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.mnlogit("PID ~ age + selfLR", anes96.load_pandas().data).fit()
    >>> res.slopes.shape
    (3, 6)
    """

    family_key = "multinomial"
    title = "Multinomial"
    _family_class = Multinomial


class OneVsRestLogit(_NominalLogit):
    """One binary logit per level: logit P(y = k) = x'beta_k + offset. Two levels give one, for the second.

    With arrays, `exog` needs its own constant column. The options are those of `LogitModel`. The equations share
    their rows, so with three or more levels the default covariance is the sandwich, and there is no AIC.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.ovrlogit("vote ~ age + selfLR", anes96.load_pandas().data).fit()
    >>> list(res.params.index)
    ['Intercept[1]', 'age[1]', 'selfLR[1]']
    """

    family_key = "ovr"
    title = "One-vs-rest"
    _family_class = OneVsRest

    def _remarks(self, estimate: Estimate, spec: CovarianceSpec) -> list[str]:
        if spec.kind != "nonrobust" or self.family.is_likelihood:
            return []
        return ["These are each binary logit's own errors; comparing levels needs the default sandwich."]
