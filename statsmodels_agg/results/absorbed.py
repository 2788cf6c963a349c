"""The results of a fit with absorbed effects."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._typing import FloatArray, IntArray
from statsmodels_agg.errors import UnsupportedError, warn
from statsmodels_agg.estimation.absorbed import AbsorbedEstimate
from statsmodels_agg.estimation.newton import Estimate
from statsmodels_agg.kinds.absorbed import AbsorbedDataset
from statsmodels_agg.kinds.dataset import Dataset
from statsmodels_agg.results import prediction
from statsmodels_agg.results.base import LikelihoodRecord, LogitResults
from statsmodels_agg.results.effects.absorbed import AbsorbedPredictor
from statsmodels_agg.results.proportional_odds.absorbed import AbsorbedNullModel

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedRecord(LikelihoodRecord):
    """A fit with absorbed effects.

    Attributes
    ----------
    effects : tuple of float arrays
        For each of the schema's groupings, an effect for each label.
    components : tuple
        Two groupings' positions and each of their groups' connected set, where there are several sets.
    rank : int
        The number of free effects.
    """

    effects: tuple[FloatArray, ...]
    components: tuple[tuple[int, int, IntArray, IntArray], ...]
    rank: int
    corrected: bool


class AbsorbedResults(LogitResults):
    """The results of ``y ~ x | person + year``.

    `nobs` and `llf` cover the rows whose effects are finite. `llnull` is that of the effects alone, so `prsquared` and
    `llr` measure what the covariates add. `aic`, `bic` and `df_resid` count the effects.
    """

    record: AbsorbedRecord
    record_type, null_model_type = AbsorbedRecord, AbsorbedNullModel

    def __init__(self, model: "LogitModel", record: AbsorbedRecord, estimate: Estimate | None = None) -> None:
        super().__init__(model, record, estimate)
        self.estimator = "Bias-corrected ML" if record.corrected else "Uncorrected ML"
        self.df_resid = self.nobs - self.df_modelwc
        self.df_resid_inference = self.df_resid if self.covariance.df is None else self.covariance.df

    @classmethod
    def of(cls, model: "LogitModel", record: LikelihoodRecord, estimate: Estimate) -> "AbsorbedResults":
        dataset = model.dataset
        assert isinstance(dataset, AbsorbedDataset)
        assert isinstance(estimate, AbsorbedEstimate)
        links = dataset.connection.components.items()
        extended = AbsorbedRecord(
            **vars(record),
            effects=dataset.by_label(estimate.effects),
            components=tuple((dataset.factors[a], dataset.factors[b], *sets) for (a, b), sets in links),
            rank=dataset.data.rank,
            corrected=dataset.corrected,
        )
        return cls(model, extended, estimate)

    def _resume(self, dataset: Dataset) -> None:
        self._estimate = dataset.maximise(self.family, self.theta)
        if self.converged and not np.isclose(self._estimate.value, self.llf, rtol=1e-7):
            raise UnsupportedError("This needs the data, and they no longer give the saved fit's likelihood.")

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each factor's effects, by group, on the scale of x'beta.

        They average zero when weighted by their precision. A group that is always at the lowest or the highest level
        has -inf or inf, and one whose rows are left out for another factor's sake has NaN.
        """
        pairs = zip(self.schema.groupings, self.record.effects, strict=True)
        return {own.name: pd.Series(effects, own.labels, name=own.name, copy=True) for own, effects in pairs}

    @property
    def df_modelwc(self) -> int:
        return self.family.size + self.record.rank - bool(self.family.positions("cut", "intercept").size)

    @property
    def is_maximum(self) -> bool:
        return not self.record.corrected

    @property
    def fitted_dataset(self) -> Dataset:
        dataset = self.model.dataset
        assert isinstance(dataset, AbsorbedDataset)
        return dataset.with_effects(self.record.effects)

    @strict_keywords
    def predict(self, exog: Any = None, *, offset: Any = None, which: str = "prob") -> pd.DataFrame:
        """Return probabilities that include the groups' own effects; the options are those of any fit.

        With no `exog`, they are for the `nobs` rows in use. A new row is NaN, with a warning, if one of its groups has
        no finite effect, or if no chain of fitted rows links its groups.
        """
        if exog is None:
            dataset = self.model.held_dataset
            if isinstance(dataset, AbsorbedDataset):
                dataset = dataset.with_effects(self.record.effects)
            return prediction.predict(self.schema, dataset, self.family, self.theta, None, offset, which)
        frame, offsets = prediction.new_rows(self.schema, exog, offset)
        effects = self.effects_at(frame)
        total = effects if offsets is None else effects + offsets
        if (unknown := np.isnan(effects)).any() and not unknown.all():
            # These rows are NaN anyway, and may be at a factor's level that was left out with them.
            frame = frame.take(np.where(unknown, unknown.argmin(), np.arange(unknown.size))).set_axis(frame.index)
        return prediction.predict(self.schema, None, self.family, self.theta, frame, total, which)

    def effects_at(self, frame: pd.DataFrame) -> FloatArray:
        """Return the sum of each new row's effects, or NaN."""
        codes, missing = zip(*(grouping.locate(frame) for grouping in self.schema.groupings), strict=True)
        parts = [np.append(effects, np.nan)[own] for effects, own in zip(self.record.effects, codes, strict=True)]
        known = np.isfinite(parts).all(axis=0)
        for a, b, first, second in self.record.components:
            known &= first[codes[a]] == second[codes[b]]
        if count := np.count_nonzero(~known & ~np.any(missing, axis=0)):
            warn(
                f"{count:,} of these rows are NaN: their groups are new, or were left out of the fit, or are not "
                "linked by any fitted rows, so their effects are unknown."
            )
        return np.where(known, parts, np.nan).sum(axis=0)

    def get_prediction(self, exog: Any = None, *, average: bool = False, **options: Any) -> Any:
        """Return the average probabilities of the fitted rows, if `average`. Single rows have no intervals."""
        if not average:
            raise UnsupportedError(
                "One row's probability rests on its own groups' effects, whose few rows support no interval. predict() "
                "gives the estimates, and margins() gives averages with intervals."
            )
        return super().get_prediction(exog, average=True, **options)

    def plot_probabilities(self, *args: Any, at: str = "overall", **options: Any) -> Any:
        """Plot as for any fit, but with the probabilities averaged over the rows and their effects."""
        return super().plot_probabilities(*args, at=at, **options)

    def predictor(self) -> AbsorbedPredictor:
        plain, estimate = super().predictor(), self.estimate
        assert isinstance(estimate, AbsorbedEstimate)
        notes = ["The averages and their errors are for these groups, with each row's own effects."]
        notes += ["They are corrected for the bias that estimating those effects causes."] * self.record.corrected
        if not all(np.isfinite(effects).all() for effects in self.record.effects):
            notes.append("Rows with infinite effects count too: they stay at their level, whatever their covariates.")
        return AbsorbedPredictor.of(replace(plain, notes=(" ".join(notes),)), estimate)
