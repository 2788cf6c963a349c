"""The fixed-effects ordered logit, by conditional likelihood."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from statsmodels_agg.design import Formula
from statsmodels_agg.design.frames import to_pandas
from statsmodels_agg.design.request import Request
from statsmodels_agg.design.selection import select
from statsmodels_agg.errors import SeparationError, UnsupportedError
from statsmodels_agg.families import ConditionalLogit
from statsmodels_agg.kinds.conditional import ConditionalDataset, pooled_rows
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.kinds.rows import RowDataset
from statsmodels_agg.kinds.scan.extract import Extract
from statsmodels_agg.kinds.summary import Summary
from statsmodels_agg.models.base import LogitModel
from statsmodels_agg.models.ordered import free_columns
from statsmodels_agg.results.base import LogitResultsWrapper


class FixedEffectsOrderedLogit(LogitModel):
    """The ordered logit with an effect for each group, by blow-up-and-cluster. With two levels, the conditional logit.

    Each group is compared only with itself, so the slopes are consistent however short the panel is. The groups'
    effects and the cuts are not estimated, and so there are no probabilities or marginal effects.

    Parameters
    ----------
    endog, exog, levels, offset, subset, missing
        See `LogitModel`.
    groups : column name, Series or array
        ``"a:b"`` forms a group for each combination of those columns.
    nonparallel : bool or list of str
        The terms that get one slope per cut, or True for all.
    freq_weights : column name, Series or array, optional
        The number of times that a row occurs within its group.
    sampling_weights : column name, Series or array, optional
        The weight of a row's group, the same in all its rows.

    Examples
    --------
    >>> import statsmodels_agg.formula as smaf
    >>> from statsmodels.datasets import anes96
    >>> res = smaf.feologit("PID ~ selfLR + educ", anes96.load_pandas().data, groups="age").fit()
    >>> list(res.params.index)
    ['selfLR', 'educ']
    """

    family_key = "conditional"
    title = "Fixed-effects ordered"
    _family_options = ("groups", "nonparallel", "missing")
    _request_options, _accepts = ("groups",), ("random", "absorbed")

    @staticmethod
    def _to_dataset(data: Any, request: Request) -> Dataset:
        if isinstance(data, Summary):
            raise UnsupportedError("A summary does not record each row's group. Fit feologit to the rows.")
        request.refuse("within", "omitted", because="feologit needs exact rows")
        if Formula.parse(request.formula).groupings:
            raise UnsupportedError(
                "feologit takes no '|' in its formula. Name one factor with groups='id', and give a factor with long "
                "groups dummies, as in 'y ~ x + C(year)'. A logical or is written I(a | b)."
            )
        frame = to_pandas(data)
        selection = Extract.open(data, request).select() if frame is None else select(frame, request)
        if selection.has_brackets:
            raise UnsupportedError("feologit needs exact covariates. Enter the brackets as a factor, with C().")
        return pooled_rows(selection, request)

    def _attach(self, dataset: Dataset, family_options: dict[str, Any]) -> None:
        if family_options.get("groups") is None:
            raise TypeError("feologit needs groups=, the column that says whose each row is.")
        if not dataset.schema.design.columns:
            raise ValueError("feologit estimates slopes alone, so it needs a covariate.")
        assert isinstance(dataset, RowDataset)
        grouped = ConditionalDataset.of(dataset, family_options["groups"], family_options.get("missing", "drop"))
        super()._attach(grouped, family_options)

    def _family(self, dataset: Dataset, nonparallel: bool | Iterable[str] | None = False, **_: Any) -> ConditionalLogit:
        design = dataset.schema.design
        centre = np.zeros(len(design.columns))
        return ConditionalLogit(
            design.columns, dataset.schema.outcome.labels, centre, free_columns(design, nonparallel)
        )

    @property
    def has_constant(self) -> bool:
        return True

    def fit(self, *args: Any, cov_type: str | None = None, cov_kwds: Any = None, **options: Any) -> LogitResultsWrapper:
        """Maximise the conditional likelihood; see `LogitModel.fit`.

        The errors are clustered on the groups by default. Other clusters must each hold whole groups, and
        ``cov_type="nonrobust"`` is valid only with two levels.
        """
        dataset, cov_type = self.dataset, "cluster" if cov_type is None else cov_type
        if str(cov_type).lower() == "cluster" and isinstance(dataset, ConditionalDataset):
            cov_kwds = {"groups": dataset.sample.mask.spread(dataset.codes), **(cov_kwds or {})}
        try:
            return super().fit(*args, cov_type=cov_type, cov_kwds=cov_kwds, **options)
        except SeparationError as error:
            raise error.without_other_fits() from None

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise UnsupportedError("feologit has no penalised or Bayesian fit.")

    fit_regularized = regularization_path = fit_bayes = _refuse
