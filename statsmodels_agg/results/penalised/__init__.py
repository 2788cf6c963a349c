"""The results of penalised fits."""

from statsmodels_agg.results.penalised.fit import CrossValidation, PenalisedRecord, PenalisedResults, Settings
from statsmodels_agg.results.penalised.path import RegularizationPath

__all__ = ["CrossValidation", "PenalisedRecord", "PenalisedResults", "RegularizationPath", "Settings"]
