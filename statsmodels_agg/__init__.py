"""Ordered, multinomial and one-vs-rest logistic regression, on rows and on aggregated data."""

from statsmodels_agg import formula
from statsmodels_agg.errors import CollinearityError, EstimationError, ModelWarning, SeparationError, UnsupportedError
from statsmodels_agg.io.files import DataFile
from statsmodels_agg.io.saved import _restore as _restore
from statsmodels_agg.kinds.cells import MomentCells, aggregate
from statsmodels_agg.kinds.composite import MarginalHistograms, marginal_histograms
from statsmodels_agg.kinds.histogram import Histogram, histogram
from statsmodels_agg.models.conditional import FixedEffectsOrderedLogit
from statsmodels_agg.models.interval import IntervalRegression
from statsmodels_agg.models.nominal import MultinomialLogit, OneVsRestLogit
from statsmodels_agg.models.ordered import AdjacentCategoryLogit, ContinuationRatioLogit, CumulativeLogit
from statsmodels_agg.models.paper import CompositeOvR, MixedSymbolicLogit, SymbolicOvR
from statsmodels_agg.results.base import LogitResults
from statsmodels_agg.results.marginaleffects import marginaleffects_model
from statsmodels_agg.results.pooled import PooledResults, pool
from statsmodels_agg.results.tables import summary_table
from statsmodels_agg.storage.loading import load, load_pickle

__version__ = "0.2.0"

__all__ = [
    "AdjacentCategoryLogit",
    "CollinearityError",
    "CompositeOvR",
    "ContinuationRatioLogit",
    "CumulativeLogit",
    "DataFile",
    "EstimationError",
    "FixedEffectsOrderedLogit",
    "Histogram",
    "IntervalRegression",
    "LogitResults",
    "MarginalHistograms",
    "MixedSymbolicLogit",
    "ModelWarning",
    "MomentCells",
    "MultinomialLogit",
    "OneVsRestLogit",
    "PooledResults",
    "SeparationError",
    "SymbolicOvR",
    "UnsupportedError",
    "aggregate",
    "formula",
    "histogram",
    "load",
    "load_pickle",
    "marginal_histograms",
    "marginaleffects_model",
    "pool",
    "summary_table",
]
