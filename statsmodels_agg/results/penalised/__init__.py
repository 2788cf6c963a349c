"""The results of penalised fits."""

from statsmodels_agg.results.penalised.fit import PenalisedResults, Settings
from statsmodels_agg.results.penalised.path import CrossValidation, RegularizationPath

__all__ = ["CrossValidation", "PenalisedResults", "RegularizationPath", "Settings"]
