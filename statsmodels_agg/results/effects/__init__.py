"""Margins, marginal effects and predictions, with delta-method errors."""

from statsmodels_agg.results.effects.margeff import MarginalEffects, get_margeff
from statsmodels_agg.results.effects.margins import Margins
from statsmodels_agg.results.effects.predictions import Prediction, get_prediction
from statsmodels_agg.results.effects.predictor import Predictor

__all__ = ["MarginalEffects", "Margins", "Prediction", "Predictor", "get_margeff", "get_prediction"]
