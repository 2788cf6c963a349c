"""The results of a multilevel fit: variances, the groups' effects, and predictions with or without them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import check_choice, strict_keywords
from statsmodels_agg._typing import BoolArray, FloatArray, IntArray
from statsmodels_agg.design.groups import Grouping
from statsmodels_agg.design.schema import Arrays
from statsmodels_agg.errors import UnsupportedError, listing
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.families.multilevel import Multilevel
from statsmodels_agg.kinds.multilevel.dataset import GroupEffects, MultilevelDataset
from statsmodels_agg.results import prediction
from statsmodels_agg.results.base import LikelihoodRecord, LogitResults
from statsmodels_agg.results.effects import Predictor
from statsmodels_agg.results.multilevel import groups, variances
from statsmodels_agg.results.multilevel.given import predictor_given
from statsmodels_agg.results.proportional_odds.multilevel import MultilevelNullModel

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel

_OF_NULL_MODEL = ("llnull", "prsquared", "llr", "llr_pvalue")


class UndefinedError(UnsupportedError, AttributeError):
    """A figure that these results do not have. Table packages take it as a missing attribute."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MultilevelRecord(LikelihoodRecord):
    """`llf_pooled` is the log-likelihood of the same model without random effects."""

    effects: tuple[GroupEffects, ...]
    llf_pooled: float


class MultilevelResults(LogitResults):
    """What `fit` returns for a formula with random effects.

    `params` ends with their standard deviations and correlations. Slopes and odds ratios compare rows within a group.
    Predictions, margins and plots average over the effects, unless their option `random` says otherwise.
    """

    record: MultilevelRecord
    family: Multilevel
    record_type, null_model_type = MultilevelRecord, MultilevelNullModel

    @classmethod
    def of(cls, model: "LogitModel", record: LikelihoodRecord, estimate: Estimate) -> "MultilevelResults":
        dataset = model.dataset
        assert isinstance(dataset, MultilevelDataset)
        pooled = dataset.pooled_fit(estimate.objective.family)
        effects, llf = tuple(dataset.effects(estimate)), pooled.value if pooled.converged else np.nan
        results = cls(model, MultilevelRecord(**vars(record), effects=effects, llf_pooled=llf), estimate)
        return cls(model, replace(results.record, notes=(*record.notes, *results._remarks())), estimate)

    def _remarks(self) -> list[str]:
        notes = []
        if self.converged and (edge := [self.family.names[i] for i in np.flatnonzero(self._at_boundary)]):
            notes.append(
                f"The likelihood is highest at the boundary for {listing(edge)}: a standard deviation of zero, or a "
                "correlation of one or of an effect that does not vary. Such an estimate has no standard error."
            )
        if self.converged and self.cov_spec.independent and np.isfinite(self.record.llf_pooled):
            statistic, pvalue, df = self.test_random_effects()
            notes.append(
                f"Likelihood-ratio test against no random effects: {statistic:.2f} on {df} df, p-value {pvalue:.4f} "
                f"({'corrected for the boundary' if df == 1 else 'an upper bound, corrected for the boundary'})."
            )
        return notes

    @cached_property
    def _at_boundary(self) -> BoolArray:
        flags, params = np.zeros(self.family.size, dtype=bool), self.params
        sds, correlations = self.family.positions("sd"), self.family.positions("corr")
        flags[sds] = params[sds] == 0
        flags[correlations] = (np.abs(params[correlations]) > 1 - 1e-9) | (params[correlations] == 0)
        return flags

    @property
    def bse(self) -> FloatArray:
        return np.where(self._at_boundary, np.nan, np.sqrt(self.cov_params().diagonal()))

    @property
    def tvalues(self) -> FloatArray:
        """NaN for the standard deviations, whose null value is a boundary; see `test_random_effects`."""
        values = self.params / self.bse
        values[self.family.positions("sd", "corr")] = np.nan
        return values

    @strict_keywords
    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> FloatArray:
        """Return 1 - alpha Wald intervals: for a standard deviation in its log, and for a correlation in Fisher's z.

        A standard deviation so near zero that its log is barely determined gets an interval from zero instead.
        """
        limits, params = super().conf_int(alpha, method=method), self.params
        sds, correlations = self.family.positions("sd"), self.family.positions("corr")
        sides = self.critical_value(alpha) * np.array([-1.0, 1.0])
        with np.errstate(all="ignore"):
            limits[sds] = params[sds, None] * np.exp(np.outer(self.bse[sds] / params[sds], sides))
            rho = params[correlations, None]
            limits[correlations] = np.tanh(np.arctanh(rho) + self.bse[correlations, None] / (1 - rho**2) * sides)
        limits[correlations[self._at_boundary[correlations]]] = -1.0, 1.0
        # At zero the error is that of the root's entries, in which the likelihood is smooth.
        slopes, spreads = self.family.root_slopes, slice(self.family.fixed.size, None)
        errors = np.sqrt(np.einsum("jrc,jk,krc->r", slopes, self.covariance.matrix[spreads, spreads], slopes))
        for position, error in zip(sds, np.where(self._at_boundary[sds], errors, self.bse[sds]), strict=True):
            if error > params[position]:
                limits[position] = 0.0, params[position] + sides[1] * error
        return limits

    @property
    def groupings(self) -> dict[str, Grouping]:
        return {grouping.name: grouping for grouping in self.schema.groupings}

    @property
    def random_columns(self) -> list[str]:
        """The names of all the terms' effects."""
        return [column for term in self.family.terms for column in term.columns]

    @property
    def random_effects(self) -> groups.RandomEffectsByGroup:
        """The groups' effects; ``to_frame()`` has them with their standard errors."""
        return groups.RandomEffectsByGroup(self.record.effects, self.random_columns, self.groupings)

    @property
    def cov_re(self) -> Any:
        """The covariance of a group's effects as a frame; with several factors, a dict of those by name."""
        whole = pd.DataFrame(self.family.covariance(self.theta)[0], self.random_columns, self.random_columns)
        blocks = {own.name: whole.iloc[own.columns, own.columns] for own in self.record.effects}
        return blocks if len(blocks) > 1 else blocks.popitem()[1]

    @property
    def dataset(self) -> MultilevelDataset:
        dataset = self.model.dataset
        assert isinstance(dataset, MultilevelDataset)
        return dataset

    def factor(self, name: str) -> GroupEffects:
        check_choice("factor", name, tuple(own.name for own in self.record.effects))
        return next(own for own in self.record.effects if own.name == name)

    def _no_null_model(self) -> NoReturn:
        raise UndefinedError(
            "A multilevel fit has no llnull or pseudo R-squared, since its null model may or may not keep the random "
            "effects. Fit the null model that you mean and use compare_lr_test, or see test_random_effects()."
        )

    llnull = prsquared = llr = llr_pvalue = property(_no_null_model)

    def statistic(self, name: str) -> float:
        return np.nan if name in _OF_NULL_MODEL else super().statistic(name)

    def predictor(self, *, random: Any = "average") -> Predictor:
        """Return what margins and predictions need.

        `random` is as for `predict`. The errors allow for the uncertainty of any effects that it gives.
        """
        return predictor_given(self, super().predictor(), random)

    @strict_keywords
    def predict(
        self, exog: Any = None, *, offset: Any = None, which: str = "prob", random: Any = "average"
    ) -> pd.DataFrame:
        """Return probabilities with a column per level; the other options are as without random effects.

        Parameters
        ----------
        random : {"average", "zero", "fitted"} or dict
            "average" integrates over the effects, as for a row of a new group. "zero" is for the median group.
            "fitted" uses the modes of each row's own groups, which must be among those fitted. A dict names a
            group for some factors, as in ``{"school": 12}``, and integrates over the others.
        """
        dataset = self.model.held_dataset if exog is None else None
        if not isinstance(random, str) or random not in ("average", "zero", "fitted"):
            given = self.predictor(random=random)
            return prediction.predict(given.schema, dataset, given.family, given.theta, exog, offset, which)
        batches = prediction.batches(self.schema, dataset, exog, offset)
        if random == "average":
            return prediction.predict_batches(self.schema, self.family, self.theta, batches, which)
        batches = self._given(batches, self._codes(exog, offset) if random == "fitted" else {})
        fixed = self.family.fixed
        return prediction.predict_batches(self.schema, fixed, self.theta[: fixed.size], batches, which)

    def _codes(self, exog: Any, offset: Any) -> dict[str, IntArray]:
        """Return the rows' groups in each factor."""
        if exog is not None:
            frame = prediction.new_rows(self.schema, exog, offset)[0]
            return {name: grouping.known(frame) for name, grouping in self.groupings.items()}
        positions = self.dataset.table_positions()
        first = slice(None) if positions is None else np.diff(positions, prepend=-1) != 0
        return {factor.name: factor.codes[first] for factor in self.dataset.arrangement.factors}

    def _given(self, batches: Iterator[prediction.Batch], codes: dict[str, IntArray]) -> Iterator[prediction.Batch]:
        """Drop the random columns, and add to each row's offset the effects of the groups that have `codes`."""
        start = 0
        for batch in batches:
            rows, start = slice(start, start + len(batch.index)), start + len(batch.index)
            columns = self.family.split(batch.nodes[0][1].z)[1]
            shift = np.zeros(len(columns)) if batch.offset is None else batch.offset
            for name, found in codes.items():
                own = self.factor(name)
                effects = (columns[:, own.columns] * own.modes[found[rows]]).sum(axis=1)
                shift = shift + np.where(found[rows] < 0, np.nan, effects)
            nodes = [(share, Arrays(x, self.family.split(z)[0])) for share, (x, z) in batch.nodes]
            yield replace(batch, nodes=nodes, offset=shift)

    test_random_effects = variances.test_random_effects
    compare_lr_test = variances.compare_lr_test
    icc = variances.icc
    plot_random_effects = groups.plot_random_effects
