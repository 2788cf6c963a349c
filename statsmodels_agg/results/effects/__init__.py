"""Marginal effects and predictions, with delta-method errors."""

from statsmodels_agg.results.effects.margeff import get_margeff
from statsmodels_agg.results.effects.margins import MarginalEffects
from statsmodels_agg.results.effects.predictions import Prediction, get_prediction

__all__ = ["MarginalEffects", "Prediction", "get_margeff", "get_prediction"]
