"""What penalised and Bayesian results share: notes, prediction and saving."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.smpickle import save_pickle

from statsmodels_agg._keywords import strict_keywords
from statsmodels_agg._typing import FloatArray
from statsmodels_agg.families import Family
from statsmodels_agg.kinds.dataset import Assessment
from statsmodels_agg.results import plots, prediction

if TYPE_CHECKING:
    from statsmodels_agg.models.base import LogitModel


class PredictiveResults:
    """Results that predict from `theta`: one vector, or a row per draw, whose predictions are averaged."""

    def __init__(self, model: "LogitModel", family: Family, theta: FloatArray, assessment: Assessment) -> None:
        self.model, self.family, self.theta = model, family, theta
        self.schema, self.facts = model.schema, model.facts
        self.nobs = int(self.facts.nobs) if self.facts.nobs % 1 == 0 else self.facts.nobs
        self.notes, self.diagnostics = self.facts.notes + assessment.notes, dict(assessment.figures)

    @strict_keywords
    def predict(self, exog: Any = None, *, offset: Any = None, which: str = "prob") -> pd.DataFrame:
        """Return probabilities with a column per level. The options are those of `LogitResults.predict`."""
        return prediction.predict(self.schema, self.model.held_dataset, self.family, self.theta, exog, offset, which)

    def remove_data(self) -> None:
        """Drop the data, keeping all that the summary and predictions from new data need."""
        self.model = self.model.without_data()

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Pickle to a path or an open file; `load` reads it back."""
        if remove_data:
            self.remove_data()
        save_pickle(self, fname)

    load = ResultsWrapper.load
    plot_coefficients = plots.plot_coefficients
